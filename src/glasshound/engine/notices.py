"""Warnings and plugins' messages on their way to the journal."""

import asyncio
import threading
from contextlib import suppress

from glasshound.core.events import Event, PluginMessage
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import JournalFailure


class NoticeQueue:
    """Holds events until a front end is listening. Any thread may add one."""

    def __init__(self) -> None:
        self.pending: list[Event] = []
        self._seen: set[str] = set()
        self._recorder: Recorder | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._thread = threading.get_ident()

    def notify(self, event: Event) -> None:
        if self._loop and threading.get_ident() != self._thread:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.notify, event)
            return
        # Files are read again at each turn and some hooks fire at each token, but one report of a fault is enough.
        if not isinstance(event, PluginMessage):
            if repr(event) in self._seen:
                return
            self._seen.add(repr(event))
        self.pending.append(event)
        self._flush()

    def open(self, recorder: Recorder) -> None:
        self._recorder, self._loop = recorder, asyncio.get_running_loop()
        self._flush()

    def close(self) -> None:
        self._recorder = None

    def _flush(self) -> None:
        with suppress(JournalFailure):  # the turn's next event fails in the same way, and reports it
            while self._recorder and self.pending:
                self._recorder.publish(self.pending.pop(0))
