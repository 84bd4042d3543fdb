"""Files that are attached to a prompt, or that it mentions with `@`: text, data, images, audio and video."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from msgspec.structs import replace

from glasshound.core.encoding import UTF8, Encoding, encoding_of
from glasshound.core.errors import GlasshoundError, needs_extra
from glasshound.core.events import Notice
from glasshound.core.files import check_attachment
from glasshound.core.messages import Media, MediaKind, PromptSection, media_kind
from glasshound.core.plugins.registry import Notify
from glasshound.core.private_keys import without_private_keys
from glasshound.engine.turn import Turn
from glasshound.models.base import Model, accepts
from glasshound.tools.context import ToolContext
from glasshound.tools.files import pdf
from glasshound.tools.files.access import digest, display_path
from glasshound.tools.files.notebook import is_notebook, open_notebook
from glasshound.tools.run_python import add_data_file

_UNSUPPORTED_CODES = {"image": "attach.no_vision", "audio": "attach.no_hearing", "video": "attach.no_video"}
MAX_TEXT_BYTES = 500_000
# With run_python, a data file can be larger or binary, and the model reads only the start of a long one.
MAX_DATA_BYTES, MAX_WHOLE_DATA_BYTES = 100_000_000, 20_000
HEAD_LINES, HEAD_CHARACTERS = 6, 2000
DATA_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".xlsx", ".xlsm", ".sqlite", ".db", ".npy", ".npz")
_BARE = r'[^\s"\0，。、；：！？（）「」]'
_AT = r"(?<![A-Za-z0-9_@])@"
_MENTION = re.compile(rf'{_AT}(?:"([^"\n\0]{{1,1000}})"|({_BARE}{{1,1000}}))')
PARTIAL_MENTION = re.compile(rf'{_AT}(?:"([^"\n]*)|({_BARE}*))\Z')


class _File(NamedTuple):
    path: Path
    name: str
    content: bytes
    encoding: Encoding | None  # None if it is binary
    text: str  # at most MAX_TEXT_BYTES of it


def read_attachments(
    files: Sequence[Path], turn: Turn, notify: Notify
) -> tuple[list[PromptSection], tuple[Media, ...]]:
    """Once all files have been read, each is also copied for the sandbox, which a later turn's agent may use."""
    ctx, has_python = turn.tool_context, bool(turn.toolbox.get("run_python"))
    paths = [ctx.resolve(str(file)) for file in files]
    read, documents, media = [], [], []
    for path in paths:
        with _short_path_in_errors(ctx, path):
            if kind := media_kind(path):
                media.append(store_media(path, kind, turn, notify))
            elif path.suffix.lower() == ".pdf":
                documents.append(_pdf_section(path, ctx))
            elif is_notebook(path) and (cells := _notebook_section(path, ctx)):
                documents.append(cells)
            else:
                read.append(_read(path, display_path(ctx, path), has_python))
    for path in filter(media_kind, paths):
        if path.stat().st_size <= MAX_DATA_BYTES:
            add_data_file(ctx, path.name, path.read_bytes())
    if any(_is_data(file.path) or len(file.content) > MAX_TEXT_BYTES for file in read):
        turn.toolbox.load("run_python")
    sections = [_section(file, ctx, has_python) for file in read]
    for file in read:
        if file.encoding and file.encoding.rivals:
            names = {"name": file.path.name, "encoding": file.encoding.name, "rivals": file.encoding.rival_names}
            notify(Notice("attach.guessed", names))
        elif _is_garbled(file):
            notify(Notice("attach.not_utf8", {"name": file.path.name}))
    return [*sections, *documents], tuple(media)


def store_media(path: Path, kind: MediaKind, turn: Turn, notify: Notify) -> Media:
    media, data = prepare_media(path, kind, turn.model, notify)
    return replace(media, digest=turn.recorder.journal.put_blob(turn.recorder.session, data))


