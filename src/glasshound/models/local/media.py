"""Where each file stands in a prompt, before and after its backend has expanded it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from glasshound.core.events import Context, MediaRun, Share
from glasshound.core.messages import Media
from glasshound.models.local.prompt import Generated, MediaSlot, PromptPart
from glasshound.models.local.tokenizer import Vocabulary


@dataclass(frozen=True)
class Span:
    media: Media
    start: int  # in tokens
    end: int


def without_strays(parts: Sequence[PromptPart], placeholders: set[int]) -> list[PromptPart]:
    """A placeholder that the model wrote itself would be taken for a file's."""
    return [
        Generated([id for id in part.ids if id not in placeholders]) if isinstance(part, Generated) else part
        for part in parts
    ]


def spans_in(ids: list[int], slots: Sequence[MediaSlot], vocabulary: Vocabulary) -> list[Span]:
    spans: list[Span] = []
    for slot in slots:
        place = ids.index(vocabulary.controls[slot.placeholder], spans[-1].end if spans else 0)
        bound = len(slot.bounds) // 2
        spans.append(Span(slot.media, place - bound, place + 1 + bound))
    return spans


def context_of(
    sent: Sequence[int], spans: Sequence[Span], shares: Sequence[Share], vocabulary: Vocabulary, read: Sequence[int]
) -> Context:
    """`spans` and `shares` are of the ids that were sent, and the event is of those that the weights read."""
    text, done, runs = "", 0, []
    counts = Counter({share.source: share.tokens for share in shares})
    for slot, run in zip(spans, _expanded(sent, read, spans), strict=False):
        start = len(text := text + vocabulary.decode(read[done : run.start]))
        text, done = text + vocabulary.decode(read[run.start : run.end]), run.end
        runs.append(MediaRun(run.media.kind, run.media.name, start, len(text), run.end - run.start))
        counts[f"media:{run.media.name}"] += runs[-1].tokens - (slot.end - slot.start)
    shares = tuple(Share(source, count) for source, count in counts.items())
    return Context(text + vocabulary.decode(read[done:]), len(read), sum(r.tokens for r in runs), shares, tuple(runs))


def _expanded(sent: Sequence[int], read: Sequence[int], spans: Sequence[Span]) -> Iterator[Span]:
    """What lies between two files is the same before and after, so the runs are what is left."""
    if not spans:
        return
    whole, start = _as_text(read), spans[0].start
    for span, following in zip(spans, [*spans[1:], None], strict=True):
        between = _as_text(sent[span.end : following.start if following else None])
        end = whole.find(between, start + 1) if following else whole.rfind(between, start + 1)
        if end < 0:  # a server changed the text too, so nothing more is known
            return
        yield Span(span.media, start, end)
        start = end + len(between)


def _as_text(ids: Sequence[int]) -> str:
    """A character for each token, because strings can be searched in linear time."""
    return "".join(map(chr, ids))
