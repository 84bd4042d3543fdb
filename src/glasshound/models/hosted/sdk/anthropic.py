"""Anthropic's Messages API."""

import warnings

import httpx2
from anthropic import AsyncAnthropic
from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings, AnthropicStaleThinkingBlockWarning
from pydantic_ai.providers.anthropic import AnthropicProvider

from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.sdk.client import SdkClient, sdk_options

# The SDK's own version is newer than other servers know, and takes no sampling settings.
_COMMON_VERSION = {"anthropic-version": "2023-06-01"}
# A mark on the request as a whole would do for Anthropic, but gateways refuse it.
_CACHING = AnthropicModelSettings(
    anthropic_cache_instructions=True, anthropic_cache_tool_definitions=True, anthropic_cache_messages=True
)


def connect(endpoint: Endpoint, client: httpx2.AsyncClient) -> SdkClient:
    # After compaction the library asks again, letting the API drop older thinking. The journal shows both requests.
    warnings.simplefilter("ignore", AnthropicStaleThinkingBlockWarning)
    headers = _COMMON_VERSION if endpoint.imitates_anthropic else None
    sdk = AsyncAnthropic(**sdk_options(endpoint, client), default_headers=headers, max_retries=0)
    model = AnthropicModel(endpoint.entry.name, provider=AnthropicProvider(anthropic_client=sdk))
    return SdkClient(endpoint, client, model, _CACHING | AnthropicModelSettings(thinking_summary=True))
