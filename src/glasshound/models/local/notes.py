"""Explains a family's special tokens, files and settings to the user, from `families/KEY/notes.toml`.

A name there may hold `*`. A missing note is looked up in the family named by `like`, then in `families/notes.toml`.
"""

import tomllib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from glasshound.core.i18n import Lang

FAMILIES_FOLDER = Path(__file__).with_name("families")


def token_note(family_key: str, token_text: str, lang: Lang) -> str | None:
    return _note(family_key, "tokens", token_text, lang)


def file_note(family_key: str, file_name: str, drafter: bool, lang: Lang) -> str | None:
    name = PurePath(file_name).name.lower()
    return (drafter and _note(family_key, "drafter_files", name, lang)) or _note(family_key, "files", name, lang)


def help_for(family_key: str, topic: str, lang: Lang) -> str | None:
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
    yield _files()[FAMILIES_FOLDER.name]


@cache
def _files() -> dict[str | None, dict[str, Any]]:
    """Each notes file, by the name of its folder."""
    return {file.parent.name: tomllib.loads(file.read_text("utf-8")) for file in FAMILIES_FOLDER.rglob("notes.toml")}
