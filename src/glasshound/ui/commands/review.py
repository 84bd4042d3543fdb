"""/review: the reviewer agent takes one turn in this conversation, with the changes attached."""

import asyncio
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from glasshound.core.errors import GlasshoundError
from glasshound.core.git import Git, find_git
from glasshound.core.i18n import translate
from glasshound.core.messages import PromptSection
from glasshound.core.private_keys import without_private_keys
from glasshound.engine.options import Handover
from glasshound.engine.session import Session
from glasshound.ui.commands.frontend import Frontend

MAX_DIFF = 80_000  # characters; the reviewer reads the rest with its tools
MAX_NAMES = 100  # of the files that are not attached
_LOOKS_LIKE_A_REF = re.compile(r".*(\w/\w|\.\.\w|[~^]|@\{).*|[0-9a-f]{7,64}")
_USUAL_MAIN_BRANCHES = ("origin/HEAD", "main", "master", "trunk", "develop")


class _Target(NamedTuple):
    code: str  # of the message that asks for the review
    name: str
    old: str
    new: str = ""  # empty for the files as they are


async def run_slash(frontend: Frontend, argument: str) -> None:
    prompt, handover = await prepare(frontend.session, argument)
    frontend.send(prompt, handover=handover)


def branch_names(session: Session) -> list[str]:
    return ["HEAD", *Git(session.folder).try_run("branch", "--format=%(refname:short)").split("\n")]


async def prepare(session: Session, argument: str) -> tuple[str, Handover]:
    """Return the prompt of the review, and what else its turn needs."""
    access, lang = session.approval_policy().read_access(), session.settings.lang
    room = min(MAX_DIFF, session.window)  # about a quarter of the window

    def work() -> tuple[str, Handover]:
        git = Git(session.folder)
        target, focus = _parse(git, argument)
        changes = _Changes(git, target, access.is_hidden)
        if not changes.names:
            code = "review.only_hidden" if changes.hidden else "review.no_changes" if target.new else "review.clean"
            raise GlasshoundError(code, name=target.name)
        shown, left_out = changes.within(room)
        notes = []
        if left_out:
            names = ", ".join(left_out[:MAX_NAMES]) + (", …" if left_out[MAX_NAMES:] else "")
            revisions = f"{target.old[:12]} {target.new[:12]}".strip()
            notes.append(translate("review.left_out", lang, count=len(left_out), names=names, revisions=revisions))
        if changes.hidden:
            notes.append(translate("review.hidden", lang, count=len(changes.hidden)))
        if target.new:
            notes.append(translate("review.at_commit", lang, commit=target.new[:12]))
            log = ("--no-show-signature", "-n20", "--format=%h %s", f"{target.old}..{target.new}")
            notes.append(git.try_run("log", *log))
        text = without_private_keys("\n".join(filter(None, [*notes, shown])))
        request = [translate(target.code, lang, name=target.name), translate("review.how", lang)]
        request += [translate("review.focus", lang, focus=focus)] if focus else []
        return " ".join(request), Handover("reviewer", (PromptSection("changes.diff", text),))

    return await asyncio.to_thread(work)


def _parse(git: Git, argument: str) -> tuple[_Target, str]:
    """Return what to review, and the words of focus."""
    find_git()
    if git.try_run("rev-parse", "--is-inside-work-tree") != "true":
        raise GlasshoundError("review.no_repository", folder=git.folder)
    first, *others = argument.split(maxsplit=1) or ["--"]
    focus = "".join(others).removeprefix("-- ")
    if first != "--":
        if target := _named_target(git, first):
            return target, focus
        # To review something else because of a misspelt name would mislead.
        if (
            not os.path.lexists(git.folder / first)
            and first.isascii()
            and (not others or _LOOKS_LIKE_A_REF.fullmatch(first))
        ):
            raise GlasshoundError("review.unknown_ref" if _commit(git, "HEAD") else "review.no_commits", name=first)
        focus = argument.strip()
    return _Target("review.uncommitted", "", _commit(git, "HEAD") or _empty_tree(git)), focus


def _named_target(git: Git, name: str) -> _Target | None:
    if ends := re.fullmatch(r"(.*?)\.\.\.?(.*)", name):
        old, new = (_commit(git, end or "HEAD") for end in ends.groups())
        return _Target("review.range", name, _merge_base(git, old, new, name), new) if old and new else None
    if not (commit := _commit(git, name)):
        return None
    if name != "HEAD" and _branch(git, name):
        return _branch_target(git, name, commit)
    return _Target("review.commit", name, _commit(git, f"{commit}^") or _empty_tree(git), commit)


