"""List what becomes of other agents' settings: Claude Code's entries and hooks, and what Glasshound does not read."""

import os
from collections.abc import Iterator
from pathlib import Path

from glasshound.core.claude_settings import ClaudeSettings, Entry, SettingsFile
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.other_agents import ItemKind, SetupItem, claude_home
from glasshound.core.secrets import is_provider_key, shown_value
from glasshound.core.settings import Settings
from glasshound.core.trust import Trust
from glasshound.extensions.plugins.built_in._hooks_file import read_hooks
from glasshound.permissions.claude_allow import parse_allow_rule

_READ = {
    *("permissions", "allowManagedPermissionRulesOnly", "env", "hooks", "disableAllHooks", "claudeMdExcludes"),
    *("enabledMcpjsonServers", "disabledMcpjsonServers", "enableAllProjectMcpServers"),
    *("allowedMcpServers", "deniedMcpServers", "allowManagedMcpServersOnly"),
}
_READ_PERMISSIONS = {"allow", "ask", "deny", "additionalDirectories", "defaultMode"}
# The reasons for keys that have a counterpart here. Any other key gets `switching.setting`.
_KEY_REASONS = {
    **dict.fromkeys(("enabledPlugins", "extraKnownMarketplaces"), "switching.plugins"),
    **dict.fromkeys(("model", "apiKeyHelper", "effortLevel", "alwaysThinkingEnabled"), "switching.model"),
    "sandbox": "switching.sandbox",
}
# Each reason, with the paths that it is given for. `~` is the user's folder, and `@` is Claude Code's.
_UNREAD = {
    "switching.plugins": ("@/plugins/installed_plugins.json", ".claude-plugin"),
    "switching.only_servers": (
        *(".codex/config.toml", "~/.codex/config.toml", "opencode.json", "opencode.jsonc"),
        *("~/.config/opencode/opencode.json", "~/.config/opencode/opencode.jsonc"),
    ),
    "switching.no_guard": (
        *(".codex/rules", "~/.codex/rules", ".codex/hooks.json", "~/.codex/hooks.json"),
        *(".cursor/hooks.json", "~/.cursor/hooks.json", ".cursor/cli.json", ".cursorignore", ".github/hooks"),
    ),
    "switching.unread": (
        *(".claude/output-styles", "@/output-styles", "@/keybindings.json"),
        *(".codex/agents", "~/.codex/agents", "~/.codex/prompts", ".opencode", ".pi", "~/.pi/agent"),
        *(".gemini/settings.json", "~/.gemini/settings.json", ".gemini/commands", ".cursor/commands", ".github/agents"),
    ),
}


def settings_items(folder: Path, settings: Settings) -> list[SetupItem]:
    if not settings.other_agents:
        return []
    claude = ClaudeSettings.read(folder)
    items = [_entry_item(entry, claude, settings) for entry in claude.entries]
    for file in claude.files:
        items += [*_key_items(file), *_hook_items(file, folder, settings)]
    for reason, names in _UNREAD.items():
        for name in names:
            path = claude_home() / name[2:] if name.startswith("@") else folder / Path(name).expanduser()
            if os.access(path, os.F_OK):
                shown = name.replace("@", "~/.claude")
                items.append(SetupItem("setting", shown, path, "unused", LocalizedMessage(reason)))
    return items


def _entry_item(entry: Entry, claude: ClaudeSettings, settings: Settings) -> SetupItem:
    kind: ItemKind = "setting" if entry.key == "env" else "permission"
    name = entry.text if entry.key == "allow" else f"{entry.key} {entry.text}"
    if entry.grant in claude.waiting:  # the user must see the value that they are to trust
        shown = f"{name}={shown_value(entry.text, entry.value)}" if entry.key == "env" else name
        return SetupItem(kind, shown, entry.file.path, "untrusted", grant=entry.grant)
    problem = entry.problem
    if entry.key == "allow" and not problem:
        try:
            parse_allow_rule(entry.text, claude.folder, entry.file.base)
        except GlasshoundError as error:
            problem = error.code
    elif (entry.key, entry.text) == ("defaultMode", "acceptEdits") and settings.mode != "accept_edits":
        problem = "switching.other_mode"
    if problem:
        return SetupItem(kind, name, entry.file.path, "unused", LocalizedMessage(problem))
    is_withheld = entry.key == "env" and is_provider_key(entry.text) and entry.text not in settings.pass_env
    return SetupItem(
        kind, name, entry.file.path, reason=LocalizedMessage("switching.provider_key") if is_withheld else None
    )


def _key_items(file: SettingsFile) -> Iterator[SetupItem]:
    for kind in ("deny", "ask"):
        rules = file.permissions.get(kind)
        for rule in rules if isinstance(rules, list) else ():
            yield SetupItem("permission", f"{kind} {rule}", file.path)
    unread = [key for key, value in file.content.items() if key not in _READ and value not in ({}, [])]
    for key in (*unread, *(f"permissions.{key}" for key in file.permissions if key not in _READ_PERMISSIONS)):
        if not key.startswith(("_", "//", "$")):  # a comment
            reason = LocalizedMessage(_KEY_REASONS.get(key, "switching.setting"))
            yield SetupItem("setting", key, file.path, "unused", reason)


def _hook_items(file: SettingsFile, folder: Path, settings: Settings) -> Iterator[SetupItem]:
    faults: list[GlasshoundError] = []
    hooks, trust = read_hooks(file.path, faults.append), Trust(folder)
    name = file.name and os.path.relpath(trust.top / file.name, folder)
    for event, hook in ((event, hook) for event, listed in hooks.items() for hook in listed):
        item = SetupItem("hook", f"{event}: {hook.command}", file.path)
        if "shell_hooks" in settings.disabled_plugins:
            yield item._replace(state="unused", reason=LocalizedMessage("switching.hooks_off"))
        elif file.name and file.name.startswith(".."):
            reason = LocalizedMessage("built_in.hooks_above", {"path": name, "folder": file.base})
            yield item._replace(state="unused", reason=reason)
        else:
            yield item if not name or trust.trusted(name) else item._replace(state="untrusted")
    for fault in faults:
        if names := fault.data.get("hooks"):
            yield SetupItem("hook", names, file.path, "unused", LocalizedMessage("switching.hook"))
        else:
            yield SetupItem("hook", fault.data["event"], file.path, "unused", LocalizedMessage(fault.code, fault.data))
