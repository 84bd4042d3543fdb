"""Picking events out of a session."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from glasshound.core.events import TYPES, Event, RunStart
from glasshound.journal.store import Journal

E = TypeVar("E", bound=Event)
Errands = dict[str | None, list[Event]]


def events_of(journal: Journal, session: str, *kinds: type[E], after: int = 0) -> Iterator[E]:
    """Events of other kinds are not even read."""
    stored = journal.packed_events(session, after, skip=set(TYPES.values()) - {*kinds})
    return (event for event in stored if isinstance(event, kinds))


def errands_in(stored: Iterable[Event]) -> Errands:
    """A sub-agent's events, by the call that it was answering. Some of those calls may be another fork's."""
    errands: Errands = {}
    call = None
    for event in stored:
        call = event.parent_call if isinstance(event, RunStart) else call
        errands.setdefault(call, []).append(event)
    return errands
