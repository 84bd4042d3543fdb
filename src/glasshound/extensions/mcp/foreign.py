"""Read the MCP servers in other agents' files, as entries of `mcp_servers.json`."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from glasshound.core.checkouts import main_checkout, repository_of
from glasshound.core.claude_settings import ClaudeSettings
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_json, read_config_text
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import Json
from glasshound.extensions.mcp.config import ServerConfig, ServerFile, servers_in

# JavaScript can cut a prompt in its history between the halves of a pair, and the decoder refuses half of one.
_SURROGATES = re.compile(rb"\\ud(?:([89ab]\w\w\\ud[c-f]\w\w)|[89a-f]\w\w)")
_OPENCODE_REDIRECT = "http://127.0.0.1:19876/mcp/oauth/callback"


class _ServerRule(Struct, rename="camel", forbid_unknown_fields=True):
    server_name: str = ""
    server_command: tuple[str, ...] = ()
    server_url: str = ""

    def matches(self, entry: ServerConfig) -> bool:
        if self.server_url:
            return fnmatchcase(entry.url.lower(), self.server_url.lower())
        return entry.name == self.server_name or (entry.command, *entry.args) == self.server_command


class ClaudeProject(Struct, rename="camel"):
    """What Claude Code keeps for one folder, in `~/.claude.json` or in a settings file."""

    mcp_servers: dict[str, Any] | None = None
    disabled_mcp_servers: list[str] | None = None
    enabled_mcpjson_servers: list[str] | None = None
    disabled_mcpjson_servers: list[str] | None = None
    enable_all_project_mcp_servers: bool | None = None
    allowed_mcp_servers: list[_ServerRule] | None = None
    denied_mcp_servers: list[_ServerRule] | None = None


class _ClaudeState(Struct, rename="camel"):
    """The file also holds credentials and megabytes of history, which the decoder skips."""

    mcp_servers: dict[str, Any] | None = None
    projects: dict[str, msgspec.Raw] = {}


def read_server_file(file: Path) -> ServerFile:
    try:
        if file.suffix == ".toml":
            return ServerFile(_codex(file))
        config = read_config_json(file)
        if file.stem == "opencode":
            return ServerFile(_opencode(config))
        servers, inputs = servers_in(config, file)
        return ServerFile({name: from_claude(raw) for name, raw in servers.items()}, inputs)
    except (ValueError, msgspec.ValidationError) as error:
        raise GlasshoundError("mcp.unreadable", path=file, cause=error) from error


def read_claude_state(file: Path, folder: Path) -> tuple[Json, ClaudeProject]:
    """Return the user's servers, and this project's record. Claude Code files that under the repository's root."""
    try:
        content = _SURROGATES.sub(lambda found: found[0] if found[1] else b"\\ufffd", file.read_bytes())
        state = msgspec.json.decode(content.removeprefix(BOM_UTF8) or b"{}", type=_ClaudeState)
        root = repository_of(folder) or folder
        keys = (str(one) for one in (folder, root, main_checkout(root)) if str(one) in state.projects)
        record = next((state.projects[key] for key in keys), b"{}")
        return state.mcp_servers or {}, msgspec.json.decode(record, type=ClaudeProject)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise GlasshoundError("mcp.unreadable", path=file, cause=error) from error


class ClaudeSwitches:
    """The servers that Claude Code's settings leave out. A project's can only narrow, so they need no trust."""

    def __init__(self, folder: Path, record: ClaudeProject, managed_servers: Path | None) -> None:
        settings, self._managed_servers = ClaudeSettings.read(folder), managed_servers
        only_managed = settings.is_managed_flag_on("allowManagedMcpServersOnly")
        self._all, self._deciding = [record], [] if only_managed else [record]
        self.unreadable = [file for file in settings.unreadable if _may_hold_switches(file)]
        for file in settings.files:
            try:
                self._all.append(switches := msgspec.convert(file.content, ClaudeProject))
                self._deciding += [switches] if file.is_managed or not (file.name or only_managed) else []
            except msgspec.ValidationError:
                self.unreadable.append(file.path)

    def objection(self, entry: ServerConfig) -> LocalizedMessage | None:
        if self.unreadable:  # it may have been meant to keep this one off
            return LocalizedMessage("mcp.bad_switches", {"name": entry.name, "path": str(self.unreadable[0])})
        if self._managed_servers not in (None, Path(entry.file)):
            return LocalizedMessage("mcp.not_managed", {"name": entry.name, "path": str(self._managed_servers)})
        is_on = (
            entry.name not in _joined(self._all, "disabled_mcp_servers")
            and not any(rule.matches(entry) for rule in _joined(self._all, "denied_mcp_servers"))
            and all(_is_on_allow_list(entry, switches) for switches in (self._deciding, self._all))
            and (Path(entry.file).name != ".mcp.json" or self._is_chosen(entry.name))
        )
        return None if is_on else LocalizedMessage("mcp.off_in_claude", {"name": entry.name})

    def _is_chosen(self, name: str) -> bool:
        enabled = _joined(self._all, "enabled_mcpjson_servers")
        takes_all = not enabled or any(one.enable_all_project_mcp_servers for one in self._all)
        return name not in _joined(self._all, "disabled_mcpjson_servers") and (takes_all or name in enabled)