def _branch_target(git: Git, name: str, tip: str) -> _Target:
    """A branch is compared with the main one. To name a branch that this one grew from is to review this one."""
    main = next(filter(None, (_branch(git, one) for one in _USUAL_MAIN_BRANCHES)), "")
    current, named, head = _branch(git, "HEAD"), _branch(git, name), _commit(git, "HEAD")

    def is_main(branch: str) -> bool:
        return bool(main) and branch.rpartition("/")[2] == main.rpartition("/")[2]

    is_behind = git.try_run("merge-base", tip, head) == tip
    if named != current and head and (is_main(named) or (is_behind and not is_main(current))):
        return _Target("review.since", name, _merge_base(git, tip, head, name), head)
    base = _commit(git, f"{name}@{{upstream}}" if is_main(named) else main or "HEAD") or tip
    return _Target("review.branch", name, _merge_base(git, base, tip, name), tip)


def _commit(git: Git, name: str) -> str:
    found = "" if name.startswith("-") else git.try_run("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
    return found if found.isalnum() else ""


def _branch(git: Git, name: str) -> str:
    """Return the full name of a local or remote branch, or "" for anything else."""
    full = git.try_run("rev-parse", "--verify", "--quiet", "--symbolic-full-name", name)
    return full if full.startswith(("refs/heads/", "refs/remotes/")) else ""


def _merge_base(git: Git, one: str, other: str, name: str) -> str:
    if not (base := git.try_run("merge-base", one, other)):
        raise GlasshoundError("review.unrelated", name=name)
    return base


def _empty_tree(git: Git) -> str:
    return git.run("hash-object", "-t", "tree", "--stdin").decode().strip()


class _Changes:
    """The changed files below the project's folder. Secrets and denied files are only counted."""

    def __init__(self, git: Git, target: _Target, is_hidden: Callable[[str], bool]) -> None:
        self._git, self._revisions = git, [*filter(None, [target.old, target.new])]
        listing = ("diff", "--relative", "--no-renames", "--name-only", "-z")
        self._tracked = self._list(*listing, *self._revisions, "--")
        self._new = [] if target.new else self._list("ls-files", "--others", "--exclude-standard", "-z")
        staged = [] if target.new else self._list(*listing, "--cached", target.old, "--")
        self._only_staged = sorted(set(staged) - set(self._tracked))  # the file itself was changed back
        found = dict.fromkeys([*self._tracked, *self._only_staged, *self._new])
        self.hidden = {name for name in found if is_hidden(f"{git.folder}/{name}")}
        self.names = [name for name in found if name not in self.hidden]

    def within(self, room: int) -> tuple[str, list[str]]:
        """Return the diffs that fit, and the names of the other files."""
        shown, left_out = [], []
        for name, diff in self._diffs(room):
            if diff is None or len(diff) > room:
                left_out.append(name)
            else:
                shown.append(diff)
                room -= len(diff)
        return "".join(shown), left_out

    def _diffs(self, room: int) -> Iterator[tuple[str, str | None]]:
        yield from self._of_tracked(self._tracked, *self._revisions)
        yield from self._of_tracked(self._only_staged, "--cached", *self._revisions)
        for name in (name for name in self._new if name not in self.hidden):
            diff = _as_new_file(self._git.folder / name, name, room)
            room -= len(diff or "")
            yield name, diff

    def _of_tracked(self, names: list[str], *compared: str) -> Iterator[tuple[str, str | None]]:
        if not (names := [name for name in names if name not in self.hidden]):
            return
        # The command line has a limited length, and so many diffs would not fit anyway.
        paths = [f":(literal){name}" for name in names[: 10 * MAX_NAMES]]
        paths += [f":(exclude,literal){name}" for name in self.hidden]
        options = ("--relative", "--no-color", "-M", "--src-prefix=a/", "--dst-prefix=b/")
        text = self._git.run("diff", *options, *compared, "--", *paths).decode(errors="replace")
        for diff in filter(None, re.split(r"(?m)^(?=diff --git )", text)):
            yield re.split(r' "?b/', diff.partition("\n")[0])[-1].removesuffix('"'), diff
        yield from ((name, None) for name in names[10 * MAX_NAMES :])

    def _list(self, *arguments: str) -> list[str]:
        return os.fsdecode(self._git.run(*arguments)).split("\0")[:-1]


def _as_new_file(path: Path, name: str, room: int) -> str | None:
    """Return a diff that adds the file, or None for a link, a folder, or a file that is binary or too long."""
    try:
        if path.is_symlink() or not path.is_file() or path.stat().st_size > room:
            return None
        content = path.read_bytes()
    except OSError:
        return None
    if b"\0" in content:
        return None
    lines = [f"+{line.decode(errors='replace')}\n" for line in content.splitlines()]
    header = f"diff --git a/{name} b/{name}\nnew file\n--- /dev/null\n+++ b/{name}\n@@ -0,0 +1,{len(lines)} @@\n"
    return header + "".join(lines)
