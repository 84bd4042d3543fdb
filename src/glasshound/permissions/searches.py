"""The files that a command such as `grep -r` or `git add -A` reads without naming them."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from glasshound.core.git import Git
from glasshound.permissions.harmless import arguments_of
from glasshound.permissions.paths import TooManyFiles, both_names, may_match
from glasshound.tools.files import ripgrep

MAX_ENTRIES = 100_000
LISTING_SECONDS = 10
GREP_RECURSES = {"-r", "-R", "--recursive", "--dereference-recursive"}
_GIT_UNTRACKED = {"--no-index", "--untracked"}
# The options by which ripgrep chooses its files.
RG_FLAGS = {"-.", "-u", "-L", "--follow", "--hidden", "--no-ignore", "--no-ignore-vcs", "--unrestricted"}
RG_VALUES = {"-g", "-t", "-T", "--glob", "--iglob", "--type", "--type-not", "--max-depth"}


@dataclass
class Search:
    """Every file below some paths, which are relative to `folder`."""

    folder: Path
    paths: Sequence[str]
    included: Sequence[str] = ()  # if there are any, only names that match one
    excluded: Sequence[str] = ()
    excluded_folders: Sequence[str] = ()

    @cached_property
    def roots(self) -> set[str]:
        return both_names(self.folder, [path if path != ":/" and "*" not in path else "." for path in self.paths])

    @cached_property
    def files(self) -> list[str]:
        """Absolute paths. Raises TooManyFiles."""
        return list(self._list())

    def _list(self) -> Iterator[str]:
        pending, count = list({os.path.realpath(root) for root in self.roots}), 0
        while pending:
            try:
                with os.scandir(pending.pop()) as listing:
                    entries = list(listing)
            except OSError:
                continue
            if (count := count + len(entries)) > MAX_ENTRIES:
                raise TooManyFiles
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    pending += [] if _matches(entry.name, self.excluded_folders) else [entry.path]
                elif self._includes(entry.name):
                    yield entry.path
                    if entry.is_symlink() and entry.is_file():
                        yield os.path.realpath(entry.path)

    def _includes(self, name: str) -> bool:
        is_included = any(may_match(name, glob) for glob in self.included)
        if self.included and self.excluded:  # their order would decide, so take the wider reading
            return is_included or not _matches(name, self.excluded)
        return is_included if self.included else not _matches(name, self.excluded)


@dataclass
class _RipgrepSearch(Search):
    """Ask ripgrep for the list, since its ignore files and globs decide."""

    options: Sequence[str] = ()

    def _list(self) -> Iterator[str]:
        command = [ripgrep.ripgrep_path(), "--files", "--null", *self.options, "--", *self.paths]
        try:
            done = subprocess.run(command, cwd=self.folder, capture_output=True, timeout=LISTING_SECONDS)
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise TooManyFiles from error
        return _absolute(self.folder, os.fsdecode(done.stdout))


@dataclass
class _GitSearch(Search):
    options: Sequence[str] = ()  # of `git ls-files`

    def _list(self) -> Iterator[str]:
        listing = ("ls-files", "-z", *self.options, "--", *self.paths)
        return _absolute(self.folder, Git(self.folder).try_run(*listing, timeout=LISTING_SECONDS))


def search_of(words: Sequence[str], folder: Path, is_piped: bool) -> Search | None:
    if not (program := _searcher(words)) or any("\0" in word for word in words):
        return None
    arguments = arguments_of(words)
    options, paths = {one.option for one in arguments}, [one.value for one in arguments if not one.option]

    def values(option: str) -> list[str]:
        return [one.value for one in arguments if one.option == option]

    if program == "grep" and options & GREP_RECURSES:
        return Search(folder, paths or ["."], values("--include"), values("--exclude"), values("--exclude-dir"))
    if program == "rg" and "--files" not in options and (paths or not is_piped):
        flags = [one.option for one in arguments if one.option in RG_FLAGS]
        flags += [word for one in arguments if one.option in RG_VALUES for word in (one.option, one.value)]
        return _RipgrepSearch(folder, paths or ["."], options=flags)
    if program == "git add":
        return _GitSearch(folder, paths or [":/"], options=["--modified", "--others", "--exclude-standard"])
    if program == "git grep":  # an operand that is no path names a commit
        named = [path for path in paths if "*" in path or os.path.lexists(folder / path)]
        return _GitSearch(folder, named or ["."], options=["--others", "--cached"] * bool(options & _GIT_UNTRACKED))
    # Outside a repository, `git diff` compares two paths as `diff` does.
    return Search(folder, paths) if program == "diff" or (program == "git diff" and len(paths) == 2) else None


def _searcher(words: Sequence[str]) -> str | None:
    program = " ".join(words[:2]) if words[0] == "git" else words[0].removeprefix("e").removeprefix("f")
    return program if program in ("grep", "rg", "diff", "git diff", "git add", "git grep") else None


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs if "[" not in glob)


def _absolute(folder: Path, listing: str) -> Iterator[str]:
    if listing.count("\0") > MAX_ENTRIES:
        raise TooManyFiles
    return (os.path.normpath(f"{folder}/{name}" if name[0] != "/" else name) for name in listing.split("\0") if name)
