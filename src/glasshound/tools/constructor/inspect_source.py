"""Read a custom tool's metadata and parameters from its source, which is parsed and never run."""

import ast
import json
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.tools.base import wrong_arguments

MAX_CHARACTERS = 100_000
_KINDS = {kind.__name__: kind for kind in (str, int, float, bool, list, dict)}
_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class ToolSource:
    text: str
    meta: Json | None  # TOOL_META
    meta_node: ast.expr | None
    functions: dict[str, FunctionNode]  # the public ones

    @classmethod
    def parse(cls, text: str, place: Path | str) -> "ToolSource":
        if len(text) > MAX_CHARACTERS:
            raise GlasshoundError("constructor.too_long", where=str(place), limit=MAX_CHARACTERS)
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(tree := ast.parse(text), place, "exec", dont_inherit=True)  # finds more than parsing does
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            where = f"{place}:{getattr(error, 'lineno', None) or 1}"
            raise GlasshoundError("constructor.bad_python", where=where, cause=getattr(error, "msg", error)) from error
        node = next(filter(None, map(_assigned_to_meta, reversed(tree.body))), None)
        functions = {one.name: one for one in tree.body if isinstance(one, FunctionNode) and one.name[0] != "_"}
        return cls(text, _meta(node, place) if node else None, node, functions)

    def entry(self, name: str) -> FunctionNode | None:
        """Find the function to call, trying names in Code Puppy's order."""
        names = (name, "run", "execute", *sorted(self.functions))
        return next((self.functions[one] for one in names if one in self.functions), None)

    def with_meta(self, meta: Json) -> str:
        """A new TOOL_META goes last, where it moves no line and cannot precede a `__future__` import."""
        entries = "".join(f"    {_literal(key)}: {_literal(value)},\n" for key, value in meta.items())
        if (node := self.meta_node) is None:
            return f"{self.text.rstrip()}\n\n\nTOOL_META = {{\n{entries}}}\n"
        assert node.end_lineno
        lines = self.text.encode().splitlines(keepends=True)  # columns count bytes
        before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
        after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(lines[node.end_lineno :])
        return f"{before.decode()}{{\n{entries}}}{after.decode()}"


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


def _assigned_to_meta(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.Assign([ast.Name("TOOL_META")], value) | ast.AnnAssign(ast.Name("TOOL_META"), _, value):
            return value
    return None


def _meta(node: ast.expr, place: Path | str) -> Json:
    try:
        meta = ast.literal_eval(node)
    except (ValueError, TypeError):
        meta = None
    match meta:
        case {"name": str(name), "description": str()} if name.strip() and name.isprintable():
            return dict(meta)
    raise GlasshoundError("constructor.bad_meta", where=f"{place}:{node.lineno}")


class Parameter(NamedTuple):
    name: str
    kind: type | None  # None unless it is one plain JSON type
    required: bool


def schema_of(function: FunctionNode) -> Json:
    parameters = list(_parameters(function))
    properties = {one.name: _schema(one.kind) for one in parameters}
    return {"type": "object", "properties": properties, "required": [one.name for one in parameters if one.required]}


def validate_arguments(name: str, function: FunctionNode, given: Json) -> Json:
    """Convert the arguments to their types. Models often write null for "not given", and "5" for 5."""
    invalid = partial(wrong_arguments, name, schema=schema_of(function))
    rest, arguments = dict(given), {}
    for parameter in _parameters(function):
        if parameter.required and parameter.name not in rest:
            raise invalid(f"Object missing required field `{parameter.name}`")
        value = rest.pop(parameter.name, None)
        try:
            if parameter.kind and value is not None:
                value = msgspec.convert(value, parameter.kind, strict=False)
        except msgspec.ValidationError as error:
            raise invalid(f"{error} - at `$.{parameter.name}`") from error
        if parameter.required or value is not None:
            arguments[parameter.name] = value
    if rest and not function.args.kwarg:
        raise invalid(f"Object contains unknown field `{next(iter(rest))}`")
    return arguments | rest


def _parameters(function: FunctionNode) -> Iterator[Parameter]:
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
