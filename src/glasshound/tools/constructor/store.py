"""The custom tools in the home, and a copy of each as the user last approved it."""

import ast
import difflib
import re
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, read_config_text, update_config_text
from glasshound.core.messages import Json
from glasshound.core.secrets import MASK
from glasshound.tools.constructor.inspect_source import FunctionNode, ToolSource
from glasshound.tools.files.diff import unified_diff

FOLDER_NAME = "universal_constructor"
_NAME = re.compile(r"(?=.{1,64}\Z)[^\W\d_][\w-]*(\.[^\W\d_][\w-]*)*")


def tools_folder() -> Path:
    return home() / "plugins" / FOLDER_NAME


def delete_tool(path: Path) -> None:
    try:
        path.unlink()
        _approved_copy(path).unlink(missing_ok=True)
    except OSError as error:
        raise GlasshoundError("core.unwritable", path=path, cause=error.strerror) from error


def _approved_copy(path: Path) -> Path:
    return home() / "approved_tools" / path.relative_to(tools_folder())


@dataclass(frozen=True)
class CustomTool:
    """A snapshot of a tool. This text is what is shown, approved and run, even if the file changes."""

    path: Path
    source: ToolSource
    meta: Json
    entry: FunctionNode

    @classmethod
    def of(cls, path: Path, source: ToolSource) -> "CustomTool":
        if source.meta is None:
            raise GlasshoundError("constructor.bad_meta", where=str(path))
        if (entry := source.entry(source.meta["name"])) is None:
            raise GlasshoundError("constructor.no_function", where=str(path))
        return cls(path, source, source.meta, entry)

    @property
    def name(self) -> str:
        return ".".join([*self.path.parent.relative_to(tools_folder()).parts, self.meta["name"].strip()])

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
        return read_config_text(_approved_copy(self.path)) == self.source.text

    @property
    def state(self) -> str:
        return "constructor." + ("off" if not self.enabled else "approved" if self.approved else "unapproved")

    def unapproved_changes(self) -> str:
        """Diff against the last approval, not the last save: nobody may have read what was saved."""
        return self.changes_from(read_config_text(_approved_copy(self.path)))

    def changes_from(self, before: str) -> str:
        name = str(self.path.relative_to(tools_folder()))
        return unified_diff(before.encode(), self.source.text.encode(), name if before else "/dev/null", name)

    def approve(self) -> None:
        update_config_text(_approved_copy(self.path), lambda _: self.source.text)

    def save(self, over: str) -> None:
        """`over` is what the file is expected to hold."""

        def change(now: str) -> str:
            if now != over:
                raise GlasshoundError("calls.changed_meanwhile")
            return self.source.text

        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        update_config_text(self.path, change)


@dataclass
class CustomToolStore:
    tools: dict[str, CustomTool] = field(default_factory=dict)
    broken: dict[str, GlasshoundError] = field(default_factory=dict)  # by path, relative to `tools_folder()`

    @classmethod
    def read(cls) -> "CustomToolStore":
        store = cls()
        for path in sorted(tools_folder().rglob("[!._]*.[pP][yY]")):
            relative = path.relative_to(tools_folder())
            if any(part.startswith(".") for part in relative.parts):
                continue
            try:
                tool = CustomTool.of(path, ToolSource.parse(read_config_text(path), path))
                if (first := store.tools.setdefault(tool.name, tool)) is not tool:
                    raise GlasshoundError("constructor.name_taken", where=str(path), name=tool.name, path=first.path)
            except GlasshoundError as error:
                store.broken[str(relative)] = error
        return store

    def named(self, name: str) -> CustomTool:
        if tool := self.tools.get(name := name.strip()):
            return tool
        nearest_first = difflib.get_close_matches(name[:100], self.tools, 20, cutoff=0)
        raise GlasshoundError("constructor.no_tool", name=name[:100], known=", ".join(nearest_first) or "-")

    def broken_file(self, name: str) -> str | None:
        """Find a broken file by its path or its tool name: `text/words.py` or `text.words`."""
        if name in self.broken:
            return name
        names = {file: (file.casefold(), file[:-3].replace("/", ".").casefold()) for file in self.broken}
        return next((file for file in names if name.casefold() in names[file]), None)


def draft_new(store: CustomToolStore, code: str, name: str, description: str | None) -> CustomTool:
    """Prepare a new tool for approval, without writing it."""
    source = _parse_code(code)
    if not (name := name.strip()) and source.meta:
        name = f"{source.meta.get('namespace') or ''}.{source.meta['name'].strip()}".removeprefix(".")
    elif not name:
        name = next(iter(source.functions), "")
    if not name:
        raise GlasshoundError("constructor.no_function", where="python_code")
    if not _NAME.fullmatch(name):
        raise GlasshoundError("constructor.bad_name", name=name[:100])
    if source.meta is None:
        source = _parse_code(source.with_meta(_default_meta(source, name.rpartition(".")[2], description)))
    assert source.meta
    declared = source.meta["name"].strip()
    if not f".{name}".endswith(f".{declared}"):
        raise GlasshoundError("constructor.other_name", name=name, own=declared[:100])
    path = tools_folder().joinpath(*name.removesuffix(declared).split("."), f"{declared}.py")
    if name in store.tools:
        raise GlasshoundError("constructor.exists", name=name)
    if read_config_text(path):
        raise GlasshoundError("constructor.file_taken", path=path)
    return CustomTool.of(path, source)


def draft_update(old: CustomTool, code: str | None, **meta: object) -> CustomTool:
    """Code with no TOOL_META keeps the old one. `meta` overrides either."""
    source = _parse_code(code) if code else old.source
    if source.meta is None or meta:
        source = ToolSource.parse(source.with_meta({**(source.meta or old.meta), **meta}), "python_code")
    if (new := CustomTool.of(old.path, source)).name != old.name:
        raise GlasshoundError("constructor.other_name", name=old.name, own=new.meta["name"][:100])
    return new


def _parse_code(code: str) -> ToolSource:
    """Normalize line endings as Python does, so that the diff hides no line."""
    if MASK in code:
        raise GlasshoundError("constructor.masked", mask=MASK)
    return ToolSource.parse(re.sub(r"\r\n?", "\n", code.lstrip("\ufeff")).rstrip() + "\n", "python_code")


def _default_meta(source: ToolSource, name: str, description: str | None) -> Json:
    entry = source.entry(name)
    about = description or (entry and ast.get_docstring(entry)) or name
    now = datetime.now().isoformat(timespec="seconds")
    return {"name": name, "description": about, "enabled": True, "version": "1.0.0", "created_at": now}
