"""The methods that an editor calls."""

import asyncio
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema
from acp.core import DEFAULT_STDIO_BUFFER_LIMIT_BYTES
from pydantic import BaseModel

from glasshound.core.crash_log import report_crash
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.files import real_path
from glasshound.core.i18n import Lang, translate
from glasshound.core.messages import Json
from glasshound.core.settings import load_settings
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.extensions.mcp.config import parse_entry
from glasshound.journal.store import Journal
from glasshound.models.catalog import Catalog
from glasshound.models.local.menu import menu_item
from glasshound.ui.acp.prompts import PromptBlock
from glasshound.ui.acp.session import AcpSession
from glasshound.ui.signals import stop_on_signals

McpServers = Sequence[schema.HttpMcpServer | schema.SseMcpServer | schema.AcpMcpServer | schema.McpServerStdio] | None
PAGE_SIZE = 200
LOGIN_FLAG = "--login"
_ERROR_CODES = {
    # On this code an editor offers the ways to sign in.
    **dict.fromkeys(("turn.no_model", "models.missing_key", "acp.not_set_up"), -32000),
    **dict.fromkeys(("journal.no_session", "acp.no_session"), -32002),
    **dict.fromkeys(("acp.no_option", "acp.relative", "acp.bad_cursor", "acp.no_method"), -32602),
}
_CAPABILITIES = schema.AgentCapabilities(
    load_session=True,
    prompt_capabilities=schema.PromptCapabilities(image=True, audio=True, embedded_context=True),
    mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
    session_capabilities=schema.SessionCapabilities(
        list=schema.SessionListCapabilities(),
        close=schema.SessionCloseCapabilities(),
        additional_directories=schema.SessionAdditionalDirectoriesCapabilities(),
    ),
)


async def serve(options: SessionOptions, lang: Lang) -> None:
    sys.stdout = protocol_out = os.fdopen(os.dup(1), "w")
    reader, writer = await acp.stdio_streams(limit=DEFAULT_STDIO_BUFFER_LIMIT_BYTES)
    os.dup2(2, 1)  # output from a plugin or its child would break the protocol
    sys.stdout = sys.stderr
    agent = AcpAgent(replace(options, interactive=True), lang)
    serving = asyncio.create_task(acp.run_agent(cast(acp.Agent, agent), writer, reader))
    stop_on_signals(serving.cancel)
    with protocol_out, suppress(asyncio.CancelledError):
        try:
            await serving
        finally:
            await agent.close()


