"""What a session's next turn will use: its folders, settings, agent, model and harness."""

from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.settings import Settings, load_settings, normalize_key
from glasshound.engine.harness import choose_harness, get_harness, resumable
from glasshound.engine.open_models import OpenModels
from glasshound.engine.options import SessionOptions, existing_folder
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.extensions import Extensions
from glasshound.journal.store import Journal, SessionInfo
from glasshound.models.base import Model, Publish
from glasshound.models.catalog import default_model, no_model_error


class SessionConfig:
    folder: Path
    lost_folder: LocalizedMessage | None  # why no turn can run until the user chooses a folder
    settings: Settings
    agent: Agent
    harness: str
    model_override: str | None  # outranks the agent's model and the `model` setting
    _resumed_model: str | None  # the override, if it was only carried over from an earlier run

    def __init__(self, extensions: Extensions, models: OpenModels) -> None:
        self._extensions, self._models = extensions, models

    def use_options(self, options: SessionOptions, journal: Journal) -> SessionInfo | None:
        """Take the folders and overrides from the options, and return the past session that they select."""
        options.check()
        self.options = options
        self.added = [existing_folder(path) for path in options.add_dirs]
        self.overrides = dict(options.settings)  # settings for this session only
        past = options.find_session(journal)
        self.lost_folder = options.lost_folder(journal, past)
        if not options.interactive:  # nobody could choose another
            self.require_folder()
        self.folder = options.folder_for(past)
        return past and journal.session_to_resume(past)

    def choose_agent_and_model(self, past: SessionInfo | None) -> None:
        """Each comes from the options, or else from the resumed session, or else from the settings."""
        options, past = self.options, resumable(past)
        self.harness = choose_harness(options.harness, past)
        name = options.agent or (past.agent if past else None)
        if not name and options.preferred_agent and options.preferred_agent in self._extensions.agents():
            name = options.preferred_agent
        self.agent = self._extensions.agent(name or self.settings.default_agent)
        keeps_model = past and (past.agent == self.agent.name or not self.agent.own_model(self.settings))
        self._resumed_model = past.model if past and keeps_model and not options.model else None
        self.model_override = options.model or self._resumed_model

    @property
    def user_chose_model(self) -> bool:
        return self.model_override not in (None, self._resumed_model)

    def open_model(self, name: str | None, settings: Settings) -> Model:
        if not name:
            raise no_model_error()
        return get_harness(self.harness).open_model(name, lambda: self._models.open(name, settings))

    def use_model(self, name: str) -> None:
        self.open_model(name, self.settings)  # raises for a bad name
        self.model_override, self._resumed_model = name, None

    def use_default_model(self, publish: Publish) -> str:
        """Take the default model of a provider whose key is at hand. Like a resumed one, it yields to any choice."""
        name, key = default_model()
        publish(Notice("turn.default_model", {"name": name, "key": key}))
        self.model_override = self._resumed_model = name
        return name

    def use_agent(self, name: str) -> None:
        """The new agent's own model replaces one that the user did not choose."""
        self.agent = self._extensions.agent(name)
        if not self.user_chose_model and self.agent.own_model(self.settings):
            self.model_override = None

    def use_folder(self, path: Path) -> None:
        """Follow this with `Session.refresh`, which reads the new folder's settings and plugins."""
        folder = existing_folder(path, self.folder)
        load_settings(folder)  # a broken file there leaves the session where it is
        self.folder, self.lost_folder = folder, None

    def add_folder(self, path: Path) -> None:
        self.added.append(existing_folder(path, self.folder))

    def require_folder(self) -> None:
        if self.lost_folder:
            raise GlasshoundError(self.lost_folder.code, **self.lost_folder.data)

    def override(self, key: str, value: object) -> None:
        self.settings = self.settings.changed(key, value)
        self.overrides[normalize_key(key)] = value

    def read_settings(self) -> list[LocalizedMessage]:
        """Read the settings files, apply the overrides, and return the warnings."""
        self.settings, warnings = load_settings(self.folder, self.overrides)
        return warnings

    def settings_for(self, agent: Agent) -> Settings:
        """Add the agent's model settings where the user has not overridden them, and fix the turn's language."""
        settings, overridden = self.settings, set(map(normalize_key, self.overrides))
        for key, value in agent.model_settings.items():
            settings = settings if key in overridden else settings.changed(key, value)
        return settings.changed("language", settings.lang)
