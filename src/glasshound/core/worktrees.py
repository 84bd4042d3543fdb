"""A second working folder for a project, outside it. In a repository it is a git worktree on a branch of its own."""

import os
import re
import shlex
import shutil
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from glasshound.core.checkouts import git_store, main_checkout
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user, has_git, home, real_path
from glasshound.core.git import Git, find_git

_SUFFIX = ".worktrees"
_CHECKOUT_SECONDS = 1800


def name_or_path(given: str | Path, base: Path) -> Path:
    """Keep a plain name as it is, and resolve anything else against `base`."""
    return Path(given) if _is_name(Path(given)) else base / expand_user(given)


@dataclass
class Worktree:
    project: Path
    original: Path  # the project's repository, or outside git the project itself
    root: Path  # the copy of `original`
    in_git: bool
    branch: str = ""

    @classmethod
    def planned(cls, project: Path, wanted: Path) -> "Worktree":
        """Work out where the worktree would be, without creating it."""
        project = real_path(project)
        repository = _repository_of(project)
        original = repository or project
        is_beside = _is_name(wanted) and project.is_dir()  # a project that is gone has no place to be beside
        root = real_path(_folder_for_names(original) / wanted if is_beside else expand_user(wanted))
        if root.is_relative_to(original):
            raise GlasshoundError("fork.worktree_inside", path=root, folder=original)
        if os.path.lexists(root) and not (root.is_dir() and not any(root.iterdir())):
            raise GlasshoundError("fork.worktree_taken", path=root)
        return cls(project, original, root, in_git=repository is not None)

    @property
    def folder(self) -> Path:
        """The copy of the project, which may be a sub-folder of its repository."""
        return self.root / self.project.relative_to(self.original)

    @property
    def removal(self) -> str:
        """The shell command that deletes the worktree."""
        words = ["git", "-C", str(self.original), "worktree", "remove", "--force"] if self.in_git else ["rm", "-rf"]
        return shlex.join([*words, str(self.root)])

    def create(self, when: float) -> None:
        """Leave `folder` empty for the caller to fill, and the rest as the commit that was checked out at `when`."""
        self.root.mkdir(parents=True, exist_ok=True)
        if self.in_git:
            self._add_to_repository(when)
            self._check_out_the_rest()
        elif any(map(has_git, self.root.parents)):  # git would climb out of the copy and work on that repository
            Git(self.root).try_run("init", "--quiet")
        if real_path(self.folder) != self.folder:  # the commit has a link where the project's path has a folder
            raise GlasshoundError("fork.worktree_not_apart", folder=self.original)
        self.folder.mkdir(parents=True, exist_ok=True)

    def keep_links_inside(self) -> None:
        """Point each symbolic link that leads into the original at the same place in the copy."""
        for parent, folders, files in os.walk(self.root):
            for link in filter(Path.is_symlink, (Path(parent, name) for name in (*folders, *files))):
                target = real_path(link)
                if target.is_relative_to(self.root):
                    continue
                if not target.is_relative_to(self.original):  # such as `../app/lib`, which now starts elsewhere
                    target = real_path(self.original / link.parent.relative_to(self.root) / link.readlink())
                if target.is_relative_to(self.original):
                    link.unlink()
                    link.symlink_to(os.path.relpath(self.root / target.relative_to(self.original), link.parent))

    def discard(self) -> None:
        """Undo a `create` that failed, or whose folder could not be filled."""
        shutil.rmtree(self.root, ignore_errors=True)
        if self.branch:
            git = Git(self.original)
            git.try_run("worktree", "remove", "--force", str(self.root))
            git.try_run("branch", "-D", self.branch)
        if self.root.parent.name.endswith(_SUFFIX):
            with suppress(OSError):  # it holds other worktrees
                self.root.parent.rmdir()

    def discard_if_unused(self, filled_at: float) -> None:
        """Remove the worktree of a fork that never began, unless the user has worked in it since."""
        with suppress(OSError):
            if all(path.lstat().st_ctime <= filled_at for path in (self.root, *self.root.rglob("*"))):
                self.discard()

    def _add_to_repository(self, when: float) -> None:
        git = Git(self.original)
        self.branch = _free_branch(git, self.root.name)
        commit = _commit(git, f"HEAD@{{{int(when)}}}") or _commit(git, "HEAD")
        # --force reuses the record of a worktree whose folder was deleted by hand.
        add = ("worktree", "add", "--quiet", "--force", "--no-checkout")
        if commit:
            git.run(*add, "-b", self.branch, str(self.root), commit)
        else:  # git before 2.42 needs a commit to start from, which the branch then does without
            git.run(*add, "--detach", str(self.root), _empty_commit(self.original))
        inside = Git(self.root)
        if _top_folder(inside) != self.root:  # a shared core.worktree would send every command to the original
            raise GlasshoundError("fork.worktree_not_apart", folder=self.original)
        if commit:
            inside.run("reset", "--quiet", timeout=_CHECKOUT_SECONDS)
        else:
            inside.run("symbolic-ref", "HEAD", f"refs/heads/{self.branch}")

    def _check_out_the_rest(self) -> None:
        if self.folder == self.root:
            return
        git, rest = Git(self.root), ("--", ".", f":(exclude,literal){self.folder.relative_to(self.root)}")
        if re.search(r"(?m)^H ", git.try_run("ls-files", "-t", *rest)):  # a sparse checkout's other files are marked S
            git.run("checkout", "--quiet", *rest, timeout=_CHECKOUT_SECONDS)


