import pytest
from playwright.sync_api import expect

from glasshound.journal.store import Journal
from support.page import button, expect_refusals, send, settled
from support.rig import soon
from support.scripted import Reply, call

pytestmark = pytest.mark.chromium


def test_choices_reach_the_request_and_last_through_the_session(rig, page):
    page.fill("#temperature", "0.3")
    page.fill("#max_steps", "1")
    page.select_option("#mode", "ask_all")
    rig.model.script[:] = [call("calculator", expression="1+1")]
    send(page, "Add.")
    button(page, "Allow").click()
    expect(page.locator(".end code")).to_have_text("max_steps")
    assert rig.model.requests[0]["temperature"] == 0.3
    expect(page.locator("#temperature")).to_have_value("0.3")

    button(page, "Reset the settings").click()
    expect(page.locator("#mode")).to_have_value("ask")
    send(page, "Again.")
    expect(page.locator(".answer")).to_be_visible()
    assert "temperature" not in rig.model.requests[1]


def test_tools_can_be_switched_off(page):
    page.uncheck("#use_tools")
    expect(page.locator("[data-example=arithmetic]")).to_be_hidden()
    send(page, "Hello.")
    expect(page.locator(".answer")).to_be_visible()
    page.click("#model-tab")
    expect(page.locator(".tools")).to_contain_text("The model was offered none.")


def test_a_value_out_of_range_is_named_before_anything_is_sent(rig, page, complaints):
    page.fill("#top_p", "7")
    page.press("#top_p", "Tab")
    expect(page.locator("#problem")).to_contain_text("top_p")
    page.fill("#top_p", "0.5")
    page.press("#top_p", "Tab")
    expect(page.locator("#problem")).to_be_empty()
    expect_refusals(complaints, "status of 400")


def test_the_theme_follows_the_system_until_one_is_picked(page):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.select_option("#theme", "light")
    page.reload()
    settled(page)
    assert background() == light


def test_a_choice_does_not_reach_the_next_new_session(page):
    page.select_option("#mode", "yes")
    send(page, "Hello.")
    expect(page.locator(".how")).to_be_visible()
    expect(page.locator("#mode")).to_have_value("yes")
    page.click(".new")
    expect(page.locator(".welcome")).to_be_visible()
    settled(page)
    assert page.input_value("#mode") == "ask"


def test_loading_a_checkpoint_opens_a_new_session_without_the_later_turns(rig, page):
    send(page, "Hello.")
    expect(page.locator(".how")).to_be_visible()
    send(page, "/save a")
    expect(page.get_by_text("Checkpoint saved")).to_be_visible()
    send(page, "Later.")
    expect(page.locator(".how")).to_have_count(2)
    send(page, "/load a")
    expect(page.get_by_text("goes on from the checkpoint a").first).to_be_visible()
    send(page, "Instead.")
    expect(page.locator(".how")).to_have_count(2)
    assert rig.sent("user") == ["Hello.", "Instead."]


def test_the_page_keeps_up_with_commands_and_other_processes(rig, page):
    send(page, "Hello.")
    expect(page.locator(".how")).to_be_visible()
    send(page, "/rename My work")
    expect(page.locator("h1")).to_have_text("My work")
    send(page, "/clone mini mine")
    expect(page.locator("#agent option", has_text="mine")).to_be_attached()
    send(page, "/model")
    expect(page.locator("#dialog")).to_be_visible()
    page.reload()
    session = page.url.rpartition("/")[2]
    with Journal() as journal:
        assert soon(lambda: not journal.is_owned(session))
    rig.turn(Reply([{"content": "Done."}], wait=1), flags=f"-r {session} -a reviewer")
    expect(page.locator("#agent")).to_have_value("reviewer")
