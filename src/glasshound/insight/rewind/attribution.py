"""Which of the changes between snapshots a rewind may take back.

A file tool's span holds only its own changes. A command's holds whatever happened while it ran, so the changes of other
sessions are cut out of it, and a file that may be the only copy of something is marked to stay.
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

# MERGED: The stretches between two snapshots in which a session changed files.


@dataclass(frozen=True)
class Interval:
    source: str  # the folder that the snapshots were taken of
    before: str
    after: str
    began: float = 0
    ended: float = 0
    by_command: bool = False  # then anyone may have made its changes, and not only the session
    killed_at: float | None = None
    command: str = ""  # unknown for a sub-agent's, whose calls are in its own session
    removed: tuple[str, ...] = ()  # what the command removed where the snapshots do not look

    def overlaps(self, other: "Interval") -> bool:
        return self.began < other.ended and other.began < self.ended

    def contains(self, other: "Interval") -> bool:
        return self.began <= other.began and other.ended <= self.ended

    @property
    def seconds(self) -> float:
        return self.ended - self.began


def intervals_in(stored: Iterable[Event]) -> Iterator[tuple[Snapshot, Interval]]:
    """Each with the snapshot that ends it."""
    taken: dict[tuple[str, str], float] = {}
    commands: dict[str, str] = {}  # by call id
    for event in stored:
        if isinstance(event, ToolCall):
            commands[event.call_id] = str(event.arguments.get("command") or "")
        elif isinstance(event, Snapshot):
            if event.since and (event.changed or event.removed):
                span = Interval(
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
                yield event, span
            taken[event.folder, event.tree] = event.time


def of_other_sessions(
    journal: Journal, session: str, past: Sequence[Event], spans: Sequence[Interval]
) -> list[Interval]:
    """The spans, oldest first, of all that other sessions did while one of these commands ran."""
    if not (commands := [span for span in spans if span.by_command]):
        return []
    began, ended = min(span.began for span in commands), max(span.ended for span in commands)
    seen, found = {(event.session, event.seq) for event in past}, []  # forks share events
    for other in journal.sessions():
        if other.session == session or other.created > ended:
            continue
        for event, span in intervals_in(_snapshots_of(journal, other, began)):
            if (event.session, event.seq) not in seen and any(map(span.overlaps, commands)):
                seen.add((event.session, event.seq))
                found += [] if journal.is_imported(event) else [span]
    return sorted(found, key=lambda span: span.ended)


def _snapshots_of(journal: Journal, info: SessionInfo, moment: float) -> list[Snapshot]:
    """Empty if the session has been idle since that moment, or cannot be read."""
    try:
        # `updated` is not moved by the steps of a turn.
        last = journal.event(info.session, journal.last_seq(info.session)) if info.updated < moment else None
        return [] if last and last.time < moment else list(events_of(journal, info.session, Snapshot))
    except GlasshoundError:
        return []


_CLOCK_TICK = 0.02  # seconds by which a new file's time can lag the clock
_AFTER_KILL = 3  # seconds after the last heartbeat in which a change still counts as the killed call's
_ELSEWHERE = TreeEntry("moved_in", stamp=-1)  # stands for the place that a file came from; no real stamp equals it


class Change(NamedTuple):
    before: TreeEntry | None
    after: TreeEntry | None
    span: Interval


class ChangeHistory:
    """Each path's changes in some spans, which are given oldest first."""

    def __init__(
        self, vaults: Mapping[str, SnapshotStore], spans: Sequence[Interval], others: Sequence[Interval] = ()
    ) -> None:
        self.contents: dict[str, Callable[[], bytes]] = {}  # by digest
        self.spared: dict[str, list[bytes]] = defaultdict(list)  # paths, by the reason that a change is not taken back
        self._vaults = vaults
        self._others: dict[bytes, list[Change]] = defaultdict(list)  # by absolute path
        for span in others:
            for path, change in self._changes_in(span).items():
                self._others[_absolute(span, path)].append(change)
        self._changes: dict[bytes, list[Change]] = defaultdict(list)
        self._lost: set[bytes] = set()  # removed by a command, and in no snapshot
        self._converting: set[Interval] = set()  # the commands that removed those, and may have left a copy
        for span in spans:
            self._add(span)
        self._find_lost()
        self._mark_copies()
        self.maybe_users = {path for path, all in self._changes.items() if any(one.span.by_command for one in all)}
        self.changes = {path: _joined(changes) for path, changes in self._changes.items()}

    def _changes_in(self, span: Interval) -> dict[bytes, Change]:
        vault, changes = self._vaults[span.source], {}
        for path, before, after in vault.differences(span.before, span.after):
            self.contents |= {one.digest: partial(vault.read, one.digest) for one in (before, after) if one}
            changes[path] = Change(before, after, span)
        return changes

    def _add(self, span: Interval) -> None:
        changes = self._changes_in(span)
        moved = _moved_in(self._vaults[span.source], span, changes) if span.by_command else set()
        # Where commands overlap, an earlier span may hold the removal.
        if removed := [path for path in map(os.fsencode, span.removed) if path not in self._changes]:
            self._lost.update(removed)
            self.spared["lost"] += removed
            if not moved:  # else that is where they went
                self._converting.add(span)
        for path, change in changes.items():
            if span.killed_at and change.after and change.after.modified > span.killed_at + _AFTER_KILL:
                self.spared["after_kill"].append(path)
            elif not span.by_command:
                self._changes[path].append(change)
            elif self._absorb_own_edits(path, change):
                for piece in self._without_others(path, change):
                    arrived = path in moved and piece.after is change.after
                    self._changes[path].append(piece._replace(before=_ELSEWHERE) if arrived else piece)

    def _absorb_own_edits(self, path: bytes, change: Change) -> bool:
        """A command's span repeats the edits that a sub-agent made meanwhile. False if it holds nothing else."""
        changes = self._changes[path]
        inside = [one for one in changes if not one.span.by_command and change.span.contains(one.span)]
        if inside and same_content(inside[0].before, change.before) and same_content(inside[-1].after, change.after):
            return False
        changes[:] = [one for one in changes if one not in inside]
        return True

    def _without_others(self, path: bytes, change: Change) -> Iterator[Change]:
        """The parts of a command's change that came before, between and after other sessions' changes."""
        state, span = change.before, change.span
        for other in self._others.get(_absolute(span, path), ()):
            # A change that two commands both saw is likelier to be the shorter one's.
            if not span.overlaps(other.span) or (other.span.by_command and other.span.seconds > span.seconds):
                continue
            seen = (
                span.contains(other.span)
                or same_content(state, other.before)
                or same_content(other.after, change.after)
            )
            if seen and not same_content(state, other.after):
                if not same_content(state, other.before):
                    yield Change(state, other.before, span)
                state = other.after
                self.spared["other_session"].append(path)
        if not same_content(state, change.after):
            yield Change(state, change.after, span)

    def _find_lost(self) -> None:
        """Add the user's ignored, secret and large files that a command removed from the folder."""
        for path, changes in self._changes.items():
            for before, after, span in changes:
                if not before or before.copied or before.kind in ("moved_in", "special") or not _at_hand(after):
                    continue
                made_by_session = not changes[0].before and before.modified >= changes[0].span.began
                is_folder = before.kind == "ignored" and not before.modified
                if made_by_session or (is_folder and is_generated(os.fsdecode(path))):
                    continue
                self._lost.add(path)
                self._converting.add(span)

    def _mark_copies(self) -> None:
        """A file that may have been made from a lost one, such as an archive, must stay."""
        if not self._lost:
            return
        stems, names = set(map(_stem, self._lost)), {Path(os.fsdecode(path)).name for path in self._lost}

        destinations = cache(partial(_destinations, lost=names))
        for path, changes in self._changes.items():
            for place, (before, after, span) in enumerate(changes):
                if not (span.by_command and after and after.kind == "file"):
                    continue
                parts, named = Path(os.fsdecode(path)).parts, destinations(span.command)
                if before:  # overwritten, as by `mv`
                    is_copy = parts[-1] in named
                else:
                    is_copy = not named.isdisjoint(parts) or span in self._converting or _stem(path) in stems
                if is_copy:
                    changes[place] = Change(_ELSEWHERE, after, span)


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


