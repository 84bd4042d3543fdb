"""Qwen3.5: ChatML turns, a thought before each answer, calls in tags, and results in a user turn."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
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
    new_call_id,
)
from glasshound.models.local.families.base import Family, Modality, last_user_message, media_parts, system_parts, thinks
from glasshound.models.local.families.call_grammars import qwen3_5_calls
from glasshound.models.local.families.json_calls import json_call, json_value
from glasshound.models.local.families.schema_to_lark import KINDS, kinds_of, part_of, required_of
from glasshound.models.local.families.tagged import CLOSE, OPEN, TaggedParser
from glasshound.models.local.prompt import Control, Generated, PromptPart, Text

# MERGED: Reads Qwen3.5's calls: `<function=name><parameter=key>text</parameter></function>`, typed by the tool's
# schema.


NAMED = r"""(?:\s*+=|\s++name=)\s*+["']?([^<>"'\n]++)["']?>"""
FUNCTION = re.compile(rf"\s*+<function{NAMED}")
PARAMETER = re.compile(rf"\s*+<parameter{NAMED}")
AS_JSON = re.compile(rf"\s*+(\{{[^{CLOSE}]*+)")
AFTER_FUNCTION = rf"\s*+(?:{CLOSE}|(?={OPEN}|<function=)|\Z)"
CALL_END = re.compile(rf"\s*+(?:</function>{AFTER_FUNCTION}|{CLOSE})")
# A value may hold these tags, so they end it only where the call goes on or ends after them.
VALUE_END = rf"</parameter>(?={PARAMETER.pattern}|{CALL_END.pattern})|(?=</function>\s*+{CLOSE})"
# Nor does anything within a whole call that the value quotes.
QUOTED_FUNCTION = rf"<function=(?>(?:(?!</?function[=>]).)*)</function>(?!{AFTER_FUNCTION})"
QUOTED = rf"{OPEN}\s*+<function=[^{OPEN}{CLOSE}]*+{CLOSE}|{QUOTED_FUNCTION}"
IN_VALUE = re.compile(rf"(?P<quoted>{QUOTED})|{VALUE_END}", re.DOTALL)
NEXT = re.compile(rf"\s*+(?=<function=)|[^{OPEN}]*+{OPEN}")
EDGES = re.compile(r"\A[ \t]*+\n|\n[ \t]*+\Z")  # what shares a line with a value's tags
WORDS = {"true": True, "false": False, "none": None, "null": None}


class Qwen35Parser(TaggedParser):
    thought = ("<think>", "</think>")
    signs: ClassVar = {"<tool_call>": OPEN, "</tool_call>": CLOSE}
    stops = ("<|im_end|>", "<|endoftext|>")
    untagged = "<function={name}>"
    unreadable = LocalizedMessage("local.unreadable_qwen3_5_call")

    def read_calls(self, written: str) -> Iterator[ToolCallRequest]:
        place = 0
        while opening := NEXT.match(written, place):
            if body := AS_JSON.match(written, opening.end()):  # as earlier Qwen models wrote
                call, place = json_call(json_value(self.spelled(body[1]))), body.end()
            else:
                call, place = self._function(written, opening.end())
            yield call

    def _function(self, written: str, place: int) -> tuple[ToolCallRequest, int]:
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
        return ToolCallRequest(new_call_id(), name, arguments), _needed(CALL_END.match(written, place)).end()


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


START, END = "<|im_start|>", "<|im_end|>"
MARKS = frozenset(
    {START, "<tool_response>", "</tool_response>", *Qwen35Parser.thought, *Qwen35Parser.signs, *Qwen35Parser.stops}
)
ANY_MARK = re.compile(f"({'|'.join(map(re.escape, MARKS))})")
VISION = ("<|vision_start|>", "<|vision_end|>")
FRAMES = {"fps": 2, "min_frames": 4, "max_frames": 768, "cap_pixels_per_frame": True, "max_video_tokens": 768}
SENSES: dict[MediaKind, Modality] = {
    "image": Modality("vision_config", "<|image_pad|>", VISION),
    "video": Modality("vision_config", "<|video_pad|>", VISION, repeats_bounds=True, settings=FRAMES),
}

# Part of the format, from Qwen's chat template: the model was trained on exactly these words.
BEFORE_TOOLS = "# Tools\n\nYou have access to the following functions:\n\n<tools>"
AFTER_TOOLS = """
</tools>

