"""Snapshots around a call, of the paths that a file tool names or else of the whole folder, and their recovery."""

import asyncio
import os
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from glasshound.core.events import Notice, RunStart, Snapshot
from glasshound.core.files import expand_user
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import Json, ToolCallRequest
from glasshound.core.secrets import Secrets
from glasshound.engine.file_changes import TreeSpan
from glasshound.engine.removals import paths_named
from glasshound.journal.queries import UnfinishedSnapshots
from glasshound.journal.recorder import Recorder
from glasshound.journal.snapshots.checkout import remove_temp_files, write_entries
from glasshound.journal.snapshots.scan import FolderTooLarge, Scan, entries_at
from glasshound.journal.snapshots.size_limit import TrimSchedule, trim
from glasshound.journal.snapshots.store import STORE_ERRORS, SnapshotStore, same_content
from glasshound.journal.store import Journal
from glasshound.tools.context import ToolContext
from glasshound.tools.shell.jobs import BackgroundJob

MAX_LISTED = 100  # paths in an event; the snapshot's trees have them all
HEARTBEAT_SECONDS = 1


@dataclass
class WatchedCall:
    """What the snapshots around one call need to know, and what they find."""

    edited: Sequence[str]  # the paths that it writes, if they are known
    was_hooked: Callable[[], bool]
    job: BackgroundJob | None = None  # set by the caller if the call leaves one running. See `stop_watching`
    spans: list[TreeSpan] = field(default_factory=list)  # of a call that is no edit, once it has ended


@asynccontextmanager
async def snapshots_around(
    call: ToolCallRequest, ctx: ToolContext, recorder: Recorder, watched: WatchedCall
) -> AsyncIterator[None]:
    """Wrap a call that can change files."""
    began, home, edited = time.time_ns(), recorder.journal.home, watched.edited
    folders = [*dict.fromkeys([ctx.folder, *ctx.added])]
    folders = [folder for folder in folders if not any(other in folder.parents for other in folders)]
    # An edit changes a link's target, and a deletion the link.
    named = {*map(ctx.resolve, edited), *(ctx.resolve(str(path.parent)) / path.name for path in map(Path, edited))}
    chains = ctx.state.get(_FolderChains)
    at_risk = [] if edited else await _paths_in_command(call.arguments, ctx.folder, recorder.conversation.running)
    async with AsyncExitStack() as stack:
        for folder, paths in (_by_folder(named, folders) or {folder: [] for folder in folders}).items():
            chain = chains.setdefault(folder, _FolderChain(recorder, folder, is_project=folder in folders))
            before = Snapshot(str(folder), "before", call.id, call.name, edit=bool(paths), paths=tuple(paths))
            before.checked = before.edit and bool(ctx.settings.check_command)
            others = [other for other in folders if other != folder]
            own = [path for path in at_risk if not any(map(path.is_relative_to, others))]
            await stack.enter_async_context(chain.around(before, own, watched))
        stack.callback(asyncio.create_task(_touch_regularly(heartbeat_file(home, recorder.session))).cancel)
        yield
    if not any(chain.commands for chain in chains.values()):
        schedule = ctx.state.get(TrimSchedule, lambda: TrimSchedule(home))
        if schedule.is_due(chains, limit := ctx.settings.snapshot_megabytes * 10**6):
            await asyncio.to_thread(trim, home, limit, began)


async def stop_watching(ctx: ToolContext, job: BackgroundJob) -> list[TreeSpan]:
    """Take a job's last snapshots, and return what it changed between calls."""
    chains = [chain for chain in ctx.state.get(_FolderChains).values() if job in chain.jobs]
    return [span for chain in chains for span in await chain.release(job)]


async def _paths_in_command(arguments: Json, folder: Path, start: RunStart | None) -> list[Path]:
    if not (start and isinstance(command := arguments.get("command"), str)):
        return []
    folder /= expand_user(str(arguments.get("cwd") or "."))
    return await asyncio.to_thread(paths_named, command, folder, older_than=start.time)


def heartbeat_file(home: Path, session: str) -> Path:
    """This file is touched while a call runs. After a kill, its time separates the call's changes from later ones."""
    return home / "snapshots" / session / "heartbeat"


def _take(
    journal: Journal, session: str, secrets: Secrets, event: Snapshot, stop: threading.Event | None = None
) -> Snapshot:
    """Return the event with its tree and the changes since `event.since`, or with the reason why it has no tree."""
    only = [os.fsencode(path) for path in event.paths] or None
    try:
        with SnapshotStore.of(journal.home, event.folder) as store:
            scan = Scan(store, Path(event.folder), secrets, only, not only, event.since, edited=only or ())
            scan.given_up = stop or scan.given_up
            tree = scan.take(session)
            changed = [os.fsdecode(one.path) for one in store.differences(event.since, tree)] if event.since else []
    except FolderTooLarge as error:
        return replace(event, since="", fault=LocalizedMessage(error.code, error.data))
    except STORE_ERRORS as error:
        fault = LocalizedMessage("rewind.failed", {"folder": event.folder, "cause": str(error)})
        return replace(event, since="", fault=fault)
    removed = tuple(sorted(set(event.removed) - set(changed)))[:MAX_LISTED]
    return replace(event, tree=tree, whole=not only, changed=tuple(changed[:MAX_LISTED]), removed=removed)


