"""A model's token prices and context window, from its entry or from genai-prices."""

import asyncio
import re

from glasshound.core.events import Usage
from glasshound.models.config import Price
from glasshound.models.hosted.endpoint import Endpoint

# Another host may serve a model of the same name at any price.
_LISTED_HOSTS = {
    r"api\.openai\.com": "openai",
    r"api\.anthropic\.com": "anthropic",
    r"generativelanguage\.googleapis\.com": "google",
    r"api\.cerebras\.ai": "cerebras",
    r"openrouter\.ai": "openrouter",
    r".+\.(openai|cognitiveservices|services\.ai)\.azure\.com": "azure",
}


class Prices:
    def __init__(self, endpoint: Endpoint) -> None:
        self._entry = endpoint.entry
        host = endpoint.url.hostname or ""
        self._provider = next((name for pattern, name in _LISTED_HOSTS.items() if re.fullmatch(pattern, host)), None)

    async def cost(self, usage: Usage | None, reported: float | None) -> float | None:
        if usage and self._provider:
            return await asyncio.to_thread(self.cost_sync, usage, reported)
        return self.cost_sync(usage, reported)

    def cost_sync(self, usage: Usage | None, reported: float | None) -> float | None:
        if usage is None:
            return reported
        listed = self._look_up(usage) if self._provider else None
        if self._entry.price:
            return _cost_at(self._entry.price, usage)
        return listed if reported is None else reported

    def _look_up(self, usage: Usage) -> float | None:
        import genai_prices

        counted = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens or 0,
            cache_write_tokens=usage.cache_write_tokens or 0,
        )
        try:
            found = genai_prices.calc_price(counted, self._entry.name, provider_id=self._provider)
        except (LookupError, ValueError):  # an unlisted model, or counts that do not add up
            return None
        return float(found.total_price) or None  # a model may be listed with no price


def _cost_at(price: Price, usage: Usage) -> float:
    cached = [(usage.cache_read_tokens or 0, price.cache_read), (usage.cache_write_tokens or 0, price.cache_write)]
    fresh = max(usage.input_tokens - sum(tokens for tokens, _ in cached), 0)
    parts = [*cached, (fresh, price.input), (usage.output_tokens, price.output)]
    return sum(tokens * (price.input if rate is None else rate) for tokens, rate in parts) / 1e6
