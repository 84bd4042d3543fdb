"""The browser tools, with Code Puppy's names and arguments. A tool's kind decides whether it needs approval."""

import asyncio
import hashlib
import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from msgspec import Meta

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import back_up, home, read_config_text, update_config_text
from glasshound.tools.base import Observation, Tool, tool
from glasshound.tools.browser.page_text import compact, matches, without_passwords
from glasshound.tools.browser.runner import LOAD_MS, BrowserAction, CallKind, browser_tool
from glasshound.tools.browser.session import MAX_TABS, Browsers, Tabs, playwright_error
from glasshound.tools.context import ToolContext

if TYPE_CHECKING:
    from playwright.async_api import Locator

WAIT_MS = 10_000
SCROLL_PIXELS = 100
NAME_CHARACTERS = 60  # of a workflow

Ms = Annotated[int, Meta(ge=1, le=300_000, description="ms")]
Pixels = Annotated[int, Meta(ge=100, le=4000)]
DialogText = Annotated[str | None, "Accepts a confirm or prompt dialog, with this text"]
Colour = Annotated[str, Meta(pattern=r"^#?\w+$", max_length=30)]  # any other CSS could name a URL to fetch
Loaded = Literal["domcontentloaded", "load", "networkidle"]

TOOLS: dict[str, Tool] = {}


def _register(new: Tool) -> None:
    TOOLS[new.name] = new


def _tool(kind: CallKind) -> Callable[[BrowserAction], None]:
    return lambda action: _register(browser_tool(kind, action))


# The browser and its tabs


async def _goto(tabs: Tabs, url: str | None) -> str | None:
    page = tabs.current or await tabs.context.new_page()
    if not (url and url.strip()):
        return None
    response = await page.goto(url.strip(), wait_until="domcontentloaded", timeout=LOAD_MS)
    return f"HTTP {response.status}" if response else None


@_tool("open")
async def initialize(
    tabs: Tabs,
    headless: bool = False,
    browser_type: Literal["chromium", "firefox", "webkit"] = "chromium",
    homepage: str | None = None,
) -> str:
    """Start the browser, unless it is running. browser_navigate starts it too."""
    return "\n".join(filter(None, [await _goto(tabs, homepage), _state(tabs.ctx)]))


@_tool("open")
async def navigate(tabs: Tabs, url: Annotated[str, Meta(min_length=1)]) -> str | None:
    """Open an http or https URL in the current tab."""
    return await _goto(tabs, url)


@_tool("open")
async def new_page(tabs: Tabs, url: str | None = None) -> str | None:
    """Open a new tab."""
    if len(tabs.context.pages) >= MAX_TABS:
        raise GlasshoundError("browser.too_many_tabs", limit=MAX_TABS)
    await tabs.context.new_page()
    return await _goto(tabs, url)


@_tool("list")
async def list_pages(tabs: Tabs) -> str:
    """List the tabs. A star marks the current one."""
    lines = (f"{n}{'*' * (page == tabs.current)} {page.url[:300]}" for n, page in enumerate(tabs.context.pages, 1))
    return "\n".join(lines) or tabs.ctx.translate("browser.no_page")


@_tool("list")
async def select_page(tabs: Tabs, number: int) -> str:
    """Make a tab the current one."""
    if not 1 <= number <= len(pages := tabs.context.pages):
        raise GlasshoundError("browser.no_tab", number=number, count=len(pages))
    tabs.select(pages[number - 1])
    await tabs.page.bring_to_front()
    return tabs.ctx.translate("browser.now_at", url=tabs.page.url[:500])


def _state(ctx: ToolContext) -> str:
    if not ((tabs := Browsers.of(ctx).tabs.get(ctx.caller)) and tabs.alive):
        return ctx.translate("browser.crashed" if tabs else "browser.not_running")
    code = "browser.headless" if tabs.headless else "browser.headed"
    name = f"{tabs.browser.browser_type.name} {tabs.browser.version}"
    return ctx.translate(code, name=name, count=len(tabs.context.pages))


@_register
@tool("none")
async def browser_status(ctx: ToolContext) -> str:
    """Say whether the browser is running."""
    return _state(ctx)


@_register
@tool("none")
async def browser_close(ctx: ToolContext) -> str:
    """Close your tabs, and forget their cookies."""
    await Browsers.of(ctx).close(ctx.caller)
    return _state(ctx)


@_tool("move")
async def reload(tabs: Tabs, wait_until: Loaded = "domcontentloaded") -> None:
    """Load the page again."""
    await tabs.page.reload(wait_until=wait_until, timeout=LOAD_MS)


# Reading the page


@_tool("look")
async def get_page_info(tabs: Tabs) -> str:
    """Get the page's title and URL."""
    return f"{await tabs.page.title()}\n{tabs.page.url}"


