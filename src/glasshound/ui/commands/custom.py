"""Commands that are not in the table: those of plugins, and `/NAME` for a skill."""

import re
from dataclasses import dataclass

from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import CustomCommandResult
from glasshound.core.settings import Settings
from glasshound.engine.session import Session
from glasshound.extensions.extensions import Extensions

_CALL = re.compile(r"/(\w[\w:./-]*)(?:\s+(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Handled:
    prompt: str = ""  # for the model
    text: str = ""  # for the user
    failed: bool = False


def listing(session: Session) -> dict[str, str]:
    return listing_of(session.extensions, session.settings)


def listing_of(extensions: Extensions, settings: Settings) -> dict[str, str]:
    """Each name, with its description."""
    hooks, rows = extensions.hooks, dict[str, str]()
    for plugin, entries, _ in hooks.collect("custom_command_help"):
        with hooks.plugin_boundary(plugin, "custom_command_help"):
            pairs = [entries] if entries and isinstance(entries[0], str) else entries
            rows |= {str(name).lstrip("/"): str(about) for name, about in pairs}
    skills = extensions.skills(settings).for_user.values()
    return {skill.name: skill.description for skill in skills} | rows


async def run_if_named(session: Session, prompt: str) -> Handled | None:
    """For a front end with no commands of its own, where any other text is a prompt."""
    call = _CALL.fullmatch(prompt.strip())
    return await run(session, call[1], call[2] or "") if call else None


async def run(session: Session, name: str, argument: str) -> Handled | None:
    """None if nothing has a command of this name."""
    failed = False
    later_tiers_first = Hooks(session, session.extensions.hooks.plugins[::-1])
    async for reply in later_tiers_first.each("custom_command", f"/{name} {argument}".strip(), name):
        failed = failed or reply.failed
        if isinstance(reply.value, CustomCommandResult):
            return Handled(prompt=str(reply.value.content))
        if reply.value not in (None, False):
            return Handled(text=reply.value if isinstance(reply.value, str) else "")
    prompt = session.extensions.skills(session.settings).prompt_for(name, argument)
    # A command that failed has been reported, and must not then go to the model as if it were a prompt.
    return Handled(prompt or "", failed=not prompt) if prompt or (failed and name in listing(session)) else None
