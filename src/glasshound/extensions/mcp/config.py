"""A server's entry, and the edits that `/mcp` makes to `mcp_servers.json`."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, normalize_keys
from glasshound.core.jsonc import edit_json
from glasshound.core.messages import Json

Seconds = Annotated[float, Meta(gt=0)]
Scalar = str | int | float | bool
_SECTIONS = ("mcp_servers", "mcpServers", "servers")
_BESIDE_SERVERS = {"$schema", "inputs"}
# Without one of these a server would not be let in, or would run with fewer limits than its author set.
_UNSUPPORTED_KEYS = ("headersHelper", "http_headers_helper", "sandboxEnabled")
_TYPES = {"local": "stdio", "remote": "http"}


class OAuthClient(Struct, frozen=True):
    """For an authorization server that does not let a client register itself."""

    client_id: str = ""
    client_secret: str = ""
    issuer: str = ""
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    redirect_uri: str = ""
    scopes: str | tuple[str, ...] = ""


class Input(Struct, frozen=True):
    """One of VS Code's `inputs`: what the user is asked for `${input:ID}`."""

    id: str
    description: str = ""
    default: Scalar | None = None
    password: bool = False


class ServerConfig(Struct, frozen=True, kw_only=True):
    name: str
    file: str
    type: Literal["stdio", "sse", "http"]
    enabled: bool = True
    timeout: Seconds = 60  # to start
    read_timeout: Seconds = 300  # to answer
    tool_prefix: str = ""
    enabled_tools: tuple[str, ...] = ("*",)
    disabled_tools: tuple[str, ...] = ()
    command: str = ""
    args: tuple[Scalar, ...] = ()
    env: dict[str, Scalar] = {}
    env_file: str = ""
    cwd: str = ""
    url: str = ""
    headers: dict[str, Scalar] = {}
    auth: Literal["oauth", "none", ""] = ""
    oauth: OAuthClient = OAuthClient()
    literal: bool = False  # whether a `$` is only text
    # These come from the file that holds the entry.
    inputs: tuple[Input, ...] = ()
    foreign: bool = False  # it was written for another agent
    everywhere: bool = False  # it starts in any folder, trusted or not
    project: str = ""  # where it runs, if its file is in a folder above the session's


class ServerFile(NamedTuple):
    servers: Json
    inputs: tuple[Input, ...] = ()


_OF_THE_FILE = {"name", "file", "inputs", "foreign", "everywhere", "project"}
# `timeout_ms` is another program's key, which must not be taken for a misspelling of ours.
_KEYS = {*ServerConfig.__struct_fields__, "disabled", "timeout_ms"} - _OF_THE_FILE


def servers_file() -> Path:
    return home() / "mcp_servers.json"


def servers_in(config: Json, file: Path) -> ServerFile:
    servers = {
        name: raw
        for section in _sections(config, file)
        for name, raw in section.items()
        if section is not config or name not in _BESIDE_SERVERS
    }
    try:
        return ServerFile(servers, msgspec.convert(config.get("inputs") or (), tuple[Input, ...], strict=False))
    except msgspec.ValidationError as error:
        raise GlasshoundError("mcp.unreadable", path=file, cause=f"inputs: {error}") from error


def parse_entry(name: str, raw: object, file: Path) -> ServerConfig:
    where = f'{file}, "{name}"'
    try:
        typed = normalize_keys(msgspec.convert(raw, dict[str, Any]), _KEYS, where)
        given = {key: value for key, value in typed.items() if value is not None and key not in _OF_THE_FILE}
        kind = re.sub(r"streamable|[-_\s]", "", str(given.get("type", "")).lower())
        if kind in ("ws", "websocket", "sdk"):
            raise GlasshoundError("mcp.unsupported", path=file, name=name, what=f'"type": "{kind}"')
        if key := next(filter(given.get, _UNSUPPORTED_KEYS), None):
            raise GlasshoundError("mcp.unsupported", path=file, name=name, what=key)
        plain = {
            "enabled": not msgspec.convert(given.get("disabled", False), bool, strict=False),
            **given,
            **_sign_in_fields(given, where),
            "name": name,
            "file": str(file),
            "type": _TYPES.get(kind, kind) or ("stdio" if "command" in given else "sse"),
        }
        entry = msgspec.convert(plain, ServerConfig, strict=False)
    except msgspec.ValidationError as error:
        raise GlasshoundError("mcp.bad_entry", path=file, name=name, cause=error) from error
    if not (entry.command if entry.type == "stdio" else entry.url).strip():
        raise GlasshoundError("mcp.incomplete", path=file, name=name)
    return entry


def _sign_in_fields(given: Json, where: str) -> Json:
    """Cursor puts the client under `auth`, and opencode turns OAuth off with `"oauth": false`."""
    auth, client = given.get("auth", ""), given.get("oauth")
    if isinstance(auth, dict):
        auth, client = "", auth
    if (auth := "none" if client is False else str(auth).strip().lower()) not in ("", "oauth", "none"):
        raise msgspec.ValidationError("Expected `oauth` or `none` - at `$.auth`")  # without the value: it may be a key
    known = (*OAuthClient.__struct_fields__, "scope")
    fields = normalize_keys(client, known, where) if isinstance(client, dict) else {}
    return {"auth": auth, "oauth": {"scopes": fields.get("scope", ""), **fields}}


def add_entry(name: str, raw: Json) -> None:
    parse_entry(name, raw, servers_file())

    def add(config: Json) -> None:
        sections = _sections(config, servers_file())
        if any(name == known.strip() for section in sections for known in section):
            raise GlasshoundError("mcp.exists", name=name)
        (sections[0] if sections else config.setdefault(_SECTIONS[0], {}))[name] = raw

    edit_json(servers_file(), add)


def remove_entry(name: str) -> None:
    def remove(config: Json) -> None:
        places = [(part, key) for part in _sections(config, servers_file()) for key in part if key.strip() == name]
        if not places:
            raise GlasshoundError("mcp.unknown", name=name)
        for section, key in places:
            del section[key]

    edit_json(servers_file(), remove)


def _sections(config: Json, file: Path) -> list[Json]:
    """Return the objects that hold servers by name. In a file with no wrapper, that is the file itself."""
    sections = [config[key] for key in _SECTIONS if key in config]
    if not sections and any(isinstance(raw, dict) and {"command", "url"} & raw.keys() for raw in config.values()):
        return [config]
    is_empty = config.keys() <= _BESIDE_SERVERS
    if not (sections or is_empty) or not all(isinstance(section, dict) for section in sections):
        raise GlasshoundError("mcp.bad_file", path=file)
    return sections
