"""The user's edits of the history. Each is an event, so the journal still has what it hides."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from glasshound.core.events import HistoryEdit
from glasshound.journal.recorder import Recorder


@dataclass(frozen=True)
class HistoryEditor:
    """Each edit returns how many exchanges it hid."""

    recorder: Recorder

    def pop(self, turns: int = 1) -> int:
        gone = self._latest(turns)
        return self.hide("pop", [e.seq for e in self.recorder.conversation.exchanges if e.turn in gone])

    def truncate(self, turns: int) -> int:
        """Hide all but the latest turns."""
        kept = self._latest(turns)
        return self.hide("truncate", [e.seq for e in self.recorder.conversation.exchanges if e.turn not in kept])

    def hide(self, action: Literal["pop", "truncate", "prune"], seqs: Collection[int]) -> int:
        chosen = frozenset(seqs)
        if hidden := tuple(e.seq for e in self.recorder.conversation.exchanges if e.seq in chosen):
            self.recorder.publish(HistoryEdit(action, hidden))
        return len(hidden)

    def _latest(self, turns: int) -> set[int]:
        visible = sorted({exchange.turn for exchange in self.recorder.conversation.exchanges if exchange.turn})
        return set(visible[-turns:] if turns > 0 else [])
