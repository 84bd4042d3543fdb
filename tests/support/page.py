"""The real `glasshound web`, and a real Chromium to look at it."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

from support.rig import Rig

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
FLAGS = ["--disable-gpu", "--disable-quic", "--use-fake-device-for-media-stream"]  # a microphone that beeps


class Served:
    def __init__(self, rig: Rig, *flags: str) -> None:
        self.process = rig.start("web", "--no-open", "--port", "0", *flags)
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.process.stderr.read()
        self.origin, _, self.token = self.url.partition("/?token=")


@contextmanager
def chromium() -> Iterator[Browser]:
    """The one on the PATH, or else Playwright's own."""
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


def send(page: Page, text: str) -> None:
    page.fill("#text", text)
    page.press("#text", "Enter")


def lend_hub(rig: Rig) -> None:
    """The rig's home is empty, so it is given the real model cache and the way to the hub."""
    wanted = ("HF_", "SSL_", "REQUESTS_CA", "CURL_CA", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    rig.env["HF_HOME"] = os.environ["HF_HOME"]
    rig.env |= {name: value for name, value in os.environ.items() if name.upper().startswith(wanted)}


def button(page: Page, name: str) -> Locator:
    return page.get_by_role("button", name=name)


def feed(page: Page) -> str:
    """The chat and the Loop tab."""
    html = page.inner_html("#turns-all-chat-in") + page.inner_html("#steps-all-in")
    return re.sub(r">\s+<", "><", html)


def assert_same_after_reload(page: Page) -> None:
    expect(page.locator("body")).to_have_attribute("data-state", "idle")
    live = feed(page)
    page.reload()
    assert feed(page) == live


def assert_accessible_and_worded(page):
    serious = [one for one in Axe().run(page).response["violations"] if one["impact"] in ("serious", "critical")]
    assert not [(one["id"], node["html"], node["failureSummary"]) for one in serious for node in one["nodes"]]
    assert not re.findall(r"\w+\.\w+ \{\}", page.content())  # how a code with no message is shown


def expect_refusals(complaints: list[str], *starts: str) -> None:
    assert all(any(start in said for start in starts) for said in complaints), complaints
    complaints.clear()


def settled(page: Page) -> None:
    """Wait until the sidebar shows what is in force."""
    expect(page.locator("#choices")).to_have_attribute("data-filled", "")
