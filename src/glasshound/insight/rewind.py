"""Going back to the moment before a turn, or before a rewind: in the conversation, the files or both."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from glasshound.core import events
from glasshound.core.words import GlasshoundError, Phrase, word
from glasshound.engine.snapshots import MAX_LISTED
from glasshound.insight.restoring import Restoration, Span, named, readable
from glasshound.insight.sifting import events_of
from glasshound.journal.recorder import Recorder
from glasshound.journal.snapshots.vault import FAULTS, Entry, Vault
from glasshound.journal.store import Journal
from glasshound.tools.diffs import unified_diff

MAX_DIFF = 100_000  # characters of a preview
Only = Literal["files", "conversation"]
_READ = (events.RunStart, events.Fork, events.Rewind, events.Snapshot, events.ToolCall, events.ToolResult)
_RUN_PROGRAMS = ("agent_run_shell_command", "shell", "run_python")


@dataclass(frozen=True)
class Wish:
    turn: int | None  # None takes back the latest rewind
    only: Only | None = None


class Step(Struct):
    path: str
    action: Literal["restore", "merge", "remove", "bring_back"]


class Preview(Struct):
    rewind: events.Rewind
    steps: list[Step]
    diff: str


def preview(journal: Journal, session: str, wish: Wish) -> Preview:
    with _planned(journal, session, wish) as plan:
        steps, diff = [], ""
        for one in plan.restorations:
            for path, wanted in one.wanted.items():
                now, name = one.now.get(path), plan.name(one, path)
                kept: Literal["merge", "restore"] = "merge" if path in one.merged else "restore"
                steps.append(Step(name, "remove" if not wanted else kept if now else "bring_back"))
                diff += _diff(one, name, now, wanted) if len(diff) < MAX_DIFF else ""
        return Preview(plan.event(), steps, diff[:MAX_DIFF])


def rewind(recorder: Recorder, wish: Wish) -> events.Rewind:
    """It looks at the files afresh, since they may have changed while a preview was being read."""
    with _planned(recorder.journal, recorder.session, wish) as plan:
        for one in filter(lambda one: one.wanted, plan.restorations):
            recorder.publish(events.Snapshot(str(one.folder), "before", tree=one.tree))
            plan.left += one.carry_out()
            changed = tuple(map(readable, one.wanted))[:MAX_LISTED]
            after = events.Snapshot(str(one.folder), "after", tree=one.snapshot(), since=one.tree, changed=changed)
            recorder.publish(after)
        return recorder.publish(plan.event())


class _Plan:
    def __init__(self, opened: ExitStack, journal: Journal, session: str, wish: Wish) -> None:
        if parent := journal.parent_of(session):
            raise GlasshoundError("rewind.sub_agent", parent=parent)
        self._past = list(events_of(journal, session, *_READ))
        self._starts = [event for event in self._past if isinstance(event, events.RunStart)]
        self._folder = journal.find(session).folder
        self._rewind, since = self._taking_back() if wish.turn is None else self._going_back(wish.turn, wish.only)
        self.left: list[Phrase] = []
        self.restorations: list[Restoration] = []
        if self._rewind.files:
            later = [event for event in self._past if event.seq >= since]
            usable = [event for event in later if _is_usable(journal, event)]
            self.left += _beyond_reach(later, usable)
            for folder, spans in _spans(self._past, usable).items():
                if Path(folder).is_dir():
                    self.restorations.append(Restoration(opened, journal.home, session, Path(folder), spans))
                else:
                    self.left.append(Phrase("rewind.folder_gone", {"folder": folder}))

    def name(self, restoration: Restoration, path: bytes) -> str:
        at_home = str(restoration.folder) == self._folder
        return readable(path if at_home else os.path.join(bytes(restoration.folder), path))  # noqa: PTH118 (bytes)

    def event(self) -> events.Rewind:
        changed = [self.name(one, path) for one in self.restorations for path in one.wanted]
        left = [
            Phrase(f"rewind.left_{reason}", {"paths": named(self.name(one, path) for path in paths)})
            for one in self.restorations
            for reason, paths in one.left.items()
        ]
        remembers = changed and not (self._rewind.conversation or self._rewind.undoes)
        told = word("rewind.observation", self._starts[-1].lang, paths=named(changed)) if remembers else ""
        return replace(self._rewind, changed=tuple(changed), left=(*left, *self.left), observation=told)

    def _going_back(self, turn: int, only: Only | None) -> tuple[events.Rewind, int]:
        if not (start := next((start for start in self._starts if start.turn == turn), None)):
            raise GlasshoundError("rewind.no_turn", turn=turn, turns=len(self._starts))
        then, now, since = self._standing(start.seq), self._standing(), range(turn, len(self._starts) + 1)
        conversation, files = only != "files", only != "conversation"
        rewound = tuple(sorted({*then.rewound, *since})) if conversation else now.rewound
        reverted = tuple(sorted({*then.reverted, *since})) if files else now.reverted
        return events.Rewind(turn, conversation, files, rewound, reverted), start.seq

    def _taking_back(self) -> tuple[events.Rewind, int]:
        undoable: list[tuple[events.Rewind, int]] = []  # each with the seq at which its snapshots begin
        since = 1
        for event in self._past:
            if isinstance(event, events.Rewind):
                undoable = undoable[:-1] if event.undoes else [*undoable, (event, since)]
            elif event.turn:
                undoable = []
            since = since if isinstance(event, events.Snapshot) and not event.call_id else event.seq + 1
        if not undoable:
            raise GlasshoundError("rewind.nothing_to_take_back")
        last, since = undoable[-1]
        then = self._standing(last.seq)
        return events.Rewind(last.to_turn, last.conversation, last.files, then.rewound, then.reverted, last.seq), since

    def _standing(self, before: float = float("inf")) -> events.Rewind:
        earlier = (event for event in reversed(self._past) if isinstance(event, events.Rewind) and event.seq < before)
        return next(earlier, events.Rewind(0, False, False))


@contextmanager
def _planned(journal: Journal, session: str, wish: Wish) -> Iterator[_Plan]:
    try:
        with ExitStack() as opened:
            yield _Plan(opened, journal, session, wish)
    except FAULTS as error:
        raise GlasshoundError("rewind.unreadable", cause=str(error)) from error


def _is_usable(journal: Journal, event: events.Event) -> bool:
    """An imported snapshot names a folder that the user did not choose."""
    if not (isinstance(event, events.Snapshot) and event.since) or journal.is_imported(event):
        return False
    with Vault.of(journal.home, event.folder) as vault:
        return vault.has(event.since) and vault.has(event.tree)


def _spans(past: Sequence[events.Event], usable: Sequence[events.Event]) -> dict[str, list[Span]]:
    """By the folder to undo them in. A fork into a worktree takes the earlier ones along."""
    spans: dict[str, list[Span]] = defaultdict(list)
    folder, seqs = "", {event.seq for event in usable}
    for event in past:
        if isinstance(event, events.Fork) and event.folder != folder and folder in spans:
            spans[event.folder] = spans.pop(folder)
        if isinstance(event, events.RunStart | events.Fork):
            folder = event.folder
        elif isinstance(event, events.Snapshot) and event.seq in seqs and event.changed:
            spans[event.folder].append(Span(event.folder, event.since, event.tree))
    return spans


def _beyond_reach(later: Sequence[events.Event], usable: Sequence[events.Event]) -> Iterator[Phrase]:
    snapshots = [event for event in later if isinstance(event, events.Snapshot) and event.call_id]
    results = [event for event in later if isinstance(event, events.ToolResult) and event.outcome in ("ok", "failed")]
    changing = {result.call_id: result.name for result in results if result.diff or result.name in _RUN_PROGRAMS}
    changing |= {snapshot.call_id: snapshot.name for snapshot in snapshots}
    ended = {event.seq for event in usable}
    covered = {one.call_id for one in snapshots if one.moment == "after" and (one.seq in ended or one.unseen)}
    if missed := [name for call_id, name in changing.items() if call_id not in covered]:
        yield Phrase("rewind.no_snapshot", {"count": len(missed), "names": named(missed)})
    if unseen := [path for snapshot in snapshots for path in snapshot.unseen]:
        yield Phrase("rewind.left_unseen", {"paths": named(unseen)})
    calls = (event for event in later if isinstance(event, events.ToolCall) and event.call_id in covered)
    if any(call.arguments.get("background") for call in calls):
        yield Phrase("rewind.background")
    if commands := {one.call_id for one in snapshots if one.call_id in covered and not one.edit}:
        yield Phrase("rewind.commands", {"count": len(commands)})


def _diff(restoration: Restoration, name: str, now: Entry | None, wanted: Entry | None) -> str:
    old, new = restoration.content(now), restoration.content(wanted)
    modes = ""
    if now and wanted and now.kind == wanted.kind and now.mode != wanted.mode:
        modes = f"diff a/{name} b/{name}\nold mode {now.mode:o}\nnew mode {wanted.mode:o}\n"
    if old == new or b"\0" in old or b"\0" in new:
        return modes
    return modes + unified_diff(old, new, f"a/{name}" if now else "/dev/null", f"b/{name}" if wanted else "/dev/null")
