"""A session, or a batch's results, as one HTML file that needs no server."""

import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from markupsafe import Markup

from glasshound.core import events
from glasshound.core.i18n import Lang
from glasshound.insight.explain.analysis import explain
from glasshound.insight.export.bundle import Bundle
from glasshound.insight.media import media_of, picture_type
from glasshound.journal.store import Journal
from glasshound.ui.render import batch
from glasshound.ui.render.events import UNPRINTABLE
from glasshound.ui.web.context_tab import entries_of
from glasshound.ui.web.explain_tab import explain_tab
from glasshound.ui.web.model_tab import model_view
from glasshound.ui.web.static_page import StaticPage, static_templates
from glasshound.ui.web.templating import macros, pretty

if TYPE_CHECKING:  # it imports the engine, which an export does not need
    from glasshound.batch.jobs import BatchJob, Result


# Text has its quotes escaped, so only an attribute can match.
_SERVED = re.compile(r' (?:src|href)="/s/([^"?]*)[^"]*"')


def session_html(journal: Journal, session: str, lang: Lang, run: "tuple[BatchJob, Result] | None" = None) -> str:
    bundle = Bundle(journal, session)
    history = bundle.histories[session]
    page, inputs = StaticPage(bundle, session, lang), ExportedInputs(bundle, lang)
    replacements = dict(_embedded_files(bundle)) | inputs.links
    starts = [event for event in history if isinstance(event, events.RunStart)]
    explained = explain(session, bundle.stored_events(session, 0, events.STREAMED))
    html = static_templates(lang).get_template("export.html").render(
        page=page,
        run=run,
        title=" ".join(starts[0].prompt[:400].split())[:80] if starts else "",
        last=history[-1] if history else None,
        forked=any(isinstance(event, events.Fork) for event in history),
        has_inputs=bool(inputs.all),
        model=model_view(bundle, session),
        explained=Markup(explain_tab(explained, lang, served=False)),
        unprintable=UNPRINTABLE.pattern,
        inputs=_script_json({"pieces": [*inputs.pieces], "inputs": inputs.all}),
        tokens=_script_json(_token_facts(bundle)),
    )  # fmt: skip
    return _SERVED.sub(lambda found: replacements.get(found[1], ""), html)


def run_html(journal: Journal, job: "BatchJob", result: "Result", lang: Lang) -> str:
    """A batch run's session, with its outcome and a link to the batch's page."""
    assert result.session
    return session_html(journal, result.session, lang, (job, result))


def batch_html(name: str, results: Sequence["Result"], lang: Lang) -> str:
    tables = {"summary": batch.summary(results, lang), "runs": batch.runs(results, lang)}
    return static_templates(lang).get_template("batch.html").render(tables, name=name, results=results)


class ExportedInputs:
    """Every request and context, with each piece stored once. `static/export.js` reassembles them."""

    def __init__(self, bundle: Bundle, lang: Lang) -> None:
        self.all: list[dict[str, Any]] = []
        self.links: dict[str, str] = {}  # these replace the links to a sub-agent's own page
        self.pieces: dict[str, int] = {}
        for session, history in bundle.histories.items():
            own, agent = session == bundle.session, ""
            names = {one.event.seq: macros(lang, "context.html").name_of(one).strip() for one in entries_of(history)}
            for event in history:
                if isinstance(event, events.RunStart) and not own:
                    agent = f"{event.agent} · "
                elif isinstance(event, events.Request | events.Context):
                    anchor = f"context-{event.seq}" if own else f"context-{event.seq}-{session}"
                    self.links[f"{session}#context-{event.seq}"] = f' href="#{anchor}"'
                    about = {"anchor": anchor, "name": f"{agent}{names[event.seq]}", "session": session}
                    self.all.append({**about, "step": event.step, **self._encoded(event)})

    def _encoded(self, event: events.Request | events.Context) -> dict[str, Any]:
        if isinstance(event, events.Context):
            return {"text": self._piece(event.text), "kept": event.kept}
        fields = [(pretty(name), self._value(value), event.kept.get(name)) for name, value in event.body.items()]
        return {"fields": fields}

    def _value(self, value: object) -> int | list[int]:
        return [self._piece(pretty(item)) for item in value] if isinstance(value, list) else self._piece(pretty(value))

    def _piece(self, text: str) -> int:
        """JSON is stored as text, since a script would round its long numbers and reorder its keys."""
        return self.pieces.setdefault(text, len(self.pieces))


def _embedded_files(bundle: Bundle) -> Iterator[tuple[str, str]]:
    """Yield the URL of each image, audio and video file, and a `src` attribute that embeds it."""
    for event in bundle.histories[bundle.session]:
        for index, media in enumerate(media_of(event)):
            data = bundle.journal.blob(media.digest)
            yield f"{bundle.session}/media/{event.seq}/{index}", _src(media.media_type, data)
        if isinstance(event, events.ToolResult):
            for index, path in enumerate(event.images):
                if image := bundle.picture(event, index):
                    yield f"{bundle.session}/images/{event.seq}/{index}", _src(picture_type(path), image)


def _src(media_type: str, data: bytes) -> str:
    return f' src="data:{Markup.escape(media_type)};base64,{b64encode(data).decode()}"'


def _token_facts(bundle: Bundle) -> dict[str, dict[str, Any]]:
    """A rendered popover would take a kilobyte for each token, so `export.js` builds it from these."""
    return {session: dict(_facts_by_token(history)) for session, history in bundle.histories.items()}


def _facts_by_token(history: Sequence[events.AnyEvent]) -> Iterator[tuple[str, tuple[object, ...]]]:
    """Yield each token's id, probability, rank, draft, alternatives, and own index among those."""
    for event in history:
        if isinstance(event, events.Token):
            top = [(other.text, other.probability, other.cut) for other in event.top]
            place = next((index for index, other in enumerate(event.top) if other.id == event.id), None)
            yield str(event.seq), (event.id, event.probability, event.rank, event.draft, top, place)
        elif isinstance(event, events.Delta):
            for index, token in enumerate(event.tokens):
                others = [(other.text, other.probability) for other in token.top]
                yield f"{event.seq}/{index}", (None, token.probability, None, None, others, token.place)


def _script_json(value: object) -> Markup:
    """Return JSON that is safe in a script element, which only a `<` could end."""
    return Markup(msgspec.json.encode(value).replace(b"<", b"\\u003c").decode())
