"""Where each event goes in the Loop tab. `templates/loop.html` says how it looks."""

from dataclasses import dataclass, field
from typing import Literal

from glasshound.core import events
from glasshound.core.i18n import Lang
from glasshound.ui.web.parts import Part, Patches, Sheet


@dataclass
class Card:
    """A step, or the request for a summary."""

    part: Part
    facts: Part
    progress: Part | None = None
    runs: list[Part] = field(default_factory=list)  # output that a retry would void, one for each change of channel


@dataclass
class CallBox:
    part: Part
    badge: Part
    diff: str | None = None  # as shown for approval


class Loop:
    def __init__(
        self, session: str, lang: Lang, patches: Patches, call: str | None = None, controls: bool = False
    ) -> None:
        """With `call` it draws a sub-agent, inside another session's loop. `controls` need a server behind the page."""
        self.session, self.call, self.controls = session, call, controls
        self.sheet = Sheet(lang, "loop.html", patches, f"-{session}" if call else "")
        self.root = self.sheet.make("steps", call or "all")
        self.folding = False  # a card that opens now shows only its heading, and the page asks for the rest
        self.cards: dict[int, Part] = {}  # by the seq that opened each
        self.turns: dict[int | None, Part] = {}
        self.sub_agents: list[tuple[events.SubAgentStart, Part]] = []  # for the reader to take, and draw into
        self._turn: Part | None = None
        self._open: list[Card] = []  # the step, and above it any summary that is being written
        self._calls: dict[str, CallBox] = {}
        self._results: dict[str, Part] = {}

    def draw(self, event: events.Event) -> None:
        if self._open:
            self._draw_in_card(self._open[-1], event)
        if isinstance(event, events.Token | events.Delta):
            return
        if box := self._calls.get(getattr(event, "call_id", "")):
            self._draw_in_call(box, event)
        self._draw_in_turn(event)
        if text := self.sheet.remark(event):
            self.sheet.add(self._place(event), "remark", event.seq, event, text)

    def show_changes(self, fork: events.Fork) -> None:
        """In the history that it shares."""
        if self._turn and fork.prompt is not None:
            self.sheet.change(self._turn, *self._turn.data[:3], fork.prompt)
        for call, text in fork.results.items():
            if result := self._results.get(call):
                self.sheet.change(result, *result.data[:2], text)

    def _is_shared(self, event: events.Event) -> bool:
        """An ancestor holds it."""
        return event.session not in ("", self.session)

    def _place(self, event: events.Event) -> Part:
        if box := self._calls.get(getattr(event, "call_id", "")):
            return box.part
        return self._open[-1].part if self._open else self._turn or self.root

    def _draw_in_turn(self, event: events.Event) -> None:
        add = self.sheet.add
        match event:
            case events.RunStart():
                self._open.clear()
                self._turn = add(self.root, "turn", event.turn, event, self._is_shared(event), self.controls)
                self.turns[event.turn] = self._turn
            case events.Fork():
                self._open.clear()
                self.show_changes(event)
                add(self._place(event), "forked", event.seq, event, self.controls)
            case events.StepStart():
                self._open.clear()
                self._open_card(event, "step", event.step)
            case events.CompactionStart():
                if event.cause != "window_full":  # which alone happens inside a step
                    self._open.clear()
                self._open_card(event, "summary", event.seq)
            case events.Compaction():
                add(self._place(event), "digest", event.seq, event)
                del self._open[-1:]
            case events.ToolCall():
                part = add(self._place(event), "tool_call", event.seq, event)
                self._calls[event.call_id] = CallBox(part, add(part, "badge", event.seq, event))
            case events.ApprovalRequest():
                add(self._place(event), "approval", event.seq, event)
            case events.Approval():
                add(self._place(event), "verdict", event.seq, event)
            case events.Reminder():
                add(self._place(event), "reminder", event.seq, event)
            case events.SubAgentStart() if not self.folding:
                self.sub_agents.append((event, add(self._place(event), "sub_agent", event.seq, event)))
            case events.Steering():
                self._open.clear()
                add(self._place(event), "steering", event.seq, event)
            case events.Error():
                self._open.clear()
            case events.RunEnd():
                self._open.clear()
                add(self._place(event), "ending", event.seq, event)
                self._turn = None

    def _draw_in_card(self, card: Card, event: events.Event) -> None:
        if card.progress and not isinstance(event, events.Progress):
            self.sheet.remove(card.progress)
            card.progress = None
        match event:
            case events.Token() | events.Delta():
                self._write(card, event)
            case events.Progress() if card.progress:
                self.sheet.change(card.progress, event)
            case events.Progress():
                card.progress = self.sheet.add(card.part, "progress", event.seq, event)
            case events.Request() | events.Context():
                self.sheet.add(card.part, "model_input", event.seq, event, self.session if self.call else None)
            case events.Prefill():
                self.sheet.add(card.part, "prefill", event.seq, event)
            case events.Retry() | events.CompactionStart():
                while card.runs:
                    self.sheet.remove(card.runs.pop())
            case events.ModelEnd():
                self.sheet.change(card.facts, event)
                self._mark_guesses(card, event)
                card.runs.clear()

    def _write(self, card: Card, event: events.Token | events.Delta) -> None:
        is_token = isinstance(event, events.Token)
        kind = (event.channel, self.session if is_token else None)
        if not card.runs or card.runs[-1].data != kind:
            card.runs.append(self.sheet.add(card.part, "run", event.seq, *kind))
        self.sheet.write(card.runs[-1], "token" if is_token else "chunk", event)

    def _mark_guesses(self, card: Card, end: events.ModelEnd) -> None:
        """A server says only at the end which tokens were guessed."""
        if verdicts := dict.fromkeys(end.kept_at, True) | dict.fromkeys(end.turned_down_at, False):
            tokens = (token for run in card.runs for block in run.children for token in block.children)
            for place, token in enumerate(tokens):
                token.data = (token.data[0], verdicts.get(place))
            for run in card.runs:
                self.sheet.change(run, *run.data)

    def _draw_in_call(self, box: CallBox, event: events.Event) -> None:
        match event:
            case events.ApprovalRequest():
                box.diff = event.diff
                self.sheet.change(box.badge, event)
            case events.ToolStart() | events.Question():
                self.sheet.change(box.badge, event)
            case events.ToolResult():
                self.sheet.change(box.badge, event)
                diff = event.diff != box.diff and event.diff
                self._results[event.call_id] = self.sheet.add(box.part, "result", event.seq, event, diff)
                del self._calls[event.call_id]

    def _open_card(self, event: events.Event, macro: str, key: object) -> None:
        rest = self.folding and f"/s/{self.session}/cards/{event.seq}{'?nested=1' if self.call else ''}"
        shared = self._is_shared(event)
        part = self.cards[event.seq] = self.sheet.add(self._place(event), macro, key, event, rest, shared)
        if self.controls and isinstance(event, events.StepStart):
            self.sheet.add(part, "step_controls", event.step, event.step)
        self._open.append(Card(part, self.sheet.add(part, "facts", event.seq, None)))


# MERGED: The picture of the loop, with the present stage lit.


Stage = Literal["context", "model", "harness", "environment", "stop"]

# The stage that is under way once each event has happened.
STAGES: dict[type[events.Event], Stage] = {
    **dict.fromkeys([events.RunStart, events.StepStart, events.ToolResult, events.Compaction], "context"),
    **dict.fromkeys([events.Request, events.Context, events.Progress, events.Token, events.Delta], "model"),
    **dict.fromkeys([events.ModelEnd, events.ToolCall, events.ApprovalRequest, events.Question], "harness"),
    **dict.fromkeys([events.ToolStart, events.ToolOutput], "environment"),
    events.RunEnd: "stop",
}


class Diagram:
    def __init__(self, lang: Lang, patches: Patches) -> None:
        self._sheet = Sheet(lang, "loop.html", patches)
        self.root = self._sheet.make("diagram", "live", None)

    def draw(self, event: events.Event) -> None:
        stage = STAGES.get(type(event))
        if stage and event.turn and self.root.data != (stage,):
            self._sheet.change(self.root, stage)
