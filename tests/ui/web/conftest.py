import pytest

from support.browser_fixtures import browser, complaints, tab  # noqa: F401
from support.page import Served, settled


@pytest.fixture
def served(rig):
    return Served(rig, "-m", "scripted")


@pytest.fixture
def page(served, tab):  # noqa: F811
    tab.goto(served.url)
    settled(tab)
    return tab
