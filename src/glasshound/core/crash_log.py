"""The crash log, `crash.log` in the home: a masked traceback for each exception that Glasshound did not expect."""

import fcntl
import logging
import os
import re
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home
from glasshound.core.i18n import Lang
from glasshound.core.private_keys import without_private_keys
from glasshound.core.secrets import MASK, TOKEN_SHAPES, URL_CREDENTIALS, Secrets

MAX_LOG_BYTES = 1_000_000  # beyond this, the older half is dropped
MAX_ENTRY = 50_000  # characters of one traceback
debug = False  # set by `--debug`: print each traceback too


def report_crash(error: BaseException, code: str = "core.crashed") -> GlasshoundError:
    """Return the error to show for whatever a catch-all boundary caught. An expected error is returned as it is.

    Any other is logged, and becomes the message `code`, with its `kind`, its `cause` and the log's path.
    """
    if isinstance(error, GlasshoundError):
        return error
    if "_reported" not in vars(error):  # an exception that is raised again passes several boundaries
        data = vars(error)["_reported"] = {"kind": type(error).__name__, "cause": "…"}
        with suppress(Exception):  # failing to log must not hide the error itself
            data["cause"] = _masked(str(error))
            if _is_crash(error):
                data["crash_log"] = str(_log(error))
    return GlasshoundError(code, **vars(error)["_reported"])


def report_background_crashes(lang: Lang) -> None:
    """Report crashes in threads, asyncio tasks and HTTP handlers, whose tracebacks would be printed unmasked."""

    def report(error: BaseException | None) -> bool:
        if error is None or not _is_crash(error):
            return False
        print(report_crash(error).worded(lang), file=sys.stderr, flush=True)
        return True

    usual_hook = threading.excepthook
    threading.excepthook = lambda thread: report(thread.exc_value) or usual_hook(thread)
    for name in ("asyncio", "uvicorn.error"):
        logging.getLogger(name).addFilter(lambda record: not (record.exc_info and report(record.exc_info[1])))


def _is_crash(error: BaseException) -> bool:
    """Ctrl-C, cancellation and exit are not `Exception`s, and a closed pipe or socket is a `ConnectionError`."""
    return isinstance(error, Exception) and not isinstance(error, GlasshoundError | ConnectionError)


def _masked(text: str) -> str:
    secrets = Secrets()
    secrets.add(Secrets.added_anywhere.copy())
    text = secrets.mask(without_private_keys(text))
    for start, rest in TOKEN_SHAPES.items():
        text = re.sub(re.escape(start) + rest, MASK, text, flags=re.ASCII)
    for pattern in URL_CREDENTIALS:
        text = re.sub(pattern, lambda found: found[0].replace(found[1], MASK), text)
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: ascii(found[0])[1:-1], text)  # terminal escapes


def _log(error: BaseException) -> Path:
    from importlib.metadata import version  # slow to import

    text = _masked("".join(traceback.format_exception(error)))  # before it is cut, which could split a secret
    if len(text) > MAX_ENTRY:
        text = f"{text[: MAX_ENTRY // 2]}\n[…]\n{text[-MAX_ENTRY // 2 :]}"
    if debug:
        print(text, end="", file=sys.stderr, flush=True)
    about = f"glasshound {version('glasshound')}, Python {sys.version.split()[0]}, {sys.platform}"
    entry = f"=== {time.strftime('%Y-%m-%d %H:%M:%S %z')}, {about}\n{text}\n".encode(errors="backslashreplace")
    path = home() / "crash.log"
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600), "r+b") as log:
        os.fchmod(log.fileno(), 0o600)
        fcntl.flock(log, fcntl.LOCK_EX)
        if log.seek(0, os.SEEK_END) + len(entry) > MAX_LOG_BYTES:
            log.seek(-MAX_LOG_BYTES // 2, os.SEEK_END)
            _, start, newest = log.read().partition(b"\n=== ")
            entry = start.lstrip() + newest + entry
            log.truncate(0)
        log.write(entry)
    return path
