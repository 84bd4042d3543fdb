"""The one decoding loop of the backends that run in this process: draft, check, and keep what the model agrees with."""

import dataclasses
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np
from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import CheckpointFile, Prefill
from glasshound.core.messages import Json
from glasshound.core.settings import Settings
from glasshound.models.base import ContextOverflowError
from glasshound.models.local.backends.base import LEAST_ROOM, Drafts, Expanded, GenerateRequest, Output, Scored
from glasshound.models.local.menu import drafter_of
from glasshound.models.local.sampling import Logits, Sample, Sampler
from glasshound.models.local.tokenizer import Vocabulary
from glasshound.models.local.worker import InferenceJob


class Weights(Protocol):
    """A model that has read a prompt. `InProcess` says what these do."""

    def feed(self, ids: Sequence[int], job: InferenceJob) -> Logits: ...

    def take_back(self, count: int) -> None: ...


class Drafter(Protocol):
    files: tuple[CheckpointFile, ...]
    length: int  # of a draft, unless the user has set one

    def guess(self, ids: Sequence[int], most: int, job: InferenceJob) -> Sequence[int]:
        """What may follow. The model has read all of `ids` but the last."""


def decode(
    weights: Weights,
    prompt: Sequence[int],
    logits: Logits,
    ask: GenerateRequest,
    drafter: Drafter | None,
    job: InferenceJob,
) -> Iterator[Sample | Drafts]:
    """`logits` score the token after the prompt.

    Each token is drawn from the model's own scores, and a guess counts only if it is the one drawn. So a drafter
    changes how many passes the output takes, and never the output or its distribution.
    """
    sampler, ids, end = Sampler(ask.sampling, ask.grammar, ask.drawn), list(prompt), len(prompt) + ask.limit
    rows, guesses = logits[None], list[int]()
    drafted = kept = 0
    while True:
        for row, guess in zip(rows, [*guesses, None], strict=True):
            choice = sampler.choose(row)
            ids.append(choice.id)
            over = choice.id in ask.stops or len(ids) == end
            kept += choice.id == guess
            yield choice if guess is None else dataclasses.replace(choice, guess=guess)
            if over or choice.id != guess:
                break
            guesses.pop(0)
        weights.take_back(len(guesses))
        if over:
            break
        most = min(ask.settings.draft_tokens or drafter.length, end - len(ids) - 1) if drafter else 0
        guesses = list(drafter.guess(ids, most, job)) if drafter and most else []
        drafted += len(guesses)
        rows = weights.feed([choice.id, *guesses], job)
    if drafter:
        yield Drafts(drafted, kept)


# MERGED: Cheap ways to guess what a model will write next.


LEAST_MATCH = 3  # tokens; after fewer, a guess is wrong so often that checking it costs more than it saves


class Lookup:
    """An edit repeats its file. Finds where the last tokens stood before, and guesses what followed them there."""

    files: tuple[CheckpointFile, ...] = ()
    length = 32

    def guess(self, ids: Sequence[int], most: int, job: InferenceJob) -> Sequence[int]:
        text = np.asarray(ids)
        ends, matched = np.arange(1, len(text)), 0  # the places just after each run that matches
        while matched < max(most, LEAST_MATCH):
            longer = ends[ends > matched]
            longer = longer[text[longer - matched - 1] == text[-matched - 1]] if longer.size else longer
            if not longer.size:
                break
            ends, matched = longer, matched + 1
        # The longer a copy has lasted, the longer it is likely to last.
        return ids[ends[-1] : ends[-1] + min(matched, most)] if matched >= LEAST_MATCH else ()


class DraftModel:
    """A small model with the same vocabulary writes ahead, greedily."""

    length = 4

    def __init__(self, model: "InProcess") -> None:
        self._model = model
        self.files = model.files

    def guess(self, ids: Sequence[int], most: int, job: InferenceJob) -> Sequence[int]:
        model = self._model
        if len(ids) + most > model.window:
            return ()
        # A model may score more tokens than its vocabulary has.
        guesses = [int(model.prefill(ids, job)[1][: model.vocabulary.size].argmax())]
        while len(guesses) < most:
            guesses.append(int(model.feed(guesses[-1:], job)[0, : model.vocabulary.size].argmax()))
            model.take_back(0)
        return guesses


# MERGED: What the backends that hold their weights in this process share: the decoding loop and its drafters.


