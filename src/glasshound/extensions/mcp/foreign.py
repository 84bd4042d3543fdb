"""Read the MCP servers in other agents' files, as entries of `mcp_servers.json`."""

import re
from codecs import BOM_UTF8
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from glasshound.core.checkouts import main_checkout
from glasshound.core.claude_settings import machine_files
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_json, read_config_text
from glasshound.core.messages import Json
from glasshound.core.trust import CLAUDE_SETTINGS, Trust
from glasshound.extensions.mcp.config import ServerConfig, ServerFile, servers_in

# JavaScript can cut a prompt in its history between the halves of a pair, and the decoder refuses half of one.
_SURROGATES = re.compile(rb"\\ud(?:([89ab]\w\w\\ud[c-f]\w\w)|[89a-f]\w\w)")
_OPENCODE_REDIRECT = "http://127.0.0.1:19876/mcp/oauth/callback"


class _ServerRule(Struct, rename="camel"):
    server_name: str = ""
    server_command: tuple[str, ...] = ()
    server_url: str = ""

    def matches(self, entry: ServerConfig) -> bool:
        if self.server_url:
            return fnmatchcase(entry.url, self.server_url)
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
        root = next((one for one in (folder, *folder.parents) if (one / ".git").exists()), folder)
        keys = (str(one) for one in (folder, root, main_checkout(root)) if str(one) in state.projects)
        record = next((state.projects[key] for key in keys), b"{}")
        return state.mcp_servers or {}, msgspec.json.decode(record, type=ClaudeProject)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise GlasshoundError("mcp.unreadable", path=file, cause=error) from error


class ClaudeSwitches:
    """The servers that Claude Code's settings leave out. These only narrow, so they need no trust."""

    def __init__(self, folder: Path, record: ClaudeProject) -> None:
        self._all = [record]
        for file in (*machine_files(), *(folder / name for name in Trust(folder).with_those_above(CLAUDE_SETTINGS))):
            with suppress(GlasshoundError, msgspec.ValidationError):  # the reader of permissions reports a broken file
                self._all.append(msgspec.convert(read_config_json(file), ClaudeProject))

    def allow(self, entry: ServerConfig) -> bool:
        if entry.name in self._joined("disabled_mcp_servers"):
            return False
        if any(rule.matches(entry) for rule in self._joined("denied_mcp_servers")):
            return False
        return self._is_on_allow_list(entry) and (Path(entry.file).name != ".mcp.json" or self._is_chosen(entry.name))

    def _is_on_allow_list(self, entry: ServerConfig) -> bool:
        """A name is enough only where no rule gives a command, or an address, for this kind of server."""
        if all(one.allowed_mcp_servers is None for one in self._all):
            return True
        rules = self._joined("allowed_mcp_servers")
        exact = [rule for rule in rules if (rule.server_command if entry.type == "stdio" else rule.server_url)]
        return any(rule.matches(entry) for rule in exact or rules)

    def _is_chosen(self, name: str) -> bool:
        enabled = self._joined("enabled_mcpjson_servers")
        takes_all = not enabled or any(one.enable_all_project_mcp_servers for one in self._all)
        return name not in self._joined("disabled_mcpjson_servers") and (takes_all or name in enabled)

    def _joined(self, field: str) -> list[Any]:
        return [item for one in self._all for item in getattr(one, field) or ()]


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
