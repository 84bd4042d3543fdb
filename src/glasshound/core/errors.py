"""The base class of every failure that Glasshound expects and can explain to the user."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from glasshound.core.i18n import Lang, translate

# Hold this around an optional import that threads may make at once. Otherwise, when the import fails in one thread,
# another gets the half-imported module, and an ImportError that does not name the missing package.
IMPORT_LOCK = threading.Lock()


class GlasshoundError(Exception):
    """An expected failure. Its message names the cause and the next step."""

    warnings: Sequence[Any] = ()  # events that may explain it, if it happened before a turn could record them

    def __init__(self, code: str, /, **data: Any) -> None:
        super().__init__(code)
        self.code = code
        self.data = {name: str(value) if isinstance(value, Path | Exception) else value for name, value in data.items()}

    def worded(self, lang: Lang) -> str:
        return translate(self.code, lang, **self.data)

    def __str__(self) -> str:
        return self.worded("en")


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the import of an optional package, so that its absence tells the user which extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise GlasshoundError("core.missing_extra", extra=extra, module=error.name) from error
