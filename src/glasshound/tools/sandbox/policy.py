"""What a sandbox is to allow, and the shape of an engine that builds one."""

import fcntl
import os
import re
import stat
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import PLACEHOLDER, expand_user, home, real_path
from glasshound.core.secrets import is_secret_file
from glasshound.core.settings import Settings
from glasshound.tools.context import ToolContext
from glasshound.tools.sandbox.hidden import secrets_in_project, secrets_under
from glasshound.tools.shell.process import NO_PROMPTS

MEGABYTE = 1 << 20


class Mount(NamedTuple):
    source: Path
    target: Path
    access: Literal["read", "write", "hidden"] = "read"


@dataclass(frozen=True)
class SandboxPolicy:
    """Beyond this, a program sees only a read-only system and an empty /tmp."""

    megabytes: int
    processes: int  # threads count too, as they do for the kernel
    scratch_megabytes: int  # of /tmp, and again of /dev/shm
    mounts: Sequence[Mount] = ()  # a later one covers an earlier one
    folder: Path = Path("/tmp")
    environment: Mapping[str, str] = field(default_factory=dict)
    network: bool = False
    forbidden: Sequence[Path] = ()  # files that no mount can stand in for; making one ends the program
    charts: str | None = None  # a folder inside, whose files come back in the report
    private: Sequence[Path] = ()  # folders that are no part of the system, even if they lie in /opt or /usr


class SandboxEngine(Protocol):
    name: str
    python: str  # the interpreter inside
    own_system: bool  # whether its programs are this machine's, and not an image's

    def problem(self) -> str | None:
        """Why it cannot run here."""

    async def prepare(self, settings: Settings, show: Callable[[str], None]) -> None:
        """The slow work that comes before a run, such as building the image."""

    def command(self, plan: SandboxPolicy, settings: Settings) -> list[str]:
        """Starts `python` as process 1 of a new sandbox, with the three standard streams. Its arguments follow."""


# MERGED: What a confined command may touch: the project, without the files that run code later or hold its secrets.


MEGABYTES, PROCESSES, SCRATCH_MEGABYTES = 4096, 1024, 512
MAX_HIDDEN = 2000  # each is a mount, and bubblewrap takes 3,000
_FOLDERS = (".glasshound", ".claude")
_GIT_FOLDERS, _GIT_FILES = ("hooks", "modules", "worktrees"), ("config", "config.worktree")
_ANYWHERE = re.compile(r"LANG|LANGUAGE|LC_\w+|TZ|CI|NO_COLOR")
_OF_THIS_MACHINE = re.compile(r"PATH|VIRTUAL_ENV|CONDA_PREFIX|(JAVA|RUSTUP)_HOME|PYENV_(ROOT|VERSION)|GOROOT")
_OF_THE_NETWORK = re.compile(r"(?i)(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|\w+_CA_(BUNDLE|CERTS)")


def secrets_to_hide(ctx: ToolContext) -> set[Path]:
    """In the project and the folders that the user has lent, unless they lent the secret by name. This can be slow."""
    roots, lent = _roots(ctx), _lent(ctx)
    found = {path for root in roots for path in secrets_in_project(root)}
    found -= {path for path in found if any(map(path.is_relative_to, lent))}
    for folder in lent:
        if not any(map(folder.is_relative_to, roots)) and not is_secret_file(folder / "any", folder):
            found |= {folder / path.relative_to(real_path(folder)) for path in secrets_under(real_path(folder))} - {
                *lent
            }
    if len(found) > MAX_HIDDEN:
        raise GlasshoundError("sandbox.too_many_secrets", limit=MAX_HIDDEN, path=max(found).parent)
    return found


def command_policy(
    ctx: ToolContext, folder: Path, held: ExitStack, own_system: bool, secrets: Collection[Path]
) -> SandboxPolicy:
    """`held` must last as long as the sandbox."""
    roots = _roots(ctx)
    if not any(map(folder.is_relative_to, roots)):
        raise GlasshoundError("sandbox.outside", path=folder)
    # In the project, a command could swap such a path for a link to anywhere.
    outer = [path for path in _lent(ctx) if path.exists() and not any(map(path.is_relative_to, roots))]
    guards: list[Mount] = []
    forbidden: list[Path] = []
    programs = _program_folders(ctx, roots)
    for root in roots:
        _share(root, held, [path for path in programs if root in path.parents])
        guards += _guards(root, roots, forbidden)
    guards += [Mount(path, path, "hidden") for path in secrets]
    for path, holds_programs in sorted(programs.items()):
        if not any(path.is_relative_to(guard.target) for guard in guards if guard.access != "write"):
            guards.append(_pinned(path)._replace(access="read" if holds_programs else "write"))
    mounts = {path: Mount(path, path) for path in outer} | {root: Mount(root, root, "write") for root in roots}
    # `.kube/config` is known by its folder's name, so that folder must keep it.
    known_by_folder = {path.parent for path in secrets if not is_secret_file(f"/{path.name}")}
    for path in known_by_folder:
        if any(map(path.is_relative_to, roots)) and not any(path.is_relative_to(guard.target) for guard in guards):
            mounts[path] = Mount(path, path, "write")
    mounts |= {guard.target: guard for guard in guards}
    return SandboxPolicy(
        *(ctx.settings.sandbox_megabytes or MEGABYTES, PROCESSES, SCRATCH_MEGABYTES),
        mounts=[mounts[target] for target in sorted(mounts)],
        folder=folder,
        environment=_environment(ctx, own_system),
        network=ctx.settings.sandbox_network,
        forbidden=forbidden,
    )


