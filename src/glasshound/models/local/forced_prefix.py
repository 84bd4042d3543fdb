"""A step that begins with tokens already chosen: those that a fork keeps, and then the user's."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Token
from glasshound.core.messages import ForcedPrefix
from glasshound.models.local.backends.base import Drafts, Expanded, GenerateRequest, Output
from glasshound.models.local.families.base import Parser
from glasshound.models.local.grammar import Grammar
from glasshound.models.local.sampling import Sample
from glasshound.models.local.tokenizer import Detokenizer, Vocabulary


def choices_of(opening: ForcedPrefix, vocabulary: Vocabulary, stops: frozenset[int]) -> list[Sample]:
    """Figures are those that were measured at the time, and only if it was on this model."""
    speller = Detokenizer(vocabulary)
    if any(not 0 <= kept.id < vocabulary.size or speller.spell(kept.id) != kept.text for kept in opening.kept):
        raise GlasshoundError("fork.other_vocabulary")
    kept = [_as_recorded(token, token.id, opening.measured) for token in opening.kept]
    kept = [replace(c, forced=t.forced, given=t.given, copied=True) for c, t in zip(kept, opening.kept, strict=True)]
    ids = _given(opening, vocabulary)
    ids = ids[: next((place + 1 for place, id in enumerate(ids) if id in stops), None)]
    given = [_as_recorded(opening.replaced, id, opening.measured and not place) for place, id in enumerate(ids)]
    return [*kept, *(replace(choice, given=True) for choice in given)]


def _given(opening: ForcedPrefix, vocabulary: Vocabulary) -> list[int]:
    if opening.id is not None:
        return [opening.id]
    # Tokenising a candidate's text again could give other ids.
    known = [opening.replaced.id, *(candidate.id for candidate in opening.replaced.top), *vocabulary.controls.values()]
    same = [id for id in known if id < vocabulary.size and vocabulary.decode([id]) == opening.text]
    return same[:1] or [id for id, _ in vocabulary.encode(opening.text)]


def _as_recorded(token: Token, id: int, measured: bool) -> Sample:
    """The choice of `id` in this token's place."""
    if not measured:
        return Sample(id)
    top = tuple((candidate.id, candidate.probability) for candidate in token.top)
    figures = {other: (probability, rank) for rank, (other, probability) in enumerate(top, 1)}
    probability, rank = (token.probability, token.rank) if id == token.id else figures.get(id, (None, None))
    return Sample(id, probability, rank, top, frozenset(candidate.id for candidate in token.top if candidate.cut))


def continued(
    begun: Sequence[Sample], ask: GenerateRequest, answer: Callable[[GenerateRequest], Iterator[Output]]
) -> Iterator[Output]:
    """To the backend these tokens are the end of the prompt, so it finds in its cache those that it has written."""
    ids, count = [choice.id for choice in begun], len(begun)
    over = ids[-1] in ask.stops or count >= ask.limit
    grammar = ask.grammar if ask.grammar and all(map(ask.grammar.take, ids)) else None  # the user may break a call
    drawn = count + sum(choice.forced for choice in begun)
    rest = replace(ask, ids=[*ask.ids, *ids], limit=max(ask.limit - count, 1), grammar=grammar, drawn=drawn)
    for output in answer(rest):
        match output:
            case Expanded():
                yield Expanded(output.ids[:-count])
            case Sample():
                yield from begun
                begun = ()
                if not over:
                    yield output
            case Drafts(kept_at=kept, turned_down_at=lost):
                kept, lost = (tuple(place + count for place in places) for places in (kept, lost))
                yield replace(output, kept_at=kept, turned_down_at=lost)
            case _:
                yield output
        if over and not begun:
            return


# MERGED: For a request that must be answered with a call.


class ForcedCall(Grammar):
    """The output begins with `opening`: at once, or after the control token that closes the prompt's thought."""

    def __init__(
        self,
        rules: Callable[[], str],
        parser: Parser,
        vocabulary: Vocabulary,
        stops: frozenset[int],
        opening: str,
        after: str | None,
    ) -> None:
        super().__init__(rules, parser, vocabulary, stops)
        controls = vocabulary.controls
        self._opening = [controls[opening]] if opening in controls else [id for id, _ in vocabulary.encode(opening)]
        self._due = deque(self._opening)
        self._after = controls[after] if after else None

    def take(self, id: int) -> bool:
        if id == self._after:
            self._after = None
        elif self._after is None and self._due:
            if id != self._due[0]:
                return False
            self._due.popleft()
            if not (self._due or self._matcher):  # the parser would wait to see whether the tag is only mentioned
                self._match(self._opening)
                return True
        return super().take(id)

    def allowed(self, size: int) -> NDArray[np.bool_]:
        if self._after is None and self._due:
            return np.isin(np.arange(size), self._due[0])
        return super().allowed(size)
