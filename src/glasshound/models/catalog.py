"""The catalog of models: built-in entries, the user's `extra_models.json` and plugins' entries."""

import difflib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from itertools import chain

from msgspec import Struct

from glasshound.core.api_keys import has_key
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.key_commands import KeyCommand
from glasshound.core.messages import Json
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.models import config
from glasshound.models.base import Model, checked_url, require_extra
from glasshound.models.config import BUILT_IN, ModelConfig, read_entry
from glasshound.models.entries import entries_file, own_entries
from glasshound.models.from_plugins import ModelFactory, merge_hook_results, model_factories
from glasshound.models.hosted.endpoint import endpoint_of, is_azure, key_commands, secrets_in, variables_of
from glasshound.models.local.backends.registry import BACKENDS, backend_for
from glasshound.models.local.menu import recommended
from glasshound.models.providers import HOSTED, PROVIDERS, maker_of
from glasshound.models.round_robin import RoundRobin

_OLLAMA_PORT = 11434
_OLLAMA_TAG = r"(?i)latest|cloud|e?[\d.x]+[bm](-[\w.-]+)?"  # as in qwen3:8b
_PREFIXES = (*PROVIDERS, *BACKENDS)


class Listing(Struct, frozen=True):
    name: str
    type: str
    description: str
    key_name: str | None  # a variable that it needs, preferably one that is missing
    ready: bool
    problem: LocalizedMessage | None = None


class Catalog:
    def __init__(self, hooks: Hooks | None = None) -> None:
        hooks = hooks or Hooks(plugins=())
        self._file, user = entries_file(), own_entries()
        self._own_names = list(user)
        base = BUILT_IN | merge_hook_results(hooks, "load_model_config", Json)
        self._raw: Json = {name: _merged(_implied_by(name), raw) for name, raw in user.items()}
        self._raw |= {name: _merged(raw, user.get(name, {})) for name, raw in base.items()}
        for name, raw in merge_hook_results(hooks, "load_models_config", Json).items():
            self._raw[name] = _merged(self._raw.get(name), raw)
        for name, text in merge_hook_results(hooks, "load_model_descriptions", str).items():
            if isinstance(self._raw.get(name), dict):
                self._raw[name] = self._raw[name] | {"description": text}
        self._factories = model_factories(hooks)

    def listing(self) -> list[Listing]:
        return [self._listing(name) for name in self._names()]

    def _names(self) -> list[str]:
        """The user's own entries come first, and then the default model of each provider that has a key."""
        defaults = [name for name, _ in _default_models(has_key)]
        return list(dict.fromkeys([*self._own_names, *defaults, *self._raw]))

    def as_json(self, *more: str) -> dict[str, Json]:
        """Return a copy of the listed entries, and of those of `more` that are implied by their names."""
        entries = {name: self._raw.get(name) or _implied_by(name) for name in (*self._names(), *more)}
        return {name: deepcopy(raw) for name, raw in entries.items() if raw and isinstance(raw, dict)}

    def keys(self) -> list[str]:
        """Return every API key and secret header value that can be had without opening the keyring."""
        return sorted({key.strip() for raw in self._raw.values() for key in secrets_in(raw)} - {""})

    def key_commands(self, name: str, parents: tuple[str, ...] = ()) -> list[KeyCommand]:
        """Return the commands that this model's keys come from."""
        with suppress(GlasshoundError):  # opening the model reports it
            entry = self.entry(name := name.strip(), parents)
            if entry.type == "round_robin":
                return [one for member in entry.models for one in self.key_commands(member, (*parents, name))]
            if entry.type in HOSTED and not self._factory(name):
                return key_commands(entry)
        return []

    def open(self, name: str, settings: Settings, secrets: Secrets, parents: tuple[str, ...] = ()) -> Model:
        """`parents` are the round robins that this model is a member of."""
        entry = self.entry(name := name.strip(), parents)
        if factory := self._factory(name):
            secrets.add(secrets_in(self._raw[name]))
            made = factory.make(name, self._raw, secrets)
            if not isinstance(made, dict):
                from glasshound.models.plugin_model import PluginModel

                return PluginModel(name, entry, made, factory, secrets)
            secrets.add(secrets_in(made))
            fields = config.shared_fields(self._raw[name]) | made
            entry = read_entry(fields, f'plugin:{factory.plugin.name}, "{name}"', name)
        if entry.type in BACKENDS:
            from glasshound.models.local.model import LocalModel

            return LocalModel(entry.name, settings, entry.type)
        self._check_entry(name, entry, parents)
        if entry.type == "round_robin":
            members = [(member, self.open(member, settings, secrets, (*parents, name))) for member in entry.models]
            return RoundRobin(members, entry.rotate_every)
        endpoint = endpoint_of(entry, self._where(name))
        secrets.add(endpoint.secrets)
        if entry.type == "ollama" or endpoint.url.port == _OLLAMA_PORT:
            from glasshound.models.hosted.ollama import OllamaModel

            return OllamaModel(endpoint, secrets, settings.context_window)
        from glasshound.models.hosted.model import HostedModel

        return HostedModel(endpoint, secrets)

    def _where(self, name: str) -> str:
        return f'{self._file}, "{name}"' if name in self._raw else name

    def _factory(self, name: str) -> ModelFactory | None:
        return self._factories.get(config.type_of(self._raw.get(name)))

    def entry(self, name: str, parents: tuple[str, ...] = ()) -> ModelConfig:
        if name in parents:
            raise GlasshoundError("models.cycle", where=self._where(name), cycle=" → ".join([*parents, name]))
        if self._factory(name):
            return config.read_plugin_entry(self._raw[name], self._where(name))
        if name in self._raw:
            return read_entry(self._raw[name], self._where(name), name)
        if implied := _implied_by(name):
            return ModelConfig(**implied)
        prefix, _, rest = name.partition(":")
        kind, rest = config.normalize_type(prefix), rest.strip()
        names = {known.lower(): known for known in self._raw}
        near = [names[match] for match in difflib.get_close_matches(name.lower(), names, n=1)]
        if rest:
            near[:0] = [f"{match}:{rest}" for match in difflib.get_close_matches(kind, _PREFIXES, n=1)]
        if re.fullmatch(_OLLAMA_TAG, rest):
            near[:0] = [f"ollama:{name}"]
        near += [known for lower, known in names.items() if name.lower() in lower.split("-")]  # such as "sonnet"
        if near:
            raise GlasshoundError("models.misspelt", name=name, near=near[0])
        raise GlasshoundError("models.unknown", name=name, prefixes=", ".join(_PREFIXES), path=self._file)

    def _check(self, name: str, parents: tuple[str, ...] = ()) -> None:
        """Raise any problem with this model that shows without calling it."""
        entry = self.entry(name, parents)
        if not self._factory(name):
            self._check_entry(name, entry, parents)

    def _check_entry(self, name: str, entry: ModelConfig, parents: tuple[str, ...]) -> None:
        if entry.type == "round_robin":
            for member in entry.models:
                self._check(member, (*parents, name))
        elif entry.type in BACKENDS:
            backend = backend_for(entry.type, entry.name)
            require_extra(backend.extra, *backend.modules)
        else:
            if entry.custom_endpoint.url and not is_azure(entry) and not HOSTED[entry.type].local:
                checked_url(entry.custom_endpoint.url, self._where(name))
            if entry.type == "bedrock":
                require_extra("bedrock", "boto3")
            if missing := [variable for variable in variables_of(entry) if not has_key(variable)]:
                raise GlasshoundError("models.missing_key", name=missing[0])

    def _listing(self, name: str) -> Listing:
        entry, problem = ModelConfig(""), None
        try:
            entry = self.entry(name)
            self._check(name)
        except GlasshoundError as error:
            problem = LocalizedMessage(error.code, error.data)
        needed = variables_of(entry) if entry.type in HOSTED and not self._factory(name) else []
        if problem and problem.code == "models.missing_key":
            needed = [problem.data["name"]]
        return Listing(name, entry.type, entry.description, next(iter(needed), None), problem is None, problem)


