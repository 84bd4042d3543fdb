"""Gemma 4: thinking in a channel, and one notation for tools, calls and results, all within the model's turn."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from glasshound.core.messages import Json, ModelMessage, Sampling, ToolMessage, ToolSpec, UserMessage
from glasshound.models.base import ModelRequest, non_empty
from glasshound.models.local.families.base import (
    Family,
    MtpDrafter,
    last_user_index,
    media_parts,
    system_parts,
    text_parts,
)
from glasshound.models.local.families.gemma4.calls import Gemma4Parser, grammar
from glasshound.models.local.prompt import Control, Generated, Modalities, Modality, PromptPart, Text

if TYPE_CHECKING:
    from glasshound.models.local.families.processor import Processor

BOS, TURN, END, THINK, QUOTE_TOKEN = "<bos>", "<|turn>", "<turn|>", "<|think|>", Control('<|"|>')
TOOL, CALL = ("<|tool>", "<tool|>"), ("<|tool_call>", "<tool_call|>")
RESULT = ("<|tool_response>", "<tool_response|>")
OPEN_THOUGHT = (Control(Gemma4Parser.thinking_tags[0]), Text(Gemma4Parser.label))
CLOSE_THOUGHT = Control(Gemma4Parser.thinking_tags[1])
OPEN_TURN, CLOSE_TURN = (Control(TURN), Text("model\n")), (Control(END), Text("\n"))
CONTROL_TOKENS = frozenset(
    {BOS, TURN, THINK, *TOOL, *RESULT, *Gemma4Parser.thinking_tags, *Gemma4Parser.stand_ins, *Gemma4Parser.stops}
)
SCHEMA_KEYWORDS = ("description", "type", "properties", "required", "nullable")
MODALITIES: Modalities = {
    "image": Modality("vision_config", "<|image|>"),
    "audio": Modality("audio_config", "<|audio|>", max_seconds=30),
    "video": Modality("vision_config", "<|video|>", settings={"num_frames": 32, "max_soft_tokens": 70}),
}


def render(request: ModelRequest, empty_thought: bool = False) -> Iterator[PromptPart]:
    yield Control(BOS)
    if request.thinks or request.system or request.tools:
        yield from (Control(TURN), Text("system\n"), *_system(request), *CLOSE_TURN)
    last_user = last_user_index(request)
    after_result = OPEN_THOUGHT if request.thinks else ()
    previous = None
    for index, message in enumerate(request.messages):
        in_turn = isinstance(previous, ModelMessage | ToolMessage)
        match message:
            case UserMessage():
                yield from CLOSE_TURN if in_turn else ()
                yield from (Control(TURN), Text("user\n"), *media_parts(message, MODALITIES))
                yield from (*text_parts(message, strip=True), *CLOSE_TURN)
            case ToolMessage(name=name):
                yield from (Control(RESULT[0]), Text(f"response:{name}{{value:", f"result:{name}"), QUOTE_TOKEN)
                yield from (*text_parts(message), QUOTE_TOKEN, Text("}", f"result:{name}"), Control(RESULT[1]))
                yield from media_parts(message, MODALITIES)
            case ModelMessage(echo={"ids": ids}) if index > last_user:
                yield from after_result if isinstance(previous, ToolMessage) else () if in_turn else OPEN_TURN
                yield Generated(ids)
            case ModelMessage():
                yield from () if in_turn else OPEN_TURN
                yield from _step(message, with_thought=index > last_user)
        previous = message
    if isinstance(previous, ToolMessage):
        yield from after_result
    else:
        yield from (*(CLOSE_TURN if isinstance(previous, ModelMessage) else ()), *OPEN_TURN)
        yield from (*OPEN_THOUGHT, CLOSE_THOUGHT) if empty_thought and not request.thinks else ()


def _system(request: ModelRequest) -> Iterator[PromptPart]:
    if request.thinks:
        yield from (Control(THINK), Text("\n"))
    yield from system_parts(request)
    for tool in request.tools:
        yield from _tagged(TOOL, f"declaration:{tool.name}", _declaration(tool), f"tool:{tool.name}")


def _step(message: ModelMessage, with_thought: bool) -> Iterator[PromptPart]:
    if with_thought and message.thinking:
        yield from (*OPEN_THOUGHT, Text(message.thinking + "\n", "model"), CLOSE_THOUGHT)
    for call in message.calls:
        yield from _tagged(CALL, f"call:{call.name}", _sorted_keys(call.arguments), "model")
    if not message.calls:  # the format would put it after the results, where it would pass for the answer
        yield Text(message.reply.strip(), "model")


class _Quoted(str):
    """A key that is written as a string."""


def _tagged(tags: tuple[str, str], head: str, value: Json, source: str) -> list[PromptPart]:
    return [Control(tags[0]), Text(head, source), *_serialized(value, source), Control(tags[1])]


def _serialized(value: Any, source: str) -> list[PromptPart]:
    def listed(brackets: str, items: Iterable[list[PromptPart]]) -> list[PromptPart]:
        inside = [part for item in items for part in (Text(",", source), *item)][1:]
        return [Text(brackets[0], source), *inside, Text(brackets[1], source)]

    def pair(key: str, item: Any) -> list[PromptPart]:
        name = _serialized(key, source) if isinstance(key, _Quoted) else [Text(key, source)]
        return [*name, Text(":", source), *_serialized(item, source)]

    match value:
        case str():
            return [QUOTE_TOKEN, Text(value, source), QUOTE_TOKEN]
        case dict():
            return listed("{}", (pair(key, item) for key, item in value.items()))
        case list() | tuple():
            return listed("[]", (_serialized(item, source) for item in value))
    return [Text("null" if value is None else str(value).lower(), source)]


def _sorted_keys(value: Any, key_type: type[str] = str) -> Any:
    if isinstance(value, dict):
        return {key_type(key): _sorted_keys(value[key], key_type) for key in sorted(value, key=str.lower)}
    return [_sorted_keys(item, key_type) for item in value] if isinstance(value, list | tuple) else value


def _declaration(tool: ToolSpec) -> Json:
    schema = tool.parameters
    parameters = non_empty(properties=_properties(schema.get("properties")), required=schema.get("required"))
    parameters["type"] = str(schema.get("type", "object")).upper()
    return {"description": tool.description} | ({"parameters": parameters} if schema else {})


def _properties(schemas: Any) -> Json:
    names = sorted(schemas, key=str.lower) if isinstance(schemas, dict) else []
    return {name: _property(schemas[name] if isinstance(schemas[name], dict) else {}) for name in names}


def _property(schema: Json) -> Json:
    """Keep only the schema keywords that the model was trained on, in their order."""
    kind = str(schema.get("type", "")).upper()
    shown = non_empty(
        description=schema.get("description"),
        enum=kind == "STRING" and _sorted_keys(schema.get("enum"), _Quoted),
        items=kind == "ARRAY" and _items(schema.get("items")),
        nullable=bool(schema.get("nullable")),
    )
    if kind == "OBJECT":
        others = {word: value for word, value in schema.items() if word not in SCHEMA_KEYWORDS}
        shown["properties"] = _properties(schema.get("properties", others))
        shown |= non_empty(required=schema.get("required"))
    return shown | {"type": kind}


def _items(schema: Any) -> Json:
    if not isinstance(schema, dict):
        return {}
    shown = {str(word): value for word, value in _sorted_keys(schema, _Quoted).items() if value is not None}
    if "properties" in shown:
        shown["properties"] = _properties(schema["properties"])
    if kind := shown.get("type"):
        shown["type"] = [str(one).upper() for one in kind] if isinstance(kind, list) else str(kind).upper()
    return shown


def _variant(family: Family, template: str) -> Family:
    """The larger models' template turns thinking off with an empty thought."""
    return replace(family, render=partial(render, empty_thought=r"<|channel>thought\n<channel|>" in template))


def _processor() -> "type[Processor]":
    from glasshound.models.local.families.gemma4.media import Gemma4Processor

    return Gemma4Processor


def _mtp_drafter() -> type[MtpDrafter]:
    from glasshound.models.local.families.gemma4.mtp import Gemma4Mtp

    return Gemma4Mtp


GEMMA4 = Family(
    key="gemma4",
    name="Gemma 4",
    model_type="gemma4",
    control_tokens=CONTROL_TOKENS,
    stops=Gemma4Parser.stops,
    sampling=Sampling(temperature=1.0, top_p=0.95, top_k=64),
    render=render,
    parser=Gemma4Parser,
    grammar=grammar,
    thinking_tags=Gemma4Parser.thinking_tags,
    thinking_label=Gemma4Parser.label,
    call_tag=CALL[0],
    variant=_variant,
    modalities=MODALITIES,
    mtp_model_type="gemma4_assistant",
    processor=_processor,
    mtp_drafter=_mtp_drafter,
)
# The 12B size has the same format, but takes media in another way, so here it takes only text.
GEMMA4_UNIFIED = replace(GEMMA4, model_type="gemma4_unified", modalities={}, mtp_model_type="gemma4_unified_assistant")
