"""The list of sessions: finding one, seeing what it does, renaming it and deleting it."""

import os
import re
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.secrets import Secrets
from glasshound.engine.options import TASK_PREFIX
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.ui.web.session_list import PAGE_SIZE, activity_of, delete_session, rename_session, session_list
from support.page import Served, assert_accessible_and_worded, button, expect_refusals, send, settled
from support.recorded import record, run_start
from support.rig import soon
from support.scripted import say, shell

TITLE = "Fix the failing test"


@pytest.fixture
def journal(rig):
    with Journal() as journal:
        yield journal


def finished(folder, reply="Done.", prompt=TITLE, reason="no_tool_call", **more):
    return record(Path(folder), [run_start(folder, prompt), events.RunEnd(reason, reply, **more)])


def listed(journal, **query):
    return re.findall(r'href="/s/(\w+)"', session_list(journal, "en", query))


def words(journal, **query):
    return " ".join(re.sub("<.*?>", " ", session_list(journal, "en", query), flags=re.S).split())


def test_every_word_must_be_somewhere_in_the_session(journal):
    parser, lexer = finished("/a", "The Parser dropped a comma."), finished("/a", "A comma broke the lexer.")
    journal.rename(lexer, "ÉTÉ")
    assert listed(journal, search="comma  FAILING") == [lexer, parser]
    assert listed(journal, search="comma parser") == [parser]
    assert listed(journal, search='"comma broke"') == [lexer]
    assert listed(journal, search="été lexer") == [lexer]
    assert listed(journal, search=parser[:6]) == [parser]
    assert listed(journal, search="parser lexer") == []
    assert listed(journal, search='100%_ "') == []
    assert listed(journal, search=" ".join(map(str, range(2000)))) == []


def test_a_result_quotes_its_match(journal):
    finished("/a", "Some words. " * 30 + "The Zorblat was wrong.")
    assert "Zorblat" not in words(journal)
    assert "The Zorblat was wrong." in words(journal, search="fix zorblat")


def test_sessions_of_one_title_differ_in_how_they_ended(journal):
    finished("/a", "It was **a typo**.", changed=("a.py", "b.py"))
    finished("/a", "", reason="error")
    record(Path("/a"), [run_start(Path("/a"), TITLE)])
    said = words(journal)
    assert "It was a typo. 1 turn · 2 files · scripted" in said
    assert said.count("Failed") == 1
    assert said.count("Stopped") == 1


def test_projects_are_grouped_and_filtered(journal):
    first, other, second = finished("/shop/app"), finished("/play/app"), finished("/shop/app")
    tasks = [finished(f"/tmp/{TASK_PREFIX}{number}/copy") for number in (1, 2)]
    assert listed(journal) == [*tasks[::-1], second, first, other]
    assert listed(journal, project="/play/app") == [other]
    assert listed(journal, project="imported") == tasks[::-1]
    assert "Batches and imports (2) app · /shop (2) app · /play (1)" in words(journal)


def test_an_imported_session_names_no_model(rig, journal):
    file = rig.write("one.jsonl", rig.cli("export", finished(rig.project), "--format", "jsonl").stdout)
    assert rig.cli("import", str(file)).returncode == 0
    assert len(listed(journal, project="imported")) == 1
    assert "None" not in words(journal)


def test_a_checkpoint_is_found_by_name_or_by_kind(journal):
    session = finished("/a", "Halfway.")
    journal.save_checkpoint(session, "before refactor")
    checkpoint = journal.find("before refactor").session
    assert listed(journal, search="refactor") == [checkpoint]
    assert "before refactor Halfway. Checkpoint" in words(journal, project="checkpoints")
    with pytest.raises(GlasshoundError, match="needs a name"):
        rename_session(checkpoint, " ")


def test_what_a_held_session_does_is_read_from_its_events(journal):
    session = journal.create(Path("/a"))
    happenings = [
        (run_start(Path("/a")), "running"),
        (events.StepStart(), "running"),
        (events.ApprovalRequest("c", "shell", "command", "make"), "approval"),
        (events.Approval("c", True, "user"), "running"),
        (events.Question("c", ()), "question"),
        (events.RunEnd("user_stopped", ""), "open"),
    ]
    with closing(Recorder(journal, session, Secrets())) as recorder:
        for event, activity in happenings:
            recorder.publish(event)
            assert activity_of(journal, session) == activity
            with pytest.raises(GlasshoundError, match="another process" if activity == "open" else "press Stop"):
                delete_session(session)
    assert activity_of(journal, session) is None


