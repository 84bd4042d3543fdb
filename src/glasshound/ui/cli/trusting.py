"""`glasshound trust`."""

from argparse import Namespace
from pathlib import Path

from glasshound.core.i18n import translate
from glasshound.core.trust import Trust
from glasshound.ui.commands.plugins import files_of
from glasshound.ui.render.events import printable


def run(args: Namespace) -> int:
    project = Trust(Path.cwd())
    if args.revoke:
        project.revoke()
        print(translate("plugins.revoked", args.lang))
    elif pending := project.pending():
        if not args.dry_run:
            project.grant(pending)
        heading = translate("plugins.ships" if args.dry_run else "plugins.trusted", args.lang, folder=project.folder)
        print(printable("\n  ".join([heading, *files_of(project, pending)])))
    else:
        print(printable(translate("plugins.nothing_to_trust", args.lang, folder=project.folder)))
    return 0
