"""A session's browsers. Agents share a process, and each has a context of its own in it."""

import asyncio
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.lazy import load
from glasshound.core.settings import Settings
from glasshound.tools.context import ToolContext

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, Dialog, Download, Page, Playwright


# MERGED: The way to Playwright, and what its errors say.


CAUSE_CHARACTERS = 1500


def playwright(name: str) -> Any:
    return load(f"playwright.async_api:{name}", "browser")


def cause_of(error: BaseException) -> str:
    """The message and its call log, which names what was in the way, without colours and repeated tries."""
    lines = (line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines())
    telling = (line for line in lines if line and not line.startswith(("at ", "<launching>")))
    return "\n".join(dict.fromkeys(telling))[:CAUSE_CHARACTERS]


# MERGED: One agent's tabs, and the news of what its pages did unbidden: dialogs, new tabs, downloads and crashes.


MAX_TABS = 20
MAX_NEWS = 20
PULSE_SECONDS = 10
DOWNLOAD_SECONDS = 120
CHORE_SECONDS = 5  # that a call waits for a download, which is otherwise reported by a later call
_EMPTY_PAGES = ("about:", "chrome-error:")


class Tabs:
    def __init__(self, ctx: ToolContext, browser: "Browser", context: "BrowserContext", headless: bool) -> None:
        self.ctx = ctx  # that of the latest call
        self.browser, self.context, self.headless = browser, context, headless
        self.admitted: set[str] = set()  # the hosts that the gate has let this agent see
        self.dialog_answer: str | None = None
        self._lost = False
        self._recent: list[Page] = []  # the current tab is the last
        self._news: list[str] = []
        self._chores: set[asyncio.Task[None]] = set()
        context.on("page", self._opened)
        context.on("dialog", self._asked)

    @property
    def alive(self) -> bool:
        return self.browser.is_connected() and not self._lost

    async def check_pulse(self) -> None:
        """Playwright does not report the death of its own driver."""
        try:
            await asyncio.wait_for(self.context.cookies(), PULSE_SECONDS)
        except (playwright("Error"), TimeoutError):
            self._lost = True

    @property
    def current(self) -> "Page | None":
        return self._recent[-1] if self._recent else None

    @property
    def page(self) -> "Page":
        if self.current is None:
            raise GlasshoundError("browser.no_page")
        return self.current

    def select(self, page: "Page") -> None:
        self._recent = [*(other for other in self._recent if other != page), page]

    def may_see(self, url: str) -> bool:
        return url.startswith(_EMPTY_PAGES) or (is_web(url) and host_of(url) in self.admitted)

    def drop(self, page: "Page") -> None:
        self._closed(page)
        self._attend(page.close())

    def tell(self, code: str, /, **data: Any) -> None:
        if len(self._news) <= MAX_NEWS:
            self._news.append(self.ctx.translate(code if len(self._news) < MAX_NEWS else "browser.more_news", **data))

    async def take_news(self) -> list[str]:
        if self._chores:
            await asyncio.wait(self._chores, timeout=CHORE_SECONDS)
        news, self._news = self._news, []
        return news

    async def end_chores(self) -> None:
        await asyncio.gather(*(chore for chore in self._chores if chore.cancel()), return_exceptions=True)

    def _attend(self, work: Coroutine[Any, Any, None]) -> None:
        async def chore() -> None:
            with suppress(playwright("Error")):  # its page has gone meanwhile
                await work

        self._chores.add(task := asyncio.create_task(chore()))
        task.add_done_callback(self._chores.discard)
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it begins

    def _opened(self, page: "Page") -> None:
        if len(self._recent) >= MAX_TABS:
            self.tell("browser.too_many_tabs", limit=MAX_TABS)
            self.drop(page)
            return
        if self._recent:
            self.tell("browser.new_tab", number=len(self.context.pages))
        self.select(page)
        page.on("close", self._closed)
        page.on("crash", self._crashed)
        page.on("download", self._downloading)

    def _closed(self, page: "Page") -> None:
        if page == self.current:
            self.tell("browser.tab_closed")
        self._recent = [other for other in self._recent if other != page]

    def _crashed(self, page: "Page") -> None:
        self.tell("browser.tab_crashed", url=page.url[:300])
        self.drop(page)

    def _asked(self, dialog: "Dialog") -> None:
        """A question gets a no, unless the call that raised it brought an answer."""
        accept = dialog.type in ("alert", "beforeunload") or self.dialog_answer is not None
        message = dialog.message[:500] if dialog.page and self.may_see(dialog.page.url) else "…"
        self.tell("browser.accepted" if accept else "browser.dismissed", kind=dialog.type, message=message)
        self._attend(dialog.accept(self.dialog_answer) if accept else dialog.dismiss())

    def _downloading(self, download: "Download") -> None:
        name = re.sub(r"[^\w.-]", "_", download.suggested_filename)[-60:].lstrip(".") or "download"
        self.tell("browser.downloading", name=name)
        self._attend(self._save(download, name))

    async def _save(self, download: "Download", name: str) -> None:
        try:
            if not (download.url.startswith("data:") or self.may_see(download.url)):
                self.tell("browser.foreign_download", url=download.url[:500])
                await download.cancel()
                return
            path = Path(tempfile.mkdtemp(prefix="download-", dir=self.ctx.ensure_spill()), name)
            await asyncio.wait_for(download.save_as(path), DOWNLOAD_SECONDS)
            self.tell("browser.downloaded", path=path, size=path.stat().st_size)
        except TimeoutError:
            self.tell("browser.slow_download", name=name, seconds=DOWNLOAD_SECONDS)
            await download.cancel()
        except (playwright("Error"), OSError) as error:
            self.tell("browser.download_failed", name=name, cause=cause_of(error))


