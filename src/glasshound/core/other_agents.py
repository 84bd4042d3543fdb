"""What the readers of other agents' set-ups share: where Claude Code keeps its own, and how each item is reported."""

import os
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from glasshound.core.files import expand_user
from glasshound.core.i18n import LocalizedMessage

ItemKind = Literal["rules", "skill", "command", "agent", "server", "permission", "hook", "setting"]
ItemState = Literal["used", "untrusted", "unused"]


class SetupItem(NamedTuple):
    """One thing that a set-up holds. Unless it is used just as its author meant, `reason` says what differs."""

    kind: ItemKind
    name: str
    file: Path
    state: ItemState = "used"
    reason: LocalizedMessage | None = None
    grant: str | None = None  # what trusting the project would give it; see `Trust.granted`


def claude_home() -> Path:
    return _absolute(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude", os.environ.get("HOME"))


@cache
def _absolute(folder: str, _home: str | None) -> Path:
    """Cached, since the hooks are looked for around every call."""
    return expand_user(folder).absolute()
