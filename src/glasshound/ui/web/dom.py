"""A server-side tree of elements. It renders a whole page, or the patches that keep an open page up to date."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from markupsafe import Markup

from glasshound.core import events
from glasshound.core.i18n import Lang, translate
from glasshound.ui.render.events import describe_event
from glasshound.ui.web.templating import macros

Patch = tuple[Literal["append", "replace", "mark"], str, str]  # the action, the element's id, and the HTML or label

# A browser lays out a whole block again for each chunk added to it. So a block ends at the first line break after this
# many chunks, or else at five times as many.
BLOCK_CHUNKS = 100
_INSIDE = Markup("<!--inside-->")  # text cannot forge this, since its `<` is escaped
# These have elements of their own, and make up most of any session.
_NOT_DESCRIBED = {
    *(events.StepStart, events.Request, events.ModelEnd, events.RunEnd, events.Fork),
    *(events.ToolCall, events.ToolStart, events.ToolResult),
}


@dataclass(eq=False, slots=True)
class Element:
    """`macro` renders an HTML element with this id. The children go in the one whose id ends in `-in`."""

    id: str
    macro: Callable[..., str]
    data: tuple[Any, ...]
    parent: "Element | None" = None
    children: list["Element"] = field(default_factory=list)
    mark: str = ""  # the label of a turn or step that the model no longer reads

    def __html__(self) -> str:
        pieces: list[str] = []
        self._render(pieces)
        return "".join(pieces)

    @property
    def inside(self) -> str:
        """A placeholder for the children, which each enclosing macro would otherwise copy four times."""
        return _INSIDE

    def _render(self, pieces: list[str]) -> None:
        before, shows_children, after = str.partition(self.macro(self, *self.data), _INSIDE)
        pieces.append(before)
        if shows_children:
            for child in self.children:
                child._render(pieces)
            pieces.append(after)


class Patches:
    def __init__(self) -> None:
        self.enabled = False  # off while a session is caught up with, so that nothing is rendered
        self._pending: list[Patch] = []
        self._stale: set[Element] = set()

    def append(self, element: Element, to: Element) -> None:
        if self.enabled:
            self._pending.append(("append", f"{to.id}-in", element.__html__()))

    def replace(self, element: Element, gone: bool = False) -> None:
        if self.enabled:
            self._pending.append(("replace", element.id, "" if gone else element.__html__()))

    def replace_once(self, element: Element) -> None:
        """For an element that is slow to render and changes often: it is rendered only when the patches are taken."""
        if self.enabled:
            self._stale.add(element)

    def mark(self, element: Element, label: str) -> None:
        if self.enabled and label != element.mark:
            self._pending.append(("mark", element.id, label))
        element.mark = label

    def take(self) -> list[Patch]:
        while self._stale:
            self.replace(self._stale.pop())
        taken, self._pending = self._pending, []
        return taken


class Dom:
    """Builds elements from one template's macros. `suffix` keeps their ids apart from those of other trees."""

    def __init__(self, lang: Lang, template: str, patches: Patches, suffix: str = "") -> None:
        self.lang, self.patches, self._suffix = lang, patches, suffix
        self._macros = macros(lang, template)
        self._noted: tuple[str, dict[str, Any]] | None = None  # the last event, if it was a notice

    def make(self, macro: str, key: object, *data: Any) -> Element:
        """`key` must come from the event, so that every reader of a session gives an element the same id."""
        return Element(f"{macro}-{key}{self._suffix}", getattr(self._macros, macro), data)

    def add(self, parent: Element, macro: str, key: object, *data: Any) -> Element:
        element = self.make(macro, key, *data)
        element.parent = parent
        parent.children.append(element)
        self.patches.append(element, parent)
        return element

    def write(self, run: Element, macro: str, event: events.Token | events.Delta | events.ToolOutput) -> None:
        if not run.children or _is_full(run.children[-1].children):
            self.add(run, "text_block", event.seq)
        self.add(run.children[-1], macro, event.seq, event)

    def describe(self, event: events.Event) -> str | None:
        """A watched program's failure is noted at once, so the retry or the error that follows does not repeat it."""
        if isinstance(event, events.Retry | events.Error) and (event.code, event.data) == self._noted:
            if isinstance(event, events.Error):
                return None
            return translate("watch.sent_again", self.lang, seconds=event.seconds, attempt=event.attempt)
        self._noted = (event.code, event.data) if isinstance(event, events.Notice) else None
        return None if type(event) in _NOT_DESCRIBED else describe_event(event, self.lang)

    def change(self, element: Element, *data: Any) -> None:
        element.data = data
        self.patches.replace(element)

    def remove(self, element: Element | None) -> None:
        if element and element.parent:
            element.parent.children.remove(element)
            self.patches.replace(element, gone=True)


def _is_full(chunks: list[Element]) -> bool:
    return len(chunks) >= 5 * BLOCK_CHUNKS or (len(chunks) >= BLOCK_CHUNKS and chunks[-1].data[0].text.endswith("\n"))
