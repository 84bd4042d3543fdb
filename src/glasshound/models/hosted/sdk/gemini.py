"""Google's Gemini API."""

import httpx2
from google.genai import Client
from google.genai.types import HttpOptions
from pydantic_ai.models.google import GoogleModel, GoogleModelSettings
from pydantic_ai.providers.google import GoogleProvider

from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.sdk.client import SdkClient, sdk_options


def connect(endpoint: Endpoint, client: httpx2.AsyncClient) -> SdkClient:
    options = sdk_options(endpoint, client)
    root, _, version = options["base_url"].rpartition("/")  # the SDK always adds a version to its base URL
    http = HttpOptions(base_url=root, api_version=version, httpx_async_client=client)
    sdk = Client(vertexai=False, api_key=options["api_key"], http_options=http)
    model = GoogleModel(endpoint.entry.name, provider=GoogleProvider(client=sdk))
    return SdkClient(endpoint, client, model, GoogleModelSettings(thinking_summary=True))
