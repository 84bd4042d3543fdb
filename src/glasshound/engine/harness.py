"""What surrounds the steps of any turn: its prompt and tools are made ready, and plugins hear of its start and end."""

import asyncio
from itertools import count

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import PluginAction, Reminder, StopReason
from glasshound.core.lazy import load
from glasshound.core.plugins.dispatch import AttrDict, HookResult
from glasshound.engine import system_prompt
from glasshound.engine.turn import Harness, Turn
from glasshound.journal.store import JournalFailure, SessionInfo

HARNESSES = {"native": "glasshound.engine.loop", "pi": "glasshound.engine.pi.harness"}
MAX_PLUGIN_RETRIES = 3
LONGEST_PLUGIN_DELAY = 300


def get_harness(name: str) -> Harness:
    if name not in HARNESSES:
        raise GlasshoundError("turn.no_harness", name=name[:50], known=", ".join(HARNESSES))
    harness: Harness = load(f"{HARNESSES[name]}:HARNESS")
    return harness


def choose_harness(wished: str | None, past: SessionInfo | None) -> str:
    """A session goes on with the harness that it last used."""
    return wished or (past.harness if past and past.harness in HARNESSES else "native")


async def run(turn: Turn) -> StopReason:
    hooks, session, names = turn.hooks, turn.recorder.session, (turn.agent.name, turn.start.model)
    reason: StopReason = "error"
    failure: Exception | None = None
    await hooks.fire("agent_run_start", *names, session)
    try:
        await _prepare(turn)
        reason = await _steps(turn)
    except asyncio.CancelledError:
        reason = "user_stopped"
        for end in turn.tool_context.state.on_stop if turn.parent is None else ():
            await end()
        await hooks.fire("agent_run_cancel", session)
        raise
    except Exception as error:
        failure = error
        raise
    finally:
        spend = turn.recorder.turn_spend
        counts = {"input": spend.input_tokens, "output": spend.output_tokens, "total": spend.tokens}
        usage = {f"usage_{kind}_tokens": count for kind, count in counts.items()}
        about = {"stop_reason": reason, "model": names[1], "sub_agent": turn.parent is not None, **usage}
        await hooks.fire("agent_run_end", *names, session, reason == "no_tool_call", failure, turn.reply, about)
    return reason


async def _prepare(turn: Turn) -> None:
    asked = turn.start.prompt
    if turn.parent is None and turn.has_new_prompt:
        asked = await system_prompt.submitted(turn.start, turn.hooks, turn.recorder.publish)
    if prepare := get_harness(turn.start.harness).prepare:
        await prepare(turn, asked)


async def _steps(turn: Turn) -> StopReason:
    agent, model = turn.agent.name, turn.start.model
    for attempt in count():
        may_retry = attempt < MAX_PLUGIN_RETRIES
        try:
            reason = await get_harness(turn.start.harness).run(turn)
        except JournalFailure:
            raise
        except GlasshoundError as error:
            replies = await turn.hooks.fire(
                "agent_exception", error, agent=turn.agent, agent_name=agent, model_name=model
            )
            if not (may_retry and await _retry(turn, "agent_exception", replies)):
                raise
            continue
        if reason != "no_tool_call":
            break
        replies = await turn.hooks.fire("agent_run_result", AttrDict(output=turn.reply), agent, model)
        if not (may_retry and (wish := await _retry(turn, "agent_run_result", replies))):
            break
        text = str(wish.value.get("prompt") or turn.tool_context.translate("plugins.go_on"))
        turn.recorder.publish(Reminder(f"plugin:{wish.plugin.name}", text))
    return reason


async def _retry(turn: Turn, phase: str, replies: list[HookResult]) -> HookResult | None:
    """The first wish for another go, once its delay has passed."""
    if wish := next((reply for reply in replies if reply.value.get("retry")), None):
        turn.recorder.publish(PluginAction(wish.plugin.name, phase, "retried"))
        delay = wish.value.get("delay")
        await asyncio.sleep(min(delay, LONGEST_PLUGIN_DELAY) if isinstance(delay, int | float) else 0)
    return wish
