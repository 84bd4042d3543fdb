"""What plugins make of a turn that ended in the terminal."""

import asyncio
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from glasshound.core.events import PluginAction, RunEnd
from glasshound.core.plugins.dispatch import AttrDict
from glasshound.core.plugins.registry import acting_host, emit_info
from glasshound.ui.commands import resume
from glasshound.ui.commands.frontend import Frontend


async def follow_up(frontend: Frontend, prompt: str, end: RunEnd) -> None:
    """A plugin may go on with a prompt of its own. Esc during its delay, or in its turn, ends the chain."""
    session, hooks = frontend.session, frontend.session.extensions.hooks
    if end.stop_reason == "user_stopped":
        await hooks.fire("interactive_turn_cancel", prompt, reason=end.stop_reason)
        return
    success = end.stop_reason == "no_tool_call"
    outcome = {"success": success, "error": None if success else end.stop_reason}
    for plugin, wish, _ in await hooks.fire(
        "interactive_turn_end", session.agent, prompt, AttrDict(output=end.reply), **outcome
    ):
        if wish.get("prompt"):
            await asyncio.sleep(delay if isinstance(delay := wish.get("delay"), int | float) else 0)
            if wish.get("clear_context"):
                await resume.clear(frontend, "")
            frontend.session.recorder.publish(PluginAction(plugin.name, "interactive_turn_end", "retried"))
            frontend.send(str(wish["prompt"]))
            return


# MERGED: The terminal belongs to the prompt. What a plugin prints becomes its message, and what it reads is empty.


class _Printed(io.TextIOBase):
    def __init__(self) -> None:
        self._unfinished = ""

    def write(self, text: str) -> int:
        lines, newline, self._unfinished = (self._unfinished + text).rpartition("\n")
        if newline and acting_host.get():
            emit_info(lines)
        return len(text)


@contextmanager
def kept_from_plugins() -> Iterator[None]:
    keyboard, sys.stdin = sys.stdin, io.StringIO()
    try:
        with redirect_stdout(_Printed()):
            yield
    finally:
        sys.stdin = keyboard
