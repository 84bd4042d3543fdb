"""OpenAI's Responses API."""

import httpx2
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
from pydantic_ai.providers.openai import OpenAIProvider

from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.sdk.client import SdkClient, sdk_options


def connect(endpoint: Endpoint, client: httpx2.AsyncClient) -> SdkClient:
    sdk = AsyncOpenAI(**sdk_options(endpoint, client), max_retries=0)
    model = OpenAIResponsesModel(endpoint.entry.name, provider=OpenAIProvider(openai_client=sdk))
    # The journal is the only history, so the server keeps none, and reasoning travels encrypted.
    return SdkClient(endpoint, client, model, OpenAIResponsesModelSettings(openai_store=False))
