from contextlib import ExitStack

import pytest

from glasshound.models.providers import PROVIDERS
from support.asking import Talk
from support.providers import Chat


@pytest.fixture(autouse=True)
def no_network_settings(monkeypatch):
    proxies = [f"{scheme}_proxy" for scheme in ("http", "https", "all", "no")]
    urls = [provider.url_name for provider in PROVIDERS.values() if provider.url_name]
    for name in [*proxies, *map(str.upper, proxies), *urls, "SSL_CERT_FILE", "SSL_CERT_DIR"]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def hold():
    """Keeps a server or a talk open until the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def mock(request, hold):
    return hold(getattr(request, "param", Chat)())


@pytest.fixture
def talk(mock, hold):
    return hold(Talk(m=mock.entry()))