def prepare_media(path: Path, kind: MediaKind, model: Model, notify: Notify) -> tuple[Media, bytes]:
    """Convert the file to a form that the model can read. Whoever stores the bytes fills in the digest."""
    if kind != "image":
        return _audio_or_video(path, kind, model)
    if "image" not in model.input_modalities:
        raise GlasshoundError(_UNSUPPORTED_CODES["image"], path=path.name)
    from glasshound.core.media.images import prepare_image

    data, media_type, shrunk = prepare_image(path)
    if shrunk:
        notify(Notice("attach.shrunk", {"name": path.name}))
    return Media(path.name, media_type, ""), data


def _audio_or_video(path: Path, kind: MediaKind, model: Model) -> tuple[Media, bytes]:
    if not {kind, "audio"} & model.input_modalities:  # a video file may hold only sound, as a browser's recordings do
        raise GlasshoundError(_UNSUPPORTED_CODES[kind], path=path.name)
    with needs_extra("media"):
        from glasshound.core.media.audio_video import prepare_audio_video
    data, media_type, seconds = prepare_audio_video(path, kind == "video")
    media = Media(path.name, media_type, "", round(seconds, 2))
    if media.kind not in model.input_modalities:
        raise GlasshoundError(_UNSUPPORTED_CODES[media.kind], path=path.name)
    if not accepts(model, media):
        raise GlasshoundError("attach.too_long_to_hear", path=path.name, seconds=seconds, limit=model.max_audio_seconds)
    return media, data


@contextmanager
def _short_path_in_errors(ctx: ToolContext, path: Path) -> Iterator[None]:
    """An upload or a pasted image is in a folder that the user has never seen, so errors give only its name."""
    try:
        yield
    except GlasshoundError as error:
        is_elsewhere = not path.is_relative_to(ctx.folder) and error.code != "attach.no_file"
        name = path.name if is_elsewhere else display_path(ctx, path)
        for field, value in error.data.items():
            if isinstance(value, str):  # a library's cause may quote the path, with escapes
                error.data[field] = value.replace(str(path), name).replace(repr(str(path)), repr(name))
        raise


def _is_data(path: Path) -> bool:
    return path.suffix.lower().strip() in DATA_SUFFIXES


def _content(path: Path, name: str, limit: int) -> bytes:
    try:
        check_attachment(path, name, limit)
        return path.read_bytes()
    except OSError as error:
        raise GlasshoundError("core.unreadable", path=name, cause=error.strerror) from error


def _pdf_section(path: Path, ctx: ToolContext) -> PromptSection:
    name = display_path(ctx, path)
    return _document_section(ctx, name, pdf.pdf_text(ctx, _content(path, name, pdf.MAX_BYTES), name))


def _notebook_section(path: Path, ctx: ToolContext) -> PromptSection | None:
    """Return None for a notebook that has no cells to show."""
    name = display_path(ctx, path)
    notebook = open_notebook(path, name, content := _content(path, name, MAX_DATA_BYTES))
    if not notebook or not notebook.cells:
        return None
    add_data_file(ctx, path.name, ctx.secrets.mask(content))
    return _document_section(ctx, name, notebook.text.decode() + ctx.translate("notebook.shown"), digest(content))


def _document_section(ctx: ToolContext, name: str, text: str, fingerprint: str = "") -> PromptSection:
    """A text that is too long to attach whole is saved, so that the model can page through it."""
    text = ctx.secrets.mask(without_private_keys(text))
    if len(text) <= (limit := ctx.room(MAX_TEXT_BYTES)):
        return PromptSection(name, text, fingerprint)
    start = text[: text.rfind("\n", 0, limit) + 1]
    try:
        (copy := ctx.ensure_spill() / f"attached-{digest(text.encode())[:8]}.txt").write_text(text, "utf-8")
    except OSError as error:
        raise GlasshoundError("core.unwritable", path=ctx.spill, cause=error.strerror) from error
    return PromptSection(name, start + ctx.translate("pdf.attached_in_part", path=copy, next=start.count("\n") + 1))


