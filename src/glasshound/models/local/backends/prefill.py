"""Splits a prompt into forward passes, skipping what the KV cache holds."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Protocol

from glasshound.models.local.worker import InferenceJob

MAX_THINKING_PREFIX = 8  # tokens at a prompt's end that open the thinking, and that the next turn drops


class KvCache(Protocol):
    ids: list[int]
    recurrent: bool

    def keep_start_of(self, prompt: Sequence[int]) -> None:
        """Roll back to a prefix of this prompt."""

    def save(self) -> None:
        """Copy the recurrent state, which can only be rolled back to a copy or to the start."""


def passes(
    cache: KvCache, prompt: Sequence[int], chunk: int, job: InferenceJob, edge: Callable[[int], int] = int
) -> Iterator[range]:
    """Yield the positions of each pass. Run each pass before taking the next.

    `edge` moves a position back to one where a pass may begin.
    """
    held = len(cache.ids)
    cache.keep_start_of(prompt[:-1])  # the last token is always computed, for its logits
    cached, end = len(cache.ids), len(prompt)
    # A prompt that does more than extend the last one begins a turn, and the next turn will diverge from it here.
    save_at = edge(max(end - MAX_THINKING_PREFIX, cached)) if cache.recurrent and not 0 < cached == held else None
    for start, stop in pairwise(sorted({*map(edge, range(cached, end, chunk)), save_at or cached, end})):
        if end - cached > chunk:
            job.progress("prefill", start - cached, end - cached)
        if start == save_at:
            cache.save()
        yield range(start, stop)


def common_length(old: Sequence[int], new: Sequence[int]) -> int:
    differences = (index for index, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differences, min(len(old), len(new)))
