"""The web application: the main page, its event stream, and the routes that act."""

import asyncio
import json
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from glasshound.core.crash_log import report_crash
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, lang_of
from glasshound.core.turn_commands import Steer, TurnCommand
from glasshound.engine.harness import HARNESSES
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import MAX_PROMPT
from glasshound.journal.store import Journal, SessionInfo
from glasshound.ui.commands import slash, user_shell
from glasshound.ui.commands.path_completion import PathCompleter
from glasshound.ui.commands.registry import SLASH_COMMANDS
from glasshound.ui.web import prompt_box
from glasshound.ui.web.explain_tab import compare_page
from glasshound.ui.web.forks import ForkSubmission, fork_options
from glasshound.ui.web.frontend import WebReply
from glasshound.ui.web.live import LivePage, stream
from glasshound.ui.web.query import whole_number
from glasshound.ui.web.recovery import remedy_for
from glasshound.ui.web.session_list import delete_session, rename_session
from glasshound.ui.web.sidebar import EXAMPLES, options_for, sidebar_state
from glasshound.ui.web.templating import templates
from glasshound.ui.web.turns import Submission, TurnRunner
from glasshound.ui.web.uploads import MAX_UPLOAD
from glasshound.ui.web.views import view_routes

LANGUAGE_COOKIE, THEME_COOKIE = "glasshound_lang", "glasshound_theme"
HTTP_STATUS = {
    "journal.no_session": 404,
    "page.no_event": 404,
    "journal.in_use": 409,
    "journal.not_running": 409,
    "sessions.stop_first": 409,
    "core.crashed": 500,
}
T = TypeVar("T")


class CommandRequest(msgspec.Struct):
    session: str
    command: TurnCommand


class DialogSubmission(msgspec.Struct):
    dialog: str
    answer: list[str] | None


class TaskRequest(msgspec.Struct):
    stop: bool


class RenameRequest(msgspec.Struct):
    name: str