@pytest.mark.chromium
def test_sessions_are_paged_searched_renamed_and_deleted(rig, page, complaints):
    oldest = finished(rig.project, "A Zorblat.")
    for number in range(PAGE_SIZE + 1):
        finished("/elsewhere", f"Reply {number}.")
    page.click("#history-tab")
    rows = page.locator("#sessions a")
    expect(rows).to_have_count(PAGE_SIZE)
    button(page, "Older").click()
    expect(rows).to_have_count(2)
    expect(rows.first).to_be_focused()
    page.select_option("#project", str(rig.project))
    expect(rows).to_have_count(1)
    page.select_option("#project", "")
    expect(rows).to_have_count(PAGE_SIZE)
    page.fill("#search", "zorBLAT fix")
    expect(rows).to_have_count(1)
    rows.click()
    expect(page).to_have_url(re.compile(oldest))
    expect(page.locator("#search")).to_have_value("zorBLAT fix")

    button(page, "Rename or delete").press("Enter")
    with Journal() as journal:
        journal.rename(journal.sessions()[0].session, "Taken")
    page.fill("#session-name", "taken")
    page.keyboard.press("Enter")
    expect(page.locator("#manage .note")).to_contain_text("already called")
    assert_accessible_and_worded(page)
    page.fill("#session-name", "<b>Mine</b>")
    page.keyboard.press("Enter")
    expect(rows).to_contain_text("<b>Mine</b>")
    expect(page.locator("h1")).to_have_text("<b>Mine</b>")
    expect(button(page, "Rename or delete")).to_be_focused()

    button(page, "Rename or delete").click()
    button(page, "Delete…").click()
    button(page, "Delete permanently").dispatch_event("click", {"detail": 2})
    page.keyboard.press("Enter")  # on Cancel
    expect(page.locator("#manage")).to_be_hidden()
    button(page, "Rename or delete").click()
    button(page, "Delete…").click()
    button(page, "Delete permanently").click()
    expect(page.locator("#deleted")).to_be_visible()
    expect(page.locator("#sessions .none")).to_have_text("No session has that.")
    expect(page.locator("#box")).to_be_hidden()
    expect_refusals(complaints, "status of 400")


@pytest.mark.chromium
def test_a_session_that_waits_is_shown_first_and_one_deleted_elsewhere_says_so(rig, served, page, complaints):
    rig.model.script[:] = [shell("touch made"), say("Made.")]
    send(page, "Make it.")
    expect(button(page, "Allow")).to_be_visible()
    other = finished(rig.project)
    page.goto(f"{served.origin}/s/{other}")
    settled(page)
    expect(page.locator("#history-tab")).to_contain_text("wait for you: 1")
    page.click("#history-tab")
    expect(page.locator("#sessions a").first).to_contain_text(re.compile("Make it.*Needs approval", re.S))
    assert_accessible_and_worded(page)
    button(page, "Rename or delete").first.click()
    button(page, "Delete…").click()
    button(page, "Delete permanently").click()
    expect(page.locator("#manage .note")).to_contain_text("press Stop")
    page.keyboard.press("Escape")

    page.fill("#text", "A draft.")
    delete_session(other)
    expect(page.locator("#deleted")).to_be_visible()
    expect(page.locator("#text")).to_be_visible()
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # it connects again
    expect(page.locator("#sessions a")).to_have_count(1)
    expect(page.locator("body")).to_have_attribute("data-state", "deleted")
    expect_refusals(complaints, "status of 409")


@pytest.mark.chromium
def test_deleting_a_session_ends_its_background_job(rig, tab):
    tab.goto(Served(rig, "-m", "scripted", "--yes").url)
    rig.model.script[:] = [shell("echo $$ > pid; exec sleep 300", background=True), say("Serving.")]
    send(tab, "Serve.")
    expect(tab.locator(".answer")).to_have_text("Serving.")
    assert soon(lambda: (rig.project / "pid").exists() and (rig.project / "pid").read_text())
    job = int((rig.project / "pid").read_text())
    tab.click("#history-tab")
    for name in ("Rename or delete", "Delete…", "Delete permanently"):
        button(tab, name).click()
    expect(tab.locator("#manage")).to_be_hidden()
    with pytest.raises(ProcessLookupError):
        os.kill(job, 0)
