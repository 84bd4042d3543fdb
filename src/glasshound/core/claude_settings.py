"""Claude Code's settings, read in place: where they are, and those of their entries that widen what may run.

A project's entries are trusted one by one, so a rule that Claude Code adds later waits while the others go on working.
"""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from glasshound.core.checkouts import main_checkout, project_top, repository_of
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user, read_config_json, real_path
from glasshound.core.i18n import well_formed
from glasshound.core.other_agents import claude_home
from glasshound.core.secrets import MAX_UNTRUSTED_LENGTH, Secrets, secrets_of
from glasshound.core.trust import CLAUDE_SETTINGS, Trust

_MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")
# These choose Claude Code's model, or tune Claude Code itself.
_FOR_CLAUDE_CODE = (
    *("ANTHROPIC_*", "CLAUDE_CODE_*", "CLAUDE_BASH_*", "CLAUDE_AUTOCOMPACT_*", "VERTEX_REGION_*", "GLASSHOUND_*"),
    *("BASH_DEFAULT_*", "BASH_MAX_*", "API_TIMEOUT_MS", "MCP_TIMEOUT", "MCP_TOOL_TIMEOUT", "USE_BUILTIN_RIPGREP"),
    *("MAX_THINKING_TOKENS", "MAX_MCP_OUTPUT_TOKENS", "ENABLE_TOOL_SEARCH", "ENABLE_LSP_TOOL", "DISABLE_TELEMETRY"),
    *("DISABLE_AUTOUPDATER", "DISABLE_AUTO_COMPACT", "DISABLE_BUG_COMMAND", "DISABLE_COST_WARNINGS"),
    *("DISABLE_ERROR_REPORTING", "DISABLE_NON_ESSENTIAL_MODEL_CALLS"),
)
# With one of these, a command would no longer do what the approval check read in its text.
_CHANGES_COMMANDS = (
    *("PATH", "HOME", "ENV", "IFS", "CDPATH", "GLOBIGNORE", "PS4", "SHELL", "SHELLOPTS"),
    *("BASH*", "LD_*", "DYLD_*"),
)

EntryKey = Literal["allow", "additionalDirectories", "defaultMode", "env"]


def managed_file(name: str) -> Path:
    """Return one of the files that an administrator keeps for Claude Code."""
    return _MANAGED / name


def machine_files() -> list[Path]:
    """Return the administrator's and the user's settings files, which need no trust. They may not exist."""
    return _machine_files(claude_home())


@cache
def _machine_files(users_folder: Path) -> list[Path]:
    return [*_managed_files(), users_folder / "settings.json"]


@cache
def _managed_files() -> list[Path]:
    return [_MANAGED / "managed-settings.json", *sorted(_MANAGED.glob("managed-settings.d/*.json"))]


class SettingsFile(NamedTuple):
    path: Path
    base: Path  # of a rule's path that begins with one slash
    name: str | None  # relative to the top of the repository, if it is the project's
    content: dict[str, Any]

    @property
    def is_managed(self) -> bool:
        return self.path in _managed_files()

    @property
    def permissions(self) -> dict[str, Any]:
        return found if isinstance(found := self.content.get("permissions"), dict) else {}


class Entry(NamedTuple):
    file: SettingsFile
    key: EntryKey
    text: str  # a rule, a folder, a mode, or a variable's name
    value: str = ""  # of a variable
    problem: str | None = None  # the code of the reason why it is not honoured

    @property
    def grant(self) -> str | None:
        is_harmless = self.problem or (self.key == "defaultMode" and self.text != "acceptEdits")
        if not self.file.name or is_harmless:
            return None
        return json.dumps([self.file.name, self.key, self.text, self.value])


