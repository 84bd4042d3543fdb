"""Amazon Bedrock's Converse API. boto3 signs and sends the requests, so they are recorded by its hooks."""

import asyncio
import json
from typing import Any

import botocore.session
import httpx2
from botocore import UNSIGNED
from botocore.config import Config
from botocore.exceptions import BotoCoreError
from pydantic_ai.exceptions import ModelAPIError, ModelHTTPError
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models.bedrock import BedrockConverseModel, BedrockModelSettings
from pydantic_ai.providers.bedrock import BedrockProvider

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Request
from glasshound.core.files import expand_user
from glasshound.models.base import ModelRequest
from glasshound.models.hosted.endpoint import Endpoint, aws_region
from glasshound.models.hosted.errors import ProviderError, causes
from glasshound.models.hosted.protocol import ModelResponse, as_object
from glasshound.models.hosted.sdk.client import EXCHANGE, SdkClient, SdkExchange


class BedrockClient(SdkClient):
    def __init__(self, endpoint: Endpoint, client: httpx2.AsyncClient) -> None:
        config = Config(
            connect_timeout=client.timeout.connect,
            read_timeout=client.timeout.read,
            retries={"total_max_attempts": 1},  # the engine retries, and records it
            signature_version=UNSIGNED if endpoint.key else "v4",
        )
        authority = endpoint.entry.custom_endpoint.ca_certs_path
        try:
            self._aws = botocore.session.get_session().create_client(
                "bedrock-runtime",
                aws_region(),
                endpoint_url=endpoint.url.geturl(),
                verify=str(expand_user(authority)) if authority else None,
                config=config,
            )
        except BotoCoreError as error:
            raise _not_signed_in(error) from error
        self._aws.meta.events.register("before-send", self._record)
        model = BedrockConverseModel(endpoint.entry.name, provider=BedrockProvider(bedrock_client=self._aws))
        settings = BedrockModelSettings(
            bedrock_cache_instructions=True, bedrock_cache_tool_definitions=True, bedrock_cache_messages=True
        )
        super().__init__(endpoint, client, model, settings)

    async def close(self) -> None:
        await super().close()
        self._aws.close()

    async def _ask(
        self, request: ModelRequest, messages: list[ModelMessage], exchange: SdkExchange
    ) -> ModelResponse | None:
        self._loop = asyncio.get_running_loop()
        try:
            return await super()._ask(request, messages, exchange)
        except BotoCoreError as error:
            raise _not_signed_in(error) from error

    def _record(self, request: Any, **_: object) -> None:
        """It runs on one of boto3's threads, which waits until the request is in the journal."""
        request.headers.update(self._endpoint.credentials | self._endpoint.headers)
        exchange = EXCHANGE.get()
        exchange.send(Request(json.loads(request.body)))
        asyncio.run_coroutine_threadsafe(exchange.recorded.acquire(), self._loop).result()

    def _convert_error(self, error: Exception, response: httpx2.Response | None) -> Exception:
        if not isinstance(error, ModelAPIError):
            return super()._convert_error(error, response)
        if said := as_object(as_object(error.body).get("Error")):
            status = error.status_code if isinstance(error, ModelHTTPError) else 200
            return ProviderError({"error": {"message": said.get("Message"), "code": said.get("Code")}}, status)
        names = " ".join(type(cause).__name__ for cause in causes(error))
        if "Credential" in names:
            return _not_signed_in(error.__cause__ or error)
        return (httpx2.ConnectError if "EndpointConnectionError" in names else httpx2.ReadError)(error.message)


def _not_signed_in(error: BaseException) -> GlasshoundError:
    """Only the kind of error is shown, as its text may hold what a credential command printed."""
    return GlasshoundError("models.aws_sign_in", cause=type(error).__name__)
