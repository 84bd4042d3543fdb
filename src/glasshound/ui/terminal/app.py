"""Starts the terminal UI."""

import asyncio
from dataclasses import replace
from pathlib import Path

from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.ui.terminal.frontend import TerminalFrontend
from glasshound.ui.terminal.key_bindings import bindings
from glasshound.ui.terminal.last_agent import remembered_agent
from glasshound.ui.terminal.plugins import captured_stdio


def start(
    options: SessionOptions, attach: list[Path], plan: bool, first_prompt: str | None = None, login_only: bool = False
) -> int:
    async def run() -> int:
        session = Session(replace(options, interactive=True, preferred_agent=remembered_agent()))
        terminal = TerminalFrontend(session, attach, plan)
        terminal.screen.app.key_bindings = bindings(terminal)
        with captured_stdio():
            return await terminal.run(first_prompt, login_only)

    return asyncio.run(run())
