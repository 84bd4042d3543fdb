"""The user's rules, in `allow_rules.txt`: one a line, under its project's `[folder]`.

run git status *     a command; the star stands for further harmless arguments
edit src/**          files to change
read /usr/include/** files to read
visit example.com    a host to reach
tool NAME            any other tool
deny RULE            never, in any mode
ask RULE             only with approval, in any mode
"""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Literal

from glasshound.core.checkouts import main_checkout, other_checkouts
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user, home, read_config_text, update_config_text

RESTRICTION_KINDS: dict[str, Literal["deny", "ask"]] = {"deny": "deny", "ask": "ask"}
_RULE = re.compile(r"(?:(deny|ask)\s+)?(run|edit|read|visit|tool)\s+(\S.*)", re.IGNORECASE)
# Matches only URLs that every parser reads alike: no user name, backslash or escape in the host.
_SITE = re.compile(r"(https?)://([a-z0-9._-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?(?:[/?#]|\Z)", re.IGNORECASE | re.ASCII)
# Elsewhere in an allow rule, `#` may be part of a command. A deny rule that kept its comment would forbid nothing.
_COMMENT = re.compile(r"(?<=\*)\s+#[^'\"]*$")
_RESTRICTION_COMMENT = re.compile(r"\s+#(\s.*|[^'\"]*)$")


def rules_file() -> Path:
    return home() / "allow_rules.txt"


def normalize_rule(rule: str) -> str:
    if not (parts := _RULE.fullmatch(rule.strip())):
        raise GlasshoundError("approval.bad_rule", rule=rule)
    verb, text = parts[2].lower(), parts[3]
    if not (kind := RESTRICTION_KINDS.get((parts[1] or "").lower())):
        return f"{verb} {text}"
    from glasshound.permissions.restrictions import parse_own_restriction

    rule = f"{verb} {_RESTRICTION_COMMENT.sub('', text)}"
    try:
        parse_own_restriction(kind, rule, rules_file(), Path("/"))
    except ValueError as error:
        raise GlasshoundError("approval.bad_rule", rule=parts[0]) from error
    return f"{kind} {rule}"


def restrictions_in(text: str) -> Iterator[tuple[Path | None, Literal["deny", "ask"], str]]:
    for _, project, rule in _lines(text):
        kind, _, rest = (rule or "").partition(" ")
        if kind in RESTRICTION_KINDS:
            yield project, RESTRICTION_KINDS[kind], rest


def _lines(text: str) -> Iterator[tuple[str, Path | None, str | None]]:
    project = None
    for number, line in enumerate(text.splitlines(), 1):
        bare, rule = line.strip(), None
        if bare.startswith("[") and bare.endswith("]"):
            name = bare[1:-1].strip()
            project = None if name == "*" else expand_user(name).resolve()
        elif bare and not bare.startswith("#"):
            try:
                rule = normalize_rule(_COMMENT.sub("", bare))
            except GlasshoundError as error:
                raise GlasshoundError(error.code, where=f"{rules_file()}:{number}", **error.data) from error
        yield line, project, rule


class AllowRules:
    """The file is read at each use, so that an edit by the user or another process applies at once."""

    def __init__(self, folder: Path, given: Sequence[str] = ()) -> None:
        """`given` are rules for this run only."""
        self.folder, self.given = folder, given

    @cached_property
    def _projects(self) -> set[Path | None]:
        """The worktrees of a repository share their rules."""
        return {None, self.folder, *other_checkouts(self.folder)}

    def all(self) -> list[str]:
        lines = _lines(read_config_text(rules_file()))
        return [rule for _, project, rule in lines if rule and project in self._projects]

    def allowing(self) -> list[str]:
        return [rule for rule in self.all() if rule.split()[0] not in RESTRICTION_KINDS]

    def add(self, *rules: str) -> None:
        existing = self.all()
        new = [rule for rule in map(normalize_rule, rules) if rule not in existing]
        project = main_checkout(self.folder) or self.folder  # so that the rule outlasts a worktree

        def change(text: str) -> str:
            lines = list(_lines(text))
            header = [] if lines and lines[-1][1] == project else [f"[{project}]"]
            return "\n".join([*(line for line, _, _ in lines), *header, *new, ""])

        if new:
            update_config_text(rules_file(), change)

    def remove(self, rule: str) -> None:
        rule = normalize_rule(rule)
        if rule not in self.all():
            raise GlasshoundError("approval.no_rule", rule=rule)
        here = self._projects
        update_config_text(
            rules_file(),
            lambda text: "".join(f"{line}\n" for line, at, other in _lines(text) if other != rule or at not in here),
        )

    def patterns(self, verb: str) -> list[str]:
        return [rule.removeprefix(f"{verb} ") for rule in (*self.all(), *self.given) if rule.startswith(f"{verb} ")]

    def for_tool(self, name: str) -> str | None:
        return f"tool {name}" if name in self.patterns("tool") else None

    def given_for_tool(self, *names: str | None) -> str | None:
        """For one run, a `tool` rule may also allow every command or every host, and may hold a star."""
        rules = (rule for rule in self.given if rule.startswith("tool "))
        return next((rule for rule in rules if any(fnmatchcase(f"tool {name}", rule) for name in names if name)), None)

    def for_url(self, url: str) -> str | None:
        site = site_of(url)
        for pattern in self.patterns("visit") if site else ():
            named = site_of(pattern) or pattern.lower().rstrip("/")
            if site == named or (named.startswith("*.") and site.endswith(named[1:])):
                return f"visit {pattern}"
        return None

    def for_path(self, verb: str, path: Path, *, by_name_only: bool) -> str | None:
        for pattern in self.patterns(verb):
            whole = self.folder / (Path.home() / pattern[2:] if pattern.startswith("~/") else pattern)
            glob = re.sub(r"[?[]", r"[\g<0>]", str(whole))  # only a star is special, as `[id]` is a common name
            matched = path.is_relative_to(whole.parent) if whole.name == "**" else path.match(glob)
            if path == whole or (matched and not by_name_only):
                return f"{verb} {pattern}"
        return None


def site_of(url: str) -> str:
    """Return the host, with its port unless that is the default."""
    if not (parts := _SITE.match(url.strip())):
        return ""
    scheme, host, port = (part.lower() for part in parts.groups(""))
    return host if port in ("", {"http": "80", "https": "443"}[scheme]) else f"{host}:{port}"


def rule_for_url(url: str) -> str | None:
    return f"visit {site}" if (site := site_of(url)) else None
