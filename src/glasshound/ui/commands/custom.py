"""Slash commands that are not in the registry: those of plugins, and `/NAME` for a skill.

`/command:NAME` and `/skill:NAME` reach one whose plain name is taken.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import CustomCommandResult
from glasshound.core.settings import Settings
from glasshound.engine.options import Handover
from glasshound.engine.session import Session
from glasshound.extensions.extensions import Extensions
from glasshound.extensions.skills.loader import normalize_skill_name

_CALL = re.compile(r"/(\w[\w:./-]*)(?:\s+(.*))?", re.DOTALL)


@dataclass(frozen=True)
class CustomOutcome:
    prompt: str = ""  # for the model
    text: str = ""  # for the user
    failed: bool = False
    handover: Handover | None = None


class Listed(NamedTuple):
    description: str
    hint: str = ""  # of its arguments
    kind: str = "command"


def listing(session: Session) -> dict[str, Listed]:
    return listing_of(session.extensions, session.settings)


def listing_of(extensions: Extensions, settings: Settings) -> dict[str, Listed]:
    hooks, rows = extensions.hooks, dict[str, Listed]()
    for plugin, entries, _ in hooks.collect("custom_command_help"):
        with hooks.plugin_boundary(plugin, "custom_command_help"):
            given = [entries] if entries and isinstance(entries[0], str) else entries
            rows |= {str(name).lstrip("/"): Listed(str(about), *map(str, hint[:1])) for name, about, *hint in given}
    return {
        f"skill:{name}" if name in rows else name: Listed(skill.description, skill.hint, "skill")
        for name, skill in extensions.skills(settings).for_user.items()
    } | rows


def kind_of_file(session: Session, name: str) -> str | None:
    """Return whether a Markdown command or a skill has this name, without asking the plugins for their commands."""
    from glasshound.extensions.skills.commands import find_commands

    if any(file.name == name for file in find_commands(session.folder, session.settings.other_agents)):
        return "command"
    return "skill" if name in session.extensions.skills(session.settings).for_user else None


def spelling(name: str, known: Collection[str]) -> str | None:
    """Return the name that runs what was typed. Claude Code's users type `/git/fix` as `/git:fix` or `/fix`."""
    by_lower, name = {one.lower(): one for one in known}, name.lower()
    if found := by_lower.get(name) or by_lower.get(name.replace(":", "/")):
        return found
    kind, _, rest = name.partition(":")
    if kind in ("command", "skill") and rest in by_lower:
        return f"{kind}:{by_lower[rest]}"
    nested = [one for lower, one in by_lower.items() if lower.endswith(f"/{name}")]
    return nested[0] if len(nested) == 1 else None


async def run_if_named(session: Session, prompt: str) -> CustomOutcome | None:
    """Run the custom command that a headless prompt names, if there is one."""
    if not (call := _CALL.fullmatch(prompt.strip())):
        return None
    name, argument = call[1], call[2] or ""
    if (outcome := await run(session, name, argument)) or name == "review":  # which is also built in
        return outcome
    other = spelling(name, listing(session))
    return await run(session, other, argument) if other and other != name else None


async def run(session: Session, name: str, argument: str) -> CustomOutcome | None:
    """Return None if no plugin or skill has a command of this name."""
    if name.startswith("skill:") and (outcome := _run_skill(session, name.removeprefix("skill:"), argument)):
        return outcome
    failed, name = False, name.removeprefix("command:")
    later_tiers_first = Hooks(session, session.extensions.hooks.plugins[::-1])
    async for result in later_tiers_first.each("custom_command", f"/{name} {argument}".strip(), name):
        failed = failed or result.failed
        if isinstance(result.value, CustomCommandResult):
            invocation = getattr(result.value, "invocation", None)  # a Markdown command has one
            return CustomOutcome(str(result.value.content), handover=invocation and Handover(invocation=invocation))
        if result.value not in (None, False):
            return CustomOutcome(text=result.value if isinstance(result.value, str) else "")
    if outcome := _run_skill(session, name, argument):
        return outcome
    # A command that failed has been reported, and must not then go to the model as if it were a prompt.
    return CustomOutcome(failed=True) if failed and name in listing(session) else None


def _run_skill(session: Session, name: str, argument: str) -> CustomOutcome | None:
    if not (skill := session.extensions.skills(session.settings).for_user.get(normalize_skill_name(name))):
        return None
    from glasshound.extensions.skills.invocation import Invocation

    invocation = Invocation.of(skill, argument, session.folder, session.id, session.settings.lang)
    return CustomOutcome(invocation.prompt(session.settings.lang), handover=Handover(invocation=invocation))
