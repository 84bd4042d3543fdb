"""The backend for a vLLM server. It sends token ids, and reports only what the server returns."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import CheckpointFile, Notice
from glasshound.core.messages import Json
from glasshound.core.settings import Settings
from glasshound.models.base import CannotScore, RetryableError
from glasshound.models.hosted.errors import ProviderError
from glasshound.models.local.backends.base import BackendOutput, Cached, Expanded, GenerateRequest, Scored
from glasshound.models.local.backends.vllm import client
from glasshound.models.local.backends.vllm.client import COMPLETIONS, GENERATE, Chunk, ModelCard, Server, ServerToken
from glasshound.models.local.checkpoint import model_type_of, recognise
from glasshound.models.local.hub import ModelSource, locate
from glasshound.models.local.menu import hub_id_of
from glasshound.models.local.runner import Runner
from glasshound.models.local.sampling import Sample
from glasshound.models.local.worker import InferenceJob

MAX_ALLOWED_IDS = 1024  # vLLM's limit on allowed_token_ids
NO_ROUTE = (403, 404, 405, 501)
ROUNDING = 0.02  # allowed error in a sum of probabilities
NOTICES = {"raw_logprobs": (), "processed_logprobs": ("vllm.processed",), "logits": ("vllm.logits",)}


def open_vllm(source: str, settings: Settings, job: InferenceJob) -> Runner:
    name, card, checkpoint = find_checkpoint(source, settings, job)
    family, vocabulary = recognise(checkpoint)
    backend = VllmBackend(Host(), name, card, vocabulary.size, model_type_of(checkpoint))
    return Runner(family, vocabulary, backend)


def find_checkpoint(source: str, settings: Settings, job: InferenceJob) -> tuple[str, ModelCard, ModelSource]:
    """Find a served model's name, card and checkpoint, without its weights. `source` is NAME or NAME=CHECKPOINT."""
    name, _, named = (part.strip() for part in source.partition("="))
    name, card = find_served(client.configured_server(), name, job)
    if named:
        return name, card, locate(named, settings, job)
    causes = []
    for place in dict.fromkeys([card.root or name, card.id]):  # the root may be a folder on another machine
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


def find_served(server: Server, wanted: str, job: InferenceJob) -> tuple[str, ModelCard]:
    """Return the model's name as the server spells it, and its card or, for an adapter, its parent's."""
    cards, names = server.cards(job), {wanted.lower(), hub_id_of(wanted).lower()}
    found = [card for card in cards if card.id == wanted]
    found += [card for card in cards if names & {card.id.lower(), (card.root or card.id).lower()}]
    if not found:
        listed = server.secrets.mask(", ".join(card.id for card in cards))
        raise GlasshoundError("vllm.not_served", url=server.display_url, name=wanted, served=listed or "-")
    base = next((card for card in cards if card.id == found[0].parent), found[0])
    if not base.max_model_len:
        raise GlasshoundError("vllm.not_vllm", url=server.display_url)
    return found[0].id, base


class Host:
    """Provides the server. This class uses one that the user runs, at `VLLM_URL`."""

    name = "vllm"
    files: tuple[CheckpointFile, ...] = ()
    speculates = False  # whether the server follows the `speculation` setting

    def server(self, job: InferenceJob) -> Server:
        return client.configured_server()

    def close(self) -> None:
        """Leave the user's server running."""


@dataclass(frozen=True)
class EngineFlags:
    """How the server was started, as far as its answers show."""

    route: str
    scores: Literal["raw_logprobs", "processed_logprobs", "logits"]
    masks: bool


