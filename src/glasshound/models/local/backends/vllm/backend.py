"""Weights that a vLLM server runs. It is sent token ids, and only what it gives back is reported."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import CheckpointFile, Notice
from glasshound.core.messages import Json
from glasshound.core.settings import Settings
from glasshound.models.base import CannotScore, RetryableError
from glasshound.models.hosted.errors import ProviderError
from glasshound.models.local.backends.base import Cached, Expanded, GenerateRequest, Output, Scored
from glasshound.models.local.backends.vllm.client import (
    COMPLETIONS,
    FLOOR,
    GENERATE,
    Card,
    Chunk,
    Drawn,
    Server,
    body_for,
    echoed_scores,
    named_server,
)
from glasshound.models.local.checkpoint import model_type_of, recognise
from glasshound.models.local.hub import ModelSource, locate
from glasshound.models.local.menu import menu_item
from glasshound.models.local.runner import Runner
from glasshound.models.local.sampling import Sample
from glasshound.models.local.worker import InferenceJob

MAX_ALLOWED_IDS = 1024  # vLLM's limit on allowed_token_ids
NO_ROUTE = (403, 404, 405, 501)
ROUNDING = 0.02  # of a sum of probabilities
NOTICES = {"raw_logprobs": (), "processed_logprobs": ("vllm.processed",), "logits": ("vllm.logits",)}


def open_vllm(source: str, settings: Settings, job: InferenceJob) -> Runner:
    name, card, checkpoint = _find(source, settings, job)
    family, vocabulary = recognise(checkpoint)
    backend = VllmBackend(_Elsewhere(), name, card, vocabulary.size, model_type_of(checkpoint))
    return Runner(family, vocabulary, backend)


def checkpoint_of(source: str, settings: Settings, job: InferenceJob) -> ModelSource:
    """Where the served model's config and tokenizer can be had. Fetches no weights."""
    return _find(source, settings, job)[2]


def _find(source: str, settings: Settings, job: InferenceJob) -> tuple[str, Card, ModelSource]:
    """`source` is NAME or NAME=CHECKPOINT."""
    name, _, named = (part.strip() for part in source.partition("="))
    name, card = served(named_server(), name, job)
    if named:
        return name, card, locate(named, settings, job)
    causes = []
    for place in dict.fromkeys([card.root or name, card.id]):  # the root may be a folder of another machine
        try:
            model_type_of(checkpoint := locate(place, settings, job))
        except GlasshoundError as error:
            if error.code not in ("local.no_folder", "local.not_on_hub", "local.refused", "local.missing_file"):
                raise
            causes.append(error)
        else:
            return name, card, checkpoint
    gated = [cause for cause in causes if cause.code == "local.refused"]
    raise gated[0] if gated else GlasshoundError("vllm.no_checkpoint", name=name, root=card.root or name)


def served(server: Server, typed: str, job: InferenceJob) -> tuple[str, Card]:
    """The model's name as the server spells it, and the card of its weights: for an adapter, its parent's."""
    cards, item = server.cards(job), menu_item(typed)
    names = {typed.lower(), (item.hub_id if item else typed).lower()}
    found = [card for card in cards if card.id == typed]
    found += [card for card in cards if names & {card.id.lower(), (card.root or card.id).lower()}]
    if not found:
        listed = server.secrets.mask(", ".join(card.id for card in cards))
        raise GlasshoundError("vllm.not_served", url=server.display_url, name=typed, served=listed or "-")
    base = next((card for card in cards if card.id == found[0].parent), found[0])
    if not base.max_model_len:
        raise GlasshoundError("vllm.not_vllm", url=server.display_url)
    return found[0].id, base


class Host(Protocol):
    """Whoever runs the server."""

    name: str
    files: tuple[CheckpointFile, ...]
    speculates: bool  # as the settings say

    def server(self, job: InferenceJob) -> Server: ...

    def close(self) -> None: ...


class _Elsewhere:
    name, speculates = "vllm", False
    files: tuple[CheckpointFile, ...] = ()

    def server(self, job: InferenceJob) -> Server:
        return named_server()

    def close(self) -> None:
        """It is not ours to stop."""


@dataclass(frozen=True)
class EngineFlags:
    """How the server was started, as far as its answers show."""

    route: str
    scores: Literal["raw_logprobs", "processed_logprobs", "logits"]
    masks: bool


