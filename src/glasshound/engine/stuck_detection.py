"""Detects a turn that is stuck, repeating its calls.

A turn makes progress when a call gives a result that this call has not given before. Waiting counts too, since the
same question may get a new answer later. Repeats are counted from the last progress, so a cycle of any length is
found, and a test that is run again after each edit is not one.
"""

import re
from collections import Counter

from msgspec.structs import replace

from glasshound.core.events import ToolResult
from glasshound.core.i18n import Lang, translate
from glasshound.core.messages import ToolCallRequest
from glasshound.tools.base import InvalidCall
from glasshound.tools.context import ToolState
from glasshound.tools.shell.jobs import BackgroundJobs

WARN_AT, STOP_AT = 4, 9  # repeats of one call, or steps in a row in which no call ran
MAX_COPIES = 10  # of one call that run in one step
# Text that differs between two results that say the same.
_NOISE = re.compile(
    r"""\b(?: (?<=[0-9a-f]{10}/)\w{8}\.txt           # a spill file; first, as its name may look like the others
            | \d++(?:\.\d++)?[ ]?(?:m?s|secs?|seconds)  # a duration
            | \d\d:\d\d:\d\d(?:[.,]\d++)?            # a time of day
            | 0x\w++                                 # an address in memory
            | (?!\d{10})[0-9a-f]{10}                 # a sub-agent's session
    )\b
    | (?<=\[)(?:Job|工作)[ ]\d++                     # a background job's number
    """,
    re.VERBOSE,
)
_WAITING_TOOL = re.compile(r"(?<![a-z])(?:sleep|wait|poll)(?![a-z])", re.IGNORECASE)
_WAITING_COMMAND = re.compile(r"\bsleep[ (]++(?!0++(?!\.))[\d$.\"]|(?<![\w/.'\"])(?:wait|watch)\b", re.IGNORECASE)


class StuckDetector:
    def __init__(self, lang: Lang, tool_state: ToolState) -> None:
        self._lang, self._tool_state = lang, tool_state
        self._latest: dict[int, int] = {}  # by call, a hash of its latest result since a file was last changed
        self._first: dict[int, ToolResult] = {}  # by call; it is compared only if the call is made again
        self._results: set[int] = set()  # of the calls that were made more than once
        self._repeats = Counter[int]()  # by result, since the last progress
        self._in_step: set[int] = set()  # the calls of this step
        self._copies = Counter[int]()  # by call, in this step since the last call that was new to it
        self._any_ran = False  # in this step
        self._idle_steps = 0  # in a row, in which every call was refused or invalid
        self._warned = False
        self.is_stuck = False

    def check_copies(self, call: ToolCallRequest) -> None:
        """Raise if one step repeats a call too often. Concurrent calls start before any result can be counted."""
        if (key := _key(call)) not in self._in_step:
            self._in_step.add(key)
            self._copies.clear()
        self._copies[key] += 1
        if self._copies[key] > MAX_COPIES:
            raise InvalidCall("turn.too_many_copies", limit=MAX_COPIES)

    def record(self, call: ToolCallRequest, result: ToolResult) -> ToolResult:
        """Count the result, and return it with a note for the model if it has had the same one before."""
        key = _key(call)
        if result.outcome in ("ok", "failed"):
            self._any_ran = True
            self._count(key, call, result)
        if result.edit_diff:  # after a file changes, repeating a call is useful
            self._latest.clear()
        value = hash((result.observation, result.shown))
        repeated, self._latest[key] = self._latest.get(key) == value, value
        if not repeated:
            return result
        note = translate("calls.repeated", self._lang)
        return replace(result, repeated=True, observation=f"{result.observation}\n\n{note}")

    def end_step(self) -> str | None:
        """End a step that made calls. Return the code of a warning for the model, which always comes before a stop."""
        self._idle_steps = 0 if self._any_ran else self._idle_steps + 1
        self._any_ran, self._in_step = False, set()
        count = max(self._idle_steps, max(self._repeats.values(), default=0))
        self.is_stuck = self._warned and count >= STOP_AT
        warned, self._warned = self._warned, count >= WARN_AT
        if warned or not self._warned:
            return None
        return "turn.nothing_runs" if self._idle_steps >= WARN_AT else "turn.going_in_circles"

    def reset(self) -> None:
        """Start counting again, as when the model has been told something new."""
        self._repeats.clear()
        self._idle_steps, self._warned, self.is_stuck = 0, False, False

    def _count(self, key: int, call: ToolCallRequest, result: ToolResult) -> None:
        first = self._first.setdefault(key, result)
        if first is result or self._is_waiting(call):
            self.reset()
            return
        digest = _digest(key, result)
        if digest in self._results or digest == _digest(key, first):
            self._repeats[digest] += 1
        else:
            self._results.add(digest)
            self.reset()

    def _is_waiting(self, call: ToolCallRequest) -> bool:
        if call.name == "shell_job":
            jobs = self._tool_state.get(BackgroundJobs)
            running = {str(job.number) for job in jobs.running}
            return str(call.arguments.get("job")) in running
        script = call.arguments.get("command") or call.arguments.get("code") or ""
        return bool(_WAITING_TOOL.search(call.name) or _WAITING_COMMAND.search(str(script)))


def _key(call: ToolCallRequest) -> int:
    return hash((call.name, repr(sorted(call.arguments.items()))))


def _digest(key: int, result: ToolResult) -> int:
    return hash((key, _NOISE.sub("", result.observation), result.edit_diff, result.shown))
