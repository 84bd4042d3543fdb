"""A loaded model that answers chat completion requests, each as one step of a session."""

import asyncio
import hashlib
import json
from collections import OrderedDict
from contextlib import aclosing
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, get_args

import msgspec
from msgspec import structs

from glasshound.core.events import Finish, ModelEnd, Parsed, Request
from glasshound.core.messages import Effort, Json, Message, ModelMessage, Sampling, ToolMessage, ToolSpec
from glasshound.engine.openai_server.request import MediaCache, MessageReader
from glasshound.engine.openai_server.response import ResponseBuilder, SendChunk
from glasshound.engine.openai_server.schema import ChatBody, ChatTool, HTTPError, read_body, read_object
from glasshound.models.base import ModelRequest, Publish
from glasshound.models.local.model import LocalModel

if TYPE_CHECKING:
    from glasshound.models.local.runner import Runner

MAX_CACHED_ANSWERS = 2000
EFFORTS: dict[str | None, Effort] = {"none": "off", "minimal": "low", "xhigh": "high", "max": "high"}
EFFORTS |= {effort: effort for effort in get_args(Effort)}


@dataclass(frozen=True)
class ChatRequest:
    raw: Json
    body: ChatBody
    request: ModelRequest
    fingerprints: list[bytes]  # of the conversation up to each message


@dataclass(frozen=True)
class ChatResult:
    response: Json  # for a client that does not stream
    finish: Finish
    parsed: Parsed
    fingerprint: bytes  # of the conversation with this answer


class ServedModel:
    def __init__(self, name: str, model: LocalModel, runner: "Runner", any_name: bool = False) -> None:
        self.name, self.model, self._runner, self._any_name = name, model, runner, any_name
        self.sampling = model.settings.sampling  # the defaults for requests
        self._answers, self._media = AnswerCache(), MediaCache(model)
        self._read_lock = asyncio.Lock()

    def runs_on(self, model: LocalModel, runner: "Runner") -> bool:
        return model is self.model and runner is self._runner

    def require(self, name: str) -> None:
        if not self._any_name and name.strip() not in (self.name, self.model.source):
            raise HTTPError("serve.model_not_found", "model", 404, name=name, served=self.name)

    async def read(self, data: bytes) -> ChatRequest:
        raw = read_object(data)
        body = read_body(raw)
        self.require(body.model or self.name)
        if body.top_logprobs and not body.logprobs:
            raise HTTPError("serve.needs_logprobs", "top_logprobs")
        sampling, tools = self._sampling(body), self._offered_tools(body)
        async with self._read_lock:  # decoding media can take seconds, and other answers must keep streaming
            reader = await asyncio.to_thread(MessageReader, body.messages, self.model.author, self._media)
        fingerprints = list(accumulate(reader.messages, _fingerprint, initial=b""))[1:]
        messages = [
            self._answers.recall(fingerprint, sampling.thinking, message)
            for fingerprint, message in zip(fingerprints, reader.messages, strict=True)
        ]
        must_call = body.tool_choice not in ("auto", "none")
        request = ModelRequest(reader.system, messages, tools, sampling, reader.files.__getitem__, must_call=must_call)
        return ChatRequest(raw, body, request, fingerprints)

    async def answer(self, chat: ChatRequest, publish: Publish, send: SendChunk) -> ChatResult:
        """Record the step from `request` to `parsed`, and send its chunks. Cancelling stops the model."""
        publish(Request(chat.raw))
        builder = ResponseBuilder(self.name, chat.body, self._runner, send)
        end, parsed = await self._generate(chat.request, publish, builder)
        if len(parsed.calls) > 1 and not chat.body.parallel_tool_calls:
            parsed = structs.replace(parsed, calls=parsed.calls[:1], echo={})
        publish(parsed)
        if chat.request.must_call and end.finish == "stop" and not parsed.calls:
            raise HTTPError("serve.no_call", "tool_choice", 422)
        response = builder.finish(end, parsed)
        written = ModelMessage(builder.content, builder.thinking, parsed.calls, parsed.author, parsed.echo)
        fingerprint = _fingerprint(chat.fingerprints[-1], written)
        self._answers.store(fingerprint, chat.request.sampling.thinking, written)
        return ChatResult(response, end.finish, parsed, fingerprint)

    async def _generate(
        self, request: ModelRequest, publish: Publish, builder: ResponseBuilder
    ) -> tuple[ModelEnd, Parsed]:
        async with aclosing(self.model.stream(request)) as events:
            async for event in events:
                if isinstance(event, Parsed):
                    parsed = event
                    continue
                publish(event)
                builder.feed(event)  # not the stored event, in which a key would be masked
                if isinstance(event, ModelEnd):
                    end = event
                elif builder.hit_stop:
                    partial = Parsed(builder.thinking, builder.content, (), author=self.model.author)
                    publish(end := builder.end_at_stop())
                    return end, partial
        return end, parsed

    def _sampling(self, body: ChatBody) -> Sampling:
        """The request's values override the settings. With no limit in either, the window is the limit."""
        effort = EFFORTS.get(body.reasoning_effort)
        if effort not in (None, "off") and not self._runner.family.thinking_tags:
            raise HTTPError("serve.cannot_think", "reasoning_effort", family=self._runner.family.name)
        if body.max_tokens and body.max_completion_tokens and body.max_tokens != body.max_completion_tokens:
            raise HTTPError("serve.two_limits", "max_tokens")
        limit = body.max_completion_tokens or body.max_tokens or self.sampling.max_new_tokens
        requested = Sampling(
            temperature=0 if body.top_p == 0 else body.temperature,  # top_p 0 is greedy
            top_p=body.top_p or None,
            top_k=body.top_k and max(body.top_k, 0),  # vLLM's clients send -1 for "off"
            seed=body.seed and body.seed % 2**63,
            max_new_tokens=limit or self.model.window,
            thinking=effort,
        )
        return replace(self.sampling, **{name: value for name, value in asdict(requested).items() if value is not None})

    def _supports_tools(self) -> bool:
        """A family that was not trained to call tools leaves them out of its prompt."""
        render, bare = self._runner.family.render, ModelRequest((), ())
        return list(render(bare)) != list(render(replace(bare, tools=[ToolSpec("any", "", {})])))

    def _offered_tools(self, body: ChatBody) -> tuple[ToolSpec, ...]:
        if body.tools and body.tool_choice != "none" and not self._supports_tools():
            raise HTTPError("serve.cannot_call", "tools", family=self._runner.family.name)
        tools: dict[str, ToolSpec] = {}
        for index, function in enumerate(tool.function for tool in body.tools):
            if function.name in tools:
                raise HTTPError("serve.duplicate", f"tools[{index}].function.name", name=function.name)
            if function.strict and not self.model.settings.grammar:
                raise HTTPError("serve.needs_grammar", f"tools[{index}].function.strict")
            parameters = function.parameters or {"type": "object", "properties": {}}
            tools[function.name] = ToolSpec(function.name, function.description or "", parameters, "client")
        match body.tool_choice:
            case "none":
                return ()
            case ChatTool(function=function) if function.name in tools:
                return (tools[function.name],)
            case "auto" | "required" if tools or body.tool_choice == "auto":
                return tuple(tools.values())
        raise HTTPError("serve.no_such_tool", "tool_choice")


