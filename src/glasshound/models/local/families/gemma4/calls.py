"""Gemma 4's tool calls, `call:name{key:<|"|>text<|"|>,list:[1,true]}`. The parser also takes JSON and Python."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import pyjson5

from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import ToolCallRequest, ToolSpec, new_call_id
from glasshound.models.local.families.json_calls import json_value
from glasshound.models.local.families.schema_to_lark import ANY_TEXT, SPACE, Rules, either, literal, token_ids
from glasshound.models.local.families.tagged import CLOSE, OPEN, QUOTE, TaggedParser

STAND_INS = OPEN + CLOSE + QUOTE
HEAD = re.compile(r"\s*+(?:call)?\s*+:\s*+([\w.:-]++)|\s*+([\w.-]++)")
STRING = re.compile(rf"\s*+{QUOTE}([^{QUOTE}]*+){QUOTE}")
JSON_STRING = re.compile(r"""\s*+("(?>(?:\\.|[^"\\])*)"|'(?>(?:\\.|[^'\\])*)')""", re.DOTALL)
# A key may hold colons, as `og:title` does, if a string or a bracket follows the last one.
KEY = re.compile(rf"\s*+(\w++(?=\s*=)|[\w.:-]+(?=:[{QUOTE}{{\[])|[^:{{}}{STAND_INS}]*+)")
# Before a number or a boolean they may instead belong to a text that lacks its quotes, as in `at:12:30`.
KEY_OF_SCALAR = re.compile(
    rf"""\s*+([^\s=,{{}}\[\]()"'{STAND_INS}]+)(?=:\s*+(?:-?\d[\d.eE+-]*+|true|false|null|True|False|None)\s*+[,}}])"""
)
BARE = re.compile(rf"""\s*+(?!["'])([^,{{}}\[\](){STAND_INS}]++)""")
BRACKET = re.compile(r"\s*+([{\[(])")
ENDS = {"{": re.compile(r"\s*+}"), "[": re.compile(r"\s*+]"), "(": re.compile(r"\s*+\)")}
COLON, COMMA = re.compile(r"\s*+[:=]"), re.compile(r"\s*+,")
AFTER_CALL = re.compile(rf"[\s}}]*+(?:{CLOSE}|(?={OPEN})|\Z)")
PYTHON = {"True": True, "False": False, "None": None}


class Gemma4Parser(TaggedParser):
    thinking_tags = ("<|channel>", "<channel|>")
    label = "thought\n"
    thinks_midway = True
    stand_ins: ClassVar = {"<|tool_call>": OPEN, "<tool_call|>": CLOSE, '<|"|>': QUOTE}
    stops = ("<turn|>", "<|tool_response>", "<eos>")
    untagged = "call:{name}{{"
    unreadable = LocalizedMessage("local.unreadable_gemma4_call")

    def read_calls(self, text: str) -> Iterator[ToolCallRequest]:
        reader = _Reader(text, self.restore_tags)
        while reader.next_call():
            head = reader.expect(HEAD)
            name = head[1] or head[2]
            reader.known_keys = set(_keys_in(self.tools[name].parameters)) if name in self.tools else set()
            arguments = {} if text.startswith(CLOSE, reader.offset) else reader.value()
            if not isinstance(arguments, dict):
                raise ValueError("the arguments are no object")
            reader.expect(AFTER_CALL)
            yield ToolCallRequest(new_call_id(), name, arguments)


def _keys_in(schema: Any) -> Iterator[str]:
    """Yield the names of a schema's properties, at any depth."""
    if isinstance(schema, dict):
        yield from schema["properties"] if isinstance(schema.get("properties"), dict) else ()
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _keys_in(part)


class _Reader:
    def __init__(self, text: str, restore_tags: Callable[[str], str]) -> None:
        self._text, self._restore_tags = text, restore_tags
        self.offset = 0
        self.known_keys: set[str] = set()

    def next_call(self) -> bool:
        self.offset = self._text.find(OPEN, self.offset) + 1
        return self.offset > 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.offset):
            self.offset = found.end()
        return found

    def expect(self, pattern: re.Pattern[str]) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise ValueError("the call breaks off")

    def value(self) -> Any:
        if (string := self._string()) is not None:
            return string
        if bracket := self.take(BRACKET):
            end = ENDS[bracket[1]]
            return list(self._items(self.value, end)) if bracket[1] == "[" else dict(self._items(self._pair, end))
        word = self.expect(BARE)[1].strip()
        try:
            return PYTHON[word] if word in PYTHON else json_value(word)
        except (ValueError, pyjson5.Json5Exception):
            return word

    def _string(self) -> str | None:
        if found := self.take(STRING):
            return self._restore_tags(found[1])
        if found := self.take(JSON_STRING):
            return str(json_value(self._restore_tags(found[1])))
        return None

    def _pair(self) -> tuple[str, Any]:
        if (key := self._string()) is None:
            key = self._bare_key()
        self.expect(COLON)
        return key, self.value()

    def _bare_key(self) -> str:
        """Read up to the last colon, unless the tool's schema names only what stands before the first."""
        whole = found[1] if (found := KEY_OF_SCALAR.match(self._text, self.offset)) else ""
        is_whole = whole in self.known_keys or whole.partition(":")[0] not in self.known_keys
        return self.expect(KEY_OF_SCALAR if whole and is_whole else KEY)[1].strip()

    def _items(self, read: Callable[[], Any], end: re.Pattern[str]) -> Iterator[Any]:
        while not self.take(end):
            yield read()
            if not self.take(COMMA):
                self.expect(end)
                return


class _Gemma4Rules(Rules):
    any_key = r"""/[^\s:=,{}"'][^\n:=,{}"']*/"""

    def __init__(self, quote: str) -> None:
        super().__init__()
        self._quote = quote
        self.string = f"({quote} {ANY_TEXT} {quote})"

    def key(self, name: str) -> str:
        return literal(name)

    def constant(self, value: Any) -> str:
        if isinstance(value, dict | list):
            return self.value(None, {})
        return f"({self._quote} {literal(value)} {self._quote})" if isinstance(value, str) else super().constant(value)


def grammar(tools: Sequence[ToolSpec], controls: Mapping[str, int]) -> str:
    """Like the parser, it allows the first opening tag to be missing."""
    opening, closing, quote = token_ids(controls, "<|tool_call>", "<tool_call|>", '<|"|>')
    rules = _Gemma4Rules(quote)
    calls = (f"{literal(tool.name)} {rules.typed('object', tool.parameters, tool.parameters)}" for tool in tools)
    call = rules.named("call", lambda: f"/{SPACE}call:/ {either(calls)} {closing}")
    return rules.lark(f"{opening}? {call} ({opening} {call})*")
