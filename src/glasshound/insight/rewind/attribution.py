"""Decides which of the changes between snapshots a rewind may undo.

A file tool's period holds only its own changes. A command's holds whatever happened while it ran, so other sessions'
changes are cut out of it, and a file that may be the only copy of something is marked to stay.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Snapshot, ToolCall
from glasshound.engine.removals import is_generated, pipelines_in
from glasshound.journal.queries import events_of
from glasshound.journal.snapshots.checkout import parent_of
from glasshound.journal.snapshots.store import SnapshotStore, TreeEntry, same_content
from glasshound.journal.store import Journal, SessionInfo

_CLOCK_TICK = 0.02  # seconds by which a new file's time can lag the clock
_AFTER_KILL = 3  # seconds after the last heartbeat in which a change still counts as the killed call's
_ELSEWHERE = TreeEntry("moved_in", stamp=-1)  # stands for the place that a file came from; no real stamp equals it


@dataclass(frozen=True)
class Period:
    """The time between two snapshots."""

    source: str  # the folder that the snapshots were taken of
    before: str
    after: str
    began: float = 0
    ended: float = 0
    by_command: bool = False  # if so, anyone may have made its changes
    killed_at: float | None = None
    command: str = ""  # unknown for a sub-agent's, whose calls are in its own session
    removed: tuple[str, ...] = ()  # what the command removed where the snapshots do not look

    def overlaps(self, other: "Period") -> bool:
        return self.began < other.ended and other.began < self.ended

    def contains(self, other: "Period") -> bool:
        return self.began <= other.began and other.ended <= self.ended

    @property
    def seconds(self) -> float:
        return self.ended - self.began


def periods_in(stored: Iterable[Event]) -> Iterator[tuple[Snapshot, Period]]:
    taken: dict[tuple[str, str], float] = {}
    commands: dict[str, str] = {}  # by call id
    for event in stored:
        if isinstance(event, ToolCall):
            commands[event.call_id] = str(event.arguments.get("command") or "")
        elif isinstance(event, Snapshot):
            if event.since and (event.changed or event.removed):
                period = Period(
                    event.folder,
                    event.since,
                    event.tree,
                    began=taken.get((event.folder, event.since), event.time),
                    ended=event.time,
                    by_command=bool(event.call_id) and not event.edit,
                    killed_at=event.killed_at,
                    command=commands.get(event.call_id, ""),
                    removed=event.removed,
                )
                yield event, period
            taken[event.folder, event.tree] = event.time


def of_other_sessions(journal: Journal, session: str, past: Sequence[Event], periods: Sequence[Period]) -> list[Period]:
    """Return other sessions' periods that overlap one of these commands, oldest first."""
    if not (commands := [period for period in periods if period.by_command]):
        return []
    began, ended = min(period.began for period in commands), max(period.ended for period in commands)
    seen, found = {(event.session, event.seq) for event in past}, []  # forks share events
    for other in journal.sessions():
        if other.session == session or other.created > ended:
            continue
        for event, period in periods_in(_snapshots_of(journal, other, began)):
            if (event.session, event.seq) not in seen and any(map(period.overlaps, commands)):
                seen.add((event.session, event.seq))
                found += [] if journal.is_imported(event) else [period]
    return sorted(found, key=lambda period: period.ended)


def _snapshots_of(journal: Journal, info: SessionInfo, since: float) -> list[Snapshot]:
    """Empty if the session has been idle since that moment, or cannot be read."""
    try:
        # `updated` is not moved by the steps of a turn.
        last = journal.event(info.session, journal.last_seq(info.session)) if info.updated < since else None
        return [] if last and last.time < since else list(events_of(journal, info.session, Snapshot))
    except GlasshoundError:
        return []


class Change(NamedTuple):
    before: TreeEntry | None
    after: TreeEntry | None
    period: Period


