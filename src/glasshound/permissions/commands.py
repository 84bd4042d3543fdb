"""Judge a command line: which of its commands only read, which `run` rules cover the rest, and what "always" saves."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from glasshound.core.files import expand_user, real_path
from glasshound.permissions.harmless import arguments_of, look_up, plain_spelling
from glasshound.permissions.paths import TooManyFiles, expand, paths_in
from glasshound.permissions.reading import require_own_shell, safe_reader
from glasshound.permissions.reading_access import NeedsApproval, ReadAccess
from glasshound.permissions.searches import search_of
from glasshound.permissions.shell import ParsedCommand, Word, plain_commands, with_texts_inline

MAX_WORDS = 2000  # in a line that a star covers, with its globs expanded
MAX_SUGGESTION = 2000  # characters
MAX_FOLDERS = 8  # that one command may run in
MAX_LINE_BYTES = 100_000  # of the line that is run; Linux allows an argument 128 kB


class ProjectFiles(NamedTuple):
    is_ordinary: Callable[[Path], bool]  # a file tool could change it without asking in accept_edits mode
    is_secret: Callable[[str], bool]
    access: ReadAccess


@dataclass
class Verdict:
    """A line runs unasked if it is covered: each of its commands only reads, or has a rule."""

    is_covered: bool = False
    used: list[str] = field(default_factory=list)  # the rules that cover its commands
    suggested: list[str] = field(default_factory=list)  # the patterns that would cover the others
    run_as: str | None = None  # the line, with its reading commands spelt safely
    obstacle: NeedsApproval | None = None  # the first reason why it is not known to only read


# Given a command and the folders that it may run in, returns a rule of another kind that covers it.
OtherRule = Callable[[ParsedCommand, Sequence[Path]], str | None]


def judge_line(
    line: str, folder: Path, patterns: Sequence[str], project: ProjectFiles, other: OtherRule = lambda *_: None
) -> Verdict:
    """`patterns` are those of the `run` rules."""
    commands = plain_commands(with_texts_inline(line))
    try:
        if not commands or sum(len(command.words) for command in commands) > MAX_WORDS:
            raise NeedsApproval("syntax")
        verdict = _judge_commands(line, commands, folder, patterns, project, other)
    except NeedsApproval as obstacle:
        verdict = Verdict(suggested=_exactly(line), obstacle=obstacle)
    if not verdict.is_covered and line in patterns and not _stem_of(line):
        return Verdict(is_covered=True, used=[f"run {line}"], obstacle=verdict.obstacle)
    return verdict


def _judge_commands(
    line: str,
    commands: Sequence[ParsedCommand],
    start: Path,
    patterns: Sequence[str],
    project: ProjectFiles,
    other: OtherRule,
) -> Verdict:
    verdict, spelled, uncovered = Verdict(), [], []
    may_have_changed = is_fed = False
    for command, folders, feeds_a_program in _in_their_folders(commands, start, project):
        text = command.source
        if command.texts[0] == "cd":
            text = f"cd {shlex.quote(str(_cd_target(command, folders[0], project)))}" if len(folders) == 1 else text
        else:
            try:
                # A rule allows its command, and not whatever `echo` may tell it to do.
                if len(folders) > 1 or feeds_a_program:
                    raise NeedsApproval("unknown", feeds_a_program or "cd")
                reader = safe_reader(command, folders[0], project.access)
                require_own_shell(start, project.access)
                if reader.depends_on_files and may_have_changed:
                    raise NeedsApproval("unknown", command.source)
                text = reader.line
            except NeedsApproval as obstacle:
                verdict.obstacle = verdict.obstacle or obstacle
                may_have_changed |= not _is_reader(command)
                if pattern := next((one for one in patterns if _covers_in(one, command, folders, project)), None):
                    verdict.used.append(f"run {pattern}")
                elif rule := other(command, folders):
                    verdict.used.append(rule)
                else:
                    uncovered.append(_suggest(command, folders, project))
                    is_fed |= command.is_piped and not _is_reader(command)
        spelled += [command.operator, text, *command.redirects]
    if uncovered:
        # For `curl URL | sh`, the rule `run sh` would allow far more than the user saw.
        whole = is_fed or not all(uncovered)
        verdict.suggested = _exactly(line) if whole else list(dict.fromkeys(one for part in uncovered for one in part))
        return verdict
    verdict.is_covered = True
    verdict.run_as = " ".join(spelled[1:])
    if len(verdict.run_as.encode(errors="replace")) > MAX_LINE_BYTES:
        raise NeedsApproval("too_many", line[:100])
    return verdict


def _in_their_folders(
    commands: Sequence[ParsedCommand], start: Path, project: ProjectFiles
) -> Iterator[tuple[ParsedCommand, list[Path], str]]:
    """Yield each command with every folder that it may run in, and any program but a filter that gets its output."""
    pipelines: list[list[ParsedCommand]] = []
    for command in commands:
        if command.is_piped:
            pipelines[-1].append(command)
        else:
            pipelines.append([command])
    after_success, after_failure, is_untouched = {start}, set[Path](), True
    for pipeline in pipelines:
        first = pipeline[0]
        skipped_ok = after_success if first.operator == "||" else set()
        skipped_failed = after_failure if first.operator == "&&" else set()
        folders = {"&&": after_success, "||": after_failure}.get(first.operator) or after_success | after_failure
        after_success = after_failure = folders
        if any(command.texts[0] == "cd" for command in pipeline):
            if len(pipeline) > 1 or len(folders) > MAX_FOLDERS or (len(folders) > 1 and ".." in first.source):
                raise NeedsApproval("unknown", "cd")
            after_success = {_cd_target(first, folder, project) for folder in folders}
            if is_untouched and all(os.access(f"{folder}/.", os.X_OK) for folder in after_success):
                after_failure = set()
        else:
            is_untouched &= all(map(_is_reader, pipeline))
        after_success, after_failure = after_success | skipped_ok, after_failure | skipped_failed
        last_program = max((at for at, one in enumerate(pipeline) if not _is_reader(one)), default=0)
        for at, command in enumerate(pipeline):
            yield command, sorted(folders), pipeline[last_program].texts[0] if at < last_program else ""


def _is_reader(command: ParsedCommand) -> bool:
    """Judging by its words alone."""
    return bool(look_up(command.texts)[1].reads) and all(one.is_harmless for one in arguments_of(command.texts))


def _cd_target(command: ParsedCommand, folder: Path, project: ProjectFiles) -> Path:
    """Entering a folder of the project needs no rule."""
    target = command.words[-1]
    if len(command.words) != 2 or target.pattern or target.text.startswith("-"):
        raise NeedsApproval("unknown", command.source)
    if os.environ.get("CDPATH") and not target.text.startswith(("/", "./", "~")):
        raise NeedsApproval("unknown", "CDPATH")
    if target.text.startswith("~") and command.source.split()[-1] != target.text:  # a quoted one is a name
        raise NeedsApproval("unknown", command.source)
    if not project.is_ordinary(reached := real_path(folder / expand_user(target.text))):
        raise NeedsApproval("file", str(reached))
    project.access.require_readable(reached)
    return reached


def _suggest(command: ParsedCommand, folders: Sequence[Path], project: ProjectFiles) -> list[str]:
    """Return a well-known command with a star if that covers this one, or else the command itself."""
    for words in (plain_spelling(command.texts), command.texts):
        pattern = f"{shlex.join(words[: (count := look_up(words)[0])])} *"
        if count and _covers_in(pattern, command, folders, project):
            return [pattern]
    return _exactly(command.source)


def _exactly(line: str) -> list[str]:
    reads_as_star = re.search(r"\*(\s+#[^'\"]*)?$", line)
    return [line] if 0 < len(line) <= MAX_SUGGESTION and line.isprintable() and not reads_as_star else []


def _covers_in(pattern: str, command: ParsedCommand, folders: Sequence[Path], project: ProjectFiles) -> bool:
    return all(_covers(pattern, command, folder, project) for folder in folders)


def _plainly(command: ParsedCommand, folder: Path, project: ProjectFiles) -> ParsedCommand:
    """Spell a test runner in its plain way, unless it comes from outside the project."""
    texts = plain_spelling(command.texts)
    launcher = command.words[: len(command.words) - len(texts) + look_up(texts)[0]]
    if texts == command.texts or any(word.pattern for word in launcher):
        return command
    if not all(project.is_ordinary((folder / expand_user(word.text)).parent) for word in launcher):
        return command
    return replace(command, words=[*map(Word, texts[: look_up(texts)[0]]), *command.words[len(launcher) :]])


def _stem_of(pattern: str) -> list[str]:
    """Return the words before a rule's final star, if it has one. A quoted star is plain text."""
    commands = plain_commands(pattern)
    has_star = len(commands) == 1 and pattern.split()[-1] == commands[0].source.split()[-1] == "*"
    return commands[0].texts[:-1] or ["*"] if has_star else []


def _covers(pattern: str, command: ParsedCommand, folder: Path, project: ProjectFiles) -> bool:
    if len(commands := plain_commands(pattern)) != 1:
        return False
    command, rule = _plainly(command, folder, project), _plainly(commands[0], folder, project)
    if not _stem_of(pattern):
        return command.words == rule.words and (command.source == rule.source or "~" not in pattern)
    stem = rule.texts[:-1] or ["*"]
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
