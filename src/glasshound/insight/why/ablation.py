"""Leaves out each part of a step's context in turn, and measures the effect. The session is not changed.

A local model scores the recorded tokens. Any other is resampled, to count how often it repeats its output.
"""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, fields, replace
from itertools import takewhile
from math import log
from pathlib import Path

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Progress, Usage
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import Sampling
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings, inheritable_settings, load_settings
from glasshound.engine.model_call import build_request, retry_delay
from glasshound.extensions.extensions import Extensions
from glasshound.insight.step_state import require_known_model, state_before, step_tokens
from glasshound.insight.why.results import Counts, Estimate, Finding, Output, ScoredToken, Spent, WhyReport, fell_most
from glasshound.insight.why.sources import instruction_parts, limit_parts, message_parts, without
from glasshound.journal.conversation import Conversation, estimate_tokens
from glasshound.journal.masking import masked_fields
from glasshound.journal.queries import events_of
from glasshound.journal.store import Journal
from glasshound.journal.usage import UsageTotals
from glasshound.models.base import (
    BadRequestError,
    CannotScore,
    ContextOverflowError,
    Model,
    ModelRequest,
    RetryableError,
)
from glasshound.models.catalog import Catalog
from glasshound.models.hosted.model import HostedModel
from glasshound.models.local.model import LocalModel

SOURCES, MAX_SOURCES = 12, 100
SAMPLES, MAX_SAMPLES = 5, 20
DRIFT = 0.1  # nats a token, on average; rounding stays well below this
CONCURRENCY = 4
SHARED_WORDS = 0.6  # the overlap at which two replies are alike
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese have no spaces to go by
Confirm = Callable[[WhyReport], Awaitable[bool]]  # asks whether to pay the report's `estimate`


@dataclass(frozen=True)
class WhyRequest:
    session: str
    step: int
    sources: int | None = None
    samples: int | None = None
    settings: Mapping[str, object] = field(default_factory=dict)  # overrides


@dataclass
class _RecordedStep:
    start: events.RunStart
    conversation: Conversation  # as the request held it
    tokens: Sequence[events.Token]  # if local
    parsed: events.Parsed
    end: events.ModelEnd | None = None
    sampling: Sampling | None = None
    altered_by: str | None = None  # a plugin that changed the messages


