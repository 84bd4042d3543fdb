"""A session that this process owns. Every front end runs its turns through one."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

from glasshound.core.claude_settings import ClaudeSettings
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Job, ModeChanged, Notice, RunEnd, RunStart
from glasshound.core.files import undo_interrupted_writes
from glasshound.core.i18n import Lang
from glasshound.core.messages import PromptSection, ToolSpec
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings, inheritable_settings, normalize_key
from glasshound.core.turn_commands import SetMode, Stop, TurnCommand
from glasshound.engine.approval_policy import ApprovalPolicy
from glasshound.engine.attachments import read_attachments
from glasshound.engine.compaction import Compactor
from glasshound.engine.constraints import lifted_limits, require_served
from glasshound.engine.harness import run_harness
from glasshound.engine.history_edits import HistoryEditor
from glasshound.engine.notices import NoticeQueue
from glasshound.engine.open_models import OpenModels
from glasshound.engine.options import Handover, SessionOptions
from glasshound.engine.plugin_hooks.session import SessionHooks
from glasshound.engine.session_config import SessionConfig
from glasshound.engine.sub_agents import run_sub_agent
from glasshound.engine.turn import Turn, TurnServices, recover_interrupted_turn
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.agents.loader import save_clone
from glasshound.extensions.agents_md import Rulebook
from glasshound.extensions.extensions import Extensions
from glasshound.extensions.mcp.sources import keys_in_project
from glasshound.extensions.toolbox import Toolbox
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal, JournalFailure, SessionInfo
from glasshound.tools.context import ToolContext, ToolState
from glasshound.tools.shell.jobs import BackgroundJobs

MAX_PROMPT = 2_000_000  # characters


class Session:
    """Holds the session's lock and resources, and runs its turns. What they will use is in `config`.

    Use it with `async with`, or with `open` and `close`, which tell plugins of its start and end.
    """

    def __init__(self, options: SessionOptions) -> None:
        self.turn: Turn | None = None
        self.secrets = Secrets()
        self.pending_attachments: list[PromptSection] = []  # sent with the next prompt, as attached files are
        self.unstarted: tuple[str, bool, Handover | None] | None = None  # the last prompt, if no turn came of it
        self._repeated: RunStart | None = None  # a turn whose attachments are sent again with its prompt
        self._fork = options.fork  # until it has begun
        self._lock_released = False
        self.notices = NoticeQueue()
        self.notify = self.notices.notify  # plugins send their messages through it
        self._closing = AsyncExitStack()
        self._tool_state = ToolState(self._closing)
        self.jobs = self._tool_state.get(BackgroundJobs, lambda: BackgroundJobs(self._announce_job))
        self.extensions = Extensions(self, self.secrets)
        self.models = OpenModels(self.extensions.hooks, self.secrets)
        self._closing.push_async_callback(self.models.close)
        with ExitStack() as opened:
            opened.callback(self._abandon_fork)
            self.config = SessionConfig(self.extensions, self.models)
            self.journal = opened.enter_context(Journal())
            past = self.config.use_options(options, self.journal)
            ancestor, seq = (self._fork.event.ancestor, self._fork.seq) if self._fork else (None, None)
            self.id = past.session if past else self.journal.create(self.folder, ancestor, seq)
            self.recorder = Recorder(self.journal, self.id, self.secrets)
            opened.callback(self._close_recorder)
            self._hooks = SessionHooks(self.extensions.hooks, self.recorder)
            self._load()
            self._choose_agent_and_model(past)
            if not self._fork:
                recover_interrupted_turn(self.recorder)
                self._warn_of_lifted_limits()
            self._closing.enter_context(opened.pop_all())

    async def open(self) -> Self:
        self.recorder.listeners.append(self._adopt_mode)
        self._closing.callback(self.flush_notices)
        self._closing.push_async_callback(self.extensions.servers.close)
        try:
            await self._hooks.start(self._closing)
            await self._check_tools()
        except BaseException:
            await self.close()
            raise
        return self

    __aenter__ = open

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        with suppress(GlasshoundError):  # if another process has the lock, plugins' last messages go unrecorded
            self._reacquire_lock()
        await self._closing.aclose()

    async def release_lock(self) -> None:
        """Let other processes have the session, while its jobs, servers and browsers stay alive."""
        try:
            await self._hooks.flush()
        finally:
            self._release_lock()

    async def resume(self, options: SessionOptions) -> None:
        """After `release_lock`, become what a new Session with these options would be."""
        self._reacquire_lock()
        past = self.config.use_options(options, self.journal)
        await self.models.close()
        await self.refresh()
        self._choose_agent_and_model(past)
        recover_interrupted_turn(self.recorder)
        self._warn_of_lifted_limits()

    async def refresh(self) -> None:
        """Read the settings, plugins and models again, as after the folder or the trust in it has changed."""
        before = self.extensions.hooks.plugins
        self._load()
        await self._hooks.plugins_reloaded(before)

    # Turns

    async def run(
        self, text: str, attach: Sequence[Path] = (), plan: bool = False, handover: Handover | None = None
    ) -> RunEnd:
        """Run a turn, whose events go to `recorder.listeners`. A fault before it starts is raised, and not recorded."""
        config = self.config
        self._require_idle()
        self.unstarted = text, plan, handover
        config.require_folder()
        if len(text) > MAX_PROMPT:
            raise GlasshoundError("turn.prompt_too_long", limit=MAX_PROMPT)
        repeated = self._repeated if self._repeated and self._repeated.prompt == text else None
        if not text.strip() and not attach and not repeated:
            raise GlasshoundError("turn.empty_prompt")
        self.extensions.warn_of_untrusted()
        config.agent = self.extensions.agent(config.agent.name)  # its file may have changed
        notices: list[Event] = []  # not sent through `notify`, which publishes each only once in a session
        if self.recorder.conversation.turn and self.journal.find(self.id).folder != str(self.folder):
            notices.append(Notice("resuming.other_folder", {"folder": str(self.folder)}))
        handover = handover or Handover()
        agent = self.extensions.agent(handover.agent) if handover.agent else config.agent
        model = (agent.own_model(self.settings) if handover.agent else None) or self.model_name
        if not config.user_chose_model:
            model = self._hooks.select_model(agent.name, model, text, notices)
        if not model and not config.options.interactive:  # otherwise the user is asked to choose
            model = config.use_default_model(notices.append)
        own_model, invoked = model, None
        if invocation := handover.invocation:
            from glasshound.engine import skill_use

            invoked = skill_use.recorded(invocation)
            if model and not invocation.skill.forks:
                model = skill_use.chosen_model(invocation.skill, model, self.extensions, self.models, self.settings)
        if model:
            await self.models.fetch_keys(model)
            self._require_idle()  # another turn may have begun meanwhile
        turn = self._new_turn(agent, model, planning=plan and not handover.agent)
        turn.invocation, is_lent = invocation, handover.agent or model != own_model
        attached, media = read_attachments(attach, turn, notices.append)
        if repeated:  # a file that was just read again replaces its recorded copy
            fresh = {section.source for section in attached} | {one.name for one in media}
            attached = [*(section for section in repeated.attached if section.source not in fresh), *attached]
            media = (*(one for one in repeated.media if one.name not in fresh), *media)
        start = RunStart(
            harness=config.harness,
            agent=agent.name,
            model=str(model),
            prompt=text,
            lang=turn.settings.lang,
            folder=str(self.folder),
            mode=turn.settings.mode,
            sandbox=turn.settings.sandbox,
            skill=invocation.loaded_skill if invocation else None,
            invoked=invoked,
            attached=(*self.pending_attachments, *handover.attached, *attached),
            returns_to=(config.agent.name, self.model_name or str(model)) if is_lent else None,
            media=media,
            settings=inheritable_settings(config.overrides),
            constraints=turn.recorded_constraints,
        )
        return await self._run_turn(turn, start, notices)

    def attach_again(self, start: RunStart) -> None:
        """If the next prompt is this turn's, send its attachments too, as they were recorded."""
        self._repeated = start

    async def run_fork(self) -> RunEnd:
        """Run the rest of the turn that this session was forked in."""
        fork, start = self._fork, self.recorder.conversation.running
        assert fork and start, "only a new fork has a turn to continue"
        agent = self.extensions.agent(fork.event.agent)
        turn = self._new_turn(agent, fork.event.model, planning=fork.planning, lang=start.lang)
        turn.fork, turn.forced_prefix = fork.event, fork.forced_prefix
        self.journal.copy_data_files(fork.event.ancestor, self.id)
        self.extensions.warn_of_untrusted()
        for note in fork.notes:
            self.notify(Notice(note.code, note.data))
        notices: list[Event] = []
        event = fork.first_event(turn, inheritable_settings(self.config.overrides), notices.append)
        return await self._run_turn(turn, event, notices)

    def send(self, command: TurnCommand) -> None:
        if self.turn:
            self.turn.inbox.send(command)
        elif isinstance(command, Stop):
            self.models.stop_fetching()

    @property
    def history(self) -> HistoryEditor:
        self._require_idle()
        return HistoryEditor(self.recorder)

    async def compact(self, focus: str = "") -> bool:
        """Compact the history, and return whether there was anything to compact. `focus` steers the summary."""
        self._require_idle()
        model, hooks = self.config.open_model(self.model_name, self.settings), self.extensions.hooks
        await model.prepare(self.notify)
        compactor = Compactor(self.recorder, self.settings, model, self.models, hooks, self.agent.name, focus.strip())
        return await compactor.compact_now()

    # What front ends and plugins read and change

    @property
    def folder(self) -> Path:
        return self.config.folder

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def agent(self) -> Agent:
        return self.config.agent

    @property
    def fitted_agent(self) -> Agent:
        """The agent as the next turn's model gets it."""
        agent, settings = self.agent, self.settings
        with suppress(GlasshoundError):  # a turn reports a model that is missing or cannot be opened
            settings = self.config.settings_for(agent)
            agent = agent.fitted_to(self.models.profile_of(self.config.open_model(self.model_name, settings), settings))
        if (names := self.config.options.constraints.tools) is None:
            return agent
        return self.extensions.limited(agent, names, self.extensions.skills(settings), settings)

    @property
    def model_name(self) -> str | None:
        return self.config.model_override or self.agent.effective_model(self.settings)

    def preload_model(self) -> None:
        """Use the time in which the user types."""
        if self.config.harness == "native":
            with suppress(GlasshoundError):  # a turn reports a model that is missing or cannot be opened
                self.config.open_model(self.model_name, self.settings).preload()

    @property
    def window(self) -> int:
        return self.models.window_of(self.config.open_model(self.model_name, self.settings))

    @property
    def window_is_assumed(self) -> bool:
        return self.models.window_is_assumed(self.config.open_model(self.model_name, self.settings))

    @property
    def in_force(self) -> tuple[str | None, Settings]:
        """The model and the settings to show: the running turn's, or else the next one's."""
        if self.turn and (start := self.recorder.conversation.running):
            return start.model, self.turn.settings
        return self.model_name, self.settings

    @property
    def tool_context(self) -> ToolContext:
        spill, claude = self.journal.spill(self.id), self._claude_settings
        return ToolContext(self.folder, spill, self.settings, self.secrets, self._tool_state, claude_settings=claude)

    def approval_policy(self) -> ApprovalPolicy:
        ctx, options = replace(self.tool_context, added=tuple(self.config.added)), self.config.options
        return ApprovalPolicy(ctx, options.origin, options.allow_rules, options.constraints.deny)

    def denied_paths(self) -> Callable[[str], bool]:
        return self.approval_policy().denied_paths()

    def rules(self) -> Rulebook:
        """The rules as the next turn's model gets them."""
        window = 0
        with suppress(GlasshoundError):  # a turn reports a model that is missing or cannot be opened
            window = self.window
        return Rulebook(self.folder, self.settings, self.approval_policy().restrictions, window)

    def agents(self) -> dict[str, Agent]:
        return self.extensions.agents()

    async def toolbox(self, loaded: Sequence[ToolSpec] | None = None) -> Toolbox:
        """Return the tools on offer to a model that has `loaded` these. It starts the MCP servers that a turn would."""
        if self.turn:
            return self.turn.toolbox
        if not self.settings.use_tools:
            return Toolbox([])
        toolbox = self.extensions.toolbox(self.fitted_agent, self.extensions.skills(self.settings), self.settings)
        mcp_tools = await self.extensions.servers.tools_for(self.agent, self.folder, self.settings)
        toolbox.complete(mcp_tools, self.recorder.conversation.instructions.tools if loaded is None else loaded)
        return toolbox

    async def _check_tools(self) -> None:
        """Raise for a name in `--tools` that names no tool. Only MCP servers that are running can be asked."""
        if self.config.options.constraints.tools is None or not (names := self.fitted_agent.only_mcp_tools):
            return
        served = await self.extensions.servers.tools_for(self.agent, self.folder, self.settings)
        with self._warnings_in_errors():
            require_served(names, served, self.extensions.tool_listing())

    def use_agent(self, name: str) -> None:
        self.config.use_agent(name)
        self._hooks.agent_changed(self.agent.name)

    def clone_agent(self, original: str, name: str) -> Path:
        """Save a copy of an agent as a JSON agent of the user's, and return its file."""
        agent = self.extensions.agent(original)
        if taken := self.agents().get(name):
            raise GlasshoundError("agents.exists", name=name, source=taken.source)
        return save_clone(agent, name)

    def set(self, key: str, value: object) -> None:
        """Change a setting for this session only. A mode applies at once, and anything else from the next turn."""
        self.config.override(key, value)
        if normalize_key(key) == "mode":
            self.send(SetMode(self.settings.mode))

    def warn_of_other_mode(self) -> None:
        """For front ends that resume a session in the mode of their own flags and settings."""
        if (last := self.recorder.conversation.last_mode) not in ("", self.settings.mode) and not self._fork:
            self.notify(Notice("resuming.other_mode", {"last": last, "mode": self.settings.mode}))

    def flush_notices(self) -> None:
        """Publish the waiting notices, and later ones at once. Otherwise they wait for the next turn."""
        if not (self._lock_released or self._fork):
            self.notices.open(self.recorder)

    def _new_turn(self, agent: Agent, model: str | None, planning: bool, lang: Lang | None = None) -> Turn:
        config = self.config
        settings = config.settings_for(agent).changed("language", lang or self.settings.lang)
        self._read_project_set_up()
        ctx = replace(self.tool_context, added=tuple(config.added))
        constraints = config.options.constraints
        policy = self.approval_policy()
        for problem in policy.check_rules():  # a broken file is reported now, and not at the first call
            self.notify(Notice(problem.code, problem.data))
        for name, count in Counter(entry.file.name for entry in self._claude_settings.waiting.values()).items():
            self.notify(Notice("switching.entries_wait", {"path": name, "count": count}))
        services = TurnServices(
            extensions=self.extensions,
            models=self.models,
            policy=policy,
            tool_context=ctx,
            settings_for=config.settings_for,
            run_sub_agent=run_sub_agent,
            interactive=config.options.interactive,
            approval_timeout=settings.approval_timeout if config.options.use_approval_timeout else None,
        )
        opened = config.open_model(model, settings)
        return Turn(self.recorder, settings, agent, opened, services, planning=planning, constraints=constraints)

    async def _run_turn(self, turn: Turn, start: Event, notices: Sequence[Event]) -> RunEnd:
        self.journal.take_commands(self.id)  # discards those left for an earlier turn
        self.turn = turn
        try:
            self.recorder.publish(start)
            self._fork = self._repeated = self.unstarted = None
            self.pending_attachments.clear()
            self.flush_notices()
            for notice in notices:
                self.recorder.publish(notice)
            return await turn.run(run_harness)
        finally:
            self.turn = None

    def _require_idle(self) -> None:
        if self.turn:
            raise GlasshoundError("turn.busy")
        self._fork = None  # a fork that could not begin becomes an ordinary session
        recover_interrupted_turn(self.recorder)

    def _load(self) -> None:
        for warning in (*undo_interrupted_writes(), *self.config.read_settings()):
            self.notify(Notice(warning.code, warning.data))
        self._read_project_set_up()
        self.extensions.load(self.folder, self.settings)
        self.models.reload()

    def _read_project_set_up(self) -> None:
        """The model may read these files, whether or not they are trusted, so their keys are masked first."""
        self._claude_settings = ClaudeSettings.read(self.folder) if self.settings.other_agents else ClaudeSettings()
        self._claude_settings.mask_in(self.secrets)
        self.secrets.add_untrusted(keys_in_project(self.folder))

    def _choose_agent_and_model(self, past: SessionInfo | None) -> None:
        with self._warnings_in_errors():
            self.config.choose_agent_and_model(past)

    @contextmanager
    def _warnings_in_errors(self) -> Iterator[None]:
        """A waiting notice may give the cause, such as an agent's broken file or a server that did not start."""
        try:
            yield
        except GlasshoundError as error:
            error.warnings = self.notices.pending
            raise

    def _warn_of_lifted_limits(self) -> None:
        last = self.recorder.conversation.last_start
        if last and (flags := lifted_limits(last, self.config.options.constraints, self.settings)):
            self.notify(Notice("resuming.limits_lifted", {"flags": flags}))

    def _adopt_mode(self, event: Event) -> None:
        """Another process may change the turn's mode, and this front end must then show it."""
        if isinstance(event, ModeChanged):
            self.config.override("mode", event.mode)

    def _announce_job(self, event: Job) -> None:
        """Record it at once, even in an idle session. If another process has the lock, it waits for the next turn."""
        self.notify(event)
        was_released = self._lock_released
        with suppress(GlasshoundError):
            self._reacquire_lock()
            self.flush_notices()
            if was_released:
                self._release_lock()

    def _release_lock(self) -> None:
        self._lock_released = True
        self.notices.close()
        self.recorder.close()

    def _reacquire_lock(self) -> None:
        if self._lock_released:
            self.journal.find(self.id)  # raises if the session has been deleted
            self.recorder.open()
            self._lock_released = False

    def _abandon_fork(self) -> None:
        if self._fork and self._fork.abandon:
            self._fork.abandon()

    def _close_recorder(self) -> None:
        self.notices.close()
        self.recorder.close()
        if self._fork or not self.recorder.conversation.turn:
            with suppress(JournalFailure):  # an empty session is never listed, so leaving it does no harm
                self.journal.delete(self.id)
