"""Builds an Explanation in one pass over the events. It needs only those that every harness records."""

from collections import Counter
from collections.abc import Iterable
from heapq import nlargest

import msgspec

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import ToolCallRequest, ToolMessage
from glasshound.insight.explain.cache_misses import CacheTracker
from glasshound.insight.explain.results import Bill, CallStats, Explanation, Repeat, Step, UnusedTool, Waste, known_sum
from glasshound.insight.explain.token_shares import MAX_SCALE, instruction_sizes, message_sizes, scaled
from glasshound.journal.conversation import Conversation, estimate_tokens
from glasshound.journal.request_delta import DeltaCodec
from glasshound.journal.store import Journal

LARGEST = 10  # results
_REWRITES = (
    events.Compaction, events.ResultsCleared, events.HistoryEdit, events.MediaDropped, events.Rewind, events.Fork,
)  # fmt: skip


def explain(session: str, stored: Iterable[events.Event]) -> Explanation:
    reader = _Reader(session)
    for event in stored:
        reader.read(event)
    return reader.finish()


def explain_stored(journal: Journal, session: str) -> Explanation:
    return explain(session, journal.stored_events(session, skip=events.STREAMED))


def find_step(explanation: Explanation, number: int | str) -> Step:
    wanted = str(number).strip().lstrip("0")
    if step := next((step for step in explanation.steps if str(step.step) == wanted), None):
        return step
    raise GlasshoundError("explain.no_step", step=str(number)[:40], count=len(explanation.steps))


class _Tally:
    """The estimated size of each source. Only what was added is counted, unless the history was rewritten."""

    def __init__(self, calls: dict[str, CallStats]) -> None:
        self._conversation, self._calls = Conversation(), calls
        self.instructions, self._messages = Counter[str](), Counter[str]()
        self._counted = self.steps = 0  # exchanges, and steps
        self._since: list[tuple[CallStats, int]] = []  # each result in the history, and the steps before it

    def apply(self, event: events.Event) -> None:
        match event:
            case events.ModelEnd() | events.ToolCall() | events.ToolStart():  # these add no message
                return
            case events.ToolResult() if event.call_id not in self._conversation.open_calls:
                return
            case events.Instructions():
                self.instructions = instruction_sizes(event)
            case _ if isinstance(event, _REWRITES):
                self.settle()
        self._conversation.apply(event)

    def sizes(self) -> dict[str, int]:
        exchanges = self._conversation.exchanges
        if new := [message for exchange in exchanges[self._counted :] for message in exchange.messages]:
            self._messages.update(message_sizes(new))
            self._since += [(self._calls[one.call_id], self.steps) for one in new if isinstance(one, ToolMessage)]
        self._counted = len(exchanges)
        return {**self.instructions, **self._messages}

    def settle(self) -> None:
        """Add the steps that sent each result to its `sent`, and restart the count."""
        for call, since in self._since:
            call.sent += self.steps - since
        self._since, self._messages, self._counted = [], Counter(), 0


