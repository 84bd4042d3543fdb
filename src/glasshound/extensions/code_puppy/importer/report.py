"""Where Code Puppy keeps things, and the account of one import."""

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

Fate = Literal["copied", "same", "left_out", "broken", "note"]


def _root(variable: str) -> Path:
    base = os.environ.get(variable)
    return Path(base, "code_puppy").absolute() if base else Path.home() / ".code_puppy"


@dataclass(frozen=True)
class Line:
    fate: Fate
    item: str
    why: LocalizedMessage | None = None


@dataclass
class ImportReport:
    dry_run: bool
    own: Path = field(default_factory=lambda: Path.home() / ".code_puppy")
    config: Path = field(default_factory=lambda: _root("XDG_CONFIG_HOME"))
    data: Path = field(default_factory=lambda: _root("XDG_DATA_HOME"))
    cache: Path = field(default_factory=lambda: _root("XDG_CACHE_HOME"))
    state: Path = field(default_factory=lambda: _root("XDG_STATE_HOME"))
    lines: list[Line] = field(default_factory=list)
    keys: list[str] = field(default_factory=list)  # every key that was seen, to be masked

    @property
    def roots(self) -> list[Path]:
        return list(dict.fromkeys([self.own, self.config, self.data, self.cache, self.state]))

    @cached_property
    def plugin_words(self) -> set[str]:
        """The quoted words in their plugins, which tell whose an unknown setting or model type is."""
        files = [file for file in self.own.glob("plugins/*/**/*.py") if file.is_file() and os.access(file, os.R_OK)]
        return {
            word.decode().lower() for file in files for word in re.findall(rb"[\"']([\w.-]+)[\"']", file.read_bytes())
        }

    def say(self, fate: Fate, item: object, code: str | None = None, /, **data: Any) -> None:
        self.lines.append(Line(fate, str(item), LocalizedMessage(code, data) if code else None))

    def found_here(self, item: object, same: bool) -> None:
        if same:
            self.say("same", item)
        else:
            self.say("left_out", item, "code_puppy.kept_yours")

    @contextmanager
    def trying(self, item: object) -> Iterator[None]:
        """A broken item is named, and the import goes on."""
        try:
            yield
        except GlasshoundError as error:
            self.say("broken", item, error.code, **error.data)
        except (OSError, RecursionError) as error:
            cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error
            self.say("broken", item, "code_puppy.not_copied", cause=str(cause))


def visible(folder: Path, pattern: str = "*") -> list[Path]:
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith((".", "__")))
