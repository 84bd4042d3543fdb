"""The settings of a running turn, read from its events, whichever front end or process started it."""

from glasshound.core import events
from glasshound.core.settings import Settings
from glasshound.engine.harness import HARNESSES
from glasshound.journal.queries import events_of
from glasshound.journal.store import Journal
from glasshound.ui.commands.settings import value_of
from glasshound.ui.web.sidebar import HELP_TOPICS, SidebarOverrides


class ActiveSettings:
    def __init__(self, journal: Journal, session: str) -> None:
        self._journal, self._session = journal, session
        self._parent = ActiveSettings(journal, parent) if (parent := journal.parent_of(session)) else None
        self._start: events.RunStart | events.Fork | None = None
        self._harness = self._mode = ""
        self._seq = 0

    def draw(self, event: events.Event) -> None:
        if isinstance(event, events.RunStart):
            self._harness = event.harness
        if isinstance(event, events.RunStart | events.Fork):
            self._start = event
        if isinstance(event, events.RunStart | events.Fork | events.ModeChanged):
            self._mode = event.mode

    def latest_turn(self) -> SidebarOverrides | None:
        """The mode is empty for another program's turn, which Glasshound only records."""
        if not (start := self._start):
            return None
        if self._harness not in HARNESSES:
            return SidebarOverrides(model=start.model, folder=start.folder, settings={"mode": "", "sandbox": "false"})
        given = {key: text for key, text in start.settings.items() if key in HELP_TOPICS}
        settings = {key: value_of(Settings().changed(key, text), key) for key, text in given.items()}
        return SidebarOverrides(
            model=start.model,
            agent=start.agent,
            harness=self._harness,
            folder=start.folder,
            settings=settings | self._approval_settings(),
        )

    def _approval_settings(self) -> dict[str, str]:
        """A sub-agent's approvals follow the turn that the user started."""
        if self._parent:
            self._parent._catch_up()
            return self._parent._approval_settings()
        return {"mode": self._mode, "sandbox": "true" if self._start and self._start.sandbox else "false"}

    def _catch_up(self) -> None:
        last = self._journal.last_seq(self._session)
        kinds: tuple[type[events.Event], ...] = (events.RunStart, events.Fork, events.ModeChanged)
        for event in events_of(self._journal, self._session, *kinds, after=self._seq):
            self.draw(event)
        self._seq = last
