"""What a call would run, read and change, judging by its text. Deny and ask rules are matched against this."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from glasshound.core.files import expand_user, real_path
from glasshound.permissions.harmless import arguments_of
from glasshound.permissions.inner_commands import parse_nested, program_of
from glasshound.permissions.paths import TooManyFiles, both_names, expand, paths_in
from glasshound.permissions.searches import Search, search_of
from glasshound.permissions.shell import ParsedCommand, Script, Word
from glasshound.tools.dialects.claude_code import PATH_ARGUMENTS, ForeignCall

MAX_FOLDERS = 8  # working folders tried for one line
MAX_ARGUMENTS = 5000  # of one line, in all those folders and with its globs expanded

# These open no file that they are given.
_NON_READERS = {
    *("echo", "printf", "ls", "test", "stat", "du", "mkdir", "basename", "dirname", "realpath", "find", "cd", "pushd"),
    *("git check-ignore", "git ls-files", "git status"),
}
_COPIERS = {"cp", "mv", "ln", "install", "rsync"}
_FOLDER_READERS = {*_COPIERS, "tar", "zip", "scp", "git grep", "git diff", "git add"}
_SEARCHERS = {"grep", "egrep", "fgrep", "rg", "git grep"}
_READERS = {
    *_FOLDER_READERS,
    *_SEARCHERS,
    *("cat", "tac", "head", "tail", "less", "more", "nl", "sed", "awk", "cut", "sort", "uniq", "diff", "cmp", "jq"),
    *("yq", "base64", "xxd", "od", "hexdump", "strings", "dd", "source", ".", "git show", "git blame"),
}
_REMOVERS = {"rm", "rmdir", "unlink", "shred", "git rm", "git mv"}
_CREATORS = {"tee", "touch", "truncate"}
_CHANGERS = {"chmod", "chown", "gzip", "gunzip", "git restore", "git checkout"}  # of files that exist
_IN_PLACE = re.compile(r"-\w*i.*|--in-place.*")
# An unknown program may change the files that it is given if one of its words suggests so.
_HINT_OF_WRITING = re.compile(r"-[iow]|--(write|fix|output|in-place)(=.*)?|\w*(format|fmt)|black|isort")
_PATH_KEY = re.compile(r"(?i)(\w*(path|file|dir|directory|folder)s?|filename|source|destination)")
_CLAUDE_CODE_FILE_TOOLS = {"Read": "read", "Grep": "read", "Glob": "read", "Write": "edit", "Edit": "edit"}


@dataclass
class Footprint:
    """Each path is absolute, and is listed both as it was written and with its links followed."""

    names: set[str]  # every name of the tool
    calls: Sequence[ForeignCall]  # as Claude Code would make the call
    url: str = ""
    lines: list[str] = field(default_factory=list)  # the text of the command line, and of each command in it
    commands: list[list[Word]] = field(default_factory=list)
    read: set[str] = field(default_factory=set)
    edit: set[str] = field(default_factory=set)
    removed: set[str] = field(default_factory=set)  # with everything below them
    maybe_read: set[str] = field(default_factory=set)  # files given to a program that may or may not read them
    maybe_edited: set[str] = field(default_factory=set)
    searches: list[Search] = field(default_factory=list)  # whose files may be read
    edit_searches: list[Search] = field(default_factory=list)  # whose files may be changed or removed
    too_complex: bool = False  # the line was too complex to follow to its end
    too_many_files: bool = False  # a glob matches more files than were listed


def footprint_of(names: Iterable[str], calls: Sequence[ForeignCall], folder: Path, cwd: str = ".") -> Footprint:
    footprint = Footprint({*names, *(call.name for call in calls)}, calls)
    for name, given in calls:
        if name == "Bash":
            line, place = (text.replace("\0", "") for text in (str(given.get("command", "")), cwd))
            _add_line(footprint, line, real_path(folder / expand_user(place)))
        elif verb := _CLAUDE_CODE_FILE_TOOLS.get(name):
            paths = [given[key] for key in PATH_ARGUMENTS if key in given]
            (footprint.read if verb == "read" else footprint.edit).update(both_names(folder, paths))
        elif name == "WebFetch":
            footprint.url = str(given.get("url", ""))
        else:  # a plugin's or an MCP server's tool, where argument names are the only clue
            for value in (value for key, value in given.items() if _PATH_KEY.fullmatch(key)):
                listed = value if isinstance(value, list) else [value]
                footprint.read |= both_names(folder, [path for path in listed if isinstance(path, str)])
    return footprint


def _add_line(footprint: Footprint, line: str, start: Path) -> None:
    script, budget = parse_nested(line), MAX_ARGUMENTS
    footprint.lines += [line, *script.pipelines, *(command.source for command in script.commands)]
    footprint.commands += [command.words for command in script.commands]
    footprint.too_complex |= script.is_cut
    for folder in _folders(script, start):
        footprint.read |= both_names(folder, _expanded(footprint, script.reads, folder))
        footprint.edit |= both_names(folder, _expanded(footprint, script.writes, folder))
        for command in script.commands:
            program, arguments = _program_and_arguments(command, _expanded(footprint, command.words[1:], folder))
            if (budget := budget - len(arguments)) < 0:
                footprint.too_many_files = True
                return
            _add_reads(footprint, program, arguments, folder, command.is_piped)
            _add_edits(footprint, program, arguments, folder)
            if program == "find":
                _add_find(footprint, arguments, folder, script)


def _folders(script: Script, start: Path) -> list[Path]:
    folders = [start]
    for texts in (command.texts for command in script.commands):
        targets = [["~", *texts[1:]][-1]] if texts[0] in ("cd", "pushd") else texts[2:3] if texts[1:2] == ["-C"] else []
        reached = [path for folder in folders for path in both_names(folder, targets) if os.path.isdir(path)]  # noqa: PTH112
        folders = list(dict.fromkeys([*folders, *(real_path(Path(path)) for path in reached)]))[:MAX_FOLDERS]
    return folders


def _expanded(footprint: Footprint, words: Sequence[Word], folder: Path) -> list[str]:
    texts: list[str] = []
    for word in words:
        try:
            texts += expand(word, folder) if len(texts) < MAX_ARGUMENTS else [word.text]
        except TooManyFiles as error:
            texts += error.first
            footprint.too_many_files = True
    return texts


def _program_and_arguments(command: ParsedCommand, arguments: list[str]) -> tuple[str, list[str]]:
    """Git's sub-command counts as part of the program."""
    program = program_of(command.words)
    for at, (before, text) in enumerate(pairwise([program, *arguments]), 1) if program == "git" else ():
        if not text.startswith("-") and before not in ("-C", "-c"):
            return f"git {text}", arguments[at:]
    return program, arguments


