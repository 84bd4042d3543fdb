"""Making room in the window. Whole exchanges are hidden, so a call is never parted from its result."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import (
    Message,
    ModelMessage,
    ModelRequest,
    PromptSection,
    Sampling,
    ToolMessage,
    UserMessage,
)
from glasshound.journal.conversation import Conversation, Exchange, clipped, estimate_message, estimate_tokens
from glasshound.models.base import ContextOverflowError

if TYPE_CHECKING:
    from glasshound.engine.model_call import ModelOutput

SHORTEST_RESULT = 200
ATTEMPTS = 3  # at each part of a summary
Ask = Callable[[ModelRequest], Awaitable["ModelOutput"]]
_SUMMARISER = PromptSection(
    "compaction",
    "You write the notes from which a coding agent will go on once this conversation is gone. Keep the user's goals "
    "and constraints, decisions, files read or changed, commands and what they showed, errors, and what is left to do. "
    "Keep names, paths and values exact. Write only the notes.",
)


@dataclass(frozen=True)
class Cut:
    hidden: list[Exchange]
    result_characters: int | None
    summary_tokens: int


def choose_cut(conversation: Conversation, usable: float, protected: int) -> Cut | None:
    """What must go so that a request takes clearly less than `usable` tokens. None if nothing would help."""
    exchanges = conversation.exchanges
    prompt = next((e for e in exchanges if conversation.running and e.seq == conversation.running.seq), None)
    room = usable / conversation.scale - conversation.fixed_tokens - (prompt.tokens if prompt else 0)
    if room <= 0:
        return None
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
    if not limit and all(_is_summary(exchange) for exchange in hidden):
        return None
    return Cut(hidden, limit or None, summary_tokens=max(50, min(4000, int(0.15 * room))))


def _is_summary(exchange: Exchange) -> bool:
    return isinstance(first := exchange.messages[0], UserMessage) and first.source == "summary"


def _result_limit(exchange: Exchange, tokens: float) -> int | None:
    """The length of result at which the exchange fits: None if it fits as it is, and 0 if it never does."""
    if exchange.tokens <= tokens:
        return None
    results = [message.text for message in exchange.messages if isinstance(message, ToolMessage)]
    limit = max(map(len, results), default=0)
    while (limit := limit * 3 // 4) >= SHORTEST_RESULT:
        if (
            estimate_message(exchange.messages[0]) + sum(estimate_tokens(clipped(text, limit)) for text in results)
            <= tokens
        ):
            return limit
    return 0


async def summarise(cut: Cut, window: float, ask: Ask) -> str:
    """The requests must fit too, so a long history is folded in a part at a time."""
    entries = [_entry(message) for exchange in cut.hidden for message in exchange.messages]
    length = min(cut.summary_tokens, int(window) // 6)
    notes, budget = "", int(window * 0.6)
    while entries:
        part = _leading(entries, budget)
        earlier = [f"Notes so far:\n{notes}"] if notes else []
        text = "\n\n".join([*earlier, "<conversation>", *part, "</conversation>"])
        try:
            notes = clipped(await _notes_on(text, length // 2, ask), length * 4)
        except ContextOverflowError:
            if (budget := min(budget, estimate_tokens(text)) // 2) < 100:
                raise
        else:
            del entries[: len(part)]
    return notes


async def _notes_on(text: str, words: int, ask: Ask) -> str:
    """Each further attempt asks for less, as a model that decodes greedily would give the same answer again."""
    sampling = Sampling()
    for attempt in range(ATTEMPTS):
        order = f"Write the notes now, in at most {words >> attempt} words."
        output = await ask(ModelRequest([_SUMMARISER], [UserMessage(f"{text}\n\n{order}")], (), sampling))
        parsed = output.parsed
        if output.finish != "length" and not parsed.calls and any(map(str.isalnum, parsed.reply)):
            return parsed.reply.strip()
        if parsed.thinking:  # it may have used up the output
            sampling = Sampling(thinking="off")
    raise GlasshoundError("turn.no_summary")


def _leading(entries: Sequence[str], tokens: int) -> list[str]:
    part, longest = list[str](), tokens  # in characters, so that even the first entry fits
    for entry in entries:
        short = clipped(entry, longest)
        if (tokens := tokens - estimate_tokens(short)) < 0 and part:
            break
        part.append(short)
    return part


def _entry(message: Message) -> str:
    match message:
        case UserMessage(source="summary"):
            return f"Earlier notes: {message.text}"
        case UserMessage():
            return f"User: {message.text}"
        case ModelMessage():
            calls = (f"{c.name}({clipped(msgspec.json.encode(c.arguments).decode(), 2000)})" for c in message.calls)
            return "\n".join([f"Agent: {message.reply}", *calls])
        case ToolMessage():
            return f"Result of {message.name}: {clipped(message.text, 4000)}"
