"""Run a command so that neither it nor anything that it starts can outlive Glasshound."""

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

# The watchdog's stdin is a pipe from Glasshound. The first line names the process group, and each later line lets
# the watchdog exit if nothing is left. When the pipe closes, for any reason, it kills what is left. A process that
# has left the group is found by a mark in its environment, on systems with /proc.
_WATCHDOG = """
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


class ProcessWatchdog:
    """Kills a process group, and any process whose environment holds `mark`, however Glasshound ends."""

    def __init__(self, mark: str = "") -> None:
        self._shell = Popen(
            ["/bin/sh", "-c", _WATCHDOG, "glasshound-watcher", mark],
            bufsize=0,
            stdin=PIPE,
            stdout=DEVNULL,
            stderr=DEVNULL,
            cwd="/",
            env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
            start_new_session=True,
        )
        assert self._shell.stdin
        self.pipe = self._shell.stdin  # closing it ends the group

    @property
    def exited(self) -> bool:
        return self._shell.poll() is not None

    def watch(self, leader: int) -> None:
        self.pipe.write(f"-{leader}\n".encode())

    def exit_if_idle(self) -> None:
        with suppress(BrokenPipeError):
            self.pipe.write(b"\n")

    def dismiss(self) -> None:
        """Let it exit when the command never started."""
        self._shell.communicate()

    def kill(self) -> None:
        """Kill the watchdog alone, leaving the group untouched."""
        self._shell.kill()

    async def end_group(self, seconds: float | None = None) -> None:
        self.pipe.close()
        await _until(lambda: self.exited, seconds)


class Process:
    """Starts at once, on the running event loop. stdout and stderr go to `receive`, interleaved in order.

    `command` is a shell line, or a program and its arguments. With `reports`, stderr goes there and stdin is a pipe.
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
        self._watchdog = ProcessWatchdog(mark)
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
            self._watchdog.dismiss()
            raise
        self._watchdog.watch(self._shell.pid)
        assert self._shell.stdout
        self._pipe = self._shell.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._pipe, self._read)
        self._reaper = self._loop.create_task(self._reap_watchdog())

    @property
    def status(self) -> int | None:
        """None while the shell runs. Death by a signal is 128 plus its number, as shells report it."""
        code = self._shell.poll()
        return code if code is None or code >= 0 else 128 - code

    async def wait(self, seconds: float | None) -> int | None:
        """Wait for the shell alone, as a background child may hold the pipe open for ever."""
        if await _until(lambda: self.status is not None, seconds):
            await self._drain()
        return self.status

    async def stop(self) -> None:
        if self._watchdog.pipe.closed:
            return
        self._reaper.cancel()
        await self._watchdog.end_group(0.6)
        if self.status is None:  # the watchdog was killed, or is starved
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._shell.pid, signal.SIGKILL)
        await self.wait(0.2)
        self._close_pipe()

    async def _reap_watchdog(self) -> None:
        """Let the watchdog exit once nothing is left to watch, so that idle ones do not pile up."""
        try:
            while not self._watchdog.exited or self.status is None:
                await asyncio.sleep(1)
                if self.status is not None:
                    self._watchdog.exit_if_idle()
        finally:
            self._watchdog.pipe.close()

    async def _drain(self) -> None:
        await _until(lambda: self._pipe.closed, 0.1)
        for _ in range(16):  # a busy event loop may not have read in that time; a pipe holds at most this much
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
