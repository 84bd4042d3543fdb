"""What the chat says of a call that was asked about, refused or failed."""

import pytest

from glasshound.core import events
from glasshound.ui.web.chat import ChatView
from glasshound.ui.web.dom import Patches

DELETES = "--- a/old.txt\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-a\n"
CHANGES = "--- a/b.txt\n+++ b/b.txt\n@@ -1,1 +1,1 @@\n-a\n+b\n"
LONG = "\n".join(f"line {number}." for number in range(100))


def drawn(*happened):
    chat = ChatView("session", "en", Patches())
    for seq, event in enumerate(happened, 1):
        event.seq = seq
        chat.draw(event)
    return chat.root.__html__()


@pytest.mark.parametrize(
    ("why", "diff", "question"),
    [
        ("edit", CHANGES, "Make this change?"),
        ("edit", DELETES * 2, "Delete these 2 files?"),
        ("edit", CHANGES + DELETES, "Change these 2 files? This deletes old.txt."),
        ("edit_outside", DELETES, "Change a file outside the project? This deletes old.txt."),
    ],
)
def test_an_approval_names_each_deletion(why, diff, question):
    assert f">{question}<" in drawn(events.ApprovalRequest("c", "apply_patch", why, "files", diff))


def test_a_request_that_waits_for_ever_has_no_deadline():
    assert "data-until" not in drawn(events.ApprovalRequest("c", "bash", "command", "ls"))
    assert 'data-until="130' in drawn(events.ApprovalRequest("c", "bash", "command", "ls", timeout=30, time=100))


def test_every_refusal_gives_its_reason():
    plan = events.ApprovalRequest("p", "plan", "plan", "The plan.")
    assert "Too long." in drawn(plan, events.Approval("p", False, "user", "Too long."))
    of_sub_agent = events.ApprovalRequest("s", "bash", "command", "rm x", agent="helper")
    html = drawn(of_sub_agent, events.Approval("s", False, "timeout"))
    assert "Nobody answered" in html
    assert "rm x" in html
    blocked = events.ToolResult("c", "bash", "refused", "A hook forbids it.")
    assert "A hook forbids it." in drawn(events.ToolCall("c", "bash", {}), blocked)


@pytest.mark.parametrize(("name", "has_start"), [("bash", False), ("replace_in_file", True)])
def test_a_long_failure_keeps_its_end(name, has_start):
    html = drawn(events.ToolCall("c", name, {}), events.ToolResult("c", name, "failed", LONG))
    assert "line 99." in html
    assert "line 50." not in html
    assert ("line 0." in html) == has_start
