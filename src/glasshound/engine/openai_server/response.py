"""Turn a step's events into a response. The whole response is built from its chunks, so the two agree."""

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

SendChunk = Callable[[Json], None]
LOG_ZERO = -9999.0  # OpenAI's value for log(0)


class ResponseBuilder:
    def __init__(self, model: str, body: ChatBody, runner: "Runner", send: SendChunk) -> None:
        self.content = self.thinking = ""
        self._header = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}
        self._body, self._runner, self._send = body, runner, send
        self._reply = Trimmer([body.stop] if isinstance(body.stop, str) else body.stop)
        self._thinking, self._separator = Trimmer(), ""
        self._call_text: list[str] = []
        self._unsent: deque[Token] = deque()  # reply tokens whose text is held
        self._logprobs: list[Json] = []
        self._started, self._first_output = time.perf_counter(), 0.0
        self._input_tokens = self._output_tokens = self._thinking_tokens = 0
        self._cached: int | None = None

    @property
    def hit_stop(self) -> bool:
        return self._reply.stopped

    def feed(self, event: Event) -> None:
        match event:
            case Context():  # the prompt fits, so the response can no longer be an HTTP error
                self._input_tokens = event.tokens
                self._chunk({"role": "assistant", "content": ""})
            case Prefill():
                self._cached = event.cached
            case Token():
                self._first_output = self._first_output or time.perf_counter() - self._started
                self._output_tokens += 1
                self._token(event)

    def end_at_stop(self) -> ModelEnd:
        """The model was stopped before it could report its usage, so count that from its events."""
        usage = Usage(self._input_tokens, self._output_tokens, self._cached)
        return ModelEnd("stop", time.perf_counter() - self._started, self._first_output, usage)

    def finish(self, end: ModelEnd, parsed: Parsed) -> Json:
        """Send the last chunks and return the whole response. Calls wait until here, so that a cut one never runs."""
        self._send_thinking(self._thinking.flush())
        # The token that opens a call may also end the sentence before it.
        rest = parsed.reply[len(self.content) :] if parsed.reply.startswith(self.content) else self._reply.flush()
        if parsed.errors and end.finish == "stop":  # a call that cannot be parsed is sent as text
            rest = self._reply.held + "".join(self._call_text)
        self._send_reply(rest, len(self._unsent) if not self.hit_stop else 0)
        calls = [_call_json(call) for call in parsed.calls]
        for index, call in enumerate(calls):
            self._chunk({"tool_calls": [{"index": index} | call]})
        reason, usage = "tool_calls" if calls else end.finish, self._usage(end.usage)
        self._chunk({}, finish=reason)
        if self._body.stream_options.include_usage:
            self._send(self._header | {"object": "chat.completion.chunk", "choices": [], "usage": usage})

        message: Json = {"role": "assistant", "content": self.content or (None if calls else ""), "refusal": None}
        message |= {key: value for key, value in (("reasoning_content", self.thinking), ("tool_calls", calls)) if value}
        logprobs = self._logprobs_field(self._logprobs)
        choice = {"index": 0, "message": message, "logprobs": logprobs, "finish_reason": reason}
        return self._header | {"object": "chat.completion", "choices": [choice], "usage": usage}

    def _token(self, token: Token) -> None:
        family = self._runner.family
        if token.channel == "thinking":
            self._thinking_tokens += 1
            if not token.special:
                self._send_thinking(self._thinking.feed(token.text))
            elif token.text == family.thinking_tags[0]:
                self._thinking, self._separator = Trimmer(label=family.thinking_label), "\n\n" if self.thinking else ""
        elif token.channel == "tool_call":
            self._call_text.append("" if token.special and token.text in family.stops else token.text)
        elif not token.special:
            self._unsent.append(token)
            if text := self._reply.feed(token.text):
                self._send_reply(text, self._sendable_tokens(len(self._reply.held)))

    def _sendable_tokens(self, held: int) -> int:
        """Count the unsent tokens that are not wholly within the last `held` characters."""
        count = len(self._unsent)
        for token in reversed(self._unsent):
            if not held or len(token.text) > held:
                break
            count, held = count - 1, held - len(token.text)
        return count

    def _send_thinking(self, text: str) -> None:
        if text:
            text, self._separator = self._separator + text, ""
            self.thinking += text
            self._chunk({"reasoning_content": text})

    def _send_reply(self, text: str, tokens: int) -> None:
        sent = [self._unsent.popleft() for _ in range(tokens)]
        entries = [self._entry(token) for token in sent if self._body.logprobs and token.probability is not None]
        if text or entries:
            self.content += text
            self._logprobs += entries
            self._chunk({"content": text}, logprobs=self._logprobs_field(entries))

    def _entry(self, token: Token) -> Json:
        top = [self._logprob(other.id, other.probability) for other in token.top[: self._body.top_logprobs]]
        return self._logprob(token.id, token.probability) | {"top_logprobs": top}

    def _logprob(self, id: int, probability: float | None) -> Json:
        vocabulary, logprob = self._runner.vocabulary, math.log(probability) if probability else LOG_ZERO
        return {"token": vocabulary.decode([id]), "logprob": logprob, "bytes": list(vocabulary.bytes_of(id))}

    def _logprobs_field(self, entries: list[Json]) -> Json | None:
        return {"content": entries, "refusal": None} if self._body.logprobs else None

    def _usage(self, usage: Usage | None) -> Json | None:
        if usage is None:
            return None
        cached = usage.cache_read_tokens
        return {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "completion_tokens_details": {"reasoning_tokens": self._thinking_tokens},
        } | ({} if cached is None else {"prompt_tokens_details": {"cached_tokens": cached}})

    def _chunk(self, delta: Json, logprobs: Json | None = None, finish: str | None = None) -> None:
        choice = {"index": 0, "delta": delta, "logprobs": logprobs, "finish_reason": finish}
        self._send(self._header | {"object": "chat.completion.chunk", "choices": [choice]})


class Trimmer:
    """Strips a leading label and outer spaces from streamed text, and cuts it at the first stop string.

    Sent text cannot be taken back, so anything that might still be removed is held.
    """

    def __init__(self, stops: Sequence[str] = (), label: str = "") -> None:
        self.held = ""
        self.stopped = False
        self._stops, self._label, self._has_text = stops, label, False

    def feed(self, text: str) -> str:
        self.held += text
        if not self._has_text:
            if self._label.startswith(self.held):
                return ""
            self.held, self._label = self.held.removeprefix(self._label).lstrip(), ""
            self._has_text = bool(self.held)
        held = self.held
        if found := [(index + len(stop), index) for stop in self._stops if (index := held.find(stop)) >= 0]:
            self.stopped, end = True, min(found)[1]  # the first stop to be completed, however the text was split
        else:
            end = len(held[: min((_partial_stop_at(held, stop) for stop in self._stops), default=None)].rstrip())
        self.held = held[end:]
        return held[:end]

    def flush(self) -> str:
        return "" if self.stopped or not self._has_text else self.held.rstrip()


def _partial_stop_at(text: str, stop: str) -> int:
    """Return the first index from which the rest of the text is a prefix of the stop."""
    return next(index for index in range(max(0, len(text) - len(stop)), len(text) + 1) if stop.startswith(text[index:]))


def _call_json(call: ToolCallRequest) -> Json:
    function = {"name": call.name, "arguments": json.dumps(call.arguments, ensure_ascii=False)}
    return {"id": call.id, "type": "function", "function": function}
