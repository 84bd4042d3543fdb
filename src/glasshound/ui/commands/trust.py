"""`glasshound trust` and /trust: trust the plugins, agents and settings that a project ships, and its code."""

from argparse import Namespace
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, translate
from glasshound.core.other_agents import SetupItem
from glasshound.core.settings import Settings, load_settings
from glasshound.core.trust import MAX_FILES, Trust
from glasshound.extensions.extensions import Extensions
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.frontend import Frontend, confirm
from glasshound.ui.commands.setup import find_items, short_path
from glasshound.ui.render.events import printable

if TYPE_CHECKING:
    from glasshound.engine.session import Session

MAX_FILES_SHOWN = 30


class _Pending:
    """What waits for trust, as it stands now. Only that is granted, even if a file changes while the user reads."""

    def __init__(self, extensions: Extensions, settings: Settings) -> None:
        self._trust = extensions.trust
        self._digests = {item: self._trust.digest(item) for item in self._trust.pending()}
        self._items = [item for item in find_items(extensions, settings) if item.state == "untrusted"]
        self._grants = [item.grant for item in self._items if item.grant]

    def __bool__(self) -> bool:
        return bool(self._digests or self._grants)

    def grant(self) -> None:
        self._trust.grant(self._digests, self._digests)
        self._trust.add_grants(self._grants)

    def lines(self, lang: Lang) -> list[str]:
        """Each file, and under it what it would run or allow. No grant is left out or cut short."""
        details = {name: defaultdict[str, list[str]](list) for name in _file_names(self._trust, [*self._digests])}
        for item in self._items:
            if item.grant or item.kind in ("hook", "server"):
                kinds = details.setdefault(short_path(item.file, self._trust.folder), defaultdict(list))
                kinds[item.kind].append(_as_shown(item, lang))
        lines = []
        for name, kinds in details.items():
            lines.append(name)
            for kind, texts in kinds.items():
                label = translate(f"switching.kind_{kind}", lang)
                lines += [f"  {label}: {text}" for text in ([", ".join(texts)] if kind == "permission" else texts)]
        return lines


def _as_shown(item: SetupItem, lang: Lang) -> str:
    """A hook keeps its lines, since on one line its code would read as part of a comment."""
    if item.kind == "hook":
        return "\n      │ ".join(line.rstrip() for line in item.name.split("\n") if line.strip())
    if item.reason and item.reason.code == "skills.asks_for":
        return " ".join(f"{item.name} — {item.reason.data['fields']}".split())
    return " ".join((f"{item.name} — {item.reason.worded(lang)}" if item.reason else item.name).split())


def define_cli(flags: Flags) -> CliHandler:
    flags.add("--revoke", action="store_true")
    flags.add("--dry-run", action="store_true")
    return _run_cli


def _run_cli(args: Namespace) -> None:
    if args.revoke:
        Trust(Path.cwd()).revoke()
        print(translate("plugins.revoked", args.lang))
        return
    extensions = Extensions.without_session(Path.cwd())
    project, pending = extensions.trust, _Pending(extensions, load_settings(Path.cwd())[0])
    servers = _servers_wait(project)
    if pending:
        if not args.dry_run:
            pending.grant()
        heading = translate("plugins.ships" if args.dry_run else "plugins.trusted", args.lang, folder=project.folder)
        print(printable("\n  ".join([heading, *pending.lines(args.lang)])))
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
    elif _Pending(frontend.session.extensions, frontend.session.settings) or _servers_wait(project):
        await ask_about_files(frontend)
        await _ask_about_servers(frontend, project)
        return
    else:
        frontend.show_message("plugins.nothing_to_trust", folder=project.folder)
    await frontend.session.refresh()


def has_pending(session: "Session") -> bool:
    """A quick check, for each start. It leaves out skills and commands, which say when they wait."""
    return bool(session.extensions.trust.pending() or session.tool_context.claude_settings.waiting)


async def ask_about_files(frontend: Frontend) -> None:
    project = frontend.session.extensions.trust
    if not (pending := _Pending(frontend.session.extensions, frontend.session.settings)):
        return
    frontend.show_message("plugins.ships", folder=project.folder)
    frontend.table([(line,) for line in pending.lines(frontend.session.settings.lang)])
    if await confirm(frontend, "plugins.trust_it", no="plugins.not_now", yes="plugins.do_trust"):
        pending.grant()
        frontend.show_message("plugins.trusted", folder=project.folder)
        await frontend.session.refresh()
    else:
        frontend.show_message("switching.to_trust", command="/trust")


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
    files = [short_path(file, trust.folder) for item in items for file in islice(trust.files(item), MAX_FILES)]
    files.sort(key=lambda name: not name.endswith((".py", ".json", ".cfg")))
    omitted = len(files) - MAX_FILES_SHOWN
    return [*files[:MAX_FILES_SHOWN], f"… +{omitted}"] if omitted > 0 else files
