"""Compaction makes room in the context window. It hides whole exchanges, so a call never loses its result."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, assert_never

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Compaction, CompactionStart, Notice, Retry
from glasshound.core.i18n import translate
from glasshound.core.messages import Message, ModelMessage, PromptSection, Sampling, ToolMessage, UserMessage
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.settings import Settings
from glasshound.engine.carryover import restate, without_restated
from glasshound.engine.clearing import clear_old_results
from glasshound.engine.model_call import ModelOutput, generate
from glasshound.engine.open_models import OpenModels
from glasshound.engine.plugin_hooks import turn as turn_hooks
from glasshound.engine.turn import Turn
from glasshound.journal.conversation import Conversation, Exchange, clipped, estimate_message, estimate_tokens
from glasshound.journal.recorder import Recorder
from glasshound.models.base import BadRequestError, ContextOverflowError, Model, ModelRequest, PromptTruncated

MIN_RESULT_LENGTH = 200  # characters
MAX_RESTATED_TOKENS = 25_000
SUMMARY_ATTEMPTS = 3  # for each part of the history
_Cause = Literal["threshold", "window_full", "user"]
_Generate = Callable[[ModelRequest], Awaitable[ModelOutput]]
_SUMMARISER = PromptSection(
    "compaction",
    "You write the notes from which a coding agent will go on once this conversation is gone. Keep the user's goals "
    "and constraints, decisions, files read or changed, commands and what they showed, errors, and what is left to do. "
    "Keep names, paths and values exact. Write only the notes.",
)


class _Cut(NamedTuple):
    hidden: list[Exchange]
    result_limit: int | None  # characters to which the latest results are shortened
    summary_tokens: int
    restated_tokens: int  # for what outlives the summary


@dataclass(frozen=True)
class Compactor:
    recorder: Recorder
    settings: Settings
    model: Model
    models: OpenModels
    hooks: Hooks
    agent: str
    focus: str = ""  # what the user wants the summary to keep
    clear_results: Callable[[Sequence[Exchange], float], bool] = lambda old, usable: False

    @classmethod
    def for_turn(cls, turn: Turn) -> "Compactor":
        models, clear = turn.services.models, partial(clear_old_results, turn)
        return cls(turn.recorder, turn.settings, turn.model, models, turn.hooks, turn.agent.name, clear_results=clear)

    @property
    def _window(self) -> int:
        return self.models.window_of(self.model)

    async def compact_if_needed(self) -> bool:
        """Make room by clearing old results if that is enough, or else by compacting. Return whether it compacted."""
        async with turn_hooks.showing_history(self.hooks, self.agent, self.recorder):
            tier = self.models.profile_of(self.model, self.settings).price_tier
            window = min(self._window, tier or self._window)
            conversation, usable = self.recorder.conversation, self.settings.compaction_threshold * window
            if conversation.tokens <= usable:
                return False
            cut = _choose_cut(conversation, usable, self.settings.protected_token_count)
            if cut and self.clear_results(cut.hidden, usable):
                return False
            if cut and window == tier:
                self.recorder.publish(Notice("turn.price_tier", {"tokens": tier}))
            elif cut and self.models.window_is_assumed(self.model):
                self.recorder.publish(Notice("turn.window_assumed", {"window": window}))
            return await self._compact("threshold", window)

    async def compact_after_overflow(self, error: ContextOverflowError) -> None:
        conversation, window = self.recorder.conversation, error.window or self._window
        if error.window:  # even if this turn fails, the next is fitted to it
            self.models.observed_windows[self.model] = error.window
        if conversation.fixed_tokens * conversation.scale > 0.8 * window:
            raise GlasshoundError("turn.window_too_small", window=window) from error
        before = conversation.tokens
        window = min(window, before, self._window)  # it did not fit, whatever the estimate
        if isinstance(error, PromptTruncated) and self._cut_for("window_full", window):
            self.recorder.publish(Retry("turn.shortening", {}, attempt=1, seconds=0))  # front ends drop the answer
        await self._compact("window_full", window)
        if conversation.tokens >= before:
            raise error
        self.models.observed_windows[self.model] = error.window or before

    async def compact_now(self) -> bool:
        """A user who asks wants a smaller history, even when all of it is recent enough to be protected."""
        return await self._compact("user", self._window) or await self._compact("user", self._window, protect=False)

    def _cut_for(self, cause: _Cause, window: int, protect: bool = True) -> _Cut | None:
        conversation, settings = self.recorder.conversation, self.settings
        protected = settings.protected_token_count if protect else 0
        cut = _choose_cut(conversation, settings.compaction_threshold * window, protected)
        if cut is None and cause == "window_full":  # a long prompt may still fit once all else is gone
            cut = _choose_cut(conversation, window, protected)
        return cut

    async def _compact(self, cause: _Cause, window: int, protect: bool = True) -> bool:
        conversation, settings = self.recorder.conversation, self.settings
        if (cut := self._cut_for(cause, window, protect)) is None:
            return False
        await turn_hooks.compaction_starting(self.hooks, self.agent, settings.compaction_strategy, conversation)
        with self.recorder.between_steps():
            self.recorder.publish(CompactionStart(cause, conversation.tokens, self.focus))
            # A focus is a request for a summary.
            summarise = self.focus or settings.compaction_strategy == "summarization"
            summary = await self._summary(cut, window) if summarise else ""
            text = translate("turn.summary" if summary else "turn.truncated", settings.lang, summary=summary)
            hidden, gone = tuple(exchange.seq for exchange in cut.hidden), set(cut.hidden)
            kept = [exchange for exchange in conversation.exchanges if exchange not in gone]
            text += restate(cut.hidden, kept, cut.restated_tokens, settings.lang)
            freed = sum(exchange.tokens for exchange in cut.hidden) - estimate_tokens(text)
            after = None if cut.result_limit else round(conversation.tokens - conversation.scale * freed)
            strategy: Literal["summarization", "truncation"] = "summarization" if summary else "truncation"
            self.recorder.publish(Compaction(strategy, hidden, text, cut.result_limit, after))
        return True

    async def _summary(self, cut: _Cut, window: int) -> str:
        """Raise unless all that is to be hidden has been summarised, so that a failure loses no history."""
        name = self.settings.summarization_model
        model = self.models.open(name, self.settings) if name else self.model
        await model.prepare(self.recorder.publish)
        ask = partial(generate, self.recorder, model.stream, retries=self.settings.max_retries, aside=True)
        try:
            tokens = (model.window if name else window) / self.recorder.conversation.scale
            return await _summarise(cut, tokens, ask, self.focus)
        except (ContextOverflowError, BadRequestError) as error:
            self.recorder.publish(Notice(error.code, error.data))
            raise GlasshoundError("turn.no_summary") from error


def _choose_cut(conversation: Conversation, usable: float, protected: int) -> _Cut | None:
    """Choose what to hide so that a request takes clearly under `usable` tokens. None if nothing would help."""
    exchanges, prompt = conversation.exchanges, conversation.prompt
    room = usable / conversation.scale - conversation.fixed_tokens - (prompt.tokens if prompt else 0)
    if room <= 0:
        return None
    restated = min(MAX_RESTATED_TOKENS, int(0.25 * room))
    room -= len(restate(exchanges, (), restated, "en").encode()) // 4
    wanted = protected / conversation.scale
    # Protecting nearly the whole window would bring the next compaction at the next step.
    allowance = wanted if wanted <= 0.75 * room else 0.5 * room
    hidden = [exchange for exchange in exchanges if exchange is not prompt]
    limit = None
    if exchanges and exchanges[-1] is not prompt:
        # The model has yet to read the latest results, so they stay, shortened if they must be.
        limit = _result_limit(exchanges[-1], 0.75 * room)
        if limit != 0:
            allowance -= hidden.pop().tokens
    while hidden and hidden[-1].tokens <= allowance:
        allowance -= hidden.pop().tokens
    if not limit and all(map(_is_summary, hidden)):
        return None
    return _Cut(hidden, limit or None, summary_tokens=max(50, min(4000, int(0.15 * room))), restated_tokens=restated)


def _is_summary(exchange: Exchange) -> bool:
    return isinstance(first := exchange.messages[0], UserMessage) and first.source == "summary"


def _result_limit(exchange: Exchange, tokens: float) -> int | None:
    """Return the length of result at which the exchange fits: None if it already fits, and 0 if it never does."""
    if exchange.tokens <= tokens:
        return None
    results = [message.text for message in exchange.messages if isinstance(message, ToolMessage)]
    limit = max(map(len, results), default=0)
    while (limit := limit * 3 // 4) >= MIN_RESULT_LENGTH:
        shortened = sum(estimate_tokens(clipped(text, limit)) for text in results)
        if estimate_message(exchange.messages[0]) + shortened <= tokens:
            return limit
    return 0


async def _summarise(cut: _Cut, window: float, ask: _Generate, focus: str) -> str:
    """Summarise a long history a part at a time, since these requests must fit in the window too."""
    entries = [_transcript_entry(message) for exchange in cut.hidden for message in exchange.messages]
    length = min(cut.summary_tokens, int(window) // 6)
    notes, budget = "", int(window * 0.6)
    steer = [f"The user wants the notes to keep this above all: {clipped(focus, int(window) // 4)}"] if focus else []
    while entries:
        part = _entries_that_fit(entries, budget)
        earlier = [f"Notes so far:\n{notes}"] if notes else []
        text = "\n\n".join([*earlier, "<conversation>", *part, "</conversation>", *steer])
        try:
            notes = clipped(await _write_notes(text, length // 2, ask), length * 4)
        except ContextOverflowError:
            if (budget := min(budget, estimate_tokens(text)) // 2) < 100:
                raise
        else:
            del entries[: len(part)]
    return notes


async def _write_notes(text: str, words: int, ask: _Generate) -> str:
    """Each further attempt asks for less, as a model that decodes greedily would give the same answer again."""
    sampling = Sampling()
    for attempt in range(SUMMARY_ATTEMPTS):
        instruction = f"Write the notes now, in at most {words >> attempt} words."
        output = await ask(ModelRequest([_SUMMARISER], [UserMessage(f"{text}\n\n{instruction}")], (), sampling))
        parsed = output.parsed
        if output.finish != "length" and not parsed.calls and any(map(str.isalnum, parsed.reply)):
            return parsed.reply.strip()
        if parsed.thinking:  # it may have used up the output
            sampling = Sampling(thinking="off")
    raise GlasshoundError("turn.no_summary")


def _entries_that_fit(entries: Sequence[str], tokens: int) -> list[str]:
    part, longest = list[str](), tokens  # in characters, so that even the first entry fits
    for entry in entries:
        short = clipped(entry, longest)
        if (tokens := tokens - estimate_tokens(short)) < 0 and part:
            break
        part.append(short)
    return part


def _transcript_entry(message: Message) -> str:
    match message:
        case UserMessage(source="summary"):
            return f"Earlier notes: {without_restated(message.text)}"
        case UserMessage():
            return f"User: {message.text[message.preface :]}"
        case ModelMessage():
            calls = (f"{c.name}({clipped(msgspec.json.encode(c.arguments).decode(), 2000)})" for c in message.calls)
            return "\n".join([f"Agent: {message.reply}", *calls])
        case ToolMessage():
            return f"Result of {message.name}: {clipped(message.own_text, 4000)}"
        case _:
            assert_never(message)
