"""Sets up each provider's SDK. They are slow to import, so each function imports only its own."""

import httpx2

from glasshound.core.messages import Json
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.sdk.client import SdkClient


def _gemini(endpoint: Endpoint, client: httpx2.AsyncClient) -> SdkClient:
    from google.genai import Client
    from google.genai.types import HttpOptions
    from pydantic_ai.models.google import GoogleModel, GoogleModelSettings
    from pydantic_ai.providers.google import GoogleProvider

    options = _options(endpoint, client)
    on_vertex = endpoint.entry.type == "vertex"
    base = options["base_url"].removesuffix("/publishers/google") if on_vertex else options["base_url"]
    root, _, version = base.rpartition("/")  # the SDK always adds a version to its base URL, and on Vertex a publisher
    http = HttpOptions(base_url=root, api_version=version, httpx_async_client=client)
    sdk = Client(vertexai=on_vertex, api_key=options["api_key"], http_options=http)
    model = GoogleModel(endpoint.entry.name, provider=GoogleProvider(client=sdk))
    return SdkClient(endpoint, client, model, GoogleModelSettings(thinking_summary=True))


def _bedrock(endpoint: Endpoint, client: httpx2.AsyncClient) -> SdkClient:
    from glasshound.models.hosted.sdk.bedrock import BedrockClient

    return BedrockClient(endpoint, client)


def _options(endpoint: Endpoint, client: httpx2.AsyncClient) -> Json:
    """The SDKs require a key. `SdkClient` puts in the real one as each request is sent."""
    return {"api_key": "none", "base_url": endpoint.url._replace(query="").geturl(), "http_client": client}


CONNECTORS = {"gemini": _gemini, "bedrock": _bedrock}
