"""A session rendered with the web UI's templates into one file that needs no server."""

from base64 import b64encode
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import cast

from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup
from msgspec import structs

from glasshound.core import events
from glasshound.core.i18n import Lang
from glasshound.journal.queries import SubAgentRuns, sub_agent_runs
from glasshound.ui.web.chat import ChatView, HistoryMarks
from glasshound.ui.web.context_tab import ContextView, EventStore, ModelInput, context_view
from glasshound.ui.web.dom import Element, Patches
from glasshound.ui.web.find import TimelineView
from glasshound.ui.web.loop_tab import LoopView
from glasshound.ui.web.templating import preloaded, templates


class StaticPage:
    """The chat and the loop link to `#context-SEQ`, so a page must give each of `contexts` that id."""

    def __init__(self, store: EventStore, session: str, lang: Lang) -> None:
        self.session, self._store = session, store
        chat, loop = ChatView(session, lang, Patches()), LoopView(session, lang, Patches(), served=False)
        self.chat, self.loop, marks = chat.root, loop.root, HistoryMarks(chat, loop)
        self.timeline = TimelineView(lang, Patches())
        self.tokens: list[tuple[events.Token, str]] = []  # each with its model's family
        self.has_scored_tokens = False  # a server's, which come on deltas
        self._steps: dict[int, int | None] = {}  # by seq
        self._inputs: list[int] = []
        family = ""
        for event in _joined(store.stored_events(session)):
            loop.draw(event)
            if isinstance(event, events.Token):
                self.tokens.append((event, family))
            elif isinstance(event, events.Delta) and event.tokens:
                self.has_scored_tokens = True
            elif isinstance(event, events.ModelInfo):
                family = event.family
            elif isinstance(event, ModelInput):
                self._inputs.append(event.seq)
            self._steps[event.seq] = event.step
            if not isinstance(event, events.STREAMED):  # the chat would only remove these again
                chat.draw(event)
                marks.draw(event)
                self.timeline.draw(event)
        self.unfinished = chat.turn is not None
        for form in chat.forms.values():
            chat.dom.remove(form)
        self._runs: dict[str, SubAgentRuns] = {}  # by session
        self._draw_sub_agents(loop, lang)

    @cached_property
    def contexts(self) -> dict[int, ContextView | None]:
        return {seq: context_view(self._store, self.session, seq) for seq in self._inputs}

    def repeat(self, macro: str, step: int) -> Markup:
        """Return what a macro of the Loop tab drew in a step, with other ids, to show it a second time."""
        ids = {f"{macro}-{seq}" for seq, its_step in self._steps.items() if its_step == step}
        if not (elements := [element for element in _descendants(self.loop) if element.id in ids]):
            raise LookupError(f"the loop drew no {macro} in step {step}")
        return Markup("".join(_renamed(element).__html__() for element in elements))

    def _draw_sub_agents(self, loop: LoopView, lang: Lang) -> None:
        for start, container in loop.sub_agents:
            if start.child not in self._runs:
                self._runs[start.child] = sub_agent_runs(_joined(self._store.stored_events(start.child)))
            child = LoopView(start.child, lang, Patches(), start.call_id, served=False)
            for event in self._runs[start.child].pop(start.call_id, ()):
                child.draw(event)
            container.children.append(child.root)
            self._draw_sub_agents(child, lang)


def _joined(stored: Iterator[events.AnyEvent]) -> Iterator[events.AnyEvent]:
    """Merge consecutive deltas without tokens, which look the same as one."""

    def channel_of(event: events.AnyEvent) -> str | None:
        return event.channel if isinstance(event, events.Delta) and not event.tokens else None

    for channel, run in groupby(stored, channel_of):
        if channel:
            deltas = cast(list[events.Delta], list(run))
            yield structs.replace(deltas[0], text="".join(delta.text for delta in deltas))
        else:
            yield from run


def _descendants(element: Element) -> Iterator[Element]:
    for child in element.children:
        yield child
        yield from _descendants(child)


def _renamed(element: Element) -> Element:
    return replace(element, id=f"{element.id}-again", children=[*map(_renamed, element.children)])


@cache
def static_templates(lang: Lang, *more: Path) -> Environment:
    """Return the environment for static pages. Each folder in `more` adds its `templates` and `static` files."""
    folders = [*more, Path(__file__).parent]

    def read(name: str) -> str:
        return next(file for folder in folders if (file := folder / "static" / name).exists()).read_text("utf-8")

    environment = templates(lang).overlay(loader=FileSystemLoader([folder / "templates" for folder in folders]))
    environment.globals = environment.globals | {
        "inlined": lambda *names: Markup("\n".join(map(read, names))),
        "csp_hash": lambda text: f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'",
        "ICON": f"data:image/svg+xml;base64,{b64encode(read('icon.svg').encode()).decode()}",
    }
    return preloaded(environment)
