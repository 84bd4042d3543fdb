"""Each family's calls as a Lark grammar. Like the parsers, they let the outer tags be forgotten."""

from collections.abc import Mapping, Sequence
from typing import Any

from glasshound.core.messages import Json, ToolSpec
from glasshound.models.local.families.schema_to_lark import (
    LOOSE,
    SPACE,
    Rules,
    choices_of,
    either,
    exactly,
    fixed_properties,
    kinds_of,
    required_of,
    spaced,
)

Controls = Mapping[str, int]
ANY_TEXT = "/(?s:.*)/"
PYTHON_WORDS = {"True": "boolean", "False": "boolean", "None": "null"}  # as Qwen's template writes a bare value


def _tokens(controls: Controls, *names: str) -> list[str]:
    return [f"<[{controls[name]}]>" for name in names]


def json_calls(tools: Sequence[ToolSpec], controls: Controls) -> str:
    rules = Rules()

    def call(tool: ToolSpec) -> str:
        arguments = rules.typed("object", tool.parameters, tool.parameters)
        return f"{rules.constant(tool.name)} {spaced(',')} {rules.key('arguments')} {spaced(':')} {arguments}"

    one = rules.named(
        "call", lambda: f"{spaced('{')} {rules.key('name')} {spaced(':')} {either(map(call, tools))} {spaced('}')}"
    )
    calls = either([one, f"{spaced('[')} {one} ({spaced(',')} {one})* {spaced(']')}"])
    # The token that begins the tag may end the sentence before it.
    return rules.lark(rf"/[^<\[{{\s]*{SPACE}<tool_call>/? {calls} /{SPACE}<\/tool_call>/?")


class _Gemma4Rules(Rules):
    any_key = r"""/[^\s:=,{}"'][^\n:=,{}"']*/"""

    def __init__(self, quote: str) -> None:
        super().__init__()
        self._quote = quote
        self.string = f"({quote} {ANY_TEXT} {quote})"

    def key(self, name: str) -> str:
        return exactly(name)

    def constant(self, value: Any) -> str:
        if isinstance(value, dict | list):
            return self.value(None, {})
        return f"({self._quote} {exactly(value)} {self._quote})" if isinstance(value, str) else super().constant(value)


def gemma4_calls(tools: Sequence[ToolSpec], controls: Controls) -> str:
    opening, closing, quote = _tokens(controls, "<|tool_call>", "<tool_call|>", '<|"|>')
    rules = _Gemma4Rules(quote)
    calls = (f"{exactly(tool.name)} {rules.typed('object', tool.parameters, tool.parameters)}" for tool in tools)
    call = rules.named("call", lambda: f"/{SPACE}call:/ {either(calls)} {closing}")
    return rules.lark(f"{opening}? {call} ({opening} {call})*")


def qwen3_5_calls(tools: Sequence[ToolSpec], controls: Controls) -> str:
    opening, closing = _tokens(controls, "<tool_call>", "</tool_call>")
    rules, end = Rules(), "\n</parameter>\n"
    text = rules.named("text", lambda: _qwen_text(rules, controls))

    def value(schema: Any, root: Json) -> str:
        kinds = kinds_of(schema, root)
        choices = choices_of(schema) if kinds == {"string"} else []
        if choices and all(isinstance(choice, str) for choice in choices):
            return either(exactly(choice + end) for choice in choices)
        if "string" in kinds or not kinds:
            return text
        words = [exactly(word) for word, kind in PYTHON_WORDS.items() if kind in kinds]
        return f"{either([rules.value(schema, root), *words])} {exactly(end)}"

    def function(tool: ToolSpec) -> str:
        root = tool.parameters
        if (known := fixed_properties(root)) is None:
            parameters = rf"(/<parameter=[^<>\n]+>\n/ {text})*"
        else:
            pairs = {key: exactly(f"<parameter={key}>\n") + " " + value(part, root) for key, part in known.items()}
            parameters = rules.members(pairs, required_of(root))
        return exactly(f"{tool.name}>\n") + " " + parameters

    functions = either(map(function, tools))
    call = rules.named("call", lambda: rf"/{SPACE}<function=/ {functions} /<\/function>{SPACE}/ {closing} /{SPACE}/")
    return rules.lark(f"{opening}? {call} ({opening} {call})*")


def _qwen_text(rules: Rules, controls: Controls) -> str:
    """It ends at a closing tag on a line of its own, so the `</parameter>` of an XML file is part of it.

    Any other tag of a call is either quoted or has drifted. Only what follows tells which, so the parser takes over.
    """
    opening, closing = _tokens(controls, "<tool_call>", "</tool_call>")
    inline = _tokens(controls, "<think>", "</think>", "<tool_response>", "</tool_response>")
    ended = rules.named("ended", lambda: r"/((?s:.*)\n)?<\/parameter>\n/", "[lazy]")
    loose = rules.named("loose", lambda: r"/(?s:.*)<(function=|parameter=|\/function>)/", f'[lazy, capture="{LOOSE}"]')
    tag = either([*inline, opening, f"{opening} {ANY_TEXT} {closing}"])
    return f"({ANY_TEXT} {tag})* ({ended} | {loose} {ANY_TEXT})"