class VllmBackend:
    def __init__(self, host: Host, model: str, card: ModelCard, vocabulary_size: int, model_type: str) -> None:
        self._host, self._model, self._root = host, model, card.root
        self._vocabulary_size, self._model_type = vocabulary_size, model_type
        self.name, self.window = host.name, card.max_model_len or 0
        self._flags: EngineFlags | None = None
        self._notices: list[Notice] = []

    def describe(self, settings: Settings, job: InferenceJob) -> tuple[Json, tuple[CheckpointFile, ...]]:
        server = self._host.server(job)
        flags = self._inspect(server, settings, job)  # each turn, since the server may have restarted
        details = {"route": flags.route, "scores": flags.scores, "sampling_masks": flags.masks}
        return {"model_type": self._model_type, "server": server.display_url} | details, self._host.files

    def generate(self, request: GenerateRequest, job: InferenceJob) -> Iterator[BackendOutput]:
        server = self._host.server(job)
        flags = self._flags or self._inspect(server, request.settings, job)
        if request.media and flags.route != GENERATE:
            raise GlasshoundError("vllm.no_media", url=server.display_url)
        while self._notices:
            yield self._notices.pop(0)
        yield from _Step(server, self._model, flags, request, job).outputs(self._vocabulary_size)

    def score(self, request: GenerateRequest, ids: Sequence[int], job: InferenceJob) -> Scored:
        """Send the tokens as the end of the prompt, which the server echoes with scores."""
        server = self._host.server(job)
        flags = self._flags or self._inspect(server, request.settings, job)
        if request.media or flags.scores == "logits":
            raise CannotScore("why.vllm_media" if request.media else "why.vllm_logits")
        if len(request.ids) + len(ids) >= self.window:  # the server always generates one token
            raise CannotScore("why.vllm_unscored")
        params = {"echo": True, "logprobs": 0, "max_tokens": 1, "temperature": 1, "top_k": 1, "top_p": 1}
        body = client.body_for(COMPLETIONS, self._model, [*request.ids, *ids], params, ())
        try:
            choices = [choice for chunk in _chunks(server, COMPLETIONS, body, job) for choice in chunk.choices]
        except GlasshoundError as error:
            if isinstance(cause := error.__cause__, ProviderError) and cause.status in (400, *NO_ROUTE):
                raise CannotScore("why.vllm_unscored") from error
            raise
        if not (scores := client.echoed_scores(choices, len(request.ids), ids)):
            raise CannotScore("why.vllm_unscored")
        return Scored(scores, len(request.ids))

    def close(self) -> None:
        self._host.close()

    def _inspect(self, server: Server, settings: Settings, job: InferenceJob) -> EngineFlags:
        _, card = find_served(server, self._model, job)
        if card.root != self._root:
            raise GlasshoundError("vllm.other_weights", url=server.display_url, name=self._model)
        self.window = card.max_model_len or 0
        self._flags = flags = _probe(server, self._model, job)
        self._notices = [Notice(code) for code in NOTICES[flags.scores]]
        if settings.speculation != "off" and not self._host.speculates:
            self._notices.append(Notice("vllm.own_speculation"))
        return flags


def _probe(server: Server, model: str, job: InferenceJob) -> EngineFlags:
    """vLLM does not report its flags, but one token sampled with a top-k of 1 reveals those that matter."""
    params = {"temperature": 1, "top_k": 1, "top_p": 1, "max_tokens": 1}

    def send(route: str) -> list[Chunk]:
        return list(_chunks(server, route, client.body_for(route, model, [0], params, ()), job))

    try:
        chunks = send(route := GENERATE)
    except GlasshoundError as error:
        # The route answers 403 while it is switched off. Older servers and gateways lack it.
        if not (isinstance(cause := error.__cause__, ProviderError) and cause.status in NO_ROUTE):
            raise
        chunks = send(route := COMPLETIONS)
    token = next((token for chunk in chunks for choice in chunk.choices for token in choice.tokens()), None)
    if token is None:
        raise GlasshoundError("vllm.not_vllm", url=server.display_url)
    left = [score for score in token.scores.values() if score > client.FLOOR]
    mass = sum(math.exp(min(score, 1)) for score in left)
    cut = len(left) < len(token.scores)
    if mass > 1 + ROUNDING or (cut and mass < 1 - ROUNDING):
        return EngineFlags(route, "logits", masks=False)
    return EngineFlags(route, "processed_logprobs" if cut or token.mask else "raw_logprobs", bool(token.mask))


