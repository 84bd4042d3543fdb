"""`glasshound import`: read an exported session, or copy the user's set-up from Code Puppy."""

from argparse import Namespace

from glasshound.core.files import expand_user
from glasshound.core.i18n import translate
from glasshound.journal.store import Journal
from glasshound.ui.commands.console import print_stderr
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.render.events import printable


def define_cli(flags: Flags) -> CliHandler:
    flags.add("source", metavar="code-puppy|FILE.jsonl")
    flags.add("--dry-run", action="store_true")
    return _run_cli


def _run_cli(args: Namespace) -> None:
    if args.source.strip().lower() == "code-puppy":
        _import_code_puppy(args)
        return
    from glasshound.insight.export.jsonl_import import SessionImport

    exported = SessionImport(expand_user(args.source))
    if args.dry_run:
        print_stderr(translate("export.would_import", args.lang, session=exported.session))
        return
    with Journal() as journal:
        print(session := exported.store(journal))
    code = "export.imported" if session == exported.session else "export.imported_as"
    print_stderr(translate(code, args.lang, session=session, taken=exported.session))


def _import_code_puppy(args: Namespace) -> None:
    from glasshound.extensions.code_puppy.importer.run import import_everything

    lines = import_everything(args.lang, args.dry_run).lines
    headings = {
        "copied": "code_puppy.would_copy" if args.dry_run else "code_puppy.copied",
        "note": "code_puppy.notes",
        "left_out": "code_puppy.left_out",
        "broken": "code_puppy.broken",
    }
    for status, heading in headings.items():
        if group := [line for line in lines if line.status == status]:
            print(translate(heading, args.lang, count=len(group)))
            for line in group:
                print(printable(f"  {line.item}" + (f": {line.reason.worded(args.lang)}" if line.reason else "")))
            print()
    if same := sum(line.status == "same" for line in lines):
        print(translate("code_puppy.same", args.lang, count=same))
    print(translate("code_puppy.closing", args.lang))
