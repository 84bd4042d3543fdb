"""What a command removes where no snapshot looks, such as `~/Downloads`, as far as the command's words show it.

A rewind uses this to name what it cannot put back, and to keep the copies. A wrong guess only keeps a file too many.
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
    """The words of each, unquoted. The gate's parser is exact, but too slow to load for every command."""
    pipelines: list[list[str]] = [[]]
    for token in _TOKEN.findall(command[:_MAX_CHARACTERS]):
        if token in ("&&", "||", ";", "\n"):
            pipelines.append([])
        else:
            pipelines[-1].append(_QUOTING.sub(r"\1\2\3", token))
    return [words for words in pipelines if words]


def paths_named(command: str, folder: Path, older_than: float) -> list[Path]:
    """The files and folders that it names and that exist now, without new, empty or generated ones."""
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
    """Whether it is in a folder that tools fill again, so that nobody makes a copy before removing it."""
    return any(map(_GENERATED.fullmatch, Path(path).parts))
