"""Uploaded files and the output of `!command`, held until their prompt is sent."""

import secrets
import shutil
import tempfile
from collections.abc import AsyncIterable, Sequence
from pathlib import Path
from unicodedata import category

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import PromptSection, media_kind

MAX_UPLOAD = 50_000_000  # bytes
MAX_FILES = 20  # with one prompt


class UploadStore:
    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None  # made for the first file
        self._waiting: dict[str, Path] = {}
        self._sections: dict[str, PromptSection] = {}

    async def receive(self, name: str, chunks: AsyncIterable[bytes]) -> str:
        """Store a file, and return the id by which a prompt refers to it."""
        name, id = name.replace("\\", "/").rpartition("/")[2].strip(), secrets.token_hex(8)
        if name in ("", ".", "..") or "Cc" in map(category, name):
            raise GlasshoundError("page.bad_name", name=name[:100])
        try:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="glasshound-uploads-")
            file = Path(self._folder.name, id, name)
            file.parent.mkdir()
            with file.open("wb") as written:
                async for chunk in chunks:
                    written.write(chunk)
        except OSError as error:
            raise GlasshoundError("page.not_kept", name=name[:100], cause=error.strerror) from error
        self._waiting[id] = file
        return id

    def keep(self, section: PromptSection) -> str:
        self._sections[id := secrets.token_hex(8)] = section
        return id

    def sections(self, ids: Sequence[str]) -> list[PromptSection]:
        return [self._sections[id] for id in ids if id in self._sections]

    def files(self, ids: Sequence[str], readable: Path) -> list[Path]:
        """Media go into the journal. The model gets any other file by path, so it is copied to `readable`."""
        if len(ids) > MAX_FILES:
            raise GlasshoundError("page.too_many_files", limit=MAX_FILES)
        if not all(id in self._waiting or id in self._sections for id in ids):
            raise GlasshoundError("page.no_upload")
        files = [self._waiting[id] for id in ids if id in self._waiting]
        return [file if media_kind(file) else _copied(file, readable) for file in files]

    def forget(self, ids: Sequence[str]) -> None:
        for id in ids:
            self._sections.pop(id, None)
        for id in set(ids) & self._waiting.keys():
            shutil.rmtree(self._waiting.pop(id).parent, ignore_errors=True)

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()


def _copied(file: Path, folder: Path) -> Path:
    return shutil.copytree(file.parent, folder / file.parent.name, dirs_exist_ok=True) / file.name
