"""Classifies provider and network errors, so that the turn knows whether to retry, compact or give up."""

import json
import math
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

import httpx2

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import well_formed
from glasshound.core.secrets import Secrets
from glasshound.models.base import (
    BadRequestError,
    ContextOverflowError,
    Overloaded,
    RateLimited,
    RequestTooLarge,
    RetryableError,
    Stalled,
)

MAX_MESSAGE = 600
WANTS_RESPONSES = re.compile(r"(use|only supported in) /?v1/responses", re.IGNORECASE)
# Waiting cannot help a request that is larger than the tokens-per-minute limit.
_OVER_TPM_LIMIT = re.compile(r"Request too large .*\(TPM\): Limit (\d{1,12})")
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|maximum context|(prompt|input|request)( is|_)? ?too[ _]long"
    r"|max(imum)?[ _](model|prompt|sequence|input)[ _]len|input token count.{0,40}exceeds|too many (input )?tokens"
    r"|reduce the length|exceed\w* (the )?(model'?s? |configured )?(token )?limit of [\d,]+ tokens"
    r"|exceeded model token limit|range of input length|`max_new_tokens` must be <=|prompt token count"
    r"|max(imum)? allowed (input|prompt) (length|tokens)|(prompt|input|messages?) exceeds? (the )?max(imum)? len"
    r"|(input|prompt|total) tokens.{0,40}exceed|(input|prompt) length.{0,40}(exceeds|too long)|token limit exceeded",
    re.IGNORECASE,
)
_WINDOW_SIZE = re.compile(
    r"(?:maximum (?:context|prompt|model|allowed input) length (?:is |of |\()"
    r"|context (?:size|window|length) (?:\(|of |is )(?:only )?"
    r"|tokens allowed \(?|limit (?:is|of) |[\d,]+ (?:tokens )?> |must be <= |model with |\[1, )(\d[\d,]{2,12})",
    re.IGNORECASE,
)
_NO_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits)|credit balance|billing_\w+|limit: 0\b|PerDay", re.IGNORECASE
)
# The patterns below are left uncompiled, since compiling them would slow start-up.
# The model wrote a call that the server could not parse. Another sample usually can be.
_BAD_GENERATION = r"(?i)tool_use_failed|output_parse_failed|failed to call a function"
# A text-only model's refusal. Its status may be 404 or 500, which would otherwise mean something else.
_MEDIA = r"\b(images?|image_url|vision|multi-?modal|audio|video)\b"
_NOT_TAKEN = r"(?<!contact )support|missing data|not enabled"
_NO_MEDIA = rf"(?i){_MEDIA}.{{0,60}}({_NOT_TAKEN})|({_NOT_TAKEN}).{{0,60}}{_MEDIA}"
_NO_TOOLS = r"(?i)does not support tools|no endpoints found that support tool use"
MUST_THINK = (
    r"(reasoning|thinking)\b.{0,40}(is mandatory|(cannot|can't) be (disabled|turned off))"
    r"|only works in thinking mode|.none. is not supported|thinking\.type\.disabled. is not supported"
)
# Azure's and OpenAI's refusals of a prompt. A refused image is not among them, since it can be left out.
_FILTER_CODES = r"content_filter|(?!image_)\w+_policy(_violation)?"
_CODE_FIELDS = ("code", "type", "status", "param", "details")
# An error inside a stream has no status of its own.
_STATUS_BY_TEXT = {
    r"rate.?limit|too many requests|resource.exhausted": 429,
    r"authentication|permission|api.key": 401,
    r"invalid.?(request|argument|prompt|image)|bad.?request|\bimage_|_image\b|_image_|residency": 400,
}


