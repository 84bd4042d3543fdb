"""Picks the periods in which some of a session's events changed files."""

import time
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.secrets import Secrets
from glasshound.engine.snapshots import missing_snapshots
from glasshound.insight.rewind.attribution import Period, of_other_sessions, periods_in
from glasshound.journal.queries import UnfinishedSnapshots, events_of
from glasshound.journal.snapshots.store import SnapshotStore
from glasshound.journal.store import Journal

_READ = (events.Job, events.RunStart, events.Fork, events.Rewind, events.Snapshot, events.ToolCall, events.ToolResult)


class RecordedChanges:
    """What the snapshots hold of `chosen`, which are some of the session's `past` events."""

    def __init__(
        self, journal: Journal, session: str, past: Sequence[events.Event], chosen: Sequence[events.Event]
    ) -> None:
        self._journal, self._session, self._past = journal, session, past
        snapshots = (one for one in chosen if isinstance(one, events.Snapshot))
        # An imported snapshot names a folder that the user did not choose.
        self.ends = [one for one in snapshots if one.since and not journal.is_imported(one)]
        self.dropped = [
            one for one in self.ends if one.changed and not _is_stored(journal, one.folder, one.since, one.tree)
        ]
        seqs = {one.seq for one in self.ends} - {one.seq for one in self.dropped} - _beside_servers(chosen)
        self.periods = _spans(past, seqs)  # by folder

    def of_others(self, periods: Sequence[Period]) -> list[Period]:
        others = of_other_sessions(self._journal, self._session, self._past, periods)
        return [one for one in others if _is_stored(self._journal, one.source, one.before, one.after)]


def start_of(past: Sequence[events.Event], turn: int) -> events.RunStart:
    starts = [event for event in past if isinstance(event, events.RunStart)]
    if not (start := next((start for start in starts if start.turn == turn), None)):
        raise GlasshoundError("rewind.no_turn", turn=turn, turns=len(starts))
    return start


def events_in(past: Sequence[events.Event], turn: int) -> list[events.Event]:
    """Return a turn's events, without the rewinds that follow it. Turn 0 is the whole session, with its rewinds."""
    if not turn:
        return list(past)
    start = start_of(past, turn)
    later = (event for event in past if event.seq > start.seq)
    own = takewhile(lambda event: not isinstance(event, events.RunStart), later)
    return [start, *(event for event in own if not isinstance(event, events.Snapshot) or event.call_id)]


def past_events(journal: Journal, session: str) -> list[events.Event]:
    """Add a snapshot after each killed call. A preview needs those, but may not record them."""
    past: list[events.Event] = list(events_of(journal, session, *_READ))
    unfinished = UnfinishedSnapshots()
    for event in past:
        unfinished.apply(event)
    for after in missing_snapshots(journal, session, Secrets(), unfinished):
        past.append(replace(after, seq=past[-1].seq + 1, time=time.time()))
    return past


def _beside_servers(later: Sequence[events.Event]) -> set[int]:
    """Return the snapshots of changes between calls, made while the only jobs were ones that did not end."""
    ended = {(one.turn, one.job) for one in later if isinstance(one, events.Job) and one.state == "ended"}
    between_calls = (one for one in later if isinstance(one, events.Snapshot) and one.jobs)
    return {one.seq for one in between_calls if not any((one.turn, job) in ended for job in one.jobs)}


def _is_stored(journal: Journal, folder: str, *trees: str) -> bool:
    with SnapshotStore.of(journal.home, folder) as store:
        return all(map(store.has, trees))


def _spans(past: Sequence[events.Event], seqs: set[int]) -> dict[str, list[Period]]:
    """Group the periods ending at `seqs` by the folder to undo them in, which a fork into a worktree changes."""
    spans: dict[str, list[Period]] = defaultdict(list)
    folder, ending_at = "", {event.seq: span for event, span in periods_in(past) if event.seq in seqs}
    for event in past:
        if isinstance(event, events.Fork) and event.folder != folder and folder in spans:
            spans[event.folder] = spans.pop(folder)
        if isinstance(event, events.RunStart | events.Fork):
            folder = event.folder
        elif span := ending_at.get(event.seq):
            spans[span.source].append(span)
    return spans
