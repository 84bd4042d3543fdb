"""What the user types or pastes: the input box, its history, and the clipboard."""

import asyncio
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_completions
from prompt_toolkit.formatted_text import ANSI, StyleAndTextTuples, to_formatted_text
from prompt_toolkit.history import History
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    ConditionalContainer,
    Dimension,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.processors import ConditionalProcessor, PasswordProcessor, TabsProcessor
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar

from glasshound.core.errors import GlasshoundError
from glasshound.ui.commands import prompt_history
from glasshound.ui.terminal.dialogs import Dialog
from glasshound.ui.terminal.screen import Screen

PAUSE_SECONDS = 1.5  # of no typing, before a dialog takes the keyboard
_STYLE = {
    "mark": "ansicyan bold",
    "asking": "ansiyellow bold",
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default ansicyan bold reverse",
    "completion-menu.meta.completion": "bg:default fg:default dim",
    "completion-menu.meta.completion.current": "bg:default fg:default nodim",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:default",
}


class InputBox:
    """Holds the draft of a prompt or, while a dialog is open, its answer."""

    def __init__(self, screen: Screen, history: History, completer: Completer) -> None:
        self.screen = screen
        self.dialog: Dialog | None = None
        self.attached: list[Path] = []  # to the next prompt
        self.draft = Buffer(
            history=history,
            completer=completer,
            complete_while_typing=True,
            tempfile_suffix=".md",
            on_text_changed=self._draft_changed,
        )
        self.answer = Buffer(on_text_changed=lambda buffer: self.dialog.typed(buffer.text) if self.dialog else None)
        self._typed_at = 0.0
        self._dialog_lock = asyncio.Lock()

    def build_layout(
        self, above: Callable[[], list[str]], below: Callable[[], list[str]], search: Callable[[], str]
    ) -> None:
        asking = Condition(lambda: self.dialog is not None)
        secret = Condition(lambda: bool(self.dialog and self.dialog.secret))
        hidden = ConditionalProcessor(PasswordProcessor("•"), secret)
        toolbar = SearchToolbar(ignore_case=True, backward_search_prompt=search, forward_search_prompt=search)
        tabs = TabsProcessor(char1=" ", char2=" ")
        draft = BufferControl(self.draft, [tabs], search_buffer_control=toolbar.control, preview_search=True)
        parts: list[AnyContainer] = [
            _lines(above),
            ConditionalContainer(self._field(draft, "class:mark"), ~asking),
            ConditionalContainer(self._field(BufferControl(self.answer, [hidden]), "class:asking"), asking),
            toolbar,
            CompletionsMenu(max_height=8),
            ConditionalContainer(_lines(below), ~has_completions),
        ]
        self.screen.app.layout = Layout(HSplit(parts, align=VerticalAlign.TOP, window_too_small=Window()), draft)
        self.screen.app.style = Style.from_dict(_STYLE)

    async def ask(self, dialog: Dialog) -> list[str]:
        """Show a dialog once typing pauses, so that a draft's keys cannot answer it by accident."""
        async with self._dialog_lock:
            while self.screen.app.layout.is_searching or (dialog.from_turn and self._is_typing()):
                await asyncio.sleep(0.05)
            self._focus(dialog)
            try:
                return await dialog.answer
            finally:
                unsent = self.answer.text if dialog.from_turn else ""
                self._focus(None)
                self.restore_draft(unsent)

    def submit_answer(self) -> None:
        dialog = self.dialog
        if dialog and not dialog.answer.done() and (result := dialog.result(self.answer.text)) is not None:
            self.answer.reset()
            dialog.answer.set_result(result)

    def take_draft(self) -> str:
        text = self.draft.text
        self.draft.reset(append_to_history=True)
        return text

    def restore_draft(self, text: str) -> None:
        if text:
            self.draft.document = Document("\n".join(filter(None, [text, self.draft.text])))
            self.screen.changed()

    def _is_typing(self) -> bool:
        recent = time.monotonic() - self._typed_at < PAUSE_SECONDS
        return bool(self.screen.input.typed_ahead or (self.draft.text and recent))

    def _draft_changed(self, _: Buffer) -> None:
        self._typed_at = time.monotonic()

    def _focus(self, dialog: Dialog | None) -> None:
        self.answer.reset()
        self.draft.complete_state = None
        self.dialog = dialog
        self.screen.app.layout.focus(self.answer if dialog else self.draft)
        self.screen.app.invalidate()

    def _field(self, control: BufferControl, style: str) -> Window:
        return Window(
            control,
            height=lambda: Dimension(min=1, max=max(self.screen.rows // 2, 1)),
            wrap_lines=True,
            dont_extend_height=True,
            get_line_prefix=lambda row, wraps: [(style, "  " if row or wraps else "› ")],
        )


def _lines(source: Callable[[], list[str]]) -> Window:
    def text() -> StyleAndTextTuples:
        return [fragment for line in source() for fragment in (("", "\n"), *_fragments(line))][1:]

    return Window(FormattedTextControl(text), dont_extend_height=True)


@lru_cache(maxsize=256)
def _fragments(line: str) -> StyleAndTextTuples:
    """Merge `ANSI`'s fragments, one for each character, since every frame pays for each several times."""
    runs = groupby(to_formatted_text(ANSI(line)), key=itemgetter(0))
    return [(style, "".join(fragment[1] for fragment in run)) for style, run in runs]


class PromptHistory(History):
    def __init__(self, mask: Callable[[str], str]) -> None:
        super().__init__()
        self._mask = mask

    def append_string(self, string: str) -> None:
        super().append_string(prompt_history.as_entry(string, self._mask))

    def load_history_strings(self) -> Iterable[str]:
        return prompt_history.load()

    def store_string(self, string: str) -> None:
        prompt_history.save(string)


def copy_text(text: str) -> bool:
    """Return whether it was copied. Over SSH, this machine's clipboard is not the user's. This may block."""
    if os.environ.get("SSH_TTY"):
        return False
    import pyperclip

    try:
        pyperclip.copy(text)
    except pyperclip.PyperclipException:
        return False
    return True


def paste_image(folder: Path) -> Path:
    """Save the clipboard's image under `folder`. This may block."""
    from PIL import ImageGrab

    try:
        found = ImageGrab.grabclipboard()
    except (OSError, NotImplementedError) as error:
        raise GlasshoundError("terminal.no_clipboard", cause=error) from error
    if not found or isinstance(found, list):  # a list holds the names of copied files
        raise GlasshoundError("terminal.no_image")
    path = Path(tempfile.mkdtemp(dir=folder), "clipboard.png")
    found.save(path)
    return path
