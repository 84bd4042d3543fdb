"""The page as a tree of parts. The same parts give the whole page, or the patches that keep an open one up to date."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from markupsafe import Markup

from glasshound.core import events
from glasshound.core.i18n import Lang
from glasshound.ui.render.events import describe_event
from glasshound.ui.web.templating import macros

Patch = tuple[Literal["append", "replace", "mark"], str, str]  # what to do, to the element of which id, with what

# A browser lays out a whole block again for each piece added to it. So a block ends at the first line break after
# this many pieces, or else at five times as many.
BLOCK = 100
_INSIDE = Markup("<!--inside-->")  # no text can pass for it, since text has its `<` escaped
# These have parts of their own, and are most of any session.
_UNREMARKED = {
    *(events.StepStart, events.Request, events.ModelEnd, events.RunEnd, events.Fork),
    *(events.ToolCall, events.ToolStart, events.ToolResult),
}


@dataclass(eq=False, slots=True)
class Part:
    """Its macro draws an element with this id. The children go in the one whose id ends in `-in`."""

    id: str
    macro: Callable[..., str]
    data: tuple[Any, ...]
    parent: "Part | None" = None
    children: list["Part"] = field(default_factory=list)
    mark: str = ""  # a few words on a turn or a step that the model no longer reads

    def __html__(self) -> str:
        pieces: list[str] = []
        self._draw(pieces)
        return "".join(pieces)

    @property
    def inside(self) -> str:
        """Stands for the children, which would otherwise be copied four times by each macro around them."""
        return _INSIDE

    def _draw(self, pieces: list[str]) -> None:
        before, shows_children, after = str.partition(self.macro(self, *self.data), _INSIDE)
        pieces.append(before)
        if shows_children:
            for child in self.children:
                child._draw(pieces)
            pieces.append(after)


class Patches:
    def __init__(self) -> None:
        self.watched = False  # until a page is, nothing is drawn
        self._waiting: list[Patch] = []

    def append(self, part: Part, to: Part) -> None:
        if self.watched:
            self._waiting.append(("append", f"{to.id}-in", part.__html__()))

    def replace(self, part: Part, gone: bool = False) -> None:
        if self.watched:
            self._waiting.append(("replace", part.id, "" if gone else part.__html__()))

    def mark(self, part: Part, words: str) -> None:
        if self.watched and words != part.mark:
            self._waiting.append(("mark", part.id, words))
        part.mark = words

    def take(self) -> list[Patch]:
        taken, self._waiting = self._waiting, []
        return taken


class Sheet:
    """Makes parts from one template's macros. `suffix` keeps their ids apart from those of other sheets."""

    def __init__(self, lang: Lang, template: str, patches: Patches, suffix: str = "") -> None:
        self.lang, self.patches, self._suffix = lang, patches, suffix
        self._macros = macros(lang, template)

    def make(self, macro: str, key: object, *data: Any) -> Part:
        """`key` must come from the event, so that every reader of a session gives a part the same id."""
        return Part(f"{macro}-{key}{self._suffix}", getattr(self._macros, macro), data)

    def add(self, parent: Part, macro: str, key: object, *data: Any) -> Part:
        part = self.make(macro, key, *data)
        part.parent = parent
        parent.children.append(part)
        self.patches.append(part, parent)
        return part

    def write(self, run: Part, macro: str, event: events.Token | events.Delta | events.ToolOutput) -> None:
        """Add one piece of streamed text."""
        if not run.children or _is_full(run.children[-1].children):
            self.add(run, "text_block", event.seq)
        self.add(run.children[-1], macro, event.seq, event)

    def remark(self, event: events.Event) -> str | None:
        return None if type(event) in _UNREMARKED else describe_event(event, self.lang)

    def change(self, part: Part, *data: Any) -> None:
        part.data = data
        self.patches.replace(part)

    def remove(self, part: Part | None) -> None:
        if part and part.parent:
            part.parent.children.remove(part)
            self.patches.replace(part, gone=True)


def _is_full(pieces: list[Part]) -> bool:
    return len(pieces) >= 5 * BLOCK or (len(pieces) >= BLOCK and pieces[-1].data[0].text.endswith("\n"))
