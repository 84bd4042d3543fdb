import os
import subprocess
import sys

import pytest

from glasshound.core.api_keys import find_key, has_key, keys_file, save_key
from glasshound.core.errors import GlasshoundError
from glasshound.core.secrets import Secrets
from support.providers import KEY

BACKEND = """
from pathlib import Path
from keyring.backend import KeyringBackend

class Vault(KeyringBackend):
    priority = 1
    def set_password(self, service, name, value):
        Path(__file__).with_name(name).write_text(value)
    def get_password(self, service, name):
        return Path(__file__).with_name(name).read_text()
"""


def with_keyring(backend, folder, code):
    """The keyring is chosen once in a process."""
    env = {**os.environ, "PYTHON_KEYRING_BACKEND": backend, "PYTHONPATH": str(folder)}
    script = f"import sys; from glasshound.core.api_keys import *; print({code})"
    return subprocess.check_output([sys.executable, "-c", script], env=env, text=True).strip()


def test_without_a_keyring_a_key_goes_to_an_owner_only_file(monkeypatch):
    assert find_key("MINE") is None and not has_key("MINE")
    assert save_key("MINE", f" {KEY}\n") == save_key("OTHER", "other-key-1") == "file"
    assert find_key("MINE") == KEY and keys_file().stat().st_mode & 0o777 == 0o600
    assert KEY not in Secrets().mask(f"It is {KEY}.")
    monkeypatch.setenv("MINE", "from-the-environment")
    assert find_key("MINE") == "from-the-environment"


def test_the_keyring_is_opened_only_for_a_key_that_it_holds(tmp_path):
    (tmp_path / "vault.py").write_text(BACKEND)
    save_key("MINE", "an-older-key")
    assert with_keyring("vault.Vault", tmp_path, f"save_key('MINE', '{KEY}')") == "keyring"
    assert KEY not in keys_file().read_text() and "older" not in keys_file().read_text()
    asked = "has_key('MINE'), find_key('OTHER'), 'keyring' in sys.modules, find_key('MINE')"
    assert with_keyring("vault.Vault", tmp_path, asked) == f"True None False {KEY}"
    with pytest.raises(GlasshoundError, match="keyring, which did not open"):
        find_key("MINE")


def test_a_keyring_that_keeps_nothing_is_not_trusted(tmp_path):
    assert with_keyring("keyring.backends.null.Keyring", tmp_path, f"save_key('MINE', '{KEY}')") == "file"


def test_a_broken_file_is_never_overwritten():
    save_key("MINE", KEY)
    keys_file().write_text("{oops")
    with pytest.raises(GlasshoundError, match="line 1"):
        save_key("OTHER", KEY)
    assert keys_file().read_text() == "{oops"


@pytest.mark.parametrize("value", [" ", "two\nlines"])
def test_an_impossible_key_is_refused(value):
    with pytest.raises(GlasshoundError, match="MINE"):
        save_key("MINE", value)


def write_keys(text):
    keys_file().parent.mkdir(parents=True, exist_ok=True)
    keys_file().write_text(text)


@pytest.mark.parametrize("text", ['{" mine ": "a-key"}', '{"MINE": {"Command": "echo a-key"}}'])
def test_names_are_read_as_people_type_them(text):
    write_keys(text)
    assert find_key("MINE") == "a-key"


@pytest.mark.parametrize("value", ['{"cmd": "echo key"}', '{"command": ["echo", "key"]}', '{"command": ""}', "12345"])
def test_a_key_in_another_form_is_named_and_spoils_no_other(value):
    write_keys(f'{{"MINE": {value}, "OTHER": "a-key"}}')
    assert has_key("MINE")
    with pytest.raises(GlasshoundError, match=r"MINE in .*keys\.json is neither a key nor a command"):
        find_key("MINE")
    assert find_key("OTHER") == "a-key"


def test_saving_a_key_keeps_the_rest_of_the_file_as_it_was_typed():
    write_keys(text := '{\n  // Unlock first.\n  "WORK": {"command": "op read x"},\n  "mine": "old-key",\n}\n')
    save_key("MINE", KEY)
    assert keys_file().read_text() == text.replace("old-key", KEY)
    assert keys_file().stat().st_mode & 0o777 == 0o600
