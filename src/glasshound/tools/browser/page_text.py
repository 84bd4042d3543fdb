"""Describe a page, or some of its elements, in compact text."""

import json
import re
from collections import Counter
from contextlib import suppress
from typing import TYPE_CHECKING

from glasshound.tools.browser.session import playwright_error
from glasshound.tools.context import ToolContext

if TYPE_CHECKING:
    from playwright.async_api import Locator, Page

MAX_MATCHES = 25
LINE_CHARACTERS = 300

_NODE = re.compile(r"( *)- ['\"]?(/?\w+)")
_BARE_WRAPPER = re.compile(r" *- generic(?: \[active\])?(?: \[ref=\w+\])?:?")
_MATCHES = """(elements, limit) => {
    const path = e => {
        const id = `#${CSS.escape(e.id)}`;
        if (e.id && document.querySelector(id) === e && document.querySelectorAll(id).length === 1) return id;
        const siblings = [...e.parentNode.children].filter(other => other.localName === e.localName);
        const step = CSS.escape(e.localName) + (siblings.length > 1 ? `:nth-of-type(${siblings.indexOf(e) + 1})` : "");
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
    """Mask passwords, which Playwright's tree shows in their fields and in the names of rows and labels around them."""
    typed: list[str] = []
    for frame in page.frames:
        if frame.url:  # one that has not begun to load would never answer
            with suppress(playwright_error()):  # it has gone since
                typed += await frame.locator("input[type=password]").evaluate_all("all => all.map(e => e.value)")
    plain = {form for password in typed if password.strip() for form in (password, " ".join(password.split()))}
    quoted = {json.dumps(form, ensure_ascii=False)[1:-1] for form in plain}
    for form in sorted(plain | quoted | {form.replace("'", "''") for form in quoted}, key=len, reverse=True):
        tree = re.sub(rf"(?<!\w){re.escape(form)}(?!\w)", ctx.translate("browser.password"), tree)
    return tree


def compact(ctx: ToolContext, tree: str, limit: int) -> str:
    """Drop the nameless wrappers from Playwright's tree, and keep at most `limit` nodes of each role."""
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
