"""Recovery after a kill: takes the snapshot that a call never got, and rolls back an unfinished rewind."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from glasshound.core.events import Notice, Snapshot
from glasshound.core.secrets import Secrets
from glasshound.engine.snapshots import heartbeat_file, take_snapshot
from glasshound.journal.queries import UnfinishedSnapshots
from glasshound.journal.recorder import Recorder
from glasshound.journal.snapshots.checkout import remove_temp_files, write_entries
from glasshound.journal.snapshots.scan import entries_at
from glasshound.journal.snapshots.store import STORE_ERRORS, SnapshotStore, same_content
from glasshound.journal.store import Journal


def recover_snapshots(recorder: Recorder) -> None:
    journal, unfinished = recorder.journal, recorder.conversation.unfinished
    for before in [one for one in unfinished.snapshots if one.goal and not journal.is_imported(one)]:
        try:
            cause = "; ".join(sorted(set(_roll_back(journal.home, recorder.session, before).values())))
        except STORE_ERRORS as error:
            cause = str(error)
        recorder.publish(Snapshot(before.folder, "after", name=before.name))
        code = "rewind.not_rolled_back" if cause else "rewind.rolled_back"
        recorder.publish(Notice(code, {"folder": before.folder, "cause": cause}))
    for after in list(missing_snapshots(journal, recorder.session, recorder.secrets, unfinished)):
        recorder.publish(after)


def missing_snapshots(
    journal: Journal, session: str, secrets: Secrets, unfinished: UnfinishedSnapshots
) -> Iterator[Snapshot]:
    """Take and yield the "after" snapshot of each call that lacks one."""
    latest, last_seen = dict(unfinished.latest), 0.0
    with suppress(OSError):
        last_seen = heartbeat_file(journal.home, session).stat().st_mtime
    for before in unfinished.snapshots:
        if before.call_id and not journal.is_imported(before):
            after = Snapshot(before.folder, "after", before.call_id, before.name, before.edit, paths=before.paths)
            after.checked = before.checked
            after.since = before.tree if before.edit else latest.get(before.folder, "")
            after.killed_at = max(last_seen, before.time) if last_seen else None
            if after.since and (before.whole or before.paths):
                after = take_snapshot(journal.home, session, secrets, after)
            else:
                after.since = ""
            if not after.edit:
                latest[after.folder] = after.tree
            yield after


def _roll_back(home: Path, session: str, before: Snapshot) -> dict[bytes, str]:
    """Restore each path that the rewind had written, unless it has changed since. Return the failures."""
    folder = Path(before.folder)
    with SnapshotStore.of(home, folder) as store:
        planned = list(store.differences(before.tree, before.goal))
        paths = [change.path for change in planned]
        now = entries_at(store, folder, session, paths, edited=paths)
        remove_temp_files(folder, now, paths)
        wanted = {
            path: old
            for path, old, new in planned
            if not same_content(now.get(path), old) and (same_content(now.get(path), new) or path not in now)
        }
        return write_entries(folder, now, wanted, lambda entry: store.read(entry.digest))
