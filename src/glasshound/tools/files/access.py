"""Shared by the file tools: opening files safely, and detecting that they have changed."""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, FileIO
from pathlib import Path
from typing import BinaryIO

from glasshound.core.encoding import Encoding, encoding_of
from glasshound.core.errors import GlasshoundError
from glasshound.tools.context import ToolContext

MAX_EDIT_BYTES = 10_000_000
BLOCK_BYTES = 1 << 16
MAX_KEY_LENGTH = 4000  # read this far past a cut, so that a secret which the cut splits is still masked


def display_path(ctx: ToolContext, path: Path) -> str:
    return str(path.relative_to(ctx.folder) if path.is_relative_to(ctx.folder) else path)


def clip_line(ctx: ToolContext, line: str, limit: int) -> str:
    masked = ctx.secrets.mask(line)
    return masked if len(masked) <= limit else masked[:limit] + ctx.translate("tools.line_cut")


@contextmanager
def open_file(path: Path, name: str) -> Iterator[BufferedReader]:
    """Open only a regular file: a pipe would block, and a device may act on being opened."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise GlasshoundError("tools.is_folder", path=name)
        if not stat.S_ISREG(mode):
            raise GlasshoundError("tools.special_file", path=name)
        file: BufferedReader = BufferedReader(FileIO(os.open(path, os.O_RDONLY | os.O_NONBLOCK)), BLOCK_BYTES)
        with file:
            yield file
    except (FileNotFoundError, NotADirectoryError) as error:
        raise GlasshoundError("tools.no_file", path=name) from error
    except OSError as error:
        raise GlasshoundError("core.unreadable", path=name, cause=error.strerror) from error


def file_encoding(file: BinaryIO) -> Encoding | None:
    """None for a binary file. An editable file is examined whole, so that reading and editing agree."""
    file.seek(0)
    if (size := os.fstat(file.fileno()).st_size) <= MAX_EDIT_BYTES:
        return encoding_of(_read_small(file, size))
    return encoding_of(file.read(MAX_EDIT_BYTES // 10) + file.readline(BLOCK_BYTES))


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def fingerprint(file: BinaryIO) -> str:
    """Hash the content, as timestamps are unreliable. A file too big to edit goes by its size and time."""
    status = os.fstat(file.fileno())
    if status.st_size > MAX_EDIT_BYTES:
        return f"{status.st_size}@{status.st_mtime_ns}"
    file.seek(0)
    return digest(_read_small(file, status.st_size))


def _read_small(file: BinaryIO, size: int) -> bytes:
    """Python sets aside as many bytes as are asked for. Files in /proc give no size, so they get the limit."""
    return file.read(size or MAX_EDIT_BYTES)
