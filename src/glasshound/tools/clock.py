"""The `get_current_time` tool."""

import difflib
from datetime import datetime, tzinfo
from typing import Annotated

from glasshound.core.errors import GlasshoundError
from glasshound.tools.base import tool
from glasshound.tools.context import ToolContext


@tool("none")
def get_current_time(ctx: ToolContext, timezone: Annotated[str | None, "Omit for local time"] = None) -> str:
    """Get the current date and time."""
    wanted = (timezone or "").strip().lower().replace(" ", "_")
    zone = None if wanted in ("", "local") else _zone(wanted)
    now = datetime.now(zone).astimezone(zone)
    weekday = ctx.translate("tools.weekdays").split()[now.weekday()]
    return ctx.translate("tools.time", now=now, weekday=weekday, zone=zone or now.tzname(), offset=now.isoformat()[-6:])


def _zone(wanted: str) -> tzinfo:
    """Find a time zone by its name or its city."""
    import zoneinfo

    names = sorted(zoneinfo.available_timezones())
    # Etc/GMT+8 is eight hours behind UTC, which nobody who writes GMT+8 means.
    known = {name.rpartition("/")[2].lower(): name for name in names if not name.startswith("Etc/")}
    known |= {name.lower(): name for name in names}
    if wanted in known:
        return zoneinfo.ZoneInfo(known[wanted])
    near = difflib.get_close_matches(wanted[:100], known, n=1, cutoff=0.8)
    raise GlasshoundError("tools.no_zone", name=wanted[:100], near=known[near[0]] if near else "Asia/Taipei")
