"""The page in a real Chromium: how soon a token is on screen, and how long sessions open, scroll and are searched.

Name `latency`, `long_session` or `workbench` to run only that.
"""

import os
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path

from playwright.sync_api import expect

from glasshound.core import events
from glasshound.journal.store import Journal
from support.long_session import coding_session
from support.page import Served, chromium, settled
from support.recorded import long_turn, record, run_start, word_token
from support.rig import Rig, soon

RATE, SECONDS, STEPS, TOKENS = 200, 10, 500, 100_000
CODING_STEPS, RUNS = 1000, 7

# A task that is queued from an animation frame runs once that frame has been painted.
WATCH_TOKENS = """() => {
  window.painted = {};
  new MutationObserver((changes) => {
    const added = changes.flatMap((change) => [...change.addedNodes]).filter((node) => node.dataset?.seq);
    requestAnimationFrame(() => setTimeout(() => added.forEach((node) => (painted[node.dataset.seq] = Date.now()))));
  }).observe(document.getElementById("loop-pane"), { childList: true, subtree: true });
}"""
WATCH_OPENING = """addEventListener("DOMContentLoaded", () =>
  requestAnimationFrame(() => setTimeout(() => (window.opened = performance.now()))))"""
WATCH_READY = """addEventListener("DOMContentLoaded", () =>
  requestAnimationFrame(() => setTimeout(() => "ready" in document.body.dataset && (window.ready = Date.now()))))"""
FIND = """async (text) => {
  const painted = async (selector) => {
    while (!document.querySelector(selector)) await new Promise(requestAnimationFrame);
    await new Promise((done) => setTimeout(done));
    return performance.now() - began;
  };
  const box = Object.assign(document.getElementById("find-text"), { value: text }), began = performance.now();
  box.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
  return [await painted("#hits li"), await painted("mark.now")];
}"""
SCROLL = """async (pixels) => {
  const pane = document.querySelector("#loop-pane .scroller"), gaps = [];
  for (let last = await new Promise(requestAnimationFrame); gaps.length < 600; ) {
    pane.scrollTop -= pixels;
    const now = await new Promise(requestAnimationFrame);
    gaps.push(now - last);
    last = now;
  }
  return gaps;
}"""


def spread(values):
    high = statistics.quantiles(values, n=100)
    return f"median {high[49]:.0f} ms, 95th percentile {high[94]:.0f} ms, worst {max(values):.0f} ms"


def latency(rig, served, page):
    """From the moment that another process publishes a token."""
    watching = threading.Event()

    def turn():
        yield from (run_start(rig.project), events.StepStart())
        watching.wait()
        began = time.monotonic()
        for number in range(RATE * SECONDS):
            yield from (began + number / RATE - time.monotonic(), word_token(number))
        yield events.RunEnd("no_tool_call", "")

    threading.Thread(target=record, args=(rig.project, turn())).start()
    with Journal() as journal:
        assert soon(journal.sessions)
        session = journal.sessions()[0].session
        page.goto(f"{served.origin}/s/{session}")
        settled(page)
        page.evaluate(WATCH_TOKENS)
        watching.set()
        assert soon(lambda: time.sleep(0.5) or not journal.is_owned(session))
        painted = page.evaluate("painted")
        tokens = [event for event in journal.events(session) if event.type == "token"]
    print(f"{len(tokens)} tokens at {RATE} a second:", spread([painted[str(t.seq)] - t.time * 1000 for t in tokens]))


def long_session(rig, served, page):
    session, openings = record(rig.project, long_turn(rig.project, STEPS, TOKENS // STEPS)), []
    page.add_init_script(WATCH_OPENING)
    for _ in range(5):
        page.goto(f"{served.origin}/s/{session}")
        page.wait_for_timeout(1500)
        openings.append(page.evaluate("opened"))
    print(f"{STEPS} steps and {TOKENS:,} tokens open in", ", ".join(f"{ms:.0f}" for ms in openings), "ms")
    for pixels in (25, 100):
        print(f"Between frames, scrolling {pixels} pixels a frame:", spread(page.evaluate(SCROLL, pixels)))


def workbench(rig, served, page):
    """A coding session with sub-agents, which is opened by a link, searched and exported as a user would."""
    rig.set_window(200_000)
    use_session(page, f"{served.origin}/s/{coding_session(rig, CODING_STEPS)}")


def use_session(page, link):
    times = defaultdict(list)
    page.add_init_script(WATCH_READY)
    for run in range(RUNS):
        page.goto("about:blank")
        began = time.time()
        page.goto(link)
        expect(page.locator("body[data-ready]")).to_be_attached(timeout=60_000)
        times["Opening"].append(page.wait_for_function("window.ready").json_value() - began * 1000)
        page.wait_for_timeout(1500)
        for name, text in (("a sub-agent's file", f"part_{100 * run + 5}_2"), ("the commonest letter", "e")):
            listed, shown = page.evaluate(FIND, text)
            times[f"Find {name}, to the list"].append(listed)
            times[f"Find {name}, to the marked hit"].append(shown)
            page.click("#find-close")
            expect(page.locator("mark")).to_have_count(0)
        page.click("#export")
        with page.expect_download(timeout=60_000) as download:
            began = time.time()
            page.locator("#formats a").first.dispatch_event("click")
        size = download.value.path().stat().st_size
        times[f"The HTML export, of {size / 1e6:.0f} MB"].append((time.time() - began) * 1000)
    for name, values in times.items():
        print(f"{name}: best {min(values):.0f} ms, median {statistics.median(values):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, closing(Rig(Path(root))) as rig, chromium() as browser:
        os.environ["GLASSHOUND_HOME"] = str(rig.home)
        served, page = Served(rig, "-m", "scripted"), browser.new_page(viewport={"width": 1440, "height": 900})
        page.goto(served.url)
        for part in (latency, long_session, workbench):
            if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
                part(rig, served, page)
