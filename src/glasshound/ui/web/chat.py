"""The chat pane: where each event goes. `templates/chat.html` has the markup."""

from dataclasses import dataclass
from typing import assert_never

from glasshound.core import events
from glasshound.core.i18n import Lang, translate
from glasshound.journal.conversation import Conversation
from glasshound.journal.queries import rewinds_in_force
from glasshound.ui.render.events import Minor, RequestDetail, answers_in
from glasshound.ui.web.dom import Dom, Element, Patches
from glasshound.ui.web.loop_tab import LoopView

FOLD_STEPS = 20
# These add nothing to the turn itself. `draw` sends some of them to a call's row or to the streamed text.
_PassedOver = (
    Minor | RequestDetail | events.Token | events.Delta | events.ToolStart | events.ToolOutput
    | events.SubAgentStart | events.Reminder | events.Error
)  # fmt: skip


@dataclass
class CallRow:
    """A call that has no result yet."""

    element: Element
    badge: Element
    output: Element | None = None
    asked: events.ApprovalRequest | events.Question | None = None


class ChatView:
    def __init__(self, session: str, lang: Lang, patches: Patches, controls: bool = False) -> None:
        self.controls = controls
        self.session, self.dom = session, Dom(lang, "chat.html", patches, "-chat")
        self.root = self.dom.make("turns", "all")
        self.turn: Element | None = None  # while one is open
        self.turns: dict[int | None, Element] = {}
        self.forms: dict[str, Element] = {}  # the open approvals and questions, by call id
        self.folding = False  # while set, steps are left out, and the browser fetches them a fold at a time
        self.deleted: set[str] = set()  # ancestors that cannot be linked to
        self._changed: set[str] = set()  # files, in the open turn
        self._fold: Element | None = None
        self._started = 0.0
        self._summarising = False
        self._rows: dict[str, CallRow] = {}
        self._progress: Element | None = None
        self._unparsed: list[Element] = []  # the step's streamed text, until `Parsed` replaces it
        self._paragraph = ""  # the text of the last of those

    def draw(self, event: events.AnyEvent) -> None:
        if isinstance(event, events.Fork) and self.turn:
            self._started = event.time
            if event.prompt is not None:
                with_files = self.turn.data[4:] if event.attached is None else (event,)
                self.dom.change(self.turn, *self.turn.data[:3], event.prompt, *with_files)
        if isinstance(event, events.ToolResult | events.SubAgentChanges | events.JobChanges | events.RunEnd):
            self._changed.update(event.changed or ())  # a fork's `RunEnd` lacks those of the steps that it shares
        if self._folded(event):
            return
        if self._progress and not isinstance(event, events.Progress):
            self.dom.remove(self._progress)
            self._progress = None
        if isinstance(event, events.Token | events.Delta):
            if not (self._summarising or event.channel == "tool_call" or getattr(event, "special", False)):
                self._write(event)
            return
        if row := self._rows.get(getattr(event, "call_id", "")):
            self._draw_in_row(row, event)
        self._draw_in_turn(event)
        if text := self.dom.describe(event):
            self._add("remark", event, text)
        if isinstance(event, events.JobChanges):
            self._add("job_diff", event)

    def _folded(self, event: events.Event) -> bool:
        if isinstance(event, events.RunEnd) or not self.folding:
            self._fold = None
        elif isinstance(event, events.StepStart):
            if self._fold and self._fold.data[2] < FOLD_STEPS:
                self._fold.data = (*self._fold.data[:2], self._fold.data[2] + 1)
            else:
                self._fold = self._add("fold", event, self.session, 1)
        return self._fold is not None

    def _add(self, macro: str, event: events.Event, *data: object) -> Element:
        return self.dom.add(self.turn or self.root, macro, event.seq, event, *data)

    def _draw_in_turn(self, event: events.AnyEvent) -> None:
        match event:
            case events.RunStart():
                self.turn = self.dom.add(self.root, "turn", event.turn, event, self.session, self.controls)
                self.turns[event.turn] = self.turn
                self._started = event.time
            case events.Fork():
                self._add("forked", event, self.controls, self.deleted)
            case events.Progress() if self._progress:
                self.dom.change(self._progress, event)
            case events.Progress():
                self._progress = self._add("progress", event)
            case events.StepStart() | events.Compaction():
                self._summarising = False
            case events.CompactionStart():
                self._summarising = True
                self._drop_unparsed()
            case events.Retry():
                self._drop_unparsed()
            case events.Parsed():
                self._drop_unparsed()
                if event.thinking.strip() or event.reply.strip():
                    self._add("reply", event)
            case events.ToolCall():
                element = self._add("call_row", event)
                self._rows[event.call_id] = CallRow(element, self.dom.add(element, "badge", event.seq, event))
            case events.ApprovalRequest():
                self.forms[event.call_id] = self._add("decide", event)
            case events.Question():
                self.dom.remove(self.forms.get(event.call_id))  # an MCP server may ask again within one call
                self.forms[event.call_id] = self._add("question", event)
            case events.Approval(allowed=False, by="user" | "timeout") if form := self.forms.pop(event.call_id, None):
                self.dom.remove(form)
                request, row = form.data[0], self._rows.get(event.call_id)
                subject = "" if row or request.why == "plan" else request.subject  # a sub-agent's call has no row here
                self.dom.add(row.element if row else self.turn or self.root, "refusal", event.seq, event, subject)
            case events.Approval() | events.ToolResult():
                self.dom.remove(self.forms.pop(event.call_id, None))
            case events.Steering():
                self._add("steering", event)
            case events.RunEnd():
                while self.forms:
                    self.dom.remove(self.forms.popitem()[1])
                if self._changed:
                    self._add("changed_files", event, sorted(self._changed), self.controls)
                    self._changed = set()
                self._add("ending", event, event.time - self._started)
                self.turn, self._unparsed = None, []
            case _ if isinstance(event, _PassedOver):
                pass
            case _:
                assert_never(event)

    def _draw_in_row(self, row: CallRow, event: events.Event) -> None:
        match event:
            case events.ApprovalRequest() | events.Question():
                row.asked = event
                self.dom.change(row.badge, event)
            case events.ToolStart():
                self.dom.change(row.badge, event)
            case events.ToolOutput():
                row.output = row.output or self.dom.add(row.element, "live_output", event.seq)
                self.dom.write(row.output, "chunk", event)
            case events.ToolResult():
                self.dom.remove(row.output)
                self.dom.change(row.badge, event)
                if event.diff or event.images or event.shown or event.outcome in ("failed", "invalid"):
                    self.dom.add(row.element, "outcome", event.seq, event, self.session)
                if isinstance(row.asked, events.Question) and (pairs := answers_in(event, row.asked)):
                    self.dom.add(row.element, "answers", event.seq, event, pairs)
                if event.outcome == "refused" and not row.asked and not _is_announced(event):
                    self.dom.add(row.element, "blocked", event.seq, event)
                del self._rows[event.call_id]

    def _write(self, event: events.Token | events.Delta) -> None:
        """Render each paragraph of a reply as Markdown when it ends, so that only the open one is ever redrawn."""
        if not self._unparsed or self._unparsed[-1].data[1:] != (event.channel,):
            self._unparsed.append(self._add("streaming", event, event.channel))
            self._paragraph = ""
        self._paragraph += event.text
        ended, gap, rest = self._paragraph.rpartition("\n\n") if "\n" in event.text else ("", "", "")
        if not (gap and event.channel == "reply" and ended.count("```") % 2 == 0):
            self.dom.write(self._unparsed[-1], "chunk", event)
            return
        self.dom.remove(self._unparsed.pop())
        self._unparsed.append(self.dom.add(self.turn or self.root, "paragraph", event.seq, ended))
        if rest:
            self._write(events.Delta(rest, "reply", seq=event.seq))

    def _drop_unparsed(self) -> None:
        while self._unparsed:
            self.dom.remove(self._unparsed.pop())


