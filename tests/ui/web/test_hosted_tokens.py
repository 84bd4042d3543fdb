"""The heat and popovers of tokens that a server reported."""

import pytest
from playwright.sync_api import expect

from support.page import assert_accessible_and_worded, assert_same_after_reload, send
from support.scripted import Reply, logprob, scored

pytestmark = pytest.mark.chromium

TOKENS = scored(logprob("<b>", 0.95, "<i>"), logprob(" sure", 0.4, " no", "\n"), logprob("!", 0.05)).deltas
REPLY = Reply([{"content": "Plain "}, *TOKENS[:2], {"content": " plain"}, TOKENS[2]])


def assert_drawn(page, probability="Probability"):
    expect(page.locator(".measured .output")).to_have_text("Plain <b> sure plain!")
    assert [token.get_attribute("class") for token in page.locator(".token").all()] == [
        f"token heat-{shade}" for shade in (0, 2, 4)
    ]
    expect(page.locator("#legend .shades")).to_be_visible()
    expect(page.locator("#legend .mark").first).to_be_hidden()
    page.click(".token.heat-2")
    expect(page.locator("#popover .facts li")).to_have_text([f"{probability} 40.00%"])
    expect(page.locator("#popover .top code")).to_have_text(["·sure", "·no", "↵"])
    expect(page.locator("#popover [aria-current] code")).to_have_text("·sure")
    assert page.locator("#popover :is(button, form)").count() == 0
    assert_accessible_and_worded(page)
    for key, text in (("ArrowRight", "!"), ("ArrowLeft", "·sure"), ("Home", "<b>"), ("End", "!")):
        page.keyboard.press(key)
        expect(page.locator("#popover .chosen code")).to_have_text(text)


def test_they_are_drawn_live_after_a_reload_and_in_an_export(rig, page, complaints):
    rig.model.script[:] = [REPLY]
    send(page, "Well?")
    expect(page.locator(".how")).to_be_visible()
    assert_drawn(page)
    page.keyboard.press("Escape")
    assert_same_after_reload(page)
    session = page.locator(".measured .output").get_attribute("data-session")
    page.context.add_cookies([{"name": "glasshound_lang", "value": "zh-TW", "domain": "127.0.0.1", "path": "/"}])
    page.reload()
    assert_drawn(page, "機率")
    page.goto(export := rig.write("export.html", rig.cli("export", session, "--format", "html").stdout).as_uri())
    complaints.remove(export)  # a request that did not go to the server
    assert_drawn(page)
