"""The calls of one step: validate, ask, run, observe."""

import asyncio
import difflib
import time
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import msgspec

from glasshound.core.commands import Answer
from glasshound.core.crash_log import report_crash
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice, Outcome, Question, ToolCall, ToolOutput, ToolResult, ToolStart
from glasshound.core.lazy import load
from glasshound.core.messages import Json, Media, ToolCallRequest
from glasshound.core.private_keys import without_private_keys
from glasshound.core.read_ranges import versions_only
from glasshound.core.secrets import refuse_mask
from glasshound.engine.approval import ToolDenied, admit_url, authorize
from glasshound.engine.attachments import keep_image
from glasshound.engine.plugin_hooks.tool_calls import CallHooks, ResultOverride
from glasshound.engine.turn import NobodyAnswered, Turn
from glasshound.journal.conversation import clipped
from glasshound.journal.store import JournalFailure
from glasshound.tools.base import Effect, InvalidCall, Observation, Tool
from glasshound.tools.context import SubAgentTask, ToolContext

MAX_OBSERVATION = 100_000  # characters; the built-in tools keep well below it
CHANGING = ("write", "command", "code", "unknown")  # the effects that can reach the project's files


class ToolExecutor:
    def __init__(self, turn: Turn) -> None:
        self.turn = turn
        self.publish = turn.recorder.publish

    async def run(self, calls: tuple[ToolCallRequest, ...]) -> None:
        """Neighbouring reads run side by side, and so do sub-agents. The rest run in order, and results always do."""
        for effect, group in groupby(calls, self._effect):
            for batch in [list(group)] if effect in ("read", "delegate") else [[call] for call in group]:
                await self._run_together(batch)

    def _effect(self, call: ToolCallRequest) -> Effect | None:
        return tool.effect if (tool := self.turn.toolbox.get(call.name)) else None

    async def _run_together(self, calls: list[ToolCallRequest]) -> None:
        results: list[ToolResult | asyncio.Task[ToolResult]] = []
        try:
            for call in calls:
                results.append(await self._start(call))
            for call, result in zip(calls, results, strict=True):
                self.publish(self.turn.repeats.noted(call, result if isinstance(result, ToolResult) else await result))
        finally:
            running = [result for result in results if isinstance(result, asyncio.Task) and result.cancel()]
            await asyncio.gather(*running, return_exceptions=True)

    async def _start(self, call: ToolCallRequest) -> ToolResult | asyncio.Task[ToolResult]:
        if not self.turn.recorder.conversation.open_calls[call.id].announced:
            self.publish(ToolCall(call.id, call.name, call.arguments))
        try:
            self.turn.repeats.admit(call)
            hooks = CallHooks(self.turn, call, self._tool_for(call))
            arguments = await hooks.before()
            if hooks.tool.resolve_call:
                hooks.tool = await asyncio.to_thread(hooks.tool.resolve_call, self.turn.tool_context, **arguments)
            if hooks.tool.effect in ("command", "code", "network", "unknown"):
                refuse_mask(call.arguments)
            workspace = self._workspace(call, hooks.tool, arguments)
            waived_by = await authorize(
                self.turn, call, hooks.tool, arguments, hooks.given, hooks.asks, workspace.judged
            )
        except ResultOverride as result:
            return self._result(call, result.outcome, Observation(result.text))
        except (JournalFailure, NobodyAnswered):
            raise
        except Exception as error:  # noqa: BLE001 (a tool's boundary: its check and its preview run here)
            return self._failure(call, error)
        self.publish(ToolStart(call.id, waived_by))
        return asyncio.create_task(self._watched(call, hooks, workspace, arguments))

    async def _watched(self, call: ToolCallRequest, hooks: CallHooks, ctx: ToolContext, arguments: Json) -> ToolResult:
        """The hooks that follow a call may change files too, as a formatter does."""
        tool = hooks.tool
        if tool.effect == "read":
            async with self.turn.slots("read"):
                return await self._run(call, hooks, ctx, arguments)
        if tool.effect not in CHANGING:
            return await self._run(call, hooks, ctx, arguments)
        edited = str(arguments[tool.subject]) if tool.effect == "write" and tool.subject else None
        async with load("glasshound.engine.snapshots:watched")(self.turn, call.id, tool.name, edited, hooks.ran_after):
            return await self._run(call, hooks, ctx, arguments)

    def _tool_for(self, call: ToolCallRequest) -> Tool:
        if (tool := self.turn.toolbox.get(call.name)) is None:
            offered = [tool.name for tool in self.turn.toolbox.offered]
            nearest_first = difflib.get_close_matches(call.name[:100], offered, len(offered) + 1, cutoff=0)
            raise InvalidCall("calls.unknown_tool", name=call.name[:100], known=", ".join(nearest_first))
        if call.unreadable is not None:
            raise InvalidCall("calls.unreadable_arguments", name=call.name, text=clipped(call.unreadable, 300))
        return tool

    async def _run(self, call: ToolCallRequest, hooks: CallHooks, ctx: ToolContext, arguments: Json) -> ToolResult:
        began = time.perf_counter()
        try:
            observation = await hooks.tool.run(ctx, arguments)
        except (JournalFailure, NobodyAnswered):
            raise
        except (Exception, SystemExit) as error:  # noqa: BLE001 (a tool's boundary)
            observation = Observation(self._failure(call, error).observation, ok=False)
        seconds = time.perf_counter() - began
        final = await hooks.after(arguments, observation, seconds)
        if hooks.tool.effect == "read" and observation.text not in final.text:  # the model gets a plugin's text instead
            final = replace(final, seen=versions_only(final.seen))
        result = self._result(call, "ok" if observation.ok else "failed", final)
        return msgspec.structs.replace(result, seconds=round(seconds, 4))

    def _workspace(self, call: ToolCallRequest, tool: Tool, arguments: Json) -> ToolContext:
        def show_output(text: str) -> None:
            self.publish(ToolOutput(call.id, text))

        workspace = replace(self.turn.tool_context, host=_CallHost(self.turn, call))
        if tool.effect in ("read", "write") and tool.subject:  # a link may change while the user decides
            typed = str(arguments[tool.subject])
            names = [
                typed,
                *[str(Path(typed).parent)] * (tool.effect == "write"),
            ]  # a deletion resolves only the folder
            workspace = replace(workspace, judged={name: workspace.resolve(name) for name in names})
        if tool.subject == "directory":
            workspace = replace(workspace, is_denied=self.turn.permissions.denied_paths(arguments[tool.subject]))
        return replace(workspace, show_output=show_output)

    def _failure(self, call: ToolCallRequest, error: BaseException) -> ToolResult:
        outcome: Outcome = (
            "refused" if isinstance(error, ToolDenied) else "invalid" if isinstance(error, InvalidCall) else "failed"
        )
        if not isinstance(error, GlasshoundError):
            tool = self.turn.toolbox.get(call.name)
            # Raising is how a plugin's tool fails, and an OSError comes from the user's files.
            if tool and not tool.source.startswith("plugin:") and not isinstance(error, OSError):
                self.publish(Notice("core.tool_crashed", {"name": call.name, **report_crash(error).data}))
            error = GlasshoundError("calls.crashed", name=call.name, kind=type(error).__name__, cause=str(error))
        return self._result(call, outcome, Observation(error.worded(self.turn.settings.lang)))

    def _result(self, call: ToolCallRequest, outcome: Outcome, observation: Observation) -> ToolResult:
        text = clipped(self.turn.recorder.secrets.mask(without_private_keys(observation.text)), MAX_OBSERVATION)
        text = text or self.turn.tool_context.translate("calls.no_output")
        return ToolResult(
            *(call.id, call.name, outcome, text),
            images=observation.images,
            diff=observation.diff,
            seen=observation.seen,
            shown=observation.shown,
        )


@dataclass(frozen=True)
class _CallHost:
    turn: Turn
    call: ToolCallRequest

    async def ask_user(self, questions: tuple[Json, ...]) -> list[list[str]] | None:
        answer = None if self.turn.parent else await self.turn.put_to_user(Question(self.call.id, questions))
        return answer.answers if isinstance(answer, Answer) else None

    async def authorize_url(self, url: str) -> None:
        await admit_url(self.turn, self.call, url)

    async def run_sub_agent(self, task: SubAgentTask) -> tuple[str, bool]:
        return await self.turn.delegate(self.turn, self.call.id, task)

    def store_image(self, path: Path) -> Media:
        return keep_image(self.turn.recorder, path, self.turn.requests.model, self.turn.recorder.publish)

    def list_models(self) -> list[str]:
        return self.turn.requests.models.ready()

    def list_agents(self) -> list[str]:
        return [f"{agent.name}: {agent.description}" for agent in self.turn.extensions.agents().values()]

    def list_tools(self) -> list[str]:
        return self.turn.extensions.tool_listing()
