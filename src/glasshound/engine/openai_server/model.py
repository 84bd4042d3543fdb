"""A loaded model that answers chat completion requests, each as one step in whatever session it is given."""

import asyncio
import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING

import msgspec
from msgspec import structs

from glasshound.core.events import Event, Finish, ModelEnd, Parsed, Request
from glasshound.core.messages import Effort, Json, Message, ModelMessage, ModelRequest, Sampling, ToolMessage, ToolSpec
from glasshound.engine.openai_server.request import MediaCache, MessageReader
from glasshound.engine.openai_server.response import ResponseBuilder, SendChunk
from glasshound.engine.openai_server.schema import ChatBody, ChatTool, HTTPError, read_body, read_object
from glasshound.models.local.model import LocalModel

if TYPE_CHECKING:
    from glasshound.models.local.runner import Runner


# MERGED: A client sends earlier answers back as text. Their token ids are kept here, so that the cache still hits.


MOST_ANSWERS = 2000


def marks_of(messages: Sequence[Message]) -> list[bytes]:
    """For each message, a fingerprint of the conversation up to and including it."""
    return list(accumulate(messages, mark_after, initial=b""))[1:]


def mark_after(mark: bytes, message: Message) -> bytes:
    """It leaves out what clients change without meaning to: thinking, outer spaces, the order of keys, 1.0 for 1."""
    said: tuple[object, ...]
    if isinstance(message, ModelMessage):
        said = ("model", message.reply.strip(), json.loads(msgspec.json.encode(message.calls), parse_int=float))
    else:
        said = (message.call_id if isinstance(message, ToolMessage) else None, message.text, message.media)
    return hashlib.sha256(mark + msgspec.json.encode(said, order="sorted")).digest()


class AnswerCache:
    """Ids follow the prompt's opening, which depends on the effort, so they hold for that effort only."""

    def __init__(self) -> None:
        self._answers: OrderedDict[tuple[bytes, Effort | None], ModelMessage] = OrderedDict()

    def keep(self, mark: bytes, effort: Effort | None, answer: ModelMessage) -> None:
        self._answers[mark, effort] = answer
        if len(self._answers) > MOST_ANSWERS:
            self._answers.popitem(last=False)

    def recall(self, mark: bytes, effort: Effort | None, message: Message) -> Message:
        """The answer as the model wrote it, unless the client has changed it."""
        kept = self._answers.get((mark, effort))
        if kept and isinstance(message, ModelMessage) and message.thinking.strip() in ("", kept.thinking.strip()):
            self._answers.move_to_end((mark, effort))
            return kept
        return message


Publish = Callable[[Event], object]
EFFORTS: dict[str | None, Effort] = {
    "none": "off",
    "minimal": "low",
    "low": "low",
    "medium": "medium",
    "high": "high",
    "xhigh": "high",
    "max": "high",
}


@dataclass(frozen=True)
class ChatRequest:
    """A request that has passed every check."""

    sent: Json
    body: ChatBody
    request: ModelRequest
    marks: list[bytes]  # one for each of the request's messages


@dataclass(frozen=True)
class ChatResult:
    response: Json  # for a client that does not stream
    finish: Finish
    parsed: Parsed
    mark: bytes  # of the conversation with this answer