class _Reader:
    def __init__(self, session: str) -> None:
        self.result = Explanation(session)
        self._calls: dict[str, CallStats] = {}
        self._codec, self._cache, self._tally = DeltaCodec(), CacheTracker(), _Tally(self._calls)
        self._model, self._scale = "", 1.0
        self._step: Step | None = None  # until it is closed
        self._counted: Step | None = None  # the latest with exact shares, unless the history was rewritten since
        self._answered = self._compacting = False
        self._reported: int | None = None
        self._rewound: tuple[int, ...] = ()
        self._sizes: dict[str, int] = {}
        self._step_of_call: dict[str, Step] = {}
        self._observed: dict[bytes, tuple[str, Repeat]] = {}
        self._repeats: list[Repeat] = []

    def read(self, event: events.Event) -> None:
        event = self._codec.unpack(event)
        if isinstance(event, events.CompactionStart | events.Compaction | events.RunEnd | events.StepStart):
            self._compacting = isinstance(event, events.CompactionStart)
        if isinstance(event, events.ModelEnd | events.SubAgentUsage) and event.session not in ("", self.result.session):
            self.result.inherited += Bill.of(event)
        if self._compacting and isinstance(event, events.Request | events.Context | events.ModelEnd):
            if isinstance(event, events.ModelEnd):
                self.result.summaries += Bill.of(event)
            return
        self._apply(event)
        self._cache.apply(event)
        self._tally.apply(event)
        if isinstance(event, _REWRITES):  # repeating a call whose result is gone is no waste
            self._observed.clear()
            self._counted = None

    def finish(self) -> Explanation:
        self._close()
        self._tally.settle()
        result, sources, offered = self.result, Counter[str](), Counter[str]()
        for step in result.steps:
            step.total = step.own + step.sub_agents if step.sub_agents.requests else step.own
            step.rewound = step.turn in self._rewound
            result.own += step.own
            sources.update(step.sources)
            offered.update(iter(step.sources))
        result.total = result.own + result.sub_agents + result.summaries
        result.sources = dict(sources.most_common())
        result.estimated = any(step.estimated and step.sources for step in result.steps)
        calls = [call for step in result.steps for call in step.calls]
        used = {f"tool:{call.name}" for call in calls}
        unused = (source for source in result.sources if source.startswith("tool:") and source not in used)
        result.waste = Waste(
            sorted((repeat for repeat in self._repeats if repeat.steps[1:]), key=lambda repeat: -repeat.tokens),
            [UnusedTool(source.removeprefix("tool:"), offered[source], sources[source]) for source in unused],
            nlargest(LARGEST, (call for call in calls if call.tokens), key=lambda call: call.tokens),
        )
        return result

    def _apply(self, event: events.Event) -> None:
        if isinstance(event, events.Request | events.Context | events.ModelEnd):
            self._current(event)  # first, since opening a step resets the sizes
            self._sizes = self._tally.sizes()
        match event:
            case events.RunStart() | events.Fork():
                self._close()
                self._model = event.model
            case events.MediaDropped():  # the request that was answered no longer held it
                self._sizes.pop(f"media:{event.media.name}", None)
            case events.Rewind():
                self._rewound = event.rewound
            case events.RunEnd(stop_reason="stuck") if self._step:
                self._step.stuck = True
            case events.StepStart():
                self._open(event)
            case events.Context():
                step = self._current(event)
                if event.shares:
                    step.sources, step.estimated = {share.source: share.tokens for share in event.shares}, False
                    self._size_results(step)
            case events.ModelEnd():
                step = self._current(event)
                step.own += Bill.of(event)
                step.seconds, self._answered = known_sum((step.seconds, event.seconds)), True
                self._reported = event.usage.input_tokens if event.usage else None
                self._tally.steps += 1
            case events.Parsed():
                step, self._answered = self._current(event), True
                for call in event.calls:
                    self._add_call(step, call)
            case events.ToolCall():  # it has our name and arguments, whatever the model wrote
                if event.call_id not in self._calls:
                    self._add_call(self._current(event), ToolCallRequest(event.call_id, event.name, event.arguments))
                stats = self._calls[event.call_id]
                stats.name, stats.arguments, stats.called = event.name, event.arguments, event.called
            case events.ToolResult() if event.call_id in self._calls:
                self._add_result(self._calls[event.call_id], event)
            case events.SubAgentUsage():  # it covers every depth, so the children need not be read
                self.result.sub_agents += Bill.of(event)
                if caller := self._step_of_call.get(event.call_id):
                    caller.sub_agents += Bill.of(event)

    def _open(self, event: events.Event) -> Step:
        self._close()
        steps = self.result.steps
        number, owner = event.step or len(steps) + 1, event.session or self.result.session
        self._step = Step(number, event.turn, owner, self._model, {}, estimated=True, cache_break=None, calls=[])
        steps.append(self._step)
        return self._step

    def _current(self, event: events.Event) -> Step:
        return self._step or self._open(event)

    def _close(self) -> None:
        if not (step := self._step):
            return
        step.cache_break = self._cache.end_step(self._answered)
        if step.estimated:
            step.sources = self._estimated(self._reported)
        self._step, self._answered, self._reported, self._sizes = None, False, None, {}

    def _estimated(self, reported: int | None) -> dict[str, int]:
        """Scale the estimates to the reported total, unless part of the request is unrecorded."""
        size = sum(self._sizes.values())
        if reported and reported <= size * (MAX_SCALE if self._tally.instructions else 1):
            self._scale = reported / size
        elif reported:
            return {**self._sizes, "unknown": reported - size}
        return scaled(self._sizes, self._scale)

    def _size_results(self, step: Step) -> None:
        """Size the previous step's results by how much the exact shares grew."""
        before, self._counted = self._counted, step
        if not before or before.step != step.step - 1:
            return
        names = Counter(call.called or call.name for call in before.calls)
        for call in before.calls:
            name = call.called or call.name  # the model reads a result under the name that it wrote
            source = f"result:{name}"
            if names[name] == 1 and (grown := step.sources.get(source, 0) - before.sources.get(source, 0)) > 0:
                call.tokens, call.estimated = grown, False

    def _add_call(self, step: Step, call: ToolCallRequest) -> None:
        stats = CallStats(step.step, call.id, call.name, call.arguments)
        self._calls[call.id], self._step_of_call[call.id] = stats, step
        step.calls.append(stats)

    def _add_result(self, call: CallStats, result: events.ToolResult) -> None:
        call.outcome, call.seconds = result.outcome, result.seconds
        call.tokens, call.estimated = round(estimate_tokens(result.observation) * self._scale), True
        if result.edit_diff:  # after an edit, repeating a call is no waste
            self._observed.clear()
        key = msgspec.json.encode((call.name, call.arguments), order="sorted")
        observation, repeat = self._observed.get(key, ("", None))
        if repeat and (result.repeated or (observation == result.observation and not result.shown)):
            call.repeats = repeat.steps[0]
            repeat.steps.append(call.step)
            repeat.tokens += call.tokens
        else:
            self._repeats.append(Repeat(call.name, call.arguments, [call.step]))
            self._observed[key] = result.observation, self._repeats[-1]
