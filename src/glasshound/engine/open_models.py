"""The models that a session and its sub-agents have opened."""

import asyncio
import math
from contextlib import AsyncExitStack
from dataclasses import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Scope, Settings, settings_in
from glasshound.models.base import Model
from glasshound.models.catalog import Catalog
from glasshound.models.profile import SMALL_WINDOW, Profile


class OpenModels:
    def __init__(self, hooks: Hooks, secrets: Secrets) -> None:
        self._hooks, self._secrets, self._closing = hooks, secrets, AsyncExitStack()
        self._open: dict[tuple[object, ...], Model] = {}
        self.observed_windows: dict[Model, int] = {}  # where a provider showed a smaller one than the catalog says
        self._fetching: asyncio.Task[str] | None = None

    def reload(self) -> None:
        """Read the catalog. Call it before any use, and again after a key, an entry or a plugin has changed."""
        self.catalog = Catalog(self._hooks)
        self._secrets.add(self.catalog.keys())
        self._open.clear()

    def open(self, name: str, settings: Settings) -> Model:
        key = (name, *(getattr(settings, setting) for setting in settings_in(Scope.LOCAL_MODEL)))
        if key not in self._open:
            self._open[key] = self.catalog.open(name, settings, self._secrets)
            self._closing.push_async_callback(self._open[key].close)
        return self._open[key]

    async def fetch_keys(self, name: str) -> None:
        """Run the commands for this model's keys, so that they are masked before anything of a turn is recorded."""
        for command in self.catalog.key_commands(name):
            if not (key := command.key):
                fetching = self._fetching = asyncio.create_task(command.fetch())
                try:
                    await asyncio.wait([fetching])
                finally:
                    self.stop_fetching()
                if fetching.cancelled():
                    raise GlasshoundError("models.key_stopped", name=command.name)
                key = fetching.result()
            self._secrets.add([key])

    def stop_fetching(self) -> None:
        if self._fetching:
            self._fetching.cancel()
        self._fetching = None

    async def close(self) -> None:
        self._open.clear()
        await self._closing.aclose()

    def window_of(self, model: Model) -> int:
        return min(model.window, self.observed_windows.get(model, model.window))

    def window_is_assumed(self, model: Model) -> bool:
        return model.window_is_assumed and model not in self.observed_windows

    def profile_of(self, model: Model, settings: Settings) -> Profile:
        is_small = self.observed_windows.get(model, math.inf) <= SMALL_WINDOW
        return replace(model.profile, lean=model.profile.lean or is_small).overridden_by(settings)
