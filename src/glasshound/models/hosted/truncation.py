"""Notices a server that cuts a prompt to fit its window without saying so. The only sign is the usage that it reports.

No tokenizer is at hand, so the reported count is compared with bounds that hold for any of them. A count that is
only doubtful is settled by the server: if a longer request gets the same count, it does not read all that it is sent.
"""

import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace

from glasshound.core.events import Event, ModelEnd, Notice, Usage
from glasshound.core.messages import Message, ModelMessage, UserMessage
from glasshound.models.base import ModelRequest, PromptTruncated
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.facts import seller_of

MIN_WINDOW = 1024  # tokens; a smaller count alone may come from a cache, or be made up
MEDIA_TOKENS, MARKUP_TOKENS = 4000, 100  # at most, for a file and for a message
# Two characters of a script that has no spaces, a word, or a run of punctuation.
_UNSPACED = r"\u3040-\u9fff\uac00-\ud7af"
_PIECE = rf"[{_UNSPACED}]{{1,2}}|[^\W{_UNSPACED}]+|[^\w\s]+"
_TOKENS_PER_PIECE = 0.55  # at least: a tokenizer may join a mark to the word after it
_SHARE_KEPT = 0.9  # of the last request's count, in a request that extends it
_PADDING, _PADDING_TOKENS = " 0" * 32, 8  # it adds more than that to any count
_KEPT_AT_START = 32  # tokens, at most, that Ollama keeps before the half of a window to which it cuts a prompt
# What most tokenizers take as one token or less: a few letters, a few spaces, or any other character.
_SMALL_PIECE = r"[A-Za-z]{1,6}| {2,8}|[^ ]"


