"""Tells the user when a server has been silent for unusually long. Whether to give up is the model's decision."""

import asyncio
import time
from contextlib import suppress

from glasshound.core.events import Progress
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import JournalFailure

BEFORE_OUTPUT_SECONDS, WITHIN_OUTPUT_SECONDS, REPEAT_SECONDS = 20.0, 10.0, 5.0


class SilenceReporter:
    """A timer reads a timestamp now and then, so that a chunk of output costs only an assignment."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._timer: asyncio.TimerHandle | None = None
        self._since, self._usual = 0.0, BEFORE_OUTPUT_SECONDS

    def start(self) -> None:
        self.stop()
        self._since, self._usual = time.monotonic(), BEFORE_OUTPUT_SECONDS
        self._check()

    def note_output(self) -> None:
        self._since, self._usual = time.monotonic(), WITHIN_OUTPUT_SECONDS

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _check(self) -> None:
        silent = time.monotonic() - self._since
        if silent >= self._usual:
            with suppress(JournalFailure):  # the turn's next event fails in the same way, and reports it
                self._recorder.publish(Progress("silence", round(silent)))
        wait = min(self._usual - silent, REPEAT_SECONDS) if silent < self._usual else REPEAT_SECONDS
        self._timer = asyncio.get_running_loop().call_later(wait, self._check)
