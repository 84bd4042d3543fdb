"""Publishing a session's events: each is masked, stored, applied to the conversation, and only then shown."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar, cast

import msgspec

from glasshound.core import events
from glasshound.core.events import AnyEvent, Event
from glasshound.core.i18n import well_formed
from glasshound.core.secrets import Secrets
from glasshound.journal.call_tally import CallTally
from glasshound.journal.conversation import Conversation
from glasshound.journal.masking import StreamMasker, masked_fields
from glasshound.journal.request_delta import DeltaCodec
from glasshound.journal.store import Journal, JournalFailure
from glasshound.journal.usage import UsageTotals

BATCH_SECONDS = 0.02
_CHUNKS = (events.Delta, events.Token, events.ToolOutput)
# These may come in the middle of a stream.
_INTERLEAVED = (
    events.SubAgentUsage,
    events.SubAgentChanges,
    events.JobChanges,
    events.PluginMessage,
    events.Progress,
    events.Job,
    events.Snapshot,
)
Listener = Callable[[AnyEvent], None]
E = TypeVar("E", bound=Event)


class Recorder:
    def __init__(self, journal: Journal, session: str, secrets: Secrets) -> None:
        self.journal, self.session, self.secrets = journal, session, secrets
        self.listeners: list[Listener] = []
        self.conversation = Conversation()
        self.spend = UsageTotals()
        self.turn_spend = UsageTotals()
        self.turn_calls = CallTally()
        self._in_step = False
        self._deltas = DeltaCodec()
        self._batch: list[tuple[Event, bytes]] = []
        self._streams = StreamMasker(secrets, self._publish)
        self._seq = 0
        self.open()

    def open(self) -> None:
        """Lock the session, and read what other processes have added. It may be opened again after `close`."""
        self._lock = self.journal.acquire(self.session)
        for event in self.journal.stored_events(self.session, self._seq, events.STREAMED):
            self._apply(event)
        self._seq = self.journal.last_seq(self.session)

    def publish(self, event: E, when: float | None = None) -> E:
        """Store the event, then pass it to the conversation and the listeners. Return it as they saw it.

        `when` is its time, if that is not now. A piece of streamed text may have to wait for the next, in case they
        spell a secret together, so it is returned as it was given.
        """
        if isinstance(event, _CHUNKS):
            self._streams.add(event, when or time.time())
            return event
        if isinstance(event, events.StepStart):
            self._streams.end()
        elif not isinstance(event, _INTERLEAVED):
            self._streams.flush()
        return cast(E, self._publish(event, when or time.time()))

    def masked(self, event: E) -> E:
        """Return the event as it would be stored."""
        return cast(E, self._masked(event)[0])

    @contextmanager
    def between_steps(self) -> Iterator[None]:
        """What is published inside belongs to no step."""
        in_step, self._in_step = self._in_step, False
        try:
            yield
        finally:
            self._in_step = in_step

    def close(self) -> None:
        self._streams.end()
        self._flush()
        self._batch.clear()
        self._lock.close()

    def _publish(self, event: Event, when: float) -> Event:
        store = self._store_batched if type(event) in events.STREAMED else self._store_now
        live = store(event, when)
        for listener in self.listeners:
            listener(cast(AnyEvent, live))
        return live

    def _store_now(self, event: Event, when: float) -> Event:
        stored, data = self._masked(self._deltas.pack(event))
        self._stamp(stored, when)
        self.journal.append([*self._batch, (stored, data)])
        self._batch.clear()
        self._seq = stored.seq
        whole = self._apply(stored)
        # Listeners get a request as a delta. Each whole one repeats the history, so output would grow quadratically.
        return stored if isinstance(stored, events.Request) else whole

    def _store_batched(self, event: Event, when: float) -> Event:
        """Batch a streamed event. There are many, and they do not change the conversation."""
        stored, data = self._masked(event)
        self._stamp(stored, when)
        if not self._batch:
            asyncio.get_running_loop().call_later(BATCH_SECONDS, self._flush)
        self._batch.append((stored, data))
        self._seq = stored.seq
        return stored

    def _masked(self, event: Event) -> tuple[Event, bytes]:
        """Return the event and its JSON, without secrets or text that UTF-8 cannot hold."""
        try:
            data = msgspec.json.encode(event)
        except UnicodeEncodeError:
            data = well_formed(json.dumps(msgspec.to_builtins(event), ensure_ascii=False)).encode()
            event = msgspec.json.decode(data, type=type(event))
        if not self.secrets.is_in_json(data):
            return event, data
        # Decoded first, so that whatever a field held is now plain text, lists and objects.
        event = masked_fields(msgspec.json.decode(data, type=type(event)), lambda text, _: self.secrets.mask(text))
        return event, msgspec.json.encode(event)

    def _stamp(self, event: Event, when: float) -> None:
        event.seq, event.session, event.time = self._seq + 1, self.session, when
        conversation = self.conversation
        if isinstance(event, events.RunStart):
            event.turn = conversation.turn + 1
        elif conversation.running:
            event.turn = conversation.turn
            if isinstance(event, events.StepStart):
                event.step = conversation.step + 1
            elif self._in_step and not isinstance(event, events.Fork):
                event.step = conversation.step

    def _apply(self, stored: Event) -> Event:
        self.conversation.apply(stored)
        match stored:
            case events.RunStart() | events.Fork():
                self.turn_spend, self.turn_calls, self._in_step = UsageTotals(), CallTally(), False
            case events.ToolCall() | events.ApprovalRequest() | events.ToolResult():
                self.turn_calls.apply(stored)
            case events.StepStart():
                self._in_step = True
            case events.ModelEnd() | events.SubAgentUsage():
                self.spend.add(stored)
                self.turn_spend.add(stored)
            case events.Request() | events.Context():
                return self._deltas.unpack(stored)
        return stored

    def _flush(self) -> None:
        if self._batch:
            with suppress(JournalFailure):  # the batch stays, and the next event meets the failure and reports it
                self.journal.append(self._batch)
                self._batch.clear()
