"""Load the deny and ask rules that apply in a folder. They only narrow permissions, so none needs trust.

The matching code is imported only once there is a rule, as most starts need no shell parser.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from glasshound.core.checkouts import main_checkout, other_checkouts, repository_of
from glasshound.core.claude_settings import machine_files
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_json, read_config_text, real_path
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.trust import CLAUDE_SETTINGS
from glasshound.permissions.allow_rules import RESTRICTION_KINDS, restrictions_in, rules_file

if TYPE_CHECKING:
    from glasshound.permissions.restrictions import Restriction


class _Scope(NamedTuple):
    """The rules written for `project` apply to the files in `base`."""

    project: Path
    base: Path


class ActiveRestrictions:
    """The files are checked at each use, so a change applies at once. `folder` may be a copy of `origin`."""

    def __init__(self, folder: Path, origin: Path | None = None, given: Sequence[str] = ()) -> None:
        self.folder, self.origin, self._given = folder, origin, given
        self.problems: list[LocalizedMessage] = []  # rules that cannot be honoured as written
        self._own_file = str(rules_file())
        self._contents: list[bytes | None] | None = None
        self._rules: list[Restriction] = []
        self._added: list[Restriction] = []

    def add(self, rule: str, file: Path) -> None:
        """Deny what a rule in Claude Code's form matches, from now on."""
        from glasshound.permissions.claude_code import parse_restriction

        try:
            self._added.append(parse_restriction("deny", rule, file, self.folder, self.folder))
        except ValueError as error:
            raise GlasshoundError("skills.bad_rule", path=file, rule=rule) from error
        self._contents = None

    def all(self) -> list["Restriction"]:
        """Raises GlasshoundError if a file that may hold a deny rule cannot be read."""
        if (contents := [_content_of(file) for file in (self._own_file, *self._claude_files)]) != self._contents:
            self.problems = []
            self._rules = [
                *self._given_rules(),
                *self._added,
                *self._own_rules(),
                *(rule for file in self._claude_files for rule in self._claude_rules(file)),
            ]
            for original, copy in self._scopes:  # a call in a copy can reach the original's files too
                for rule in self._rules if original != copy else ():
                    for pattern in rule.path_patterns:
                        pattern.extend_to(original, copy)
            self._contents = contents
        return self._rules

    @cached_property
    def _scopes(self) -> list[_Scope]:
        """The folder and those above it. A git worktree or a batch's copy has the rules of its original too."""
        scopes = [_Scope(folder, folder) for folder in (self.folder, *self.folder.parents)]
        if self.origin:
            scopes += [_Scope(self.origin, self.folder), *(_Scope(folder, folder) for folder in self.origin.parents)]
        if (top := repository_of(self.folder)) and (main := _main_worktree(top) or main_checkout(top)):
            inside = [folder for folder in (self.folder, *self.folder.parents) if folder.is_relative_to(top)]
            scopes += [_Scope(main / folder.relative_to(top), folder) for folder in inside]
            scopes += [_Scope(folder, folder) for folder in main.parents]
        return list(dict.fromkeys(scopes))

    @cached_property
    def _shared_scopes(self) -> list[_Scope]:
        """The rules that the user saved in any worktree of the repository apply in all of them."""
        top = repository_of(self.folder)
        inside = [folder for folder in (self.folder, *self.folder.parents) if top and folder.is_relative_to(top)]
        others = [_Scope(other, folder) for folder in inside for other in other_checkouts(folder)]
        return list(dict.fromkeys([*self._scopes, *others]))

    @cached_property
    def _claude_files(self) -> dict[str, tuple[Path, Path]]:
        """Map each file to the bases of its relative paths and of its paths with one leading slash."""
        top = repository_of(self.folder) or self.folder
        near = [scope for scope in self._scopes if scope.base.is_relative_to(top)]
        files = {f"{project}/{name}": (base, base) for project, base in near for name in CLAUDE_SETTINGS}
        return files | {str(file): (self.folder, file.parent) for file in machine_files()}

    def _given_rules(self) -> Iterator["Restriction"]:
        for rule in self._given:
            from glasshound.permissions.given_rules import as_restriction

            yield as_restriction(rule, self.folder)

    def _own_rules(self) -> Iterator["Restriction"]:
        for project, kind, rule in restrictions_in(read_config_text(rules_file())):
            bases = [one.base for one in self._shared_scopes if one.project == project] if project else [self.folder]
            for base in bases:
                from glasshound.permissions.restrictions import parse_own_restriction

                yield parse_own_restriction(kind, rule, rules_file(), base)

    def _claude_rules(self, name: str) -> Iterator["Restriction"]:
        file = Path(name)
        try:
            permissions = read_config_json(file).get("permissions") if os.path.lexists(name) else None
        except GlasshoundError as error:
            if re.search(rb"(?i)\b(deny|ask)\b", (_content_of(name) or b"").replace(b"\0", b"")):
                raise
            self.problems.append(LocalizedMessage(error.code, error.data))
            return
        for key, rules in permissions.items() if isinstance(permissions, dict) else ():
            if not (rules and (kind := RESTRICTION_KINDS.get(key.strip().lower()))):
                continue
            from glasshound.permissions import claude_code

            for rule in rules if isinstance(rules, list) else [rules]:
                try:
                    yield claude_code.parse_restriction(kind, rule, file, *self._claude_files[name])
                except ValueError:
                    problem = LocalizedMessage("approval.unreadable_rule", {"where": name, "rule": str(rule)})
                    self.problems.append(problem)
                    yield from claude_code.fallback_restrictions(rule, file)


def _content_of(file: str) -> bytes | None:
    """Avoids pathlib for speed: this runs before every call, and most of the files are absent."""
    if not (os.access(file, os.F_OK) and os.path.isfile(file)):  # noqa: PTH113
        return None
    try:
        with open(file, "rb") as opened:  # noqa: PTH123
            return opened.read(2_000_000)
    except OSError:
        return b"deny"  # it may hold anything


def _main_worktree(top: Path) -> Path | None:
    """A linked worktree's `.git` is a file that names a folder in the main one's `.git/worktrees`."""
    pointer = _content_of(f"{top}/.git") or b""
    found = re.fullmatch(r"gitdir: (.+)/\.git/worktrees/[^/\0]+", os.fsdecode(pointer).strip())
    return real_path(top / found[1]) if found and "\0" not in found[1] else None