def _chunks(server: Server, route: str, body: Json, job: InferenceJob) -> Generator[Chunk]:
    """Raise unless the response ends properly. Stop reading if the server exceeds `max_tokens`."""
    finish, room = None, body.get("sampling_params", body)["max_tokens"]
    try:
        with closing(server.stream(route, body, job)) as stream:
            for data in stream:
                chunk = server.read(data, Chunk)
                if chunk.error:
                    raise ProviderError(chunk.error)
                finish = finish or next((choice.finish_reason for choice in chunk.choices), None)
                yield chunk
                for choice in chunk.choices:
                    room -= len(choice.token_ids or ())
                if room < 0:
                    return
    except ProviderError as error:
        raise server.classify(error) from error
    if finish not in ("stop", "length"):
        raise RetryableError("models.cut", url=server.display_url)


class _Step:
    """Checks the server's tokens against the grammar. After a rejected token, a new request continues the output."""

    def __init__(
        self, server: Server, model: str, flags: EngineFlags, request: GenerateRequest, job: InferenceJob
    ) -> None:
        self._server, self._model, self._flags, self._request, self._job = server, model, flags, request, job
        self._params = _params(request, flags, server)
        self._written: list[int] = []

    def outputs(self, vocabulary_size: int) -> Iterator[BackendOutput]:
        request, written = self._request, self._written
        if not request.media:
            yield Expanded(request.ids)
        while rejected := (yield from self._until_rejected()):
            sample = replace(self._sample(self._draw_again(rejected, vocabulary_size)), forced=True)
            written.append(sample.id)
            yield sample
            if sample.id in request.stops or len(written) >= request.limit:
                return

    def _until_rejected(self) -> Generator[BackendOutput, None, ServerToken | None]:
        request, first = self._request, not self._written  # later requests' counts are not the step's
        expanding, sizes = first and bool(request.media), list[int]()
        with closing(self._send(max_tokens=request.limit - len(self._written))) as chunks:
            for chunk in chunks:
                if expanding:
                    if not chunk.prompt_token_ids:  # an older server, which has dropped the media unread
                        raise GlasshoundError("vllm.no_media", url=self._server.display_url)
                    expanding = False
                    yield Expanded(chunk.prompt_token_ids)
                for choice in chunk.choices:
                    sizes += [len(choice.token_ids)] if choice.token_ids else []
                    for token in choice.tokens():
                        if request.grammar and not request.grammar.take(token.id):
                            return token
                        self._written.append(token.id)
                        yield self._sample(token)
                if first and chunk.cached is not None:
                    yield Cached(chunk.cached)
                if first and chunk.speculation:
                    yield chunk.speculation.drafts(sizes)
        return None

    def _draw_again(self, token: ServerToken, vocabulary_size: int) -> ServerToken:
        """Sample again among the allowed tokens. If there are too many, prefer the likeliest, then the lowest ids.

        Low ids are common tokens. Banning the others is no option: older servers that speculate refuse `logit_bias`.
        """
        grammar = self._request.grammar
        assert grammar
        allowed = np.flatnonzero(grammar.allowed(vocabulary_size)).tolist()
        sent = sorted(allowed, key=lambda id: -token.scores.get(id, -math.inf))[:MAX_ALLOWED_IDS]
        chunks = list(self._send(max_tokens=1, allowed_token_ids=sent))
        token = next((new for chunk in chunks for choice in chunk.choices for new in choice.tokens()), token)
        if not grammar.take(token.id):
            raise GlasshoundError("vllm.unbound", url=self._server.display_url)
        return token

    def _send(self, **params: object) -> Generator[Chunk]:
        route, ids = self._flags.route, [*self._request.ids, *self._written]
        body = client.body_for(route, self._model, ids, self._params | params, self._request.media)
        return _chunks(self._server, route, body, self._job)

    def _sample(self, token: ServerToken) -> Sample:
        return token.sample(probabilities=self._flags.scores != "logits")


def _params(request: GenerateRequest, flags: EngineFlags, server: Server) -> Json:
    sampling = request.sampling
    temperature, top_p, top_k = sampling.temperature or 0, sampling.top_p or 1, sampling.top_k or 0
    # A server that returns masks fails without a reason unless temperature and top-k are above 0.
    if flags.masks and not temperature:
        temperature = top_p = top_k = 1
    elif flags.masks and not top_k:
        raise GlasshoundError("vllm.needs_top_k", url=server.display_url)
    params = {"temperature": temperature, "top_p": top_p, "top_k": top_k}
    return params | {"seed": sampling.seed, "stop_token_ids": sorted(request.stops)}
