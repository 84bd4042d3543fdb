"""Reads a session from the journal into its drawings, and each sub-agent into the call that started it."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Protocol

from glasshound.core import events
from glasshound.core.words import GlasshoundError, Lang
from glasshound.insight.sifting import events_of
from glasshound.journal.store import Journal
from glasshound.ui.web.chat import Chat
from glasshound.ui.web.loop import Loop
from glasshound.ui.web.parts import Part, Patches

END = 2**62
BATCH = 500  # events, after which other work gets its turn
UNFOLDED = 1000  # a step that began more events ago than this is drawn only when it comes into view
UNFOLDED_CHAT = 60  # steps


class Drawing(Protocol):
    def draw(self, event: events.Event) -> None: ...


class Reader:
    def __init__(self, journal: Journal, loop: Loop, *others: Drawing) -> None:
        self.journal, self.loop, self._drawings = journal, loop, (loop, *others)
        self.seq = 0
        self.nested: list[Reader] = []  # those whose sub-agents are still at work
        self.nests: list[Part] = []
        self._ours = not loop.call  # a sub-agent's session may hold the turns of other calls
        self._over = False

    def skim(self, until: int = END, chat: Chat | None = None) -> Iterator[None]:
        """Draw the early steps folded, which spares reading their tokens."""
        stored = list(self._events(until, events.STREAMED))
        starts = [place for place, event in enumerate(stored) if isinstance(event, events.StepStart)]
        unfolded = [place for place in starts if stored[place].seq > stored[-1].seq - UNFOLDED]
        if starts and not any(isinstance(event, events.RunEnd) for event in stored[starts[-1] :]):
            unfolded.append(starts[-1])  # it may still grow
        early = iter(stored[: min(unfolded, default=len(stored))] if starts else ())
        self.loop.folding = True
        if chat and len(starts) > UNFOLDED_CHAT:
            chat.folding = True
            yield from self._draw(islice(early, starts[-UNFOLDED_CHAT]))
            chat.folding = False
        yield from self._draw(early)
        self.loop.folding = False

    def read(self, until: int = END) -> Iterator[None]:
        """Draw the events that are new, with a pause after each batch."""
        yield from self._draw(self._events(until))
        yield from self.read_sub_agents()

    def _events(self, until: int, skip: tuple[type[events.Event], ...] = ()) -> Iterator[events.Event]:
        stored = self.journal.packed_events(self.loop.session, self.seq, skip)
        return takewhile(lambda event: event.seq <= until, stored)

    def _draw(self, stored: Iterator[events.Event]) -> Iterator[None]:
        while batch := list(islice(stored, BATCH)):
            for event in batch:
                if self.loop.call and isinstance(event, events.RunStart):
                    self._ours = event.parent_call == self.loop.call
                if self._ours:
                    for drawing in self._drawings:
                        drawing.draw(event)
                    self._over = isinstance(event, events.RunEnd) or self._over
            self.seq = batch[-1].seq
            yield

    def read_sub_agents(self) -> Iterator[None]:
        sheet = self.loop.sheet
        while self.loop.sub_agents:
            start, nest = self.loop.sub_agents.pop(0)
            child = Reader(self.journal, Loop(start.child, sheet.lang, sheet.patches, start.call_id))
            nest.children.append(child.loop.root)
            sheet.patches.append(child.loop.root, nest)
            self.nested.append(child)
            self.nests.append(nest)
            if not sheet.patches.watched:
                yield from child.skim()
        for child in self.nested:
            yield from child.read()
        self.nested = [child for child in self.nested if not child._over]


def whole_card(journal: Journal, session: str, seq: int, lang: Lang, nested: bool) -> Part:
    """The card that the event at `seq` opened."""
    loop = Loop(session, lang, Patches(), "card" if nested else None, controls=not journal.parent_of(session))
    for event in journal.packed_events(session, after=min(seq, END) - 1):
        if event.seq > seq and isinstance(event, events.StepStart | events.RunStart):
            break
        loop.draw(event)
    for _ in Reader(journal, loop).read_sub_agents():
        pass
    if seq not in loop.cards:
        raise GlasshoundError("page.no_event", seq=seq)
    for fork in events_of(journal, session, events.Fork, after=seq) if journal.ancestors(session) else ():
        loop.show_changes(fork)
    return loop.cards[seq]


def whole_fold(journal: Journal, session: str, seq: int, steps: int, lang: Lang) -> list[Part]:
    """The chat's parts for so many steps, from the one that begins at `seq`."""
    chat, begun = Chat(session, lang, Patches(), controls=True), 0
    if not isinstance(journal.event(session, min(seq, END)), events.StepStart):
        raise GlasshoundError("page.no_event", seq=seq)
    for event in journal.packed_events(session, seq - 1, events.STREAMED):
        begun += isinstance(event, events.StepStart)
        if begun > steps or isinstance(event, events.RunEnd):
            break
        chat.draw(event)
    return chat.root.children
