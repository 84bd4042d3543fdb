"""A model's SDK is imported while the user types."""

import pytest

from support.asking import catalog_of
from support.providers import Gemini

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
