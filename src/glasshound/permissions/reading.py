"""Decide whether one command only reads, and spell it so that what runs is exactly what was checked.

The new spelling has its globs expanded and every word quoted, and runs with almost no environment.
"""

import glob
import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from glasshound.permissions.harmless import Argument, look_up
from glasshound.permissions.paths import TooManyFiles, expand
from glasshound.permissions.reading_access import NeedsApproval, ReadAccess, harmless_arguments
from glasshound.permissions.reading_git import safe_git
from glasshound.permissions.reading_searches import check_folders, safe_grep, safe_ripgrep
from glasshound.permissions.shell import ParsedCommand, Word

# These report on the shell itself, so they keep its environment.
_IN_THE_SHELL = {"echo", "pwd", "true", "which", "command"}


class Reader(NamedTuple):
    line: str
    depends_on_files: bool  # the check holds only while the files stay as they are


def safe_reader(command: ParsedCommand, folder: Path, access: ReadAccess) -> Reader:
    """Raises NeedsApproval unless the command is known to only read what the model may read."""
    program = command.texts[0]
    count, usage = look_up(command.texts)
    is_listed = usage.reads and "/" not in program and command.texts[:count] in ([program], ["command", "-v"])
    if not (is_listed or program == "git"):
        raise NeedsApproval("unknown", program)
    access.require_own_program(program, folder)
    access.require_readable(folder)
    words = [text for word in command.words for text in _expanded(word, command, folder, access)]
    has_globs = any(word.pattern for word in command.words)
    if program == "git":
        argv, environment, opens_files = safe_git(words, folder, access)
        return Reader(_spelled(argv, environment), opens_files or has_globs)
    arguments = harmless_arguments(words)
    if program == "tail" and any(one.option == "-f" for one in arguments):  # it never ends
        raise NeedsApproval("unknown", "tail -f")
    paths = [one.value for one in arguments if not one.option and one.value != "-" and usage.reads != "nothing"]
    for path in paths:
        access.require_readable(folder / path)
    if program == "rg":
        words = safe_ripgrep(arguments, folder, access, command.is_piped)
    elif program in ("grep", "egrep", "fgrep"):
        words = safe_grep(program, arguments, folder, access)
    else:
        check_folders(program, arguments, folder, access)
        if usage.reads != "nothing" and program not in ("find", "test"):
            words = [program, *_options_first(arguments)]
    opens_files = usage.reads == "contents" and (bool(paths) or not command.is_piped or "-r" in words)
    line = shlex.join(words) if program in _IN_THE_SHELL else _spelled(words, access.environment)
    return Reader(line, opens_files or has_globs)


def require_own_shell(folder: Path, access: ReadAccess) -> None:
    """The shell itself must not come from the project, nor load a file of it."""
    access.require_own_program("bash", folder)
    if (startup := os.environ.get("BASH_ENV")) and access.in_project(folder / startup):
        raise NeedsApproval("unknown", "BASH_ENV")


def _options_first(arguments: Sequence[Argument]) -> list[str]:
    """After an operand, awk and the BSD programs take an option and its value for files."""
    places = {"--": 1, "PATTERN": 2, "": 2}
    return [word for one in sorted(arguments, key=lambda one: places.get(one.option, 0)) for word in one.words]


def _spelled(argv: Sequence[str], environment: dict[str, str]) -> str:
    return shlex.join(["/usr/bin/env", "-i", *(f"{name}={value}" for name, value in environment.items()), *argv])


def _expanded(word: Word, command: ParsedCommand, folder: Path, access: ReadAccess) -> list[str]:
    if not word.pattern:
        is_home = word.text.partition("/")[0] == "~" and f" {word.text}" in command.source
        return [str(Path.home()) + word.text[1:] if is_home else word.text]
    if any(unusual in word.pattern for unusual in ("[^", "[:", "[=", "[.")):  # Python's glob reads these differently
        raise NeedsApproval("unknown", word.text)
    try:
        candidates = expand(word, folder)
    except TooManyFiles as error:
        raise NeedsApproval("too_many", word.text) from error
    for parent in {Path(text).parent for text in [word.text, *candidates]}:  # a glob lists folders
        access.require_readable(folder / parent)
    if "[" not in word.pattern:
        return candidates
    return sorted(glob.glob(word.pattern, root_dir=folder)) or [word.text]  # noqa: PTH207 (Path.glob finds hidden files)
