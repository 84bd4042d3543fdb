"""A key's command in the terminal UI, where it may ask for a password."""

import json

import pytest

from support.asking import catalog_of
from support.scripted import say
from support.terminal import ctrl

pytestmark = pytest.mark.slow


def lock_with(rig, command):
    rig.write(rig.home / "keys.json", json.dumps({"WORK_KEY": {"command": command}}))
    entry = json.loads((rig.home / "extra_models.json").read_text())["scripted"]
    catalog_of(locked=entry | {"custom_endpoint": entry["custom_endpoint"] | {"api_key": "$WORK_KEY"}})


def test_it_runs_only_for_a_prompt_which_comes_back_if_it_fails(rig, launch):
    lock_with(rig, "echo run >> runs; cat unlocked")
    terminal = launch(say("Opened."), flags="-m locked")
    terminal.do("/retry", "no prompt to run again")
    assert not (rig.home / "runs").exists()
    terminal.enter("Hello.")
    terminal.see("gave no key")
    terminal.see_draft("Hello.")
    rig.write(rig.home / "unlocked", "sk-unlocked-0123456789")
    terminal.do("", "Opened.")
    assert (rig.home / "runs").read_text() == "run\n" * 2


def test_it_can_ask_for_a_password(rig, launch):
    lock_with(rig, 'printf "Passphrase: " > /dev/tty; read word < /dev/tty; echo $word > typed; echo sk-0123456789')
    terminal = launch(say("Opened."), flags="-m locked")
    terminal.enter("Hello.")
    terminal.see("Running the command for WORK_KEY", "Passphrase:")
    terminal.do("quince", "Opened.")
    assert (rig.home / "typed").read_text() == "quince\n"


def test_ctrl_c_stops_it(rig, launch):
    lock_with(rig, "trap '' INT; touch begun; exec sleep 600")
    terminal = launch(flags="-m locked")
    terminal.enter("Hello.")
    terminal.until((rig.home / "begun").exists)
    terminal.type(ctrl("c"))
    terminal.see("The command for WORK_KEY was stopped")
    terminal.see_draft("Hello.")
