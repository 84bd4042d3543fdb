"""Where Claude Code keeps its settings. They are read in place, for their deny and ask rules and their hooks."""

import os
import sys
from functools import cache
from pathlib import Path

from glasshound.core.files import expand_user

PROJECT_FILES = (".claude/settings.json", ".claude/settings.local.json")
_MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")


def machine_files() -> list[Path]:
    """Return the administrator's and the user's settings files, which need no trust. They may not exist."""
    return _machine_files(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude", os.environ.get("HOME"))


@cache
def _machine_files(folder: str, _home: str | None) -> list[Path]:
    managed = [_MANAGED / "managed-settings.json", *sorted(_MANAGED.glob("managed-settings.d/*.json"))]
    return [*managed, expand_user(folder).absolute() / "settings.json"]
