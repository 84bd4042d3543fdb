"""universal_constructor, and a made tool under its own name.

What a call can do depends on its action and on what is on disk. So each is narrowed, before the gate, to a tool that
holds the very code to be saved or run.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

import msgspec

from glasshound.core.messages import Json, ToolSpec
from glasshound.core.words import GlasshoundError
from glasshound.tools.constructor import drafts, running
from glasshound.tools.constructor.shelf import FOLDER_NAME, Made, Shelf
from glasshound.tools.constructor.signature import fitted, schema_of
from glasshound.tools.registry import Invalid, Observation, Tool
from glasshound.tools.workspace import Workspace


def universal_constructor(
    ws: Workspace,
    action: Literal["list", "info", "create", "update", "call"],
    tool_name: Annotated[str, "Dots make namespaces"] = "",
    tool_args: Annotated[dict[str, Any] | str | None, "For call"] = None,
    python_code: Annotated[str | None, "A whole module, with a typed function named as the tool"] = None,
    description: str | None = None,
) -> Tool:
    """Make, inspect and call your own Python tools. They are kept for later sessions, and can be called at once."""
    shelf = Shelf.read()
    if action == "list":
        return _telling(_listing(ws, shelf))
    if action == "create":
        return _saving(drafts.created(shelf, _needed(python_code, "python_code"), tool_name, description), over="")
    made = shelf.named(_needed(tool_name, "tool_name"))
    if action == "info":
        return _telling(f"{_line(ws, made)}\n{made.path}\n\n{made.source.text}")
    if action == "update":
        _needed(python_code or description, "python_code")
        new = drafts.updated(made, python_code, **({"description": description} if description else {}))
        return _saving(new, over=made.source.text)
    return _calling(made, _as_object(tool_args))


UNIVERSAL_CONSTRUCTOR = Tool(universal_constructor, narrows=True)


def listed(name: str) -> list[Tool]:
    """The made tool that an agent names in its list, if there is one and it is enabled."""
    if not ((made := Shelf.read().tools.get(name)) and made.enabled):
        return []

    def narrow(ws: Workspace, /, **arguments: Any) -> Tool:
        return _calling(Shelf.read().named(name), arguments)

    spec = ToolSpec(name, made.description, schema_of(made.entry), FOLDER_NAME)
    return [Tool(narrow, declared=spec, check=dict, narrows=True)]


def _telling(text: str) -> Tool:
    return _narrowed(FOLDER_NAME, lambda ws, /, **_: text, "none")


def _saving(made: Made, over: str) -> Tool:
    def save(ws: Workspace, /, **_: Any) -> Observation:
        made.save(over)
        text = ws.say("constructor.saved", signature=made.signature, path=made.path)
        return Observation(text, diff=made.changes_from(over))

    return _with_code(_narrowed(FOLDER_NAME, save, "code"), made, made.name)


def _calling(made: Made, given: Json) -> Tool:
    if not made.enabled:
        raise GlasshoundError("constructor.disabled", name=made.name)
    arguments = fitted(made.name, made.entry, given)

    async def call(ws: Workspace, /, **_: Any) -> Observation:
        return await running.run(ws, made, arguments)

    if made.approved:  # the prefix keeps its allow rule apart from that of a plugin's tool of the same name
        return replace(_narrowed(made.name, call, "unknown"), rule_name=f"uc:{made.name}")
    subject = f"{made.name}({msgspec.json.encode(arguments).decode()})"
    return _with_code(_narrowed(FOLDER_NAME, call, "code"), made, subject)


def _narrowed(name: str, function: Callable[..., Any], effect: Literal["none", "code", "unknown"]) -> Tool:
    return Tool(function, effect, declared=ToolSpec(name, "", {}))


def _with_code(tool: Tool, made: Made, subject: str) -> Tool:
    diff = made.unapproved_changes()
    return replace(tool, preview=lambda ws, /, **_: diff, address=lambda ws, /, **_: subject, on_approval=made.approve)


def _listing(ws: Workspace, shelf: Shelf) -> str:
    lines = [_line(ws, made) for made in shelf.tools.values()] or [ws.say("constructor.none")]
    return "\n".join([*lines, *(error.worded(ws.settings.lang) for error in shelf.broken.values())])


def _line(ws: Workspace, made: Made) -> str:
    return f"{made.signature}: {made.description} [{ws.say(made.state)}]"


def _needed(value: str | None, argument: str) -> str:
    if not (value and value.strip()):
        raise Invalid("constructor.needs", argument=argument)
    return value


def _as_object(given: Json | str | None) -> Json:
    if not isinstance(given, str):
        return given or {}
    try:
        return msgspec.json.decode(given.strip() or "{}", type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise Invalid("constructor.bad_arguments", cause=error) from error
