"""The sidebar: the user's choices for the next turn, what they lead to, and the running turn's settings."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, translate
from glasshound.core.messages import MediaKind
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings, load_settings
from glasshound.engine.harness import HARNESSES, choose_harness, get_harness, resumable
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.extensions.extensions import Extensions
from glasshound.journal.queries import events_of
from glasshound.journal.store import Journal, SessionInfo
from glasshound.models.catalog import Catalog
from glasshound.models.local.backends.registry import BACKENDS, backend_for
from glasshound.models.local.model import LocalModel
from glasshound.models.local.notes import help_for
from glasshound.tools.run_python import can_draw
from glasshound.ui.commands import custom, registry
from glasshound.ui.commands.settings import value_of
from glasshound.ui.web.recovery import NextAction, remedy_for


class Example(NamedTuple):
    """A prompt to try. Its text is in `locales/examples.toml`, and its file in `static/samples`."""

    key: str
    tool: str | None = None  # the agent must have this
    file: str | None = None
    kind: MediaKind | None = None  # the model must accept this


EXAMPLES = (
    Example("arithmetic", "calculator"),
    Example("time", "get_current_time"),
    Example("wikipedia", "search_wikipedia"),
    Example("project", "list_files"),
    Example("sales", file="sales.csv"),
    Example("chart", "run_python", "sales.csv"),
    Example("receipt", file="receipt.png", kind="image"),
    Example("speech", file="speech.flac", kind="audio"),
    Example("ball", file="ball.mp4", kind="video"),
    Example("primes", "agent_run_shell_command"),
)


# Each setting in the sidebar, with its topic in a model family's help.
HELP_TOPICS = {"use_tools": "tools", "mode": "", "sandbox": "", "max_steps": ""} | {
    name: name for name in ("thinking", "speculation", "grammar", "temperature", "top_p", "top_k", "max_new_tokens")
}


class SidebarOverrides(Struct, omit_defaults=True):
    """The browser stores this between turns. An empty field leaves the session's, flag's or setting's value."""

    model: str = ""
    backend: str = ""
    agent: str = ""
    harness: str = ""
    folder: str = ""
    added: list[str] = []
    settings: dict[str, str] = {}

    @classmethod
    def of(cls, session: Session) -> "SidebarOverrides":
        config = session.config
        return cls(
            model=config.model_override or "",
            agent=session.agent.name,
            harness=config.harness,
            folder="" if config.lost_folder else str(session.folder),
            added=list(map(str, config.added)),
            settings={key: value_of(session.settings, key) for key in config.overrides if key in HELP_TOPICS},
        )

    def with_changes(self, before: "SidebarOverrides", after: "SidebarOverrides") -> "SidebarOverrides":
        """Return a copy with what a command changed in its session, which would be lost when that closes."""
        old, new = structs.asdict(before), structs.asdict(after)
        changed = {name: value for name, value in new.items() if value != old[name]}
        return structs.replace(self, **changed | ({"backend": ""} if "model" in changed else {}))


class SidebarState(Struct):
    values: dict[str, str] = {}  # for each field of the sidebar; empty where the provider decides
    help: dict[str, str] = {}
    title: str = ""
    folder: str | None = None
    agents: list[tuple[str, str]] = []  # each label and name
    models: list[tuple[str, str]] = []  # each description and name
    local: bool = False
    reads: Collection[MediaKind] = ()
    examples: Collection[str] = ()
    commands: list[tuple[str, str, str]] = []  # the name, its arguments and its description
    problem: str = ""
    remedy: NextAction | None = None


def options_for(base: SessionOptions, session: str | None, chosen: SidebarOverrides) -> SessionOptions:
    """A resumed session keeps its own model and agent, unless others are chosen. A watched or imported one has none."""
    with Journal() as journal:
        past = resumable(journal.find(session)) if session else None
    defaults = SessionOptions() if past and past.model else base
    folder = Path(chosen.folder) if chosen.folder else None
    is_gone = not os.path.isdir(chosen.folder)  # noqa: PTH112 - `is_dir` raises for a name that is too long
    return replace(
        base,
        resume=session,
        latest=False,
        model=chosen.model.strip() or defaults.model,
        agent=chosen.agent or defaults.agent,
        harness=chosen.harness or defaults.harness,
        folder=None if is_gone else folder,
        gone_folder=folder if is_gone else None,  # the session must still open, or /cd could not mend it
        add_dirs=list(dict.fromkeys([*base.add_dirs, *map(Path, filter(os.path.isdir, chosen.added))])),
        settings={**base.settings, **chosen.settings},
    )


def on_backend(name: str, backend: str, catalog: Catalog, settings: Settings) -> str:
    """Return the name of the same checkpoint on another backend."""
    if backend in BACKENDS and isinstance(model := catalog.open(name, settings, Secrets()), LocalModel):
        return name if model.kind == backend else f"{backend}:{model.source}"
    return name


def sidebar_state(options: SessionOptions, backend: str, info: SessionInfo | None, lang: Lang) -> SidebarState:
    """Fill in as much as possible. An error is shown beside the prompt box, and the rest still works."""
    if options.settings.get("mode") == "":  # another program's turn, whose model only that program knows
        options = replace(options, model=None)
    state = SidebarState(title=(info and (info.name or info.title)) or "")
    try:
        _fill(state, options, backend, info, lang)
        with Journal() as journal:
            if lost := options.lost_folder(journal, info):
                state.folder, state.problem = "", lost.worded(lang)
    except GlasshoundError as error:
        state.problem, state.remedy = error.worded(lang), remedy_for(error.code, lang)
    return state


