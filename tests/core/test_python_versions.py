"""What differs between the Pythons that Glasshound runs on, though a run of the tests meets only one of them."""

import re
import sys

import pytest

from support import ROOT
from support.extending import of_type, plugin
from support.scripted import say

SOURCES = sorted(file for kind in ("*.py", "*.toml") for file in (ROOT / "src").rglob(kind))


def files_with(pattern):
    return [file.name for file in SOURCES if re.search(pattern, file.read_text())]


def test_no_regular_expression_has_a_possessive_group():
    """Before Python 3.11.5 one keeps part of a repeat that failed. `(?>(?:ab)*)` says the same, and works."""
    assert not files_with(r"(?<!\\)\)([*+?]|\{[\d,]+\})\+")


def test_no_statement_needs_a_later_sqlite_than_rhel_9_has():
    assert not files_with(r" RETURNING |\) STRICT|DROP COLUMN|->>")


@pytest.mark.parametrize("name", [".glasshound", ".git", "AGENTS.md", "skills"])
def test_a_link_to_itself_in_the_project_stops_no_turn(rig, name):
    (rig.project / name).symlink_to(name)
    done = rig.begin(say("Done."))
    out, err = done.communicate(timeout=40)
    assert out == "Done.\n", err


def test_a_callback_may_name_a_type_that_is_never_imported(rig):
    unknown = "Unknown" if sys.version_info >= (3, 14) else '"Unknown"'  # before that, a bare name is looked up at once
    plugin(rig, f'def rules() -> {unknown}:\n    return "Be brief."\nregister_callback("load_prompt", rules)')
    assert not of_type(rig.events(say("Done.")), "plugin_error") and "Be brief." in rig.system()
