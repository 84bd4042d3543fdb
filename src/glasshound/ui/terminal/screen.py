"""The screen: a live area at the bottom, and finished blocks that are printed above it into the scrollback."""

import asyncio
import os
import sys
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import cast

from prompt_toolkit.application import Application
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from rich.color import ColorSystem
from rich.console import Console, RenderableType
from rich.segment import Segment

from glasshound.ui.terminal.blocks import THEME
from glasshound.ui.terminal.wrapping import rstripped

FRAME_SECONDS = 0.1
LINE_SECONDS = 0.002  # between lines typed ahead


class _Input(Vt100Input):
    """Delivers typed-ahead keys a line at a time, so that each line reaches the dialog that the last one opened."""

    def __init__(self) -> None:
        super().__init__(sys.stdin)
        self.typed_ahead: deque[KeyPress] = deque()
        self._pause: asyncio.TimerHandle | None = None

    def attach(self, input_ready_callback: Callable[[], None]) -> AbstractContextManager[None]:
        self._on_input = input_ready_callback
        return super().attach(input_ready_callback)

    def read_keys(self) -> list[KeyPress]:
        return self._next_line(_with_plain_enters(super().read_keys()))

    def flush_keys(self) -> list[KeyPress]:
        return self._next_line(super().flush_keys())

    def _next_line(self, new: list[KeyPress]) -> list[KeyPress]:
        self.typed_ahead += new
        line = []
        while self.typed_ahead and not self._pause:
            line.append(self.typed_ahead.popleft())
            if line[-1].key == Keys.Enter:
                self._pause = asyncio.get_running_loop().call_later(LINE_SECONDS, self._resume)
        return line

    def _resume(self) -> None:
        self._pause = None
        if self.typed_ahead:
            self._on_input()


def _with_plain_enters(keys: list[KeyPress]) -> list[KeyPress]:
    """Scripts end their lines with LF or CRLF, and lines typed before raw mode end with LF. Ctrl-J comes alone."""
    names = [press.key for press in keys]
    if len(keys) > 1 and names[-1] == Keys.ControlJ and Keys.Enter not in names:
        return [KeyPress(Keys.Enter, "\r") if press.key == Keys.ControlJ else press for press in keys]
    return keys[:1] + [press for last, press in pairwise(keys) if (last.key, press.key) != (Keys.Enter, Keys.ControlJ)]


class _Output(Vt100_Output):
    """Writes each frame in one piece, so that it does not flicker and bracketed paste is never off for long."""

    held = False

    def flush(self) -> None:
        try:
            if not self.held:
                super().flush()
        except OSError:  # the terminal has gone, and the session must still close
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())


class Screen:
    def __init__(self) -> None:
        self.output = cast(_Output, _Output.from_pty(sys.stdout, os.environ.get("TERM"), ColorDepth.from_env()))
        self.output.enable_cpr = False  # with it, the application would fill the window down to its last row
        self.input = _Input()
        self.app: Application[int] = Application(
            input=self.input,
            output=self.output,
            erase_when_done=True,
            before_render=self._begin_frame,
            after_render=self._end_frame,
        )
        self.app.ttimeoutlen = 0.05  # how long a lone Esc may be the start of a sequence
        self.blocks_printed = 0
        self._console = Console(theme=THEME, markup=False, emoji=False, highlight=False)
        self._options = self._console.options  # cached, as it reads the environment each time
        self._finished: list[RenderableType] = []
        self._after_gap = True
        self._timer: asyncio.TimerHandle | None = None

    @property
    def rows(self) -> int:
        return self.output.get_size().rows

    @property
    def width(self) -> int:
        return max(self.output.get_size().columns - 1, 10)

    def print(self, block: RenderableType) -> None:
        self._finished.append(block)
        self._after_gap = False
        self.blocks_printed += 1
        self.changed()

    def gap(self) -> None:
        if not self._after_gap:
            self._finished.append("")
        self._after_gap = True

    def paragraph(self, block: RenderableType) -> None:
        self.gap()
        self.print(block)

    def changed(self) -> None:
        """Request a redraw, at most one for each `FRAME_SECONDS`."""
        self._timer = self._timer or asyncio.get_running_loop().call_later(FRAME_SECONDS, self._redraw)

    def bell(self) -> None:
        self.output.bell()

    def lines(self, block: RenderableType) -> list[str]:
        """Render to lines with colour escapes and no padding, which would wrap when the window narrows."""
        rows = self._console.render_lines(block, self._options.update_width(self.width), pad=False)
        return ["".join(map(self._styled, rstripped(row))) for row in rows]

    def flush(self) -> None:
        blocks, self._finished = self._finished, []
        for block in blocks:
            self.output.write_raw("\r\n" if block == "" else "".join(f"{line}\r\n" for line in self.lines(block)))
        self.output.flush()

    def _styled(self, segment: Segment) -> str:
        if not (style := segment.style):
            return segment.text
        style = style.without_color if self._console.no_color else style
        return style.render(segment.text, color_system=ColorSystem.STANDARD)

    def _redraw(self) -> None:
        self._timer = None
        self.app.invalidate()

    def _begin_frame(self, _: object) -> None:
        # Not `run_in_terminal`: it leaves raw mode, where keys typed meanwhile are echoed and Enter becomes Ctrl-J.
        self.output.held = True
        if self._finished:
            self.app.renderer.erase()
            self.flush()

    def _end_frame(self, _: object) -> None:
        self.output.held = False
        self.output.flush()
