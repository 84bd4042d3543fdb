"""The web UI shows what a running turn really does, and the folder in which the next one would work."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from glasshound.journal.store import Journal
from support.page import assert_accessible_and_worded, button, expect_refusals, send, settled
from support.rig import soon
from support.scripted import Reply, call, say, shell
from support.terminal import Terminal

pytestmark = pytest.mark.chromium
HELD = shell("echo begun; until [ -e go ]; do sleep 0.05; done")


def open_latest(page, served):
    with Journal() as journal:
        assert soon(journal.sessions)
        page.goto(f"{served.origin}/s/{journal.sessions()[0].session}")
    settled(page)


def begin_unasked(rig, page):
    page.select_option("#mode", "yes")
    rig.model.script[:] = [HELD, shell("touch a")]
    send(page, "Go.")
    expect(page.locator(".live")).to_have_text("begun")
    settled(page)


def assert_next_command_asks(rig, page):
    expect(page.locator("#in-force")).to_have_text("ask · scripted · coder")
    rig.write("go", "")
    expect(page.locator(".turn .subject")).to_have_text("touch a")


def test_a_stricter_mode_counts_in_the_running_turn(rig, page):
    begin_unasked(rig, page)
    page.select_option("#mode", "ask")
    assert_next_command_asks(rig, page)
    expect(page.locator("#chat-pane")).to_contain_text("The mode is now ask")


def test_resetting_the_settings_counts_in_the_running_turn(rig, page):
    begin_unasked(rig, page)
    button(page, "Reset the settings").click()
    assert_next_command_asks(rig, page)


def test_a_second_tab_shows_the_turns_mode_and_changes_it_for_both(rig, page):
    begin_unasked(rig, page)
    second = page.context.new_page()
    second.goto(page.url)
    settled(second)
    assert second.input_value("#mode") == "yes"
    second.select_option("#mode", "ask")
    assert_next_command_asks(rig, page)
    button(page, "Allow").click()
    expect(page.locator("#of-turn")).to_be_hidden()
    assert page.input_value("#mode") == "ask"


def test_the_page_and_the_terminal_agree_on_a_terminals_turn(rig, served, page):
    rig.model.script[:] = [HELD, shell("touch a")]
    terminal = Terminal(rig, "-m", "scripted", "--yes")
    terminal.see("›")
    terminal.type("Go.\r")
    open_latest(page, served)
    assert page.input_value("#mode") == "yes"
    terminal.type("/mode read_only\r")
    expect(page.locator("#mode")).to_have_value("read_only")
    page.select_option("#mode", "ask")
    terminal.see("scripted · ask")
    assert_next_command_asks(rig, page)


@pytest.mark.bubblewrap
def test_what_cannot_change_in_mid_turn_is_shown_and_locked(rig, served, page):
    rig.write(rig.home / "glasshound.cfg", "sandbox = true\n")
    process = rig.begin(Reply(wait=60), flags="-a reviewer --set temperature=0.3")
    assert soon(lambda: rig.model.requests)
    rig.write(rig.home / "glasshound.cfg", "")
    open_latest(page, served)
    expect(page.locator("#in-force")).to_have_text("ask · sandbox · scripted · reviewer")
    expect(page.locator("#sandbox")).to_be_checked()
    expect(page.locator("#temperature")).to_have_value("0.3")
    expect(page.locator("#choices [name]:enabled")).to_have_id("mode")
    assert_accessible_and_worded(page)

    process.kill()
    expect(page.locator("#sandbox")).to_be_enabled()
    expect(page.locator("#sandbox")).not_to_be_checked()


def test_a_sub_agents_page_shows_and_changes_the_mode_of_its_parent(rig, page):
    page.select_option("#mode", "yes")
    rig.model.script[:] = [call("invoke_agent", agent_name="coder", prompt="Help."), HELD]
    send(page, "Go.")
    page.click("#loop-pane .scroller a.more[href^='/s/']:not([download], [href*='#'])")
    expect(page.locator(".parent")).to_be_visible()
    expect(page.locator("#mode")).to_have_value("yes")
    page.select_option("#mode", "ask_all")
    expect(page.locator("#in-force")).to_contain_text("ask_all")


def test_a_setting_that_waits_for_the_next_turn_says_so(rig, page):
    begin_unasked(rig, page)
    send(page, "/set sandbox true")
    expect(page.locator("#said")).to_contain_text("from the next turn")
    expect(page.locator("#sandbox")).not_to_be_checked()


@pytest.fixture
def elsewhere(rig, served):
    """A session of another folder, model and agent than the server's."""
    models = json.loads((rig.home / "extra_models.json").read_text())
    rig.write(rig.home / "extra_models.json", json.dumps(models | {"other": models["scripted"]}))
    own, rig.project = rig.project, rig.project.with_name("elsewhere")
    rig.project.mkdir()
    rig.turn(say("Done."), flags="-m other -a mini")
    folder, rig.project = rig.project, own
    return folder


def test_clear_keeps_the_folder_model_and_agent(served, page, elsewhere):
    open_latest(page, served)
    send(page, "/clear")
    expect(page.locator(".welcome")).to_be_visible()
    expect(page.locator("#folder")).to_have_text(str(elsewhere))
    send(page, "Hello.")
    expect(page.locator(".answer")).to_be_visible()
    with Journal() as journal:
        new, _ = journal.sessions()
    assert (new.folder, new.model, new.agent) == (str(elsewhere), "other", "mini")


def test_a_session_whose_folder_is_gone_waits_for_another(rig, served, page, elsewhere, complaints):
    shutil.rmtree(elsewhere)
    open_latest(page, served)
    expect(page.locator("#problem")).to_contain_text("/cd DIR")
    with page.expect_response("**/turns") as refused:
        send(page, "Go on.")
    assert refused.value.status == 400
    expect(page.locator("#box")).not_to_have_attribute("aria-busy", "true")

    send(page, f"/cd {rig.project}")
    expect(page.locator("#folder")).to_have_text(str(rig.project))
    send(page, "Go on.")
    expect(page.locator("#chat-pane")).to_contain_text(f"This turn works in {rig.project}.")
    expect_refusals(complaints, "status of 400")
