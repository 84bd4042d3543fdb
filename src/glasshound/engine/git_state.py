"""A quick look at a project's repository. What git does not tell in time is left out."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from glasshound.core.checkouts import repository_of
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import real_path
from glasshound.core.git import Git
from glasshound.engine.listings import quoted

HEAD_SECONDS = 1.0  # for the branch, which is slow only on a busy machine
MAX_ENTRIES = 30_000  # of a status; checking more against the rules would itself be a wait
_CONFLICTS = ("UU", "AA", "DD", "AU", "UA", "DU", "UD")
# By the file or folder that git keeps while each is unfinished.
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisect",
}


class GitState(NamedTuple):
    head: str = ""  # `BRANCH COMMIT`, or just the branch if it has no commit
    operation: str = ""  # an unfinished one
    status: list[str] | None = None  # in git's short form


async def git_state(folder: Path, is_denied: Callable[[str], bool], status_seconds: float | None) -> GitState:
    """Without `status_seconds`, the status is not read."""
    if not (root := repository_of(folder)):
        return GitState()
    git = Git(folder)
    try:
        await asyncio.to_thread(git.read_settings, HEAD_SECONDS)
    except GlasshoundError:
        return GitState()
    (state, work_tree), status = await asyncio.gather(
        asyncio.to_thread(_head, git),
        asyncio.sleep(0)
        if status_seconds is None
        else asyncio.to_thread(_status, git, root, is_denied, status_seconds),
    )
    # A repository's configuration can make any folder its work tree, and the status would name the files there.
    return state._replace(status=status) if work_tree and real_path(Path(work_tree)) == real_path(root) else state


def _head(git: Git) -> tuple[GitState, str]:
    """Also return the work tree, unless there is no commit, when a status would only repeat the project's map."""
    asked = ("--absolute-git-dir", "--show-toplevel", "HEAD", "--symbolic-full-name", "HEAD")
    try:
        found = os.fsdecode(git.run("rev-parse", *asked, timeout=HEAD_SECONDS))
    except GlasshoundError as error:
        is_unborn = "HEAD" in str(error.data.get("cause"))  # git quotes what it could not find, in any language
        return GitState(git.try_run("branch", "--show-current", timeout=HEAD_SECONDS) if is_unborn else ""), ""
    git_dir, work_tree, *_, commit, branch = found.removesuffix("\n").split("\n")
    operation = next((name for file, name in _OPERATIONS.items() if os.path.lexists(f"{git_dir}/{file}")), "")
    return GitState(f"{branch.removeprefix('refs/heads/')} {commit[:7]}", operation), work_tree


def _status(git: Git, root: Path, is_denied: Callable[[str], bool], seconds: float) -> list[str] | None:
    try:
        output = git.run("status", "--porcelain", "-z", "--no-renames", "-unormal", "--", ".", timeout=seconds)
    except GlasshoundError:
        return None
    entries, lines = os.fsdecode(output).split("\0")[:-1], []
    if len(entries) > MAX_ENTRIES:
        return None
    prefix = "" if root == git.folder else f"{git.folder.relative_to(root)}/"
    for entry in sorted(entries, key=lambda entry: entry[:2] not in _CONFLICTS):  # conflicts are never the ones cut off
        state, path = entry[:2], entry[3:]
        # An untracked folder is one entry, which a rule on the files inside it would not match.
        if not is_denied(f"{root}/{path}{'_' if path.endswith('/') else ''}"):
            lines.append(f"{state} {quoted(path[len(prefix) :] or './')}")
    return lines if lines or not entries else None
