"""Reads Gemma 4's calls: `call:name{key:<|"|>text<|"|>,list:[1,true]}`, or the JSON and Python that they drift into."""

import re
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import pyjson5

from glasshound.core.messages import Call, new_call_id
from glasshound.core.words import Phrase
from glasshound.models.local.families.json_calls import json_value
from glasshound.models.local.families.tagged import CLOSE, OPEN, QUOTE, TaggedParser

SIGNS = OPEN + CLOSE + QUOTE
HEAD = re.compile(r"\s*+(?:call)?\s*+:\s*+([\w.:-]++)|\s*+([\w.-]++)")
STRING = re.compile(rf"\s*+{QUOTE}([^{QUOTE}]*+){QUOTE}")
JSON_STRING = re.compile(r"""\s*+("(?>(?:\\.|[^"\\])*)"|'(?>(?:\\.|[^'\\])*)')""", re.DOTALL)
# A key may hold colons, as `og:title` does, where a string or a bracket shows which of them is the last.
KEY = re.compile(rf"\s*+(\w++(?=\s*=)|[\w.:-]+(?=:[{QUOTE}{{\[])|[^:{{}}{SIGNS}]*+)")
BARE = re.compile(rf"""\s*+(?!["'])([^,{{}}\[\](){SIGNS}]++)""")
BRACKET = re.compile(r"\s*+([{\[(])")
ENDS = {"{": re.compile(r"\s*+}"), "[": re.compile(r"\s*+]"), "(": re.compile(r"\s*+\)")}
COLON, COMMA = re.compile(r"\s*+[:=]"), re.compile(r"\s*+,")
AFTER_CALL = re.compile(rf"[\s}}]*+(?:{CLOSE}|(?={OPEN})|\Z)")
PYTHON = {"True": True, "False": False, "None": None}


class Gemma4Parser(TaggedParser):
    thought = ("<|channel>", "<channel|>")
    label = "thought\n"
    thinks_midway = True
    signs: ClassVar = {"<|tool_call>": OPEN, "<tool_call|>": CLOSE, '<|"|>': QUOTE}
    stops = ("<turn|>", "<|tool_response>", "<eos>")
    untagged = "call:{name}{{"
    unreadable = Phrase("local.unreadable_gemma4_call")

    def read_calls(self, written: str) -> Iterator[Call]:
        reader = _Reader(written, self.spelled)
        while reader.reach_call():
            head = reader.need(HEAD)
            arguments = {} if written.startswith(CLOSE, reader.place) else reader.value()
            if not isinstance(arguments, dict):
                raise ValueError("the arguments are no object")
            reader.need(AFTER_CALL)
            yield Call(new_call_id(), head[1] or head[2], arguments)


class _Reader:
    def __init__(self, written: str, spelled: Callable[[str], str]) -> None:
        self._written, self._spelled = written, spelled
        self.place = 0

    def reach_call(self) -> bool:
        self.place = self._written.find(OPEN, self.place) + 1
        return self.place > 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._written, self.place):
            self.place = found.end()
        return found

    def need(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise ValueError("the call breaks off")

    def value(self) -> Any:
        if (text := self._string()) is not None:
            return text
        if bracket := self.take(BRACKET):
            end = ENDS[bracket[1]]
            return list(self._items(self.value, end)) if bracket[1] == "[" else dict(self._items(self._pair, end))
        word = self.need(BARE)[1].strip()
        try:
            return PYTHON[word] if word in PYTHON else json_value(word)
        except (ValueError, pyjson5.Json5Exception):
            return word

    def _string(self) -> str | None:
        if found := self.take(STRING):
            return self._spelled(found[1])
        if found := self.take(JSON_STRING):
            return str(json_value(self._spelled(found[1])))
        return None

    def _pair(self) -> tuple[str, Any]:
        if (key := self._string()) is None:
            key = self.need(KEY)[1].strip()
        self.need(COLON)
        return key, self.value()

    def _items(self, read: Callable[[], Any], end: re.Pattern[str]) -> Iterator[Any]:
        while not self.take(end):
            yield read()
            if not self.take(COMMA):
                self.need(end)
                return
