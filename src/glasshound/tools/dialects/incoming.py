"""Turn a call, in whichever agent's form the model wrote it, into one of our tools and its documented arguments."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from glasshound.core.events import ToolCall
from glasshound.core.files import expand_user
from glasshound.core.messages import Json, ToolCallRequest, ToolSpec
from glasshound.tools.base import InvalidCall, Tool
from glasshound.tools.dialects import table
from glasshound.tools.dialects.codex_shell import patch_in, script_of
from glasshound.tools.dialects.table import ForeignTool
from glasshound.tools.dialects.values import Converted, Only, Rule, Unused, number
from glasshound.tools.json_strings import decode_json_strings

_NAMESPACE = re.compile(r"^(?:functions|default_api)[.:]")  # OpenAI's and Google's models may leave it on a name
_PAIR = ("old_str", "new_str", "replace_all")


class Resolved(NamedTuple):
    """`error` is what the model is told instead of running the call. `tool` is None if the agent has no such tool."""

    call: ToolCallRequest
    tool: Tool | None
    error: InvalidCall | None = None
    not_applied: tuple[str, ...] = ()  # arguments, as the model wrote them
    called: str | None = None  # the name that the model wrote, if `call` is not what it wrote

    @property
    def event(self) -> ToolCall:
        return ToolCall(self.call.id, self.call.name, self.call.arguments, self.called)


@dataclass
class _Draft:
    """A call on its way to the canonical form."""

    tool: Tool
    called: str
    arguments: Json = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)  # by our name for an argument, the model's
    not_applied: list[str] = field(default_factory=list)

    @property
    def named(self) -> list[ForeignTool]:
        return [foreign for foreign in _named(self.called) if foreign.ours == _documented_name(self.tool)]


@dataclass(frozen=True)
class CallResolver:
    """Only tools that `find_tool` returns are used, so a dialect never gives an agent a tool that it lacks."""

    find_tool: Callable[[str], Tool | None]
    offered: Sequence[ToolSpec]
    folder: Path
    has_agent: Callable[[str], bool]

    def resolve(self, call: ToolCallRequest) -> Resolved:
        if (tool := self._tool_named(call.name)) is None or call.unreadable is not None:
            return Resolved(call, tool)
        draft = _Draft(tool, _NAMESPACE.sub("", call.name), call.arguments)
        try:
            if _is_ours(tool):
                self._translate(draft)
        except InvalidCall as error:
            return Resolved(call, tool, error)
        canonical = ToolCallRequest(call.id, draft.tool.name, draft.tool.decoded(draft.arguments))
        called = None if canonical == call else call.name[:100]
        # A call by one of the tool's own names is validated after the hooks, which may mend it.
        is_foreign = draft.tool is tool and _is_ours(tool) and draft.called not in (tool.name, *tool.aliases)
        misfit = self._misfit(draft) if is_foreign else None
        return Resolved(canonical, draft.tool, misfit, tuple(draft.not_applied), called)

    def _tool_named(self, name: str) -> Tool | None:
        """A tool that really has the name wins over a dialect, and an exact spelling over a loose one."""
        if tool := self.find_tool(name) or self.find_tool(bare := _NAMESPACE.sub("", name)):
            return tool
        if bare.startswith("mcp__"):  # Claude Code's name for a server's tool
            tool = self.find_tool(bare.removeprefix("mcp__").replace("__", "_", 1))
            return tool if tool and tool.mcp_name == bare else None
        exact = (foreign for foreign in _named(bare) if foreign.name == bare)
        snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", bare).lower()
        return (
            self._equal(exact)
            or self.find_tool(bare.lower())
            or self.find_tool(snake_case)
            or self._equal(_named(bare))
        )

    def _equal(self, foreign_tools: Iterable[ForeignTool]) -> Tool | None:
        return next(filter(None, (self._ours(foreign.ours) for foreign in foreign_tools)), None)

    def _ours(self, name: str) -> Tool | None:
        return tool if (tool := self.find_tool(name)) and _is_ours(tool) else None

    def _translate(self, draft: _Draft) -> None:
        given, named = draft.arguments, draft.named
        draft.arguments = _renamed(draft, given, _rules(draft.tool, named, given))
        for name, value in (named[0].implied if named else {}).items():
            draft.arguments.setdefault(name, value)
        for name in draft.arguments.keys() & table.ITEMS:
            draft.arguments[name] = _items(draft, name)
        match _documented_name(draft.tool):
            case "read_file":
                _count_lines(draft)
            case "replace_in_file" | "edit_file":
                self._edit(draft)
            case "list_files" | "grep":
                self._search(draft)
            case table.SHELL:
                self._shell(draft)
            case "invoke_agent" | "invoke_agent_with_model":
                self._delegate(draft)
        if draft.arguments != given:  # front ends show the first argument as the call's subject
            order = {name: place for place, name in enumerate(draft.tool.argument_names)}
            draft.arguments = dict(sorted(draft.arguments.items(), key=lambda item: order.get(item[0], len(order))))

    def _switch(self, draft: _Draft, name: str, arguments: Json) -> bool:
        if tool := self._ours(name):
            draft.tool, draft.arguments = tool, arguments
        return tool is not None

    def _edit(self, draft: _Draft) -> None:
        given = draft.arguments
        pair = {name: given.pop(name) for name in _PAIR if name in given}
        if pair.keys() == {"replace_all"} and isinstance(listed := given.get("replacements"), list):
            given["replacements"] = [pair | one if isinstance(one, dict) else one for one in listed]
        elif pair and given.get("replacements"):
            raise _conflict(draft, draft.written["replacements"], draft.written[next(iter(pair))])
        elif pair:
            given["replacements"] = [pair]
        # In their tools, an edit of nothing creates a file. It must never replace one.
        match given:
            case {"file_path": str(path), "replacements": [{"old_str": "", "new_str": text}], **rest} if not rest:
                if not os.path.lexists(self.folder / expand_user(path.replace("\0", ""))):
                    self._switch(draft, "create_file", {"file_path": path, "content": text})

    def _search(self, draft: _Draft) -> None:
        """Their globs may be absolute. In ours, a slash at the start stands for the folder that is searched."""
        given, root = draft.arguments, f"{self.folder}/" if draft.called == draft.tool.name else "/"
        if isinstance(glob := given.get("glob"), str) and glob.startswith((root, "~/", "../")):
            folder = re.split(r"[*?\[{]", glob)[0].rpartition("/")[0]
            start = "" if glob.startswith("~") else str(given.get("directory") or "")
            given["directory"], given["glob"] = posixpath.join(start, folder or "/"), glob.removeprefix(folder)

    def _shell(self, draft: _Draft) -> None:
        given = draft.arguments
        if (script := script_of(given.get("command"))) is not None:
            given["command"] = script
            if patch := patch_in(script, str(given.get("cwd") or "")):
                self._switch(draft, "apply_patch", {"input": patch})

    def _delegate(self, draft: _Draft) -> None:
        given = draft.arguments
        if (kind := str(given.get("agent_name")).lower()) in table.AGENT_TYPES and not self.has_agent(kind):
            given["agent_name"] = table.AGENT_TYPES[kind]
        if "model_name" not in given or "model_name" in draft.tool.argument_names:
            return
        model, written = given["model_name"], draft.written["model_name"]
        rest = {name: value for name, value in given.items() if (name, value) != ("background", False)}
        is_size = model in table.MODEL_SIZES  # only a wish, so the call goes on without it if need be
        keeps_tool = model == "inherit" or (is_size and "background" in rest)
        if not keeps_tool and self._switch(draft, "invoke_agent_with_model", rest):
            return
        if not is_size:
            raise _cannot_honour(draft, written, model)
        draft.not_applied += [written] if given.pop("model_name") != "inherit" else []

    def _misfit(self, draft: _Draft) -> InvalidCall | None:
        """Say what does not fit in the words that the model used, since it may never have seen our schema."""
        try:
            draft.tool.validate(draft.arguments)
        except InvalidCall as error:
            cause, used = str(error.data["cause"]), set(draft.written.values())
            if not (shapes := self._short_form(draft) or draft.named):
                return error
            theirs = min(shapes, key=lambda shape: len(used - shape.arguments.keys()))
            cause = _in_their_words(cause, {ours: name for name, ours in theirs.spellings.items()} | draft.written)
            return InvalidCall("calls.wrong_foreign", name=draft.called, cause=cause, known=", ".join(theirs.spellings))
        return None

    def _short_form(self, draft: _Draft) -> list[ForeignTool]:
        """A small model is offered some tools in a foreign form, which may mix the names of several agents."""
        rules = _rules(draft.tool, draft.named, {})
        return [
            ForeignTool(spec.name, draft.tool.name, {key: rules.get(key, key) for key in spec.parameters["properties"]})
            for spec in self.offered
            if spec.name == draft.called
        ]


def _is_ours(tool: Tool) -> bool:
    """A plugin's, a server's or pi's tool may have the name of a built-in one, but it checks its own arguments."""
    return tool.validator is None