class ProviderError(Exception):
    """An error response from a server. `body` is its text or its JSON."""

    def __init__(self, body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        self.message, self.codes = _parse_body(body)
        self.status, self.headers = status, headers or {}
        super().__init__(self.message)


def classify_error(error: ProviderError, url: str, secrets: Secrets) -> GlasshoundError:
    text = " ".join([error.message, *error.codes])
    status = error.status if error.status >= 300 else _implied_status(error, text)
    message = " ".join(secrets.mask(well_formed(error.message)).split())[:MAX_MESSAGE]
    message = message or httpx2.codes.get_reason_phrase(status)
    data = {"url": url, "status": error.status, "message": message}
    after = _retry_after(error.headers, text)
    # OpenAI's out-of-credit message is the same as Gemini's rate limit message, but Gemini names a wait.
    if status == 402 or _NO_QUOTA.search(text) or (after is None and "exceeded your current quota" in text):
        return GlasshoundError("models.no_quota", **data)
    if allowance := _OVER_TPM_LIMIT.search(message):
        return ContextOverflowError("models.window_full", window=int(allowance[1]), url=url, message=message)
    if WANTS_RESPONSES.search(text):
        return GlasshoundError("models.wants_responses", url=url, message=message)
    if any(re.fullmatch(_FILTER_CODES, code) for code in error.codes):
        return GlasshoundError("models.filtered", reason=message)
    if status == 429:
        return RateLimited("models.rate_limited", after=after, url=url, message=message)
    if re.search(_NO_TOOLS, message):
        return GlasshoundError("models.no_tools", url=url, message=message)
    if re.search(_BAD_GENERATION, text):
        return RetryableError("models.bad_generation", url=url, message=message)
    if re.search(_NO_MEDIA, message) and status != 401 and not _OVERFLOW.search(text):
        return BadRequestError("models.rejected", **data)
    if status in (401, 403) or "API key not valid" in text:  # Gemini says so with a 400
        return GlasshoundError("models.denied", **data)
    if status == 404:
        return GlasshoundError("models.not_found", **data)
    if _OVERFLOW.search(text):
        size = _WINDOW_SIZE.search(text)
        window = int(size[1].replace(",", "")) if size else None
        return ContextOverflowError("models.window_full", window=window, url=url, message=message)
    if status == 413 or "request_too_large" in error.codes:
        return RequestTooLarge("models.window_full", url=url, message=message)
    if status in (503, 529) or "overloaded" in text.lower():
        return Overloaded("models.server_fault", after=after, url=url, message=message)
    if status in (408, 409) or status >= 500:
        return RetryableError("models.server_fault", after=after, url=url, message=message)
    if status in (400, 415, 422):
        return BadRequestError("models.rejected", **data)
    return GlasshoundError("models.unexpected", **data)


def classify_network_error(
    error: httpx2.RequestError, url: str, secrets: Secrets, *, has_answered: bool
) -> GlasshoundError:
    cause = secrets.mask(str(error)) or type(error).__name__
    for inner in causes(error):
        if isinstance(inner, ssl.SSLCertVerificationError):
            return GlasshoundError("models.certificate", url=url, cause=getattr(inner, "verify_message", cause))
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError) and not has_answered:
        return GlasshoundError("models.unreachable", url=url, cause=cause)
    if isinstance(error, httpx2.TimeoutException):
        return Stalled("models.timeout", url=url)
    return RetryableError("models.connection_lost", url=url, cause=cause)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _parse_body(body: object) -> tuple[str, list[str]]:
    """Return the message and the error codes, from any of the shapes that servers use."""
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            if isinstance(decoded := json.loads(body), dict | list):
                return _parse_body(decoded)
        return _page_text(body) if body.lstrip().startswith("<") else body, []
    if isinstance(body, list):
        return _parse_body(body[0]) if body else ("", [])
    if not isinstance(body, dict):
        return "", []
    inner = next(filter(None, map(body.get, ("error", "message", "detail", "msg"))), None)
    message, codes = _parse_body(inner) if inner else (json.dumps(body) if body else "", [])
    if isinstance(metadata := body.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter, quoting its provider
        message = f"{message}: {_parse_body(metadata['raw'])[0]}"
    if isinstance(field_path := body.get("loc"), list):  # a server built on FastAPI
        message = f"{'.'.join(map(str, field_path))}: {message}"
    return message, [*codes, *(str(body[field]) for field in _CODE_FIELDS if body.get(field))]


def _page_text(page: str) -> str:
    import html  # its table of entities would slow start-up

    title = re.search(r"<title>([^<]+)", page, re.IGNORECASE)
    return html.unescape(title[1] if title else re.sub(r"<[^<>]*>", " ", page))


def _implied_status(error: ProviderError, text: str) -> int:
    numbers = (int(code) for code in error.codes if re.fullmatch(r"[45]\d\d", code))
    matched = (status for pattern, status in _STATUS_BY_TEXT.items() if re.search(pattern, text, re.IGNORECASE))
    return next(numbers, None) or next(matched, 500)


def _retry_after(headers: Mapping[str, str], text: str) -> float | None:
    """Return the seconds to wait, from a header or, for Gemini and OpenAI's streams, from the body."""
    waits = [(headers.get("retry-after-ms", ""), 1000), (headers.get("retry-after", ""), 1)]
    if matched := re.search(r"(?:retry in |try again in |'retryDelay': ')([\d.]+)(m?)s\b", text):
        waits.append((matched[1], 1000 if matched[2] else 1))
    for value, per_second in waits:
        with suppress(ValueError, OverflowError):
            date = parsedate_tz(value)
            if math.isfinite(seconds := mktime_tz(date) - time.time() if date else float(value) / per_second):
                return max(seconds, 0)
    return None