def _by_folder(paths: set[Path], folders: Sequence[Path]) -> dict[Path, list[str]]:
    """Group paths by project folder. A path outside the project goes under its nearest existing folder."""
    found = defaultdict(list)
    for path in sorted(path for path in paths if path.parents):
        project = (folder for folder in folders if folder in path.parents)
        folder = next(project, None) or next(filter(os.path.isdir, path.parents))
        found[folder].append(str(path.relative_to(folder)))
    return found


async def _touch_regularly(file: Path) -> None:
    while True:
        with suppress(OSError):
            file.touch()
        await asyncio.sleep(HEARTBEAT_SECONDS)


class _FolderChain:
    """The snapshots of one folder in one session. Sub-agents' commands overlap, so they all extend one chain."""

    def __init__(self, recorder: Recorder, folder: Path, is_project: bool) -> None:
        self.commands = 0  # running now
        self.jobs: dict[BackgroundJob, Snapshot] = {}  # those among them, each with the event that is to end it
        self._between_calls: dict[TreeSpan, list[BackgroundJob]] = {}  # unreported changes, and the jobs that ran
        self._edited: set[str] = set()  # by file tools, since the latest tree
        self._recorder, self._folder, self._is_project = recorder, folder, is_project
        self._lock = asyncio.Lock()
        self._last = ""  # the latest tree of the chain, while any command runs
        self._too_large: LocalizedMessage | None = None
        self._reported: set[str] = set()

    @asynccontextmanager
    async def around(self, call: Snapshot, at_risk: Sequence[Path], watched: WatchedCall) -> AsyncIterator[None]:
        """`at_risk` are paths that exist now, and whose removal is to be recorded."""
        stop = threading.Event()
        try:
            before = await self._record(call, stop)
        finally:
            stop.set()
        try:
            yield
        finally:
            gone = {path for path in at_risk if not os.path.lexists(path)}
            topmost = (path for path in gone if gone.isdisjoint(path.parents))
            removed = sorted(str(path).removeprefix(f"{self._folder}/") for path in topmost)
            after = replace(call, moment="after", since=before.tree, removed=tuple(removed))
            after.checked |= call.edit and watched.was_hooked()
            ending = asyncio.ensure_future(self._end(after, watched))
            try:
                await asyncio.shield(ending)
            finally:  # stopping the turn must not lose the record of what the call did
                await ending

    async def release(self, job: BackgroundJob) -> list[TreeSpan]:
        await self._record(self.jobs[job])
        del self.jobs[job]
        unreported, self._between_calls = self._between_calls, {}
        own = [span for span, jobs in unreported.items() if job in jobs and (job.moved or job.state == "ended")]
        if self.jobs:
            self._between_calls = {span: jobs for span, jobs in unreported.items() if span not in own}
        return own

    async def _end(self, call: Snapshot, watched: WatchedCall) -> None:
        if watched.job and watched.job not in self.jobs:
            self.commands += 1
            self.jobs[watched.job] = replace(call, removed=())
        after = await self._record(call)
        if not call.edit and call.since and after.tree not in ("", call.since):
            watched.spans.append(TreeSpan(self._folder, call.since, after.tree))
        if call.edit and self._is_project:  # a fork's worktree needs the whole folder as it was
            await self._record(replace(call, since="", paths=()))

    async def _record(self, event: Snapshot, stop: threading.Event | None = None) -> Snapshot:
        recorder = self._recorder
        async with self._lock:
            event = event if event.edit else replace(event, since=self._last)
            if self._too_large and not event.paths:
                event = replace(event, since="", fault=self._too_large)
            else:
                event = await asyncio.to_thread(
                    _take, recorder.journal, recorder.session, recorder.secrets, event, stop
                )
            if not event.edit:
                if event.changed and self.commands == len(self.jobs):
                    event = self._note_between_calls(event)
                self.commands += 1 if event.moment == "before" else -1
                self._last = (event.tree or self._last) if self.commands else ""
                self._edited.clear()
            self._edited.update(event.paths)
            recorder.publish(event)
            if (fault := event.fault) and fault.code not in self._reported:
                self._reported.add(fault.code)
                recorder.publish(Notice(fault.code, fault.data))
            if fault and fault.code != "rewind.failed":
                self._too_large = fault
        return event

    def _note_between_calls(self, event: Snapshot) -> Snapshot:
        """A job that was started in the background may be a server, beside which the user goes on working."""
        self._between_calls[TreeSpan(self._folder, event.since, event.tree, frozenset(self._edited))] = [*self.jobs]
        if any(job.moved for job in self.jobs):
            return event
        return replace(event, jobs=tuple(job.number for job in self.jobs))


class _FolderChains(dict[Path, _FolderChain]):
    """A session's chains, by folder."""


def recover_snapshots(recorder: Recorder) -> None:
    """After a kill, roll back an unfinished rewind, and take the snapshots that calls never got."""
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
                after = _take(journal, session, secrets, after)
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
