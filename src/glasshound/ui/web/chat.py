"""Where each event goes in the chat. `templates/chat.html` says how it looks."""

from dataclasses import dataclass

from glasshound.core import events
from glasshound.core.i18n import Lang, translate
from glasshound.journal.conversation import Conversation
from glasshound.ui.web.loop_tab import Loop
from glasshound.ui.web.parts import Part, Patches, Sheet

FOLD = 20  # steps


@dataclass
class Row:
    """A call that has no result yet."""

    part: Part
    badge: Part
    output: Part | None = None


class Chat:
    def __init__(self, session: str, lang: Lang, patches: Patches, controls: bool = False) -> None:
        self.controls = controls
        self.session, self.sheet = session, Sheet(lang, "chat.html", patches, "-chat")
        self.root = self.sheet.make("turns", "all")
        self.turn: Part | None = None  # while one is open
        self.turns: dict[int | None, Part] = {}
        self.forms: dict[str, Part] = {}  # by call, what waits for the user
        self.folding = False  # the steps that come now are left out, and the page asks for them a fold at a time
        self._fold: Part | None = None
        self._began = 0.0
        self._summarising = False
        self._rows: dict[str, Row] = {}
        self._progress: Part | None = None
        self._unparsed: list[Part] = []  # the step's text so far
        self._paragraph = ""  # that of the last of them

    def draw(self, event: events.Event) -> None:
        if isinstance(event, events.Fork) and self.turn:
            self._began = event.time
            if event.prompt is not None:
                with_files = self.turn.data[4:] if event.attached is None else (event,)
                self.sheet.change(self.turn, *self.turn.data[:3], event.prompt, *with_files)
        if self._folded(event):
            return
        if self._progress and not isinstance(event, events.Progress):
            self.sheet.remove(self._progress)
            self._progress = None
        if isinstance(event, events.Token | events.Delta):
            if not (self._summarising or event.channel == "tool_call" or getattr(event, "special", False)):
                self._write(event)
            return
        if row := self._rows.get(getattr(event, "call_id", "")):
            self._draw_in_row(row, event)
        self._draw_in_turn(event)
        if text := self.sheet.remark(event):
            self._add("remark", event, text)

    def _folded(self, event: events.Event) -> bool:
        if isinstance(event, events.RunEnd) or not self.folding:
            self._fold = None
        elif isinstance(event, events.StepStart):
            if self._fold and self._fold.data[2] < FOLD:
                self._fold.data = (*self._fold.data[:2], self._fold.data[2] + 1)
            else:
                self._fold = self._add("fold", event, self.session, 1)
        return self._fold is not None

    def _add(self, macro: str, event: events.Event, *data: object) -> Part:
        return self.sheet.add(self.turn or self.root, macro, event.seq, event, *data)

    def _draw_in_turn(self, event: events.Event) -> None:
        match event:
            case events.RunStart():
                self.turn = self.sheet.add(self.root, "turn", event.turn, event, self.session, self.controls)
                self.turns[event.turn] = self.turn
                self._began = event.time
            case events.Fork():
                self._add("forked", event, self.controls)
            case events.Progress() if self._progress:
                self.sheet.change(self._progress, event)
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
                    self._add("said", event)
            case events.ToolCall():
                part = self._add("call_row", event)
                self._rows[event.call_id] = Row(part, self.sheet.add(part, "badge", event.seq, event))
            case events.ApprovalRequest():
                self.forms[event.call_id] = self._add("decide", event)
            case events.Question():
                self.forms[event.call_id] = self._add("question", event)
            case events.Approval() | events.ToolResult():
                self.sheet.remove(self.forms.pop(event.call_id, None))
            case events.Steering():
                self._add("steering", event)
            case events.RunEnd():
                while self.forms:
                    self.sheet.remove(self.forms.popitem()[1])
                self._add("ending", event, event.time - self._began)
                self.turn, self._unparsed = None, []

    def _draw_in_row(self, row: Row, event: events.Event) -> None:
        match event:
            case events.ApprovalRequest() | events.Question() | events.ToolStart():
                self.sheet.change(row.badge, event)
            case events.ToolOutput():
                row.output = row.output or self.sheet.add(row.part, "live_output", event.seq)
                self.sheet.write(row.output, "chunk", event)
            case events.ToolResult():
                self.sheet.remove(row.output)
                self.sheet.change(row.badge, event)
                if event.diff or event.images or event.shown or event.outcome in ("failed", "invalid"):
                    self.sheet.add(row.part, "outcome", event.seq, event, self.session)
                del self._rows[event.call_id]

    def _write(self, event: events.Token | events.Delta) -> None:
        """Each paragraph of a reply becomes Markdown as it ends, so only the open one is ever drawn again."""
        if not self._unparsed or self._unparsed[-1].data[1:] != (event.channel,):
            self._unparsed.append(self._add("writing", event, event.channel))
            self._paragraph = ""
        self._paragraph += event.text
        ended, gap, rest = self._paragraph.rpartition("\n\n") if "\n" in event.text else ("", "", "")
        if not (gap and event.channel == "reply" and ended.count("```") % 2 == 0):
            self.sheet.write(self._unparsed[-1], "chunk", event)
            return
        self.sheet.remove(self._unparsed.pop())
        self._unparsed.append(self.sheet.add(self.turn or self.root, "paragraph", event.seq, ended))
        if rest:
            self._write(events.Delta(rest, "reply", seq=event.seq))

    def _drop_unparsed(self) -> None:
        while self._unparsed:
            self.sheet.remove(self._unparsed.pop())


