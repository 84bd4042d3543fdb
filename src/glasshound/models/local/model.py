"""Open weights, whose prompt is written and whose output is read here. Heavy code loads on the worker thread."""

import gc
import logging
import os
import warnings
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event
from glasshound.core.files import expand_user
from glasshound.core.lazy import load
from glasshound.core.messages import MediaKind, ModelRequest
from glasshound.core.settings import Settings
from glasshound.journal.conversation import media_in
from glasshound.models.local.backends.registry import BackendSpec, backend_for
from glasshound.models.local.worker import InferenceJob, InlineJob, Worker

if TYPE_CHECKING:
    from glasshound.models.local.backends.base import Scored
    from glasshound.models.local.families.base import Family, Modality
    from glasshound.models.local.runner import Runner


# MERGED: Keeps the latest checkpoint open, so that a process holds one set of weights however many turns it runs.


class WeightsCache:
    def __init__(self) -> None:
        self._held: dict[tuple[object, ...], Runner] = {}
        # The terminal is Glasshound's: what matters arrives as an event or an error.
        for library in ("transformers", "huggingface_hub"):
            logging.getLogger(library).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module=r"(transformers|huggingface_hub|torch)\b")

    def take(self, opener: BackendSpec, name: str, settings: Settings, job: InferenceJob) -> "Runner":
        key = (opener.name, _identity(name), *(getattr(settings, setting) for setting in opener.settings))
        if key not in self._held:
            if missing := [module for module in opener.modules if not find_spec(module)]:
                raise GlasshoundError("core.missing_extra", extra=opener.extra, module=missing[0])
            open_checkpoint = load(f"glasshound.models.local.backends.{opener.target}", opener.extra)
            self.clear()
            self._held[key] = open_checkpoint(name, settings, job)
        return self._held[key]

    def clear(self) -> None:
        while self._held:
            self._held.popitem()[1].backend.close()
        gc.collect()


def _identity(name: str) -> str:
    """A path may be spelt in many ways, and mean another one after a change of folder."""
    path = expand_user(name)
    return str(path.resolve()) if name and os.path.exists(path) else name  # noqa: PTH110 - Path.exists can raise


@cache
def _worker() -> Worker:
    return Worker()


@cache
def _weights_cache() -> WeightsCache:
    return WeightsCache()


class LocalModel:
    """`kind` is the prefix of the model's name, and `source` what follows it."""

    def __init__(self, source: str, settings: Settings, kind: str = "local") -> None:
        self.source, self.settings, self.kind = source, settings, kind
        self.author = f"{kind}:{source}"
        self.window = 8192  # until the checkpoint says
        self._files: dict[str, bytes] = {}  # those of the last request, by digest

    @property
    def input_modalities(self) -> frozenset[MediaKind]:
        return frozenset(self._senses)

    @property
    def max_audio_seconds(self) -> float:
        return self._senses["audio"].longest if "audio" in self._senses else 0

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        request = self._with_files(request)
        return _worker().stream(lambda job: self._answer(request, job))

    async def score(self, request: ModelRequest, ids: Sequence[int], tell: Callable[[Event], None]) -> "Scored":
        """How likely the model finds these tokens as its answer to the request."""
        request = self._with_files(request)
        return await _worker().result(
            lambda job: self._runner(job).score(request, ids, self.author, self.settings, job), tell
        )

    async def load(self, tell: Callable[[Event], object]) -> "Runner":
        """Open the checkpoint now, and not at the first request. `tell` hears of the progress."""
        return await _worker().result(self._runner, tell)

    async def close(self) -> None:
        """The weights and their KV cache stay loaded for the next turn."""

    @property
    def family(self) -> "Family | None":
        """As far as the config tells, without the weights."""
        return self._profile[0]

    @property
    def _senses(self) -> "dict[MediaKind, Modality]":
        return self._profile[1]

    @cached_property
    def _profile(self) -> "tuple[Family | None, dict[MediaKind, Modality]]":
        """Asked only when it is needed, as it may have to fetch the checkpoint's config."""
        opener, _ = backend_for(self.kind, self.source), _weights_cache()  # which keeps the hub's client quiet
        if not opener.locator:
            return None, {}
        locate = load(f"glasshound.models.local.{opener.locator}", opener.extra)
        profile_of = load("glasshound.models.local.modalities:profile_of", opener.extra)
        family, senses = profile_of(locate(self.source.strip(), self.settings, InlineJob()))
        return family, senses

    def _with_files(self, request: ModelRequest) -> ModelRequest:
        if load_media := request.load_media:  # on this thread, which alone may read the journal
            digests = {media.digest for message in request.messages for media in media_in(message)}
            self._files = {digest: self._files.get(digest) or load_media(digest) for digest in digests}
            request = replace(request, load_media=self._files.__getitem__)
        return request

    def _runner(self, job: InferenceJob) -> "Runner":
        runner = _weights_cache().take(backend_for(self.kind, self.source), self.source.strip(), self.settings, job)
        self.window = runner.backend.window
        return runner

    def _answer(self, request: ModelRequest, job: InferenceJob) -> Iterator[Event]:
        yield from self._runner(job).step(request, self.author, self.settings, job)
