"""The result of `why`, as `--json` prints it."""

from itertools import groupby
from typing import Literal

from msgspec import Struct

from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import ToolCallRequest
from glasshound.insight.why.sources import Source

MIN_FALL = 0.05  # nats; below this a token's fall may be rounding


class Output(Struct, frozen=True):
    reply: str
    calls: tuple[ToolCallRequest, ...]


class ScoredToken(Struct, frozen=True):
    id: int
    text: str
    log_probability: float  # with nothing left out


class TokenRun(Struct, frozen=True):
    """Adjacent tokens whose log probability fell. `token` is the first, from 1, as `fork --token` counts."""

    token: int
    text: str
    fall: float


class Counts(Struct, frozen=True, omit_defaults=True):
    samples: int
    same: int
    alike: int  # includes `same`
    instead: Output | None = None  # the commonest of the others


class Finding(Struct, frozen=True, omit_defaults=True):
    """Falls come from scoring, and counts from resampling."""

    source: Source
    fall: float | None = None
    falls: tuple[float, ...] = ()  # one for each token
    fell_most: tuple[TokenRun, ...] = ()
    cached_tokens: int | None = None
    counts: Counts | None = None
    refused: LocalizedMessage | None = None  # the model would not take the request without this source


class Estimate(Struct, frozen=True):
    """The cost of resampling, if nothing is cached and each output is as long as the recorded one."""

    requests: int
    input_tokens: int
    output_tokens: int
    cost: float | None  # US dollars


class Spent(Struct, frozen=True):
    requests: int
    cost: float | None  # None unless every request had a price


class WhyReport(Struct, kw_only=True):
    session: str
    step: int
    model: str
    wrote: Output
    sources: int
    method: Literal["scoring", "resampling"]
    findings: list[Finding] = []  # largest effect first; fewer than `sources` if stopped
    tokens: list[ScoredToken] = []
    baseline: Counts | None = None
    estimate: Estimate | None = None
    spent: Spent | None = None
    notes: list[LocalizedMessage] = []

    def add(self, finding: Finding) -> None:
        self.findings.append(finding)
        self.findings.sort(key=_rank)


def _rank(finding: Finding) -> tuple[float, ...]:
    counts = finding.counts
    return bool(finding.refused), -(finding.fall or 0), *((counts.same, counts.alike) if counts else ())


def fell_most(tokens: list[ScoredToken], falls: tuple[float, ...], count: int = 3) -> tuple[TokenRun, ...]:
    pieces: list[TokenRun] = []
    for index, (token, fall) in enumerate(zip(tokens, falls, strict=True), 1):
        begun = [pieces.pop()] if pieces and not pieces[-1].text else []  # a character may span tokens
        pieces.append(_joined([*begun, TokenRun(index, token.text, fall)]))
    floor = max(max(falls) / 10, MIN_FALL)
    runs = [_joined(list(run)) for fell, run in groupby(pieces, lambda piece: piece.fall >= floor) if fell]
    return tuple(sorted(runs, key=lambda run: -run.fall)[:count])


def _joined(run: list[TokenRun]) -> TokenRun:
    return TokenRun(run[0].token, "".join(piece.text for piece in run), sum(piece.fall for piece in run))
