"""The transport for a server that is a child process.

The SDK's own transport hides the process, so it could not be tied to Glasshound's life, nor its exit be reported.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from subprocess import PIPE

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from glasshound.core.i18n import well_formed
from glasshound.core.import_path import with_absolute_pythonpath
from glasshound.extensions.mcp.link import MAX_MESSAGE_BYTES, Link
from glasshound.extensions.mcp.variables import environment_for
from glasshound.tools.shell.process import ProcessWatchdog

_Incoming = SessionMessage | Exception
Streams = tuple[MemoryObjectReceiveStream[_Incoming], MemoryObjectSendStream[SessionMessage]]
GRACE_SECONDS = 1


@asynccontextmanager
async def stdio(link: Link) -> AsyncIterator[Streams]:
    received, incoming = anyio.create_memory_object_stream[_Incoming]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
    async with AsyncExitStack() as stack:
        for stream in (received, incoming, outgoing, to_send):
            stack.enter_context(stream)
        process = await stack.enter_async_context(_spawn(link))
        assert process.stdin and process.stdout and process.stderr
        jobs = _read(process.stdout, received, link), _write(process.stdin, to_send), _log(process.stderr, link)
        tasks = [asyncio.create_task(job) for job in (*jobs, _report_exit(process, link))]
        stack.push_async_callback(_cancel_all, tasks)
        yield incoming, outgoing


@asynccontextmanager
async def _spawn(link: Link) -> AsyncIterator[asyncio.subprocess.Process]:
    entry, watcher = link.entry, ProcessWatchdog()
    try:
        process = await asyncio.create_subprocess_exec(
            *(os.path.expanduser(str(word)) for word in (entry.command, *entry.args)),  # noqa: PTH111 (most are not paths)
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            cwd=link.folder / os.path.expanduser(entry.cwd),  # noqa: PTH111 (`~nobody` is a name)
            env=_environment(link),
            limit=MAX_MESSAGE_BYTES,
            start_new_session=True,
        )
        watcher.watch(process.pid)
        try:
            yield process
        finally:
            assert process.stdin
            process.stdin.close()
            with suppress(TimeoutError):
                await asyncio.wait_for(_exit_of(process, 0.01), GRACE_SECONDS)
    finally:
        await watcher.end_group()


def _environment(link: Link) -> dict[str, str]:
    """The user's own servers start in any folder, trusted or not, so Python must not import from it."""
    entry, environment = link.entry, environment_for(link.entry, link.secrets)
    if entry.cwd or not entry.everywhere:
        return environment
    if "PYTHONPATH" not in entry.env:
        environment = with_absolute_pythonpath(environment)
    # Only these two flags put the working folder on the path. A script needs its own folder to stay there.
    return {"PYTHONSAFEPATH": "1", **environment} if {"-m", "-c"} & set(entry.args) else environment


async def _read(stdout: asyncio.StreamReader, out: MemoryObjectSendStream[_Incoming], link: Link) -> None:
    try:
        while line := (await stdout.readline()).decode("utf-8-sig", "replace"):
            if message := _message_in(line):
                with suppress(anyio.BrokenResourceError):
                    await out.send(message)
            else:
                link.log.add_line(line)
    except ValueError:
        link.lose(f"message > {MAX_MESSAGE_BYTES:,} bytes")
        while await stdout.read(1 << 16):
            pass
    await asyncio.sleep(0.3)  # so that the exit status, which says more, comes first
    link.lose("EOF")


def _message_in(line: str) -> SessionMessage | None:
    try:
        # JavaScript can split a surrogate pair, which pydantic rejects.
        repaired = well_formed(json.dumps(json.loads(line), ensure_ascii=False))
        return SessionMessage(jsonrpc_message_adapter.validate_json(repaired, by_name=False))
    except (ValueError, RecursionError):
        return None


async def _write(stdin: asyncio.StreamWriter, messages: MemoryObjectReceiveStream[SessionMessage]) -> None:
    async for sent in messages:
        if not stdin.is_closing():
            stdin.write(sent.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _log(stderr: asyncio.StreamReader, link: Link) -> None:
    while chunk := await stderr.read(1 << 16):
        link.log.feed(chunk)
        link.last_stderr = link.log.text.rstrip().rpartition("\n")[2][-300:]
    link.log.feed(b"", final=True)


async def _report_exit(process: asyncio.subprocess.Process, link: Link) -> None:
    status = await _exit_of(process, 0.1)
    await asyncio.sleep(0.05)  # its last answer may still be in the pipe
    link.lose(f"exit {status}: {link.last_stderr}" if link.last_stderr else f"exit {status}")


async def _exit_of(process: asyncio.subprocess.Process, interval: float) -> int:
    """`wait` also waits for the pipes, which the server's own children may hold."""
    while process.returncode is None:
        await asyncio.sleep(interval)
    return process.returncode


async def _cancel_all(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