class AcpAgent:
    def __init__(self, options: SessionOptions, lang: Lang) -> None:
        self._options, self._lang = options, lang
        self._sessions: dict[str, AcpSession] = {}
        self._editor_can = schema.ClientCapabilities()

    def on_connect(self, conn: acp.Client) -> None:
        self._editor = conn

    async def close(self) -> None:
        await asyncio.gather(*(opened.close() for opened in self._sessions.values()))

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        self._editor_can = client_capabilities or self._editor_can
        about = schema.Implementation(name="glasshound", title="Glasshound", version=version("glasshound"))
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=_CAPABILITIES,
            agent_info=about,
            auth_methods=[self._auth_method()],
        )

    async def authenticate(self, method_id: str, **_: Any) -> schema.AuthenticateResponse:
        """The key is typed in a terminal, so this only checks that there now is a model to use."""
        with self._protocol_errors():
            if method_id != "login":
                raise GlasshoundError("acp.no_method", method=method_id[:50])
            if not _is_set_up(self._options.model or load_settings()[0].model):
                raise GlasshoundError("acp.not_set_up")
        for opened in self._sessions.values():
            opened.session.models.reload()
        return schema.AuthenticateResponse()

    def _auth_method(self) -> schema.TerminalAuthMethod | schema.AuthMethodAgent:
        """Only an editor that can open a terminal may be offered one. Older editors say so under `_meta`."""
        can, name = self._editor_can, translate("acp.login", self._lang)
        if not ((can.auth and can.auth.terminal) or (can.field_meta or {}).get("terminal-auth")):
            return schema.AuthMethodAgent(id="login", name=name, description=translate("acp.login_by_hand", self._lang))
        command = {"command": sys.executable, "args": ["-P", "-m", "glasshound", LOGIN_FLAG], "label": name}
        return schema.TerminalAuthMethod(
            id="login",
            name=name,
            description=translate("help.login_only", self._lang),
            args=[LOGIN_FLAG],
            field_meta={"terminal-auth": command},
        )

    async def new_session(
        self, cwd: str, mcp_servers: McpServers = None, additional_directories: list[str] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        with self._protocol_errors():
            opened = await self._open(self._options, cwd, additional_directories, mcp_servers)
            return schema.NewSessionResponse(
                session_id=opened.session.id, modes=opened.modes, config_options=opened.options
            )

    async def load_session(
        self,
        cwd: str,
        session_id: str,
        mcp_servers: McpServers = None,
        additional_directories: list[str] | None = None,
        **_: Any,
    ) -> schema.LoadSessionResponse:
        await self.close_session(session_id)
        with self._protocol_errors():
            options = replace(self._options, resume=session_id, model=None, agent=None)
            opened = await self._open(options, cwd, additional_directories, mcp_servers)
            await opened.replay()
            return schema.LoadSessionResponse(modes=opened.modes, config_options=opened.options)

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        with self._protocol_errors(), Journal() as journal:
            if cursor and not re.fullmatch("[0-9]{1,9}", cursor):
                raise GlasshoundError("acp.bad_cursor", cursor=cursor[:100])
            start = int(cursor or 0)
            found = journal.sessions(real_path(Path(cwd)) if cwd else None, limit=start + PAGE_SIZE + 1)[start:]
        listed = [
            schema.SessionInfo(
                session_id=info.session,
                cwd=info.folder,
                title=info.name or info.title,
                updated_at=datetime.fromtimestamp(info.updated, UTC).isoformat(),
            )
            for info in found[:PAGE_SIZE]
            if info.folder
        ]
        cursor = str(start + PAGE_SIZE) if found[PAGE_SIZE:] else None
        return schema.ListSessionsResponse(sessions=listed, next_cursor=cursor)

    async def close_session(self, session_id: str, **_: Any) -> None:
        if opened := self._sessions.pop(session_id, None):
            await opened.close()

    async def prompt(self, session_id: str, prompt: list[PromptBlock], **_: Any) -> schema.PromptResponse:
        with self._protocol_errors():
            return schema.PromptResponse(stop_reason=await self._session(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if opened := self._sessions.get(session_id):
            opened.cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        await self.set_config_option("mode", session_id, mode_id)

    async def set_config_option(
        self, config_id: str, session_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        with self._protocol_errors():
            opened = self._session(session_id)
            opened.set_option(config_id, str(value))
            return schema.SetSessionConfigOptionResponse(config_options=opened.options)

    async def _open(
        self, options: SessionOptions, cwd: str, added: list[str] | None, servers: McpServers
    ) -> AcpSession:
        for path in (cwd, *(added or ())):
            if not Path(path).is_absolute():
                raise GlasshoundError("acp.relative", path=path)
        folders = [*options.add_dirs, *map(Path, added or ())]
        session = await Session(replace(options, folder=Path(cwd), add_dirs=folders)).open()
        for one in servers or ():
            try:
                entry = parse_entry(one.name, _entry(one), Path("mcpServers"))
                session.extensions.servers.from_editor[one.name] = entry
            except GlasshoundError as error:  # as in a file, a bad entry is reported and skipped
                session.notify(Notice(error.code, error.data))
        id, forms = options.resume or session.id, self._editor_can.elicitation
        self._sessions[id] = AcpSession(session, self._editor, id, has_forms=bool(forms and forms.form))
        return self._sessions[id]

    def _session(self, session_id: str) -> AcpSession:
        if session_id not in self._sessions:
            raise GlasshoundError("acp.no_session", session=session_id[:100])
        return self._sessions[session_id]

    @contextmanager
    def _protocol_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 (a request's boundary)
            failure = report_crash(error)
            raise acp.RequestError(_ERROR_CODES.get(failure.code, -32603), failure.worded(self._lang)) from None


def _is_set_up(model: str | None) -> bool:
    """Whether the chosen model has its key. With none chosen, any model that the editor can offer will do."""
    ready = {one.name: one.ready for one in Catalog().listing()}
    return (
        ready.get(model, True) if model else any(is_ready and not menu_item(name) for name, is_ready in ready.items())
    )


def _entry(server: BaseModel) -> Json:
    """Return the server as an entry of `mcp_servers.json`."""
    fields: Json = server.model_dump(exclude_none=True) | {"literal": True}
    return fields | {key: {one["name"]: one["value"] for one in fields.get(key, ())} for key in ("env", "headers")}
