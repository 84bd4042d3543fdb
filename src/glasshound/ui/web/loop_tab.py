"""The Loop tab: where each event goes. `templates/loop.html` has the markup."""

from dataclasses import dataclass, field
from typing import Literal, assert_never

from glasshound.core import events
from glasshound.core.i18n import Lang
from glasshound.ui.render.events import Minor, RequestDetail
from glasshound.ui.web.dom import Dom, Element, Patches

# These add nothing to the turn itself. `draw` sends most of them to a step's card or to a call's box.
_PassedOver = (
    Minor | RequestDetail | events.Token | events.Delta | events.Progress | events.Retry | events.Parsed
    | events.Question | events.ToolStart | events.ToolOutput | events.ToolResult | events.SubAgentStart
)  # fmt: skip

# Most of a session's events are these, which show only inside a card and so are not drawn while it is folded.
_INSIDE_CARD = {
    *(events.Request, events.Context, events.Prefill, events.ModelEnd, events.Parsed),
    *(events.ToolCall, events.ToolStart, events.ToolResult),
}

LoopStage = Literal["context", "model", "harness", "environment", "stop"]

# The stage that is running after each event.
STAGES: dict[type[events.Event], LoopStage] = {
    **dict.fromkeys([events.RunStart, events.StepStart, events.ToolResult, events.Compaction], "context"),
    **dict.fromkeys([events.Request, events.Context, events.Progress, events.Token, events.Delta], "model"),
    **dict.fromkeys([events.ModelEnd, events.ToolCall, events.ApprovalRequest, events.Question], "harness"),
    **dict.fromkeys([events.ToolStart, events.ToolOutput], "environment"),
    events.RunEnd: "stop",
}


@dataclass
class StepCard:
    """A step, or the request for a summary."""

    element: Element
    facts: Element
    progress: Element | None = None
    runs: list[Element] = field(default_factory=list)  # output that a retry discards; one for each change of channel
    inputs: int = 0  # a retried step has several


@dataclass
class CallBox:
    element: Element
    badge: Element
    diff: str | None = None  # as shown for approval


