"""What the user has allowed for good, in `allow_rules.txt`: one rule a line, under its project's `[folder]`.

run git status *     a command; the star stands for further plain arguments
edit src/**          files to change
read /usr/include/** files to read
visit example.com    a host to reach
tool NAME            any other tool
"""

import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from glasshound.core.files import expanded, home, read_typed, update_typed
from glasshound.core.words import GlasshoundError

_RULE = re.compile(r"(run|edit|read|visit|tool)\s+(\S.*)", re.IGNORECASE)
# Only a URL that every parser reads alike has a host here: none with a user name, a backslash or an escape in it.
_SITE = re.compile(r"(https?)://([a-z0-9._-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?(?:[/?#]|\Z)", re.IGNORECASE | re.ASCII)
# One command whose words the shell takes as they stand: no substitution, redirect, comment or operator.
_PLAIN = r"""(?>(?:[^\\'"`$;&|<>(){}#\n\r]|'[^']*'|"[^\\"`$]*")+)"""
_JOINT = r"&&|\|\||[;|]"
_COMMENT = re.compile(r"(?<=\*)\s+#[^'\"]*$")  # elsewhere in a rule, `#` may be part of a command
# The kinds of command for which "always" offers a star. Any other may run or remove whatever follows it.
_CHECKER = r"pytest|unittest|ruff|mypy|pyright|black|isort|flake8|pylint|tox|tsc|eslint|prettier|jest|vitest|rspec"
_KINDS = re.compile(
    rf"""(?x)
    ls|cat|head|tail|wc|grep|diff|file|stat|du|pwd|which|date|echo|printf|mkdir|touch|sleep|true|jq
    | ((uv|poetry)\ run\ |npx\ )?(python[\d.]*\ -m\ )?({_CHECKER})
    | git\ (status|diff|log|show|blame|add|commit|ls-files|rev-parse)
    | (npm|pnpm|yarn|bun)\ (test|run\ [\w:-]+)
    | (cargo|go|dotnet)\ (build|check|test|fmt|vet|clippy)
    | (make|just|mvn|gradle)\ \w[\w:-]*
    """
)


def rules_file() -> Path:
    return home() / "allow_rules.txt"


def checked(rule: str) -> str:
    if not (parts := _RULE.fullmatch(rule.strip())):
        raise GlasshoundError("approval.bad_rule", rule=rule)
    return f"{parts[1].lower()} {parts[2]}"


def _lines(text: str) -> Iterator[tuple[str, Path | None, str | None]]:
    """Each line, with the project that it stands under, and the rule if it is one."""
    project = None
    for number, line in enumerate(text.splitlines(), 1):
        bare, rule = line.strip(), None
        if bare.startswith("[") and bare.endswith("]"):
            name = bare[1:-1].strip()
            project = None if name == "*" else expanded(name).resolve()
        elif bare and not bare.startswith("#"):
            try:
                rule = checked(_COMMENT.sub("", bare))
            except GlasshoundError as error:
                raise GlasshoundError(error.code, where=f"{rules_file()}:{number}", **error.data) from error
        yield line, project, rule