# MERGED: Marks the turns and steps that the user has taken from the model, and offers to undo a rewind.


class Marks:
    """It must draw each event after the chat and the loop have."""

    def __init__(self, chat: Chat, loop: Loop) -> None:
        self._chat, self._loop = chat, loop
        self._conversation = Conversation()
        self._unapplied: list[events.Event] = []  # most sessions have no edit, and so never need the conversation
        self._step: Part | None = None
        self._turns: dict[int | None, dict[int, Part | None]] = {}  # each exchange's card by seq; a prompt has none
        self._hidden: set[int] = set()
        self._reverted: tuple[int, ...] = ()
        self._undoable = 0  # rewinds
        self._offer: Part | None = None

    def draw(self, event: events.Event) -> None:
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
            case events.HistoryEdit():
                self._hidden.update(event.hidden)
                self._mark()
            case events.Rewind():
                self._reverted = event.reverted
                self._mark()
                self._offer_undoing(self._undoable + (-1 if event.undoes else 1), event)

    def _mark(self) -> None:
        for event in self._unapplied:
            self._conversation.apply(event)
        self._unapplied.clear()
        hidden = self._hidden - {exchange.seq for exchange in self._conversation.exchanges}  # a rewind brings some back
        for turn, exchanges in self._turns.items():
            if turn in self._conversation.rewound:
                standing = "rewound" if turn in self._reverted else "forgotten"
            elif hidden.issuperset(exchanges):
                standing = "hidden"
            elif hidden.intersection(exchanges):
                standing = "partly_hidden"
            else:
                standing = "reverted" if turn in self._reverted else ""
            for drawing in (self._chat, self._loop):
                self._set(drawing.turns.get(turn), standing)
            for seq, card in exchanges.items():
                self._set(card, "hidden" if standing == "partly_hidden" and seq in hidden else "")

    def _set(self, part: Part | None, standing: str) -> None:
        sheet = self._loop.sheet
        if part:
            sheet.patches.mark(part, standing and translate(f"travel.{standing}", sheet.lang))

    def _offer_undoing(self, undoable: int, event: events.Event) -> None:
        chat = self._chat
        chat.sheet.remove(self._offer)
        self._undoable = undoable
        self._offer = chat.sheet.add(chat.root, "redo", event.seq) if undoable > 0 and chat.controls else None
