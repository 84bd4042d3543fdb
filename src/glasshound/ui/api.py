"""The front end for Python programs: a turn is an iterator of events."""

import asyncio
import atexit
import inspect
import signal
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import ApprovalRequest, Constraints, Event, Question
from glasshound.core.messages import Json
from glasshound.core.turn_commands import Answer, Decide, Stop
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.ui.commands.flags import split_names
from glasshound.ui.commands.options import read_schema

T = TypeVar("T")


async def arun(
    prompt: str,
    *,
    model: str | None = None,
    agent: str | None = None,
    harness: str | None = None,
    folder: str | Path | None = None,
    session: str | None = None,
    attach: str | Path | Sequence[str | Path] = (),
    approve: Callable[[ApprovalRequest], bool | Awaitable[bool]] | None = None,
    tools: str | Sequence[str] | None = None,
    allow: str | Sequence[str] = (),
    deny: str | Sequence[str] = (),
    append_system_prompt: str = "",
    output_schema: Json | str | Path | None = None,
    **settings: object,
) -> AsyncGenerator[Event]:
    """Run one turn and yield its events, `run_end` last. Closing the generator stops the turn.

    `session` continues an earlier session. Without `approve`, a call that needs approval is refused.
    `tools` to `output_schema` work as the flags of those names, and the schema may be a dict.
    Other keywords are settings for this turn, such as `mode="yes"` or `max_steps=5`.
    """
    files = [Path(file) for file in ([attach] if isinstance(attach, str | Path) else attach)]
    options = SessionOptions(
        folder=None if folder is None else Path(folder),
        resume=session,
        model=model,
        agent=agent,
        harness=harness,
        settings=settings,
        constraints=Constraints(
            tools=None if tools is None else tuple(name for one in _listed(tools) for name in split_names(one)),
            deny=_listed(deny),
            system_prompt=append_system_prompt,
            output_schema=read_schema(Path(output_schema)) if isinstance(output_schema, str | Path) else output_schema,
        ),
        allow=_listed(allow),
        interactive=approve is not None,
    )
    async with Session(options) as opened:
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        opened.recorder.listeners.append(lambda event: queue.put_nowait(event) if event.turn else None)
        turn = asyncio.create_task(opened.run(prompt, files))
        turn.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while event := await queue.get():
                yield event
                if isinstance(event, Question):
                    opened.send(Answer(event.call_id, None))
                elif isinstance(event, ApprovalRequest) and approve:
                    verdict = approve(event)
                    opened.send(Decide(event.call_id, bool(await verdict if inspect.isawaitable(verdict) else verdict)))
        finally:
            opened.send(Stop())
            await turn


def run(prompt: str, **options: Any) -> Generator[Event]:
    """`arun` for code with no event loop. It takes the same keywords."""
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise GlasshoundError("turn.use_arun")
    runner = _LoopRunner()
    if approve := options.get("approve"):
        options["approve"] = partial(runner.ask, approve)
    events = arun(prompt, **options)
    with ExitStack() as cleanup:
        loop = cleanup.enter_context(asyncio.Runner()).get_loop()
        cleanup.callback(lambda: runner.wait(loop, events.aclose(), cancel=False))
        # Otherwise a generator that is still alive at exit is closed only when the interpreter is half torn down.
        cleanup.callback(atexit.unregister, atexit.register(partial(_close_at_exit, loop, cleanup)))
        while event := runner.wait(loop, anext(events, None), cancel=True):
            yield event


def _listed(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _close_at_exit(loop: asyncio.AbstractEventLoop, cleanup: ExitStack) -> None:
    """At exit, thread pools refuse new work, but a stopped call still needs its snapshot. So run that inline."""

    class InlineExecutor(ThreadPoolExecutor):
        def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
            done = Future[T]()
            done.set_result(work(*args, **kwargs))
            return done

    loop.set_default_executor(InlineExecutor())
    cleanup.close()


class _LoopRunner:
    """Runs the loop, and defers Ctrl-C until the loop stops, so that the turn ends cleanly. A second is immediate."""

    def __init__(self) -> None:
        self._asking = self._interrupted = False

    def ask(self, approve: Callable[[ApprovalRequest], T], request: ApprovalRequest) -> T:
        """`approve` may block on the user, so Ctrl-C must be able to interrupt it."""
        self._asking = True
        try:
            return approve(request)
        finally:
            self._asking = False

    def wait(self, loop: asyncio.AbstractEventLoop, work: Awaitable[T], cancel: bool) -> T:
        task, self._interrupted = asyncio.ensure_future(work, loop=loop), False

        def interrupt(*_: object) -> None:
            if self._interrupted:
                raise KeyboardInterrupt
            self._interrupted = True
            if self._asking:
                raise asyncio.CancelledError
            if cancel:
                loop.call_soon_threadsafe(task.cancel)

        with ExitStack() as restoring, suppress(asyncio.CancelledError):
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                with suppress(ValueError):  # only the main thread can set a signal handler
                    restoring.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, interrupt))
            loop.run_until_complete(task)
        if self._interrupted:
            raise KeyboardInterrupt
        return task.result()
