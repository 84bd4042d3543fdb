"""The tools in the home, and a copy of each as the user last approved it."""

import ast
import difflib
from dataclasses import dataclass, field
from pathlib import Path

from glasshound.core.files import home, read_typed, update_typed
from glasshound.core.messages import Json
from glasshound.core.words import GlasshoundError
from glasshound.tools.constructor.source import Function, Source
from glasshound.tools.diffs import unified_diff

FOLDER_NAME = "universal_constructor"


def folder() -> Path:
    return home() / "plugins" / FOLDER_NAME


def delete(path: Path) -> None:
    try:
        path.unlink()
        _approved_copy(path).unlink(missing_ok=True)
    except OSError as error:
        raise GlasshoundError("core.unwritable", path=path, cause=error.strerror) from error


def _approved_copy(path: Path) -> Path:
    return home() / "approved_tools" / path.relative_to(folder())


@dataclass(frozen=True)
class Made:
    """A tool at one moment. This text is what is shown, approved and run, whatever becomes of the file."""

    path: Path
    source: Source
    meta: Json
    entry: Function

    @classmethod
    def of(cls, path: Path, source: Source) -> "Made":
        if source.meta is None:
            raise GlasshoundError("constructor.bad_meta", where=str(path))
        if (entry := source.entry(source.meta["name"])) is None:
            raise GlasshoundError("constructor.no_function", where=str(path))
        return cls(path, source, source.meta, entry)

    @property
    def name(self) -> str:
        return ".".join([*self.path.parent.relative_to(folder()).parts, self.meta["name"].strip()])

    @property
    def description(self) -> str:
        return " ".join(self.meta["description"].split())[:1000]

    @property
    def signature(self) -> str:
        return f"{self.name}({ast.unparse(self.entry.args)})"

    @property
    def enabled(self) -> bool:
        return str(self.meta.get("enabled", True)).lower() in ("true", "1", "yes", "on")

    @property
    def approved(self) -> bool:
        return read_typed(_approved_copy(self.path)) == self.source.text

    @property
    def state(self) -> str:
        """A message's code."""
        return "constructor." + ("off" if not self.enabled else "approved" if self.approved else "unapproved")

    def unapproved_changes(self) -> str:
        """Since the last approval, and not since the last save: nobody may have read what was saved."""
        return self.changes_from(read_typed(_approved_copy(self.path)))

    def changes_from(self, before: str) -> str:
        name = str(self.path.relative_to(folder()))
        return unified_diff(before.encode(), self.source.text.encode(), name if before else "/dev/null", name)

    def approve(self) -> None:
        update_typed(_approved_copy(self.path), lambda _: self.source.text)

    def save(self, over: str) -> None:
        """`over` is what the file is expected to hold."""

        def change(now: str) -> str:
            if now != over:
                raise GlasshoundError("calls.changed_meanwhile")
            return self.source.text

        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        update_typed(self.path, change)


@dataclass
class Shelf:
    tools: dict[str, Made] = field(default_factory=dict)
    broken: dict[str, GlasshoundError] = field(default_factory=dict)  # by the path from `folder()`

    @classmethod
    def read(cls) -> "Shelf":
        shelf = cls()
        for path in sorted(folder().rglob("[!._]*.[pP][yY]")):
            try:
                if not any(part.startswith(".") for part in path.relative_to(folder()).parts):
                    shelf._add(Made.of(path, Source.parsed(read_typed(path), path)))
            except GlasshoundError as error:
                shelf.broken[str(path.relative_to(folder()))] = error
        return shelf

    def named(self, name: str) -> Made:
        if made := self.tools.get(name := name.strip()):
            return made
        nearest_first = difflib.get_close_matches(name[:100], self.tools, 20, cutoff=0)
        raise GlasshoundError("constructor.no_tool", name=name[:100], known=", ".join(nearest_first) or "-")

    def broken_file(self, name: str) -> str | None:
        """The one that is so named, by its path or as a tool: `text/words.py` or `text.words`."""
        if name in self.broken:
            return name
        names = {file: (file.casefold(), file[:-3].replace("/", ".").casefold()) for file in self.broken}
        return next((file for file in names if name.casefold() in names[file]), None)

    def _add(self, made: Made) -> None:
        if (first := self.tools.setdefault(made.name, made)) is not made:
            raise GlasshoundError("constructor.name_taken", where=str(made.path), name=made.name, path=first.path)
