"""Notes that the agent keeps from session to session, in Markdown files that the user can read and edit."""

import hashlib
import os
from pathlib import Path

from glasshound.callbacks import register_callback
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_text, update_config_text
from glasshound.plugins import home_folder, project_folder, tool

from ._shared import t

MAX_CHARACTERS = 8000  # for each file, since all of it is in every request


def _files() -> tuple[Path, Path]:
    """The global file, then this project's."""
    project, folder = project_folder(), home_folder() / "memory"
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:8]
    return folder / "everywhere.md", folder / f"{project.name[:40]}-{digest}.md"


def _add(note: str, everywhere: bool) -> tuple[Path, str]:
    file, line = _files()[0 if everywhere else 1], f"- {' '.join(note.split())}"

    def change(text: str) -> str:
        if line in text.splitlines():
            return text
        if len(text) + len(line) >= MAX_CHARACTERS:
            raise GlasshoundError("built_in.memory_full", limit=MAX_CHARACTERS)
        return text + ("\n" if text[-1:] not in ("", "\n") else "") + f"{line}\n"

    update_config_text(file, change)
    return file, line


def _find_note(words: str) -> tuple[Path, str]:
    lines = [(file, line) for file in _files() for line in read_config_text(file).splitlines()]
    found = [(file, line) for file, line in lines if words.casefold() in line.casefold()]
    if len(found) != 1:
        raise GlasshoundError("built_in.not_one_note", count=len(found), words=words)
    return found[0]


def _remove(file: Path, line: str) -> None:
    update_config_text(file, lambda text: "".join(f"{other}\n" for other in text.splitlines() if other != line))


@tool
def remember(note: str = "", forget: str = "", everywhere: bool = False) -> str:
    """Keep a fact for later sessions, or forget the note that holds some words."""
    if not (note.strip() or forget.strip()):
        raise GlasshoundError("built_in.no_note")
    outdated = _find_note(forget.strip()) if forget.strip() else None
    added = _add(note, everywhere) if note.strip() else None  # first, so that a full memory loses nothing
    if outdated and outdated != added:
        _remove(*outdated)
    return t("built_in.memory_saved")


def _prompt_section() -> str | None:
    notes = "\n".join(read_config_text(file).strip()[:MAX_CHARACTERS] for file in _files()).strip()
    return f"Your notes from earlier sessions:\n{notes}" if notes else None


def _command(command: str, name: str) -> str | None:
    if name != "memory":
        return None
    match command.split(maxsplit=2)[1:]:
        case ["add", note]:
            _add(note, everywhere=False)
        case ["forget", words]:
            _remove(*_find_note(words))
        case [_, *_]:
            return t("commands.usage", usage="/memory [add TEXT | forget WORDS]")
    return "\n\n".join(f"{file}\n{read_config_text(file).strip() or t('built_in.no_notes')}" for file in _files())


register_callback("load_prompt", _prompt_section)
register_callback("custom_command", _command)
register_callback("custom_command_help", lambda: [("memory", t("built_in.memory_help"))])