@_tool("look")
async def page_snapshot(tabs: Tabs, limit: Annotated[int, Meta(ge=1), "The most nodes of each role"] = 25) -> str:
    """Read the page as an accessibility tree. Until the next snapshot, [ref=e5] has the selector aria-ref=e5."""
    tree = await tabs.page.aria_snapshot(mode="ai", timeout=LOAD_MS)
    tree = await without_passwords(tabs.ctx, tabs.page, tree)
    return f"{await tabs.page.title()}\n{tabs.page.url}\n{compact(tabs.ctx, tree, limit)}"


@_tool("look")
async def screenshot_analyze(tabs: Tabs, full_page: bool = False, element_selector: str | None = None) -> Observation:
    """Take a screenshot, for you and the user to see."""
    ctx, page = tabs.ctx, tabs.page
    png = await (
        page.locator(element_selector).screenshot(timeout=WAIT_MS)
        if element_selector
        else page.screenshot(full_page=full_page, timeout=LOAD_MS)
    )
    (path := ctx.ensure_spill() / f"screenshot-{hashlib.sha256(png).hexdigest()[:12]}.png").write_bytes(png)
    try:
        shown = (ctx.host.store_image(path),) if ctx.host else ()
    except GlasshoundError as error:
        text = ctx.translate("browser.unseen_screenshot", path=path, cause=error.worded(ctx.settings.lang))
        return Observation(text, images=(str(path),))
    return Observation(ctx.translate("browser.screenshot", path=path), shown=shown, images=(str(path),))


@_tool("look")
async def find_by_role(
    tabs: Tabs, role: str, name: str | None = None, exact: bool = False, timeout: Ms = WAIT_MS
) -> str:
    """Find elements by ARIA role and name."""
    return await matches(tabs.ctx, tabs.page.get_by_role(cast(Any, role), name=name, exact=exact), timeout)


@_tool("look")
async def find_by_test_id(tabs: Tabs, test_id: str, timeout: Ms = WAIT_MS) -> str:
    """Find elements by data-testid."""
    return await matches(tabs.ctx, tabs.page.get_by_test_id(test_id), timeout)


@_tool("look")
async def xpath_query(tabs: Tabs, xpath: str, timeout: Ms = WAIT_MS) -> str:
    """Find elements by XPath."""
    return await matches(tabs.ctx, tabs.page.locator(f"xpath={xpath}"), timeout)


@_tool("look")
async def get_value(tabs: Tabs, selector: str, timeout: Ms = WAIT_MS) -> str:
    """Get a field's value."""
    field = tabs.page.locator(selector)
    value = await field.input_value(timeout=timeout)
    if value and await field.evaluate("e => (e.control ?? e).type === 'password'", timeout=timeout):
        return tabs.ctx.translate("browser.password")
    # A box has the value "on" whether it is ticked or not.
    ticked = await field.evaluate(
        "e => { e = e.control ?? e; return ['checkbox', 'radio'].includes(e.type) ? e.checked : null }", timeout=timeout
    )
    if ticked is None:
        return value or tabs.ctx.translate("browser.empty")
    return tabs.ctx.translate("browser.ticked" if ticked else "browser.not_ticked", value=value)


@_tool("look")
async def wait_for_load(tabs: Tabs, state: Loaded = "domcontentloaded", timeout: Ms = LOAD_MS) -> None:
    """Wait for the page to load."""
    await tabs.page.wait_for_load_state(state, timeout=timeout)


@_tool("look")
async def wait_for_element(
    tabs: Tabs,
    selector: str,
    state: Literal["visible", "hidden", "attached", "detached"] = "visible",
    timeout: Ms = LOAD_MS,
) -> None:
    """Wait for an element to reach a state."""
    await tabs.page.locator(selector).first.wait_for(state=state, timeout=timeout)


@_tool("look")
async def scroll(
    tabs: Tabs,
    direction: Literal["down", "up", "left", "right"] = "down",
    amount: Annotated[int, Meta(ge=1, le=10_000), "In steps of 100 pixels"] = 3,
    element_selector: str | None = None,
) -> str:
    """Scroll the page, or inside an element."""
    side = "left" if direction in ("left", "right") else "top"
    pixels = amount * SCROLL_PIXELS * (-1 if direction in ("up", "left") else 1)
    x, y = await tabs.page.locator(element_selector or ":root").evaluate(
        """(e, by) => {
            if (e === document.documentElement) e = document.scrollingElement;
            e.scrollBy({...by, behavior: "instant"});
            return [e.scrollLeft, e.scrollTop].map(Math.round);
        }""",
        {side: pixels},
        timeout=WAIT_MS,
    )
    return tabs.ctx.translate("browser.scrolled", x=x, y=y)


