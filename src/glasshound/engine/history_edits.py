"""The user's edits of the history. Each is an event, so the journal still has what it hides."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from glasshound.core.events import HistoryEdit
from glasshound.journal.conversation import Exchange
from glasshound.journal.recorder import Recorder

EditAction = Literal["pop", "truncate", "prune"]


@dataclass(frozen=True)
class HistoryEditor:
    """Each edit returns how many exchanges it hid."""

    recorder: Recorder

    def pop(self, turns: int = 1) -> int:
        gone = self._latest(turns)
        return self._hide("pop", [e for e in self.recorder.conversation.exchanges if e.turn in gone])

    def truncate(self, turns: int) -> int:
        """Hide all but the latest turns."""
        kept = self._latest(turns)
        return self._hide("truncate", [e for e in self.recorder.conversation.exchanges if e.turn not in kept])

    def hide(self, action: EditAction, seqs: Collection[int]) -> int:
        chosen = frozenset(seqs)
        return self._hide(action, [e for e in self.recorder.conversation.exchanges if e.seq in chosen])

    def _hide(self, action: EditAction, exchanges: Sequence[Exchange]) -> int:
        if exchanges:
            turns = None if action == "prune" else len({e.turn for e in exchanges if e.turn})
            self.recorder.publish(HistoryEdit(action, tuple(e.seq for e in exchanges), turns))
        return len(exchanges)

    def _latest(self, turns: int) -> set[int]:
        visible = sorted({exchange.turn for exchange in self.recorder.conversation.exchanges if exchange.turn})
        return set(visible[-turns:] if turns > 0 else [])
