"""The decoding loop of the in-process backends, and the drafters for speculative decoding."""

import dataclasses
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import CheckpointFile, Prefill
from glasshound.core.messages import Json
from glasshound.core.settings import Settings
from glasshound.models.base import ContextOverflowError
from glasshound.models.local.backends.base import MIN_ROOM, BackendOutput, Drafts, Expanded, GenerateRequest, Scored
from glasshound.models.local.families.base import Drafter
from glasshound.models.local.menu import drafter_of
from glasshound.models.local.sampling import Logits, Sample, Sampler
from glasshound.models.local.tokenizer import Vocabulary
from glasshound.models.local.worker import InferenceJob

MIN_MATCH = 3  # tokens; after a shorter match, a guess is wrong so often that checking it costs more than it saves
SCORE_ROWS = 32  # logits per scoring pass; each is as wide as the vocabulary, and llama.cpp has room for 65


def decode(
    model: "InProcess", logits: Logits, request: GenerateRequest, drafter: Drafter | None, job: InferenceJob
) -> Iterator[Sample | Drafts]:
    """Generate tokens, starting from the logits that the prompt gave.

    Each token is drawn from the model's own logits, and a guess counts only if it is the one drawn. So a drafter
    changes how many passes the output takes, and never the output or its distribution.
    """
    sampler = Sampler(request.sampling, request.grammar, request.drawn)
    ids, end = list(request.ids), len(request.ids) + request.limit
    rows, guesses = logits[None], list[int]()
    drafted = kept = 0
    while True:
        for row, guess in zip(rows, [*guesses, None], strict=True):
            sample = sampler.choose(row)
            ids.append(sample.id)
            finished = sample.id in request.stops or len(ids) == end
            kept += sample.id == guess
            yield sample if guess is None else dataclasses.replace(sample, guess=guess)
            if finished or sample.id != guess:
                break
            guesses.pop(0)
        model.take_back(len(guesses))
        if finished:
            break
        limit = min(request.settings.draft_tokens or drafter.length, end - len(ids) - 1) if drafter else 0
        guesses = list(drafter.guess(ids, limit, job)) if drafter and limit else []
        drafted += len(guesses)
        rows = model.feed([sample.id, *guesses], job)
    if drafter:
        yield Drafts(drafted, kept)


class InProcess(ABC):
    """Base class of the backends that hold their weights in this process."""

    name: str
    source: str  # as the user named it
    window: int
    vocabulary: Vocabulary
    architecture: Json
    files: tuple[CheckpointFile, ...]
    _drafting: tuple[tuple[object, ...], Drafter | None] = ((), None)

    @abstractmethod
    def prefill(self, prompt: Sequence[int], job: InferenceJob) -> tuple[int, Logits]:
        """Compute what the cache lacks. Return how many tokens were cached, and the next token's logits."""

    @abstractmethod
    def feed(self, ids: Sequence[int], job: InferenceJob) -> Logits:
        """Append these tokens in one pass. Row n of the result holds the logits after `ids[n]`."""

    @abstractmethod
    def take_back(self, count: int) -> None:
        """Forget the last tokens of the last pass, but never all of them."""

    @abstractmethod
    def open_draft_model(self, source: str, settings: Settings, job: InferenceJob) -> "InProcess": ...

    def open_mtp(self, source: str | None, settings: Settings, job: InferenceJob) -> Drafter:
        raise GlasshoundError("local.no_mtp", source=self.source, backend=self.name)

    def expand(self, request: GenerateRequest, job: InferenceJob) -> Sequence[int]:
        """Expand each media placeholder to its run of tokens. `prefill` is called next."""
        return request.ids

    def generate(self, request: GenerateRequest, job: InferenceJob) -> Iterator[BackendOutput]:
        drafter = self._drafter(request.settings, job)
        ids = self.expand(request, job)
        if (room := self.window - len(ids)) < min(request.limit, MIN_ROOM):
            raise ContextOverflowError("local.window_full", window=self.window)
        request = dataclasses.replace(request, ids=ids, limit=min(request.limit, room))
        yield Expanded(request.ids)
        started = time.perf_counter()
        cached, logits = self.prefill(request.ids, job)
        yield Prefill(len(request.ids) - cached, cached, time.perf_counter() - started)
        yield from decode(self, logits, request, drafter, job)

    def score(self, request: GenerateRequest, ids: Sequence[int], job: InferenceJob) -> Scored:
        prompt = self.expand(request, job)
        if len(prompt) + len(ids) > self.window:
            raise ContextOverflowError("local.window_full", window=self.window)
        cached, logits = self.prefill(prompt, job)
        scores = [_log_probability(ids[0], logits)]
        for start in range(1, len(ids), SCORE_ROWS):
            job.check()
            wanted = ids[start : start + SCORE_ROWS]
            scores += map(_log_probability, wanted, self.feed(ids[start - 1 : start - 1 + len(wanted)], job))
            self.take_back(0)  # a recurrent cache must be told how many of a pass's tokens to keep
        return Scored(scores, len(prompt), cached)

    def describe(self, settings: Settings, job: InferenceJob) -> tuple[Json, tuple[CheckpointFile, ...]]:
        drafter = self._drafter(settings, job)
        drafter_files = (replace(file, drafter=True) for file in (drafter.files if drafter else ()))
        return self.architecture, (*self.files, *drafter_files)

    def close(self) -> None:
        self._drafting = ((), None)

    def _drafter(self, settings: Settings, job: InferenceJob) -> Drafter | None:
        key = (settings.speculation, settings.draft_model)
        if key != self._drafting[0]:
            self._drafting = ((), None)  # free its memory for the next one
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


class Lookup(Drafter):
    """Finds the last tokens earlier in the text, and guesses what followed them there. Edits repeat their files."""

    length = 32

    def guess(self, ids: Sequence[int], limit: int, job: InferenceJob) -> Sequence[int]:
        text = np.asarray(ids)
        ends, matched = np.arange(1, len(text)), 0  # the positions just after each match
        while matched < max(limit, MIN_MATCH):
            longer = ends[ends > matched]
            longer = longer[text[longer - matched - 1] == text[-matched - 1]] if longer.size else longer
            if not longer.size:
                break
            ends, matched = longer, matched + 1
        # The longer a copy has lasted, the longer it is likely to last.
        return ids[ends[-1] : ends[-1] + min(matched, limit)] if matched >= MIN_MATCH else ()


class DraftModel(Drafter):
    """A small model with the same vocabulary, which generates ahead greedily."""

    def __init__(self, model: InProcess) -> None:
        self._model, self.files = model, model.files

    def guess(self, ids: Sequence[int], limit: int, job: InferenceJob) -> Sequence[int]:
        model = self._model
        if len(ids) + limit > model.window:
            return ()
        # A model may have more logits than its vocabulary has tokens.
        guesses = [int(model.prefill(ids, job)[1][: model.vocabulary.size].argmax())]
        while len(guesses) < limit:
            guesses.append(int(model.feed(guesses[-1:], job)[0, : model.vocabulary.size].argmax()))
            model.take_back(0)
        return guesses


def _log_probability(id: int, logits: Logits) -> float:
    shifted = logits.astype(np.float64) - logits.max()
    return float(shifted[id] - np.log(np.exp(shifted).sum()))
