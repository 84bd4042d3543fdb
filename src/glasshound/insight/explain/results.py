"""The result of `explain`, as `--json` prints it. An unreported figure is None, and is not printed."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec import Struct, field
from msgspec.structs import replace

from glasshound.core.events import ModelEnd, Outcome, SubAgentUsage
from glasshound.core.messages import Json
from glasshound.insight.explain.cache_misses import CacheBreak

N = TypeVar("N", int, float)


class Bill(Struct, frozen=True, omit_defaults=True):
    """Tokens are summed over the requests that reported them. `cost` is known only if every request had a price."""

    requests: int = 0
    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    known_cost: float | None = None
    unpriced: int = 0
    unmeasured: int = 0

    @staticmethod
    def of(end: ModelEnd | SubAgentUsage) -> "Bill":
        bill = Bill(requests=1, cost=end.cost, known_cost=end.cost, unpriced=int(end.cost is None))
        if not (usage := end.usage):
            return replace(bill, unmeasured=1)
        cached = usage.cache_read_tokens
        return replace(bill, input_tokens=usage.input_tokens, cached_tokens=cached, output_tokens=usage.output_tokens)

    def __add__(self, other: "Bill") -> "Bill":
        sums: Json = {name: known_sum((getattr(self, name), getattr(other, name))) for name in self.__struct_fields__}
        sums["cost"] = None if sums["unpriced"] else sums["known_cost"]
        return Bill(**sums)


def known_sum(figures: Iterable[N | None]) -> N | None:
    known = [figure for figure in figures if figure is not None]
    return sum(known) if known else None


class CallStats(Struct, omit_defaults=True):
    step: int
    call_id: str
    name: str
    arguments: Json
    outcome: Outcome | None = None
    seconds: float | None = None
    tokens: int = 0
    estimated: bool = False
    sent: int = 0  # the number of later steps that held the result
    repeats: int | None = None  # the step that first made this call and got this result
    called: str | None = None  # the name that the model wrote, if the call was translated


class Step(Struct, omit_defaults=True):
    step: int
    turn: int | None
    session: str  # an ancestor, for a step that a fork inherited
    model: str
    sources: dict[str, int]
    estimated: bool
    cache_break: CacheBreak | None
    calls: list[CallStats]
    own: Bill = Bill()
    sub_agents: Bill = Bill()
    total: Bill = Bill()
    seconds: float | None = None
    rewound: bool = False  # its turn is out of the conversation, though it was paid for
    stuck: bool = False  # the turn was ended after it, for making no progress


class Repeat(Struct):
    name: str
    arguments: Json
    steps: list[int]  # the first is the original
    tokens: int = 0  # of the results after the first; an estimate


class UnusedTool(Struct):
    name: str
    steps: int  # that offered it
    tokens: int  # over all of them


class Waste(Struct):
    repeated_calls: list[Repeat] = []
    unused_tools: list[UnusedTool] = []
    largest_results: list[CallStats] = []


class Explanation(Struct):
    session: str
    steps: list[Step] = []
    sources: dict[str, int] = {}  # summed over the steps, largest first
    estimated: bool = False
    own: Bill = Bill()
    sub_agents: Bill = Bill()
    summaries: Bill = Bill()
    total: Bill = Bill()
    inherited: Bill = Bill()  # the part of the total that a fork's ancestors spent
    waste: Waste = field(default_factory=Waste)

    @property
    def breaks(self) -> list[Step]:
        return [step for step in self.steps if step.cache_break]
