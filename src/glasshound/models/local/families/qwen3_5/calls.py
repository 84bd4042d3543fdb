"""Qwen3.5's tool calls, `<function=name><parameter=key>text</parameter></function>`, typed by the tool's schema."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import pyjson5

from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import Json, ToolCallRequest, ToolSpec, new_call_id
from glasshound.models.local.families import schema_to_lark as lark
from glasshound.models.local.families.json_calls import json_call, json_value
from glasshound.models.local.families.schema_to_lark import ANY_TEXT, LOOSE, SPACE, Rules, as_list, either, literal
from glasshound.models.local.families.tagged import CLOSE, OPEN, TaggedParser

NAMED = r"""(?:\s*+=|\s++name=)\s*+["']?([^<>"'\n]++)["']?>"""
FUNCTION = re.compile(rf"\s*+<function{NAMED}")
PARAMETER = re.compile(rf"\s*+<parameter{NAMED}")
AS_JSON = re.compile(rf"\s*+(\{{[^{CLOSE}]*+)")
AFTER_FUNCTION = rf"\s*+(?:{CLOSE}|(?={OPEN}|<function=)|\Z)"
CALL_END = re.compile(rf"\s*+(?:</function>{AFTER_FUNCTION}|{CLOSE})")
# A value may hold these tags, so they end it only if the call continues or ends after them.
VALUE_END = rf"</parameter>(?={PARAMETER.pattern}|{CALL_END.pattern})|(?=</function>\s*+{CLOSE})"
# Nor do they end it inside a whole call that the value quotes.
QUOTED_FUNCTION = rf"<function=(?>(?:(?!</?function[=>]).)*)</function>(?!{AFTER_FUNCTION})"
QUOTED = rf"{OPEN}\s*+<function=[^{OPEN}{CLOSE}]*+{CLOSE}|{QUOTED_FUNCTION}"
IN_VALUE = re.compile(rf"(?P<quoted>{QUOTED})|{VALUE_END}", re.DOTALL)
NEXT = re.compile(rf"\s*+(?=<function=)|[^{OPEN}]*+{OPEN}")
EDGES = re.compile(r"\A[ \t]*+\n|\n[ \t]*+\Z")  # what shares a line with a value's tags
WORDS = {"true": True, "false": False, "none": None, "null": None}
PYTHON_WORDS = {"True": "boolean", "False": "boolean", "None": "null"}  # as the chat template writes a bare value
CLASSES = {"boolean": bool, "integer": int, "number": int | float, "array": list, "object": dict, "null": type(None)}
JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


class Qwen35Parser(TaggedParser):
    thinking_tags = ("<think>", "</think>")
    stand_ins: ClassVar = {"<tool_call>": OPEN, "</tool_call>": CLOSE}
    stops = ("<|im_end|>", "<|endoftext|>")
    untagged = "<function={name}>"
    unreadable = LocalizedMessage("local.unreadable_qwen3_5_call")

    def read_calls(self, text: str) -> Iterator[ToolCallRequest]:
        offset = 0
        while opening := NEXT.match(text, offset):
            if body := AS_JSON.match(text, opening.end()):  # as earlier Qwen models wrote
                call, offset = json_call(json_value(self.restore_tags(body[1]))), body.end()
            else:
                call, offset = self._function(text, opening.end())
            yield call

    def _function(self, text: str, offset: int) -> tuple[ToolCallRequest, int]:
        head = _expect(FUNCTION.match(text, offset))
        name, offset, texts = head[1].strip(), head.end(), dict[str, str]()
        while parameter := PARAMETER.match(text, offset):
            if (key := parameter[1].strip()) in texts:
                raise ValueError("a parameter is given twice")
            ends = (found for found in IN_VALUE.finditer(text, parameter.end()) if not found["quoted"])
            end = _expect(next(ends, None))
            texts[key], offset = self.restore_tags(text[parameter.end() : end.start()]), end.end()
        schema = self.tools[name].parameters if name in self.tools else {}
        arguments: Json = {key: EDGES.sub("", value) for key, value in _separated(texts, schema).items()}
        if name in self.tools:  # any other tool decodes its own: here, a file's text could be mistaken for JSON
            for key, value in arguments.items():
                arguments[key] = _typed(value, _types_of(lark.subschema(schema, "properties", key), schema))
        return ToolCallRequest(new_call_id(), name, arguments), _expect(CALL_END.match(text, offset)).end()


def _expect(found: re.Match[str] | None) -> re.Match[str]:
    if found is None:
        raise ValueError("the call breaks off")
    return found


def _separated(texts: dict[str, str], schema: Json) -> dict[str, str]:
    """A required parameter that is missing may lie in a value whose closing tag was forgotten."""
    for wanted in lark.required_of(schema):
        tag = f"<parameter={wanted}>"
        if wanted not in texts and (holder := next((key for key in texts if tag in texts[key]), None)):
            before, _, after = texts[holder].partition(tag)
            texts = texts | {holder: before, wanted: after}
    return texts


def _typed(text: str, types: set[str]) -> Any:
    """A value that does not fit the schema stays text, for the tool's own validation to explain."""
    with suppress(ValueError, pyjson5.Json5Exception):
        word = text.strip().lower()
        value = WORDS[word] if word in WORDS else json_value(text)
        if value is None and "string" not in types:
            return None
        if isinstance(value, float) and value.is_integer() and types & {"integer", "number"} == {"integer"}:
            return int(value)
        if any(isinstance(value, CLASSES[kind]) for kind in CLASSES.keys() & (types or CLASSES)):
            return value
    return text


