"""A first run, Retry, waits, and what must outlast a reload or a kill."""

import json
import os
import re
import signal

import pytest
from playwright.sync_api import expect

from support.page import (
    Served,
    assert_accessible_and_worded,
    assert_same_after_reload,
    button,
    expect_refusals,
    send,
    settled,
)
from support.scripted import Reply, call, say, shell

pytestmark = pytest.mark.chromium
KEY = "sk-quince-0123456789abcdef"
DENIED = Reply(status=401, error={"message": "Wrong key."})


def attach(page, name, text):
    page.set_input_files("#files", {"name": name, "mimeType": "text/plain", "buffer": text.encode()})
    expect(page.locator("#attached [data-id]", has_text=name)).to_be_visible()


def answer_dialog(page, title, choice=None, text=None):
    expect(page.locator("#dialog-title")).to_contain_text(title)
    page.get_by_role("radio", name=choice).check() if choice else page.fill("#dialog [name=answer]", text)
    page.keyboard.press("Enter")


def test_a_first_prompt_leads_through_set_up_and_the_key_is_kept_nowhere_else(rig, tab):
    (rig.home / "extra_models.json").unlink()
    answer, refusals = rig.model.answer, [DENIED]
    rig.model.answer = lambda *request: refusals.pop() if refusals else answer(*request)
    tab.goto(Served(rig).url)
    button(tab, "Set up a model").click()
    expect(tab.locator("#dialog-title")).to_have_text("Choose a model to work with")
    assert_accessible_and_worded(tab)
    tab.keyboard.press("Escape")
    send(tab, "Keep me.")
    answer_dialog(tab, "Choose a model", "An OpenAI-compatible URL")
    answer_dialog(tab, "URL", text=rig.model.url)
    answer_dialog(tab, "Which model?", "scripted")
    expect(tab.locator("#dialog [name=answer]")).to_have_attribute("type", "password")
    answer_dialog(tab, "Paste the key", text=KEY)
    expect(tab.locator("#said")).to_contain_text("Your prompt is still in the box")
    expect(tab.locator("#no-model")).to_be_hidden()
    expect(tab.locator("#models option").first).to_have_attribute("value", "scripted")
    button(tab, "Send").click()
    expect(tab.locator(".answer")).to_have_text("All done.")
    assert rig.sent("user") == ["Keep me."]

    tab.fill("#text", f"/login {KEY}")
    tab.reload()
    expect(tab.locator("#text")).to_have_value("/login")
    assert KEY not in tab.evaluate("JSON.stringify([localStorage, sessionStorage])") + tab.content()
    holders = [file.name for file in rig.home.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]
    assert holders == ["keys.json"]


def test_retry_sends_the_prompt_and_its_files_once_and_keeps_finished_steps(rig, page, complaints):
    rig.write("a.txt", "zorblat\n")
    rig.model.script[:] = [DENIED, call("read_file", file_path="a.txt"), DENIED, DENIED]
    attach(page, "notes.txt", "quince")
    page.fill("#text", "Read it.")
    page.reload()
    expect(page.locator("#attached li")).to_have_text("notes.txt")
    button(page, "Send").click()
    button(page, "Enter a key").click()
    expect(page.locator("#dialog-title")).to_contain_text("A key for which")
    page.keyboard.press("Escape")
    attach(page, "draft.txt", "for later")
    button(page, "Retry").click()
    expect(button(page, "Start over")).to_be_visible()
    assert_accessible_and_worded(page)
    assert_same_after_reload(page)
    for turn in (2, 3):
        page.locator(f"#turn-{turn}-chat").get_by_role("button", name="Retry").click()
    expect(page.locator(".answer")).to_have_text("All done.")
    first, *later = rig.sent("user")
    assert first.startswith("Read it.")
    assert first.count("quince") == 1
    assert later == ["Go on from where you stopped."]
    assert "zorblat" in rig.sent("tool")[0]
    expect(page.locator("#attached li")).to_have_text("draft.txt")
    expect(button(page, "Retry")).to_have_count(0)
    expect(page.locator(".answer")).to_be_in_viewport()

    send(page, "/model scriptd")
    expect(page.locator("#problem")).to_contain_text("Did you mean")
    button(page, "Change the model").click()
    expect(page.locator("#dialog-title")).to_have_text("Which model?")
    expect_refusals(complaints, "status of 400")


