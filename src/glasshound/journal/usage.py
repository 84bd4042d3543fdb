"""Totals of tokens and cost, as the models reported them."""

from dataclasses import dataclass

from glasshound.core.events import ModelEnd, SubAgentUsage


@dataclass
class UsageTotals:
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cost: float = 0.0  # of the requests with a known price
    unpriced: int = 0
    unmeasured: int = 0  # requests with no usage reported

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def add(self, end: ModelEnd | SubAgentUsage) -> None:
        self.requests += 1
        self.cost += end.cost or 0
        self.unpriced += end.cost is None
        self.unmeasured += end.usage is None
        if end.usage:
            self.input_tokens += end.usage.input_tokens
            self.output_tokens += end.usage.output_tokens
            self.cache_read_tokens += end.usage.cache_read_tokens or 0
