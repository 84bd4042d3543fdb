import pytest
from playwright.sync_api import expect

from support.page import assert_accessible_and_worded, assert_same_after_reload, button, send
from support.scripted import call, patch, say

pytestmark = pytest.mark.chromium


def test_the_page_shows_what_the_model_was_told_a_patchs_files_and_a_compactions_focus(rig, page):
    rig.write("web/AGENTS.md", "Use <b>tabs</b>.\n")
    rig.write("web/app.js", "let a = 1\n")
    change = patch("*** Add File: a.txt", "+one", "*** Add File: b.txt", "++ two")
    rig.model.script[:] = [call("read_file", file_path="web/app.js"), change, say("Done.")]
    send(page, "Go.")
    expect(page.locator("#step-2 .diff .new-name")).to_have_text(["+++ b/a.txt", "+++ b/b.txt"])
    button(page, "Allow").click()
    expect(page.locator("#turn-1-chat .ending")).to_be_visible()

    page.get_by_text("What the model was told before the prompt").click()
    expect(page.locator("#turn-1 details.remark[open]")).to_contain_text("web/app.js")
    page.locator("#step-1").get_by_text("Gave the model the instructions in web/AGENTS.md.").click()
    expect(page.locator("#step-1 details.remark[open]")).to_contain_text("Use <b>tabs</b>.")
    assert_accessible_and_worded(page)

    page.reload()
    send(page, "/compact the <i>parser</i>")
    expect(page.locator(".turns .is-compaction_start")).to_contain_text("above all: the <i>parser</i>")
    expect(page.locator(".turns .is-compaction")).to_contain_text("tokens remain.")
    assert_same_after_reload(page)
