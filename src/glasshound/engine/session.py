"""A session that this process owns. Every front end runs its turns through one."""

import asyncio
import importlib.metadata
import threading
from collections.abc import Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self

import msgspec

from glasshound.core.commands import SetMode, TurnCommand
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, ModeChanged, Notice, PluginAction, RunEnd, RunStart
from glasshound.core.files import undo_interrupted_writes
from glasshound.core.i18n import Lang, LocalizedMessage
from glasshound.core.messages import PromptSection, ToolSpec
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings, inheritable_settings, load_settings, normalize_key
from glasshound.engine import harness as running
from glasshound.engine import sub_agents
from glasshound.engine.approval_policy import ApprovalPolicy
from glasshound.engine.attachments import read_attachments
from glasshound.engine.history_edits import HistoryEditor
from glasshound.engine.model_call import ModelCaller, OpenModels
from glasshound.engine.notices import NoticeQueue
from glasshound.engine.options import SessionOptions, existing_folder
from glasshound.engine.plugin_hooks.stream import JournalWatcher
from glasshound.engine.turn import Turn, recover_interrupted_turn
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.extensions import Extensions
from glasshound.extensions.toolbox import Toolbox
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal, JournalFailure, SessionInfo
from glasshound.models.base import Model
from glasshound.models.catalog import no_model_error
from glasshound.tools.context import ToolContext, ToolState

MAX_PROMPT = 2_000_000  # characters


