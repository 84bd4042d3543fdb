"""The catalog entries and the model types that plugins bring."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import Plugin
from glasshound.core.secrets import Secrets
from glasshound.models.config import TYPES, normalize_type


@dataclass(frozen=True)
class ModelFactory:
    hooks: Hooks
    plugin: Plugin
    phase: str
    function: Callable[[str, Json, Json], object]

    def make(self, name: str, entries: Json, secrets: Secrets) -> object:
        """A pydantic-ai model, or an entry of a built-in type."""
        entries = copy.deepcopy(entries)
        with self.hooks.plugin_boundary(self.plugin, self.phase):
            if (made := self.function(name, entries[name], entries)) is None:
                raise TypeError("it returned None")
            return made
        raise self.failure(name, self.plugin.errors[-1], secrets)

    def failure(self, name: str, cause: str, secrets: Secrets) -> GlasshoundError:
        return GlasshoundError("code_puppy.model_failed", plugin=self.plugin.name, name=name, cause=secrets.mask(cause))


def merge_hook_results(hooks: Hooks, phase: str, each: Any) -> dict[str, Any]:
    """By model name. Where two plugins name one model, the later wins."""
    found: dict[str, Any] = {}
    for plugin, given, _ in hooks.collect(phase):
        with hooks.plugin_boundary(plugin, phase):
            checked = msgspec.convert(msgspec.to_builtins(given), dict[str, each])
            found |= {name.strip(): value for name, value in checked.items()}
    return found


def model_factories(hooks: Hooks) -> dict[str, ModelFactory]:
    """By type. A provider may replace a built-in type, and a handler only adds one."""
    makers = {}
    for plugin, handlers, _ in hooks.collect(phase := "register_model_type"):
        for handler in handlers:
            with hooks.plugin_boundary(plugin, phase):
                if (kind := normalize_type(handler["type"])) not in TYPES:
                    makers[kind] = ModelFactory(hooks, plugin, phase, handler["handler"])
    for plugin, providers, _ in hooks.collect(phase := "register_model_providers"):
        for kind, provider in providers.items():
            with hooks.plugin_boundary(plugin, phase):
                makers[normalize_type(kind)] = ModelFactory(hooks, plugin, phase, _by_keyword(provider))
    return makers


def _by_keyword(provider: Callable[..., object]) -> Callable[[str, Json, Json], object]:
    return lambda name, entry, entries: provider(model_name=name, model_config=entry, config=entries)
