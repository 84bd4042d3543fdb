"""What the prompt box shares with the terminal UI: its history, `@path` completion and `!command`."""

from contextlib import suppress

from glasshound.core.errors import GlasshoundError
from glasshound.core.secrets import Secrets
from glasshound.models.catalog import Catalog
from glasshound.ui.commands import prompt_history
from glasshound.ui.commands.user_shell import UserCommand
from glasshound.ui.web.frontend import WebFrontend
from glasshound.ui.web.templating import macros
from glasshound.ui.web.uploads import UploadStore

MAX_RECALLED = 500  # entries of the history


def masked(text: str) -> str:
    """For text that is stored with no session at hand, which would know the keys."""
    secrets = Secrets()
    secrets.add(Secrets.added_anywhere.copy())
    with suppress(GlasshoundError):  # the sidebar reports a broken file
        secrets.add(Catalog().keys())
    return secrets.mask(text)


def remember(text: str) -> None:
    prompt_history.save(prompt_history.as_entry(text, masked))


def history() -> list[str]:
    """Return the latest entries, each once."""
    return list(dict.fromkeys(prompt_history.load()))[:MAX_RECALLED]


class WebCommand(UserCommand):
    """Its output becomes an attachment in the prompt box, so that only this tab sends it, and the user can drop it."""

    def __init__(self, frontend: WebFrontend, command: str, uploads: UploadStore) -> None:
        super().__init__(frontend.session, command)
        self._frontend, self._uploads = frontend, uploads

    def show(self, text: str) -> None:
        super().show(text)
        self._frontend.progress_html = self._html(self.tail)

    def finish(self, output: str) -> None:
        section, reply = self.as_attachment(output), self._frontend.reply
        reply.attached = self._uploads.keep(section), section.source
        reply.said += self._html(output)
        self._frontend.show_message("recovery.output_attached")

    def _html(self, output: str) -> str:
        command = self.session.secrets.mask(self.command)
        return str(macros(self._frontend.lang, "commands.html").shell_output(command, output.strip("\n")))
