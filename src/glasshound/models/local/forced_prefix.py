"""Forces the start of a step's output: with a fork's tokens, or with the tag that opens a tool call."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Token
from glasshound.core.messages import ToolSpec
from glasshound.models.base import ForcedPrefix
from glasshound.models.local.backends.base import BackendOutput, Drafts, Expanded, GenerateRequest
from glasshound.models.local.families.base import Family
from glasshound.models.local.grammar import Grammar
from glasshound.models.local.sampling import Sample
from glasshound.models.local.tokenizer import Detokenizer, Vocabulary


def samples_of(prefix: ForcedPrefix, vocabulary: Vocabulary, stops: frozenset[int]) -> list[Sample]:
    """Return the tokens that a fork copies, then the user's. Recorded probabilities are reused on the same model."""
    detokenizer = Detokenizer(vocabulary)
    samples = []
    for token in prefix.kept:
        if not 0 <= token.id < vocabulary.size or detokenizer.add(token.id) != token.text:
            raise GlasshoundError("fork.other_vocabulary")
        sample = _as_recorded(token, token.id, prefix.measured)
        samples.append(replace(sample, forced=token.forced, given=token.given, copied=True))
    for index, id in enumerate(_given(prefix, vocabulary)):
        samples.append(replace(_as_recorded(prefix.replaced, id, prefix.measured and not index), given=True))
        if id in stops:
            break
    return samples


def _given(prefix: ForcedPrefix, vocabulary: Vocabulary) -> list[int]:
    if prefix.id is not None:
        return [prefix.id]
    # Tokenising a candidate's text again could give other ids.
    known = [prefix.replaced.id, *(candidate.id for candidate in prefix.replaced.top), *vocabulary.controls.values()]
    same = [id for id in known if id < vocabulary.size and vocabulary.decode([id]) == prefix.text]
    return same[:1] or [id for id, _ in vocabulary.encode(prefix.text)]


def _as_recorded(token: Token, id: int, measured: bool) -> Sample:
    """Return a sample of `id` at this token's position."""
    if not measured:
        return Sample(id)
    top = tuple((candidate.id, candidate.probability) for candidate in token.top)
    ranked = {other: (probability, rank) for rank, (other, probability) in enumerate(top, 1)}
    probability, rank = (token.probability, token.rank) if id == token.id else ranked.get(id, (None, None))
    return Sample(id, probability, rank, top, frozenset(candidate.id for candidate in token.top if candidate.cut))


def generate_after(
    prefix: Sequence[Sample], request: GenerateRequest, generate: Callable[[GenerateRequest], Iterator[BackendOutput]]
) -> Iterator[BackendOutput]:
    """Generate after the prefix. The backend gets it as the end of the prompt, so its cache still hits."""
    ids, count = [sample.id for sample in prefix], len(prefix)
    finished = ids[-1] in request.stops or count >= request.limit
    # The user's tokens may break a call, and then the rest is unconstrained.
    grammar = request.grammar if request.grammar and all(map(request.grammar.take, ids)) else None
    drawn = count + sum(sample.forced for sample in prefix)
    rest = replace(request, ids=[*request.ids, *ids], limit=max(request.limit - count, 1), grammar=grammar, drawn=drawn)
    for output in generate(rest):
        match output:
            case Expanded():
                yield Expanded(output.ids[:-count])
            case Sample():
                yield from prefix
                prefix = ()
                if not finished:
                    yield output
            case Drafts(kept_at=kept, turned_down_at=rejected):
                kept, rejected = (tuple(index + count for index in indexes) for indexes in (kept, rejected))
                yield replace(output, kept_at=kept, turned_down_at=rejected)
            case _:
                yield output
        if finished and not prefix:
            return


class ForcedCall(Grammar):
    """Makes the output begin with the family's call tag: at once, or after the token that ends the thinking."""

    def __init__(self, family: Family, tools: Sequence[ToolSpec], vocabulary: Vocabulary, in_thought: bool) -> None:
        super().__init__(family, tools, vocabulary, in_thought)
        controls, tag = vocabulary.controls, family.call_tag
        self._tag = [controls[tag]] if tag in controls else [id for id, _ in vocabulary.encode(tag)]
        self._pending = deque(self._tag)
        self._after = controls[family.thinking_tags[1]] if in_thought else None

    def take(self, id: int) -> bool:
        if id == self._after:
            self._after = None
        elif self._after is None and self._pending:
            if id != self._pending[0]:
                return False
            self._pending.popleft()
            if not (self._pending or self._matcher):  # the parser would wait to see if the tag is only mentioned
                self._match(self._tag)
                return True
        return super().take(id)

    def allowed(self, size: int) -> NDArray[np.bool_]:
        if self._after is None and self._pending:
            return np.isin(np.arange(size), self._pending[0])
        return super().allowed(size)
