"""Which parts of its context made the model write a step? Each is left out in turn, and the session is only read."""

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
from glasshound.core.events import Event, ModelEnd, Parsed, Progress, Usage
from glasshound.core.i18n import LocalizedMessage
from glasshound.core.messages import ModelRequest, Sampling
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
from glasshound.models.base import BadRequestError, CannotScore, ContextOverflowError, Model, RetryableError
from glasshound.models.catalog import Catalog
from glasshound.models.hosted.model import HostedModel
from glasshound.models.local.model import LocalModel

# MERGED: What a step asked its model, and what the model wrote.


@dataclass
class _RecordedStep:
    session: str
    step: int
    start: events.RunStart
    conversation: Conversation  # as the request held it
    tokens: Sequence[events.Token]  # a local model's
    parsed: events.Parsed
    end: events.ModelEnd | None = None
    sampling: Sampling | None = None  # a local model records its own
    altered_by: str | None = None  # a plugin that changed the messages on their way


def _read_step(journal: Journal, session: str, step: int) -> _RecordedStep:
    moment = state_before(journal, session, step)
    if moment.start.harness != "native":
        raise GlasshoundError("why.other_harness", step=step, harness=moment.start.harness)
    tokens = step_tokens(journal, session, moment)
    asked = _RecordedStep(session, step, moment.start, moment.conversation, tokens, events.Parsed("", "", ()))
    answered = False
    later = journal.stored_events(session, moment.seq + 1, skip=(*events.STREAMED, events.Request, events.Context))
    for event in takewhile(lambda event: not isinstance(event, events.StepStart | events.RunEnd), later):
        match event:
            case events.Parsed():
                asked.parsed, answered = event, True
            case events.ModelEnd() if not answered:
                asked.end = event
            case events.Compaction() if not answered:  # the first attempt did not fit
                asked.conversation.apply(event)
            case events.MediaDropped():  # recorded only once the request has worked without the file
                asked.conversation.apply(event)
            case events.PluginAction(action="changed_messages"):
                asked.altered_by = event.plugin
    if not (tokens or asked.parsed.calls or asked.parsed.reply.strip()):
        raise GlasshoundError("why.no_output", step=step)
    if tokens:
        asked.sampling = _local_sampling(journal, session, step, moment.start)
    return asked


def _local_sampling(journal: Journal, session: str, step: int, start: events.RunStart) -> Sampling | None:
    """The settings may have changed since, and thinking shapes the prompt."""
    found = events_of(journal, session, events.ModelInfo, after=start.seq)
    infos = [info for info in found if info.step and info.step <= step]
    return Sampling(**{part.name: infos[-1].decoding.get(part.name) for part in fields(Sampling)}) if infos else None


# MERGED: Asking a model the same thing several times, and counting how often it writes what it once wrote.


CONCURRENCY = 4
SHARED_WORDS = 0.6  # of two replies that are alike
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese have no spaces to go by


@dataclass
class _Resampler:
    """No call that comes back is run, and nothing is recorded."""

    model: Model
    secrets: Secrets
    retries: int
    on_sample: Callable[[], None]
    spend: UsageTotals = field(default_factory=UsageTotals)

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
        if (seed := request.sampling.seed) is not None:  # or every sample would be one and the same
            request = replace(request, sampling=replace(request.sampling, seed=seed + number))
        for attempt in range(1, self.retries + 1):
            try:
                return await self._attempt(request)
            except RetryableError as fault:
                await asyncio.sleep(retry_delay(fault, attempt))
        return await self._attempt(request)

    async def _attempt(self, request: ModelRequest) -> Output:
        written = Output("", ())
        async with aclosing(self.model.stream(request)) as events:
            async for event in events:
                if isinstance(event, ModelEnd):
                    self.spend.add(event)
                elif isinstance(event, Parsed):
                    written = Output(event.reply, event.calls)
        self.on_sample()
        return masked_fields(written, lambda text, _: self.secrets.mask(text))  # as the journal's is


