"""A session as one HTML file that needs no server."""

import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from markupsafe import Markup

from glasshound.batch.jobs import Result
from glasshound.core import events
from glasshound.core.i18n import Lang, translate
from glasshound.insight.explain.analysis import explain
from glasshound.insight.export.bundle import Bundle, media_of
from glasshound.insight.pictures import picture_type
from glasshound.journal.store import Journal
from glasshound.ui.render import batch
from glasshound.ui.render.events import UNPRINTABLE
from glasshound.ui.web.explain_tab import explain_tab
from glasshound.ui.web.model_tab import model_view
from glasshound.ui.web.static_page import StaticPage, static_templates
from glasshound.ui.web.templating import pretty

# MERGED: Every request and context of an exported page, with each piece once. `static/export.js` puts one together.


class Inputs:
    def __init__(self, bundle: Bundle, lang: Lang) -> None:
        self.all: list[dict[str, Any]] = []
        self.links: dict[str, str] = {}  # in place of those to a sub-agent's own page
        self._pieces: dict[str, int] = {}
        for session, history in bundle.histories.items():
            own, agent = session == bundle.session, ""
            for event in history:
                if isinstance(event, events.RunStart) and not own:
                    agent = f"{event.agent} · "
                elif isinstance(event, events.Request | events.Context):
                    anchor = f"context-{event.seq}" if own else f"context-{event.seq}-{session}"
                    self.links[f"{session}#context-{event.seq}"] = f' href="#{anchor}"'
                    step = (
                        translate("page.step", lang, number=event.step)
                        if event.step
                        else translate("page.compaction", lang)
                    )
                    name = f"{agent}{step} · {translate(f'page.{event.type}', lang)}"
                    self.all.append({"anchor": anchor, "name": name, "session": session, **self._packed(event)})

    @property
    def data(self) -> dict[str, Any]:
        return {"pieces": [*self._pieces], "inputs": self.all}

    def _packed(self, event: events.Request | events.Context) -> dict[str, Any]:
        if isinstance(event, events.Context):
            return {"text": self._piece(event.text), "kept": event.kept}
        fields = [
            (
                pretty(name),
                [self._piece(pretty(item)) for item in value]
                if isinstance(value, list)
                else self._piece(pretty(value)),
                event.kept.get(name),
            )
            for name, value in event.body.items()
        ]
        return {"fields": fields}

    def _piece(self, text: str) -> int:
        """JSON goes as text, since a script would round its long numbers and reorder its keys."""
        return self._pieces.setdefault(text, len(self._pieces))


# Text has its quotes escaped, so only an attribute can match.
_SERVED = re.compile(r' (?:src|href)="/s/([^"?]*)[^"]*"')


def session_html(journal: Journal, session: str, lang: Lang) -> str:
    bundle = Bundle(journal, session)
    history = bundle.histories[session]
    still, inputs = StaticPage(bundle, session, lang), Inputs(bundle, lang)
    addresses = dict(_files(bundle)) | inputs.links
    starts = [event for event in history if isinstance(event, events.RunStart)]
    explained = explain(session, bundle.stored_events(session, 0, events.STREAMED))
    html = static_templates(lang).get_template("export.html").render(
        page=still,
        title=" ".join(starts[0].prompt[:400].split())[:80] if starts else "",
        last=history[-1] if history else None,
        forked=any(isinstance(event, events.Fork) for event in history),
        has_inputs=bool(inputs.all),
        model=model_view(bundle, session),
        explained=Markup(explain_tab(explained, lang, served=False)),
        unprintable=UNPRINTABLE.pattern,
        inputs=_as_data(inputs.data),
        tokens=_as_data(_token_facts(bundle)),
    )  # fmt: skip
    return _SERVED.sub(lambda found: addresses.get(found[1], ""), html)


def batch_html(name: str, results: Sequence[Result], lang: Lang) -> str:
    template = static_templates(lang).get_template("batch.html")
    summary, runs = batch.summary(results, lang), batch.runs(results, lang)
    return template.render(name=name, summary=summary, each=runs, results=results)


def _files(bundle: Bundle) -> Iterator[tuple[str, str]]:
    """What the page would ask its server for, by the address that it would ask at."""
    for event in bundle.histories[bundle.session]:
        for place, media in enumerate(media_of(event)):
            yield (
                f"{bundle.session}/media/{event.seq}/{place}",
                _source(media.media_type, bundle.journal.blob(media.digest)),
            )
        if isinstance(event, events.ToolResult):
            for place, path in enumerate(event.images):
                if data := bundle.picture(event, place):
                    yield f"{bundle.session}/images/{event.seq}/{place}", _source(picture_type(path), data)


def _source(media_type: str, data: bytes) -> str:
    return f' src="data:{Markup.escape(media_type)};base64,{b64encode(data).decode()}"'


def _token_facts(bundle: Bundle) -> dict[str, dict[int, Any]]:
    """Drawn beforehand, each token's popover would take a kilobyte, so `export.js` fills one in from these."""
    return {
        session: {
            token.seq: (
                token.id,
                token.probability,
                token.rank,
                token.draft,
                [*map(msgspec.structs.astuple, token.top)],
            )
            for token in history
            if isinstance(token, events.Token)
        }
        for session, history in bundle.histories.items()
    }


def _as_data(value: object) -> Markup:
    """For a script element, which only a `<` could end."""
    return Markup(msgspec.json.encode(value).replace(b"<", b"\\u003c").decode())
