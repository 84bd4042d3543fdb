"""A sub-agent is a turn in a session of its own, linked to the call that started it."""

import asyncio
from contextlib import AsyncExitStack, closing

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.engine.harness import run_harness
from glasshound.engine.plugin_hooks.turn import sub_agent_started
from glasshound.engine.turn import Turn, recover_interrupted_turn
from glasshound.extensions.agents.agent import Agent, size_named, sized_model
from glasshound.extensions.plugins.api import sub_agent
from glasshound.journal.queries import events_of
from glasshound.journal.recorder import Recorder
from glasshound.tools.context import SubAgentTask
from glasshound.tools.shell.jobs import BackgroundJobs


async def run_sub_agent(parent: Turn, call_id: str, task: SubAgentTask) -> tuple[str, bool]:
    """Return the call's observation, and whether the sub-agent finished."""
    if parent.depth >= parent.settings.subagent_recursion_limit:
        raise GlasshoundError("agents.too_deep", limit=parent.settings.subagent_recursion_limit)
    if not task.prompt.strip():
        raise GlasshoundError("turn.empty_prompt")
    agent = parent.extensions.agent(task.agent)
    model = _model_for(parent, agent, task.model)
    parent.services.models.open(model, parent.settings)  # first, so that a bad name leaves no session behind
    async with AsyncExitStack() as held:
        await held.enter_async_context(parent.slots("delegate"))  # before its session takes a file handle
        label, recorder = _open_session(parent, task.session)
        parent.recorder.publish(events.SubAgentStart(call_id, recorder.session, label, agent.name, model))
        work = _run_child(parent, call_id, recorder, agent=agent, model=model, prompt=task.prompt, label=label)
        if not task.background:
            return await work
        slot = held.pop_all()

    async def report() -> events.Reminder:
        try:
            async with slot:
                text, _ = await work
        except asyncio.CancelledError:  # the turn has ended, and the model was promised a report
            text = parent.translate("agents.cut_short", label=label)
        return events.Reminder("sub_agent", parent.translate("agents.reports", agent=agent.name, text=text))

    parent.background.append(asyncio.create_task(report()))
    await asyncio.sleep(0)  # once begun, it closes its session whatever happens
    return parent.translate("agents.started", agent=agent.name, label=label), True


def _model_for(parent: Turn, agent: Agent, asked: str | None) -> str:
    """A call may ask for a size, such as `haiku`, as an agent's file may. A model of that name comes first."""
    own = agent.own_model(parent.settings) or sized_model(agent.model_size, parent.start.model)
    if asked and asked == size_named(asked):
        try:
            parent.services.models.open(asked, parent.settings)
        except GlasshoundError:
            return sized_model(asked, own)
    return asked or own


def _open_session(parent: Turn, label: str | None) -> tuple[str, Recorder]:
    """A new label starts a session. Only a session's own sub-agents can be continued."""
    journal, label = parent.recorder.journal, (label or "").strip()
    session, known_turns = parent.recorder.conversation.sub_agents.get(label) or (journal.create(parent.folder), 0)
    # After a fork or a rewind, its session is forked at the last turn that its caller knows of.
    bounds = list(events_of(journal, session, events.RunStart, events.RunEnd))
    ends = [event.seq for event in bounds if isinstance(event, events.RunEnd)]
    belongs_to_ancestor = journal.parent_of(session) in journal.ancestors(parent.recorder.session)
    if belongs_to_ancestor or len(bounds) - len(ends) > known_turns:
        session = journal.create(parent.folder, session, [0, *ends[:known_turns]][-1])
    if journal.is_owned(session):
        raise GlasshoundError("agents.busy", label=label)
    return label or session, Recorder(journal, session, parent.recorder.secrets)


async def _run_child(
    parent: Turn, call_id: str, recorder: Recorder, *, agent: Agent, model: str, prompt: str, label: str
) -> tuple[str, bool]:
    errors: list[events.Error] = []

    def report_up(event: events.Event) -> None:
        match event:
            case events.ModelEnd() | events.SubAgentUsage():  # at once, so that a budget holds and a kill loses no cost
                spender = event.child if isinstance(event, events.SubAgentUsage) else event.session
                parent.recorder.publish(events.SubAgentUsage(call_id, spender, event.usage, event.cost))
            case events.ToolCall() if call_id in parent.recorder.conversation.open_calls:
                subject = " ".join(str(next(iter(event.arguments.values()), ""))[:100].split())
                parent.recorder.publish(events.ToolOutput(call_id, f"{agent.name}: {event.name} {subject}\n"))
            case events.ToolResult(outcome="refused") if call_id in parent.recorder.conversation.open_calls:
                parent.recorder.publish(events.ToolOutput(call_id, f"  {parent.translate('events.refused')}\n"))
            case events.ToolResult() | events.SubAgentChanges() if event.changed:
                parent.recorder.publish(events.SubAgentChanges(call_id, event.changed))
            case events.Error():
                errors.append(event)

    with closing(recorder):
        recover_interrupted_turn(recorder)
        recorder.listeners.append(report_up)
        child = parent.child(recorder, agent, model)
        start = events.RunStart(
            harness="native",
            agent=agent.name,
            model=model,
            prompt=prompt,
            lang=parent.start.lang,
            folder=parent.start.folder,
            mode=parent.mode,
            parent=parent.start.session,
            parent_call=call_id,
            constraints=child.recorded_constraints,
        )
        recorder.publish(start)
        await sub_agent_started(child, prompt)
        sub_agent.set((recorder.session, agent))  # set for this asyncio task only
        try:
            end = await child.run(run_harness)
        finally:
            parent.tool_context.state.get(BackgroundJobs).hand_over(recorder.session, parent.recorder.session)
    finished, parts = end.stop_reason == "no_tool_call", [end.reply]
    if not finished:
        failed = end.stop_reason == "error"
        cause = errors[-1].worded(parent.start.lang) if failed else parent.translate(f"events.{end.stop_reason}")
        parts.append(parent.translate("agents.unfinished", cause=cause))
    return "\n\n".join(filter(None, [*parts, parent.translate("agents.session", label=label)])), finished
