"""A session rendered with the web UI's templates into one file that needs no server."""

from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass, replace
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
from glasshound.ui.web.chat import Chat, Marks
from glasshound.ui.web.context_tab import ContextView, Input, Stored, context_view
from glasshound.ui.web.loop_tab import Loop
from glasshound.ui.web.parts import Part, Patches
from glasshound.ui.web.templating import templates


class StaticPage:
    """The chat and the loop link to `#context-SEQ`, so a page must give each of `contexts` that id."""

    def __init__(self, stored: Stored, session: str, lang: Lang) -> None:
        self.session, self._stored = session, stored
        chat, loop = Chat(session, lang, Patches()), Loop(session, lang, Patches())
        self.chat, self.loop, marks = chat.root, loop.root, Marks(chat, loop)
        self.tokens: list[tuple[events.Token, str]] = []  # each with its model's family
        self._steps: dict[int, int | None] = {}  # by seq
        self._inputs: list[int] = []
        family = ""
        for event in _joined(stored.stored_events(session)):
            loop.draw(event)
            if isinstance(event, events.Token):
                self.tokens.append((event, family))
            elif isinstance(event, events.ModelInfo):
                family = event.family
            elif isinstance(event, Input):
                self._inputs.append(event.seq)
            self._steps[event.seq] = event.step
            if not isinstance(event, events.STREAMED):  # the chat would only take these away again
                chat.draw(event)
                marks.draw(event)
        self.unfinished = chat.turn is not None
        for form in chat.forms.values():
            chat.sheet.remove(form)
        _Nests(stored, lang).fill(loop)

    @cached_property
    def contexts(self) -> dict[int, ContextView | None]:
        return {seq: context_view(self._stored, self.session, seq) for seq in self._inputs}

    def again(self, macro: str, step: int) -> Markup:
        """What this macro of the loop drew in a step, with other ids, to be shown a second time."""
        ids = {f"{macro}-{seq}" for seq, its_step in self._steps.items() if its_step == step}
        if not (parts := [part for part in _within(self.loop) if part.id in ids]):
            raise LookupError(f"the loop drew no {macro} in step {step}")
        return Markup("".join(_renamed(part).__html__() for part in parts))


def _joined(stored: Iterator[events.Event]) -> Iterator[events.Event]:
    """Neighbouring deltas look the same as one."""
    for channel, run in groupby(stored, lambda event: event.channel if isinstance(event, events.Delta) else None):
        if channel:
            deltas = cast(list[events.Delta], list(run))
            yield structs.replace(deltas[0], text="".join(delta.text for delta in deltas))
        else:
            yield from run


class _Nests:
    """Draws each sub-agent into the call that started it."""

    def __init__(self, stored: Stored, lang: Lang) -> None:
        self._stored, self._lang = stored, lang
        self._errands: dict[str, SubAgentRuns] = {}  # by session

    def fill(self, loop: Loop) -> None:
        for start, nest in loop.sub_agents:
            child = Loop(start.child, self._lang, Patches(), start.call_id)
            for event in self._errands_of(start.child).pop(start.call_id, ()):
                child.draw(event)
            nest.children.append(child.root)
            self.fill(child)

    def _errands_of(self, session: str) -> SubAgentRuns:
        if session not in self._errands:
            self._errands[session] = sub_agent_runs(_joined(self._stored.stored_events(session)))
        return self._errands[session]


def _within(part: Part) -> Iterator[Part]:
    for child in part.children:
        yield child
        yield from _within(child)


def _renamed(part: Part) -> Part:
    return replace(part, id=f"{part.id}-again", children=[*map(_renamed, part.children)])


@dataclass(frozen=True)
class Inlined:
    """The text of static files, for one style or script element."""

    text: Markup

    @property
    def source(self) -> str:
        """The hash by which the content security policy allows it."""
        return f"'sha256-{b64encode(sha256(self.text.encode()).digest()).decode()}'"


@cache
def static_templates(lang: Lang, *more: Path) -> Environment:
    """Return the environment for static pages. Each folder in `more` adds its `templates` and `static` files."""
    folders = [*more, Path(__file__).parent]

    def read(name: str) -> str:
        return next(file for folder in folders if (file := folder / "static" / name).exists()).read_text("utf-8")

    environment = templates(lang).overlay(loader=FileSystemLoader([folder / "templates" for folder in folders]))
    environment.globals = environment.globals | {
        "inlined": lambda *names: Inlined(Markup("\n".join(map(read, names)))),
        "ICON": f"data:image/svg+xml;base64,{b64encode(read('icon.svg').encode()).decode()}",
    }
    return environment
