"""The agent loop: ask the model, run the tools that it calls, and repeat until it answers without a call.

`run` is the native harness. The checks between steps that follow it are shared with the pi harness. Each tool call
passes the approval check, `authorize` in approval.py.
"""

import asyncio
from functools import partial

from glasshound.core.events import ApprovalRequest, Notice, Parsed, Reminder, StepStart, StopReason
from glasshound.engine import system_prompt
from glasshound.engine.approval import request_approval
from glasshound.engine.compaction import Compactor
from glasshound.engine.jobs import JobNews
from glasshound.engine.model_call import complete
from glasshound.engine.orientation import orient, reorient
from glasshound.engine.tool_calls import ToolExecutor
from glasshound.engine.turn import Turn
from glasshound.models.base import ContextOverflowError

MAX_UNREADABLE = 3


async def run(turn: Turn) -> StopReason:
    tools, compactor, unreadable = ToolExecutor(turn), Compactor.for_turn(turn), UnreadableOutputs(turn)
    jobs = JobNews(turn)
    ask_for_plan(turn)
    while not (limit := limit_reached(turn)):
        turn.steps += 1
        await jobs.tell()
        turn.drain_inbox()
        system_prompt.record_if_changed(turn.recorder, turn.system, turn.toolbox.specs)
        await prepare_context(turn, compactor)
        turn.recorder.publish(StepStart(turn.window, turn.window_is_assumed))
        output = await complete(turn, on_overflow=partial(recover_from_overflow, turn, compactor))
        parsed = output.parsed
        turn.reply = parsed.reply
        if output.finish == "length":
            return "max_new_tokens"

        if parsed.calls:
            await tools.run(parsed.calls)
            warn_if_stuck(turn)

        if unreadable.record(parsed) == MAX_UNREADABLE:
            return "format_errors"
        if unreadable.ask_again() or parsed.calls or turn.inbox.has_steering() or jobs.holds_up_answer():
            continue
        if turn.background:
            await asyncio.wait(turn.background)
        elif not (turn.planning and await review_plan(turn)):
            return "no_tool_call"
    return limit


async def prepare(turn: Turn, prompt: str) -> None:
    turn.system, changed = await system_prompt.assemble(
        turn.agent, turn.settings, turn.extensions, turn.skills, turn.rules, model=turn.start.model, prompt=prompt
    )
    turn.system = [*turn.system, *system_prompt.appended(turn.constraints)]
    if changed and turn.has_new_prompt:
        turn.recorder.publish(changed)
    if turn.fork and not turn.fork.reload:
        turn.system = system_prompt.as_recorded(turn.recorder, turn.system)
    if turn.settings.use_tools:
        mcp_tools = await turn.extensions.servers.tools_for(turn.agent, turn.folder, turn.settings)
        turn.toolbox.complete(mcp_tools, turn.recorder.conversation.instructions.tools)


async def prepare_context(turn: Turn, compactor: Compactor) -> None:
    """Make room for the next request, and orient the model at the start of a turn or if that removed its bearings."""
    compacted = await compactor.compact_if_needed()
    if turn.steps == 1 and not turn.fork:  # a fork's first request is its ancestor's
        await orient(turn)
    elif compacted:
        await reorient(turn)


async def recover_from_overflow(turn: Turn, compactor: Compactor, error: ContextOverflowError) -> None:
    await compactor.compact_after_overflow(error)
    await reorient(turn)


def limit_reached(turn: Turn) -> StopReason | None:
    """Return the limit that forbids another step. Sub-agents draw on the budget of the user's turn."""
    if turn.stuck_detector.is_stuck and not turn.inbox.has_steering():
        return "stuck"
    if turn.steps >= (turn.settings.max_steps or turn.agent.max_steps):
        return "max_steps"
    used, tokens, dollars = turn.root.recorder.turn_spend, turn.settings.budget_tokens, turn.settings.budget_usd
    if turn.steps == 1 and dollars and used.unpriced == used.requests and turn.model.pricing != "free":
        turn.recorder.publish(Notice("turn.cost_unreported"))
        return "budget"
    if turn.steps == 1 and tokens and used.unmeasured:
        turn.recorder.publish(Notice("turn.budget_unmeasured"))
    return "budget" if (tokens and used.tokens >= tokens) or (dollars and used.cost >= dollars) else None


def warn_if_stuck(turn: Turn) -> None:
    if warning := turn.stuck_detector.end_step():
        remind(turn, warning)


def ask_for_plan(turn: Turn) -> None:
    if turn.planning and not (turn.steps or turn.fork):
        remind(turn, "turn.plan_first")


async def review_plan(turn: Turn) -> bool:
    """Ask the user to approve the plan. Return whether the turn goes on, to carry it out or to revise it."""
    if turn.services.interactive or turn.mode != "yes":
        request = ApprovalRequest(f"plan_{turn.recorder.conversation.step}", "plan", "plan", turn.reply)
        approval = await request_approval(turn, request)
        if not approval.allowed:
            if approval.reason:
                remind(turn, "turn.plan_revise", reason=approval.reason)
            return bool(approval.reason)
    turn.planning = False
    remind(turn, "turn.plan_approved")
    return True


def remind(turn: Turn, code: str, **data: str) -> None:
    turn.recorder.publish(Reminder(code, turn.translate(code, **data)))


class UnreadableOutputs:
    """Counts the outputs in a row that were neither an answer nor a call, and tells the model what was wrong."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self._count, self._user_warned = turn, 0, False
        self._reminder: tuple[str, dict[str, str]] | None = None

    def record(self, parsed: Parsed) -> int:
        """Count a step's output, and return how many in a row have been unreadable."""
        self._reminder = self._reminder_for(parsed)
        unreadable = all(call.unreadable is not None for call in parsed.calls) if parsed.calls else self._reminder
        self._count = self._count + 1 if unreadable else 0
        return self._count

    def ask_again(self) -> bool:
        """Send the model a reminder if its last output needs one, and return whether it did."""
        if self._reminder:
            code, data = self._reminder
            remind(self._turn, code, **data)
        return self._reminder is not None

    def _reminder_for(self, parsed: Parsed) -> tuple[str, dict[str, str]] | None:
        turn = self._turn
        if parsed.errors:
            return "turn.unreadable", {"errors": " ".join(error.worded(turn.settings.lang) for error in parsed.errors)}
        if parsed.calls:
            return None
        from glasshound.engine.stray_calls import has_stray_call  # compiling its patterns would slow start-up
        from glasshound.tools.dialects.table import foreign_names

        offered = {tool.name for tool in turn.toolbox.offered}
        if has_stray_call(parsed, {*offered, *foreign_names(offered), *(spec.name for spec in turn.toolbox.specs)}):
            if not self._user_warned:
                turn.recorder.publish(Notice("turn.stray_call"))
            self._user_warned = True
            return "turn.call_as_text", {}
        return None if parsed.reply.strip() or turn.inbox.has_steering() else ("turn.empty_output", {})
