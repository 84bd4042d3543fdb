import pytest

from support.pi import lend_pi


@pytest.fixture(autouse=True)
def with_pi(rig, monkeypatch):
    lend_pi(rig, monkeypatch)
