"""Strict mocks on loopback of Anthropic's Messages, Gemini, OpenAI's Responses and Chat Completions.

Each answers 400 where the real API would. An answer is scripted once, as `Said`, and each mock puts it in its own form.
"""

import base64
import json
import re
import ssl
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby

from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from google.genai import types as genai
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import ValidationError

from support.scripted import Json, fault_in

KEY = "sk-mock-0123456789"
PLACEHOLDER = "skip_thought_signature_validator"
LEGAL = re.compile(r"[A-Za-z0-9_-]{1,64}").fullmatch


@dataclass
class Said:
    """Every answer reports 100 tokens in, 60 of them cached, and 30 out, 10 of them thinking."""

    reply: str = ""
    calls: list[tuple[str, Json]] = field(default_factory=list)
    thinking: str = ""
    signature: str = ""
    redacted: str = ""
    finish: str = "stop"  # or length, filtered, cut, overloaded


@dataclass
class Raw:
    """Bytes as they are. `then` may be `drop` (the connection breaks) or `hang`."""

    text: str | bytes
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    then: str = "end"


@dataclass
class Received:
    path: str
    headers: dict[str, str]
    body: Json


def stream(*events: Json | str, then: str = "end") -> Raw:
    def framed(event):
        if isinstance(event, str):
            return f"{event}\n\n"
        return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"

    return Raw("".join(map(framed, events)), headers={"Content-Type": "text/event-stream"}, then=then)


def failure(status: int, message: str, headers: dict[str, str] | None = None, **fields: object) -> Raw:
    return Raw(json.dumps({"error": {"message": message, **fields}}), status, headers or {})


def halves(text: str) -> list[str]:
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


class Mock(ThreadingHTTPServer):
    daemon_threads = True
    block_on_close = False
    type: str
    name: str
    base = ""
    path: str
    key_header = ("authorization", f"Bearer {KEY}")

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}{self.base}"
        self.script: list[Said | Raw] = []
        self.received: list[Received] = []
        self.rejected: list[str] = []
        self.listing: Raw = failure(404, "No list of models.")  # the answer to any GET
        self.listed: list[Received] = []
        self.signed: dict[str, str] = {}  # the thinking behind each signature that this server gave
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()

    def entry(self, **fields: object) -> Json:
        return {"type": self.type, "name": self.name, "custom_endpoint": {"url": self.url, "api_key": KEY}, **fields}

    @property
    def last(self) -> Json:
        return self.received[-1].body

    def answer(self, request: Received) -> Raw:
        self.received.append(request)
        if not re.fullmatch(self.path, request.path):
            return failure(404, f"No route for {request.path}")
        if request.headers.get(self.key_header[0]) != self.key_header[1]:
            return failure(401, "The key is not valid.")
        if fault := next(self.faults(request.body), None):
            self.rejected.append(fault)
            return failure(400, fault, type="invalid_request_error")
        step = self.script.pop(0) if self.script else Said("All done.")
        if isinstance(step, Raw):
            return step
        self.signed |= {mark: text for mark, text in [(step.signature, step.thinking), (step.redacted, "")] if mark}
        return stream(*self.events(step, len(self.received)))

    def faults(self, body: Json) -> Iterator[str]:
        raise NotImplementedError

    def events(self, said: Said, number: int) -> Iterator[Json | str]:
        raise NotImplementedError

    def handle_error(self, request: object, client_address: object) -> None:
        """Clients that leave in mid-request are part of the cases."""


def misfits(body: Json, params: type, required: set[str]) -> Iterator[str]:
    """Against the fields of an SDK's own request type."""
    yield from (f"{name}: Extra inputs are not permitted" for name in body.keys() - params.__annotations__.keys())
    yield from (f"{name}: Field required" for name in required - body.keys())


