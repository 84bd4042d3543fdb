"""A copy of the project as it was at some moment of a session."""

import os
import shutil
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Fork, RunStart, Snapshot
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.secrets import Secrets
from glasshound.core.worktrees import Worktree
from glasshound.insight.rewind.attribution import Period
from glasshound.insight.rewind.restore import Restoration, failure_notes, list_paths
from glasshound.journal.queries import events_of
from glasshound.journal.snapshots.checkout import write_entries
from glasshound.journal.snapshots.scan import FolderTooLarge, Scan, stamp_of
from glasshound.journal.snapshots.store import STORE_ERRORS, SnapshotStore, TreeEntry
from glasshound.journal.store import Journal


def make_worktree(journal: Journal, session: str, seq: int, worktree: Worktree) -> list[LocalizedMessage]:
    """Create the worktree with the files as they were just after event `seq`. Return notes on what differs."""
    session, seq = _in_root_session(journal, session, seq)
    events = list(events_of(journal, session, RunStart, Fork, Snapshot))
    start = [event for event in events if isinstance(event, RunStart | Fork) and event.seq <= seq][-1]
    moment = (journal.event(session, seq) or start).time
    snapshots = [event for event in events if isinstance(event, Snapshot) and event.folder == start.folder]
    try:
        with ExitStack() as on_failure, ExitStack() as stack:
            store = stack.enter_context(SnapshotStore.of(journal.home, start.folder))
            whole = [one for one in snapshots if one.whole and store.has(one.tree)]
            base = _nearest(whole, snapshots, start, seq, moment)
            tree = base.tree if base else _scan_now(store, worktree.project, session)
            on_failure.callback(worktree.discard)
            worktree.create(time.time() if base is None else moment if base.turn == start.turn else base.time)
            notes = [*_how_near(base, start), *_fill(store, tree, worktree.project, worktree.folder)]
            later = [one for one in snapshots if one.changed and seq < one.seq and (not base or one.seq <= base.seq)]
            kept = [one for one in later if store.has(one.since) and store.has(one.tree)]
            left: list[bytes | str] = [path for one in later if one not in kept for path in one.changed]
            if spans := [Period(one.folder, one.since, one.tree) for one in kept]:
                undo = Restoration(stack, journal.home, session, worktree.folder, spans)
                notes += undo.apply()
                left += [path for paths in undo.left.values() for path in paths]
            worktree.keep_links_inside()
            on_failure.pop_all()
    except STORE_ERRORS as error:
        raise GlasshoundError("rewind.worktree_failed", path=worktree.root, cause=str(error)) from error
    return [*notes, LocalizedMessage("rewind.worktree_later", {"paths": list_paths(left)})] if left else notes


def _in_root_session(journal: Journal, session: str, seq: int) -> tuple[str, int]:
    """A sub-agent's snapshots are in the root session."""
    if not ((parent := journal.parent_of(session)) and (event := journal.event(session, seq))):
        return session, seq
    while above := journal.parent_of(parent):
        parent = above
    return parent, max((one.seq for one in journal.stored_events(parent) if one.time <= event.time), default=1)


def _nearest(
    whole: list[Snapshot], snapshots: list[Snapshot], start: RunStart | Fork, seq: int, moment: float
) -> Snapshot | None:
    """Prefer a snapshot of the same turn, then the nearest in time. None means that the live folder is nearest."""
    last_change = max((one.seq for one in snapshots if one.changed and one.seq <= seq), default=0)
    earlier = next((one for one in reversed(whole) if last_change <= one.seq <= seq), None)
    later = next((one for one in whole if one.seq > seq), None)
    if of_the_turn := next((one for one in (earlier, later) if one and one.turn == start.turn), None):
        return of_the_turn
    until = later.time if later else time.time() if Path(start.folder).is_dir() else float("inf")
    return earlier if earlier and moment - earlier.time <= until - moment else later


def _scan_now(store: SnapshotStore, source: Path, session: str) -> str:
    if not source.is_dir():
        raise GlasshoundError("rewind.worktree_no_source", folder=source)
    try:
        return Scan(store, source, Secrets()).take(session)
    except FolderTooLarge as error:
        raise GlasshoundError("rewind.worktree_too_wide", folder=source) from error


def _how_near(base: Snapshot | None, start: RunStart | Fork) -> list[LocalizedMessage]:
    if base is None:
        return [LocalizedMessage("rewind.worktree_today")]
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(base.time))
    return [] if base.turn == start.turn else [LocalizedMessage("rewind.worktree_near", {"time": when})]


def _fill(store: SnapshotStore, tree: str, source: Path, target: Path) -> list[LocalizedMessage]:
    entries = {path: entry for path, _, entry in store.differences("", tree) if entry and path != b".git"}
    copied = {path: entry for path, entry in entries.items() if entry.copied}
    notes = failure_notes(write_entries(target, {}, copied, lambda entry: store.read(entry.digest)))
    missing = defaultdict(list)
    for path, entry in entries.items():
        if not (entry.copied or _copy_unchanged(entry, source / os.fsdecode(path), target / os.fsdecode(path))):
            missing["ignored" if entry.kind == "ignored" else "missing"].append(path)
    return notes + [LocalizedMessage(f"rewind.worktree_{why}", {"paths": list_paths(missing[why])}) for why in missing]


def _copy_unchanged(entry: TreeEntry, source: Path, target: Path) -> bool:
    """A file that no snapshot holds may still be as it was."""
    try:
        unchanged = entry.kind in ("large", "secret") and stamp_of(source.lstat()) == entry.stamp
        return unchanged and bool(shutil.copy(source, target))
    except OSError:
        return False
