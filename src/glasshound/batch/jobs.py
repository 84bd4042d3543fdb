"""What goes to a worker, and what comes back."""

import hashlib
from typing import Literal

import msgspec
from msgspec import Struct

from glasshound.batch.tasks import Task
from glasshound.core.events import StopReason

JobOutcome = Literal["passed", "failed", "done", "error", "skipped"]
FINISHED: tuple[JobOutcome, ...] = ("passed", "failed", "done")


class Budget(Struct, frozen=True):
    dollars: float | None = None
    tokens: int | None = None

    def __bool__(self) -> bool:
        return bool(self.dollars or self.tokens)

    def is_spent(self, dollars: float, tokens: int) -> bool:
        return bool((self.dollars and dollars >= self.dollars) or (self.tokens and tokens >= self.tokens))


class BatchJob(Struct, frozen=True):
    """One task, on one model with one agent."""

    task: Task
    model: str
    agent: str
    harness: str
    settings: dict[str, str]

    @property
    def key(self) -> str:
        """A hash of all that could change the result, except the files' contents and the language."""
        job = msgspec.structs.replace(self, settings={**self.settings, "language": ""})
        return hashlib.sha256(msgspec.json.encode(job, order="sorted")).hexdigest()[:16]


class QueuedJob(Struct, frozen=True):
    job: BatchJob
    batch: str
    files: str | None  # the digest of the task's folder, packed
    budget: Budget


class Result(Struct, kw_only=True, omit_defaults=True):
    """A line of `results.jsonl`. A figure that nobody reported is absent."""

    id: str
    model: str
    agent: str
    outcome: JobOutcome
    checked: bool  # whether the task has a check
    stop_reason: StopReason | None = None
    reply: str | None = None
    error: str | None = None
    check_output: str | None = None
    steps: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    seconds: float | None = None
    session: str | None = None
    patch: str | None = None  # these three are paths within the batch's folder
    journal: str | None = None
    page: str | None = None
    worker: str | None = None
    attempt: str | None = None

    @classmethod
    def of(cls, job: BatchJob, outcome: JobOutcome, error: str | None = None) -> "Result":
        task = job.task
        return cls(id=task.id, model=job.model, agent=job.agent, outcome=outcome, checked=bool(task.check), error=error)


class JobOutput(Struct):
    result: Result
    patch: bytes = b""
    journal: bytes = b""  # an export in JSON lines, compressed
