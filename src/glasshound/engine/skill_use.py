"""Puts a skill or a Markdown command to work in a turn: its rules, its commands and files, and its sub-agent.

What it runs or reads is an ordinary tool call, so it passes the hooks and the approval check, and is recorded.
"""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import HistoryEdit, Invoked, Notice, PromptChanged, ToolResult
from glasshound.core.messages import Json, PromptSection
from glasshound.core.settings import Settings
from glasshound.engine.open_models import OpenModels
from glasshound.engine.turn import Turn
from glasshound.extensions.agents.agent import size_named, sized_model
from glasshound.extensions.extensions import Extensions
from glasshound.extensions.skills.invocation import Invocation, grant_for, model_of, unsupported_fields, widening
from glasshound.extensions.skills.loader import Skill
from glasshound.journal.conversation import as_attached
from glasshound.tools.dialects.table import AGENT_TYPES, SHELL

MAX_FILES = 20
RunCall = Callable[[str, str, Json], Awaitable[ToolResult]]  # takes the skill's name, the tool's, and the arguments


def recorded(invocation: Invocation) -> Invoked:
    skill = invocation.skill
    kind = "command" if skill.is_command else "skill"
    deny = tuple(invocation.rules("disallowed-tools"))
    return Invoked(f"{kind}:{skill.name}", invocation.arguments, skill.origin, deny)


def chosen_model(skill: Skill, current: str, extensions: Extensions, models: OpenModels, settings: Settings) -> str:
    """Return the model that a skill asks for, or the current one if it cannot have that."""
    if not (named := model_of(skill)) or not _is_trusted(skill, extensions):
        return current
    if size := size_named(named):  # a Claude model is no reason to send the conversation to another provider
        if size in (model := sized_model(size, current)) or model != current:
            return model
    else:
        with suppress(GlasshoundError):
            models.open(named, settings)
            return named
    extensions.warn(Notice("skills.no_model", {"name": skill.name, "model": named, "current": current}))
    return current


async def expand_prompt(turn: Turn, invocation: Invocation, prompt: str, run: RunCall) -> str:
    """Return the prompt of a turn that the user started with a skill. `prompt` is as the plugins left it."""
    try:
        _apply_rules(turn, invocation, by_user=True)
        if (draft := invocation.prompt(turn.settings.lang)) not in prompt:
            return prompt
        text = await _instructions(turn, invocation, run)
        if invocation.skill.forks:
            text = await _in_sub_agent(turn, invocation.skill, text, run)
        else:
            text = invocation.prompt(turn.settings.lang, text)
    except GlasshoundError:
        turn.recorder.publish(HistoryEdit("prune", (turn.start.seq,)))
        raise
    if text != draft:
        turn.recorder.publish(PromptChanged(f"/{invocation.skill.name}", prompt := prompt.replace(draft, text, 1)))
    return prompt


async def activate(turn: Turn, skill: Skill, arguments: str, run: RunCall) -> tuple[str, bool]:
    """Serve `ToolHost.use_skill`."""
    invocation = _invocation(turn, skill, arguments)
    _apply_rules(turn, invocation, by_user=False)
    text = await _instructions(turn, invocation, run)
    # A sub-agent is already apart from the user's conversation, but may have more tools than the skill's own agent.
    if skill.forks and (not turn.parent or skill.field("agent")):
        return await _in_sub_agent(turn, skill, text, run), False
    if model := model_of(skill):
        turn.extensions.warn(Notice("skills.model_kept", {"name": skill.name, "model": model}))
    return text, True


def restore_restrictions(turn: Turn) -> None:
    """A fork goes on with a turn, and so with what its skills have forbidden."""
    conversation, policy = turn.recorder.conversation, turn.services.policy
    if invoked := turn.start.invoked:
        policy.restrict(invoked.deny, Path(invoked.file))
    names = {name for one in conversation.exchanges if one.turn == conversation.turn for name in one.carryover.skills}
    for skill in filter(None, map(turn.skills.found.get, names)):
        policy.restrict(_invocation(turn, skill, "").rules("disallowed-tools"), Path(skill.origin))


def _invocation(turn: Turn, skill: Skill, arguments: str) -> Invocation:
    return Invocation.of(skill, arguments, turn.folder, turn.root.recorder.session, turn.settings.lang)


def _is_trusted(skill: Skill, extensions: Extensions) -> bool:
    grant = grant_for(skill, extensions.trust.folder)
    return not grant or bool(extensions.trust.granted([grant]))


def _apply_rules(turn: Turn, invocation: Invocation, *, by_user: bool) -> None:
    """They last until the turn ends."""
    skill, policy, warn = invocation.skill, turn.services.policy, turn.extensions.warn
    policy.restrict(invocation.rules("disallowed-tools"), Path(skill.origin))
    if fields := unsupported_fields(skill):
        warn(Notice("skills.unsupported", {"name": skill.name, "fields": ", ".join(fields)}))
    if not _is_trusted(skill, turn.extensions):
        warn(Notice("skills.untrusted", {"name": skill.name, "fields": widening(skill)}))
    elif not (allowed := invocation.rules("allowed-tools")):
        return
    elif skill.field("hooks"):  # they may be what made the rules safe
        warn(Notice("skills.allowed_needs_hooks", {"name": skill.name}))
    elif by_user or skill.in_project:
        policy.allow(allowed)
    else:  # nobody has been shown the rules of a skill that was installed in the home
        warn(Notice("skills.allowed_needs_user", {"name": skill.name}))


async def _instructions(turn: Turn, invocation: Invocation, run: RunCall) -> str:
    name, outputs = invocation.skill.name, []
    for command in invocation.commands:
        result = await run(name, SHELL, {"command": command})
        if result.outcome != "ok":
            cause = result.observation[-1000:]
            raise GlasshoundError("skills.command_failed", name=name, command=command, cause=cause)
        outputs.append(result.observation.removesuffix(turn.translate("tools.exited", status=0)).strip("\n"))
    files = []
    for path in _existing(turn, invocation)[:MAX_FILES]:
        result = await run(name, "read_file", {"file_path": path})
        files.append(as_attached(PromptSection(path, result.observation)))
    return invocation.text(outputs) + "".join(files)


def _existing(turn: Turn, invocation: Invocation) -> list[str]:
    """Return the mentions that name a file, in the project or else beside the skill. The rest are just words."""
    found, own = [], invocation.skill.folder
    for name in invocation.files:
        paths = [os.path.expanduser(name), *([str(own / name)] if own else [])]  # noqa: PTH111 (never raises)
        found += [path for path in paths if os.path.isfile(turn.folder / path)][:1]  # noqa: PTH113 (never raises)
    return found


async def _in_sub_agent(turn: Turn, skill: Skill, text: str, run: RunCall) -> str:
    agent = str(skill.field("agent") or "coder").lower()
    if agent not in turn.extensions.agents():
        agent = AGENT_TYPES.get(agent, agent)
    arguments = {"agent_name": agent, "prompt": text}
    model = chosen_model(skill, turn.start.model, turn.extensions, turn.services.models, turn.settings)
    if model == turn.start.model:
        result = await run(skill.name, "invoke_agent", arguments)
    else:
        result = await run(skill.name, "invoke_agent_with_model", {**arguments, "model_name": model})
    if result.outcome != "ok":
        raise GlasshoundError("skills.sub_agent_failed", name=skill.name, agent=agent, cause=result.observation[-1000:])
    return turn.translate("skills.forked", name=skill.name, report=result.observation)
