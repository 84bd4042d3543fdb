"""Puts a conversation into a protocol's form, converting and encoding each message only once.

Where an answer has several parts, its `echo` lists them in order under `parts`. Each has a `kind`, and may have the
provider's `id` and `details`. A `thinking` part holds its `text` and `signature`, a `reply` part its `text`, and a
`call` part stands for the answer's next call. Stored sessions hold this form, so it must stay readable.
"""

from collections.abc import Callable, Sequence
from weakref import WeakKeyDictionary

import msgspec

from glasshound.core.i18n import translate
from glasshound.core.messages import Json, Message, ModelMessage, ToolMessage, UserMessage
from glasshound.models.base import ModelRequest
from glasshound.models.hosted.protocol import fix_surrogates

VALID_ID = r"[A-Za-z0-9_-]{1,64}"  # of a call


class WireHistory:
    def __init__(
        self,
        convert: Callable[[Message, ModelRequest], list[Json]],
        append: Callable[[list[Json], Json], None] = list.append,
    ) -> None:
        """`append` may replace or move the earlier items, but must not change them: past requests share them."""
        self._convert, self._append = convert, append
        self._converted = WeakKeyDictionary[Message, list[Json]]()
        self._messages: list[Message] = []
        self._items: list[Json] = []

    def items(self, request: ModelRequest) -> list[Json]:
        """A request nearly always extends the last one, so look only at its new messages."""
        messages, known = list(request.messages), len(self._messages)
        if messages[:known] == self._messages:
            items = list(self._items)
        else:
            items, known = [], 0
        for message in messages[known:]:
            if message not in self._converted:
                self._converted[message] = self._convert(message, request)
            for item in self._converted[message]:
                self._append(items, item)
        self._messages, self._items = messages, items
        return list(items)


class BodyEncoder:
    """Keeps the JSON of the history's items, since copying it is ten times as fast as writing it again."""

    def __init__(self, history_field: str) -> None:
        self._field = history_field
        self._items: list[Json] = []
        self._encoded: list[msgspec.Raw] = []

    def encode(self, body: Json) -> tuple[Json, bytes]:
        """Return the body as it is sent, without text that UTF-8 cannot hold, and its JSON."""
        items = body[self._field]
        encoded = self._encoded if items[: len(self._items)] == self._items else []
        try:
            encoded = encoded + [msgspec.Raw(msgspec.json.encode(item)) for item in items[len(encoded) :]]
            content = msgspec.json.encode(body | {self._field: encoded})
        except UnicodeEncodeError:
            return self.encode(fix_surrogates(body))
        self._items, self._encoded = items[:-1], encoded[:-1]  # the last may lose a cache mark, or be added to
        return body, content


def answer_parts(message: ModelMessage, author: str) -> list[Json]:
    """Return the parts that go back to `author`, each `call` part with its `call`. Only its own thinking does."""
    echoed: Sequence[Json] = [{"kind": "reply", "text": message.reply}]
    if message.author == author:
        echoed = message.echo.get("parts", echoed)
    calls, parts = iter(message.calls), []
    for part in echoed:
        if part["kind"] == "call":
            if call := next(calls, None):
                parts.append(part | {"call": call})
        elif part["kind"] == "thinking" or part["text"].strip() or "details" in part:
            parts.append(part)
    parts += [{"kind": "call", "call": call} for call in calls]
    while parts and parts[-1]["kind"] == "thinking":  # providers refuse thinking that led to nothing
        parts.pop()
    return parts


def text_to_send(message: UserMessage | ToolMessage) -> str:
    """Providers refuse a blank text, and a message with nothing in it."""
    if message.text.strip():
        return message.text
    return "" if message.media else translate("models.blank")