class Chat(Mock):
    type, name, base, path = "custom_openai", "chatty", "/v1", r"/v1/chat/completions(\?.*)?"

    def faults(self, body):
        yield from filter(None, [fault_in(body)])
        if body.get("tools") == []:
            yield "tools: [] is too short"
        for message in body["messages"]:
            if message["role"] == "tool" and not isinstance(message["content"], str):
                yield "Image URLs are only allowed for messages with role 'user'"
            for call in message.get("tool_calls", []):
                if not LEGAL(call["function"]["name"]) or len(call["id"]) > 40:
                    yield "A call's name does not match the pattern, or its id is too long"
                if not isinstance(json.loads(call["function"]["arguments"]), dict):
                    yield "A call's arguments are no JSON object"

    def call(self, said, number, place):
        name, arguments = said.calls[place]
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"index": place, "id": f"call_{number}_{place}", "type": "function", "function": function}

    def events(self, said, number):
        deltas = [{"reasoning_content": text} for text in halves(said.thinking)]
        deltas += [{"content": text} for text in halves(said.reply)]
        deltas += [{"tool_calls": [self.call(said, number, place)]} for place in range(len(said.calls))]
        yield from ({"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
        if said.finish == "overloaded":
            yield {"error": {"message": "Overloaded", "type": "server_error"}}
        elif said.finish != "cut":
            reason = "content_filter" if said.finish == "filtered" else said.finish
            yield {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
            usage = {"prompt_tokens": 100, "completion_tokens": 30, "prompt_tokens_details": {"cached_tokens": 60}}
            yield {"choices": [], "usage": {**usage, "completion_tokens_details": {"reasoning_tokens": 10}}}
            yield "data: [DONE]"


class Azure(Chat):
    type, name, base = "azure_openai", "my deployment", ""
    path = r"/openai/(deployments/my%20deployment/chat/completions\?api-version=2024-10-21|v1/chat/completions)"
    key_header = ("api-key", KEY)

    def entry(self, **fields):
        own = {"azure_endpoint": self.url, "api_version": "2024-10-21", "api_key": KEY}
        return {"type": self.type, "name": self.name, **own, **fields}


class GeminiChat(Chat):
    """Gemini behind its OpenAI-compatible endpoint."""

    name = "gemini-3.8-flash"

    def faults(self, body):
        yield from super().faults(body)
        for message in body["messages"]:
            for call in message.get("tool_calls", [])[:1]:
                signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
                if signature not in (*self.signed, PLACEHOLDER):
                    yield "Function call is missing a thought_signature in functionCall parts."

    def call(self, said, number, place):
        signed = {"extra_content": {"google": {"thought_signature": said.signature}}}
        return super().call(said, number, place) | (signed if said.signature and not place else {})


class Anthropic(Mock):
    """As a gateway serves it: the older key header and version, and no caching of a request as a whole."""

    type, name, path = "custom_anthropic", "claude-sonnet-5-5", r"/v1/messages(\?.*)?"
    key_header = ("x-api-key", KEY)

    def faults(self, body):
        if self.received[-1].headers.get("anthropic-version") != "2023-06-01":
            yield "anthropic-version: not a valid version"
        fields = {name: value for name, value in body.items() if name not in ("temperature", "top_p", "top_k")}
        yield from misfits(fields, MessageCreateParamsStreaming, {"model", "messages", "max_tokens"})
        if "cache_control" in body:
            yield "cache_control: Extra inputs are not permitted"
        if json.dumps(body).count('"cache_control"') > 4:
            yield "A maximum of 4 blocks with cache_control may be provided"
        if body["messages"][-1]["role"] != "user":
            yield "The conversation must end with a user message"
        yield from self.sampling_faults(body)
        body = body | {"messages": [*map(self.in_blocks, body["messages"])]}
        ids = [b["id"] for message in body["messages"] for b in message["content"] if b["type"] == "tool_use"]
        if len(set(ids)) != len(ids):
            yield "tool_use ids must be unique"
        if not all(message["content"] for message in body["messages"]):
            yield "all messages must have non-empty content"
        waiting = set()
        for _, run in groupby(body["messages"], lambda message: message["role"]):
            blocks = [block for message in run for block in message["content"]]
            if blocks[-1]["type"] == "thinking":
                yield "The final block in an assistant message cannot be `thinking`."
            if {block.get("tool_use_id") for block in blocks[: len(waiting)]} != waiting:
                yield "tool_use ids were found without tool_result blocks immediately after"
            if any(block["type"] == "tool_result" for block in blocks[len(waiting) :]):
                yield "unexpected tool_use_id found in tool_result blocks"
            waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
            yield from filter(None, map(self.block_fault, blocks))

    def in_blocks(self, message):
        """A string is short for one block of text."""
        content = message["content"]
        return message | {"content": [{"type": "text", "text": content}]} if isinstance(content, str) else message

    def sampling_faults(self, body):
        if budget := body.get("thinking", {}).get("budget_tokens"):
            if not 1024 <= budget < body["max_tokens"]:
                yield "`max_tokens` must be greater than `thinking.budget_tokens`, which must be at least 1024"
            if body.get("temperature", 1) != 1 or "top_k" in body or body.get("top_p", 1) < 0.95:
                yield "`temperature`, `top_k` and `top_p` may not be changed when thinking is enabled"

    def block_fault(self, block):
        match block:
            case {"type": "tool_result", "content": list(parts)}:
                if block.get("is_error") and any(part["type"] != "text" for part in parts):
                    return "all content must be type `text` if `is_error` is true"
                return next(filter(None, map(self.block_fault, parts)), None)
            case {"type": "text", "text": text} if not text.strip():
                return "text content blocks must contain non-whitespace text"
            case {"type": "thinking"} if self.signed.get(block["signature"]) != block["thinking"]:
                return "Invalid `signature` in `thinking` block"
            case {"type": "redacted_thinking"} if block["data"] not in self.signed:
                return "Invalid `data` in `redacted_thinking` block"
            case {"type": "tool_use"} if not (LEGAL(block["id"]) and LEGAL(block["name"])):
                return "tool_use: String should match pattern '^[a-zA-Z0-9_-]+$'"
        return None

    def blocks(self, said, number):
        if said.signature:
            deltas = [{"type": "thinking_delta", "thinking": text} for text in halves(said.thinking)]
            signed = {"type": "signature_delta", "signature": said.signature}
            yield {"type": "thinking", "thinking": "", "signature": ""}, [*deltas, signed]
        if said.redacted:
            yield {"type": "redacted_thinking", "data": said.redacted}, []
        if said.reply:
            yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": text} for text in halves(said.reply)]
        for place, (name, arguments) in enumerate(said.calls):
            deltas = [{"type": "input_json_delta", "partial_json": text} for text in halves(json.dumps(arguments))]
            yield {"type": "tool_use", "id": f"toolu_{number}_{place}", "name": name, "input": {}}, deltas

    def events(self, said, number):
        usage = {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}
        message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": self.name, "content": []}
        yield {"type": "message_start", "message": {**message, "usage": usage}}
        yield {"type": "ping"}
        for index, (block, deltas) in enumerate(self.blocks(said, number)):
            yield {"type": "content_block_start", "index": index, "content_block": block}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        if said.finish == "overloaded":
            yield {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
        elif said.finish != "cut":
            reasons = {"stop": "tool_use" if said.calls else "end_turn", "length": "max_tokens", "filtered": "refusal"}
            usage = {"output_tokens": 30, "output_tokens_details": {"thinking_tokens": 10}}
            yield {"type": "message_delta", "delta": {"stop_reason": reasons[said.finish]}, "usage": usage}
            yield {"type": "message_stop"}


class Gemini(Mock):
    type, name = "custom_gemini", "gemini-3.8-flash"
    path = r"/v1beta/models/gemini-3\.8-flash:streamGenerateContent\?alt=sse(&.*)?"
    key_header = ("x-goog-api-key", KEY)

    def faults(self, body):
        known = {"contents", "systemInstruction", "tools", "toolConfig", "generationConfig", "safetySettings"}
        yield from (f'Unknown name "{name}": Cannot find field.' for name in body.keys() - known)
        try:
            contents = [genai.Content.model_validate_json(json.dumps(content)) for content in body["contents"]]
        except ValidationError as error:
            yield f"Invalid JSON payload received. {error}"
            return
        waiting = []
        for before, content in zip([None, *contents], contents, strict=False):
            calls = [part for part in content.parts if part.function_call]
            if calls and not (before and before.role == "user"):
                yield "A function call turn must come immediately after a user turn or a function response turn."
            if [part.function_response.name for part in content.parts if part.function_response] != waiting:
                yield "The number of function response parts must equal the number of function call parts."
            waiting = [part.function_call.name for part in calls]
            if not all(map(LEGAL, waiting)):
                yield "Invalid function name."
            if calls and not calls[0].thought_signature:
                yield "Function call is missing a thought_signature in functionCall parts."
            for part in content.parts:
                if part.thought_signature and part.thought_signature.decode() not in (*self.signed, PLACEHOLDER):
                    yield "Corrupted thought signature."
        if waiting or contents[-1].role != "user":
            yield "Requests must end with a user turn."

    def events(self, said, number):
        parts = [{"text": text, "thought": True} for text in halves(said.thinking)]
        parts += [{"text": text} for text in halves(said.reply)]
        last = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in said.calls] or [{"text": ""}]
        if said.signature:
            last[0]["thoughtSignature"] = base64.b64encode(said.signature.encode()).decode()
        for part in [*parts, *last]:
            yield {"candidates": [{"content": {"role": "model", "parts": [part]}}], "modelVersion": self.name}
        if said.finish == "overloaded":
            yield {"error": {"code": 503, "message": "Overloaded", "status": "UNAVAILABLE"}}
        elif said.finish != "cut":
            reason = {"stop": "STOP", "length": "MAX_TOKENS", "filtered": "SAFETY"}[said.finish]
            usage = {"promptTokenCount": 100, "cachedContentTokenCount": 60, "candidatesTokenCount": 20}
            usage |= {"thoughtsTokenCount": 10, "totalTokenCount": 130}
            yield {"candidates": [{"finishReason": reason}], "usageMetadata": usage, "modelVersion": self.name}


class Responses(Mock):
    type, name, base, path = "custom_openai_responses", "gpt-6-luna", "/v1", r"/v1/responses(\?.*)?"

    def faults(self, body):
        yield from misfits(body, ResponseCreateParamsStreaming, {"model", "input"})
        items = body["input"]
        calls = [item for item in items if item.get("type") == "function_call"]
        answered = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
        if sorted(call["call_id"] for call in calls) != sorted(answered):
            yield "No tool output found for function call"
        if not all(LEGAL(call["name"]) and len(call["call_id"]) <= 64 for call in calls):
            yield "A call's name does not match the pattern, or its call_id is too long"
        for item, following in zip(items, [*items[1:], {}], strict=True):
            if item.get("type") == "reasoning" and item.get("encrypted_content") not in self.signed:
                yield "Item not found. Items are not persisted when `store` is set to false."
            if item.get("type") == "reasoning" and following.get("type") not in ("message", "function_call"):
                yield "Item of type 'reasoning' was provided without its required following item."

    def items(self, said, number):
        """Each as it opens, the events that fill it, and what it has gained when done."""
        if said.signature:
            summary = {"type": "summary_text", "text": ""}
            fills = [{"type": "response.reasoning_summary_part.added", "part": summary}]
            fills += [{"type": "response.reasoning_summary_text.delta", "delta": t} for t in halves(said.thinking)]
            done = {"summary": [{**summary, "text": said.thinking}]}
            if "reasoning.encrypted_content" in self.last.get("include", []):
                done["encrypted_content"] = said.signature
            opened = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
            yield opened, [{**fill, "summary_index": 0} for fill in fills], done
        if said.reply:
            fill = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
            fills = [fill | {"delta": text} for text in halves(said.reply)]
            done = {"content": [{"type": "output_text", "text": said.reply, "annotations": []}]}
            opened = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []}
            yield opened | {"status": "in_progress"}, fills, done | {"status": "completed"}
        for place, (name, arguments) in enumerate(said.calls):
            text, ids = json.dumps(arguments), {"id": f"fc_{number}_{place}", "call_id": f"call_{number}_{place}"}
            fills = [{"type": "response.function_call_arguments.delta", "delta": half} for half in halves(text)]
            yield {"type": "function_call", "name": name, "arguments": "", **ids}, fills, {"arguments": text}

    def events(self, said, number):
        return (event | {"sequence_number": place} for place, event in enumerate(self.unnumbered(said, number)))

    def unnumbered(self, said, number):
        response = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": self.name, "output": []}
        response |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        yield {"type": "response.created", "response": {**response, "status": "in_progress"}}
        for index, (item, fills, done) in enumerate(self.items(said, number)):
            yield {"type": "response.output_item.added", "output_index": index, "item": item}
            yield from ({**fill, "item_id": item["id"], "output_index": index} for fill in fills)
            yield {"type": "response.output_item.done", "output_index": index, "item": item | done}
            response["output"] = [*response["output"], item | done]
        cached = {"cached_tokens": 60, "cache_write_tokens": 0}
        response["usage"] = {"input_tokens": 100, "input_tokens_details": cached, "total_tokens": 130}
        response["usage"] |= {"output_tokens": 30, "output_tokens_details": {"reasoning_tokens": 10}}
        if said.finish == "stop":
            yield {"type": "response.completed", "response": {**response, "status": "completed"}}
        elif said.finish == "overloaded":
            error = {"code": "server_error", "message": "Overloaded"}
            yield {"type": "response.failed", "response": {**response, "status": "failed", "error": error}}
        elif said.finish != "cut":
            why = {
                "incomplete_details": {"reason": "max_output_tokens" if said.finish == "length" else "content_filter"}
            }
            yield {"type": "response.incomplete", "response": {**response, "status": "incomplete", **why}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Mock

    def log_message(self, *args: object) -> None:
        pass

    def do_GET(self) -> None:
        self.server.listed.append(Received(self.path, {k.lower(): v for k, v in self.headers.items()}, {}))
        self._send(self.server.listing)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._send(self.server.answer(Received(self.path, {k.lower(): v for k, v in self.headers.items()}, body)))

    def _send(self, raw: Raw) -> None:
        data = raw.text if isinstance(raw.text, bytes) else raw.text.encode()
        self.send_response(raw.status)
        for name, value in {"Content-Type": "application/json", **raw.headers}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(data) + (raw.then != "end")))
        self.end_headers()
        self.wfile.write(data)
        if raw.then == "hang":
            self.server.closing.wait()
        self.close_connection = raw.then != "end"
