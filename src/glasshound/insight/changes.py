"""The files that a turn or a session changed, with each one's net diff and the calls behind it.

The diffs come from the snapshots, attributed as for a rewind, so git's state plays no part and the user's own edits are
left out. Where snapshots are missing, as in an imported session, the diffs that the calls recorded stand in.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from glasshound.core import events
from glasshound.core.encoding import as_utf8
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, translate
from glasshound.core.private_keys import without_private_keys
from glasshound.core.secrets import Secrets, is_secret_file
from glasshound.insight.rewind.attribution import Change, ChangeHistory
from glasshound.insight.rewind.recorded import RecordedChanges, events_in, start_of
from glasshound.insight.rewind.restore import name_in
from glasshound.journal.queries import SubAgentRuns, events_of, rewinds_with_effect, sub_agent_runs
from glasshound.journal.snapshots.checkout import path_in
from glasshound.journal.snapshots.scan import stamp_of
from glasshound.journal.snapshots.store import STORE_ERRORS, SnapshotStore, TreeEntry, digest_of
from glasshound.journal.store import Journal
from glasshound.tools.files.diff import by_file, merge_three_way, unified_diff

MAX_COMPARED_BYTES = 2_000_000
Status = Literal["added", "modified", "deleted", "unchanged"]
Withheld = Literal["secret", "binary", "large", "uncopied"]
_OF_CALLS = (events.RunStart, events.ToolResult, events.SubAgentStart)
_READ = (*_OF_CALLS, events.Fork, events.Job, events.JobChanges, events.Rewind, events.Snapshot, events.ToolCall)
_NOTES: dict[str, Withheld] = {  # what a recorded diff has in place of its lines
    translate(code, lang): why
    for lang in get_args(Lang)
    for code, why in dict[str, Withheld]({"jobs.secret_not_shown": "secret", "jobs.not_shown": "uncopied"}).items()
}


class ChangeCause(NamedTuple):
    """A call or a background job that changed a file."""

    step: int | None  # in the sub-agent's own session, if it is one's
    tool: str  # empty for a job
    job: int | None = None
    agent: str = ""  # the sub-agent, with its session in `child`
    child: str = ""


class _Report(NamedTuple):
    """What one event says was changed."""

    event: events.Event
    cause: ChangeCause
    folder: Path
    paths: Sequence[str]
    diff: str
    turn: int | None  # of the session itself, also for a sub-agent's call


@dataclass
class ChangedFile:
    """Contents are read only when asked for, which must be while `open_changes` lasts."""

    name: str
    path: Path
    secrets: Secrets
    is_secret: bool
    causes: list[ChangeCause] = field(default_factory=list)
    changes: Sequence[Change] = ()
    contents: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)
    recorded: list[str] = field(default_factory=list)  # the calls' own diffs
    has_snapshots: bool = True
    undone_by: events.Rewind | None = None
    last_left: Change | None = None  # the session's latest change to it, in any turn

    @property
    def status(self) -> Status:
        if self.has_snapshots and not self.changes:
            return "unchanged"
        if self.has_snapshots:
            existed, exists = _is_file(self.changes[0].before), _is_file(self.changes[-1].after)
        else:
            existed = not (self.recorded and self.recorded[0].startswith("--- /dev/null"))
            exists = not (self.recorded and "\n+++ /dev/null\n" in self.recorded[-1])
        if existed and exists:
            return "modified" if self.diffs or self.withheld or self.modes or not self.has_snapshots else "unchanged"
        return "deleted" if existed else "added" if exists else "unchanged"

    @cached_property
    def withheld(self) -> Withheld | None:
        """Why its lines are not shown."""
        noted = {_NOTES.get(diff.rstrip("\n").rpartition("\n")[2]) for diff in self.recorded}
        sides = [side for change in self.changes for side in change[:2] if side and _is_file(side)]
        if self.is_secret or "secret" in noted or any(side.kind == "secret" for side in sides):
            return "secret"
        if not self.has_snapshots:
            return "uncopied" if "uncopied" in noted or not self.recorded else None
        if uncopied := [side.kind for side in sides if not side.copied]:
            return "large" if "large" in uncopied else "uncopied"
        if any(len(self._bytes(side)) > MAX_COMPARED_BYTES for side in sides):
            return "large"
        return "binary" if any(as_utf8(self._bytes(side)) is None for side in sides) else None

    @property
    def modes(self) -> tuple[int, int] | None:
        before, after = (self.changes[0].before, self.changes[-1].after) if self.changes else (None, None)
        changed = before and after and before.kind == after.kind == "file" and before.mode != after.mode
        return (before.mode, after.mode) if before and after and changed else None

    @cached_property
    def diffs(self) -> list[str]:
        """One diff, unless someone else changed the same lines between two of the session's changes."""
        if self.withheld:
            return []
        if not self.has_snapshots:
            return self.recorded
        pairs: list[tuple[bytes, bytes]] = []
        for change in self.changes:
            before, after = (as_utf8(self._bytes(side)) or b"" for side in change[:2])
            # Taking the earlier change out of this one's starting point leaves only what others did in between.
            while pairs and (without := merge_three_way(pairs[-1][1], before, pairs[-1][0])) is not None:
                before, _ = without, pairs.pop()
            starts = [start for start, _ in pairs]  # a revert that overwrote a conflict has gone back to one of these
            pairs = pairs[: starts.index(after)] if after in starts else [*pairs, (before, after)]
        names = self._names(_is_file(self.changes[0].before), _is_file(self.changes[-1].after)) if pairs else ("", "")
        diffs = (unified_diff(_keyless(old), _keyless(new), *names) for old, new in pairs if old != new)
        return [self.secrets.mask(diff) for diff in diffs]

    @cached_property
    def counts(self) -> tuple[int, int]:
        """The lines added and removed."""
        signs = [line[:1] for diff in self.diffs for line in diff.split("\n")[2:]]
        return signs.count("+"), signs.count("-")

    @property
    def edited_since(self) -> bool:
        """Whether the file is no longer as the session left it."""
        if not self.last_left:
            return False
        left = self.last_left.after
        try:
            status = self.path.lstat()
            if not left or left.kind == "folder":
                return not (left and self.path.is_dir())
            if left.kind == "link":
                return digest_of(os.readlink(bytes(self.path))) != left.digest  # noqa: PTH115 (as it is)
            if stamp_of(status) == left.stamp and not left.fresh:
                return False
            same_size = left.copied and self.path.is_file() and status.st_size == len(self._bytes(left))
            return not (same_size and digest_of(self.path.read_bytes()) == left.digest)
        except OSError:
            return left is not None

    def as_text(self, lang: Lang) -> str:
        if (status := self.status) == "unchanged":
            return ""
        header = "--- {}\n+++ {}\n".format(*self._names(status != "added", status != "deleted"))
        return "".join(diff.rstrip("\n") + "\n" for diff in self.diffs) or f"{header}{self.note(lang)}\n"

    def note(self, lang: Lang) -> str:
        """What there is to say of a file that has no diff."""
        if self.withheld or not self.modes:
            return translate(f"changes.{self.withheld or 'no_lines'}", lang)
        return translate("changes.modes", lang, old=self.modes[0], new=self.modes[1])

    def _names(self, existed: bool, exists: bool) -> tuple[str, str]:
        name = self.name.lstrip("/")
        return f"a/{name}" if existed else "/dev/null", f"b/{name}" if exists else "/dev/null"

    def _bytes(self, entry: TreeEntry | None) -> bytes:
        return self.contents[entry.digest]() if entry and _is_file(entry) else b""


