"""A sandbox of Linux namespaces, which mounts this machine's system and Glasshound's own Python."""

import asyncio
import os
import re
import site
import stat
import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from glasshound.core.files import real_path
from glasshound.core.settings import Settings
from glasshound.tools.sandbox.hidden import secrets_under
from glasshound.tools.sandbox.policy import MEGABYTE, SandboxPolicy

_NIX_STORE = "/nix/store"  # public by design, and far too large to search for secrets
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/opt", "/etc", _NIX_STORE)
_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--as-pid-1", "--die-with-parent", "--new-session", "--clearenv"),
)


class Bubblewrap:
    name = "bubblewrap"
    python = os.path.realpath(sys.executable)
    uses_host_system = True

    def __init__(self) -> None:
        self._secrets: list[Path] = []

    def problem(self) -> str | None:
        """Many systems have the program and forbid the namespaces, so only a run can tell."""
        trial = [*self.command(SandboxPolicy(64, 8, 1), Settings()), "-I", "-S", "-c", ""]
        try:
            done = subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=30)
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        return (done.stderr.strip() or f"exit {done.returncode}") if done.returncode else None

    async def prepare(self, settings: Settings, show: Callable[[str], None]) -> None:
        self._secrets = await asyncio.to_thread(_secrets_in_system)

    def command(self, policy: SandboxPolicy, settings: Settings) -> list[str]:
        words = ["bwrap", *_ISOLATION, "--proc", "/proc", "--dev", "/dev"]
        for folder in ("/tmp", "/dev/shm"):
            words += ["--size", str(policy.scratch_megabytes * MEGABYTE), "--tmpfs", folder]
        for folder in _SYSTEM:
            words += ["--ro-bind-try", folder, folder]
        for folder in (covered := _private_in_system(policy)):
            words += ["--tmpfs", folder]
        for folder in self._own_python(covered):
            words += ["--ro-bind-try", folder, folder]
        private = _root_only_files() if os.geteuid() == 0 else ()
        unreachable: list[str | Path] = [*covered, *private, *(mount.target for mount in policy.mounts)]
        for path in (*private, *(path for path in self._secrets if not _within(str(path), unreachable))):
            words += _hide(path) if path.exists() else []
        if policy.network:
            resolver = os.path.realpath("/etc/resolv.conf")  # often a link into /run
            words += ["--share-net", "--ro-bind-try", resolver, resolver]
        for source, target, access in policy.mounts:
            flag = "--bind" if access == "write" else "--ro-bind"
            words += _hide(target) if access == "hidden" else [flag, str(source), str(target)]
        words += ["--setenv", "PATH", os.pathsep.join([str(Path(self.python).parent), os.defpath])]
        if not policy.environment.get("PATH"):  # a command that brings its own PATH has its own Python too
            words += ["--setenv", "PYTHONPATH", os.pathsep.join(_libraries())]
        if _has_own_process_count():
            words += ["--setenv", "GLASSHOUND_NPROC", str(2 * policy.processes)]
        for folder in (*covered, "/dev", "/"):
            words += ["--remount-ro", folder]
        return [*words, "--chdir", str(policy.folder), "--", self.python]

    def _own_python(self, covered: list[str]) -> list[str]:
        """List only parts of each prefix, since a prefix can be the home folder."""
        prefixes = dict.fromkeys((str(Path(self.python).parents[1]), sys.base_prefix, sys.prefix))
        parts = [f"{prefix}/{part}" for prefix in prefixes for part in ("bin", "lib", "lib64", "pyvenv.cfg")]
        mounted: list[str] = []
        for part in (*parts, *_libraries()):
            if not _within(part, mounted) and (_within(part, covered) or not _within(part, _SYSTEM)):
                mounted.append(part)
        return mounted


def _secrets_in_system() -> list[Path]:
    """List each under all its names: /lib is often a link to /usr/lib, and is then mounted twice."""
    targets = {Path(name): real_path(Path(name)) for name in _SYSTEM if name != _NIX_STORE}
    tops = {top for top in targets.values() if not any(other in top.parents for other in targets.values())}
    found = [path for top in tops for path in secrets_under(top)]
    return [name / path.relative_to(top) for name, top in targets.items() for path in found if top in path.parents]


def _within(path: str, folders: Iterable[str | Path]) -> bool:
    return any(map(Path(path).is_relative_to, folders))


def _private_in_system(policy: SandboxPolicy) -> list[str]:
    """Find private folders within the system's. One that the system needs stays: a service's home can be /usr/sbin."""
    mounted, needed = [mount.target for mount in policy.mounts], {*_SYSTEM, *map(os.path.realpath, _SYSTEM)}
    found: list[str] = []
    for folder in sorted(os.path.realpath(folder) for folder in policy.private if folder.is_dir()):
        if _within(folder, _SYSTEM) and folder not in needed and not _within(folder, [*mounted, *found]):
            found.append(folder)
    return found


def _libraries() -> list[str]:
    return [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), *site.getsitepackages()]


def _hide(path: Path) -> list[str]:
    if path.is_dir():
        return ["--tmpfs", str(path), "--remount-ro", str(path)]
    return ["--ro-bind", "/dev/null", str(path)]


@cache
def _root_only_files(folder: Path = Path("/etc")) -> list[Path]:
    """Root has no capabilities inside, but still owns /etc/shadow and its like."""
    found = []
    for path in folder.iterdir():
        mode = path.lstat().st_mode
        if not mode & stat.S_IROTH:
            found.append(path)
        elif stat.S_ISDIR(mode):
            found += _root_only_files(path)
    return found


def _has_own_process_count() -> bool:
    """Before Linux 5.14, RLIMIT_NPROC would count all that the user runs outside the sandbox too."""
    return [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]] >= [5, 14]
