"""The question that an approval asks, the same in every front end and for plugins."""

import re

from glasshound.core import events
from glasshound.core.i18n import Lang, translate
from glasshound.tools.files.diff import by_file

_DELETED = re.compile(r"--- a/(.*)\n\+\+\+ /dev/null$", re.MULTILINE)


def approval_question(request: events.ApprovalRequest, lang: Lang) -> str:
    """Ask about a deletion as one, since a removed file's diff looks like any other."""
    parts = by_file(request.diff or "")
    deleted = [found[1] for found in map(_DELETED.match, parts) if found]
    if request.why == "edit" and deleted and len(deleted) == len(parts):
        return translate("approval.delete_several" if deleted[1:] else "approval.delete", lang, count=len(deleted))
    code = "approval.edit_several" if request.why == "edit" and parts[1:] else f"approval.{request.why}"
    question = translate(code, lang, count=len(parts))
    return translate("approval.deletes", lang, question=question, paths=", ".join(deleted)) if deleted else question
