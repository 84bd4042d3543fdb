"""Qwen3.5: ChatML turns, a thought before each answer, calls in tags, and results in a user turn."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any

from glasshound.core.messages import Call, MediaKind, ModelMessage, ModelRequest, Sampling, ToolMessage
from glasshound.models.local.families.call_grammars import qwen3_5_calls
from glasshound.models.local.families.family import Family, Sense, last_user_message, media_parts, system_parts, thinks
from glasshound.models.local.families.qwen3_5_parser import Qwen35Parser
from glasshound.models.local.prompt import Control, Part, Text, Written

START, END = "<|im_start|>", "<|im_end|>"
MARKS = frozenset(
    {START, "<tool_response>", "</tool_response>", *Qwen35Parser.thought, *Qwen35Parser.signs, *Qwen35Parser.stops}
)
ANY_MARK = re.compile(f"({'|'.join(map(re.escape, MARKS))})")
VISION = ("<|vision_start|>", "<|vision_end|>")
FRAMES = {"fps": 2, "min_frames": 4, "max_frames": 768, "cap_pixels_per_frame": True, "max_video_tokens": 768}
SENSES: dict[MediaKind, Sense] = {
    "image": Sense("vision_config", "<|image_pad|>", VISION),
    "video": Sense("vision_config", "<|video_pad|>", VISION, repeats_bounds=True, settings=FRAMES),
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


def render(request: ModelRequest) -> Iterator[Part]:
    opening = _fixed("<think>\n" if thinks(request) else "<think>\n\n</think>\n\n")
    if request.system or request.tools:
        yield from _turn("system\n", _system(request))
    asked = last_user_message(request)
    for are_results, run in groupby(enumerate(request.messages), lambda item: isinstance(item[1], ToolMessage)):
        results: list[Part] = []
        for place, message in run:
            match message:
                case ToolMessage(name=name, text=text):
                    result = [Text(text.strip(), f"result:{name}"), *media_parts(message, SENSES)]
                    results += [*_fixed("\n<tool_response>\n"), *result, *_fixed("\n</tool_response>")]
                case ModelMessage(echo={"ids": ids}) if place > asked:
                    yield from _turn("assistant\n", [*opening, Written(ids)])
                case ModelMessage():
                    yield from _turn("assistant\n", list(_step(message, with_thought=place > asked)))
                case _:
                    yield from _turn("user\n", [*media_parts(message, SENSES), Text(message.text.strip(), "user")])
        if are_results:
            yield from _turn("user", results)
    yield from (Control(START), Text("assistant\n"), *opening)


def _fixed(words: str) -> list[Part]:
    """Only for the format's own words, as it turns what spells a control token into one."""
    return [Control(piece) if piece in MARKS else Text(piece) for piece in ANY_MARK.split(words)]


def _turn(header: str, body: list[Part]) -> list[Part]:
    return [Control(START), Text(header), *body, Control(END), Text("\n")]


def _system(request: ModelRequest) -> list[Part]:
    rules = system_parts(request)
    if not request.tools:
        return rules
    parts: list[Part] = [Text(BEFORE_TOOLS)]
    for tool in request.tools:
        parts += [Text("\n"), Text(_written({"type": "function", "function": tool.function}), f"tool:{tool.name}")]
    return [*parts, *_fixed(AFTER_TOOLS), Text("\n\n" if rules else ""), *rules]


def _step(message: ModelMessage, with_thought: bool) -> Iterator[Part]:
    if with_thought:
        yield from (*_fixed("<think>\n"), Text(message.thinking.strip(), "model"), *_fixed("\n</think>\n\n"))
    yield Text(reply := message.reply.strip(), "model")
    for place, call in enumerate(message.calls):
        yield Text("\n" if place else "\n\n" if reply else "")
        yield from (Control("<tool_call>"), Text(_function(call), "model"), Control("</tool_call>"))


def _function(call: Call) -> str:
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
    marks=MARKS,
    stops=Qwen35Parser.stops,
    sampling=Sampling(temperature=1.0, top_p=1.0, top_k=20),
    render=render,
    parser=Qwen35Parser,
    grammar=qwen3_5_calls,
    thought=Qwen35Parser.thought,
    variant=_variant,
    senses=SENSES,
    processor="qwen3_5_media:Qwen35Processor",
)
