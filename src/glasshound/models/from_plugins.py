"""Catalog entries and model types that come from plugins."""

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
    hook: str
    function: Callable[[str, Json, Json], object]

    def make(self, name: str, entries: Json, secrets: Secrets) -> object:
        """Return a pydantic-ai model, or an entry of a built-in type."""
        entries = copy.deepcopy(entries)
        with self.hooks.plugin_boundary(self.plugin, self.hook):
            if (made := self.function(name, entries[name], entries)) is None:
                raise TypeError("it returned None")
            return made
        raise self.failure(name, self.plugin.errors[-1], secrets)

    def failure(self, name: str, cause: str, secrets: Secrets) -> GlasshoundError:
        return GlasshoundError("code_puppy.model_failed", plugin=self.plugin.name, name=name, cause=secrets.mask(cause))


def merge_hook_results(hooks: Hooks, hook: str, value_type: Any) -> dict[str, Any]:
    """Merge the plugins' results by model name. A later plugin overrides an earlier one."""
    found: dict[str, Any] = {}
    for plugin, result, _ in hooks.collect(hook):
        with hooks.plugin_boundary(plugin, hook):
            checked = msgspec.convert(msgspec.to_builtins(result), dict[str, value_type])
            found |= {name.strip(): value for name, value in checked.items()}
    return found


def model_factories(hooks: Hooks) -> dict[str, ModelFactory]:
    """Return a factory for each type. A provider may replace a built-in type, but a handler can only add one."""
    factories = {}
    for plugin, handlers, _ in hooks.collect(hook := "register_model_type"):
        for handler in handlers:
            with hooks.plugin_boundary(plugin, hook):
                if (kind := normalize_type(handler["type"])) not in TYPES:
                    factories[kind] = ModelFactory(hooks, plugin, hook, handler["handler"])
    for plugin, providers, _ in hooks.collect(hook := "register_model_providers"):
        for kind, provider in providers.items():
            with hooks.plugin_boundary(plugin, hook):
                factories[normalize_type(kind)] = ModelFactory(hooks, plugin, hook, _by_keyword(provider))
    return factories


def _by_keyword(provider: Callable[..., object]) -> Callable[[str, Json, Json], object]:
    return lambda name, entry, entries: provider(model_name=name, model_config=entry, config=entries)
