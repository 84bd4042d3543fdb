"""A sub-agent is a turn in a session of its own, linked to the call that started it."""

import asyncio
from contextlib import AsyncExitStack, closing

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import (
    TYPES,
    Error,
    Event,
    ModelEnd,
    Reminder,
    RunEnd,
    RunStart,
    SubAgentStart,
    SubAgentUsage,
    ToolCall,
    ToolOutput,
    ToolResult,
)
from glasshound.engine import harness
from glasshound.engine.turn import Turn, recover_interrupted_turn
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.plugins.api import sub_agent
from glasshound.journal.recorder import Recorder
from glasshound.tools.context import SubAgentTask


async def delegate(parent: Turn, call_id: str, errand: SubAgentTask) -> tuple[str, bool]:
    """The observation, and whether the sub-agent finished."""
    if parent.depth >= parent.settings.subagent_recursion_limit:
        raise GlasshoundError("agents.too_deep", limit=parent.settings.subagent_recursion_limit)
    if not errand.prompt.strip():
        raise GlasshoundError("turn.empty_prompt")
    agent = parent.extensions.agent(errand.agent)
    model = errand.model or agent.own_model(parent.settings) or parent.start.model
    parent.requests.models.open(model, parent.settings)  # first, so that a bad name leaves no session behind
    async with AsyncExitStack() as held:
        await held.enter_async_context(parent.slots("delegate"))  # before its session takes a file handle
        label, recorder = _session_for(parent, errand.session)
        parent.recorder.publish(SubAgentStart(call_id, recorder.session, label, agent.name, model))
        work = _work(parent, call_id, recorder, agent, model, errand.prompt, label)
        if not errand.background:
            return await work
        slot = held.pop_all()

    async def report() -> Reminder:
        try:
            async with slot:
                text, _ = await work
        except asyncio.CancelledError:  # the turn has ended, and the model was promised a report
            text = parent.tool_context.translate("agents.cut_short", label=label)
        return Reminder("sub_agent", parent.tool_context.translate("agents.reports", agent=agent.name, text=text))

    parent.background.append(asyncio.create_task(report()))
    await asyncio.sleep(0)  # once begun, it closes its session whatever happens
    return parent.tool_context.translate("agents.started", agent=agent.name, label=label), True


def _session_for(parent: Turn, label: str | None) -> tuple[str, Recorder]:
    """A label that is new starts a session. Only a session's own sub-agents can be continued."""
    journal, label = parent.recorder.journal, (label or "").strip()
    session = parent.recorder.conversation.sub_agents.get(label) or journal.create(parent.tool_context.folder)
    session = _as_remembered(parent, session, label)
    if journal.is_owned(session):
        raise GlasshoundError("agents.busy", label=label)
    return label or session, Recorder(journal, session, parent.recorder.secrets)


def _as_remembered(parent: Turn, child: str, label: str) -> str:
    """After a fork or a rewind, a sub-agent goes on from the last errand that its caller knows of, as a fork."""
    journal, known = parent.recorder.journal, parent.recorder.conversation.sub_agent_turns.get(label, 0)
    bounds = list(journal.stored_events(child, skip=set(TYPES.values()) - {RunStart, RunEnd}))
    ends = [event.seq for event in bounds if isinstance(event, RunEnd)]
    is_ancestors = journal.parent_of(child) in journal.ancestors(parent.recorder.session)
    if is_ancestors or len(bounds) - len(ends) > known:
        return journal.create(parent.tool_context.folder, child, [0, *ends[:known]][-1])
    return child


async def _work(
    parent: Turn, call_id: str, recorder: Recorder, agent: Agent, model: str, prompt: str, label: str
) -> tuple[str, bool]:
    errors: list[Error] = []

    def report_up(event: Event) -> None:
        match event:
            case ModelEnd() | SubAgentUsage():  # at once, so that a budget holds and a kill loses no cost
                spender = event.child if isinstance(event, SubAgentUsage) else event.session
                parent.recorder.publish(SubAgentUsage(call_id, spender, event.usage, event.cost))
            case ToolCall() if call_id in parent.recorder.conversation.open_calls:
                subject = " ".join(str(next(iter(event.arguments.values()), ""))[:100].split())
                parent.recorder.publish(ToolOutput(call_id, f"{agent.name}: {event.name} {subject}\n"))
            case ToolResult(outcome="refused") if call_id in parent.recorder.conversation.open_calls:
                parent.recorder.publish(ToolOutput(call_id, f"  {parent.tool_context.translate('events.refused')}\n"))
            case Error():
                errors.append(event)

    with closing(recorder):
        recover_interrupted_turn(recorder)
        recorder.listeners.append(report_up)
        child = parent.child(recorder, agent, model)
        above = parent.start
        start = RunStart(
            *("native", agent.name, model, prompt, above.lang, above.folder, parent.mode),
            parent=above.session,
            parent_call=call_id,
        )
        recorder.publish(start)
        await parent.hooks.fire("invoke_agent", agent.name, prompt, recorder.session)
        sub_agent.set((recorder.session, agent))  # for this task alone
        end = await child.play(harness.run)
    say, finished = parent.tool_context.translate, end.stop_reason == "no_tool_call"
    cause = errors[-1].worded(above.lang) if end.stop_reason == "error" else say(f"events.{end.stop_reason}")
    ending = [] if finished else [say("agents.unfinished", cause=cause)]
    return "\n\n".join(filter(None, [end.reply, *ending, say("agents.session", label=label)])), finished