class WebApp:
    """Handlers that are not async run in a thread."""

    def __init__(self, options: SessionOptions, lang: Lang) -> None:
        self.options, self.lang = options, lang
        self.turns = TurnRunner(options)
        self._closed = asyncio.Event()
        self._paths = PathCompleter()
        routes = [
            Route("/", self.page),
            Route("/s/{session}", self.page),
            Route("/s/{session}/rename", self.rename, methods=["POST"]),
            Route("/s/{session}/delete", self.delete, methods=["POST"]),
            Route("/compare", self.compare),
            *view_routes(self.language),
            Route("/stream", self.event_stream),
            Route("/sidebar", self.sidebar, methods=["POST"]),
            Route("/uploads", self.upload, methods=["POST"]),
            Route("/turns", self.submit, methods=["POST"]),
            Route("/history", lambda _: _json(prompt_box.history())),
            Route("/completions", self.complete, methods=["POST"]),
            Route("/dialogs", self.answer, methods=["POST"]),
            Route("/forks", self.fork, methods=["POST"]),
            Route("/tasks/{task}", self.task, methods=["GET", "POST"]),
            Route("/commands", self.command, methods=["POST"]),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ]
        handlers: dict[Any, Any] = {
            GlasshoundError: self._error_response,
            Exception: self._error_response,
            ClientDisconnect: lambda *_: Response(None, 400),
        }
        self.app = Starlette(routes=routes, exception_handlers=handlers)

    async def close(self) -> None:
        await self.turns.close()
        self._closed.set()

    def language(self, request: Request) -> Lang:
        accepted = request.headers.get("accept-language", "")
        return lang_of(request.cookies.get(LANGUAGE_COOKIE) or _preferred_language(accepted) or self.lang)

    def page(self, request: Request) -> Response:
        lang = self.language(request)
        with Journal() as journal:
            info = journal.find(request.path_params["session"]) if request.path_params else None
            live = LivePage(journal, info.session if info else "", lang)
            for _ in live.catch_up():
                pass
            html = templates(lang).get_template("page.html").render(
                info=info,
                parent=journal.parent_of(live.session),
                family=len(journal.fork_tree(info.session)) if info else 0,
                live=live,
                turn=msgspec.json.encode(live.running_turn(live.state)).decode(),
                cookies={"language": LANGUAGE_COOKIE, "theme": THEME_COOKIE},
                theme=request.cookies.get(THEME_COOKIE, ""),
                examples=EXAMPLES,
                commands=SLASH_COMMANDS,
                max_bytes=MAX_UPLOAD,
                folder=SessionOptions().folder_for(info),
                harnesses=HARNESSES,
            )  # fmt: skip
        return HTMLResponse(html)

    async def rename(self, request: Request) -> Response:
        name = (await _body(request, RenameRequest)).name
        await asyncio.to_thread(rename_session, request.path_params["session"], name)
        return _json({})

    async def delete(self, request: Request) -> Response:
        await asyncio.to_thread(delete_session, request.path_params["session"])
        await self.turns.close_idle(request.path_params["session"])
        return _json({})

    def compare(self, request: Request) -> Response:
        a, b = (request.query_params.get(side, "") for side in "ab")
        with Journal() as journal:
            return HTMLResponse(compare_page(journal, a, b, self.language(request), request.cookies.get(THEME_COOKIE)))

    async def event_stream(self, request: Request) -> Response:
        resumed = request.headers.get("last-event-id")
        after = whole_number({"after": resumed} if resumed else request.query_params, "after")
        session = request.query_params.get("session", "")
        if not after:  # a page that has events of a session which is gone learns from the stream of its deletion
            session = info.session if (info := _session_info(session)) else ""
        messages = stream(session, after, self.language(request), self._closed)
        return StreamingResponse(messages, media_type="text/event-stream")

    async def sidebar(self, request: Request) -> Response:
        prompt = await _body(request, Submission)
        base = SessionOptions() if prompt.steers else self.options  # a running turn may not have this server's flags
        options, info = options_for(base, prompt.session, prompt.chosen), _session_info(prompt.session)
        state = await asyncio.to_thread(sidebar_state, options, prompt.chosen.backend, info, self.language(request))
        return _json(state)

    async def upload(self, request: Request) -> Response:
        return _json(await self.turns.uploads.receive(request.query_params.get("name", ""), request.stream()))

    async def submit(self, request: Request) -> Response:
        prompt = await _body(request, Submission)
        if not (prompt.steers and prompt.session) or slash.parse(prompt.text) or user_shell.parse(prompt.text):
            reply = await self.turns.submit(prompt, self.language(request))
        elif prompt.uploads:
            raise GlasshoundError("page.files_must_wait")
        else:
            _send_command(CommandRequest(prompt.session, Steer(prompt.text)))
            reply = WebReply(steered=True)
        if prompt.typed and not reply.unsent:
            await asyncio.to_thread(prompt_box.remember, prompt.text)
        return _json(reply)

    async def complete(self, request: Request) -> Response:
        prompt = await _body(request, Submission)
        folder = options_for(self.options, prompt.session, prompt.chosen).folder_for(_session_info(prompt.session))
        return _json(await self._paths.complete(prompt.text, folder) or [])

    async def answer(self, request: Request) -> Response:
        given = await _body(request, DialogSubmission)
        return _json(await self.turns.answer(given.dialog, given.answer))

    async def fork(self, request: Request) -> Response:
        options = await asyncio.to_thread(fork_options, await _body(request, ForkSubmission), self.turns.options)
        return _json(await self.turns.fork(options, self.language(request)))

    async def task(self, request: Request) -> Response:
        task = request.path_params["task"]
        if request.method != "POST":
            frontend = self.turns.frontend_of(task)
            return HTMLResponse(frontend.progress_html if frontend else "")
        if not (await _body(request, TaskRequest)).stop:
            return _json(await self.turns.rejoin(task))
        self.turns.stop(task)
        return _json({})

    async def command(self, request: Request) -> Response:
        _send_command(await _body(request, CommandRequest))
        return _json({})

    def _error_response(self, request: Request, error: Exception) -> Response:
        error = report_crash(error)
        lang, status = self.language(request), HTTP_STATUS.get(error.code, 400)
        if request.headers.get("sec-fetch-mode") == "navigate":
            return HTMLResponse(templates(lang).get_template("lost.html").render(cause=error.worded(lang)), status)
        remedy = {"Glasshound-Remedy": json.dumps(remedy_for(error.code, lang))}
        return PlainTextResponse(error.worded(lang), status, remedy)


def _preferred_language(accepted: str) -> str | None:
    ranges = re.findall(r"(?i)(?:^|,)\s*(en|zh)\b[\w-]*\s*(?:;\s*q=([01](?:\.\d*)?))?", accepted)
    return max(ranges, key=lambda pair: float(pair[1] or 1))[0] if ranges else None


def _send_command(request: CommandRequest) -> None:
    if isinstance(request.command, Steer) and len(request.command.text) > MAX_PROMPT:
        raise GlasshoundError("turn.prompt_too_long", limit=MAX_PROMPT)
    if isinstance(request.command, Steer):  # it waits in the journal until a turn reads it
        request.command.text = prompt_box.masked(request.command.text)
    with Journal() as journal:
        journal.send_command(journal.find(request.session).session, request.command)


def _session_info(session: str | None) -> SessionInfo | None:
    if not session:
        return None
    with Journal() as journal:
        return journal.find(session)


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")


async def _body(request: Request, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(await request.body(), type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise GlasshoundError("page.bad_request", cause=error) from error
