"""Match command lines against `run` allow rules, and suggest the rule for "always allow"."""

import os
import re
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from glasshound.core.files import expand_user, real_path
from glasshound.permissions.harmless import arguments_of, look_up
from glasshound.permissions.paths import TooManyFiles, expand, paths_in
from glasshound.permissions.searches import search_of
from glasshound.permissions.shell import ParsedCommand, plain_commands

MAX_WORDS = 2000  # in a line that a star covers, with its globs expanded
MAX_SUGGESTION = 2000  # characters


class ProjectFiles(NamedTuple):
    is_ordinary: Callable[[Path], bool]  # a file tool could change it without asking in accept_edits mode
    is_secret: Callable[[str], bool]


def covering_patterns(patterns: Sequence[str], line: str, folder: Path, project: ProjectFiles) -> list[str]:
    """Return the patterns that together cover every command of the line, or none if one command is not covered."""
    if line in patterns and not _stem_of(line):
        return [line]
    used, folders = [], [folder]
    commands = plain_commands(line)
    for command in commands if sum(len(one.words) for one in commands) <= MAX_WORDS else ():
        if command.texts[0] == "cd":
            if not (reached := _after_cd(command, folders, project)):
                return []
            folders += reached  # after `||`, or in a pipe, the shell may have stayed where it was
        elif pattern := next(
            (one for one in patterns if all(_covers(one, command, at, project) for at in folders)), None
        ):
            used.append(pattern)
        else:
            return []
    return used


def suggest_pattern(line: str, folder: Path, project: ProjectFiles) -> str | None:
    """Return a well-known command with a star if that covers this line, or else the line itself."""
    if len(commands := plain_commands(line)) == 1 and (count := look_up(commands[0].texts)[0]):
        pattern = f"{shlex.join(commands[0].texts[:count])} *"
        if _covers(pattern, commands[0], folder, project):
            return pattern
    if not (0 < len(line) <= MAX_SUGGESTION and line.isprintable()):
        return None
    reads_as_star = re.search(r"\*(\s+#[^'\"]*)?$", line)
    return None if reads_as_star else line


def _after_cd(command: ParsedCommand, folders: list[Path], project: ProjectFiles) -> list[Path]:
    """Entering a folder of the project needs no rule."""
    if len(command.words) != 2 or len(folders) > 8 or os.environ.get("CDPATH"):
        return []
    target = command.words[1]
    if target.pattern or target.text.startswith(("-", "~")) or ".." in Path(target.text).parts:
        return []
    reached = [real_path(folder / expand_user(target.text)) for folder in folders]
    return reached if all(map(project.is_ordinary, reached)) else []


def _stem_of(pattern: str) -> list[str]:
    """Return the words before a rule's final star, if it has one. A quoted star is plain text."""
    commands = plain_commands(pattern)
    return commands[0].texts[:-1] or ["*"] if len(commands) == 1 and pattern.split()[-1] == "*" else []


def _covers(pattern: str, command: ParsedCommand, folder: Path, project: ProjectFiles) -> bool:
    if len(commands := plain_commands(pattern)) != 1:
        return False
    if not (stem := _stem_of(pattern)):
        return command.words == commands[0].words and (command.source == commands[0].source or "~" not in pattern)
    given = 0 if stem == ["*"] else len(stem)
    if command.texts[:given] != stem[:given] or command.words[0].pattern:
        return False
    try:
        # A glob is expanded first, since a file's name can look like an option.
        words = [*stem[:given], *(text for word in command.words[given:] for text in expand(word, folder))]
        arguments = [argument for argument in arguments_of(words) if argument.last >= given]
        if len(words) > MAX_WORDS or not all(argument.is_harmless for argument in arguments):
            return False
        values = {argument.value for argument in arguments if not argument.is_text}
        if not all(project.is_ordinary(path) for value in values for path in paths_in(value, folder)):
            return False
        search = search_of(words, folder, command.is_piped)
        return not (search and any(map(project.is_secret, search.files)))
    except TooManyFiles:
        return False
