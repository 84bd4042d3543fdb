"""A batch's output folder. Each run has a folder in it, whose `result.json` is written last."""

import secrets
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from glasshound.batch.jobs import BatchJob, JobOutput, Result
from glasshound.core.errors import GlasshoundError
from glasshound.insight.export.jsonl_import import import_session
from glasshound.journal import locks
from glasshound.journal.store import Journal

RenderRun = Callable[[Journal, BatchJob, Result], str]  # returns a run's page


class Results:
    def __init__(self, folder: Path, journal: Journal, render: RenderRun) -> None:
        self.folder, self._journal, self._render = folder, journal, render
        id_file = folder / "batch.id"
        if not (id_file.exists() and id_file.read_text().strip()):
            id_file.write_text(secrets.token_hex(6))
            (folder / ".gitignore").write_text("*\n")
        self.batch = id_file.read_text().strip()

    def of(self, job: BatchJob) -> Result | None:
        try:
            return msgspec.json.decode((self.folder / "runs" / job.key / "result.json").read_bytes(), type=Result)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def save(self, job: BatchJob, output: JobOutput) -> Result:
        path, result = Path("runs", job.key), output.result
        (self.folder / path).mkdir(parents=True, exist_ok=True)
        for name in ("patch.diff", "session.jsonl", "session.html"):  # an earlier run's would pass for this one's
            (self.folder / path / name).unlink(missing_ok=True)
        if output.patch:
            result.patch = self._write(path / "patch.diff", output.patch)
        if output.journal:
            result.journal = self._write(path / "session.jsonl", zlib.decompress(output.journal))
            try:
                result.session = import_session(self._journal, self.folder / result.journal)
                result.page = self._write(path / "session.html", self._render(self._journal, job, result).encode())
            except GlasshoundError as error:  # such as a newer export format; the result still stands
                result.error = result.error or str(error)
        self._write(path / "result.json", msgspec.json.encode(result))
        return result

    def write_summary(self, results: Sequence[Result], page: str) -> None:
        self._write(Path("results.jsonl"), msgspec.json.Encoder().encode_lines(results))
        self._write(Path("index.html"), page.encode())

    def _write(self, path: Path, data: bytes) -> str:
        partial = (self.folder / path).with_suffix(".partial")
        partial.write_bytes(data)
        partial.replace(self.folder / path)
        return str(path)


@contextmanager
def open_results(folder: Path, render: RenderRun) -> Iterator[Results]:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())) and not (folder / "batch.id").exists():
        raise GlasshoundError("batch.not_ours", path=folder)
    folder.mkdir(parents=True, exist_ok=True)
    if not (lock := locks.take(folder / "batch.id")):
        raise GlasshoundError("batch.in_use", path=folder)
    with lock, Journal() as journal:
        yield Results(folder, journal, render)
