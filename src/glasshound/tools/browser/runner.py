"""Wrap each browser call: start the browser, get approval for each new host, and report what happened."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import Any, Literal

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import well_formed
from glasshound.core.messages import Json
from glasshound.journal.store import JournalFailure
from glasshound.tools.base import Effect, Observation, Tool
from glasshound.tools.browser.session import Browsers, Tabs, cause_of, host_of, is_web, playwright_error
from glasshound.tools.context import ToolContext
from glasshound.tools.output import BoundedOutput

LOAD_MS = 30_000
GRACE_SECONDS = 10  # past a call's own timeout, after which its tab counts as hung
SETTLE_SECONDS = 0.2  # time for an action to open a tab or start a download
MAX_URL = 8000

# `open` goes to a URL and `move` through the history. `list` is about the tabs, not their content.
# `act` and `script` operate the current page, and `look` reads it.
CallKind = Literal["open", "move", "list", "act", "script", "look"]
BrowserAction = Callable[..., Awaitable[Observation | str | None]]  # takes the Tabs first

_EFFECTS: dict[CallKind, Effect] = {"open": "network", "list": "none", "look": "none"}


def browser_tool(kind: CallKind, action: BrowserAction, name: str = "", description: str = "") -> Tool:
    @wraps(action)
    async def function(ctx: ToolContext, **arguments: Any) -> Observation:
        try:
            return await _call(ctx, kind, action, arguments)
        except asyncio.CancelledError:  # else a click that was waiting for its element could still land
            await Browsers.of(ctx).close(ctx.caller)
            raise

    function.__name__, function.__doc__ = f"browser_{name or action.__name__}", description or action.__doc__
    rule_name = "browser_actions" if kind in ("move", "act") else None
    return Tool(function, _EFFECTS.get(kind, "unknown"), approval_subject=_url_of, rule_name=rule_name)


def _url_of(ctx: ToolContext, **arguments: Any) -> str:
    url = str(arguments.get("url", arguments.get("homepage")) or "").strip()
    if url and not (len(url) <= MAX_URL and re.match(r"(?i)https?://[^/\\\s]", url) and url.isprintable()):
        raise GlasshoundError("browser.not_web", url=url[:200], limit=MAX_URL)
    return url


async def _call(ctx: ToolContext, kind: CallKind, action: BrowserAction, arguments: Json) -> Observation:
    url = _url_of(ctx, **arguments)
    tabs = await _tabs_for(ctx, kind, arguments)
    tabs.ctx = ctx
    if kind in ("act", "script", "look") and (refusal := await _check_host(tabs)):
        result = Observation(refusal, ok=False)
    else:
        result = await _attempt(tabs, kind, action, arguments, url)
        if not result.ok:
            await tabs.ping()
        # A redirect or a click may have led elsewhere, and what was read may be from there.
        if kind != "list" and (refusal := await _check_host(tabs)):
            result = Observation(f"{ctx.translate('browser.led_away')} {refusal}", ok=False)
    notes = await tabs.take_notes()
    if not tabs.alive:
        await Browsers.of(ctx).close(ctx.caller)
        raise GlasshoundError("browser.crashed")
    if tabs.current and kind not in ("look", "list"):
        notes.append(ctx.translate("browser.now_at", url=tabs.page.url[:500]))
    output = BoundedOutput(ctx)
    output.add(ctx.secrets.mask(well_formed("\n".join(filter(None, [result.text, *notes])))))
    return replace(result, text=str(output))


async def _tabs_for(ctx: ToolContext, kind: CallKind, arguments: Json) -> Tabs:
    browsers = Browsers.of(ctx)
    if (old := browsers.tabs.get(ctx.caller)) and old.alive:
        return old
    await browsers.close(ctx.caller)
    if kind != "open":
        raise GlasshoundError("browser.crashed" if old else "browser.no_page")
    tabs = await browsers.open(ctx, arguments.get("browser_type", "chromium"), arguments.get("headless", False))
    if old:
        tabs.note("browser.restarted")
    return tabs


async def _attempt(tabs: Tabs, kind: CallKind, action: BrowserAction, arguments: Json, url: str) -> Observation:
    from playwright.async_api import TimeoutError as PlaywrightTimeout

    translate = tabs.ctx.translate
    tabs.dialog_answer = arguments.get("dialog_answer")
    try:
        tabs.approved_hosts |= {host_of(url)} if url else set()
        async with asyncio.timeout(arguments.get("timeout", LOAD_MS) / 1000 + GRACE_SECONDS):
            result = await action(tabs, **arguments)
        if kind in ("act", "script"):
            await _settle(tabs)
        return result if isinstance(result, Observation) else Observation(result or translate("browser.done"))
    except PlaywrightTimeout as error:
        return Observation(translate("browser.timed_out", cause=cause_of(error)), ok=False)
    except TimeoutError:
        if tabs.current:
            tabs.drop(tabs.current)  # only closing the tab stops a script
        return Observation(translate("browser.hung"), ok=False)
    except (playwright_error(), ValueError) as error:
        if "Download is starting" in str(error):
            await asyncio.sleep(SETTLE_SECONDS)
            return Observation(translate("browser.is_download"))
        return Observation(translate("browser.failed", cause=cause_of(error)), ok=False)
    except GlasshoundError as error:  # not raised, since the notes may explain it
        return Observation(error.worded(tabs.ctx.settings.lang), ok=False)
    finally:
        tabs.dialog_answer = None


async def _settle(tabs: Tabs) -> None:
    """Wait for the page that an action led to. The action counts as done even if it never loads."""
    await asyncio.sleep(SETTLE_SECONDS)
    if tabs.current:
        with suppress(playwright_error()):
            await tabs.current.wait_for_load_state("domcontentloaded", timeout=GRACE_SECONDS * 1000)


async def _check_host(tabs: Tabs) -> str | None:
    """Return why the agent may not see the current page, or None. Approval is asked once per host."""
    ctx = tabs.ctx
    while tabs.current and not tabs.may_see(url := tabs.current.url):  # it may change while the user decides
        try:
            if not is_web(url):
                raise GlasshoundError("browser.not_web", url=url[:200], limit=MAX_URL)
            if ctx.host:
                await ctx.host.authorize_url(url.removeprefix("blob:"))
        except JournalFailure:
            raise
        except GlasshoundError as error:
            return ctx.translate("browser.out_of_bounds", cause=error.worded(ctx.settings.lang))
        tabs.approved_hosts.add(host_of(url))
    return None
