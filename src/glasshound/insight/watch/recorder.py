"""Records the proxy's traffic as one session, or several if conversations run side by side."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace

import msgspec

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import ToolMessage, UserMessage
from glasshound.engine.model_call import with_runnable_calls
from glasshound.engine.openai_server.schema import as_glasshound_error, read_object
from glasshound.engine.openai_server.sessions import MAX_OPEN_SESSIONS, ClientSession
from glasshound.insight.watch.proxy import ProxyCall
from glasshound.insight.watch.requests import ClientRequest, read_request
from glasshound.insight.watch.responses import ASSEMBLERS, deltas_of
from glasshound.journal.recorder import Recorder
from glasshound.models.hosted.errors import ProviderError, classify_error
from glasshound.models.hosted.openai_chat.response import THINK_CLOSE
from glasshound.models.hosted.prices import Prices
from glasshound.models.hosted.protocol import ModelResponse


class WatchRecorder:
    def __init__(
        self, new_recorder: Callable[[], Recorder], start: events.RunStart, warn: Callable[[GlasshoundError], None]
    ) -> None:
        self._new_recorder, self._start, self._warn = new_recorder, start, warn
        self._open: list[_Conversation] = []

    async def record(self, call: ProxyCall) -> None:
        try:
            request = read_request(call.protocol, read_object(call.body))
            await self._conversation_for(request).record_step(request, call)
        except Exception as error:  # noqa: BLE001 (a boundary: the watched program must go on, recorded or not)
            self._warn(GlasshoundError("watch.unrecorded", cause=as_glasshound_error(error).worded(self._start.lang)))

    def close(self) -> None:
        with ExitStack() as closing:
            for one in self._open:
                closing.callback(one.close, one.error)

    def _conversation_for(self, request: ClientRequest) -> "_Conversation":
        free = [one for one in self._open if not one.busy]
        matches = [t for t in free if t.is_continued_by(request)] or [t for t in free if t.is_corrected_by(request)]
        if matches := matches or [t for t in free if not t.awaited]:
            return matches[0]
        if len(self._open) >= MAX_OPEN_SESSIONS and free:
            self._open.remove(free[0])
            free[0].close()
        self._open.append(_Conversation(self._new_recorder(), self._start))
        return self._open[-1]


class _Conversation(ClientSession):
    def __init__(self, recorder: Recorder, start: events.RunStart) -> None:
        super().__init__(recorder, start)
        self.busy = False
        self.awaited: dict[str, str] = {}  # our id of each unanswered call, by the client's id
        self.error: GlasshoundError | None = None  # of the last request
        self._answer: ModelResponse | None = None
        self._answered_at = 0  # the seq of its `parsed`
        self._stored_ids: Sequence[str] = ()  # the provider's, for that answer
        self._key: list[str | None] = []
        self._provider_id = ""
        self._attempts, self._failed_at = 0, 0.0

    def is_continued_by(self, request: ClientRequest) -> bool:
        if self.error or not self._answer:
            return request.key == self._key
        if any(id in self._stored_ids for id in request.cited):
            return True
        if request.conversation:
            return request.conversation == self._provider_id
        if self.awaited:
            return any(isinstance(message, ToolMessage) and message.call_id in self.awaited for message in request.new)
        if request.last_reply is None:
            return False
        # A client may keep thinking that came in tags, and a prefill that it gave the model.
        theirs, ours = "".join(request.last_reply.split()), "".join(self._answer.reply.split())
        prefill = "".join((self._key[0] or "").split()) if len(self._key) == 1 else ""
        return ours in (theirs.removeprefix(prefill), theirs, theirs.partition(THINK_CLOSE)[2] or theirs)

    def is_corrected_by(self, request: ClientRequest) -> bool:
        """Whether the client dropped the last answer and extended its request, as some do after a bad call."""
        size = len(self._key)
        return 1 < size < len(request.key) and request.key[:size] == self._key and not self.error

    async def record_step(self, request: ClientRequest, call: ProxyCall) -> None:
        self.busy = True
        try:
            self._begin(request, call)
            self.recorder.publish(events.Request(request.body), call.began)
            self._end(await self._assemble(call), request, call)
        except ProviderError as error:
            self._fail(classify_error(error, call.endpoint.display_url, self.recorder.secrets), call)
        except GlasshoundError as error:
            self._fail(error, call)
        finally:
            self.busy = False

    def _begin(self, request: ClientRequest, call: ProxyCall) -> None:
        continued = self.is_continued_by(request)
        recorded = len(self._key) - 1 if not continued and self.is_corrected_by(request) else 0
        error, self.error, self._key, self._provider_id = self.error, None, request.key, request.conversation
        if error and continued:
            self._attempts += 1
            waited = round(max(call.began - self._failed_at, 0), 2)
            self.recorder.publish(events.Retry(error.code, error.data, attempt=self._attempts, seconds=waited))
            return
        self._attempts, self.now = 0, call.began
        self.start = msgspec.structs.replace(self.start, model=request.model)
        prompts = [message.text for message in request.new[recorded:] if isinstance(message, UserMessage)]
        if continued:
            for message in request.new:
                if isinstance(message, ToolMessage) and (ours := self.awaited.pop(message.call_id, None)):
                    self.record_message(replace(message, call_id=ours))
            self.interrupt_open_calls()
        elif recorded:
            self.interrupt_open_calls()
            if any(one.seq == self._answered_at for one in self.recorder.conversation.exchanges):  # none if empty
                self.recorder.publish(events.HistoryEdit("pop", (self._answered_at,)), self.now)
        else:
            self.end_turn("user_stopped", error=error)
            if exchanges := self.recorder.conversation.exchanges:
                self.recorder.publish(events.HistoryEdit("restart", tuple(one.seq for one in exchanges)), self.now)
            prompts = prompts or [request.last_prompt]
        if prompts:
            self.record_message(UserMessage("\n\n".join(prompts)))
        self.awaited = {}
        self.begin_step(request.system, request.tools)
        self.now = None

    async def _assemble(self, call: ProxyCall) -> ModelResponse:
        assembler = ASSEMBLERS[call.protocol]()
        async for delta in deltas_of(call, assembler):
            if delta.text:
                self.recorder.publish(delta)
        self._stored_ids = assembler.stored_ids
        return assembler.whole()

    def _end(self, answer: ModelResponse, request: ClientRequest, call: ProxyCall) -> None:
        entry = call.endpoint.entry
        if entry.name != request.model:
            entry = msgspec.structs.replace(entry, name=request.model, price=None)
        cost = Prices(replace(call.endpoint, entry=entry)).cost_sync(answer.usage, answer.cost)
        seconds, first = call.last_byte - call.began, call.first_byte - call.began
        first_output = first if request.body.get("stream") else None
        self.recorder.publish(events.ModelEnd(answer.finish, seconds, first_output, answer.usage, cost))
        parsed = events.Parsed(answer.thinking, answer.reply, answer.calls)
        parsed = self.recorder.publish(with_runnable_calls(parsed, answer.finish, self.recorder))
        self.awaited = {theirs.id: ours.id for theirs, ours in zip(answer.calls, parsed.calls, strict=False)}
        self._answer, self._answered_at = answer, parsed.seq
        self.record_outcome(parsed, answer.finish)

    def _fail(self, error: GlasshoundError, call: ProxyCall) -> None:
        """The client may try again, so the turn stays open."""
        self.error, self._failed_at = error, call.last_byte
        self.recorder.publish(events.Notice(error.code, error.data))