If you choose to call a function ONLY reply in the following format with NO suffix:

<tool_call>
<function=example_function_name>
<parameter=example_parameter_1>
value_1
</parameter>
<parameter=example_parameter_2>
This is the value for the second parameter
that can span
multiple lines
</parameter>
</function>
</tool_call>

<IMPORTANT>
Reminder:
- Function calls MUST follow the specified format: an inner <function=...></function> block must be nested within \
<tool_call></tool_call> XML tags
- Required parameters MUST be specified
- You may provide optional reasoning for your function call in natural language BEFORE the function call, but NOT after
- If there is no function call available, answer the question like normal with your current knowledge and do not tell \
the user about function calls
</IMPORTANT>"""


def render(request: ModelRequest) -> Iterator[PromptPart]:
    opening = _fixed("<think>\n" if thinks(request) else "<think>\n\n</think>\n\n")
    if request.system or request.tools:
        yield from _turn("system\n", _system(request))
    asked = last_user_message(request)
    for are_results, run in groupby(enumerate(request.messages), lambda item: isinstance(item[1], ToolMessage)):
        results: list[PromptPart] = []
        for place, message in run:
            match message:
                case ToolMessage(name=name, text=text):
                    result = [Text(text.strip(), f"result:{name}"), *media_parts(message, SENSES)]
                    results += [*_fixed("\n<tool_response>\n"), *result, *_fixed("\n</tool_response>")]
                case ModelMessage(echo={"ids": ids}) if place > asked:
                    yield from _turn("assistant\n", [*opening, Generated(ids)])
                case ModelMessage():
                    yield from _turn("assistant\n", list(_step(message, with_thought=place > asked)))
                case _:
                    yield from _turn("user\n", [*media_parts(message, SENSES), Text(message.text.strip(), "user")])
        if are_results:
            yield from _turn("user", results)
    yield from (Control(START), Text("assistant\n"), *opening)


def _fixed(words: str) -> list[PromptPart]:
    """Only for the format's own words, as it turns what spells a control token into one."""
    return [Control(piece) if piece in MARKS else Text(piece) for piece in ANY_MARK.split(words)]


def _turn(header: str, body: list[PromptPart]) -> list[PromptPart]:
    return [Control(START), Text(header), *body, Control(END), Text("\n")]


def _system(request: ModelRequest) -> list[PromptPart]:
    rules = system_parts(request)
    if not request.tools:
        return rules
    parts: list[PromptPart] = [Text(BEFORE_TOOLS)]
    for tool in request.tools:
        parts += [Text("\n"), Text(_written({"type": "function", "function": tool.function}), f"tool:{tool.name}")]
    return [*parts, *_fixed(AFTER_TOOLS), Text("\n\n" if rules else ""), *rules]


def _step(message: ModelMessage, with_thought: bool) -> Iterator[PromptPart]:
    if with_thought:
        yield from (*_fixed("<think>\n"), Text(message.thinking.strip(), "model"), *_fixed("\n</think>\n\n"))
    yield Text(reply := message.reply.strip(), "model")
    for place, call in enumerate(message.calls):
        yield Text("\n" if place else "\n\n" if reply else "")
        yield from (Control("<tool_call>"), Text(_function(call), "model"), Control("</tool_call>"))


def _function(call: ToolCallRequest) -> str:
    parameters = (f"<parameter={key}>\n{_written(value)}\n</parameter>\n" for key, value in call.arguments.items())
    return f"\n<function={call.name}>\n{''.join(parameters)}</function>\n"


def _written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | tuple) else str(value)


def _variant(template: str) -> Family:
    """Up to 2B, a model thinks only when it is asked to."""
    if "enable_thinking is true" in template:
        return QWEN3_5
    return replace(QWEN3_5, sampling=replace(QWEN3_5.sampling, thinking="medium"))


QWEN3_5 = Family(
    key="qwen3_5",
    name="Qwen3.5",
    model_type="qwen3_5",
    control_tokens=MARKS,
    stops=Qwen35Parser.stops,
    sampling=Sampling(temperature=1.0, top_p=1.0, top_k=20),
    render=render,
    parser=Qwen35Parser,
    grammar=qwen3_5_calls,
    thinking_tags=Qwen35Parser.thought,
    variant=_variant,
    modalities=SENSES,
    processor="qwen3_5.media:Qwen35Processor",
)