class VllmBackend:
    def __init__(self, host: Host, model: str, card: Card, vocabulary_size: int, model_type: str) -> None:
        self._host, self._model, self._root = host, model, card.root
        self._vocabulary_size, self._model_type = vocabulary_size, model_type
        self.name, self.window = host.name, card.max_model_len or 0
        self._flags: EngineFlags | None = None
        self._untold: list[Notice] = []

    def describe(self, settings: Settings, job: InferenceJob) -> tuple[Json, tuple[CheckpointFile, ...]]:
        server = self._host.server(job)
        flags = self._survey(server, settings, job)  # once a turn, since a server may be started again
        told = {
            "server": server.display_url,
            "route": flags.route,
            "scores": flags.scores,
            "sampling_masks": flags.masks,
        }
        return {"model_type": self._model_type} | told, self._host.files

    def generate(self, ask: GenerateRequest, job: InferenceJob) -> Iterator[Output]:
        server = self._host.server(job)
        flags = self._flags or self._survey(server, ask.settings, job)
        if ask.clips and flags.route != GENERATE:
            raise GlasshoundError("vllm.no_media", url=server.display_url)
        while self._untold:
            yield self._untold.pop(0)
        yield from _Step(server, self._model, flags, ask, job).outputs(self._vocabulary_size)

    def score(self, ask: GenerateRequest, ids: Sequence[int], job: InferenceJob) -> Scored:
        """The tokens go as the end of the prompt, which the server echoes with its scores."""
        server = self._host.server(job)
        flags = self._flags or self._survey(server, ask.settings, job)
        if ask.clips or flags.scores == "logits":
            raise CannotScore("why.vllm_media" if ask.clips else "why.vllm_logits")
        if len(ask.ids) + len(ids) >= self.window:  # it writes one token, wanted or not
            raise CannotScore("why.vllm_unscored")
        params = {"echo": True, "logprobs": 0, "max_tokens": 1, "temperature": 1, "top_k": 1, "top_p": 1}
        body = body_for(COMPLETIONS, self._model, [*ask.ids, *ids], params, ())
        try:
            pieces = [piece for chunk in _chunks(server, COMPLETIONS, body, job) for piece in chunk.pieces]
        except GlasshoundError as error:
            if isinstance(cause := error.__cause__, ProviderError) and cause.status in (400, *NO_ROUTE):
                raise CannotScore("why.vllm_unscored") from error
            raise
        if not (scores := echoed_scores(pieces, len(ask.ids), ids)):
            raise CannotScore("why.vllm_unscored")
        return Scored(scores, len(ask.ids))

    def close(self) -> None:
        self._host.close()

    def _survey(self, server: Server, settings: Settings, job: InferenceJob) -> EngineFlags:
        _, card = served(server, self._model, job)
        if card.root != self._root:
            raise GlasshoundError("vllm.other_weights", url=server.display_url, name=self._model)
        self.window = card.max_model_len or 0
        self._flags = flags = _probe(server, self._model, job)
        self._untold = [Notice(code) for code in NOTICES[flags.scores]]
        if settings.speculation != "off" and not self._host.speculates:
            self._untold.append(Notice("vllm.own_speculation"))
        return flags


def _probe(server: Server, model: str, job: InferenceJob) -> EngineFlags:
    """vLLM does not tell its flags. One token drawn from the likeliest alone shows those that matter here."""
    params = {"temperature": 1, "top_k": 1, "top_p": 1, "max_tokens": 1}
    try:
        route, chunks = GENERATE, list(_chunks(server, GENERATE, body_for(GENERATE, model, [0], params, ()), job))
    except GlasshoundError as error:
        # The route answers 403 while it is switched off. Older servers and gateways lack it.
        if not (isinstance(cause := error.__cause__, ProviderError) and cause.status in NO_ROUTE):
            raise
        body = body_for(COMPLETIONS, model, [0], params, ())
        route, chunks = COMPLETIONS, list(_chunks(server, COMPLETIONS, body, job))
    drawn = next((drawn for chunk in chunks for piece in chunk.pieces for drawn in piece.tokens()), None)
    if drawn is None:
        raise GlasshoundError("vllm.not_vllm", url=server.display_url)
    left = [score for score in drawn.scores.values() if score > FLOOR]
    mass = sum(math.exp(min(score, 1)) for score in left)
    cut = len(left) < len(drawn.scores)
    if mass > 1 + ROUNDING or (cut and mass < 1 - ROUNDING):
        return EngineFlags(route, "logits", masks=False)
    return EngineFlags(route, "processed_logprobs" if cut or drawn.mask else "raw_logprobs", bool(drawn.mask))


