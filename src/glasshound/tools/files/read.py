"""The `read_file` tool, which reads a page at a time."""

import codecs
import io
import os
from collections.abc import Iterator
from typing import Annotated, Any, BinaryIO

from msgspec import Meta

from glasshound.core import read_ranges
from glasshound.core.errors import GlasshoundError
from glasshound.tools.base import Observation, tool
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import BLOCK_BYTES, MAX_KEY_LENGTH, clip_line, file_encoding, fingerprint, open_file

PAGE_LINES = 2000
PAGE_CHARACTERS = 50_000
LINE_CHARACTERS = 4000
MAX_SKIPPED_BYTES = 1_000_000_000

NonNegative = Annotated[int, Meta(ge=0)]  # models write 0 for "from the top" and for "all"


@tool("read", subject="file_path")
def read_file(
    ctx: ToolContext, file_path: str, start_line: NonNegative | None = None, num_lines: NonNegative | None = None
) -> Observation:
    """Read a text file."""
    path, first = ctx.resolve(file_path), start_line or 1
    with open_file(path, file_path) as file:
        version, encoding = fingerprint(file), file_encoding(file)
        if encoding is None:
            note = ctx.translate("tools.binary", path=file_path, size=os.fstat(file.fileno()).st_size)
            return Observation(note, ok=False, seen=read_ranges.seen_version(path, version))
        text = _as_utf8(file, encoding.codec)
        if not text.peek(1):
            note = ctx.translate("tools.empty_file", path=file_path)
            return Observation(note, seen=read_ranges.read_whole(path, version))
        skipped = _skip_lines(text, first - 1)
        page = list(_page(ctx, text, min(num_lines or PAGE_LINES, PAGE_LINES)))
        if not page:
            raise GlasshoundError("tools.past_the_end", path=file_path, lines=skipped)
        has_more = bool(text.peek(1))
    lines, last = "".join(line for line, _ in page), first + len(page) - 1
    notes = [ctx.translate("tools.odd_bytes", name=encoding.name)] if "\ufffd" in lines else []
    if encoding.rivals and not lines.isascii():
        notes.append(ctx.translate("tools.guessed_encoding", name=encoding.name, rivals=encoding.rival_names))
    if has_more:
        notes.append(ctx.translate("tools.more_lines", first=first, last=last, next=last + 1))
    uncut = next((row for row, (_, is_cut) in enumerate(page) if is_cut), len(page))
    return Observation("\n".join([lines, *notes]), seen=read_ranges.read_lines(path, version, first, first + uncut - 1))


class _Transcoder(io.RawIOBase):
    def __init__(self, file: BinaryIO, codec: str) -> None:
        self._blocks = codecs.iterdecode(iter(lambda: file.read(BLOCK_BYTES), b""), codec, "replace")
        self._ready = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._ready = self._ready or next(self._blocks, "").encode()
        given, self._ready = self._ready[: len(buffer)], self._ready[len(buffer) :]
        buffer[: len(given)] = given
        return len(given)


def _as_utf8(file: io.BufferedReader, codec: str) -> io.BufferedReader:
    """Rewind to the start of the text, past any BOM."""
    file.seek(0)
    if codec != "utf-8":
        file = io.BufferedReader(_Transcoder(file, codec), BLOCK_BYTES)
    if file.peek(len(codecs.BOM_UTF8)).startswith(codecs.BOM_UTF8):
        file.read(len(codecs.BOM_UTF8))
    return file


def _page(ctx: ToolContext, file: io.BufferedReader, lines: int) -> Iterator[tuple[str, bool]]:
    """Yield each line, and whether it was cut."""
    room, cut_notice = PAGE_CHARACTERS, ctx.translate("tools.line_cut")
    for _ in range(lines):
        if room <= 0 or not (raw := file.readline(4 * LINE_CHARACTERS + MAX_KEY_LENGTH)):
            return
        has_rest = not raw.endswith(b"\n") and bool(_skip_lines(file, 1))
        line = clip_line(ctx, raw.decode(errors="replace").removesuffix("\n").removesuffix("\r"), LINE_CHARACTERS)
        room -= len(line) + 1
        yield line + "\n" if has_rest or raw.endswith(b"\n") else line, has_rest or line.endswith(cut_notice)


def _skip_lines(file: io.BufferedReader, wanted: int) -> int:
    skipped = size = 0
    unfinished = False
    while skipped < wanted and (block := file.peek(1)):
        if (size := size + len(block)) > MAX_SKIPPED_BYTES:
            raise GlasshoundError("tools.out_of_reach", limit=MAX_SKIPPED_BYTES)
        found = block.count(b"\n")
        if skipped + found >= wanted:
            file.read(len(block) - len(block.split(b"\n", wanted - skipped)[-1]))
            return wanted
        file.read(len(block))
        skipped, unfinished = skipped + found, not block.endswith(b"\n")
    return skipped + unfinished
