"""Slash commands that are not in the registry: those of plugins, and `/NAME` for a skill."""

import re
from dataclasses import dataclass

from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import CustomCommandResult
from glasshound.core.settings import Settings
from glasshound.engine.options import Handover
from glasshound.engine.session import Session
from glasshound.extensions.extensions import Extensions

_CALL = re.compile(r"/(\w[\w:./-]*)(?:\s+(.*))?", re.DOTALL)


@dataclass(frozen=True)
class CustomOutcome:
    prompt: str = ""  # for the model
    text: str = ""  # for the user
    failed: bool = False
    handover: Handover | None = None


def listing(session: Session) -> dict[str, str]:
    return listing_of(session.extensions, session.settings)


def listing_of(extensions: Extensions, settings: Settings) -> dict[str, str]:
    """Map each custom command's name to its description."""
    hooks, rows = extensions.hooks, dict[str, str]()
    for plugin, entries, _ in hooks.collect("custom_command_help"):
        with hooks.plugin_boundary(plugin, "custom_command_help"):
            pairs = [entries] if entries and isinstance(entries[0], str) else entries
            rows |= {str(name).lstrip("/"): str(about) for name, about in pairs}
    skills = extensions.skills(settings).for_user.values()
    return {skill.name: skill.description for skill in skills} | rows


async def run_if_named(session: Session, prompt: str) -> CustomOutcome | None:
    """Run the custom command that a headless prompt names, if there is one."""
    call = _CALL.fullmatch(prompt.strip())
    return await run(session, call[1], call[2] or "") if call else None


async def run(session: Session, name: str, argument: str) -> CustomOutcome | None:
    """Return None if no plugin or skill has a command of this name."""
    failed = False
    later_tiers_first = Hooks(session, session.extensions.hooks.plugins[::-1])
    async for result in later_tiers_first.each("custom_command", f"/{name} {argument}".strip(), name):
        failed = failed or result.failed
        if isinstance(result.value, CustomCommandResult):
            return CustomOutcome(prompt=str(result.value.content))
        if result.value not in (None, False):
            return CustomOutcome(text=result.value if isinstance(result.value, str) else "")
    prompt = session.extensions.skills(session.settings).prompt_for(name, argument)
    if prompt:
        return CustomOutcome(prompt)
    # A command that failed has been reported, and must not then go to the model as if it were a prompt.
    return CustomOutcome(failed=True) if failed and name in listing(session) else None
