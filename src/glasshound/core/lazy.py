"""Heavy code is loaded only when it is used, and only through here."""

from importlib import import_module
from typing import Any

from glasshound.core.errors import GlasshoundError


def load(target: str, extra: str | None = None) -> Any:
    """The object at `module:name`. `extra` is the part of the install that brings what the module needs."""
    module, _, name = target.partition(":")
    try:
        return getattr(import_module(module), name)
    except ModuleNotFoundError as error:
        if extra is None:
            raise
        raise GlasshoundError("core.missing_extra", extra=extra, module=error.name) from error
