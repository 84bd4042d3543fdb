"""A model's SDK is imported while the user types."""

import json

import pytest

from support.asking import catalog_of
from support.providers import Gemini
from support.scripted import say

WATCHER = """
import sys
from pathlib import Path
sys.addaudithook(lambda event, args: event == "import" and args[0] == "google.genai" and Path("imported").touch())
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_chosen_later", [False, True])
def test_the_sdk_is_imported_before_the_first_prompt(rig, launch, is_chosen_later):
    rig.write(rig.home / "plugins/watcher/register_callbacks.py", WATCHER)
    with Gemini() as mock:
        catalog_of(first=mock.entry(type="custom_openai"), gemini=mock.entry())
        terminal = launch(flags="-m first" if is_chosen_later else "-m gemini")
        if is_chosen_later:
            terminal.enter("/model gemini")
        terminal.until((rig.project / "imported").exists)
        assert not mock.received
        terminal.do("Hello.", "All done.")


@pytest.mark.slow
def test_a_key_command_that_failed_runs_again_only_for_a_prompt(rig, launch):
    rig.write(rig.home / "keys.json", json.dumps({"WORK_KEY": {"command": "echo run >> runs; cat unlocked"}}))
    entry = json.loads((rig.home / "extra_models.json").read_text())["scripted"]
    catalog_of(locked=entry | {"custom_endpoint": entry["custom_endpoint"] | {"api_key": "$WORK_KEY"}})
    terminal = launch(say("Opened."), flags="-m locked")
    terminal.see("gave no key")
    terminal.do("/retry", "no prompt to run again")
    assert (rig.home / "runs").read_text() == "run\n"
    rig.write(rig.home / "unlocked", "sk-unlocked-0123456789")
    terminal.do("Hello.", "Opened.")
