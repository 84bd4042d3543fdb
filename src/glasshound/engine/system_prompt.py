"""The system prompt, rebuilt at each turn. It holds no clock time or random id, so each request extends the last."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, HistoryEdit, Instructions, Notice, PluginAction, PromptChanged, RunStart
from glasshound.core.messages import PromptSection, ToolSpec
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.settings import Settings
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.agents_md import load_agents_md
from glasshound.extensions.extensions import Extensions
from glasshound.extensions.skills.library import Skills
from glasshound.journal.recorder import Recorder

_THINKING = (
    "Extended thinking is on. Think a hard problem through before you act, and again when a result surprises you."
)
_OF_THE_RUN = ("identity", "thinking")


@dataclass
class SystemPrompt:
    system: list[PromptSection]
    changed: PromptChanged | None = None  # where a plugin's patch rewrote the user's prompt too


async def submitted(start: RunStart, hooks: Hooks, publish: Callable[[Event], object]) -> str:
    """The user's prompt as plugins leave it."""
    asked = start.prompt
    for plugin in hooks.plugins:
        for _, value, _ in await hooks.only(plugin).fire("user_prompt_submit", asked, start.session):
            if isinstance(value, dict) and value.get("blocked"):
                reason = str(value.get("reason") or "")
                publish(PluginAction(plugin.name, "user_prompt_submit", "blocked", text=reason))
                publish(HistoryEdit("prune", (start.seq,)))
                raise GlasshoundError("plugins.prompt_blocked", plugin=plugin.name, reason=reason)
            if isinstance(value, str) and value.strip() and value != asked:
                publish(PromptChanged(plugin.name, asked := value))
    return asked


async def assemble(
    agent: Agent, settings: Settings, extensions: Extensions, skills: Skills, model: str, asked: str = ""
) -> SystemPrompt:
    system = [PromptSection(f"agent:{agent.name}", agent.prompt)]
    if agent.bare:
        return SystemPrompt(system)
    folder = extensions.trust.folder
    fragments = await extensions.hooks.fire("load_prompt")
    system += [PromptSection(f"plugin:{plugin.name}", text.strip()) for plugin, text, _ in fragments if text.strip()]
    identity = (
        f"Your agent name is {agent.name}. The project is {folder}, on {sys.platform}. Give paths relative to it."
    )
    rules, warnings = load_agents_md(folder)
    system += [PromptSection("identity", identity), *rules]
    for warning in warnings:
        extensions.warn(Notice(warning.code, warning.data))
    if settings.thinking not in (None, "off"):
        system.append(PromptSection("thinking", _THINKING))
    if "activate_skill" in agent.tools:
        system += skills.summary()
    return await _patched(SystemPrompt(system), extensions.hooks, model, asked)


async def _patched(prompt: SystemPrompt, hooks: Hooks, model: str, asked: str) -> SystemPrompt:
    """Each plugin patches what the one before left, until one says that it has handled the model."""
    for phase, more in (("prepare_model_prompt", (True,)), ("get_model_system_prompt", ())):
        for plugin in hooks.plugins:
            whole = "\n\n".join(piece.text for piece in prompt.system)
            for _, patch, _ in await hooks.only(plugin).fire(phase, model, whole, asked, *more):
                if isinstance(text := patch.get("instructions", patch.get("system_prompt")), str) and text != whole:
                    prompt.system = _amended(prompt.system, whole, PromptSection(f"plugin:{plugin.name}", text))
                if isinstance(text := patch.get("user_prompt"), str) and text.strip() and text != asked:
                    prompt.changed, asked = PromptChanged(plugin.name, text), text
                if patch.get("handled"):
                    return prompt
    return prompt


def _amended(system: list[PromptSection], whole: str, patch: PromptSection) -> list[PromptSection]:
    """Where a patch only adds text, the other pieces keep their sources."""
    before, found, after = patch.text.partition(whole or "\0")
    pieces = (
        [PromptSection(patch.source, before.strip()), *system, PromptSection(patch.source, after.strip())]
        if found
        else [patch]
    )
    return [piece for piece in pieces if piece.text]


def as_recorded(recorder: Recorder, today: Sequence[PromptSection]) -> Sequence[PromptSection]:
    """A fork reads what its step read, but for the pieces that only state its own folder and settings."""
    recorded = recorder.conversation.instructions.system
    own = {piece.source: piece for piece in today if piece.source in _OF_THE_RUN}
    kept = [piece for piece in recorded if piece.source in own or piece.source not in _OF_THE_RUN]
    system = [own.pop(piece.source, piece) for piece in kept]
    now = recorder.masked(Instructions(tuple(today), ())).system
    # By text, as a file in a worktree is the same file under another source.
    then_texts, now_texts = {piece.text for piece in system}, {piece.text for piece in now}
    differing = [p.source for p in (*now, *system) if p.source not in own and p.text not in then_texts & now_texts]
    if recorded and differing:
        recorder.publish(Notice("fork.kept_instructions", {"sources": ", ".join(dict.fromkeys(differing))}))
    return [*system, *own.values()] if recorded else today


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
    for piece in instructions.system:
        parts.setdefault(piece.source, []).append(piece.text)
    return parts
