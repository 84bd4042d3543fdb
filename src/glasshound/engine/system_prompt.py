"""The system prompt, rebuilt at each turn. It has no clock time or random id, so providers can cache it."""

import sys
from collections.abc import Sequence
from pathlib import Path

from glasshound.core.events import Constraints, Instructions, Notice, PromptChanged
from glasshound.core.messages import PromptSection, ToolSpec
from glasshound.core.settings import Settings
from glasshound.engine.plugin_hooks.prompt import patch_prompts, plugin_sections
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.agents_md import Rulebook
from glasshound.extensions.extensions import Extensions
from glasshound.extensions.skills.library import Skills
from glasshound.extensions.skills.loader import normalize_skill_name
from glasshound.journal.recorder import Recorder

_THINKING = (
    "Extended thinking is on. Think a hard problem through before you act, and again when a result surprises you."
)
_AGENTS_CHARACTERS, _AGENT_CHARACTERS, _FEWEST_AGENT_CHARACTERS = 8000, 500, 100
_APPENDED = "flag:append-system-prompt"
_RUN_SOURCES = ("identity", "thinking", _APPENDED)  # the sections that only state the run's own folder and settings


async def assemble(
    agent: Agent,
    settings: Settings,
    extensions: Extensions,
    skills: Skills,
    rules: Rulebook,
    model: str,
    prompt: str = "",
) -> tuple[list[PromptSection], PromptChanged | None]:
    """Return the sections, and the change if a plugin's patch also rewrote the user's prompt."""
    system = [PromptSection(f"agent:{agent.name}", agent.prompt)]
    for note in agent.notes:
        extensions.warn(Notice(note.code, {**note.data, "where": agent.source}))
    if agent.bare:
        return system, None
    folder = extensions.trust.folder
    system += await plugin_sections(extensions.hooks)
    system += [PromptSection("identity", _identity(agent, folder)), *rules.sections]
    for warning in rules.warnings:
        extensions.warn(Notice(warning.code, warning.data))
    if settings.thinking not in (None, "off"):
        system.append(PromptSection("thinking", _THINKING))
    system += [*skills.summary(agent), *_agents_summary(extensions.delegates_of(agent))]
    for name in agent.skills:
        from glasshound.extensions.skills.invocation import Invocation

        if skill := skills.for_model.get(normalize_skill_name(name)):
            text = Invocation.of(skill, "", folder, session="", lang=settings.lang).text()  # its commands do not run
            system.append(PromptSection(f"skill:{skill.name}", text))
        else:
            extensions.warn(Notice("agents.no_skill", {"agent": agent.name, "name": name}))
    return await patch_prompts(extensions.hooks, system, model, prompt)


def _agents_summary(agents: Sequence[Agent]) -> list[PromptSection]:
    """The more agents there are, the less is said of each."""
    if not agents:
        return []
    room = min(_AGENTS_CHARACTERS // len(agents), _AGENT_CHARACTERS)
    lines = [f"- {agent.name}: {' '.join(agent.description.split())}" for agent in agents]
    if room < _FEWEST_AGENT_CHARACTERS:
        shown = [f"There are {len(agents)}. list_agents says what each is for."]
    else:
        shown = [line if len(line) <= room else f"{line[:room]}…" for line in lines]
    return [PromptSection("agents", "\n".join(["Sub-agents (call invoke_agent when one fits):", *shown]))]


def _identity(agent: Agent, folder: Path) -> str:
    if agent.is_lean:  # a small model that knows the folder writes it out in every call
        return f"The system is {sys.platform}. Give paths relative to the project."
    return f"Your agent name is {agent.name}. The project is {folder}, on {sys.platform}. Give paths relative to it."


def appended(constraints: Constraints) -> list[PromptSection]:
    return [PromptSection(_APPENDED, constraints.system_prompt)] if constraints.system_prompt.strip() else []


def as_recorded(recorder: Recorder, current: Sequence[PromptSection]) -> Sequence[PromptSection]:
    """Return a fork's system prompt: the one recorded at its step, but with the current `_RUN_SOURCES`."""
    if not (recorded := recorder.conversation.instructions.system):
        return current
    own = {section.source: section for section in current if section.source in _RUN_SOURCES}
    system = [own.pop(old.source, old) for old in recorded if old.source in own or old.source not in _RUN_SOURCES]
    masked = recorder.masked(Instructions(tuple(current), ())).system
    # Compared by text, because the same file has another source in a worktree.
    shared = {section.text for section in system} & {section.text for section in masked}
    if differing := [one.source for one in (*masked, *system) if one.source not in own and one.text not in shared]:
        recorder.publish(Notice("fork.kept_instructions", {"sources": ", ".join(dict.fromkeys(differing))}))
    return [*system, *own.values()]


def record_if_changed(
    recorder: Recorder, system: Sequence[PromptSection], tools: tuple[ToolSpec, ...], when: float | None = None
) -> None:
    before = recorder.conversation.instructions
    now = recorder.masked(Instructions(tuple(system), tools))
    if (now.system, now.tools) != (before.system, before.tools):
        old, new = _by_source(before), _by_source(now)
        changed = tuple(source for source in {**new, **old} if old.get(source) != new.get(source))
        recorder.publish(Instructions(now.system, now.tools, changed if old else ()), when)


def _by_source(instructions: Instructions) -> dict[str, list[object]]:
    parts: dict[str, list[object]] = {f"tool:{tool.name}": [tool] for tool in instructions.tools}
    for section in instructions.system:
        parts.setdefault(section.source, []).append(section.text)
    return parts
