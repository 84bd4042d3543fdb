"""The Changes tab, and what the chat and the commands say of changes."""

import pytest
from playwright.sync_api import expect

from glasshound.journal.store import Journal
from support.page import assert_accessible_and_worded, assert_same_after_reload, button, send, settled
from support.rewinding import LINES
from support.rig import lines
from support.scripted import Reply, edit, say, shell

pytestmark = pytest.mark.chromium
ODD = "it's <b>#1 & co.txt"


def turn(rig, *script, reply="ok", resume=None):
    """In another process, since no event loop can start beside Playwright's."""
    return rig.events(*script, say(reply), flags="--yes" + (f" -r {resume}" if resume else ""))[0]["session"]


def visit(page, served, session, place=""):
    page.goto(f"{served.origin}/s/{session}{place}")
    settled(page)


def file_row(page, name):
    return page.locator(".file", has=page.locator("summary", has_text=name))


def on_a_phone_in_chinese(page):
    page.context.add_cookies([{"name": "glasshound_lang", "value": "zh-TW", "domain": "127.0.0.1", "path": "/"}])
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    settled(page)


def test_a_change_is_found_from_the_chat_read_reverted_and_brought_back(rig, served, page):
    file = rig.write(ODD, LINES)
    session = turn(
        rig, edit(ODD, "line 3\n", "line three\n"), shell("seq 1200 > long.txt; printf '\\0' > b.bin; touch c")
    )
    visit(page, served, session)
    page.locator(".changed-files a", has_text=ODD).click()
    row = file_row(page, ODD)
    expect(row.locator("summary")).to_be_focused()
    expect(row.locator("mark")).to_have_text(["3", "three"])
    expect(row.locator(".added")).to_have_attribute("data-new", "4")
    expect(row.locator(".causes a")).to_have_attribute("href", "#step-1")
    expect(file_row(page, "long.txt").locator(".added")).to_have_count(0)
    button(page, "Expand all").click()
    expect(file_row(page, "b.bin")).to_contain_text("It is a binary file")
    file_row(page, "long.txt").locator("summary").click(click_count=2)
    button(page, "Show more lines (201 left)").press("Enter")
    expect(file_row(page, "long.txt").locator(".added")).to_have_count(1200)
    button(page, "Expand all").click()

    rig.write(ODD, mine := file.read_text().replace("three", "my three"))
    page.select_option("#changes-of", "changes")
    expect(row).to_contain_text("Edited since")
    row.locator("summary").press("Enter")
    button(page, f"Revert {ODD}").click()
    expect(page.get_by_label("No, change nothing")).to_be_checked()
    assert_accessible_and_worded(page)
    page.get_by_label("save a copy and overwrite").check()
    page.click("dialog[open] .primary")
    expect(row.locator("summary")).to_contain_text("Reverted")
    assert file.read_text() == LINES
    row.get_by_role("button", name="Undo the revert").click()
    page.click("dialog[open] .primary")
    expect(row.locator(".added")).to_have_text("+line three")
    assert file.read_text() == mine
    assert_same_after_reload(page)

    on_a_phone_in_chinese(page)
    row.locator("summary").click()
    expect(row.locator(".added")).to_be_visible()
    assert page.eval_on_selector("#changes-pane .scroller", "pane => pane.scrollWidth <= pane.clientWidth")
    assert_accessible_and_worded(page)


def test_the_tab_follows_a_turn_and_a_rewinds_result_comes_into_view(rig, served, page):
    session = turn(rig, shell("echo a > a.txt"))
    visit(page, served, session, "#changes")
    expect(page.locator(".file .added")).to_have_text(["+a"])
    turn(rig, shell("echo b >> a.txt"), reply="Long.\n\n" * 80, resume=session)
    expect(page.locator(".file .added")).to_have_text(["+a", "+b"])
    page.locator("#chat-pane [data-rewind='2']").click()
    page.click("#rewind .primary")
    page.click("dialog[open] .primary")
    expect(page.locator("#chat-pane .is-rewind")).to_be_in_viewport()
    expect(page.locator(".file .added")).to_have_text(["+a"])
    page.set_viewport_size({"width": 390, "height": 800})
    send(page, "/redo")
    page.click("dialog[open] .primary")
    expect(page.locator("#said .is-rewind")).to_be_in_viewport()


