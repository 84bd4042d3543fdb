"""The Explain tab and the compare view."""

import re

import pytest
from playwright.sync_api import expect

from glasshound.insight.explain.analysis import explain_stored
from glasshound.journal.store import Journal
from glasshound.ui.web.explain_tab import MAX_BARS, MAX_ROWS, explain_tab
from support.page import assert_accessible_and_worded, expect_refusals, send
from support.recorded import long_turn, record
from support.scripted import call, say

HOSTILE = "<img src=x onerror=alert(1)>"


def assert_fits_a_phone_in_chinese(page, shown):
    page.context.add_cookies([{"name": "glasshound_lang", "value": "zh-TW", "domain": "127.0.0.1", "path": "/"}])
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 360, "height": 740})
    page.reload()
    expect(page.get_by_text(shown).first).to_be_visible()
    assert_accessible_and_worded(page)
    assert page.evaluate("[...document.querySelectorAll('.panel')].every(p => p.getBoundingClientRect().right <= 360)")


@pytest.mark.chromium
def test_the_tab_follows_the_session_and_a_bar_leads_to_its_step(rig, page):
    rig.model.script[:] = [call("grep", search_string=HOSTILE), say("Done.")]
    send(page, "Look.")
    expect(page.locator(".how")).to_be_visible()
    page.click("#explain-tab")
    bars, view = page.locator(".graph a"), page.locator("#explain-view")
    expect(bars).to_have_count(2)
    expect(view).to_contain_text(HOSTILE)
    rig.write("AGENTS.md", "Use tabs.")
    send(page, "Again.")
    expect(bars).to_have_count(3)
    expect(page.locator(".graph path.broken")).to_have_count(1)
    assert_accessible_and_worded(page)
    bars.last.click()
    expect(view).to_contain_text(re.compile(r"What broke the cache: The instructions changed: .*AGENTS\.md"))
    assert page.url.endswith("#explain-3")
    assert_fits_a_phone_in_chinese(page, "指示有所變動")


@pytest.mark.chromium
def test_the_compare_view(rig, served, page, complaints):
    a, b = (record(rig.project, long_turn(rig.project, steps, 0)) for steps in (2, 4))
    page.goto(f"{served.origin}/compare?a={a}&b={b}")
    expect(page.locator(".parting")).to_have_text("They part at step 2.")
    page.get_by_role("link", name="Swap A and B").click()
    expect(page.locator(".sides a").first).to_have_attribute("href", f"/s/{b}#step-2")
    assert_accessible_and_worded(page)
    assert_fits_a_phone_in_chinese(page, "兩者從第 2 步開始不同")
    assert page.goto(f"{served.origin}/compare?a={a}&token={served.token}").status == 400
    assert page.goto(f"{served.origin}/compare?a={a}&b=nobody&token={served.token}").status == 404
    expect_refusals(complaints, "Failed to load resource")


@pytest.mark.slow
def test_a_long_session_is_drawn_small_and_a_still_page_has_every_row_and_no_control(rig):
    session = record(rig.project, long_turn(rig.project, 250, 0))
    with Journal() as journal:
        found = explain_stored(journal, session)
    live, still = explain_tab(found, "en"), explain_tab(found, "en", served=False)
    assert 50 < live.count('<rect class="place') <= MAX_BARS and "highest 2,500, in step 250" in live
    assert live.count("<tr>") < 3 * MAX_ROWS < 250 < still.count("<tr>")
    assert not re.search("href|data-go|<select", still)