def _fill(state: SidebarState, options: SessionOptions, backend: str, info: SessionInfo | None, lang: Lang) -> None:
    folder = options.folder_for(info)
    state.folder = str(folder)
    settings, extensions = load_settings(folder)[0], Extensions.without_session(folder)
    state.agents = [(agent.label, name) for name, agent in extensions.agents().items()]
    with suppress(GlasshoundError):  # a broken file is reported when the model is opened
        listed = sorted(Catalog(extensions.hooks).listing(), key=lambda one: not one.ready)
        not_ready = translate("page.not_ready", lang)
        state.models = [(one.description if one.ready else not_ready, one.name) for one in listed]
    info = resumable(info)
    wanted = options.agent or (info and info.agent) or settings.default_agent
    try:
        agent = extensions.agent(wanted)
        wanted = agent.name
    except GlasshoundError as error:  # the other fields are still filled in, and no agent is selected
        agent, state.problem = next(iter(extensions.agents().values())), error.worded(lang)
    for key, value in {**agent.model_settings, **options.settings}.items():
        settings = settings.changed(key, value)
    remembered = info and (info.agent == agent.name or not agent.own_model(settings)) and info.model
    name = options.model or remembered or agent.effective_model(settings) or ""

    theirs = custom.listing_of(extensions, settings)
    ours = registry.slash_commands(theirs)
    state.commands = [(one.name, one.arguments, translate(one.description, lang)) for one in ours]
    state.commands += registry.custom_commands(theirs)
    harness = choose_harness(options.harness, info)
    state.values = {key: value_of(settings, key) for key in HELP_TOPICS}
    state.values |= {"model": name, "agent": wanted, "harness": harness}
    state.values["max_steps"] = str(settings.max_steps or agent.max_steps)
    state.help = {key: translate(f"settings.{key}", lang) for key in HELP_TOPICS}
    state.help["agent"] = agent.localized_description(lang)
    if not name:
        return
    catalog = Catalog(extensions.hooks)
    model = get_harness(harness).open_model(
        name, lambda: catalog.open(on_backend(name, backend, catalog, settings), settings, Secrets())
    )
    with suppress(GlasshoundError):  # an unreachable hub or server is reported when a turn needs it
        if isinstance(model, LocalModel):
            _fill_local(state, model, lang)
        state.reads = sorted(model.input_modalities)
    fitted = agent.fitted_to(model.profile.overridden_by(settings))
    toolbox = extensions.toolbox(fitted, extensions.skills(settings), settings)
    tools = [
        tool.name
        for tool in (*toolbox.offered, *toolbox.on_demand)
        if not (agent.read_only and tool.effect == "command")
    ]
    if not can_draw(settings):
        tools = [name for name in tools if name != "run_python"]
    offered = (None, *(tools if settings.use_tools else ()))
    state.examples = [one.key for one in EXAMPLES if one.tool in offered and one.kind in (None, *state.reads)]


def _fill_local(state: SidebarState, model: LocalModel, lang: Lang) -> None:
    state.local = True
    state.values["backend"] = "gguf" if backend_for(model.kind, model.source).extra == "gguf" else model.kind
    topics = {key: topic for key, topic in HELP_TOPICS.items() if topic} | {"backend": "backend"}
    family = model.family
    state.help |= {key: help_for(family.key if family else "", topic, lang) or "" for key, topic in topics.items()}
    for key, value in asdict(family.sampling).items() if family else ():
        if value is not None and state.values.get(key) == "":
            state.values[key] = str(value)


class ActiveSettings:
    """A running turn's settings, read from its events, whichever front end or process started it."""

    def __init__(self, journal: Journal, session: str) -> None:
        self._journal, self._session = journal, session
        self._parent = ActiveSettings(journal, parent) if (parent := journal.parent_of(session)) else None
        self._start: events.RunStart | events.Fork | None = None
        self._harness = self._mode = ""
        self._seq = 0

    def draw(self, event: events.Event) -> None:
        if isinstance(event, events.RunStart):
            self._harness = event.harness
        if isinstance(event, events.RunStart | events.Fork):
            self._start = event
        if isinstance(event, events.RunStart | events.Fork | events.ModeChanged):
            self._mode = event.mode

    def latest_turn(self) -> SidebarOverrides | None:
        """The mode is empty for another program's turn, which Glasshound only records."""
        if not (start := self._start):
            return None
        if self._harness not in HARNESSES:
            return SidebarOverrides(model=start.model, folder=start.folder, settings={"mode": "", "sandbox": "false"})
        given = {key: text for key, text in start.settings.items() if key in HELP_TOPICS}
        settings = {key: value_of(Settings().changed(key, text), key) for key, text in given.items()}
        return SidebarOverrides(
            model=start.model,
            agent=start.agent,
            harness=self._harness,
            folder=start.folder,
            settings=settings | self._approval_settings(),
        )

    def _approval_settings(self) -> dict[str, str]:
        """A sub-agent's approvals follow the turn that the user started."""
        if self._parent:
            self._parent._catch_up()
            return self._parent._approval_settings()
        return {"mode": self._mode, "sandbox": "true" if self._start and self._start.sandbox else "false"}

    def _catch_up(self) -> None:
        last = self._journal.last_seq(self._session)
        kinds: tuple[type[events.Event], ...] = (events.RunStart, events.Fork, events.ModeChanged)
        for event in events_of(self._journal, self._session, *kinds, after=self._seq):
            self.draw(event)
        self._seq = last
