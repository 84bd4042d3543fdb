"""Follows a session in the journal, whichever process writes it, and streams the changes to the browser."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Literal, Protocol

import msgspec

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang
from glasshound.journal.queries import events_of
from glasshound.journal.store import DamagedSession, Journal
from glasshound.ui.web.chat import ChatView, HistoryMarks
from glasshound.ui.web.dom import Element, Patch, Patches
from glasshound.ui.web.find import TimelineView
from glasshound.ui.web.forks import deleted_ancestors
from glasshound.ui.web.loop_tab import LoopDiagram, LoopView
from glasshound.ui.web.recovery import RetryOffer, TurnStatus
from glasshound.ui.web.session_list import session_news
from glasshound.ui.web.sidebar import ActiveSettings, SidebarOverrides

LAST_SEQ = 2**62
BATCH_SIZE = 500  # events drawn before other tasks get to run
UNFOLDED_EVENTS = 1000  # a step that began more events ago than this is drawn only when scrolled to
UNFOLDED_CHAT_STEPS = 60
BUSY_POLL_SECONDS, IDLE_POLL_SECONDS, LIST_SECONDS = 0.015, 0.05, 1.0

TurnState = Literal["idle", "running", "waiting", "dead", "deleted"]


class View(Protocol):
    def draw(self, event: events.AnyEvent) -> None: ...


class SessionReader:
    """Feeds a session's events to its views, and each sub-agent's to a view inside the call that started it."""

    def __init__(self, journal: Journal, loop: LoopView, *others: View) -> None:
        self.journal, self.loop, self._views = journal, loop, (loop, *others)
        self.seq = 0
        self.nested: list[SessionReader] = []  # of the sub-agents that are still running
        self.containers: list[Element] = []
        self._ours = not loop.call  # a sub-agent's session may hold the turns of other calls
        self._ended = False

    def skim(self, until: int = LAST_SEQ, chat: ChatView | None = None) -> Iterator[None]:
        """Draw the early steps folded, which avoids reading their tokens."""
        stored = list(self._events(until, events.STREAMED))
        starts = [index for index, event in enumerate(stored) if isinstance(event, events.StepStart)]
        unfolded = [index for index in starts if stored[index].seq > stored[-1].seq - UNFOLDED_EVENTS]
        if starts and not any(isinstance(event, events.RunEnd) for event in stored[starts[-1] :]):
            unfolded.append(starts[-1])  # it may still grow
        early = iter(stored[: min(unfolded, default=len(stored))] if starts else ())
        self.loop.folding = True
        if chat and len(starts) > UNFOLDED_CHAT_STEPS:
            chat.folding = True
            yield from self._draw(islice(early, starts[-UNFOLDED_CHAT_STEPS]))
            chat.folding = False
        yield from self._draw(early)
        self.loop.folding = False

    def read(self, until: int = LAST_SEQ) -> Iterator[None]:
        """Draw the new events, yielding after each batch."""
        yield from self._draw(self._events(until))
        yield from self.read_sub_agents()

    def _events(self, until: int, skip: tuple[type[events.Event], ...] = ()) -> Iterator[events.AnyEvent]:
        stored = self.journal.stored_events(self.loop.session, self.seq, skip)
        return takewhile(lambda event: event.seq <= until, stored)

    def _draw(self, stored: Iterator[events.AnyEvent]) -> Iterator[None]:
        while batch := list(islice(stored, BATCH_SIZE)):
            for event in batch:
                if self.loop.call and isinstance(event, events.RunStart):
                    self._ours = event.parent_call == self.loop.call
                if self._ours:
                    for view in self._views:
                        view.draw(event)
                    self._ended = isinstance(event, events.RunEnd) or self._ended
            self.seq = batch[-1].seq
            yield

    def read_sub_agents(self) -> Iterator[None]:
        dom = self.loop.dom
        while self.loop.sub_agents:
            start, container = self.loop.sub_agents.pop(0)
            child = SessionReader(self.journal, LoopView(start.child, dom.lang, dom.patches, start.call_id))
            container.children.append(child.loop.root)
            dom.patches.append(child.loop.root, container)
            self.nested.append(child)
            self.containers.append(container)
            if not dom.patches.enabled:
                yield from child.skim()
        for child in self.nested:
            yield from child.read()
        self.nested = [child for child in self.nested if not child._ended]


def unfolded_card(journal: Journal, session: str, seq: int, lang: Lang, nested: bool) -> Element:
    loop = LoopView(session, lang, Patches(), "card" if nested else None, controls=not journal.parent_of(session))
    for event in journal.stored_events(session, after=min(seq, LAST_SEQ) - 1):
        if event.seq > seq and isinstance(event, events.StepStart | events.RunStart):
            break
        loop.draw(event)
    for _ in SessionReader(journal, loop).read_sub_agents():
        pass
    if seq not in loop.cards:
        raise GlasshoundError("page.no_event", seq=seq)
    for fork in events_of(journal, session, events.Fork, after=seq) if journal.ancestors(session) else ():
        loop.show_changes(fork)
    return loop.cards[seq]


def unfolded_steps(journal: Journal, session: str, seq: int, steps: int, lang: Lang) -> list[Element]:
    chat, started = ChatView(session, lang, Patches(), controls=True), 0
    chat.deleted = deleted_ancestors(journal, session)
    if not isinstance(journal.event(session, min(seq, LAST_SEQ)), events.StepStart):
        raise GlasshoundError("page.no_event", seq=seq)
    for event in journal.stored_events(session, seq - 1, events.STREAMED):
        started += isinstance(event, events.StepStart)
        if started > steps or isinstance(event, events.RunEnd):
            break
        chat.draw(event)
    return chat.root.children


class LivePage:
    """All the views of one open page. `session` is empty for a session that has not begun."""

    def __init__(self, journal: Journal, session: str, lang: Lang) -> None:
        self.journal, self.session, self.lang, self.patches = journal, session, lang, Patches()
        controls = not journal.parent_of(session)  # only the parent starts a sub-agent's turns
        self.chat = ChatView(session, lang, self.patches, controls)
        self.loop = LoopView(session, lang, self.patches, controls=controls)
        self.chat.deleted = self.loop.deleted = deleted_ancestors(journal, session)
        self.diagram = LoopDiagram(lang, self.patches)
        self.timeline = TimelineView(lang, self.patches)
        self._settings = ActiveSettings(journal, session)
        marks = HistoryMarks(self.chat, self.loop)
        self.retry, self.activity = RetryOffer(self.chat), TurnStatus(journal, session, lang, self.patches)
        others = (self.chat, marks, self.retry, self.activity, self.diagram, self.timeline, self._settings, self)
        self.reader = SessionReader(journal, self.loop, *others)
        self.tabs_changed_at = 0  # the seq of the last event that changed the other tabs
        self.sent_turn: SidebarOverrides | None = None  # as in the latest message

    def draw(self, event: events.AnyEvent) -> None:
        if isinstance(event, events.Request | events.Context | events.ModelEnd | events.RunEnd | events.Rewind):
            self.tabs_changed_at = event.seq

    def catch_up(self, until: int = LAST_SEQ) -> Iterator[None]:
        yield from self.reader.skim(until, self.chat)
        yield from self.reader.read(until)

    @property
    def state(self) -> TurnState:
        if self.session and not self.journal.exists(self.session):
            return "deleted"
        if not self.chat.turn:
            return "idle"
        # In this order, because an owner writes its last event before it releases the lock.
        if not self.journal.is_owned(self.session) and self.journal.last_seq(self.session) == self.reader.seq:
            return "dead"
        return "waiting" if self.chat.forms else "running"

    def running_turn(self, state: TurnState) -> SidebarOverrides | None:
        return self._settings.latest_turn() if state in ("running", "waiting") else None

    def message(self, state: TurnState, patches: list[Patch]) -> bytes:
        self.sent_turn = self.running_turn(state)
        data = msgspec.json.encode(
            {"state": state, "turn": self.sent_turn, "views": self.tabs_changed_at, "patches": patches}
        )
        return b"id: %d\ndata: %b\n\n" % (self.reader.seq, data)


async def stream(session: str, after: int, lang: Lang, closed: asyncio.Event) -> AsyncIterator[bytes]:
    """Yield server-sent events for a page that is up to date as of `after`. Each one's id is the new seq."""
    with Journal() as journal, suppress(DamagedSession):  # loading the page reports the damage
        live = LivePage(journal, session, lang)
        yield b"retry: 500\n\n"
        for _ in live.catch_up(after):
            await asyncio.sleep(0)
        live.patches.enabled = True
        for container in live.reader.containers:  # `after` does not say how much of a sub-agent the page has
            live.patches.replace(container)
        state, news, listed = None, None, -LIST_SECONDS
        while True:
            last_round = closed.is_set()
            for _ in live.reader.read():
                yield live.message(state := live.state, live.patches.take())
                await asyncio.sleep(0)
            live.activity.refresh()
            patches = live.patches.take()
            if time.monotonic() - listed >= LIST_SECONDS:
                listed = time.monotonic()
                if news != (news := session_news(journal, session, lang)):
                    patches.append(("replace", "session-news", news))
            if state != (state := live.state) or patches or live.sent_turn != live.running_turn(state):
                yield live.message(state, patches)
            if last_round:
                return
            await asyncio.sleep(BUSY_POLL_SECONDS if state == "running" else IDLE_POLL_SECONDS)
