"""Claude Code's allow rules. Unlike deny rules, when in doubt they match less, never more."""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, NamedTuple

from glasshound.core.errors import GlasshoundError
from glasshound.journal.snapshots.gitignore import path_matcher
from glasshound.permissions.allow_rules import site_of
from glasshound.permissions.claude_code import SPELLINGS, anchored, split_rule
from glasshound.permissions.commands import ProjectFiles, Verdict, judge_line
from glasshound.permissions.footprint import footprint_of
from glasshound.permissions.paths import TooManyFiles
from glasshound.permissions.restrictions import star_match
from glasshound.permissions.shell import ParsedCommand, plain_commands
from glasshound.tools.base import Tool
from glasshound.tools.dialects.claude_code import CLAUDE_CODE, ForeignCall

_WRAPPER = re.compile(r"(?:timeout \d+[smh]?|time|nohup|nice(?: -n \d+)?|stdbuf(?: -[ioe]\w+)+) (?!-)")
_ASSIGNMENTS = re.compile(r"(?:[A-Za-z_]\w*=[\w./:,@+-]* +)+", re.ASCII)
_FIND_ACTIONS = {"-exec", "-execdir", "-ok", "-okdir", "-delete", "-fprint", "-fprint0", "-fprintf", "-fls"}
# What a tool's bare name answers. Reading a secrets file and changing a protected one are not among them.
_ANSWERS = {
    "Bash": ("command", "command_outside"),
    "Write": ("edit", "edit_outside"),
    "NotebookEdit": ("edit", "edit_outside"),
    "Grep": ("read_outside",),
    "Glob": ("read_outside",),
    "WebSearch": ("network",),
}


class AllowRule(NamedTuple):
    text: str
    kind: Literal["tool", "server", "command", "read", "edit", "host"]
    covers: Callable[[str], object]
    exactly: str | None = None  # the one command, or the name of the one file or folder, that it gives


def parse_allow_rule(text: str, folder: Path, source: Path) -> AllowRule:
    """`source` is the base of a path with one leading slash. Raises GlasshoundError if the rule allows nothing."""
    if not (parts := split_rule(text)):
        raise GlasshoundError("switching.unreadable")
    name, specifier = parts
    is_whole = specifier in ("", "*")
    if name.startswith("mcp__"):
        if not is_whole or "*" in name.split("__")[1]:
            raise GlasshoundError("switching.unreadable")
        glob = f"{name}__*" if name.count("__") == 1 else name
        return AllowRule(text, "server", lambda tool: star_match(tool, glob))
    if name in ("Read", "Edit"):
        return _path_rule(text, "read" if name == "Read" else "edit", "//**" if is_whole else specifier, folder, source)
    if name == "WebFetch":
        if not (is_whole or specifier.startswith("domain:")):
            raise GlasshoundError("switching.unreadable")
        host = specifier.removeprefix("domain:").strip().lower().rstrip(".") or "*"
        # A star stands for one label, except at the start, so that `example.*` is not `example.evil.com`.
        pattern = re.sub(r"^\\\*(?=\\\.|$)", ".+", re.escape(host)).replace(r"\*", "[^.]*")
        return AllowRule(text, "host", lambda site: re.fullmatch(rf"{pattern}(:\d+)?", site))
    if name not in SPELLINGS.values():
        raise GlasshoundError("switching.no_tool")
    if is_whole or name in ("Agent", "Skill"):  # those two need no approval
        return AllowRule(text, "tool", name.__eq__)
    if name == "Bash":
        return _command_rule(text, specifier)
    raise GlasshoundError("switching.path_rule" if name in _ANSWERS else "switching.unreadable")


def _command_rule(text: str, specifier: str) -> AllowRule:
    specifier = re.sub(r"\s*:\*$", " *", re.sub(r"\\([()\\])", r"\1", specifier))
    pieces = [piece.replace(r"\*", "*") for piece in re.split(r"(?<!\\)\*", specifier)]
    glob = "*".join(re.sub(r"[*?[]", r"[\g<0>]", piece) for piece in pieces)
    bare = pieces[0].removesuffix(" ") if pieces[1:] == [""] else None  # `ls *` covers `ls` too
    exactly = None if pieces[1:] else pieces[0]
    return AllowRule(text, "command", lambda line: line == bare or fnmatchcase(line, glob), exactly)


def _path_rule(text: str, verb: Literal["read", "edit"], specifier: str, folder: Path, source: Path) -> AllowRule:
    try:
        *_, (base, pattern) = anchored(specifier, folder, source, at_any_depth=False)
        parts = pattern.strip("/").split("/")
        is_anchored = "/" in pattern.rstrip("/") or specifier.startswith("./")
        first_glob = next((at for at, part in enumerate(parts) if re.search(r"[*?[\\]", part)), len(parts))
        literal = first_glob if is_anchored else 0
        rest = "/".join(parts[literal:])
        matches = path_matcher(("/" if is_anchored else "**/") + (rest or "**"))
    except ValueError as error:
        raise GlasshoundError("switching.unreadable") from error
    # A link in the project may lead anywhere, but one outside it, such as /tmp on macOS, is the user's own.
    root = os.path.normpath(base.joinpath(*parts[:literal]))
    root = root if Path(root).is_relative_to(folder) else os.path.realpath(root)

    def covers(path: str) -> bool:
        if path == root:
            return rest in ("", "**")
        inside = f"{root.rstrip('/')}/"
        return path.startswith(inside) and matches(path.removeprefix(inside))

    return AllowRule(text, verb, covers, parts[-1] if first_glob == len(parts) else None)


