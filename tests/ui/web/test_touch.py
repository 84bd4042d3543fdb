import pytest
from playwright.sync_api import expect

from support.page import assert_accessible_and_worded, button, send
from support.scripted import shell

pytestmark = pytest.mark.chromium

TOO_SMALL = """() => [...document.querySelectorAll("button, select, summary, input, .new, .sessions a")]
    .filter((one) => one.checkVisibility())
    .map((one) => [one, (one.closest("label") ?? one).getBoundingClientRect()])
    .filter(([, box]) => Math.min(box.width, box.height) < 35.5)
    .map(([one, box]) => `${box.width} x ${box.height}: ${one.outerHTML.slice(0, 100)}`)"""


def test_every_control_is_big_enough_for_a_finger(rig, page):
    page.set_viewport_size({"width": 390, "height": 800})
    rig.model.script[:] = [shell("touch made")]
    send(page, "Make it.")
    expect(button(page, "Allow")).to_be_visible()
    assert not page.evaluate(TOO_SMALL)
    button(page, "Allow").click()
    expect(page.locator(".how")).to_be_visible()
    for tab in page.locator("#tabs [role=tab]").all():
        tab.click()
        expect(page.locator(".pane:visible .scroller > div > *").first).to_be_attached()
        assert not page.evaluate(TOO_SMALL)
    button(page, "Settings and sessions").click()
    expect(page.locator(".explain:visible").first).to_be_visible()
    assert not page.evaluate(TOO_SMALL)
    assert_accessible_and_worded(page)
    page.click("#history-tab")
    button(page, "Rename or delete").click()
    expect(page.locator("#session-name")).to_be_visible()
    assert not page.evaluate(TOO_SMALL)
