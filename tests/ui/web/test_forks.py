"""Time travel by a click."""

import pytest
from playwright.sync_api import expect

from support.page import (
    Served,
    assert_accessible_and_worded,
    assert_same_after_reload,
    button,
    expect_refusals,
    lend_hub,
    send,
    settled,
)
from support.pi import PI
from support.rig import lines
from support.scripted import call, say

pytestmark = pytest.mark.chromium
MARKUP = "</textarea><img src=x>{{ 7*7 }}"


def shown(page):
    return page.get_attribute("body", "data-session")


def forked(page, action):
    """Do what forks, and wait for the end of the fork's turn."""
    with page.expect_navigation(timeout=120_000):
        action()
    expect(page.locator(".turn:last-child .ending")).to_be_visible(timeout=120_000)
    settled(page)
    return shown(page)


def on_a_phone_in_chinese(page):
    page.context.add_cookies([{"name": "glasshound_lang", "value": "zh-TW", "domain": "127.0.0.1", "path": "/"}])
    page.emulate_media(color_scheme="dark", reduced_motion="reduce")
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    settled(page)


def assert_fits(page):
    wide = "all => all.filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.id || one.className)"
    assert not page.eval_on_selector_all("main, .bar, .tabs, .scroller, dialog", wide)
    assert_accessible_and_worded(page)


def test_forks_at_a_step_and_their_tree(rig, served, page, complaints):
    rig.write("notes.txt", f"zorblat {MARKUP}\n")
    rig.model.script[:] = [call("read_file", file_path="notes.txt"), say("It is zorblat.")]
    send(page, "What is the word?")
    expect(page.locator(".how")).to_be_visible()
    first = shown(page)
    assert not page.locator("#forks-tab, #fork form").count()

    button(page, "Fork at step 2").press("Enter")
    expect(page.get_by_label("The turn's prompt")).to_be_focused()
    assert page.get_by_label("Result of").input_value() == rig.sent("tool")[0]
    page.get_by_label("The turn's prompt").fill("Which word is it?")
    page.get_by_label("Result of").fill(f"quux {MARKUP}")
    page.fill("#fork [data-setting=temperature]", "0.25")
    page.get_by_label("Other settings").fill("top_p: 0.5")
    page.click("#fork .primary")
    expect(page.locator("#fork .note")).to_contain_text("KEY = VALUE")
    expect_refusals(complaints, "status of 400")
    assert_accessible_and_worded(page)
    page.get_by_label("Other settings").fill(" Top_P = 0.5 \n\n")
    rig.model.script[:] = [say("It is quux.")]
    second = forked(page, lambda: page.click("#fork .primary"))

    assert rig.sent("user", "tool") == ["Which word is it?", f"quux {MARKUP}"]
    assert (rig.model.requests[-1]["temperature"], rig.model.requests[-1]["top_p"]) == (0.25, 0.5)
    expect(page.locator("#temperature")).to_have_value("0.25")
    expect(page.locator(".prompt del")).to_have_text("What is the word?")
    expect(page.locator(".answer")).to_have_text("It is quux.")
    expect(page.locator(".step.is-shared h3")).to_have_text(["Step 1 Shared"])
    expect(page.locator("#step-1 .observation.changed")).to_have_text(f"quux {MARKUP}")
    assert not page.locator("main img").count()
    card = page.request.get(f"{served.origin}/s/{second}/cards/{step_seq(rig, second, 1)}?token={served.token}").text()
    assert "quux" in card and "Changed by the fork" in card  # as a long session's page gets it

    third = forked(page, lambda: send(page, "/fork 1"))
    send(page, "And then?")
    expect(page.locator("#turn-2-chat .answer")).to_be_visible()
    page.click("#forks-tab")
    expect(page.locator(".tree > li > ul > li > ul > li .node.here")).to_contain_text(third)
    expect(page.locator(".node q")).to_have_text(["It is zorblat.", "It is quux.", "All done."])
    expect(page.locator(".node .compare").first).to_have_attribute("href", f"/compare?a={first}&b={third}")
    assert_accessible_and_worded(page)
    page.click(f".node a[href^='/s/{second}']")
    expect(page.locator(".node.here")).to_contain_text(second)

    on_a_phone_in_chinese(page)
    expect(page.locator(".node")).to_have_count(3)
    assert_fits(page)
    page.click("#loop-tab")
    assert_fits(page)
    page.click("[data-fork='2']")
    expect(page.locator("#fork [data-result]")).to_have_value(f"quux {MARKUP}")
    assert_fits(page)


def step_seq(rig, session, step):
    stored = lines(rig.cli("events", session).stdout)
    return next(event["seq"] for event in stored if event["type"] == "step_start" and event["step"] == step)


@pytest.mark.weights
def test_a_real_model_goes_on_from_a_candidate_or_from_typed_text(rig, tab):
    lend_hub(rig)
    rig.write(rig.home / "glasshound.cfg", "max_new_tokens = 12\ntemperature = 0\nmax_steps = 1\nuse_tools = false\n")
    tab.goto(Served(rig, "-m", "smollm2-135m", "-a", "mini").url)
    send(tab, "Tell me about dogs.")
    expect(tab.locator(".ending")).to_be_visible(timeout=300_000)
    tokens = tab.locator(".token")
    first = tokens.all_text_contents()

    tokens.nth(2).click()
    other = tab.locator("#popover .top li:not([aria-current]) button").last
    text = other.text_content().replace("·", " ")
    forked(tab, other.click)
    second = tokens.all_text_contents()
    assert second[:3] == [*first[:2], text] and second[3:] != first[3:]
    assert tab.locator(".token.copied").all_text_contents() == first[:2]
    assert tab.locator(".token.given").all_text_contents() == [text]
    assert_same_after_reload(tab)

    tab.focus(".input a")
    for key in ("Tab", "ArrowRight"):
        tab.keyboard.press(key)
    expect(tab.locator("#popover .chosen code")).to_have_text(first[1].replace(" ", "·"))
    expect(tab.locator("#popover")).to_contain_text("The fork copied this token")
    tab.keyboard.press("Enter")
    assert_accessible_and_worded(tab)
    for _ in range(5):
        tab.keyboard.press("Tab")
    tab.keyboard.type(" and cats")
    last = forked(tab, lambda: tab.keyboard.press("Enter"))
    assert "".join(tab.locator(".token:is(.copied, .given)").all_text_contents()) == f"{first[0]} and cats"

    end = next(event for event in lines(rig.cli("events", last).stdout) if event["type"] == "model_end")
    drawn = tab.locator(".token:not(.copied, .given)").count()
    tab.click("#model-tab")
    speed = (drawn - 1) / (end["seconds"] - end["first_output_seconds"])
    expect(tab.locator(".speeds td.figure").last).to_have_text(f"{speed:,.1f}")
    assert 'class="mark given"' in rig.cli("export", last).stdout  # the legend explains a fork's marks there too


@pytest.mark.pi
def test_a_turn_of_pis_is_named_so_and_offers_only_what_works(rig, tab):
    rig.env["PI_COMMAND"] = PI
    tab.goto(Served(rig, "-m", "scripted").url)
    settled(tab)
    tab.select_option("#harness", "pi")
    send(tab, "Hello.")
    expect(tab.locator(".how")).to_be_visible(timeout=60_000)
    expect(tab.locator("#turn-1 .byline")).to_have_text("pi · scripted")
    expect(tab.locator("#turn-1 button:not(.copy-link):visible")).to_have_text(["Rewind"])
