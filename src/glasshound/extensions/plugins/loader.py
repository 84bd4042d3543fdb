"""Find and load plugins. There are four tiers, and a later tier's plugin shadows one of the same name."""

import importlib
import importlib.metadata
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from glasshound.core.files import home
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import Plugin, PluginListener, Tier
from glasshound.core.trust import Trust
from glasshound.extensions.plugins import built_in
from glasshound.extensions.user_modules import allow_imports_from, import_plugin, version_of
from glasshound.tools.constructor import store

ENTRY_POINT_GROUPS = ("code_puppy.plugins", "glasshound.plugins")
_ENTRY_FILES = ("register_callbacks.py", "__init__.py")
# Imports are process-wide, so a plugin is loaded once for each version of its code.
_loaded: dict[tuple[str, str], Plugin] = {}


@dataclass(frozen=True)
class PluginSource:
    name: str
    tier: Tier
    origin: str
    load: Callable[[], object]
    version: Callable[[], str] = str


def find_plugins(trust: Trust) -> Iterator[PluginSource]:
    """Imports nothing."""
    for name in (module.name for module in pkgutil.iter_modules(built_in.__path__) if module.name[0] != "_"):
        origin = f"{built_in.__name__}.{name}"
        yield PluginSource(name, "built-in", origin, partial(importlib.import_module, origin))
    yield from _installed()
    allow_imports_from(home() / "plugins")
    yield from _in_folder(home() / "plugins", "user")
    if folder := trust.trusted(".glasshound/plugins"):
        allow_imports_from(folder, partial(trust.require, ".glasshound/plugins"))  # for a module imported later
        yield from _in_folder(folder, "project")


def load_plugin(source: PluginSource) -> Plugin:
    """A plugin that fails half-way keeps nothing that it had registered."""
    plugin = Plugin(source.name, source.tier, source.origin, loaded=False)
    with Hooks(PluginListener(plugin.on_import.append)).plugin_boundary(plugin, "import"):
        version = source.version()
        if (cached := _loaded.setdefault((source.origin, version), plugin)) is not plugin:
            return cached
        source.load()
        plugin.loaded = True
    if not plugin.loaded:
        plugin.callbacks.clear()
        plugin.tools.clear()
    return plugin


@cache
def _installed() -> list[PluginSource]:
    def load(entry: importlib.metadata.EntryPoint) -> None:
        from glasshound.extensions.code_puppy import shim

        shim.install()
        entry.load()

    entries = importlib.metadata.entry_points()
    chosen = [entry for group in ENTRY_POINT_GROUPS for entry in entries.select(group=group)]
    return [PluginSource(entry.name, "package", entry.value, partial(load, entry)) for entry in chosen]


def _in_folder(parent: Path, tier: Tier) -> Iterator[PluginSource]:
    for folder in sorted(parent.glob("[!._]*/")):
        if folder.name.lower() == store.FOLDER_NAME:  # code there runs only once it is approved
            continue
        if entry := next((folder / name for name in _ENTRY_FILES if (folder / name).is_file()), None):
            yield PluginSource(folder.name, tier, str(entry), partial(import_plugin, entry), partial(_version, folder))


def _version(folder: Path) -> str:
    return version_of(*sorted(folder.glob("*.py")))
