"""Plans, previews and runs a rewind, or undoes one."""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from glasshound.core import events
from glasshound.core.encoding import as_utf8
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import real_path
from glasshound.core.i18n import LocalizedMessage, translate
from glasshound.core.secrets import Secrets, is_secret_file
from glasshound.engine.snapshots import MAX_LISTED, missing_snapshots
from glasshound.engine.turn import recover_interrupted_turn
from glasshound.insight.rewind.attribution import Period, of_other_sessions, periods_in
from glasshound.insight.rewind.restore import Restoration, Trash, display_path, list_paths
from glasshound.journal.queries import UnfinishedSnapshots, events_of
from glasshound.journal.recorder import Recorder
from glasshound.journal.snapshots.store import STORE_ERRORS, SnapshotStore, TreeEntry
from glasshound.journal.store import Journal
from glasshound.tools.files.diff import unified_diff

MAX_DIFF = 100_000  # characters of a preview
RewindScope = Literal["files", "conversation"]
_READ = (events.Job, events.RunStart, events.Fork, events.Rewind, events.Snapshot, events.ToolCall, events.ToolResult)
_RUN_PROGRAMS = ("agent_run_shell_command", "shell", "run_python")
# What a rewind leaves by design. Any other note means that something could not be restored.
_LEFT_BY_DESIGN = ("left_ignored", "left_not_empty", "left_by_choice", "left_other_session")
_EXPECTED = ("commands", "checks", "background", *_LEFT_BY_DESIGN)


@dataclass(frozen=True)
class RewindRequest:
    turn: int | None  # None undoes the latest rewind
    only: RewindScope | None = None
    keep: tuple[str, ...] = ()  # files and folders to leave as they are; relative ones are in the session's folder
    note: str = ""  # for the model


class FileAction(Struct):
    path: str
    action: Literal["restore", "merge", "remove", "bring_back"]
    maybe_yours: bool = False  # it changed while a command ran, so the user may have changed it


class Preview(Struct):
    rewind: events.Rewind
    steps: list[FileAction]
    diff: str


def preview(journal: Journal, session: str, request: RewindRequest) -> Preview:
    with _planned(journal, session, request) as plan:
        steps, diff = [], ""
        for one in plan.restorations:
            for path, wanted in one.wanted.items():
                now, name = one.now.get(path), plan.name(one, path)
                kept: Literal["merge", "restore"] = "merge" if path in one.merged else "restore"
                marked = path in one.possibly_user_edited
                steps.append(FileAction(name, "remove" if not wanted else kept if now else "bring_back", marked))
                if len(diff) < MAX_DIFF and not is_secret_file(one.folder / os.fsdecode(path), plan.folder):
                    diff += _diff(one, name, now, wanted)
        return Preview(plan.event(), steps, Secrets().mask(diff)[:MAX_DIFF])


def rewind(recorder: Recorder, request: RewindRequest) -> events.Rewind:
    """Plan again and apply it, since the files may have changed while a preview was being read."""
    recover_interrupted_turn(recorder)
    with _planned(recorder.journal, recorder.session, request) as plan:
        name, trash = "redo" if request.turn is None else "rewind", Trash(recorder.journal.home, recorder.session)
        working = [(one, [*one.wanted], *one.store_plan()) for one in plan.restorations if one.wanted]
        for one, _, before, goal in working:  # the intent comes first, so that a kill can be rolled back
            recorder.publish(events.Snapshot(str(one.folder), "before", name=name, tree=before, goal=goal))
        for one, *_ in working:
            plan.left += one.apply(trash.saver(one.folder))
        for one, paths, before, _ in working:
            after = events.Snapshot(str(one.folder), "after", name=name, tree=one.store_outcome(paths), since=before)
            recorder.publish(replace(after, changed=tuple(map(display_path, one.wanted))[:MAX_LISTED]))
        return recorder.publish(replace(plan.event(), saved_in=str(trash.folder or "")))


def is_complete(event: events.Rewind) -> bool:
    return all(note.code.removeprefix("rewind.") in _EXPECTED for note in event.left)


