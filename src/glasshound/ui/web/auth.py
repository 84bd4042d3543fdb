"""Authentication. The web UI can run commands, so every request is checked here first.

No cookie grants anything, because a browser sends its cookies to every port of a host. The browser keeps the token in
local storage, which belongs to one port, and the scripts send it with each request.
"""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from glasshound.core.i18n import Lang, in_web_ui, translate
from glasshound.core.local_server import foreign_header
from glasshound.ui.web.signing import signature_of
from glasshound.ui.web.templating import templates
from glasshound.ui.web.uploads import MAX_UPLOAD

MAX_BODY = 10_000_000  # bytes; enough for the longest prompt
HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "media-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


@dataclass
class AuthMiddleware:
    app: ASGIApp
    language: Callable[[Request], Lang]
    token: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    _ticket: str | None = None

    def new_ticket(self) -> str:
        """Return a one-time stand-in for the token, for the browser's command line, which other users can read."""
        self._ticket = secrets.token_urlsafe(24)
        return self._ticket

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        in_web_ui.set(True)  # for this request's task, and the threads and tasks that it starts
        await self._responder(Request(scope))(scope, receive, send_with_headers)

    def _responder(self, request: Request) -> ASGIApp:
        headers = request.headers
        if header := foreign_header(headers):
            return self._refusal(request, f"page.wrong_{header}", 403)
        if self._ticket and _matches(request.query_params.get("ticket", ""), self._ticket):
            self._ticket = None
            return RedirectResponse(request.url.replace_query_params(token=self.token), 303)
        if not self._is_allowed(request):
            if "text/html" not in headers.get("accept", ""):
                return self._refusal(request, "page.no_token", 403)
            # A reload or a link carries no token. This page retries with the one in local storage.
            return HTMLResponse(templates(self.language(request)).get_template("locked.html").render(), 403)
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > _limit(request):
            return self._refusal(request, "page.too_large", 413)
        return self.app

    def _is_allowed(self, request: Request) -> bool:
        path, query = request.scope["path"], request.query_params
        return (
            path.startswith("/static/")
            or _matches(request.headers.get("authorization", ""), f"Bearer {self.token}")
            or _matches(query.get("token", ""), self.token)
            or (request.method in ("GET", "HEAD") and _matches(query.get("signature", ""), signature_of(path)))
        )

    def _refusal(self, request: Request, code: str, status: int) -> ASGIApp:
        return PlainTextResponse(translate(code, self.language(request), limit=_limit(request)), status)


def _matches(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(), secret.encode())


def _limit(request: Request) -> int:
    return MAX_UPLOAD if request.scope["path"] == "/uploads" else MAX_BODY
