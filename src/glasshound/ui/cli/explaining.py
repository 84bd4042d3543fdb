"""`glasshound explain` and `diff`."""

import sys
from argparse import Namespace

import msgspec

from glasshound.insight.diff import compare
from glasshound.insight.explain.analysis import explain_stored, step_of
from glasshound.journal.store import Journal
from glasshound.ui.render.diff import ComparisonReport
from glasshound.ui.render.explain import ExplanationReport
from glasshound.ui.render.tables import format_tables


def explain(args: Namespace) -> int:
    with Journal() as journal:
        found = explain_stored(journal, journal.find(args.session).session)
    step = None if args.one_step is None else step_of(found, args.one_step)
    if args.json:
        sys.stdout.buffer.write(msgspec.json.encode(step or found) + b"\n")
    else:
        report = ExplanationReport(found, args.lang)
        print(format_tables(report.detail(step) if step else report.overview()))
    return 0


def diff(args: Namespace) -> int:
    with Journal() as journal:
        found = compare(journal, *(journal.find(key).session for key in (args.session, args.other_session)))
    if args.json:
        sys.stdout.buffer.write(msgspec.json.encode(found) + b"\n")
    else:
        report = ComparisonReport(found, args.lang)
        print(report.verdict + "\n")
        print(format_tables(report.tables()))
    return 0
