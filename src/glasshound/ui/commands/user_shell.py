"""`!command`: the user's own command, whose output the model reads with the next prompt."""

import asyncio
from dataclasses import replace

from glasshound.core.messages import PromptSection
from glasshound.engine.session import Session
from glasshound.tools.output import TAIL_CHARACTERS
from glasshound.tools.redraws import last_frames
from glasshound.tools.shell.command import run_command


def parse(text: str) -> str | None:
    """Return the command, or None for a prompt."""
    bare = text.strip()
    return bare[1:].strip() if bare.startswith("!") and bare != "!" and "\n" not in bare else None


class UserCommand:
    """A front end shows it by overriding `show` and `finish`."""

    def __init__(self, session: Session, command: str) -> None:
        self.session, self.command = session, command
        self.tail = ""  # of the output so far

    async def run(self) -> None:
        # The sandbox is for the model's commands.
        ctx = replace(self.session.tool_context, settings=self.session.settings.changed("sandbox", False))
        try:
            self.finish((await run_command(ctx, self.command, show=self.show)).text)
        except asyncio.CancelledError:
            self.finish(f"{self.tail}\n[{ctx.translate('terminal.command_stopped')}]")
            raise

    def show(self, text: str) -> None:
        self.tail = last_frames(self.tail + text)[-TAIL_CHARACTERS:]

    def finish(self, output: str) -> None:
        """Called once, even if the command was stopped."""
        raise NotImplementedError

    def as_attachment(self, output: str) -> PromptSection:
        text = self.session.tool_context.translate("terminal.user_ran", command=self.command, output=output)
        name = self.session.secrets.mask(self.command)[:60]  # a key that was cut first would not be recognised
        return PromptSection(f"!{name}", text)
