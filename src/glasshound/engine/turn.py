"""One turn in progress: its start and end, and the commands that reach it. A harness does what lies between."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace

from glasshound.core.commands import Answer, Decide, SetMode, Steer, Stop, TurnCommand
from glasshound.core.crash_log import report_crash
from glasshound.core.events import (
    ApprovalRequest,
    Error,
    Fork,
    ModeChanged,
    Outcome,
    Question,
    Reminder,
    RunEnd,
    RunStart,
    Steering,
    StopReason,
    ToolCall,
    ToolResult,
)
from glasshound.core.i18n import Lang, translate
from glasshound.core.lazy import load
from glasshound.core.messages import PromptSection
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.settings import Mode, Settings
from glasshound.engine.approval_policy import ApprovalPolicy
from glasshound.engine.model_call import ModelCaller
from glasshound.engine.stuck_detection import Repeats
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.extensions import Extensions
from glasshound.extensions.skills.library import Skills
from glasshound.extensions.toolbox import Toolbox
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import JournalFailure
from glasshound.models.base import Model
from glasshound.tools.context import SubAgentTask, ToolContext

POLL_SECONDS = 0.1
SIDE_BY_SIDE = 8  # reads, or sub-agents, at one depth; each holds a few files open, and macOS allows 256

Steps = Callable[["Turn"], Awaitable[StopReason]]  # says why they ended, and is stopped by being cancelled


@dataclass(frozen=True)
class Harness:
    """The seam. Stop, decide and steer belong to the Turn, so that every harness has them."""

    run: Steps
    prepare: Callable[["Turn", str], Awaitable[None]] | None = None  # once a turn, given the prompt
    model_for: Callable[[str, Callable[[], Model]], Model] = lambda name, from_catalog: from_catalog()


class NobodyAnswered(Exception):
    """The wait for an approval or an answer ran out."""


@dataclass
class Turn:
    recorder: Recorder
    settings: Settings
    agent: Agent
    requests: ModelCaller
    tool_context: ToolContext
    permissions: ApprovalPolicy
    interactive: bool  # whether anyone can answer
    patience: float | None  # seconds to wait for them
    extensions: Extensions
    settings_for: Callable[[Agent], Settings]
    delegate: Callable[["Turn", str, SubAgentTask], Awaitable[tuple[str, bool]]]  # runs a sub-agent for a call
    planning: bool = False
    parent: "Turn | None" = None
    fork: Fork | None = None  # where it goes on with another session's turn
    system: Sequence[PromptSection] = ()
    steps: int = 0
    reply: str = ""
    background: list[asyncio.Task[Reminder]] = field(default_factory=list)  # sub-agents that have yet to report
    steering: list[str] = field(default_factory=list)
    _floor: asyncio.Lock = field(default_factory=asyncio.Lock)  # the user is asked one thing at a time
    _waiting: dict[str, asyncio.Future[Decide | Answer]] = field(default_factory=dict)
    _stopped: asyncio.Event = field(default_factory=asyncio.Event)
    _slots: dict[tuple[str, int], asyncio.Semaphore] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.skills: Skills = self.parent.skills if self.parent else self.extensions.skills(self.settings)
        self.toolbox = (
            self.extensions.toolbox(self.agent, self.skills, self.settings) if self.settings.use_tools else Toolbox([])
        )
        journal, session = self.recorder.journal, self.root.recorder.session
        spilled = [journal.spill(ancestor).resolve() for ancestor in journal.ancestors(session)]
        self.permissions.readable = [*self.skills.folders, *spilled]
        seen, caller = self.recorder.conversation.seen, f"{self.recorder.session} {self.agent.name}"
        self.tool_context = replace(self.tool_context, settings=self.settings, seen=seen, caller=caller)
        self.repeats = Repeats(self.tool_context)

    def child(self, recorder: Recorder, agent: Agent, model: str) -> "Turn":
        settings = self.settings_for(agent).changed("language", self.settings.lang)
        settings = settings.changed("sandbox", self.settings.sandbox)  # the gate, which they share, counts on it
        opened = self.requests.models.open(model, settings)
        requests = replace(self.requests, recorder=recorder, settings=settings, model=opened, agent=agent.name)
        shared = (self.tool_context, self.permissions, self.interactive, self.patience, self.extensions)
        return Turn(recorder, settings, agent, requests, *shared, self.settings_for, self.delegate, parent=self)

    @property
    def hooks(self) -> Hooks:
        return self.extensions.hooks

    @property
    def window(self) -> int:
        return self.requests.window

    @property
    def start(self) -> RunStart:
        assert self.recorder.conversation.running
        return self.recorder.conversation.running

    @property
    def has_new_prompt(self) -> bool:
        return not self.fork or self.fork.prompt is not None

    @property
    def root(self) -> "Turn":
        return self.parent.root if self.parent else self

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0

    @property
    def mode(self) -> Mode:
        return self.root.settings.mode

    @property
    def read_only(self) -> bool:
        inherited = self.parent.read_only if self.parent else self.mode == "read_only"
        return inherited or self.planning or self.agent.read_only

    def slots(self, kind: str) -> asyncio.Semaphore:
        """Bounds the work of one kind that runs side by side, over all the turns at this depth.

        Whoever holds a slot waits only for deeper ones, so nested sub-agents cannot deadlock.
        """
        slots, key = self.root._slots, (kind, self.depth)
        if key not in slots:
            slots[key] = asyncio.Semaphore(SIDE_BY_SIDE)
        return slots[key]

    def send(self, command: TurnCommand) -> None:
        match command:
            case Stop():
                self._stopped.set()
            case Steer(text) if text.strip():
                self.steering.append(text)
            case SetMode(mode) if mode != self.mode and self.root.recorder.conversation.running:
                self.root.settings = self.root.settings.changed("mode", mode)
                self.root.recorder.publish(ModeChanged(mode))
            case Decide(call_id) | Answer(call_id) if (waiting := self._waiting.get(call_id)) and not waiting.done():
                waiting.set_result(command)

    async def put_to_user(self, event: ApprovalRequest | Question) -> Decide | Answer | None:
        """None if there is nobody to ask."""
        async with self._floor:
            waiting = self._waiting[event.call_id] = asyncio.get_running_loop().create_future()
            try:
                self.recorder.publish(event)
                return await asyncio.wait_for(waiting, self.patience) if self.interactive else None
            except TimeoutError:
                raise NobodyAnswered from None
            finally:
                del self._waiting[event.call_id]

    def is_steered(self) -> bool:
        self._take_commands()
        return bool(self.steering)

    def take_news(self) -> None:
        """Tell the model what came while it worked: sub-agents' reports, and the user's steering."""
        for task in [task for task in self.background if task.done()]:
            self.background.remove(task)
            if not task.cancelled():
                self.recorder.publish(task.result())
                self.repeats.forget()
        while self.steering:
            self.recorder.publish(Steering(self.steering.pop(0)))
            self.repeats.forget()

    async def play(self, steps: Steps) -> RunEnd:
        """Whatever happens in the harness, every call gets its result and the turn its end."""
        work = asyncio.ensure_future(self._guarded(steps))
        listening = asyncio.create_task(self._listen())
        try:
            await asyncio.wait([work, listening], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (tasks := [work, listening, *self.background]):
                task.cancel()
            await asyncio.wait(tasks)
            if not listening.cancelled():
                listening.result()
            reason: StopReason = "user_stopped" if work.cancelled() else work.result()
            close_calls(self.recorder, "stopped", self.settings.lang)
            self.take_news()
            end = self.recorder.publish(RunEnd(reason, self.reply))
        return end

    async def _guarded(self, steps: Steps) -> StopReason:
        try:
            return await steps(self)
        except NobodyAnswered:
            return "approval_timeout"
        except JournalFailure:
            raise
        except Exception as error:  # noqa: BLE001 (the turn's boundary)
            failure = report_crash(error, "turn.unexpected")
            self.recorder.publish(Error(failure.code, failure.data))
        return "error"

    async def _listen(self) -> None:
        """Pass on commands from other processes, and return once the turn is told to stop."""
        while not self._stopped.is_set():
            try:
                await asyncio.wait_for(self._stopped.wait(), POLL_SECONDS)
            except TimeoutError:
                self._take_commands()

    def _take_commands(self) -> None:
        for command in self.recorder.journal.take_commands(self.recorder.session):
            self.send(command)


def close_calls(recorder: Recorder, outcome: Outcome, lang: Lang) -> None:
    """Answer each call that has no result. One that may have run says so, and is not run again."""
    for waiting in list(recorder.conversation.open_calls.values()):
        call = waiting.call
        if not waiting.announced:
            recorder.publish(ToolCall(call.id, call.name, call.arguments))
        code = "calls.cut_short" if waiting.started else "calls.never_ran"
        recorder.publish(ToolResult(call.id, call.name, outcome, translate(code, lang)))


def recover_interrupted_turn(recorder: Recorder) -> None:
    """End a turn that a kill or a full disk left open."""
    if recorder.conversation.unfinished.snapshots:
        load("glasshound.engine.snapshot_recovery:recover")(recorder)
    if start := recorder.conversation.running:
        close_calls(recorder, "interrupted", start.lang)
        recorder.publish(Error("turn.interrupted"))
        recorder.publish(RunEnd("error", ""))
