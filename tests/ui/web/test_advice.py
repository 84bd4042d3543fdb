"""What the web UI advises can be done in the web UI."""

from pathlib import Path

import httpx2
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from glasshound.core import events
from glasshound.engine.options import SessionOptions
from glasshound.journal.store import Journal
from glasshound.ui.web.sidebar import sidebar_state
from support.page import expect_refusals, send, settled
from support.recorded import record, run_start


@pytest.mark.slow
def test_errors_and_stored_events_are_worded_for_the_web_ui(rig, served):
    full = events.Error("models.ollama_full", {"window": 4096, "name": "qwen"})
    session = record(rig.project, [run_start(rig.project), full, events.RunEnd("error", "")])
    assert "--set context_window" in full.worded("en")
    headers = {"Authorization": f"Bearer {served.token}"}
    with httpx2.Client(base_url=served.origin, headers=headers, trust_env=False, timeout=30) as client:
        assert ">/set context_window N</code>" in client.get(f"/s/{session}").text
        assert "Shift-Enter" in client.post("/turns", json={"text": "/help"}).text
        paths = ("/turns", f"/s/{session}/delete")
        with Journal() as journal, journal.acquire(session):
            refusals = [client.post(path, json={"text": "Hi.", "session": session}) for path in paths]
    for refusal in refusals:
        assert refusal.status_code == 409
        assert "leave it there" in refusal.text
        assert "glasshound web" not in refusal.text


def test_the_sidebar_is_filled_in_when_the_sessions_agent_is_gone(rig):
    session = record(rig.project, [replace(run_start(rig.project), agent="gone"), events.RunEnd("no_tool_call", "")])
    with Journal() as journal:
        state = sidebar_state(SessionOptions(resume=session), "", journal.find(session), "en")
    assert "no agent called 'gone'" in state.problem
    assert (state.values["model"], state.values["mode"]) == ("scripted", "ask")


@pytest.mark.chromium
def test_a_chosen_folder_that_is_moved_is_mended_with_cd(rig, page, complaints):
    first, extra = (rig.write(rig.project.with_name(name) / "a.txt", "").parent for name in ("first", "extra"))
    send(page, f"/add-dir {extra}")
    expect(page.locator("#said")).to_contain_text(str(extra))
    send(page, f"/cd {first}")
    expect(page.locator("#folder")).to_have_text(str(first))
    send(page, "Hello.")
    expect(page.locator(".how")).to_be_visible()
    moved = first.rename(first.with_name("moved"))
    extra.rename(extra.with_name("other"))
    page.reload()
    settled(page)
    expect(page.locator("#problem")).to_contain_text("choose its new place with /cd DIR")
    expect(page.locator("#problem code")).to_have_text("/cd DIR")
    with page.expect_response("**/turns") as refused:
        send(page, "Go on.")
    assert refused.value.status == 400
    expect(page.locator("#box")).not_to_have_attribute("aria-busy", "true")

    send(page, f"/cd {moved}")
    expect(page.locator("#folder")).to_have_text(str(moved))
    page.locator("#step-1").get_by_role("button", name="Fork").click()
    page.locator("#fork .primary").click()
    expect(page.locator("#chat-pane")).to_contain_text(f"today's files in {moved}")
    with Journal() as journal:
        assert Path(journal.sessions()[0].folder) == moved
    expect_refusals(complaints, "status of 400")
