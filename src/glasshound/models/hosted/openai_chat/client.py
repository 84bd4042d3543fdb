"""A client for the Chat Completions protocol."""

import re

import httpx2

from glasshound.core.messages import Json
from glasshound.models.base import ModelRequest
from glasshound.models.hosted.client import StreamingClient
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.errors import WANTS_RESPONSES, ProviderError
from glasshound.models.hosted.openai_chat.request import TEMPLATE_RULES, ChatRequestBuilder, remedies
from glasshound.models.hosted.openai_chat.response import ChatAssembler
from glasshound.models.hosted.quirks import Quirks


class ChatClient(StreamingClient):
    route, history_field, answer_field = "chat/completions", "messages", "choices"

    def __init__(self, endpoint: Endpoint, client: httpx2.AsyncClient) -> None:
        super().__init__(endpoint, client, Quirks(remedies))
        self._builder = ChatRequestBuilder(endpoint)

    def _body(self, request: ModelRequest) -> Json:
        return self._builder.body(request)

    def _assembler(self) -> ChatAssembler:
        return ChatAssembler()

    def _is_fixable(self, error: ProviderError) -> bool:
        # llama-server answers 500 when the model's chat template raises an exception.
        rejected = error.status in (400, 422) or (error.status == 500 and re.search(TEMPLATE_RULES, error.message))
        return bool(rejected) and not WANTS_RESPONSES.search(error.message)
