"""Picking events out of a session."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from glasshound.core.events import TYPES, AnyEvent, Event, Fork, Rewind, RunStart, Snapshot
from glasshound.journal.store import Journal, SessionInfo

E = TypeVar("E", bound=Event)
SubAgentRuns = dict[str | None, list[AnyEvent]]


def events_of(journal: Journal, session: str, *kinds: type[E], after: int = 0) -> Iterator[E]:
    """Yield a session's events of these kinds, without reading the others."""
    stored = journal.stored_events(session, after, skip=set(TYPES.values()) - {*kinds})
    return (event for event in stored if isinstance(event, kinds))


def sub_agent_runs(stored: Iterable[AnyEvent]) -> SubAgentRuns:
    """Group a sub-agent's events by the call that started each turn. Some calls may belong to another fork."""
    runs: SubAgentRuns = {}
    call = None
    for event in stored:
        call = event.parent_call if isinstance(event, RunStart) else call
        runs.setdefault(call, []).append(event)
    return runs


def first_fork(journal: Journal, info: SessionInfo) -> Fork | None:
    """The event that made this session a fork."""
    first = journal.event(info.session, info.ancestor_seq + 1) if info.ancestor_seq else None
    return first if isinstance(first, Fork) else None


def rewinds_in_force(stored: Iterable[Event]) -> list[Rewind]:
    """Return the rewinds and reverts that have not been taken back, oldest first."""
    found: dict[int | None, Rewind] = {}
    for event in stored:
        if isinstance(event, Rewind) and event.undoes:
            found.pop(event.undoes, None)
        elif isinstance(event, Rewind):
            found[event.seq] = event
    return list(found.values())


def rewinds_with_effect(stored: Sequence[Event]) -> list[Rewind]:
    """A rewind of the files also undoes the rewinds and reverts that came after its turn began."""
    starts = {event.turn: event.seq for event in stored if isinstance(event, RunStart)}
    found: list[Rewind] = []
    for rewind in rewinds_in_force(stored):
        if rewind.files and not rewind.path:
            start = starts.get(rewind.to_turn, 0)
            found = [one for one in found if one.seq < start or one.to_turn >= rewind.to_turn]
        found.append(rewind)
    return found


class UnfinishedSnapshots:
    """Tracks the calls and rewinds with a snapshot before them and none after: they are running, or were killed."""

    def __init__(self) -> None:
        self.snapshots: list[Snapshot] = []
        self.latest: dict[str, str] = {}  # by folder, the last tree that was taken around a command

    def apply(self, event: Event) -> None:
        if isinstance(event, RunStart | Fork | Rewind):  # it is too late to tell what they changed
            self.snapshots = []
        if not isinstance(event, Snapshot):
            return
        if event.whole and not event.edit:
            self.latest[event.folder] = event.tree
        if event.moment == "before":
            self.snapshots.append(event)
        elif before := next((one for one in self.snapshots if _subject(one) == _subject(event)), None):
            self.snapshots.remove(before)


def _subject(snapshot: Snapshot) -> tuple[object, ...]:
    return snapshot.folder, snapshot.call_id, snapshot.edit, snapshot.paths
