"""Runs the commands that print keys, such as a password manager's, and keeps their keys for this process."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Callable, Generator
from contextlib import AbstractAsyncContextManager, closing, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE

from glasshound.core.errors import GlasshoundError

COMMAND_SECONDS = 60  # long enough to unlock a password manager
POLL_SECONDS = 0.01

# Set by a front end, to show the wait and to let go of the terminal, where a command may ask for a password.
_Around = Callable[[str], AbstractAsyncContextManager[object]]
around_key_command = ContextVar[_Around]("around_key_command", default=nullcontext)

_printed: dict["KeyCommand", str] = {}
_running: set["KeyCommand"] = set()


@dataclass(frozen=True)
class KeyCommand:
    name: str
    text: str
    file: Path  # that gives it. It runs in this file's folder, so that a relative path never names a project's program

    @property
    def key(self) -> str | None:
        return _printed.get(self)

    def forget(self) -> None:
        _printed.pop(self, None)

    async def fetch(self) -> str:
        """Run it unless its key is known. Cancelling ends it."""
        while _running and not self.key:  # one at a time, so that the user unlocks a password manager only once
            await asyncio.sleep(POLL_SECONDS)
        if not self.key:
            _running.add(self)
            try:
                async with around_key_command.get()(self.name):
                    with closing(self._run()) as waits:
                        for seconds in waits:
                            await asyncio.sleep(seconds)
            finally:
                _running.discard(self)
        return _printed[self]

    def fetch_blocking(self) -> str:
        if not self.key:
            with closing(self._run()) as waits:
                for seconds in waits:
                    time.sleep(seconds)
        return _printed[self]

    def _run(self) -> Generator[float]:
        """Yield the time to wait whenever the command is still running."""
        deadline = time.monotonic() + COMMAND_SECONDS
        try:
            process = subprocess.Popen(
                self.text, shell=True, cwd=self.file.parent, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL
            )
        except (OSError, ValueError) as error:
            raise self._failure(str(error)) from error
        with process:
            assert process.stdout
            # The command may leave an agent running that keeps the pipe open, so its end is not waited for.
            os.set_blocking(process.stdout.fileno(), False)
            try:
                while process.poll() is None:
                    if time.monotonic() > deadline:
                        raise self._failure(f"> {COMMAND_SECONDS} s")
                    yield POLL_SECONDS
            finally:
                _kill(process)
            lines = (process.stdout.read() or b"").decode("utf-8-sig", "replace").strip().splitlines()
        if process.returncode or not lines:
            raise self._failure(f"exit {process.returncode}")  # what it printed may hold a key that is not yet masked
        _printed[self] = lines[0].strip()  # `pass` prints notes below the password

    def _failure(self, cause: str) -> GlasshoundError:
        return GlasshoundError("models.key_command", name=self.name, cause=cause, path=self.file)


def _kill(shell: subprocess.Popen[bytes]) -> None:
    """To read the terminal it has to share our process group, so there is no group to kill."""
    if shell.poll() is None:
        shell.send_signal(signal.SIGSTOP)  # or it would go on to its next command
        with suppress(OSError):
            subprocess.run(["pkill", "-P", str(shell.pid)], stdin=DEVNULL, capture_output=True, check=False)
        shell.kill()
