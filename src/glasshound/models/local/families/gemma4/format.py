"""Gemma 4: thoughts in a channel, and tools, calls and results in one notation, all within the model's turn."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import pyjson5

from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import (
    Json,
    MediaKind,
    ModelMessage,
    ModelRequest,
    Sampling,
    ToolCallRequest,
    ToolMessage,
    ToolSpec,
    UserMessage,
    new_call_id,
)
from glasshound.models.local.families.base import Family, Modality, last_user_message, media_parts, system_parts, thinks
from glasshound.models.local.families.call_grammars import gemma4_calls
from glasshound.models.local.families.json_calls import json_value
from glasshound.models.local.families.tagged import CLOSE, OPEN, QUOTE, TaggedParser
from glasshound.models.local.prompt import Control, Generated, PromptPart, Text

# MERGED: Reads Gemma 4's calls: `call:name{key:<|"|>text<|"|>,list:[1,true]}`, or the JSON and Python that they drift
# into.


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
    unreadable = LocalizedMessage("local.unreadable_gemma4_call")

    def read_calls(self, written: str) -> Iterator[ToolCallRequest]:
        reader = _Reader(written, self.spelled)
        while reader.reach_call():
            head = reader.need(HEAD)
            arguments = {} if written.startswith(CLOSE, reader.place) else reader.value()
            if not isinstance(arguments, dict):
                raise ValueError("the arguments are no object")
            reader.need(AFTER_CALL)
            yield ToolCallRequest(new_call_id(), head[1] or head[2], arguments)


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


BOS, TURN, END, THINK, QUOTE_TOKEN = "<bos>", "<|turn>", "<turn|>", "<|think|>", Control('<|"|>')
TOOL, CALL = ("<|tool>", "<tool|>"), ("<|tool_call>", "<tool_call|>")
RESULT = ("<|tool_response>", "<tool_response|>")
OPEN_THOUGHT = (Control(Gemma4Parser.thought[0]), Text(Gemma4Parser.label))
CLOSE_THOUGHT = Control(Gemma4Parser.thought[1])
OPEN_TURN, CLOSE_TURN = (Control(TURN), Text("model\n")), (Control(END), Text("\n"))
MARKS = frozenset({BOS, TURN, THINK, *TOOL, *RESULT, *Gemma4Parser.thought, *Gemma4Parser.signs, *Gemma4Parser.stops})
SCHEMA_WORDS = ("description", "type", "properties", "required", "nullable")
SENSES: dict[MediaKind, Modality] = {
    "image": Modality("vision_config", "<|image|>"),
    "audio": Modality("audio_config", "<|audio|>", longest=30),
    "video": Modality("vision_config", "<|video|>", settings={"num_frames": 32, "max_soft_tokens": 70}),
}


def render(request: ModelRequest, empty_thought: bool = False) -> Iterator[PromptPart]:
    yield Control(BOS)
    if thinks(request) or request.system or request.tools:
        yield from (Control(TURN), Text("system\n"), *_system(request), *CLOSE_TURN)
    asked = last_user_message(request)
    after_result = OPEN_THOUGHT if thinks(request) else ()
    previous = None
    for place, message in enumerate(request.messages):
        in_turn = isinstance(previous, ModelMessage | ToolMessage)
        match message:
            case UserMessage(text=text):
                yield from CLOSE_TURN if in_turn else ()
                yield from (Control(TURN), Text("user\n"), *media_parts(message, SENSES))
                yield from (Text(text.strip(), "user"), *CLOSE_TURN)
            case ToolMessage(name=name, text=text):
                yield from _tagged(RESULT, f"response:{name}", {"value": text}, f"result:{name}")
                yield from media_parts(message, SENSES)
            case ModelMessage(echo={"ids": ids}) if place > asked:
                yield from after_result if isinstance(previous, ToolMessage) else () if in_turn else OPEN_TURN
                yield Generated(ids)
            case ModelMessage():
                yield from () if in_turn else OPEN_TURN
                yield from _step(message, with_thought=place > asked)
        previous = message
    if isinstance(previous, ToolMessage):
        yield from after_result
    else:
        yield from (*(CLOSE_TURN if isinstance(previous, ModelMessage) else ()), *OPEN_TURN)
        yield from (*OPEN_THOUGHT, CLOSE_THOUGHT) if empty_thought and not thinks(request) else ()


def _system(request: ModelRequest) -> Iterator[PromptPart]:
    if thinks(request):
        yield from (Control(THINK), Text("\n"))
    yield from system_parts(request)
    for tool in request.tools:
        yield from _tagged(TOOL, f"declaration:{tool.name}", _declaration(tool), f"tool:{tool.name}")


def _step(message: ModelMessage, with_thought: bool) -> Iterator[PromptPart]:
    if with_thought and message.thinking:
        yield from (*OPEN_THOUGHT, Text(message.thinking + "\n", "model"), CLOSE_THOUGHT)
    for call in message.calls:
        yield from _tagged(CALL, f"call:{call.name}", _in_order(call.arguments), "model")
    if not message.calls:  # the format puts text after the results, where it would pass for the answer
        yield Text(message.reply.strip(), "model")


class _Quoted(str):
    """A key that is written as a string."""


def _tagged(tags: tuple[str, str], head: str, value: Json, source: str) -> list[PromptPart]:
    return [Control(tags[0]), Text(head, source), *_written(value, source), Control(tags[1])]


def _written(value: Any, source: str) -> list[PromptPart]:
    def listed(brackets: str, items: Iterable[list[PromptPart]]) -> list[PromptPart]:
        inside = [part for item in items for part in (Text(",", source), *item)][1:]
        return [Text(brackets[0], source), *inside, Text(brackets[1], source)]

    def pair(key: str, item: Any) -> list[PromptPart]:
        name = _written(key, source) if isinstance(key, _Quoted) else [Text(key, source)]
        return [*name, Text(":", source), *_written(item, source)]

    match value:
        case str():
            return [QUOTE_TOKEN, Text(value, source), QUOTE_TOKEN]
        case dict():
            return listed("{}", (pair(key, item) for key, item in value.items()))
        case list() | tuple():
            return listed("[]", (_written(item, source) for item in value))
    return [Text("null" if value is None else str(value).lower(), source)]


def _in_order(value: Any, key_type: type[str] = str) -> Any:
    if isinstance(value, dict):
        return {key_type(key): _in_order(value[key], key_type) for key in sorted(value, key=str.lower)}
    return [_in_order(item, key_type) for item in value] if isinstance(value, list | tuple) else value


def _declaration(tool: ToolSpec) -> Json:
    schema = tool.parameters
    parameters = _filled(properties=_properties(schema.get("properties")), required=schema.get("required"))
    parameters["type"] = str(schema.get("type", "object")).upper()
    return {"description": tool.description} | ({"parameters": parameters} if schema else {})


def _properties(schemas: Any) -> Json:
    names = sorted(schemas, key=str.lower) if isinstance(schemas, dict) else []
    return {name: _property(schemas[name] if isinstance(schemas[name], dict) else {}) for name in names}


def _property(schema: Json) -> Json:
    """The few words of a schema that the model was trained on, in their order."""
    kind = str(schema.get("type", "")).upper()
    shown = _filled(
        description=schema.get("description"),
        enum=kind == "STRING" and _in_order(schema.get("enum"), _Quoted),
        items=kind == "ARRAY" and _items(schema.get("items")),
        nullable=bool(schema.get("nullable")),
    )
    if kind == "OBJECT":
        others = {word: value for word, value in schema.items() if word not in SCHEMA_WORDS}
        shown["properties"] = _properties(schema.get("properties", others))
        shown |= _filled(required=schema.get("required"))
    return shown | {"type": kind}


def _items(schema: Any) -> Json:
    if not isinstance(schema, dict):
        return {}
    shown = {str(word): value for word, value in _in_order(schema, _Quoted).items() if value is not None}
    if "properties" in shown:
        shown["properties"] = _properties(schema["properties"])
    if kind := shown.get("type"):
        shown["type"] = [str(one).upper() for one in kind] if isinstance(kind, list) else str(kind).upper()
    return shown


def _filled(**values: Any) -> Json:
    return {name: value for name, value in values.items() if value}


def _variant(template: str) -> Family:
    """The larger models are kept from thinking by a thought that is already closed."""
    return replace(GEMMA4, render=partial(render, empty_thought=r"<|channel>thought\n<channel|>" in template))


GEMMA4 = Family(
    key="gemma4",
    name="Gemma 4",
    model_type="gemma4",
    control_tokens=MARKS,
    stops=Gemma4Parser.stops,
    sampling=Sampling(temperature=1.0, top_p=0.95, top_k=64),
    render=render,
    parser=Gemma4Parser,
    grammar=gemma4_calls,
    thinking_tags=Gemma4Parser.thought,
    thinking_label=Gemma4Parser.label,
    call_tag=CALL[0],
    variant=_variant,
    modalities=SENSES,
    processor="gemma4.media:Gemma4Processor",
)
