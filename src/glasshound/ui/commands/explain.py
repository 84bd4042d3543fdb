"""`glasshound explain` and /explain: where a session's tokens and money went."""

from argparse import Namespace

from glasshound.core.errors import GlasshoundError
from glasshound.insight.explain.analysis import explain_stored, find_step
from glasshound.journal.store import Journal
from glasshound.ui.commands.console import print_json
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.frontend import MAX_TABLE_ROWS, Frontend, show_tables
from glasshound.ui.render.explain import ExplanationReport
from glasshound.ui.render.tables import format_tables


def define_cli(flags: Flags) -> CliHandler:
    flags.add("session", metavar="SESSION")
    flags.add("--step", dest="one_step", type=int, metavar="N")
    flags.shared("--json", "--lang")
    return _run_cli


def _run_cli(args: Namespace) -> None:
    with Journal() as journal:
        explanation = explain_stored(journal, journal.find(args.session).session)
    step = None if args.one_step is None else find_step(explanation, args.one_step)
    if args.json:
        print_json(step or explanation)
    else:
        report = ExplanationReport(explanation, args.lang)
        print(format_tables(report.detail(step) if step else report.overview()))


async def run_slash(frontend: Frontend, step: str) -> None:
    session = frontend.session
    explanation = explain_stored(session.journal, session.id)
    if not explanation.steps:
        raise GlasshoundError("explain.no_steps")
    report = ExplanationReport(explanation, session.settings.lang, MAX_TABLE_ROWS)
    show_tables(frontend, report.detail(find_step(explanation, step)) if step else report.overview())
