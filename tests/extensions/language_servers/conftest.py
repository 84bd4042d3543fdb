import pytest

from glasshound.extensions.language_servers import checker, sources, symbols


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """On a busy machine a server would otherwise be late, and its errors come with another result."""
    monkeypatch.setattr(checker, "WAIT_SECONDS", 40)
    monkeypatch.setattr(checker, "VERIFY_SECONDS", 40)
    monkeypatch.setattr(sources, "SLOW_SCAN_SECONDS", 40)
    monkeypatch.setattr(symbols, "WAIT_SECONDS", 40)
