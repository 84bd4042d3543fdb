"""Find, the timeline, and links to steps. `templates/find.html` has the markup."""

import re
from collections.abc import Mapping

from glasshound.core import events
from glasshound.core.i18n import Lang, translate
from glasshound.insight.find import Anchor, FindQuery, find, locate
from glasshound.insight.timeline import Timeline
from glasshound.journal.store import Journal
from glasshound.ui.web.dom import Dom, Patches
from glasshound.ui.web.query import whole_number
from glasshound.ui.web.templating import macros

PAGE_HITS = 50
_ANCHOR = re.compile(r"(turn|step|summary)-(\d{1,18})(?:-(.+))?")


class TimelineView:
    def __init__(self, lang: Lang, patches: Patches) -> None:
        self._timeline, self._patches = Timeline(), patches
        self.root = Dom(lang, "find.html", patches).make("timeline", "all", self._timeline)

    def draw(self, event: events.AnyEvent) -> None:
        if not isinstance(event, events.STREAMED) and self._timeline.apply(event):
            self._patches.replace_once(self.root)


def hit_list(journal: Journal, session: str, asked: Mapping[str, str], lang: Lang) -> str:
    skip = whole_number(asked, "skip")
    text, tool, file = (asked.get(name, "").strip() for name in ("text", "tool", "file"))
    found = find(journal, session, FindQuery(text, tool, file, "failed" in asked), lang, skip, PAGE_HITS)
    return str(macros(lang, "find.html").hits(found, skip, PAGE_HITS, card_id))


def card_id(place: Anchor) -> str:
    """The id that the Loop tab gives the place's element."""
    return f"{place.kind}-{place.number}" + (f"-{place.sub_agent}" if place.sub_agent else "")


def way_to(journal: Journal, session: str, anchor: str, lang: Lang) -> dict[str, object]:
    """List the cards to unfold to reach an anchor, or else say that the session has no such place."""
    named = _ANCHOR.fullmatch(anchor)
    if named and (place := locate(journal, session, named[1], int(named[2]), named[3] or "")):
        return {"cards": [card_id(one) for one in place.path], "missing": ""}
    if named and named[1] != "summary" and not named[3]:
        return {"cards": [], "missing": translate(f"find.no_{named[1]}", lang, number=named[2])}
    return {"cards": [], "missing": translate("find.no_place", lang, anchor=anchor[:80])}
