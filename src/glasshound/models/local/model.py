"""Open weights, whose prompt is written and whose output is read here. Heavy code loads on the worker thread."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

from glasshound.core.events import Event
from glasshound.core.messages import MediaKind, ModelRequest
from glasshound.core.seams import load
from glasshound.core.settings import Settings
from glasshound.journal.conversation import media_in
from glasshound.models.local.backends.known import opener_of
from glasshound.models.local.shelf import Shelf
from glasshound.models.local.worker import Job, Unwatched, Worker

if TYPE_CHECKING:
    from glasshound.models.local.backends.backend import Scored
    from glasshound.models.local.families.family import Family, Sense
    from glasshound.models.local.runner import Runner


@cache
def _worker() -> Worker:
    return Worker()


@cache
def _shelf() -> Shelf:
    return Shelf()


class LocalModel:
    """`kind` is the prefix of the model's name, and `source` what follows it."""

    def __init__(self, source: str, settings: Settings, kind: str = "local") -> None:
        self.source, self.settings, self.kind = source, settings, kind
        self.author = f"{kind}:{source}"
        self.window = 8192  # until the checkpoint says
        self._files: dict[str, bytes] = {}  # those of the last request, by digest

    @property
    def reads(self) -> frozenset[MediaKind]:
        return frozenset(self._senses)

    @property
    def longest_sound(self) -> float:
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
    def _senses(self) -> "dict[MediaKind, Sense]":
        return self._profile[1]

    @cached_property
    def _profile(self) -> "tuple[Family | None, dict[MediaKind, Sense]]":
        """Asked only when it is needed, as it may have to fetch the checkpoint's config."""
        opener, _ = opener_of(self.kind, self.source), _shelf()  # which keeps the hub's client quiet
        if not opener.locator:
            return None, {}
        locate = load(f"glasshound.models.local.{opener.locator}", opener.extra)
        profile_of = load("glasshound.models.local.senses:profile_of", opener.extra)
        family, senses = profile_of(locate(self.source.strip(), self.settings, Unwatched()))
        return family, senses

    def _with_files(self, request: ModelRequest) -> ModelRequest:
        if load_media := request.load_media:  # on this thread, which alone may read the journal
            digests = {media.digest for message in request.messages for media in media_in(message)}
            self._files = {digest: self._files.get(digest) or load_media(digest) for digest in digests}
            request = replace(request, load_media=self._files.__getitem__)
        return request

    def _runner(self, job: Job) -> "Runner":
        runner = _shelf().take(opener_of(self.kind, self.source), self.source.strip(), self.settings, job)
        self.window = runner.backend.window
        return runner

    def _answer(self, request: ModelRequest, job: Job) -> Iterator[Event]:
        yield from self._runner(job).step(request, self.author, self.settings, job)