def require_price(model: Model, name: str) -> None:
    """Refuse a budget in dollars that could never be reached."""
    if model.pricing != "unknown":
        return
    from glasshound.models.hosted.model import HostedModel

    for member_name, member in model.members if isinstance(model, RoundRobin) else ():
        require_price(member, member_name)
    if isinstance(model, HostedModel) and model.is_gateway:
        raise GlasshoundError("models.unpriced_gateway", name=name, host=model.endpoint.host, path=entries_file())
    raise GlasshoundError("models.unpriced", name=name)


def default_model() -> tuple[str, str]:
    """Return the default model of the first provider that has a key, and the name of that key."""
    in_environment = _default_models(lambda key: bool(os.environ.get(key, "").strip()))
    if found := next(chain(in_environment, _default_models(has_key)), None):
        return found
    raise no_model_error()


def _default_models(is_at_hand: Callable[[str], bool]) -> Iterator[tuple[str, str]]:
    for provider, row in PROVIDERS.items():
        if row.default_model and (key := next(filter(is_at_hand, row.key_names), None)):
            yield row.default_model if row.own_models else f"{provider}:{row.default_model}", key


def no_model_error() -> GlasshoundError:
    model = recommended()
    return GlasshoundError("turn.no_model", name=model.name, size=model.size)


def _implied_by(name: str) -> Json | None:
    """Return the entry that a name stands for by itself, as `groq:NAME` and `claude-NAME` do."""
    prefix, _, rest = name.partition(":")
    if (kind := config.normalize_type(prefix)) in _PREFIXES and rest.strip():
        return {"type": kind, "name": rest.strip()}
    maker = maker_of(name)
    return {"type": maker, "name": name.lower()} if maker else None


def _merged(base: object, override: object) -> object:
    """An entry without a type amends the one that it overrides. An entry with a type replaces it."""
    if isinstance(base, dict) and isinstance(override, dict) and not config.type_of(override):
        return base | override
    return override