class Ablation:
    """`run` fills in `why` as it goes, so that partial results survive a stop or an error."""

    def __init__(self, journal: Journal, query: WhyRequest, extensions: Extensions | None = None) -> None:
        most = SOURCES if query.sources is None else query.sources
        self._samples = SAMPLES if query.samples is None else query.samples
        if not 2 <= most <= MAX_SOURCES:
            raise GlasshoundError("why.bad_sources", most=MAX_SOURCES)
        if not 1 <= self._samples <= MAX_SAMPLES:
            raise GlasshoundError("why.bad_samples", most=MAX_SAMPLES)
        session = journal.find(query.session).session
        self._past = past = _read_step(journal, session, query.step)
        require_known_model(journal, past.start, query.settings.get("model"))
        folder = Path(past.start.folder) if Path(past.start.folder).is_dir() else Path.cwd()
        extensions = extensions or Extensions.without_session(folder)
        self._settings = _settings_of(past, folder, extensions, query.settings)
        self._secrets, catalog = Secrets(), Catalog(extensions.hooks)
        self._secrets.add(catalog.keys())
        self._model = catalog.open(past.start.model, self._settings, self._secrets)

        conversation, called = past.conversation, {call.name for call in past.parsed.calls}
        request = build_request(conversation, self._model, self._settings, journal)
        self._request = replace(request, sampling=past.sampling or request.sampling)
        instructions = list(instruction_parts(request, called))
        messages = list(message_parts(journal, session, conversation, request))
        # Last part first, so that each request shares a cached prefix with the one before.
        self._parts = limit_parts(most, instructions, messages)[::-1]
        self.why = WhyReport(
            session=session,
            step=query.step,
            model=past.start.model,
            wrote=Output(past.parsed.reply, past.parsed.calls),
            sources=len(self._parts),
            method="scoring",
            notes=[LocalizedMessage("why.altered", {"plugin": past.altered_by})] if past.altered_by else [],
        )

    async def run(self, confirm: Confirm, notify: Callable[[Progress], None]) -> None:
        try:
            if isinstance(self._model, LocalModel) and self._past.tokens:
                try:
                    return await self._score(self._model, notify)
                except CannotScore as cause:
                    self.why.notes.append(LocalizedMessage(cause.code, cause.data))
                    self.why.findings, self.why.tokens = [], []
            self.why.method, self.why.estimate = "resampling", await self._estimate()
            if await confirm(self.why):
                await self._resample(notify)
        finally:
            await self._model.close()

    async def _score(self, model: LocalModel, notify: Callable[[Progress], None]) -> None:
        why, recorded = self.why, self._past.tokens
        ids, done = [token.id for token in recorded], 0

        def on_event(event: events.Event) -> None:
            if isinstance(event, Progress) and event.stage == "prefill":
                share = 100 * event.done // (event.total or 1)
                event = Progress("compare", 100 * done + share, 100 * (why.sources + 1))
            if isinstance(event, Progress):
                notify(event)

        whole = (await model.score(self._request, ids, on_event)).log_probabilities
        why.tokens = [ScoredToken(token.id, token.text, figure) for token, figure in zip(recorded, whole, strict=True)]
        gaps = [abs(log(then.probability) - now) for then, now in zip(recorded, whole, strict=True) if then.probability]
        if sum(gaps) > DRIFT * len(gaps):
            why.notes.append(LocalizedMessage("why.drift"))
        for done, part in enumerate(self._parts, 1):
            notify(Progress("compare", done, why.sources + 1))
            try:
                scored = await model.score(without(self._request, part), ids, on_event)
            except ContextOverflowError as error:  # the placeholder can be longer than what it replaces
                why.add(Finding(part.source, refused=LocalizedMessage(error.code, error.data)))
            else:
                falls = tuple(one - other for one, other in zip(whole, scored.log_probabilities, strict=True))
                why.add(Finding(part.source, sum(falls), falls, fell_most(why.tokens, falls), scored.cached))

    async def _estimate(self) -> Estimate:
        past, requests = self._past, (self.why.sources + 1) * self._samples
        guessed = Usage(past.conversation.tokens, estimate_tokens(past.parsed.thinking + repr(self.why.wrote)))
        usage = (past.end and past.end.usage) or guessed
        uncached = Usage(usage.input_tokens, usage.output_tokens)
        each = await self._model.cost_of(uncached) if isinstance(self._model, HostedModel) else None
        if each is None and past.end:
            each = past.end.cost  # some providers report only a request's cost, not rates
        cost = each and requests * each
        return Estimate(requests, requests * usage.input_tokens, requests * usage.output_tokens, cost)

    async def _resample(self, notify: Callable[[Progress], None]) -> None:
        why, total = self.why, (self.why.sources + 1) * self._samples

        def on_sample() -> None:
            usage = resampler.usage
            why.spent = Spent(usage.requests, None if usage.unpriced else usage.cost)
            notify(Progress("compare", usage.requests, total))

        resampler = _Resampler(self._model, self._secrets, self._settings.max_retries, on_sample)
        notify(Progress("compare", 0, total))
        why.baseline = await resampler.counts(self._request, self._samples, why.wrote)
        for part in self._parts:
            try:
                counts = await resampler.counts(without(self._request, part), self._samples, why.wrote)
            except (BadRequestError, ContextOverflowError) as error:
                why.add(Finding(part.source, refused=LocalizedMessage(error.code, error.data)))
            else:
                why.add(Finding(part.source, counts=counts))
        if not why.baseline.alike:
            why.notes.append(LocalizedMessage("why.no_baseline"))


def _settings_of(past: _RecordedStep, folder: Path, extensions: Extensions, given: Mapping[str, object]) -> Settings:
    settings, _ = load_settings(folder)
    agent = extensions.agents().get(past.start.agent)
    for chosen in (agent.model_settings if agent else {}, inheritable_settings(past.start.settings), given):
        for key, value in chosen.items():
            settings = settings.changed(key, value)
    return settings


