"""No request is sent to a listed host: its prices are looked up for a usage given here."""

import asyncio

import pytest

from glasshound.core.events import Usage
from glasshound.models.config import ModelConfig
from glasshound.models.hosted.endpoint import endpoint_of
from glasshound.models.hosted.prices import Prices
from glasshound.models.providers import PROVIDERS
from support.asking import Talk
from support.providers import Anthropic, Said, stream


def prices_of(kind, name):
    return Prices(endpoint_of(ModelConfig(kind, name, api_key="unused"), "here"))


def test_an_entry_sets_its_own_price(mock, hold):
    talk = hold(Talk(m=mock.entry(price={"input": 2, "output": 10, "cache_read": 0.5})))
    talk.step()
    assert talk.end.cost == pytest.approx((40 * 2 + 60 * 0.5 + 30 * 10) / 1e6)


@pytest.mark.parametrize("mock", [Anthropic], indirect=True)
def test_tokens_written_to_the_cache_count_as_input_at_their_own_price(mock, hold):
    start, *rest = mock.events(Said("Hi."), 1)
    start["message"]["usage"]["cache_creation_input_tokens"] = 500
    mock.script = [stream(start, *rest)]
    talk = hold(Talk(m=mock.entry(price={"input": 2, "output": 10, "cache_read": 0.5, "cache_write": 3})))
    talk.step()
    assert talk.end.usage == Usage(600, 30, 60, 500, 10)
    assert talk.end.cost == pytest.approx((40 * 2 + 60 * 0.5 + 500 * 3 + 30 * 10) / 1e6)


def test_a_listed_model_has_a_price():
    prices = prices_of("anthropic", "claude-haiku-4-5")
    cost = asyncio.run(prices.cost(Usage(1000, 100, cache_read_tokens=600, cache_write_tokens=200), None))
    assert cost == pytest.approx((200 * 1 + 600 * 0.1 + 200 * 1.25 + 100 * 5) / 1e6)


@pytest.mark.parametrize("kind", ["ollama", "llama_server", "lmstudio"])
def test_the_users_own_server_costs_nothing_whatever_the_model_is_called(kind):
    assert asyncio.run(prices_of(kind, "gpt-6-luna").cost(Usage(1000, 100), None)) == 0


def test_an_unknown_price_is_not_zero():
    prices = prices_of("openai", "no-such-model")
    assert asyncio.run(prices.cost(Usage(1000, 100), None)) is None


@pytest.mark.parametrize("kind", [kind for kind, row in PROVIDERS.items() if row.default_model] + ["zai_api"])
def test_each_provider_has_prices(kind):
    assert prices_of(kind, PROVIDERS[kind].default_model or "glm-5.3").cost_sync(Usage(1000, 100), None) > 0


def test_the_bundled_table_prices_a_model_that_the_price_list_lacks():
    assert prices_of("zai_api", "glm-5-turbo").are_known


def test_a_gateway_is_not_assumed_to_charge_list_prices(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1")
    assert not prices_of("anthropic", "claude-haiku-4-5").are_known
