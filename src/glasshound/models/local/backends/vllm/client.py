"""The line to a vLLM server: where it is, what it serves, and requests that Stop can close."""

import asyncio
import math
import os
import queue
import re
import ssl
import threading
from base64 import b64encode
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Annotated, Any, TypeVar

import httpx2
import msgspec
from msgspec import Meta, Struct, field

from glasshound.core.api_keys import find_key, fits_a_header
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.core.secrets import Secrets
from glasshound.models.base import RetryableError
from glasshound.models.hosted.endpoint import checked_url, secrets_in
from glasshound.models.hosted.errors import ProviderError, classify_error, classify_network_error
from glasshound.models.hosted.limits import Stalled, Watchdog, shorten_error
from glasshound.models.local.backends.base import Drafts, MediaFile
from glasshound.models.local.sampling import TOP, Sample
from glasshound.models.local.worker import InferenceJob

WAIT_SECONDS = 10.0  # for a connection or the list of models; a CPU may take many minutes over a prompt
TOKEN_SECONDS = 600.0  # from one token to the next
MOST_TOKENS = 250_000  # sizes what may come between two tokens, such as an echoed prompt with its scores
CHECK_SECONDS = 0.05
_HAS_TOKEN = re.compile(r'"token_ids": ?\[ ?\d')
T = TypeVar("T")
Lines = queue.SimpleQueue[str | BaseException | None]  # a failure or None comes last


class Card(Struct):
    id: str
    root: str | None = None  # the hub id or the folder that the server loaded
    parent: str | None = None  # the model under a LoRA adapter
    max_model_len: int | None = None


class _Cards(Struct):
    data: list[Card]


