"""The fields of a chat completion request, and errors in OpenAI's format."""

import json
import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from glasshound.core.crash_log import report_crash
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, well_formed
from glasshound.core.messages import Json
from glasshound.models.base import BadRequestError, ContextOverflowError

_TokenLimit = Annotated[int, Meta(ge=1)]
_StopString = Annotated[str, Meta(min_length=1, max_length=1000)]
# Hints for a provider's billing, routing and records. None of them changes the answer.
IGNORED = {
    *("metadata", "safety_identifier", "service_tier", "store", "user"),
    *("prediction", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
# Accepted only with the value that does nothing, which many clients always send.
DEFAULT_ONLY = {
    "frequency_penalty": 0,
    "logit_bias": {},
    "min_p": 0,
    "modalities": ["text"],
    "n": 1,
    "presence_penalty": 0,
    "repetition_penalty": 1,
    "response_format": {"type": "text"},
}


class MediaUrl(Struct):
    url: str


class InputAudio(Struct):
    data: str  # its format is read from these bytes


class TextPart(Struct, tag="text"):
    text: str


class ImagePart(Struct, tag="image_url"):
    link: MediaUrl = field(name="image_url")


class AudioPart(Struct, tag="audio_url"):
    link: MediaUrl = field(name="audio_url")


class VideoPart(Struct, tag="video_url"):
    link: MediaUrl = field(name="video_url")


class InputAudioPart(Struct, tag="input_audio"):
    input_audio: InputAudio


class FunctionCall(Struct):
    name: str
    arguments: str = ""


class ChatToolCall(Struct):
    id: str
    function: FunctionCall


class ChatMessage(Struct):
    """Unknown fields are allowed, because clients add their own."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[TextPart | ImagePart | AudioPart | VideoPart | InputAudioPart] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ChatToolCall] | None = None
    tool_call_id: str = ""
    name: str | None = None
    audio: Any = None
    function_call: Any = None


class ChatFunction(Struct):
    name: Annotated[str, Meta(pattern=r"^[\w.-]{1,128}\Z")]
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None


class ChatTool(Struct):
    type: Literal["function"]
    function: ChatFunction


class StreamOptions(Struct):
    include_usage: bool | None = None


class ChatBody(Struct):
    messages: Annotated[list[ChatMessage], Meta(min_length=1)]
    model: str = ""
    stream: bool = False
    stream_options: StreamOptions = field(default_factory=StreamOptions)
    tools: list[ChatTool] = []
    tool_choice: Literal["auto", "none", "required"] | ChatTool = "auto"
    parallel_tool_calls: bool = True
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    logprobs: bool = False
    top_logprobs: Annotated[int, Meta(ge=0, le=5)] = 0  # as many as a token event holds
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    top_k: Annotated[int, Meta(ge=-1)] | None = None
    seed: int | None = None
    stop: _StopString | Annotated[list[_StopString], Meta(max_length=16)] = []
    max_tokens: _TokenLimit | None = None
    max_completion_tokens: _TokenLimit | None = None


def read_object(text: str | bytes, param: str | None = None) -> Json:
    """Parse a JSON object. Lone surrogates are replaced, since JavaScript clients can split a character."""
    try:
        return msgspec.json.decode(well_formed(json.dumps(json.loads(text), ensure_ascii=False)), type=Json)
    except (ValueError, RecursionError) as error:
        raise HTTPError("serve.not_json", param, what=param or "body", cause=error) from error


def read_body(raw: Json) -> ChatBody:
    given = {name: value for name, value in raw.items() if value is not None and name not in IGNORED}
    for name, value in given.items():
        if name in DEFAULT_ONLY and value != DEFAULT_ONLY[name]:
            raise HTTPError("serve.unsupported_value", name, only=json.dumps(DEFAULT_ONLY[name]))
        if name not in DEFAULT_ONLY and name not in ChatBody.__struct_fields__:
            raise HTTPError("serve.unsupported_parameter", name)
    try:
        return msgspec.convert(given, ChatBody)
    except msgspec.ValidationError as error:
        path = re.search(r"`\$\.([^`]+)`$|required field `(\w+)`$", str(error))
        raise HTTPError("serve.invalid_value", path and (path[1] or path[2]), cause=error) from error


class HTTPError(GlasshoundError):
    """`param` is the part of the request that is at fault."""

    def __init__(self, code: str, /, param: str | None = None, status: int = 400, **data: Any) -> None:
        super().__init__(code, param=param, **data)
        self.param, self.status = param, status


def as_glasshound_error(error: Exception) -> GlasshoundError:
    return report_crash(error, "turn.unexpected")


def error_response(error: GlasshoundError, lang: Lang) -> tuple[int, Json]:
    status, param, code, message = 500, None, error.code.partition(".")[2], error.worded(lang)
    match error:
        case HTTPError():
            status, param = error.status, error.param
        case ContextOverflowError():
            status, param, code = 400, "messages", "context_length_exceeded"
            # Clients match OpenAI's wording to know when to compact, so it is never translated.
            message = f"This model's maximum context length is {error.window} tokens. {message}"
        case BadRequestError():
            status = 400
    kind = "invalid_request_error" if status < 500 else "server_error"
    return status, {"error": {"message": message, "type": kind, "param": param, "code": code}}