def is_web(url: str) -> bool:
    return url.removeprefix("blob:").lower().startswith(("http://", "https://"))


def host_of(url: str) -> str:
    return urlsplit(url.removeprefix("blob:")).netloc.lower()


CHROMIUMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")
START_SECONDS = 60
CLOSE_SECONDS = 5


class Browsers:
    """Playwright's driver ends its browsers when its stdin closes, so not even a kill leaves one behind."""

    def __init__(self) -> None:
        self.tabs: dict[str, Tabs] = {}  # by caller
        self._driver: asyncio.Task[Playwright] | None = None
        self._running: dict[tuple[str, bool], Browser] = {}
        self._lock = asyncio.Lock()

    @classmethod
    def of(cls, ctx: ToolContext) -> "Browsers":
        def create() -> "Browsers":
            browsers = cls()
            ctx.state.closing.push_async_callback(browsers.close_all)
            ctx.state.on_stop.append(browsers.close_all)
            return browsers

        return ctx.state.get(cls, create)

    async def open(self, ctx: ToolContext, browser_type: str = "chromium", headless: bool = False) -> Tabs:
        headless = headless or ctx.settings.browser_headless or not _has_display()
        async with self._lock:
            try:
                browser = self._running.get((browser_type, headless))
                if not (browser and browser.is_connected()):
                    browser = self._running[browser_type, headless] = await self._launch(ctx, browser_type, headless)
                self.tabs[ctx.caller] = tabs = Tabs(ctx, browser, await browser.new_context(), headless)
            finally:
                await self._stop_if_idle()
        return tabs

    async def close(self, caller: str) -> None:
        async with self._lock:
            if tabs := self.tabs.pop(caller, None):
                await tabs.end_chores()
                await self._stop_if_idle()
                with suppress(playwright("Error"), TimeoutError):  # it has gone with its browser, or that hangs
                    await asyncio.wait_for(tabs.context.close(), CLOSE_SECONDS)

    async def close_all(self) -> None:
        async with self._lock:
            while self.tabs:
                await self.tabs.popitem()[1].end_chores()
            await self._stop_if_idle()

    async def _stop_if_idle(self) -> None:
        if self._driver and not any(tabs.alive for tabs in self.tabs.values()):
            driver, self._driver = self._driver, None
            self._running.clear()
            await (await driver).stop()

    async def _launch(self, ctx: ToolContext, kind: str, headless: bool) -> "Browser":
        options = _chromium_options(ctx.settings) if kind == "chromium" else {}
        self._driver = self._driver or asyncio.create_task(playwright("async_playwright")().start())
        launcher = (await asyncio.shield(self._driver))[kind]  # a start that is cut short could never be stopped
        try:
            return await launcher.launch(
                headless=headless,
                env={**ctx.secrets.safe_environment()},
                handle_sigint=False,
                timeout=START_SECONDS * 1000,
                **options,
            )
        except playwright("Error") as error:
            if "Executable doesn't exist" in str(error):
                code = "browser.no_chromium" if kind == "chromium" else "browser.not_installed"
                raise GlasshoundError(code, kind=kind, python=sys.executable) from error
            code = "browser.no_sandbox" if "sandboxing failed" in str(error) else "browser.no_start"
            raise GlasshoundError(code, cause=cause_of(error)) from error


def _chromium_options(settings: Settings) -> dict[str, Any]:
    """With no path, Playwright takes its own Chromium."""
    named = settings.browser_executable
    path = next(filter(None, map(shutil.which, [str(expand_user(named))] if named else CHROMIUMS)), None)
    if named and not path:
        raise GlasshoundError("browser.no_executable", path=named)
    # Playwright turns Chromium's sandbox off unless told, and Chromium will not start with it as root.
    return {"executable_path": path, "args": QUIET, "chromium_sandbox": settings.browser_sandbox and os.geteuid() != 0}


def _has_display() -> bool:
    return sys.platform == "darwin" or bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
