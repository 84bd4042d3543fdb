"""What becomes of a turn's constraints when it is forked, or when its session is resumed."""

import shlex

from glasshound.core.events import Constraints, RunStart
from glasshound.core.settings import Settings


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
