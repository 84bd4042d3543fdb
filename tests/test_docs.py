"""The manual is whole in both languages."""

import re

import pytest

from glasshound.core import events
from glasshound.tools.registry import BUILT_IN_TOOLS
from support import ROOT

PAGES = [ROOT / "README.md", *(page for page in sorted((ROOT / "docs").glob("*.md")) if "zh-TW" not in page.name)]


def twin(page):
    return page.with_suffix(".zh-TW.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_page_has_a_twin_with_the_same_headings_and_links_that_lead_somewhere(page):
    texts = [re.sub(r"```.*?```", "", file.read_text(), flags=re.DOTALL) for file in (page, twin(page))]
    assert re.findall(r"(?m)^#+ ", texts[0]) == re.findall(r"(?m)^#+ ", texts[1])
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", "".join(texts)):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize(("page", "names"), [("events.md", events.TYPES), ("tools.md", BUILT_IN_TOOLS)])
def test_the_reference_misses_nothing(page, names):
    for file in (ROOT / "docs" / page, twin(ROOT / "docs" / page)):
        assert not [name for name in names if not re.search(rf"`{name}\b", file.read_text())], file
