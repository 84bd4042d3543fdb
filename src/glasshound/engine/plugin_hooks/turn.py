"""The hooks around a turn, a sub-agent and a compaction."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import PluginAction, Reminder, StopReason
from glasshound.core.plugins.dispatch import AttrDict, HookResult, Hooks
from glasshound.engine.turn import Steps, Turn
from glasshound.journal.conversation import Conversation
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import JournalFailure

MAX_RETRIES, MAX_RETRY_LIMIT = 3, 8  # unless a plugin names a `limit`, and the highest that it may name
MAX_RETRY_DELAY = 300  # seconds


async def run_started(turn: Turn) -> None:
    await turn.hooks.fire("agent_run_start", turn.agent.name, turn.start.model, turn.recorder.session)


async def run_cancelled(turn: Turn) -> None:
    await turn.hooks.fire("agent_run_cancel", turn.recorder.session)


async def run_ended(turn: Turn, reason: StopReason, failure: Exception | None) -> None:
    used, model, session = turn.recorder.turn_spend, turn.start.model, turn.recorder.session
    counts = {"input": used.input_tokens, "output": used.output_tokens, "total": used.tokens}
    usage = {f"usage_{kind}_tokens": tokens for kind, tokens in counts.items()}
    metadata = {"stop_reason": reason, "model": model, "sub_agent": turn.parent is not None, **usage}
    success = reason == "no_tool_call"
    await turn.hooks.fire("agent_run_end", turn.agent.name, model, session, success, failure, turn.reply, metadata)


async def sub_agent_started(turn: Turn, prompt: str) -> None:
    await turn.hooks.fire("invoke_agent", turn.agent.name, prompt, turn.recorder.session)


async def run_with_retries(turn: Turn, steps: Steps) -> StopReason:
    """Run the steps, show plugins the answer or the error, and run them again if a plugin asks for that."""
    agent, model = turn.agent, turn.start.model
    for retries in count():
        try:
            reason = await steps(turn)
        except JournalFailure:
            raise
        except GlasshoundError as error:
            about = {"agent": agent, "agent_name": agent.name, "model_name": model}
            if await _first_retry(turn, retries, "agent_exception", error, **about):
                continue
            raise
        if reason != "no_tool_call":
            break
        answer = AttrDict(output=turn.reply, retries=retries)
        if not (retry := await _first_retry(turn, retries, "agent_run_result", answer, agent.name, model)):
            break
        text = str(retry.value.get("prompt") or turn.translate("plugins.go_on"))
        turn.recorder.publish(Reminder(f"plugin:{retry.plugin.name}", text))
    return reason


async def _first_retry(turn: Turn, retries: int, hook: str, *args: object, **kwargs: object) -> HookResult | None:
    """Fire the hook, and return the first retry that a plugin asks for, once its delay has passed."""
    results = await turn.hooks.fire(hook, *args, **kwargs)
    if retry := next((result for result in results if retries < _retry_limit(result)), None):
        turn.recorder.publish(PluginAction(retry.plugin.name, hook, "retried"))
        delay = retry.value.get("delay")
        await asyncio.sleep(min(delay, MAX_RETRY_DELAY) if isinstance(delay, int | float) else 0)
    return retry


def _retry_limit(result: HookResult) -> int:
    if not result.value.get("retry"):
        return 0
    return min(limit, MAX_RETRY_LIMIT) if isinstance(limit := result.value.get("limit"), int) else MAX_RETRIES


@asynccontextmanager
async def showing_history(hooks: Hooks, agent: str, recorder: Recorder) -> AsyncIterator[None]:
    """Show plugins the history before and after the engine decides whether to compact it."""
    start, end, conversation = "message_history_processor_start", "message_history_processor_end", recorder.conversation
    if not (hooks.has(start) or hooks.has(end)):  # listing the messages would make each step slower than the last
        yield
        return
    before = conversation.messages
    incoming = list(conversation.exchanges[-1].messages) if before else []
    await hooks.fire(start, agent, recorder.session, before[: len(before) - len(incoming)], incoming)
    yield
    after = conversation.messages
    await hooks.fire(end, agent, recorder.session, after, len(incoming), len({*before} - {*after}))


async def compaction_starting(hooks: Hooks, agent: str, strategy: str, conversation: Conversation) -> None:
    await hooks.fire("pre_compact", agent, strategy, len(conversation.messages), conversation.tokens)
