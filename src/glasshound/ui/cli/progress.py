"""Progress and remarks on standard error."""

import sys

from glasshound.core.events import Progress
from glasshound.core.i18n import Lang
from glasshound.ui.render.events import progress_line


class ProgressLine:
    """One line that is redrawn, or in a log a line for each quarter."""

    def __init__(self, lang: Lang) -> None:
        self._lang = lang
        self._shown: tuple[str, int] | None = None

    def show(self, event: Progress) -> None:
        place = (event.stage, 4 * event.done // event.total if event.total else 0)
        if sys.stderr.isatty() or place != self._shown:
            self.replace(progress_line(event, self._lang) + ("" if sys.stderr.isatty() else "\n"))
        self._shown = place

    def replace(self, text: str = "") -> None:
        wipe = "\r\x1b[K" if self._shown and sys.stderr.isatty() else ""
        self._shown = None
        if wipe or text:
            print(wipe + text, end="", file=sys.stderr, flush=True)
