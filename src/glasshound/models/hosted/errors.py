"""What a failure means for the turn: wait, shorten the request, change it, or give up."""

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
from glasshound.models.base import BadRequestError, ContextOverflowError, RateLimited, RetryableError

MAX_MESSAGE = 600
WANTS_RESPONSES = re.compile(r"(use|only supported in) /?v1/responses", re.IGNORECASE)
# No wait helps a request that is larger than a whole minute's allowance.
_OVER_A_MINUTE = re.compile(r"Request too large .*\(TPM\): Limit (\d{1,12})")
_WINDOW_FULL = re.compile(
    r"context[ _](length|window|size|limit)|maximum context|(prompt|input|request)( is|_)? ?too[ _]long"
    r"|max(imum)?[ _](model|prompt|sequence|input)[ _]len|input token count.{0,40}exceeds|too many (input )?tokens"
    r"|reduce the length|exceed\w* (the )?(model'?s? |configured )?(token )?limit of [\d,]+ tokens"
    r"|exceeded model token limit|range of input length|`max_new_tokens` must be <=|prompt token count",
    re.IGNORECASE,
)
_WINDOW_SIZE = re.compile(
    r"(?:maximum (?:context|prompt|model) length (?:is|of) |context (?:size|window|length) (?:\(|of |is )(?:only )?"
    r"|tokens allowed \(?|limit (?:is|of) |[\d,]+ (?:tokens )?> |must be <= |model with |\[1, )(\d[\d,]{2,12})",
    re.IGNORECASE,
)
_NO_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance|credits)|credit balance|billing_\w+|limit: 0\b|PerDay", re.IGNORECASE
)
_CODE_FIELDS = ("code", "type", "status", "param", "details")
# An error inside a stream has no status of its own.
_STATUS_OF_WORDING = {
    r"rate.?limit|too many requests|resource.exhausted": 429,
    r"authentication|permission|api.key": 401,
    r"invalid.?(request|argument|prompt|image)|bad.?request": 400,
}


class ProviderError(Exception):
    """The server's own word that a request failed. `body` is its text or its JSON."""

    def __init__(self, body: object, status: int = 200, headers: Mapping[str, str] | None = None) -> None:
        self.message, self.codes = _read(body)
        self.status, self.headers = status, headers or {}
        super().__init__(self.message)


def classify_error(refusal: ProviderError, url: str, secrets: Secrets) -> GlasshoundError:
    said = " ".join([refusal.message, *refusal.codes])
    status = refusal.status if refusal.status >= 300 else _status_within(refusal, said)
    message = " ".join(secrets.mask(well_formed(refusal.message)).split())[:MAX_MESSAGE]
    message = message or httpx2.codes.get_reason_phrase(status)
    data = {"url": url, "status": refusal.status, "message": message}
    after = _wait(refusal.headers, said)
    # OpenAI words an empty account just as Gemini words a busy minute, but Gemini names a wait.
    if status == 402 or _NO_QUOTA.search(said) or (after is None and "exceeded your current quota" in said):
        return GlasshoundError("models.no_quota", **data)
    if allowance := _OVER_A_MINUTE.search(message):
        return ContextOverflowError("models.window_full", window=int(allowance[1]), url=url, message=message)
    if WANTS_RESPONSES.search(said):
        return GlasshoundError("models.wants_responses", url=url, message=message)
    if "content_filter" in refusal.codes:  # Azure, of a prompt
        return GlasshoundError("models.filtered", reason=message)
    if status == 429:
        return RateLimited("models.rate_limited", after=after, url=url, message=message)
    if status in (401, 403) or "API key not valid" in said:  # Gemini says so with a 400
        return GlasshoundError("models.denied", **data)
    if status == 404:
        return GlasshoundError("models.not_found", **data)
    if _WINDOW_FULL.search(said):
        size = _WINDOW_SIZE.search(said)
        window = int(size[1].replace(",", "")) if size else None
        return ContextOverflowError("models.window_full", window=window, url=url, message=message)
    if status in (408, 409) or status >= 500 or "overloaded" in said.lower():
        return RetryableError("models.server_fault", after=after, url=url, message=message)
    if status in (400, 413, 422):
        return BadRequestError("models.rejected", url=url, status=refusal.status, message=message)
    return GlasshoundError("models.unexpected", **data)


def classify_network_error(
    error: httpx2.RequestError, url: str, secrets: Secrets, *, has_answered: bool
) -> GlasshoundError:
    cause = secrets.mask(str(error)) or type(error).__name__
    for link in causes(error):
        if isinstance(link, ssl.SSLCertVerificationError):
            return GlasshoundError("models.certificate", url=url, cause=getattr(link, "verify_message", cause))
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError) and not has_answered:
        return GlasshoundError("models.unreachable", url=url, cause=cause)
    if isinstance(error, httpx2.TimeoutException):
        return RetryableError("models.timeout", url=url)
    return RetryableError("models.connection_lost", url=url, cause=cause)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _read(body: object) -> tuple[str, list[str]]:
    """The message and the codes, from any of the shapes that servers give an error."""
    if isinstance(body, str):
        with suppress(ValueError, RecursionError):
            if isinstance(decoded := json.loads(body), dict | list):
                return _read(decoded)
        return _page_text(body) if body.lstrip().startswith("<") else body, []
    if isinstance(body, list):
        return _read(body[0]) if body else ("", [])
    if not isinstance(body, dict):
        return "", []
    inner = next(filter(None, map(body.get, ("error", "message", "detail", "msg"))), None)
    message, codes = _read(inner) if inner else (json.dumps(body) if body else "", [])
    if isinstance(metadata := body.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter, quoting its provider
        message = f"{message}: {_read(metadata['raw'])[0]}"
    if isinstance(place := body.get("loc"), list):  # a server built on FastAPI
        message = f"{'.'.join(map(str, place))}: {message}"
    return message, [*codes, *(str(body[field]) for field in _CODE_FIELDS if body.get(field))]


def _page_text(page: str) -> str:
    title = re.search(r"<title>([^<]+)", page, re.IGNORECASE)
    import html

    return html.unescape(title[1] if title else re.sub(r"<[^<>]*>", " ", page))


def _status_within(refusal: ProviderError, said: str) -> int:
    numbers = (int(code) for code in refusal.codes if re.fullmatch(r"[45]\d\d", code))
    worded = (status for wording, status in _STATUS_OF_WORDING.items() if re.search(wording, said, re.IGNORECASE))
    return next(numbers, None) or next(worded, 500)


def _wait(headers: Mapping[str, str], said: str) -> float | None:
    """The seconds that the server asks for: in a header, or as Gemini and OpenAI's streams do, in the body."""
    asked = [(headers.get("retry-after-ms", ""), 1000), (headers.get("retry-after", ""), 1)]
    if worded := re.search(r"(?:retry in |try again in |'retryDelay': ')([\d.]+)(m?)s\b", said):
        asked.append((worded[1], 1000 if worded[2] else 1))
    for text, per_second in asked:
        with suppress(ValueError, OverflowError):
            date = parsedate_tz(text)
            if math.isfinite(seconds := mktime_tz(date) - time.time() if date else float(text) / per_second):
                return max(seconds, 0)
    return None