def _documented_name(tool: Tool) -> str:
    return tool.function.__name__


@cache
def _by_name() -> dict[str, list[ForeignTool]]:
    index: dict[str, list[ForeignTool]] = {}
    for foreign in table.FOREIGN_TOOLS:
        if foreign.is_equal:
            index.setdefault(_folded(foreign.name), []).append(foreign)
    return index


def _folded(name: str) -> str:
    return re.sub(r"[_-]", "", name).lower()


def _named(name: str) -> list[ForeignTool]:
    """Return the tools that are called this in any letter case, with exact spellings first."""
    return sorted(_by_name().get(_folded(name), ()), key=lambda one: (one.name != name, one.name != name.lower()))


def _rules(tool: Tool, named: list[ForeignTool], given: Json) -> dict[str, Rule]:
    """Where meanings differ, the tool that was named decides, and among those the one that knows most arguments."""
    ours = _documented_name(tool)
    family = (ours, *table.COMBINED.get(ours, ()))
    rules: dict[str, Rule] = dict.fromkeys(table.DESCRIPTIONS, Unused.DROPPED)
    if "file_path" in tool.argument_names:
        rules |= {"path": "file_path", "filePath": "file_path"}
    if "replacements" in tool.argument_names:
        rules |= table.ITEMS["replacements"]
    for foreign in reversed(table.FOREIGN_TOOLS):
        if foreign.ours in family:
            rules |= foreign.arguments
    rules |= {name: name for name in tool.argument_names}
    same_name = [foreign for foreign in named if foreign.name == named[0].name]
    for foreign in sorted(same_name, key=lambda foreign: len(given.keys() - foreign.arguments))[::-1]:
        rules |= foreign.arguments
    return rules