def _add_reads(footprint: Footprint, program: str, arguments: list[str], folder: Path, is_piped: bool) -> None:
    if program in _NON_READERS:
        return
    words = [*program.split(), *arguments]
    if search := search_of(words, folder, is_piped):
        footprint.searches.append(search)
    texts = {one.value for one in arguments_of(words) if not one.is_text} if program in _SEARCHERS else set(arguments)
    # A bare word such as the `build` of `npm run build` may name a folder by chance, so few programs' folders count.
    exists = os.path.exists if search or program in _FOLDER_READERS else os.path.isfile
    paths = both_names(folder, filter(exists, (path for text in texts for path in paths_in(text, folder))))
    (footprint.read if program in _READERS else footprint.maybe_read).update(paths)
    if program in ("tar", "zip") or (program in ("cp", "rsync", "scp") and any(map(_is_recursive, arguments))):
        operands = [text for text in arguments if not text.startswith("-")]
        footprint.searches.append(Search(folder, operands[1:] if program in ("tar", "zip") else operands[:-1]))


def _is_recursive(argument: str) -> bool:
    return bool(re.fullmatch(r"-\w*[rRa]\w*|--(recursive|archive)", argument))


def _add_edits(footprint: Footprint, program: str, arguments: list[str], folder: Path) -> None:
    operands = [text for text in arguments if not text.startswith("-")]
    if program in _COPIERS and operands:
        given = next((text for before, text in pairwise(arguments) if before == "-t" and program != "rsync"), None)
        target = operands.pop(operands.index(given) if given in operands else -1)
        is_folder = os.path.isdir(folder / expand_user(target))  # noqa: PTH112 (Path.is_dir raises for a long name)
        created = [f"{target}/{Path(one).name}" for one in operands] if is_folder else [target]
        footprint.edit |= both_names(folder, created)
    if program in _REMOVERS or program == "mv":
        footprint.removed |= both_names(folder, operands)
        footprint.edit_searches.append(Search(folder, operands))
    elif program in _CREATORS:
        footprint.edit |= both_names(folder, operands)
    elif program == "dd":
        footprint.edit |= both_names(folder, [text[3:] for text in operands if text.startswith("of=")])
    elif program in _CHANGERS or (program in ("sed", "perl") and any(map(_IN_PLACE.fullmatch, arguments))):
        is_branch = program == "git checkout" and not {"-b", "-B"}.isdisjoint(arguments)
        footprint.edit.update(filter(os.path.exists, both_names(folder, () if is_branch else operands)))
    elif program not in (*_NON_READERS, *_SEARCHERS) and any(map(_HINT_OF_WRITING.fullmatch, [program, *arguments])):
        footprint.maybe_edited |= both_names(folder, {path for text in arguments for path in paths_in(text, folder)})


def _add_find(footprint: Footprint, arguments: list[str], folder: Path, script: Script) -> None:
    """What `find` finds may be passed to any command of the line."""
    programs = {program_of(command.words) for command in script.commands}
    starts = arguments[: next((at for at, text in enumerate(arguments) if text.startswith(("-", "(", "!"))), None)]
    is_simple = {"-o", "-or", "-not", "!"}.isdisjoint(arguments)
    names = [text for before, text in pairwise(arguments) if before == "-name" and is_simple]
    search, passes_on = Search(folder, starts or ["."], names), "xargs" in programs or "-exec" in " ".join(arguments)
    if "-delete" in arguments or (passes_on and programs & {*_REMOVERS, *_CHANGERS, "mv", "sed", "perl"}):
        footprint.edit_searches.append(search)
    if passes_on and programs & _READERS:
        footprint.searches.append(search)
