"""A tool is a typed function: its signature is the schema, and its docstring the description."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json, Media, ToolSpec
from glasshound.tools.context import ToolContext
from glasshound.tools.json_strings import decode_json_strings

# What a call can do, which decides whether it needs approval. "code" saves or runs a custom tool, and "delegate"
# starts a sub-agent, whose own calls are checked in turn.
Effect = Literal["none", "read", "write", "command", "code", "network", "delegate", "unknown"]


class InvalidCall(GlasshoundError):
    """The call names no tool, or its arguments do not fit."""


def wrong_arguments(name: str, cause: str, schema: Json) -> InvalidCall:
    return InvalidCall("calls.wrong_arguments", name=name, cause=cause, schema=msgspec.json.encode(schema).decode())


@dataclass(frozen=True)
class Observation:
    """A tool's result. `text` and `shown` go to the model; the rest is for the user and the journal."""

    text: str
    ok: bool = True
    diff: str | None = None
    changed: tuple[str, ...] = ()  # the files that it wrote or removed, relative to the project if inside it
    before: dict[Path, bytes | None] = field(default_factory=dict)  # what an edit's files held; None for a new file
    seen: dict[str, str] = field(default_factory=dict)  # file versions and line ranges; see core/read_ranges.py
    skill: str | None = None  # the name of the skill that it loaded; this and `todos` outlive compaction
    todos: tuple[str, ...] | None = None  # the open ones, if it wrote the list
    shown: tuple[Media, ...] = ()
    status: int | None = None  # a command's exit status
    images: tuple[str, ...] = ()  # paths of pictures for the user


@dataclass(frozen=True)
class Tool:
    """`function` takes a ToolContext first, returns text or an Observation, and fails by raising GlasshoundError."""

    function: Callable[..., Any]
    effect: Effect = "unknown"
    subject: str | None = None  # the argument that holds the path, command or URL
    preview: Callable[..., str] | None = None  # like `function`, but only returns the diff
    aliases: tuple[str, ...] = ()
    declared: ToolSpec | None = None  # replaces the spec from the signature, as for an MCP tool
    validator: Callable[[Json], Json] | None = None  # replaces `validate`
    approval_subject: Callable[..., str] | None = None  # computes the subject from `function`'s arguments
    find_paths: Callable[[Json], list[str]] | None = None  # for a tool whose paths are not one argument
    rule_name: str | None = None  # its name in allow rules, where one rule covers several tools
    mcp_name: str | None = None  # `mcp__SERVER__TOOL`, as other agents' rules and hooks name it
    hook_name: str | None = None  # the built-in tool that hooks see in its place
    resolve_call: "Callable[..., Tool] | None" = None  # picks the Tool to approve and run; changes nothing
    on_approval: Callable[[], None] | None = None  # called when a person approves, not when a rule or mode does

    @property
    def name(self) -> str:
        return self.declared.name if self.declared else self.function.__name__

    @property
    def source(self) -> str:
        return self.declared.source if self.declared else "built-in"

    @cached_property
    def _arguments(self) -> type[msgspec.Struct]:
        _ctx, *parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        fields: list[Any] = [
            (p.name, _described(p.annotation), msgspec.NODEFAULT if p.default is p.empty else p.default)
            for p in parameters
        ]
        return msgspec.defstruct(self.name, fields, kw_only=True, forbid_unknown_fields=True)

    @property
    def argument_names(self) -> tuple[str, ...]:
        return self._arguments.__struct_fields__

    @cached_property
    def _schema(self) -> Json:
        return msgspec.json.schema(self._arguments)

    @cached_property
    def spec(self) -> ToolSpec:
        if self.declared:
            return self.declared
        description = " ".join((self.function.__doc__ or "").split())
        return ToolSpec(self.name, description, _simplify(self._schema, self._schema["$defs"]))

    def paths(self, arguments: Json) -> list[str]:
        """Return each path that a read or a write names, as the model wrote it."""
        if self.find_paths:
            return self.find_paths(arguments)
        return [str(arguments[self.subject])] if self.subject and self.effect in ("read", "write") else []

    def decoded(self, arguments: Json) -> Json:
        """Decode the values that were sent as strings of JSON."""
        decoded: Json = decode_json_strings(arguments, self.spec.parameters)
        if self.mcp_name and self.validator and decoded != arguments:
            with suppress(InvalidCall):  # `spec` merges a server's alternatives, one of which may take the string
                self.validator(arguments)
                return arguments
        return decoded

    def validate(self, arguments: Json) -> Json:
        """Convert the arguments and fill in defaults. Models often write null for "not given", and "5" for 5."""
        if self.validator:
            return self.validator(self.decoded(arguments))
        given = {name: value for name, value in arguments.items() if value is not None}
        given = decode_json_strings(given, self._schema)
        try:
            return msgspec.structs.asdict(msgspec.convert(given, self._arguments, strict=False))
        except msgspec.ValidationError as error:
            raise wrong_arguments(self.name, str(error), self.spec.parameters) from error

    async def run(self, ctx: ToolContext, arguments: Json) -> Observation:
        if inspect.iscoroutinefunction(self.function):
            result = await self.function(ctx, **arguments)
        else:
            result = await asyncio.to_thread(self.function, ctx, **arguments)
        return result if isinstance(result, Observation) else Observation(str(result))


def tool(
    effect: Effect = "unknown",
    subject: str | None = None,
    aliases: tuple[str, ...] = (),
    approval_subject: Callable[..., str] | None = None,
) -> Callable[[Callable[..., Any]], Tool]:
    return lambda function: Tool(function, effect, subject, aliases=aliases, approval_subject=approval_subject)


def _described(annotation: Any) -> Any:
    """Let a bare string in `Annotated` be the argument's description."""
    if annotation is inspect.Parameter.empty:
        return Any
    if get_origin(annotation) is not Annotated:
        return annotation
    kind, *notes = get_args(annotation)
    return Annotated[kind, *(msgspec.Meta(description=note) if isinstance(note, str) else note for note in notes)]


def _simplify(schema: Json, definitions: Json) -> Json:
    """Drop references, titles and nulls: some providers reject them, and all charge for them.

    A deprecated argument is still accepted, but is not offered.
    """
    schema = dict(schema)
    if len(kinds := [kind for kind in schema.get("anyOf", []) if kind != {"type": "null"}]) == 1:
        del schema["anyOf"]
        schema = {**kinds[0], **schema}
    if reference := schema.pop("$ref", None):
        schema = {**definitions[reference.rpartition("/")[2]], **schema}
    if len(types := {type(value) for value in schema.get("enum", ()) if value is not None}) == 1:
        schema = {**msgspec.json.schema(types.pop()), **schema}
    if "items" in schema:
        schema["items"] = _simplify(schema["items"], definitions)
    if "properties" in schema:
        offered = {name: part for name, part in schema["properties"].items() if not part.get("deprecated")}
        schema["properties"] = {name: _simplify(part, definitions) for name, part in offered.items()}
    if "anyOf" in schema:
        schema["anyOf"] = [_simplify(kind, definitions) for kind in kinds]
    noise = ("title", "$defs", "additionalProperties")
    return {key: value for key, value in schema.items() if key not in noise and value not in (None, [])}