def _chunks(server: Server, route: str, body: Json, job: InferenceJob) -> Generator[Chunk]:
    """Raises unless the answer comes to a proper end. A server that passes `max_tokens` is not read further."""
    finish, room = None, body.get("sampling_params", body)["max_tokens"]
    try:
        with closing(server.stream(route, body, job)) as stream:
            for data in stream:
                chunk = server.read(data, Chunk)
                if chunk.error:
                    raise ProviderError(chunk.error)
                finish = finish or next((piece.finish_reason for piece in chunk.pieces), None)
                yield chunk
                for piece in chunk.pieces:
                    room -= len(piece.token_ids or ())
                if room < 0:
                    return
    except ProviderError as refusal:
        raise server.explained(refusal) from refusal
    if finish not in ("stop", "length"):
        raise RetryableError("models.cut", url=server.display_url)


class _Step:
    """The server draws, and the grammar checks here. A barred token closes the request, and another goes on."""

    def __init__(self, server: Server, model: str, flags: EngineFlags, ask: GenerateRequest, job: InferenceJob) -> None:
        self._server, self._model, self._flags, self._ask, self._job = server, model, flags, ask, job
        self._params = _params(ask, flags, server)
        self._written: list[int] = []

    def outputs(self, vocabulary_size: int) -> Iterator[Output]:
        ask, written = self._ask, self._written
        if not ask.clips:
            yield Expanded(ask.ids)
        while barred := (yield from self._until_barred()):
            choice = replace(self._choice(self._draw_again(barred, vocabulary_size)), forced=True)
            written.append(choice.id)
            yield choice
            if choice.id in ask.stops or len(written) >= ask.limit:
                return

    def _until_barred(self) -> Generator[Output, None, Drawn | None]:
        ask, whole = self._ask, not self._written  # the counts of a later request are not the step's
        expanding, sizes = whole and bool(ask.clips), list[int]()
        with closing(self._request(max_tokens=ask.limit - len(self._written))) as chunks:
            for chunk in chunks:
                if expanding:
                    if not chunk.prompt_token_ids:  # an older server, which has dropped the media unread
                        raise GlasshoundError("vllm.no_media", url=self._server.display_url)
                    expanding = False
                    yield Expanded(chunk.prompt_token_ids)
                for piece in chunk.pieces:
                    sizes += [len(piece.token_ids)] if piece.token_ids else []
                    for drawn in piece.tokens():
                        if ask.grammar and not ask.grammar.take(drawn.id):
                            return drawn
                        self._written.append(drawn.id)
                        yield self._choice(drawn)
                if whole and chunk.cached is not None:
                    yield Cached(chunk.cached)
                if whole and chunk.speculation:
                    yield chunk.speculation.drafts(sizes)
        return None

    def _draw_again(self, drawn: Drawn, vocabulary_size: int) -> Drawn:
        """Of too many allowed tokens, the likeliest that are known go first, then the lowest ids, which are common.

        Barring the others is no way out: an older server that speculates refuses `logit_bias`.
        """
        grammar = self._ask.grammar
        assert grammar
        allowed = np.flatnonzero(grammar.allowed(vocabulary_size)).tolist()
        sent = sorted(allowed, key=lambda id: -drawn.scores.get(id, -math.inf))[:MAX_ALLOWED_IDS]
        chunks = list(self._request(max_tokens=1, allowed_token_ids=sent))
        drawn = next((new for chunk in chunks for piece in chunk.pieces for new in piece.tokens()), drawn)
        if not grammar.take(drawn.id):
            raise GlasshoundError("vllm.unbound", url=self._server.display_url)
        return drawn

    def _request(self, **params: object) -> Generator[Chunk]:
        route, ids = self._flags.route, [*self._ask.ids, *self._written]
        body = body_for(route, self._model, ids, self._params | params, self._ask.clips)
        return _chunks(self._server, route, body, self._job)

    def _choice(self, drawn: Drawn) -> Sample:
        return drawn.choice(probabilities=self._flags.scores != "logits")


def _params(ask: GenerateRequest, flags: EngineFlags, server: Server) -> Json:
    sampling = ask.sampling
    params: Json = {
        "temperature": sampling.temperature or 0,
        "top_p": sampling.top_p or 1,
        "top_k": sampling.top_k or 0,
    }
    # A server that returns masks fails, and gives no reason, unless both are above 0.
    if flags.masks and not sampling.temperature:
        params = {"temperature": 1, "top_p": 1, "top_k": 1}
    elif flags.masks and not sampling.top_k:
        raise GlasshoundError("vllm.needs_top_k", url=server.display_url)
    return params | {"seed": sampling.seed, "stop_token_ids": sorted(ask.stops)}
