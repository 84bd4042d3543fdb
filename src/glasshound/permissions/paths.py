"""The files that a command's words may name."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from glob import iglob
from itertools import islice
from pathlib import Path

from glasshound.core.files import expand_user
from glasshound.permissions.shell import Word

MAX_MATCHES = 1000  # of one glob
_MAX_PATH, _MAX_GLOB_DEPTH = 4096, 50
_BRACKETS = re.compile(r"\[[!^]?+\]?+(?>(?:\[:\w+:\]|[^]/])*)\]")  # a shell character class


class TooManyFiles(Exception):
    """There are more files than can be checked, so the rest could be anything."""

    def __init__(self, first: Iterable[str] = ()) -> None:
        self.first = list(first)


def expand(word: Word, folder: Path) -> list[str]:
    """Expand a glob. The result may hold more than the shell would give, but never less."""
    if not word.pattern or "\0" in word.pattern:
        return [word.text]
    if len(word.pattern) > _MAX_PATH or word.pattern.count("/") > _MAX_GLOB_DEPTH:
        raise TooManyFiles
    # Python's glob lacks `[^.]` and `[[:alpha:]]`, so a class counts as any character.
    pattern = os.path.expanduser(_BRACKETS.sub("?", word.pattern))  # noqa: PTH111 (a Path would drop a final slash)
    matches = sorted(islice(iglob(re.sub(r"\*+", "*", pattern), root_dir=folder), MAX_MATCHES + 1))  # noqa: PTH207
    if len(matches) > MAX_MATCHES:
        raise TooManyFiles(matches)
    return matches if matches and "[" not in word.pattern else [word.text, *matches]


def paths_in(argument: str, folder: Path) -> set[Path]:
    """A path may stand alone, after `=` or `:`, or joined to a short option."""
    if len(argument) > _MAX_PATH or "\0" in argument:
        return set()
    texts = {argument, *re.split("[=:]", argument), *([argument[2:]] if re.match(r"-\w.", argument) else [])}
    return {folder / expand_user(text) for text in texts if text}


def both_names(folder: Path, paths: Iterable[str | Path]) -> set[str]:
    """Return each path as an absolute path, and again with its links followed."""
    whole = [folder / expand_user(path) for path in set(paths) if "\0" not in str(path) and len(str(path)) < _MAX_PATH]
    return {name for path in whole for name in (os.path.normpath(path), os.path.realpath(path))}


def may_match(name: str, glob: str) -> bool:
    """Whether another program's glob might match a file's name. Syntax that Python lacks matches anything."""
    return "\\" in glob or "/" in glob or fnmatchcase(name, _BRACKETS.sub("?", glob))
