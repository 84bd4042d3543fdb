"""What CLI handlers print with. Results go to standard output, and all else to standard error."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

import msgspec

from glasshound.core.events import Event, Progress
from glasshound.core.i18n import Lang
from glasshound.ui.render.events import describe_event, printable, progress_line


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")


def print_stderr(text: str, end: str = "\n") -> None:
    print(printable(text), end=end, file=sys.stderr, flush=True)


def print_event(event: Event, lang: Lang) -> None:
    if text := describe_event(event, lang):
        print_stderr(text)


def can_ask_user() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


@contextmanager
def private_stdout() -> Iterator[TextIO]:
    """Yield the real standard output. Whatever a plugin or its child process prints goes to standard error."""
    with os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as out:
        os.dup2(2, 1)
        yield out


class ProgressLine:
    """In a terminal, one line that is redrawn. In a log, a line for each quarter of the work."""

    def __init__(self, lang: Lang) -> None:
        self._lang = lang
        self._shown: tuple[str, int] | None = None

    def show(self, event: Progress) -> None:
        quarter = (event.stage, 4 * event.done // event.total if event.total else 0)
        if sys.stderr.isatty() or quarter != self._shown:
            self.replace(progress_line(event, self._lang) + ("" if sys.stderr.isatty() else "\n"))
        self._shown = quarter

    def close(self) -> None:
        self.replace()

    def replace(self, text: str = "") -> None:
        erase = "\r\x1b[K" if self._shown and sys.stderr.isatty() else ""
        self._shown = None
        if erase or text:
            print(erase + text, end="", file=sys.stderr, flush=True)
