"""The page itself, its stream, and what the user does on it."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from glasshound.core.commands import Steer, TurnCommand
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang, lang_of
from glasshound.engine.harness import HARNESSES
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import MAX_PROMPT
from glasshound.extensions.extensions import Extensions
from glasshound.journal.store import Journal, SessionInfo
from glasshound.models.catalog import Catalog
from glasshound.ui.commands import slash
from glasshound.ui.web.explain_tab import compare_page
from glasshound.ui.web.forks import ForkOrder, options_of
from glasshound.ui.web.frontend import Reply
from glasshound.ui.web.live import Follower, listing, stream
from glasshound.ui.web.sidebar import EXAMPLES, options_for, outlook
from glasshound.ui.web.templating import templates
from glasshound.ui.web.turns import Prompt, Turns
from glasshound.ui.web.uploads import MAX_UPLOAD
from glasshound.ui.web.views import view_routes

LANGUAGE_COOKIE, THEME_COOKIE = "glasshound_lang", "glasshound_theme"
STATUS = {"journal.no_session": 404, "page.no_event": 404, "journal.in_use": 409, "journal.not_running": 409}
T = TypeVar("T")


class CommandRequest(msgspec.Struct):
    session: str
    command: TurnCommand


class DialogAnswer(msgspec.Struct):
    dialog: str
    answer: list[str] | None


class TaskOrder(msgspec.Struct):
    stop: bool


class Site:
    """Handlers that are not async run in a thread."""

    def __init__(self, options: SessionOptions, lang: Lang) -> None:
        self.options, self.lang = options, lang
        self.turns = Turns(options)
        self._closed = asyncio.Event()
        routes = [
            Route("/", self.page),
            Route("/s/{session}", self.page),
            Route("/compare", self.compare),
            *view_routes(self.language),
            Route("/stream", self.follow),
            Route("/outlook", self.look_ahead, methods=["POST"]),
            Route("/uploads", self.upload, methods=["POST"]),
            Route("/turns", self.enter, methods=["POST"]),
            Route("/dialogs", self.answer, methods=["POST"]),
            Route("/forks", self.fork, methods=["POST"]),
            Route("/tasks/{task}", self.task, methods=["GET", "POST"]),
            Route("/commands", self.command, methods=["POST"]),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
        ]
        handlers: dict[Any, Any] = {GlasshoundError: self._failure, ClientDisconnect: lambda *_: Response(None, 400)}
        self.app = Starlette(routes=routes, exception_handlers=handlers)

    async def close(self) -> None:
        await self.turns.close()
        self._closed.set()

    def language(self, request: Request) -> Lang:
        accepted = request.headers.get("accept-language", "")
        return lang_of(request.cookies.get(LANGUAGE_COOKIE) or _preferred(accepted) or self.lang)

    def page(self, request: Request) -> Response:
        lang = self.language(request)
        with Journal() as journal:
            info = journal.find(request.path_params["session"]) if request.path_params else None
            follower = Follower(journal, info.session if info else "", lang)
            for _ in follower.catch_up():
                pass
            html = templates(lang).get_template("page.html").render(
                info=info,
                parent=journal.parent_of(follower.session),
                family=len(journal.fork_tree(info.session)) if info else 0,
                follower=follower,
                turn=msgspec.json.encode(follower.running_turn(follower.state)).decode(),
                sessions=listing(journal, follower.session, lang),
                cookies={"language": LANGUAGE_COOKIE, "theme": THEME_COOKIE},
                theme=request.cookies.get(THEME_COOKIE, ""),
                examples=EXAMPLES,
                most_bytes=MAX_UPLOAD,
                **_on_offer(info),
            )  # fmt: skip
        return HTMLResponse(html)

    def compare(self, request: Request) -> Response:
        a, b = (request.query_params.get(side, "") for side in "ab")
        with Journal() as journal:
            return HTMLResponse(compare_page(journal, a, b, self.language(request), request.cookies.get(THEME_COOKIE)))

    async def follow(self, request: Request) -> Response:
        after = request.headers.get("last-event-id") or request.query_params.get("after", "0")
        if not (after.isdecimal() and len(after) < 18):
            raise GlasshoundError("page.bad_request", cause=f"after={after}")
        info = _info(request.query_params.get("session"))
        messages = stream(info.session if info else "", int(after), self.language(request), self._closed)
        return StreamingResponse(messages, media_type="text/event-stream")

    async def look_ahead(self, request: Request) -> Response:
        prompt = await _body(request, Prompt)
        base = SessionOptions() if prompt.steers else self.options  # a running turn may not have this server's flags
        options, past = options_for(base, prompt.session, prompt.chosen), _info(prompt.session)
        return _json(await asyncio.to_thread(outlook, options, prompt.chosen.backend, past, self.language(request)))

    async def upload(self, request: Request) -> Response:
        return _json(await self.turns.uploads.receive(request.query_params.get("name", ""), request.stream()))

    async def enter(self, request: Request) -> Response:
        prompt = await _body(request, Prompt)
        if not (prompt.steers and prompt.session) or slash.parse(prompt.text):
            return _json(await self.turns.enter(prompt, self.language(request)))
        if prompt.uploads:
            raise GlasshoundError("page.files_must_wait")
        _leave(CommandRequest(prompt.session, Steer(prompt.text)))
        return _json(Reply(steered=True))

    async def answer(self, request: Request) -> Response:
        given = await _body(request, DialogAnswer)
        return _json(await self.turns.answer(given.dialog, given.answer))

    async def fork(self, request: Request) -> Response:
        options = await asyncio.to_thread(options_of, await _body(request, ForkOrder), self.turns.options)
        return _json(await self.turns.fork(options, self.language(request)))

    async def task(self, request: Request) -> Response:
        task = request.path_params["task"]
        if request.method != "POST":
            frontend = self.turns.face_of(task)
            return HTMLResponse(frontend.how_far if frontend else "")
        if not (await _body(request, TaskOrder)).stop:
            return _json(await self.turns.rejoin(task))
        self.turns.stop(task)
        return _json({})

    async def command(self, request: Request) -> Response:
        _leave(await _body(request, CommandRequest))
        return _json({})

    def _failure(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, GlasshoundError)
        lang, status = self.language(request), STATUS.get(error.code, 400)
        if request.headers.get("sec-fetch-mode") == "navigate":
            return HTMLResponse(templates(lang).get_template("lost.html").render(cause=error.worded(lang)), status)
        return PlainTextResponse(error.worded(lang), status)


def _preferred(accepted: str) -> str | None:
    """The one of our two languages that an Accept-Language header weighs most."""
    ranges = re.findall(r"(?i)(?:^|,)\s*(en|zh)\b[\w-]*\s*(?:;\s*q=([01](?:\.\d*)?))?", accepted)
    return max(ranges, key=lambda pair: float(pair[1] or 1))[0] if ranges else None


def _on_offer(info: SessionInfo | None) -> dict[str, Any]:
    folder = SessionOptions().folder_for(info)
    offer: dict[str, Any] = {"folder": folder, "harnesses": HARNESSES, "models": []}
    with suppress(GlasshoundError):  # the outlook names a broken file, and sessions can still be read
        hooks = Extensions.without_session(folder).hooks
        offer["models"] = sorted(Catalog(hooks).listing(), key=lambda model: not model.ready)
    return offer


def _leave(order: CommandRequest) -> None:
    if isinstance(order.command, Steer) and len(order.command.text) > MAX_PROMPT:
        raise GlasshoundError("turn.prompt_too_long", limit=MAX_PROMPT)
    with Journal() as journal:
        journal.send_command(journal.find(order.session).session, order.command)


def _info(session: str | None) -> SessionInfo | None:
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
