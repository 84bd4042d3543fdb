"""The summary of a headless turn's refused calls, each with what would allow it."""

import shlex
from collections import Counter
from collections.abc import Sequence

from glasshound.core.events import ApprovalRequest
from glasshound.core.i18n import Lang, LocalizedMessage, translate
from glasshound.journal.call_tally import RefusedCall
from glasshound.ui.render.events import call_line

MAX_LISTED = 20


def refusal_summary(refused: Sequence[RefusedCall], lang: Lang) -> str:
    entries = Counter((_subject(one), _remedy(one, lang)) for one in refused)
    lines = [translate("cli.refused", lang, count=len(refused))]
    for (subject, remedy), count in list(entries.items())[:MAX_LISTED]:
        lines += [f"  {subject}" + (f" ×{count}" if count > 1 else ""), f"    {remedy}"]
    if len(entries) > MAX_LISTED:
        lines.append(f"  … +{len(entries) - MAX_LISTED}")
    return "\n".join(lines)


def _subject(refused: RefusedCall) -> str:
    if request := refused.request:
        return " ".join(f"{refused.call.name} {request.subject[:120]}".split())
    return call_line(refused.call)


def _remedy(refused: RefusedCall, lang: Lang) -> str:
    request, refusal = refused.request, refused.result.refusal
    match refusal:
        case LocalizedMessage("calls.denied", data):
            return translate("approval.denied", lang, **data)
        case LocalizedMessage("calls.read_only"):
            return translate("cli.refused_read_only", lang)
        case LocalizedMessage("calls.planning"):
            return translate("cli.refused_planning", lang)
        case LocalizedMessage("calls.not_reading", data):
            return translate("cli.refused_planning" if data["planning"] else "cli.refused_read_only", lang)
    if request is None:  # a hook blocked it, in its own words
        return " ".join(refused.result.observation[:300].split())
    if request.reason:
        return translate("events.nobody_in_any_mode", lang, reason=request.reason)
    return translate("cli.allow_with", lang, flags=_flags_for(request, lang))


def _flags_for(request: ApprovalRequest, lang: Lang) -> str:
    mode = "--mode accept_edits" if request.why == "edit" else "--yes"
    rules = shlex.join(word for rule in request.rules for word in ("--allow", rule))
    return translate("cli.either", lang, first=rules, second=mode) if rules else mode