def test_a_why_that_fails_late_shows_what_was_paid_for_in_a_table_with_room(rig, served, page):
    visit(page, served, turn(rig))
    rig.model.script[:] = [*[say("ok")] * 12, *[Reply(status=402, error={"message": "No credit."})] * 5]
    page.click("[data-command='/why 1']")
    page.locator("dialog[open] input").last.check()
    page.click("dialog[open] .primary")
    said = page.locator("#said")
    expect(said.get_by_role("alert")).to_contain_text("No credit.")
    expect(said).to_contain_text("Requests answered:")
    expect(said.locator("tr").last).to_contain_text("5 of 5")
    assert said.bounding_box()["width"] > 800
    assert_accessible_and_worded(page)
    page.click("#changes-tab")
    assert said.bounding_box()["width"] < page.locator("#chat-pane").bounding_box()["width"]
    page.set_viewport_size({"width": 390, "height": 800})
    assert said.evaluate("said => said.scrollWidth <= said.clientWidth")
    said.press("Escape")
    expect(said).to_be_hidden()


def test_the_chat_and_the_tab_count_a_file_that_was_changed_back_alike(rig, served, page):
    rig.write("a.txt", "one\n")
    visit(page, served, turn(rig, edit("a.txt", "one", "two"), shell("touch scratch"), shell("rm scratch")))
    expect(page.locator(".row > a").first).to_have_text("replace_in_file a.txt")
    page.get_by_role("link", name="Files changed: 2").click()
    expect(page.locator(".changes h2")).to_contain_text("Files changed: 2 (1 changed back)")
    page.press("#changes-tab", "Tab")
    expect(page.locator("#changes-pane .scroller")).to_be_focused()


def test_a_fork_is_told_from_its_original_and_outlives_it(rig, served, page):
    session = turn(rig, shell("echo a > a.txt"))
    fork = lines(rig.cli("fork", session, "--step", "2", "--prompt", "Another way.", "--json").stdout)[0]["session"]
    visit(page, served, fork)
    expect(page.locator(".changed-files")).to_contain_text("a.txt")
    page.locator(".forked a", has_text="Compare").first.click()
    expect(page.locator(".sides h2")).to_have_text(["Do the task.", "Fork at step 2"])
    expect(page.locator(".sides a").last).to_contain_text("Another way.")
    assert_accessible_and_worded(page)
    with Journal() as journal:
        journal.delete(session)
    visit(page, served, fork, "#changes")
    expect(page.locator(".forked").first).to_contain_text("The original has been deleted")
    expect(page.locator(".forked a")).to_have_count(0)
    expect(page.locator(".file .added")).to_have_text(["+a"])


def test_steps_do_not_pile_up_fetches_and_a_revert_leaves_retry_on_offer(rig, served, page):
    session = turn(rig, shell("echo a > a.txt"))
    visit(page, served, session, "#changes")
    expect(page.locator(".file")).to_have_count(1)
    held = []
    page.route("**/changes", lambda route: held.append(route))
    rig.model.script[:] = [shell("touch b"), shell("touch c")]
    rig.cli("-p", "Go on.", "-r", session, "--yes", "--max-steps", "2")
    expect(button(page, "Go on")).to_be_visible()
    assert len(held) == 1
    page.unroute("**/changes")  # which lets the held one go on
    expect(page.locator(".file")).to_have_count(3)
    button(page, "Revert a.txt").click()
    page.click("dialog[open] .primary")
    expect(file_row(page, "a.txt").locator("summary")).to_contain_text("Reverted")
    expect(button(page, "Go on")).to_be_visible()
