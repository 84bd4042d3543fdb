"""Reads the response to a watched request, with the assembler that Glasshound's own client uses."""

import json
from collections.abc import AsyncIterator, Callable, Iterator

import httpx2

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta
from glasshound.insight.watch.proxy import ProxyCall
from glasshound.models.hosted.anthropic_messages.response import MessagesAssembler
from glasshound.models.hosted.errors import ProviderError
from glasshound.models.hosted.limits import MAX_BYTES
from glasshound.models.hosted.openai_chat.response import ChatAssembler
from glasshound.models.hosted.openai_responses.response import ResponsesAssembler
from glasshound.models.hosted.protocol import Assembler, as_object, as_objects

_DONE = object()  # the server marked the end of the response


class _Chat(ChatAssembler):
    """Other clients also use custom tools and the older `function_call`, which we never ask for."""

    def take(self, chunk: object) -> Iterator[Delta]:
        for choice in as_objects(as_object(chunk).get("choices")):
            if choice.get("index"):  # with `n`, the first answer stands for all
                as_object(chunk)["choices"].remove(choice)
            message = as_object(choice.get("delta") or choice.get("message"))
            if older := as_object(message.get("function_call")):
                message["tool_calls"] = [{"index": 0, "id": older.get("name"), "function": older}]
            for call in as_objects(message.get("tool_calls")):
                if custom := as_object(call.get("custom")):
                    call["function"] = {"name": custom.get("name"), "arguments": {"input": custom.get("input")}}
        return super().take(chunk)


ASSEMBLERS: dict[str, Callable[[], Assembler]] = {
    "chat": _Chat,
    "responses": ResponsesAssembler,
    "anthropic": MessagesAssembler,
}


async def deltas_of(call: ProxyCall, assembler: Assembler) -> AsyncIterator[Delta]:
    """Feed the call's response to the assembler as it comes. Raise if it ends unfinished."""
    chunk: object = None
    async for chunk in _chunks_of(call):
        if chunk is not _DONE:
            for delta in assembler.take(chunk):
                yield delta
        if assembler.is_over:
            break
    for delta in assembler.rest():
        yield delta
    if chunk is _DONE:
        assembler.end()
    if not assembler.finish:
        raise call.error or GlasshoundError("watch.cut")


async def _chunks_of(call: ProxyCall) -> AsyncIterator[object]:
    await call.begun.wait()
    if not call.status:
        return
    headers = {"content-type": call.headers.get("content-type", "")}
    response = httpx2.Response(200, headers=headers, content=call.response(), request=httpx2.Request("POST", "/"))
    if call.status >= 300:
        raise ProviderError((await response.aread()).decode(errors="replace"), call.status, call.headers)
    try:
        if "text/event-stream" not in headers["content-type"].lower():
            yield json.loads(await response.aread())
            yield _DONE
            return
        async for event in httpx2.EventSource(response, MAX_BYTES):
            if event.data.strip() == "[DONE]":
                yield _DONE
                return
            if event.data.strip():
                yield json.loads(event.data)
    except (ValueError, RecursionError, httpx2.SSEError) as error:
        raise call.error or GlasshoundError("models.garbled", url=call.endpoint.display_url) from error
