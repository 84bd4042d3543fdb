"""Several models that take turns, to spread their rate limits."""

import asyncio
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from glasshound.core.events import Delta, Event, Notice
from glasshound.core.messages import MediaKind
from glasshound.models.base import Model, ModelRequest, Pricing, Publish, RateLimited, RetryableError
from glasshound.models.profile import Profile


class RoundRobin:
    def __init__(self, members: Sequence[tuple[str, Model]], rotate_every: int) -> None:
        self.members = members
        self._names = [name for name, _ in members]
        self._models = [model for _, model in members]
        self._rotate_every = rotate_every
        self._current = self._served = 0  # whose turn it is, and how many requests it has had
        self._limited_until = [0.0] * len(members)

    @property
    def window(self) -> int:
        return min(model.window for model in self._models)

    @property
    def window_is_assumed(self) -> bool:
        return all(model.window_is_assumed for model in self._models if model.window == self.window)

    @property
    def pricing(self) -> Pricing:
        kinds = {model.pricing for model in self._models}
        return "unknown" if "unknown" in kinds else "free" if "free" in kinds else "priced"

    @property
    def profile(self) -> Profile:
        profiles = [model.profile for model in self._models]
        return Profile(
            lean=any(one.lean for one in profiles),
            patches=all(one.patches for one in profiles),
            price_tier=min((one.price_tier for one in profiles if one.price_tier), default=None),
        )

    @property
    def input_modalities(self) -> frozenset[MediaKind]:
        return frozenset.intersection(*(model.input_modalities for model in self._models))

    @property
    def max_audio_seconds(self) -> float:
        return min(model.max_audio_seconds for model in self._models)

    def preload(self) -> None:
        for model in self._models:
            model.preload()

    async def prepare(self, publish: Publish) -> None:
        await asyncio.gather(*(model.prepare(publish) for model in self._models))

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        order = self._order()
        for index in order:
            self._current, self._served = index, self._served + 1 if index == self._current else 1
            if self._served == self._rotate_every:
                self._move_past(index)
            streamed = False
            try:
                async with aclosing(self._models[index].stream(request)) as events:
                    async for event in events:
                        streamed = streamed or isinstance(event, Delta)
                        yield event
                return
            except RateLimited as limit:
                self._limited_until[index] = time.monotonic() + (limit.after or 0)
                self._move_past(index)
                if index == order[-1]:
                    wait = min(self._limited_until) - time.monotonic()
                    after = wait if wait > 0 else None
                    raise RateLimited("models.all_limited", after=after, names=", ".join(self._names)) from limit
                if streamed:  # only a retry tells the front ends to discard what was streamed
                    raise RetryableError(limit.code, after=0, **limit.data) from limit
                yield Notice("models.passed_over", {"name": self._names[index]})

    async def close(self) -> None:
        for model in self._models:
            await model.close()

    def _order(self) -> list[int]:
        """Return the members to try, from the current one on, skipping rate-limited ones. Never empty."""
        indexes = [(self._current + n) % len(self._models) for n in range(len(self._models))]
        free = [index for index in indexes if self._limited_until[index] <= time.monotonic()]
        return free or [min(indexes, key=self._limited_until.__getitem__)]

    def _move_past(self, index: int) -> None:
        self._current, self._served = (index + 1) % len(self._models), 0