def count_matches(wrote: Output, drawn: Sequence[Output]) -> Counts:
    others = [sample for sample in drawn if _gist(sample) != _gist(wrote)]
    same, votes = len(drawn) - len(others), Counter(map(_gist, others))
    instead = max(others, key=lambda sample: votes[_gist(sample)], default=None)
    return Counts(len(drawn), same, same + sum(_alike(wrote, sample) for sample in others), instead)


def _gist(written: Output) -> str | tuple[str, ...]:
    """Two outputs are the same if this is. Words beside a call play no part."""
    calls = (json.dumps([call.name, call.arguments, call.unreadable], sort_keys=True) for call in written.calls)
    return tuple(sorted(calls)) or " ".join(written.reply.casefold().split()).rstrip(".。")


def _alike(one: Output, other: Output) -> bool:
    if one.calls or other.calls:
        return {call.name for call in one.calls} == {call.name for call in other.calls}
    ours, theirs = (Counter(_WORD.findall(written.reply.casefold())) for written in (one, other))
    return 2 * (ours & theirs).total() >= SHARED_WORDS * (ours.total() + theirs.total()) > 0


SOURCES, MAX_SOURCES = 12, 100
SAMPLES, MAX_SAMPLES = 5, 20
DRIFT = 0.1  # nats a token, on average; rounding stays well below this
Agree = Callable[[WhyReport], Awaitable[bool]]  # to the cost that its `estimate` gives


@dataclass(frozen=True)
class WhyRequest:
    session: str
    step: int
    sources: int | None = None
    samples: int | None = None
    settings: Mapping[str, object] = field(default_factory=dict)  # over those that the step had


