"""Ctrl-O: print the latest call in full, and at each further press the one before it."""

from rich.console import Group

from glasshound.core.i18n import translate
from glasshound.engine.session import Session
from glasshound.ui.commands.expand import calls_of
from glasshound.ui.terminal.blocks import Prefixed, indented, note, plain
from glasshound.ui.terminal.screen import Screen


class Expander:
    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._shown, self._printed = 0, -1  # the number of the last call shown, and the count of blocks after it

    def expand(self, session: Session) -> None:
        """Start again from the latest call once anything else has been printed."""
        calls, screen, lang = calls_of(session), self._screen, session.settings.lang
        goes_on = self._printed == screen.blocks_printed and self._shown > 1
        self._shown = self._shown - 1 if goes_on else len(calls)
        whole = calls[self._shown - 1]
        title = translate("expand.title", lang, name=whole.call.name, number=self._shown, count=len(calls))
        parts = [Prefixed("▾ ", plain(title, "bold"), "cyan")]
        parts += [indented(plain(whole.arguments()))] if whole.call.arguments else []
        parts.append(indented(plain(whole.result_title(lang), "cyan")))
        parts += [indented(plain(whole.result.observation.rstrip("\n")))] if whole.result else []
        parts += [note(translate("expand.earlier", lang))] if self._shown > 1 else []
        screen.paragraph(Group(*parts))
        self._printed = screen.blocks_printed
