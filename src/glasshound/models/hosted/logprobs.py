"""Asks a server for log-probabilities, and does without them where asking makes a request fail."""

import re
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta, Event, ModelEnd, Notice
from glasshound.core.messages import Json
from glasshound.models.base import Adapted, ContextOverflowError, ModelRequest, Overloaded, RetryableError, Stalled
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import ProviderError

ALTERNATIVES = 5  # as many as a local model records
_FIELDS: dict[str, Json] = {
    "chat": {"logprobs": True, "top_logprobs": ALTERNATIVES},
    "responses": {"include": ["message.output_text.logprobs"], "top_logprobs": ALTERNATIVES},
}
# llama-server refuses the standard fields beside tools, but reports the same under its own name for them.
_LLAMA_REFUSAL, _LLAMA_FIELDS = "not supported with tools + stream", {"n_probs": ALTERNATIVES}
_NAMED = re.compile(r"log.?prob|n_probs", re.IGNORECASE)
_BUSY = (408, 429, 503, 504)
_UNRELATED = ("models.no_quota", "models.filtered", "models.conceded", "models.bad_generation", "models.no_tools")


@dataclass
class _Support:
    """What is known of a server, for requests with tools or for those without."""

    fields: Json  # empty once it has refused
    works: bool = False
    suspicion: float = 0  # at 1, asking is taken for the cause of the failures
    pending: float = 0  # what the last failure adds to that, if the next request works without asking

    def note_success(self, asked: bool, suspicion: float) -> None:
        self.works = self.works or asked
        self.suspicion = 0 if asked else self.suspicion + suspicion
        if self.suspicion >= 1:
            self.fields = {}


class LogprobRequests:
    """Sends one model's requests, and remembers how its server takes to being asked."""

    def __init__(self, endpoint: Endpoint, send: Callable[[ModelRequest], AsyncGenerator[Event]]) -> None:
        self._endpoint, self._send = endpoint, send
        fields = _LLAMA_FIELDS if endpoint.entry.type == "llama_server" else _FIELDS.get(endpoint.protocol, {})
        self._support = {has_tools: _Support(fields) for has_tools in (False, True)}

    def stream(self, request: ModelRequest) -> AsyncGenerator[Event]:
        support = self._support[bool(request.tools)]
        wanted = request.logprobs == "on" or (request.logprobs == "auto" and self._endpoint.is_local)
        return self._stream(request, support) if wanted and support.fields else self._send(request)

    async def _stream(self, request: ModelRequest, support: _Support) -> AsyncGenerator[Event]:
        while True:
            pending, support.pending = support.pending, 0
            fields, streamed = {} if pending else support.fields, False
            try:
                async with aclosing(self._send(replace(request, extra_body=request.extra_body | fields))) as events:
                    async for event in events:
                        streamed = streamed or type(event) is Delta
                        if type(event) is ModelEnd:
                            support.note_success(asked=bool(fields), suspicion=pending)
                            if not support.fields and request.logprobs == "on":
                                yield Notice("models.no_logprobs", {"url": self._endpoint.display_url})
                        yield event
                return
            except GlasshoundError as error:
                if not fields or not _should_resend(error, support):
                    raise
                # Only a retry tells the front ends to discard what was streamed.
                if streamed and support.pending:
                    retry = RetryableError(error.code, after=0, **error.data)
                    retry.least_retries = 1
                    raise retry from error
                if streamed:
                    raise Adapted(self._endpoint.display_url, "logprobs") from error


def _should_resend(error: GlasshoundError, support: _Support) -> bool:
    """Learn from the failure of a request that asked, and tell whether to send it again at once."""
    cause = error.__cause__ if isinstance(error.__cause__, ProviderError) else None
    if cause and blames_logprobs(cause):
        has_own_name = _LLAMA_REFUSAL in cause.message and support.fields != _LLAMA_FIELDS
        support.fields = _LLAMA_FIELDS if has_own_name else {}
        return True
    if error.code in _UNRELATED or isinstance(error, ContextOverflowError) or (cause and cause.status == 401):
        return False
    # The error does not say why, so only a request that does not ask can tell.
    if isinstance(error, RetryableError):  # the turn's own retry will be that request
        is_busy = isinstance(error, Overloaded | Stalled) or bool(cause and cause.status in _BUSY)
        support.pending = 0.5 if is_busy or support.works or not cause else 1
        error.least_retries = 0 if is_busy else 1
        return False
    support.pending = 1 if cause and not support.works else 0
    return bool(support.pending)


def blames_logprobs(error: ProviderError) -> bool:
    return bool(_NAMED.search(" ".join([error.message, *error.codes])))


def logprob_fields_in(body: Json) -> Json:
    """Return the fields with which this request asked, if it did."""
    return next((fields for fields in (*_FIELDS.values(), _LLAMA_FIELDS) if fields.keys() <= body.keys()), {})
