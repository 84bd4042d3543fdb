"""The HTTP client for a vLLM server, and the requests and responses of its two routes that take token ids."""

import asyncio
import math
import os
import queue
import re
import threading
from base64 import b64encode
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Annotated, Any, TypeVar

import httpx2
import msgspec
from msgspec import Meta, Struct

from glasshound.core.api_keys import find_key, fits_a_header
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.core.secrets import Secrets, secrets_of
from glasshound.models.base import RetryableError, Stalled, checked_url
from glasshound.models.hosted.errors import ProviderError, classify_error, classify_network_error
from glasshound.models.hosted.http import http_client
from glasshound.models.hosted.limits import Watchdog, shorten_error
from glasshound.models.local.backends.base import Drafts
from glasshound.models.local.prompt import MediaInput
from glasshound.models.local.sampling import TOP, Sample
from glasshound.models.local.worker import InferenceJob

WAIT_SECONDS = 10.0  # for a connection or the list of models; a CPU may take many minutes over a prompt
TOKEN_SECONDS = 600.0  # from one token to the next
MAX_TOKENS = 250_000  # sets how much may arrive between two tokens, such as an echoed prompt with scores
CHECK_SECONDS = 0.05
_HAS_TOKEN = re.compile(r'"token_ids": ?\[ ?\d')
T = TypeVar("T")
_Lines = queue.SimpleQueue[str | BaseException | None]  # an error or None comes last

GENERATE = "/inference/v1/generate"  # only with --enable-scale-out
COMPLETIONS = "/v1/completions"
FLOOR = -9999.0  # stands for minus infinity, and for a score that the server lacks
_Id = Annotated[int, Meta(ge=0, lt=2**31)]
_IdName = Annotated[str, Meta(pattern=r"^token_id:\d{1,9}$")]


class ModelCard(Struct):
    id: str
    root: str | None = None  # the hub id or the folder that the server loaded
    parent: str | None = None  # the model under a LoRA adapter
    max_model_len: int | None = None


class _Cards(Struct):
    data: list[ModelCard]


