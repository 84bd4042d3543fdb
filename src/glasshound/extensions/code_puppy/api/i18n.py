"""Messages from a plugin's own catalogs: `LOCALE.json` files, flat or nested."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from glasshound.core.files import read_config_json
from glasshound.core.settings import load_settings

# Like the modules that add to it, this belongs to the whole process.
_messages: dict[str, str] = {}


def add_catalog_dir(path: str | os.PathLike[str]) -> None:
    for locale in ("en", "en-US", load_settings()[0].lang):
        _messages.update(_flattened(read_config_json(Path(path, f"{locale}.json"))))


def register_plugin_catalog(resource: str | os.PathLike[str]) -> bool:
    add_catalog_dir(resource)
    return True


def t(key: str, /, **params: Any) -> str:
    """A key of Code Puppy's own catalog, which is not here, is shown as it is with its values."""
    if key not in _messages:
        return " ".join([key, *(f"{name}={value}" for name, value in params.items())])
    return re.sub(r"\{(\w+)\}", lambda field: str(params.get(field[1], field[0])), _messages[key])


def _flattened(catalog: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in catalog.items():
        yield from _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, str(value))]
