"""Harnesses, which run a turn's steps, and what happens around the steps whichever harness runs them."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import StopReason
from glasshound.engine.plugin_hooks import turn as turn_hooks
from glasshound.engine.plugin_hooks.prompt import submit_prompt
from glasshound.engine.turn import Steps, Turn
from glasshound.journal.store import SessionInfo
from glasshound.models.base import Model

HARNESSES = ("native", "pi")


@dataclass(frozen=True)
class Harness:
    run: Steps
    prepare: Callable[[Turn, str], Awaitable[None]] | None = None  # runs once a turn, given the prompt
    open_model: Callable[[str, Callable[[], Model]], Model] = lambda name, open_from_catalog: open_from_catalog()


def get_harness(name: str) -> Harness:
    if name == "native":
        from glasshound.engine import loop

        return Harness(loop.run, loop.prepare)
    if name == "pi":
        from glasshound.engine.pi import harness, providers

        return Harness(harness.run, open_model=providers.open_model)
    raise GlasshoundError("turn.no_harness", name=name[:50], known=", ".join(HARNESSES))


def choose_harness(requested: str | None, past: SessionInfo | None) -> str:
    """Unless another is requested, a resumed session keeps the harness that it last used."""
    return requested or (past.harness if past and past.harness in HARNESSES else "native")


def resumable(past: SessionInfo | None) -> SessionInfo | None:
    """Return the session if its agent and model can be used again. A watched program's are not Glasshound's."""
    return None if past and past.harness == "watch" else past


async def run_harness(turn: Turn) -> StopReason:
    reason: StopReason = "error"
    failure: Exception | None = None
    await turn_hooks.run_started(turn)
    try:
        await turn.prepare_model()
        prompt = turn.start.prompt
        if turn.parent is None and turn.has_new_prompt:
            prompt = await submit_prompt(turn.hooks, turn.start, turn.recorder.publish)
        if turn.invocation:
            from glasshound.engine.skill_use import expand_prompt
            from glasshound.engine.tool_calls import ToolExecutor

            prompt = await expand_prompt(turn, turn.invocation, prompt, ToolExecutor(turn).run_embedded)
        elif turn.fork:
            from glasshound.engine.skill_use import restore_restrictions

            restore_restrictions(turn)
        harness = get_harness(turn.start.harness)
        if harness.prepare:
            await harness.prepare(turn, prompt)
        steps = harness.run
        if (schema := turn.constraints.output_schema) is not None:
            from glasshound.engine.output_schema import OutputSchema

            steps = partial(OutputSchema(schema).enforce, steps)
        reason = await turn_hooks.run_with_retries(turn, steps)
    except asyncio.CancelledError:
        reason = "user_stopped"
        for callback in turn.tool_context.state.on_stop if turn.parent is None else ():
            await callback()
        await turn_hooks.run_cancelled(turn)
        raise
    except Exception as error:
        failure = error
        raise
    finally:
        await turn_hooks.run_ended(turn, reason, failure)
    return reason
