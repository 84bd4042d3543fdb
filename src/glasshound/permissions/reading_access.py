"""What a command that runs unasked may reach: which files, which programs and which variables."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from glasshound.permissions.harmless import Argument, arguments_of, look_up

LISTING_SECONDS = 5  # to find out which files a command would read
_KEPT_VARIABLE = re.compile(
    r"HOME|LANG|LANGUAGE|LC_\w+|TZ|TMPDIR|XDG_CONFIG_HOME|GIT_CONFIG_(GLOBAL|SYSTEM|NOSYSTEM)|GIT_CEILING_DIRECTORIES"
)

ObstacleKind = Literal["syntax", "unknown", "file", "too_many"]


class NeedsApproval(Exception):
    """A command is not known to only read. `word` is the part of it, or the file, that stands in the way."""

    def __init__(self, cause: ObstacleKind, word: str = "") -> None:
        self.cause, self.word = cause, word


@dataclass
class ReadAccess:
    """Every path is absolute."""

    may_read: Callable[[Path], bool]  # `read_file` would read it unasked
    is_hidden: Callable[[str], bool]  # a search must skip it, judging by its name alone
    is_denied: Callable[[str], bool] | None  # even its name is hidden; None if no rule hides any
    in_project: Callable[[Path], bool]
    is_sandboxed: bool = False

    def require_readable(self, path: Path) -> None:
        if str(path) != os.devnull and not self.may_read(path):
            raise NeedsApproval("file", os.path.normpath(path))

    def require_own_program(self, name: str, folder: Path) -> None:
        """The name must not find a program of the project, which the model or a stranger may have written."""
        found = shutil.which(name, path=os.pathsep.join(str(folder / entry) for entry in os.get_exec_path()))
        if found and name != "rg" and self._is_projects(Path(found)):  # for `rg`, Glasshound's own copy runs
            raise NeedsApproval("unknown", found)

    def _is_projects(self, program: Path) -> bool:
        # A project such as / or /usr holds the system's programs.
        return str(program.parent) not in ("/bin", "/usr/bin") and (
            self.in_project(program) or self.in_project(program.parent)
        )

    @cached_property
    def environment(self) -> dict[str, str]:
        """Other variables hold secrets, or options for programs."""
        folders = [one for one in os.get_exec_path() if one.startswith("/") and not self.in_project(Path(one))]
        kept = {name: value for name, value in os.environ.items() if _KEPT_VARIABLE.fullmatch(name)}
        if self.is_sandboxed:
            kept.pop("TMPDIR", None)
        return {**kept, "PATH": os.pathsep.join(dict.fromkeys([*folders, "/usr/local/bin", "/usr/bin", "/bin"]))}


def harmless_arguments(words: Sequence[str]) -> list[Argument]:
    """Return the arguments of a well-known command, or raise if one is not known to be harmless."""
    arguments, (_, usage) = arguments_of(words), look_up(words)
    for argument in arguments:
        if not (argument.is_harmless or argument.option in usage.reading_flags):
            raise NeedsApproval("unknown", " ".join(argument.words))
    return arguments


def list_names(argv: Sequence[str], folder: Path, environment: Mapping[str, str]) -> tuple[set[str], int]:
    """Run a program that prints names with NUL between them. Return them, and its exit status."""
    try:
        done = subprocess.run(
            argv, cwd=folder, env=environment, input=b"", capture_output=True, timeout=LISTING_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NeedsApproval("too_many", str(folder)) from error
    if done.returncode < 0:
        raise NeedsApproval("too_many", str(folder))
    return set(os.fsdecode(done.stdout).split("\0")) - {""}, done.returncode
