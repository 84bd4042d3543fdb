"""Which passes a prompt needs, given what a cache holds."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Protocol

from glasshound.models.local.worker import InferenceJob

OPENING = 8  # at most this many tokens end a prompt to open a thought, and the next turn drops them


class Memory(Protocol):
    ids: list[int]
    recurrent: bool

    def keep_start_of(self, prompt: Sequence[int]) -> None: ...

    def save(self) -> None: ...


def passes(
    memory: Memory, prompt: Sequence[int], chunk: int, job: InferenceJob, edge: Callable[[int], int] = int
) -> Iterator[range]:
    """The places of each pass, which is to be run before the next is asked for.

    `edge` moves a place back to one where a pass may begin.
    """
    held = len(memory.ids)
    memory.keep_start_of(prompt[:-1])  # the last token is always computed, for its logits
    cached, end = len(memory.ids), len(prompt)
    # A prompt that does more than extend the last one begins a turn, and the next turn will part from it here.
    save_at = edge(max(end - OPENING, cached)) if memory.recurrent and not 0 < cached == held else None
    for start, stop in pairwise(sorted({*map(edge, range(cached, end, chunk)), save_at or cached, end})):
        if end - cached > chunk:
            job.progress("prefill", start - cached, end - cached)
        if start == save_at:
            memory.save()
        yield range(start, stop)


def common_length(old: Sequence[int], new: Sequence[int]) -> int:
    differences = (place for place, (one, other) in enumerate(zip(old, new, strict=False)) if one != other)
    return next(differences, min(len(old), len(new)))
