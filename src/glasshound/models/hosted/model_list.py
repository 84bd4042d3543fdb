"""Asks a server for its models, and reads what it says about each."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TypeVar

import httpx2
import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.core.secrets import Secrets
from glasshound.models.config import Price
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import ProviderError, classify_error, classify_network_error
from glasshound.models.hosted.facts import ModelFacts
from glasshound.models.hosted.limits import MAX_BYTES
from glasshound.models.hosted.protocol import as_object, as_objects
from glasshound.models.providers import HOSTED

T = TypeVar("T")
LIST_SECONDS = 10
# Where servers put each fact. The window that a server runs a model with comes before the one that it could have.
_WINDOW = (
    *("loaded_context_length", "max_model_len", "meta/n_ctx", "context_length", "context_window"),
    *("max_context_length", "max_input_tokens", "inputTokenLimit"),
)
_MAX_OUTPUT = ("top_provider/max_completion_tokens", "max_completion_tokens", "max_output_tokens", "outputTokenLimit")
_VISION = ("capabilities/image_input/supported", "capabilities/vision", "supports_image_in", "supports_image_input")
_REASONING = ("capabilities/thinking/supported", "capabilities/reasoning", "supports_reasoning", "thinking")
_PRICE_FIELDS = {
    "input": "prompt",
    "output": "completion",
    "cache_read": "input_cache_read",
    "cache_write": "input_cache_write",
}


async def list_models(endpoint: Endpoint, client: httpx2.AsyncClient, secrets: Secrets) -> dict[str, ModelFacts]:
    """Return the server's models by name. A failure raises the error that a turn would report."""
    listed = await fetch_json(endpoint, client, secrets, *_route(endpoint))
    items = listed if isinstance(listed, list) else _first(as_object(listed), ("data", "models"), list)
    if items is None and as_object(listed).get("object") != "list":  # an empty Ollama lists null
        raise GlasshoundError("models.not_an_api", url=endpoint.display_url)
    return {name: _facts(endpoint, item) for item in as_objects(items) for name in _names(endpoint, item)}


async def served_facts(endpoint: Endpoint, client: httpx2.AsyncClient, secrets: Secrets) -> ModelFacts:
    """Return what the server says of the endpoint's own model."""
    listed = {} if HOSTED[endpoint.entry.type].cloud else await list_models(endpoint, client, secrets)
    if endpoint.entry.type == "llama_server" and len(listed) == 1:  # it answers to any name
        return next(iter(listed.values()))
    return listed.get(endpoint.entry.name, ModelFacts())


async def fetch_json(
    endpoint: Endpoint,
    client: httpx2.AsyncClient,
    secrets: Secrets,
    path: str,
    query: str = "",
    *,
    method: str = "GET",
    sent: Json | None = None,
) -> object:
    """Request a path on the endpoint's host, with its credentials. A body that is not JSON gives None."""
    url = endpoint.url._replace(path=path, query="&".join(filter(None, [endpoint.url.query, query]))).geturl()
    headers = httpx2.Headers({"anthropic-version": "2023-06-01"} if endpoint.protocol == "anthropic" else {})
    headers.update(endpoint.credentials)
    headers.update(endpoint.headers)
    body = bytearray()
    timeout = client.timeout if sent else LIST_SECONDS  # it may have to load a model
    try:
        async with client.stream(method, url, headers=headers, json=sent, timeout=timeout) as response:
            async for piece in response.aiter_bytes():
                body += piece
                if len(body) > MAX_BYTES:
                    break
    except httpx2.RequestError as error:
        raise classify_network_error(error, endpoint.display_url, secrets, has_answered=False) from error
    text = body.decode("utf-8-sig", "replace")
    if not response.is_success:
        refusal = ProviderError(text, response.status_code, response.headers)
        raise classify_error(refusal, endpoint.display_url, secrets) from refusal
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    return None


def _route(endpoint: Endpoint) -> tuple[str, str]:
    """Each asks for the longest page that its API allows, which holds every model."""
    base = endpoint.url.path
    if endpoint.entry.type == "lmstudio":  # its OpenAI route gives only names
        return f"{base.removesuffix('/v1')}/api/v0/models", ""
    if endpoint.protocol == "anthropic":
        return f"{base}/v1/models", "limit=1000"
    if endpoint.protocol == "gemini":
        return f"{base}/models", "pageSize=1000"
    return f"{base.partition('/deployments/')[0]}/models", ""


def _names(endpoint: Endpoint, item: Json) -> list[str]:
    """Return nothing for a model that cannot chat."""
    methods = _first(item, ["supportedGenerationMethods"], list)
    if (methods and "generateContent" not in methods) or item.get("type") in ("embeddings", "embedding"):
        return []
    name = _first(item, ("id", "name"), str) or ""
    names = [name.removeprefix("models/") if endpoint.protocol == "gemini" else name]
    names += _first(item, ["aliases"], list) or []
    return [name for name in names if isinstance(name, str) and name and name.isprintable()]


def _facts(endpoint: Endpoint, item: Json) -> ModelFacts:
    vision, reasoning = _first(item, _VISION, bool), _first(item, _REASONING, bool)
    if kinds := _first(item, ("architecture/input_modalities", "input_modalities"), list):
        vision = "image" in kinds
    if item.get("type") in ("llm", "vlm"):
        vision = item["type"] == "vlm"
    if parameters := _first(item, ["supported_parameters"], list):
        reasoning = "reasoning" in parameters
    # On other protocols, `max_tokens` may mean the window.
    outputs = ("max_tokens", *_MAX_OUTPUT) if endpoint.protocol == "anthropic" else _MAX_OUTPUT
    # LM Studio loads a model with a window of its own choice, which may be far below the model's.
    window = _count(item, _WINDOW[:1] if endpoint.entry.type == "lmstudio" else _WINDOW)
    price = _price(as_object(item.get("pricing"))) if endpoint.entry.type == "openrouter" else None
    return ModelFacts(window, _count(item, outputs), vision, reasoning, price)


def _price(per_token: Json) -> Price | None:
    """A router lists -1 for a price that depends on the model it picks."""
    with suppress(ValueError, TypeError, msgspec.ValidationError):
        rates = {ours: float(per_token[theirs]) * 1e6 for ours, theirs in _PRICE_FIELDS.items() if theirs in per_token}
        return msgspec.convert(rates, Price)
    return None


def _count(item: Json, paths: Iterable[str]) -> int | None:
    counts = (_first(item, [path], int) for path in paths)
    return next((count for count in counts if count and 1 < count < 10**9), None)


def _first(item: Json, paths: Iterable[str], kind: type[T]) -> T | None:
    """Return the first value of this kind at one of these paths."""
    for path in paths:
        value: object = item
        for key in path.split("/"):
            value = as_object(value).get(key)
        if isinstance(value, kind):
            return value
    return None
