"""Where Code Puppy keeps its files, and which of those folders have yet to be imported."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, read_config_text, real_path, update_config_text
from glasshound.core.i18n import LocalizedMessage, well_formed
from glasshound.core.other_agents import SetupItem
from glasshound.core.settings import Settings

FOLDER_NAME = ".code_puppy"
_XDG_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME")


def xdg_folder(variable: str) -> Path:
    base = os.environ.get(variable)
    return Path(base, "code_puppy").absolute() if base else Path.home() / FOLDER_NAME


def user_folders() -> list[Path]:
    return list(dict.fromkeys([Path.home() / FOLDER_NAME, *map(xdg_folder, _XDG_VARIABLES)]))


def project_folder(project: Path) -> Path | None:
    """A project's `.code_puppy`, unless that is the user's own, as it is for someone who works in `~`."""
    folder = project / FOLDER_NAME
    return folder if _exists(folder) and real_path(folder) not in map(real_path, user_folders()) else None


def find_unimported(project: Path, settings: Settings) -> list[SetupItem]:
    """Return an item for the user's set-up and one for the project's, if it exists and was never imported."""
    if not settings.other_agents:
        return []
    found = {
        "code_puppy.offer_user": next(filter(_exists, user_folders()), None),
        "code_puppy.offer_project": project_folder(project),
    }
    return [
        SetupItem("setting", folder.name, folder, "unused", LocalizedMessage(code, {}))
        for code, folder in found.items()
        if folder and _line(folder) not in _imported()
    ]


def mark_imported(folders: Iterable[Path]) -> None:
    if new := [line for line in map(_line, folders) if line not in _imported()]:
        update_config_text(_imported_file(), lambda text: "\n".join([*text.splitlines(), *new]) + "\n")


def _imported() -> list[str]:
    with suppress(GlasshoundError):  # at worst, the import is offered again
        return read_config_text(_imported_file()).splitlines()
    return []


def _imported_file() -> Path:
    return home() / "code_puppy_imported.txt"


def _line(folder: Path) -> str:
    return well_formed(str(real_path(folder)))


def _exists(folder: Path) -> bool:
    return os.path.isdir(folder)  # noqa: PTH112 (never raises)
