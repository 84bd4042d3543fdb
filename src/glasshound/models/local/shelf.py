"""Keeps the latest checkpoint open, so that a process holds one set of weights however many turns it runs."""

import gc
import logging
import os
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING

from glasshound.core.files import expanded
from glasshound.core.seams import load
from glasshound.core.settings import Settings
from glasshound.core.words import GlasshoundError
from glasshound.models.local.backends.known import Opener
from glasshound.models.local.worker import Job

if TYPE_CHECKING:
    from glasshound.models.local.runner import Runner


class Shelf:
    def __init__(self) -> None:
        self._held: dict[tuple[object, ...], Runner] = {}
        # The terminal is Glasshound's: what matters arrives as an event or an error.
        for library in ("transformers", "huggingface_hub"):
            logging.getLogger(library).setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", module=r"(transformers|huggingface_hub|torch)\b")

    def take(self, opener: Opener, name: str, settings: Settings, job: Job) -> "Runner":
        key = (opener.name, _identity(name), *(getattr(settings, setting) for setting in opener.settings))
        if key not in self._held:
            if missing := [module for module in opener.modules if not find_spec(module)]:
                raise GlasshoundError("core.missing_extra", extra=opener.extra, module=missing[0])
            open_checkpoint = load(f"glasshound.models.local.backends.{opener.target}", opener.extra)
            self.clear()
            self._held[key] = open_checkpoint(name, settings, job)
        return self._held[key]

    def clear(self) -> None:
        while self._held:
            self._held.popitem()[1].backend.close()
        gc.collect()


def _identity(name: str) -> str:
    """A path may be spelt in many ways, and mean another one after a change of folder."""
    path = expanded(name)
    return str(path.resolve()) if name and os.path.exists(path) else name  # noqa: PTH110 - Path.exists can raise
