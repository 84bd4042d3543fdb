"""One use of a skill or a Markdown command: its text, and what its front matter asks of the turn."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from glasshound.core.frontmatter import items_of
from glasshound.core.i18n import Lang, translate
from glasshound.core.plugins.registry import CustomCommandResult
from glasshound.core.trust import Trust
from glasshound.extensions.skills.loader import Skill
from glasshound.extensions.skills.template import Embedded, SkillTemplate

BODY_CHARACTERS, LISTED_FILES = 50_000, 100
_UNSUPPORTED = ("hooks", "tools", "mode", "effort", "background")


@dataclass(frozen=True)
class Invocation:
    skill: Skill
    arguments: str
    parts: Sequence[str | Embedded]
    files: Sequence[str]  # that its text mentions
    variables: dict[str, str]

    @classmethod
    def of(cls, skill: Skill, arguments: str, folder: Path, session: str, lang: Lang) -> "Invocation":
        variables = {
            "CLAUDE_SKILL_DIR": str(skill.folder or Path(skill.origin).parent),
            "CLAUDE_PROJECT_DIR": str(folder),
            "CLAUDE_SESSION_ID": session,
        }
        body = skill.body if skill.is_command else skill.body[:BODY_CHARACTERS]
        names = items_of(skill.field("arguments"), spaces=True)
        template = SkillTemplate(body or skill.description, arguments := arguments.strip(), names, variables)
        notes = []
        if len(skill.body) > len(body):
            notes.append(translate("skills.body_cut", lang, limit=BODY_CHARACTERS, origin=skill.origin))
        if files := [str(file) for file in islice(skill.files(), LISTED_FILES + 1)]:
            more = [translate("skills.more_files", lang, folder=skill.folder)] if files[LISTED_FILES:] else []
            notes.append("\n".join([translate("skills.files", lang), *files[:LISTED_FILES], *more]))
        if not template.has_all_arguments:
            notes.append(translate("skills.context" if skill.is_command else "skills.request", lang, text=arguments))
        return cls(skill, arguments, [*template.parts, *(f"\n\n{note}" for note in notes)], template.files, variables)

    @property
    def commands(self) -> list[str]:
        return [part.command for part in self.parts if isinstance(part, Embedded)]

    @property
    def loaded_skill(self) -> str | None:
        """The name of the skill whose instructions its prompt holds, which then outlive compaction."""
        return None if self.skill.is_command or self.skill.forks else self.skill.name

    def text(self, outputs: Sequence[str] | None = None) -> str:
        """Return the instructions, with the commands' outputs in their place once they have run."""
        shown = iter([f"!`{command}`" for command in self.commands] if outputs is None else outputs)
        return "".join(next(shown) if isinstance(part, Embedded) else part for part in self.parts)

    def prompt(self, lang: Lang, text: str | None = None) -> str:
        """Return the prompt of a turn that the user starts with it."""
        heading = "" if self.skill.is_command else translate("skills.follow", lang, name=self.skill.name) + "\n\n"
        return heading + (self.text() if text is None else text)

    def rules(self, key: str) -> list[str]:
        rules = items_of(self.skill.field(key), spaces=True)
        for name, value in self.variables.items():
            rules = [rule.replace(f"${{{name}}}", value) for rule in rules]
        return rules


@dataclass(frozen=True)
class InvokedCommand(CustomCommandResult):
    invocation: Invocation


def model_of(skill: Skill) -> str:
    model = str(skill.field("model") or "").strip()
    return "" if model.lower() == "inherit" else model


def widening(skill: Skill) -> str:
    """Return the fields that only the user may put in force, as they are shown when asking."""
    fields = {"allowed-tools": ", ".join(items_of(skill.field("allowed-tools"), spaces=True)), "model": model_of(skill)}
    return "; ".join(f"{key}: {value}" for key, value in fields.items() if value)


def grant_for(skill: Skill, folder: Path) -> str | None:
    """Return what a project's skill needs from `Trust.granted`, if anything."""
    asked = widening(skill) if skill.in_project else ""
    return f"{os.path.relpath(skill.origin, Trust(folder).top)} {asked}" if asked else None


def unsupported_fields(skill: Skill) -> list[str]:
    fields = [key for key in _UNSUPPORTED if skill.field(key)]
    fields += ["agent"] if skill.field("agent") and not skill.forks else []
    return fields + (["shell"] if str(skill.field("shell") or "bash").lower() != "bash" else [])
