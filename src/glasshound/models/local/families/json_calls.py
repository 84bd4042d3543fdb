"""Parses tool calls written as JSON between `<tool_call>` tags that are plain text, and so span several tokens."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import pyjson5

from glasshound.core.events import Channel, Parsed
from glasshound.core.i18n import LocalizedMessage, well_formed
from glasshound.core.messages import ToolCallRequest, ToolSpec, new_call_id
from glasshound.models.local.families.tagged import is_mention, with_calls

OPEN, CLOSE = "<tool_call>", "</tool_call>"
BETWEEN_OBJECTS = re.compile(rf"\{{|{CLOSE}")
IN_OBJECT = re.compile(r"""[{}]|"(?>(?:\\.|[^"\\])*)"?|'(?>(?:\\.|[^'\\])*)'?""", re.DOTALL)


class JsonCallParser:
    """The reply ends where the first call begins, since anything later was written without the call's result."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._offered = bool(tools)
        # Output that begins with the JSON of an offered tool is a call, even without the tag.
        self._untagged = [f'{lead}{{"name":"{tool.name}"' for tool in tools for lead in ("", "[")]
        self._text = ""
        self._calls_at: int | None = None
        self._searched = 0  # no call begins before this offset
        self._waiting: deque[int] = deque()  # where each undecided token ends

    def feed(self, text: str, special: bool) -> list[Channel]:
        self._text += "" if special else text
        self._waiting.append(len(self._text))
        if self._calls_at is not None or not self._offered:
            return self.flush()
        compact = "".join(self._text.split()) if self._untagged else ""
        if compact.startswith(tuple(self._untagged)):
            self._calls_at = 0
        elif (undecided := self._find_call(ended=special)) is not None:
            return self._settle(undecided)
        elif self._calls_at is None:
            self._untagged = [opening for opening in self._untagged if opening.startswith(compact)]
            unsure = max(size for size in range(len(OPEN)) if self._text.endswith(OPEN[:size]))
            return [] if self._untagged else self._settle(len(self._text) - unsure)
        return self.flush()

    def flush(self) -> list[Channel]:
        if self._calls_at is None and self._offered:
            self._find_call(ended=True)
        return self._settle(len(self._text))

    def result(self, cut: bool) -> Parsed:
        self.flush()
        reply = self._text[: self._calls_at].strip()
        if self._calls_at is None:
            return Parsed(thinking="", reply=reply, calls=())
        calls = (json_call(json_value(source)) for source in _objects(self._text[self._calls_at :]))
        return with_calls(Parsed("", reply, ()), calls, cut, LocalizedMessage("local.unreadable_call"))

    def _find_call(self, ended: bool) -> int | None:
        """Record where the calls begin, if they do. Return the offset of a tag that may still be only a mention."""
        text = self._text
        while (offset := text.find(OPEN, self._searched)) >= 0:
            mention = is_mention(text[:offset], text[offset + len(OPEN) :], CLOSE, ended=ended)
            if mention is None:
                return offset
            if not mention:
                self._calls_at = offset
                return None
            self._searched = offset + len(OPEN)
        self._searched = max(self._searched, len(text) - len(OPEN))
        return None

    def _settle(self, until: int) -> list[Channel]:
        channels: list[Channel] = []
        while self._waiting and self._waiting[0] <= until:
            end = self._waiting.popleft()
            channels.append("reply" if self._calls_at is None or end <= self._calls_at else "tool_call")
        return channels


def _objects(text: str) -> Iterator[str]:
    """Yield each outermost `{…}` within the tags, ignoring brackets, commas and code fences around them."""
    offset = 0
    while offset >= 0 and (found := BETWEEN_OBJECTS.search(text, offset)):
        if found[0] == CLOSE:
            offset = text.find(OPEN, found.end())
        else:
            offset = _end_of_object(text, found.start())
            yield text[found.start() : offset]


def _end_of_object(text: str, start: int) -> int:
    depth = 0
    for found in IN_OBJECT.finditer(text, start):
        depth += (found[0] == "{") - (found[0] == "}")
        if depth == 0:
            return found.end()
    raise ValueError("an object is not closed")


def json_value(source: str) -> Any:
    try:
        value = json.loads(source, strict=False)  # allows a raw line break in a string
    except ValueError:
        value = pyjson5.decode(source)  # allows single quotes, bare keys and trailing commas
    return json.loads(well_formed(json.dumps(value, ensure_ascii=False, allow_nan=False)))


def json_call(value: Any) -> ToolCallRequest:
    match value:
        case {"function": dict(inner)}:
            return json_call(inner)
        case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given}:
            arguments = json_value(given) if isinstance(given, str) else given
        case {"name": str(name), **rest}:
            arguments = rest
        case _:
            raise ValueError("a call has no name")
    if arguments is not None and not isinstance(arguments, dict):
        raise ValueError("the arguments are no object")
    return ToolCallRequest(new_call_id(), name, arguments or {})
