"""Standing instructions that people write for agents: AGENTS.md, the user's and then the project's."""

from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import has_git, home, read_project_text, read_prose
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import PromptSection

_NAMES = ("AGENTS.md", "AGENT.md", "agents.md", "agent.md", "Agents.md", "AGENTS.MD", "CLAUDE.md")


def load_agents_md(folder: Path) -> tuple[list[PromptSection], list[LocalizedMessage]]:
    """The rules in the order that the model reads them, and a warning for each file that was passed over."""
    root = next(filter(has_git, (folder, *folder.parents)), folder)
    downward = [place for place in reversed((folder, *folder.parents)) if place.is_relative_to(root)]
    own = find_agents_md(home())
    pieces, warnings = [], []
    for file in dict.fromkeys([own, *(find_agents_md(place / ".glasshound", place) for place in downward)]):
        if file is None:
            continue
        try:
            if text := (read_prose(file) if file == own else read_project_text(file, root)).strip():
                pieces.append(PromptSection(f"rules:{file}", text))
        except GlasshoundError as error:
            warnings.append(LocalizedMessage(error.code, error.data))
    return pieces, warnings


def find_agents_md(*folders: Path) -> Path | None:
    return next((folder / name for folder in folders for name in _NAMES if (folder / name).is_file()), None)
