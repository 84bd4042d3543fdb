"""A session as OpenTelemetry spans in OTLP/JSON, by the GenAI conventions: a trace for each turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from importlib.metadata import version
from typing import assert_never

import msgspec

from glasshound.core import events
from glasshound.core.messages import Json, Message, ModelMessage, ToolMessage
from glasshound.insight.export.bundle import BOOKKEEPING, Bundle
from glasshound.journal.conversation import Conversation
from glasshound.journal.request_delta import DeltaCodec
from glasshound.journal.store import Journal
from glasshound.models.catalog import Catalog
from glasshound.models.config import TYPES, normalize_type
from glasshound.models.hosted.protocol import as_object

INTERNAL, CLIENT, ERROR = 1, 3, 2  # OTLP/JSON writes enums as numbers
_PROVIDERS = {
    "openai_responses": "openai",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
    "azure_openai": "azure.ai.openai",
    "azure_openai_responses": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_MAX_TOKENS = ("maxOutputTokens", "max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens")
_SAMPLING = {  # by the name in a request or in a local model's decoding
    **{name: (name, float) for name in ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")},
    "topP": ("top_p", float),
    "topK": ("top_k", float),
    **dict.fromkeys(_MAX_TOKENS, ("max_tokens", int)),
    "seed": ("seed", int),
}
_REWRITES = (
    events.Fork, events.PromptChanged, events.Compaction, events.ResultsCleared, events.Rewind, events.HistoryEdit,
)  # fmt: skip
_PASSED_OVER = (
    *events.STREAMED, *BOOKKEEPING, *_REWRITES, events.Instructions, events.Parsed, events.ToolResult, events.Reminder,
    events.Steering, events.CompactionStart, events.MediaDropped, events.SubAgentStart, events.SubAgentUsage,
    events.RunEnd, events.Orientation, events.FolderRules, events.SubAgentChanges,
)  # fmt: skip


@dataclass
class _Span:
    trace: str
    id: str
    parent: str | None
    name: str
    start: float
    end: float
    attributes: Json
    kind: int = INTERNAL
    links: list[Json] = field(default_factory=list)

    def encoded(self) -> Json:
        error = self.attributes.get("error.type")
        return {
            "traceId": self.trace,
            "spanId": self.id,
            **({"parentSpanId": self.parent} if self.parent else {}),
            "name": self.name.strip(),
            "kind": self.kind,
            "startTimeUnixNano": str(round(self.start * 1e6) * 1000),
            "endTimeUnixNano": str(round(max(self.start, self.end) * 1e6) * 1000),
            "attributes": _attributes(self.attributes),
            **({"links": self.links} if self.links else {}),
            **({"status": {"code": ERROR, "message": error}} if error else {}),
        }


def lines(journal: Journal, session: str) -> Iterator[bytes]:
    types = {listed.name: listed.type for listed in Catalog().listing()}
    spans = [span.encoded() for span in _Tracer(Bundle(journal, session), session, types, {}).spans()]
    scope = {"name": "glasshound", "version": version("glasshound")}
    resource = {"attributes": _attributes({"service.name": "glasshound", "service.version": scope["version"]})}
    traces = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"scope": scope, "spans": spans}]}]}
    yield msgspec.json.encode(traces) + b"\n"


class _Tracer:
    """Inherited events get no spans: they are in the ancestor's export, and would be counted twice."""

    def __init__(self, bundle: Bundle, session: str, types: dict[str, str], callers: dict[str | None, _Span]) -> None:
        self._bundle, self._session, self._types, self._callers = bundle, session, types, callers
        self._conversation, self._codec = Conversation(), DeltaCodec()
        self._spans: list[_Span] = []
        self._opened_by: events.Event | None = None  # the turn's first event
        self._turn: _Span | None = None
        self._chat: _Span | None = None  # while a request is open
        self._answered: _Span | None = None
        self._tools: dict[str, _Span] = {}
        self._children: dict[str, dict[str | None, _Span]] = {}  # by sub-agent, the calls that started it
        self._info: events.ModelInfo | None = None
        self._instructions: events.Instructions | None = None  # the last written to a span
        self._read = 0  # exchanges already written as some span's input

    def spans(self) -> Iterator[_Span]:
        for event in self._bundle.histories[self._session]:
            if not isinstance(event, events.STREAMED):
                self._follow(event)
        for span in self._spans:
            if span.attributes["glasshound.turn"] in self._conversation.rewound:
                span.attributes["glasshound.rewound"] = True
        yield from self._spans
        for child, callers in self._children.items():
            yield from _Tracer(self._bundle, child, self._types, callers).spans()

    def _follow(self, event: events.AnyEvent) -> None:
        self._conversation.apply_without_estimates(event)
        event = self._codec.unpack(event) if isinstance(event, events.Request) else event
        if isinstance(event, _REWRITES):
            self._read = 0
        if event.session == self._session:
            for span in filter(None, (self._turn, self._chat, *self._tools.values())):
                span.end = event.time
            self._apply(event)
        if isinstance(event, events.RunStart | events.Fork):
            self._opened_by = event

    def _apply(self, event: events.AnyEvent) -> None:
        match event:
            case events.RunStart() | events.Fork():
                self._begin_turn(event)
            case events.ModelInfo():
                self._info = event
            case events.Request() | events.Context():
                self._begin_chat(event)
            case events.ModelEnd():
                self._end_chat(event)
            case events.Parsed() if self._answered:
                self._output(self._answered, event)
            case events.ToolCall():
                attributes = {
                    "gen_ai.tool.name": event.name,
                    "gen_ai.tool.type": "function",
                    "gen_ai.tool.call.id": event.call_id,
                    "gen_ai.tool.call.arguments": _json(event.arguments),
                }
                self._tools[event.call_id] = self._begin(event, "execute_tool", event.name, self._turn, attributes)
            case events.SubAgentStart() if event.call_id in self._tools:
                self._children.setdefault(event.child, {})[event.call_id] = self._tools[event.call_id]
            case events.ToolResult() if tool := self._tools.pop(event.call_id, None):
                outcome = {"error.type": event.outcome}
                tool.attributes |= {"gen_ai.tool.call.result": event.observation} if event.outcome == "ok" else outcome
            case events.Retry() | events.Error():
                for span in filter(None, (self._chat, self._turn if isinstance(event, events.Error) else None)):
                    span.attributes["error.type"] = event.code
                self._chat = None
            case events.CompactionStart(cause="window_full") if self._chat:
                self._chat.attributes["error.type"], self._chat = event.cause, None
            case events.StepStart() | events.Compaction():
                self._chat = self._answered = None
            case events.RunEnd() if self._turn:
                self._turn.attributes["glasshound.stop_reason"] = event.stop_reason
                if event.stop_reason == "no_tool_call":
                    self._turn.attributes["gen_ai.output.messages"] = _answer(ModelMessage(event.reply), "stop")
                self._turn = self._chat = None
            case _ if not isinstance(event, _PASSED_OVER):
                assert_never(event)

    def _begin(self, event: events.Event, operation: str, name: str, parent: _Span | None, attributes: Json) -> _Span:
        trace, own = _ids(event)
        common = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self._session}
        attributes = {**common, **attributes, "glasshound.turn": event.turn, "glasshound.step": event.step}
        trace, above = (parent.trace, parent.id) if parent else (trace, None)
        self._spans.append(_Span(trace, own, above, f"{operation} {name}", event.time, event.time, attributes))
        return self._spans[-1]

    def _model(self) -> Json:
        start = self._conversation.running or self._opened_by
        model = start.model if isinstance(start, events.RunStart | events.Fork) else ""
        prefix, _, rest = model.partition(":")
        kind, name = self._types.get(model, "unknown"), model
        if model not in self._types and rest and normalize_type(prefix) in TYPES:  # `qwen3:8b` is all one name
            kind, name = normalize_type(prefix), rest
        return {"gen_ai.provider.name": _PROVIDERS.get(kind, kind), "gen_ai.request.model": name}

    def _begin_turn(self, event: events.RunStart | events.Fork) -> None:
        start, self._info = self._conversation.running, None
        attributes = {**self._model(), "gen_ai.agent.name": event.agent or None}
        if start:
            attributes["gen_ai.input.messages"] = _json([{"role": "user", "parts": [_text(start.prompt)]}])
            attributes["glasshound.harness"] = start.harness
        caller = self._callers.get(event.parent_call) if isinstance(event, events.RunStart) else None
        self._turn = self._begin(event, "invoke_agent", event.agent, caller, attributes)
        if isinstance(event, events.Fork) and self._opened_by:
            self._turn.links.append(dict(zip(("traceId", "spanId"), _ids(self._opened_by), strict=True)))

    def _begin_chat(self, event: events.Request | events.Context | events.ModelEnd) -> _Span:
        """A step has both a request and a context when another harness asks a local model."""
        if self._chat and isinstance(event, events.Context):
            return self._chat
        attributes = self._model()
        settings = event.body if isinstance(event, events.Request) else self._info.decoding if self._info else {}
        if isinstance(model := settings.get("model"), str):
            attributes["gen_ai.request.model"] = model
        attributes |= _sampling(settings | as_object(settings.get("generationConfig")))  # Gemini nests them
        attributes |= self._input() if event.step else {"glasshound.compaction": True}
        self._chat = self._begin(event, "chat", attributes["gen_ai.request.model"], self._turn, attributes)
        in_process = isinstance(event, events.Context) and self._info and self._info.backend != "vllm"
        self._chat.kind = INTERNAL if in_process else CLIENT
        return self._chat

    def _input(self) -> Json:
        """Only the input since the previous span, or the export would grow quadratically."""
        exchanges, instructions = self._conversation.exchanges, self._conversation.instructions
        new = [_message(message) for exchange in exchanges[self._read :] for message in exchange.messages]
        attributes: Json = {"gen_ai.input.messages": _json(new), "glasshound.input.continues": self._read > 0}
        if instructions is not self._instructions:
            attributes["gen_ai.system_instructions"] = _json([_text(part.text) for part in instructions.system])
            tools = [{"type": "function", **tool.function} for tool in instructions.tools]
            attributes["gen_ai.tool.definitions"] = _json(tools)
        self._read, self._instructions = len(exchanges), instructions
        return attributes

    def _end_chat(self, end: events.ModelEnd) -> None:
        if not (span := self._chat):  # a harness that records no request
            span = self._begin_chat(end)
            span.start = max(end.time - end.seconds, self._turn.start if self._turn else 0)
        span.attributes |= {
            "gen_ai.response.finish_reasons": [end.finish],
            "gen_ai.response.time_to_first_chunk": end.first_output_seconds,
            "glasshound.cost": end.cost,
        }
        if end.first_output_seconds is not None:
            span.attributes["gen_ai.request.stream"] = True
        if usage := end.usage:
            span.attributes |= {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
                "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
                "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
                "gen_ai.usage.reasoning.output_tokens": usage.thinking_tokens,
            }
        self._chat, self._answered = None, span

    def _output(self, span: _Span, parsed: events.Parsed) -> None:
        finish = "tool_call" if parsed.calls else span.attributes["gen_ai.response.finish_reasons"][0]
        span.attributes["gen_ai.response.finish_reasons"] = [finish]
        message = ModelMessage(parsed.reply, parsed.thinking, parsed.calls)
        span.attributes["gen_ai.output.messages"] = _answer(message, finish)


