"""`glasshound export`, and `import` of what it wrote."""

import sys
from argparse import Namespace

from glasshound.core.files import expand_user
from glasshound.core.i18n import translate
from glasshound.core.lazy import load
from glasshound.journal.store import Journal
from glasshound.ui.commands.export_formats import FORMATS


def export(args: Namespace) -> int:
    with Journal() as journal:
        sys.stdout.buffer.writelines(FORMATS[args.format].write(journal, journal.find(args.session).session, args.lang))
    return 0


def import_(args: Namespace) -> int:
    if args.source.strip().lower() == "code-puppy":
        return int(load("glasshound.ui.cli.importing:run")(args))
    arrival = load("glasshound.insight.export.jsonl_import:SessionImport")(expand_user(args.source))
    if args.dry_run:
        print(translate("export.would_import", args.lang, session=arrival.session), file=sys.stderr)
        return 0
    with Journal() as journal:
        print(session := arrival.store(journal))
    code = "export.imported" if session == arrival.session else "export.imported_as"
    print(translate(code, args.lang, session=session, taken=arrival.session), file=sys.stderr)
    return 0
