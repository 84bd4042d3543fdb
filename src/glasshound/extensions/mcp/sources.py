"""Find the MCP servers for a folder: Glasshound's own, and then those that are set up for other agents."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from glasshound.core.claude_settings import managed_file
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.files import expand_user, home, read_config_json, read_config_text
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import Json
from glasshound.core.other_agents import ItemState, SetupItem
from glasshound.core.plugins.registry import Notify
from glasshound.core.secrets import secrets_in_config, shown_value
from glasshound.core.settings import Settings
from glasshound.core.trust import SERVER_FILES, Trust, project_files
from glasshound.extensions.mcp.config import ServerConfig, ServerFile, parse_entry, servers_file, servers_in

_OWN_FILE = ".glasshound/mcp_servers.json"


class _Found(NamedTuple):
    name: str
    file: Path
    entry: ServerConfig | None = None
    reason: LocalizedMessage | None = None  # why there is no entry, or why it does not start by itself
    trusted: bool = True

    @property
    def is_switch(self) -> bool:
        """An entry of only `"enabled": false` turns off the server of that name in a later file."""
        return not (self.entry or self.reason)


def read_entries(folder: Path, settings: Settings, warn: Notify) -> dict[str, ServerConfig]:
    """A bad entry is skipped with a warning."""
    entries = {}
    for found in _survey(Trust(folder, settings.other_agents)):
        if found.entry and found.trusted:
            entries[found.name] = found.entry
            if found.entry.cwd == str(_empty_folder()):
                with suppress(OSError):  # starting the server reports it
                    _empty_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        is_fault = found.reason and found.reason.code != "mcp.duplicate" and not found.entry
        if found.trusted and found.reason and (is_fault or found.reason.code == "mcp.bad_switches"):
            warn(Notice(found.reason.code, found.reason.data))
    return dict(sorted(entries.items()))


def keys_in_project(folder: Path) -> Iterator[str]:
    """Yield the keys that are written in the project's files of servers, whatever becomes of their entries."""
    for item in Trust(folder).with_those_above((_OWN_FILE, *SERVER_FILES)):
        if os.access(f"{folder}/{item}", os.F_OK):
            with suppress(GlasshoundError):  # the reader of its servers reports it
                yield from secrets_in_config(read_config_text(folder / item))


def setup_items(folder: Path, settings: Settings) -> list[SetupItem]:
    """List the servers in other agents' files. This starts nothing."""
    found = [one for one in _survey(Trust(folder, settings.other_agents)) if one.file.name != servers_file().name]
    return [SetupItem("server", one.name, one.file, *_verdict(one, folder, settings)) for one in found]


def _verdict(found: _Found, folder: Path, settings: Settings) -> tuple[ItemState, LocalizedMessage | None]:
    from glasshound.extensions.mcp.variables import first_gap

    if found.entry and not found.trusted:  # even if it is off, since what turns it off is not part of the trust
        return "untrusted", LocalizedMessage("switching.server", {"target": _target_of(found.entry)})
    if found.reason or not found.entry:
        return "unused", found.reason
    if settings.disable_mcp:
        return "unused", LocalizedMessage("mcp.disabled")
    if gap := first_gap(found.entry, folder):
        return "unused", _message(gap)
    return "used", LocalizedMessage("mcp.runs_apart") if found.entry.cwd == str(_empty_folder()) else None


def _target_of(entry: ServerConfig) -> str:
    """What it runs or reaches, and which of the user's variables and files it is given, for the question of trust."""
    from glasshound.extensions.mcp.variables import variables_in

    given = [f"{name}={variables_in(str(value)) or '…'}" for name, value in (entry.env | entry.headers).items()]
    given += [f"envFile={entry.env_file}"] if entry.env_file else []
    words = pairwise(["", entry.url or entry.command, *map(str, entry.args)])
    return " ".join([*given, *(shown_value(flag if flag.startswith("-") else "", word) for flag, word in words)])


def _survey(trust: Trust) -> Iterator[_Found]:
    """The first file to give a server wins, so that it starts once. An untrusted file wins over no trusted one."""
    taken: list[_Found] = []
    off: set[str] = set()
    for found in (*_own(trust), *(_of_other_agents(trust) if trust.other_agents else ())):
        if found.is_switch:
            off |= {found.name} if found.trusted else set()
            continue
        found = _held(found, "mcp.off_in_file") if found.name in off else found
        rivals = (one for one in taken if (one.trusted or not found.trusted) and _is_same(one, found))
        if first := next(rivals, None):
            reason = LocalizedMessage("mcp.duplicate", {"name": first.name, "path": str(first.file)})
            found = found._replace(entry=None, reason=reason)
        elif found.entry:
            taken.append(found)
        yield _apart(found, trust)


def _apart(found: _Found, trust: Trust) -> _Found:
    """`npx` and `uv` run what the working folder supplies. The user's other agents ask for trust before they start."""
    entry = found.entry
    if not (entry and entry.foreign and entry.everywhere and entry.type == "stdio" and entry.cwd in ("", ".")):
        return found
    is_trusted = not trust.can_run_servers() or trust.runs_servers() or Trust(trust.top).runs_servers()
    return found if is_trusted else found._replace(entry=replace(entry, cwd=str(_empty_folder())))


def _empty_folder() -> Path:
    return home() / "mcp_workspace"


