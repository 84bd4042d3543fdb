"""Adapt tools that were written for a pydantic-ai agent."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

from pydantic import ValidationError
from pydantic_ai import BinaryContent, FunctionToolset, ModelRetry, RunContext, ToolReturn

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.core.messages import Json, ToolSpec
from glasshound.extensions.toolbox import as_text
from glasshound.tools.base import Observation, Tool, wrong_arguments
from glasshound.tools.context import ToolContext


def tools_from(register: Callable[..., Any]) -> list[Tool]:
    """`register` decorates functions with `@agent.tool` or `@agent.tool_plain`, and a toolset has both."""
    toolset = FunctionToolset[None]()
    register(toolset)
    return [_tool(toolset, name) for name in toolset.tools]


def _tool(toolset: FunctionToolset[None], name: str) -> Tool:
    definition, validator = toolset.tools[name].tool_def, toolset.tools[name].function_schema.validator
    spec = ToolSpec(name, definition.description or "", definition.parameters_json_schema)

    def check(arguments: Json) -> Json:
        """The arguments stay JSON until the call runs, since the approval check and other plugins read them."""
        try:
            validator.validate_python(arguments)
        except ValidationError as error:
            cause = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
            raise wrong_arguments(name, cause, spec.parameters) from error
        return arguments

    async def run(ctx: ToolContext, /, **arguments: Any) -> Observation:
        try:
            return Observation(_text(await _call(toolset, name, validator.validate_python(arguments)), ctx))
        except ModelRetry as retry:
            return Observation(retry.message, ok=False)

    return Tool(run, "unknown", declared=spec, validator=check)


class _Unavailable:
    """There is no pydantic-ai run behind a call. An empty history would mislead the tool, so reading it fails."""

    def __init__(self, field: str) -> None:
        self._field = field

    def _fail(self, *_: object) -> NoReturn:
        raise AttributeError(translate("code_puppy.not_here", name=f"RunContext.{self._field}"))

    __getattr__ = __getitem__ = __len__ = _fail


async def _call(toolset: FunctionToolset[None], name: str, arguments: Json) -> object:
    absent: dict[str, Any] = {field: _Unavailable(field) for field in ("model", "messages", "usage")}
    context = RunContext(deps=None, tool_name=name, **absent)
    tool = (await toolset.get_tools(context)).get(name)
    if tool is None:
        raise GlasshoundError("code_puppy.tool_withdrawn", name=name)
    if tool.args_validator_func and inspect.isawaitable(verdict := tool.args_validator_func(context, **arguments)):
        await verdict
    return await toolset.call_tool(name, arguments, context, tool)


def _text(result: object, ctx: ToolContext) -> str:
    def without_media(part: object) -> object:
        if isinstance(part, list | tuple):
            return [without_media(item) for item in part]
        if isinstance(part, BinaryContent):
            return ctx.translate("code_puppy.media_left_out", kind=part.media_type)
        return part

    parts = [result.return_value, *filter(None, [result.content])] if isinstance(result, ToolReturn) else [result]
    return "\n\n".join(as_text(without_media(part)) for part in parts)
