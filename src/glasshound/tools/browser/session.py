"""A session's browsers and tabs. Agents share a browser process, and each has its own context in it."""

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

from glasshound.core.errors import GlasshoundError, needs_extra
from glasshound.core.files import expand_user
from glasshound.core.settings import Settings
from glasshound.tools.context import ToolContext, ToolState

if TYPE_CHECKING:
    from playwright.async_api import Browser, BrowserContext, Dialog, Download, Error, Page, Playwright

CHROMIUMS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")
MAX_TABS = 20
MAX_NOTES = 20
CAUSE_CHARACTERS = 1500
START_SECONDS, CLOSE_SECONDS, PING_SECONDS, DOWNLOAD_SECONDS = 60, 5, 10, 120
TASK_SECONDS = 5  # how long a call waits for a download before leaving it to a later call to report
_EMPTY_PAGES = ("about:", "chrome-error:")


class Tabs:
    """One agent's tabs, with notes on what its pages did by themselves: dialogs, new tabs, downloads and crashes."""

    def __init__(self, ctx: ToolContext, browser: "Browser", context: "BrowserContext", headless: bool) -> None:
        self.ctx = ctx  # of the latest call
        self.browser, self.context, self.headless = browser, context, headless
        self.approved_hosts: set[str] = set()
        self.dialog_answer: str | None = None
        self._lost = False
        self._recent: list[Page] = []  # the current tab is the last
        self._notes: list[str] = []
        self._tasks: set[asyncio.Task[None]] = set()
        context.on("page", self._on_page)
        context.on("dialog", self._on_dialog)

    @property
    def alive(self) -> bool:
        return self.browser.is_connected() and not self._lost

    async def ping(self) -> None:
        """Find out whether Playwright's driver has died, which Playwright does not report."""
        try:
            await asyncio.wait_for(self.context.cookies(), PING_SECONDS)
        except (playwright_error(), TimeoutError):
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
        return url.startswith(_EMPTY_PAGES) or (is_web(url) and host_of(url) in self.approved_hosts)

    def drop(self, page: "Page") -> None:
        self._on_close(page)
        self._in_background(page.close())

    def note(self, code: str, /, **data: Any) -> None:
        if len(self._notes) <= MAX_NOTES:
            code = code if len(self._notes) < MAX_NOTES else "browser.more_news"
            self._notes.append(self.ctx.translate(code, **data))

    async def take_notes(self) -> list[str]:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=TASK_SECONDS)
        notes, self._notes = self._notes, []
        return notes

    async def cancel_tasks(self) -> None:
        await asyncio.gather(*(task for task in self._tasks if task.cancel()), return_exceptions=True)

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        async def run() -> None:
            with suppress(playwright_error()):  # its page has gone meanwhile
                await work

        self._tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it begins

    def _on_page(self, page: "Page") -> None:
        if len(self._recent) >= MAX_TABS:
            self.note("browser.too_many_tabs", limit=MAX_TABS)
            self.drop(page)
            return
        if self._recent:
            self.note("browser.new_tab", number=len(self.context.pages))
        self.select(page)
        page.on("close", self._on_close)
        page.on("crash", self._on_crash)
        page.on("download", self._on_download)

    def _on_close(self, page: "Page") -> None:
        if page == self.current:
            self.note("browser.tab_closed")
        self._recent = [other for other in self._recent if other != page]

    def _on_crash(self, page: "Page") -> None:
        self.note("browser.tab_crashed", url=page.url[:300])
        self.drop(page)

    def _on_dialog(self, dialog: "Dialog") -> None:
        """Dismiss a question, unless the call that raised it brought an answer."""
        accept = dialog.type in ("alert", "beforeunload") or self.dialog_answer is not None
        message = dialog.message[:500] if dialog.page and self.may_see(dialog.page.url) else "…"
        self.note("browser.accepted" if accept else "browser.dismissed", kind=dialog.type, message=message)
        self._in_background(dialog.accept(self.dialog_answer) if accept else dialog.dismiss())

    def _on_download(self, download: "Download") -> None:
        name = re.sub(r"[^\w.-]", "_", download.suggested_filename)[-60:].lstrip(".") or "download"
        self.note("browser.downloading", name=name)
        self._in_background(self._save(download, name))

    async def _save(self, download: "Download", name: str) -> None:
        try:
            if not (download.url.startswith("data:") or self.may_see(download.url)):
                self.note("browser.foreign_download", url=download.url[:500])
                await download.cancel()
                return
            path = Path(tempfile.mkdtemp(prefix="download-", dir=self.ctx.ensure_spill()), name)
            await asyncio.wait_for(download.save_as(path), DOWNLOAD_SECONDS)
            self.note("browser.downloaded", path=path, size=path.stat().st_size)
        except TimeoutError:
            self.note("browser.slow_download", name=name, seconds=DOWNLOAD_SECONDS)
            await download.cancel()
        except (playwright_error(), OSError) as error:
            self.note("browser.download_failed", name=name, cause=cause_of(error))


