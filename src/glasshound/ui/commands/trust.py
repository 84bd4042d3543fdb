"""`glasshound trust` and /trust: trust the plugins, agents and settings that a project ships, and its code."""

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
        return
    pending, servers = project.pending(), _servers_wait(project)
    if pending:
        if not args.dry_run:
            project.grant(pending)
        heading = translate("plugins.ships" if args.dry_run else "plugins.trusted", args.lang, folder=project.folder)
        print(printable("\n  ".join([heading, *_file_names(project, pending)])))
    if servers:
        if not args.dry_run:
            project.grant_servers()
        print(
            printable(translate("lsp.would_trust" if args.dry_run else "lsp.trusted", args.lang, folder=project.folder))
        )
    if not (pending or servers):
        print(printable(translate("plugins.nothing_to_trust", args.lang, folder=project.folder)))


async def run_slash(frontend: Frontend, text: str) -> None:
    project = frontend.session.extensions.trust
    if text == "revoke":
        project.revoke()
        frontend.show_message("plugins.revoked")
    elif text:
        raise GlasshoundError("commands.usage", usage="/trust [revoke]")
    elif project.pending() or _servers_wait(project):
        await ask_about_files(frontend)
        await _ask_about_servers(frontend, project)
        return
    else:
        frontend.show_message("plugins.nothing_to_trust", folder=project.folder)
    await frontend.session.refresh()


async def ask_about_files(frontend: Frontend) -> None:
    project = frontend.session.extensions.trust
    if not (pending := project.pending()):
        return
    digests = {item: project.digest(item) for item in pending}
    frontend.show_message("plugins.ships", folder=project.folder)
    frontend.table([(name,) for name in _file_names(project, pending)])
    if await confirm(frontend, "plugins.trust_it", no="plugins.not_now", yes="plugins.do_trust"):
        project.grant(pending, digests)
        frontend.show_message("plugins.trusted", folder=project.folder)
        await frontend.session.refresh()


async def _ask_about_servers(frontend: Frontend, project: Trust) -> None:
    """This is a question of its own, since it covers code that the user has not been shown."""
    folder = project.folder
    if _servers_wait(project) and await confirm(
        frontend, "lsp.trust_it", no="plugins.not_now", yes="lsp.do_trust", folder=folder
    ):
        project.grant_servers()
        frontend.show_message("lsp.trusted", folder=folder)


def _servers_wait(project: Trust) -> bool:
    return project.can_run_servers() and not project.runs_servers()


def _file_names(trust: Trust, items: list[str]) -> list[str]:
    """Code and configuration come first, since those are what the user must read."""
    files = [str(file.relative_to(trust.folder)) for item in items for file in trust.files(item)]
    files.sort(key=lambda name: not name.endswith((".py", ".json", ".cfg")))
    omitted = len(files) - MAX_FILES_SHOWN
    return [*files[:MAX_FILES_SHOWN], f"… +{omitted}"] if omitted > 0 else files
