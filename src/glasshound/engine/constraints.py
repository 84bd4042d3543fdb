"""A run's constraints: a mistake in them, and what becomes of them in a fork or a resumed session."""

import difflib
import shlex
from collections.abc import Iterable, Sequence

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Constraints, RunStart
from glasshound.core.settings import Settings
from glasshound.extensions.toolbox import is_mcp_tool_named
from glasshound.tools.base import Tool
from glasshound.tools.dialects.table import DIALECTS


def require_served(names: Iterable[str], served: Sequence[Tool], listing: Iterable[str]) -> None:
    """Raise for a name in `--tools` that no MCP server has. `listing` describes the other tools, for a hint."""
    for name in names:
        if not any(is_mcp_tool_named(tool, name) for tool in served):
            known = {line.partition(":")[0] for line in listing} | {tool.name for tool in served}
            known |= {tool.name for tool in DIALECTS["claude-code"] if tool.is_equal}
            near = difflib.get_close_matches(name[:100], known, n=5, cutoff=0)
            raise GlasshoundError("cli.unknown_tool", name=name[:100], near=", ".join(near))


def inherited_constraints(start: RunStart, given: Constraints) -> Constraints:
    """A fork keeps its turn's constraints. New deny rules are added to them, and anything else given replaces them."""
    old = start.constraints or Constraints()
    return Constraints(
        tools=old.tools if given.tools is None else given.tools,
        deny=tuple(dict.fromkeys((*old.deny, *given.deny))),
        system_prompt=given.system_prompt or old.system_prompt,
        output_schema=old.output_schema if given.output_schema is None else given.output_schema,
    )


def lifted_limits(last: RunStart, now: Constraints, settings: Settings) -> str:
    """Return the flags that limited the session's last turn, and would not limit its next."""
    old = last.constraints or Constraints()
    words = [word for rule in old.deny if rule not in now.deny for word in ("--deny", rule)]
    if old.tools is not None and now.tools is None:
        words += ["--tools", ",".join(old.tools)]
    if last.sandbox and not settings.sandbox:
        words.append("--sandbox")
    return shlex.join(words)
