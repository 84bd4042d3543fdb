"""What the user has entered, in the terminal UI or the web UI. If the file is out of reach, prompts still work."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import groupby
from pathlib import Path

from glasshound.core.files import home
from glasshound.core.i18n import well_formed
from glasshound.ui.commands.slash import without_secrets

MAX_SAVED = 20_000  # characters; a longer entry is not written to the file


def as_entry(text: str, mask: Callable[[str], str]) -> str:
    return well_formed(mask(without_secrets(text)))


def save(entry: str) -> None:
    """Append an entry in prompt_toolkit's format, to a file that only its owner can read."""
    if not entry.strip() or len(entry) > MAX_SAVED:
        return
    lines = "".join(f"+{line}\n" for line in entry.split("\n"))
    with suppress(OSError):
        _file().touch(0o600)
        with _file().open("ab") as file:
            file.write(f"\n# {datetime.now()}\n{lines}".encode())


def load() -> list[str]:
    """Return the entries, the latest first."""
    with suppress(OSError):
        runs = groupby(_file().read_bytes().decode(errors="replace").split("\n"), lambda line: line.startswith("+"))
        return ["\n".join(line[1:] for line in lines) for is_entry, lines in runs if is_entry][::-1]
    return []


def _file() -> Path:
    return home() / "prompt_history"
