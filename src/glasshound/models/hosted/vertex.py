"""Vertex AI: signing in with Google's Application Default Credentials, and Claude's route there."""

import asyncio
import threading
import warnings
from collections.abc import Callable
from typing import Any

import httpx2

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.core.secrets import Secrets
from glasshound.models.base import ModelRequest
from glasshound.models.hosted.anthropic_messages.client import MessagesClient
from glasshound.models.hosted.endpoint import Endpoint
from glasshound.models.hosted.facts import ModelFacts

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class GoogleSignIn:
    """An httpx request hook that adds an access token, and renews it when it expires."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self._lock = secrets, threading.Lock()
        self._credentials: Any = None

    async def __call__(self, request: httpx2.Request) -> None:
        if not (self._credentials and self._credentials.valid):
            await asyncio.to_thread(self._sign_in)
            self._secrets.add([self._credentials.token])
        self._credentials.apply(request.headers)

    def _sign_in(self) -> None:
        import google.auth
        from google.auth.exceptions import GoogleAuthError
        from google.auth.transport.requests import Request

        warnings.filterwarnings("ignore", module=r"google\.auth\b")  # they would garble the screen
        try:
            with self._lock:
                self._credentials = self._credentials or google.auth.default([_SCOPE])[0]
                if not self._credentials.valid:
                    self._credentials.refresh(Request())
        except GoogleAuthError as error:
            raise GlasshoundError("models.google_sign_in", cause=self._secrets.mask(str(error.args[0]))) from error


class VertexMessagesClient(MessagesClient):
    """Vertex takes the model's name in the URL, and the API's version in the body."""

    def __init__(self, endpoint: Endpoint, client: httpx2.AsyncClient, facts: Callable[[], ModelFacts]) -> None:
        self.route = f"models/{endpoint.entry.name}:streamRawPredict"
        super().__init__(endpoint, client, facts)

    def _body(self, request: ModelRequest) -> Json:
        body = {name: value for name, value in super()._body(request).items() if name != "model"}
        return {"anthropic_version": "vertex-2023-10-16", **body}
