"""Install skills into the home. A source is fetched to a scratch folder, then moved in whole or not at all."""

import asyncio
import os
import re
import stat
import zlib
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, TypeVar
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.extensions.skills import loader, remote
from glasshound.extensions.skills.loader import Skill, user_skills_folder
from glasshound.extensions.skills.remote import MAX_ARCHIVE_BYTES, CatalogEntry

T = TypeVar("T")
MAX_BYTES, MAX_FILES, MAX_DEPTH = 100_000_000, 5000, 20
JUNK = {".git", ".DS_Store", "__MACOSX", "__pycache__", "node_modules"}
_REMOTE = re.compile(r"[\w+.-]+:(?://|:)|[^/\s]+@[^/\s]+:")
_ZIP_URL = re.compile(r"https?://[^?#]+\.zip(?:[?#].*)?", re.IGNORECASE)


@dataclass
class FoundSkills:
    skills: dict[str, Skill] = field(default_factory=dict)
    broken: list[GlasshoundError] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


@asynccontextmanager
async def open_sources(sources: Sequence[str | CatalogEntry], folder: Path) -> AsyncIterator[FoundSkills]:
    """Each source is a catalog's entry, a URL, or a path from `folder`. The skills last as long as the context."""
    found = FoundSkills()
    with _wrap_os_errors():
        scratch = TemporaryDirectory(prefix="glasshound-skills-")
    try:
        for number, source in enumerate(sources):
            with _wrap_os_errors():
                (workdir := Path(scratch.name, str(number))).mkdir()
                label = remote.without_login(source if isinstance(source, str) else source.download_url)
                top = await _fetch(source, label, folder, workdir, found)
                await in_thread(_add_skills, top, label, found)
        yield found
    finally:
        await in_thread(scratch.cleanup)


def is_source(text: str, folder: Path) -> bool:
    """False for a name to look up in the catalog."""
    return bool(_REMOTE.match(text)) or "/" in text or text.lower().endswith(".zip") or os.path.lexists(folder / text)


def installed() -> dict[str, list[Path]]:
    """Map each name to the installed folders that have it, as their own name or as their skill's."""
    by_name: dict[str, list[Path]] = {}
    for folder in sorted(user_skills_folder().glob("[!.]*")):
        names = {loader.normalize_skill_name(folder.name)}
        if file := loader.skill_file(folder):
            with suppress(GlasshoundError):  # a broken skill goes by its folder's name
                names.add(loader.from_file(file).name)
        for name in names:
            by_name.setdefault(name, []).append(folder)
    return by_name


def install(skills: Sequence[Skill], replacing: Collection[Path] = ()) -> list[str]:
    """Return the links that were left out."""
    copier, by_name = Copier(), installed()
    if taken := [path for skill in skills for path in by_name.get(skill.name, ()) if path not in replacing]:
        raise GlasshoundError("skills.exists", path=taken[0])
    with _staging() as stage:
        for skill in skills:
            assert skill.folder
            copier.copy(skill.folder, stage / skill.name)
        old = [(path, stage / f".old-{number}") for number, path in enumerate(replacing)]
        _move_all([*old, *((stage / skill.name, user_skills_folder() / skill.name) for skill in skills)])
    return copier.left_out


def remove(folders: Sequence[Path]) -> None:
    """For a linked folder, only the link is removed."""
    with _staging() as stage:
        _move_all([(folder, stage / str(number)) for number, folder in enumerate(folders)])


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """A cancelled caller still waits, so that nothing is cleaned up while the thread uses it."""
    work = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
    try:
        return await asyncio.shield(work)
    finally:
        await asyncio.gather(work, return_exceptions=True)


