"""What passes the proxy, as sessions. One holds it all, unless conversations run side by side."""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace

import httpx2
import msgspec

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import ToolMessage, UserMessage
from glasshound.engine.model_call import with_runnable_calls
from glasshound.engine.openai_server.schema import as_glasshound_error, read_object
from glasshound.engine.openai_server.sessions import MAX_OPEN_SESSIONS, ClientSession
from glasshound.insight.watch.proxy import ProxyCall
from glasshound.insight.watch.requests import ClientRequest, read_request
from glasshound.insight.watch.responses import ASSEMBLERS
from glasshound.journal.recorder import Recorder
from glasshound.models.hosted.errors import ProviderError, classify_error
from glasshound.models.hosted.limits import MAX_BYTES
from glasshound.models.hosted.openai_chat.response import THINK_CLOSE
from glasshound.models.hosted.prices import Prices
from glasshound.models.hosted.protocol import ModelResponse

_DONE = object()  # the server has said that this was all


class WatchRecorder:
    def __init__(
        self, new_recorder: Callable[[], Recorder], start: events.RunStart, warn: Callable[[GlasshoundError], None]
    ) -> None:
        self._new_recorder, self._start, self._warn = new_recorder, start, warn
        self._threads: list[_Thread] = []

    async def record(self, exchange: ProxyCall) -> None:
        try:
            asked = read_request(exchange.protocol, read_object(exchange.body))
            await self._thread_for(asked).follow_step(asked, exchange)
        except Exception as error:  # noqa: BLE001 (a boundary: the watched program must go on, recorded or not)
            self._warn(GlasshoundError("watch.unrecorded", cause=as_glasshound_error(error).worded(self._start.lang)))

    def close(self) -> None:
        with ExitStack() as closing:
            for thread in self._threads:
                closing.callback(thread.close, thread.fault)

    def _thread_for(self, asked: ClientRequest) -> "_Thread":
        free = [thread for thread in self._threads if not thread.busy]
        suited = [t for t in free if t.is_continued_by(asked)] or [t for t in free if t.is_corrected_by(asked)]
        if suited := suited or [t for t in free if not t.awaited]:
            return suited[0]
        if len(self._threads) >= MAX_OPEN_SESSIONS and free:
            self._threads.remove(free[0])
            free[0].close()
        self._threads.append(_Thread(self._new_recorder(), self._start))
        return self._threads[-1]


