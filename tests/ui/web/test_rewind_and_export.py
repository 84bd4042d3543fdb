"""Rewind, why, replay and export, by a click."""

import json

import pytest
from playwright.sync_api import expect

from support.page import assert_accessible_and_worded, assert_same_after_reload, button, send
from support.scripted import call, say, shell

pytestmark = pytest.mark.chromium
MARKUP = "</script><img src=x onerror=alert(1)>"


def preview_rewinding(rig, page, command):
    rig.model.script[:] = [shell(command), say("Made.")]
    send(page, "Make it.")
    button(page, "Allow").first.click()
    expect(page.locator(".how")).to_be_visible()
    page.locator("[data-rewind='1']").first.click()
    page.click("#rewind .primary")


def test_a_rewind_is_previewed_marked_and_taken_back(rig, page):
    made = rig.project / "made.txt"
    preview_rewinding(rig, page, "echo pear > made.txt")
    expect(page.locator("dialog[open] .told")).to_contain_text("made.txt")
    assert_accessible_and_worded(page)
    assert made.exists()
    page.click("dialog[open] .primary")
    expect(page.locator("#turn-1-chat")).to_have_attribute("data-mark", "Rewound")
    assert not made.exists()
    rig.model.script[:] = [say("Later.")]
    send(page, "Go on.")
    expect(page.locator(".how")).to_have_count(2)
    assert_same_after_reload(page)
    page.click("[data-command='/redo']")
    page.click("dialog[open] .primary")
    expect(page.locator("[data-command='/redo'], [data-mark]")).to_have_count(0)
    assert made.read_text() == "pear\n"


def test_a_path_is_left_out_of_a_rewind_in_the_dialog(rig, page):
    preview_rewinding(rig, page, "echo pear > made.txt; echo fig > mine.txt")
    expect(page.locator("dialog[open] tr", has_text="mine.txt")).to_contain_text("possibly yours")
    page.get_by_label("Choose paths to keep").check()
    page.click("dialog[open] .primary")
    page.get_by_label("mine.txt").check()
    assert_accessible_and_worded(page)
    page.click("dialog[open] .primary")
    expect(page.locator("dialog[open] .told")).to_contain_text("Kept as you asked: mine.txt")
    page.click("dialog[open] .primary")
    expect(page.locator("main")).to_contain_text(f"saved in {rig.home}/rewound/")
    assert [path.name for path in rig.project.iterdir()] == ["mine.txt"]


def test_why_shows_its_cost_first_and_replay_its_difference(rig, page):
    rules = rig.write("AGENTS.md", "Say plum.")
    rig.model.script[:] = [lambda body: say("plum" if "Say plum." in json.dumps(body) else "fig")] * 60
    send(page, "Name a fruit.")
    expect(page.locator(".how")).to_be_visible()
    page.click("[data-command='/why 1']")
    expect(page.locator("dialog[open]")).to_contain_text("requests")
    assert len(rig.model.requests) == 1
    page.locator("dialog[open] input").last.check()
    page.click("dialog[open] .primary")
    expect(page.locator("tr", has_text="fig").first).to_contain_text("AGENTS.md")
    assert page.eval_on_selector("#said", "said => said.scrollWidth <= said.clientWidth")
    rules.write_text("Say quince.")
    page.click('[data-command="/replay"]')
    expect(page.locator("main")).to_contain_text("+Say quince.")


def test_the_exported_page_needs_no_server_and_rebuilds_each_request(rig, page, browser, tmp_path):
    rig.write("a.txt", MARKUP)
    rig.model.script[:] = [call("read_file", file_path="a.txt"), say(f"It says {MARKUP}")]
    send(page, "Read it.")
    expect(page.locator(".how")).to_be_visible()
    page.reload()
    page.click("#export")
    with page.expect_download() as download:
        page.click("#formats a:has(b:text-is('HTML'))")
    download.value.save_as(file := tmp_path / download.value.suggested_filename)

    alone, heard = browser.new_page(), []
    for kind in ("request", "console", "pageerror", "dialog"):
        alone.on(kind, lambda what: heard.append(getattr(what, "url", what)))
    alone.goto(file.as_uri())
    expect(alone.locator(".answer")).to_contain_text(MARKUP)
    assert not alone.locator("[data-fork], [data-rewind], [data-command], img[src=x]").count()
    alone.click("#context-tab")
    expect(alone.locator("#whole")).not_to_be_empty()
    assert json.loads(alone.text_content("#whole")) == rig.model.requests[1]
    alone.click("#explain-tab")
    expect(alone.locator("#explain-view")).to_contain_text("read_file")
    assert heard == [file.as_uri()]
    assert_accessible_and_worded(alone)
    alone.close()


def test_a_long_preview_shows_its_conflicts_and_tells_names_from_lines(rig, page):
    rig.write("rule.md", "-- a\n")
    rig.model.script[:] = [shell("seq 80 > long.txt; echo '++ b' > rule.md; echo theirs > both.txt"), say("Made.")]
    send(page, "Make them.")
    button(page, "Allow").first.click()
    expect(page.locator(".how")).to_be_visible()
    rig.write("both.txt", "mine\n")
    send(page, "/undo")
    expect(page.locator("dialog[open] p", has_text="both.txt")).to_be_in_viewport()
    expect(page.locator("dialog[open] .added")).to_have_text(["+-- a"])
    expect(page.locator("dialog[open] .removed")).to_have_text([*(f"-{n}" for n in range(1, 81)), "-++ b"])
    page.click("dialog[open] [value=cancel]")