class Copier:
    """Copies untrusted files from a zip or a folder. It creates only regular files, so no link can lead outside.

    The limits count the bytes written, not what a header claims.
    """

    def __init__(self) -> None:
        self.files = self.size = 0
        self.left_out: list[str] = []  # links and special files

    def unzip(self, archive: Path, into: Path, source: str) -> None:
        if archive.stat().st_size > MAX_ARCHIVE_BYTES:
            raise GlasshoundError("skills.download_too_big", source=source, limit=MAX_ARCHIVE_BYTES)
        try:
            with ZipFile(archive) as zipped:
                self._count(len(zipped.infolist()))
                for member in zipped.infolist():
                    self._unzip_member(zipped, member, into, source)
        except (BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, FileExistsError) as error:
            raise GlasshoundError("skills.bad_zip", source=source, cause=error) from error

    def copy(self, folder: Path, into: Path, depth: int = 1) -> None:
        for path in sorted(path for path in folder.iterdir() if path.name not in JUNK):
            self._count(1, depth)
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode):
                self.copy(path, into / path.name, depth + 1)
            elif stat.S_ISREG(mode):
                with path.open("rb") as content:
                    self._write(content, into / path.name, mode)
            else:
                self.left_out.append(str(path))

    def _unzip_member(self, zipped: ZipFile, member: ZipInfo, into: Path, source: str) -> None:
        name, mode = member.filename.replace("\\", "/"), member.external_attr >> 16
        parts = Path(name).parts
        if re.match("/|[A-Za-z]:", name) or ".." in parts:
            raise GlasshoundError("skills.escapes", source=source, name=name[:200])
        self._count(0, len(parts))
        if not parts or name.endswith("/") or JUNK & set(parts):
            return
        if stat.S_IFMT(mode) not in (0, stat.S_IFREG):
            self.left_out.append(name)
        elif member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # zipfile unpacks others with no bound on memory
            raise GlasshoundError("skills.odd_compression", source=source)
        else:
            with zipped.open(member) as content:
                self._write(content, into / name, mode)

    def _count(self, files: int, depth: int = 0) -> None:
        self.files += files
        if self.files > MAX_FILES or depth > MAX_DEPTH:
            raise GlasshoundError("skills.too_many_files", limit=MAX_FILES, depth=MAX_DEPTH)

    def _write(self, content: IO[bytes], file: Path, mode: int) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755 if mode & stat.S_IXUSR else 0o644)
        with os.fdopen(descriptor, "wb") as output:
            while chunk := content.read(1 << 16):
                self.size += len(chunk)
                if self.size > MAX_BYTES:
                    raise GlasshoundError("skills.too_big", limit=MAX_BYTES)
                output.write(chunk)


async def _fetch(source: str | CatalogEntry, label: str, folder: Path, scratch: Path, found: FoundSkills) -> Path:
    """A new folder is named after the source, for skills with no `name`."""
    address = source.download_url if isinstance(source, CatalogEntry) else source
    if isinstance(source, CatalogEntry) or _ZIP_URL.fullmatch(address):
        await in_thread((archive := scratch / "download.zip").write_bytes, await remote.download(address))
    elif _REMOTE.match(address):
        archive = await remote.zip_of_repository(address, scratch)
    elif (archive := folder / expand_user(address)).is_dir():
        return archive.resolve()
    elif not archive.is_file():
        raise GlasshoundError("skills.no_source", source=label)
    elif archive.name in loader.FILE_NAMES:
        return archive.parent.resolve()
    stem = Path(source.name if isinstance(source, CatalogEntry) else re.split(r"[?#]|/SKILL\.md$", address)[0]).stem
    top, copier = scratch / "files" / (stem.strip(".") or "skill"), Copier()
    await in_thread(copier.unzip, archive, top, label)
    found.left_out += copier.left_out
    return top


def _add_skills(top: Path, label: str, found: FoundSkills) -> None:
    files = list(_skill_files(top))
    if not files:
        raise GlasshoundError("skills.none_in_source", source=label)
    for file in files:
        shown = f"{label}: {file.relative_to(top)}"
        try:
            skill = loader.from_file(file)
            if found.skills.setdefault(skill.name, skill) is not skill:
                raise GlasshoundError("skills.twice", path=file, name=skill.name)
        except GlasshoundError as error:
            found.broken.append(GlasshoundError(error.code, **{**error.data, "path": shown}))
    if not found.skills:
        raise found.broken[0]


def _skill_files(top: Path) -> Iterator[Path]:
    for count, (parent, folders, _) in enumerate(os.walk(top)):
        if count > MAX_FILES or len(Path(parent).parts) - len(top.parts) > MAX_DEPTH:
            raise GlasshoundError("skills.too_many_files", limit=MAX_FILES, depth=MAX_DEPTH)
        folders[:] = sorted(set(folders) - JUNK - {".venv"})
        if (file := loader.skill_file(Path(parent))) and not file.is_symlink():
            folders.clear()  # a skill's subfolders are its own
            yield file


@contextmanager
def _staging() -> Iterator[Path]:
    """Stage beside the skills, so that a move is a rename, and hidden, so that no scan sees it."""
    with _wrap_os_errors():
        user_skills_folder().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        user_skills_folder().mkdir(exist_ok=True)
        with TemporaryDirectory(prefix=".staging-", dir=user_skills_folder(), ignore_cleanup_errors=True) as stage:
            yield Path(stage)


def _move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    for done, (source, target) in enumerate(moves):
        try:
            source.rename(target)
        except OSError:
            for before, after in reversed(moves[:done]):
                after.rename(before)
            raise


@contextmanager
def _wrap_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GlasshoundError("skills.file_error", cause=error) from error
