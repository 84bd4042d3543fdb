"""A command's output, made safe and kept small, however much of it there is."""

import asyncio
import codecs
import io
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import get_args

from glasshound.core.i18n import Lang, translate
from glasshound.core.private_keys import before_unfinished_key, without_private_keys
from glasshound.core.secrets import Secrets
from glasshound.tools.context import ToolContext

HEAD_CHARACTERS = 8000
TAIL_CHARACTERS = 16_000
MAX_SPILL_BYTES = 50_000_000
LIVE_CHARACTERS = 2000

_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]{0,2000}(?:\a|\x1b\\)|[ -/]*[0-~])")
_OPEN_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,99}[ -/]{0,9}|\][^\a\x1b\n]{0,2000}\x1b?|[ -/]{0,9})\Z")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class OutputCleaner:
    """Bytes in; text out, with no escapes, control characters or keys. What may be half of one waits for the rest."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("replace"), translate=True)
        self._open_escape = self._open_key = ""

    def feed(self, chunk: bytes, final: bool = False) -> str:
        text = self._open_escape + self._decoder.decode(chunk, final)
        escape = None if final else _OPEN_ESCAPE.search(text, max(len(text) - 2100, 0))
        cut = escape.start() if escape else len(text)
        # Escapes go first, because `grep --color` puts them inside a key.
        text, self._open_escape = self._open_key + _CONTROL.sub("", _ESCAPE.sub("", text[:cut])), text[cut:]
        cut = len(text) if final else self._secrets.settled_length(text[: before_unfinished_key(text)])
        self._open_key = text[cut:]
        return self._secrets.mask(without_private_keys(text[:cut]))


def clean_text(secrets: Secrets, text: str) -> str:
    """For text that is whole."""
    return OutputCleaner(secrets).feed(text.encode(errors="replace"), final=True)


class BoundedOutput:
    """The head and tail of some text. Once those are not all of it, it goes to a file too."""

    def __init__(self, ctx: ToolContext) -> None:
        self._ctx = ctx
        self._kept = ""
        self._dropped = self._spilled = 0
        self._file: Path | None = None
        self._spilling = True

    def add(self, text: str) -> None:
        self._kept += text
        if (excess := len(self._kept) - HEAD_CHARACTERS - TAIL_CHARACTERS) > 0:
            if self._spilling:
                self._spill((text if self._dropped else self._kept).encode())
            self._dropped += excess
            self._kept = self._kept[:HEAD_CHARACTERS] + self._kept[-TAIL_CHARACTERS:]

    def __str__(self) -> str:
        if not self._dropped:
            return self._kept
        code = "tools.spilled" if self._spilling else "tools.partly_spilled" if self._spilled else "tools.not_spilled"
        note = self._ctx.translate(code, count=self._dropped, path=self._file, size=self._spilled)
        return f"{self._kept[:HEAD_CHARACTERS]}\n{note}\n{self._kept[HEAD_CHARACTERS:]}"

    def _spill(self, data: bytes) -> None:
        room = MAX_SPILL_BYTES - self._spilled
        try:
            if self._file is None:
                folder = self._ctx.ensure_spill()
                with tempfile.NamedTemporaryFile(dir=folder, prefix="", suffix=".txt", delete=False) as new:
                    self._file = Path(new.name)
            with self._file.open("ab") as file:
                file.write(data[:room])
        except OSError:
            self._spilling = False
        else:
            self._spilled += min(len(data), room)
            self._spilling = len(data) <= room


class Throttle:
    """Passes on the latest text, ever less often, because each showing is journalled."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._waiting = ""
        self._pause = 0.1
        self._timer: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        self._waiting += text
        if len(self._waiting) > LIVE_CHARACTERS:
            self._waiting = "…" + self._waiting[1 - LIVE_CHARACTERS :]
        if self._waiting and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._pause, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        text, self._waiting, self._timer = self._waiting, "", None
        self._pause = min(self._pause + 0.01, 5)
        if text:
            self._show(text)


# MERGED: The notices that stand in a tool's output for text that was left out. A model may copy one into a file.


_OURS = (
    *("tools.more_lines", "tools.line_cut", "tools.odd_bytes", "tools.guessed_encoding"),
    *("tools.spilled", "tools.partly_spilled", "tools.not_spilled", "lookup.more"),
    *("sandbox.head", "sandbox.whole", "attach.garbled", "attach.encoding"),
)
_FIELDS = ("first", "last", "next", "count", "size", "path", "end", "total", "name", "rivals")
_PLACEHOLDER = 777  # a number, because some fields have a number's format
_UNWORDED = (
    r"\[\.\.\. \d+ characters left out \.\.\.\]",  # a result that was shortened
    r"\[(?:Showing lines \d+-\d+ of \d+[^\n\]]*|\d+ more lines in file)\. Use offset=\d+ to continue\.\]",  # pi's
)


def added_notice(old: str, new: str) -> str | None:
    """A notice that `new` holds more often than `old`. It must end its line, so one quoted in code does not count."""
    found = _pattern().findall(new)
    before = _pattern().findall(old) if found else []
    return next((notice for notice in found if found.count(notice) > before.count(notice)), None)


@cache
def _pattern() -> re.Pattern[str]:
    data = dict.fromkeys(_FIELDS, _PLACEHOLDER)
    worded = [translate(code, lang, **data).strip() for code in _OURS for lang in get_args(Lang)]  # type: ignore[arg-type]
    ours = [re.escape(text).replace(str(_PLACEHOLDER), r"[^\n{}]{1,300}?") for text in worded]
    return re.compile(rf"(?:{'|'.join([*ours, *_UNWORDED])})(?=\r?$)", re.MULTILINE)
