"""`glasshound trust` and /trust: trust the plugins, agents and settings that a project ships."""

from argparse import Namespace
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.core.trust import Trust
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.frontend import Frontend, confirm
from glasshound.ui.render.events import printable

MAX_FILES_SHOWN = 30


def define_cli(flags: Flags) -> CliHandler:
    flags.add("--revoke", action="store_true")
    flags.add("--dry-run", action="store_true")
    return _run_cli


def _run_cli(args: Namespace) -> None:
    project = Trust(Path.cwd())
    if args.revoke:
        project.revoke()
        print(translate("plugins.revoked", args.lang))
    elif pending := project.pending():
        if not args.dry_run:
            project.grant(pending)
        heading = translate("plugins.ships" if args.dry_run else "plugins.trusted", args.lang, folder=project.folder)
        print(printable("\n  ".join([heading, *_file_names(project, pending)])))
    else:
        print(printable(translate("plugins.nothing_to_trust", args.lang, folder=project.folder)))


async def run_slash(frontend: Frontend, text: str) -> None:
    project = frontend.session.extensions.trust
    if text == "revoke":
        project.revoke()
        frontend.show_message("plugins.revoked")
    elif text:
        raise GlasshoundError("commands.usage", usage="/trust [revoke]")
    elif pending := project.pending():
        digests = {item: project.digest(item) for item in pending}
        frontend.show_message("plugins.ships", folder=project.folder)
        frontend.table([(name,) for name in _file_names(project, pending)])
        if not await confirm(frontend, "plugins.trust_it", no="plugins.not_now", yes="plugins.do_trust"):
            return
        project.grant(pending, digests)
        frontend.show_message("plugins.trusted", folder=project.folder)
    else:
        frontend.show_message("plugins.nothing_to_trust", folder=project.folder)
    await frontend.session.refresh()


def _file_names(trust: Trust, items: list[str]) -> list[str]:
    """Code and configuration come first, since those are what the user must read."""
    files = [str(file.relative_to(trust.folder)) for item in items for file in trust.files(item)]
    files.sort(key=lambda name: not name.endswith((".py", ".json", ".cfg")))
    omitted = len(files) - MAX_FILES_SHOWN
    return [*files[:MAX_FILES_SHOWN], f"… +{omitted}"] if omitted > 0 else files
