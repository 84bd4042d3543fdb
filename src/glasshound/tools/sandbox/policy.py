"""What a sandbox allows. A command gets the project, minus its secrets and the files that would run code later."""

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
from glasshound.core.files import PLACEHOLDER, expand_user, home, may_be_within, real_path
from glasshound.core.secrets import is_provider_key, is_secret_file
from glasshound.core.settings import Settings
from glasshound.core.trust import SERVER_FILES
from glasshound.tools.context import ToolContext
from glasshound.tools.sandbox.hidden import secrets_in_project, secrets_under
from glasshound.tools.shell.environment import own_ripgrep, passed_variables
from glasshound.tools.shell.process import NO_PROMPTS

MEGABYTE = 1 << 20
MEGABYTES, PROCESSES, SCRATCH_MEGABYTES = 4096, 1024, 512
MAX_HIDDEN = 2000  # each is a mount, and bubblewrap allows 3,000
_RIPGREP = Path("/.glasshound/bin/rg")
_FOLDERS, _SHARED_FOLDER = (".glasshound", ".claude"), ".agents"
_GIT_FOLDERS, _GIT_FILES = ("hooks", "modules", "worktrees"), ("config", "config.worktree")
_PORTABLE_ENV = re.compile(r"LANG|LANGUAGE|LC_\w+|TZ|CI|NO_COLOR")
_HOST_ENV = re.compile(r"PATH|VIRTUAL_ENV|CONDA_PREFIX|(JAVA|RUSTUP)_HOME|PYENV_(ROOT|VERSION)|GOROOT")
_NETWORK_ENV = re.compile(r"(?i)(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|\w+_CA_(BUNDLE|CERTS)")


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
    forbidden: Sequence[Path] = ()  # files that no mount can protect; creating one ends the program
    charts: str | None = None  # a folder inside, whose files come back in the report
    private: Sequence[Path] = ()  # folders to hide even if they lie in /opt or /usr


class SandboxEngine(Protocol):
    name: str
    python: str  # the interpreter inside
    uses_host_system: bool  # rather than an image's programs

    def problem(self) -> str | None:
        """Why it cannot run here."""

    async def prepare(self, settings: Settings, show: Callable[[str], None]) -> None:
        """Do the slow work before a run, such as building the image."""

    def command(self, policy: SandboxPolicy, settings: Settings) -> list[str]:
        """Return a command that starts `python` as process 1 of a new sandbox, with the standard streams."""


def secrets_to_hide(ctx: ToolContext) -> set[Path]:
    """Search the project and `sandbox_readable`, sparing secrets that the setting names. This can be slow."""
    roots, readable = _roots(ctx), _readable(ctx)
    found = {path for root in roots for path in secrets_in_project(root)}
    found -= {path for path in found if any(map(path.is_relative_to, readable))}
    for folder in readable:
        if not any(map(folder.is_relative_to, roots)) and not is_secret_file(folder / "any", folder):
            real = real_path(folder)
            found |= {folder / path.relative_to(real) for path in secrets_under(real)} - {*readable}
    if len(found) > MAX_HIDDEN:
        raise GlasshoundError("sandbox.too_many_secrets", limit=MAX_HIDDEN, path=max(found).parent)
    return found


def command_policy(
    ctx: ToolContext, folder: Path, cleanup: ExitStack, host_system: bool, secrets: Collection[Path]
) -> SandboxPolicy:
    """Build a shell command's policy. `cleanup` must stay open as long as the sandbox."""
    roots = _roots(ctx)
    if not any(map(folder.is_relative_to, roots)):
        raise GlasshoundError("sandbox.outside", path=folder)
    # In the project, a command could swap such a path for a link to anywhere.
    outer = [path for path in _readable(ctx) if path.exists() and not any(map(path.is_relative_to, roots))]
    guards: list[Mount] = []
    forbidden: list[Path] = []
    programs = _program_folders(ctx, roots)
    for root in roots:
        _hold_placeholders(root, cleanup, [path for path in programs if root in path.parents])
        guards += _guards(root, roots, forbidden)
    guards += [Mount(path, path, "hidden") for path in secrets]
    for path, holds_programs in sorted(programs.items()):
        if not any(path.is_relative_to(guard.target) for guard in guards if guard.access != "write"):
            guards.append(_pin(path)._replace(access="read" if holds_programs else "write"))
    mounts = {path: Mount(path, path) for path in outer} | {root: Mount(root, root, "write") for root in roots}
    # `.kube/config` is a secret by its folder's name, so that folder must not be renamed.
    known_by_folder = {path.parent for path in secrets if not is_secret_file(f"/{path.name}")}
    for path in known_by_folder:
        if any(map(path.is_relative_to, roots)) and not any(path.is_relative_to(guard.target) for guard in guards):
            mounts[path] = Mount(path, path, "write")
    mounts |= {guard.target: guard for guard in guards}
    environment = _environment(ctx, host_system)
    if host_system and (ripgrep := own_ripgrep()):  # an image brings its own
        mounts[_RIPGREP] = Mount(ripgrep, _RIPGREP)
        environment["PATH"] = f"{environment.get('PATH') or os.defpath}{os.pathsep}{_RIPGREP.parent}"
    return SandboxPolicy(
        megabytes=ctx.settings.sandbox_megabytes or MEGABYTES,
        processes=PROCESSES,
        scratch_megabytes=SCRATCH_MEGABYTES,
        mounts=[mounts[target] for target in sorted(mounts)],
        folder=folder,
        environment=environment,
        network=ctx.settings.sandbox_network,
        forbidden=forbidden,
    )


