"""universal_constructor, and a made tool under its own name.

What a call can do depends on its action and on what is on disk. So each is narrowed, before the gate, to a tool that
holds the very code to be saved or run.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.import_path import with_absolute_pythonpath
from glasshound.core.messages import Json, ToolSpec
from glasshound.tools.base import InvalidCall, Observation, Tool
from glasshound.tools.constructor import store
from glasshound.tools.constructor.inspect_source import fitted, schema_of
from glasshound.tools.constructor.store import FOLDER_NAME, CustomTool, CustomToolStore
from glasshound.tools.context import ToolContext
from glasshound.tools.output import BoundedOutput, OutputCleaner
from glasshound.tools.shell.process import Process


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
    shelf = CustomToolStore.read()
    if action == "list":
        return _telling(_listing(ctx, shelf))
    if action == "create":
        return _saving(store.draft_new(shelf, _needed(python_code, "python_code"), tool_name, description), over="")
    made = shelf.named(_needed(tool_name, "tool_name"))
    if action == "info":
        return _telling(f"{_line(ctx, made)}\n{made.path}\n\n{made.source.text}")
    if action == "update":
        _needed(python_code or description, "python_code")
        new = store.draft_update(made, python_code, **({"description": description} if description else {}))
        return _saving(new, over=made.source.text)
    return _calling(made, _as_object(tool_args))


def custom_tool_named(name: str) -> list[Tool]:
    """The made tool that an agent names in its list, if there is one and it is enabled."""
    if not ((made := CustomToolStore.read().tools.get(name)) and made.enabled):
        return []

    def narrow(ctx: ToolContext, /, **arguments: Any) -> Tool:
        return _calling(CustomToolStore.read().named(name), arguments)

    spec = ToolSpec(name, made.description, schema_of(made.entry), FOLDER_NAME)
    return [Tool(narrow, declared=spec, validator=dict, resolve_call=narrow)]


def _telling(text: str) -> Tool:
    return _narrowed(FOLDER_NAME, lambda ctx, /, **_: text, "none")


def _saving(made: CustomTool, over: str) -> Tool:
    def save(ctx: ToolContext, /, **_: Any) -> Observation:
        made.save(over)
        text = ctx.translate("constructor.saved", signature=made.signature, path=made.path)
        return Observation(text, diff=made.changes_from(over))

    return _with_code(_narrowed(FOLDER_NAME, save, "code"), made, made.name)


def _calling(made: CustomTool, given: Json) -> Tool:
    if not made.enabled:
        raise GlasshoundError("constructor.disabled", name=made.name)
    arguments = fitted(made.name, made.entry, given)

    async def call(ctx: ToolContext, /, **_: Any) -> Observation:
        return await run(ctx, made, arguments)

    if made.approved:  # the prefix keeps its allow rule apart from that of a plugin's tool of the same name
        return replace(_narrowed(made.name, call, "unknown"), rule_name=f"uc:{made.name}")
    subject = f"{made.name}({msgspec.json.encode(arguments).decode()})"
    return _with_code(_narrowed(FOLDER_NAME, call, "code"), made, subject)


def _narrowed(name: str, function: Callable[..., Any], effect: Literal["none", "code", "unknown"]) -> Tool:
    return Tool(function, effect, declared=ToolSpec(name, "", {}))


def _with_code(tool: Tool, made: CustomTool, subject: str) -> Tool:
    diff = made.unapproved_changes()
    return replace(
        tool, preview=lambda ctx, /, **_: diff, approval_subject=lambda ctx, /, **_: subject, on_approval=made.approve
    )


def _listing(ctx: ToolContext, shelf: CustomToolStore) -> str:
    lines = [_line(ctx, made) for made in shelf.tools.values()] or [ctx.translate("constructor.none")]
    return "\n".join([*lines, *(error.worded(ctx.settings.lang) for error in shelf.broken.values())])


def _line(ctx: ToolContext, made: CustomTool) -> str:
    return f"{made.signature}: {made.description} [{ctx.translate(made.state)}]"


def _needed(value: str | None, argument: str) -> str:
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


# MERGED: One call of a made tool, in a process of its own.


_CHILD = Path(__file__).with_name("child.py")


async def run(ctx: ToolContext, made: CustomTool, arguments: Json) -> Observation:
    cleaner, output, seconds = OutputCleaner(ctx.secrets), BoundedOutput(ctx), ctx.settings.constructor_timeout
    environment = {**with_absolute_pythonpath(ctx.secrets.safe_environment()), "PYTHONIOENCODING": "utf-8:replace"}
    order = {"path": str(made.path), "source": made.source.text, "entry": made.entry.name, "arguments": arguments}
    with tempfile.NamedTemporaryFile("w", prefix="glasshound-") as file:
        json.dump(order, file)
        file.flush()
        # -P keeps the program's folder off the import path.
        command = [sys.executable, "-P", str(_CHILD), file.name]
        process = Process(command, ctx.folder, environment, lambda chunk: output.add(cleaner.feed(chunk)))
        try:
            status = await process.wait(seconds)
        finally:
            await process.stop()
    output.add(cleaner.feed(b"", final=True))
    ending = (
        ctx.translate("constructor.timed_out", seconds=seconds)
        if status is None
        else ctx.translate("tools.exited", status=status)
    )
    text = str(output).rstrip("\n")
    return Observation(text) if status == 0 else Observation(f"{text}\n{ending}".lstrip("\n"), ok=False)