def _moved_in(vault: SnapshotStore, span: Interval, changes: Mapping[bytes, Change]) -> set[bytes]:
    """The files that are older than the command and were nowhere in the snapshot before it."""

    def was_moved(path: bytes) -> bool:
        entry = changes[path].after if path in changes else None
        return bool(entry and (entry.backdated or was_moved(parent_of(path))))

    old = {
        path: after
        for path, (_, after, _) in changes.items()
        if after and after.kind == "file" and 0 < after.modified < span.began - _CLOCK_TICK and was_moved(path)
    }
    if not old:
        return set()
    earlier = {path: entry for path, _, entry in vault.differences("", span.before) if entry and entry.kind == "file"}
    digests = {entry.digest for entry in earlier.values()}
    sources = {(_stem(path), entry.modified) for path, entry in earlier.items()}  # gzip gives its source's time
    new = {
        path
        for path, entry in old.items()
        if entry.digest not in digests and (_stem(path), entry.modified) not in sources
    }
    unpacked = {path for path, entry in old.items() if entry.modified % 1 == 0}  # archives keep whole seconds
    return new - unpacked if len(unpacked) > 1 and not span.removed else new  # but so do many downloads


def _joined(changes: Sequence[Change]) -> list[Change]:
    """Changes with nothing else between them become one."""
    joined: list[Change] = []
    for before, after, span in changes:
        if joined and same_content(joined[-1].after, before) and (_at_hand(joined[-1].before) or not _at_hand(before)):
            before = joined.pop().before
        if not same_content(before, after):
            joined.append(Change(before, after, span))
    return joined


def _absolute(span: Interval, path: bytes) -> bytes:
    return os.path.join(os.fsencode(span.source), path)  # noqa: PTH118 (bytes)


def _stem(path: bytes) -> bytes:
    """`data` for `in/data.csv.gz`, and `env` for `.env.bak`."""
    return path.rpartition(b"/")[2].lstrip(b".").partition(b".")[0]


def _at_hand(entry: TreeEntry | None) -> bool:
    return entry is None or entry.copied
