"""One job from start to end: copy, turn, patch, check."""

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
from glasshound.core.commands import Stop
from glasshound.core.errors import GlasshoundError
from glasshound.core.git import Git, GitError
from glasshound.core.i18n import lang_of, translate
from glasshound.core.secrets import Secrets, is_secret_file
from glasshound.engine.openai_server.schema import as_glasshound_error
from glasshound.engine.options import TASK_PREFIX, SessionOptions
from glasshound.engine.session import Session
from glasshound.insight.export import jsonl
from glasshound.journal.store import Journal
from glasshound.tools.shell.tools import run_command

# MERGED: A task's own copy of its files, and the patch of what was done to them.


MAX_BYTES = 200_000_000
GIT_SECONDS = 1800
_NO_FILE = "1" * 40
_NO_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_SYSTEM": os.devnull}


def pack_folder(folder: Path, but: Path) -> bytes:
    """With its repository, and without secrets files and what git ignores."""
    data, size = io.BytesIO(), 0

    def admitted(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        nonlocal size
        path = folder / member.name
        is_secret = is_secret_file(path, folder) and not member.isdir() and ".git" not in path.parts
        if is_secret or path.is_relative_to(but):
            return None
        if (size := size + member.size) > MAX_BYTES:
            raise GlasshoundError("batch.too_large", path=folder, limit=MAX_BYTES)
        return None if member.isdev() else member

    with tarfile.open(fileobj=data, mode="w:gz", compresslevel=1) as archive:
        for name in [*_listed(folder), *([".git"] if (folder / ".git").is_dir() else [])]:
            with suppress(FileNotFoundError):  # tracked, but deleted
                archive.add(folder / name, name, filter=admitted)
    return data.getvalue()


def _listed(folder: Path) -> list[str]:
    listing = ("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if not (names := Git(folder).try_run(*listing)):  # it is in no repository, or in one that ignores it
        with TemporaryDirectory() as empty:
            Git(Path(empty)).run("init", "--quiet", "--bare", "--template=")
            names = os.fsdecode(Git(folder, git_dir=Path(empty)).run(*listing))
    return [*dict.fromkeys(name.rstrip("/") for name in names.split("\0") if name)]


class TaskCopy:
    """Changes are tracked in a repository beside the copy, so the agent may do as it likes with the task's own."""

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
            self._forget_original()
        Git(root).run("init", "--quiet", "--bare", "--template=", "--object-format=sha1", str(tracker))
        self._tracker = Git(self.folder, git_dir=tracker, environment={**os.environ, **_NO_CONFIG})
        self._add(ignored_too=True)
        self._before = self._track("write-tree").decode().strip()

    def patch(self) -> bytes:
        self._add()
        return self._track("diff-index", "--cached", "--patch", "--binary", self._before)

    def _forget_original(self) -> None:
        """A copied `core.worktree` would make the agent's git commands work on the folder that was copied."""
        for config in (self.folder / ".git" / name for name in ("config", "config.worktree")):
            if config.is_file() and not config.is_symlink():
                Git(self.folder.parent).try_run("config", "--file", str(config), "--unset-all", "core.worktree")

    def _add(self, ignored_too: bool = False) -> None:
        """Git takes a repository within for a submodule, unless the index already has a path inside it.

        A submodule's changes would be missing from the patch, and git would run under its configuration.
        """
        entered: set[bytes] = set()
        while inner := self._repositories(ignored_too) - entered:
            entered |= inner
            for path in inner:  # there is no such file, so `add` drops it again
                self._track(
                    "update-index",
                    "--add",
                    "--replace",
                    "--cacheinfo",
                    "100644",
                    _NO_FILE,
                    os.fsdecode(path + b".git-within"),
                )
        with suppress(GitError):  # it adds all that it can read
            self._track("add", "--all", "--ignore-errors", *["--force"] * ignored_too)

    def _repositories(self, ignored_too: bool) -> set[bytes]:
        untracked = self._track("ls-files", "-z", "--others", *([] if ignored_too else ["--exclude-standard"]))
        return {path for path in untracked.split(b"\0") if path.endswith(b"/")}

    def _track(self, *words: str) -> bytes:
        return self._tracker.run(*words, timeout=GIT_SECONDS)


CHECK_SECONDS = 600


class JobRunner:
    def __init__(self, order: QueuedJob, database: Database) -> None:
        self._order, self._job, self._database = order, order.job, database
        self._lang = lang_of(order.job.settings.get("language", "en"))
        self._delivery = JobOutput(Result.of(order.job, "done"))
        self._session: Session | None = None
        self._cut: tuple[JobOutcome, str] | None = None  # what a stop of ours makes of the job, and why
        self._secrets = Secrets()
        self._over = False  # the budget

    async def run(self) -> JobOutput:
        result, began = self._delivery.result, time.monotonic()
        try:
            if self._spend():
                return JobOutput(Result.of(self._job, "skipped", translate("batch.over_budget", self._lang)))
            with TemporaryDirectory(prefix=TASK_PREFIX, ignore_cleanup_errors=True) as root:
                await self._work(await asyncio.to_thread(self._copy, Path(root)))
        except Exception as error:  # noqa: BLE001 (a task's boundary)
            result.outcome, result.error = "error", self._secrets.mask(as_glasshound_error(error).worded(self._lang))
        finally:
            await asyncio.to_thread(self._hand_over_journal)
        result.seconds = round(time.monotonic() - began, 3)
        return self._delivery

    def stop(self, outcome: JobOutcome = "skipped", why: str = "batch.stopped") -> None:
        self._cut = self._cut or (outcome, why)
        if self._session:
            self._session.send(Stop())

    def _copy(self, root: Path) -> TaskCopy:
        files = self._database.files(self._order.batch, self._order.files) if self._order.files else None
        return TaskCopy(root, self._job.task, files)

    async def _work(self, copy: TaskCopy) -> None:
        job, result = self._job, self._delivery.result
        settings = {**job.settings, "snapshots": "false"}  # the copy is thrown away
        source = Path(job.task.folder or job.task.git)
        options = SessionOptions(
            folder=copy.folder,
            origin=source if source.is_absolute() else None,
            model=job.model,
            agent=job.agent,
            harness=job.harness,
            settings=settings,
        )
        async with Session(options) as session:
            self._session, self._secrets = session, session.secrets
            session.recorder.listeners.append(self._hear)
            timer = asyncio.get_running_loop().call_later(job.task.timeout or 1e9, self.stop, "done", "batch.timed_out")
            try:
                end = await session.run(job.task.prompt)
            finally:
                timer.cancel()
            self._count(session, end)
            self._delivery.patch = session.secrets.mask(await asyncio.to_thread(copy.patch))
            if end.stop_reason == "user_stopped":
                result.outcome, why = self._cut or ("skipped", "batch.stopped")
                result.error = translate(why, self._lang)
            if result.outcome == "done" and job.task.check:
                seen = await run_command(
                    session.tool_context, job.task.check, timeout=job.task.timeout or CHECK_SECONDS
                )
                result.outcome, result.check_output = "passed" if seen.ok else "failed", seen.text
            if end.stop_reason in ("stuck", "format_errors"):  # the model got nowhere, so only a check can pass it
                result.outcome = "error" if result.outcome == "done" else result.outcome
                result.error = translate(f"events.{end.stop_reason}", self._lang)

    def _hear(self, event: events.Event) -> None:
        if isinstance(event, events.Error):
            self._delivery.result.outcome, self._delivery.result.error = "error", event.worded(self._lang)
        elif isinstance(event, events.ModelEnd | events.SubAgentUsage):
            tokens = event.usage.input_tokens + event.usage.output_tokens if event.usage else 0
            self._over = self._spend(event.cost or 0, tokens)
        elif isinstance(event, events.RunStart) and self._cut:  # it was stopped while its files were copied
            self.stop()
        if isinstance(event, events.ToolCall | events.ToolOutput) and self._over:  # an answer that is paid for is kept
            self.stop("skipped", "batch.over_budget")

    def _spend(self, dollars: float = 0, tokens: int = 0) -> bool:
        """Whether the batch's budget is now spent."""
        budget = self._order.budget
        return bool(budget) and budget.is_spent(*self._database.spend(self._order.batch, dollars, tokens))

    def _count(self, session: Session, end: events.RunEnd) -> None:
        result, spend = self._delivery.result, session.recorder.spend
        result.stop_reason, result.reply, result.steps = end.stop_reason, end.reply, session.recorder.conversation.step
        if spend.requests and not spend.unmeasured:
            result.input_tokens, result.output_tokens = spend.input_tokens, spend.output_tokens
        if spend.requests and not spend.unpriced:
            result.cost = spend.cost

    def _hand_over_journal(self) -> None:
        """The session belongs to whoever submitted the task, so the worker does not keep it."""
        if self._session and self._session.recorder.conversation.turn:
            with Journal() as journal:
                self._delivery.journal = zlib.compress(b"".join(jsonl.lines(journal, self._session.id)), 1)
                journal.delete(self._session.id)
