"""The only place that runs git. It never starts a program that a repository's own configuration names.

A repository's configuration arrives with its folder, and `git diff` or `git ls-files` would run what it says. The
user's global and system configuration is theirs, and stays in force.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from glasshound.core.errors import GlasshoundError

TIMEOUT_SECONDS = 120

# Git sets these for its hooks and aliases. Inherited, they would point at another repository or change our arguments.
_MISLEADING_VARIABLE = re.compile(
    r"GIT_(DIR|COMMON_DIR|(IMPLICIT_)?WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|ALTERNATE_OBJECT_DIRECTORIES|CONFIG"
    r"|QUARANTINE_PATH|NAMESPACE|(INTERNAL_SUPER_)?PREFIX|GRAFT_FILE|SHALLOW_FILE|REPLACE_REF_BASE|NO_REPLACE_OBJECTS"
    r"|ATTR_SOURCE|EXTERNAL_DIFF|DIFF_OPTS|\w+_PATHSPECS)"
)
_VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_EDITOR": "true",
    "GIT_OPTIONAL_LOCKS": "0",  # looking at a repository does not rewrite its index
    "GIT_NO_LAZY_FETCH": "1",  # a partial clone fetches a missing object with a program that it chooses
}
_ALWAYS_OFF = (
    "core.fsmonitor=",
    f"core.hooksPath={os.devnull}",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
)
# The settings that name a program, from git-config(1) and git-lfs-config(5).
_PROGRAM_SETTING = re.compile(
    r"(filter|hook|alias|pager|lfs\.extension|lfs\.customtransfer)\..*"
    r"|.*(command|cmd|\.(textconv|external|driver|program|helper|askpass|gitproxy|pager|editor|difffilter|tunnel"
    r"|uploadpack|receivepack|vcs|standalonetransferagent))",
    re.DOTALL,
)
# To see whether a submodule has changes, git would run itself in there, under a configuration that we have not read.
_NO_SUBMODULES = ("--ignore-submodules=dirty",)
_PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--submodule=short", *_NO_SUBMODULES)
_SAFE_FLAGS = {
    **dict.fromkeys(("diff", "diff-index", "diff-files", "log", "show"), _PLAIN_DIFF),
    "status": _NO_SUBMODULES,
    "blame": ("--no-textconv", "--no-ignore-revs-file"),  # the repository could name any file, and an error quotes it
}


class GitError(GlasshoundError):
    """Git is not installed, failed, was killed or took too long."""


class _Setting(NamedTuple):
    scope: str
    key: str
    value: str

    @property
    def is_users(self) -> bool:
        return self.scope in ("system", "global", "command")


def find_git() -> str:
    if not (program := shutil.which("git", path=_absolute_path(os.environ))):
        raise GitError("git.missing")
    return program


class Git:
    """Git in one folder. The configuration is read once, so make a new one after anything else has run there.

    `git_dir` is a repository to use in place of the folder's own. Only with `network` can git reach a remote.
    """

    def __init__(
        self,
        folder: Path,
        *,
        git_dir: Path | None = None,
        network: bool = False,
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        self.folder = folder
        self._location = [f"--git-dir={git_dir}", "--work-tree=."] if git_dir else []
        inherited = {name: value for name, value in environment.items() if not _MISLEADING_VARIABLE.fullmatch(name)}
        self._environment = {**inherited, **_VARIABLES, "PATH": _absolute_path(environment)}
        if not network:
            self._environment["GIT_ALLOW_PROTOCOL"] = ""

    def run(self, *arguments: str, stdin: bytes = b"", timeout: float = TIMEOUT_SECONDS) -> bytes:
        """Return the output of a command, or raise GitError."""
        return self._run(*self.command(*arguments), stdin, timeout, interruptible=arguments[0] == "clone")

    def try_run(self, *arguments: str, timeout: float = TIMEOUT_SECONDS) -> str:
        """Return the output without its last newline, or "" if git fails or is not installed."""
        try:
            return os.fsdecode(self.run(*arguments, timeout=timeout)).removesuffix("\n")
        except GitError:
            return ""

    def setting(self, key: str) -> str:
        """Return a setting's value, or "". `key` is in lower case, as git lists it."""
        try:
            return next((one.value for one in reversed(self._settings) if one.key == key), "")
        except GitError:
            return ""

    def command(self, subcommand: str, *arguments: str) -> tuple[list[str], dict[str, str]]:
        """Return the argv and environment, for a caller that starts the process itself, in `folder`."""
        options = [word for setting in _ALWAYS_OFF for word in ("-c", setting)]
        environment = dict(self._environment)
        for number, (key, value) in enumerate(self._overrides()):
            if "=" in key:  # -c would cut the key there
                environment[f"GLASSHOUND_GIT_{number}"] = value
                options.append(f"--config-env={key}=GLASSHOUND_GIT_{number}")
            else:
                options += ["-c", f"{key}={value}"]
        flags = _SAFE_FLAGS.get(subcommand, ())
        return [find_git(), "--no-pager", *self._location, *options, subcommand, *flags, *arguments], environment

    def _overrides(self) -> list[tuple[str, str]]:
        """Clear each setting in which the repository names a program, then restore the user's own value."""
        keys = {one.key for one in self._settings if not one.is_users and _PROGRAM_SETTING.fullmatch(one.key)}
        users = [(one.key, one.value) for one in self._settings if one.is_users and one.key in keys]
        return [*((key, "") for key in sorted(keys)), *users]

    def read_settings(self, timeout: float) -> None:
        """Read the configuration now, for a caller that cannot wait long. Raise GitError if that fails."""
        self._settings = self._list_settings(timeout)

    @cached_property
    def _settings(self) -> list[_Setting]:
        return self._list_settings(timeout=10)

    def _list_settings(self, timeout: float) -> list[_Setting]:
        """Listing them runs nothing. A setting from an included file has the scope of the file that includes it."""
        argv = [find_git(), "--no-pager", *self._location, "config", "--list", "--includes", "--show-scope", "-z"]
        fields = os.fsdecode(self._run(argv, self._environment, b"", timeout)).split("\0")
        settings = []
        for scope, entry in zip(fields[::2], fields[1::2], strict=False):
            key, has_value, value = entry.partition("\n")
            settings.append(_Setting(scope, key, value if has_value else "true"))
        return settings

    def _run(
        self, argv: list[str], environment: dict[str, str], stdin: bytes, timeout: float, interruptible: bool = False
    ) -> bytes:
        try:
            done = subprocess.run(
                argv,
                cwd=self.folder,
                env=environment,
                input=stdin,
                capture_output=True,
                timeout=timeout,
                start_new_session=not interruptible,  # Ctrl-C should end a download, and not local work half done
            )
        except subprocess.TimeoutExpired as error:
            raise GitError("git.too_slow", folder=self.folder, seconds=timeout) from error
        except OSError as error:
            raise GitError("git.failed", cause=error) from error
        if done.returncode < 0:
            raise GitError("git.killed")
        if done.returncode:
            raise GitError("git.failed", cause=done.stderr.decode(errors="replace").strip()[-500:])
        return done.stdout


def _absolute_path(environment: Mapping[str, str]) -> str:
    """An empty or relative entry in PATH would find the folder's own `git` or `git-lfs`."""
    return os.pathsep.join(entry for entry in os.get_exec_path(environment) if entry.startswith("/"))
