"""Validate calls against a server's schemas, and rewrite the schemas so that providers accept them."""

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
_NOT_AT_TOP = (*_BRANCHES, "not", "enum", "const", "$ref", "$schema", "$id", "title")
_SCHEMAS_BY_NAME = ("properties", "$defs", "definitions")


def validate_arguments(name: str, schema: Json, arguments: Json) -> Json:
    """Models often write null for "not given", so nulls that do not fit are dropped."""
    if _first_error(schema, arguments) is None:
        return arguments
    given = {key: value for key, value in arguments.items() if value is not None}
    if error := _first_error(schema, given):
        raise wrong_arguments(name, f"{error.json_path}: {error.message[:500]}", schema)
    return given


def for_providers(schema: Json) -> Json:
    """Flatten the top level to one object with the properties of all its branches."""
    branches = [_resolve_ref(branch, schema) for key in _BRANCHES for branch in _or_empty(list, schema.get(key))]
    top = {**_resolve_ref(schema, schema), **schema}
    properties = {name: p for part in (*branches, top) for name, p in _or_empty(dict, part.get("properties")).items()}
    kept = {key: value for key, value in top.items() if key not in _NOT_AT_TOP and value is not None}
    return dict(_repaired({**kept, "type": "object", "properties": properties}))


def _first_error(schema: Json, arguments: Json) -> ValidationError | None:
    """If the schema itself is unusable, the server validates the call. The empty registry fetches nothing."""
    with suppress(SchemaError, Unresolvable, re.error, RecursionError):
        kind = validator_for(schema, Draft202012Validator)
        kind.check_schema(schema)
        error: ValidationError | None = best_match(kind(schema, registry=Registry()).iter_errors(arguments))
        return error
    return None


def _resolve_ref(part: object, root: Json) -> Json:
    match str(_or_empty(dict, part).get("$ref")).split("/"):
        case ["#", section, name]:
            part = _or_empty(dict, root.get(section)).get(name)
    return dict(_or_empty(dict, part))


def _repaired(schema: Any) -> Any:
    """Fix what providers reject at any depth: an array with no items, and a reference to another document."""
    if isinstance(schema, list):
        return [_repaired(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    repaired = dict(schema)
    for key in schema.keys() & {"items", "additionalProperties", *_BRANCHES}:
        repaired[key] = _repaired(schema[key])
    for key in schema.keys() & set(_SCHEMAS_BY_NAME):
        repaired[key] = {name: _repaired(part) for name, part in _or_empty(dict, schema[key]).items()}
    if "array" in str(schema.get("type")):
        repaired.setdefault("items", {})
    if not str(schema.get("$ref", "#")).startswith("#"):
        del repaired["$ref"]
    if not isinstance(schema.get("required", []), list):
        del repaired["required"]
    return repaired


def _or_empty(kind: type, value: object) -> Any:
    return value if isinstance(value, kind) else kind()
