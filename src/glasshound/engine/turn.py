"""One turn in progress: its state, its end, and the commands that reach it. A harness runs its steps."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from glasshound.core import events
from glasshound.core.crash_log import report_crash
from glasshound.core.events import StopReason
from glasshound.core.i18n import Lang, translate
from glasshound.core.messages import PromptSection, ToolCallRequest
from glasshound.core.settings import Mode, Settings
from glasshound.core.turn_commands import Answer, Decide, SetMode, Steer, Stop, TurnCommand
from glasshound.engine.approval_policy import ApprovalPolicy
from glasshound.engine.open_models import OpenModels
from glasshound.engine.stuck_detection import StuckDetector
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.agents_md import Rulebook
from glasshound.extensions.extensions import Extensions
from glasshound.extensions.skills.library import Skills
from glasshound.extensions.toolbox import Toolbox
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import JournalFailure
from glasshound.models.base import ForcedPrefix, Model
from glasshound.models.catalog import require_price
from glasshound.tools.context import SubAgentTask, ToolContext

if TYPE_CHECKING:
    from glasshound.extensions.skills.invocation import Invocation
    from glasshound.tools.dialects.incoming import Resolved

POLL_SECONDS = 0.1
MAX_CONCURRENT = 8  # reads, or sub-agents, at one depth; each holds a few files open, and macOS allows 256
Steps = Callable[["Turn"], Awaitable[StopReason]]  # a harness's work, which is stopped by being cancelled


class ApprovalTimeout(Exception):
    """The wait for an approval or an answer ran out."""


@dataclass(frozen=True)
class TurnServices:
    """What the user's turn shares with all its sub-agents' turns."""

    extensions: Extensions
    models: OpenModels
    policy: ApprovalPolicy
    tool_context: ToolContext  # the session's, which each turn fills in
    settings_for: Callable[[Agent], Settings]
    run_sub_agent: Callable[["Turn", str, SubAgentTask], Awaitable[tuple[str, bool]]]
    interactive: bool  # whether anyone can answer
    approval_timeout: float | None  # seconds to wait for them
    slots: dict[tuple[str, int], asyncio.Semaphore] = field(default_factory=dict)


@dataclass
class Turn:
    recorder: Recorder
    settings: Settings  # the turn owns them; only the mode changes while it runs
    agent: Agent
    model: Model
    services: TurnServices
    parent: "Turn | None" = None  # of a sub-agent's turn
    planning: bool = False  # whether a plan still has to be approved
    fork: events.Fork | None = None  # set when it continues another session's turn
    invocation: "Invocation | None" = None  # the skill or command that the user started it with
    forced_prefix: ForcedPrefix | None = None  # of the next output only
    constraints: events.Constraints = field(default_factory=events.Constraints)
    system: Sequence[PromptSection] = ()
    steps: int = 0
    reply: str = ""
    output: Any = msgspec.UNSET  # the reply's JSON value, once it fits the output schema
    background: list[asyncio.Task[events.Reminder]] = field(default_factory=list)  # sub-agents yet to report
    # In the user's turn, by job: stops tracking its changes, and returns a note of them.
    job_reports: dict[int, Callable[[], Awaitable[str]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.extensions, self.hooks = self.services.extensions, self.services.extensions.hooks
        self.inbox = Inbox(self)
        self.stuck_detector = StuckDetector(self.settings.lang, self.services.tool_context.state)
        self.skills: Skills = self.parent.skills if self.parent else self.extensions.skills(self.settings)
        self.skills.active.update(*(exchange.carryover.skills for exchange in self.recorder.conversation.exchanges))
        self._unfitted_agent = self.agent
        self._fit_to_model()
        journal, session = self.recorder.journal, self.root.recorder.session
        spilled = [journal.spill(ancestor).resolve() for ancestor in journal.ancestors(session)]
        self.services.policy.readable = [*self.skills.folders, *spilled]

    async def prepare_model(self) -> None:
        """Let the model learn its facts, which may change the tools that suit it."""
        if self.settings.budget_usd:
            require_price(self.model, self.start.model)
            if summariser := self.settings.summarization_model:
                require_price(self.services.models.open(summariser, self.settings), summariser)
        await self.model.prepare(self.recorder.publish)
        if self.services.models.profile_of(self.model, self.settings) != self._profile:
            self._fit_to_model()

    def _fit_to_model(self) -> None:
        self._profile = self.services.models.profile_of(self.model, self.settings)
        self.agent = self._unfitted_agent.fitted_to(self._profile)
        if (names := self.constraints.tools) is not None:
            is_sub_agent = self.parent is not None
            self.agent = self.extensions.limited(self.agent, names, self.skills, self.root.settings, is_sub_agent)
            if is_sub_agent:  # recorded as it applies here, so that a fork or a replay gets no more
                names = (*self.agent.tools, *(self.agent.only_mcp_tools or ()))
                self.constraints = msgspec.structs.replace(self.constraints, tools=names)
        self.toolbox = Toolbox([])
        if self.settings.use_tools:
            self.toolbox = self.extensions.toolbox(self.agent, self.skills, self.root.settings)

    def child(self, recorder: Recorder, agent: Agent, model: str) -> "Turn":
        settings = self.services.settings_for(agent).changed("language", self.settings.lang)
        settings = settings.changed("sandbox", self.settings.sandbox)  # the approval policy that they share assumes it
        constraints = events.Constraints(self.constraints.tools, self.constraints.deny)
        opened = self.services.models.open(model, settings)
        return Turn(recorder, settings, agent, opened, self.services, parent=self, constraints=constraints)

    def resolve_call(self, call: ToolCallRequest) -> "Resolved":
        """Find the tool that a call means, and its arguments in our form."""
        from glasshound.tools.dialects.incoming import CallResolver  # the first request does not wait for it

        agents = self.extensions.agents
        return CallResolver(self.toolbox.get, self.toolbox.specs, self.folder, lambda name: name in agents()).resolve(
            call
        )

    @cached_property
    def rules(self) -> Rulebook:
        return Rulebook(self.folder, self.settings, self.services.policy.restrictions, self.window)

    @property
    def tool_context(self) -> ToolContext:
        seen, caller = self.recorder.conversation.seen, f"{self.recorder.session} {self.agent.name}"
        return replace(self.services.tool_context, settings=self.settings, seen=seen, window=self.window, caller=caller)

    @property
    def folder(self) -> Path:
        return self.services.tool_context.folder

    @property
    def window(self) -> int:
        return self.services.models.window_of(self.model)

    @property
    def window_is_assumed(self) -> bool:
        return self.services.models.window_is_assumed(self.model)

    @property
    def start(self) -> events.RunStart:
        assert self.recorder.conversation.running
        return self.recorder.conversation.running

    @property
    def recorded_constraints(self) -> events.Constraints | None:
        return None if self.constraints == events.Constraints() else self.constraints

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

    def translate(self, code: str, /, **data: Any) -> str:
        return translate(code, self.settings.lang, **data)

    def slots(self, kind: str) -> asyncio.Semaphore:
        """Return the limit on concurrent work of one kind, which all the turns at this depth share.

        Whoever holds a slot waits only for deeper ones, so nested sub-agents cannot deadlock.
        """
        return self.services.slots.setdefault((kind, self.depth), asyncio.Semaphore(MAX_CONCURRENT))

    def drain_inbox(self) -> None:
        """Give the model what arrived while it worked: sub-agents' reports, and the user's steering."""
        for task in [task for task in self.background if task.done()]:
            self.background.remove(task)
            if not task.cancelled():
                self.recorder.publish(task.result())
                self.stuck_detector.reset()
        while self.inbox.steering:
            self.recorder.publish(events.Steering(self.inbox.steering.pop(0)))
            self.stuck_detector.reset()
        if _publish_queued_steering(self.recorder):
            self.stuck_detector.reset()

    async def run(self, steps: Steps) -> events.RunEnd:
        """Run the steps until they end or are stopped. Every call then gets its result, and the turn its end."""
        work = asyncio.ensure_future(self._run_guarded(steps))
        listening = asyncio.create_task(self.inbox.wait_for_stop())
        try:
            await asyncio.wait([work, listening], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (tasks := [work, listening, *self.background]):
                task.cancel()
            await asyncio.wait(tasks)
            if not listening.cancelled():
                listening.result()
            reason: StopReason = "user_stopped" if work.cancelled() else work.result()
            _close_open_calls(self.recorder, "stopped", self.settings.lang, self)
            for report in self.job_reports.values():
                await report()
            self.drain_inbox()
            end = self.recorder.publish(self._end(reason))
        return end

    def _end(self, reason: StopReason) -> events.RunEnd:
        spend, calls = self.recorder.turn_spend, self.recorder.turn_calls
        if self.parent:
            self.parent.recorder.turn_calls.include(calls)
        return events.RunEnd(
            stop_reason=reason,
            reply=self.reply,
            usage=spend.whole_usage,
            cost=spend.whole_cost,
            refused=len(calls.refused),
            changed=tuple(sorted(calls.changed)),
            output=self.output if reason == "no_tool_call" else msgspec.UNSET,
        )

    async def _run_guarded(self, steps: Steps) -> StopReason:
        try:
            return await steps(self)
        except ApprovalTimeout:
            return "approval_timeout"
        except JournalFailure:
            raise
        except Exception as error:  # noqa: BLE001 (the turn's boundary)
            failure = report_crash(error, "turn.unexpected")
            self.recorder.publish(events.Error(failure.code, failure.data))
        return "error"


class Inbox:
    """The user's commands to a turn, which come from this process or through the journal. All harnesses get them."""

    def __init__(self, turn: Turn) -> None:
        self._turn, self._loop, self._thread = turn, asyncio.get_running_loop(), threading.get_ident()
        self.steering: list[str] = []
        self._ask_lock = asyncio.Lock()  # the user is asked one thing at a time
        self._waiting: dict[str, asyncio.Future[Decide | Answer]] = {}
        self._stopped = asyncio.Event()

    def send(self, command: TurnCommand) -> None:
        root = self._turn.root
        match command:
            case Stop():
                self._stopped.set()
            case Steer(text) if text.strip():
                self.steering.append(text)
            case SetMode() if threading.get_ident() != self._thread:
                self._loop.call_soon_threadsafe(self.send, command)  # a tool's thread may not write to the journal
            case SetMode(mode) if mode != root.mode and root.recorder.conversation.running:
                root.settings = root.settings.changed("mode", mode)
                root.recorder.publish(events.ModeChanged(mode))
            case Decide(call_id) | Answer(call_id) if (waiting := self._waiting.get(call_id)) and not waiting.done():
                waiting.set_result(command)

    async def ask_user(self, event: events.ApprovalRequest | events.Question) -> Decide | Answer | None:
        """Publish the request and wait for the reply. Return None if there is nobody to ask."""
        async with self._ask_lock:
            waiting = self._waiting[event.call_id] = asyncio.get_running_loop().create_future()
            try:
                services = self._turn.services
                self._turn.recorder.publish(msgspec.structs.replace(event, timeout=services.approval_timeout))
                return await asyncio.wait_for(waiting, services.approval_timeout) if services.interactive else None
            except TimeoutError:
                raise ApprovalTimeout from None
            finally:
                del self._waiting[event.call_id]

    def has_steering(self) -> bool:
        self._poll_journal()
        recorder = self._turn.recorder
        return bool(self.steering or recorder.journal.queued_steering(recorder.session))

    async def wait_for_stop(self) -> None:
        """Take commands from other processes until the turn is told to stop."""
        while not self._stopped.is_set():
            try:
                await asyncio.wait_for(self._stopped.wait(), POLL_SECONDS)
            except TimeoutError:
                self._poll_journal()

    def _poll_journal(self) -> None:
        recorder = self._turn.recorder
        for command in recorder.journal.take_commands(recorder.session, keep_steering=True):
            self.send(command)


