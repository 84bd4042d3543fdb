"""The report of one import, and the folders that it reads."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage
from glasshound.extensions.code_puppy.folders import FOLDER_NAME, xdg_folder

ImportStatus = Literal["copied", "same", "left_out", "broken", "note"]


@dataclass(frozen=True)
class ImportLine:
    status: ImportStatus
    item: str
    reason: LocalizedMessage | None = None


@dataclass
class ImportReport:
    dry_run: bool
    home: Path = field(default_factory=lambda: Path.home() / FOLDER_NAME)
    config: Path = field(default_factory=lambda: xdg_folder("XDG_CONFIG_HOME"))
    data: Path = field(default_factory=lambda: xdg_folder("XDG_DATA_HOME"))
    cache: Path = field(default_factory=lambda: xdg_folder("XDG_CACHE_HOME"))
    lines: list[ImportLine] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)  # every key that was seen, to be masked

    @cached_property
    def plugin_words(self) -> set[str]:
        """The quoted words in Code Puppy plugins, which show whether a plugin owns an unknown setting or model type."""
        files = [file for file in self.home.glob("plugins/*/**/*.py") if file.is_file() and os.access(file, os.R_OK)]
        words = (word for file in files for word in re.findall(rb"[\"']([\w.-]+)[\"']", file.read_bytes()))
        return {word.decode().lower() for word in words}

    def add(self, status: ImportStatus, item: object, code: str | None = None, /, **data: Any) -> None:
        self.lines.append(ImportLine(status, str(item), LocalizedMessage(code, data) if code else None))

    def skip(self, item: object, code: str, /, **data: Any) -> None:
        self.add("left_out", item, code, **data)

    def add_existing(self, item: object, same: bool) -> None:
        if same:
            self.add("same", item)
        else:
            self.skip(item, "code_puppy.kept_yours")

    @contextmanager
    def catching(self, item: object) -> Iterator[None]:
        """Report a failure, and go on."""
        try:
            yield
        except GlasshoundError as error:
            self.add("broken", item, error.code, **error.data)
        except (OSError, RecursionError) as error:
            cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error
            self.add("broken", item, "code_puppy.not_copied", cause=str(cause))


def visible(folder: Path, pattern: str = "*") -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith((".", "__")))