@_tool("look")
async def set_viewport(tabs: Tabs, width: Pixels, height: Pixels) -> None:
    """Set the size of the tab, in pixels."""
    await tabs.page.set_viewport_size({"width": width, "height": height})


@_tool("look")
async def highlight_element(tabs: Tabs, selector: str, color: Colour = "red", timeout: Ms = WAIT_MS) -> None:
    """Outline an element."""
    await tabs.page.locator(selector).first.wait_for(timeout=timeout)
    await tabs.page.locator(selector).highlight(style=f"outline: 3px solid {color}; background: none")


@_tool("look")
async def clear_highlights(tabs: Tabs) -> None:
    """Remove the outlines."""
    await tabs.page.hide_highlight()


# Acting on the page


@_tool("act")
async def click(
    tabs: Tabs,
    selector: str,
    timeout: Ms = WAIT_MS,
    force: bool = False,
    button: Literal["left", "right", "middle"] = "left",
    modifiers: list[Literal["Alt", "Control", "Meta", "Shift"]] | None = None,
    dialog_answer: DialogText = None,
) -> None:
    """Click an element."""
    await tabs.page.locator(selector).click(timeout=timeout, force=force, button=button, modifiers=modifiers)


@_tool("act")
async def click_by_role(
    tabs: Tabs,
    role: str,
    name: str | None = None,
    exact: bool = False,
    timeout: Ms = WAIT_MS,
    dialog_answer: DialogText = None,
) -> None:
    """Click the element with this ARIA role and name."""
    await tabs.page.get_by_role(cast(Any, role), name=name, exact=exact).click(timeout=timeout)


@_tool("act")
async def click_by_text(
    tabs: Tabs, text: str, exact: bool = False, timeout: Ms = WAIT_MS, dialog_answer: DialogText = None
) -> None:
    """Click the element with this text."""
    await tabs.page.get_by_text(text, exact=exact).click(timeout=timeout)


async def _fill(tabs: Tabs, field: "Locator", text: str, timeout: int) -> str | None:
    """Report what the field holds if it cut, reformatted or dropped the text, as a date field may."""
    await field.fill(text, timeout=timeout)
    with suppress(playwright_error()):  # the page may have moved on
        value = await field.evaluate_all("([e]) => (e?.control ?? e)?.value")
        if isinstance(value, str) and value != text.replace("\r\n", "\n"):
            return tabs.ctx.translate("browser.holds_other", value=value)
    return None


@_tool("act")
async def set_text(tabs: Tabs, selector: str, text: str, clear_first: bool = True, timeout: Ms = WAIT_MS) -> str | None:
    """Put text in a field."""
    field = tabs.page.locator(selector)
    before = "" if clear_first else await field.evaluate("e => e.value ?? e.innerText", timeout=timeout)
    return await _fill(tabs, field, before + text, timeout)


@_tool("act")
async def set_text_by_label(
    tabs: Tabs, label: str, text: str, exact: bool = False, timeout: Ms = WAIT_MS
) -> str | None:
    """Put text in the field with this label."""
    return await _fill(tabs, tabs.page.get_by_label(label, exact=exact), text, timeout)


@_tool("act")
async def select_option(
    tabs: Tabs,
    selector: str,
    value: str | None = None,
    label: str | None = None,
    index: Annotated[int, Meta(ge=0)] | None = None,
    timeout: Ms = WAIT_MS,
) -> None:
    """Choose an option of a select, by one of value, label and index."""
    if [value, label, index].count(None) != 2:
        raise GlasshoundError("browser.which_option")
    await tabs.page.locator(selector).select_option(value, label=label, index=index, timeout=timeout)


@_tool("script")
async def execute_js(tabs: Tabs, script: str, timeout: Ms = LOAD_MS) -> str:
    """Run JavaScript in the page, and get its value as JSON."""
    async with asyncio.timeout(timeout / 1000):
        value = await _evaluate(tabs, script)
    return json.dumps(value, ensure_ascii=False, default=str)


async def _evaluate(tabs: Tabs, script: str) -> Any:
    """Models write an expression, a function or the body of one, and use `await` in any of them."""
    expression = f"async () => ({script.rstrip().rstrip(';')}\n)"
    if await _parses(tabs, expression):
        return await tabs.page.evaluate(f"({expression})().then(value => value instanceof Function ? value() : value)")
    try:
        return await tabs.page.evaluate(f";{script}")  # Playwright takes a leading `function` for the whole script
    except playwright_error() as error:
        # Only a script that failed to parse is tried again, since none of it has run.
        if "SyntaxError: Illegal return" not in str(error) and await _parses(tabs, f"() => {{{script}\n}}"):
            raise
        return await tabs.page.evaluate(f"async () => {{{script}\n}}")


