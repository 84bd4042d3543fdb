"""Queues a batch's unfinished jobs, collects the results, and requeues the jobs of dead workers."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import msgspec
from dbos import DBOS, WorkflowStatus

from glasshound.batch.database import PROTOCOL, Database, connect, sqlite_url
from glasshound.batch.jobs import FINISHED, BatchJob, Budget, JobOutput, QueuedJob, Result
from glasshound.batch.results import Results
from glasshound.batch.run_job import pack_folder
from glasshound.batch.worker import WORKFLOW, new_worker_name, run_worker
from glasshound.core.i18n import Lang, LocalizedMessage, translate

POLL_SECONDS = 0.05
QUIET_SECONDS = 10  # after which a worker counts as dead
MAX_DEATHS = 3  # give up on a task after this many workers have died running it
_ACTIVE = ["ENQUEUED", "PENDING"]


@dataclass(frozen=True)
class BatchOptions:
    jobs: Sequence[BatchJob]
    lang: Lang
    database: str | None  # a Postgres URL
    run_locally: bool
    again: bool
    per_worker: int  # jobs at once
    concurrency: int | None  # over all workers
    rate: float | None  # jobs begun a minute
    budget: Budget


class Batch:
    def __init__(self, options: BatchOptions, results: Results, notify: Callable[[LocalizedMessage], None]) -> None:
        self._options, self._results, self._notify, self._name = options, results, notify, results.batch
        self._earlier = {job.key: result for job in options.jobs if (result := results.of(job))}
        kept = {} if options.again else self._earlier
        self.done = {key: result for key, result in kept.items() if result.outcome in FINISHED}
        self._awaited: dict[str, BatchJob] = {}  # by workflow
        self._beats: dict[str, tuple[int, float]] = {}  # each worker's heartbeat count, and its seconds unchanged
        self._polled = time.monotonic()
        self._deaths = Counter[str]()

    def run(self) -> Generator[Result]:
        """Yield each result as it arrives. Closing the iterator cancels the rest."""
        options, name = self._options, new_worker_name()
        if len(self.done) == len(options.jobs):
            return
        with ExitStack() as stack:
            url = options.database or sqlite_url(self._results.folder / "queue.db")
            self._database: Database = stack.enter_context(connect(url, name))
            DBOS.listen_queues([self._name] if options.run_locally else [])
            stack.enter_context(run_worker(self._database, name))
            try:
                self._submit()
                yield from self._collect()
            except (KeyboardInterrupt, GeneratorExit):
                DBOS.cancel_workflows([one.workflow_id for one in self._workflows(_ACTIVE)])
                raise
            DBOS.delete_workflows([one.workflow_id for one in self._workflows()])
            DBOS.delete_queue(self._name)
            self._database.drop_files(self._name)

    def _submit(self) -> None:
        options, jobs = self._options, {job.key: job for job in self._options.jobs if job.key not in self.done}
        collected, unwanted = {result.attempt for result in self._earlier.values()}, []
        for one in self._workflows([*_ACTIVE, "SUCCESS"]):  # left by a submitter that was killed
            key = one.workflow_id.split("-")[1]
            is_wanted = key in jobs and one.workflow_id not in collected and not options.again
            if is_wanted and self._is_usable(one, jobs[key]):
                self._awaited[one.workflow_id] = jobs.pop(key)
            else:
                unwanted.append(one.workflow_id)
        DBOS.cancel_workflows(unwanted)

        folders, out = dict.fromkeys(job.task.folder for job in jobs.values()), self._results.folder
        files = {one: self._database.put_files(self._name, pack_folder(Path(one), out)) for one in folders if one}
        if not self._awaited:
            before = [] if options.again else self._earlier.values()
            tokens = sum((one.input_tokens or 0) + (one.output_tokens or 0) for one in before)
            self._database.set_spent(self._name, sum(one.cost or 0 for one in before), tokens)
        DBOS.register_queue(
            self._name,
            worker_concurrency=min(options.per_worker, options.concurrency or options.per_worker),
            global_concurrency=options.concurrency,
            limiter={"limit": 1, "period": 60 / options.rate} if options.rate else None,
            polling_interval_sec=POLL_SECONDS,
            on_conflict="always_update",
        )
        for key, job in jobs.items():
            id = f"{self._name}-{key}-{secrets.token_hex(3)}"
            DBOS.enqueue_workflow_with_options(
                {"workflow_name": WORKFLOW, "queue_name": self._name, "workflow_id": id, "app_version": PROTOCOL},
                msgspec.to_builtins(QueuedJob(job, self._name, files.get(job.task.folder), options.budget)),
            )
            self._awaited[id] = job

    def _is_usable(self, left: WorkflowStatus, job: BatchJob) -> bool:
        """A run that failed while the batch was being stopped is retried, like any other failure."""
        return left.status != "SUCCESS" or self._output(left.workflow_id, job).result.outcome in FINISHED

    def _collect(self) -> Iterator[Result]:
        while self._awaited:
            began = time.monotonic()
            active = self._workflows(_ACTIVE)
            pause = max(POLL_SECONDS * 4, 20 * (time.monotonic() - began))  # a long queue is listed less often
            self._requeue_dead([one for one in active if one.status == "PENDING"])
            for id in self._awaited.keys() - {one.workflow_id for one in active}:
                job = self._awaited.pop(id)
                result = self.done[job.key] = self._results.save(job, self._output(id, job))
                yield result
            time.sleep(max(0, began + pause - time.monotonic()) if self._awaited else 0)

    def _output(self, id: str, job: BatchJob) -> JobOutput:
        status = DBOS.get_workflow_status(id)
        if status and status.status == "SUCCESS":
            return msgspec.convert(status.output, JobOutput)
        code = "batch.lost" if self._deaths[id] >= MAX_DEATHS else "batch.stopped"
        cause = str(status.error) if status and status.error else translate(code, self._options.lang, count=MAX_DEATHS)
        return JobOutput(Result.of(job, "error", cause))

    def _requeue_dead(self, begun: list[WorkflowStatus]) -> None:
        beats, now = self._database.beats(), time.monotonic()
        # Time when the database was down, or this process asleep, does not count as silence.
        elapsed, self._polled = min(now - self._polled, QUIET_SECONDS / 4), now
        for worker, count in beats.items():
            last, quiet = self._beats.get(worker, (None, 0.0))
            self._beats[worker] = count, quiet + elapsed if count == last else 0
        alive = {worker for worker in beats if self._beats[worker][1] < QUIET_SECONDS}
        for worker in {str(one.executor_id) for one in begun} - alive:
            ids = [one.workflow_id for one in begun if one.executor_id == worker]
            self._deaths.update(ids if worker in beats else ())  # a clean exit is no death
            DBOS.cancel_workflows([id for id in ids if self._deaths[id] >= MAX_DEATHS])
            DBOS.resume_workflows([id for id in ids if self._deaths[id] < MAX_DEATHS], queue_name=self._name)
            self._notify(LocalizedMessage("batch.taken_over", {"worker": worker, "count": len(ids)}))

    def _workflows(self, statuses: list[str] | None = None) -> list[WorkflowStatus]:
        prefix = f"{self._name}-"
        return DBOS.list_workflows(workflow_id_prefix=prefix, status=statuses, load_input=False, load_output=False)
