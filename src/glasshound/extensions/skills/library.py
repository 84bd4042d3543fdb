"""The skills of one turn. A model sees only a name and a description until it asks for more."""

import difflib
from bisect import bisect_right
from pathlib import Path
from typing import Any

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, may_be_within, real_path
from glasshound.core.i18n import translate
from glasshound.core.messages import PromptSection
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import Notify
from glasshound.core.settings import Settings
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.skills.loader import (
    BUILT_IN,
    MAX_DESCRIPTION,
    MAX_NAME,
    PACKAGE,
    Skill,
    find_skills,
    normalize_skill_name,
)
from glasshound.tools.base import Observation, Tool
from glasshound.tools.context import ToolContext

SUMMARY_CHARACTERS, LISTING_CHARACTERS = 8000, 16_000
SHORTEST_DESCRIPTION = 40  # characters; fewer say no more than the name
_HEADING = "Skills (call activate_skill when one fits):"


class Skills:
    def __init__(self, folder: Path, settings: Settings, hooks: Hooks, warn: Notify) -> None:
        self._lang, self._in_system_prompt = settings.lang, settings.frontmatter_in_system_prompt
        self.found = find_skills(folder, settings, hooks, warn) if settings.skills_enabled else {}
        disabled = set(map(normalize_skill_name, settings.disabled_skills))
        self.enabled = {name: skill for name, skill in self.found.items() if name not in disabled}
        self.for_model = {name: skill for name, skill in self.enabled.items() if skill.for_model}
        self.for_user = {name: skill for name, skill in self.enabled.items() if skill.for_user}
        self.active: set[str] = set()  # the model may load these again, even one that only the user can start
        # The model may read these folders, so none may contain the home, which holds keys.
        # The built-in skill is about the package's source, so that counts as its folder.
        real_home = real_path(home())
        folders = [f for skill in self.enabled.values() if (f := skill.folder) and not may_be_within(real_home, f)]
        self.folders = [PACKAGE if folder.is_relative_to(BUILT_IN) else folder for folder in folders]
        functions = (self.activate_skill, self.list_or_search_skills) if settings.skills_enabled else ()
        self.tools = {function.__name__: Tool(function, "none") for function in functions}

    def summary(self, agent: Agent) -> list[PromptSection]:
        if not (self._in_system_prompt and (skills := self._told_to(agent))):
            return []
        sections, length = [PromptSection("skills", _HEADING)], _fitting_length(skills, SUMMARY_CHARACTERS)
        if length >= SHORTEST_DESCRIPTION:
            sections += [PromptSection(f"skill:{skill.name}", _line(skill, length)) for skill in skills]
        else:
            shown = _within([skill.name for skill in skills], SUMMARY_CHARACTERS)
            more = [f"and {len(skills) - len(shown)} more"] if len(shown) < len(skills) else []
            sections.append(PromptSection("skills", ", ".join([*shown, *more])))
        if length < MAX_DESCRIPTION:
            sections.append(PromptSection("skills", "list_or_search_skills searches their whole descriptions."))
        return sections

    def tools_for_prompt(self, agent: Agent) -> list[str]:
        """Return the tools that the model needs at once to use the skills that it is told of, or has to search for."""
        if not (skills := self._told_to(agent)):
            return []
        all_shown = self._in_system_prompt and _fitting_length(skills, SUMMARY_CHARACTERS) == MAX_DESCRIPTION
        return ["activate_skill"] if all_shown else ["activate_skill", "list_or_search_skills"]

    def _told_to(self, agent: Agent) -> list[Skill]:
        """Where the skill tools are unlisted to save room, only the user's own skills bring them back."""
        if "activate_skill" in (*agent.tools, *agent.on_demand_tools):
            return list(self.for_model.values())
        own = [
            skill for skill in self.for_model.values() if not (skill.folder and skill.folder.is_relative_to(BUILT_IN))
        ]
        return own if "activate_skill" in agent.unlisted_tools else []

    async def activate_skill(self, ctx: ToolContext, skill_name: str = "", arguments: str = "") -> Observation:
        """Load a skill's instructions, before you start a task that its description fits."""
        name = self.named(skill_name).name
        assert ctx.host, "skills exist only within a turn"
        text, is_instructions = await ctx.host.use_skill(name, arguments)
        return Observation(text, skill=name if is_instructions else None)

    def named(self, skill_name: str) -> Skill:
        """Return a skill that the model may use, or raise to say why there is none."""
        name = normalize_skill_name(skill_name).removeprefix("/")[: MAX_NAME + 1]
        if (skill := self.enabled.get(name)) and (skill.for_model or skill.name in self.active):
            return skill
        if name in self.enabled:
            raise GlasshoundError("skills.is_the_users", name=name)
        if name in self.found:
            raise GlasshoundError("skills.is_disabled", name=name)
        near = difflib.get_close_matches(name, self.for_model, n=5, cutoff=0)
        raise GlasshoundError("skills.no_such_for_model", name=name, near=", ".join(near) or "-")

    def list_or_search_skills(self, ctx: ToolContext, query: str | None = None) -> str:
        """Find skills by keyword."""
        words = set((query or "").casefold().replace(",", " ").split()[:50])
        scored = [(_score(skill, words), skill) for skill in self.for_model.values()]
        matches = [skill for score, skill in sorted(scored, key=lambda pair: -pair[0]) if score or not words]
        length = MAX_DESCRIPTION if words else max(_fitting_length(matches, LISTING_CHARACTERS), SHORTEST_DESCRIPTION)
        lines = _within([_line(skill, length) for skill in matches], LISTING_CHARACTERS)
        if more := len(matches) - len(lines):
            lines.append(self._translate("skills.more_matches", count=more))
        return "\n".join(lines) or self._translate("skills.no_match", count=len(self.for_model))

    def _translate(self, code: str, /, **data: Any) -> str:
        return translate(code, self._lang, **data)


def _line(skill: Skill, length: int) -> str:
    about = skill.description if len(skill.description) <= length else skill.description[: length - 1] + "…"
    return f"- {skill.name}: {about}"


def _fitting_length(skills: list[Skill], budget: int) -> int:
    """Return how long a description may be if every skill is to have its line. Only the longest are cut."""

    def size(length: int) -> int:
        return sum(len(skill.name) + min(len(skill.description), length) + len("- : \n\n") for skill in skills)

    return bisect_right(range(1, MAX_DESCRIPTION + 1), budget, key=size)


def _within(lines: list[str], budget: int) -> list[str]:
    return [line for line in lines if (budget := budget - len(line) - 2) >= 0]


def _score(skill: Skill, words: set[str]) -> int:
    about = " ".join([skill.description, *skill.tags]).casefold()
    return sum(2 * (each in skill.name) + (each in about) for each in words)
