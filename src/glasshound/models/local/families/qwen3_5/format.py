"""Qwen3.5: ChatML turns, a thought before each answer, calls in tags, and results in a user turn."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

from glasshound.core.messages import ModelMessage, Sampling, ToolCallRequest, ToolMessage
from glasshound.models.base import ModelRequest
from glasshound.models.local.families.base import Family, last_user_index, media_parts, system_parts, text_parts
from glasshound.models.local.families.qwen3_5.calls import Qwen35Parser, grammar
from glasshound.models.local.prompt import Control, Generated, Modalities, Modality, PromptPart, Text

if TYPE_CHECKING:
    from glasshound.models.local.families.processor import Processor

START, END = "<|im_start|>", "<|im_end|>"
RESULT = ("<tool_response>", "</tool_response>")
CONTROL_TOKENS = frozenset({START, *RESULT, *Qwen35Parser.thinking_tags, *Qwen35Parser.stand_ins, *Qwen35Parser.stops})
ANY_CONTROL = re.compile(f"({'|'.join(map(re.escape, CONTROL_TOKENS))})")
VISION = ("<|vision_start|>", "<|vision_end|>")
FRAMES = {"fps": 2, "min_frames": 4, "max_frames": 768, "cap_pixels_per_frame": True, "max_video_tokens": 768}
MODALITIES: Modalities = {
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
    opening = _template("<think>\n" if request.thinks else "<think>\n\n</think>\n\n")
    if request.system or request.tools:
        yield from _turn("system\n", _system(request))
    last_user = last_user_index(request)
    for are_results, run in groupby(enumerate(request.messages), lambda item: isinstance(item[1], ToolMessage)):
        results: list[PromptPart] = []
        for index, message in run:
            match message:
                case ToolMessage():
                    result = [*text_parts(message, strip=True), *media_parts(message, MODALITIES)]
                    results += [*_template("\n<tool_response>\n"), *result, *_template("\n</tool_response>")]
                case ModelMessage(echo={"ids": ids}) if index > last_user:
                    yield from _turn("assistant\n", [*opening, Generated(ids)])
                case ModelMessage():
                    yield from _turn("assistant\n", list(_step(message, with_thought=index > last_user)))
                case _:
                    yield from _turn("user\n", [*media_parts(message, MODALITIES), *text_parts(message, strip=True)])
        if are_results:
            yield from _turn("user", results)
    yield from (Control(START), Text("assistant\n"), *opening)


def _template(text: str) -> list[PromptPart]:
    """Only for the template's own text, since it turns anything that spells a control token into one."""
    return [Control(piece) if piece in CONTROL_TOKENS else Text(piece) for piece in ANY_CONTROL.split(text)]


def _turn(header: str, body: list[PromptPart]) -> list[PromptPart]:
    return [Control(START), Text(header), *body, Control(END), Text("\n")]


def _system(request: ModelRequest) -> list[PromptPart]:
    rules = system_parts(request)
    if not request.tools:
        return rules
    parts: list[PromptPart] = [Text(BEFORE_TOOLS)]
    for tool in request.tools:
        parts += [Text("\n"), Text(_serialized({"type": "function", "function": tool.function}), f"tool:{tool.name}")]
    return [*parts, *_template(AFTER_TOOLS), Text("\n\n" if rules else ""), *rules]


def _step(message: ModelMessage, with_thought: bool) -> Iterator[PromptPart]:
    if with_thought:
        yield from (*_template("<think>\n"), Text(message.thinking.strip(), "model"), *_template("\n</think>\n\n"))
    yield Text(reply := message.reply.strip(), "model")
    for index, call in enumerate(message.calls):
        yield Text("\n" if index else "\n\n" if reply else "")
        yield from (Control("<tool_call>"), Text(_function(call), "model"), Control("</tool_call>"))


def _function(call: ToolCallRequest) -> str:
    parameters = (f"<parameter={key}>\n{_serialized(value)}\n</parameter>\n" for key, value in call.arguments.items())
    return f"\n<function={call.name}>\n{''.join(parameters)}</function>\n"


def _serialized(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list | tuple) else str(value)


def _variant(family: Family, template: str) -> Family:
    """Models up to 2B think only when asked to. Larger ones think by default."""
    if "enable_thinking is true" in template:
        return family
    return replace(family, sampling=replace(family.sampling, thinking="medium"))


def _processor() -> "type[Processor]":
    from glasshound.models.local.families.qwen3_5.media import Qwen35Processor

    return Qwen35Processor


QWEN3_5 = Family(
    key="qwen3_5",
    name="Qwen3.5",
    model_type="qwen3_5",
    control_tokens=CONTROL_TOKENS,
    stops=Qwen35Parser.stops,
    sampling=Sampling(temperature=1.0, top_p=1.0, top_k=20),
    render=render,
    parser=Qwen35Parser,
    grammar=grammar,
    thinking_tags=Qwen35Parser.thinking_tags,
    variant=_variant,
    modalities=MODALITIES,
    mtp_in_weights=True,
    processor=_processor,
)
