"""Read and edit `mcp_servers.json`, and expand the variables in its entries."""

import os
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from glasshound.core.api_keys import find_key
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.files import home, normalize_keys, read_config_json
from glasshound.core.jsonc import edit_json
from glasshound.core.messages import Json
from glasshound.core.plugins.registry import Notify
from glasshound.core.secrets import Secrets, is_ordinary, secrets_of, secrets_within
from glasshound.core.trust import Trust

Seconds = Annotated[float, Meta(gt=0)]
Scalar = str | int | float | bool
_SECTIONS = ("mcp_servers", "mcpServers")
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^{}]*))?\}|\$([A-Za-z_]\w*)", re.ASCII)


class ServerConfig(Struct, frozen=True, kw_only=True):
    name: str
    file: str
    type: Literal["stdio", "sse", "http"]
    enabled: bool = True
    timeout: Seconds = 60  # to start
    read_timeout: Seconds = 300  # to answer
    tool_prefix: str = ""
    command: str = ""
    args: tuple[Scalar, ...] = ()
    env: dict[str, Scalar] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, Scalar] = {}
    auth: Literal["oauth", ""] = ""
    literal: bool = False  # whether a `$` is only text


_FOREIGN_KEYS = ("oauth", "timeout_ms")  # other programs' keys, which must not be taken for misspellings of ours
_KEYS = {*ServerConfig.__struct_fields__, "disabled", *_FOREIGN_KEYS} - {"name", "file"}


def servers_file() -> Path:
    return home() / "mcp_servers.json"


def read_entries(folder: Path, warn: Notify) -> dict[str, ServerConfig]:
    """A trusted project's entry replaces the user's. A bad entry is skipped with a warning."""
    entries = {}
    for file in filter(None, (servers_file(), Trust(folder).trusted(".glasshound/mcp_servers.json"))):
        try:
            given = {name: raw for part in _sections(read_config_json(file), file) for name, raw in part.items()}
        except GlasshoundError as error:
            warn(Notice(error.code, error.data))
            continue
        for name, raw in given.items():
            try:
                entries[name.strip()] = parse_entry(name.strip(), raw, file)
            except GlasshoundError as error:
                warn(Notice(error.code, error.data))
    return dict(sorted(entries.items()))


def parse_entry(name: str, raw: object, file: Path) -> ServerConfig:
    try:
        typed = normalize_keys(msgspec.convert(raw, dict[str, Any]), _KEYS, f'{file}, "{name}"')
        given = {key: value for key, value in typed.items() if value is not None}
        kind = re.sub(r"streamable|[-_\s]", "", str(given.get("type", "")).lower())
        plain = {
            "enabled": not msgspec.convert(given.get("disabled", False), bool, strict=False),
            **given,
            "name": name,
            "file": str(file),
            "type": kind or ("stdio" if "command" in given else "sse"),
            "auth": str(given.get("auth", "")).strip().lower(),
        }
        entry = msgspec.convert(plain, ServerConfig, strict=False)
    except msgspec.ValidationError as error:
        raise GlasshoundError("mcp.bad_entry", path=file, name=name, cause=error) from error
    if not (entry.command if entry.type == "stdio" else entry.url).strip():
        raise GlasshoundError("mcp.incomplete", path=file, name=name)
    return entry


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
    sections = [config[key] for key in _SECTIONS if key in config]
    if (config and not sections) or not all(isinstance(section, dict) for section in sections):
        raise GlasshoundError("mcp.bad_file", path=file)
    return sections


def expand_variables(entry: ServerConfig) -> tuple[ServerConfig, list[str]]:
    """Also returns the secrets in the entry. This may wait for the keyring."""
    secrets: list[str] = []

    def substitute(found: re.Match[str]) -> str:
        if entry.literal:
            return found[0]
        name = found[1] or found[3]
        if value := find_key(name):
            secrets.extend(secrets_of(name, value) if name in os.environ else [value])
            return value
        if found[2] is not None or name in os.environ:
            return found[2] or ""
        if found[1] or name.isupper():
            raise GlasshoundError("mcp.unset", name=entry.name, variable=name)
        return found[0]  # such as `$filter` in a URL

    def text(value: Scalar) -> str:
        result = _VARIABLE.sub(substitute, value) if isinstance(value, str) else msgspec.json.encode(value).decode()
        secrets.extend(secrets_within(result))
        return result

    def table(given: Mapping[str, Scalar]) -> dict[str, str]:
        result = {name.strip(): text(value).strip() for name, value in given.items()}
        secrets.extend(found.rpartition(" ")[2] for name, value in result.items() for found in secrets_of(name, value))
        return result

    places = {field: text(getattr(entry, field)).strip() for field in ("command", "cwd", "url")}
    args, env, headers = tuple(map(text, entry.args)), table(entry.env), table(entry.headers)
    for before, word in pairwise(("", *args)):
        flag, joined, value = word.partition("=")
        name, value = (flag, value) if joined else (before, word)
        secrets.extend(secrets_of(name, value) if name.startswith("-") and "=" not in name else ())
    return msgspec.structs.replace(entry, args=args, env=env, headers=headers, **places), [*dict.fromkeys(secrets)]


def environment_for(entry: ServerConfig, secrets: Secrets) -> dict[str, str]:
    """A server gets a secret only by naming it."""
    inherited = secrets.safe_environment().items()
    shared = {name: value for name, value in inherited if all(map(is_ordinary, secrets_of(name, value)))}
    return shared | {name: str(value) for name, value in entry.env.items()}
