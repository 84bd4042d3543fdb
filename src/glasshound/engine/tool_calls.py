"""Runs the tool calls of one step. Each is validated, passes the approval check, runs, and gets a result."""

import asyncio
import difflib
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from glasshound.core.crash_log import report_crash
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice, Outcome, Question, ToolCall, ToolOutput, ToolResult, ToolStart
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import Json, Media, ToolCallRequest
from glasshound.core.private_keys import without_private_keys
from glasshound.core.read_ranges import versions_only
from glasshound.core.secrets import refuse_mask
from glasshound.core.turn_commands import Answer
from glasshound.engine.approval import ToolDenied, authorize, authorize_url
from glasshound.engine.attachments import store_media
from glasshound.engine.folder_rules import give_folder_rules, places_of
from glasshound.engine.path_hints import with_path_hint
from glasshound.engine.plugin_hooks.tool_calls import CallHooks, ResultOverride
from glasshound.engine.turn import ApprovalTimeout, Turn
from glasshound.journal.conversation import clipped
from glasshound.journal.store import JournalFailure
from glasshound.tools.base import InvalidCall, Observation, Tool
from glasshound.tools.context import SubAgentTask, ToolContext
from glasshound.tools.shell.tools import awaited_job

if TYPE_CHECKING:
    from glasshound.tools.dialects.incoming import Resolved

MAX_OBSERVATION = 100_000  # characters; the built-in tools stay well below it
_CAN_CHANGE_FILES = ("write", "command", "code", "unknown")


