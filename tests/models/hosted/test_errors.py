import time
from email.utils import formatdate

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.secrets import Secrets
from glasshound.models.base import BadRequestError, ContextOverflowError, RateLimited, RequestTooLarge, RetryableError
from glasshound.models.hosted.errors import MAX_MESSAGE, ProviderError, classify_error


def meaning(message, status=400, headers=None):
    return classify_error(ProviderError({"error": {"message": message}}, status, headers), "http://host", Secrets())


@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("This model's maximum context length is 8192 tokens. However, you requested 9000 tokens.", 8192),
        ("prompt is too long: 213462 tokens > 200000 maximum", 200_000),
        ("input length and `max_tokens` exceed context limit: 198157 + 21333 > 200000", 200_000),
        ("The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).", 1_048_575),
        ("the request exceeds the available context size (4096 tokens), try increasing it", 4096),
        ("This model's maximum prompt length is 131,072 but the request contains 537812 tokens.", 131_072),
        ("Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192", 8192),
        ("The decoder prompt (length 5000) is longer than the maximum model length of 4096.", 4096),
        ("Prompt contains 40000 tokens, too large for model with 32768 maximum context length", 32_768),
        ("prompt token count of 130000 exceeds the limit of 128000", 128_000),
        ("Input tokens exceed the configured limit of 272000 tokens.", 272_000),
        ("Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000.", 30_000),
        ("Your input exceeds the context window of this model.", None),
        ("Input is too long for requested model.", None),
        ("Input length 140000 exceeds the maximum allowed input length of 131040 tokens.", 131_040),
        ("Prompt exceeds max length", None),
        ("the input length exceeds the context length", None),
    ],
)
def test_the_wordings_of_a_full_window(message, window):
    error = meaning(message)
    assert isinstance(error, ContextOverflowError) and error.window == window


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "image exceeds 5 MB maximum: 12000000 bytes > 5242880 bytes", BadRequestError),
        (400, "Image size exceeds the limit of 5242880", BadRequestError),
        (413, "Request Entity Too Large", RequestTooLarge),
        (404, "No endpoints found that support image input", BadRequestError),
        (500, "image input is not supported - hint: you may need to provide the mmproj", BadRequestError),
        (500, "this model is missing data required for image input", BadRequestError),
        (500, "Could not fetch the image. Retry, or contact support.", RetryableError),
        (400, "registry.ollama.ai/library/gemma3:4b does not support tools", GlasshoundError),
        (400, "Failed to call a function. Please adjust your prompt.", RetryableError),
        (422, "Unknown field", BadRequestError),
        (400, "Your credit balance is too low to access the API.", GlasshoundError),
        (400, "API key not valid. Please pass a valid API key.", GlasshoundError),
        (402, "Payment required", GlasshoundError),
        (403, "Forbidden", GlasshoundError),
        (429, "Too many tokens per minute. Reduce the length of your prompts.", RateLimited),
        (429, "You exceeded your current quota, please check your plan and billing details.", GlasshoundError),
        (429, "You exceeded your current quota, please check your plan. Please retry in 21.5s.", RateLimited),
        (
            429,
            "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 45000.",
            ContextOverflowError,
        ),
        (429, "Rate limit reached for gpt-4o on tokens per min (TPM): Limit 30000, Used 29000.", RateLimited),
        (408, "Timeout", RetryableError),
        (409, "Conflict", RetryableError),
        (500, "", RetryableError),
        (500, "the request exceeds the available context size", ContextOverflowError),
    ],
)
def test_statuses(status, message, kind):
    error = meaning(message, status)
    assert type(error) is kind and message in error.worded("en") and message in error.worded("zh-TW")


@pytest.mark.parametrize(
    ("headers", "message", "seconds"),
    [
        ({"retry-after": "2"}, "", 2),
        ({"retry-after": "2", "retry-after-ms": "1500"}, "", 1.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, "", 0),
        ({"retry-after": "soon"}, "", None),
        ({"retry-after": "inf"}, "", None),
        ({}, "Please try again in 250ms.", 0.25),
    ],
)
def test_the_wait_that_a_server_asks_for(headers, message, seconds):
    assert meaning(message, 429, headers).after == seconds


@pytest.mark.parametrize(("quota", "kind"), [("RequestsPerMinute", RateLimited), ("RequestsPerDay", GlasshoundError)])
def test_gemini_says_in_its_details_which_quota_ran_out(quota, kind):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "21s"}]
    body = [{"error": {"message": "You exceeded your current quota.", "details": details}}]
    error = classify_error(ProviderError(body, 429), "http://host", Secrets())
    assert type(error) is kind and getattr(error, "after", 21) == 21


def test_a_filtered_prompt_is_no_reason_to_drop_images():
    body = {"error": {"message": "The prompt triggered the content management policy.", "code": "content_filter"}}
    assert classify_error(ProviderError(body, 400), "http://host", Secrets()).code == "models.filtered"


def test_a_wait_until_a_date():
    assert 500 < meaning("", 503, {"retry-after": formatdate(time.time() + 600, usegmt=True)}).after <= 600


def test_a_long_message_is_cut():
    assert len(meaning("word\n" * 100_000).data["message"]) == MAX_MESSAGE
