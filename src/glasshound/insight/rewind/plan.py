"""Plans, previews and runs a rewind or the revert of one file, or undoes one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import takewhile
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
from glasshound.engine.snapshots import MAX_LISTED
from glasshound.engine.turn import recover_interrupted_turn
from glasshound.insight.rewind.recorded import RecordedChanges, events_in, past_events, start_of
from glasshound.insight.rewind.restore import Restoration, Trash, display_path, list_paths, name_in
from glasshound.journal.queries import rewinds_in_force
from glasshound.journal.recorder import Recorder
from glasshound.journal.snapshots.checkout import path_in
from glasshound.journal.snapshots.store import STORE_ERRORS, TreeEntry
from glasshound.journal.store import Journal
from glasshound.tools.files.diff import unified_diff

MAX_DIFF = 100_000  # characters of a preview
RewindScope = Literal["files", "conversation"]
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
    path: str = ""  # makes it a revert: of what `turn` alone did to this file, or with 0 of what the session did
    overwrite: bool = False  # a later change that conflicts is given up, once the file is saved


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
        self._past = past_events(journal, session)
        self._starts = [event for event in self._past if isinstance(event, events.RunStart)]
        self.folder = journal.find(session).folder
        self._keep = {Path(os.path.normpath(Path(self.folder, path))): path for path in request.keep}
        self._note, self._overwrite = request.note, request.overwrite
        self._kept: set[Path] = set()
        self._undone: events.Rewind | None = None
        path = request.path and name_in(self.folder, Path(os.path.normpath(Path(self.folder, request.path))))
        if request.turn is None:
            self._rewind, later = self._redo(path)
        else:
            self._rewind, later = (
                self._revert(path, request.turn) if path else self._undo_turns(request.turn, request.only)
            )
        self.left: list[LocalizedMessage] = []
        self.restorations: list[Restoration] = []
        if self._rewind.files:
            self._restore(stack, journal, session, later)
        if unknown := [typed for path, typed in self._keep.items() if path not in self._kept]:
            raise GlasshoundError("rewind.nothing_to_keep", paths=list_paths(unknown))

    def _restore(self, stack: ExitStack, journal: Journal, session: str, later: Sequence[events.Event]) -> None:
        recorded, path = RecordedChanges(journal, session, self._past, later), self._rewind.path
        if not path:
            self.left += _not_undone(later, recorded.ends, recorded.dropped)
        elif any(
            name_in(self.folder, Path(one.folder, name)) == path for one in recorded.dropped for name in one.changed
        ):
            self.left.append(LocalizedMessage("rewind.dropped", {"paths": path}))
        only = (lambda file: name_in(self.folder, file) == path) if path and not self._undone else None
        for folder, spans in recorded.periods.items():
            if not (is_there := Path(folder).is_dir()) or real_path(Path(folder)) != Path(folder):
                code = "rewind.folder_linked" if is_there else "rewind.folder_gone"
                self.left.append(LocalizedMessage(code, {"folder": folder}))
                continue
            restoration = Restoration(
                stack,
                journal.home,
                session,
                Path(folder),
                spans,
                recorded.of_others(spans),
                self._keeps,
                only=only,
                overwrite=self._overwrite,
            )
            self.restorations.append(restoration)

    def _keeps(self, path: Path) -> bool:
        shown = Path(display_path(str(path)))
        self._kept |= (found := {one for one in self._keep if path.is_relative_to(one) or shown.is_relative_to(one)})
        return bool(found)

    def name(self, restoration: Restoration, path: bytes) -> str:
        return name_in(self.folder, path_in(restoration.folder, path))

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
        if changed and self._undone and (self._undone.path or self._undone.seq < last.seq):
            return translate("rewind.observation_back", last.lang, paths=list_paths(changed))
        if changed and not (self._rewind.conversation or self._undone):
            return translate("rewind.observation", last.lang, paths=list_paths(changed))
        return ""

    def _revert(self, path: str, turn: int) -> tuple[events.Rewind, list[events.Event]]:
        now = self._last_rewind()
        return events.Rewind(turn, False, True, now.rewound, now.reverted, path=path), events_in(self._past, turn)

    def _undo_turns(self, turn: int, only: RewindScope | None) -> tuple[events.Rewind, list[events.Event]]:
        start = start_of(self._past, turn)
        then, now, since = self._last_rewind(start.seq), self._last_rewind(), range(turn, len(self._starts) + 1)
        conversation, files = only != "files", only != "conversation"
        rewound = tuple(sorted({*then.rewound, *since})) if conversation else now.rewound
        reverted = tuple(sorted({*then.reverted, *since})) if files else now.reverted
        later = [event for event in self._past if event.seq >= start.seq]
        return events.Rewind(turn, conversation, files, rewound, reverted), later

    def _redo(self, path: str) -> tuple[events.Rewind, list[events.Event]]:
        """Take back the latest rewind or revert, or with a path the latest revert of that file."""
        if not (undoable := [one for one in rewinds_in_force(self._past) if path in ("", one.path)]):
            raise GlasshoundError("changes.no_revert" if path else "rewind.nothing_to_take_back", path=path)
        self._undone = last = undoable[-1]
        then = self._last_rewind() if last.path else self._last_rewind(last.seq)
        redo = events.Rewind(
            last.to_turn, last.conversation, last.files, then.rewound, then.reverted, last.seq, path=last.path
        )
        earlier = (event for event in reversed(self._past) if event.seq < last.seq)
        its_snapshots = takewhile(lambda event: isinstance(event, events.Snapshot) and not event.call_id, earlier)
        return redo, [*its_snapshots][::-1]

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
