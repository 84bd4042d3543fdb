"""What a model's tokens cost: from its entry, the provider's own figure, or genai-prices."""

import asyncio
from typing import TYPE_CHECKING

from glasshound.core.events import Usage
from glasshound.models.config import Price
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.facts import known_facts, seller_of
from glasshound.models.providers import HOSTED

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_REPORT_COSTS = ("openrouter",)


class Prices:
    def __init__(self, endpoint: Endpoint) -> None:
        self._name, self._own, self._seller = endpoint.entry.name, endpoint.entry.price, seller_of(endpoint)
        self.fallback = known_facts(endpoint).price if self._seller else None
        # A custom server on this machine may be a gateway to a paid one, so it is free only if its entry says so.
        provider = HOSTED.get(endpoint.entry.type)  # a plugin's type has none
        is_own = bool(provider and provider.local) if endpoint.entry.local is None else endpoint.entry.local
        self.is_free = is_own and not (self._own or self._seller)

    @property
    def are_known(self) -> bool:
        return self._seller in _REPORT_COSTS or self.cost_sync(Usage(1000, 1000), None) is not None

    async def cost(self, usage: Usage | None, reported: float | None) -> float | None:
        if usage and self._seller:
            return await asyncio.to_thread(self.cost_sync, usage, reported)
        return self.cost_sync(usage, reported)

    def cost_sync(self, usage: Usage | None, reported: float | None) -> float | None:
        if usage and self._own:
            return _cost_at(self._own, usage)
        if self.is_free:
            return reported or 0.0
        if usage is None or reported is not None:
            return reported
        if (listed := self._look_up(usage)) and listed.total_price:  # a model may be listed with no price
            return float(listed.total_price)
        return _cost_at(self.fallback, usage) if self.fallback else None

    def listed_window(self) -> int | None:
        """The installed price list may be newer than the bundled table, but it is slow to import."""
        listed = self._look_up(Usage(1, 1))
        return listed.model.context_window if listed else None

    def _look_up(self, usage: Usage) -> "PriceCalculation | None":
        if not self._seller:
            return None
        import genai_prices

        counted = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens or 0,
            cache_write_tokens=usage.cache_write_tokens or 0,
        )
        try:
            return genai_prices.calc_price(counted, self._name, provider_id=self._seller)
        except (LookupError, ValueError):  # an unlisted model, or counts that do not add up
            return None


def _cost_at(price: Price, usage: Usage) -> float:
    cached = [(usage.cache_read_tokens or 0, price.cache_read), (usage.cache_write_tokens or 0, price.cache_write)]
    fresh = max(usage.input_tokens - sum(tokens for tokens, _ in cached), 0)
    parts = [*cached, (fresh, price.input), (usage.output_tokens, price.output)]
    return sum(tokens * (price.input if rate is None else rate) for tokens, rate in parts) / 1e6