class Server:
    def __init__(self, url: str, key: str, *, direct: bool = False) -> None:
        """`direct` leaves out any proxy."""
        parts = checked_url(url, "VLLM_URL")
        path = re.sub(r"(/inference)?/v1(/[\w/]*)?$", "", parts.path.rstrip("/"), flags=re.IGNORECASE)
        self._url = parts._replace(path=path, fragment="")
        self.display_url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._direct = direct
        self.secrets = Secrets()
        self.secrets.add([key, *secrets_in(url)])

    def cards(self, job: InferenceJob) -> list[Card]:
        try:
            return self.read("".join(self._lines("/v1/models", None, job)), _Cards).data
        except ProviderError as refusal:
            if refusal.status == 404:
                raise GlasshoundError("vllm.not_vllm", url=self.display_url) from refusal
            raise self.explained(refusal) from refusal

    def stream(self, path: str, body: Json, job: InferenceJob) -> Generator[str]:
        """The data of each server-sent event. Raises a `Refusal` if the request is not taken."""
        with closing(self._lines(path, body, job)) as lines:
            for line in lines:
                if line.startswith("data:") and (data := line.removeprefix("data:").strip()) != "[DONE]":
                    yield data

    def read(self, text: str, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(text, type=shape)
        except msgspec.DecodeError as error:
            raise GlasshoundError("vllm.not_vllm", url=self.display_url) from error

    def explained(self, refusal: ProviderError) -> GlasshoundError:
        if refusal.status == 401:
            return GlasshoundError("vllm.key_refused" if self._headers else "vllm.key_needed", url=self.display_url)
        return classify_error(refusal, self.display_url, self.secrets)

    def _lines(self, path: str, body: Json | None, job: InferenceJob) -> Generator[str]:
        """Nothing can break into a blocking read, so an event loop reads, on a thread of its own."""
        lines, unwanted = Lines(), threading.Event()

        async def read() -> None:
            fetching = asyncio.create_task(self._fetch(path, body, lines))
            while not (fetching.done() or unwanted.is_set()):
                await asyncio.wait([fetching], timeout=CHECK_SECONDS)
            fetching.cancel()  # which closes the connection, and so ends vLLM's work
            lines.put(*await asyncio.gather(fetching, return_exceptions=True))

        threading.Thread(target=asyncio.run, args=[read()], name="glasshound-vllm", daemon=True).start()
        try:
            while (line := _next_of(lines, job)) is not None:
                if isinstance(line, BaseException):
                    raise line
                yield line
        finally:
            unwanted.set()

    async def _fetch(self, path: str, body: Json | None, lines: Lines) -> None:
        url = self._url._replace(path=self._url.path + path).geturl()
        timeout = httpx2.Timeout(None if body else WAIT_SECONDS, connect=WAIT_SECONDS)
        watchdog = Watchdog(self.display_url, math.inf if body else WAIT_SECONDS, MOST_TOKENS)
        try:
            async with (
                self._client() as client,
                client.stream("POST" if body else "GET", url, json=body, timeout=timeout) as response,
            ):
                if not response.is_success:
                    await shorten_error(response)
                    raise ProviderError(response.text, response.status_code, response.headers)
                watchdog.response = response
                with watchdog:
                    async for line in response.aiter_lines():
                        if _HAS_TOKEN.search(line):
                            watchdog.seconds = TOKEN_SECONDS
                            watchdog.note_progress()
                        lines.put(line)
        except Stalled as error:
            raise RetryableError(
                "vllm.stalled" if body else "vllm.silent", url=self.display_url, seconds=watchdog.seconds
            ) from error
        except httpx2.InvalidURL as error:
            raise GlasshoundError("models.bad_url", where="VLLM_URL") from error
        except httpx2.RequestError as error:
            failure = classify_network_error(error, self.display_url, self.secrets, has_answered=False)
            if failure.code == "models.unreachable":
                failure = GlasshoundError("vllm.down", **failure.data)
            elif failure.code == "models.timeout":
                failure = RetryableError("vllm.silent", url=self.display_url, seconds=WAIT_SECONDS)
            raise failure from error

    def _client(self) -> httpx2.AsyncClient:
        # Plain HTTP never uses its context, and is spared the loading of certificates.
        trust = self._url.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            return httpx2.AsyncClient(headers=self._headers, verify=trust, trust_env=not self._direct)
        except OSError as error:
            named = os.environ.get("SSL_CERT_FILE")
            raise GlasshoundError("models.bad_ca", setting="SSL_CERT_FILE", path=named, cause=error.strerror) from error
        except (ValueError, ImportError, httpx2.InvalidURL) as error:  # its text may hold the proxy's password
            raise GlasshoundError("models.bad_proxy") from error


def _next_of(lines: Lines, job: InferenceJob) -> str | BaseException | None:
    while True:
        job.check()
        with suppress(queue.Empty):
            return lines.get(timeout=CHECK_SECONDS)


def named_server() -> Server:
    """That of `VLLM_URL`. There is no default, since port 8000 so often belongs to something else."""
    if not (url := _unquoted(os.environ.get("VLLM_URL", ""))):
        raise GlasshoundError("vllm.no_url")
    key = _unquoted(find_key("VLLM_API_KEY") or "")
    if not fits_a_header(key):
        raise GlasshoundError("models.bad_key", name="VLLM_API_KEY")
    return Server(url if "://" in url else f"http://{url}", key)


def _unquoted(typed: str) -> str:
    """An env file keeps the quotes that a shell would take off."""
    return typed.strip().strip("\"'").strip()


# MERGED: vLLM's two routes that take token ids: what is sent to each, and what its answer says of a token.


GENERATE = "/inference/v1/generate"  # only with --enable-scale-out
COMPLETIONS = "/v1/completions"
FLOOR = -9999.0  # stands for minus infinity, and for a figure that the server lacks
Id = Annotated[int, Meta(ge=0, lt=2**31)]
IdName = Annotated[str, Meta(pattern=r"^token_id:\d{1,9}$")]


def body_for(route: str, model: str, ids: Sequence[int], params: Json, clips: Sequence[MediaFile]) -> Json:
    both = {"model": model, "stream": True, "stream_options": {"include_usage": True}, "return_token_ids": True}
    # Without these, a checkpoint's generation_config.json would add penalties and stops of its own.
    neutral = {"min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0, "ignore_eos": True}
    params = neutral | {"logprobs": TOP} | params
    if route == COMPLETIONS:
        return both | params | {"prompt": list(ids), "return_tokens_as_token_ids": True}
    parts = [
        {"type": f"{clip.kind}_url", "url": f"data:{clip.media_type};base64,{b64encode(clip.data).decode()}"}
        for clip in clips
    ]
    return both | {"token_ids": list(ids), "sampling_params": params, "content_parts": parts or None}


@dataclass(frozen=True)
class Drawn:
    """A token as the server told of it. Its flags decide whether the scores are logarithms of probabilities."""

    id: int
    scores: dict[int, float]  # its own and those of the likeliest
    rank: int | None
    mask: list[int] | None  # the tokens that the cuts left to draw from

    def choice(self, probabilities: bool) -> Sample:
        if not probabilities:
            return Sample(self.id, rank=self.rank)
        cut = set(self.scores).difference(self.mask) if self.mask else set()
        known = {id: math.exp(min(score, 0)) for id, score in self.scores.items() if score > FLOOR or id in cut}
        top = tuple(sorted(known.items(), key=lambda pair: -pair[1])[:TOP])
        return Sample(self.id, known.get(self.id), self.rank, top, frozenset(id for id, _ in top if id in cut))


class _Score(Struct):
    token_id: Id
    logprob: float
    rank: int | None = None
    top_logprobs: list["_Score"] = []


class _Logprobs(Struct):
    content: list[_Score] | None = None  # from GENERATE
    top_logprobs: list[dict[IdName, float | None] | None] = []  # from COMPLETIONS
    tokens: list[str] = []  # these two hold the prompt's as well, if it is echoed
    token_logprobs: list[float | None] = []


class Piece(Struct):
    token_ids: list[Id] | None = None
    logprobs: _Logprobs | None = None
    sampling_mask: list[list[int]] | None = None
    finish_reason: str | None = None

    def tokens(self) -> Iterator[Drawn]:
        logprobs, ids = self.logprobs or _Logprobs(), self.token_ids or []
        told = zip_longest(ids, logprobs.content or (), logprobs.top_logprobs, self.sampling_mask or ())
        for id, own, named, mask in list(told)[: len(ids)]:
            if own:
                yield Drawn(id, {score.token_id: score.logprob for score in (own, *own.top_logprobs)}, own.rank, mask)
            else:
                scores = {int(name.partition(":")[2]): s for name, s in (named or {}).items() if s is not None}
                yield Drawn(id, scores, _rank_among(scores, id), mask)


def echoed_scores(pieces: Iterable[Piece], start: int, ids: Sequence[int]) -> list[float] | None:
    """The log-probabilities of `ids`, which stand at `start` in an echoed prompt, if the server gave them all."""
    told = (piece.logprobs for piece in pieces if piece.logprobs)
    pairs = [pair for part in told for pair in zip(part.tokens, part.token_logprobs, strict=False)][start:]
    scores = [score for id, (name, score) in zip(ids, pairs, strict=False) if name == f"token_id:{id}"]
    known = [score for score in scores if score is not None and score > FLOOR]
    return known if len(known) == len(ids) else None


def _rank_among(scores: dict[int, float], id: int) -> int | None:
    """COMPLETIONS gives no rank. It follows from the scores only for one of the likeliest."""
    if id not in scores or not 1 < len(scores) <= TOP:
        return None
    return 1 + sum(score > scores[id] for score in scores.values())


class Speculation(Struct):
    num_draft_tokens: int
    num_accepted_draft_tokens: int
    per_step_accepted: list[Annotated[int, Meta(ge=0)]] | None = None
    per_step_drafted: list[int] | None = None

    def drafts(self, chunks: Sequence[int]) -> Drafts:
        """`chunks` says how many tokens came at a time.

        The first token is the prefill's. Each pass then gives its kept guesses and one token more, and the last may
        be cut short. A pass without a draft is not listed, so places are given only if the chunks bear them out.
        """
        counts = (self.num_draft_tokens, self.num_accepted_draft_tokens)
        passes = list(zip(self.per_step_accepted or (), self.per_step_drafted or (), strict=False))
        starts = list(accumulate((kept + 1 for kept, _ in passes), initial=1))
        *seen, total = accumulate(chunks, initial=0)
        fits = total == starts[-1] or (bool(passes) and seen[-1:] == [starts[-2]] and total < starts[-1])
        if not fits or not set(seen) <= {0, *starts}:
            return Drafts(*counts)
        kept_at, turned_down_at = list[int](), list[int]()
        for start, (kept, drafted) in zip(starts, passes, strict=False):
            kept_at += range(start, min(start + kept, total))
            if kept < drafted and start + kept < total:
                turned_down_at.append(start + kept)
        return Drafts(*counts, tuple(kept_at), tuple(turned_down_at))


class _Metrics(Struct):
    speculative_decoding: Speculation | None = None


class _PromptDetails(Struct):
    cached_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens_details: _PromptDetails | None = None


class Chunk(Struct):
    pieces: list[Piece] = field(default_factory=list, name="choices")
    prompt_token_ids: list[Id] | None = None
    usage: _Usage | None = None
    metrics: _Metrics | None = None
    error: Any = None

    @property
    def cached(self) -> int | None:
        details = self.usage and self.usage.prompt_tokens_details
        return details.cached_tokens if details else None

    @property
    def speculation(self) -> Speculation | None:
        return self.metrics.speculative_decoding if self.metrics else None
