"""/explain, and /diff between sessions."""

from collections.abc import Iterable

from glasshound.core.errors import GlasshoundError
from glasshound.insight.diff import compare
from glasshound.insight.explain.analysis import explain_stored, step_of
from glasshound.ui.commands import changes
from glasshound.ui.commands.frontend import Frontend
from glasshound.ui.render.diff import ComparisonReport
from glasshound.ui.render.explain import ExplanationReport
from glasshound.ui.render.tables import Table

MOST_ROWS = 20


async def explain(frontend: Frontend, step: str) -> None:
    session = frontend.session
    found = explain_stored(session.journal, session.id)
    if not found.steps:
        raise GlasshoundError("explain.no_steps")
    report = ExplanationReport(found, session.settings.lang, MOST_ROWS)
    _show(frontend, report.detail(step_of(found, step)) if step else report.overview())


async def diff(frontend: Frontend, key: str) -> None:
    """Alone, it shows the folder's changes, and then compares a fork with its ancestor."""
    session, journal = frontend.session, frontend.session.journal
    if not key:
        await changes.diff(frontend, key)
    if other := journal.find(key).session if key else journal.find(session.id).ancestor:
        report = ComparisonReport(compare(journal, other, session.id), session.settings.lang, MOST_ROWS)
        frontend.show_message("compare.with_this", other=other, verdict=report.verdict)
        _show(frontend, report.tables())


def _show(frontend: Frontend, tables: Iterable[Table]) -> None:
    for table in tables:
        frontend.show_message("explain.said", text=table.title)
        frontend.table([table.head, *table.rows])
        if table.note:
            frontend.show_message("explain.said", text=table.note)
