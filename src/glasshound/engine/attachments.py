"""Files that go to the model with a prompt."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from glasshound.core.events import Notice
from glasshound.core.files import check_attachment
from glasshound.core.messages import Media, Piece
from glasshound.core.words import GlasshoundError
from glasshound.engine.media import Tell, keep_media, kind_of
from glasshound.journal.recorder import Recorder
from glasshound.models.model import Model
from glasshound.tools.files import shown
from glasshound.tools.sandbox.data import lend
from glasshound.tools.workspace import Workspace

MAX_TEXT_BYTES = 500_000
# With run_python, a data file can be larger or binary, and the model reads only the start of a long one.
MAX_DATA_BYTES, MAX_WHOLE_DATA_BYTES = 100_000_000, 20_000
HEAD_LINES, HEAD_CHARACTERS = 6, 2000
DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".sqlite", ".db", ".npy", ".npz")


class _File(NamedTuple):
    path: Path
    name: str
    content: bytes
    text: str | None  # None if it is binary
    garbled: bool


def read_attachments(
    files: Sequence[Path], ws: Workspace, recorder: Recorder, model: Model, tell: Tell, has_python: bool
) -> tuple[list[Piece], tuple[Media, ...]]:
    """Each is also copied for the sandbox, which an agent of a later turn may have, once all are known to be good."""
    paths = [ws.resolve(str(file)) for file in files]
    read, media = [], []
    for path in paths:
        with _plainly_named(ws, path):
            if kind := kind_of(path):
                media.append(keep_media(recorder, path, kind, model, tell))
            else:
                read.append(_read(path, shown(ws, path), has_python))
    for path in filter(kind_of, paths):
        if path.stat().st_size <= MAX_DATA_BYTES:
            lend(ws, path.name, path.read_bytes())
    pieces = [_piece(file, ws, has_python) for file in read]
    for file in read:
        if file.garbled:
            tell(Notice("attach.not_utf8", {"name": file.path.name}))
    return pieces, tuple(media)


@contextmanager
def _plainly_named(ws: Workspace, path: Path) -> Iterator[None]:
    """An upload or a pasted picture lies in a folder that the user has never seen, so errors leave that out."""
    try:
        yield
    except GlasshoundError as error:
        is_elsewhere = not path.is_relative_to(ws.folder) and error.code != "attach.no_file"
        name = path.name if is_elsewhere else shown(ws, path)
        for field, value in error.data.items():
            if isinstance(value, str):  # a library's cause may quote the path, with escapes
                error.data[field] = value.replace(str(path), name).replace(repr(str(path)), repr(name))
        raise


def _is_data(path: Path) -> bool:
    return path.suffix.lower().strip() in DATA_SUFFIXES


def _read(path: Path, name: str, has_python: bool) -> _File:
    limit = MAX_DATA_BYTES if has_python or _is_data(path) else MAX_TEXT_BYTES
    try:
        check_attachment(path, name, limit)
        content = path.read_bytes()
    except OSError as error:
        raise GlasshoundError("core.unreadable", path=name, cause=error.strerror) from error
    text = _text_of(content[:MAX_TEXT_BYTES])
    if text is None and not _is_data(path):
        raise GlasshoundError("attach.binary", path=name)
    if not has_python and (text is None or len(content) > MAX_TEXT_BYTES):
        raise GlasshoundError("sandbox.needs_python", path=name, limit=MAX_TEXT_BYTES)
    return _File(path, name, content, text, garbled=text is not None and not _decodes(content))


def _encoding_of(content: bytes) -> str:
    """Excel saves "Unicode text" as UTF-16."""
    return "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"


def _text_of(content: bytes) -> str | None:
    text = content.decode(_encoding_of(content), "replace")
    return None if "\0" in text else text.replace("\r\n", "\n").replace("\r", "\n")


def _decodes(content: bytes) -> bool:
    """As far as the model could read, which may end inside a character."""
    decoder = codecs.getincrementaldecoder(_encoding_of(content))()
    try:
        decoder.decode(content[:MAX_TEXT_BYTES], final=len(content) <= MAX_TEXT_BYTES)
    except UnicodeDecodeError:
        return False
    return True


def _piece(file: _File, ws: Workspace, has_python: bool) -> Piece:
    place = lend(ws, file.path.name, file.content if file.text is None else ws.secrets.mask(file.content))
    size, is_data = len(file.content), _is_data(file.path)
    if file.text is None:
        return Piece(file.name, ws.say("sandbox.unseen", path=place, size=size))
    text, notes = file.text, [ws.say("attach.garbled")] if file.garbled else []
    if has_python and _encoding_of(file.content) == "utf-16":
        notes.append(ws.say("attach.utf16"))
    if has_python and size > (MAX_WHOLE_DATA_BYTES if is_data else MAX_TEXT_BYTES):
        text = "\n".join(ws.secrets.mask(text)[:HEAD_CHARACTERS].split("\n")[:HEAD_LINES])
        notes.append(ws.say("sandbox.head", path=place, size=size))
    elif has_python and (is_data or notes or place.name != file.path.name):
        notes.append(ws.say("sandbox.whole", path=place))
    return Piece(file.name, "\n".join([text, *notes]))
