"""Totals of tokens and cost, as the models reported them."""

from collections import Counter
from dataclasses import dataclass, field

import msgspec

from glasshound.core.events import ModelEnd, SubAgentUsage, Usage


@dataclass
class UsageTotals:
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cost: float = 0.0  # of the requests with a known price
    unpriced: int = 0
    unmeasured: int = 0  # requests with no usage reported
    _counts: Counter[str] = field(default_factory=Counter, repr=False, compare=False)  # by each reported field of Usage

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def whole_usage(self) -> Usage | None:
        """The sum, if every request reported its usage."""
        return Usage(**self._counts) if self.requests and not self.unmeasured else None

    @property
    def whole_cost(self) -> float | None:
        return self.cost if self.requests and not self.unpriced else None

    def add(self, end: ModelEnd | SubAgentUsage) -> None:
        self.requests += 1
        self.cost += end.cost or 0
        self.unpriced += end.cost is None
        self.unmeasured += end.usage is None
        if end.usage:
            self.input_tokens += end.usage.input_tokens
            self.output_tokens += end.usage.output_tokens
            self.cache_read_tokens += end.usage.cache_read_tokens or 0
            self._counts.update(msgspec.to_builtins(end.usage))