class Changes:
    """`turn` is 0 for the whole session."""

    def __init__(self, stack: ExitStack, journal: Journal, session: str, turn: int) -> None:
        self.turn, self._stack, self._journal = turn, stack, journal
        self._folder, self._secrets = journal.find(session).folder, Secrets()
        self._past = past = list(events_of(journal, session, *_READ))
        self._rewinds = rewinds_with_effect(past)
        self._files: dict[Path, ChangedFile] = {}
        reports = _reports_in(journal, past, {})
        self.turns = {report.turn for report in reports if report.paths}  # those that changed any file
        self.starts = [event for event in past if isinstance(event, events.RunStart)]
        recorded = RecordedChanges(journal, session, past, events_in(past, turn))
        histories = self._histories(recorded)
        self._add_reports([report for report in reports if turn in (0, report.turn)], recorded)
        for folder, history in histories.items():
            self._add_history(folder, history)
        whole = self._histories(RecordedChanges(journal, session, past, past)) if turn else histories
        for folder, history in whole.items():
            for path, change in history.latest.items():
                if (file := self._files.get(path_in(folder, path))) and file.has_snapshots:
                    file.last_left, file.contents = (history.changes[path] or [change])[-1], history.contents
        self.files = sorted(self._files.values(), key=lambda file: file.name)

    def _histories(self, recorded: RecordedChanges) -> dict[Path, ChangeHistory]:
        found = {}
        for folder, periods in recorded.periods.items():
            others = recorded.of_others(periods)
            sources = {period.source for period in (*periods, *others)}
            stores = {one: self._stack.enter_context(SnapshotStore.of(self._journal.home, one)) for one in sources}
            found[Path(folder)] = ChangeHistory(stores, periods, others)
        return found

    def _add_reports(self, reports: Sequence[_Report], recorded: RecordedChanges) -> None:
        dropped = {one.seq for one in recorded.dropped}
        kept = [one for one in recorded.ends if one.seq not in dropped]
        calls, turns = {one.call_id for one in kept}, {one.turn for one in kept}
        reverted = next((one.reverted for one in reversed(self._past) if isinstance(one, events.Rewind)), ())
        for event, cause, folder, paths, diff, turn in reports:
            diffs = _diffs_by_name(diff)
            for path in paths or diffs:  # older journals have only the diff
                file = self._file(folder / path)
                file.causes += [] if cause in file.causes else [cause]
                if self.turn or turn not in reverted:
                    file.recorded += filter(None, [diffs.get(path.lstrip("/"))])
                    file.has_snapshots &= turn in turns if cause.job else getattr(event, "call_id", "") in calls

    def _add_history(self, folder: Path, history: ChangeHistory) -> None:
        for raw in history.spared.get("other_session", ()):
            if not history.changes.get(raw):
                self._files.pop(path_in(folder, raw), None)
        snapshots = {one.time: one for one in self._past if isinstance(one, events.Snapshot)}
        for raw, changes in history.changes.items():
            path = path_in(folder, raw)
            kinds = {side.kind for change in changes for side in change[:2] if side} - {"folder", "moved_in"}
            if kinds - {"ignored"} or (kinds and is_secret_file(path, folder)):
                file = self._file(path)
                file.changes, file.contents = changes, history.contents
                if not file.causes:  # a stopped call's result names no files
                    ends = (snapshots[change.period.ended] for change in changes)
                    file.causes = [*dict.fromkeys(ChangeCause(one.step, one.name) for one in ends if one.call_id)]

    def _file(self, path: Path) -> ChangedFile:
        if path not in self._files:
            name = name_in(self._folder, path)
            self._files[path] = file = ChangedFile(name, path, self._secrets, is_secret_file(path, self._folder))
            undoing = (one for one in reversed(self._rewinds) if name in one.changed and self._is_undone_by(one))
            file.undone_by = next(undoing, None)
        return self._files[path]

    def _is_undone_by(self, rewind: events.Rewind) -> bool:
        if not self.turn:
            return True
        covered = rewind.to_turn in (0, self.turn) if rewind.path else rewind.to_turn <= self.turn
        return covered and start_of(self._past, self.turn).seq < rewind.seq


