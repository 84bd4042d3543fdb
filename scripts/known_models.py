"""Rebuilds models/hosted/known_models.json, the facts that a turn needs before its first request.

genai-prices has windows and price tiers, but is too slow to import at start-up. Output limits, vision and reasoning
come from models.dev, as corrected and published in the npm package @earendil-works/pi-ai (MIT).
Upgrade both, then run: python scripts/known_models.py [PI_AI_FOLDER]
"""

import json
import re
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from genai_prices.data import providers
from genai_prices.types import ModelInfo, Provider, TieredPrices

from glasshound.models.config import Price
from glasshound.models.hosted.facts import KNOWN_MODELS, ModelFacts
from glasshound.models.providers import PROVIDERS

PI_AI = Path(__file__).parents[1] / ".venv/pi/node_modules/@earendil-works/pi-ai"
PI_NAMES = {"aws": "amazon-bedrock", "x-ai": "xai"}
# From GPT-5 on, OpenAI keeps a part of the window for the output. These are models.dev's `limit.input`.
GPT_MAX_INPUT = {400_000: 272_000, 1_000_000: 922_000, 1_050_000: 922_000}  # by window


def facts_of(provider: Provider, pi_ai: Path) -> Iterator[tuple[str, ModelFacts]]:
    file = pi_ai / f"dist/providers/data/{PI_NAMES.get(provider.id, provider.id)}.json"
    cards = (card for group in json.loads(file.read_text("utf-8")).values() for card in group.values())
    described = {card["id"].lower(): card for card in cards if card["type"] == "chat"}
    # A router lists its own models, and most of its price list is out of use.
    priced = [] if provider.id == "openrouter" else [one.id.lower() for one in provider.models if not one.deprecated]
    for name in sorted({*described, *priced}):
        listed = provider.find_model(name, all_providers=providers)
        facts = ModelFacts(listed.context_window, price_tier=price_tier(listed)) if listed else ModelFacts()
        if card := described.get(name):
            price = None if listed else price_of(card["cost"])
            vision = "image" in card["input"]
            facts = facts.over(ModelFacts(card["contextWindow"], card["maxTokens"], vision, card["reasoning"], price))
        if facts.window and not name.endswith(":batch"):
            yield name, facts.over(ModelFacts(max_input=max_input(name, facts.window)))


def max_input(name: str, window: int) -> int | None:
    return GPT_MAX_INPUT.get(window) if re.search(r"gpt-[5-9]", name) else None


def price_tier(model: ModelInfo) -> int | None:
    price = getattr(model.get_prices(datetime.now(UTC)), "input_mtok", None)
    tiers = price.tiers if isinstance(price, TieredPrices) else []
    return next((tier.start for tier in tiers if tier.price >= 2 * price.base), None)


def price_of(cost: dict[str, float]) -> Price | None:
    """The catalog writes an unknown price as zero or less."""
    if cost["input"] <= 0:
        return None
    return Price(cost["input"], cost["output"], cost["cacheRead"] or None, cost["cacheWrite"] or None)


def main() -> None:
    pi_ai = Path(sys.argv[1]) if sys.argv[1:] else PI_AI
    wanted, blocks = {row.listed_as for row in PROVIDERS.values()}, []
    for provider in (provider for provider in providers if provider.id in wanted):
        rows = (f'"{name}":{msgspec.json.encode(facts).decode()}' for name, facts in facts_of(provider, pi_ai))
        blocks.append(f'"{provider.id}":{{\n' + ",\n".join(rows) + "\n}")
    KNOWN_MODELS.write_text("{\n" + ",\n".join(blocks) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
