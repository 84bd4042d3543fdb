"""Sets up each provider's SDK. They are slow to import, so each function imports only its own."""

import warnings

import httpx2

from glasshound.core.messages import Json
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.sdk.client import SdkClient


def _responses(endpoint: Endpoint, client: httpx2.AsyncClient) -> SdkClient:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
    from pydantic_ai.providers.openai import OpenAIProvider

    sdk = AsyncOpenAI(**_options(endpoint, client), max_retries=0)
    model = OpenAIResponsesModel(endpoint.entry.name, provider=OpenAIProvider(openai_client=sdk))
    # The journal is the only history, so the server stores none, and reasoning travels encrypted.
    return SdkClient(endpoint, client, model, OpenAIResponsesModelSettings(openai_store=False))


def _anthropic(endpoint: Endpoint, client: httpx2.AsyncClient) -> SdkClient:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicModel, AnthropicModelSettings, AnthropicStaleThinkingBlockWarning
    from pydantic_ai.providers.anthropic import AnthropicProvider

    # After compaction pydantic-ai retries, letting the API drop older thinking. The journal shows both requests.
    warnings.simplefilter("ignore", AnthropicStaleThinkingBlockWarning)
    # The SDK's API version is newer than other servers know, and takes no sampling settings.
    headers = {"anthropic-version": "2023-06-01"} if endpoint.imitates_anthropic else None
    sdk = AsyncAnthropic(**_options(endpoint, client), default_headers=headers, max_retries=0)
    model = AnthropicModel(endpoint.entry.name, provider=AnthropicProvider(anthropic_client=sdk))
    # One cache mark on the whole request would do for Anthropic, but gateways reject it.
    settings = AnthropicModelSettings(
        anthropic_cache_instructions=True,
        anthropic_cache_tool_definitions=True,
        anthropic_cache_messages=True,
        thinking_summary=True,
    )
    return SdkClient(endpoint, client, model, settings)


def _gemini(endpoint: Endpoint, client: httpx2.AsyncClient) -> SdkClient:
    from google.genai import Client
    from google.genai.types import HttpOptions
    from pydantic_ai.models.google import GoogleModel, GoogleModelSettings
    from pydantic_ai.providers.google import GoogleProvider

    options = _options(endpoint, client)
    root, _, version = options["base_url"].rpartition("/")  # the SDK always adds a version to its base URL
    http = HttpOptions(base_url=root, api_version=version, httpx_async_client=client)
    sdk = Client(vertexai=False, api_key=options["api_key"], http_options=http)
    model = GoogleModel(endpoint.entry.name, provider=GoogleProvider(client=sdk))
    return SdkClient(endpoint, client, model, GoogleModelSettings(thinking_summary=True))


def _options(endpoint: Endpoint, client: httpx2.AsyncClient) -> Json:
    """The SDKs require a key. `SdkClient` puts in the real one as each request is sent."""
    return {"api_key": "none", "base_url": endpoint.url._replace(query="").geturl(), "http_client": client}


CONNECTORS = {"responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