async def _parses(tabs: Tabs, function: str) -> bool:
    try:
        await tabs.page.evaluate(f"typeof ({function})")
    except playwright_error() as error:
        if "SyntaxError" not in str(error):
            raise
        return False
    return True


# Tools that differ only in the Playwright method


def _by_history(method: str) -> BrowserAction:
    async def action(tabs: Tabs) -> str | None:
        before = tabs.page.url
        response = await getattr(tabs.page, method)(wait_until="domcontentloaded", timeout=LOAD_MS)
        return None if response or tabs.page.url != before else tabs.ctx.translate("browser.no_history")

    return action


def _by_text(method: str) -> BrowserAction:
    async def action(tabs: Tabs, text: str, exact: bool = False, timeout: Ms = WAIT_MS) -> str:
        return await matches(tabs.ctx, getattr(tabs.page, method)(text, exact=exact), timeout)

    return action


def _of_role(role: Literal["button", "link"]) -> BrowserAction:
    async def action(tabs: Tabs, text_filter: str | None = None, timeout: Ms = WAIT_MS) -> str:
        return await matches(tabs.ctx, tabs.page.get_by_role(role, name=text_filter), timeout)

    return action


def _on_element(method: str) -> BrowserAction:
    async def action(tabs: Tabs, selector: str, timeout: Ms = WAIT_MS) -> str | None:
        text: str | None = await getattr(tabs.page.locator(selector), method)(timeout=timeout)
        return tabs.ctx.translate("browser.empty") if text == "" else text

    return action


def _with_mouse(method: str) -> BrowserAction:
    async def action(tabs: Tabs, selector: str, timeout: Ms = WAIT_MS, force: bool = False) -> None:
        await getattr(tabs.page.locator(selector), method)(timeout=timeout, force=force)

    return action


_ALIKE: dict[str, tuple[CallKind, BrowserAction, str]] = {
    "go_back": ("move", _by_history("go_back"), "Go back a page."),
    "go_forward": ("move", _by_history("go_forward"), "Go forward a page."),
    "find_by_text": ("look", _by_text("get_by_text"), "Find elements by their text."),
    "find_by_label": ("look", _by_text("get_by_label"), "Find fields by their label."),
    "find_by_placeholder": ("look", _by_text("get_by_placeholder"), "Find fields by their placeholder."),
    "find_buttons": ("look", _of_role("button"), "List the buttons."),
    "find_links": ("look", _of_role("link"), "List the links."),
    "get_text": ("look", _on_element("inner_text"), "Get an element's text."),
    "scroll_to_element": ("look", _on_element("scroll_into_view_if_needed"), "Scroll an element into view."),
    "check": ("act", _on_element("check"), "Tick a checkbox or a radio button."),
    "uncheck": ("act", _on_element("uncheck"), "Clear a checkbox."),
    "double_click": ("act", _with_mouse("dblclick"), "Double-click an element."),
    "hover": ("act", _with_mouse("hover"), "Move the mouse over an element."),
}
for _name, (_kind, _action, _description) in _ALIKE.items():
    _register(browser_tool(_kind, _action, _name, _description))


# Workflows: notes on how a task was done in the browser, saved as Markdown for later sessions


def _workflow_folder() -> Path:
    return home() / "browser_workflows"


def _slug(name: str) -> str:
    return re.sub(r"\s+", "-", name.strip().lower().removesuffix(".md").strip())


def _workflows() -> dict[str, Path]:
    return {_slug(file.name): file for file in sorted(_workflow_folder().glob("[!.]*")) if file.suffix.lower() == ".md"}


@_register
@tool("none")
def browser_list_workflows(ctx: ToolContext) -> str:
    """List the saved workflows."""
    return "\n".join(_workflows()) or ctx.translate("browser.no_workflows")


@_register
@tool("none")
def browser_read_workflow(ctx: ToolContext, name: str) -> str:
    """Read a saved workflow."""
    if not (file := _workflows().get(_slug(name))):
        raise GlasshoundError("browser.no_workflow", name=name[:100])
    return read_config_text(file)


@_register
@tool()
def browser_save_workflow(
    ctx: ToolContext, name: str, content: Annotated[str, Meta(min_length=1, max_length=50_000), "Markdown"]
) -> str:
    """Save the steps and selectors that worked, for later sessions. Leave out passwords."""
    old = _workflows().get(slug := _slug(name))
    if not (old or re.fullmatch(rf"\w[\w.-]{{0,{NAME_CHARACTERS - 1}}}", slug)):
        raise GlasshoundError("browser.bad_name", name=name[:100], limit=NAME_CHARACTERS)
    if old:
        back_up(old)
    update_config_text(old or _workflow_folder() / f"{slug}.md", lambda _: ctx.secrets.mask(content))
    return ctx.translate("browser.replaced" if old else "browser.saved", name=slug)
