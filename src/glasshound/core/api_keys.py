"""API keys: where they are saved and found."""

import os
import subprocess
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from subprocess import DEVNULL
from typing import Literal

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, read_config_json, spelling_in
from glasshound.core.jsonc import edit_json
from glasshound.core.messages import Json

_SERVICE = "glasshound"
COMMAND_SECONDS = 60  # long enough to unlock a password manager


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


def command_for(name: str) -> str | None:
    command = saved.get(spelling_in(saved, "command")) if isinstance(saved := _saved(name), dict) else None
    return command if isinstance(command, str) and command.strip() else None


def has_key(name: str) -> bool:
    """One that is written wrongly counts too, so that `find_key` can say what is wrong."""
    return bool(os.environ.get(name, "").strip()) or _saved(name) != ""


def find_key(name: str) -> str | None:
    """Return the key from the environment, else from its command, else the one that `save_key` stored."""
    if key := key_without_keyring(name):
        return key
    if command := command_for(name):
        return _printed_key(name, command)
    if (saved := _saved(name)) == "":
        return None
    if saved is not None:
        raise GlasshoundError("models.bad_saved_key", name=name, path=keys_file())
    import keyring

    try:
        return keyring.get_password(_SERVICE, name) or None
    except Exception as error:  # each backend has errors of its own
        raise GlasshoundError("models.keyring", name=name, cause=error) from error


def forget_printed_keys(names: Iterable[str]) -> bool:
    """If one of these keys comes from a command, let commands run again and return True."""
    if printed := any(command_for(name) and not key_without_keyring(name) for name in names):
        _printed_key.cache_clear()
    return printed


@cache
def _printed_key(name: str, command: str) -> str:
    """It runs in Glasshound's home, so that a relative path never names a program of the project."""
    try:
        printed = subprocess.check_output(
            command, shell=True, cwd=home(), stdin=DEVNULL, stderr=DEVNULL, timeout=COMMAND_SECONDS
        )
    except subprocess.CalledProcessError as error:
        cause = f"exit {error.returncode}"  # what it printed may hold a key, which is not yet known to be masked
    except subprocess.TimeoutExpired:
        cause = f"> {COMMAND_SECONDS} s"
    except (OSError, ValueError) as error:
        cause = str(error)
    else:
        if lines := printed.decode("utf-8-sig", "replace").strip().splitlines():
            return lines[0].strip()  # `pass` prints notes below the password
        cause = "exit 0"
    raise GlasshoundError("models.key_command", name=name, cause=cause, path=keys_file())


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
