"""Both languages stay whole, in the messages and in the manual."""

import re
import tomllib
from string import Formatter
from typing import get_args

import pytest

from glasshound.core import events, settings
from glasshound.core.i18n import LOCALES, translate
from glasshound.extensions.extensions import BUILT_IN_TOOLS
from support import ROOT

ENTRIES = {
    f"{file.stem}.{key}": entry
    for file in LOCALES.glob("*.toml")
    for key, entry in tomllib.loads(file.read_text()).items()
}
SOURCES = [file for file in (ROOT / "src").rglob("*") if file.suffix in (".py", ".html")]
PAGES = [ROOT / "README.md", *(page for page in sorted((ROOT / "docs").glob("*.md")) if "zh-TW" not in page.name)]


def twin(page):
    return page.with_suffix(".zh-TW.md")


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
        r"words|md\b|plugins\b|html|css|js\b|db|id\b|lock|json|toml|ya?ml|excludesfile|(?<=core\.)worktree|\w+_\b"
    )
    used = set(re.findall(rf"""["']((?:{areas})\.(?!{no_codes})\w+)["']""", source))
    used |= {f"events.{name}" for name in (*get_args(events.StopReason), *get_args(events.Outcome))}
    used |= {f"settings.{name}" for name in settings.TYPES}
    assert len(used) > 100 and not used - set(ENTRIES)


@pytest.mark.parametrize("command", ["", "web", "sessions", "sessions prune", "sessions rename", "events", "models"])
def test_every_flag_has_help(rig, command):
    text = rig.cli(*command.split(), "--help").stdout
    assert text.startswith("usage:") and not re.search(r"(help|settings)\.\w+ \{\}", text)


def test_a_code_from_another_release_still_shows_its_data():
    assert translate("later.news", "en", path="a.txt") == "later.news {'path': 'a.txt'}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_page_has_a_twin_with_the_same_headings_and_links_that_lead_somewhere(page):
    texts = [re.sub(r"```.*?```", "", file.read_text(), flags=re.DOTALL) for file in (page, twin(page))]
    assert re.findall(r"(?m)^#+ ", texts[0]) == re.findall(r"(?m)^#+ ", texts[1])
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", "".join(texts)):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize(
    ("page", "names"),
    [("events.md", events.TYPES), ("settings.md", settings.TYPES), ("tools.md", BUILT_IN_TOOLS)],
)
def test_the_reference_misses_nothing(page, names):
    for file in (ROOT / "docs" / page, twin(ROOT / "docs" / page)):
        assert not [name for name in names if not re.search(rf"`{name}\b", file.read_text())], file
