"""What the page says while a turn waits, and what it offers after a failure. The markup is in `recovery.html`."""

import time
from typing import NamedTuple

from glasshound.core import events
from glasshound.core.i18n import Lang, translate
from glasshound.engine.harness import HARNESSES
from glasshound.journal.store import Journal
from glasshound.ui.commands.model_setup import ADD
from glasshound.ui.commands.retry import can_continue, is_progress
from glasshound.ui.render.events import call_line
from glasshound.ui.web.chat import ChatView
from glasshound.ui.web.dom import Dom, Element, Patches

_KEY_FAULTS = ("models.denied", "models.missing_key", "models.bad_key", "models.keyring")
_WINDOW_FAULTS = ("models.window_full", "models.truncated", "models.ollama_full")
_MODEL_FAULTS = ("models.", "local.", "gguf.", "vllm.", "turn.wait_too_long", "turn.window_too_small")


class NextAction(NamedTuple):
    label: str
    command: str


def remedy_for(code: str, lang: Lang) -> NextAction | None:
    """Return the command that most likely mends an error."""
    if code == "turn.no_model":
        return NextAction(translate("recovery.set_up", lang), f"/model {ADD}")
    if code in _KEY_FAULTS:
        return NextAction(translate("recovery.enter_key", lang), "/login")
    if code in _WINDOW_FAULTS:
        return NextAction(translate("recovery.compact", lang), "/compact")
    if code.startswith(_MODEL_FAULTS) and code != "models.key_stopped":
        return NextAction(translate("recovery.change_model", lang), "/model")
    return None


class RetryOffer:
    """Puts Retry under the last turn, if it ended without an answer. It must get each event after the chat."""

    def __init__(self, chat: ChatView) -> None:
        self._chat, self._dom = chat, Dom(chat.dom.lang, "recovery.html", chat.dom.patches, "-chat")
        self._start: events.RunStart | None = None
        self._has_progress = False
        self._remedy: NextAction | None = None
        self._offer: Element | None = None

    @property
    def is_possible(self) -> bool:
        """Another program's turn, or a sub-agent's, cannot be run again here."""
        return bool(self._chat.controls and self._start and self._start.harness in HARNESSES)

    def draw(self, event: events.AnyEvent) -> None:
        match event:
            case events.RunStart():
                self._start, self._has_progress, self._remedy = event, False, None
                self._withdraw()
            case events.Rewind(conversation=True) | events.HistoryEdit():
                self._withdraw()
            case events.Parsed() | events.Steering():
                self._has_progress |= is_progress(event)
            case events.Error():
                self._remedy = remedy_for(event.code, self._dom.lang)
            case events.RunEnd() if event.stop_reason != "no_tool_call" and self._start and self.is_possible:
                turn, continues = self._chat.turns[self._start.turn], self._has_progress and can_continue(self._start)
                self._offer = self._dom.add(turn, "retry_offer", event.seq, event, continues, self._remedy)

    def _withdraw(self) -> None:
        self._dom.remove(self._offer)
        self._offer = None


class TurnStatus:
    """What the running turn waits for and since when, and the steering that it has yet to read."""

    def __init__(self, journal: Journal, session: str, lang: Lang, patches: Patches) -> None:
        self._journal, self._session, self._dom = journal, session, Dom(lang, "recovery.html", patches)
        self.opened = time.time()  # by this, the browser corrects for a clock that differs from the journal's
        self._model = ""
        self._doing, self._since = "page.working", self.opened
        self._calls: dict[str, events.ToolCall] = {}
        self._started: dict[str, float] = {}
        self._compacting = False
        self._line, self._unread = self._dom.make("activity", "now"), self._dom.make("unread", "now")

    def draw(self, event: events.AnyEvent) -> None:
        doing = None
        match event:
            case events.RunStart() | events.Fork():
                self._model, self._doing, self._compacting, doing = event.model, "", False, "recovery.starting"
            case events.CompactionStart():
                self._compacting, doing = True, "recovery.compacting"
            case events.StepStart() | events.Compaction():
                self._compacting, doing = False, "recovery.waiting_for_model"
            case events.Request() | events.Context():
                doing = "recovery.compacting" if self._compacting else "recovery.waiting_for_model"
            case events.Delta() | events.Token() if not self._compacting:
                doing = "recovery.thinking" if event.channel == "thinking" else "recovery.writing"
            case events.Retry():
                doing = "recovery.waiting_to_retry"
            case events.Parsed():
                doing = "page.working"
            case events.ToolCall():
                self._calls[event.call_id] = event
            case events.ToolStart() if event.call_id in self._calls:
                self._started[event.call_id] = event.time
            case events.ToolResult():
                self._calls.pop(event.call_id, None)
                self._started.pop(event.call_id, None)
                self._doing, doing = "", "page.working"
        if doing and doing != self._doing:
            self._doing, self._since = doing, event.time

    def refresh(self) -> tuple[Element, Element]:
        """Return the status line and the list of unread steering, and patch whichever has changed."""
        lang = self._dom.lang
        if oldest := next(iter(self._started), None):
            line = translate("recovery.call", lang, call=call_line(self._calls[oldest], 80)), self._started[oldest]
        else:
            line = translate(self._doing, lang, model=self._model), self._since
        queued = [*self._journal.queued_steering(self._session).values()]
        for element, data in ((self._line, line), (self._unread, (queued,))):
            if element.data != data:
                self._dom.change(element, *data)
        return self._line, self._unread
