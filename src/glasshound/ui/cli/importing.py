"""`glasshound import code-puppy`."""

from argparse import Namespace

from glasshound.core.i18n import translate
from glasshound.extensions.code_puppy.importer.run import import_everything
from glasshound.ui.render.events import printable


def run(args: Namespace) -> int:
    lines = import_everything(args.lang, args.dry_run).lines
    headings = {
        "copied": "code_puppy.would_copy" if args.dry_run else "code_puppy.copied",
        "note": "code_puppy.notes",
        "left_out": "code_puppy.left_out",
        "broken": "code_puppy.broken",
    }
    for fate, heading in headings.items():
        if chosen := [line for line in lines if line.fate == fate]:
            print(translate(heading, args.lang, count=len(chosen)))
            for line in chosen:
                print(printable(f"  {line.item}" + (f": {line.why.worded(args.lang)}" if line.why else "")))
            print()
    if same := sum(line.fate == "same" for line in lines):
        print(translate("code_puppy.same", args.lang, count=same))
    print(translate("code_puppy.closing", args.lang))
    return 0
