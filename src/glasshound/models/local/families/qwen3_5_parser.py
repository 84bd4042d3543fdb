"""Reads Qwen3.5's calls: `<function=name><parameter=key>text</parameter></function>`, typed by the tool's schema."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, ClassVar

import pyjson5

from glasshound.core.messages import Call, Json, new_call_id
from glasshound.core.words import Phrase
from glasshound.models.local.families.json_calls import json_call, json_value
from glasshound.models.local.families.notation import choices_of, listed, part_of, referred, required_of
from glasshound.models.local.families.tagged import CLOSE, OPEN, TaggedParser

NAMED = r"""(?:\s*+=|\s++name=)\s*+["']?([^<>"'\n]++)["']?>"""
FUNCTION = re.compile(rf"\s*+<function{NAMED}")
PARAMETER = re.compile(rf"\s*+<parameter{NAMED}")
AS_JSON = re.compile(rf"\s*+(\{{[^{CLOSE}]*+)")
AFTER_FUNCTION = rf"\s*+(?:{CLOSE}|(?={OPEN}|<function=)|\Z)"
END = re.compile(rf"\s*+(?:</function>{AFTER_FUNCTION}|{CLOSE})")
# A value may hold these tags, so they end it only where the call goes on or ends after them.
VALUE_END = rf"</parameter>(?={PARAMETER.pattern}|{END.pattern})|(?=</function>\s*+{CLOSE})"
# Nor does anything within a whole call that the value quotes.
QUOTED_FUNCTION = rf"<function=(?>(?:(?!</?function[=>]).)*)</function>(?!{AFTER_FUNCTION})"
QUOTED = rf"{OPEN}\s*+<function=[^{OPEN}{CLOSE}]*+{CLOSE}|{QUOTED_FUNCTION}"
IN_VALUE = re.compile(rf"(?P<quoted>{QUOTED})|{VALUE_END}", re.DOTALL)
NEXT = re.compile(rf"\s*+(?=<function=)|[^{OPEN}]*+{OPEN}")
EDGES = re.compile(r"\A[ \t]*+\n|\n[ \t]*+\Z")  # what shares a line with a value's tags
WORDS = {"true": True, "false": False, "none": None, "null": None}
KINDS = {"boolean": bool, "integer": int, "number": int | float, "array": list, "object": dict, "null": type(None)}
KIND_OF = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class Qwen35Parser(TaggedParser):
    thought = ("<think>", "</think>")
    signs: ClassVar = {"<tool_call>": OPEN, "</tool_call>": CLOSE}
    stops = ("<|im_end|>", "<|endoftext|>")
    untagged = "<function={name}>"
    unreadable = Phrase("local.unreadable_qwen3_5_call")

    def read_calls(self, written: str) -> Iterator[Call]:
        place = 0
        while opening := NEXT.match(written, place):
            if body := AS_JSON.match(written, opening.end()):  # as earlier Qwen models wrote
                call, place = json_call(json_value(self.spelled(body[1]))), body.end()
            else:
                call, place = self._function(written, opening.end())
            yield call

    def _function(self, written: str, place: int) -> tuple[Call, int]:
        head = _needed(FUNCTION.match(written, place))
        name, place, texts = head[1].strip(), head.end(), dict[str, str]()
        while parameter := PARAMETER.match(written, place):
            if (key := parameter[1].strip()) in texts:
                raise ValueError("a parameter is given twice")
            ends = (found for found in IN_VALUE.finditer(written, parameter.end()) if not found["quoted"])
            end = _needed(next(ends, None))
            texts[key], place = self.spelled(written[parameter.end() : end.start()]), end.end()
        schema = self.tools[name].parameters if name in self.tools else {}
        arguments = {
            key: _typed(EDGES.sub("", text), kinds_of(part_of(schema, "properties", key), schema))
            for key, text in _separated(texts, schema).items()
        }
        return Call(new_call_id(), name, arguments), _needed(END.match(written, place)).end()


def _needed(found: re.Match[str] | None) -> re.Match[str]:
    if found is None:
        raise ValueError("the call breaks off")
    return found


def _separated(texts: dict[str, str], schema: Json) -> dict[str, str]:
    """A required parameter that is missing may lie in a value whose closing tag was forgotten."""
    for wanted in required_of(schema):
        tag = f"<parameter={wanted}>"
        if wanted not in texts and (holder := next((key for key in texts if tag in texts[key]), None)):
            before, _, after = texts[holder].partition(tag)
            texts = texts | {holder: before, wanted: after}
    return texts


def kinds_of(schema: Any, root: Json, within: tuple[int, ...] = ()) -> set[str]:
    """The JSON types that a schema allows. None at all means that it does not say."""
    if not isinstance(schema := referred(schema, root), dict) or id(schema) in within:
        return set()

    def of_each(*words: str) -> list[set[str]]:
        return [kinds_of(part, root, (*within, id(schema))) for word in words for part in listed(schema.get(word))]

    kinds = {str(kind).lower() for kind in listed(schema.get("type"))}
    kinds = kinds or {KIND_OF.get(type(choice), "null") for choice in choices_of(schema)}
    options = of_each("anyOf", "oneOf")
    kinds = kinds.union(*of_each("allOf"), *(options if all(options) else ()))
    if not kinds or kinds - {"string", *KINDS}:
        return set()
    return kinds | {"null"} if schema.get("nullable") is True else kinds


def _typed(text: str, kinds: set[str]) -> Any:
    """What does not fit the schema stays text, for the tool's own check to explain."""
    with suppress(ValueError, pyjson5.Json5Exception):
        word = text.strip().lower()
        value = WORDS[word] if word in WORDS else json_value(text)
        if value is None and "string" not in kinds:
            return None
        if isinstance(value, float) and value.is_integer() and kinds & {"integer", "number"} == {"integer"}:
            return int(value)
        if any(isinstance(value, KINDS[kind]) for kind in KINDS.keys() & (kinds or KINDS)):
            return value
    return text