class Server:
    def __init__(self, url: str, key: str, *, direct: bool = False) -> None:
        """`direct` bypasses any proxy."""
        parts = checked_url(url, "VLLM_URL")
        path = re.sub(r"(/inference)?/v1(/[\w/]*)?$", "", parts.path.rstrip("/"), flags=re.IGNORECASE)
        self._url = parts._replace(path=path, fragment="")
        self.display_url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{path}"
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._direct = direct
        self.secrets = Secrets()
        self.secrets.add([key, *secrets_of("", url)])

    def cards(self, job: InferenceJob) -> list[ModelCard]:
        try:
            return self.read("".join(self._lines("/v1/models", None, job)), _Cards).data
        except ProviderError as error:
            if error.status == 404:
                raise GlasshoundError("vllm.not_vllm", url=self.display_url) from error
            raise self.classify(error) from error

    def stream(self, path: str, body: Json, job: InferenceJob) -> Generator[str]:
        """Yield the data of each server-sent event. An error response raises `ProviderError`."""
        with closing(self._lines(path, body, job)) as lines:
            for line in lines:
                if line.startswith("data:") and (data := line.removeprefix("data:").strip()) != "[DONE]":
                    yield data

    def read(self, text: str, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(text, type=shape)
        except msgspec.DecodeError as error:
            raise GlasshoundError("vllm.not_vllm", url=self.display_url) from error

    def classify(self, error: ProviderError) -> GlasshoundError:
        if error.status == 401:
            return GlasshoundError("vllm.key_refused" if self._headers else "vllm.key_needed", url=self.display_url)
        return classify_error(error, self.display_url, self.secrets)

    def _lines(self, path: str, body: Json | None, job: InferenceJob) -> Generator[str]:
        """A blocking read cannot be interrupted, so an event loop on another thread does the reading."""
        lines, closed = _Lines(), threading.Event()

        async def read() -> None:
            fetching = asyncio.create_task(self._fetch(path, body, lines))
            while not (fetching.done() or closed.is_set()):
                await asyncio.wait([fetching], timeout=CHECK_SECONDS)
            fetching.cancel()  # this closes the connection, which ends vLLM's work
            lines.put(*await asyncio.gather(fetching, return_exceptions=True))

        threading.Thread(target=asyncio.run, args=[read()], name="glasshound-vllm", daemon=True).start()
        try:
            while (line := _next_of(lines, job)) is not None:
                if isinstance(line, BaseException):
                    raise line
                yield line
        finally:
            closed.set()

    async def _fetch(self, path: str, body: Json | None, lines: _Lines) -> None:
        url = self._url._replace(path=self._url.path + path).geturl()
        timeout = httpx2.Timeout(None if body else WAIT_SECONDS, connect=WAIT_SECONDS)
        watchdog = Watchdog(self.display_url, math.inf if body else WAIT_SECONDS, MAX_TOKENS)
        try:
            async with (
                http_client(self._url.scheme, headers=self._headers, trust_env=not self._direct) as client,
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
            code = "vllm.stalled" if body else "vllm.silent"
            raise RetryableError(code, url=self.display_url, seconds=watchdog.seconds) from error
        except httpx2.InvalidURL as error:
            raise GlasshoundError("models.bad_url", where="VLLM_URL") from error
        except httpx2.RequestError as error:
            failure = classify_network_error(error, self.display_url, self.secrets, has_answered=False)
            if failure.code == "models.unreachable":
                failure = GlasshoundError("vllm.down", **failure.data)
            elif failure.code == "models.timeout":
                failure = RetryableError("vllm.silent", url=self.display_url, seconds=WAIT_SECONDS)
            raise failure from error


def _next_of(lines: _Lines, job: InferenceJob) -> str | BaseException | None:
    while True:
        job.check()
        with suppress(queue.Empty):
            return lines.get(timeout=CHECK_SECONDS)


def configured_server() -> Server:
    """Return the server at `VLLM_URL`. There is no default, since port 8000 often belongs to something else."""
    if not (url := _unquoted(os.environ.get("VLLM_URL", ""))):
        raise GlasshoundError("vllm.no_url")
    key = _unquoted(find_key("VLLM_API_KEY") or "")
    if not fits_a_header(key):
        raise GlasshoundError("models.bad_key", name="VLLM_API_KEY")
    return Server(url if "://" in url else f"http://{url}", key)


def _unquoted(text: str) -> str:
    """An env file keeps the quotes that a shell would take off."""
    return text.strip().strip("\"'").strip()


def body_for(route: str, model: str, ids: Sequence[int], params: Json, media: Sequence[MediaInput]) -> Json:
    both = {"model": model, "stream": True, "stream_options": {"include_usage": True}, "return_token_ids": True}
    # Without these, a checkpoint's generation_config.json would add penalties and stops of its own.
    neutral = {"min_p": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0, "ignore_eos": True}
    params = neutral | {"logprobs": TOP} | params
    if route == COMPLETIONS:
        return both | params | {"prompt": list(ids), "return_tokens_as_token_ids": True}
    parts = [
        {"type": f"{file.kind}_url", "url": f"data:{file.media_type};base64,{b64encode(file.data).decode()}"}
        for file in media
    ]
    return both | {"token_ids": list(ids), "sampling_params": params, "content_parts": parts or None}


@dataclass(frozen=True)
class ServerToken:
    """A token as the server reports it. The server's flags decide whether the scores are log probabilities."""

    id: int
    scores: dict[int, float]  # its own, and those of the likeliest tokens
    rank: int | None
    mask: list[int] | None  # the candidates that top-k and top-p left

    def sample(self, probabilities: bool) -> Sample:
        if not probabilities:
            return Sample(self.id, rank=self.rank)
        cut = set(self.scores).difference(self.mask) if self.mask else set()
        known = {id: math.exp(min(score, 0)) for id, score in self.scores.items() if score > FLOOR or id in cut}
        top = tuple(sorted(known.items(), key=lambda pair: -pair[1])[:TOP])
        return Sample(self.id, known.get(self.id), self.rank, top, frozenset(id for id, _ in top if id in cut))


class _Score(Struct):
    token_id: _Id
    logprob: float
    rank: int | None = None
    top_logprobs: list["_Score"] = []


class _Logprobs(Struct):
    content: list[_Score] | None = None  # from GENERATE
    top_logprobs: list[dict[_IdName, float | None] | None] = []  # from COMPLETIONS
    tokens: list[str] = []  # these two hold the prompt's as well, if it is echoed
    token_logprobs: list[float | None] = []


class ChunkChoice(Struct):
    token_ids: list[_Id] | None = None
    logprobs: _Logprobs | None = None
    sampling_mask: list[list[int]] | None = None
    finish_reason: str | None = None

    def tokens(self) -> Iterator[ServerToken]:
        logprobs, ids = self.logprobs or _Logprobs(), self.token_ids or []
        rows = zip_longest(ids, logprobs.content or (), logprobs.top_logprobs, self.sampling_mask or ())
        for id, own, named, mask in list(rows)[: len(ids)]:
            if own:
                scores = {score.token_id: score.logprob for score in (own, *own.top_logprobs)}
                yield ServerToken(id, scores, own.rank, mask)
            else:
                scores = {int(name.partition(":")[2]): s for name, s in (named or {}).items() if s is not None}
                yield ServerToken(id, scores, _rank_among(scores, id), mask)


def echoed_scores(choices: Iterable[ChunkChoice], start: int, ids: Sequence[int]) -> list[float] | None:
    """Return the log probabilities of `ids`, at `start` in an echoed prompt, if the server gave them all."""
    rows = (choice.logprobs for choice in choices if choice.logprobs)
    pairs = [pair for part in rows for pair in zip(part.tokens, part.token_logprobs, strict=False)][start:]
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
        """`chunks` holds the number of tokens in each chunk.

        The first token comes from the prefill. Each pass then gives its accepted guesses and one more token, and the
        last may be cut short. A pass without a draft is not listed, so positions are given only if the chunks agree.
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
    choices: list[ChunkChoice] = []
    prompt_token_ids: list[_Id] | None = None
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
