"""Editing a hand-written JSON file while keeping its comments and formatting."""

import copy
import json
import re
from collections.abc import Callable
from pathlib import Path

import pyjson5

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import MAX_CONFIG_BYTES, read_config_json, update_config_text
from glasshound.core.i18n import well_formed
from glasshound.core.messages import Json

_Tokens = list[re.Match[str]]
_TOKEN = re.compile(r"""(//[^\n]*|/\*.*?\*/)|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[^\s{}\[\]:,/]+|\S""", re.DOTALL)


def edit_json(file: Path, change: Callable[[Json], None]) -> None:
    def rewrite(text: str) -> str:
        old = read_config_json(file)
        change(new := copy.deepcopy(old))
        text = edited(text if text.strip() else "{}\n", old, new)
        if len(text.encode()) > MAX_CONFIG_BYTES:
            raise GlasshoundError("core.file_too_big", path=file, limit=MAX_CONFIG_BYTES)
        return text

    update_config_text(file, rewrite)


def edited(text: str, old: Json, new: Json, path: tuple[str, ...] = ()) -> str:
    """Return the text with the object at `path` changed from `old` to `new`."""
    added = {key: value for key, value in new.items() if key not in old}
    for key, value in old.items():
        if key not in new:
            text = _without(text, path, key)
        elif isinstance(value, dict) and isinstance(new[key], dict):
            text = edited(text, value, new[key], (*path, key))
        elif isinstance(value, str) and isinstance(new[key], str):
            text = text if value == new[key] else _with_string(text, (*path, key), new[key])
        elif repr(value) != repr(new[key]):  # by ==, 1 is true and NaN is not itself
            text, added[key] = _without(text, path, key), new[key]
    return _with(text, path, added) if added else text


def _with(text: str, path: tuple[str, ...], added: Json) -> str:
    *_, last, closing = _value_at(text, path)
    members = well_formed(json.dumps(added, indent=2, ensure_ascii=False))[1:].replace("\n", "\n" + "  " * len(path))
    comma = "" if last[0] in ("{", ",") else ","
    remarks = text[last.end() : closing.start()].rstrip()
    return f"{text[: last.end()]}{comma}{remarks}{members}{text[closing.end() :]}"


def _with_string(text: str, path: tuple[str, ...], value: str) -> str:
    """Change a string where it stands, so that a comment beside it stays there."""
    old = _value_at(text, path)
    return text[: old[0].start()] + well_formed(json.dumps(value, ensure_ascii=False)) + text[old[-1].end() :]


def _without(text: str, path: tuple[str, ...], key: str) -> str:
    """Remove a member. Removing the last one also removes the comma before it, so plain JSON stays valid."""
    members = _members(_value_at(text, path))
    gone = [(member[0].start(), member[-1].end()) for member in members if _key(member) == key]
    if (kept := [member for member in members if _key(member) != key]) and members[-1][-1][0] != ",":
        gone += [token.span() for token in kept[-1][-1:] if token[0] == ","]
    for start, end in sorted(gone, reverse=True):
        before, after = text[:start].rstrip(" \t"), text[end:]
        had_own_lines = before.endswith("\n") and after.startswith("\n")
        text = before + after[1:] if had_own_lines else text[:start] + after
    return text


def _value_at(text: str, path: tuple[str, ...]) -> _Tokens:
    """Return a value's tokens, without comments. Of two members with one name, the later counts."""
    tokens = [token for token in _TOKEN.finditer(text) if not token[1]]
    for key in path:
        member = next(member for member in reversed(_members(tokens)) if _key(member) == key)
        tokens = member[2:-1] if member[-1][0] == "," else member[2:]
    return tokens


def _members(tokens: _Tokens) -> list[_Tokens]:
    """Split an object's tokens into members, each from its key to its comma."""
    members: list[_Tokens] = [[]]
    depth = 0
    for token in tokens[1:-1]:
        members[-1].append(token)
        depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
        if token[0] == "," and not depth:
            members.append([])
    return list(filter(None, members))


def _key(member: _Tokens) -> str:
    (key,) = pyjson5.decode(f"{{{member[0][0]}: 0}}")
    return str(key)
