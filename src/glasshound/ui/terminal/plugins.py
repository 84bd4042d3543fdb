"""Plugins in the terminal UI: the hooks at the end of a turn, and what plugins print."""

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
    """Send the first follow-up prompt that a plugin asks for. Esc during its delay or its turn ends the chain."""
    session, hooks = frontend.session, frontend.session.extensions.hooks
    if end.stop_reason == "user_stopped":
        await hooks.fire("interactive_turn_cancel", prompt, reason=end.stop_reason)
        return
    success = end.stop_reason == "no_tool_call"
    outcome = {"success": success, "error": None if success else end.stop_reason}
    results = await hooks.fire("interactive_turn_end", session.agent, prompt, AttrDict(output=end.reply), **outcome)
    for plugin, result, _ in results:
        if result.get("prompt"):
            await asyncio.sleep(delay if isinstance(delay := result.get("delay"), int | float) else 0)
            if result.get("clear_context"):
                await resume.clear(frontend, "")
            frontend.session.recorder.publish(PluginAction(plugin.name, "interactive_turn_end", "retried"))
            frontend.send(str(result["prompt"]))
            return


class _PluginOutput(io.TextIOBase):
    def __init__(self) -> None:
        self._unfinished = ""

    def write(self, text: str) -> int:
        lines, newline, self._unfinished = (self._unfinished + text).rpartition("\n")
        if newline and acting_host.get():
            emit_info(lines)
        return len(text)


@contextmanager
def captured_stdio() -> Iterator[None]:
    """Turn what a plugin prints into its message, and give it empty input, since the UI owns the terminal."""
    stdin, sys.stdin = sys.stdin, io.StringIO()
    try:
        with redirect_stdout(_PluginOutput()):
            yield
    finally:
        sys.stdin = stdin
