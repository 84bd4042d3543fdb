"""Glasshound: the coding agent that hides nothing. `docs/python-api.md` describes what is public."""

# Nothing is imported here, not even `typing`: under `python -m`, the working folder is still first on the import path.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from glasshound.core.errors import GlasshoundError
    from glasshound.ui.api import arun, run

__all__ = ["GlasshoundError", "arun", "run"]


def __getattr__(name: str) -> "Any":
    if name not in __all__:
        raise AttributeError(name)
    from glasshound.core import errors

    if name == "GlasshoundError":
        return errors.GlasshoundError
    from glasshound.ui import api

    return getattr(api, name)