class ChangeHistory:
    """Each path's changes over some periods, given oldest first."""

    def __init__(
        self, stores: Mapping[str, SnapshotStore], periods: Sequence[Period], others: Sequence[Period] = ()
    ) -> None:
        self.contents: dict[str, Callable[[], bytes]] = {}  # by digest
        self.spared: dict[str, list[bytes]] = defaultdict(list)  # paths, by the reason that a change is not undone
        self._stores = stores
        self._others: dict[bytes, list[Change]] = defaultdict(list)  # by absolute path
        for period in others:
            for path, change in self._changes_in(period).items():
                self._others[_absolute(period, path)].append(change)
        self._changes: dict[bytes, list[Change]] = defaultdict(list)
        self._lost: set[bytes] = set()  # removed by a command, and in no snapshot
        self._converting: set[Period] = set()  # the commands that removed those, and may have left a copy
        for period in periods:
            self._add(period)
        self._find_lost()
        self._mark_copies()
        self.possibly_user_edited = {
            path for path, all in self._changes.items() if any(one.period.by_command for one in all)
        }
        self.latest = {path: changes[-1] for path, changes in self._changes.items() if changes}
        self.changes = {path: _joined(changes) for path, changes in self._changes.items()}

    def _changes_in(self, period: Period) -> dict[bytes, Change]:
        store, changes = self._stores[period.source], {}
        for path, before, after in store.differences(period.before, period.after):
            self.contents |= {one.digest: partial(store.read, one.digest) for one in (before, after) if one}
            changes[path] = Change(before, after, period)
        return changes

    def _add(self, period: Period) -> None:
        changes = self._changes_in(period)
        moved = _moved_in(self._stores[period.source], period, changes) if period.by_command else set()
        # Where commands overlap, an earlier period may hold the removal.
        if removed := [path for path in map(os.fsencode, period.removed) if path not in self._changes]:
            self._lost.update(removed)
            self.spared["lost"] += removed
            if not moved:  # else that is where they went
                self._converting.add(period)
        for path, change in changes.items():
            if period.killed_at and change.after and change.after.modified > period.killed_at + _AFTER_KILL:
                self.spared["after_kill"].append(path)
            elif not period.by_command:
                self._changes[path].append(change)
            elif self._absorb_own_edits(path, change):
                for piece in self._without_others(path, change):
                    arrived = path in moved and piece.after is change.after
                    self._changes[path].append(piece._replace(before=_ELSEWHERE) if arrived else piece)

    def _absorb_own_edits(self, path: bytes, change: Change) -> bool:
        """A command's period repeats the edits that a sub-agent made meanwhile. False if it holds nothing else."""
        changes = self._changes[path]
        inside = [one for one in changes if not one.period.by_command and change.period.contains(one.period)]
        if inside and same_content(inside[0].before, change.before) and same_content(inside[-1].after, change.after):
            return False
        changes[:] = [one for one in changes if one not in inside]
        return True

    def _without_others(self, path: bytes, change: Change) -> Iterator[Change]:
        """The parts of a command's change that came before, between and after other sessions' changes."""
        state, period = change.before, change.period
        for other in self._others.get(_absolute(period, path), ()):
            # A change that two commands both saw is likelier to be the shorter one's.
            if not period.overlaps(other.period) or (other.period.by_command and other.period.seconds > period.seconds):
                continue
            seen = (
                period.contains(other.period)
                or same_content(state, other.before)
                or same_content(other.after, change.after)
            )
            if seen and not same_content(state, other.after):
                if not same_content(state, other.before):
                    yield Change(state, other.before, period)
                state = other.after
                self.spared["other_session"].append(path)
        if not same_content(state, change.after):
            yield Change(state, change.after, period)

    def _find_lost(self) -> None:
        """Add the user's ignored, secret and large files that a command removed from the folder."""
        for path, changes in self._changes.items():
            for before, after, period in changes:
                if not before or before.copied or before.kind in ("moved_in", "special") or not _stored(after):
                    continue
                made_by_session = not changes[0].before and before.modified >= changes[0].period.began
                is_folder = before.kind == "ignored" and not before.modified
                if made_by_session or (is_folder and is_generated(os.fsdecode(path))):
                    continue
                self._lost.add(path)
                self._converting.add(period)

    def _mark_copies(self) -> None:
        """A file that may have been made from a lost one, such as an archive, must stay."""
        if not self._lost:
            return
        stems, names = set(map(_stem, self._lost)), {Path(os.fsdecode(path)).name for path in self._lost}

        destinations = cache(partial(_destinations, lost=names))
        for path, changes in self._changes.items():
            for place, (before, after, period) in enumerate(changes):
                if not (period.by_command and after and after.kind == "file"):
                    continue
                parts, named = Path(os.fsdecode(path)).parts, destinations(period.command)
                if before:  # overwritten, as by `mv`
                    is_copy = parts[-1] in named
                else:
                    is_copy = not named.isdisjoint(parts) or period in self._converting or _stem(path) in stems
                if is_copy:
                    changes[place] = Change(_ELSEWHERE, after, period)


def _destinations(command: str, lost: set[str]) -> set[str]:
    """The names that share a pipeline with a lost file's, such as `b` in `cat in/a > out/b` if `a` is lost."""
    found: set[str] = set()
    for program, *words in pipelines_in(command):
        names = [Path(word).name for word in words]
        source = next((name for name in names if any(fnmatchcase(one, name) for one in lost)), None)
        if source and program != "rm":
            names.remove(source)
            found.update(names)
    return found


def _moved_in(store: SnapshotStore, period: Period, changes: Mapping[bytes, Change]) -> set[bytes]:
    """The files that are older than the command and were nowhere in the snapshot before it."""

    def was_moved(path: bytes) -> bool:
        entry = changes[path].after if path in changes else None
        return bool(entry and (entry.backdated or was_moved(parent_of(path))))

    old = {
        path: after
        for path, (_, after, _) in changes.items()
        if after and after.kind == "file" and 0 < after.modified < period.began - _CLOCK_TICK and was_moved(path)
    }
    if not old:
        return set()
    earlier = {path: entry for path, _, entry in store.differences("", period.before) if entry and entry.kind == "file"}
    digests = {entry.digest for entry in earlier.values()}
    sources = {(_stem(path), entry.modified) for path, entry in earlier.items()}  # gzip gives its source's time
    new = {
        path
        for path, entry in old.items()
        if entry.digest not in digests and (_stem(path), entry.modified) not in sources
    }
    unpacked = {path for path, entry in old.items() if entry.modified % 1 == 0}  # archives keep whole seconds
    # Downloads often have whole-second times too, so it takes several such files.
    return new - unpacked if len(unpacked) > 1 and not period.removed else new


def _joined(changes: Sequence[Change]) -> list[Change]:
    joined: list[Change] = []
    for before, after, period in changes:
        if joined and same_content(joined[-1].after, before) and (_stored(joined[-1].before) or not _stored(before)):
            before = joined.pop().before
        if not same_content(before, after):
            joined.append(Change(before, after, period))
    return joined


def _absolute(period: Period, path: bytes) -> bytes:
    return os.path.join(os.fsencode(period.source), path)  # noqa: PTH118 (bytes)


def _stem(path: bytes) -> bytes:
    """`data` for `in/data.csv.gz`, and `env` for `.env.bak`."""
    return path.rpartition(b"/")[2].lstrip(b".").partition(b".")[0]


def _stored(entry: TreeEntry | None) -> bool:
    return entry is None or entry.copied