class _Thread(ClientSession):
    """One conversation."""

    def __init__(self, recorder: Recorder, start: events.RunStart) -> None:
        super().__init__(recorder, start)
        self.busy = False
        self.awaited: dict[str, str] = {}  # our id of each call that lacks a result, by the id that the client knows
        self.fault: GlasshoundError | None = None  # of the last request
        self._answer: ModelResponse | None = None
        self._answered_at = 0  # the seq of its `parsed`
        self._gist: list[str | None] = []
        self._conversation = ""  # the provider's id for it
        self._attempts, self._failed_at = 0, 0.0

    def is_continued_by(self, asked: ClientRequest) -> bool:
        if self.fault or not self._answer:
            return asked.gist == self._gist
        if any(id in (self._answer.echo.get("id"), *self._answer.echo.get("items", ())) for id in asked.cited):
            return True
        if asked.conversation:
            return asked.conversation == self._conversation
        if self.awaited:
            return any(isinstance(message, ToolMessage) and message.call_id in self.awaited for message in asked.news)
        if asked.last_reply is None:
            return False
        # A client may keep the thinking that came between tags, and the opening that it gave the model itself.
        theirs, ours = "".join(asked.last_reply.split()), "".join(self._answer.reply.split())
        opening = "".join((self._gist[0] or "").split()) if len(self._gist) == 1 else ""
        return ours in (theirs.removeprefix(opening), theirs, theirs.partition(THINK_CLOSE)[2] or theirs)

    def is_corrected_by(self, asked: ClientRequest) -> bool:
        """Whether the client left the last answer out and only added to its request, as some do after a bad call."""
        size = len(self._gist)
        return 1 < size < len(asked.gist) and asked.gist[:size] == self._gist and not self.fault

    async def follow_step(self, asked: ClientRequest, exchange: ProxyCall) -> None:
        self.busy = True
        try:
            self._begin(asked, exchange)
            self.recorder.publish(events.Request(asked.body), exchange.began)
            self._end(await self._gathered(exchange), asked, exchange)
        except ProviderError as refusal:
            self._fail(classify_error(refusal, exchange.endpoint.display_url, self.recorder.secrets), exchange)
        except GlasshoundError as error:
            self._fail(error, exchange)
        finally:
            self.busy = False

    def _begin(self, asked: ClientRequest, exchange: ProxyCall) -> None:
        continued = self.is_continued_by(asked)
        heard = len(self._gist) - 1 if not continued and self.is_corrected_by(asked) else 0
        fault, self.fault, self._gist, self._conversation = self.fault, None, asked.gist, asked.conversation
        if fault and continued:
            self._attempts += 1
            waited = round(max(exchange.began - self._failed_at, 0), 2)
            self.recorder.publish(events.Retry(fault.code, fault.data, attempt=self._attempts, seconds=waited))
            return
        self._attempts, self.now = 0, exchange.began
        self.start = msgspec.structs.replace(self.start, model=asked.model)
        said = [message.text for message in asked.news[heard:] if isinstance(message, UserMessage)]
        if continued:
            for message in asked.news:
                if isinstance(message, ToolMessage) and (ours := self.awaited.pop(message.call_id, None)):
                    self.record_message(replace(message, call_id=ours))
            self.interrupt_open_calls()
        elif heard:
            self.interrupt_open_calls()
            if any(one.seq == self._answered_at for one in self.recorder.conversation.exchanges):  # none if empty
                self.recorder.publish(events.HistoryEdit("pop", (self._answered_at,)), self.now)
        else:
            self.end_turn("user_stopped", error=fault)
            if exchanges := self.recorder.conversation.exchanges:
                self.recorder.publish(events.HistoryEdit("prune", tuple(one.seq for one in exchanges)), self.now)
            said = said or [asked.last_prompt]
        if said:
            self.record_message(UserMessage("\n\n".join(said)))
        self.awaited = {}
        self.begin_step(asked.system, asked.tools)
        self.now = None

    async def _gathered(self, exchange: ProxyCall) -> ModelResponse:
        gatherer = ASSEMBLERS[exchange.protocol]()
        chunk: object = None
        async for chunk in _chunks_of(exchange):
            if chunk is not _DONE:
                self._stream(gatherer.take(chunk))
            if gatherer.finish and exchange.protocol != "chat":  # there, the usage comes after the finish
                break
        self._stream(gatherer.ended(chunk is _DONE))
        if not gatherer.finish:
            raise exchange.fault or GlasshoundError("watch.cut")
        return gatherer.whole()

    def _stream(self, deltas: Iterator[events.Delta]) -> None:
        for delta in deltas:
            if delta.text:
                self.recorder.publish(delta)

    def _end(self, answer: ModelResponse, asked: ClientRequest, exchange: ProxyCall) -> None:
        entry = exchange.endpoint.entry
        if entry.name != asked.model:
            entry = msgspec.structs.replace(entry, name=asked.model, price=None)
        cost = Prices(replace(exchange.endpoint, entry=entry)).cost_sync(answer.usage, answer.cost)
        seconds, first = exchange.last_byte - exchange.began, exchange.first_byte - exchange.began
        publish = self.recorder.publish
        publish(
            events.ModelEnd(answer.finish, seconds, first if asked.body.get("stream") else None, answer.usage, cost)
        )
        parsed = publish(
            with_runnable_calls(
                events.Parsed(answer.thinking, answer.reply, answer.calls), answer.finish, self.recorder
            )
        )
        self.awaited = {theirs.id: ours.id for theirs, ours in zip(answer.calls, parsed.calls, strict=False)}
        self._answer, self._answered_at = answer, parsed.seq
        self.record_outcome(parsed, answer.finish)

    def _fail(self, error: GlasshoundError, exchange: ProxyCall) -> None:
        """The client may try again, so the turn stays open."""
        self.fault, self._failed_at = error, exchange.last_byte
        self.recorder.publish(events.Notice(error.code, error.data))


async def _chunks_of(exchange: ProxyCall) -> AsyncIterator[object]:
    await exchange.begun.wait()
    if not exchange.status:
        return
    headers = {"content-type": exchange.headers.get("content-type", "")}
    response = httpx2.Response(200, headers=headers, content=exchange.answer(), request=httpx2.Request("POST", "/"))
    if exchange.status >= 300:
        raise ProviderError((await response.aread()).decode(errors="replace"), exchange.status, exchange.headers)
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
        raise exchange.fault or GlasshoundError("models.garbled", url=exchange.endpoint.display_url) from error
