"""Lists of names for a model to read, which keep to a size in bytes and cannot forge the text around them."""

import json
import re
from collections.abc import Iterable
from itertools import accumulate, takewhile

from glasshound.core.i18n import Lang, translate

_PLAIN_NAME = re.compile(r"[\w./@+=,()\[\]-]+")


def quoted(name: str) -> str:
    """Names are data, so one that could pass for a line, a sentence or a tag is written as a JSON string."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable()).replace("<", "\\u003c")


def size_of(lines: Iterable[str]) -> int:
    return sum(len(line.encode()) + 1 for line in lines)


def within(lines: list[str], room: int) -> list[str]:
    """Return the first lines that fit."""
    sizes = accumulate(size_of([line]) for line in lines)
    return lines[: sum(1 for _ in takewhile(lambda size: size <= room, sizes))]


def listed(heading: str, entries: list[str], room: int, lang: Lang) -> list[str]:
    """Return the heading, given by its code, the entries that fit and a count of the rest. No entries give no lines."""
    shown = within(entries, room)
    rest = [translate("context.more", lang, count=len(entries) - len(shown))] if shown != entries else []
    return [translate(heading, lang), *shown, *rest] if entries else []
