"""Turns a backend's output for one step into events."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from glasshound.core import events
from glasshound.core.messages import Media
from glasshound.models.local.backends.base import BackendOutput, Cached, Drafts, Expanded
from glasshound.models.local.families.base import Parser
from glasshound.models.local.prompt import MediaSlot
from glasshound.models.local.sampling import Sample
from glasshound.models.local.tokenizer import Detokenizer, Vocabulary

ContextOf = Callable[[Sequence[int]], events.Context]


class EventBuilder:
    def __init__(self, vocabulary: Vocabulary, parser: Parser) -> None:
        self._vocabulary, self._parser = vocabulary, parser
        self._special = frozenset(vocabulary.controls.values())
        self._detokenizer = Detokenizer(vocabulary)
        self._waiting: deque[tuple[Sample, str]] = deque()  # tokens whose channel the parser does not know yet

    def build(
        self, outputs: Iterable[BackendOutput], context: ContextOf, stops: frozenset[int], author: str
    ) -> Iterator[events.Event]:
        started, first_output = time.perf_counter(), None
        read, cached, drafts, ids = 0, None, None, list[int]()
        for output in outputs:
            match output:
                case Expanded():
                    read = len(output.ids)
                    yield context(output.ids)
                case events.Prefill():
                    cached = output.cached
                    yield output
                case Cached():
                    cached = output.tokens
                case events.Notice():
                    yield output
                case Sample():
                    first_output = first_output or time.perf_counter() - started
                    ids.append(output.id)
                    special = output.id in self._special
                    text = self._vocabulary.decode([output.id]) if special else self._detokenizer.add(output.id)
                    self._waiting.append((output, text))
                    yield from map(self._token, self._parser.feed(text, special))
                case Drafts():
                    drafts = output
                case _:
                    assert_never(output)
        yield from map(self._token, self._parser.flush())

        ended = bool(ids) and ids[-1] in stops
        # A fork's cache holds output tokens too.
        usage = events.Usage(read, len(ids), cache_read_tokens=cached and min(cached, read))
        end = events.ModelEnd("stop" if ended else "length", time.perf_counter() - started, first_output, usage)
        if drafts:
            end = replace(end, drafted=drafts.drafted, drafts_kept=drafts.kept)
            end = replace(end, kept_at=drafts.kept_at, turned_down_at=drafts.turned_down_at)
        yield end
        yield replace(self._parser.result(cut=not ended), author=author, echo={"ids": ids[:-1] if ended else ids})

    def _token(self, channel: events.Channel) -> events.Token:
        (sample, text), decode = self._waiting.popleft(), self._vocabulary.decode
        guess = sample.guess
        return events.Token(
            id=sample.id,
            text=text,
            channel=channel,
            probability=sample.probability,
            rank=sample.rank,
            top=tuple(events.Candidate(id, decode([id]), chance, id in sample.cut) for id, chance in sample.top),
            special=sample.id in self._special,
            forced=sample.forced,
            draft=None if guess is None else events.Guess(guess, decode([guess]), guess == sample.id),
            copied=sample.copied,
            given=sample.given,
        )


class MediaSpan(NamedTuple):
    media: Media
    start: int  # in tokens
    end: int


def context_of(
    sent: list[int], slots: list[MediaSlot], shares: Sequence[events.Share], vocabulary: Vocabulary, read: Sequence[int]
) -> events.Context:
    """Build the `context` event for the ids that the model `read`. `slots` and `shares` describe those `sent`."""
    spans: list[MediaSpan] = []
    for slot in slots:
        index = sent.index(vocabulary.controls[slot.placeholder], spans[-1].end if spans else 0)
        bound = len(slot.bounds) // 2
        spans.append(MediaSpan(slot.media, index - bound, index + 1 + bound))
    text, done, runs = "", 0, []
    counts = Counter({share.source: share.tokens for share in shares})
    for span, run in zip(spans, _expanded(sent, read, spans), strict=False):
        start = len(text := text + vocabulary.decode(read[done : run.start]))
        text, done = text + vocabulary.decode(read[run.start : run.end]), run.end
        runs.append(events.MediaRun(run.media.kind, run.media.name, start, len(text), run.end - run.start))
        counts[f"media:{run.media.name}"] += runs[-1].tokens - (span.end - span.start)
    shares = tuple(events.Share(source, count) for source, count in counts.items())
    text += vocabulary.decode(read[done:])
    return events.Context(text, len(read), sum(run.tokens for run in runs), shares, tuple(runs))


def _expanded(sent: Sequence[int], read: Sequence[int], spans: Sequence[MediaSpan]) -> Iterator[MediaSpan]:
    """Find each file's tokens in the expanded prompt, from the text between files, which does not change."""
    if not spans:
        return
    whole, start = _as_text(read), spans[0].start
    for span, following in zip(spans, [*spans[1:], None], strict=True):
        between = _as_text(sent[span.end : following.start if following else None])
        end = whole.find(between, start + 1) if following else whole.rfind(between, start + 1)
        if end < 0:  # a server changed the text too, so nothing more is known
            return
        yield MediaSpan(span.media, start, end)
        start = end + len(between)


def _as_text(ids: Sequence[int]) -> str:
    """Map each token to a character, because strings can be searched in linear time."""
    return "".join(map(chr, ids))
