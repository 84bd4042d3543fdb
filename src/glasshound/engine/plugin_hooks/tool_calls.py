"""The hooks around a tool call. Plugins see it before validation and approval, and their changes are recorded."""

import asyncio
import copy
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Action, Outcome, PluginAction
from glasshound.core.files import expand_user
from glasshound.core.messages import Json, ToolCallRequest
from glasshound.core.plugins.dispatch import AttrDict, HookResult, Hooks
from glasshound.core.plugins.registry import Plugin
from glasshound.engine.approval import ToolDenied
from glasshound.engine.turn import Turn
from glasshound.extensions.toolbox import as_text
from glasshound.tools.base import Observation, Tool
from glasshound.tools.files.patch_format import basic_edits

_OPERATIONS = {
    "create_file": "write",
    "replace_in_file": "replace text in",
    "delete_snippet": "delete snippet from",
    "delete_file": "delete",
}
_EDIT_KINDS = {"content": "create_file", "replacements": "replace_in_file", "delete_snippet": "delete_snippet"}


@dataclass
class ResultOverride(Exception):
    """A plugin gave the result, and the tool does not run."""

    text: str
    outcome: Outcome


class CallHooks:
    def __init__(self, turn: Turn, call: ToolCallRequest, tool: Tool) -> None:
        self.turn, self.hooks, self.call, self.tool = turn, turn.hooks, call, tool
        self.context = AttrDict(
            session_id=turn.recorder.session,
            agent_name=turn.agent.name,
            call_id=call.id,
            cwd=str(turn.folder),
            mcp_name=tool.mcp_name,
        )
        listed = (alias for alias in tool.aliases if alias in turn.agent.tools)
        self.name = tool.hook_name or next(listed, tool.name)
        self.raw_arguments = call.arguments  # as plugins left them
        if tool.source == "built-in" and not tool.hook_name:
            self.raw_arguments = self._with_overwrite(tool.name, call.arguments)
        self._edits: list[tuple[str, Json]] = []  # the basic edit tool, with its arguments, for each file
        self.notes: list[str] = []
        self.ask_reason: str | None = None  # why a plugin wants the user asked, whatever the mode
        self._answered_after = False
        self._shown: dict[tuple[Plugin, str], Json] = {}
        self._changers: set[tuple[Plugin, str]] = set()

    async def before(self) -> Json:
        """Return the final arguments, validated. Raise ToolDenied or ResultOverride if a plugin stops the call."""
        checked = None
        while checked is not self.raw_arguments:  # a plugin must see what will run, so it is asked again after a change
            checked = self.raw_arguments
            for hooks in self._plugins_to_ask("pre_tool_call"):
                await self._ask_about_call(hooks)
                await self._ask_about_parts(hooks)
            arguments = self.tool.validate(self.raw_arguments)
            for hooks in self._plugins_to_ask("run_shell_command") if self.tool.effect == "command" else ():
                await self._ask_about_command(hooks, self.tool.validate(self.raw_arguments))
        self._edits = [*self._basic_edits(arguments)] if self.tool.effect == "write" else []
        if self._edits and self.hooks.has("file_permission"):
            await self._ask_about_file(arguments)
        return arguments

    async def after(self, arguments: Json, observation: Observation, seconds: float) -> Observation:
        if self.tool.effect == "command":
            await self.hooks.fire("run_shell_command_output", self._payload(arguments, observation))
        elif self.tool.effect == "write":
            for kind, edit in self._edits:
                observation = await self._after_edit(kind, edit, observation)
        result = self._payload(arguments, observation)
        values = (self.name, self.raw_arguments, result, 1000 * seconds, self.context)
        for reply in await self.hooks.fire("post_tool_call", *values):
            self._answered_after = True
            self._add_note(reply, "post_tool_call")
            if (replacement := reply.value.get("tool_result")) is not None:
                self._record(reply, "post_tool_call", "replaced_result")
                observation = replace(observation, text=as_text(replacement))
        if observation.before:  # last, so that a formatter in an earlier hook has finished
            for reply in await self.hooks.fire("files_edited", dict(observation.before), self.context):
                self._add_note(reply, "files_edited")
        return replace(observation, text="\n\n".join([observation.text, *self.notes]))

    async def _after_edit(self, kind: str, arguments: Json, observation: Observation) -> Observation:
        payload = arguments["file_path"] if kind == "delete_file" else AttrDict(msgspec.to_builtins(arguments))
        for hook in [kind] if kind == "delete_file" else [kind, "edit_file"]:
            result = self._payload(arguments, observation)
            replies = await self.hooks.fire(hook, self.context, AttrDict(result), payload)
            if reply := next((reply for reply in replies if reply.value != result), None):
                self._record(reply, hook, "replaced_result", text=observation.text)
                observation = replace(observation, text=as_text(reply.value))
        return observation

    def user_code_ran_after(self) -> bool:
        """The built-in plugin counts only if it answered, which it does when it has run a user's shell hook."""
        not_built_in = (plugin for plugin in self.hooks.plugins if plugin.tier != "built-in")
        after_call = ("post_tool_call", "files_edited", "edit_file", *_OPERATIONS)
        return self._answered_after or any(plugin.callbacks.get(hook) for plugin in not_built_in for hook in after_call)

    def _plugins_to_ask(self, hook: str) -> Iterator[Hooks]:
        """Yield each plugin that has not seen these arguments. One that changed them is skipped, to avoid a loop."""
        for plugin in self.hooks.plugins:
            key, before = (plugin, hook), self.raw_arguments
            if plugin.callbacks.get(hook) and key not in self._changers and self._shown.get(key) is not before:
                self._shown[key] = before
                yield self.hooks.only(plugin)
                if self.raw_arguments is not before:
                    self._changers.add(key)

    async def _ask_about_call(self, hooks: Hooks) -> None:
        editable = copy.deepcopy(self.raw_arguments)
        async for reply in hooks.each("pre_tool_call", self.name, editable, self.context):
            self._apply_verdict(reply, "pre_tool_call")
            self._add_note(reply, "pre_tool_call")
            if editable != self.raw_arguments:
                self.raw_arguments = msgspec.json.decode(as_text(editable))
                self._record(reply, "pre_tool_call", "changed_arguments", arguments=self.raw_arguments)

    async def _ask_about_parts(self, hooks: Hooks) -> None:
        """A guard that knows only the basic edit tools must hold for a patch too. Shell hooks do this themselves."""
        if hooks.plugins[0].tier == "built-in" or self.tool.source != "built-in":
            return
        for name, part in basic_edits(self.name, self.raw_arguments):
            part = self._with_overwrite(name, part)
            editable = copy.deepcopy(part)
            async for reply in hooks.each("pre_tool_call", name, editable, AttrDict(self.context, part_of=self.name)):
                if editable != part or (reply.value or {}).get("tool_result") is not None:
                    reason = self.turn.translate("patching.part_changed", name=name)
                    reply = reply._replace(value={"blocked": True, "reason": reason})
                self._apply_verdict(reply, "pre_tool_call")
                self._add_note(reply, "pre_tool_call")

    async def _ask_about_command(self, hooks: Hooks, arguments: Json) -> None:
        values = (self.context, arguments["command"], arguments["cwd"], arguments["timeout"])
        async for reply in hooks.each("run_shell_command", *values):
            self._apply_verdict(reply, "run_shell_command")
            rewrite = (reply.value or {}).get("rewrite")
            if isinstance(rewrite, str) and rewrite.strip() and rewrite != self.raw_arguments["command"]:
                self.raw_arguments = {**self.raw_arguments, "command": rewrite}
                self._record(reply, "run_shell_command", "changed_arguments", arguments=self.raw_arguments)

    async def _ask_about_file(self, arguments: Json) -> None:
        assert self.tool.preview
        try:
            preview = await asyncio.to_thread(self.tool.preview, self.turn.tool_context, **arguments)
        except GlasshoundError:
            preview = None
        for kind, edit in self._edits:
            data = msgspec.to_builtins(edit)
            values = (self.context, edit["file_path"], _OPERATIONS[kind], preview, self.call.id, data)
            async for reply in self.hooks.each("file_permission", *values):
                self._apply_verdict(reply._replace(value={"blocked": reply.value is False}), "file_permission")

    def _with_overwrite(self, name: str, arguments: Json) -> Json:
        """A model may leave out `overwrite`, so it is set for guards just when a file would be replaced."""
        path, is_allowed = arguments.get("file_path"), arguments.get("overwrite", True) is True
        if name not in ("create_file", "edit_file") or not (is_allowed and isinstance(path, str)):
            return arguments
        if arguments.get("content") is not None and os.path.lexists(self.turn.folder / expand_user(path)):
            return {**arguments, "overwrite": True}
        return {key: value for key, value in arguments.items() if key != "overwrite"}

    def _basic_edits(self, arguments: Json) -> Iterator[tuple[str, Json]]:
        for name, edit in basic_edits(self.name, arguments) or [(self.name, arguments)]:
            kinds = (kind for key, kind in _EDIT_KINDS.items() if edit.get(key) is not None)
            kind = name if name in _OPERATIONS else next(kinds, "create_file")
            yield kind, {"overwrite": False, **self._with_overwrite(kind, edit)} if kind == "create_file" else edit

    def _apply_verdict(self, reply: HookResult, hook: str) -> None:
        verdict = reply.value or {}
        if reply.failed:
            self._record(reply, hook, "blocked")
            raise ToolDenied("plugins.guard_failed", plugin=reply.plugin.name)
        if verdict.get("tool_result") is not None:
            self._record(reply, hook, "blocked" if verdict.get("blocked") else "replaced_result")
            raise ResultOverride(as_text(verdict["tool_result"]), "refused" if verdict.get("blocked") else "ok")
        if verdict.get("blocked"):
            reason = str(verdict.get("error_message") or verdict.get("reason") or verdict.get("reasoning") or "")
            self._record(reply, hook, "blocked", text=reason)
            raise ToolDenied("plugins.blocked", plugin=reply.plugin.name, reason=reason)
        if verdict.get("ask"):
            self.ask_reason = str(verdict.get("reason") or reply.plugin.name)

    def _add_note(self, reply: HookResult, hook: str) -> None:
        if (note := (reply.value or {}).get("context_message")) and str(note) not in self.notes:
            self.notes.append(str(note))
            self._record(reply, hook, "added_note", text=str(note))

    def _payload(self, arguments: Json, observation: Observation) -> AttrDict:
        result = AttrDict(success=observation.ok, message=observation.text)
        if self.tool.effect == "command":
            result.update(command=arguments["command"], stdout=observation.text, stderr="")
            result.update(exit_code=observation.status, error="" if observation.ok else observation.text)
            result.update(background=arguments["background"])
        elif self.tool.effect == "write":
            result.update(path=arguments["file_path"] if "file_path" in arguments else self.tool.paths(arguments)[0])
            result.update(changed=bool(observation.diff), diff=observation.diff or "")
        return result

    def _record(self, reply: HookResult, hook: str, action: Action, **more: Any) -> None:
        self.turn.recorder.publish(PluginAction(reply.plugin.name, hook, action, self.call.id, **more))
