"""Which calls run at once, and which need a person's word."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from glasshound.core.files import home, real_path
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import Json
from glasshound.core.secrets import is_secret_file
from glasshound.core.settings import Mode
from glasshound.permissions.active_rules import ActiveRestrictions
from glasshound.permissions.allow_rules import AllowRules, rule_for_url
from glasshound.tools.base import Tool
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import display_path

if TYPE_CHECKING:
    from glasshound.permissions.check import Ruling

_PROTECTED_FOLDERS = {".git", ".glasshound", ".claude"}  # a change here can run code later


@dataclass(frozen=True)
class ApprovalRequirement:
    """Why a call would ask."""

    why: str
    subject: str
    suggestion: str | None = None  # a rule that would cover it from now on
    waived_by: str | None = None


class ApprovalPolicy:
    def __init__(self, ctx: ToolContext, added: Sequence[Path], origin: Path | None = None) -> None:
        self.ctx = ctx
        self.rules = AllowRules(ctx.folder)
        self.restrictions = ActiveRestrictions(ctx.folder, origin)
        self._home, self._spill = real_path(home()), real_path(ctx.spill)
        self.roots = [ctx.folder, *added]
        self.readable: Sequence[Path] = ()  # the skills' own folders, and the output that a fork's ancestors spilled

    def check_rules(self) -> list[LocalizedMessage]:
        """Raise for a file that cannot be read, and name each rule that cannot be honoured."""
        self.rules.all()
        self.restrictions.all()
        return self.restrictions.problems

    def ruling(self, tool: Tool, arguments: Json, called: str, judged: Mapping[str, Path] = {}) -> "Ruling | None":
        """The strictest deny or ask rule that applies to a call. `called` is the name that the model used."""
        if not (restrictions := self.restrictions.all()):
            return None
        from glasshound.permissions.check import check_restrictions

        return check_restrictions(restrictions, replace(self.ctx, judged=judged), tool, arguments, called)

    def denied_paths(self, searched: str) -> Callable[[str], bool]:
        """The files that a search of this path must pass over."""
        if not (restrictions := self.restrictions.all()):
            return lambda path: False
        from glasshound.permissions.check import denied_paths

        return denied_paths(restrictions, self.ctx, searched)

    def need(
        self, tool: Tool, arguments: Json, mode: Mode, judged: Mapping[str, Path] = {}
    ) -> ApprovalRequirement | None:
        subject = str(arguments[tool.subject]) if tool.subject else ""
        match tool.effect:
            case "none" | "delegate":
                need = None
            case "read":
                need = self._to_read(subject, judged.get(subject) or self.ctx.resolve(subject))
            case "write":
                need = self._to_write(subject, judged)
            case "command" if self.ctx.settings.sandbox:
                need = ApprovalRequirement("command", subject, waived_by="sandbox")
            case "command" if mode in ("yes", "ask_all"):  # no allow rule matters, so the command is not parsed
                inside = self._inside(self.ctx.resolve(arguments.get("cwd") or "."))
                need = ApprovalRequirement("command" if inside else "command_outside", subject)
            case "command":
                need = self._to_run(subject, self.ctx.resolve(arguments.get("cwd") or "."))
            case "code":  # no rule covers code that nobody has read
                need = ApprovalRequirement(
                    "code", tool.approval_subject(self.ctx, **arguments) if tool.approval_subject else subject
                )
            case "network":
                url = tool.approval_subject(self.ctx, **arguments) if tool.approval_subject else subject
                need = ApprovalRequirement("network", url, rule_for_url(url), self.rules.for_url(url)) if url else None
            case "unknown":
                name = tool.rule_name or tool.name
                need = ApprovalRequirement("tool", tool.name, f"tool {name}", self.rules.for_tool(name))
        if mode == "ask_all":
            return ApprovalRequirement(need.why, need.subject) if need else ApprovalRequirement("every_tool", subject)
        if need and (mode == "yes" or (mode == "accept_edits" and need.why == "edit")):
            return replace(need, waived_by=f"mode {mode}")
        return need

    def _to_read(self, typed: str, path: Path) -> ApprovalRequirement | None:
        if _is_within(path, self._spill):
            return None
        secret = any(map(self._is_secret, {str(path), os.path.normpath(self.ctx.folder / typed)}))
        if not secret and any(_is_within(path, folder) for folder in self.readable):
            return None
        if secret or self._in_home(path):
            return self._for_path("read_secret", "read", path, path, by_name_only=True)
        if not self._inside(path):
            folder = path if path.is_dir() else path.parent
            return self._for_path("read_outside", "read", path, folder / "**", by_name_only=False)
        return None

    def _to_write(self, typed: str, judged: Mapping[str, Path]) -> ApprovalRequirement:
        target, link = self._target_and_link(typed, judged)
        if guarded := self._guarded(target, link):
            why, path = guarded
            return self._for_path(why, "edit", path, path, by_name_only=why != "edit_outside")
        pattern = target.parent / ("*" if target.parent == self.ctx.folder else "**")
        return self._for_path("edit", "edit", target, pattern, by_name_only=False)

    def _target_and_link(self, typed: str, judged: Mapping[str, Path] = {}) -> tuple[Path, Path]:
        """Both count: an edit changes the one, and a deletion the other."""
        target, folder = (judged.get(name) or self.ctx.resolve(name) for name in (typed, str(Path(typed).parent)))
        return target, folder / Path(typed).name

    def _guarded(self, target: Path, link: Path) -> tuple[str, Path] | None:
        """Why a path is no ordinary file of the project."""
        for path in (target, link):
            root = next((root for root in self.roots if path.is_relative_to(root)), Path("/"))
            if self._in_home(path) or _PROTECTED_FOLDERS & {part.lower() for part in path.relative_to(root).parts}:
                return "edit_protected", path
            if self._is_secret(path):
                return "edit_secret", path
        return next((("edit_outside", path) for path in (target, link) if not self._inside(path)), None)

    def _to_run(self, command: str, folder: Path) -> ApprovalRequirement:
        if not self._inside(folder):
            return ApprovalRequirement("command_outside", command)
        from glasshound.permissions import commands

        project = commands.ProjectFiles(
            lambda path: not self._guarded(*self._target_and_link(str(path))), self._is_secret
        )
        used = commands.covering_patterns(self.rules.patterns("run"), command.strip(), folder, project)
        offer = commands.suggest_pattern(command.strip(), folder, project)
        return ApprovalRequirement(
            "command", command, offer and f"run {offer}", "; ".join(f"run {one}" for one in used) or None
        )

    def _is_secret(self, path: str | Path) -> bool:
        return all(is_secret_file(path, root) for root in self.roots)

    def _for_path(self, why: str, verb: str, path: Path, pattern: Path, *, by_name_only: bool) -> ApprovalRequirement:
        suggestion = f"{verb} {display_path(self.ctx, pattern)}"
        rule = self.rules.for_path(verb, path, by_name_only=by_name_only)
        return ApprovalRequirement(
            why, display_path(self.ctx, path), suggestion if suggestion.isprintable() else None, rule
        )

    def _inside(self, path: Path) -> bool:
        return any(_is_within(path, root) for root in self.roots)

    def _in_home(self, path: Path) -> bool:
        """Glasshound's home holds keys and allow rules. A project that lies inside it is still a project."""
        folder = self.ctx.folder
        return _is_within(path, self._home) and not (self._home in folder.parents and path.is_relative_to(folder))


def _is_within(path: Path, folder: Path) -> bool:
    """As `Path.is_relative_to`, which is slow enough to show in the time of a step."""
    return path.parts[: len(folder.parts)] == folder.parts
