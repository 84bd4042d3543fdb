"""Each terminal remembers the agent that was last chosen in it."""

import json
import os
import sys
from contextlib import suppress

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, read_config_json, update_config_text

MAX_TERMINALS = 100


def _this_terminal() -> str:
    """Later windows reuse a device's name, so add its creation time on Linux, and the shell's id elsewhere."""
    return f"{os.ttyname(0)}@{os.fstat(0).st_ctime_ns if sys.platform == 'linux' else os.getsid(0)}"


def remembered_agent() -> str | None:
    with suppress(GlasshoundError, OSError):  # only a convenience is lost
        agent = read_config_json(home() / "terminals.json").get(_this_terminal())
        return agent if isinstance(agent, str) else None
    return None


def remember_agent(name: str) -> None:
    file = home() / "terminals.json"

    def change(_: str) -> str:
        others = [entry for entry in read_config_json(file).items() if entry[0] != _this_terminal()]
        return json.dumps(dict([*others[1 - MAX_TERMINALS :], (_this_terminal(), name)]), indent=2) + "\n"

    with suppress(GlasshoundError, OSError):
        update_config_text(file, change)
