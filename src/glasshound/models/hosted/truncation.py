"""Notices a server that cuts a prompt to fit its window without saying so. The only sign is the usage that it reports.

No tokenizer is at hand, so the reported count is compared with bounds that hold for any of them.
"""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from glasshound.core.events import Event, ModelEnd, Usage
from glasshound.core.messages import Message, ModelMessage, UserMessage
from glasshound.models.base import ModelRequest, PromptTruncated
from glasshound.models.hosted.endpoint import Endpoint

MIN_WINDOW = 1024  # tokens; a smaller count alone may come from a cache, or be made up
MEDIA_TOKENS, MARKUP_TOKENS = 4000, 100  # at most, for a file and for a message
# Two characters of a script that has no spaces, a word, or a run of punctuation.
_UNSPACED = r"\u3040-\u9fff\uac00-\ud7af"
_PIECE = rf"[{_UNSPACED}]{{1,2}}|[^\W{_UNSPACED}]+|[^\w\s]+"
_TOKENS_PER_PIECE = 0.55  # at least: a tokenizer may join a mark to the word after it
_SHARE_KEPT = 0.9  # of the last request's count, in a request that extends it


class TruncationDetector:
    """Follows the requests to one model."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._url, self._is_on = endpoint.display_url, endpoint.entry.detect_truncation
        self._is_local = endpoint.is_local  # with one tokenizer and one template, so its counts can be compared
        self._last = ModelRequest((), ())  # the latest that was read whole
        self._last_by_text = self._last_by_count = 0  # two lower bounds on its tokens
        self._most_read = 0
        self._omits_cached = False  # some gateways count only the tokens that were not in their cache

    async def watch(self, request: ModelRequest, events: AsyncGenerator[Event], window: int) -> AsyncGenerator[Event]:
        """Pass the events on. An answer to a cut request is counted in the usage, but is never parsed."""
        async with aclosing(events):
            async for event in events:
                yield event
                usage = event.usage if self._is_on and isinstance(event, ModelEnd) else None
                if usage and (real := self._window_if_cut(request, usage, window)):
                    raise PromptTruncated("models.truncated", window=real, url=self._url, read=usage.input_tokens)

    def _window_if_cut(self, request: ModelRequest, usage: Usage, window: int) -> int | None:
        """Return the window that the server seems to have, if it read only part of this request."""
        read, last, messages = usage.input_tokens, self._last, list(request.messages)
        same_head = request.system == last.system and request.tools == last.tools
        if last.messages and same_head and messages[: len(last.messages)] == last.messages:
            added = messages[len(last.messages) :]
            growth = _fewest_tokens(added)
            by_text = self._last_by_text + growth
            by_count = 0 if _may_shrink(last.messages, added) else self._last_by_count + growth
        else:
            by_text, by_count = _fewest_in_text(request.system_text) + _fewest_tokens(messages), 0

        # Some servers count cached tokens apart from the others, so only the sum is sure to be enough.
        counted = read + (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
        if window - 1 <= read <= window:
            return window
        if counted < max(by_text, by_count) and not self._cache_may_explain(request, counted):
            return min(window, _window_for(max(read, self._most_read)))
        self._last, self._most_read = ModelRequest(request.system, messages, request.tools), max(read, self._most_read)
        self._last_by_text = by_text
        self._last_by_count = max(by_count, int(_SHARE_KEPT * read)) if self._is_local else 0
        return None

    def _cache_may_explain(self, request: ModelRequest, read: int) -> bool:
        """A count that leaves out cached tokens is about the size of the latest step."""
        messages = request.messages
        answers = (n for n in reversed(range(len(messages))) if isinstance(messages[n], ModelMessage))
        latest = messages[next(answers, 0) :]
        if max(read, self._most_read) < MIN_WINDOW:
            return True
        if _is_round(read) or MIN_WINDOW <= read < _fewest_tokens(latest):
            return False
        if self._is_local:  # a server that drops messages still reads the instructions and the last message
            instructions = " ".join([request.system_text, *(tool.description for tool in request.tools)])
            is_one_step = read < _fewest_in_text(instructions) + _fewest_tokens(messages[-1:])
        else:
            is_one_step = read < MIN_WINDOW or read <= _most_tokens(latest)
        self._omits_cached |= is_one_step and read < MIN_WINDOW
        return is_one_step or self._omits_cached


def _most_tokens(messages: Sequence[Message]) -> int:
    media = sum(len(one.media) for one in messages if not isinstance(one, ModelMessage))
    thinking = sum(len(one.thinking) for one in messages if isinstance(one, ModelMessage))
    text = sum(len(_text_of(one).encode(errors="replace")) for one in messages)
    return (text + thinking) // 2 + MEDIA_TOKENS * media + MARKUP_TOKENS * len(messages)


def _may_shrink(earlier: Sequence[Message], added: Sequence[Message]) -> bool:
    """Templates leave out earlier thinking once the user speaks again, and some keep only the latest media."""
    if not any(isinstance(one, UserMessage) or (not isinstance(one, ModelMessage) and one.media) for one in added):
        return False
    return any(one.thinking or one.echo if isinstance(one, ModelMessage) else one.media for one in earlier)


def _is_round(tokens: int) -> bool:
    return tokens >= MIN_WINDOW - 1 and (tokens + 1) % MIN_WINDOW <= 1


def _window_for(read: int) -> int:
    """A server that cuts tokens reads its whole window. One that drops messages reads less, by an unknown amount."""
    return read + read % 2 if _is_round(read) else 1 << (read - 1).bit_length()


def _fewest_in_text(text: str) -> int:
    """Some gateways report no real count, but a quarter of the characters."""
    return min(int(len(re.findall(_PIECE, text)) * _TOKENS_PER_PIECE), len(text) // 5)


def _fewest_tokens(messages: Sequence[Message]) -> int:
    """Thinking and media count for nothing, since a server may rightly leave them out."""
    return sum(_fewest_in_text(_text_of(message)) for message in messages)


def _text_of(message: Message) -> str:
    if not isinstance(message, ModelMessage):
        return message.text
    values = (value for call in message.calls for value in call.arguments.values())
    return " ".join([message.reply, *map(str, values)])
