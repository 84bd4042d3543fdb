"""Record clients' requests, one at a time, each in the session that it continues or in a new one."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, translate
from glasshound.core.messages import (
    Json,
    Media,
    Message,
    ModelMessage,
    PromptSection,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from glasshound.core.turn_commands import Stop
from glasshound.engine.openai_server.model import ChatRequest, ChatResult, ServedModel
from glasshound.engine.openai_server.response import SendChunk
from glasshound.engine.openai_server.schema import as_glasshound_error
from glasshound.engine.system_prompt import record_if_changed
from glasshound.engine.turn import POLL_SECONDS
from glasshound.journal.recorder import Recorder

MAX_OPEN_SESSIONS = 32  # sessions that a request can continue; each holds a file lock


class CompletionService:
    def __init__(self, served: ServedModel, new_recorder: Callable[[], Recorder], start: events.RunStart) -> None:
        self.served, self._new_recorder, self._start = served, new_recorder, start
        self._open: list[_Conversation] = []  # latest first
        self._lock = asyncio.Lock()
        self._tasks: set[asyncio.Task[Json]] = set()

    def start(self, chat: ChatRequest, send: SendChunk) -> asyncio.Task[Json]:
        """The task sends the chunks and returns the response. Cancelling it stops the model."""
        task = asyncio.create_task(self._answer(chat, send))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        with ExitStack() as closing:
            while self._open:
                closing.callback(self._open.pop().close)

    async def _answer(self, chat: ChatRequest, send: SendChunk) -> Json:
        async with self._lock:
            client = self._claim_session(chat)
            stop_watcher = asyncio.create_task(self._cancel_on_stop(client.recorder, asyncio.current_task()))
            try:
                client.record_request(chat)
                answer = await self.served.answer(chat, client.recorder.publish, send)
                client.record_answer(chat, answer)
            except asyncio.CancelledError:
                client.close()
                raise
            except Exception as error:  # the turn's boundary
                client.close(as_glasshound_error(error))
                raise
            finally:
                stop_watcher.cancel()
            self._open.insert(0, client)
            if len(self._open) > MAX_OPEN_SESSIONS:
                self._open.pop().close()
            return answer.response

    def _claim_session(self, chat: ChatRequest) -> "_Conversation":
        found = max(self._open, key=lambda client: client.shared_messages(chat), default=None)
        if found and found.shared_messages(chat):
            self._open.remove(found)
            found.recorder.journal.take_commands(found.recorder.session)  # discard those sent while idle
            return found
        return _Conversation(self._new_recorder(), self._start)

    async def _cancel_on_stop(self, recorder: Recorder, task: asyncio.Task[Json] | None) -> None:
        """`glasshound stop` and the web UI leave their command in the journal."""
        assert task
        while Stop() not in recorder.journal.take_commands(recorder.session):
            await asyncio.sleep(POLL_SECONDS)
        task.cancel()


def client_run_start(harness: str, model: str, folder: Path, lang: Lang) -> events.RunStart:
    """The client runs the agent and its approvals, so `agent` and `mode` are empty."""
    return events.RunStart(harness, agent="", model=model, prompt="", lang=lang, folder=str(folder), mode="")


class ClientSession:
    """A client's conversation as a session. The client runs the calls, so a turn stays open for their results."""

    def __init__(self, recorder: Recorder, start: events.RunStart) -> None:
        self.recorder, self.start = recorder, start
        self.now: float | None = None  # the timestamp for events, if they happened earlier

    def record_message(self, message: Message) -> None:
        """The message's media must already be in the journal."""
        conversation = self.recorder.conversation
        match message:
            case UserMessage(text, media=()) if conversation.running:
                self._publish(events.Steering(text))
            case UserMessage(text, media):
                self.end_turn("user_stopped")
                self._start_turn(text, media)
            case ModelMessage(reply, thinking, calls):  # an answer from before this session
                self._require_turn()
                self._publish(events.StepStart())
                self.record_outcome(self.recorder.publish(events.Parsed(thinking, reply, calls)), "stop")
            case ToolMessage(call_id, _, text, ok, media):
                name = conversation.open_calls[call_id].call.name
                self._publish(events.ToolResult(call_id, name, "ok" if ok else "failed", text, shown=media))

    def begin_step(self, system: Sequence[PromptSection], tools: Sequence[ToolSpec]) -> None:
        self._require_turn()
        record_if_changed(self.recorder, system, tuple(tools), self.now)
        self._publish(events.StepStart())

    def record_outcome(self, parsed: events.Parsed, finish: events.Finish) -> None:
        for call in parsed.calls:
            self._publish(events.ToolCall(call.id, call.name, call.arguments))
        if not parsed.calls:
            self.end_turn("max_new_tokens" if finish == "length" else "no_tool_call", parsed.reply)

    def interrupt_open_calls(self) -> None:
        text = translate("serve.no_result", self.start.lang)
        for call in [waiting.call for waiting in self.recorder.conversation.open_calls.values()]:
            self._publish(events.ToolResult(call.id, call.name, "interrupted", text))

    def end_turn(self, reason: events.StopReason, reply: str = "", error: GlasshoundError | None = None) -> None:
        if error:
            self._publish(events.Error(error.code, error.data))
        self.interrupt_open_calls()
        if self.recorder.conversation.running:
            self._publish(events.RunEnd("error" if error else reason, reply))

    def close(self, error: GlasshoundError | None = None) -> None:
        try:
            self.end_turn("user_stopped", error=error)
        finally:
            self.recorder.close()

    def _require_turn(self) -> None:
        if not self.recorder.conversation.running:
            self._start_turn("", ())

    def _start_turn(self, prompt: str, media: tuple[Media, ...]) -> None:
        self._publish(structs.replace(self.start, prompt=prompt, media=media))

    def _publish(self, event: events.Event) -> None:
        self.recorder.publish(event, self.now)


class _Conversation(ClientSession):
    _length, _fingerprint = 0, b""  # of the messages recorded so far

    def shared_messages(self, chat: ChatRequest) -> int:
        """Count the request's messages that are recorded here, or 0 if it does not continue the last answer."""
        continues = self._length < len(chat.fingerprints) and chat.fingerprints[self._length - 1] == self._fingerprint
        return self._length if continues else 0

    def record_request(self, chat: ChatRequest) -> None:
        for message in chat.request.messages[self._length :]:
            self.record_message(self._with_stored_media(message, chat))
        self.begin_step(chat.request.system, chat.request.tools)

    def record_answer(self, chat: ChatRequest, answer: ChatResult) -> None:
        self._length, self._fingerprint = len(chat.fingerprints) + 1, answer.fingerprint
        self.record_outcome(answer.parsed, answer.finish)

    def _with_stored_media(self, message: Message, chat: ChatRequest) -> Message:
        load, journal, session = chat.request.load_media, self.recorder.journal, self.recorder.session
        if isinstance(message, ModelMessage) or not load:
            return message
        media = (structs.replace(file, digest=journal.put_blob(session, load(file.digest))) for file in message.media)
        return replace(message, media=tuple(media))
