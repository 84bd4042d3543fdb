"""Which tool calls run at once, and which need the user's approval."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, ignores_case, may_be_within, real_path
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.installed import is_installed
from glasshound.core.messages import Json
from glasshound.core.other_agents import claude_home
from glasshound.core.secrets import is_secret_file
from glasshound.core.settings import Mode
from glasshound.core.trust import SERVER_FILES
from glasshound.permissions.active_rules import ActiveRestrictions
from glasshound.permissions.allow_rules import AllowRules, rule_for_url
from glasshound.tools.base import Tool
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import display_path

if TYPE_CHECKING:
    from glasshound.permissions.check import Ruling
    from glasshound.permissions.claude_allow import ClaudeAllowRules
    from glasshound.permissions.commands import Verdict
    from glasshound.permissions.reading_access import ReadAccess

ONLY_READS = "only reads"
_PROTECTED_FOLDERS = {".git", ".glasshound", ".claude", ".agents"}  # a change here can run code later
_PROTECTED_FILES = tuple(f"/{name}" for name in (*SERVER_FILES, ".claude.json"))
_GRAVEST_FIRST = ("edit_protected", "edit_secret", "edit_outside", "edit_installed", "edit")


@dataclass(frozen=True)
class ApprovalRequirement:
    why: str
    subject: str
    suggestions: tuple[str, ...] = ()  # the allow rules that would cover it in future
    waived_by: str | None = None  # the rule or mode that lets the call run unasked, or ONLY_READS
    run_as: str | None = None  # for a waived command, the spelling that was checked


class ApprovalPolicy:
    def __init__(
        self, ctx: ToolContext, origin: Path | None = None, allow: Sequence[str] = (), deny: Sequence[str] = ()
    ) -> None:
        """`allow` and `deny` are rules for this run only."""
        self._ctx = ctx
        self.allow_rules = AllowRules(ctx.folder, allow)
        self.restrictions = ActiveRestrictions(ctx.folder, origin, deny)
        self._home, self._spill = real_path(home()), real_path(ctx.spill)
        self._roots = [ctx.folder, *ctx.added]
        self._project_is_in_home = may_be_within(ctx.folder.parent, self._home)
        self._claude_home = real_path(claude_home())
        # Read without approval: skills' folders, and a fork's inherited long outputs.
        self.readable: Sequence[Path] = ()
        self._claude_rules = [(entry.text, entry.file.base) for entry in ctx.claude_settings.in_force("allow")]
        self._parsed_claude_rules: ClaudeAllowRules | None = None

    def check_rules(self) -> list[LocalizedMessage]:
        """Raise for a rules file that cannot be read, and return a warning for each rule that cannot be honoured."""
        self.allow_rules.all()
        self.restrictions.all()
        return self.restrictions.problems

    def allow(self, rules: Sequence[str]) -> None:
        """Add a skill's `allowed-tools`. A rule that has no equal here allows nothing."""
        if not self._ctx.claude_settings.only_managed_rules:
            self._claude_rules += [(rule, self._ctx.folder) for rule in rules]
            self._parsed_claude_rules = None

    def restrict(self, rules: Sequence[str], file: Path) -> None:
        """Add a skill's `disallowed-tools`. Raise for a rule that cannot be read."""
        for rule in rules:
            self.restrictions.add(rule, file)

    def ruling(self, tool: Tool, arguments: Json, called: str, paths: Mapping[str, Path] = {}) -> "Ruling | None":
        """Return the strictest deny or ask rule that applies to a call. `called` is the name that the model used."""
        if not (restrictions := self.restrictions.all()):
            return None
        from glasshound.permissions.check import check_restrictions

        return check_restrictions(restrictions, replace(self._ctx, checked_paths=paths), tool, arguments, called)

    def denied_paths(self, *searched: str) -> Callable[[str], bool]:
        """Return a test for the files that a search of this path must skip."""
        if not (restrictions := self.restrictions.all()):
            return lambda path: False
        from glasshound.permissions.check import denied_paths

        return denied_paths(restrictions, self._ctx, *searched)

    def requirement(
        self, tool: Tool, arguments: Json, mode: Mode, paths: Mapping[str, Path] = {}
    ) -> ApprovalRequirement | None:
        subject, rules = str(arguments[tool.subject]) if tool.subject else "", self.allow_rules
        match tool.effect:
            case "none" | "delegate":
                required = None
            case "read":
                required = self._to_read(subject, paths.get(subject) or self._ctx.resolve(subject))
            case "write":
                required = self._to_write_all(tool.paths(arguments), paths, mode)
            # The sandbox guards each file under one spelling, so it is not enough where `.ENV` opens `.env`.
            case "command" if self._ctx.settings.sandbox and not any(map(ignores_case, self._roots)):
                required = ApprovalRequirement("command", subject, waived_by="sandbox")
            case "command":
                required = self._to_run(subject, self._ctx.resolve(arguments.get("cwd") or "."), mode)
            case "code":  # no rule covers code that nobody has read
                required = ApprovalRequirement("code", self._subject(tool, arguments, subject))
            case "network":
                url = self._subject(tool, arguments, subject)
                suggested = (rule,) if (rule := rule_for_url(url)) else ()
                rule = rules.for_url(url) or (self._claude.for_url(url) if self._claude else None)
                required = ApprovalRequirement("network", url, suggested, rule) if url else None
            case "unknown":
                name = tool.rule_name or tool.name
                required = ApprovalRequirement("tool", tool.name, (f"tool {name}",), rules.for_tool(name))
        if mode == "ask_all":  # no rule is suggested, and none waives it
            why, subject = (required.why, required.subject) if required else ("every_tool", subject)
            return ApprovalRequirement(why, subject)
        if required and (mode == "yes" or (mode == "accept_edits" and required.why == "edit")):
            return replace(required, waived_by=f"mode {mode}")
        if required and not required.waived_by and required.why in ("command", "network", "tool"):
            required = replace(required, waived_by=rules.given_for_tool(tool.name, tool.rule_name, tool.mcp_name))
        if required and not required.waived_by and self._claude:
            return replace(required, waived_by=self._claude.for_tool(tool, required.why))
        return required

    @property
    def _claude(self) -> "ClaudeAllowRules | None":
        if self._claude_rules and not self._parsed_claude_rules:
            from glasshound.permissions.claude_allow import ClaudeAllowRules

            self._parsed_claude_rules = ClaudeAllowRules(self._claude_rules, self._ctx.folder)
        return self._parsed_claude_rules

    def _subject(self, tool: Tool, arguments: Json, default: str) -> str:
        return tool.approval_subject(self._ctx, **arguments) if tool.approval_subject else default

    def _to_read(self, given: str, path: Path) -> ApprovalRequirement | None:
        if _is_within(path, self._spill):
            return None
        secret = any(map(self._is_secret, {str(path), os.path.normpath(self._ctx.folder / given)}))
        if not secret and any(_is_within(path, folder) for folder in self.readable):
            return None
        if secret or self._in_home(path):
            return self._for_path("read_secret", "read", path, path, by_name_only=True)
        if not self._in_project(path):
            folder = path if path.is_dir() else path.parent
            return self._for_path("read_outside", "read", path, folder / "**", by_name_only=False)
        return None

    def _to_write_all(self, given: Sequence[str], paths: Mapping[str, Path], mode: Mode) -> ApprovalRequirement:
        """One question covers all the files. It is the gravest that no rule answers, and those files come first."""
        each = [self._to_write(name, paths) for name in given]
        each.sort(key=lambda one: (bool(one.waived_by) and mode != "ask_all", _GRAVEST_FIRST.index(one.why)))
        subject = ", ".join(dict.fromkeys(one.subject for one in each))
        if not (asking := [one for one in each if not one.waived_by]):
            rules = dict.fromkeys(str(one.waived_by) for one in each)
            return replace(each[0], subject=subject, waived_by="; ".join(rules))
        suggestions = dict.fromkeys(rule for one in asking for rule in one.suggestions)
        return ApprovalRequirement(each[0].why, subject, tuple(suggestions))

    def _to_write(self, given: str, paths: Mapping[str, Path]) -> ApprovalRequirement:
        target, link = self._target_and_link(given, paths)
        if special := self._special_case(target, link):
            why, path = special
            return self._for_path(why, "edit", path, path, by_name_only=why != "edit_outside", link=target)
        for path in dict.fromkeys((target, link)):
            if any(_is_within(path, root) and is_installed(path, root) for root in self._roots):
                return self._for_path("edit_installed", "edit", path, path, by_name_only=True)
        pattern = target.parent / ("*" if target.parent == self._ctx.folder else "**")
        return self._for_path("edit", "edit", target, pattern, by_name_only=False, link=link)

    def _target_and_link(self, given: str, paths: Mapping[str, Path] = {}) -> tuple[Path, Path]:
        """Both matter: an edit changes the link's target, and a deletion removes the link."""
        target, folder = (paths.get(name) or self._ctx.resolve(name) for name in (given, str(Path(given).parent)))
        return target, folder / Path(given).name

    def _special_case(self, target: Path, link: Path) -> tuple[str, Path] | None:
        """Return why a path is not an ordinary file of the project."""
        for path in (target, link):
            root = next((root for root in self._roots if path.is_relative_to(root)), Path("/"))
            parts = {part.casefold() for part in path.parts[len(root.parts) :]}
            is_set_up = str(path).casefold().endswith(_PROTECTED_FILES) or self._in_claude_home(path)
            if self._in_home(path) or is_set_up or _PROTECTED_FOLDERS & parts:
                return "edit_protected", path
            if self._is_secret(path):
                return "edit_secret", path
        return next((("edit_outside", path) for path in (target, link) if not self._in_project(path)), None)

    def _to_run(self, command: str, folder: Path, mode: Mode) -> ApprovalRequirement:
        if not self._in_project(folder):
            return ApprovalRequirement("command_outside", command)
        if mode in ("yes", "ask_all"):  # no allow rule matters, so the command is not parsed
            return ApprovalRequirement("command", command)
        verdict = self._judge(command, folder, self.allow_rules.patterns("run"), self._claude)
        if not verdict.is_covered:
            return ApprovalRequirement("command", command, tuple(f"run {one}" for one in verdict.suggested))
        waived_by = "; ".join(dict.fromkeys(verdict.used)) or ONLY_READS
        return ApprovalRequirement("command", command, waived_by=waived_by, run_as=verdict.run_as)

    def as_reading_command(self, command: str, cwd: str | None) -> str:
        """Return the spelling in which a command can only read, or raise to say why it is not known to."""
        folder = self._ctx.resolve(cwd or ".")
        if not self._in_project(folder):
            raise GlasshoundError("calls.not_reading_file", word=folder)
        verdict = self._judge(command, folder, [])
        if verdict.obstacle:
            raise GlasshoundError(f"calls.not_reading_{verdict.obstacle.cause}", word=verdict.obstacle.word[:200])
        assert verdict.run_as
        return verdict.run_as

    def _judge(
        self, command: str, folder: Path, patterns: Sequence[str], claude: "ClaudeAllowRules | None" = None
    ) -> "Verdict":
        from glasshound.permissions.commands import ProjectFiles, judge_line

        def is_ordinary(path: Path) -> bool:
            return not self._special_case(*self._target_and_link(str(path)))

        project = ProjectFiles(is_ordinary, self._is_secret, self.read_access())
        return (claude.judge if claude else judge_line)(command.strip(), folder, patterns, project)

    def read_access(self) -> "ReadAccess":
        """Return tests for what the model may read unasked, under the rules as they are now."""
        from glasshound.permissions.check import unreadable_paths
        from glasshound.permissions.reading_access import ReadAccess

        is_denied = unreadable_paths(self.restrictions.all())
        hides_home = not self._project_is_in_home

        def is_gits(path: str) -> bool:  # its objects hold secrets files too, under other names
            return "/.git/" in path.removeprefix(str(self._ctx.folder)).lower()

        def may_read(path: Path) -> bool:
            try:
                real = self._ctx.resolve(str(path))
                required = self._to_read(str(path), real)
            except (GlasshoundError, OSError, ValueError):
                return False
            denied = is_denied and any(map(is_denied, (os.path.normpath(path), str(real))))
            return not (denied or is_gits(str(real))) and (required is None or bool(required.waived_by))

        def is_hidden(path: str) -> bool:
            return (
                (self._is_secret(path) and not self.allow_rules.for_path("read", Path(path), by_name_only=True))
                or (hides_home and may_be_within(path, self._home))
                or is_gits(path)
                or bool(is_denied and is_denied(path))
            )

        return ReadAccess(
            may_read=may_read,
            is_hidden=is_hidden,
            is_denied=is_denied,
            in_project=lambda path: self._in_project(real_path(path)),
            is_sandboxed=self._ctx.settings.sandbox,
        )

    def _is_secret(self, path: str | Path) -> bool:
        return all(is_secret_file(path, root) for root in self._roots)

    def _for_path(
        self, why: str, verb: str, path: Path, pattern: Path, *, by_name_only: bool, link: Path | None = None
    ) -> ApprovalRequirement:
        subject, suggestion = display_path(self._ctx, path), f"{verb} {display_path(self._ctx, pattern)}"
        rule = self.allow_rules.for_path(verb, path, by_name_only=by_name_only)
        if not rule and why != "edit_protected" and self._claude:
            rule = self._claude.for_path(verb, (path, link or path), by_name_only=by_name_only)
        return ApprovalRequirement(why, subject, (suggestion,) if suggestion.isprintable() else (), rule)

    def _in_project(self, path: Path) -> bool:
        """Claude Code's further folders are no roots: a root's own name does not make its files secret or protected."""
        return any(_is_within(path, root) for root in (*self._roots, *self._ctx.claude_settings.folders))

    def _in_claude_home(self, path: Path) -> bool:
        """It may have any name. A project that lies inside it is still a project, but for the settings."""
        own = self._claude_home
        if not may_be_within(path, own):
            return False
        return may_be_within(path, own / "settings.json") or not may_be_within(self._ctx.folder, own)

    def _in_home(self, path: Path) -> bool:
        """Glasshound's home holds keys and allow rules. A project that lies inside it is still a project."""
        return may_be_within(path, self._home) and not (self._project_is_in_home and _is_within(path, self._ctx.folder))


def _is_within(path: Path, folder: Path) -> bool:
    """As `Path.is_relative_to`, which is slow enough to show in the time of a step."""
    return path.parts[: len(folder.parts)] == folder.parts