def _fingerprint(previous: bytes, message: Message) -> bytes:
    """Hash a conversation, ignoring what clients alter: thinking, outer spaces, key order, 1.0 for 1."""
    content: tuple[object, ...]
    if isinstance(message, ModelMessage):
        content = ("model", message.reply.strip(), json.loads(msgspec.json.encode(message.calls), parse_int=float))
    else:
        content = (message.call_id if isinstance(message, ToolMessage) else None, message.text, message.media)
    return hashlib.sha256(previous + msgspec.json.encode(content, order="sorted")).digest()


class AnswerCache:
    """Clients send earlier answers back as text. This restores their token ids, so that the KV cache still hits.

    The ids depend on how the prompt ends, and so on the effort, which is therefore part of the key.
    """

    def __init__(self) -> None:
        self._answers: OrderedDict[tuple[bytes, Effort | None], ModelMessage] = OrderedDict()

    def store(self, fingerprint: bytes, effort: Effort | None, answer: ModelMessage) -> None:
        self._answers[fingerprint, effort] = answer
        if len(self._answers) > MAX_CACHED_ANSWERS:
            self._answers.popitem(last=False)

    def recall(self, fingerprint: bytes, effort: Effort | None, message: Message) -> Message:
        """Return the answer as the model wrote it, unless the client has changed it."""
        cached = self._answers.get((fingerprint, effort))
        if cached and isinstance(message, ModelMessage) and message.thinking.strip() in ("", cached.thinking.strip()):
            self._answers.move_to_end((fingerprint, effort))
            return cached
        return message
