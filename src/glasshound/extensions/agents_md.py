"""Standing instructions for agents, from the user's and the project's AGENTS.md files."""

from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import has_git, home, read_project_text, read_prose
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import PromptSection

# Folders of other people's code or of caches, whether or not an ignore rule says so.
VENDORED = ("node_modules", "bower_components", "site-packages", ".venv", "venv", ".tox", "__pycache__")
_NAMES = ("AGENTS.md", "AGENT.md", "agents.md", "agent.md", "Agents.md", "AGENTS.MD", "CLAUDE.md")


def load_agents_md(folder: Path) -> tuple[list[PromptSection], list[LocalizedMessage]]:
    """Also returns a warning for each file that was skipped."""
    root = next(filter(has_git, (folder, *folder.parents)), folder)
    folders = [place for place in reversed((folder, *folder.parents)) if place.is_relative_to(root)]
    user_file = find_agents_md(home())
    sections, warnings = [], []
    for file in dict.fromkeys([user_file, *(find_agents_md(place / ".glasshound", place) for place in folders)]):
        if file is None:
            continue
        try:
            if text := (read_prose(file) if file == user_file else read_project_text(file, root)).strip():
                sections.append(PromptSection(f"rules:{file}", text))
        except GlasshoundError as error:
            warnings.append(LocalizedMessage(error.code, error.data))
    return sections, warnings


def find_agents_md(*folders: Path) -> Path | None:
    return next((folder / name for folder in folders for name in _NAMES if (folder / name).is_file()), None)
