"""A proxy between an agent and its model, so that every agent's steps and tokens are counted and limited alike.

It holds the model's key. The agent has only a made-up one.
"""

import asyncio
import json
import time
from dataclasses import dataclass, field

from starlette.responses import JSONResponse

from glasshound.core.errors import GlasshoundError
from glasshound.insight.watch.proxy import Proxy
from glasshound.insight.watch.responses import ASSEMBLERS, deltas_of
from glasshound.models.hosted.errors import ProviderError, classify_error


@dataclass
class Tally:
    steps: int = 0
    input: int = 0
    output: int = 0
    failure: str = ""  # why the last request got no answer, or an answer without a count of tokens
    last_request: dict = field(default_factory=dict)
    last_answer: dict = field(default_factory=dict)


class Meter:
    """Serves one attempt at one task, under /model."""

    def __init__(self, endpoint, secrets, most_steps):
        self.tally, self.spent = Tally(), asyncio.Event()
        self._secrets, self._most_steps, self._counting = secrets, most_steps, asyncio.Lock()
        self._proxy = Proxy({"model": endpoint}, True, secrets, "en", self._count)
        self._last_heard = time.monotonic()

    @property
    def idle_seconds(self):
        """How long the agent has gone without asking the model for anything."""
        return 0 if self._counting.locked() else time.monotonic() - self._last_heard

    async def __call__(self, scope, receive, send):
        async with self._counting:  # the next request can come before the last answer is counted
            if self.tally.steps >= self._most_steps:
                self.spent.set()
        app = JSONResponse({"error": {"message": "No steps are left."}}, 403) if self.spent.is_set() else self._proxy
        await app(scope, receive, send)

    async def close(self):
        await self._proxy.close()

    async def _count(self, call):
        async with self._counting:
            self.tally.last_request = json.loads(call.body)
            try:
                answer = await _answer_to(call)
            except ProviderError as error:
                self.tally.failure = classify_error(error, call.endpoint.display_url, self._secrets).worded("en")
            except GlasshoundError as error:
                self.tally.failure = error.worded("en")
            else:
                self._add(answer)
            self._last_heard = time.monotonic()

    def _add(self, answer):
        tally = self.tally
        tally.steps += 1
        tally.last_answer = {"reply": answer.reply, "calls": [[call.name, call.arguments] for call in answer.calls]}
        tally.failure = "" if answer.usage else "The model's server does not count tokens."
        if answer.usage:
            tally.input += answer.usage.input_tokens
            tally.output += answer.usage.output_tokens


async def _answer_to(call):
    assembler = ASSEMBLERS[call.protocol]()
    async for _ in deltas_of(call, assembler):
        pass
    return assembler.whole()
