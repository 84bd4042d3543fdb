"""The models that can be named, and opening one."""

import difflib
from importlib.util import find_spec

from msgspec import Struct

from glasshound.core.api_keys import has_key
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, read_config_json
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.lazy import load
from glasshound.core.messages import Json
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.models.base import Model
from glasshound.models.config import (
    BUILT_IN,
    HOSTED,
    PROVIDERS,
    ModelConfig,
    normalize_type,
    read_entry,
    read_plugin_entry,
    shared_fields,
    type_of,
)
from glasshound.models.from_plugins import ModelFactory, merge_hook_results, model_factories
from glasshound.models.hosted.endpoint import checked_url, endpoint_of, protocol_of, secrets_in, variables_of
from glasshound.models.local.backends.registry import BACKENDS, backend_for
from glasshound.models.local.menu import recommended
from glasshound.models.round_robin import RoundRobin

_SDKS = {"responses": "openai", "anthropic": "anthropic", "gemini": "google.genai"}
_PREFIXES = (*PROVIDERS, *BACKENDS)


class Listing(Struct, frozen=True):
    name: str
    type: str
    description: str
    key_name: str | None  # the variable that it needs: one that is missing, if any is
    ready: bool
    problem: LocalizedMessage | None = None


class Catalog:
    def __init__(self, hooks: Hooks | None = None) -> None:
        hooks = hooks or Hooks(plugins=())
        self._file = home() / "extra_models.json"
        own = {name.strip(): typed for name, typed in read_config_json(self._file).items()}
        base = BUILT_IN | merge_hook_results(hooks, "load_model_config", Json)
        self._typed: Json = own | {name: _merged(typed, own.get(name, {})) for name, typed in base.items()}
        for name, typed in merge_hook_results(hooks, "load_models_config", Json).items():
            self._typed[name] = _merged(self._typed.get(name), typed)
        for name, text in merge_hook_results(hooks, "load_model_descriptions", str).items():
            if isinstance(self._typed.get(name), dict):
                self._typed[name] = self._typed[name] | {"description": text}
        self._makers = model_factories(hooks)

    def listing(self) -> list[Listing]:
        """The user's own entries come first."""
        return [self._listed(name) for name in self._typed]

    def keys(self) -> list[str]:
        """Every key and secret header value that is known without opening the keyring."""
        return sorted({key.strip() for typed in self._typed.values() for key in secrets_in(typed)} - {""})

    def open(self, name: str, settings: Settings, secrets: Secrets) -> Model:
        return self._open(name.strip(), settings, secrets, ())

    def _open(self, name: str, settings: Settings, secrets: Secrets, trail: tuple[str, ...]) -> Model:
        self._refuse_cycle(name, trail)
        entry = self._entry(name)
        if maker := self._maker(name):
            secrets.add(secrets_in(self._typed[name]))
            made = maker.make(name, self._typed, secrets)
            if not isinstance(made, dict):
                adapt = load("glasshound.models.plugin_model:PluginModel", "providers")
                adapted: Model = adapt(name, entry, made, maker, secrets)
                return adapted
            secrets.add(secrets_in(made))
            entry = read_entry(shared_fields(self._typed[name]) | made, f'plugin:{maker.plugin.name}, "{name}"', name)
        if entry.type in BACKENDS:
            local: Model = load("glasshound.models.local.model:LocalModel")(entry.name, settings, entry.type)
            return local
        self._check_entry(name, entry, trail)
        if entry.type == "round_robin":
            members = [(member, self._open(member, settings, secrets, (*trail, name))) for member in entry.models]
            return RoundRobin(members, entry.rotate_every)
        endpoint = endpoint_of(entry, self._where(name))
        secrets.add([endpoint.key, *secrets_in({"url": endpoint.url.geturl(), **endpoint.headers})])
        hosted: Model = load("glasshound.models.hosted.model:HostedModel")(endpoint, secrets)
        return hosted

    def _where(self, name: str) -> str:
        return f'{self._file}, "{name}"' if name in self._typed else name

    def _maker(self, name: str) -> ModelFactory | None:
        return self._makers.get(type_of(self._typed.get(name)))

    def _entry(self, name: str) -> ModelConfig:
        if self._maker(name):
            return read_plugin_entry(self._typed[name], self._where(name))
        if name in self._typed:
            return read_entry(self._typed[name], self._where(name), name)
        prefix, _, rest = name.partition(":")
        kind, rest = normalize_type(prefix), rest.strip()
        if kind in _PREFIXES and rest:
            return ModelConfig(kind, rest, context_length=_built_in_window(kind, rest))
        names = {known.lower(): known for known in self._typed}
        near = [names[match] for match in difflib.get_close_matches(name.lower(), names, n=1)]
        if rest:
            near[:0] = [f"{match}:{rest}" for match in difflib.get_close_matches(kind, _PREFIXES, n=1)]
        if near:
            raise GlasshoundError("models.misspelt", name=name, near=near[0])
        raise GlasshoundError("models.unknown", name=name, prefixes=", ".join(_PREFIXES), path=self._file)

    def _check(self, name: str, trail: tuple[str, ...] = ()) -> None:
        """Raise whatever would keep this model from working, as far as is known without trying it."""
        self._refuse_cycle(name, trail)
        entry = self._entry(name)
        if not self._maker(name):
            self._check_entry(name, entry, trail)

    def _refuse_cycle(self, name: str, trail: tuple[str, ...]) -> None:
        if name in trail:
            raise GlasshoundError("models.cycle", where=self._where(name), cycle=" → ".join([*trail, name]))

    def _check_entry(self, name: str, entry: ModelConfig, trail: tuple[str, ...]) -> None:
        if entry.type == "round_robin":
            for member in entry.models:
                self._check(member, (*trail, name))
        elif entry.type in BACKENDS:
            opener = backend_for(entry.type, entry.name)
            _require(opener.extra, *opener.modules)
        else:
            if entry.custom_endpoint.url and entry.type not in ("ollama", "azure_openai"):
                checked_url(entry.custom_endpoint.url, self._where(name))
            if sdk := _SDKS.get(protocol_of(entry)):
                _require("providers", "pydantic_ai", sdk)
            if missing := [variable for variable in variables_of(entry) if not has_key(variable)]:
                raise GlasshoundError("models.missing_key", name=missing[0])

    def _listed(self, name: str) -> Listing:
        entry, problem = ModelConfig(""), None
        try:
            entry = self._entry(name)
            self._check(name)
        except GlasshoundError as error:
            problem = LocalizedMessage(error.code, error.data)
        needed = variables_of(entry) if entry.type in HOSTED and not self._maker(name) else []
        if problem and problem.code == "models.missing_key":
            needed = [problem.data["name"]]
        return Listing(name, entry.type, entry.description, next(iter(needed), None), problem is None, problem)


def no_model_error() -> GlasshoundError:
    offered = recommended()
    return GlasshoundError("turn.no_model", name=offered.name, size=offered.size)


def _merged(under: object, over: object) -> object:
    """An entry with no type amends the one of its name that lies under it; any other replaces it."""
    return under | over if isinstance(under, dict) and isinstance(over, dict) and "type" not in over else over


def _built_in_window(kind: str, name: str) -> int | None:
    known = BUILT_IN.get(name)
    return known.get("context_length") if known and known["type"].startswith(kind) else None


def _require(extra: str, *modules: str) -> None:
    for module in modules:
        if not (find_spec(module.partition(".")[0]) and find_spec(module)):
            raise GlasshoundError("core.missing_extra", extra=extra, module=module)
