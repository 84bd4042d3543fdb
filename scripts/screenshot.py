"""Remakes pictures of the web UI: PYTHONPATH=tests python scripts/screenshot.py [page] [tokens]

`page` is a coding task whose model is scripted, while its tools, files and tests are real. `tokens` is a real turn of
a local model.
"""

import io
import os
import sys
import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect

from support.page import Served, chromium, lend_hub, send, settled
from support.rig import Rig
from support.scripted import Reply, call, edit, say, shell

IMAGES = Path(__file__).parents[1] / "docs" / "images"
WORD = "zorblat"
EARLY, ONCE = "sum(round(p * rate, 2) for p in prices)", "round(sum(prices) * rate, 2)"
PROJECT = {
    "invoice.py": f"def total(prices, tax):\n    rate = 1 + tax\n    return {EARLY}\n",
    "test_invoice.py": "from invoice import total\n\n\ndef test_total():\n    assert total([0.5] * 8, 0.05) == 4.2\n",
    "CHANGELOG.md": "# Changes\n",
    ".gitignore": "__pycache__\n.pytest_cache\n",
}


def saying(text: str, reply: Reply) -> Reply:
    return replace(reply, deltas=[{"content": text}, *reply.deltas])


def coding_task(rig: Rig, page: Page) -> bytes:
    for name, text in PROJECT.items():
        rig.write(name, text)
    rig.env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), rig.env["PATH"]])
    rig.env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": "-q --tb=no", "COLUMNS": "50"}
    rig.model.script[:] = [
        shell("python -m pytest"),
        call("grep", search_string="def total"),
        call("read_file", file_path="invoice.py"),
        saying("Each price is rounded before the sum, so the errors add up.", edit("invoice.py", EARLY, ONCE)),
        shell("python -m pytest"),
        say("`total` now rounds once, after the sum, and the test passes."),
    ]
    page.goto(Served(rig, "-m", "scripted", "--yes").url)
    send(page, "Fix the failing test.")
    expect(page.locator(".ending")).to_be_visible(timeout=120_000)
    expect(page.locator("#step-1 .result")).to_contain_text("1 failed")
    expect(page.locator("#step-5 .result")).to_contain_text("1 passed")
    settled(page)
    page.click("#column-4")
    page.mouse.move(0, 0)
    page.evaluate("document.activeElement.blur()")
    page.locator("#folder").evaluate("folder => folder.hidden = true")  # it is a scratch folder
    return page.screenshot()


def local_turn(rig: Rig, page: Page) -> bytes:
    """The whole turn, with the popover on one of the reply's least likely tokens."""
    lend_hub(rig)
    rig.write("notes.txt", f"{WORD}\n")
    page.goto(Served(rig, "-m", "smollm2", "-a", "mini").url)
    send(page, "Read notes.txt and tell me the word in it.")
    expect(page.locator(".ending")).to_be_visible(timeout=900_000)
    expect(page.locator(".answer")).to_contain_text(WORD)
    settled(page)
    hidden = page.locator("#loop-pane .scroller").evaluate("pane => pane.scrollHeight - pane.clientHeight")
    page.set_viewport_size({"width": 1500, "height": page.viewport_size["height"] + hidden})
    shades = (page.locator(f".is-reply .heat-{shade}:not(.special)") for shade in range(4, -1, -1))
    next(tokens for tokens in shades if tokens.count()).last.click()
    expect(page.locator("#popover")).to_be_visible()
    return page.screenshot(clip=page.locator("#loop-pane .scroller").bounding_box())


def photograph(name: str) -> None:
    with tempfile.TemporaryDirectory(prefix="demo-") as root, closing(Rig(Path(root))) as rig, chromium() as browser:
        page = browser.new_page(viewport={"width": 1500, "height": 940}, device_scale_factor=1.5, locale="en-US")
        picture = Image.open(io.BytesIO(SCENES[name](rig, page))).convert("RGB")
        picture.quantize().save(IMAGES / f"{name}.png", optimize=True)


SCENES = {"page": coding_task, "tokens": local_turn}

if __name__ == "__main__":
    for name in sys.argv[1:] or SCENES:
        photograph(name)
