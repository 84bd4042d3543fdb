"""Runs one job: copy the task's files, run the turn, take the patch and run the check."""

import asyncio
import io
import os
import tarfile
import time
import zlib
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from glasshound.batch.database import Database
from glasshound.batch.jobs import JobOutcome, JobOutput, QueuedJob, Result
from glasshound.batch.tasks import Task
from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.git import Git, GitError
from glasshound.core.i18n import lang_of, translate
from glasshound.core.secrets import Secrets, is_secret_file
from glasshound.core.turn_commands import Stop
from glasshound.engine.openai_server.schema import as_glasshound_error
from glasshound.engine.options import TASK_PREFIX, SessionOptions
from glasshound.engine.session import Session
from glasshound.insight.export import jsonl
from glasshound.journal.store import Journal
from glasshound.tools.shell.command import run_command

MAX_BYTES = 200_000_000
CHECK_SECONDS = 600
GIT_SECONDS = 1800
_NO_FILE = "1" * 40
_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}


class JobRunner:
    def __init__(self, queued: QueuedJob, database: Database) -> None:
        self._queued, self._job, self._database = queued, queued.job, database
        self._lang = lang_of(queued.job.settings.get("language", "en"))
        self._output = JobOutput(Result.of(queued.job, "done"))
        self._session: Session | None = None
        self._stopped: tuple[JobOutcome, str] | None = None  # the outcome and message code of a stop
        self._secrets = Secrets()
        self._over_budget = False

    async def run(self) -> JobOutput:
        result, began = self._output.result, time.monotonic()
        try:
            if self._spend():
                return JobOutput(Result.of(self._job, "skipped", translate("batch.over_budget", self._lang)))
            with TemporaryDirectory(prefix=TASK_PREFIX, ignore_cleanup_errors=True) as root:
                await self._run_in(await asyncio.to_thread(self._copy, Path(root)))
        except Exception as error:  # noqa: BLE001 (a task's boundary)
            result.outcome, result.error = "error", self._secrets.mask(as_glasshound_error(error).worded(self._lang))
        finally:
            await asyncio.to_thread(self._export_session)
        result.seconds = round(time.monotonic() - began, 3)
        return self._output

    def stop(self, outcome: JobOutcome = "skipped", code: str = "batch.stopped") -> None:
        self._stopped = self._stopped or (outcome, code)
        if self._session:
            self._session.send(Stop())

    def _copy(self, root: Path) -> "TaskCopy":
        files = self._database.files(self._queued.batch, self._queued.files) if self._queued.files else None
        return TaskCopy(root, self._job.task, files)

    async def _run_in(self, copy: "TaskCopy") -> None:
        job, result = self._job, self._output.result
        settings = {**job.settings, "snapshots": "false"}  # the copy is thrown away
        source = Path(job.task.folder or job.task.git)
        origin = source if source.is_absolute() else None
        options = SessionOptions(
            folder=copy.folder, origin=origin, model=job.model, agent=job.agent, harness=job.harness, settings=settings
        )
        async with Session(options) as session:
            self._session, self._secrets = session, session.secrets
            session.recorder.listeners.append(self._on_event)
            timer = asyncio.get_running_loop().call_later(job.task.timeout or 1e9, self.stop, "done", "batch.timed_out")
            try:
                end = await session.run(job.task.prompt)
            finally:
                timer.cancel()
            self._count(session, end)
            self._output.patch = session.secrets.mask(await asyncio.to_thread(copy.patch))
            if end.stop_reason == "user_stopped":
                result.outcome, code = self._stopped or ("skipped", "batch.stopped")
                result.error = translate(code, self._lang)
            if result.outcome == "done" and job.task.check:
                timeout = job.task.timeout or CHECK_SECONDS
                check = await run_command(session.tool_context, job.task.check, timeout=timeout)
                result.outcome, result.check_output = "passed" if check.ok else "failed", check.text
            if end.stop_reason in ("stuck", "format_errors"):  # the model got nowhere, so only a check can pass it
                result.outcome = "error" if result.outcome == "done" else result.outcome
                result.error = translate(f"events.{end.stop_reason}", self._lang)

    def _on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Error):
            self._output.result.outcome, self._output.result.error = "error", event.worded(self._lang)
        elif isinstance(event, events.ModelEnd | events.SubAgentUsage):
            tokens = event.usage.input_tokens + event.usage.output_tokens if event.usage else 0
            self._over_budget = self._spend(event.cost or 0, tokens)
        elif isinstance(event, events.RunStart) and self._stopped:  # it was stopped while its files were copied
            self.stop()
        elif isinstance(event, events.ToolCall | events.ToolOutput) and self._over_budget:
            self.stop("skipped", "batch.over_budget")  # only at a call, so that a final answer is not wasted

    def _spend(self, dollars: float = 0, tokens: int = 0) -> bool:
        """True once the budget is spent."""
        budget = self._queued.budget
        return bool(budget) and budget.is_spent(*self._database.spend(self._queued.batch, dollars, tokens))

    def _count(self, session: Session, end: events.RunEnd) -> None:
        result, spend = self._output.result, session.recorder.spend
        result.stop_reason, result.reply, result.steps = end.stop_reason, end.reply, session.recorder.conversation.step
        if spend.requests and not spend.unmeasured:
            result.input_tokens, result.output_tokens = spend.input_tokens, spend.output_tokens
        if spend.requests and not spend.unpriced:
            result.cost = spend.cost

    def _export_session(self) -> None:
        """The session belongs to the submitter, so the worker exports and deletes it."""
        if self._session and self._session.recorder.conversation.turn:
            with Journal() as journal:
                self._output.journal = zlib.compress(b"".join(jsonl.lines(journal, self._session.id)), 1)
                journal.delete(self._session.id)


