"""What is known of a hosted model: from its entry, its server's list of models, or the price list."""

from msgspec import Struct
from msgspec.structs import astuple

from glasshound.models.config import ModelConfig, Price

DEFAULT_WINDOW = 128_000


class ModelFacts(Struct, frozen=True, omit_defaults=True):
    """None means that the source does not say."""

    window: int | None = None
    max_output: int | None = None  # the most tokens that one response may be asked for
    vision: bool | None = None
    reasoning: bool | None = None
    price: Price | None = None
    price_tier: int | None = None  # a request with more input tokens than this is billed at a higher rate

    @classmethod
    def of_entry(cls, entry: ModelConfig) -> "ModelFacts":
        return cls(entry.context_length, entry.max_output_tokens, entry.vision, price=entry.price)

    def over(self, other: "ModelFacts") -> "ModelFacts":
        """These facts, with their gaps filled from the other's."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        return ModelFacts(*(theirs if ours is None else ours for ours, theirs in pairs))