class AllowRules:
    """The file is read at each use, so that a change by hand or by another process counts at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def all(self) -> list[str]:
        lines = _lines(read_typed(rules_file()))
        return [rule for _, project, rule in lines if rule and project in (None, self.folder)]

    def add(self, rule: str) -> None:
        rule = checked(rule)

        def change(text: str) -> str:
            lines = list(_lines(text))
            header = [] if lines and lines[-1][1] == self.folder else [f"[{self.folder}]"]
            return "\n".join([*(line for line, _, _ in lines), *header, rule, ""])

        if rule not in self.all():
            update_typed(rules_file(), change)

    def remove(self, rule: str) -> None:
        rule = checked(rule)
        if rule not in self.all():
            raise GlasshoundError("approval.no_rule", rule=rule)
        here = (None, self.folder)
        update_typed(
            rules_file(),
            lambda text: "".join(f"{line}\n" for line, at, held in _lines(text) if held != rule or at not in here),
        )

    def _patterns(self, verb: str) -> list[str]:
        return [rule.removeprefix(f"{verb} ") for rule in self.all() if rule.startswith(f"{verb} ")]

    def for_tool(self, name: str) -> str | None:
        return f"tool {name}" if name in self._patterns("tool") else None

    def for_url(self, url: str) -> str | None:
        site = _site(url)
        for pattern in self._patterns("visit") if site else ():
            named = _site(pattern) or pattern.lower().rstrip("/")
            if site == named or (named.startswith("*.") and site.endswith(named[1:])):
                return f"visit {pattern}"
        return None

    def for_command(self, command: str, ordinary: Callable[[str], bool] = lambda word: True) -> str | None:
        """A chain is covered only if each of its commands is. A star covers only words that are `ordinary`."""
        patterns, command = self._patterns("run"), command.strip()
        if command in patterns and not _has_star(command):
            return f"run {command}"
        used = [next((p for p in patterns if _covers(p, one, ordinary)), None) for one in _plain_commands(command)]
        return "; ".join(f"run {pattern}" for pattern in used) if used and all(used) else None

    def for_path(self, verb: str, path: Path, *, by_name_only: bool) -> str | None:
        for pattern in self._patterns(verb):
            whole = self.folder / (Path.home() / pattern[2:] if pattern.startswith("~/") else pattern)
            glob = re.sub(r"[?[]", r"[\g<0>]", str(whole))  # only a star is special, as `[id]` is a common name
            matched = path.is_relative_to(whole.parent) if whole.name == "**" else path.match(glob)
            if path == whole or (matched and not by_name_only):
                return f"{verb} {pattern}"
        return None


class _Command(NamedTuple):
    text: str
    words: list[str]


def _plain_commands(command: str) -> list[_Command]:
    """Each command in a chain, or nothing if the line holds any other shell syntax."""
    if not re.fullmatch(f"{_PLAIN}(?>(?:(?:{_JOINT}){_PLAIN})*)", command):
        return []
    return [_Command(part.strip(), shlex.split(part)) for part in re.findall(_PLAIN, command)]


def _has_star(pattern: str) -> bool:
    """Whether the rule takes further arguments. A star in quotes is only text."""
    return pattern.split()[-1] == "*" and len(_plain_commands(pattern)) == 1


def _covers(pattern: str, command: _Command, ordinary: Callable[[str], bool]) -> bool:
    if len(commands := _plain_commands(pattern)) != 1:
        return False
    words, allowed = command.words, commands[0].words
    if _has_star(pattern):
        prefix = allowed[:-1]
        return words[: len(prefix)] == prefix and all(map(ordinary, words[len(prefix) :]))
    # Where the shell would expand a word, its quotes matter too.
    return command.text == pattern if re.search(r"[*?[~]", pattern) else words == allowed


def _site(url: str) -> str:
    """The host, with its port unless that is the usual one."""
    if not (parts := _SITE.match(url.strip())):
        return ""
    scheme, host, port = (part.lower() for part in parts.groups(""))
    return host if port in ("", {"http": "80", "https": "443"}[scheme]) else f"{host}:{port}"


def rule_for_url(url: str) -> str | None:
    return f"visit {site}" if (site := _site(url)) else None


def rule_for_command(command: str) -> str | None:
    """What "always" should mean for this command: its kind where that is safe, or else just itself."""
    command = command.strip()
    if len(commands := _plain_commands(command)) == 1 and (prefix := _kind_of(commands[0].words)):
        return f"run {shlex.join(prefix)} *"
    reads_as_star = _COMMENT.sub("", command).endswith("*")
    return f"run {command}" if command.isprintable() and command and not reads_as_star else None


def _kind_of(words: list[str]) -> list[str]:
    starts = (words[:length] for length in range(1, 6))
    return next((start for start in starts if _KINDS.fullmatch(shlex.join(start))), [])
