"""A function's parameters, read from its syntax: a schema for the model, and a check of its calls."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from glasshound.core.messages import Json
from glasshound.tools.constructor.source import Function
from glasshound.tools.registry import Invalid, wrong_arguments

_KINDS = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)}
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}


class Parameter(NamedTuple):
    name: str
    kind: type | None  # None for whatever is not one plain JSON type
    required: bool


def schema_of(function: Function) -> Json:
    parameters = list(_parameters(function))
    properties = {one.name: _schema(one.kind) for one in parameters}
    return {"type": "object", "properties": properties, "required": [one.name for one in parameters if one.required]}


def fitted(name: str, function: Function, given: Json) -> Json:
    """Models often write null for "not given", and "5" for 5."""

    def refusal(cause: str) -> Invalid:
        return wrong_arguments(name, cause, schema_of(function))

    rest, arguments = dict(given), {}
    for parameter in _parameters(function):
        if parameter.required and parameter.name not in rest:
            raise refusal(f"Object missing required field `{parameter.name}`")
        value = rest.pop(parameter.name, None)
        try:
            if parameter.kind and value is not None:
                value = msgspec.convert(value, parameter.kind, strict=False)
        except msgspec.ValidationError as error:
            raise refusal(f"{error} - at `$.{parameter.name}`") from error
        if parameter.required or value is not None:
            arguments[parameter.name] = value
    if rest and not function.args.kwarg:
        raise refusal(f"Object contains unknown field `{next(iter(rest))}`")
    return arguments | rest


def _parameters(function: Function) -> Iterator[Parameter]:
    positional = [*function.args.posonlyargs, *function.args.args]
    for place, one in enumerate(positional):
        yield Parameter(one.arg, _kind(one.annotation), place < len(positional) - len(function.args.defaults))
    for one, default in zip(function.args.kwonlyargs, function.args.kw_defaults, strict=True):
        yield Parameter(one.arg, _kind(one.annotation), default is None)


def _kind(annotation: ast.expr | None) -> type | None:
    match annotation:
        case ast.Name(name) | ast.Attribute(_, name):
            return _KINDS.get(name.lower())
        case ast.Subscript(ast.Name("Optional") | ast.Attribute(_, "Optional"), inner):
            return _kind(inner)
        case ast.BinOp(inner, _, ast.Constant(None)) | ast.BinOp(ast.Constant(None), _, inner) | ast.Subscript(inner):
            return _kind(inner)
        case ast.Constant(str(quoted)):
            with suppress(SyntaxError, ValueError):
                return _kind(ast.parse(quoted, mode="eval").body)
    return None


def _schema(kind: type | None) -> Json:
    """Some providers refuse an array with no items."""
    return {"type": _JSON_TYPES[kind], **({"items": {}} if kind is list else {})} if kind else {}