def _renamed(draft: _Draft, given: Json, rules: Mapping[str, Rule]) -> Json:
    """An argument that no rule knows is kept, so that validation refuses it."""
    arguments: Json = {}
    written: dict[str, str] = {}
    for name, value in given.items():
        match rules.get(name, name):
            case rule if value is None and rule != name:
                continue
            case Unused() as rule:
                draft.not_applied += [name] if rule is Unused.NOTED and value else []
                continue
            case Only(allowed):
                if str(value).lower() not in (str(one).lower() for one in allowed):
                    raise _cannot_honour(draft, name, value)
                continue
            case Converted(ours, read):
                try:
                    value = read(value)
                except ValueError as error:
                    raise _cannot_honour(draft, name, value) from error
            case str(ours):
                pass
        if (earlier := arguments.get(ours)) is not None and value != earlier:
            if value is None:
                continue
            if ours != "context" or not str(earlier).isdecimal() or not str(value).isdecimal():
                raise _conflict(draft, written[ours], name)
            value = max(int(earlier), int(value))
        arguments[ours], written[ours] = value, name
    draft.written |= written
    return arguments


def _items(draft: _Draft, name: str) -> Any:
    wanted = {"type": "array", "items": {"type": "object"}}
    if not isinstance(listed := decode_json_strings(draft.arguments[name], wanted), list):
        return listed
    items = []
    for item in listed:
        if name == "todos" and isinstance(item, dict) and "text" in item:  # then `description` is only a remark
            item = {key: value for key, value in item.items() if key != "description"}
        if not isinstance(item, dict):
            items.append(item)
        elif item.get("status") not in ("cancelled", "canceled"):
            items.append(_renamed(draft, item, table.ITEMS[name]))
    return items


def _count_lines(draft: _Draft) -> None:
    """Turn a last line into a number of lines. A last line of -1 is the end of the file."""
    given = draft.arguments
    if (last := given.pop("end_line", None)) in (None, -1):
        return
    try:
        count = int(number(last)) - max(int(number(given.get("start_line") or 1)), 1) + 1
    except ValueError as error:
        raise _cannot_honour(draft, "end_line", last) from error
    if count < 1:
        raise _cannot_honour(draft, "end_line", last)
    if given.setdefault("num_lines", count) != count:
        raise _conflict(draft, draft.written["num_lines"], "end_line")


def _in_their_words(cause: str, spelling: dict[str, str]) -> str:
    """Rename the arguments in one of msgspec's messages. `spelling` has their name for each of ours."""
    if "replacements" not in spelling:  # it is one replacement, written flat
        cause = re.sub(r" - at `\$\.replacements\[0\]`|(?<=\$\.)replacements\[0\]\.", "", cause)
        cause = cause.replace("`replacements`", "`old_str`")
    return re.sub(r"(?<=[`.])\w+(?=[`.\[])", lambda word: spelling.get(word[0], word[0]), cause)


def _cannot_honour(draft: _Draft, argument: str, value: object) -> InvalidCall:
    written = msgspec.json.encode(value).decode()[:200]
    return InvalidCall("calls.cannot_honour", name=draft.called, argument=argument, value=written)


def _conflict(draft: _Draft, one: str, other: str) -> InvalidCall:
    return InvalidCall("calls.conflict", name=draft.called, one=one, other=other)