class Ablation:
    """`why` grows as `run` goes on, so that what was found outlives a stop or a fault."""

    def __init__(self, journal: Journal, question: WhyRequest, extensions: Extensions | None = None) -> None:
        most = SOURCES if question.sources is None else question.sources
        self._samples = SAMPLES if question.samples is None else question.samples
        if not 2 <= most <= MAX_SOURCES:
            raise GlasshoundError("why.bad_sources", most=MAX_SOURCES)
        if not 1 <= self._samples <= MAX_SAMPLES:
            raise GlasshoundError("why.bad_samples", most=MAX_SAMPLES)
        self._asked = asked = _read_step(journal, journal.find(question.session).session, question.step)
        require_known_model(journal, asked.start, question.settings.get("model"))
        folder = Path(asked.start.folder) if Path(asked.start.folder).is_dir() else Path.cwd()
        extensions = extensions or Extensions.without_session(folder)
        self._settings = _settings_of(asked, folder, extensions, question.settings)
        self._secrets, catalog = Secrets(), Catalog(extensions.hooks)
        self._secrets.add(catalog.keys())
        self._model = catalog.open(asked.start.model, self._settings, self._secrets)

        conversation, called = asked.conversation, {call.name for call in asked.parsed.calls}
        request = build_request(conversation, self._model, self._settings, journal)
        self._request = replace(request, sampling=asked.sampling or request.sampling)
        instructions = list(instruction_parts(request.system, request.tools, called))
        messages = list(message_parts(journal, asked.session, conversation, request))
        # From the last to the first, so that each request begins as the one before did, up to its own gap.
        self._parts = limit_parts(most, instructions, messages)[::-1]
        self.why = WhyReport(
            session=asked.session,
            step=asked.step,
            model=asked.start.model,
            wrote=Output(asked.parsed.reply, asked.parsed.calls),
            sources=len(self._parts),
            method="scoring",
            notes=[LocalizedMessage("why.altered", {"plugin": asked.altered_by})] if asked.altered_by else [],
        )

    async def run(self, agree: Agree, tell: Callable[[Progress], None]) -> None:
        try:
            if isinstance(self._model, LocalModel) and self._asked.tokens:
                try:
                    return await self._score(self._model, tell)
                except CannotScore as cause:
                    self.why.notes.append(LocalizedMessage(cause.code, cause.data))
                    self.why.findings, self.why.tokens = [], []
            self.why.method, self.why.estimate = "resampling", await self._estimate()
            if await agree(self.why):
                await self._resample(tell)
        finally:
            await self._model.close()

    async def _score(self, model: LocalModel, tell: Callable[[Progress], None]) -> None:
        why, recorded = self.why, self._asked.tokens
        ids, done = [token.id for token in recorded], 0

        def hear(event: Event) -> None:
            if isinstance(event, Progress) and event.stage == "prefill":
                share = 100 * event.done // (event.total or 1)
                event = Progress("compare", 100 * done + share, 100 * (why.sources + 1))
            if isinstance(event, Progress):
                tell(event)

        whole = (await model.score(self._request, ids, hear)).log_probabilities
        why.tokens = [ScoredToken(token.id, token.text, figure) for token, figure in zip(recorded, whole, strict=True)]
        gaps = [abs(log(then.probability) - now) for then, now in zip(recorded, whole, strict=True) if then.probability]
        if sum(gaps) > DRIFT * len(gaps):
            why.notes.append(LocalizedMessage("why.drift"))
        for done, part in enumerate(self._parts, 1):
            tell(Progress("compare", done, why.sources + 1))
            try:
                scored = await model.score(without(self._request, part), ids, hear)
            except ContextOverflowError as refusal:  # the mark of a gap can be longer than what stood there
                why.add(Finding(part.source, refused=LocalizedMessage(refusal.code, refusal.data)))
            else:
                falls = tuple(one - other for one, other in zip(whole, scored.log_probabilities, strict=True))
                why.add(Finding(part.source, sum(falls), falls, fell_most(why.tokens, falls), scored.cached))

    async def _estimate(self) -> Estimate:
        asked, requests = self._asked, (self.why.sources + 1) * self._samples
        guessed = Usage(asked.conversation.tokens, estimate_tokens(asked.parsed.thinking + repr(self.why.wrote)))
        usage = (asked.end and asked.end.usage) or guessed
        uncached = Usage(usage.input_tokens, usage.output_tokens)
        each = await self._model.cost_of(uncached) if isinstance(self._model, HostedModel) else None
        if each is None and asked.end:
            each = asked.end.cost  # some providers name no rate, and only say what a request cost
        return Estimate(
            requests, requests * usage.input_tokens, requests * usage.output_tokens, each and requests * each
        )

    async def _resample(self, tell: Callable[[Progress], None]) -> None:
        why, total = self.why, (self.why.sources + 1) * self._samples

        def on_sample() -> None:
            spend = resampler.spend
            why.spent = Spent(spend.requests, None if spend.unpriced else spend.cost)
            tell(Progress("compare", spend.requests, total))

        resampler = _Resampler(self._model, self._secrets, self._settings.max_retries, on_sample)
        tell(Progress("compare", 0, total))
        why.baseline = await resampler.counts(self._request, self._samples, why.wrote)
        for part in self._parts:
            try:
                counts = await resampler.counts(without(self._request, part), self._samples, why.wrote)
            except (BadRequestError, ContextOverflowError) as refusal:
                why.add(Finding(part.source, refused=LocalizedMessage(refusal.code, refusal.data)))
            else:
                why.add(Finding(part.source, counts=counts))
        if not why.baseline.alike:
            why.notes.append(LocalizedMessage("why.no_baseline"))


def _settings_of(asked: _RecordedStep, folder: Path, extensions: Extensions, given: Mapping[str, object]) -> Settings:
    settings, _ = load_settings(folder)
    agent = extensions.agents().get(asked.start.agent)
    for chosen in (agent.model_settings if agent else {}, inheritable_settings(asked.start.settings), given):
        for key, value in chosen.items():
            settings = settings.changed(key, value)
    return settings
