"""Sessions that `glasshound watch` recorded, in the web UI."""

import json
import sys

import pytest
from playwright.sync_api import expect

from glasshound.core.errors import GlasshoundError
from glasshound.core.turn_commands import Steer
from glasshound.journal.store import Journal
from glasshound.ui.web.live import LivePage
from support.page import assert_accessible_and_worded, button, send, settled
from support.providers import Anthropic, Chat, Raw, Responses, failure
from support.rig import soon
from support.scripted import Reply, say

PROGRAM = """
import httpx2, os, sys
path, *prompts = sys.argv[1:]
for prompt in prompts:
    body = {"model": "its-own", "input": prompt, "messages": [{"role": "user", "content": prompt}]}
    body["tools"] = [{"type": "function", "function": {"name": "look"}}]
    httpx2.post(os.environ["OPENAI_BASE_URL"] + path, json=body, timeout=60)
"""


def watching(rig, path, *prompts):
    return "watch", "-m", "scripted", "--", sys.executable, str(rig.write("agent.py", PROGRAM)), path, *prompts


def drawn(rig, kind, path, answers, *prompts):
    """Watch the prompts, and return the chat and the Loop tab."""
    with kind() as mock:
        mock.faults, mock.script[:] = lambda body: iter(()), answers
        rig.write(rig.home / "extra_models.json", json.dumps({"scripted": mock.entry()}))
        assert rig.cli(*watching(rig, path, *prompts)).returncode == 0
    with Journal() as journal:
        page = LivePage(journal, journal.sessions()[0].session, "en")
        list(page.catch_up())
        return page.chat.root.__html__(), page.loop.root.__html__()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "path", "answer"),
    [
        (Responses, "/responses", {"output": [{"type": "message", "content": [{"text": "Zorblat."}]}]}),
        (Anthropic, "/messages", {"type": "message", "content": [{"type": "text", "text": "Zorblat."}]}),
    ],
)
def test_an_unstreamed_step_shows_its_output(rig, kind, path, answer):
    for html in drawn(rig, kind, path, [Raw(json.dumps(answer))], "Hello."):
        assert "Zorblat." in html


@pytest.mark.slow
def test_each_failure_is_shown_once_and_unrelated_requests_hide_nothing(rig):
    answer = Raw(json.dumps({"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}))
    answers = [failure(503, "Busy now."), answer, failure(400, "Never.")]
    for html in drawn(rig, Chat, "/chat/completions", answers, "One.", "One.", "Two."):
        assert html.count("Busy now.") == 1
        assert html.count("Never.") == 1
        assert "sent the request again" in html
        assert "starts a new conversation" in html
        assert "hidden from the model" not in html.lower()


@pytest.mark.slow
def test_the_latest_session_is_continued_with_our_own_agent_and_model(rig):
    assert rig.cli(*watching(rig, "/chat/completions", "Theirs.")).returncode == 0
    rig.turn(say("Mine."), prompt="Ours.", flags="-c")
    assert rig.sent("user") == ["Theirs.", "Ours."]


@pytest.mark.chromium
def test_a_watched_turn_can_be_stopped_but_not_steered_and_its_session_goes_on(rig, served, page):
    rig.model.script[:] = [Reply(wait=60)]
    process = rig.start(*watching(rig, "/chat/completions", "Theirs."))
    with Journal() as journal:
        assert soon(journal.sessions)
        session = journal.sessions()[0].session
        with pytest.raises(GlasshoundError, match="Nothing was sent"):
            journal.send_command(session, Steer("Turn left."))
    page.goto(f"{served.origin}/s/{session}")
    settled(page)
    expect(page.locator("#of-program")).to_be_visible()
    expect(page.locator("#model")).to_have_value("its-own")
    expect(page.locator("#send")).to_be_hidden()
    expect(page.locator("#problem")).to_be_empty()
    assert_accessible_and_worded(page)

    button(page, "Stop").click()
    process.wait(20)
    expect(page.locator("#agent")).to_be_enabled()
    expect(page.locator("#agent")).to_have_value("coder")
    send(page, "Ours.")
    expect(page.locator(".answer")).to_have_text("All done.")
