"""A tally of the edits that a session and its sub-agents made, less those that were undone, for comparing sessions."""

from collections.abc import Iterator, Sequence
from hashlib import sha256

from msgspec import Struct

from glasshound.core import events
from glasshound.journal.queries import SubAgentRuns, events_of, rewinds_with_effect, sub_agent_runs
from glasshound.journal.store import Journal
from glasshound.tools.files.diff import by_file


class FileChanges(Struct):
    edits: int = 0
    added: int = 0  # lines
    removed: int = 0
    commands: int = 0  # other calls that changed it, whose lines are not counted
    digest: str = ""  # equal where the same changes were made in the same order

    def add_to_digest(self, change: str) -> None:
        self.digest = sha256((self.digest + change).encode()).hexdigest()[:16]


def edited_files(journal: Journal, stored: Sequence[events.Event]) -> dict[str, FileChanges]:
    files: dict[str, FileChanges] = {}
    reverts = [one for one in rewinds_with_effect(stored) if one.path in one.changed]

    def is_reverted(path: str, event: events.Event) -> bool:
        return any(one.path == path and one.to_turn in (0, event.turn) and event.seq < one.seq for one in reverts)

    for event, diff in _edit_diffs(journal, _not_reverted(stored)):
        old, new, *lines = [*diff.split("\n"), ""]
        if not (old.startswith("--- ") and new.startswith("+++ ")):
            continue
        path = old[4:].removeprefix("a/") if new == "+++ /dev/null" else new[4:].removeprefix("b/")
        if is_reverted(path, event):
            continue
        file = files.setdefault(path, FileChanges())
        file.edits += 1
        file.added += sum(line.startswith("+") for line in lines)
        file.removed += sum(line.startswith("-") for line in lines)
        file.add_to_digest(diff)
    for event in _not_reverted(stored):
        if isinstance(event, events.Snapshot) and event.call_id and not event.edit:
            for path in (path for path in event.changed if not is_reverted(path, event)):
                file = files.setdefault(path, FileChanges())
                file.commands += 1
                file.add_to_digest(f"{event.session} {event.seq}")  # no diff, so only a shared call matches
    return files


def _edit_diffs(journal: Journal, stored: Sequence[events.Event]) -> Iterator[tuple[events.Event, str]]:
    """Yield each file's part of each edit, with the session's own event that led to it."""
    children: dict[str, SubAgentRuns] = {}
    results = [(event, result) for event in stored for result in _results(journal, [event], children)]
    for event, result in sorted(results, key=lambda pair: pair[1].time):
        yield from ((event, part) for part in by_file(result.edit_diff or ""))


def _not_reverted(stored: Sequence[events.Event]) -> list[events.Event]:
    reverted = next((event.reverted for event in reversed(stored) if isinstance(event, events.Rewind)), ())
    return [event for event in stored if event.turn not in reverted]


def _results(
    journal: Journal, stored: Sequence[events.Event], children: dict[str, SubAgentRuns]
) -> Iterator[events.ToolResult]:
    for event in stored:
        if isinstance(event, events.ToolResult):
            yield event
        elif isinstance(event, events.SubAgentStart):
            if event.child not in children:
                kinds = (events.RunStart, events.ToolResult, events.SubAgentStart)
                children[event.child] = sub_agent_runs(events_of(journal, event.child, *kinds))
            yield from _results(journal, children[event.child].pop(event.call_id, []), children)