class TruncationDetector:
    """Follows the requests to one model."""

    def __init__(self, endpoint: Endpoint, count: Callable[[ModelRequest], Awaitable[int | None]]) -> None:
        """`count` asks the server how many tokens it reads of a request."""
        self._count, self._may_cut = count, not seller_of(endpoint)  # the providers refuse what does not fit
        self._url, self._is_on = endpoint.display_url, endpoint.entry.detect_truncation
        self._is_local = endpoint.is_local  # with one tokenizer and one template, so its counts can be compared
        self._last = ModelRequest((), ())  # the latest that was read whole
        self._last_by_text = self._last_by_count = 0  # two lower bounds on its tokens
        self._unweighed: list[Message] = []  # those that the first bound does not include yet
        self._last_read = self._most_read = 0
        self._usual_share = 0.9  # of the usual count, under which a count is doubtful
        self._omits_cached = False  # some gateways count only the tokens that were not in their cache

    async def watch(
        self, request: ModelRequest, events: AsyncGenerator[Event], window: int, is_assumed: bool
    ) -> AsyncGenerator[Event]:
        """Pass the events on. An answer to a cut request is counted in the usage, but is never parsed."""
        async with aclosing(events):
            async for event in events:
                yield event
                if not (isinstance(event, ModelEnd) and event.usage and self._is_on):
                    continue
                read, added = event.usage.input_tokens, added_messages(self._last, request)
                bounds = self._lower_bounds(request, added, read)
                is_cut = self._is_surely_cut(request, event.usage, window, max(bounds))
                if not is_cut and self._is_doubtful(request, added, read, window, is_assumed):
                    yield Notice("models.counting", {"url": self._url})
                    is_cut = await self._ignores_padding(request, read, window)
                    self._unweighed = []  # another conversation may have used the model meanwhile
                if is_cut:
                    self._unweighed = []
                    real = _window_for(max(read, self._most_read), window)
                    raise PromptTruncated("models.truncated", window=real, url=self._url, read=read)
                self._note_whole(request, read, *bounds)

    def _lower_bounds(self, request: ModelRequest, added: Sequence[Message] | None, read: int) -> tuple[int, int]:
        """One from the text alone, and one from the count of the request that this one extends."""
        if added is None:
            self._unweighed = []
            return fewest_tokens(request), 0
        if read - self._last_read >= sum(len(_text_of(message)) for message in added) // 5:
            self._unweighed += added  # the count grew by enough for any text, and searching the text is slow
            return self._last_by_text, 0
        self._last_by_text += _fewest_tokens(self._unweighed)
        self._unweighed, growth = [], _fewest_tokens(added)
        by_count = 0 if may_shrink(self._last.messages, added) else self._last_by_count + growth
        return self._last_by_text + growth, by_count

    def _is_surely_cut(self, request: ModelRequest, usage: Usage, window: int, fewest: int) -> bool:
        # Some servers count cached tokens apart from the others, so only the sum is sure to be enough.
        counted = usage.input_tokens + (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
        is_full = window - 1 <= usage.input_tokens <= window
        return is_full or (counted < fewest and not self._cache_may_explain(request, counted))

    def _is_doubtful(
        self, request: ModelRequest, added: Sequence[Message] | None, read: int, window: int, is_assumed: bool
    ) -> bool:
        """Settling a doubt costs a request, so a server that may charge for it is doubted only at a usual limit."""
        if not self._may_cut or read < MIN_WINDOW - 1:
            return False
        is_at_limit = _is_at_limit(read, window)
        if added is not None:
            return is_at_limit and read < self._last_read + _usual_tokens(map(_text_of, added))
        if is_assumed and _is_round(read) and read < 2 * generous_tokens(request):  # else it is made up
            return True
        if not (is_at_limit or (is_assumed and self._is_local)):
            return False
        return read < (1 if is_at_limit else self._usual_share) * _usual_tokens(_texts_of(request))

    async def _ignores_padding(self, request: ModelRequest, read: int, window: int) -> bool:
        """A server that drops messages drops the first. For one that cuts tokens, the last will do, and is cached."""
        messages = list(request.messages)
        for number in range(len(messages))[:: -1 if _is_at_limit(read, window) else 1]:
            if not isinstance(message := messages[number], ModelMessage):
                messages[number] = replace(message, text=message.text + _PADDING)
                break
        else:
            return False
        padded = await self._count(replace(request, messages=messages))
        if padded and abs(padded - read) < _PADDING_TOKENS:
            return True
        self._usual_share = min(self._usual_share, 0.9 * read / max(_usual_tokens(_texts_of(request)), 1))
        return False

    def _note_whole(self, request: ModelRequest, read: int, by_text: int, by_count: int) -> None:
        self._last = ModelRequest(request.system, list(request.messages), request.tools)
        self._last_read, self._most_read, self._last_by_text = read, max(read, self._most_read), by_text
        self._last_by_count = max(by_count, int(_SHARE_KEPT * read)) if self._is_local else 0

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


def added_messages(earlier: ModelRequest, request: ModelRequest) -> Sequence[Message] | None:
    """Return what this request adds to the earlier one, whose messages are a list, or None if it does not extend it."""
    size, messages = len(earlier.messages), list(request.messages)
    same_head = request.system == earlier.system and request.tools == earlier.tools
    return messages[size:] if size and same_head and messages[:size] == earlier.messages else None


def fewest_tokens(request: ModelRequest) -> int:
    return _fewest_in_text(request.system_text) + _fewest_tokens(request.messages)


def generous_tokens(request: ModelRequest) -> int:
    """An estimate that is too high for nearly any text."""
    thinking = [one.thinking for one in request.messages if isinstance(one, ModelMessage)]
    media = sum(len(one.media) for one in request.messages if not isinstance(one, ModelMessage))
    calls = sum(len(one.calls) for one in request.messages if isinstance(one, ModelMessage))
    pieces = sum(len(re.findall(_SMALL_PIECE, text)) for text in [*_texts_of(request), *thinking])
    markup = MARKUP_TOKENS * (1 + bool(request.tools)) + 16 * (len(request.messages) + len(request.tools) + 2 * calls)
    return int(1.1 * pieces) + MEDIA_TOKENS * media + markup


def _usual_tokens(texts: Iterable[str]) -> int:
    return sum(len(" ".join(text.split()).encode(errors="replace")) for text in texts) // 4


def _texts_of(request: ModelRequest) -> list[str]:
    tools = (json.dumps(tool.function, ensure_ascii=False, separators=(",", ":")) for tool in request.tools)
    return [request.system_text, *tools, *map(_text_of, request.messages)]


def _most_tokens(messages: Sequence[Message]) -> int:
    media = sum(len(one.media) for one in messages if not isinstance(one, ModelMessage))
    thinking = sum(len(one.thinking) for one in messages if isinstance(one, ModelMessage))
    text = sum(len(_text_of(one).encode(errors="replace")) for one in messages)
    return (text + thinking) // 2 + MEDIA_TOKENS * media + MARKUP_TOKENS * len(messages)


def may_shrink(earlier: Sequence[Message], added: Sequence[Message]) -> bool:
    """Templates leave out earlier thinking once the user speaks again, and some keep only the latest media."""
    if not any(isinstance(one, UserMessage) or (not isinstance(one, ModelMessage) and one.media) for one in added):
        return False
    return any(one.thinking or one.echo if isinstance(one, ModelMessage) else one.media for one in earlier)


def _is_round(tokens: int) -> bool:
    return tokens >= MIN_WINDOW - 1 and (tokens + 1) % MIN_WINDOW <= 1


def _is_half(read: int, window: int) -> bool:
    return 0 < read - window // 2 <= _KEPT_AT_START


def _is_at_limit(read: int, window: int) -> bool:
    """Whether a server that cuts tokens would report this count."""
    return _is_round(read) or _is_half(read, window) or _is_half(read, 1 << read.bit_length())


def _window_for(read: int, window: int) -> int:
    """A server that cuts tokens reads its whole window, or half. One that drops messages reads an unknown amount."""
    if read >= window - 1 or _is_half(read, window):
        return window
    return min(window, read + read % 2 if _is_round(read) else 1 << (read - 1).bit_length())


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