def _sampling(settings: Json) -> Json:
    attributes: Json = {
        f"gen_ai.request.{name}": kind(value)
        for key, (name, kind) in _SAMPLING.items()
        if isinstance(value := settings.get(key), int | float)
    }
    stops = settings.get("stop") or settings.get("stop_sequences") or settings.get("stopSequences")
    if stops := [stop for stop in (stops if isinstance(stops, list) else [stops]) if isinstance(stop, str)]:
        attributes["gen_ai.request.stop_sequences"] = stops
    return attributes | ({"gen_ai.request.stream": True} if settings.get("stream") else {})


def _ids(event: events.Event) -> tuple[str, str]:
    """The trace id and span id are the same in every export."""
    digest = sha256(f"{event.session} {event.seq}".encode()).hexdigest()
    return digest[:32], digest[32:48]


def _text(text: str) -> Json:
    return {"type": "text", "content": text}


def _message(message: Message) -> Json:
    if isinstance(message, ModelMessage):
        parts = [{"type": "reasoning", "content": message.thinking}] if message.thinking else []
        parts += [_text(message.reply)] if message.reply else []
        calls = [{"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls]
        return {"role": "assistant", "parts": [*parts, *calls]}
    files = [
        {"type": "file", "modality": m.kind, "mime_type": m.media_type, "file_id": m.digest} for m in message.media
    ]
    if isinstance(message, ToolMessage):
        response = {"type": "tool_call_response", "id": message.call_id, "response": message.text}
        return {"role": "tool", "parts": [response, *files]}
    return {"role": "user", "parts": [_text(message.text), *files]}


def _answer(message: ModelMessage, finish: str) -> str:
    return _json([{**_message(message), "finish_reason": finish}])


def _json(value: Sequence[Json] | Json) -> str:
    """The conventions allow a span to hold a structure as JSON, and most backends take no other form."""
    return msgspec.json.encode(value).decode()


def _attributes(values: Json) -> list[Json]:
    return [{"key": key, "value": _any(value)} for key, value in values.items() if value is not None]


def _any(value: object) -> Json:
    match value:
        case str():
            return {"stringValue": value}
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)} if -(2**63) <= value < 2**63 else {"stringValue": str(value)}
        case list():
            return {"arrayValue": {"values": [*map(_any, value)]}}
    return {"doubleValue": value}
