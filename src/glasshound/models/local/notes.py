"""What a family's special tokens, files and switches mean, from `families/notes/KEY.toml`.

A name there may hold `*`. What a file lacks is looked for in the family that it is `like`, then in `common.toml`.
"""

import tomllib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from glasshound.core.i18n import Lang

NOTES = Path(__file__).with_name("families") / "notes"


def token_note(family_key: str, token_text: str, lang: Lang) -> str | None:
    return _note(family_key, "tokens", token_text, lang)


def file_note(family_key: str, file_name: str, drafter: bool, lang: Lang) -> str | None:
    name = PurePath(file_name).name.lower()
    return (drafter and _note(family_key, "drafter_files", name, lang)) or _note(family_key, "files", name, lang)


def help_for(family_key: str, topic: str, lang: Lang) -> str | None:
    """`common.toml` has every topic."""
    return _note(family_key, "help", topic, lang)


def _note(family_key: str, table: str, name: str, lang: Lang) -> str | None:
    for notes in _lineage(family_key):
        for pattern, note in notes.get(table, {}).items():
            if fnmatchcase(name, pattern):
                return str(note[lang[:2]])
    return None


def _lineage(key: str | None) -> Iterator[dict[str, Any]]:
    while key in _files():
        yield (notes := _files()[key])
        key = notes.get("like")
    yield _files()["common"]


@cache
def _files() -> dict[str | None, dict[str, Any]]:
    return {file.stem: tomllib.loads(file.read_text("utf-8")) for file in NOTES.glob("*.toml")}