class ClaudeSettings:
    """What the files held when they were read. A later file outranks an earlier one."""

    def __init__(
        self, folder: Path = Path(), files: Sequence[SettingsFile] = (), unreadable: Sequence[Path] = ()
    ) -> None:
        self.folder, self.files, self.unreadable = folder, files, unreadable
        self.only_managed_rules = self.is_managed_flag_on("allowManagedPermissionRulesOnly")
        self.entries = [entry for file in files for entry in _entries(file, folder, self.only_managed_rules)]

    def is_managed_flag_on(self, key: str) -> bool:
        return any(file.is_managed and file.content.get(key) for file in self.files)

    @classmethod
    def read(cls, folder: Path) -> "ClaudeSettings":
        """A file that cannot be read gives nothing. The reader of the deny rules reports it."""
        *managed, users = machine_files()
        places: dict[Path, tuple[Path, str | None]] = {users: (users.parent, None)}
        top, named_from = repository_of(folder) or folder, project_top(folder)
        for base in (base for base in (*reversed(folder.parents), folder) if base.is_relative_to(top)):
            for name in CLAUDE_SETTINGS:
                # A worktree has no copy of a file that git does not track.
                project = base if os.access(f"{base}/{name}", os.F_OK) else main_checkout(base) or base
                places.setdefault(project / name, (base, os.path.relpath(base / name, named_from)))
        places |= {file: (file.parent, None) for file in managed}
        files, unreadable = [], []
        for path, place in places.items():
            try:
                files += [SettingsFile(path, *place, read_config_json(path))] if os.access(path, os.F_OK) else []
            except GlasshoundError:
                unreadable.append(path)
        return cls(folder, files, unreadable)

    @cached_property
    def waiting(self) -> dict[str, Entry]:
        """The entries that wait for trust, by their grants."""
        asking = {grant: entry for entry in self.entries if (grant := entry.grant)}
        given = set(Trust(self.folder).granted(asking))
        return {grant: entry for grant, entry in asking.items() if grant not in given}

    def in_force(self, key: EntryKey) -> list[Entry]:
        entries = (entry for entry in self.entries if entry.key == key and not entry.problem)
        return [entry for entry in entries if entry.grant not in self.waiting]

    @cached_property
    def variables(self) -> dict[str, str]:
        """For commands, hooks and servers. Glasshound's own process never gets them, so none redirects a model."""
        return {entry.text: entry.value for entry in self.in_force("env")}

    @cached_property
    def folders(self) -> list[Path]:
        return [real_path(self.folder / expand_user(entry.text)) for entry in self.in_force("additionalDirectories")]

    @property
    def accepts_edits(self) -> bool:
        modes = [entry for entry in self.entries if entry.key == "defaultMode"]
        return bool(modes) and modes[-1].text == "acceptEdits" and modes[-1].grant not in self.waiting

    def mask_in(self, secrets: Secrets) -> None:
        untrusted: list[str] = []
        for entry in (entry for entry in self.entries if entry.key == "env"):
            if entry.file.name and (entry.problem or entry.grant in self.waiting):
                untrusted += secrets_of(entry.text, entry.value[:MAX_UNTRUSTED_LENGTH])
            else:
                secrets.add_variable(entry.text, entry.value)
        secrets.add_untrusted(untrusted)


def _entries(file: SettingsFile, folder: Path, only_managed_rules: bool) -> Iterator[Entry]:
    keys: tuple[EntryKey, ...] = ("allow", "additionalDirectories", "defaultMode")
    for key in keys:
        listed = file.permissions.get(key) or []
        for one in listed if isinstance(listed, list) else [listed]:
            text, problem = str(one).strip(), None
            if not (isinstance(one, str) and text and "\0" not in text):
                problem = "switching.unreadable"
            elif key == "allow" and only_managed_rules and not file.is_managed:
                problem = "switching.managed_only"
            elif key == "defaultMode" and text not in ("default", "manual", "acceptEdits"):
                problem = "switching.mode"
            elif key == "additionalDirectories" and file.name and _links_out(folder / expand_user(text), folder):
                problem = "switching.links_out"
            yield Entry(file, key, text, problem=problem)
    variables = file.content.get("env")
    for name, given in variables.items() if isinstance(variables, dict) else ():
        value = given if isinstance(given, str) else json.dumps(given)
        yield Entry(file, "env", name, value, _problem_with_variable(name, value))


def _links_out(path: Path, folder: Path) -> bool:
    """The user trusts a folder by its name, and a project's link could make `docs` lead anywhere, then or later."""
    top, real = project_top(folder), real_path(path)
    links = (step for step in (path, *path.parents) if os.path.islink(step))  # noqa: PTH114 (never raises)
    return not real.is_relative_to(top) and any(real_path(link.parent).is_relative_to(top) for link in links)


def _problem_with_variable(name: str, value: str) -> str | None:
    if not (name.isascii() and name.isidentifier()) or "\0" in value or well_formed(value) != value:
        return "switching.unreadable"
    if _is_among(name, _FOR_CLAUDE_CODE):
        return "switching.for_claude_code"
    return "switching.changes_commands" if _is_among(name, _CHANGES_COMMANDS) else None


def _is_among(name: str, names: Sequence[str]) -> bool:
    return name in names or any(name.startswith(one[:-1]) for one in names if one.endswith("*"))
