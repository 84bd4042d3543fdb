"""The other working folders of a git repository, which share its rules and trust. No git process is started.

A folder's `.git` file can name any repository, so a link counts only if the repository names that folder too.
"""

import os
from contextlib import suppress
from pathlib import Path

from glasshound.core.files import has_git, may_be_within, real_path


def repository_of(folder: Path) -> Path | None:
    """Return the top of the working tree that holds a folder."""
    return next(filter(has_git, (folder, *folder.parents)), None)


def project_top(folder: Path) -> Path:
    """Return the top of a folder's repository, or else the folder. A repository of dotfiles is no project."""
    top = repository_of(folder) or folder
    return folder if top != folder and may_be_within(real_path(Path.home()), top) else top


def other_checkouts(folder: Path) -> list[Path]:
    """Return the same folder in each other worktree of its repository. They may not exist."""
    if not (top := repository_of(folder)) or not (store := git_store(top)):
        return []
    tops = [_main_of(store), *map(_worktree_of, sorted(store.glob("worktrees/*")))]
    return [other / folder.relative_to(top) for other in tops if other and other != top]


def main_checkout(folder: Path) -> Path | None:
    """Return the same folder in the main worktree, if this one is in a linked worktree."""
    if (top := repository_of(folder)) and (store := git_store(top)) and (main := _main_of(store)) and main != top:
        return main / folder.relative_to(top)
    return None


def git_store(top: Path) -> Path | None:
    """Return the git folder that this worktree shares with the others."""
    if (own := top / ".git").is_dir():
        return None if own.is_symlink() else own
    if not (record := _named_in(own, "gitdir:")):
        return None
    if record.parent.name == "worktrees" and _worktree_of(record) == top:
        return record.parent.parent
    return record if _main_of(record) == top else None


def _main_of(store: Path) -> Path | None:
    """A submodule's git folder is elsewhere, and its configuration names the working folder."""
    if store.name == ".git":
        return store.parent
    top = _named_in(store / "config", "worktree =")
    return top if top and _named_in(top / ".git", "gitdir:") == store else None


def _worktree_of(record: Path) -> Path | None:
    pointer = _named_in(record / "gitdir", "")
    return pointer.parent if pointer and pointer.name == ".git" and _named_in(pointer, "gitdir:") == record else None


def _named_in(file: Path, key: str) -> Path | None:
    """Return the path on the first line that starts with `key`."""
    with suppress(OSError, ValueError, RuntimeError):
        if file.is_file():
            with file.open("rb") as opened:
                for line in map(str.strip, os.fsdecode(opened.read(100_000)).split("\n")):
                    if line.startswith(key):
                        return real_path(file.parent / line.removeprefix(key).strip())
    return None
