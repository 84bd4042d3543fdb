"""The Changes tab: a list of files, whose diffs are fetched as they are opened. Both come a page at a time."""

from collections.abc import Mapping
from shlex import quote

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang
from glasshound.insight.changes import open_changes
from glasshound.journal.store import Journal
from glasshound.ui.web.diffs import diff_rows
from glasshound.ui.web.query import whole_number
from glasshound.ui.web.templating import macros

PAGE_FILES, PAGE_ROWS = 200, 1000


def changes_tab(journal: Journal, session: str, turn: int, query: Mapping[str, str], lang: Lang) -> str:
    """With `file` in the query, draw that file's diff. `start` is the first file or row, for a later page."""
    session, draw = journal.find(session).session, macros(lang, "changes.html")
    start = whole_number(query, "start")
    url, controls = f"/s/{session}/changes/{turn}", not journal.parent_of(session)
    with open_changes(journal, session, turn) as changes:
        if "file" not in query:
            files, rest = changes.files[start : start + PAGE_FILES], len(changes.files[start + PAGE_FILES :])
            listed = draw.file_list(files, url, start + PAGE_FILES, rest)
            return str(listed if start else draw.view(changes, files, listed, rest))
        if not (file := next((file for file in changes.files if file.name == query["file"]), None)):
            raise GlasshoundError("changes.nothing", path=query["file"])
        rows = [row for diff in file.diffs for row in diff_rows(diff) if not row.kind.endswith("-name")]
        page = draw.page_of_rows(file, rows[start : start + PAGE_ROWS], url, start + PAGE_ROWS, len(rows))
        return str(page if start else draw.file_body(file, page, turn, quote(file.name) if controls else ""))
