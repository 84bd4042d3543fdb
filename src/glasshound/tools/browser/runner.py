"""What surrounds every call: the browser is started, the host is judged, and all that happened is told."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any, Literal

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import well_formed
from glasshound.core.messages import Json
from glasshound.journal.store import JournalFailure
from glasshound.tools.base import Effect, Observation, Tool
from glasshound.tools.browser.session import Browsers, Tabs, cause_of, host_of, is_web, playwright
from glasshound.tools.context import ToolContext
from glasshound.tools.output import BoundedOutput

if TYPE_CHECKING:
    from playwright.async_api import Locator, Page


LOAD_MS = 30_000
GRACE_SECONDS = 10  # past a call's own time-out, after which its tab counts as hung
SETTLE_SECONDS = 0.2  # for a tab or a download that an action sets off
MAX_URL = 8000

# `open` goes to an address and `move` through the history. `list` is about the tabs, and not what is in them.
# `act` and `script` work the current page, and `look` reads it.
Kind = Literal["open", "move", "list", "act", "script", "look"]
Work = Callable[..., Awaitable[Observation | str | None]]  # takes the Tabs first

_EFFECTS: dict[Kind, Effect] = {"open": "network", "list": "none", "look": "none"}


def browser_tool(kind: Kind, work: Work, name: str = "", description: str = "") -> Tool:
    @wraps(work)
    async def function(ctx: ToolContext, **arguments: Any) -> Observation:
        try:
            return await _call(ctx, kind, work, arguments)
        except asyncio.CancelledError:  # else a click that was waiting for its element could still land
            await Browsers.of(ctx).close(ctx.caller)
            raise

    function.__name__, function.__doc__ = f"browser_{name or work.__name__}", description or work.__doc__
    rule_name = "browser_actions" if kind in ("move", "act") else None
    return Tool(function, _EFFECTS.get(kind, "unknown"), approval_subject=_address, rule_name=rule_name)


def _address(ctx: ToolContext, **arguments: Any) -> str:
    url = str(arguments.get("url", arguments.get("homepage")) or "").strip()
    if url and not (len(url) <= MAX_URL and re.match(r"(?i)https?://[^/\\\s]", url) and url.isprintable()):
        raise GlasshoundError("browser.not_web", url=url[:200], limit=MAX_URL)
    return url


async def _call(ctx: ToolContext, kind: Kind, work: Work, arguments: Json) -> Observation:
    url = _address(ctx, **arguments)
    tabs = await _tabs_for(ctx, kind, arguments)
    tabs.ctx = ctx
    if kind in ("act", "script", "look") and (refusal := await _refusal(tabs)):
        result = Observation(refusal, ok=False)
    else:
        result = await _attempt(tabs, kind, work, arguments, url)
        if not result.ok:
            await tabs.check_pulse()
        # A redirect or a click may have led elsewhere, and what was read may be from there.
        if kind != "list" and (refusal := await _refusal(tabs)):
            result = Observation(f"{ctx.translate('browser.led_away')} {refusal}", ok=False)
    news = await tabs.take_news()
    if not tabs.alive:
        await Browsers.of(ctx).close(ctx.caller)
        raise GlasshoundError("browser.crashed")
    where = (
        [ctx.translate("browser.now_at", url=tabs.page.url[:500])]
        if tabs.current and kind not in ("look", "list")
        else []
    )
    excerpt = BoundedOutput(ctx)
    excerpt.add(ctx.secrets.mask(well_formed("\n".join(filter(None, [result.text, *news, *where])))))
    return replace(result, text=str(excerpt))


async def _tabs_for(ctx: ToolContext, kind: Kind, arguments: Json) -> Tabs:
    browsers = Browsers.of(ctx)
    if (old := browsers.tabs.get(ctx.caller)) and old.alive:
        return old
    await browsers.close(ctx.caller)
    if kind != "open":
        raise GlasshoundError("browser.crashed" if old else "browser.no_page")
    tabs = await browsers.open(ctx, arguments.get("browser_type", "chromium"), arguments.get("headless", False))
    if old:
        tabs.tell("browser.restarted")
    return tabs


async def _attempt(tabs: Tabs, kind: Kind, work: Work, arguments: Json, url: str) -> Observation:
    say = tabs.ctx.translate
    tabs.dialog_answer = arguments.get("dialog_answer")
    try:
        tabs.admitted |= {host_of(url)} if url else set()
        async with asyncio.timeout(arguments.get("timeout", LOAD_MS) / 1000 + GRACE_SECONDS):
            result = await work(tabs, **arguments)
        if kind in ("act", "script"):
            await _settle(tabs)
        return result if isinstance(result, Observation) else Observation(result or say("browser.done"))
    except playwright("TimeoutError") as error:
        return Observation(say("browser.timed_out", cause=cause_of(error)), ok=False)
    except TimeoutError:
        if tabs.current:
            tabs.drop(tabs.current)  # nothing less stops a script
        return Observation(say("browser.hung"), ok=False)
    except (playwright("Error"), ValueError) as error:
        if "Download is starting" in str(error):
            await asyncio.sleep(SETTLE_SECONDS)
            return Observation(say("browser.is_download"))
        return Observation(say("browser.failed", cause=cause_of(error)), ok=False)
    except GlasshoundError as error:  # not raised, since the news may be its reason
        return Observation(error.worded(tabs.ctx.settings.lang), ok=False)
    finally:
        tabs.dialog_answer = None


async def _settle(tabs: Tabs) -> None:
    """The action is done, whether or not the page that it led to loads."""
    await asyncio.sleep(SETTLE_SECONDS)
    if tabs.current:
        with suppress(playwright("Error")):
            await tabs.current.wait_for_load_state("domcontentloaded", timeout=GRACE_SECONDS * 1000)


async def _refusal(tabs: Tabs) -> str | None:
    """Why the agent may not see the current page. The gate is asked once for each host."""
    ctx = tabs.ctx
    while tabs.current and not tabs.may_see(url := tabs.current.url):  # it may move on while the user thinks
        try:
            if not is_web(url):
                raise GlasshoundError("browser.not_web", url=url[:200], limit=MAX_URL)
            if ctx.host:
                await ctx.host.authorize_url(url.removeprefix("blob:"))
        except JournalFailure:
            raise
        except GlasshoundError as error:
            return ctx.translate("browser.out_of_bounds", cause=error.worded(ctx.settings.lang))
        tabs.admitted.add(host_of(url))
    return None


# MERGED: A page, or some of its elements, in few words.


MAX_MATCHES = 25
LINE_CHARACTERS = 300

_NODE = re.compile(r"( *)- ['\"]?(/?\w+)")
_BARE_WRAPPER = re.compile(r" *- generic(?: \[active\])?(?: \[ref=\w+\])?:?")
_MATCHES = """(elements, limit) => {
    const path = e => {
        const id = `#${CSS.escape(e.id)}`;
        if (e.id && document.querySelector(id) === e && document.querySelectorAll(id).length === 1) return id;
        const kin = [...e.parentNode.children].filter(other => other.localName === e.localName);
        const step = CSS.escape(e.localName) + (kin.length > 1 ? `:nth-of-type(${kin.indexOf(e) + 1})` : "");
        const parent = e.parentElement ?? e.parentNode.host;
        return parent ? `${path(parent)} > ${step}` : step;
    };
    const label = e => e.innerText || e.ariaLabel || e.labels?.[0]?.innerText || e.placeholder || e.alt
        || e.textContent || (["submit", "button", "reset"].includes(e.type) ? e.value : "");
    return [elements.length, elements.slice(0, limit).map(e => [
        `${path(e)} |`, e.localName, JSON.stringify(label(e).trim().replace(/\\s+/g, " ").slice(0, 120)),
        typeof e.href === "string" && e.href.slice(0, 300),
        !e.checkVisibility() && "[hidden]", e.disabled && "[disabled]",
    ].filter(Boolean).join(" "))];
}"""


async def matches(ctx: ToolContext, locator: "Locator", timeout: int) -> str:
    await locator.first.wait_for(state="attached", timeout=timeout)
    count, lines = await locator.evaluate_all(_MATCHES, MAX_MATCHES)
    return "\n".join([ctx.translate("browser.matches", count=count, shown=len(lines)), *lines])


async def without_passwords(ctx: ToolContext, page: "Page", tree: str) -> str:
    """Playwright's tree spells out what a password field holds, also in the name of a row or a label around it."""
    typed: list[str] = []
    for frame in page.frames:
        if frame.url:  # one that has not begun to load would never answer
            with suppress(playwright("Error")):  # it has gone since
                typed += await frame.locator("input[type=password]").evaluate_all("all => all.map(e => e.value)")
    plain = {form for password in typed if password.strip() for form in (password, " ".join(password.split()))}
    quoted = {json.dumps(form, ensure_ascii=False)[1:-1] for form in plain}
    for form in sorted(plain | quoted | {form.replace("'", "''") for form in quoted}, key=len, reverse=True):
        tree = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", ctx.translate("browser.password"), tree)
    return tree


def compact(ctx: ToolContext, tree: str, limit: int) -> str:
    """Playwright's tree without its nameless wrappers, and with at most `limit` nodes of each role."""
    lines: list[str] = []
    seen: Counter[str] = Counter()
    above: list[int] = []  # the indents of the kept nodes that this one lies under
    keep = False
    for line in tree.replace(" [cursor=pointer]", "").splitlines():
        if not (node := _NODE.match(line)):
            continue
        indent, role = len(node[1]), node[2]
        above = [outer for outer in above if outer < indent]
        if _BARE_WRAPPER.fullmatch(line):
            keep = False
        elif not role.startswith("/"):  # a property, such as a link's /url, goes with its node
            seen[role] += 1
            keep = seen[role] <= limit
        if keep:
            text = line.strip()
            lines.append("  " * len(above) + text[:LINE_CHARACTERS] + "…" * (len(text) > LINE_CHARACTERS))
            above.append(indent)
    if more := [f"{role} ({count - limit})" for role, count in seen.items() if count > limit]:
        lines.append(ctx.translate("browser.left_out", roles=", ".join(more)))
    return "\n".join(lines)
