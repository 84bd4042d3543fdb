"""The Model tab: the latest turn's model and tools, and the speed of each step."""

from dataclasses import dataclass, field
from itertools import takewhile

from glasshound.core import events
from glasshound.core.messages import Json, ToolSpec
from glasshound.journal.conversation import as_forked
from glasshound.journal.request_delta import DeltaCodec
from glasshound.ui.web.context_tab import EventStore


@dataclass(frozen=True)
class Speed:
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
    sent: Json = field(default_factory=dict)  # the last request's settings, for a hosted model
    tools: tuple[ToolSpec, ...] = ()
    speeds: list[Speed] = field(default_factory=list)


def model_view(journal: EventStore, session: str) -> ModelView | None:
    view, packer = None, DeltaCodec()
    prefill: events.Prefill | None = None
    copied = 0
    for event in journal.stored_events(session, skip=(*events.STREAMED, events.Context, events.ToolResult)):
        if isinstance(event, events.RunStart):
            view = ModelView(event, tools=view.tools, speeds=view.speeds) if view else ModelView(event)
        if not view:
            continue
        match packer.unpack(event):
            case events.Fork() as fork:
                if fork.model != view.start.model:
                    view.info, view.sent = None, {}
                view.start = as_forked(view.start, fork)
                copied = _copied_tokens(journal, session, fork) if fork.token else 0
            case events.Instructions(tools=tools):
                view.tools = tools
            case events.StepStart() as step:
                view.step = step
            case events.ModelInfo() as info:
                view.info = info
            case events.Request(body=body):
                view.sent = {name: value for name, value in body.items() if _is_setting(value)}
            case events.Prefill() as read:
                prefill = read
            case events.ModelEnd() as end:
                view.speeds.append(Speed(end, prefill, view.info is not None, copied))
                prefill, copied = None, 0
            case events.RunEnd():
                copied = 0
    return view


def _copied_tokens(journal: EventStore, session: str, fork: events.Fork) -> int:
    ends = events.ModelEnd | events.RunEnd
    step = takewhile(lambda event: not isinstance(event, ends), journal.stored_events(session, fork.seq))
    return sum(isinstance(event, events.Token) and (event.copied or event.given) for event in step)


def _is_setting(value: object) -> bool:
    return not isinstance(value, list) and len(str(value)) <= 200