class _Plan:
    def __init__(self, stack: ExitStack, journal: Journal, session: str, request: RewindRequest) -> None:
        if parent := journal.parent_of(session):
            raise GlasshoundError("rewind.sub_agent", parent=parent)
        self._past = _events(journal, session)
        self._starts = [event for event in self._past if isinstance(event, events.RunStart)]
        self.folder = journal.find(session).folder
        self._keep = {Path(os.path.normpath(Path(self.folder, path))): path for path in request.keep}
        self._note = request.note
        self._kept: set[Path] = set()
        self._undone: events.Rewind | None = None
        self._rewind, seqs = self._redo() if request.turn is None else self._undo_turns(request.turn, request.only)
        self.left: list[LocalizedMessage] = []
        self.restorations: list[Restoration] = []
        if self._rewind.files:
            self._restore(stack, journal, session, [event for event in self._past if event.seq in seqs])
        if unknown := [typed for path, typed in self._keep.items() if path not in self._kept]:
            raise GlasshoundError("rewind.nothing_to_keep", paths=list_paths(unknown))

    def _restore(self, stack: ExitStack, journal: Journal, session: str, later: Sequence[events.Event]) -> None:
        # An imported snapshot names a folder that the user did not choose.
        ends = [one for one in later if isinstance(one, events.Snapshot) and one.since and not journal.is_imported(one)]
        dropped = [one for one in ends if one.changed and not _is_stored(journal, one.folder, one.since, one.tree)]
        self.left += _not_undone(later, ends, dropped)
        undone = {one.seq for one in ends} - {one.seq for one in dropped} - _beside_servers(later)
        for folder, spans in _spans(self._past, undone).items():
            if not (is_there := Path(folder).is_dir()) or real_path(Path(folder)) != Path(folder):
                code = "rewind.folder_linked" if is_there else "rewind.folder_gone"
                self.left.append(LocalizedMessage(code, {"folder": folder}))
                continue
            others = of_other_sessions(journal, session, self._past, spans)
            others = [span for span in others if _is_stored(journal, span.source, span.before, span.after)]
            restoration = Restoration(stack, journal.home, session, Path(folder), spans, others, self._keeps)
            self.restorations.append(restoration)

    def _keeps(self, path: Path) -> bool:
        shown = Path(display_path(str(path)))
        self._kept |= (found := {one for one in self._keep if path.is_relative_to(one) or shown.is_relative_to(one)})
        return bool(found)

    def name(self, restoration: Restoration, path: bytes) -> str:
        at_home = str(restoration.folder) == self.folder
        return display_path(path if at_home else os.path.join(bytes(restoration.folder), path))  # noqa: PTH118 (bytes)

    def event(self) -> events.Rewind:
        changed = [self.name(one, path) for one in self.restorations for path in one.wanted]
        left = [
            LocalizedMessage(f"rewind.left_{reason}", {"paths": list_paths(self.name(one, path) for path in paths)})
            for one in self.restorations
            for reason, paths in one.left.items()
        ]
        if self._undone and self._undone.saved_in and any("conflict" in one.left for one in self.restorations):
            left.append(LocalizedMessage("rewind.saved_earlier", {"folder": self._undone.saved_in}))
        observation = self._note or self._observation(changed)
        return replace(self._rewind, changed=tuple(changed), left=(*left, *self.left), observation=observation)

    def _observation(self, changed: Sequence[str]) -> str:
        """Tell the model about files that no longer match the conversation that it will read."""
        last = self._starts[-1]
        if changed and self._undone and self._undone.seq < last.seq:
            return translate("rewind.observation_back", last.lang, paths=list_paths(changed))
        if changed and not (self._rewind.conversation or self._undone):
            return translate("rewind.observation", last.lang, paths=list_paths(changed))
        return ""

    def _undo_turns(self, turn: int, only: RewindScope | None) -> tuple[events.Rewind, range]:
        if not (start := next((start for start in self._starts if start.turn == turn), None)):
            raise GlasshoundError("rewind.no_turn", turn=turn, turns=len(self._starts))
        then, now, since = self._last_rewind(start.seq), self._last_rewind(), range(turn, len(self._starts) + 1)
        conversation, files = only != "files", only != "conversation"
        rewound = tuple(sorted({*then.rewound, *since})) if conversation else now.rewound
        reverted = tuple(sorted({*then.reverted, *since})) if files else now.reverted
        return events.Rewind(turn, conversation, files, rewound, reverted), range(start.seq, self._past[-1].seq + 1)

    def _redo(self) -> tuple[events.Rewind, range]:
        undoable: list[tuple[events.Rewind, int]] = []  # each with the seq at which its snapshots begin
        since = 1
        for event in self._past:
            if isinstance(event, events.Rewind):
                undoable = undoable[:-1] if event.undoes else [*undoable, (event, since)]
            since = since if isinstance(event, events.Snapshot) and not event.call_id else event.seq + 1
        if not undoable:
            raise GlasshoundError("rewind.nothing_to_take_back")
        last, since = undoable[-1]
        self._undone, then = last, self._last_rewind(last.seq)
        redo = events.Rewind(last.to_turn, last.conversation, last.files, then.rewound, then.reverted, last.seq)
        return redo, range(since, last.seq)

    def _last_rewind(self, before: float = float("inf")) -> events.Rewind:
        earlier = (event for event in reversed(self._past) if isinstance(event, events.Rewind) and event.seq < before)
        return next(earlier, events.Rewind(0, False, False))