class ToolExecutor:
    def __init__(self, turn: Turn, as_written: Callable[[str, Json, ToolContext], Json] | None = None) -> None:
        """`as_written` turns a call's arguments back into the harness's own form, in which the user approves them."""
        self._turn, self._publish, self._as_written = turn, turn.recorder.publish, as_written
        self._places: list[Path] = []  # where the calls of this step have worked

    async def run(self, calls: Sequence[ToolCallRequest]) -> None:
        """Consecutive reads run concurrently, and so do sub-agents. Other calls, and all results, keep their order."""
        resolve = self._turn.resolve_call
        for effect, group in groupby(calls, lambda call: tool.effect if (tool := resolve(call).tool) else None):
            for batch in [list(group)] if effect in ("read", "delegate") else [[call] for call in group]:
                await self._run_concurrently(batch)
        places, self._places = self._places, []
        await give_folder_rules(self._turn, places)

    async def run_embedded(self, skill: str, name: str, arguments: Json) -> ToolResult:
        """Run a call that a skill's text asks for. The model did not make it, and gets no result for it."""
        call = ToolCallRequest(f"embedded_{secrets.token_hex(6)}", name, arguments)
        self._publish(ToolCall(call.id, name, arguments, embedded_in=skill))
        work = await self._start(self._turn.resolve_call(call))
        return self._publish(work if isinstance(work, ToolResult) else await work)

    async def _run_concurrently(self, written: list[ToolCallRequest]) -> None:
        calls = list(map(self._turn.resolve_call, written))  # again: an earlier call may have made the file it names
        started: list[ToolResult | asyncio.Task[ToolResult]] = []
        try:
            for resolved in calls:
                started.append(await self._start(resolved))
            for (call, *_), work in zip(calls, started, strict=True):
                result = work if isinstance(work, ToolResult) else await work
                self._publish(self._turn.stuck_detector.record(call, result))
        finally:
            running = [work for work in started if isinstance(work, asyncio.Task) and work.cancel()]
            await asyncio.gather(*running, return_exceptions=True)

    async def _start(self, resolved: "Resolved") -> ToolResult | asyncio.Task[ToolResult]:
        """Return the task that runs the call, or the result of a call that may not run."""
        turn, call = self._turn, resolved.call
        announced = turn.recorder.conversation.open_calls[call.id].announced or self._publish(resolved.event)
        ctx = turn.tool_context
        try:
            if not announced.embedded_in:
                turn.stuck_detector.check_copies(call)
            hooks = self._hooks_for(resolved)
            arguments = await hooks.before()
            if hooks.tool.resolve_call:
                hooks.tool = await asyncio.to_thread(hooks.tool.resolve_call, turn.tool_context, **arguments)
            tool = hooks.tool
            if tool.effect in ("command", "code", "network", "unknown"):
                refuse_mask(call.arguments)
            ctx = self._context(call, tool, arguments)
            paths = ctx.checked_paths
            raw = self._as_written(call.name, arguments, ctx) if self._as_written else hooks.raw_arguments
            clearance = await authorize(turn, call, tool, arguments, raw=raw, plugin_asks=hooks.ask_reason, paths=paths)
        except ResultOverride as override:
            return self._result(call, override.outcome, Observation(override.text))
        except (JournalFailure, ApprovalTimeout):
            raise
        except Exception as error:  # noqa: BLE001 (a tool's boundary: its validator and its preview run here)
            return self._failure(call, await with_path_hint(self._turn, call.name, ctx, error))
        self._publish(ToolStart(call.id, clearance.waived_by))
        self._places += places_of(ctx, tool, arguments)
        if clearance.run_as:
            ctx = replace(ctx, run_as=clearance.run_as, only_reads=clearance.only_reads)
        return asyncio.create_task(self._run_with_snapshots(hooks, ctx, arguments))

    async def _run_with_snapshots(self, hooks: CallHooks, ctx: ToolContext, arguments: Json) -> ToolResult:
        tool, run = hooks.tool, partial(self._run, hooks, ctx, arguments)
        if tool.effect == "read":
            async with self._turn.slots("read"):
                return await run()
        can_change = tool.effect in _CAN_CHANGE_FILES or awaited_job(ctx, tool, arguments)
        if not can_change or ctx.only_reads or not ctx.settings.snapshots:
            return await run()
        from glasshound.engine.change_tracking import run_tracked  # a turn that only reads does not load it

        return await run_tracked(self._turn, hooks, ctx, arguments, run)

    async def _run(self, hooks: CallHooks, ctx: ToolContext, arguments: Json) -> ToolResult:
        call, began = hooks.call, time.perf_counter()
        try:
            observation = await hooks.tool.run(ctx, arguments)
        except (JournalFailure, ApprovalTimeout):
            raise
        except (Exception, SystemExit) as error:  # noqa: BLE001 (a tool's boundary)
            failure = self._failure(call, await with_path_hint(self._turn, call.name, ctx, error))
            observation = Observation(failure.observation, ok=False)
        seconds = time.perf_counter() - began
        final = await hooks.after(arguments, observation, seconds)
        if hooks.tool.effect == "read" and observation.text not in final.text:  # the model gets a plugin's text instead
            final = replace(final, seen=versions_only(final.seen))
        result = self._result(call, "ok" if observation.ok else "failed", final)
        return msgspec.structs.replace(result, seconds=round(seconds, 4))

    def _hooks_for(self, resolved: "Resolved") -> CallHooks:
        """Raise if the call names no tool, or its arguments cannot be read."""
        call, tool = resolved.call, resolved.tool
        if tool is None:
            offered = [spec.name for spec in self._turn.toolbox.specs]
            nearest_first = difflib.get_close_matches(call.name[:100], offered, len(offered) + 1, cutoff=0)
            raise InvalidCall("calls.unknown_tool", name=call.name[:100], known=", ".join(nearest_first))
        if call.unreadable is not None:
            raise InvalidCall("calls.unreadable_arguments", name=call.name, text=clipped(call.unreadable, 300))
        if resolved.error:
            raise resolved.error
        hooks = CallHooks(self._turn, call, tool)
        if resolved.not_applied:
            hooks.notes.append(self._turn.translate("calls.not_applied", arguments=", ".join(resolved.not_applied)))
        return hooks

    def _context(self, call: ToolCallRequest, tool: Tool, arguments: Json) -> ToolContext:
        def show_output(text: str) -> None:
            self._publish(ToolOutput(call.id, text))

        ctx, names = self._turn.tool_context, tool.paths(arguments)
        folders = [str(Path(name).parent) for name in names if tool.effect == "write"]  # a deletion uses the folder
        paths = {name: ctx.resolve(name) for name in (*names, *folders)}  # a link may change while the user decides
        if tool.effect == "read" and tool.subject in ("directory", "path"):
            ctx = replace(ctx, is_denied=self._turn.services.policy.denied_paths(arguments[tool.subject]))
        return replace(ctx, host=_CallHost(self._turn, call), checked_paths=paths, show_output=show_output)

    def _failure(self, call: ToolCallRequest, error: BaseException) -> ToolResult:
        outcome: Outcome = (
            "refused" if isinstance(error, ToolDenied) else "invalid" if isinstance(error, InvalidCall) else "failed"
        )
        if not isinstance(error, GlasshoundError):
            tool = self._turn.toolbox.get(call.name)
            # Raising is how a plugin's tool fails, and an OSError comes from the user's files.
            if tool and not tool.source.startswith("plugin:") and not isinstance(error, OSError):
                self._publish(Notice("core.tool_crashed", {"name": call.name, **report_crash(error).data}))
            error = GlasshoundError("calls.crashed", name=call.name, kind=type(error).__name__, cause=str(error))
        result = self._result(call, outcome, Observation(error.worded(self._turn.settings.lang)))
        result.refusal = LocalizedMessage(error.code, error.data) if outcome == "refused" else None
        return result

    def _result(self, call: ToolCallRequest, outcome: Outcome, observation: Observation) -> ToolResult:
        text = clipped(self._turn.recorder.secrets.mask(without_private_keys(observation.text)), MAX_OBSERVATION)
        return ToolResult(
            call_id=call.id,
            name=call.name,
            outcome=outcome,
            observation=text or self._turn.translate("calls.no_output"),
            images=observation.images,
            diff=observation.diff,
            changed=observation.changed,
            seen=observation.seen,
            skill=observation.skill,
            todos=observation.todos,
            shown=observation.shown,
        )