def _types_of(schema: Any, root: Json, within: tuple[int, ...] = ()) -> set[str]:
    """Return the JSON types that a schema allows, or an empty set if it does not say."""
    if not isinstance(schema := lark.resolve_ref(schema, root), dict) or id(schema) in within:
        return set()

    def of_each(*words: str) -> list[set[str]]:
        return [_types_of(part, root, (*within, id(schema))) for word in words for part in as_list(schema.get(word))]

    types = {str(kind).lower() for kind in as_list(schema.get("type"))}
    types = types or {JSON_TYPES.get(type(choice), "null") for choice in lark.choices_of(schema)}
    options = of_each("anyOf", "oneOf")
    types = types.union(*of_each("allOf"), *(options if all(options) else ()))
    if not types or types - {"string", *CLASSES}:
        return set()
    return types | {"null"} if schema.get("nullable") is True else types


def grammar(tools: Sequence[ToolSpec], controls: Mapping[str, int]) -> str:
    """Like the parser, it allows the first opening tag to be missing."""
    opening, closing = lark.token_ids(controls, "<tool_call>", "</tool_call>")
    rules, end = Rules(), "\n</parameter>\n"
    text = rules.named("text", lambda: _text_rule(rules, controls))

    def value(schema: Any, root: Json) -> str:
        types = _types_of(schema, root)
        choices = lark.choices_of(schema) if types == {"string"} else []
        if choices and all(isinstance(choice, str) for choice in choices):
            return either(literal(choice + end) for choice in choices)
        if "string" in types or not types:
            return text
        words = [literal(word) for word, kind in PYTHON_WORDS.items() if kind in types]
        return f"{either([rules.value(schema, root), *words])} {literal(end)}"

    def function(tool: ToolSpec) -> str:
        root = tool.parameters
        if (known := lark.fixed_properties(root)) is None:
            parameters = rf"(/<parameter=[^<>\n]+>\n/ {text})*"
        else:
            pairs = {key: literal(f"<parameter={key}>\n") + " " + value(part, root) for key, part in known.items()}
            parameters = rules.members(pairs, lark.required_of(root))
        return literal(f"{tool.name}>\n") + " " + parameters

    functions = either(map(function, tools))
    call = rules.named("call", lambda: rf"/{SPACE}<function=/ {functions} /<\/function>{SPACE}/ {closing} /{SPACE}/")
    return rules.lark(f"{opening}? {call} ({opening} {call})*")


def _text_rule(rules: Rules, controls: Mapping[str, int]) -> str:
    """A text value ends at a closing tag on its own line, so an XML file's `</parameter>` is part of it.

    Any other call tag is either quoted or a mistake. Only what follows shows which, so the parser takes over.
    """
    opening, closing = lark.token_ids(controls, "<tool_call>", "</tool_call>")
    inline = lark.token_ids(controls, "<think>", "</think>", "<tool_response>", "</tool_response>")
    ended = rules.named("ended", lambda: r"/((?s:.*)\n)?<\/parameter>\n/", "[lazy]")
    loose = rules.named("loose", lambda: r"/(?s:.*)<(function=|parameter=|\/function>)/", f'[lazy, capture="{LOOSE}"]')
    tag = either([*inline, opening, f"{opening} {ANY_TEXT} {closing}"])
    return f"({ANY_TEXT} {tag})* ({ended} | {loose} {ANY_TEXT})"
