"""Projects with a language server: the toy one, or a real one that scripts/test-full installs."""

import json
import sys

from glasshound.core.trust import Trust
from support import ROOT
from support.driving import drive, of
from support.rig import lines
from support.scripted import say

INSTALLED = ROOT / ".venv/lsp"
HEADING = "The language server finds new errors after your changes:"


class Toy:
    """The server for `.toy` files, and for any further suffixes."""

    def __init__(self, rig, *habits, suffixes=(), trusted=True):
        self.folder = rig.write("../toy/log", "").parent
        command = [sys.executable, "-S", str(ROOT / "tests/support/toy_language_server.py"), str(self.folder), *habits]
        entry = {"command": command, "languages": {"toy": [".toy", *suffixes]}}
        rig.write(rig.home / "language_servers.json", json.dumps({"toy": entry}))
        self.hold = self.folder / "hold"
        if trusted:
            Trust(rig.project).grant_servers()

    def logged(self, key):
        return [entry[key] for entry in lines((self.folder / "log").read_text()) if key in entry]


def results(rig, *script, **options):
    """Play the calls in this process, and return what the model was told of each."""
    events = drive(rig, *script, say("Done."), **{"mode": "yes"} | options)
    assert not of(events, "plugin_error")
    return [result.observation for result in of(events, "tool_result")]


def errors_in(observation):
    """A command's result goes on with the files that it changed."""
    return observation.partition(HEADING)[2].partition("[Changed files")[0].strip().splitlines()