@contextmanager
def open_changes(journal: Journal, session: str, turn: int = 0) -> Iterator[Changes]:
    try:
        with ExitStack() as stack:
            yield Changes(stack, journal, session, turn)
    except STORE_ERRORS as error:
        raise GlasshoundError("changes.unreadable", cause=str(error)) from error


def _reports_in(journal: Journal, stored: Sequence[events.Event], children: dict[str, SubAgentRuns]) -> list[_Report]:
    """List what calls and jobs changed, with the calls of sub-agents at any depth."""
    reports: list[_Report] = []
    folder = Path()
    for event in stored:
        match event:
            case events.RunStart():
                folder = Path(event.folder)
            case events.Fork():  # a worktree has copies of the files
                reports = [one._replace(folder=Path(event.folder)) if one.folder == folder else one for one in reports]
                folder = Path(event.folder)
            case events.ToolResult() if event.changed or (event.diff and event.outcome == "ok"):
                cause = ChangeCause(event.step, event.name)
                reports.append(_Report(event, cause, folder, event.changed, event.diff or "", event.turn))
            case events.JobChanges():
                cause = ChangeCause(event.step, "", event.job)
                reports.append(_Report(event, cause, folder, event.changed, event.diff, event.turn))
            case events.SubAgentStart():
                if event.child not in children:
                    children[event.child] = sub_agent_runs(events_of(journal, event.child, *_OF_CALLS))
                for one in _reports_in(journal, children[event.child].pop(event.call_id, []), children):
                    cause = one.cause if one.cause.child else one.cause._replace(agent=event.agent, child=event.child)
                    reports.append(one._replace(cause=cause, turn=event.turn))
    return reports


def _diffs_by_name(diff: str) -> dict[str, str]:
    found: dict[str, str] = defaultdict(str)
    for part in by_file(diff):
        old, new, *_ = [*part.split("\n", 2), ""]
        if old.startswith("--- ") and new.startswith("+++ "):
            found[old[6:] if new == "+++ /dev/null" else new[6:].lstrip("/")] += part
    return found


def _is_file(entry: TreeEntry | None) -> bool:
    return entry is not None and entry.kind not in ("folder", "moved_in")


def _keyless(text: bytes) -> bytes:
    return without_private_keys(text.decode(errors="replace")).encode()