def _is_announced(refusal: events.ToolResult) -> bool:
    """A deny rule has a notice of its own."""
    return bool(refusal.refusal and refusal.refusal.code == "calls.denied")


class HistoryMarks:
    """Labels the turns and steps that were hidden or rewound, and offers to undo a rewind.

    It must get each event after the chat and the Loop tab.
    """

    def __init__(self, chat: ChatView, loop: LoopView) -> None:
        self._chat, self._loop = chat, loop
        self._conversation = Conversation()
        self._unapplied: list[events.Event] = []  # most sessions have no edit, and so never need the conversation
        self._step: Element | None = None
        self._turns: dict[int | None, dict[int, Element | None]] = {}  # the exchanges' cards; a prompt has none
        self._hidden: set[int] = set()
        self._reverted: tuple[int, ...] = ()
        self._rewinds: list[events.Rewind] = []
        self._redo_button: Element | None = None

    def draw(self, event: events.AnyEvent) -> None:
        if isinstance(event, events.STREAMED):
            return
        self._unapplied.append(event)
        match event:
            case events.RunStart():
                self._turns[event.turn] = {event.seq: None}
            case events.StepStart():
                self._step = self._loop.cards[event.seq]
            case events.Parsed() if event.reply.strip() or event.calls:
                self._turns.setdefault(event.turn, {})[event.seq] = self._step
            case events.HistoryEdit() if event.action != "restart":
                self._hidden.update(event.hidden)
                self._mark()
            case events.Rewind():
                self._reverted = event.reverted
                self._mark()
                self._offer_redo(event)

    def _mark(self) -> None:
        for event in self._unapplied:
            self._conversation.apply(event)
        self._unapplied.clear()
        hidden = self._hidden - {exchange.seq for exchange in self._conversation.exchanges}  # a rewind restores some
        for turn, exchanges in self._turns.items():
            if turn in self._conversation.rewound:
                status = "rewound" if turn in self._reverted else "forgotten"
            elif hidden.issuperset(exchanges):
                status = "hidden"
            elif hidden.intersection(exchanges):
                status = "partly_hidden"
            else:
                status = "reverted" if turn in self._reverted else ""
            for view in (self._chat, self._loop):
                self._label(view.turns.get(turn), status)
            for seq, card in exchanges.items():
                self._label(card, "hidden" if status == "partly_hidden" and seq in hidden else "")

    def _label(self, element: Element | None, status: str) -> None:
        dom = self._loop.dom
        if element:
            dom.patches.mark(element, status and translate(f"travel.{status}", dom.lang))

    def _offer_redo(self, event: events.Rewind) -> None:
        chat = self._chat
        chat.dom.remove(self._redo_button)
        self._rewinds, self._redo_button = rewinds_in_force([*self._rewinds, event]), None
        if self._rewinds and chat.controls:
            self._redo_button = chat.dom.add(chat.root, "redo", event.seq, self._rewinds[-1].path)