def test_a_wait_is_timed_and_steering_outlasts_a_kill(rig, tab, complaints):
    served = Served(rig, "-m", "scripted", "--yes")
    rig.model.script[:] = [shell("until [ -e go ]; do sleep 0.05; done")]
    tab.goto(served.url)
    send(tab, "Wait.")
    expect(tab.locator("#activity-now")).to_have_text(re.compile(r"Running .*until .* 0:(?!00)\d\d"))
    send(tab, "Use sk-scripted-secret.")
    expect(tab.locator("#unread")).to_contain_text("Use ")
    assert "sk-scripted" not in tab.content() + (rig.home / "prompt_history").read_text()
    path = tab.url.removeprefix(served.origin)
    tab.wait_for_timeout(300)  # the turn looks for commands ten times a second
    os.killpg(served.process.pid, signal.SIGKILL)
    rig.write("go", "")

    served = Served(rig, "-m", "scripted")
    tab.goto(f"{served.origin}{path}?token={served.token}")
    expect(tab.locator("#unread")).to_contain_text("Kept.", use_inner_text=True)
    button(tab, "Retry").click()
    expect(tab.locator(".answer")).to_have_text("All done.")
    assert [text[:4] for text in rig.sent("user")] == ["Wait", "Use ", "Go o"]
    expect(tab.locator("#unread")).to_be_hidden()
    expect_refusals(complaints, "net::ERR_")


def test_what_is_typed_in_an_approval_or_a_question_is_kept_and_shown(rig, page):
    rig.write("a.txt", "a\n")
    question = {"question": "Which?", "options": [{"label": "Red"}, {"label": "Blue"}]}
    failing = shell("seq 500; echo 3 failed; exit 1")
    rig.model.script[:] = [call("delete_file", file_path="a.txt"), call("ask_user_question", questions=[question])]
    rig.model.script += [failing, shell("touch b")]
    send(page, "Tidy up.")
    expect(page.locator(".turn .why")).to_have_text("Delete this file?")
    expect(page.locator(".turn .approval").get_by_role("timer")).to_have_text(re.compile(r"[45]:\d\d"))
    page.fill("[name=reason]", "I need it.")
    assert_accessible_and_worded(page)
    page.reload()
    expect(page.locator("[name=reason]")).to_have_value("I need it.")
    page.press("[name=reason]", "Enter")

    page.get_by_label("Another answer").fill("Green")
    page.get_by_role("radio", name="Red").check()
    expect(page.get_by_label("Another answer")).to_have_value("")
    page.get_by_label("Another answer").fill("Teal")
    page.click("button[value=answer]")
    button(page, "Allow").click()
    expect(page.locator(".failure")).to_have_text(re.compile(r"…\s+491.*3 failed", re.DOTALL))
    (given,) = json.loads(rig.sent("tool")[1])["answers"]
    assert (given["selected_options"], given["other_text"]) == ([], "Teal")
    expect(page.locator(".decision")).to_have_text([re.compile(r"rejected it.\s+I need it."), "Which?Teal"])

    page.fill("[name=reason]", "Not b, but")
    button(page, "Stop").click()
    expect(page.locator("#text")).to_have_value("Not b, but")
    assert_accessible_and_worded(page)
    assert_same_after_reload(page)


def test_the_prompt_box_has_the_terminals_history_paths_and_commands(rig, page):
    rig.write("src/my notes.txt", "zorblat")
    rig.write(rig.home / "prompt_history", "\n# 2026-01-01\n+From the\n+terminal\n")
    rig.model.script[:] = [say("Read.")]
    box = page.locator("#text")
    box.fill("My draft")
    for example in ("sales", "arithmetic"):
        page.click(f"[data-example={example}]")
        expect(box).to_have_value("My draft\n" + page.get_attribute(f"[data-example={example}]", "data-prompt"))
    expect(page.locator("#attached li")).to_have_count(0)

    send(page, "!echo live-$((1 + 1)); sleep 60")
    expect(page.locator("#working")).to_contain_text("live-2")
    page.click("#working button")
    expect(page.locator("#said")).to_contain_text("Stopped by the user")
    expect(page.locator("#attached li")).to_contain_text("!echo live")
    box.fill("See  now")
    box.evaluate("box => box.setSelectionRange(4, 4)")
    box.press_sequentially("@note")
    expect(page.get_by_role("option", name="src/my notes.txt")).to_be_visible()
    assert_accessible_and_worded(page)
    box.press("Tab")
    expect(box).to_have_value('See @"src/my notes.txt"  now')
    box.press("Enter")
    expect(page.locator(".answer")).to_have_text("Read.")
    assert "zorblat" in rig.sent("user")[0]
    assert "live-2" in rig.sent("user")[0]

    settled(page)
    box.fill("Half")
    box.press("Home")
    for text in ('See @"src/my notes.txt"  now', "!echo live-$((1 + 1)); sleep 60", "From the\nterminal"):
        box.press("ArrowUp")
        expect(box).to_have_value(text)
    for _ in range(3):
        box.press("ArrowDown")
    expect(box).to_have_value("Half")
