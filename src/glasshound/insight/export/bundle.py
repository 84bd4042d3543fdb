"""The input of every export: a session's history and its sub-agents', masked."""

from collections.abc import Collection, Iterator
from itertools import takewhile

from glasshound.core import events
from glasshound.insight.export.redact import Key, NamedValue, known_keys, masked_events
from glasshound.insight.export.secret_files import SecretValues
from glasshound.insight.media import picture
from glasshound.journal.store import Journal

# Events that change neither the conversation nor its cost, so that a trace or a replay has no use for them.
BOOKKEEPING = (
    events.Prefill, events.ApprovalRequest, events.Approval, events.ToolStart, events.ModeChanged, events.Question,
    events.Snapshot, events.PluginAction, events.PluginMessage, events.PluginError, events.Notice, events.Job,
    events.JobChanges,
)  # fmt: skip


class Bundle:
    def __init__(self, journal: Journal, session: str) -> None:
        self.journal, self.session = journal, session
        self.histories: dict[str, list[events.AnyEvent]] = {}  # packed, and including inherited events
        self._paths: dict[tuple[str, int], events.ToolResult] = {}  # unmasked, since a mask may fall in a path
        self._add(session, list(journal.stored_events(session)))
        values = SecretValues(set(known_keys()))
        for history in (*self.histories.values(), *self._callers(session)):
            values.add_from(history)
        keys: list[Key] = [*values.anywhere, *(NamedValue(*pair) for pair in values.beside_name)]
        self.histories = {one: masked_events(history, keys) for one, history in self.histories.items()}

    def _callers(self, session: str) -> Iterator[Iterator[events.AnyEvent]]:
        """A sub-agent may have been given a secret that its caller read."""
        while parent := self.journal.parent_of(session):
            yield self.journal.stored_events(session := parent)

    def _add(self, session: str, history: list[events.AnyEvent]) -> None:
        self.histories[session] = history
        calls: dict[str, set[str | None]] = {}
        for event in history:
            if isinstance(event, events.SubAgentStart):
                calls.setdefault(event.child, set()).add(event.call_id)
            elif isinstance(event, events.ToolResult) and event.images:
                self._paths[event.session, event.seq] = event
        for child, its_calls in calls.items():
            if len(own := self._child_events(child, its_calls)) >= len(self.histories.get(child, ())):
                self._add(child, own)

    def _child_events(self, child: str, calls: set[str | None]) -> list[events.AnyEvent]:
        """Leave out any work that an ancestor gave the sub-agent after the fork."""

        def is_ours(event: events.Event) -> bool:
            return not isinstance(event, events.RunStart) or event.session != child or event.parent_call in calls

        return list(takewhile(is_ours, self.journal.stored_events(child)))

    def stored_events(
        self, session: str, after: int = 0, skip: Collection[type[events.Event]] = ()
    ) -> Iterator[events.AnyEvent]:
        return (event for event in self.histories[session] if event.seq > after and type(event) not in skip)

    def picture(self, result: events.ToolResult, index: int) -> bytes | None:
        original = self._paths[result.session, result.seq]
        return picture(self.journal, original, original.images[index])
