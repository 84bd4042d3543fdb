"""Takes jobs off the queues. DBOS gives each to one worker, and keeps the first result."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
from dbos import DBOS
from sqlalchemy.exc import SQLAlchemyError

from glasshound.batch.database import Database
from glasshound.batch.jobs import QueuedJob
from glasshound.batch.run_job import JobRunner
from glasshound.core.messages import Json

BEAT_SECONDS = 1
WORKFLOW = "glasshound_job"


def new_worker_name() -> str:
    return f"{socket.gethostname()}-{secrets.token_hex(3)}"


@contextmanager
def run_worker(database: Database, name: str) -> Iterator[None]:
    """Launch DBOS, whose own thread runs the jobs."""
    running: dict[str, tuple[JobRunner, asyncio.AbstractEventLoop]] = {}
    leaving = threading.Event()

    @DBOS.workflow(name=WORKFLOW)
    async def run(job: Json) -> Json:
        id, runner = str(DBOS.workflow_id), JobRunner(msgspec.convert(job, QueuedJob), database)
        running[id] = runner, asyncio.get_running_loop()
        try:
            output = await runner.run()
        finally:
            running.pop(id, None)
        output.result.worker, output.result.attempt = name, id
        return dict(msgspec.to_builtins(output))

    def heartbeat() -> None:
        """Send heartbeats, and stop any job that was cancelled or given to another worker."""
        while not leaving.wait(BEAT_SECONDS):
            with suppress(SQLAlchemyError):  # the database may come back
                database.beat(name)
                if held := dict(running):
                    for one in DBOS.list_workflows(workflow_ids=[*held], load_input=False, load_output=False):
                        if (one.status, one.executor_id) != ("PENDING", name):
                            runner, loop = held[one.workflow_id]
                            loop.call_soon_threadsafe(runner.stop)

    database.beat(name)
    DBOS.launch()
    threading.Thread(target=heartbeat, daemon=True).start()
    try:
        yield
    finally:
        leaving.set()
        DBOS.destroy()
        with suppress(SQLAlchemyError):
            database.leave(name)
