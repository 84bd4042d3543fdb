"""Follows a session in the journal, whichever process writes it, and streams what changes on its page."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Literal, Protocol

import msgspec
from markupsafe import Markup

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang
from glasshound.journal.queries import events_of
from glasshound.journal.store import DamagedSession, Journal
from glasshound.ui.web.chat import Chat, Marks
from glasshound.ui.web.in_force import InForce
from glasshound.ui.web.loop_tab import Diagram, Loop
from glasshound.ui.web.parts import Part, Patch, Patches
from glasshound.ui.web.sidebar import SidebarOverrides
from glasshound.ui.web.templating import macros

# MERGED: Reads a session from the journal into its drawings, and each sub-agent into the call that started it.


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
        stored = self.journal.stored_events(self.loop.session, self.seq, skip)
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
    for event in journal.stored_events(session, after=min(seq, END) - 1):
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
    for event in journal.stored_events(session, seq - 1, events.STREAMED):
        begun += isinstance(event, events.StepStart)
        if begun > steps or isinstance(event, events.RunEnd):
            break
        chat.draw(event)
    return chat.root.children


BUSY_POLL_SECONDS, IDLE_POLL_SECONDS, LIST_SECONDS = 0.015, 0.05, 1.0
LISTED = 50  # sessions

State = Literal["idle", "running", "waiting", "dead"]


class Follower:
    """`session` is empty for the page of a session that has not begun."""

    def __init__(self, journal: Journal, session: str, lang: Lang) -> None:
        self.journal, self.session, self.lang, self.patches = journal, session, lang, Patches()
        controls = not journal.parent_of(session)  # a sub-agent's turns are its parent's to begin
        self.chat = Chat(session, lang, self.patches, controls)
        self.loop = Loop(session, lang, self.patches, controls=controls)
        self.diagram = Diagram(lang, self.patches)
        self._in_force = InForce(journal, session)
        marks = Marks(self.chat, self.loop)
        self.reader = Reader(journal, self.loop, self.chat, marks, self.diagram, self._in_force, self)
        self.views = 0  # the last event that changed what the tabs beside the loop show
        self.told: SidebarOverrides | None = None  # the running turn, as the latest message had it

    def draw(self, event: events.Event) -> None:
        if isinstance(event, events.Request | events.Context | events.ModelEnd | events.RunEnd):
            self.views = event.seq

    def catch_up(self, until: int = END) -> Iterator[None]:
        yield from self.reader.skim(until, self.chat)
        yield from self.reader.read(until)

    @property
    def state(self) -> State:
        if not self.chat.turn:
            return "idle"
        # In this order: an owner that ends its turn properly writes its last event before it lets go.
        if not self.journal.is_owned(self.session) and self.journal.last_seq(self.session) == self.reader.seq:
            return "dead"
        return "waiting" if self.chat.forms else "running"

    def running_turn(self, state: State) -> SidebarOverrides | None:
        return self._in_force.latest_turn() if state in ("running", "waiting") else None

    def message(self, state: State, patches: list[Patch]) -> bytes:
        self.told = self.running_turn(state)
        data = msgspec.json.encode({"state": state, "turn": self.told, "views": self.views, "patches": patches})
        return b"id: %d\ndata: %b\n\n" % (self.reader.seq, data)


def listing(journal: Journal, shown: str, lang: Lang, search: str = "") -> Markup:
    found = journal.sessions(search=search, limit=LISTED)
    held = {info.session for info in found if journal.is_owned(info.session)}
    return Markup(macros(lang, "sidebar.html").sessions(found, held, shown, "found" if search else "sessions"))


async def stream(session: str, after: int, lang: Lang, closed: asyncio.Event) -> AsyncIterator[bytes]:
    """Server-sent events for a page that shows everything up to `after`. Each has the seq that it brings it to."""
    with Journal() as journal, suppress(DamagedSession):  # the page names the damage when it is loaded
        follower = Follower(journal, session, lang)
        yield b"retry: 500\n\n"
        for _ in follower.catch_up(after):
            await asyncio.sleep(0)
        follower.patches.watched = True
        for nest in follower.reader.nests:  # `after` does not say how much of a sub-agent the page has
            follower.patches.replace(nest)
        state, sessions, listed = None, None, -LIST_SECONDS
        while True:
            last_round = closed.is_set()
            for _ in follower.reader.read():
                yield follower.message(state := follower.state, follower.patches.take())
                await asyncio.sleep(0)
            patches = follower.patches.take()
            if time.monotonic() - listed >= LIST_SECONDS:
                listed = time.monotonic()
                if sessions != (sessions := listing(journal, session, lang)):
                    patches.append(("replace", "sessions", str(sessions)))
            if state != (state := follower.state) or patches or follower.told != follower.running_turn(state):
                yield follower.message(state, patches)
            if last_round:
                return
            await asyncio.sleep(BUSY_POLL_SECONDS if state == "running" else IDLE_POLL_SECONDS)