@dataclass(frozen=True)
class _CallHost:
    """The `ToolHost` of one call."""

    turn: Turn
    call: ToolCallRequest

    async def ask_user(self, questions: tuple[Json, ...]) -> list[list[str]] | None:
        answer = None if self.turn.parent else await self.turn.inbox.ask_user(Question(self.call.id, questions))
        return answer.answers if isinstance(answer, Answer) else None

    async def authorize_url(self, url: str) -> None:
        await authorize_url(self.turn, self.call, url)

    async def run_sub_agent(self, task: SubAgentTask) -> tuple[str, bool]:
        return await self.turn.services.run_sub_agent(self.turn, self.call.id, task)

    async def use_skill(self, name: str, arguments: str) -> tuple[str, bool]:
        from glasshound.engine.skill_use import activate

        turn = self.turn
        return await activate(turn, turn.skills.enabled[name], arguments, ToolExecutor(turn).run_embedded)

    def store_image(self, path: Path) -> Media:
        return store_media(path, "image", self.turn, self.turn.recorder.publish)

    def has_steering(self) -> bool:
        return self.turn.inbox.has_steering()

    def list_models(self) -> list[str]:
        """A local model's description gives its size, which an agent should know before it starts a download."""
        ready = [entry for entry in self.turn.services.models.catalog.listing() if entry.ready]
        return [f"{entry.name} ({': '.join(filter(None, [entry.type, entry.description]))})" for entry in ready]

    def list_agents(self) -> list[str]:
        return [f"{agent.name}: {agent.description}" for agent in self.turn.extensions.agents().values()]

    def list_tools(self) -> list[str]:
        return self.turn.extensions.tool_listing()
