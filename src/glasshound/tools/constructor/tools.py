"""`universal_constructor`, and custom tools under their own names.

A call's effect depends on its action and on what is on disk, so before approval each call is resolved to a Tool that
holds the exact code to be saved or run.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.import_path import with_absolute_pythonpath
from glasshound.core.messages import Json, ToolSpec
from glasshound.tools.base import InvalidCall, Observation, Tool
from glasshound.tools.constructor.inspect_source import schema_of, validate_arguments
from glasshound.tools.constructor.store import FOLDER_NAME, CustomTool, CustomToolStore, draft_new, draft_update
from glasshound.tools.context import ToolContext
from glasshound.tools.output import CommandOutput
from glasshound.tools.shell.process import Process

_CHILD = Path(__file__).with_name("child.py")


def _resolved_per_call(function: Callable[..., Tool]) -> Tool:
    return Tool(function, resolve_call=function)


@_resolved_per_call
def universal_constructor(
    ctx: ToolContext,
    action: Literal["list", "info", "create", "update", "call"],
    tool_name: Annotated[str, "Dots make namespaces"] = "",
    tool_args: Annotated[dict[str, Any] | str | None, "For call"] = None,
    python_code: Annotated[str | None, "A whole module, with a typed function named as the tool"] = None,
    description: str | None = None,
) -> Tool:
    """Make, inspect and call your own Python tools. They are kept for later sessions, and can be called at once."""
    store = CustomToolStore.read()
    if action == "list":
        lines = [_summary(ctx, tool) for tool in store.tools.values()] or [ctx.translate("constructor.none")]
        return _reply("\n".join([*lines, *(error.worded(ctx.settings.lang) for error in store.broken.values())]))
    if action == "create":
        return _save(draft_new(store, _require(python_code, "python_code"), tool_name, description), over="")
    tool = store.named(_require(tool_name, "tool_name"))
    if action == "info":
        return _reply(f"{_summary(ctx, tool)}\n{tool.path}\n\n{tool.source.text}")
    if action == "update":
        _require(python_code or description, "python_code")
        new = draft_update(tool, python_code, **({"description": description} if description else {}))
        return _save(new, over=tool.source.text)
    return _call(tool, _as_object(tool_args))


def custom_tool_named(name: str) -> list[Tool]:
    """Return the custom tool of this name, if it exists and is enabled."""
    if not ((tool := CustomToolStore.read().tools.get(name)) and tool.enabled):
        return []

    def resolve(ctx: ToolContext, /, **arguments: Any) -> Tool:
        return _call(CustomToolStore.read().named(name), arguments)

    spec = ToolSpec(name, tool.description, schema_of(tool.entry), FOLDER_NAME)
    return [Tool(resolve, declared=spec, validator=dict, resolve_call=resolve)]


def _reply(text: str) -> Tool:
    return Tool(lambda ctx, /, **_: text, "none", declared=ToolSpec(FOLDER_NAME, "", {}))


def _save(tool: CustomTool, over: str) -> Tool:
    def save(ctx: ToolContext, /, **_: Any) -> Observation:
        tool.save(over)
        text = ctx.translate("constructor.saved", signature=tool.signature, path=tool.path)
        return Observation(text, diff=tool.changes_from(over))

    return _with_code(save, tool, tool.name)


def _call(tool: CustomTool, given: Json) -> Tool:
    if not tool.enabled:
        raise GlasshoundError("constructor.disabled", name=tool.name)
    arguments = validate_arguments(tool.name, tool.entry, given)

    async def call(ctx: ToolContext, /, **_: Any) -> Observation:
        return await _run_child(ctx, tool, arguments)

    if tool.approved:  # the prefix keeps its allow rule apart from that of a plugin's tool of the same name
        return Tool(call, declared=ToolSpec(tool.name, "", {}), rule_name=f"uc:{tool.name}")
    subject = f"{tool.name}({msgspec.json.encode(arguments).decode()})"
    return _with_code(call, tool, subject)


def _with_code(function: Callable[..., Any], tool: CustomTool, subject: str) -> Tool:
    """The user must read the tool's unapproved code before `function` runs."""
    diff = tool.unapproved_changes()
    return Tool(
        function,
        effect="code",
        declared=ToolSpec(FOLDER_NAME, "", {}),
        preview=lambda ctx, /, **_: diff,
        approval_subject=lambda ctx, /, **_: subject,
        on_approval=tool.approve,
    )


def _summary(ctx: ToolContext, tool: CustomTool) -> str:
    return f"{tool.signature}: {tool.description} [{ctx.translate(tool.state)}]"


def _require(value: str | None, argument: str) -> str:
    if not (value and value.strip()):
        raise InvalidCall("constructor.needs", argument=argument)
    return value


def _as_object(given: Json | str | None) -> Json:
    if not isinstance(given, str):
        return given or {}
    try:
        return msgspec.json.decode(given.strip() or "{}", type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise InvalidCall("constructor.bad_arguments", cause=error) from error


async def _run_child(ctx: ToolContext, tool: CustomTool, arguments: Json) -> Observation:
    output, seconds = CommandOutput(ctx), ctx.settings.constructor_timeout
    environment = {**with_absolute_pythonpath(ctx.secrets.safe_environment()), "PYTHONIOENCODING": "utf-8:replace"}
    request = {"path": str(tool.path), "source": tool.source.text, "entry": tool.entry.name, "arguments": arguments}
    with tempfile.NamedTemporaryFile("w", prefix="glasshound-") as file:
        json.dump(request, file)
        file.flush()
        # -P keeps the program's folder off the import path.
        command = [sys.executable, "-P", str(_CHILD), file.name]
        process = Process(command, ctx.folder, environment, output.receive)
        try:
            status = await process.wait(seconds)
        finally:
            await process.stop()
    code = "constructor.timed_out" if status is None else "tools.exited"
    ending = ctx.translate(code, seconds=seconds, status=status)
    text = output.read(final=True)
    return Observation(text) if status == 0 else Observation(f"{text}\n{ending}".lstrip("\n"), ok=False)
