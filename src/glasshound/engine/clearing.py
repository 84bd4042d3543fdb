"""Clears old, bulky results that can be had again. That puts off a summary, which loses more and costs a request.

Any change to the history breaks the provider's cache from there on, so results are cleared only when the window is
full, all at once, and only if that makes room for a good while.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from glasshound.core.events import ResultsCleared
from glasshound.core.messages import ToolMessage
from glasshound.engine.turn import Turn
from glasshound.journal.conversation import IMAGE_TOKENS, Exchange, estimate_tokens
from glasshound.tools.files.access import digest

MIN_TOKENS = 300  # of a result that is worth clearing
MIN_ROOM_TOKENS, MIN_ROOM_SHARE = 10_000, 0.25  # that must be free afterwards; the share is of the usable window
END_CHARACTERS = 300  # kept from each end of a command's output
_LONG = 4 * END_CHARACTERS  # longer than what a clearing leaves
_REPEATABLE, _SAVED = ("read", "network"), ("command", "code", "unknown")  # effects


def clear_old_results(turn: Turn, old: Sequence[Exchange], usable: float) -> bool:
    """Clear the results in these exchanges if that frees enough of the `usable` tokens. Return whether it did."""
    conversation = turn.recorder.conversation
    bulky = list(_bulky_results(turn, old))
    notes = {result.call_id: _note(turn, result, file) for result, file in bulky}
    freed = round(conversation.scale * sum(_size(one) - estimate_tokens(notes[one.call_id]) for one, _ in bulky))
    if usable - (conversation.tokens - freed) < max(MIN_ROOM_TOKENS, MIN_ROOM_SHARE * usable):
        return False
    try:
        for result, file in bulky:
            if file:
                turn.tool_context.ensure_spill()
                file.write_text(result.own_text, encoding="utf-8")
    except OSError:  # a summary needs no disk
        return False
    with turn.recorder.between_steps():
        turn.recorder.publish(ResultsCleared(notes, freed))
    return True


def _bulky_results(turn: Turn, exchanges: Sequence[Exchange]) -> Iterator[tuple[ToolMessage, Path | None]]:
    """Yield each with the file that will hold its text, if it is not safe to make the call again."""
    spill = turn.tool_context.spill
    names = {call: name for exchange in exchanges for call, name in exchange.tools.items()}
    for message in (message for exchange in exchanges for message in exchange.messages):
        if not isinstance(message, ToolMessage) or _size(message) < MIN_TOKENS:
            continue
        name = names[message.call_id]
        effect = tool.effect if (tool := turn.toolbox.get(name)) else "unknown"
        if effect in _REPEATABLE:
            yield message, None
        elif (effect in _SAVED or name == "shell_job") and not message.media and len(message.own_text) > _LONG:
            yield message, spill / f"{digest(message.own_text.encode())[:12]}.txt"


def _size(result: ToolMessage) -> int:
    return estimate_tokens(result.own_text) + IMAGE_TOKENS * len(result.media)


def _note(turn: Turn, result: ToolMessage, file: Path | None) -> str:
    text = result.own_text
    if not file:
        return turn.translate("context.cleared", name=result.name, count=len(text))
    # Whole lines only, since an export could not recognise half of a secret.
    head, tail = text[:END_CHARACTERS].rpartition("\n")[0], text[-END_CHARACTERS:].partition("\n")[2]
    note = turn.translate("context.cleared_to_file", count=len(text) - len(head) - len(tail), path=file)
    return "\n".join(filter(None, [head, note, tail]))
