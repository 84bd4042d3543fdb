"""Find, its filters, the timeline, and links to steps, in a session long enough for its early cards to be folded."""

import re

import pytest
from playwright.sync_api import expect

from glasshound.core import events
from support.long_session import coding_session
from support.page import assert_accessible_and_worded, button, send, settled
from support.recorded import record, run_start
from support.scripted import Reply, call, say, shell

pytestmark = pytest.mark.chromium
STEPS = 80


def find(page, text):
    page.fill("#find-text", text)
    page.press("#find-text", "Enter")


def expect_hit(page, card, text):
    expect(page.locator(f"{card} mark.now")).to_have_text(text)
    expect(page.locator("mark.now")).to_be_in_viewport()


def test_a_long_session_is_searched_filtered_and_linked(rig, served, page, tmp_path):
    session = coding_session(rig, STEPS)
    page.goto(f"{served.origin}/s/{session}")
    expect(page.locator("#step-13[data-rest]")).to_be_attached()

    page.locator("#text").press("Control+f")
    expect(page.locator("#find-text")).to_be_focused()
    find(page, "總額 IS OFF")
    expect_hit(page, "#step-13", "總額 is off")
    expect(page.locator("#find-count")).to_have_text("1 of 2")
    page.keyboard.press("Enter")
    expect_hit(page, "#step-63", "總額 is off")
    find(page, "test_3.py passed")  # far above the end, where a failed command's output opens
    expect_hit(page, "#step-13", "test_3.py PASSED")
    find(page, "# survey/part_5_2")  # in a closed result of a sub-agent
    expect_hit(page, "#step-5 .nest", "# survey/part_5_2")
    expect(page.locator("#hits [aria-current] b")).to_have_text("Step 5 › coder Step 3")
    nested = page.url.partition("#")[2]
    assert_accessible_and_worded(page)

    find(page, "the tax")
    expect_hit(page, "#step-1", "the tax")
    page.keyboard.press("Shift+Enter")  # the last hit is on another page of the list
    expect_hit(page, "#step-79", "the tax")
    find(page, "<img src=x>")
    expect(page.locator("#find-count")).to_have_text("Nothing found")
    page.keyboard.press("Escape")
    expect(page.locator("mark")).to_have_count(0)

    page.get_by_label("Failures", exact=True).check()
    expect(page.locator("#hits li")).to_contain_text(["is off by 13", "is off by 63"])
    page.get_by_label("Failures", exact=True).uncheck()
    page.get_by_label("File", exact=True).fill("Module_19.py")
    expect(page.locator("#hits li b")).to_have_text(["Step 19", "Step 20"])
    page.get_by_label("Tool", exact=True).select_option("replace_in_file")
    expect(page.locator("#hits li b")).to_have_text(["Step 20"])
    page.click("#hits li")
    expect(page.locator("#step-20 .found")).to_be_in_viewport()
    button(page, "Clear Find").click()

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.locator(f"#{nested} .copy-link").click()
    expect(page.locator("#copied")).to_contain_text("To show a colleague")
    link = page.evaluate("navigator.clipboard.readText()")
    assert link == f"{served.origin}/s/{session}#{nested}"
    with page.expect_download() as download:
        page.click("#copied a")
    download.value.save_as(export := tmp_path / "export.html")

    page.goto("about:blank")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(link)
    expect(page.locator(f"#{nested}.pointed h3")).to_be_in_viewport()
    page.locator(".chronicle a[href='#step-13']").press("Enter")
    expect(page.locator("#step-13.pointed h3")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    cards, pane = (page.locator(part).bounding_box()["height"] for part in ("#loop-pane .scroller", "#loop-pane"))
    assert cards > 0.7 * pane
    page.click("#find-text")
    expect(page.locator("#find-tool")).to_be_visible()
    page.click("#explain-tab")
    assert page.locator(".report .rows").first.evaluate("rows => rows.scrollWidth <= rows.clientWidth")
    page.goto(f"{served.origin}/s/{session}#step-999")
    expect(page.locator("#nowhere")).to_have_text("This session has no step 999.")

    alone = page.context.new_page()
    alone.goto(f"{export.as_uri()}#{nested}")
    expect(alone.locator(f"#{nested}.pointed h3")).to_be_in_viewport()
    expect(alone.locator(".pane a:not(svg a, [href^='#'])")).to_have_count(0)  # any other link would be dead
    alone.click(f"#{nested} .input a")
    expect(alone.locator("#whole")).to_contain_text("Survey part 5.")
    alone.go_back()
    alone.click(".chronicle a[href='#step-63']")
    expect(alone.locator("#step-63.pointed h3")).to_be_in_viewport()


def test_the_timeline_and_find_follow_a_live_turn(rig, page):
    thought = Reply([{"reasoning_content": "Stra"}, {"reasoning_content": "ße ahead"}, *shell("make it").deltas])
    rig.model.script[:] = [call("read_file", file_path="gone.txt"), thought, shell("seq 200 >&2; exit 1"), say("Done.")]
    send(page, "Look.\nThen find the quince.")
    expect(page.locator(".chronicle .total")).to_have_text(re.compile(r"Steps 1–2 .* failures 1$"))
    settled(page)  # the first prompt loads the session's own page
    page.locator(".chronicle a").first.press("ArrowRight")
    expect(page.locator(".chronicle .picked")).to_contain_text("Step 2")
    find(page, "STRASSE")
    expect_hit(page, "#step-2", "Straße")
    find(page, "quince")
    expect_hit(page, "#turn-1", "quince")
    page.fill("[name=reason]", "Not the quince.")
    page.press("[name=reason]", "Enter")
    expect(page.locator("#step-2 .verdict")).to_be_visible()
    page.press("#find-text", "Enter")
    expect_hit(page, "#step-2 .verdict", "quince")
    page.press("#find-text", "Escape")

    button(page, "Allow").click()
    expect(page.locator(".chronicle .total")).to_have_text(re.compile(r"Steps 1–4 .* failures 3$"))
    hidden = "box => box.firstChild.getBoundingClientRect().bottom - box.getBoundingClientRect().bottom"
    assert page.locator("#step-3 .observation").evaluate(hidden) < 0, "the closing lines of a failure are in sight"
    assert_accessible_and_worded(page)


def test_a_phone_shows_the_whole_of_a_files_note(rig, served, page):
    files = (events.CheckpointFile("model-00001-of-00002.safetensors", 10**9),)
    info = events.ModelInfo("transformers", "smollm2", 8192, {}, {}, {"<|im_start|>": 1}, files)
    session = record(rig.project, [run_start(rig.project), events.StepStart(), info, events.RunEnd("no_tool_call", "")])
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{served.origin}/s/{session}#model")
    expect(page.locator(".files td").last).not_to_be_empty()
    assert page.locator(".rows:has(.files)").evaluate("rows => rows.scrollWidth <= rows.clientWidth")
