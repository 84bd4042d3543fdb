"""A server's argument schemas: checking calls against them, and making them fit for providers."""

import re
from contextlib import suppress
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable

from glasshound.core.messages import Json
from glasshound.tools.base import wrong_arguments

_BRANCHES = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_TOP = (*_BRANCHES, "not", "enum", "const", "$ref", "$schema", "$id", "title")
_SCHEMAS_BY_NAME = ("properties", "$defs", "definitions")


def validate_arguments(name: str, schema: Json, arguments: Json) -> Json:
    """Models often write null for "not given", so nulls that do not fit are dropped."""
    if _fault(schema, arguments) is None:
        return arguments
    given = {key: value for key, value in arguments.items() if value is not None}
    if fault := _fault(schema, given):
        raise wrong_arguments(name, f"{fault.json_path}: {fault.message[:500]}", schema)
    return given


def for_providers(schema: Json) -> Json:
    """One plain object at the top, with the properties of all its branches."""
    branches = [_followed(branch, schema) for key in _BRANCHES for branch in _of_kind(list, schema.get(key))]
    top = {**_followed(schema, schema), **schema}
    properties = {name: p for part in (*branches, top) for name, p in _of_kind(dict, part.get("properties")).items()}
    kept = {key: value for key, value in top.items() if key not in _REFUSED_AT_THE_TOP and value is not None}
    return dict(_mended({**kept, "type": "object", "properties": properties}))


def _fault(schema: Json, arguments: Json) -> ValidationError | None:
    """Where the schema itself cannot be used, the server is left to judge. The empty registry fetches nothing."""
    with suppress(SchemaError, Unresolvable, re.error, RecursionError):
        kind = validator_for(schema, Draft202012Validator)
        kind.check_schema(schema)
        fault: ValidationError | None = best_match(kind(schema, registry=Registry()).iter_errors(arguments))
        return fault
    return None


def _followed(part: object, whole: Json) -> Json:
    match str(_of_kind(dict, part).get("$ref")).split("/"):
        case ["#", section, name]:
            part = _of_kind(dict, whole.get(section)).get(name)
    return dict(_of_kind(dict, part))


def _mended(schema: Any) -> Any:
    """Without what providers refuse at any depth: an array with no items, and a reference to another document."""
    if isinstance(schema, list):
        return [_mended(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    mended = dict(schema)
    for key in schema.keys() & {"items", "additionalProperties", *_BRANCHES}:
        mended[key] = _mended(schema[key])
    for key in schema.keys() & set(_SCHEMAS_BY_NAME):
        mended[key] = {name: _mended(part) for name, part in _of_kind(dict, schema[key]).items()}
    if "array" in str(schema.get("type")):
        mended.setdefault("items", {})
    if not str(schema.get("$ref", "#")).startswith("#"):
        del mended["$ref"]
    if not isinstance(schema.get("required", []), list):
        del mended["required"]
    return mended


def _of_kind(kind: type, value: object) -> Any:
    return value if isinstance(value, kind) else kind()