class NamedWorktree:
    """The worktree of `--worktree NAME`. It starts at the current commit, and Glasshound never removes it."""

    def __init__(self, project: Path, name: str) -> None:
        if not re.fullmatch(r"\w[\w-]*(\.[\w-]+)*", name) or name.endswith(".lock") or len(name.encode()) > 100:
            raise GlasshoundError("worktree.bad_name", name=name)
        find_git()
        self.project = real_path(project)
        if not (original := _repository_of(self.project)):
            raise GlasshoundError("worktree.no_repository", folder=self.project)
        self._original, self.branch = original, f"worktree-{name}"
        self._main = main_checkout(original) or original
        self.root = real_path(_folder_for_names(self._main)) / name
        self.folder = self.root / self.project.relative_to(original)

    def open(self) -> bool:
        """Make the worktree unless it exists, and return whether it starts afresh, and not from earlier work."""
        store = git_store(self.root)
        exists = store is not None and store == _store_of(self._original)
        has_branch = bool(_commit(Git(self._original), f"refs/heads/{self.branch}"))
        if exists:
            self.branch = Git(self.root).try_run("branch", "--show-current") or _commit(Git(self.root), "HEAD")
        else:
            self._add(has_branch)
        # A shared core.worktree, or a link in the commit, would send the work to another folder.
        if _top_folder(Git(self.root)) != self.root or real_path(self.folder) != self.folder:
            raise GlasshoundError("fork.worktree_not_apart", folder=self._original)
        self.folder.mkdir(parents=True, exist_ok=True)
        return not (exists or has_branch)

    @property
    def commands(self) -> dict[str, str]:
        """Without --force, git refuses to remove a worktree that has uncommitted work."""
        git = ["git", "-C", str(self._main if self._original == self.root else self._original)]
        return {
            "merge": shlex.join([*git, "merge", self.branch]),
            "remove": shlex.join([*git, "worktree", "remove", str(self.root)]),
        }

    def _add(self, has_branch: bool) -> None:
        git, root = Git(self._original), self.root
        if root.is_symlink() or (root.exists() and not (root.is_dir() and not any(root.iterdir()))):
            raise GlasshoundError("worktree.taken", path=root)
        if not _commit(git, "HEAD"):
            raise GlasshoundError("worktree.no_commit", folder=self._original)
        # --force reuses the record of a worktree whose folder was deleted by hand.
        was_deleted = f"worktree {root}" in git.try_run("worktree", "list", "--porcelain").split("\n")
        where = (str(root), self.branch) if has_branch else ("-b", self.branch, str(root), "HEAD")
        git.run("worktree", "add", "--quiet", "--no-checkout", *["--force"] * was_deleted, *where)
        if _top_folder(inside := Git(root)) == root:  # a new Git, since the worktree may have configuration of its own
            inside.run("reset", "--quiet", "--hard", timeout=_CHECKOUT_SECONDS)


def _store_of(repository: Path) -> Path:
    return real_path(repository / Git(repository).try_run("rev-parse", "--git-common-dir"))


def _is_name(wanted: Path) -> bool:
    return len(wanted.parts) == 1 and wanted.name not in ("", "..", "~")


def _folder_for_names(original: Path) -> Path:
    """Put named worktrees beside the outermost repository, out of reach of its `git clean` and `git add`."""
    around = [folder for folder in original.parents if has_git(folder) and not _holds_home(folder)]
    outermost = around[-1] if around else original
    if outermost.parent.name.endswith(_SUFFIX):  # it is a worktree itself
        return outermost.parent
    parent = outermost.parent if os.access(outermost.parent, os.W_OK) else home()  # as for /app in a container
    return parent / f"{outermost.name}{_SUFFIX}"


def _repository_of(project: Path) -> Path | None:
    """A project does not belong to a repository that ignores it, or to one that keeps the home folder's dotfiles."""
    git = Git(project)
    top = _top_folder(git)
    if top is None or top == project:
        return top
    is_ours = project.is_relative_to(top) and not _holds_home(top) and not git.try_run("check-ignore", str(project))
    return top if is_ours else None


def _holds_home(folder: Path) -> bool:
    return real_path(expand_user("~")).is_relative_to(folder)


def _top_folder(git: Git) -> Path | None:
    top = git.try_run("rev-parse", "--show-toplevel")
    return real_path(Path(top)) if top else None


def _commit(git: Git, revision: str) -> str:
    return git.try_run("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")


def _empty_commit(repository: Path) -> str:
    identity = {f"GIT_{role}_{part}": "glasshound" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    git = Git(repository, environment={**os.environ, **identity})
    return git.run("commit-tree", "-m", "Empty", git.run("mktree").decode().strip()).decode().strip()


def _free_branch(git: Git, name: str) -> str:
    base = "fork-" + re.sub(r"[^\w-]+", "-", name)[:100]
    branches = git.try_run("for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").casefold().split("\n")
    taken = {branch.partition("/")[0] for branch in branches}
    candidates = (f"{base}-{number}" if number > 1 else base for number in count(1))
    return next(branch for branch in candidates if branch.casefold() not in taken)