class ClaudeAllowRules:
    """Each method returns the rule that covers something, as it was written."""

    def __init__(self, rules: Iterable[tuple[str, Path]], folder: Path) -> None:
        """Each rule comes with the base of its paths that have one leading slash."""
        self._rules: list[AllowRule] = []
        for text, source in rules:
            with suppress(GlasshoundError):  # `glasshound doctor` names it
                self._rules.append(parse_allow_rule(text, folder, source))

    def for_tool(self, tool: Tool, why: str) -> str | None:
        """`why` is the reason why the call would need approval."""
        if why == "tool":
            return self._first("server", tool.mcp_name) if tool.mcp_name else None
        name = CLAUDE_CODE[tool.name].name if tool.name in CLAUDE_CODE else ""
        name = "Bash" if tool.effect == "command" else name
        return self._first("tool", name) if why in _ANSWERS.get(name, ()) else None

    def for_url(self, url: str) -> str | None:
        return self._first("host", site) if (site := site_of(url)) else None

    def for_path(self, verb: str, names: Iterable[Path], *, by_name_only: bool) -> str | None:
        """`names` are a link and its target, and both must be covered."""
        rules = [self._first(verb, str(name), name.name if by_name_only else None) for name in names]
        return rules[0] if all(rules) else None

    def judge(self, line: str, folder: Path, patterns: Sequence[str], project: ProjectFiles) -> Verdict:
        """As `judge_line`, with these rules after those of `patterns`."""

        def rule_for(command: ParsedCommand, folders: Sequence[Path], prefix: str = "") -> str | None:
            spellings = [prefix + spelling for spelling in _spellings(command)]
            found = [rule for rule in self._of("command") if any(map(rule.covers, spellings))]
            if exact := next((rule for rule in found if rule.exactly), None):
                return exact.text
            return found[0].text if found and all(_keeps_to(project, command, one) for one in folders) else None

        verdict = judge_line(line, folder, patterns, project, rule_for)
        if verdict.is_covered:
            return verdict
        if rule := self._first("command", line, exactly=line):
            return Verdict(is_covered=True, used=[rule])
        # A variable can change what a command does, so the rule must spell it out.
        if (assigned := _ASSIGNMENTS.match(line)) and (commands := plain_commands(rest := line[assigned.end() :])):
            first = commands[0]
            if any(rule.covers(assigned[0] + first.source) for rule in self._of("command") if "=" in rule.text):
                whole = judge_line(
                    rest, folder, [], project, lambda one, at: rule_for(one, at, assigned[0] if one is first else "")
                )
                if whole.is_covered and whole.run_as and whole.run_as.startswith(first.source):
                    return replace(whole, run_as=assigned[0] + whole.run_as)
        return verdict

    def _of(self, kind: str) -> Iterator[AllowRule]:
        return (rule for rule in self._rules if rule.kind == kind)

    def _first(self, kind: str, subject: str, exactly: str | None = None) -> str | None:
        rules = (rule for rule in self._of(kind) if exactly in (None, rule.exactly))
        return next((rule.text for rule in rules if rule.covers(subject)), None)


def _spellings(command: ParsedCommand) -> set[str]:
    """As it was written, with its quotes and blanks made regular, and without a wrapper such as `timeout 60`."""
    spellings = {command.source, " ".join([command.source, *command.redirects])}
    if not any(word.pattern or word.text.startswith("~") for word in command.words):
        spellings.add(shlex.join(command.texts))
    return spellings | set(map(_unwrapped, spellings))


def _unwrapped(line: str) -> str:
    while wrapper := _WRAPPER.match(line):
        line = line[wrapper.end() :]
    return line


def _keeps_to(project: ProjectFiles, command: ParsedCommand, folder: Path) -> bool:
    """A star does not let `cat`, `cp` and their like reach a file for which the file tools would ask."""
    if "find" in command.texts and not _FIND_ACTIONS.isdisjoint(command.texts):
        return False
    touched = footprint_of([], [ForeignCall("Bash", {"command": command.source})], folder)
    try:
        return (
            not (touched.too_complex or touched.too_many_files)
            and all(project.access.may_read(Path(path)) for path in touched.read)
            and all(project.is_ordinary(Path(path)) for path in (*touched.edit, *touched.removed))
            and not any(project.is_secret(file) for search in touched.searches for file in search.files)
        )
    except TooManyFiles:
        return False
