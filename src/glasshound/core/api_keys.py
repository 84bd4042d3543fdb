"""API keys: where they are saved and found."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, read_config_json, spelling_in
from glasshound.core.jsonc import edit_json
from glasshound.core.key_commands import KeyCommand
from glasshound.core.messages import Json

_SERVICE = "glasshound"


def keys_file() -> Path:
    """Holds each key by name: as text, as the command that prints it, or as null where it is in the keyring.

    Commands and the keyring are slow and may prompt, so they are used only when their key is needed.
    """
    return home() / "keys.json"


def saved_keys() -> dict[str, str | None]:
    return {name: key for name, key in read_config_json(keys_file()).items() if isinstance(key, str | None)}


def _spelling_of(name: str, saved: Json) -> str:
    """A name that was typed by hand may differ in case, or have spaces around it."""
    return name if name in saved else next((one for one in saved if one.strip().upper() == name.upper()), name)


def _saved(name: str) -> object:
    saved = read_config_json(keys_file())
    value = saved.get(_spelling_of(name, saved), "")
    return value.strip() if isinstance(value, str) else value


def key_without_keyring(name: str) -> str | None:
    saved = os.environ.get(name, "").strip() or _saved(name)
    return saved if saved and isinstance(saved, str) else None


def command_for(name: str) -> KeyCommand | None:
    text = saved.get(spelling_in(saved, "command")) if isinstance(saved := _saved(name), dict) else None
    return KeyCommand(name, text, keys_file()) if isinstance(text, str) and text.strip() else None


def commands_in_use(names: Iterable[str]) -> list[KeyCommand]:
    """Return the commands that these keys come from. The environment overrides a command."""
    return [command for name in names if not os.environ.get(name, "").strip() and (command := command_for(name))]


def has_key(name: str) -> bool:
    """One that is written wrongly counts too, so that `find_key` can say what is wrong."""
    return bool(os.environ.get(name, "").strip()) or _saved(name) != ""


def find_key(name: str) -> str | None:
    """Return the key from the environment, else from its command, else the one that `save_key` stored.

    On the event loop, fetch the key's command first: this would wait for it.
    """
    if key := key_without_keyring(name):
        return key
    if command := command_for(name):
        return command.fetch_blocking()
    if (saved := _saved(name)) == "":
        return None
    if saved is not None:
        raise GlasshoundError("models.bad_saved_key", name=name, path=keys_file())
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

    def change(saved: Json) -> None:
        keys_file().chmod(0o600)
        saved[_spelling_of(name, saved)] = None if in_keyring else value

    edit_json(keys_file(), change)
    return "keyring" if in_keyring else "file"


def _save_in_keyring(name: str, value: str) -> bool:
    try:
        import keyring

        keyring.set_password(_SERVICE, name, value)
        return keyring.get_password(_SERVICE, name) == value  # the null backend takes a key and keeps nothing
    except Exception:  # noqa: BLE001 - each backend has errors of its own, and the file serves instead
        return False


def fits_a_header(text: str) -> bool:
    return text.isascii() and text.isprintable()
