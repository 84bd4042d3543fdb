"""For tests of your own agents, rules and plugins."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

from glasshound.insight.export.jsonl_import import import_session
from glasshound.insight.replay import replay
from glasshound.journal.store import Journal

__all__ = ["assert_replays"]


def assert_replays(exported: str | Path, folder: str | Path = ".") -> None:
    """Fail unless the project in `folder` would send the requests of this exported session (JSONL) again."""
    __tracebackhide__ = True
    with TemporaryDirectory() as scratch, Journal(Path(scratch)) as journal:
        result = asyncio.run(replay(journal, import_session(journal, Path(exported)), Path(folder).absolute()))
    if result.difference:
        notes = [note.worded("en") for note in result.notes]
        raise AssertionError("\n".join([result.headline("en"), result.difference.diff, *notes]))
