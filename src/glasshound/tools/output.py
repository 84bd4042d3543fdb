"""Clean a command's output and bound its size."""

import asyncio
import codecs
import io
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from glasshound.core.private_keys import before_unfinished_key, without_private_keys
from glasshound.core.secrets import Secrets
from glasshound.tools.context import ToolContext
from glasshound.tools.redraws import BACK, RETURN, Redraws, as_live, last_frames, moves_in

HEAD_CHARACTERS = 8000
TAIL_CHARACTERS = 16_000
MAX_SPILL_BYTES = 50_000_000
LIVE_CHARACTERS = 2000

_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]{0,2000}(?:\a|\x1b\\)|[ -/]*[0-~])"
_OPEN_ESCAPE = re.compile(r"\x1b(?:\[[0-?]{0,99}[ -/]{0,9}|\][^\a\x1b\n]{0,2000}\x1b?|[ -/]{0,9})\Z")
_ESCAPE_OR_CONTROL = re.compile(rf"{_ESCAPE}|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class _Masker:
    """Masks a stream of text. Holds back what may be the start of a secret."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self.held = ""

    def feed(self, text: str, final: bool) -> str:
        text = self.held + text
        cut = len(text) if final else self._secrets.settled_length(text[: before_unfinished_key(text)])
        self.held = text[cut:]
        return self._secrets.mask(without_private_keys(text[:cut]))


class OutputCleaner:
    """Decodes chunks, removing escapes, control characters and secrets. Holds back what may be half of one.

    With `keep_moves`, cursor movements are left in the text for `Redraws`. Otherwise a carriage return ends a line.
    """

    def __init__(self, secrets: Secrets, keep_moves: bool = False) -> None:
        self._masker, self._keep_moves = _Masker(secrets), keep_moves
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=not keep_moves)
        self._open_escape = ""

    def feed(self, chunk: bytes, final: bool = False) -> str:
        text = self._open_escape + self._decoder.decode(chunk, final).replace("\r\n", "\n")
        escape = None if final else _OPEN_ESCAPE.search(text, max(len(text) - 2100, 0))
        cut = escape.start() if escape else len(text)
        self._open_escape = text[cut:]
        # Escapes go first, because `grep --color` puts them inside a key.
        return self._masker.feed(_ESCAPE_OR_CONTROL.sub(self._replacement, text[:cut]), final)

    def _replacement(self, found: re.Match[str]) -> str:
        if not self._keep_moves:
            return ""
        return found[0] if found[0] in (RETURN, BACK) else moves_in(found[0])


def clean_text(secrets: Secrets, text: str) -> str:
    return OutputCleaner(secrets).feed(text.encode(errors="replace"), final=True)


class BoundedOutput:
    """Keeps the head and tail of some text. Text that is longer is also written to a spill file."""

    def __init__(self, ctx: ToolContext) -> None:
        self._ctx = ctx
        self._text = ""
        room = ctx.room(HEAD_CHARACTERS + TAIL_CHARACTERS)
        self._head = room * HEAD_CHARACTERS // (HEAD_CHARACTERS + TAIL_CHARACTERS)
        self._tail = room - self._head
        self._dropped = self._spilled = 0
        self._file: Path | None = None
        self._spilling = True

    def add(self, text: str) -> None:
        self._text += text
        if (excess := len(self._text) - self._head - self._tail) > 0:
            if self._spilling:
                self._spill((text if self._dropped else self._text).encode())
            self._dropped += excess
            self._text = self._text[: self._head] + self._text[-self._tail :]

    def __str__(self) -> str:
        if not self._dropped:
            return self._text
        code = "tools.spilled" if self._spilling else "tools.partly_spilled" if self._spilled else "tools.not_spilled"
        note = self._ctx.translate(code, count=self._dropped, path=self._file, size=self._spilled)
        return f"{self._text[: self._head]}\n{note}\n{self._text[self._head :]}"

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


class CommandOutput:
    """A program's unread output, cleaned and bounded. `show` gets all of it as it arrives; see `last_frames`."""

    def __init__(self, ctx: ToolContext, show: Callable[[str], None] | None = None) -> None:
        self._ctx, self.show = ctx, show
        self.last_written = time.monotonic()
        self._cleaner, self._redraws = OutputCleaner(ctx.secrets, keep_moves=True), Redraws()
        self._masker = _Masker(ctx.secrets)  # a second time, because backspaces can put a key together
        self._unread, self._already_read = BoundedOutput(ctx), ""

    def receive(self, chunk: bytes, final: bool = False) -> None:
        self.last_written = time.monotonic()
        text = self._cleaner.feed(chunk, final)
        self._unread.add(self._masker.feed(self._redraws.feed(text), final=False))
        if self.show and (live := as_live(text)):
            self.show(live)

    def read(self, final: bool) -> str:
        """Return the output since the last read. `final` adds what the cleaner is holding back."""
        if final:
            self.receive(b"", final=True)
        self._unread.add(self._masker.feed(self._redraws.unsettled(), final))
        unread, self._unread, self._redraws = str(self._unread), BoundedOutput(self._ctx), Redraws()
        self._already_read = (self._already_read + unread)[-TAIL_CHARACTERS:]
        return unread.rstrip("\n")

    def latest(self, characters: int, unread: bool = False) -> str:
        """Return the end of all the output, or of the unread part, without counting that as a read."""
        unsettled = _Masker(self._ctx.secrets).feed(self._masker.held + self._redraws.unsettled(), final=False)
        text = f"{'' if unread else self._already_read}{self._unread}{unsettled}".rstrip()
        return text if len(text) <= characters else "…" + text[1 - characters :]


class Throttle:
    """Passes on the latest text less and less often, because each update is journalled."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._pending = ""
        self._pause = 0.1
        self._timer: asyncio.TimerHandle | None = None

    def add(self, text: str) -> None:
        self._pending = last_frames(self._pending + text[-2 * LIVE_CHARACTERS :])
        if len(self._pending) > LIVE_CHARACTERS:
            self._pending = "…" + self._pending[1 - LIVE_CHARACTERS :]
        if self._pending and self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._pause, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        text, self._pending, self._timer = self._pending, "", None
        self._pause = min(self._pause + 0.01, 5)
        if text:
            self._show(text)