class InProcess(ABC):
    name: str
    source: str  # as the user named it
    window: int
    vocabulary: Vocabulary
    architecture: Json
    files: tuple[CheckpointFile, ...]
    _drafting: tuple[tuple[object, ...], Drafter | None] = ((), None)

    @abstractmethod
    def prefill(self, prompt: Sequence[int], job: InferenceJob) -> tuple[int, Logits]:
        """Compute only what the cache lacks. Gives how many tokens it held, and the scores of the next token."""

    @abstractmethod
    def feed(self, ids: Sequence[int], job: InferenceJob) -> Logits:
        """Read these too, in one pass. Row n of the result scores the token after `ids[n]`."""

    @abstractmethod
    def take_back(self, count: int) -> None:
        """Forget the last tokens of the last pass, but never all of them."""

    @abstractmethod
    def open_draft_model(self, source: str, settings: Settings, job: InferenceJob) -> "InProcess": ...

    def open_mtp(self, source: str | None, settings: Settings, job: InferenceJob) -> Drafter:
        raise GlasshoundError("local.no_mtp", source=self.source, backend=self.name)

    def expand(self, ask: GenerateRequest, job: InferenceJob) -> Sequence[int]:
        """The prompt with each placeholder made its run of tokens. `prefill` comes next."""
        return ask.ids

    def generate(self, ask: GenerateRequest, job: InferenceJob) -> Iterator[Output]:
        drafter = self._drafter(ask.settings, job)
        ids = self.expand(ask, job)
        if (room := self.window - len(ids)) < min(ask.limit, LEAST_ROOM):
            raise ContextOverflowError("local.window_full", window=self.window)
        ask = dataclasses.replace(ask, ids=ids, limit=min(ask.limit, room))
        yield Expanded(ask.ids)
        started = time.perf_counter()
        cached, logits = self.prefill(ask.ids, job)
        yield Prefill(len(ask.ids) - cached, cached, time.perf_counter() - started)
        yield from decode(self, ask.ids, logits, ask, drafter, job)

    def score(self, ask: GenerateRequest, ids: Sequence[int], job: InferenceJob) -> Scored:
        prompt = self.expand(ask, job)
        if len(prompt) + len(ids) > self.window:
            raise ContextOverflowError("local.window_full", window=self.window)
        cached, logits = self.prefill(prompt, job)
        return Scored(list(log_probabilities(self, logits, ids, job)), len(prompt), cached)

    def describe(self, settings: Settings, job: InferenceJob) -> tuple[Json, tuple[CheckpointFile, ...]]:
        drafter = self._drafter(settings, job)
        drafter_files = (replace(file, drafter=True) for file in (drafter.files if drafter else ()))
        return self.architecture, (*self.files, *drafter_files)

    def close(self) -> None:
        self._drafting = ((), None)

    def _drafter(self, settings: Settings, job: InferenceJob) -> Drafter | None:
        key = (settings.speculation, settings.draft_model)
        if key != self._drafting[0]:
            self._drafting = ((), None)  # its memory is wanted for the next
            self._drafting = (key, self._open_drafter(settings, job))
        return self._drafting[1]

    def _open_drafter(self, settings: Settings, job: InferenceJob) -> Drafter | None:
        if settings.speculation in ("off", "lookup"):
            return Lookup() if settings.speculation == "lookup" else None
        source = settings.draft_model or drafter_of(self.source, settings.speculation)
        if settings.speculation == "mtp":
            return self.open_mtp(source, settings, job)
        if not source:
            raise GlasshoundError("local.no_drafter", source=self.source)
        small = self.open_draft_model(source, settings, job)
        if not small.vocabulary.agrees_with(self.vocabulary):
            raise GlasshoundError("local.other_vocabulary", source=self.source, drafter=source)
        return DraftModel(small)


ROWS = 32  # in one pass; each is as wide as the vocabulary, and llama.cpp has room for 65


def log_probabilities(weights: Weights, logits: Logits, ids: Sequence[int], job: InferenceJob) -> Iterator[float]:
    """Of each token, given those before it. `logits` score the token after the prompt."""
    yield _of(ids[0], logits)
    for start in range(1, len(ids), ROWS):
        job.check()
        wanted = ids[start : start + ROWS]
        rows = weights.feed(ids[start - 1 : start - 1 + len(wanted)], job)
        weights.take_back(0)  # a recurrent cache waits to hear which of a pass's tokens stay
        yield from map(_of, wanted, rows)


def _of(id: int, logits: Logits) -> float:
    shifted = logits.astype(np.float64) - logits.max()
    return float(shifted[id] - np.log(np.exp(shifted).sum()))
