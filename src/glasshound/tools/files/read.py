"""The `read_file` tool, which reads a page at a time."""

import asyncio
import codecs
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, BinaryIO, NamedTuple

from msgspec import Meta

from glasshound.core import read_ranges
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import media_kind
from glasshound.tools.base import Observation, tool
from glasshound.tools.context import ToolContext
from glasshound.tools.files import pdf
from glasshound.tools.files.access import (
    BLOCK_BYTES,
    MAX_EDIT_BYTES,
    MAX_KEY_LENGTH,
    clip_line,
    file_encoding,
    fingerprint,
    open_file,
)
from glasshound.tools.files.notebook import notebook_view

PAGE_LINES = 2000
PAGE_CHARACTERS = 50_000
LINE_CHARACTERS = 4000
MAX_SKIPPED_BYTES = 1_000_000_000

NonNegative = Annotated[int, Meta(ge=0)]  # models write 0 for "from the top" and for "all"


@tool("read", subject="file_path")
async def read_file(
    ctx: ToolContext,
    file_path: str,
    start_line: Annotated[NonNegative | None, "As the lines are numbered"] = None,
    num_lines: NonNegative | None = None,
) -> Observation:
    """Read a file: text, a notebook, a PDF or an image.

    A page is up to 2,000 lines; in a long file, grep first and read only that part. The number and tab that begin
    each line are not in the file, so leave them out of edits.
    """
    if ctx.host and media_kind(Path(file_path)) == "image":
        image = ctx.host.store_image(ctx.resolve(file_path))
        return Observation(ctx.translate("calls.image", path=file_path), shown=(image,))
    return await asyncio.to_thread(_read_text, ctx, file_path, start_line, num_lines)


def _read_text(ctx: ToolContext, file_path: str, start_line: int | None, num_lines: int | None) -> Observation:
    path, first = ctx.resolve(file_path), start_line or 1
    with open_file(path, file_path) as file:
        if pdf.is_pdf(file.peek(1)):
            extracted = pdf.pdf_text(ctx, file.read(pdf.MAX_BYTES + 1), file_path).encode()
            page = _read_page(ctx, io.BufferedReader(io.BytesIO(extracted)), file_path, first, num_lines)
            return Observation("\n".join([page.lines, *page.more]))
        version, encoding, size = fingerprint(file), file_encoding(file), os.fstat(file.fileno()).st_size
        if encoding is None:
            note = ctx.translate("tools.binary", path=file_path, size=size)
            return Observation(note, ok=False, seen=read_ranges.seen_version(path, version))
        cells = notebook_view(path, file)
        text: io.BufferedReader[Any] = io.BufferedReader(io.BytesIO(cells)) if cells else _as_utf8(file, encoding.codec)
        if not text.peek(1):
            note = ctx.translate("tools.empty_file", path=file_path)
            return Observation(note, seen=read_ranges.read_whole(path, version))
        page = _read_page(ctx, text, file_path, first, num_lines, is_small=size <= MAX_EDIT_BYTES)
    notes = [ctx.translate("tools.odd_bytes", name=encoding.name)] if "\ufffd" in page.lines else []
    if encoding.rivals and not page.lines.isascii():
        notes.append(ctx.translate("tools.guessed_encoding", name=encoding.name, rivals=encoding.rival_names))
    if cells:
        notes.append(ctx.translate("notebook.shown"))
    seen = read_ranges.read_lines(path, version, first, page.last_uncut)
    return Observation("\n".join([page.lines, *notes, *page.more]), seen=seen)


class _Page(NamedTuple):
    lines: str
    more: list[str]  # the note that says how to read on, if there is more
    last_uncut: int  # the number of the last line before any that was cut


def _read_page(
    ctx: ToolContext, text: io.BufferedReader, name: str, first: int, count: int | None, is_small: bool = True
) -> _Page:
    skipped = _skip_lines(text, first - 1)
    if not (rows := list(_lines(ctx, text, min(count or PAGE_LINES, PAGE_LINES)))):
        raise GlasshoundError("tools.past_the_end", path=name, lines=skipped)
    last = first + len(rows) - 1
    more = [_more_lines(ctx, text, first, last, is_small)] if text.peek(1) else []
    is_lone_line = last == 1 and not more  # which needs no number
    lines = rows[0][0] if is_lone_line else "".join(f"{number}\t{line}" for number, (line, _) in enumerate(rows, first))
    uncut = next((row for row, (_, is_cut) in enumerate(rows) if is_cut), len(rows))
    return _Page(lines, more, first + uncut - 1)


def _more_lines(ctx: ToolContext, rest: io.BufferedReader, first: int, last: int, is_small: bool) -> str:
    """The lines of a large file are not counted, since each page would then cost as much as the whole."""
    if not is_small:
        return ctx.translate("tools.more_lines", first=first, last=last, next=last + 1)
    total = last + _skip_lines(rest, MAX_SKIPPED_BYTES)
    return ctx.translate("tools.more_lines_of", first=first, last=last, next=last + 1, total=total)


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


def _lines(ctx: ToolContext, file: io.BufferedReader, lines: int) -> Iterator[tuple[str, bool]]:
    """Yield each line, and whether it was cut."""
    room, cut_notice = ctx.room(PAGE_CHARACTERS), ctx.translate("tools.line_cut")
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
