"""The native harness: the agent loop."""

import asyncio

from glasshound.core.events import ApprovalRequest, Notice, Parsed, Reminder, StepStart, StopReason
from glasshound.engine import system_prompt
from glasshound.engine.approval import approve
from glasshound.engine.system_prompt import record_if_changed
from glasshound.engine.tool_calls import ToolExecutor
from glasshound.engine.turn import Harness, Turn

# MERGED: What any harness does between its steps: it keeps to the limits, corrects the model, and puts a plan to the
# user.


MAX_UNREADABLE = 3


class Unreadable:
    """Counts the outputs in a row that were neither an answer nor a call, and tells the model what was wrong."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self._count, self._explained = turn, 0, False
        self._reminder: tuple[str, dict[str, str]] | None = None

    def is_too_many(self, parsed: Parsed) -> bool:
        """Take a step's output, and say whether the turn should end."""
        self._reminder = self._reminder_for(parsed)
        unreadable = all(call.unreadable is not None for call in parsed.calls) if parsed.calls else self._reminder
        self._count = self._count + 1 if unreadable else 0
        return self._count == MAX_UNREADABLE

    def ask_again(self) -> bool:
        """Whether the last output needed a reminder, which the model now has."""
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
        from glasshound.engine.stray_calls import has_stray_call  # its patterns would slow the start

        if has_stray_call(parsed, {tool.name for tool in turn.toolbox.specs}):
            if not self._explained:
                turn.recorder.publish(Notice("turn.stray_call"))
            self._explained = True
            return "turn.call_as_text", {}
        return None if parsed.reply.strip() or turn.is_steered() else ("turn.empty_output", {})


def limit_reached(turn: Turn) -> StopReason | None:
    """Sub-agents draw on the budget of the turn that the user began."""
    if turn.repeats.is_stuck and not turn.is_steered():
        return "stuck"
    if turn.steps >= (turn.settings.max_steps or turn.agent.max_steps):
        return "max_steps"
    spend, tokens, dollars = turn.root.recorder.turn_spend, turn.settings.budget_tokens, turn.settings.budget_usd
    if turn.steps == 1 and ((dollars and spend.unpriced) or (tokens and spend.unmeasured)):
        turn.recorder.publish(Notice("turn.budget_unmeasured"))
    return "budget" if (tokens and spend.tokens >= tokens) or (dollars and spend.cost >= dollars) else None


def check_progress(turn: Turn) -> None:
    """After a step that made calls, warn a model that is getting nowhere."""
    if warning := turn.repeats.end_step():
        remind(turn, warning)


def open_plan(turn: Turn) -> None:
    if turn.planning and not (turn.steps or turn.fork):
        remind(turn, "turn.plan_first")


async def review_plan(turn: Turn) -> bool:
    """Whether the turn goes on, to carry out the plan or to revise it."""
    if turn.interactive or turn.mode != "yes":
        request = ApprovalRequest(f"plan_{turn.recorder.conversation.step}", "plan", "plan", turn.reply)
        approval = await approve(turn, request)
        if not approval.allowed:
            if approval.reason:
                remind(turn, "turn.plan_revise", reason=approval.reason)
            return bool(approval.reason)
    turn.planning = False
    remind(turn, "turn.plan_approved")
    return True


def remind(turn: Turn, code: str, **data: str) -> None:
    turn.recorder.publish(Reminder(code, turn.tool_context.translate(code, **data)))


async def run(turn: Turn) -> StopReason:
    calls, unreadable = ToolExecutor(turn), Unreadable(turn)
    open_plan(turn)
    while not (limit := limit_reached(turn)):
        turn.steps += 1
        turn.take_news()
        record_if_changed(turn.recorder, turn.system, turn.toolbox.specs)
        await turn.requests.make_room()
        turn.recorder.publish(StepStart())
        output = await turn.requests.next_output()
        parsed = output.parsed
        turn.reply = parsed.reply
        if output.finish == "length":
            return "max_new_tokens"

        if parsed.calls:
            await calls.run(parsed.calls)
            check_progress(turn)

        if unreadable.is_too_many(parsed):
            return "format_errors"
        if unreadable.ask_again() or parsed.calls or turn.is_steered():
            continue
        if turn.background:
            await asyncio.wait(turn.background)
        elif not (turn.planning and await review_plan(turn)):
            return "no_tool_call"
    return limit


async def prepare(turn: Turn, asked: str) -> None:
    """The system prompt, and the tools of MCP servers."""
    built = await system_prompt.assemble(
        turn.agent, turn.settings, turn.extensions, turn.skills, turn.start.model, asked
    )
    if built.changed and turn.has_new_prompt:
        turn.recorder.publish(built.changed)
    turn.system = built.system
    if turn.fork and not turn.fork.reload:
        turn.system = system_prompt.as_recorded(turn.recorder, built.system)
    if turn.settings.use_tools:
        outside = await turn.extensions.servers.tools_for(turn.agent, turn.tool_context.folder, turn.settings)
        turn.toolbox.add_mcp_tools(outside, turn.recorder.conversation.instructions.tools)


HARNESS = Harness(run, prepare)
