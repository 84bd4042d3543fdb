"""Parses output whose tags are control tokens, and tells a tag that opens a call from one that is only mentioned."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import ClassVar

import pyjson5
from msgspec.structs import replace

from glasshound.core.events import Channel, Parsed
from glasshound.core.i18n import LocalizedMessage, well_formed
from glasshound.core.messages import ToolCallRequest, ToolSpec

# Within calls these stand for the control tokens. They are lone surrogates, which no well-formed text holds.
OPEN, CLOSE, QUOTE = "\ud800", "\ud801", "\ud802"
_FENCE = re.compile(r"^[ \t]*+```", re.MULTILINE)
_MID_SENTENCE = re.compile(r"(?:\w |\()\Z")
# What continues a sentence: punctuation, a script without spaces, or a word with no arguments after it.
_PROSE = re.compile(
    r"""\s*+(?: [,.;)*!?/] | (?<=\s)\( | ["'][\s,.;:)] | [^\x00-\x7f\ud800-\udfff]
              | (?:[:=|-][ ]*+)?(?<=\s)(?!call\b)[A-Za-z]++(?:[,.;!?]|[ ]++[^\s{(\[:=]) )""",
    re.VERBOSE,
)
_MAY_BECOME_PROSE = re.compile(r"""\s*+(?:["':=|-][ ]*+)?(?:(?<=\s)[A-Za-z]++[ ]*+)?""")


def is_mention(before: str, after: str, closing: str, *, ended: bool) -> bool | None:
    """Tell from the text around a tag whether it is only mentioned, or return None if more text is needed.

    Anything that is not clearly prose or an example counts as a call, so that a garbled call is reported to the model.
    """
    if mark := _open_code(before):
        return _is_example(before, after, mark, closing, ended)
    mid_sentence = _MID_SENTENCE.search(before[-2:])
    if not mid_sentence and after.lstrip(" \t").startswith("\n"):
        return False
    if _PROSE.match(after):
        return True
    if not _MAY_BECOME_PROSE.fullmatch(after):
        return False
    return bool(mid_sentence) if ended else None


def _open_code(before: str) -> str:
    """If the text ends inside Markdown code, return the backticks that will close it."""
    if len(_FENCE.findall(before)) % 2:
        return "```"
    return "`" * (len(re.findall("`+", before.rpartition("\n")[2])) % 2)


def _is_example(before: str, after: str, mark: str, closing: str, ended: bool) -> bool | None:
    """An example is closed code with prose around it. Code that is the whole output is a wrapped call."""
    end_of_call = re.escape(closing) + ("" if ended else r"|\Z")
    head = re.match(r"[^{<`]*+", after)
    assert head
    arguments = re.compile(rf"[{{<].*?(?:{end_of_call})", re.DOTALL).match(after, head.end())  # they may hold the mark
    _, closed, rest = after[(arguments or head).end() :].partition(mark)
    if closed and (rest.strip("` \n") or before[: before.rfind(mark)].strip()):
        return True
    return False if ended else None


def with_calls(parsed: Parsed, calls: Iterable[ToolCallRequest], cut: bool, unreadable: LocalizedMessage) -> Parsed:
    """Add the calls, which are parsed as they are iterated, or an error if any is cut off or malformed."""
    with suppress(ValueError, RecursionError, pyjson5.Json5Exception):
        if not cut and (read := tuple(calls)):
            return replace(parsed, calls=read)
    return replace(parsed, errors=(LocalizedMessage("local.cut_call") if cut else unreadable,))


class TaggedParser(ABC):
    """The reply ends where the first call begins, since anything later was written without the call's result."""

    thinking_tags: ClassVar[tuple[str, str]]
    label: ClassVar[str] = ""  # text after the opening tag that is not part of the thinking
    thinks_midway: ClassVar[bool] = False  # whether a thought can follow part of the reply
    stand_ins: ClassVar[dict[str, str]]  # the stand-in for each control token of a call
    stops: ClassVar[tuple[str, ...]]
    untagged: ClassVar[str]  # how a call to {name} begins if the model forgets the tag
    unreadable: ClassVar[LocalizedMessage]

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self.tools = {tool.name: tool for tool in tools}
        self._openings = tuple(self.untagged.format(name=name) for name in self.tools)
        self._tags = {ord(stand_in): name for name, stand_in in self.stand_ins.items()}
        self._channel: Channel = "reply"
        self._thoughts: list[list[str]] = []
        self._reply: list[str] = []
        self._calls: list[str] = []
        self._start = ""  # enough of the reply to tell whether it is blank, or opens a call
        self._enough = max(map(len, self._openings), default=1)
        self._waiting = 0
        self._held: list[tuple[str, str]] = []  # an opening tag that may be only a mention, and the tokens after it

    @abstractmethod
    def read_calls(self, text: str) -> Iterator[ToolCallRequest]:
        """Raise ValueError if any call is incomplete or malformed."""

    def restore_tags(self, text: str) -> str:
        """Replace the stand-ins with their control tokens' text, for use inside a value."""
        return text.translate(self._tags)

    def feed(self, text: str, special: bool) -> list[Channel]:
        tag = text if special else ""
        return self._take(tag, "" if tag in self.stops else self.stand_ins.get(tag) or well_formed(text))

    def flush(self) -> list[Channel]:
        channels: list[Channel] = []
        while self._held:
            channels += self._resolve_held(ended=True)
        return channels + self._settle("tool_call" if self._calls else self._channel)

    def result(self, cut: bool) -> Parsed:
        self.flush()
        thoughts = ("".join([*thought, "\n"]).removeprefix(self.label).strip() for thought in self._thoughts)
        thinking = self.restore_tags("\n\n".join(filter(None, thoughts)))
        reply = self.restore_tags("".join(self._reply)).strip()
        if not self._calls:
            return Parsed(thinking=thinking, reply=reply, calls=())
        return with_calls(Parsed(thinking, reply, ()), self.read_calls("".join(self._calls)), cut, self.unreadable)

    def _take(self, tag: str, text: str) -> list[Channel]:
        if self._held or (text == OPEN and self.tools and self._channel == "reply"):
            self._held.append((tag, text))
            return self._resolve_held(ended=tag in self.stops)
        self._waiting += 1
        if self._channel == "tool_call":
            self._calls.append(text)
            return self._settle("tool_call")
        return self._think(tag, text) if self._channel == "thinking" else self._answer(tag, text)

    def _resolve_held(self, ended: bool) -> list[Channel]:
        """Once it is known whether the held tag opens a call, parse the tokens that were held with it."""
        after = "".join(text for _, text in self._held[1:])
        mention = is_mention("".join(self._reply), after, CLOSE, ended=ended)
        if mention is None:
            return []
        ((tag, _), *rest), self._held = self._held, []
        if mention:
            self._waiting += 1
            channels = self._answer(tag, OPEN)
        else:
            self._calls, self._channel = [OPEN], "tool_call"
            channels = [*self._settle("reply"), "tool_call"]
        for token in rest:
            channels += self._take(*token)
        return channels

    def _think(self, tag: str, text: str) -> list[Channel]:
        """Hold back a call inside the thinking. If the thinking is then closed, the model only considered it."""
        if tag == self.thinking_tags[1]:
            self._thoughts[-1] += self._calls
            self._calls, self._channel = [], "reply"
        elif self._calls or (text == OPEN and self.tools):
            self._calls.append(text)
            return []
        elif self._thoughts[-1] or tag != self.thinking_tags[0]:  # the model may repeat the prompt's tag
            self._thoughts[-1].append(text)
        return self._settle("thinking")

    def _answer(self, tag: str, text: str) -> list[Channel]:
        if tag in self.thinking_tags and (self.thinks_midway or not self._start):
            if tag == self.thinking_tags[0]:
                self._thoughts.append([])
                self._channel = "thinking"
            return [*self._settle("reply")[1:], "thinking"]
        self._reply.append(text)
        start = (self._start + text).lstrip()
        self._start = start[: self._enough]
        if start.startswith(self._openings):
            self._reply, self._calls, self._channel = [], [OPEN, start], "tool_call"
        elif start and any(opening.startswith(start) for opening in self._openings):
            return []
        return self._settle(self._channel)

    def _settle(self, channel: Channel) -> list[Channel]:
        count, self._waiting = self._waiting, 0
        return [channel] * count
