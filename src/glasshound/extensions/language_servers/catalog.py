"""Which language servers exist, and where one is installed for a file. Nothing here runs a program."""

import os
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user, home, read_config_json, real_path
from glasshound.core.installed import is_installed

MAX_SAMPLED_FOLDERS = 100
_VENVS = (".venv", "venv")
_PROGRAM_FOLDERS = (*(f"{venv}/bin" for venv in _VENVS), "node_modules/.bin")


class ServerEntry(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    command: Annotated[list[str], msgspec.Meta(min_length=1)]
    languages: dict[str, list[str]]  # the protocol's language ids, each with its file suffixes
    roots: list[str] = []  # files that mark a package's folder, strongest first
    env: dict[str, str] = {}
    options: dict[str, Any] = {}  # the protocol's initializationOptions
    settings: dict[str, Any] = {}  # the answers to workspace/configuration
    needs: list[str] = []  # other programs that must be on PATH
    npm_package: tuple[str, int] | None = None  # the program's package, and its first major version with a server
    install: str = ""
    is_users: bool = False

    def language_of(self, file: Path) -> str | None:
        return next((name for name, suffixes in self.languages.items() if file.suffix.lower() in suffixes), None)


@dataclass(frozen=True)
class InstalledServer:
    entry: ServerEntry
    program: Path
    root: Path
    venv: Path | None

    def packages_version(self) -> list[int]:
        """This changes when a package is installed or removed, which few servers notice for themselves."""
        folders = [*(self.venv.glob("lib/*/site-packages") if self.venv else ()), self.root / "node_modules"]
        return [folder.stat().st_mtime_ns for folder in folders if folder.is_dir()]


def servers_file() -> Path:
    return home() / "language_servers.json"


def known_servers() -> list[ServerEntry]:
    """The user's entries come first. One with a built-in name changes that entry, and null removes it."""
    built_in, entries = _built_in(), []
    own = read_config_json(servers_file())
    for name in dict.fromkeys([*own, *built_in]):
        if (given := own.get(name, {})) is None:
            continue
        try:
            given = built_in.get(name, {}) | msgspec.convert(given, dict[str, Any])
            if (like := given.pop("like", None)) and not (isinstance(like, str) and like in built_in):
                raise msgspec.ValidationError(f"`like` must be one of {', '.join(built_in)}")
            fields = built_in.get(like, {}) | given | {"name": name, "is_users": name in own}
            if "command" in own.get(name, ()):  # another program than the one whose version would be checked
                fields.pop("npm_package", None)
            entries.append(msgspec.convert(fields, ServerEntry))
        except msgspec.ValidationError as error:
            raise GlasshoundError("lsp.bad_entry", path=servers_file(), name=name, cause=error) from error
    return entries


@cache
def _built_in() -> dict[str, dict[str, Any]]:
    rows = tomllib.loads(Path(__file__).with_name("servers.toml").read_text("utf-8"))
    return {name: rows.get(row.pop("like", None), {}) | row for name, row in rows.items()}


def servers_for(file: Path, project: Path, entries: list[ServerEntry]) -> list[InstalledServer]:
    """Return the installed servers for a file of the project: the user's, then the project's own, then the rest."""
    folders = [folder for folder in file.parents if folder.is_relative_to(project)]  # nearest first
    venvs = (folder / name for folder in folders for name in _VENVS)
    found = []
    for entry in (entry for entry in entries if entry.language_of(file)):
        programs = (one for one in _programs(entry, folders) if entry.is_users or not _is_source(one, project))
        if program := next(programs, None):
            marked = (folder for marker in entry.roots for folder in folders if os.path.lexists(folder / marker))
            found.append((entry, program, next(marked, project)))
    venv = next((venv for venv in venvs if (venv / "pyvenv.cfg").is_file()), None) if found else None
    installed = [InstalledServer(*one, venv if "python" in one[0].languages else None) for one in found]
    return sorted(installed, key=lambda server: (not server.entry.is_users, project not in server.program.parents))


def has_any_server(project: Path) -> bool:
    """Whether a server is installed for one of the files nearest the top of the project."""
    entries, folders, tried = known_servers(), [project], set()
    for folder in islice(folders, MAX_SAMPLED_FOLDERS):
        _, inner, names = next(os.walk(folder), ("", [], []))
        folders += [folder / name for name in sorted(inner) if name[0] != "." and name not in ("node_modules", "venv")]
        for file in {name.rpartition(".")[2]: folder / name for name in names}.values():
            if (kind := (folder.parts[: len(project.parts) + 2], file.suffix)) not in tried:
                tried.add(kind)
                if servers_for(file, project, entries):
                    return True
    return False


def _programs(entry: ServerEntry, folders: list[Path]) -> Iterator[Path]:
    places = [str(folder / name) for folder in folders for name in _PROGRAM_FOLDERS]
    places += [place for place in os.get_exec_path() if place.startswith(os.sep)]
    if all(shutil.which(needed, path=os.pathsep.join(places)) for needed in entry.needs):
        for place in places:
            program = place / expand_user(entry.command[0])
            if os.access(program, os.X_OK) and program.is_file() and _is_recent(program, entry):
                yield program


def _is_source(program: Path, project: Path) -> bool:
    """The model may change such a file without asking, so it is never run."""
    return (real := real_path(program)).is_relative_to(project) and not is_installed(real, project)


def _is_recent(program: Path, entry: ServerEntry) -> bool:
    """npm links a program into its package, and pnpm writes a script beside the package."""
    package, major = entry.npm_package or ("", 0)
    if not major:
        return True
    for folder in (program.resolve().parents[1], program.parents[1] / package):
        with suppress(GlasshoundError, KeyError, ValueError):
            return int(str(read_config_json(folder / "package.json")["version"]).partition(".")[0]) >= major
    return False


def what_to_install(file: Path, entries: list[ServerEntry]) -> str | None:
    """None if no server is known for this kind of file."""
    known = (entry for entry in entries if entry.language_of(file))
    return next((f"{one.name} (`{one.install}`)" if one.install else one.name for one in known), None)