def _read(path: Path, name: str, has_python: bool) -> _File:
    content = _content(path, name, MAX_DATA_BYTES if has_python or _is_data(path) else MAX_TEXT_BYTES)
    encoding = encoding_of(content)
    if encoding is None and not _is_data(path):
        raise GlasshoundError("attach.binary", path=name)
    if not has_python and (encoding is None or len(content) > MAX_TEXT_BYTES):
        raise GlasshoundError("sandbox.needs_python", path=name, limit=MAX_TEXT_BYTES)
    text = encoding.decode(content[:MAX_TEXT_BYTES]) if encoding else ""
    return _File(path, name, content, encoding, text.replace("\r\n", "\n").replace("\r", "\n"))


def _is_garbled(file: _File) -> bool:
    """The part of a long file that was decoded may end inside a character."""
    return "\ufffd" in (file.text if len(file.content) <= MAX_TEXT_BYTES else file.text[:-1])


def _masked_copy(file: _File, ctx: ToolContext) -> bytes:
    if file.encoding is None:
        return file.content
    if not (codec := file.encoding.codec).startswith(("utf-16", "utf-32")):  # in all others a key's bytes are ASCII
        return ctx.secrets.mask(file.content)
    return ctx.secrets.mask(file.content.decode(codec, "replace")).encode(codec)


def _section(file: _File, ctx: ToolContext, has_python: bool) -> PromptSection:
    copy = add_data_file(ctx, file.path.name, _masked_copy(file, ctx))
    size, is_data = len(file.content), _is_data(file.path)
    if file.encoding is None:
        return PromptSection(file.name, ctx.translate("sandbox.unseen", path=copy, size=size))
    notes = [ctx.translate("attach.garbled")] if _is_garbled(file) else []
    if file.encoding.rivals:
        notes.append(ctx.translate("tools.guessed_encoding", name=file.encoding.name, rivals=file.encoding.rival_names))
    if has_python and file.encoding.codec != UTF8.codec:
        notes.append(ctx.translate("attach.encoding", name=file.encoding.codec))
    if has_python and size > (MAX_WHOLE_DATA_BYTES if is_data else MAX_TEXT_BYTES):
        head = ctx.secrets.mask(without_private_keys(file.text))[:HEAD_CHARACTERS].split("\n")[:HEAD_LINES]
        return PromptSection(file.name, "\n".join([*head, *notes, ctx.translate("sandbox.head", path=copy, size=size)]))
    if has_python and (is_data or notes or copy.name != file.path.name):
        notes.append(ctx.translate("sandbox.whole", path=copy))
    return PromptSection(file.name, "\n".join([without_private_keys(file.text), *notes]), digest(file.content))


def mention(path: str) -> str:
    return f"@{path}" if re.fullmatch(f"{_BARE}+", path) else f'@"{path}"'


def mentioned_files(text: str, ctx: ToolContext) -> list[Path]:
    files = []
    for names in _candidates(text):
        files += [Path(name) for name in names if _is_file(ctx, name)][:1]
    return list(dict.fromkeys(files))


def mentioned_paths(text: str, ctx: ToolContext) -> set[Path]:
    """Return every path that the text may name, whether or not the file exists."""
    return {ctx.resolve(name) for names in _candidates(text) for name in names}


def _candidates(text: str) -> list[list[str]]:
    """Return each mention's name with and without any punctuation that may just end the sentence."""
    found = dict.fromkeys(_MENTION.findall(text))
    return [[quoted] if quoted else [bare, bare.rstrip(".,;:!?)]}'`")] for quoted, bare in found]


def pasted_media_paths(pasted: str, ctx: ToolContext) -> list[str]:
    """Return the paths if the pasted text names only media files, in any form that terminals write them in."""
    if len(pasted) > 10_000 or "\0" in pasted:
        return []
    try:
        words = [pasted.strip()] if _is_file(ctx, pasted.strip()) else shlex.split(pasted)
    except ValueError:
        return []
    paths = [unquote(word.removeprefix("file://")) if word.startswith("file://") else word for word in words]
    return paths if all(media_kind(Path(path)) and _is_file(ctx, path) for path in paths) else []


def _is_file(ctx: ToolContext, name: str) -> bool:
    return os.path.isfile(ctx.resolve(name))  # noqa: PTH113 (Path.is_file raises on a name that is too long)
