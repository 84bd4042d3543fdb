"""Guesses from a command's words which files it may remove where no snapshot looks, such as in `~/Downloads`.

A rewind uses this to name what it cannot restore, and to keep copies of it. A wrong guess only keeps an extra file.
"""

import glob
import os
import re
import stat
from contextlib import suppress
from itertools import islice
from pathlib import Path

from glasshound.core.files import expand_user, real_path

_MAX_CHARACTERS, _MAX_PATHS = 4000, 200
_TOKEN = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s;&|<>()"'\\])+|&&|\|\||[;\n]""")
_QUOTING = re.compile(r""""([^"]*)"|'([^']*)'|\\(.)""")
_GENERATED = re.compile(
    r"node_modules|build|dist|target|out|coverage|htmlcov|\.?venv|\.tox|\.next|.*cache_*|.*\.egg-info"
)


def pipelines_in(command: str) -> list[list[str]]:
    """Return each pipeline's words, unquoted. The approval check's parser is exact, but too slow to load here."""
    pipelines: list[list[str]] = [[]]
    for token in _TOKEN.findall(command[:_MAX_CHARACTERS]):
        if token in ("&&", "||", ";", "\n"):
            pipelines.append([])
        else:
            pipelines[-1].append(_QUOTING.sub(r"\1\2\3", token))
    return [words for words in pipelines if words]


def paths_named(command: str, folder: Path, older_than: float) -> list[Path]:
    """Return the existing files and folders that the command names, except new, empty and generated ones."""
    found: list[Path] = []
    for program, *words in pipelines_in(command):
        for word in words:
            with suppress(OSError, ValueError):
                pattern = expand_user(os.path.expandvars(word))
                for name in islice(glob.iglob(str(pattern), root_dir=folder), _MAX_PATHS - len(found)):  # noqa: PTH207
                    path = real_path((folder / name).parent) / Path(name).name
                    status = path.lstat()
                    is_old = status.st_mtime < older_than and status.st_size and not stat.S_ISLNK(status.st_mode)
                    if is_old and not is_generated(name):
                        found.append(path)
                if program == "cd":
                    folder /= pattern
    return found


def is_generated(path: str) -> bool:
    """Whether the path is in a folder that tools regenerate, so that nobody makes a copy before removing it."""
    return any(map(_GENERATED.fullmatch, Path(path).parts))
