"""The manual is whole in both languages."""

import re

import pytest

from glasshound.core import events
from glasshound.tools.registry import BUILT_IN_TOOLS
from support import ROOT

PAGES = [page for page in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]) if "zh-TW" not in page.name]


def twin(page):
    return page.with_suffix(".zh-TW.md")


def prose(file):
    return re.sub(r"```.*?```", "", file.read_text(), flags=re.DOTALL)


def anchors(file):
    headings = re.findall(r"(?m)^#+ (.*)", prose(file))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_page_has_a_twin_with_the_same_headings(page):
    assert re.findall(r"(?m)^#+ ", prose(page)) == re.findall(r"(?m)^#+ ", prose(twin(page)))


@pytest.mark.parametrize("page", [*PAGES, *map(twin, PAGES)], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_source_paths_that_the_manual_names_exist():
    package = ROOT / "src/glasshound"
    tops = "|".join([*(folder.name for folder in package.iterdir() if folder.is_dir()), "tests", "benchmarks"])
    pages = [*PAGES, *map(twin, PAGES), *package.rglob("SKILL.md")]
    named = {path for page in pages for path in re.findall(rf"`((?:{tops})/[a-z\d_/]+\.(?:py|toml))", prose(page))}
    assert "engine/loop.py" in named
    added_by_an_example = {"ui/commands/count.py", "core/locales/count.toml"}
    assert {
        path for path in named if not (package / path).exists() and not (ROOT / path).exists()
    } <= added_by_an_example


@pytest.mark.parametrize(("page", "names"), [("events.md", events.TYPES), ("tools.md", BUILT_IN_TOOLS)])
def test_the_reference_misses_nothing(page, names):
    for file in (ROOT / "docs" / page, twin(ROOT / "docs" / page)):
        assert not [name for name in names if not re.search(rf"`{name}\b", file.read_text())], file
