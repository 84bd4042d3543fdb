"""API keys: where they are saved and found."""

import json
import os
from pathlib import Path
from typing import Literal

from glasshound.core.errors import GlasshoundError, needs_extra
from glasshound.core.files import home, read_config_json, update_config_text

_SERVICE = "glasshound"


def keys_file() -> Path:
    """Holds each saved key by name, or null where the key is in the keyring, which is slow to open and may prompt."""
    return home() / "keys.json"


def saved_keys() -> dict[str, str | None]:
    return {name: key for name, key in read_config_json(keys_file()).items() if isinstance(key, str | None)}


def key_without_keyring(name: str) -> str | None:
    return os.environ.get(name, "").strip() or (saved_keys().get(name) or "").strip() or None


def _in_keyring(name: str) -> bool:
    return saved_keys().get(name, "") is None


def has_key(name: str) -> bool:
    return bool(key_without_keyring(name)) or _in_keyring(name)


def find_key(name: str) -> str | None:
    """Return the key from the environment, else the one that `save_key` stored."""
    if (key := key_without_keyring(name)) or not _in_keyring(name):
        return key
    with needs_extra("keyring"):
        import keyring
    try:
        return keyring.get_password(_SERVICE, name) or None
    except Exception as error:  # each backend has errors of its own
        raise GlasshoundError("models.keyring", name=name, cause=error) from error


def save_key(name: str, value: str) -> Literal["keyring", "file"]:
    """Store a key in the system's keyring, else in an owner-only file."""
    name, value = name.strip(), value.strip()
    if not value or not fits_a_header(value):
        raise GlasshoundError("models.bad_key", name=name)
    in_keyring = _save_in_keyring(name, value)

    def change(_: str) -> str:
        saved = read_config_json(keys_file())
        keys_file().chmod(0o600)
        return json.dumps({**saved, name: None if in_keyring else value}, indent=2) + "\n"

    update_config_text(keys_file(), change)
    return "keyring" if in_keyring else "file"


def _save_in_keyring(name: str, value: str) -> bool:
    try:
        import keyring

        keyring.set_password(_SERVICE, name, value)
        return keyring.get_password(_SERVICE, name) == value  # the null backend takes a key and keeps nothing
    except Exception:  # noqa: BLE001 - it may be absent, each backend has errors of its own, and the file serves instead
        return False


def fits_a_header(text: str) -> bool:
    return text.isascii() and text.isprintable()
