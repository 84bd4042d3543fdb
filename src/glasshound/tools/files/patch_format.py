"""Parse a patch in Codex's form. Nothing here touches a file."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, cast

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import well_formed
from glasshound.core.messages import Json

MAX_SECTIONS = 500
PatchAction = Literal["add", "delete", "update"]
# A line that starts with one space is context, so it is never a marker: a file may itself hold a patch.
_HEADER = re.compile(r"(?i)\*\*\* *(add|delete|update) file *:(.*)")
_MOVE = re.compile(r"(?i)\*\*\* *move to *:(.*)")
_BEGIN = re.compile(r"(?i)(?:^|[\s'\"])\*\*\* *begin patch[ *]*$")
_END = re.compile(r"(?i)\*\*\* *end patch\b.*")
_END_OF_FILE = re.compile(r"(?i)\*\*\* *end of file[ *]*")
_UNIFIED_HEADER = re.compile(r"@@ -(\d{1,9})(?:,\d+)? \+\d+(?:,\d+)? @@.*")


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)  # lines that come before it, outermost first
    lines: list[tuple[str, str]] = field(default_factory=list)  # each has its sign: " ", "-" or "+"
    at_end: bool = False
    near_line: int | None = None  # from a header in the style of a unified diff

    def side(self, sign: Literal["-", "+"]) -> str:
        """Return the text before or after the change."""
        return "".join(f"{text}\n" for mark, text in self.lines if mark in (" ", sign))


@dataclass
class Section:
    """What a patch does to one file. An added file is one hunk of added lines."""

    action: PatchAction
    path: str
    move_to: str | None = None
    hunks: list[Hunk] = field(default_factory=list)

    def side(self, sign: Literal["-", "+"]) -> str:
        return "".join(hunk.side(sign) for hunk in self.hunks)


@lru_cache(maxsize=1)  # hooks, rules, the preview and the run each need it
def parse_patch(text: str) -> tuple[Section, ...]:
    """Text before `*** Begin Patch` and after `*** End Patch`, such as a heredoc or a fence, is ignored."""
    lines = well_formed(text).replace("\r\n", "\n").split("\n")
    start = next((n for n, line in enumerate(lines) if _BEGIN.search(line) or _HEADER.fullmatch(line)), None)
    if start is None:
        raise GlasshoundError("patching.no_files")
    indent = lines[start].removesuffix(lines[start].lstrip())
    lines = [line.removeprefix(indent) for line in lines]
    # Without its last line, a patch may have been cut short.
    end = max((n for n, line in enumerate(lines) if n > start and _END.fullmatch(line.lstrip())), default=None)
    if end is None:
        raise GlasshoundError("patching.no_end")
    parts: list[tuple[Section, list[tuple[int, str]]]] = []
    for number, line in enumerate(lines[start:end], start + 1):
        has_context = parts and parts[-1][0].action == "update"
        if header := _HEADER.fullmatch(line if has_context else line.lstrip()):
            parts.append((Section(cast(PatchAction, header[1].lower()), _path(header[2], number, line)), []))
        elif _END.fullmatch(line) or (_BEGIN.match(line) and line[0] == "*") or number == start + 1:
            continue  # several patches in a row count as one
        elif parts:
            parts[-1][1].append((number, line))
        elif line.strip():
            raise _bad_line("patching.no_header", number, line)
    if not parts:
        raise GlasshoundError("patching.no_files")
    if len(parts) > MAX_SECTIONS:
        raise GlasshoundError("patching.too_many", limit=MAX_SECTIONS)
    for section, body in parts:
        _read_body(section, body)
    return tuple(section for section, _ in parts)


def patch_paths(text: str) -> list[str]:
    paths = (path for section in parse_patch(text) for path in (section.path, section.move_to))
    return list(dict.fromkeys(filter(None, paths)))


def named_files(name: str, arguments: Json) -> list[str]:
    """Return a patch's paths for display. There are none for any other call."""
    with suppress(GlasshoundError):
        if name == "apply_patch" and isinstance(text := arguments.get("input"), str):
            return patch_paths(text)
    return []


def basic_edits(name: str, arguments: Json) -> list[tuple[str, Json]]:
    """Describe a patch or a cell's edit as one basic edit for each file, which rules and hooks are written for.

    There are none for any other call, or for a patch that cannot be parsed and so will not run.
    """
    if name == "edit_notebook":
        change = {"old_str": "", "new_str": arguments.get("source") or ""}
        return [("replace_in_file", {"file_path": arguments.get("file_path"), "replacements": [change]})]
    if name != "apply_patch" or not isinstance(text := arguments.get("input"), str):
        return []
    try:
        sections = parse_patch(text)
    except GlasshoundError:
        return []
    calls: list[tuple[str, Json]] = []
    for section in sections:
        if section.action == "delete" or section.move_to:
            calls.append(("delete_file", {"file_path": section.path}))
        if section.action == "add" or section.move_to:
            calls.append(("create_file", {"file_path": section.move_to or section.path, "content": section.side("+")}))
        elif section.action == "update":
            change = {"old_str": section.side("-"), "new_str": section.side("+")}
            calls.append(("replace_in_file", {"file_path": section.path, "replacements": [change]}))
    return calls


def _read_body(section: Section, body: list[tuple[int, str]]) -> None:
    while body and not body[-1][1]:
        body.pop()
    if [line[:4] for _, line in body[:3]] == ["--- ", "+++ ", "@@ -"]:  # a unified diff's own header
        del body[:2]
    hunks = section.hunks
    for number, line in body:
        if section.action == "delete":
            if line.strip() and not line.startswith(("-", "@@")):  # some models list what goes
                raise _bad_line("patching.no_header", number, line)
        elif (move := _MOVE.fullmatch(line)) and section.action == "update" and not section.move_to:
            section.move_to = _path(move[1], number, line)
        elif _END_OF_FILE.fullmatch(line) and hunks:
            hunks[-1].at_end = True
        elif line.startswith("@@"):
            _open_hunk(hunks, line)
        elif line.startswith("\\ No newline") or (not line and (not hunks or hunks[-1].at_end)):
            continue
        elif section.action == "add" and line[:1] not in ("+", ""):
            raise _bad_line("patching.bad_added_line", number, line)
        elif line[:1] in (" ", "-", "+", ""):
            if not hunks or hunks[-1].at_end:
                hunks.append(Hunk())
            hunks[-1].lines.append((line[:1] or ("+" if section.action == "add" else " "), line[1:]))
        else:
            raise _bad_line("patching.bad_line", number, line)
    hunks[:] = [hunk for hunk in hunks if hunk.lines]
    if section.action == "update" and not section.move_to and not hunks:
        raise GlasshoundError("patching.empty_update", path=section.path)


def _open_hunk(hunks: list[Hunk], line: str) -> None:
    if not hunks or hunks[-1].lines:
        hunks.append(Hunk())
    if numbered := _UNIFIED_HEADER.fullmatch(line):
        hunks[-1].near_line = int(numbered[1])
    elif (anchor := line[2:].removeprefix(" ").removesuffix("@@").rstrip()).strip():
        hunks[-1].anchors.append(anchor)


def _path(written: str, number: int, line: str) -> str:
    if not (path := written.strip(" \t").removesuffix(" ***")):
        raise _bad_line("patching.no_header", number, line)
    return path


def _bad_line(code: str, number: int, line: str) -> GlasshoundError:
    return GlasshoundError(code, number=number, line=line[:200])
