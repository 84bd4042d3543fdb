"""Delta encoding: each request is stored as its difference from the previous one, so the journal grows linearly.

In a packed request, `kept[field]` lays out a list: a pair is a slice of the field in the request before, and a number
takes that many items from `body[field]`. An empty layout means that the whole field is as before.
"""

import operator
import os
from itertools import compress, count
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from glasshound.core.events import Context, Event, Request
from glasshound.core.messages import Json

E = TypeVar("E", bound=Event)
Layout = list[int | tuple[int, int]]


class DeltaCodec:
    """Encodes and decodes one session's requests and contexts, which must be given in order."""

    def __init__(self) -> None:
        self._body: Json = {}
        self._text = ""

    def pack(self, event: Event) -> Event:
        if isinstance(event, Context):
            kept = len(os.path.commonprefix([self._text, event.text]))  # noqa: RUF071 (text, not paths)
            return replace(event, text=event.text[kept:], kept=kept)
        if not isinstance(event, Request):
            return event
        body, layouts = dict(event.body), dict[str, Layout]()
        for field, value in event.body.items():
            before = self._body.get(field)
            if isinstance(value, list) and isinstance(before, list) and value:
                layouts[field], body[field] = _lay_out(value, before)
            elif value == before and len(msgspec.json.encode(value)) > 200:
                layouts[field], body[field] = [], None
        return replace(event, body=body, kept=layouts)

    def unpack(self, event: E) -> E:
        """Return the expanded event, which becomes the base for the next delta."""
        if isinstance(event, Context):
            self._text = self._text[: event.kept] + event.text
            return replace(event, text=self._text)
        if not isinstance(event, Request):
            return event
        rebuilt = {
            field: _rebuild(layout, event.body[field], self._body[field]) for field, layout in event.kept.items()
        }
        self._body = {**event.body, **rebuilt}
        return replace(event, body=self._body, kept={})


def _lay_out(items: list[Any], before: list[Any]) -> tuple[Layout, list[Any]]:
    if before and items[: len(before)] == before:
        new = items[len(before) :]
        return [(0, len(before)), len(new)], new
    shared = next(compress(count(), map(operator.ne, items, before)), 0)
    places = {msgspec.json.encode(item): n for n, item in enumerate(before[shared:], shared)}
    layout: Layout = [(0, shared)]
    new = []
    for item in items[shared:]:
        last, place = layout[-1], places.get(msgspec.json.encode(item))
        if isinstance(last, tuple) and before[last[1] : last[1] + 1] == [item]:
            layout[-1] = (last[0], last[1] + 1)
        elif place is not None:
            layout.append((place, place + 1))
        else:
            new.append(item)
            layout[-1:] = [last + 1] if isinstance(last, int) else [last, 1]
    return layout, new


def _rebuild(layout: Layout, new: Any, before: Any) -> Any:
    if not layout:
        return before
    items, taken = [], 0
    for part in layout:
        if isinstance(part, int):
            items += new[taken : taken + part]
            taken += part
        else:
            items += before[part[0] : part[1]]
    return items
