"""A shell command, with everything that it starts, that cannot outlive Glasshound."""

import asyncio
import os
import shutil
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT, Popen
from typing import IO

NO_PROMPTS = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("EDITOR", "VISUAL"), "false"),
    **dict.fromkeys(("SSH_ASKPASS_REQUIRE", "GCM_INTERACTIVE"), "never"),
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
    "PYTHONUNBUFFERED": "1",  # else a script that times out takes its output with it
}

# The watcher's stdin is a pipe from Glasshound. The first line names the process group, and each later line lets the
# watcher go if nothing is left. When the pipe closes, for whatever reason, it ends what is left. A process that has
# quit the group is known by a mark in its environment, where there is a /proc to show it.
_WATCHER = """
mark=$1
read -r group
left() {
    kill -0 "$group" || group=
    pids="$group $([ -z "$mark" ] || grep -lsF "$mark" /proc/[0-9]*/environ | cut -d/ -f3)"
    [ "$pids" != " " ]
}
while read -r _; do left || exit; done
left || exit
kill -TERM $pids
sleep 0.2
left && kill -KILL $pids
left && kill -KILL $pids
"""
_CHUNK = 1 << 16


class Watchdog:
    """Ends a process group however Glasshound ends, and with it any process whose environment holds `mark`."""

    def __init__(self, mark: str = "") -> None:
        self._shell = Popen(
            ["/bin/sh", "-c", _WATCHER, "glasshound-watcher", mark],
            bufsize=0,
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            cwd="/",
            env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
            start_new_session=True,
        )
        assert self._shell.stdin
        self.lifeline = self._shell.stdin  # closing it ends the group

    @property
    def gone(self) -> bool:
        return self._shell.poll() is not None

    def watch(self, leader: int) -> None:
        self.lifeline.write(f"-{leader}\n".encode())

    def leave_if_idle(self) -> None:
        with suppress(BrokenPipeError):
            self.lifeline.write(b"\n")

    def dismiss(self) -> None:
        """When there is nothing to watch after all."""
        self._shell.communicate()

    def kill(self) -> None:
        """The watcher alone, which then ends nothing."""
        self._shell.kill()

    async def end_group(self, seconds: float | None = None) -> None:
        self.lifeline.close()
        await _until(lambda: self.gone, seconds)


class Process:
    """Starts at once, on the running event loop. stdout and stderr go to `receive` together, in their order.

    `command` is a line for the shell, or a program and its arguments. With `reports`, stderr goes there instead, and
    stdin is a pipe.
    """

    def __init__(
        self,
        command: str | Sequence[str],
        folder: Path,
        environment: dict[str, str],
        receive: Callable[[bytes], None],
        reports: IO[bytes] | None = None,
    ):
        self.receive = receive
        mark = f"GLASSHOUND_COMMAND_{os.urandom(8).hex()}"
        self._watcher = Watchdog(mark)
        try:
            self._shell = Popen(
                [shutil.which("bash") or "/bin/sh", "-c", "--", command] if isinstance(command, str) else command,
                bufsize=0,
                stdin=PIPE if reports else DEVNULL,
                stdout=PIPE,
                stderr=reports or STDOUT,
                cwd=folder,
                env={**environment, **NO_PROMPTS, "PWD": str(folder), mark: "1"},
                start_new_session=True,
            )
        except (OSError, ValueError):
            self._watcher.dismiss()
            raise
        self._watcher.watch(self._shell.pid)
        assert self._shell.stdout
        self._pipe = self._shell.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._pipe, self._read)
        self._tending = self._loop.create_task(self._tend())

    @property
    def status(self) -> int | None:
        """None while the shell runs. Death by a signal is 128 plus its number, as shells report it."""
        code = self._shell.poll()
        return code if code is None or code >= 0 else 128 - code

    async def wait(self, seconds: float | None) -> int | None:
        """For the shell alone: a child in the background may hold the pipe for ever."""
        if await _until(lambda: self.status is not None, seconds):
            await self._drain()
        return self.status

    async def stop(self) -> None:
        if self._watcher.lifeline.closed:
            return
        self._tending.cancel()
        await self._watcher.end_group(0.6)
        if self.status is None:  # the watcher was killed, or is starved
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._shell.pid, signal.SIGKILL)
        await self.wait(0.2)
        self._close_pipe()

    async def _tend(self) -> None:
        """Let the watcher go once nothing is left, so that a long session does not gather idle ones."""
        try:
            while not self._watcher.gone or self.status is None:
                await asyncio.sleep(1)
                if self.status is not None:
                    self._watcher.leave_if_idle()
        finally:
            self._watcher.lifeline.close()

    async def _drain(self) -> None:
        await _until(lambda: self._pipe.closed, 0.1)
        for _ in range(16):  # a busy loop may have let that time pass unread; a pipe holds at most this much
            self._read()

    def _read(self) -> None:
        if self._pipe.closed:
            return
        with suppress(BlockingIOError):
            if chunk := os.read(self._pipe.fileno(), _CHUNK):
                self.receive(chunk)
            else:
                self._close_pipe()

    def _close_pipe(self) -> None:
        if not self._pipe.closed:
            self._loop.remove_reader(self._pipe)
            self._pipe.close()


async def _until(condition: Callable[[], bool], seconds: float | None) -> bool:
    start = time.monotonic()
    while not condition():
        waited = time.monotonic() - start
        if seconds is not None and waited >= seconds:
            return False
        await asyncio.sleep(min(0.001 + waited / 10, 0.05))
    return True