def recover_interrupted_turn(recorder: Recorder) -> None:
    """End a turn that a kill or a full disk left open."""
    if recorder.conversation.unfinished.snapshots:
        from glasshound.engine.snapshots import recover_snapshots

        recover_snapshots(recorder)
    if start := recorder.conversation.running:
        _close_open_calls(recorder, "interrupted", start.lang)
        _publish_queued_steering(recorder)
        recorder.publish(events.Error("turn.interrupted"))
        recorder.publish(events.RunEnd("error", ""))


def _publish_queued_steering(recorder: Recorder) -> bool:
    """Return whether there was any. Each stays queued until it is an event, so that a kill loses none."""
    queued = recorder.journal.queued_steering(recorder.session)
    for id, text in queued.items():
        recorder.publish(events.Steering(text))
        recorder.journal.drop_command(id)
    return bool(queued)


def _close_open_calls(recorder: Recorder, outcome: events.Outcome, lang: Lang, turn: Turn | None = None) -> None:
    """Give a result to each call that has none. A call that may have run says so, and is not run again."""
    for waiting in list(recorder.conversation.open_calls.values()):
        call = waiting.call
        if (announced := waiting.announced) is None:
            # After a kill the turn's tools are not known, so the call stays as it was written.
            event = turn.resolve_call(call).event if turn else events.ToolCall(call.id, call.name, call.arguments)
            announced = recorder.publish(event)
        code = "calls.cut_short" if waiting.started else "calls.never_ran"
        recorder.publish(events.ToolResult(call.id, announced.name, outcome, translate(code, lang)))
