"""What plugins may do to a call. They see it before validation and approval, and all that they change is on record."""

import asyncio
import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Action, Outcome, PluginAction
from glasshound.core.messages import Json, ToolCallRequest
from glasshound.core.plugins.dispatch import AttrDict, HookResult, Hooks
from glasshound.core.plugins.registry import Plugin
from glasshound.engine.approval import ToolDenied
from glasshound.engine.turn import Turn
from glasshound.extensions.toolbox import as_text
from glasshound.tools.base import Observation, Tool

_OPERATIONS = {
    "create_file": "write",
    "replace_in_file": "replace text in",
    "delete_snippet": "delete snippet from",
    "delete_file": "delete",
}
_EDIT_KINDS = {"content": "create_file", "replacements": "replace_in_file", "delete_snippet": "delete_snippet"}


class CallHooks:
    def __init__(self, turn: Turn, call: ToolCallRequest, tool: Tool) -> None:
        self.turn, self.hooks, self.call, self.tool = turn, turn.hooks, call, tool
        self.context = AttrDict(
            session_id=turn.recorder.session,
            agent_name=turn.agent.name,
            call_id=call.id,
            cwd=str(turn.tool_context.folder),
            mcp_name=tool.mcp_name,
        )
        listed = (alias for alias in tool.aliases if alias in turn.agent.tools)
        self.name = tool.hook_name or next(listed, tool.name)
        self.given = call.arguments  # as plugins left them
        self.notes: list[str] = []
        self.asks: str | None = None  # why a plugin wants the user asked, whatever the mode
        self._answered_after = False
        self._judged: dict[tuple[Plugin, str], Json] = {}
        self._changers: set[tuple[Plugin, str]] = set()

    async def before(self) -> Json:
        """The final arguments, validated. Raises Refused, or StandIn."""
        judged = None
        while judged is not self.given:  # a guard must judge what will run, so it is asked again after a change
            judged = self.given
            for hooks in self._yet_to_judge("pre_tool_call"):
                await self._any_call(hooks)
            arguments = self.tool.validate(self.given)
            for hooks in self._yet_to_judge("run_shell_command") if self.tool.effect == "command" else ():
                await self._command(hooks, self.tool.validate(self.given))
        if self.tool.effect == "write" and self.hooks.has("file_permission"):
            await self._file(arguments)
        return arguments

    async def after(self, arguments: Json, observation: Observation, seconds: float) -> Observation:
        if self.tool.effect == "command":
            await self.hooks.fire("run_shell_command_output", self._result(arguments, observation))
        elif self.tool.effect == "write":
            kind = self._edit_kind(arguments)
            payload = arguments["file_path"] if kind == "delete_file" else AttrDict(msgspec.to_builtins(arguments))
            for phase in [kind] if kind == "delete_file" else [kind, "edit_file"]:
                result = self._result(arguments, observation)
                replies = await self.hooks.fire(phase, self.context, AttrDict(result), payload)
                if reply := next((reply for reply in replies if reply.value != result), None):
                    self._record(reply, phase, "replaced_result", text=observation.text)
                    observation = replace(observation, text=as_text(reply.value))
        result = self._result(arguments, observation)
        for reply in await self.hooks.fire(
            "post_tool_call", self.name, self.given, result, 1000 * seconds, self.context
        ):
            self._answered_after = True
            self._take_note(reply, "post_tool_call")
            if (stand_in := reply.value.get("tool_result")) is not None:
                self._record(reply, "post_tool_call", "replaced_result")
                observation = replace(observation, text=as_text(stand_in))
        return replace(observation, text="\n\n".join([observation.text, *self.notes]))

    def ran_after(self) -> bool:
        """Whether the user's code followed the call. The built-in plugin answers only when it has run a shell hook."""
        theirs = (plugin for plugin in self.hooks.plugins if plugin.tier != "built-in")
        phases = ("post_tool_call", "edit_file", *_OPERATIONS)
        return self._answered_after or any(plugin.callbacks.get(phase) for plugin in theirs for phase in phases)

    def _yet_to_judge(self, phase: str) -> Iterator[Hooks]:
        """One that has changed the arguments is not asked again, or two could go on for ever."""
        for plugin in self.hooks.plugins:
            key, before = (plugin, phase), self.given
            if plugin.callbacks.get(phase) and key not in self._changers and self._judged.get(key) is not before:
                self._judged[key] = before
                yield self.hooks.only(plugin)
                if self.given is not before:
                    self._changers.add(key)

    async def _any_call(self, hooks: Hooks) -> None:
        live = copy.deepcopy(self.given)
        async for reply in hooks.each("pre_tool_call", self.name, live, self.context):
            self._stop_if_blocked(reply, "pre_tool_call")
            self._take_note(reply, "pre_tool_call")
            if live != self.given:
                self.given = msgspec.json.decode(as_text(live))
                self._record(reply, "pre_tool_call", "changed_arguments", arguments=self.given)

    async def _command(self, hooks: Hooks, arguments: Json) -> None:
        values = (self.context, arguments["command"], arguments["cwd"], arguments["timeout"])
        async for reply in hooks.each("run_shell_command", *values):
            self._stop_if_blocked(reply, "run_shell_command")
            rewrite = (reply.value or {}).get("rewrite")
            if isinstance(rewrite, str) and rewrite.strip() and rewrite != self.given["command"]:
                self.given = {**self.given, "command": rewrite}
                self._record(reply, "run_shell_command", "changed_arguments", arguments=self.given)

    async def _file(self, arguments: Json) -> None:
        assert self.tool.preview
        try:
            preview = await asyncio.to_thread(self.tool.preview, self.turn.tool_context, **arguments)
        except GlasshoundError:
            preview = None
        operation, data = _OPERATIONS[self._edit_kind(arguments)], msgspec.to_builtins(arguments)
        values = (self.context, arguments["file_path"], operation, preview, self.call.id, data)
        async for reply in self.hooks.each("file_permission", *values):
            self._stop_if_blocked(reply._replace(value={"blocked": reply.value is False}), "file_permission")

    def _edit_kind(self, arguments: Json) -> str:
        if self.name in _OPERATIONS:
            return self.name
        return next((kind for key, kind in _EDIT_KINDS.items() if arguments.get(key) is not None), "create_file")

    def _stop_if_blocked(self, reply: HookResult, phase: str) -> None:
        verdict = reply.value or {}
        if reply.failed:
            self._record(reply, phase, "blocked")
            raise ToolDenied("plugins.guard_failed", plugin=reply.plugin.name)
        if verdict.get("tool_result") is not None:
            self._record(reply, phase, "blocked" if verdict.get("blocked") else "replaced_result")
            raise ResultOverride(as_text(verdict["tool_result"]), "refused" if verdict.get("blocked") else "ok")
        if verdict.get("blocked"):
            reason = str(verdict.get("error_message") or verdict.get("reason") or verdict.get("reasoning") or "")
            self._record(reply, phase, "blocked", text=reason)
            raise ToolDenied("plugins.blocked", plugin=reply.plugin.name, reason=reason)
        if verdict.get("ask"):
            self.asks = str(verdict.get("reason") or reply.plugin.name)

    def _take_note(self, reply: HookResult, phase: str) -> None:
        if (note := (reply.value or {}).get("context_message")) and str(note) not in self.notes:
            self.notes.append(str(note))
            self._record(reply, phase, "added_note", text=str(note))

    def _result(self, arguments: Json, observation: Observation) -> AttrDict:
        result = AttrDict(success=observation.ok, message=observation.text)
        if self.tool.effect == "command":
            result.update(
                command=arguments["command"], stdout=observation.text, stderr="", exit_code=observation.status
            )
            result.update(error="" if observation.ok else observation.text, background=arguments["background"])
        elif self.tool.effect == "write":
            result.update(path=arguments["file_path"], changed=bool(observation.diff), diff=observation.diff or "")
        return result

    def _record(self, reply: HookResult, phase: str, action: Action, **more: Any) -> None:
        self.turn.recorder.publish(PluginAction(reply.plugin.name, phase, action, self.call.id, **more))


@dataclass
class ResultOverride(Exception):
    """A plugin gave the result, and the tool does not run."""

    text: str
    outcome: Outcome
