"""Decode a value that a model sent as a string of JSON, as many do."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from glasshound.core.messages import Json

MAX_DEPTH = 32
_ANY = ("string", "array", "object")
_FITS = {dict: {"object", "array"}, list: {"array"}, bool: {"boolean"}, int: {"integer", "number"}, float: {"number"}}


def decode_json_strings(value: Any, schema: Json) -> Any:
    """Only where the schema takes no string. A single object also becomes the list that the schema wants."""
    return _decoded(value, [schema], schema, MAX_DEPTH)


def _decoded(value: Any, schemas: list[Any], root: Json, depth: int) -> Any:
    """The value may fit any of `schemas`."""
    if not depth or not isinstance(value, str | list | dict):
        return value
    choices = [choice for schema in schemas for choice in _choices(schema, root, ())]
    kinds = {kind for choice in choices for kind in _kinds(choice)}
    if isinstance(value, str) and "string" not in kinds:
        parsed = _parsed(value.lower() if value in ("True", "False") else value)
        value = parsed if kinds & _FITS.get(type(parsed), set()) else value
    if isinstance(value, dict) and "array" in kinds and "object" not in kinds:
        value = [value]
    if isinstance(value, list) and (lists := [choice for choice in choices if "array" in _kinds(choice)]):
        return [_decoded(item, [_item(one, row) for one in lists], root, depth - 1) for row, item in enumerate(value)]
    if isinstance(value, dict) and (objects := [choice for choice in choices if "object" in _kinds(choice)]):
        return {name: _decoded(part, _property(objects, name), root, depth - 1) for name, part in value.items()}
    return value


def _parsed(text: str) -> Any:
    try:
        value = json.loads(text, strict=False)  # models leave line breaks unescaped
        value = json.loads(value, strict=False) if isinstance(value, str) else value  # encoded twice
        return msgspec.json.decode(msgspec.json.encode(value))  # what the journal cannot store is refused here
    except (ValueError, RecursionError):
        return None


def _choices(schema: Any, root: Json, followed: tuple[str, ...]) -> Iterator[Json]:
    """Yield the alternatives of a schema. What cannot be understood takes anything, so it is left alone."""
    if not isinstance(schema, dict):
        yield {}
    elif isinstance(reference := schema.get("$ref"), str):
        target: Any = root if reference.startswith("#") and reference not in followed else None
        for name in reference.split("/")[1:]:
            target = target.get(name) if isinstance(target, dict) else None
        yield from _choices(target, root, (*followed, reference))
    elif "type" not in schema and (branches := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")):
        for branch in branches if isinstance(branches, list) else [None]:
            yield from _choices(branch, root, followed)
    else:
        yield schema


def _kinds(schema: Json) -> list[str]:
    kinds = schema.get("type", _ANY)
    return list(map(str, kinds)) if isinstance(kinds, list | tuple) else [str(kinds)]


def _item(schema: Json, row: int) -> Any:
    fixed = schema.get("prefixItems")
    return fixed[row] if isinstance(fixed, list) and row < len(fixed) else schema.get("items")


def _property(objects: list[Json], name: str) -> list[Any]:
    known = [one["properties"] for one in objects if isinstance(one.get("properties"), dict)]
    return [one[name] for one in known if name in one] or [one.get("additionalProperties") for one in objects]
