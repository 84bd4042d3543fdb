"""The routes that only read the journal. They run in threads, so that a long session does not hold up a turn."""

from collections.abc import Callable
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang
from glasshound.insight.explain.analysis import explain_stored
from glasshound.insight.export.bundle import media_of
from glasshound.insight.media import picture, picture_type
from glasshound.journal.queries import events_of
from glasshound.journal.request_delta import DeltaCodec
from glasshound.journal.store import Journal
from glasshound.ui.commands.export import format_named
from glasshound.ui.web.context_tab import context_view
from glasshound.ui.web.explain_tab import explain_tab
from glasshound.ui.web.forks import fork_form, fork_tree
from glasshound.ui.web.live import LAST_SEQ, session_list, unfolded_card, unfolded_steps
from glasshound.ui.web.model_tab import model_view
from glasshound.ui.web.templating import macros

E = TypeVar("E", bound=events.Event)
T = TypeVar("T")
Handler = Callable[[Journal, Request, Lang], Response | str]


def view_routes(language: Callable[[Request], Lang]) -> list[Route]:
    def route(path: str, view: Handler) -> Route:
        def endpoint(request: Request) -> Response:
            with Journal() as journal:
                answer = view(journal, request, language(request))
            return answer if isinstance(answer, Response) else HTMLResponse(answer)

        return Route(path, endpoint)

    return [
        route("/sessions", _search),
        route("/s/{session}/cards/{seq:int}", _card),
        route("/s/{session}/folds/{seq:int}/{steps:int}", _fold),
        route("/s/{session}/tokens/{seq:int}", _token),
        route("/s/{session}/context", _context),
        route("/s/{session}/context/{seq:int}", _context),
        route("/s/{session}/inputs/{seq:int}", _exact_input),
        route("/s/{session}/model", _model),
        route("/s/{session}/export/{format}", _export),
        route("/s/{session}/explain", _explain),
        route("/s/{session}/explain/{step}", _explain),
        route("/s/{session}/steps/{step:int}/fork", _fork_form),
        route("/s/{session}/forks", _forks),
        route("/s/{session}/media/{seq:int}/{index:int}", _media),
        route("/s/{session}/images/{seq:int}/{index:int}", _image),
    ]


def _search(journal: Journal, request: Request, lang: Lang) -> str:
    return session_list(journal, request.query_params.get("shown", ""), lang, request.query_params.get("search") or " ")


def _card(journal: Journal, request: Request, lang: Lang) -> str:
    session, seq = request.path_params["session"], request.path_params["seq"]
    return unfolded_card(journal, session, seq, lang, nested="nested" in request.query_params).__html__()


def _fold(journal: Journal, request: Request, lang: Lang) -> str:
    return "".join(element.__html__() for element in unfolded_steps(journal, lang=lang, **request.path_params))


def _token(journal: Journal, request: Request, lang: Lang) -> str:
    session, token = request.path_params["session"], _event(journal, request, events.Token)
    harness = family = ""
    for event in events_of(journal, session, events.RunStart, events.ModelInfo):
        if event.seq > token.seq:
            break
        if isinstance(event, events.RunStart):
            harness = event.harness
        elif isinstance(event, events.ModelInfo):
            family = event.family
    controls = bool(token.step) and harness == "native" and not journal.parent_of(session)  # no other can be forked
    return str(macros(lang, "loop.html").token_facts(token, family, controls))


def _context(journal: Journal, request: Request, lang: Lang) -> str:
    session, seq = request.path_params["session"], request.path_params.get("seq")
    return str(macros(lang, "context.html").view(context_view(journal, session, seq), session))


def _exact_input(journal: Journal, request: Request, lang: Lang) -> Response:
    seq = request.path_params["seq"]
    stored = journal.stored_events(request.path_params["session"], skip=events.STREAMED)
    match next((event for event in map(DeltaCodec().unpack, stored) if event.seq == seq), None):
        case events.Request(body=body):
            return JSONResponse(body)
        case events.Context(text=text):
            return PlainTextResponse(text)
    raise GlasshoundError("page.no_event", seq=seq)


def _model(journal: Journal, request: Request, lang: Lang) -> str:
    return str(macros(lang, "model.html").view(model_view(journal, request.path_params["session"])))


def _fork_form(journal: Journal, request: Request, lang: Lang) -> str:
    return str(macros(lang, "forks.html").form(fork_form(journal, **request.path_params)))


def _forks(journal: Journal, request: Request, lang: Lang) -> str:
    session = journal.find(request.path_params["session"]).session
    return str(macros(lang, "forks.html").view(fork_tree(journal, session), session))


def _explain(journal: Journal, request: Request, lang: Lang) -> str:
    explanation = explain_stored(journal, journal.find(request.path_params["session"]).session)
    return explain_tab(explanation, lang, request.path_params.get("step"))


def _export(journal: Journal, request: Request, lang: Lang) -> Response:
    session, export = journal.find(request.path_params["session"]).session, format_named(request.path_params["format"])
    headers = {"Content-Disposition": f'attachment; filename="{export.file_name(session)}"'}
    return Response(b"".join(export.write(journal, session, lang)), headers=headers, media_type=export.media_type)


def _media(journal: Journal, request: Request, lang: Lang) -> Response:
    media = _item(media_of(_event(journal, request, events.Event)), request)
    return Response(journal.blob(media.digest), media_type=media.media_type)


def _image(journal: Journal, request: Request, lang: Lang) -> Response:
    result = _event(journal, request, events.ToolResult)
    path = _item(result.images, request)
    if (data := picture(journal, result, path)) is None:
        raise GlasshoundError("page.no_event", seq=request.path_params["seq"])
    return Response(data, media_type=picture_type(path))


def _event(journal: Journal, request: Request, kind: type[E]) -> E:
    seq = request.path_params["seq"]
    event = journal.event(request.path_params["session"], min(seq, LAST_SEQ))
    if not isinstance(event, kind):
        raise GlasshoundError("page.no_event", seq=seq)
    return event


def _item(items: tuple[T, ...], request: Request) -> T:
    if (index := request.path_params["index"]) >= len(items):
        raise GlasshoundError("page.no_event", seq=request.path_params["seq"])
    return items[int(index)]
