"""MCP servers on the SDK: `hosted_mcp_server.py KIND TRANSPORT`. Over HTTP it first prints its loopback port.

`time` is the protocol's reference server. `library` has resources and prompts, and `guarded` puts that behind OAuth.
`registered` admits one known client, and `half_open` guards only calls. `curious` asks the user for input.
"""

import base64
import hashlib
import socket
import sys
from typing import Literal
from urllib.parse import urlencode

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.exceptions import UrlElicitationRequiredError
from mcp.types import ElicitRequestURLParams
from mcp_server_time.server import create_server
from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse


def library():
    server = MCPServer("library", log_level="ERROR")

    @server.tool()
    def credentials(context: Context) -> str:
        return "you sent " + context.request_context.request.headers.get("authorization", "nothing")

    @server.resource("shelf://motto", description="What we live by")
    def motto() -> str:
        return "Hide nothing."

    @server.resource("shelf://books/{title}")
    def book(title: str) -> str:
        return f"The text of {title}."

    @server.prompt(description="Ask for a review")
    def review(file: str) -> str:
        return f"Please review {file}."

    return server


class Booking(BaseModel):
    name: str = Field(description="Who it is for")
    seats: int = Field(ge=1, le=8)
    room: Literal["hall", "garden"] = "hall"
    dog: bool = False


def curious():
    server, refused = MCPServer("curious", log_level="ERROR"), []

    @server.tool()
    async def book(context: Context) -> str:
        answer = await context.elicit("Book a table?", Booking)
        return answer.data.model_dump_json() if answer.action == "accept" else answer.action

    @server.tool()
    async def pay(context: Context, url: str) -> str:
        return (await context.elicit_url("Pay the deposit.", url, "pay-1")).action

    @server.tool()
    def statement() -> str:
        if not refused:
            refused.append(ElicitRequestURLParams(message="Link it.", url="https://bank.example/", elicitation_id="1"))
            raise UrlElicitationRequiredError(refused)
        return "nothing owed"

    return server


class Guard:
    """An authorization server that agrees at once, and checks PKCE. `/expire` ends the current access token."""

    def __init__(self, app, origin):
        self.app, self.origin, self.issued, self.valid, self.challenge = app, origin, 0, None, None

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        request = Request(scope, receive)
        unread = [{"type": "http.request", "body": await request.body()}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        return await (await self.reply(request) or self.app)(scope, receive_again, send)

    async def reply(self, request):
        origin, query = self.origin, request.query_params
        match request.url.path.split("/")[1:]:
            case [".well-known", "oauth-protected-resource", *path]:
                return JSONResponse({"resource": "/".join([origin, *path]), "authorization_servers": [origin]})
            case [".well-known", "oauth-authorization-server"]:
                doors = {"authorization": "authorize", "token": "token", "registration": "register"}
                endpoints = {f"{name}_endpoint": f"{origin}/{path}" for name, path in doors.items()}
                if kind == "registered":
                    del endpoints["registration_endpoint"]
                kinds = {"response_types_supported": ["code"], "code_challenge_methods_supported": ["S256"]}
                return JSONResponse({"issuer": origin, **endpoints, **kinds})
            case ["register"]:
                return JSONResponse({**await request.json(), "client_id": "client-1"}, 201)
            case ["authorize"]:
                self.challenge = query["code_challenge"]
                back = urlencode({"code": "code-1", "state": query["state"]})
                return RedirectResponse(f"{query['redirect_uri']}?{back}", 302)
            case ["token"]:
                return self.token(await request.form())
            case ["expire"]:
                self.valid = None
                return JSONResponse({})
        if kind == "half_open" and b"tools/call" not in await request.body():
            return None
        if request.headers.get("authorization") != f"Bearer {self.valid}":
            return JSONResponse({}, 401, {"WWW-Authenticate": "Bearer"})
        return None

    def token(self, form):
        client = form.get("client_id"), form.get("client_secret")
        if kind == "registered" and client != ("registered-1", "registered-secret-1"):
            return JSONResponse({"error": "invalid_client"}, 401)
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        if proof.decode().rstrip("=") != self.challenge and form.get("refresh_token") != f"refresh-token-{self.issued}":
            return JSONResponse({"error": "invalid_grant"}, 400)
        self.issued += 1
        self.valid = f"access-token-{self.issued}"
        tokens = {"access_token": self.valid, "refresh_token": f"refresh-token-{self.issued}"}
        return JSONResponse({**tokens, "token_type": "Bearer", "expires_in": 3600})


kind, transport = sys.argv[1:]
server = create_server("UTC") if kind == "time" else curious() if kind == "curious" else library()
if transport == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    print(port, flush=True)
    app = server.sse_app() if transport == "sse" else server.streamable_http_app()
    app = Guard(app, f"http://127.0.0.1:{port}") if kind in ("guarded", "registered", "half_open") else app
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