def _roots(ctx: ToolContext) -> list[Path]:
    roots = sorted({ctx.folder, *ctx.added})
    for root in roots:
        if any(may_be_within(own.resolve(), root) for own in (Path.home(), home())):
            raise GlasshoundError("sandbox.holds_home", path=root)
    return roots


def _readable(ctx: ToolContext) -> list[Path]:
    return [Path(os.path.normpath(ctx.folder / expand_user(path))) for path in ctx.settings.sandbox_readable]


def _guards(root: Path, roots: list[Path], forbidden: list[Path]) -> Iterator[Mount]:
    """A mount point cannot be renamed or removed, so these also keep each path from being swapped for another."""
    for name in _FOLDERS:
        yield _pin(root / name)
    yield from _other_agents_guards(root, roots)
    git = _pin(root / ".git").source
    if git.is_file():
        yield Mount(git, git)
        yield from (Mount(folder, folder) for folder in _linked_repository(git))
    elif not (git / "HEAD").exists() or any((git / name).is_symlink() for name in (*_GIT_FOLDERS, *_GIT_FILES)):
        yield Mount(git, git)
        targets = [(git / name).resolve() for name in (*_GIT_FOLDERS, *_GIT_FILES) if (git / name).exists()]
        yield from (Mount(path, path) for path in targets if any(map(path.is_relative_to, roots)))
    else:
        yield Mount(git, git, "write")
        yield from (_pin(git / name, is_file=name in _GIT_FILES) for name in (*_GIT_FOLDERS, *_GIT_FILES))
        # This file redirects git's hooks and config, and git fails on an empty placeholder.
        if os.path.lexists(redirect := git / "commondir"):
            yield _pin(redirect)
        else:
            forbidden.append(redirect)


def _other_agents_guards(root: Path, roots: list[Path]) -> Iterator[Mount]:
    """An absent file gets no placeholder, which git would add. If a command makes one, it waits for trust."""
    if not os.path.lexists(root / _SHARED_FOLDER):
        _pin(root / _SHARED_FOLDER)
    for name in (*SERVER_FILES, _SHARED_FOLDER):
        path = real_path(root / name)  # these are often links to one another
        if path.exists() and path not in roots and root in path.parents:
            if path.parent.name in (".vscode", ".cursor", ".codex") and path.parent.parent == root:
                yield Mount(path.parent, path.parent, "write")
            yield Mount(path, path)


def _program_folders(ctx: ToolContext, roots: list[Path]) -> dict[Path, bool]:
    """Find the project's folders from which Glasshound runs programs unsandboxed, such as git or the engine.

    Their parents map to False: renaming one would make room for another folder.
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


def _pin(path: Path, is_file: bool = False) -> Mount:
    """Mount a path read-only, first creating an empty placeholder if it does not exist."""
    if path.is_symlink():
        raise GlasshoundError("sandbox.is_link", path=path)
    with suppress(FileExistsError):
        if is_file:
            path.touch(0o644 | PLACEHOLDER, exist_ok=False)
        else:
            path.mkdir(0o755 | PLACEHOLDER)
        with suppress(OSError):  # macOS drops the mark from a new entry's mode, and some file systems have no modes
            path.chmod(stat.S_IMODE(path.stat().st_mode) | PLACEHOLDER)
    return Mount(path, path)


def _hold_placeholders(root: Path, cleanup: ExitStack, also_pinned: Iterable[Path]) -> None:
    """Removing a placeholder would unmount it in every sandbox, so only the last one to end removes them."""
    descriptor = os.open(root, os.O_RDONLY)
    cleanup.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_SH)

    @cleanup.callback
    def tidy() -> None:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in sorted(also_pinned, reverse=True):
                _remove_placeholder(path)
            for name in (*(f".git/{name}" for name in (*_GIT_FOLDERS, *_GIT_FILES)), ".git", *_FOLDERS, _SHARED_FOLDER):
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
    """Yield the git folders of a worktree or a submodule, whose `.git` is a file."""
    folder = real_path(pointer.parent / pointer.read_text(errors="replace").removeprefix("gitdir:").strip())
    if _is_git_folder(folder):
        yield folder
        if (link := folder / "commondir").is_file():
            common = real_path(folder / link.read_text(errors="replace").strip())
            yield from [common] if _is_git_folder(common) else []


def _is_git_folder(folder: Path) -> bool:
    return (folder / "HEAD").is_file() and ((folder / "objects").is_dir() or (folder / "commondir").is_file())


def _environment(ctx: ToolContext, host_system: bool) -> dict[str, str]:
    """Use an allowlist, since a secret can have any name."""
    wanted = [_PORTABLE_ENV, *[_HOST_ENV] * host_system, *[_NETWORK_ENV] * ctx.settings.sandbox_network]
    outside = ctx.secrets.safe_environment()
    passed = {name: value for name, value in outside.items() if any(kind.fullmatch(name) for kind in wanted)}
    # A command can read the project's own variables in their file anyway.
    own = (entry for entry in ctx.claude_settings.in_force("env") if entry.file.name)
    passed |= {entry.text: entry.value for entry in own if not is_provider_key(entry.text)}
    return {**passed, **passed_variables(ctx), **NO_PROMPTS, **_git_identity(ctx.folder, outside), "HOME": "/tmp"}


def _git_identity(folder: Path, environment: dict[str, str]) -> dict[str, str]:
    """A commit needs a name and an email, which are usually set in the hidden home folder."""
    from glasshound.core.git import Git

    git = Git(folder, environment=environment)
    found = {key: value for key in ("name", "email") if (value := git.setting(f"user.{key}"))}
    return {f"GIT_{role}_{key.upper()}": value for key, value in found.items() for role in ("AUTHOR", "COMMITTER")}