class LoopView:
    def __init__(
        self,
        session: str,
        lang: Lang,
        patches: Patches,
        call: str | None = None,
        controls: bool = False,
        served: bool = True,
    ) -> None:
        """With `call`, this draws a sub-agent inside its parent's tab. `controls` are for forks and rewinds."""
        self.session, self.call, self.controls, self.served = session, call, controls, served
        self.dom = Dom(lang, "loop.html", patches, f"-{session}" if call else "")
        self.root = self.dom.make("steps", call or "all")
        self.folding = False  # while set, a new card has only its heading, and the browser fetches the rest
        self.deleted: set[str] = set()  # ancestors that cannot be linked to
        self.cards: dict[int, Element] = {}  # by the seq that opened each
        self.turns: dict[int | None, Element] = {}
        self.sub_agents: list[tuple[events.SubAgentStart, Element]] = []  # for SessionReader to fill in
        self._turn: Element | None = None
        self._open: list[StepCard] = []  # the step, and above it any summary that is being written
        self._calls: dict[str, CallBox] = {}
        self._results: dict[str, Element] = {}

    def draw(self, event: events.AnyEvent) -> None:
        if self._open:
            if self.folding and type(event) in _INSIDE_CARD:
                return
            self._draw_in_card(self._open[-1], event)
        if isinstance(event, events.Token | events.Delta):
            return
        if box := self._calls.get(getattr(event, "call_id", "")):
            self._draw_in_call(box, event)
        self._draw_in_turn(event)
        if (text := self.dom.describe(event)) and not isinstance(event, events.FolderRules):  # its note says this
            self._add("remark", event, text)

    def show_changes(self, fork: events.Fork) -> None:
        """Show a fork's changed prompt and results in the history that it shares with its ancestor."""
        if self._turn and fork.prompt is not None:
            self.dom.change(self._turn, *self._turn.data[:3], fork.prompt)
        for call, text in fork.results.items():
            if result := self._results.get(call):
                self.dom.change(result, *result.data[:2], text)

    def _is_inherited(self, event: events.Event) -> bool:
        return event.session not in ("", self.session)

    def _parent_for(self, event: events.Event) -> Element:
        if box := self._calls.get(getattr(event, "call_id", "")):
            return box.element
        return self._open[-1].element if self._open else self._turn or self.root

    def _add(self, macro: str, event: events.Event, *data: object) -> Element:
        return self.dom.add(self._parent_for(event), macro, event.seq, event, *data)

    def _draw_in_turn(self, event: events.AnyEvent) -> None:
        match event:
            case events.RunStart():
                self._open.clear()
                self._turn = self.dom.add(
                    self.root, "turn", event.turn, event, self._is_inherited(event), self.controls
                )
                self.turns[event.turn] = self._turn
            case events.Fork():
                self._open.clear()
                self.show_changes(event)
                self._add("forked", event, self.controls, self.deleted)
            case events.StepStart():
                self._open.clear()
                self._open_card(event, "step", event.step)
            case events.CompactionStart():
                if event.cause != "window_full":  # the only cause that arises inside a step
                    self._open.clear()
                self._open_card(event, "summary", event.seq)
            case events.Compaction():
                self._add("digest", event)
                del self._open[-1:]
            case events.ToolCall():
                element = self._add("tool_call", event)
                self._calls[event.call_id] = CallBox(element, self.dom.add(element, "badge", event.seq, event))
            case events.ApprovalRequest():
                self._add("approval", event)
            case events.Approval():
                self._add("verdict", event)
            case events.ResultsCleared():
                self._open.clear()
            case events.Orientation() | events.FolderRules():
                self._add("context_note", event)
            case events.Reminder():
                self._add("reminder", event)
            case events.SubAgentStart() if not self.folding:
                self.sub_agents.append((event, self._add("sub_agent", event, self.served)))
            case events.Steering():
                self._open.clear()
                self._add("steering", event)
            case events.Error():
                self._open.clear()
            case events.RunEnd():
                self._open.clear()
                self._add("ending", event)
                self._turn = None
            case _ if isinstance(event, _PassedOver):
                pass
            case _:
                assert_never(event)

    def _draw_in_card(self, card: StepCard, event: events.Event) -> None:
        if card.progress and not isinstance(event, events.Progress):
            self.dom.remove(card.progress)
            card.progress = None
        match event:
            case events.Token() | events.Delta():
                self._write(card, event)
            case events.Progress() if card.progress:
                self.dom.change(card.progress, event)
            case events.Progress():
                card.progress = self.dom.add(card.element, "progress", event.seq, event)
            case events.Request() | events.Context():
                card.inputs += 1
                self.dom.add(card.element, "model_input", event.seq, event, self.call and self.session, card.inputs)
            case events.Prefill():
                self.dom.add(card.element, "prefill", event.seq, event)
            case events.Retry() | events.CompactionStart():
                while card.runs:
                    self.dom.remove(card.runs.pop())
            case events.ModelEnd():
                self.dom.change(card.facts, event)
                self._mark_drafts(card, event)
                card.runs.clear()

    def _write(self, card: StepCard, event: events.Token | events.Delta) -> None:
        macro = "token" if isinstance(event, events.Token) else "scored_tokens" if event.tokens else "chunk"
        kind = (event.channel, None if macro == "chunk" else self.session, macro == "token")
        if not card.runs or card.runs[-1].data[0] != event.channel:
            card.runs.append(self.dom.add(card.element, "run", event.seq, *kind))
        elif macro != "chunk" and card.runs[-1].data != kind:  # a server may report no token for a run's first text
            self.dom.change(card.runs[-1], *kind)
        self.dom.write(card.runs[-1], macro, event)

    def _mark_drafts(self, card: StepCard, end: events.ModelEnd) -> None:
        """A server reports only at the end which tokens were drafted."""
        if verdicts := dict.fromkeys(end.kept_at, True) | dict.fromkeys(end.turned_down_at, False):
            tokens = (token for run in card.runs for block in run.children for token in block.children)
            for index, token in enumerate(tokens):
                token.data = (token.data[0], verdicts.get(index))
            for run in card.runs:
                self.dom.change(run, *run.data)

    def _draw_in_call(self, box: CallBox, event: events.Event) -> None:
        match event:
            case events.ApprovalRequest():
                box.diff = event.diff
                self.dom.change(box.badge, event)
            case events.ToolStart() | events.Question():
                self.dom.change(box.badge, event)
            case events.ToolResult():
                self.dom.change(box.badge, event)
                diff = event.diff != box.diff and event.diff
                self._results[event.call_id] = self.dom.add(box.element, "result", event.seq, event, diff)
                del self._calls[event.call_id]

    def _open_card(self, event: events.Event, macro: str, key: object) -> None:
        rest = self.folding and f"/s/{self.session}/cards/{event.seq}{'?nested=1' if self.call else ''}"
        shared = self._is_inherited(event)
        element = self.cards[event.seq] = self.dom.add(self._parent_for(event), macro, key, event, rest, shared)
        if self.controls and isinstance(event, events.StepStart):
            self.dom.add(element, "step_controls", event.step, event.step)
        if self.served:
            self.dom.add(element, "copy_link", event.seq, element.id)
        self._open.append(StepCard(element, self.dom.add(element, "facts", event.seq, None)))


class LoopDiagram:
    def __init__(self, lang: Lang, patches: Patches) -> None:
        self._dom = Dom(lang, "loop.html", patches)
        self.root = self._dom.make("diagram", "live", None)

    def draw(self, event: events.AnyEvent) -> None:
        stage = STAGES.get(type(event))
        if stage and event.turn and self.root.data != (stage,):
            self._dom.change(self.root, stage)
