"""The Model tab: the latest turn's model and tools, and the speed of each step."""

from dataclasses import dataclass, field
from itertools import takewhile

from glasshound.core import events
from glasshound.core.messages import Json, ToolSpec
from glasshound.insight.explain.request_blocks import settings_of
from glasshound.journal.conversation import as_forked
from glasshound.journal.request_delta import DeltaCodec
from glasshound.ui.web.context_tab import EventStore


@dataclass(frozen=True)
class Speed:
    model: str
    end: events.ModelEnd
    prefill: events.Prefill | None
    local: bool
    copied: int = 0  # tokens that a fork copied or was given, which took no time

    @property
    def prefill_rate(self) -> float | None:
        return self.prefill.tokens / self.prefill.seconds if self.prefill and self.prefill.seconds else None

    @property
    def output_rate(self) -> float | None:
        """A hosted model may think before it streams, so its tokens are counted over the whole request."""
        end = self.end
        tokens, seconds = end.usage.output_tokens if end.usage else 0, end.seconds
        if self.local and end.first_output_seconds is not None:
            tokens, seconds = tokens - self.copied - 1, seconds - end.first_output_seconds
        return tokens / seconds if tokens > 0 and seconds > 0 else None


@dataclass
class ModelView:
    start: events.RunStart
    info: events.ModelInfo | None = None
    step: events.StepStart | None = None  # the latest
    sent: Json | None = None  # the last request's settings, for a hosted model
    tools: tuple[ToolSpec, ...] = ()
    speeds: list[Speed] = field(default_factory=list)
    is_running: bool = True

    @property
    def speeds_by_model(self) -> dict[str, list[Speed]]:
        """This turn's model comes first, then the others from the latest back."""
        models = dict.fromkeys([self.start.model, *(one.model for one in reversed(self.speeds))])
        return {model: own for model in models if (own := [one for one in self.speeds if one.model == model])}

    def begin(self, start: events.RunStart) -> None:
        """What is known of the model holds until another takes its place."""
        if start.model != self.start.model:
            self.info = self.step = self.sent = None
        self.start, self.is_running = start, True


def model_view(journal: EventStore, session: str) -> ModelView | None:
    view, packer = None, DeltaCodec()
    prefill: events.Prefill | None = None
    copied = 0
    for event in journal.stored_events(session, skip=(*events.STREAMED, events.Context, events.ToolResult)):
        if isinstance(event, events.RunStart):
            view = view or ModelView(event)
            view.begin(event)
        if not view:
            continue
        match packer.unpack(event):
            case events.Fork() as fork:
                view.begin(as_forked(view.start, fork))
                copied = _copied_tokens(journal, session, fork) if fork.token else 0
            case events.Instructions(tools=tools):
                view.tools = tools
            case events.StepStart() as step:
                view.step = step
            case events.ModelInfo() as info:
                view.info = info
            case events.Request(body=body) if event.step:  # a request for a summary has settings of its own
                view.sent = settings_of(body)
            case events.Prefill() as read:
                prefill = read
            case events.ModelEnd() as end:
                view.speeds.append(Speed(view.start.model, end, prefill, view.info is not None, copied))
                prefill, copied = None, 0
            case events.RunEnd():
                copied, view.is_running = 0, False
    return view


def _copied_tokens(journal: EventStore, session: str, fork: events.Fork) -> int:
    ends = events.ModelEnd | events.RunEnd
    step = takewhile(lambda event: not isinstance(event, ends), journal.stored_events(session, fork.seq))
    return sum(isinstance(event, events.Token) and (event.copied or event.given) for event in step)
