"""The `Model` for open weights. Heavy libraries are imported on the worker thread, at first use."""

import gc
import logging
import os
import warnings
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

from glasshound.core.errors import GlasshoundError, needs_extra
from glasshound.core.events import Event
from glasshound.core.files import expand_user
from glasshound.core.messages import MediaKind
from glasshound.core.settings import Settings
from glasshound.journal.conversation import media_in
from glasshound.models.base import ModelRequest, Pricing, Publish, require_extra
from glasshound.models.local.backends.registry import BackendSpec, backend_for
from glasshound.models.local.worker import InferenceJob, InlineJob, Worker
from glasshound.models.profile import SMALL_WINDOW, Profile, profile_for

if TYPE_CHECKING:
    from glasshound.models.local.backends.base import Scored
    from glasshound.models.local.families.base import Family
    from glasshound.models.local.prompt import Modalities
    from glasshound.models.local.runner import Runner


class LocalModel:
    """`kind` is the prefix of the model's name, and `source` is the rest."""

    pricing: Pricing = "free"

    def __init__(self, source: str, settings: Settings, kind: str = "local") -> None:
        self.source, self.settings, self.kind = source, settings, kind
        self.author = f"{kind}:{source}"
        self.window = 8192 if kind == "local" else 32_768  # until the checkpoint is loaded
        self.window_is_assumed = True
        self._files: dict[str, bytes] = {}  # the last request's media, by digest

    @property
    def profile(self) -> Profile:
        if self.kind != "local":
            return profile_for(self.source, self.window)
        # The checkpoint's own window does not count: a long prompt is slow in this process even where it fits.
        return profile_for(self.source, self.settings.context_window or SMALL_WINDOW)

    @property
    def input_modalities(self) -> frozenset[MediaKind]:
        return frozenset(self._capabilities[1])

    @property
    def max_audio_seconds(self) -> float:
        return audio.max_seconds if (audio := self._capabilities[1].get("audio")) else 0

    def preload(self) -> None:
        """The weights load in the first turn, which shows their progress."""

    async def prepare(self, publish: Publish) -> None:
        """Ask a running server for its window. A checkpoint loads with the first request, which reports progress."""
        if self.kind == "vllm" and self.window_is_assumed:
            with suppress(GlasshoundError):  # the request will say what is wrong
                await self.load(publish)

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        request = self._with_files(request)
        return _worker().stream(lambda job: self._runner(job).step(request, self.author, self.settings, job))

    async def score(self, request: ModelRequest, ids: Sequence[int], on_event: Callable[[Event], None]) -> "Scored":
        """Return the log probabilities of these tokens as the response to the request."""
        request = self._with_files(request)
        return await _worker().result(
            lambda job: self._runner(job).score(request, ids, self.author, self.settings, job), on_event
        )

    async def load(self, on_event: Callable[[Event], object]) -> "Runner":
        """Load the checkpoint ahead of the first request."""
        return await _worker().result(self._runner, on_event)

    async def close(self) -> None:
        """The weights and their KV cache stay loaded for the next turn."""

    @property
    def family(self) -> "Family | None":
        """The family that config.json names."""
        return self._capabilities[0]

    @cached_property
    def _capabilities(self) -> "tuple[Family | None, Modalities]":
        """Read on demand, since it may have to download the checkpoint's config."""
        _weights_cache()  # creating it silences huggingface_hub
        spec = backend_for(self.kind, self.source)
        if not spec.locate:
            return None, {}
        with needs_extra(spec.extra):
            from glasshound.models.local.checkpoint import profile_of

            return profile_of(spec.locate(self.source.strip(), self.settings, InlineJob()))

    def _with_files(self, request: ModelRequest) -> ModelRequest:
        if load_media := request.load_media:  # here, as only this thread may read the journal
            digests = {media.digest for message in request.messages for media in media_in(message)}
            self._files = {digest: self._files.get(digest) or load_media(digest) for digest in digests}
            request = replace(request, load_media=self._files.__getitem__)
        return request

    def _runner(self, job: InferenceJob) -> "Runner":
        runner = _weights_cache().take(backend_for(self.kind, self.source), self.source.strip(), self.settings, job)
        self.window, self.window_is_assumed = runner.backend.window, False
        return runner


class WeightsCache:
    """Keeps only the latest checkpoint loaded, so that a process holds one set of weights."""

    def __init__(self) -> None:
        self._runners: dict[tuple[object, ...], Runner] = {}
        # The libraries' output would garble the terminal. What matters arrives as an event or an exception.
        logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module=r"(transformers|huggingface_hub|torch)\b")

    def take(self, spec: BackendSpec, name: str, settings: Settings, job: InferenceJob) -> "Runner":
        key = (spec.name, _identity(name), *(getattr(settings, setting) for setting in spec.settings))
        if key not in self._runners:
            require_extra(spec.extra, *spec.modules)
            self.clear()
            with needs_extra(spec.extra):
                self._runners[key] = spec.open(name, settings, job)
        return self._runners[key]

    def clear(self) -> None:
        while self._runners:
            self._runners.popitem()[1].backend.close()
        gc.collect()


_worker = cache(Worker)
_weights_cache = cache(WeightsCache)


def _identity(name: str) -> str:
    """Resolve a path, since it can be spelt in many ways and depends on the working folder."""
    path = expand_user(name)
    return str(path.resolve()) if name and os.path.exists(path) else name  # noqa: PTH110 - Path.exists can raise