def _is_same(first: _Found, later: _Found) -> bool:
    if not (first.entry and later.entry):
        return False
    is_copy = later.entry.foreign and first.file != later.file and _identity(first.entry) == _identity(later.entry)
    return is_copy or first.name == later.name


def _identity(entry: ServerConfig) -> object:
    """What a server runs or reaches, without the differences in how agents spell it."""
    words = (
        entry.command,
        *entry.args,
        entry.cwd,
        entry.env_file,
        entry.url,
        *sorted((entry.env | entry.headers).items()),
    )
    return [re.sub(r"^(\./|\$\{workspaceFolder\}/?)|/$|(?<=\$\{)env:", "", str(word)) for word in words if word != "-y"]


def _own(trust: Trust) -> Iterator[_Found]:
    for file in filter(None, (trust.trusted(_OWN_FILE), servers_file())):
        try:
            yield from _parsed(file, servers_in(read_config_json(file), file), everywhere=file == servers_file())
        except GlasshoundError as error:
            yield _Found(file.name, file, reason=_message(error))


def _of_other_agents(trust: Trust) -> Iterator[_Found]:
    """In Claude Code's order: the user's servers for this project, the project's, and the user's for all projects."""
    state = expand_user(os.environ.get("CLAUDE_CONFIG_DIR") or "~").absolute() / ".claude.json"
    project = {item: trust.trusted(item) for item in trust.with_those_above(SERVER_FILES)}
    has_own = project_files(trust.folder) is not None  # in `~`, these are the user's files
    project = {item: file for item, file in project.items() if file or (has_own and (trust.folder / item).is_file())}
    users = {file: starts for file, starts in _users_files().items() if os.path.lexists(file)}
    managed = next(filter(os.path.lexists, [managed_file("managed-mcp.json")]), None)
    if not (project or users or managed or os.path.lexists(state)):
        return
    from glasshound.extensions.mcp import foreign

    shared: Json = {}
    record, unreadable = foreign.ClaudeProject(), []
    try:
        if os.path.lexists(state):
            shared, record = foreign.read_claude_state(state, trust.folder)
    except GlasshoundError as error:
        unreadable.append(state)
        yield _Found(state.name, state, reason=_message(error))
    switches = foreign.ClaudeSwitches(trust.folder, record, managed)
    switches.unreadable += unreadable

    def switched(found: _Found) -> _Found:
        objection = switches.objection(found.entry) if found.entry else None
        return _held(found, objection.code, **objection.data) if objection else found

    def from_state(servers: Json, everywhere: bool) -> Iterator[_Found]:
        entries = {name: foreign.from_claude(raw) for name, raw in servers.items()}
        return map(switched, _parsed(state, ServerFile(entries), foreign=True, everywhere=everywhere))

    yield from map(switched, _in_file(managed, everywhere=True) if managed else ())
    yield from from_state(record.mcp_servers or {}, everywhere=False)
    for item, trusted in project.items():
        holder, name = trust.holder(item)
        for found in _in_file(trusted or holder.folder / name, everywhere=False):
            if found.entry and holder is not trust:  # its author wrote its paths for that folder
                found = found._replace(entry=replace(found.entry, project=str(holder.folder)))
            yield (switched(found) if name == ".mcp.json" else found)._replace(trusted=bool(trusted))
    yield from from_state(shared, everywhere=True)
    for file, starts in users.items():
        yield from (found if starts else _held(found, "mcp.of_an_editor") for found in _in_file(file, everywhere=True))


def _users_files() -> dict[Path, bool]:
    """Whether each file's servers start by themselves. An editor keeps its on and off switches out of the file."""
    config = expand_user(os.environ.get("XDG_CONFIG_HOME") or "~/.config").absolute()
    programs = expand_user("~/Library/Application Support") if sys.platform == "darwin" else config
    return {
        expand_user(os.environ.get("CODEX_HOME") or "~/.codex").absolute() / "config.toml": True,
        config / "opencode/opencode.json": True,
        config / "opencode/opencode.jsonc": True,
        expand_user("~/.cursor/mcp.json"): False,
        programs / "Code/User/mcp.json": False,
    }


def _in_file(file: Path, everywhere: bool) -> list[_Found]:
    from glasshound.extensions.mcp.foreign import read_server_file

    try:
        return list(_parsed(file, read_server_file(file), foreign=True, everywhere=everywhere))
    except GlasshoundError as error:
        return [_Found(file.name, file, reason=_message(error))]


def _parsed(file: Path, content: ServerFile, *, foreign: bool = False, everywhere: bool) -> Iterator[_Found]:
    for key, raw in content.servers.items():
        name = key.strip()
        if raw == {"enabled": False}:
            yield _Found(name, file)
            continue
        try:
            entry = parse_entry(name, raw, file)
            found = _Found(name, file, replace(entry, inputs=content.inputs, foreign=foreign, everywhere=everywhere))
            yield found if entry.enabled else _held(found, "mcp.off_in_file")
        except GlasshoundError as error:
            yield _Found(name, file, reason=_message(error))


def _held(found: _Found, code: str, **data: object) -> _Found:
    """Keep a server for `/mcp start`."""
    if not found.entry:
        return found
    reason = LocalizedMessage(code, {"name": found.name, **data})
    return found._replace(entry=replace(found.entry, enabled=False), reason=reason)


def _message(error: GlasshoundError) -> LocalizedMessage:
    return LocalizedMessage(error.code, error.data)