class Browsers:
    """Playwright's driver closes its browsers when its stdin closes, so even a kill leaves none behind."""

    def __init__(self, state: ToolState) -> None:
        self.tabs: dict[str, Tabs] = {}  # by caller
        self._driver: asyncio.Task[Playwright] | None = None
        self._running: dict[tuple[str, bool], Browser] = {}
        self._lock = asyncio.Lock()
        state.closing.push_async_callback(self.close_all)
        state.on_stop.append(self.close_all)

    @classmethod
    def of(cls, ctx: ToolContext) -> "Browsers":
        return ctx.state.get(cls, lambda: cls(ctx.state))

    async def open(self, ctx: ToolContext, browser_type: str = "chromium", headless: bool = False) -> Tabs:
        has_display = sys.platform == "darwin" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        headless = headless or ctx.settings.browser_headless or not has_display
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
                await tabs.cancel_tasks()
                await self._stop_if_idle()
                with suppress(playwright_error(), TimeoutError):  # the browser is gone, or hangs
                    await asyncio.wait_for(tabs.context.close(), CLOSE_SECONDS)

    async def close_all(self) -> None:
        async with self._lock:
            while self.tabs:
                await self.tabs.popitem()[1].cancel_tasks()
            await self._stop_if_idle()

    async def _stop_if_idle(self) -> None:
        if self._driver and not any(tabs.alive for tabs in self.tabs.values()):
            driver, self._driver = self._driver, None
            self._running.clear()
            await (await driver).stop()

    async def _launch(self, ctx: ToolContext, kind: str, headless: bool) -> "Browser":
        options = _chromium_options(ctx.settings) if kind == "chromium" else {}
        with needs_extra("browser"):
            from playwright.async_api import async_playwright
        self._driver = self._driver or asyncio.create_task(async_playwright().start())
        launcher = (await asyncio.shield(self._driver))[kind]  # a start that is cut short could never be stopped
        try:
            return await launcher.launch(
                headless=headless,
                env={**ctx.secrets.safe_environment()},
                handle_sigint=False,
                timeout=START_SECONDS * 1000,
                **options,
            )
        except playwright_error() as error:
            if "Executable doesn't exist" in str(error):
                code = "browser.no_chromium" if kind == "chromium" else "browser.not_installed"
                raise GlasshoundError(code, kind=kind, python=sys.executable) from error
            code = "browser.no_sandbox" if "sandboxing failed" in str(error) else "browser.no_start"
            raise GlasshoundError(code, cause=cause_of(error)) from error


def playwright_error() -> "type[Error]":
    """Playwright is optional, so this is only for use once a browser has started."""
    from playwright.async_api import Error

    return Error


def cause_of(error: BaseException) -> str:
    """Return the message and its call log, which names what was in the way, without colours and retries."""
    lines = (line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", str(error)).splitlines())
    useful = (line for line in lines if line and not line.startswith(("at ", "<launching>")))
    return "\n".join(dict.fromkeys(useful))[:CAUSE_CHARACTERS]


def is_web(url: str) -> bool:
    return url.removeprefix("blob:").lower().startswith(("http://", "https://"))


def host_of(url: str) -> str:
    return urlsplit(url.removeprefix("blob:")).netloc.lower()


def _chromium_options(settings: Settings) -> dict[str, Any]:
    """With no path, Playwright takes its own Chromium."""
    named = settings.browser_executable
    path = next(filter(None, map(shutil.which, [str(expand_user(named))] if named else CHROMIUMS)), None)
    if named and not path:
        raise GlasshoundError("browser.no_executable", path=named)
    # Playwright turns Chromium's sandbox off unless told, and Chromium will not start with it as root.
    return {"executable_path": path, "args": QUIET, "chromium_sandbox": settings.browser_sandbox and os.geteuid() != 0}