def _read_step(journal: Journal, session: str, step: int) -> _RecordedStep:
    state = state_before(journal, session, step)
    if state.start.harness != "native":
        raise GlasshoundError("why.other_harness", step=step, harness=state.start.harness)
    tokens = step_tokens(journal, session, state)
    past = _RecordedStep(state.start, state.conversation, tokens, events.Parsed("", "", ()))
    answered = False
    later = journal.stored_events(session, state.seq + 1, skip=(*events.STREAMED, events.Request, events.Context))
    for event in takewhile(lambda event: not isinstance(event, events.StepStart | events.RunEnd), later):
        match event:
            case events.Parsed():
                past.parsed, answered = event, True
            case events.ModelEnd() if not answered:
                past.end = event
            case events.Compaction() if not answered:  # the first attempt did not fit
                past.conversation.apply(event)
            case events.MediaDropped():  # recorded only once the request has worked without the file
                past.conversation.apply(event)
            case events.PluginAction(action="changed_messages"):
                past.altered_by = event.plugin
    if not (tokens or past.parsed.calls or past.parsed.reply.strip()):
        raise GlasshoundError("why.no_output", step=step)
    if tokens:  # use the recorded sampling: the settings may have changed, and thinking shapes the prompt
        found = events_of(journal, session, events.ModelInfo, after=state.start.seq)
        if infos := [info for info in found if info.step and info.step <= step]:
            past.sampling = Sampling(**{part.name: infos[-1].decoding.get(part.name) for part in fields(Sampling)})
    return past


@dataclass
class _Resampler:
    """Samples a request repeatedly. No tool runs, and nothing is recorded."""

    model: Model
    secrets: Secrets
    retries: int
    on_sample: Callable[[], None]
    usage: UsageTotals = field(default_factory=UsageTotals)

    async def counts(self, request: ModelRequest, samples: int, wrote: Output) -> Counts:
        drawn = [await self._sample(request, 0)]  # alone, so that the others find it in the provider's cache
        for start in range(1, samples, CONCURRENCY):
            tasks = [asyncio.create_task(self._sample(request, n)) for n in range(start, samples)[:CONCURRENCY]]
            try:
                drawn += await asyncio.gather(*tasks)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
        return count_matches(wrote, drawn)

    async def _sample(self, request: ModelRequest, number: int) -> Output:
        if (seed := request.sampling.seed) is not None:  # or all samples would be identical
            request = replace(request, sampling=replace(request.sampling, seed=seed + number))
        for attempt in range(1, self.retries + 1):
            try:
                return await self._attempt(request)
            except RetryableError as error:
                await asyncio.sleep(retry_delay(error, attempt))
        return await self._attempt(request)

    async def _attempt(self, request: ModelRequest) -> Output:
        output = Output("", ())
        async with aclosing(self.model.stream(request)) as stream:
            async for event in stream:
                if isinstance(event, events.ModelEnd):
                    self.usage.add(event)
                elif isinstance(event, events.Parsed):
                    output = Output(event.reply, event.calls)
        self.on_sample()
        return masked_fields(output, lambda text, _: self.secrets.mask(text))  # like the recorded output


def count_matches(wrote: Output, drawn: Sequence[Output]) -> Counts:
    others = [sample for sample in drawn if _key(sample) != _key(wrote)]
    same, votes = len(drawn) - len(others), Counter(map(_key, others))
    instead = max(others, key=lambda sample: votes[_key(sample)], default=None)
    return Counts(len(drawn), same, same + sum(_alike(wrote, sample) for sample in others), instead)


def _key(output: Output) -> str | tuple[str, ...]:
    """Text beside a call is ignored."""
    calls = (json.dumps([call.name, call.arguments, call.unreadable], sort_keys=True) for call in output.calls)
    return tuple(sorted(calls)) or " ".join(output.reply.casefold().split()).rstrip(".。")


def _alike(one: Output, other: Output) -> bool:
    if one.calls or other.calls:
        return {call.name for call in one.calls} == {call.name for call in other.calls}
    ours, theirs = (Counter(_WORD.findall(output.reply.casefold())) for output in (one, other))
    return 2 * (ours & theirs).total() >= SHARED_WORDS * (ours.total() + theirs.total()) > 0
