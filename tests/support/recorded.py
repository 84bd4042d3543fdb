"""Sessions written straight into the journal, for what a model would take too long to give."""

import asyncio
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from glasshound.core import events
from glasshound.core.messages import ToolCallRequest
from glasshound.core.secrets import Secrets
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal


def record(folder: Path, happenings: Iterable[events.Event | float]) -> str:
    """Gives the session's id. A number among the events is a pause."""

    async def write() -> str:
        with Journal() as journal, closing(Recorder(journal, journal.create(folder), Secrets())) as recorder:
            for one in happenings:
                recorder.publish(one) if isinstance(one, events.Event) else await asyncio.sleep(one)
            return recorder.session

    with ThreadPoolExecutor(1) as thread:  # Playwright keeps a loop running in the caller's
        return thread.submit(asyncio.run, write()).result()


def run_start(folder: Path, prompt: str = "Count.") -> events.RunStart:
    return events.RunStart("native", "mini", "scripted", prompt, "en", str(folder), "yes")


def word_token(number: int) -> events.Token:
    text, probability = f" w{number}" + "\n" * (number % 15 == 14), (number * 37 % 100 + 1) / 101
    top = tuple(events.Candidate(number + rank, text, probability / 2**rank) for rank in range(5))
    return events.Token(number, text, "reply", probability, 1, top)


def long_turn(folder: Path, steps: int, tokens: int) -> Iterator[events.Event]:
    """Each step writes so many tokens, and each but the last makes a call."""
    yield run_start(folder)
    for step in range(1, steps + 1):
        calls = (ToolCallRequest(f"call-{step}", "calculator", {"expression": f"{step}*2"}),) * (step < steps)
        yield from (events.StepStart(), events.Context(f"Prompt {step}", 10 * step, 0), events.Prefill(10, 0, 0.1))
        yield from map(word_token, range(tokens))
        yield events.ModelEnd("stop", 1.0, 0.1, events.Usage(10 * step, tokens))
        yield events.Parsed("", f"Step {step} is done.", calls)
        for call in calls:
            yield events.ToolCall(call.id, call.name, call.arguments)
            yield events.ToolResult(call.id, call.name, "ok", str(step * 2), 0.001)
    yield events.RunEnd("no_tool_call", f"Step {steps} is done.")
