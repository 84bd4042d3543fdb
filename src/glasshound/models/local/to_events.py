"""From what a backend gives in one step to events."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from glasshound.core.events import Candidate, Channel, Context, Event, Guess, ModelEnd, Notice, Prefill, Token, Usage
from glasshound.models.local.backends.base import Cached, Drafts, Expanded, GenerateRequest, Output
from glasshound.models.local.families.base import Parser
from glasshound.models.local.sampling import Sample
from glasshound.models.local.tokenizer import Detokenizer, Vocabulary


class Reading:
    def __init__(
        self,
        vocabulary: Vocabulary,
        parser: Parser,
        ask: GenerateRequest,
        context: Callable[[Sequence[int]], Context],
        author: str,
    ) -> None:
        self._vocabulary, self._parser, self._ask, self._author = vocabulary, parser, ask, author
        self._context = context
        self._special = frozenset(vocabulary.controls.values())
        self._speller = Detokenizer(vocabulary)
        self._waiting: deque[tuple[Sample, str]] = deque()  # tokens that may be the start of a tag

    def events(self, outputs: Iterable[Output]) -> Iterator[Event]:
        started, first_output = time.perf_counter(), None
        read, cached, drafts, ids = 0, None, None, list[int]()
        for output in outputs:
            match output:
                case Expanded():
                    read = len(output.ids)
                    yield self._context(output.ids)
                case Prefill():
                    cached = output.cached
                    yield output
                case Cached():
                    cached = output.tokens
                case Notice():
                    yield output
                case Sample():
                    first_output = first_output or time.perf_counter() - started
                    ids.append(output.id)
                    yield from self._tokens(output)
                case Drafts():
                    drafts = output
        yield from map(self._token, self._parser.flush())

        ended = bool(ids) and ids[-1] in self._ask.stops
        usage = Usage(read, len(ids), cache_read_tokens=cached and min(cached, read))  # a fork's cache holds output too
        end = ModelEnd("stop" if ended else "length", time.perf_counter() - started, first_output, usage)
        yield _with_drafts(end, drafts) if drafts else end
        echo = {"ids": ids[:-1] if ended else ids}
        yield replace(self._parser.result(cut=not ended), author=self._author, echo=echo)

    def _tokens(self, choice: Sample) -> Iterator[Token]:
        special = choice.id in self._special
        text = self._vocabulary.decode([choice.id]) if special else self._speller.spell(choice.id)
        self._waiting.append((choice, text))
        return map(self._token, self._parser.feed(text, special))

    def _token(self, channel: Channel) -> Token:
        (choice, text), decode = self._waiting.popleft(), self._vocabulary.decode
        top = tuple(Candidate(id, decode([id]), probability, id in choice.cut) for id, probability in choice.top)
        guess = None if choice.guess is None else Guess(choice.guess, decode([choice.guess]), choice.guess == choice.id)
        special = choice.id in self._special
        figures = (choice.probability, choice.rank, top)
        return Token(choice.id, text, channel, *figures, special, choice.forced, guess, choice.copied, choice.given)


def _with_drafts(end: ModelEnd, drafts: Drafts) -> ModelEnd:
    places = {"kept_at": drafts.kept_at, "turned_down_at": drafts.turned_down_at}
    return replace(end, drafted=drafts.drafted, drafts_kept=drafts.kept, **places)
