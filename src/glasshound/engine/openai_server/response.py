"""From one step's events to what the client gets. The whole answer is the sum of its chunks, so the two agree."""

import json
import math
import secrets
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from glasshound.core.events import Context, Event, ModelEnd, Parsed, Prefill, Token, Usage
from glasshound.core.messages import Json, ToolCallRequest
from glasshound.engine.openai_server.schema import ChatBody

if TYPE_CHECKING:
    from glasshound.models.local.runner import Runner


# MERGED: Streamed text cannot be taken back, so whatever may yet turn out to be no part of it waits here.


class Trimmer:
    """Drops an opening label and the spaces at both ends, and ends the text before the first stop."""

    def __init__(self, stops: Sequence[str] = (), label: str = "") -> None:
        self.held = ""
        self.stopped = False
        self._stops, self._label, self._begun = stops, label, False

    def feed(self, text: str) -> str:
        """What has now become certain."""
        self.held += text
        if not self._begun:
            if self._label.startswith(self.held):
                return ""
            self.held, self._label = self.held.removeprefix(self._label).lstrip(), ""
            self._begun = bool(self.held)
        held = self.held
        if found := [(place + len(stop), place) for stop in self._stops if (place := held.find(stop)) >= 0]:
            self.stopped, end = True, min(found)[1]  # the first to be complete, however the text was split
        else:
            end = len(held[: min((_opens_at(held, stop) for stop in self._stops), default=None)].rstrip())
        self.held = held[end:]
        return held[:end]

    def rest(self) -> str:
        """What still waited when the text ended."""
        return "" if self.stopped or not self._begun else self.held.rstrip()


def _opens_at(text: str, stop: str) -> int:
    """Where the text's end could be the start of the stop."""
    return next(place for place in range(max(0, len(text) - len(stop)), len(text) + 1) if stop.startswith(text[place:]))


SendChunk = Callable[[Json], None]
UNLIKELY = -9999.0  # the format's stand-in for the logarithm of 0


class ResponseBuilder:
    def __init__(self, model: str, body: ChatBody, runner: "Runner", send: SendChunk) -> None:
        self.content = self.thinking = ""
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}
        self._body, self._runner, self._send = body, runner, send
        self._reply = Trimmer([body.stop] if isinstance(body.stop, str) else body.stop)
        self._thought, self._between = Trimmer(), ""
        self._call_text: list[str] = []
        self._unsent: deque[Token] = deque()  # those of the reply whose text is held
        self._logprobs: list[Json] = []
        self._started, self._first_output = time.perf_counter(), 0.0
        self._read = self._written = self._thought_tokens = 0
        self._cached: int | None = None

    @property
    def stopped(self) -> bool:
        """Whether the reply has come to one of the request's stops."""
        return self._reply.stopped

    def take(self, event: Event) -> None:
        match event:
            case Context():  # the prompt fits, so from here on the answer is no HTTP error
                self._read = event.tokens
                self._chunk({"role": "assistant", "content": ""})
            case Prefill():
                self._cached = event.cached
            case Token():
                self._first_output = self._first_output or time.perf_counter() - self._started
                self._written += 1
                self._token(event)

    def end_at_stop(self) -> ModelEnd:
        """The model was cut off before it could report, so these are counted from its events."""
        usage = Usage(self._read, self._written, self._cached)
        return ModelEnd("stop", time.perf_counter() - self._started, self._first_output, usage)

    def finish(self, end: ModelEnd, parsed: Parsed) -> Json:
        """Send the last chunks, and give the whole answer. Calls come only now, as a cut one must never be run."""
        self._think(self._thought.rest())
        # The token that opens a call may also end the sentence before it.
        rest = parsed.reply[len(self.content) :] if parsed.reply.startswith(self.content) else self._reply.rest()
        if parsed.errors and end.finish == "stop":  # a call that cannot be read is still something that was said
            rest = self._reply.held + "".join(self._call_text)
        self._say(rest, len(self._unsent) if not self.stopped else 0)
        calls = [_call(call) for call in parsed.calls]
        for index, call in enumerate(calls):
            self._chunk({"tool_calls": [{"index": index} | call]})
        reason, usage = "tool_calls" if calls else end.finish, self._usage(end.usage)
        self._chunk({}, finish=reason)
        if self._body.stream_options.include_usage:
            self._send(self._head | {"object": "chat.completion.chunk", "choices": [], "usage": usage})

        message: Json = {"role": "assistant", "content": self.content or (None if calls else ""), "refusal": None}
        message |= {key: value for key, value in (("reasoning_content", self.thinking), ("tool_calls", calls)) if value}
        choice = {"index": 0, "message": message, "logprobs": self._listed(self._logprobs), "finish_reason": reason}
        return self._head | {"object": "chat.completion", "choices": [choice], "usage": usage}

    def _token(self, token: Token) -> None:
        family = self._runner.family
        if token.channel == "thinking":
            self._thought_tokens += 1
            if not token.special:
                self._think(self._thought.feed(token.text))
            elif token.text == family.thinking_tags[0]:
                self._thought, self._between = Trimmer(label=family.thinking_label), "\n\n" if self.thinking else ""
        elif token.channel == "tool_call":
            self._call_text.append("" if token.special and token.text in family.stops else token.text)
        elif not token.special:
            self._unsent.append(token)
            if text := self._reply.feed(token.text):
                self._say(text, self._begun_before(len(self._reply.held)))

    def _begun_before(self, held: int) -> int:
        """How many of the unsent tokens do not lie wholly within the last `held` characters."""
        count = len(self._unsent)
        for token in reversed(self._unsent):
            if not held or len(token.text) > held:
                break
            count, held = count - 1, held - len(token.text)
        return count

    def _think(self, text: str) -> None:
        if text:
            text, self._between = self._between + text, ""
            self.thinking += text
            self._chunk({"reasoning_content": text})

    def _say(self, text: str, tokens: int) -> None:
        sent = [self._unsent.popleft() for _ in range(tokens)]
        entries = [self._entry(token) for token in sent if self._body.logprobs and token.probability is not None]
        if text or entries:
            self.content += text
            self._logprobs += entries
            self._chunk({"content": text}, logprobs=self._listed(entries))

    def _entry(self, token: Token) -> Json:
        top = [self._logprob(other.id, other.probability) for other in token.top[: self._body.top_logprobs]]
        return self._logprob(token.id, token.probability) | {"top_logprobs": top}

    def _logprob(self, id: int, probability: float | None) -> Json:
        vocabulary, logprob = self._runner.vocabulary, math.log(probability) if probability else UNLIKELY
        return {"token": vocabulary.decode([id]), "logprob": logprob, "bytes": list(vocabulary.bytes_of(id))}

    def _listed(self, entries: list[Json]) -> Json | None:
        return {"content": entries, "refusal": None} if self._body.logprobs else None

    def _usage(self, usage: Usage | None) -> Json | None:
        if usage is None:
            return None
        cached = usage.cache_read_tokens
        return {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "completion_tokens_details": {"reasoning_tokens": self._thought_tokens},
        } | ({} if cached is None else {"prompt_tokens_details": {"cached_tokens": cached}})

    def _chunk(self, delta: Json, logprobs: Json | None = None, finish: str | None = None) -> None:
        choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish}
        self._send(self._head | {"object": "chat.completion.chunk", "choices": [choice]})


def _call(call: ToolCallRequest) -> Json:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call.id, "type": "function", "function": function}
