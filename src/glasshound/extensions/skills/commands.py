"""Find Markdown commands. Each is read as a skill that only the user can start."""

from pathlib import Path
from typing import NamedTuple

from glasshound.core.files import home, read_config_text, read_project_text, real_path
from glasshound.core.frontmatter import split_frontmatter
from glasshound.core.other_agents import claude_home
from glasshound.extensions.rule_files import markdown_files
from glasshound.extensions.skills.loader import Skill, first_line, project_folders

_PROJECT_FOLDERS = {
    ".glasshound/commands": ".md",
    ".claude/commands": ".md",
    ".github/prompts": ".prompt.md",
    ".agents/commands": ".md",
}


class CommandFile(NamedTuple):
    name: str
    path: Path
    project: Path | None  # that it must stay inside; None for the user's own

    @property
    def may_exec(self) -> bool:
        return not self.project and self.path.is_relative_to(home() / "commands")

    def read(self) -> Skill:
        text = read_project_text(self.path, self.project) if self.project else read_config_text(self.path)
        fields, body = split_frontmatter(text, self.path)
        return Skill(
            name=self.name,
            description=str(fields.get("description") or first_line(body)),
            body=body.strip(),
            origin=str(self.path),
            fields=fields,
            for_model=False,
            in_project=bool(self.project),
            is_command=True,
        )


def find_commands(folder: Path, other_agents: bool) -> list[CommandFile]:
    """If two share a name, the last wins."""
    folders = project_folders(folder) if other_agents else [folder]
    users = [*([claude_home() / "commands"] if other_agents else []), home() / "commands"]
    places: dict[Path, tuple[str, Path | None]] = dict.fromkeys(users, (".md", None))
    for parent in reversed(folders):
        for name, ending in _PROJECT_FOLDERS.items():
            places.setdefault(parent / name, (ending, real_path(folders[-1])))
    return [
        CommandFile(file.relative_to(place).as_posix()[: -len(ending)].lower(), file, project)
        for place, (ending, project) in places.items()
        for file in markdown_files(place, (ending,))
        if file.is_file()
    ]
