"""A batch's folder: a folder for each run, whose `result.json` is written last."""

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

DrawPage = Callable[[Journal, str], str]


class Results:
    def __init__(self, folder: Path, journal: Journal, draw: DrawPage) -> None:
        self.folder, self._journal, self._draw = folder, journal, draw
        mark = folder / "batch.id"
        if not (mark.exists() and mark.read_text().strip()):
            mark.write_text(secrets.token_hex(6))
            (folder / ".gitignore").write_text("*\n")
        self.batch = mark.read_text().strip()

    def of(self, job: BatchJob) -> Result | None:
        try:
            return msgspec.json.decode((self.folder / "runs" / job.key / "result.json").read_bytes(), type=Result)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def keep(self, job: BatchJob, delivery: JobOutput) -> Result:
        place, result = Path("runs", job.key), delivery.result
        (self.folder / place).mkdir(parents=True, exist_ok=True)
        for name in ("patch.diff", "session.jsonl", "session.html"):  # an earlier run's would pass for this one's
            (self.folder / place / name).unlink(missing_ok=True)
        if delivery.patch:
            result.patch = self._write(place / "patch.diff", delivery.patch)
        if delivery.journal:
            result.journal = self._write(place / "session.jsonl", zlib.decompress(delivery.journal))
            try:
                result.session = import_session(self._journal, self.folder / result.journal)
                result.page = self._write(place / "session.html", self._draw(self._journal, result.session).encode())
            except GlasshoundError as error:  # as from a later release; the result still stands
                result.error = result.error or str(error)
        self._write(place / "result.json", msgspec.json.encode(result))
        return result

    def write_summary(self, results: Sequence[Result], page: str) -> None:
        self._write(Path("results.jsonl"), msgspec.json.Encoder().encode_lines(results))
        self._write(Path("index.html"), page.encode())

    def _write(self, place: Path, data: bytes) -> str:
        partial = (self.folder / place).with_suffix(".partial")
        partial.write_bytes(data)
        partial.replace(self.folder / place)
        return str(place)


@contextmanager
def open_results(folder: Path, draw: DrawPage) -> Iterator[Results]:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())) and not (folder / "batch.id").exists():
        raise GlasshoundError("batch.not_ours", path=folder)
    folder.mkdir(parents=True, exist_ok=True)
    if not (lock := locks.take(folder / "batch.id")):
        raise GlasshoundError("batch.in_use", path=folder)
    with lock, Journal() as journal:
        yield Results(folder, journal, draw)
