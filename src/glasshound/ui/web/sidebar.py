"""The sidebar: what the user has chosen for the next turn, and what that leaves in force and possible."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, structs

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, translate
from glasshound.core.messages import MediaKind
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings, load_settings
from glasshound.engine.harness import choose_harness, get_harness
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.extensions.extensions import Extensions
from glasshound.journal.store import Journal, SessionInfo
from glasshound.models.catalog import Catalog
from glasshound.models.local.backends.registry import BACKENDS, backend_for
from glasshound.models.local.model import LocalModel
from glasshound.models.local.notes import help_for
from glasshound.tools.run_python import can_draw
from glasshound.ui.commands import custom, registry
from glasshound.ui.commands.settings import value_of

# MERGED: Prompts to try. `locales/examples.toml` words them, and their files are in `static/samples`.


class Example(NamedTuple):
    key: str
    tool: str | None = None  # what the agent must have
    file: str | None = None
    kind: MediaKind | None = None  # what the model must read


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


def usable(tools: Collection[str], reads: Collection[MediaKind]) -> list[str]:
    return [one.key for one in EXAMPLES if one.tool in (None, *tools) and one.kind in (None, *reads)]


# Each setting of the sidebar, with the topic of a family's help on it.
TOPICS = {"use_tools": "tools", "mode": "", "sandbox": "", "max_steps": ""} | {
    name: name for name in ("thinking", "speculation", "grammar", "temperature", "top_p", "top_k", "max_new_tokens")
}


class SidebarOverrides(Struct, omit_defaults=True):
    """The page keeps this between turns. Whatever is empty stays as the session, the flags or the settings have it."""

    model: str = ""
    backend: str = ""
    agent: str = ""
    harness: str = ""
    folder: str = ""
    added: list[str] = []
    settings: dict[str, str] = {}

    @classmethod
    def of(cls, session: Session) -> "SidebarOverrides":
        settings = {key: value_of(session.settings, key) for key in session.overrides if key in TOPICS}
        folder = "" if session.lost_folder else str(session.folder)
        about = {"model": session.model_override or "", "agent": session.agent.name, "folder": folder}
        return cls(**about, harness=session.harness, added=list(map(str, session.added)), settings=settings)

    def following(self, before: "SidebarOverrides", after: "SidebarOverrides") -> "SidebarOverrides":
        """With what a command changed in its session, which would be lost when that closes."""
        old, new = structs.asdict(before), structs.asdict(after)
        changed = {name: value for name, value in new.items() if value != old[name]}
        return structs.replace(self, **changed | ({"backend": ""} if "model" in changed else {}))


class SidebarState(Struct):
    values: dict[str, str] = {}  # in force, for each field of the sidebar; empty where the provider decides
    help: dict[str, str] = {}
    title: str = ""
    folder: str | None = None
    agents: list[str] = []
    local: bool = False
    reads: Collection[MediaKind] = ()
    examples: Collection[str] = ()
    commands: list[tuple[str, str, str]] = []  # the name, its arguments and its description
    problem: str = ""


def options_for(base: SessionOptions, session: str | None, chosen: SidebarOverrides) -> SessionOptions:
    """A session that goes on keeps its own model and agent, unless others are chosen."""
    defaults = SessionOptions() if session else base
    return replace(
        base,
        resume=session,
        latest=False,
        model=chosen.model.strip() or defaults.model,
        agent=chosen.agent or defaults.agent,
        harness=chosen.harness or defaults.harness,
        folder=Path(chosen.folder) if chosen.folder else None,
        add_dirs=list(dict.fromkeys([*base.add_dirs, *map(Path, chosen.added)])),
        settings={**base.settings, **chosen.settings},
    )


def on_backend(name: str, backend: str, catalog: Catalog, settings: Settings) -> str:
    """The name of the same checkpoint on another backend."""
    if backend in BACKENDS and isinstance(model := catalog.open(name, settings, Secrets()), LocalModel):
        return name if model.kind == backend else f"{backend}:{model.source}"
    return name


def outlook(options: SessionOptions, backend: str, past: SessionInfo | None, lang: Lang) -> SidebarState:
    """As much as can be known. A fault is named beside the prompt box, and the rest still works."""
    known = SidebarState(title=(past and (past.name or past.title)) or "")
    try:
        _fill(known, options, backend, past, lang)
        with Journal() as journal:
            if lost := options.lost_folder(journal, past):
                known.folder, known.problem = "", lost.worded(lang)
    except GlasshoundError as error:
        known.problem = error.worded(lang)
    return known


def _fill(known: SidebarState, options: SessionOptions, backend: str, past: SessionInfo | None, lang: Lang) -> None:
    folder = options.folder_for(past)
    known.folder = str(folder)
    settings, extensions = load_settings(folder)[0], Extensions.without_session(folder)
    known.agents = list(extensions.agents())
    agent = extensions.agent(options.agent or (past and past.agent) or settings.default_agent)
    for key, value in {**agent.model_settings, **options.settings}.items():
        settings = settings.changed(key, value)
    remembered = past and (past.agent == agent.name or not agent.own_model(settings)) and past.model
    name = options.model or remembered or agent.effective_model(settings) or ""
    tools = [tool.name for tool in extensions.toolbox(agent, extensions.skills(settings), settings).offered]

    known.commands = [(one.name, one.arguments, translate(one.description, lang)) for one in registry.SLASH_COMMANDS]
    known.commands += [(own, "", about[:200]) for own, about in custom.listing_of(extensions, settings).items()]
    harness = choose_harness(options.harness, past)
    known.values = {key: value_of(settings, key) for key in TOPICS}
    known.values |= {"model": name, "agent": agent.name, "harness": harness}
    known.values["max_steps"] = str(settings.max_steps or agent.max_steps)
    known.help = {key: translate(f"settings.{key}", lang) for key in TOPICS} | {
        "agent": agent.localized_description(lang)
    }
    if not name:
        return
    catalog = Catalog(extensions.hooks)
    model = get_harness(harness).model_for(
        name, lambda: catalog.open(on_backend(name, backend, catalog, settings), settings, Secrets())
    )
    with suppress(GlasshoundError):  # a hub or a server that does not answer now is named when a turn needs it
        if isinstance(model, LocalModel):
            _fill_local(known, model, lang)
        known.reads = sorted(model.input_modalities)
    if not can_draw(settings):
        tools = [name for name in tools if name != "run_python"]
    known.examples = usable(tools if settings.use_tools else (), known.reads)


def _fill_local(known: SidebarState, model: LocalModel, lang: Lang) -> None:
    known.local = True
    known.values["backend"] = "gguf" if backend_for(model.kind, model.source).extra == "gguf" else model.kind
    topics = {key: topic for key, topic in TOPICS.items() if topic} | {"backend": "backend"}
    family = model.family
    known.help |= {key: help_for(family.key if family else "", topic, lang) or "" for key, topic in topics.items()}
    for key, value in asdict(family.sampling).items() if family else ():
        if value is not None and known.values.get(key) == "":
            known.values[key] = str(value)
