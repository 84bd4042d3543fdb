"""Samples one token from logits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from glasshound.core.messages import Sampling
from glasshound.models.local.grammar import Grammar

Logits = NDArray[np.floating]
TOP = 5


@dataclass(frozen=True)
class Sample:
    """A chosen token. Probabilities are raw: before temperature, top-k and top-p. None means not measured."""

    id: int
    probability: float | None = None
    rank: int | None = None
    top: tuple[tuple[int, float], ...] = ()
    cut: frozenset[int] = frozenset()  # the ids in `top` that top-k or top-p excluded
    forced: bool = False  # the grammar rejected the first draw
    guess: int | None = None  # what a drafter guessed for this position
    copied: bool = False  # from the step that was forked
    given: bool = False  # by the user


class Sampler:
    """A temperature of 0 or None is greedy. A top-k of 0 or None keeps every token."""

    def __init__(self, sampling: Sampling, grammar: Grammar | None = None, drawn: int = 0) -> None:
        self._sampling, self._grammar = sampling, grammar
        self._random = np.random.default_rng(sampling.seed)
        self._random.random(drawn)

    def choose(self, logits: Logits) -> Sample:
        id, pool = self._draw(logits)
        if forced := bool(self._grammar and not self._grammar.take(id)):
            assert self._grammar
            id, _ = self._draw(np.where(self._grammar.allowed(len(logits)), logits, -np.inf))
            self._grammar.take(id)
        raw = _softmax(logits)
        top = tuple((int(other), float(raw[other])) for other in _likeliest(logits, TOP))
        rank = 1 + int(np.count_nonzero(logits > logits[id]))
        return Sample(id, float(raw[id]), rank, top, frozenset(other for other, _ in top[pool:]), forced)

    def _draw(self, logits: Logits) -> tuple[int, int]:
        """Return a token, and how many candidates top-k and top-p left."""
        temperature, top_p = self._sampling.temperature, self._sampling.top_p or 1.0
        if not temperature:
            return int(logits.argmax()), len(logits)
        ids = _likeliest(logits, self._sampling.top_k or len(logits))
        mass = _softmax(logits[ids], temperature).cumsum()
        if top_p < 1:
            mass = mass[: mass.searchsorted(top_p) + 1]  # the fewest tokens that reach top_p
        return int(ids[mass.searchsorted(self._random.random() * mass[-1])]), len(mass)


def _softmax(logits: Logits, temperature: float = 1.0) -> Logits:
    weights: Logits = np.exp((logits - logits.max()).astype(np.float64) / temperature)
    weights /= weights.sum()
    return weights


def _likeliest(logits: Logits, count: int) -> NDArray[np.intp]:
    """Return ids, likeliest first. Ties go to the lowest id, as with argmax."""
    floor = np.partition(logits, -count)[-count] if count < len(logits) else -np.inf
    ids = np.flatnonzero(logits >= floor)
    return ids[np.argsort(-logits[ids], kind="stable")][:count]