def pack_folder(folder: Path, exclude: Path) -> bytes:
    """Archive a folder and its repository, without secrets files and ignored files."""
    data, size = io.BytesIO(), 0

    def include(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size
        path = folder / member.name
        is_secret = is_secret_file(path, folder) and not member.isdir() and ".git" not in path.parts
        if is_secret or path.is_relative_to(exclude):
            return None
        if (size := size + member.size) > MAX_BYTES:
            raise GlasshoundError("batch.too_large", path=folder, limit=MAX_BYTES)
        return None if member.isdev() else member

    with tarfile.open(fileobj=data, mode="w:gz", compresslevel=1) as archive:
        for name in [*_listed(folder), *([".git"] if (folder / ".git").is_dir() else [])]:
            with suppress(FileNotFoundError):  # tracked, but deleted
                archive.add(folder / name, name, filter=include)
    return data.getvalue()


def _listed(folder: Path) -> list[str]:
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if not (names := Git(folder).try_run(*listing)):  # it is in no repository, or in one that ignores it
        with TemporaryDirectory() as empty:
            Git(Path(empty)).run("init", "--quiet", "--bare", "--template=")
            names = os.fsdecode(Git(folder, git_dir=Path(empty)).run(*listing))
    return [*dict.fromkeys(name.rstrip("/") for name in names.split("\0") if name)]


class TaskCopy:
    """A repository beside the copy tracks changes, so the agent may do as it likes with the task's own."""

    def __init__(self, root: Path, task: Task, files: bytes | None) -> None:
        self.folder, tracker = root / "task", root / "tracker"
        self.folder.mkdir()
        if task.git:
            Git(root, network=True).run("clone", "--quiet", "--", task.git, str(self.folder), timeout=GIT_SECONDS)
            if task.ref:
                clone = Git(self.folder, network=True)
                clone.run("checkout", "--quiet", task.ref.lstrip("-"), "--", timeout=GIT_SECONDS)
        elif files:
            with tarfile.open(fileobj=io.BytesIO(files)) as archive:
                archive.extraction_filter = getattr(tarfile, "tar_filter", None)  # Debian 12's Python has none
                archive.extractall(self.folder)
            self._unset_worktree()
        Git(root).run("init", "--quiet", "--bare", "--template=", "--object-format=sha1", str(tracker))
        self._tracker = Git(self.folder, git_dir=tracker, environment={**os.environ, **_NO_CONFIG})
        self._add(ignored_too=True)
        self._before = self._git("write-tree").decode().strip()

    def patch(self) -> bytes:
        self._add()
        return self._git("diff-index", "--cached", "--patch", "--binary", self._before)

    def _unset_worktree(self) -> None:
        """A copied `core.worktree` would make the agent's git commands work on the folder that was copied."""
        for config in (self.folder / ".git" / name for name in ("config", "config.worktree")):
            if config.is_file() and not config.is_symlink():
                Git(self.folder.parent).try_run("config", "--file", str(config), "--unset-all", "core.worktree")

    def _add(self, ignored_too: bool = False) -> None:
        """Stage everything, with nested repositories as plain folders.

        Git takes one for a submodule unless the index has a path inside it. Its changes would then be missing from
        the patch, and git would run under its configuration.
        """
        entered: set[bytes] = set()
        untracked = ("ls-files", "-z", "--others", *([] if ignored_too else ["--exclude-standard"]))
        while inner := {path for path in self._git(*untracked).split(b"\0") if path.endswith(b"/")} - entered:
            entered |= inner
            for path in inner:  # there is no such file, so `add` drops it again
                dummy = os.fsdecode(path + b".git-within")
                self._git("update-index", "--add", "--replace", "--cacheinfo", "100644", _NO_FILE, dummy)
        with suppress(GitError):  # it adds all that it can read
            self._git("add", "--all", "--ignore-errors", *["--force"] * ignored_too)

    def _git(self, *args: str) -> bytes:
        return self._tracker.run(*args, timeout=GIT_SECONDS)