class Session:
    """Use it with `async with`, or `open` and `close`, which let plugins hear of its start and its end."""

    agent: Agent
    harness: str
    lost_folder: LocalizedMessage | None  # why it can have no turn until `use_folder`
    model_override: str | None
    _remembered_model: str | None

    def __init__(self, options: SessionOptions) -> None:
        self.pending_attachments: list[
            PromptSection
        ] = []  # goes to the model with the next prompt, as attached files do
        self.secrets = Secrets()
        self.turn: Turn | None = None
        self._branch = options.fork  # until it has begun
        self._resting = False
        self._thread = threading.get_ident()
        self._teller = NoticeQueue()
        self._closing = AsyncExitStack()
        with ExitStack() as opened:
            opened.callback(self._abandon_branch)
            self._take(options)
            self.journal = opened.enter_context(Journal())
            past = options.find_session(self.journal)
            folder = self._folder_for(past)
            shared = (self._branch.event.ancestor, self._branch.seq) if self._branch else ()
            self.id = past.session if past else self.journal.create(folder, *shared)
            self.recorder = Recorder(self.journal, self.id, self.secrets)
            opened.callback(self._release)
            self.tool_context = ToolContext(
                folder, self.journal.spill(self.id), secrets=self.secrets, state=ToolState(self._closing)
            )
            self.extensions = Extensions(self, self.secrets)
            self.models = OpenModels(self.extensions.hooks, self.secrets, self._closing)
            self._watcher = JournalWatcher(self.extensions.hooks, self.recorder)
            self.reload()
            self._choose(past)
            if not self._branch:
                recover_interrupted_turn(self.recorder)
            self._closing.enter_context(opened.pop_all())

    async def open(self) -> Self:
        hooks, watcher = self.extensions.hooks, self._watcher
        self.recorder.listeners += [self._adopt_mode, watcher]
        self._closing.callback(self.flush_notices)
        self._closing.push_async_callback(self.extensions.servers.close)
        self._closing.push_async_callback(hooks.fire, "shutdown")
        self._closing.push_async_callback(hooks.fire, "session_end")
        self._closing.push_async_callback(watcher.settle)
        try:
            await hooks.fire("startup")
            if hooks.has("version_check"):
                await hooks.fire("version_check", importlib.metadata.version("glasshound"))
        except BaseException:
            await self.close()
            raise
        return self

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        with suppress(GlasshoundError):  # another process has it now, so the plugins' last words are not recorded
            self._wake()
        await self._closing.aclose()

    async def release_lock(self) -> None:
        """Let other processes have the session, while its jobs, servers and browsers live on."""
        try:
            await self._watcher.settle()
        finally:
            self._resting = True
            self._teller.close()
            self.recorder.close()

    async def resume(self, options: SessionOptions) -> None:
        """After `rest`, become what a new Session with these options would be."""
        self._wake()
        self._take(options)
        past = options.find_session(self.journal)
        self.tool_context = replace(self.tool_context, folder=self._folder_for(past))
        await self.models.close()
        await self.refresh()
        self._choose(past)
        recover_interrupted_turn(self.recorder)

    def notify(self, event: Event) -> None:
        """Publish a warning or a plugin's message: at the next turn, or at once after `announce`."""
        self._teller.notify(event)

    def flush_notices(self) -> None:
        if not (self._resting or self._branch):
            self._teller.open(self.recorder)

    # What the next turn will use

    @property
    def folder(self) -> Path:
        return self.tool_context.folder

    @property
    def settings(self) -> Settings:
        return self.tool_context.settings

    @property
    def model_name(self) -> str | None:
        return self.model_override or self.agent.effective_model(self.settings)

    @property
    def in_force(self) -> tuple[str | None, Settings]:
        """The model and the settings to show: the running turn's, or else the next one's."""
        if self.turn and (start := self.recorder.conversation.running):
            return start.model, self.turn.settings
        return self.model_name, self.settings

    @property
    def requests(self) -> ModelCaller:
        return self._requests(self.model_name, self.settings)

    @property
    def window(self) -> int:
        return self.requests.window

    def agents(self) -> dict[str, Agent]:
        return self.extensions.agents()

    async def toolbox(self, loaded: Sequence[ToolSpec] | None = None) -> Toolbox:
        """What the model is offered, given those it has `loaded`. This starts the MCP servers that a turn would."""
        if self.turn:
            return self.turn.toolbox
        if not self.settings.use_tools:
            return Toolbox([])
        toolbox = self.extensions.toolbox(self.agent, self.extensions.skills(self.settings), self.settings)
        outside = await self.extensions.servers.tools_for(self.agent, self.folder, self.settings)
        toolbox.add_mcp_tools(outside, self.recorder.conversation.instructions.tools if loaded is None else loaded)
        return toolbox

    @property
    def pending_notices(self) -> list[Event]:
        """What has yet to be told."""
        return self._teller.waiting

    def use_model(self, name: str) -> None:
        self._open_model(name, self.settings)
        self.model_override, self._remembered_model = name, None

    def use_agent(self, name: str) -> None:
        """A model that was only remembered from an earlier run gives way to the new agent's own."""
        self.agent = self.extensions.agent(name)
        if self.model_override == self._remembered_model and self.agent.own_model(self.settings):
            self.model_override = None
        self.extensions.hooks.collect("agent_reload", self.id, self.agent.name)

    async def use_folder(self, path: Path) -> None:
        folder = existing_folder(path, self.folder)
        load_settings(folder)  # a broken file there leaves the session where it is
        self.tool_context, self.lost_folder = replace(self.tool_context, folder=folder), None
        await self.refresh()

    def add_folder(self, path: Path) -> None:
        self.added.append(existing_folder(path, self.folder))

    def set(self, key: str, value: object) -> None:
        """For this session only. A new mode counts at once, and anything else from the next turn."""
        self._override(key, value)
        if not (self.turn and normalize_key(key) == "mode"):
            return
        if threading.get_ident() == self._thread:
            self.send(SetMode(self.settings.mode))
        else:  # a plugin's tool runs in a thread, which may not write to the journal
            self._loop.call_soon_threadsafe(self.send, SetMode(self.settings.mode))

    def _override(self, key: str, value: object) -> None:
        self.tool_context = replace(self.tool_context, settings=self.settings.changed(key, value))
        self.overrides[normalize_key(key)] = value

    def _adopt_mode(self, event: Event) -> None:
        """Another process may change the turn's mode, and this front end must then show it."""
        if isinstance(event, ModeChanged):
            self._override("mode", event.mode)

    def reload(self) -> None:
        """Read the settings, plugins and models again, as after the folder or the trust in it has changed."""
        recovered = undo_interrupted_writes()
        settings, warnings = load_settings(self.folder)
        for key, value in self.overrides.items():
            settings = settings.changed(key, value)
        self.tool_context = replace(self.tool_context, settings=settings)
        for warning in (*recovered, *warnings):
            self.notify(Notice(warning.code, warning.data))
        self.extensions.load(self.folder, settings)
        self.models.reload()

    async def refresh(self) -> None:
        """`reload`, for an open session: plugins that come are started, and those that go are shut down."""
        before = self.extensions.hooks.plugins
        self.reload()
        after = self.extensions.hooks.plugins
        await Hooks(self, [plugin for plugin in before if plugin not in after]).fire("shutdown")
        await Hooks(self, [plugin for plugin in after if plugin not in before]).fire("startup")

    # Turns

    async def run(self, text: str, attach: Sequence[Path] = (), plan: bool = False) -> RunEnd:
        """Events go to `recorder.listeners`. What is wrong before the turn can start is raised, and leaves no trace."""
        self._require_idle()
        self._require_folder()
        if len(text) > MAX_PROMPT:
            raise GlasshoundError("turn.prompt_too_long", limit=MAX_PROMPT)
        if not text.strip() and not attach:
            raise GlasshoundError("turn.empty_prompt")
        self.extensions.warn_of_untrusted()
        self.agent = self.extensions.agent(self.agent.name)  # its file may have changed
        notes: list[Event] = []  # not for `tell`, which says a thing only once in a session
        if self.recorder.conversation.turn and self.journal.find(self.id).folder != str(self.folder):
            notes.append(Notice("resuming.other_folder", {"folder": str(self.folder)}))
        model = self._model_for(text, notes)
        turn = self._new_turn(model, plan)
        start = self._start(turn, str(model), text, attach, notes)
        return await self._play(turn, start, notes)

    async def run_fork(self) -> RunEnd:
        """The rest of the turn that this session was forked in."""
        branch, start = self._branch, self.recorder.conversation.running
        assert branch and start, "only a new fork has a turn to go on with"
        turn = self._new_turn(self.model_name, branch.planning, start.lang)
        turn.fork, turn.requests.opening = branch.event, branch.opening
        branch.lend_data(self.journal, self.id)
        self.extensions.warn_of_untrusted()
        for note in branch.notes:
            self.notify(Notice(note.code, note.data))
        own = {"folder": str(self.folder), "mode": turn.settings.mode, "settings": inheritable_settings(self.overrides)}
        notes: list[Event] = []
        event = branch.event_for(turn, start, notes.append)
        return await self._play(turn, msgspec.structs.replace(event, sandbox=turn.settings.sandbox, **own), notes)

    async def _play(self, turn: Turn, start: Event, notes: Sequence[Event] = ()) -> RunEnd:
        self.journal.take_commands(self.id)  # those left for an earlier turn
        self.turn, self._loop = turn, asyncio.get_running_loop()
        try:
            self.recorder.publish(start)
            self._branch = None
            self.pending_attachments.clear()
            self.flush_notices()
            for note in notes:
                self.recorder.publish(note)
            return await turn.play(running.run)
        finally:
            self.turn = None

    def send(self, command: TurnCommand) -> None:
        if self.turn:
            self.turn.send(command)

    # Between turns

    @property
    def history(self) -> HistoryEditor:
        self._require_idle()
        return HistoryEditor(self.recorder)

    async def compact(self) -> bool:
        """Whether there was anything to compact."""
        self._require_idle()
        return await self.requests.compact_now()

    def _require_idle(self) -> None:
        if self.turn:
            raise GlasshoundError("turn.busy")
        self._branch = None  # one that could not begin is now a session like any other
        recover_interrupted_turn(self.recorder)

    def _require_folder(self) -> None:
        if self.lost_folder:
            raise GlasshoundError(self.lost_folder.code, **self.lost_folder.data)

    def _folder_for(self, past: SessionInfo | None) -> Path:
        self.lost_folder = self.options.lost_folder(self.journal, past)
        if not self.options.interactive:  # nobody could choose another
            self._require_folder()
        return self.options.folder_for(past)

    def _wake(self) -> None:
        if self._resting:
            self.journal.find(self.id)  # it may have been deleted
            self.recorder.open()
            self._resting = False

    def _take(self, options: SessionOptions) -> None:
        self.options = options
        self.added = [existing_folder(path) for path in options.add_dirs]
        self.overrides = dict(options.settings)  # settings for this session alone

    def _choose(self, past: SessionInfo | None) -> None:
        self.harness = running.choose_harness(self.options.harness, past)
        self.agent = self._first_agent(self.options.agent or (past.agent if past else None))
        keeps_model = past and (past.agent == self.agent.name or not self.agent.own_model(self.settings))
        self._remembered_model = past.model if past and keeps_model and not self.options.model else None
        self.model_override = self.options.model or self._remembered_model

    def _first_agent(self, name: str | None) -> Agent:
        try:
            return self.extensions.agent(name or self._preferred_agent())
        except GlasshoundError as error:
            error.warnings = self._teller.waiting  # its file may be broken, or not yet trusted
            raise

    def _preferred_agent(self) -> str:
        wished = self.options.preferred_agent
        return wished if wished and wished in self.agents() else self.settings.default_agent

    def _model_for(self, prompt: str, notes: list[Event]) -> str | None:
        hooks, model = self.extensions.hooks, self.model_name
        if hooks.has("model_select") and self.model_override in (None, self._remembered_model):
            about = {"agent_name": self.agent.name, "current_model": model, "prompt": prompt, "session_id": self.id}
            messages = self.recorder.conversation.messages
            for plugin, chosen, _ in hooks.collect("model_select", messages=messages, **about):
                if chosen and chosen != model:
                    notes.append(PluginAction(plugin.name, "model_select", "chose_model", text=chosen))
                    return str(chosen)
        return model

    def _requests(self, model: str | None, settings: Settings) -> ModelCaller:
        if not model:
            raise no_model_error()
        opened = self._open_model(model, settings)
        return ModelCaller(self.recorder, settings, opened, self.models, self.extensions.hooks, self.agent.name)

    def _open_model(self, name: str, settings: Settings) -> Model:
        return running.get_harness(self.harness).model_for(name, lambda: self.models.open(name, settings))

    def settings_for(self, agent: Agent) -> Settings:
        """The agent's own for its model, unless the user chose others, and a language that holds for the turn."""
        settings, chosen = self.settings, set(map(normalize_key, self.overrides))
        for key, value in agent.model_settings.items():
            settings = settings if key in chosen else settings.changed(key, value)
        return settings.changed("language", settings.lang)

    def _new_turn(self, model: str | None, plan: bool, lang: Lang | None = None) -> Turn:
        settings = self.settings_for(self.agent).changed("language", lang or self.settings.lang)
        ctx = replace(
            self.tool_context,
            added=tuple(self.added),
        )
        permissions = ApprovalPolicy(ctx, self.added, self.options.origin)
        for problem in permissions.check_rules():  # a broken file is named now, and not at the first call
            self.notify(Notice(problem.code, problem.data))
        return Turn(
            *(self.recorder, settings, self.agent, self._requests(model, settings), ctx, permissions),
            interactive=self.options.interactive,
            patience=settings.approval_timeout if self.options.use_approval_timeout else None,
            extensions=self.extensions,
            settings_for=self.settings_for,
            delegate=sub_agents.delegate,
            planning=plan,
        )

    def _start(self, turn: Turn, model: str, text: str, attach: Sequence[Path], notes: list[Event]) -> RunStart:
        model_now, has_python = turn.requests.model, bool(turn.toolbox.get("run_python"))
        attached, media = read_attachments(
            attach, turn.tool_context, self.recorder, model_now, notes.append, has_python
        )
        return RunStart(
            harness=self.harness,
            agent=self.agent.name,
            model=model,
            prompt=text,
            lang=turn.settings.lang,
            folder=str(self.folder),
            mode=turn.settings.mode,
            sandbox=turn.settings.sandbox,
            attached=(*self.pending_attachments, *attached),
            media=media,
            settings=inheritable_settings(self.overrides),
        )

    def _abandon_branch(self) -> None:
        if self._branch and self._branch.abandon:
            self._branch.abandon()

    def _release(self) -> None:
        self._teller.close()
        self.recorder.close()
        if self._branch or not self.recorder.conversation.turn:
            with suppress(JournalFailure):  # an empty session is never listed, so leaving it does no harm
                self.journal.delete(self.id)
