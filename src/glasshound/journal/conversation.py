"""The conversation that the model reads, as a view of the events. There is no other history."""

from copy import copy
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

import msgspec

from glasshound.core import events
from glasshound.core.events import Event
from glasshound.core.messages import (
    Media,
    Message,
    ModelMessage,
    PromptSection,
    ToolCallRequest,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from glasshound.core.read_ranges import read_whole, versions_only
from glasshound.journal.carryover import Carryover, combined
from glasshound.journal.queries import UnfinishedSnapshots

IMAGE_TOKENS = 1200
_MARKUP_BYTES: dict[type, int] = {ToolCallRequest: 4, PromptSection: 5, ToolSpec: 8}  # beyond the fields themselves
_GAP = UserMessage("(Earlier messages were removed.)", source="harness")


def estimate_tokens(text: str) -> int:
    """A rough count of tokens. `Conversation.scale` corrects it by what the model reports."""
    return len(text.encode()) // 4 + 4


def estimate_struct(part: msgspec.Struct) -> int:
    """The class's name is left out, so that renaming a class does not move the estimates."""
    return estimate_tokens(" " * _MARKUP_BYTES[type(part)] + repr(part).removeprefix(type(part).__name__))


def estimate_message(message: Message) -> int:
    if isinstance(message, ModelMessage):
        return estimate_tokens(message.thinking + message.reply) + sum(map(estimate_struct, message.calls))
    return estimate_tokens(message.text) + IMAGE_TOKENS * len(message.media)


def clipped(text: str, characters: int) -> str:
    if len(text) <= characters:
        return text
    half = characters // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[len(text) - half :]}"


class Exchange:
    """One message to the model, or one step with all its results. Compaction keeps or hides it as a whole."""

    def __init__(self, seq: int, turn: int | None, *messages: Message) -> None:
        self.seq, self.turn = seq, turn
        self.orientation: events.Orientation | None = None  # at the head of a turn's prompt
        self.carryover = Carryover()
        self.tools: dict[str, str] = {}  # by call, the tool that ran, which the model may know by another name
        self.reads: dict[str, dict[str, str]] = {}  # by call, what `seen` owes to a result's text
        self.hold(*messages)

    def hold(self, *messages: Message) -> None:
        self.messages = messages
        self.media = tuple(media for message in messages for media in media_in(message))
        self.tokens = sum(map(estimate_message, messages))

    def carry(self, more: Carryover) -> None:
        self.carryover = combined([self.carryover, more])


@dataclass
class OpenCall:
    call: ToolCallRequest
    announced: events.ToolCall | None = None
    started: bool = False


@dataclass(frozen=True)
class _State:
    """What the model knew at a point that a rewind can return to."""

    exchanges: list[Exchange]
    seen: dict[str, str]
    sub_agents: dict[str, tuple[str, int]]


class Conversation:
    def __init__(self) -> None:
        self.exchanges: list[Exchange] = []
        self.instructions = events.Instructions((), ())
        self.fixed_tokens = 0  # of the instructions
        self.origin = ""  # the session that it began in, which a fork shares
        self.scale = self._earlier_scale = 1.0  # the model's count of tokens over our estimate
        self.turn = self.step = 0
        self.running: events.RunStart | None = None
        self.last_start: events.RunStart | None = None  # as `running`, but it outlasts the turn
        self.last_mode = ""
        self.open_calls: dict[str, OpenCall] = {}
        self.call_ids: set[str] = set()
        self.seen: dict[str, str] = {}
        self.changed_at: dict[str, float] = {}  # by file, when the latest call that changed it ended
        self._seen_in_step: dict[str, str] = {}
        self.sub_agents: dict[str, tuple[str, int]] = {}  # by the label that the model knows: session, turns run
        self.jobs: dict[int, events.Job] = {}  # those that the model may believe are running
        self.last_job = 0
        self.rewound: tuple[int, ...] = ()  # turns
        self.unfinished = UnfinishedSnapshots()
        self._before_turn: dict[int, _State] = {}
        self._before_rewind: dict[int, _State] = {}  # by seq

    @property
    def messages(self) -> list[Message]:
        messages = [message for exchange in self.exchanges for message in exchange.messages]
        # Some providers insist that the user speaks first.
        return [_GAP, *messages] if messages and isinstance(messages[0], ModelMessage) else messages

    @property
    def tokens(self) -> int:
        """An estimate of the next request's size."""
        return round(self.scale * self._unscaled_tokens())

    @property
    def prompt(self) -> Exchange | None:
        """The exchange with the running turn's prompt."""
        seq = self.running.seq if self.running else None
        return next((exchange for exchange in reversed(self.exchanges) if exchange.seq == seq), None)

    def orientation_before_turn(self) -> dict[str, str]:
        """Return what earlier turns' orientations still tell the model. Changes mean nothing without a whole one."""
        facts: dict[str, str] = {}
        for exchange in self.exchanges:
            if (told := exchange.orientation) and exchange.turn != self.turn and (told.whole or facts):
                facts |= told.facts
        return facts

    def apply(self, event: Event) -> None:
        self.unfinished.apply(event)
        match event:
            case events.RunStart():
                self.running, self.turn = event, event.turn or 0
                self.origin = self.origin or event.session
                self.last_start, self.last_mode = event, event.mode
                self._before_turn[self.turn] = self._state()
                self._add(event, _prompt_message(event, event.prompt))
                self._mark_attached_read(event)
                if event.skill:
                    self.exchanges[-1].carry(Carryover({event.skill: event.prompt}))
            case events.PromptChanged() if self.running:
                self._replace_prompt(self.running, event.prompt)
                if self.running.skill and (exchange := self.prompt):
                    exchange.carry(Carryover({self.running.skill: event.prompt}))
            case events.Fork() if self.running:
                self._fork(self.running, event)
            case events.Orientation():
                self._orient(event)
            case events.ModeChanged():
                self.last_mode = event.mode
            case events.SubAgentStart():
                _, turns = self.sub_agents.get(event.label, ("", 0))
                self.sub_agents[event.label] = event.child, turns + 1
            case events.Instructions():
                self.instructions = event
                self.fixed_tokens = sum(map(estimate_struct, (*event.system, *event.tools)))
            case events.StepStart():
                self.step = event.step or 0
                self.jobs = {number: job for number, job in self.jobs.items() if job.state == "running"}
            case events.Job():
                self.jobs[event.job], self.last_job = event, max(self.last_job, event.job)
            case events.Notice() | events.Retry() if event.code == "models.answer_discarded" and event.step:
                self.scale = self._earlier_scale  # the server counted only part of the request
            case events.ModelEnd(usage=usage) if usage and usage.input_tokens and event.step:
                self._earlier_scale = self.scale
                self.scale = min(max(usage.input_tokens / self._unscaled_tokens(), 0.5), 3)
            case events.Parsed() if event.reply.strip() or event.calls:
                self._add(event, ModelMessage(event.reply, event.thinking, event.calls, event.author, event.echo))
                self.open_calls = {call.id: OpenCall(call) for call in event.calls}
                self.call_ids.update(self.open_calls)
            case events.ToolCall(embedded_in=str()):
                call = ToolCallRequest(event.call_id, event.name, event.arguments)
                self.open_calls[call.id] = OpenCall(call, event)
            case events.ToolCall():
                self.open_calls[event.call_id].announced = event
            case events.ToolStart():
                self.open_calls[event.call_id].started = True
            case events.ToolResult():
                self._add_result(event)
            case events.FolderRules():
                self._add_rules(event)
            case events.SubAgentChanges() | events.JobChanges() if self.exchanges:
                self.exchanges[-1].carry(Carryover(changed=event.changed))
            case events.ResultsCleared():
                self._clear(event.notes)
            case events.Steering():
                self._add(event, UserMessage(event.text))
            case events.Reminder():
                self._add(event, UserMessage(event.observation, source="harness"))
            case events.HistoryEdit():
                self._hide(event.hidden)
            case events.Rewind():
                self._rewind(event)
            case events.Compaction():
                self._compact(event)
            case events.MediaDropped():
                for exchange in self._copy_exchanges():
                    exchange.hold(*(without_media(one, event.media, event.observation) for one in exchange.messages))
            case events.RunEnd():
                self.running = None

    def apply_without_estimates(self, event: Event) -> None:
        """Like `apply`, but skip the calibration of estimates, which walks the whole conversation."""
        if not isinstance(event, events.ModelEnd):
            self.apply(event)

    def _unscaled_tokens(self) -> int:
        return max(1, self.fixed_tokens + sum(map(attrgetter("tokens"), self.exchanges)))

    def _add(self, event: Event, message: Message) -> None:
        self.exchanges.append(Exchange(event.seq, event.turn, message))

    def _mark_attached_read(self, start: events.RunStart) -> None:
        for file in start.attached:
            if file.fingerprint:
                self.seen.update(read_whole(Path(start.folder, file.source), file.fingerprint))

    def _replace_prompt(self, start: events.RunStart, prompt: str) -> None:
        if exchange := self.prompt:
            exchange.hold(_oriented(_prompt_message(start, prompt), exchange.orientation))

    def _orient(self, event: events.Orientation) -> None:
        if (exchange := self.prompt) and isinstance(message := exchange.messages[0], UserMessage):
            exchange.orientation = event
            exchange.hold(_oriented(message, event))

    def _fork(self, start: events.RunStart, fork: events.Fork) -> None:
        self.running = self.last_start = as_forked(start, fork)
        self.last_mode = fork.mode
        if fork.prompt is not None:
            self._replace_prompt(self.running, fork.prompt)
        for exchange in self.exchanges if fork.results else ():
            exchange.reads = {}
            exchange.hold(*(_with_result(message, fork.results) for message in exchange.messages))
        old, new = f"{start.folder}/", f"{fork.folder}/"  # what the model has read, it knows in a copy too
        self.seen.update({new + path[len(old) :]: mark for path, mark in self.seen.items() if path.startswith(old)})
        if fork.attached is not None or fork.results:  # text that the model had read may be gone
            self.seen = versions_only(self.seen)
            self._mark_attached_read(self.running)

    def _add_result(self, result: events.ToolResult) -> None:
        opened = self.open_calls.pop(result.call_id)
        called = opened.call.name  # Gemini checks that a result has the name of its call
        self.changed_at.update(dict.fromkeys(result.changed, result.time))
        if opened.announced and opened.announced.embedded_in:  # the model reads it within the skill's text
            return
        # The model wrote all of a step's calls before it saw any result, so a read counts only once the step is over.
        self.seen.update(result.seen if result.edit_diff else versions_only(result.seen))
        self._seen_in_step.update(result.seen)
        if not self.open_calls:
            self.seen.update(self._seen_in_step)
            self._seen_in_step = {}
        answer = ToolMessage(result.call_id, called, result.observation, result.outcome == "ok", result.shown)
        step = self.exchanges[-1]
        step.hold(*step.messages, answer)
        step.tools[result.call_id] = result.name
        if result.seen and not result.diff:
            step.reads[result.call_id] = result.seen
        if result.skill or result.todos is not None or result.changed:
            skills = {result.skill: result.observation} if result.skill else {}
            step.carry(Carryover(skills, result.todos, result.changed))

    def _add_rules(self, event: events.FolderRules) -> None:
        """They join a result, because some chat templates allow no user message straight after one."""
        if self.exchanges and isinstance(last := (step := self.exchanges[-1]).messages[-1], ToolMessage):
            rules = (*last.rules, PromptSection(event.path, event.observation))
            step.hold(*step.messages[:-1], replace(last, text=last.text + event.observation, rules=rules))

    def _clear(self, notes: dict[str, str]) -> None:
        """Afterwards the model has read only what the remaining results show."""
        for exchange in self._copy_exchanges():
            exchange.reads = {call: seen for call, seen in exchange.reads.items() if call not in notes}
            exchange.hold(*(_cleared(message, notes) for message in exchange.messages))
        left = {key: mark for one in self.exchanges for seen in one.reads.values() for key, mark in seen.items()}
        self.seen = left | versions_only(self.seen)

    def _hide(self, seqs: tuple[int, ...]) -> None:
        self.seen = versions_only(self.seen)  # the model no longer has all the text that it read
        hidden = set(seqs)
        self.exchanges = [exchange for exchange in self.exchanges if exchange.seq not in hidden]

    def _state(self) -> _State:
        return _State(list(self.exchanges), dict(self.seen), dict(self.sub_agents))

    def _rewind(self, event: events.Rewind) -> None:
        state = self._before_rewind[event.seq] = self._state()
        if event.undoes and not event.path:
            state = self._state_after_redo(event.undoes)
        elif event.conversation:
            state = self._before_turn[event.to_turn]
        self.exchanges, self.seen = list(state.exchanges), dict(state.seen)
        self.sub_agents, self.rewound = dict(state.sub_agents), event.rewound
        if event.observation:
            self._add(event, UserMessage(event.observation, source="harness"))

    def _state_after_redo(self, rewind: int) -> _State:
        """Return the state before that rewind, followed by any turns since."""
        then, now = self._before_rewind[rewind], self._state()
        if not any(exchange.seq > rewind and exchange.turn for exchange in now.exchanges):
            return then
        later = [exchange for exchange in now.exchanges if exchange.seq > rewind]
        return _State([*then.exchanges, *later], then.seen | now.seen, then.sub_agents | now.sub_agents)

    def _copy_exchanges(self) -> list[Exchange]:
        """Copy the exchanges, so that changing them does not change what a rewind brings back."""
        self.exchanges = [copy(exchange) for exchange in self.exchanges]
        return self.exchanges

    def _compact(self, event: events.Compaction) -> None:
        summary, hidden = Exchange(event.seq, None, UserMessage(event.observation, source="summary")), {*event.hidden}
        summary.carry(combined(exchange.carryover for exchange in self.exchanges if exchange.seq in hidden))
        self._hide(event.hidden)
        if event.hidden:
            self.exchanges.insert(0, summary)
        if limit := event.result_characters:
            for exchange in self._copy_exchanges():
                step, *results = exchange.messages
                short = (_shortened(m, limit) for m in results if isinstance(m, ToolMessage))
                exchange.hold(step, *short)
                exchange.reads = {}


def _prompt_message(start: events.RunStart, prompt: str) -> UserMessage:
    return UserMessage(prompt + "".join(map(as_attached, start.attached)), start.media)


def _oriented(prompt: UserMessage, orientation: events.Orientation | None) -> UserMessage:
    preface = f"{orientation.observation}\n\n" if orientation else ""
    return replace(prompt, text=preface + prompt.text[prompt.preface :], preface=len(preface))


def as_attached(file: PromptSection) -> str:
    return f'\n\n<file path="{file.source}">\n{file.text}\n</file>'


def as_forked(start: events.RunStart, fork: events.Fork) -> events.RunStart:
    """Return the turn's start with the fork's changes applied."""
    changed = {name: getattr(fork, name) for name in ("session", "agent", "model", "folder", "mode", "settings")}
    changed |= {"constraints": fork.constraints, "sandbox": fork.sandbox, "returns_to": fork.returns_to}
    if fork.attached is not None:
        changed |= {"attached": fork.attached, "media": fork.media or ()}
    return msgspec.structs.replace(start, prompt=fork.prompt or start.prompt, parent=None, parent_call=None, **changed)


def _with_result(message: Message, results: dict[str, str]) -> Message:
    if isinstance(message, ToolMessage) and message.call_id in results:
        return ToolMessage(message.call_id, message.name, results[message.call_id])
    return message


def _shortened(result: ToolMessage, characters: int) -> ToolMessage:
    """Rules that are cut no longer count as given."""
    return (
        result if len(result.text) <= characters else replace(result, text=clipped(result.text, characters), rules=())
    )


def _cleared(message: Message, notes: dict[str, str]) -> Message:
    if isinstance(message, ToolMessage) and message.call_id in notes:
        return replace(message, text=notes[message.call_id] + message.text[len(message.own_text) :], media=())
    return message


def media_in(message: Message) -> tuple[Media, ...]:
    return () if isinstance(message, ModelMessage) else message.media


def without_media(message: Message, media: Media, note: str) -> Message:
    if isinstance(message, ModelMessage) or media not in message.media:
        return message
    return replace(message, text=f"{message.text}\n{note}", media=tuple(m for m in message.media if m != media))