class ServedModel:
    def __init__(self, name: str, model: LocalModel, runner: "Runner", any_name: bool = False) -> None:
        self.name, self.model, self._runner, self._any_name = name, model, runner, any_name
        self.sampling = model.settings.sampling  # for what a request leaves open
        self._memory, self._uploads = AnswerCache(), MediaCache(model)
        self._reading = asyncio.Lock()

    def runs_on(self, model: LocalModel, runner: "Runner") -> bool:
        return model is self.model and runner is self._runner

    def require(self, name: str) -> None:
        if not self._any_name and name.strip() not in (self.name, self.model.source):
            raise HTTPError("serve.model_not_found", "model", 404, name=name, served=self.name)

    async def read(self, data: bytes) -> ChatRequest:
        sent = read_object(data)
        body = read_body(sent)
        self.require(body.model or self.name)
        if body.top_logprobs and not body.logprobs:
            raise HTTPError("serve.needs_logprobs", "top_logprobs")
        sampling, tools = self._sampling(body), self._tools(body)
        async with self._reading:  # media can take seconds, and answers stream meanwhile
            history = await asyncio.to_thread(MessageReader, body.messages, self.model.author, self._uploads)
        marks = marks_of(history.messages)
        messages = [
            self._memory.recall(mark, sampling.thinking, message)
            for mark, message in zip(marks, history.messages, strict=True)
        ]
        must_call = body.tool_choice not in ("auto", "none")
        request = ModelRequest(
            history.system, messages, tools, sampling, history.files.__getitem__, must_call=must_call
        )
        return ChatRequest(sent, body, request, marks)

    async def answer(self, chat: ChatRequest, publish: Publish, send: SendChunk) -> ChatResult:
        """Record the step from `request` to `parsed`, and send its chunks. Cancelling stops the model."""
        publish(Request(chat.sent))
        completion = ResponseBuilder(self.name, chat.body, self._runner, send)
        end, parsed = await self._generate(chat.request, publish, completion)
        if len(parsed.calls) > 1 and not chat.body.parallel_tool_calls:
            parsed = structs.replace(parsed, calls=parsed.calls[:1], echo={})
        publish(parsed)
        if chat.request.must_call and end.finish == "stop" and not parsed.calls:
            raise HTTPError("serve.no_call", "tool_choice", 422)
        response = completion.finish(end, parsed)
        written = ModelMessage(completion.content, completion.thinking, parsed.calls, parsed.author, parsed.echo)
        mark = mark_after(chat.marks[-1], written)
        self._memory.keep(mark, chat.request.sampling.thinking, written)
        return ChatResult(response, end.finish, parsed, mark)

    async def _generate(
        self, request: ModelRequest, publish: Publish, completion: ResponseBuilder
    ) -> tuple[ModelEnd, Parsed]:
        async with aclosing(self.model.stream(request)) as events:
            async for event in events:
                if isinstance(event, Parsed):
                    parsed = event
                    continue
                publish(event)
                completion.take(event)  # not the stored one, in which a key would be masked
                if isinstance(event, ModelEnd):
                    end = event
                elif completion.stopped:
                    so_far = Parsed(completion.thinking, completion.content, (), author=self.model.author)
                    publish(end := completion.end_at_stop())
                    return end, so_far
        return end, parsed

    def _sampling(self, body: ChatBody) -> Sampling:
        """The request's choices over the user's settings. With no limit in either, the window is the limit."""
        effort = EFFORTS.get(body.reasoning_effort)
        if effort not in (None, "off") and not self._runner.family.thinking_tags:
            raise HTTPError("serve.cannot_think", "reasoning_effort", family=self._runner.family.name)
        if body.max_tokens and body.max_completion_tokens and body.max_tokens != body.max_completion_tokens:
            raise HTTPError("serve.two_limits", "max_tokens")
        asked = Sampling(
            temperature=0 if body.top_p == 0 else body.temperature,  # that cut leaves only the likeliest
            top_p=body.top_p or None,
            top_k=body.top_k and max(body.top_k, 0),  # vLLM's clients write -1 for no cut
            seed=body.seed and body.seed % 2**63,
            max_new_tokens=body.max_completion_tokens
            or body.max_tokens
            or self.sampling.max_new_tokens
            or self.model.window,
            thinking=effort,
        )
        return replace(self.sampling, **{name: value for name, value in asdict(asked).items() if value is not None})

    def _shows_tools(self) -> bool:
        """A family that was taught no calls leaves tools out of its prompt."""
        render, bare = self._runner.family.render, ModelRequest((), ())
        return list(render(bare)) != list(render(replace(bare, tools=[ToolSpec("any", "", {})])))

    def _tools(self, body: ChatBody) -> tuple[ToolSpec, ...]:
        """Those that the model is told of."""
        if body.tools and body.tool_choice != "none" and not self._shows_tools():
            raise HTTPError("serve.cannot_call", "tools", family=self._runner.family.name)
        tools: dict[str, ToolSpec] = {}
        for place, function in enumerate(tool.function for tool in body.tools):
            if function.name in tools:
                raise HTTPError("serve.duplicate", f"tools[{place}].function.name", name=function.name)
            if function.strict and not self.model.settings.grammar:
                raise HTTPError("serve.needs_grammar", f"tools[{place}].function.strict")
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
