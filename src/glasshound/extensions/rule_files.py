"""The forms in which agents keep their rules: where the files are, and what their text means."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from glasshound.core.files import expand_user, home
from glasshound.core.frontmatter import items_of, split_frontmatter
from glasshound.core.other_agents import claude_home

AGENTS_MD = ("AGENTS.md", "AGENT.md", "agents.md", "agent.md", "Agents.md", "AGENTS.MD")
OVERRIDE, LOCAL = "AGENTS.override.md", "CLAUDE.local.md"
CLAUDE_MD = ("CLAUDE.md", ".claude/CLAUDE.md")
# A repository that serves many agents keeps the same rules in each of these, so only the first of each list is read.
FALLBACKS = ("GEMINI.md", ".github/copilot-instructions.md", ".cursorrules", ".windsurfrules", ".clinerules")
RULE_FOLDERS = (".claude/rules", ".cursor/rules", ".github/instructions")
MAX_FOLDERS = 500  # in one search, as a link may lead to a whole disk

_FENCE = r"^[ \t>]*(?P<fence>`{3,}(?=[^`\n]*$)|~{3,})(?s:.*?)(?:^[ \t>]*(?P=fence)[`~]*[ \t]*$|\Z)"
_SPAN = r"(?<!`)(?P<ticks>`{1,3})(?!`)(?:[^\n]|\n(?!\n|[ \t>]*```)){1,500}?(?<!`)(?P=ticks)(?!`)"
_COMMENT = r"<!--(?s:.*?)(?:-->|\Z)"
_BLOCK_COMMENTS = rf"(?m){_FENCE}|(?P<comment>^ {{0,3}}{_COMMENT}[ \t]*\n?)"
_IMPORTS = rf"(?m){_FENCE}|{_SPAN}|{_COMMENT}|(?<![^\s(\[*_])@(?P<path>(?:\\ |[^\s`\0#*()\[\]，。、；：）]){{1,400}})"
_HEADINGS = rf"(?m){_FENCE}|(?P<heading>^#{{1,6}} )"


class RuleScope(NamedTuple):
    """When a file of a rules folder applies."""

    globs: tuple[str, ...] = ()  # always, if there are none
    on_request: bool = False  # only when the user or the model asks for it


def find_agents_md(*folders: Path) -> Path | None:
    return next((file for folder in folders for file in existing(folder, AGENTS_MD)), None)


def existing(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """Avoids pathlib for speed, as most of the files are absent."""
    paths = (f"{folder}/{name}" for name in names)
    return (Path(path) for path in paths if os.access(path, os.F_OK) and os.path.isfile(path))  # noqa: PTH113


def users_files() -> tuple[list[Path], list[Path]]:
    """Return the files for every project that are read together, and those that stand in for them."""
    codex = expand_user(os.environ.get("CODEX_HOME") or "~/.codex").absolute()
    together = [*filter(None, [find_agents_md(home())]), *existing(claude_home(), CLAUDE_MD[:1])]
    return together, [*existing(codex, (OVERRIDE, "AGENTS.md")), *existing(expand_user("~/.gemini"), ["GEMINI.md"])]


def markdown_files(top: Path | str, suffixes: tuple[str, ...] = (".md",)) -> list[Path]:
    """Return the files at any depth, in order. Links are followed, each once."""
    if not os.access(top, os.F_OK):  # the usual case, which each step meets for every folder on its way
        return []
    files: list[Path] = []
    visited = set()
    for parent, folders, names in islice(os.walk(top, followlinks=True), MAX_FOLDERS):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "node_modules")
        files += [Path(parent, name) for name in sorted(names) if name[0] != "." and name.lower().endswith(suffixes)]
    return files


def split_scope(text: str, file: Path) -> tuple[RuleScope, str]:
    """Read Claude Code's `paths`, Cursor's `globs` and `alwaysApply`, or Copilot's `applyTo`. Also returns the body."""
    fields, body = split_frontmatter(text, file)
    globs = tuple(glob for key in ("paths", "globs", "applyto") for glob in items_of(fields.get(key)))
    if str(fields.get("alwaysapply")).lower() == "true" or {"**", "**/*"} & set(globs):
        return RuleScope(), body
    return RuleScope(globs, on_request=not globs and file.name.lower().endswith((".mdc", ".instructions.md"))), body


def matches(globs: Iterable[str], path: str) -> bool:
    """Whether a path fits one of the globs, which are read as git reads its ignore rules, and may hold braces."""
    from glasshound.journal.snapshots.gitignore import is_listed
    from glasshound.permissions.inner_commands import expand_braces

    return is_listed([re.sub(r"^\./", "/", one) for glob in globs for one in expand_braces(glob)], path)


def without_comments(text: str) -> str:
    """Drop the HTML comments that start a line, which are notes for people. One that never ends stays."""
    if "<!--" not in text:
        return text
    return re.sub(_BLOCK_COMMENTS, lambda found: "" if "-->" in (found["comment"] or "") else found[0], text)


def imports_in(text: str) -> list[str]:
    """Return each `@path` outside code and comments. Some are only mentions, such as `@alice`."""
    paths = (found["path"] for found in re.finditer(_IMPORTS, text)) if "@" in text else ()
    return list(dict.fromkeys(name for path in paths if path and (name := path.replace("\\ ", " ").rstrip(".,;:!?_"))))


def without_repeats(text: str, earlier: Iterable[str]) -> str:
    """Return what a text adds. Of a near copy, that is its new sections; two texts that share less both stay whole."""
    for other in earlier:
        if text == other:
            return ""
        if len(_lines(text) & _lines(other)) * 2 > len(_lines(text)):
            known = set(_sections(other))
            # A heading with no text of its own stays, for the sections below it.
            new = [section for section in _sections(text) if section not in known or _is_heading(section)]
            text = "" if all(map(_is_heading, new)) else "\n\n".join(new)
    return text


@lru_cache(maxsize=4096)
def _lines(text: str) -> frozenset[str]:
    return frozenset(text.split("\n"))


def _sections(text: str) -> list[str]:
    starts = [0, *(found.start() for found in re.finditer(_HEADINGS, text) if found["heading"]), len(text)]
    return [section for place in range(len(starts) - 1) if (section := text[starts[place] : starts[place + 1]].strip())]


def _is_heading(section: str) -> bool:
    return section.startswith("#") and "\n" not in section
