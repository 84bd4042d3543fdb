"""Standing instructions for agents, from the user's and the project's AGENTS.md files."""

import os
from collections.abc import Iterable
from itertools import accumulate, takewhile
from pathlib import Path

from glasshound.core.checkouts import main_checkout
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import has_git, home, read_project_text, read_prose
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import PromptSection

# Folders of other people's code or of caches, whether or not an ignore rule says so.
VENDORED = ("node_modules", "bower_components", "site-packages", ".venv", "venv", ".tox", "__pycache__")
_NO_RULES = frozenset((*VENDORED, "vendor", "third_party", ".git"))
_NAMES = ("AGENTS.md", "AGENT.md", "agents.md", "agent.md", "Agents.md", "AGENTS.MD", "CLAUDE.md")


def load_agents_md(folder: Path) -> tuple[list[PromptSection], list[LocalizedMessage]]:
    """Also returns a warning for each file that was skipped."""
    root = next(filter(has_git, (folder, *folder.parents)), folder)
    folders = [place for place in reversed((folder, *folder.parents)) if place.is_relative_to(root)]
    tops = [root, *filter(None, [main_checkout(root)])]  # a worktree has no copy of a file that git does not track
    user_file = find_agents_md(home())
    files = {user_file: root} if user_file else {}
    for place in folders:
        for top in tops:
            if file := find_agents_md((same := top / place.relative_to(root)) / ".glasshound", same):
                files[file] = top
                break
    sections, warnings = [], []
    for file, top in files.items():
        try:
            if text := (read_prose(file) if file == user_file else read_project_text(file, top)).strip():
                sections.append(PromptSection(f"rules:{file}", text))
        except GlasshoundError as error:
            warnings.append(LocalizedMessage(error.code, error.data))
    return sections, warnings


def nested_agents_md(project: Path, places: Iterable[Path]) -> list[Path]:
    """Return the files of the folders on the way from the project, whose own is in the system prompt, to each place."""
    folders: dict[Path, None] = {}
    for place in places:
        names = place.relative_to(project).parts if place.is_relative_to(project) else ()
        way = accumulate(takewhile(lambda name: name not in _NO_RULES, names), Path.joinpath, initial=project)
        folders |= dict.fromkeys(way)
    folders.pop(project, None)
    inside = [folder for folder in folders if folder.name != ".glasshound" and os.path.isdir(folder)]  # noqa: PTH112 (never raises)
    return [file for folder in inside if (file := find_agents_md(folder / ".glasshound", folder))]


def is_ignored(folder: Path, project: Path) -> bool:
    """Whether git's ignore rules hide a folder of the project. A file of rules may itself be ignored, and count."""
    from glasshound.journal.snapshots.gitignore import rules_above

    rules, above = rules_above(project), project
    for name in folder.relative_to(project).parts:
        rules = rules.inside(bytes(above), has_git(above), has_list=True)
        if name != ".glasshound" and rules.ignores(bytes(above := above / name), is_folder=True):
            return True
    return False


def find_agents_md(*folders: Path) -> Path | None:
    paths = (f"{folder}/{name}" for folder in folders for name in _NAMES)
    return next(map(Path, filter(os.path.isfile, paths)), None)
