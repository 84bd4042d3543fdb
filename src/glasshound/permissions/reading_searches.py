"""Commands that go through whole folders. A search skips secrets files, as the `grep` tool does."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from glasshound.core.secrets import is_secret_file
from glasshound.permissions.harmless import Argument
from glasshound.permissions.paths import may_match
from glasshound.permissions.reading_access import NeedsApproval, ReadAccess, list_names
from glasshound.permissions.searches import GREP_RECURSES, RG_FLAGS, RG_VALUES
from glasshound.tools.files.ripgrep import MAX_SECONDS, ripgrep_path


def safe_grep(program: str, arguments: Sequence[Argument], folder: Path, access: ReadAccess) -> list[str]:
    options, paths = _options(one for one in arguments if one.option not in GREP_RECURSES), _paths(arguments)
    if any(one.option in GREP_RECURSES for one in arguments):
        skipped = {".git", *(one.value for one in arguments if one.option == "--exclude-dir")}
        entries = (entry for entry in _walk(folder, paths, skipped) if entry.is_file(follow_symlinks=False))
        included = [one.value for one in arguments if one.option == "--include"]
        if included and all(one.option != "--exclude" for one in arguments):  # with both, their order decides
            entries = (entry for entry in entries if any(may_match(entry.name, glob) for glob in included))
        files = (entry.path for entry in entries)
        excluded = [f"--exclude={name}" for name in _secret_names(files, access)]
        options += ["-r", "--exclude-dir=.git", *excluded]  # unlike -R, -r follows no link that it finds
    return [program, *options, "--", *paths]


def safe_ripgrep(arguments: Sequence[Argument], folder: Path, access: ReadAccess, is_piped: bool) -> list[str]:
    program = "rg" if access.is_sandboxed else ripgrep_path()
    options, paths = [*_options(arguments), "--glob=!.git"], _paths(arguments)
    only_names = "--files" in options
    if is_piped and not paths and not only_names:
        return [program, "--no-config", *options, "--", "-"]
    choosing = [*_options(one for one in arguments if one.option in RG_FLAGS | RG_VALUES), "--glob=!.git"]

    def files(*globs: str) -> Iterator[str]:
        listing = [ripgrep_path(), "--no-config", "--files", "--null", *choosing, *globs, "--", *paths]
        names, _ = list_names(listing, folder, access.environment)
        real = {parent: os.path.realpath(folder / parent) for parent in {name.rpartition("/")[0] for name in names}}
        return (f"{real[parent]}/{name}" for parent, _, name in (name.rpartition("/") for name in names))

    if only_names and access.is_denied:
        _require_not_denied(files(), access)
    excluded = [] if only_names else [f"--glob=!{name}" for name in _secret_names(files(), access)]
    if excluded and (left := next(filter(access.is_hidden, files(*excluded)), None)):
        raise NeedsApproval("file", left)
    return [program, "--no-config", *options, *excluded, "--", *paths]


def check_folders(program: str, arguments: Sequence[Argument], folder: Path, access: ReadAccess) -> None:
    """Check what `diff` would open in the folders that it is given, and what `find` and the like would list."""
    paths, options = _paths(arguments), {one.option for one in arguments}
    if program == "diff":
        for entry in _walk(folder, paths) if paths else ():
            if access.is_hidden(entry.path) or (entry.is_symlink() and entry.is_dir()):
                raise NeedsApproval("file", entry.path)
            if entry.is_symlink():
                access.require_readable(Path(entry.path))
    elif program in ("find", "tree", "du") or (program == "ls" and options & {"-R", "--recursive"}):
        starts = [path for path in paths if path not in ("(", ")", "!")]
        _require_not_denied((entry.path for entry in _walk(folder, starts)), access)


def _require_not_denied(paths: Iterable[str], access: ReadAccess) -> None:
    if access.is_denied and (denied := next(filter(access.is_denied, paths), None)):
        raise NeedsApproval("file", denied)


def _secret_names(files: Iterable[str], access: ReadAccess) -> list[str]:
    """Return the names to exclude. To exclude a name that other files may share would give a wrong result."""
    names = set()
    for path in filter(access.is_hidden, files):
        name = path.rpartition("/")[2]
        if not (is_secret_file(f"/{name}") and re.fullmatch(r"[\w.@+~-]+", name)):
            raise NeedsApproval("file", path)
        names.add(name)
    return sorted(names)


def _walk(folder: Path, paths: Sequence[str], skipped: Iterable[str] = ()) -> Iterator[os.DirEntry[str]]:
    """Yield everything below the paths, following no link that is found on the way."""
    pending, deadline = [os.path.realpath(folder / path) for path in paths or ["."]], time.monotonic() + MAX_SECONDS
    plain = {name for name in skipped if re.fullmatch(r"[\w.-]+", name)}
    while pending:
        if time.monotonic() > deadline:
            raise NeedsApproval("too_many", str(folder))
        try:
            with os.scandir(path := pending.pop()) as listing:
                entries = list(listing)
        except (FileNotFoundError, NotADirectoryError, PermissionError):  # the command cannot list it either
            continue
        except OSError as error:
            raise NeedsApproval("file", path) from error
        yield from entries
        pending += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False) and entry.name not in plain)


def _options(arguments: Iterable[Argument]) -> list[str]:
    spelled = (("-e", one.value) if one.option == "PATTERN" else one.words for one in arguments if one.option)
    return [word for words in spelled if words != ("--",) for word in words]


def _paths(arguments: Iterable[Argument]) -> list[str]:
    return [one.value for one in arguments if not one.option]
