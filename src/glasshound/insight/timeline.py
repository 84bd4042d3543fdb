"""A session's time, tokens, failures, edits and compactions, step by step, in as many columns as can be told apart."""

from dataclasses import dataclass
from math import ceil

from glasshound.core import events
from glasshound.insight.find import FAILURES


@dataclass(slots=True)
class Stretch:
    """Consecutive steps. A sub-agent's time and edits count for the step that started it."""

    first: int
    last: int
    seconds: float = 0.0
    tokens: int = 0  # the most that one of the steps read, if the model reported it
    failures: int = 0
    edits: int = 0  # calls and jobs that changed files
    compactions: int = 0  # clearing old results is one too
    notable: int = 0  # the step to look at first


class Timeline:
    def __init__(self) -> None:
        self.steps: list[Stretch] = []
        self._began: float | None = None  # while a step runs
        self._edited: set[str] = set()  # the step's calls

    def apply(self, event: events.Event) -> bool:
        """Return whether the event changed a figure."""
        if isinstance(event, events.StepStart):
            self.steps.append(Stretch(event.step or 0, event.step or 0))
            self._began, self._edited = event.time, set()
            return True
        if not self.steps:
            return False
        step = self.steps[-1]
        match event:
            case events.ModelEnd() if event.step:
                step.tokens = event.usage.input_tokens if event.usage else 0
            case events.ToolResult() | events.SubAgentChanges():
                step.failures += isinstance(event, events.ToolResult) and event.outcome in FAILURES
                step.edits += bool(event.changed) and event.call_id not in self._edited
                self._edited |= {event.call_id} if event.changed else set()
            case events.JobChanges():
                step.edits += 1
            case events.Error() | events.Retry() | events.Parsed(errors=(_, *_)):
                step.failures += 1
            case events.Compaction() | events.ResultsCleared():
                step.compactions += 1
            case events.RunEnd():
                self._began = None
                return False
            case _:
                return False
        if self._began is not None and not _is_late(event):
            step.seconds = max(0.0, event.time - self._began)
        return True

    def columns(self, most: int) -> list[Stretch]:
        """Each column has the same number of steps, but for the last."""
        size = ceil(len(self.steps) / most) or 1
        return [merged(self.steps[start : start + size]) for start in range(0, len(self.steps), size)]


def merged(steps: list[Stretch]) -> Stretch:
    notable = max(steps, key=lambda one: (one.failures > 0, one.compactions > 0, one.edits > 0, one.seconds))
    return Stretch(
        first=steps[0].first,
        last=steps[-1].last,
        seconds=sum(one.seconds for one in steps),
        tokens=max(one.tokens for one in steps),
        failures=sum(one.failures for one in steps),
        edits=sum(one.edits for one in steps),
        compactions=sum(one.compactions for one in steps),
        notable=notable.first,
    )


def _is_late(event: events.Event) -> bool:
    """A turn that was killed gets its last results and its error only when the session is next opened."""
    return isinstance(event, events.Error) or (isinstance(event, events.ToolResult) and event.outcome == "interrupted")
