"""A Chromium tab whose console must stay quiet, for the tests of the web UI and of the guide."""

import pytest
from playwright.sync_api import expect

from support.page import chromium

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")  # no wider: while Playwright runs, asyncio.run cannot
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def complaints():
    """What the console said. A test that expects a refusal takes it out."""
    said = []
    yield said
    assert not said


@pytest.fixture
def tab(browser, complaints):
    context = browser.new_context(locale="en-US")
    page = context.new_page()
    navigations = set()

    def hear(message):
        """A page that is asked for without the token is refused, and then asks again with it."""
        unlocking = "status of 403" in message.text and message.location["url"].partition("#")[0] in navigations
        if message.type in ("error", "warning") and not unlocking:
            complaints.append(message.text)

    page.on("console", hear)
    page.on("request", lambda request: request.is_navigation_request() and navigations.add(request.url))
    page.on("pageerror", lambda error: complaints.append(f"thrown: {error}"))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or complaints.append(request.url))
    yield page
    context.close()