def _roots(ctx: ToolContext) -> list[Path]:
    roots = sorted({ctx.folder, *ctx.added})
    for root in roots:
        if any(own.resolve().is_relative_to(root) for own in (Path.home(), home())):
            raise GlasshoundError("sandbox.holds_home", path=root)
    return roots


def _lent(ctx: ToolContext) -> list[Path]:
    return [Path(os.path.normpath(ctx.folder / expand_user(path))) for path in ctx.settings.sandbox_readable]


def _guards(root: Path, roots: list[Path], forbidden: list[Path]) -> Iterator[Mount]:
    """A mount point cannot be renamed or removed, so these also keep each path from being swapped for another."""
    for name in _FOLDERS:
        yield _pinned(root / name)
    git = _pinned(root / ".git").source
    if git.is_file():
        yield Mount(git, git)
        yield from (Mount(folder, folder) for folder in _linked_repository(git))
    elif not (git / "HEAD").exists() or any((git / name).is_symlink() for name in (*_GIT_FOLDERS, *_GIT_FILES)):
        yield Mount(git, git)
        targets = [(git / name).resolve() for name in (*_GIT_FOLDERS, *_GIT_FILES) if (git / name).exists()]
        yield from (Mount(path, path) for path in targets if any(map(path.is_relative_to, roots)))
    else:
        yield Mount(git, git, "write")
        yield from (_pinned(git / name, is_file=name in _GIT_FILES) for name in (*_GIT_FOLDERS, *_GIT_FILES))
        # This file would send git elsewhere for its hooks and config, and git cannot bear an empty one.
        if os.path.lexists(redirect := git / "commondir"):
            yield _pinned(redirect)
        else:
            forbidden.append(redirect)


def _program_folders(ctx: ToolContext, roots: list[Path]) -> dict[Path, bool]:
    """Where in the project Glasshound finds what it runs unasked and unconfined, such as git or the engine itself.

    The folders on the way to one are here too, as False, since renaming them would make room for another.
    """
    named = {base / entry for entry in os.get_exec_path() for base in (ctx.folder, Path.cwd())}
    named |= {Path(sys.prefix), Path(sys.base_prefix)}
    found: dict[Path, bool] = {}
    for folder in named | {real_path(folder) for folder in named}:
        if folder in roots:
            raise GlasshoundError("sandbox.on_path", path=folder)
        for step in (folder, *folder.parents):
            place = real_path(step.parent) / step.name
            if step.name != ".." and any(root in place.parents for root in roots):
                found[place] = found.get(place) or step == folder
    return found


def _pinned(path: Path, is_file: bool = False) -> Mount:
    """Only what exists can be made read-only, so what does not gets an empty placeholder."""
    if path.is_symlink():
        raise GlasshoundError("sandbox.is_link", path=path)
    with suppress(FileExistsError):
        if is_file:
            path.touch(0o644 | PLACEHOLDER, exist_ok=False)
        else:
            path.mkdir(0o755 | PLACEHOLDER)
    return Mount(path, path)


def _share(root: Path, held: ExitStack, also_pinned: Iterable[Path]) -> None:
    """Removing a placeholder would unmount it in every sandbox, so that is left to the last one to end."""
    descriptor = os.open(root, os.O_RDONLY)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_SH)

    @held.callback
    def tidy() -> None:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in sorted(also_pinned, reverse=True):
                _remove_placeholder(path)
            for name in (*(f".git/{name}" for name in (*_GIT_FOLDERS, *_GIT_FILES)), ".git", *_FOLDERS):
                _remove_placeholder(root / name)


def _remove_placeholder(path: Path) -> None:
    with suppress(OSError):
        if not (status := path.lstat()).st_mode & PLACEHOLDER:
            return
        path.chmod(stat.S_IMODE(status.st_mode) & ~PLACEHOLDER)  # it stays, if the user has put something in it
        if path.is_dir():
            path.rmdir()
        elif not status.st_size:
            path.unlink()


def _linked_repository(pointer: Path) -> Iterator[Path]:
    """The git folders of a worktree or a submodule, whose `.git` is a file."""
    folder = real_path(pointer.parent / pointer.read_text(errors="replace").removeprefix("gitdir:").strip())
    if _is_git_folder(folder):
        yield folder
        if (link := folder / "commondir").is_file():
            common = real_path(folder / link.read_text(errors="replace").strip())
            yield from [common] if _is_git_folder(common) else []


def _is_git_folder(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and ((folder / "objects").is_dir() or (folder / "commondir").is_file())


def _environment(ctx: ToolContext, own_system: bool) -> dict[str, str]:
    """By a list of what is harmless, since a secret can have any name."""
    wanted = [_ANYWHERE, *[_OF_THIS_MACHINE] * own_system, *[_OF_THE_NETWORK] * ctx.settings.sandbox_network]
    outside = ctx.secrets.safe_environment()
    passed = {name: value for name, value in outside.items() if any(kind.fullmatch(name) for kind in wanted)}
    return {**passed, **NO_PROMPTS, **_git_identity(ctx.folder, outside), "HOME": "/tmp"}


def _git_identity(folder: Path, environment: dict[str, str]) -> dict[str, str]:
    """A commit needs it, and it is usually kept in the home folder."""
    from glasshound.core.git import Git

    git = Git(folder, environment=environment)
    found = {key: value for key in ("name", "email") if (value := git.setting(f"user.{key}"))}
    return {f"GIT_{role}_{key.upper()}": value for key, value in found.items() for role in ("AUTHOR", "COMMITTER")}
