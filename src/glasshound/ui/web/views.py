"""The routes that only read the journal. They run in threads, so that a long session does not hold up a turn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang
from glasshound.insight.explain.analysis import explain_stored
from glasshound.insight.find import tools_called
from glasshound.insight.media import media_of, picture, picture_type
from glasshound.journal.queries import events_of
from glasshound.journal.request_delta import DeltaCodec
from glasshound.journal.store import Journal
from glasshound.ui.commands.export import format_named
from glasshound.ui.web.changes_tab import changes_tab
from glasshound.ui.web.context_tab import context_view, sent_picture
from glasshound.ui.web.explain_tab import explain_tab
from glasshound.ui.web.find import hit_list, way_to
from glasshound.ui.web.forks import fork_form, fork_tree
from glasshound.ui.web.live import LAST_SEQ, unfolded_card, unfolded_steps
from glasshound.ui.web.model_tab import model_view
from glasshound.ui.web.session_list import session_form, session_list
from glasshound.ui.web.templating import macros

E = TypeVar("E", bound=events.Event)


def view_routes(language: Callable[[Request], Lang]) -> list[Route]:
    def route(path: str, view: Callable[..., Response | str]) -> Route:
        def endpoint(request: Request) -> Response:
            with Journal() as journal:
                answer = view(Views(journal, language(request), request.query_params), **request.path_params)
            return answer if isinstance(answer, Response) else HTMLResponse(answer)

        return Route(path, endpoint)

    return [
        route("/sessions", Views.sessions),
        route("/s/{session}/manage", Views.session_form),
        route("/s/{session}/find", Views.find),
        route("/s/{session}/tools", Views.tools),
        route("/s/{session}/way", Views.way),
        route("/s/{session}/cards/{seq:int}", Views.card),
        route("/s/{session}/folds/{seq:int}/{steps:int}", Views.fold),
        route("/s/{session}/tokens/{seq:int}", Views.token),
        route("/s/{session}/tokens/{seq:int}/{index:int}", Views.scored_token),
        route("/s/{session}/context", Views.context),
        route("/s/{session}/context/{seq:int}", Views.context),
        route("/s/{session}/context/{seq:int}.{part:int}", Views.context),
        route("/s/{session}/inputs/{seq:int}", Views.exact_input),
        route("/s/{session}/sent/{digest}", Views.sent_picture),
        route("/s/{session}/model", Views.model),
        route("/s/{session}/changes", Views.changes),
        route("/s/{session}/changes/{turn:int}", Views.changes),
        route("/s/{session}/export/{format}", Views.export),
        route("/s/{session}/explain", Views.explain),
        route("/s/{session}/explain/{step}", Views.explain),
        route("/s/{session}/steps/{step:int}/fork", Views.fork_form),
        route("/s/{session}/forks", Views.forks),
        route("/s/{session}/media/{seq:int}/{index:int}", Views.media),
        route("/s/{session}/images/{seq:int}/{index:int}", Views.image),
    ]


@dataclass
class Views:
    """Answers one request. Each method takes its route's path parameters."""

    journal: Journal
    lang: Lang
    query: Mapping[str, str]

    def sessions(self) -> str:
        return session_list(self.journal, self.lang, self.query)

    def session_form(self, session: str) -> str:
        return session_form(self.journal, session, self.lang)

    def find(self, session: str) -> str:
        return hit_list(self.journal, self.journal.find(session).session, self.query, self.lang)

    def tools(self, session: str) -> Response:
        return JSONResponse(tools_called(self.journal, session))

    def way(self, session: str) -> Response:
        return JSONResponse(way_to(self.journal, session, self.query.get("to", ""), self.lang))

    def card(self, session: str, seq: int) -> str:
        return unfolded_card(self.journal, session, seq, self.lang, nested="nested" in self.query).__html__()

    def fold(self, session: str, seq: int, steps: int) -> str:
        return "".join(element.__html__() for element in unfolded_steps(self.journal, session, seq, steps, self.lang))

    def token(self, session: str, seq: int) -> str:
        token, harness, family = self._event(session, seq, events.Token), "", ""
        for event in events_of(self.journal, session, events.RunStart, events.ModelInfo):
            if event.seq > seq:
                break
            if isinstance(event, events.RunStart):
                harness = event.harness
            elif isinstance(event, events.ModelInfo):
                family = event.family
        can_fork = bool(token.step) and harness == "native" and not self.journal.parent_of(session)
        return str(macros(self.lang, "loop.html").token_facts(token, family, can_fork))

    def scored_token(self, session: str, seq: int, index: int) -> str:
        delta = self._event(session, seq, events.Delta)
        if index >= len(delta.tokens):
            raise GlasshoundError("page.no_event", seq=seq)
        return str(macros(self.lang, "loop.html").scored_token_facts(delta.tokens[index], delta.channel))

    def context(self, session: str, seq: int | None = None, part: int | None = None) -> str:
        return str(macros(self.lang, "context.html").view(context_view(self.journal, session, seq, part), session))

    def sent_picture(self, session: str, digest: str) -> Response:
        if not (file := sent_picture(events_of(self.journal, session, events.Request), digest)):
            raise GlasshoundError("page.no_event", seq=digest)
        return Response(file.data, media_type=file.media_type)

    def exact_input(self, session: str, seq: int) -> Response:
        stored = self.journal.stored_events(session, skip=events.STREAMED)
        match next((event for event in map(DeltaCodec().unpack, stored) if event.seq == seq), None):
            case events.Request(body=body):
                return JSONResponse(body)
            case events.Context(text=text):
                return PlainTextResponse(text)
        raise GlasshoundError("page.no_event", seq=seq)

    def model(self, session: str) -> str:
        return str(macros(self.lang, "model.html").view(model_view(self.journal, session)))

    def changes(self, session: str, turn: int = 0) -> str:
        return changes_tab(self.journal, session, turn, self.query, self.lang)

    def fork_form(self, session: str, step: int) -> str:
        return str(macros(self.lang, "forks.html").form(fork_form(self.journal, session, step)))

    def forks(self, session: str) -> str:
        session = self.journal.find(session).session
        return str(macros(self.lang, "forks.html").view(fork_tree(self.journal, session), session))

    def explain(self, session: str, step: str | None = None) -> str:
        return explain_tab(explain_stored(self.journal, self.journal.find(session).session), self.lang, step)

    def export(self, session: str, format: str) -> Response:
        session, export = self.journal.find(session).session, format_named(format)
        headers = {"Content-Disposition": f'attachment; filename="{export.file_name(session)}"'}
        data = b"".join(export.write(self.journal, session, self.lang))
        return Response(data, headers=headers, media_type=export.media_type)

    def media(self, session: str, seq: int, index: int) -> Response:
        media = media_of(self._event(session, seq, events.Event))
        if index >= len(media):
            raise GlasshoundError("page.no_event", seq=seq)
        return Response(self.journal.blob(media[index].digest), media_type=media[index].media_type)

    def image(self, session: str, seq: int, index: int) -> Response:
        result = self._event(session, seq, events.ToolResult)
        if index >= len(result.images) or (data := picture(self.journal, result, result.images[index])) is None:
            raise GlasshoundError("page.no_event", seq=seq)
        return Response(data, media_type=picture_type(result.images[index]))

    def _event(self, session: str, seq: int, kind: type[E]) -> E:
        event = self.journal.event(session, min(seq, LAST_SEQ))
        if not isinstance(event, kind):
            raise GlasshoundError("page.no_event", seq=seq)
        return event
