"""Every message code that the source can use has a text in both languages."""

import re
import sys
import tomllib
from string import Formatter
from typing import get_args

from glasshound.core import events, settings
from glasshound.core.i18n import LOCALES, translate
from support import ROOT

ENTRIES = {
    f"{file.stem}.{key}": entry
    for file in LOCALES.glob("*.toml")
    for key, entry in tomllib.loads(file.read_text()).items()
}
SOURCES = [file for file in (ROOT / "src").rglob("*") if file.suffix in (".py", ".html")]


def fields(text):
    return {name for _, name, _, _ in Formatter().parse(text) if name}


def test_every_message_has_both_languages_with_the_same_fields():
    for code, entry in ENTRIES.items():
        assert set(entry) == {"en", "zh"} and fields(entry["en"]) == fields(entry["zh"]), code


def test_every_code_in_the_source_has_a_message():
    areas = "|".join(file.stem for file in LOCALES.glob("*.toml"))
    source = "".join(file.read_text() for file in SOURCES)
    # Files, modules, settings of git's, and prefixes of codes.
    no_codes = (
        r"errors|md\b|plugins\b|html|css|js\b|db|id\b|lock|json|toml|ya?ml|excludesfile|(?<=core\.)worktree|\w+_\b"
    )
    used = set(re.findall(rf"""["']((?:{areas})\.(?!{no_codes})\w+)["']""", source))
    used |= {f"events.{name}" for name in (*get_args(events.StopReason), *get_args(events.Outcome))}
    used |= {f"settings.{name}" for name in settings.TYPES}
    assert len(used) > 100 and not used - set(ENTRIES)


def test_a_code_from_another_release_still_shows_its_data(expected_unknown_codes):
    expected_unknown_codes.add("later.news")
    assert translate("later.news", "en", path="a.txt") == "later.news {'path': 'a.txt'}"


def test_the_tests_notice_an_unknown_code_in_another_process(rig, expected_unknown_codes):
    """The fixture fails unless exactly the expected codes were logged."""
    expected_unknown_codes.add("later.news")
    rig.command = sys.executable
    done = rig.cli("-c", "import glasshound; print(glasshound.GlasshoundError('later.news'))")
    assert done.stdout == "later.news {}\n"