def _may_hold_switches(file: Path) -> bool:
    try:
        return "mcp" in read_config_text(file).lower()
    except GlasshoundError:
        return True


def _is_on_allow_list(entry: ServerConfig, switches: list[ClaudeProject]) -> bool:
    """A name is enough only where no rule gives a command, or an address, for this kind of server."""
    if all(one.allowed_mcp_servers is None for one in switches):
        return True
    rules = _joined(switches, "allowed_mcp_servers")
    exact = [rule for rule in rules if (rule.server_command if entry.type == "stdio" else rule.server_url)]
    return any(rule.matches(entry) for rule in exact or rules)


def _joined(switches: Iterable[ClaudeProject], field: str) -> list[Any]:
    return [item for one in switches for item in getattr(one, field) or ()]


def from_claude(raw: object) -> object:
    """VS Code, Cursor and Copilot use Claude Code's form too, with a few keys of their own."""
    if not isinstance(raw, dict):
        return raw
    entry = dict(raw)
    if isinstance(timeout := entry.pop("timeout", None), int | float):
        seconds = timeout / 1000 if timeout >= 1000 else timeout  # agents differ on the unit, and on what it limits
        entry |= {"timeout": max(seconds, 60), "read_timeout": max(seconds, 300)}
    if isinstance(entry.get("tools"), list):
        entry["enabled_tools"] = entry.pop("tools")
    return entry


def _codex(file: Path) -> Json:
    if "mcp_servers" not in (text := read_config_text(file)):
        return {}
    import tomllib

    servers = msgspec.convert(tomllib.loads(text).get("mcp_servers", {}), dict[str, Json])
    return {name: _from_codex(raw) for name, raw in servers.items()}


def _from_codex(raw: Json) -> Json:
    def table(key: str) -> Json:
        return msgspec.convert(raw.get(key, {}), Json)

    headers = table("http_headers") | {name: f"${{{value}:-}}" for name, value in table("env_http_headers").items()}
    if variable := raw.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    passed = [
        one.get("name") if isinstance(one, dict) else one for one in msgspec.convert(raw.get("env_vars", []), list)
    ]
    return raw | {
        "type": "http" if "url" in raw else "stdio",
        "env": {name: f"${{{name}:-}}" for name in passed} | table("env"),
        "headers": headers,
        "oauth": {"scopes": raw.get("scopes", ""), **table("oauth")},
        "timeout": raw.get("startup_timeout_sec"),
        "read_timeout": raw.get("tool_timeout_sec"),
    }


def _opencode(config: Json) -> Json:
    text = msgspec.json.encode(config.get("mcp", {})).decode()
    text = re.sub(r"(?<!\$)\{env:(\w+)\}", r"${\1:-}", re.sub(r"(?<!\$)(?=\{file:)", "$", text))
    rules = [config[key] for key in ("tools", "permission") if isinstance(config.get(key), dict)]
    denied = [pattern for rule in rules for pattern, value in rule.items() if value in (False, "deny")]
    servers = msgspec.json.decode(text, type=dict[str, Json])
    return {name: from_claude(_from_opencode(name, raw, denied)) for name, raw in servers.items()}


def _from_opencode(name: str, raw: Json, denied: list[str]) -> Json:
    if raw.keys() == {"enabled"}:
        return raw
    entry = raw | {"env": raw.get("environment")}
    if isinstance(words := raw.get("command"), list) and words:
        entry |= {"command": words[0], "args": words[1:]}
    if isinstance(client := raw.get("oauth"), dict) and "clientId" in client:
        entry["oauth"] = {"redirectUri": _OPENCODE_REDIRECT, **client}  # the client is registered with this address
    prefix = f"{name}_"  # opencode names a tool SERVER_TOOL
    whole = ["*" for pattern in denied if fnmatchcase(prefix, pattern)]
    return entry | {"disabled_tools": whole or [one.removeprefix(prefix) for one in denied if one.startswith(prefix)]}
