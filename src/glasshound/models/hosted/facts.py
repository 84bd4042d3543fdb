"""What is known of a hosted model: from its entry, its server's list of models, or the bundled table."""

import dataclasses
import re
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from glasshound.core.messages import Sampling
from glasshound.models.config import ModelConfig, Price
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.providers import HOSTED, PROVIDERS, maker_of

DEFAULT_WINDOW = 128_000
KNOWN_MODELS = Path(__file__).with_name("known_models.json")  # written by scripts/known_models.py


class ModelFacts(Struct, frozen=True, omit_defaults=True):
    """None means that the source does not say."""

    window: int | None = None
    max_output: int | None = None  # the most tokens that one response may be asked for
    vision: bool | None = None
    reasoning: bool | None = None
    price: Price | None = None  # for a model that genai-prices lacks
    price_tier: int | None = None  # a request with more input tokens than this costs at least twice the rate
    max_input: int | None = None  # if a request may not fill the window

    @classmethod
    def of_entry(cls, entry: ModelConfig) -> "ModelFacts":
        return cls(entry.context_length, entry.max_output_tokens, entry.vision, price=entry.price)

    def over(self, other: "ModelFacts") -> "ModelFacts":
        """These facts, with their gaps filled from the other's."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        return ModelFacts(*(theirs if ours is None else ours for ours, theirs in pairs))

    def fit(self, sampling: Sampling) -> Sampling:
        """Ask for no more output than the model can give, and for no thinking from one that cannot think."""
        limit = sampling.max_new_tokens and min(sampling.max_new_tokens, self.max_output or sampling.max_new_tokens)
        thinking = None if self.reasoning is False else sampling.thinking
        return dataclasses.replace(sampling, max_new_tokens=limit, thinking=thinking)


def seller_of(endpoint: Endpoint) -> str | None:
    """Return the id of the provider whose list prices apply. Another host may serve the same model at any price."""
    host = endpoint.url.hostname or ""
    for row in PROVIDERS.values():
        if host and row.listed_as and (host == urlsplit(row.url).hostname or re.fullmatch(row.other_hosts, host)):
            return row.listed_as
    return None


def known_facts(endpoint: Endpoint) -> ModelFacts:
    """Return what the bundled table says. Through a gateway a model keeps its limits, but not its price."""
    name, row = endpoint.entry.name, HOSTED[endpoint.entry.type]
    seller, maker = seller_of(endpoint), None if row.local else maker_of(name)
    for provider in filter(None, (seller, row.listed_as, maker and PROVIDERS[maker].listed_as)):
        if (facts := _look_up(provider, name)).window:
            return facts if provider == seller else replace(facts, price=None)
    return ModelFacts()


def assumed_facts(entry: ModelConfig) -> ModelFacts:
    """A model that is too new to be known is likelier to match its maker's current one than any old default."""
    if (maker := maker_of(entry.name)) and HOSTED[entry.type].listed_as:
        current = _look_up(PROVIDERS[maker].listed_as, PROVIDERS[maker].default_model)
        return ModelFacts(current.window, price_tier=current.price_tier, max_input=current.max_input)
    return ModelFacts()


def _look_up(provider: str, name: str) -> ModelFacts:
    models, name = _models_of(provider), name.lower()
    undated = re.sub(r"[-@](\d{8}|\d{4}-\d\d-\d\d)$", "", name)
    return models.get(name) or models.get(undated) or ModelFacts()


@cache
def _models_of(provider: str) -> dict[str, ModelFacts]:
    providers = msgspec.json.decode(KNOWN_MODELS.read_bytes(), type=dict[str, msgspec.Raw])
    return msgspec.json.decode(providers[provider], type=dict[str, ModelFacts])