@contextmanager
def _planned(journal: Journal, session: str, request: RewindRequest) -> Iterator[_Plan]:
    try:
        with ExitStack() as stack:
            yield _Plan(stack, journal, session, request)
    except STORE_ERRORS as error:
        raise GlasshoundError("rewind.unreadable", cause=str(error)) from error


def _events(journal: Journal, session: str) -> list[events.Event]:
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


def _not_undone(
    later: Sequence[events.Event], ends: Sequence[events.Snapshot], dropped: Sequence[events.Snapshot]
) -> Iterator[LocalizedMessage]:
    snapshots = [event for event in later if isinstance(event, events.Snapshot) and event.call_id]
    results = [event for event in later if isinstance(event, events.ToolResult) and event.outcome in ("ok", "failed")]
    changing = {result.call_id: result.name for result in results if result.diff or result.name in _RUN_PROGRAMS}
    changing |= {snapshot.call_id: snapshot.name for snapshot in snapshots}
    ended = {event.seq for event in ends}
    covered = {one.call_id for one in snapshots if one.moment == "after" and (one.seq in ended or one.unseen)}
    if missed := [name for call_id, name in changing.items() if call_id not in covered]:
        yield LocalizedMessage("rewind.no_snapshot", {"count": len(missed), "names": list_paths(missed)})
    if dropped:
        yield LocalizedMessage("rewind.dropped", {"paths": list_paths(path for one in dropped for path in one.changed)})
    if unseen := [path for snapshot in snapshots for path in snapshot.unseen]:
        yield LocalizedMessage("rewind.left_unseen", {"paths": list_paths(unseen)})
    calls = (event for event in later if isinstance(event, events.ToolCall) and event.call_id in covered)
    if any(call.arguments.get("background") for call in calls) or any(isinstance(one, events.Job) for one in later):
        yield LocalizedMessage("rewind.background")
    if any(snapshot.checked and snapshot.changed for snapshot in snapshots):
        yield LocalizedMessage("rewind.checks")
    if commands := {one.call_id for one in snapshots if one.call_id in covered and not one.edit}:
        yield LocalizedMessage("rewind.commands", {"count": len(commands)})


def _diff(restoration: Restoration, name: str, now: TreeEntry | None, wanted: TreeEntry | None) -> str:
    old, new = as_utf8(restoration.content(now)), as_utf8(restoration.content(wanted))
    modes = ""
    if now and wanted and now.kind == wanted.kind and now.mode != wanted.mode:
        modes = f"diff a/{name} b/{name}\nold mode {now.mode:o}\nnew mode {wanted.mode:o}\n"
    if old is None or new is None or old == new:
        return modes
    return modes + unified_diff(old, new, f"a/{name}" if now else "/dev/null", f"b/{name}" if wanted else "/dev/null")
