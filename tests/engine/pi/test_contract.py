"""What every harness must do, asked of the native one and of the real pi."""

import base64
import json
from dataclasses import dataclass

import pytest

from glasshound.core.turn_commands import Decide, Steer, Stop
from glasshound.insight.explain.analysis import explain_stored
from glasshound.journal.store import Journal
from support import driving
from support.driving import of, outcomes
from support.extending import plugin
from support.media import picture
from support.pi import HARNESSES
from support.rig import is_running, lines, soon
from support.scripted import SHELL, Reply, call, say, together


@dataclass
class Harness:
    """Each names its tools in its own way."""

    rig: object
    name: str

    def drive(self, *script, **options):
        return driving.drive(self.rig, *script, harness=self.name, **options)

    def read(self, path):
        return call("read", path=path) if self.name == "pi" else call("read_file", file_path=path)

    def write(self, path, content):
        if self.name == "pi":
            return call("write", path=path, content=content)
        return call("create_file", file_path=path, content=content)

    def edit(self, path, old, new):
        if self.name == "pi":
            return call("edit", path=path, edits=[{"oldText": old, "newText": new}])
        return call("replace_in_file", file_path=path, replacements=[{"old_str": old, "new_str": new}])

    def shell(self, command):
        return call("bash" if self.name == "pi" else SHELL, command=command)


@pytest.fixture(params=HARNESSES)
def harness(request, rig):
    return Harness(rig, request.param)


def deciding(*verdicts, reason=None):
    left = list(verdicts)
    return lambda event: Decide(event.call_id, left.pop(0), reason=reason) if event.type == "approval_request" else None


def test_an_approval_shows_the_arguments_that_the_model_sent(harness):
    events = harness.drive(harness.shell("touch a"), harness.read("../outside"), react=deciding(False, False))
    assert of(events, "approval_request")[0].arguments == {"command": "touch a"}
    assert [set(one.arguments) for one in of(events, "approval_request")] == [
        set(one.arguments) for one in of(events, "tool_call")
    ]


def test_the_model_is_oriented_and_gets_a_folders_rules(harness, rig):
    rig.write("web/AGENTS.md", "Use the quince formatter.")
    rig.write("web/a.js", "a")
    harness.drive(harness.read("web/a.js"), harness.read("web/a.js"), say("Done."))
    assert "Date: " in rig.orientations()[0]
    assert ["quince" in text for text in rig.sent("tool")] == [True, False]


def test_a_turn_with_an_approval_and_a_refusal(rig, harness):
    rig.write("a.txt", "one\n")
    script = [harness.edit("a.txt", "one", "two"), harness.shell("touch barred"), say("Done.")]
    events = harness.drive(*script, react=deciding(True, False, reason="Not that."))

    kinds = [e.type for e in events if e.type not in ("delta", "snapshot", "instructions", "notice")]
    asked = ["step_start", "request", "model_end", "parsed"]
    call_asked = [*asked, "tool_call", "approval_request", "approval"]
    assert kinds == [
        "run_start",
        "orientation",
        *call_asked,
        "tool_start",
        "tool_result",
        *call_asked,
        "tool_result",
        *asked,
        "run_end",
    ]
    assert events[0].harness == harness.name and (events[-1].stop_reason, events[-1].reply) == ("no_tool_call", "Done.")
    assert "-one\n+two" in of(events, "approval_request")[0].diff == of(events, "tool_result")[0].diff
    assert outcomes(events) == ["ok", "refused"] and "Not that." in rig.sent("tool")[-1]
    assert (rig.project / "a.txt").read_text() == "two\n" and not (rig.project / "barred").exists()
    assert [result.observation for result in of(events, "tool_result")] == rig.sent("tool")
    assert "".join(delta.text for delta in of(events, "delta") if delta.channel == "reply") == "Done."
    assert all(end.usage.output_tokens == 8 for end in of(events, "model_end"))
    stored = lines(rig.cli("events", events[0].session).stdout)
    assert [event["body"] for event in stored if event["type"] == "request"] == rig.model.requests


def test_calls_of_one_step_run_in_order_and_a_wrong_one_is_answered(rig, harness):
    wrong = call("no_such_tool", x=1)
    step = together(harness.shell("sleep 0.2; echo 1 > n"), wrong, harness.shell("echo 2 >> n"), harness.read("n"))
    events = harness.drive(step, say("Done."), mode="yes")
    assert outcomes(events) == ["ok", "invalid", "ok", "ok"] and "1\n2" in rig.sent("tool")[-1]


def test_the_gate_judges_the_file_that_is_meant(rig, harness):
    rig.write(".env", "SECRET=zorblat")
    (rig.project / "out").symlink_to(rig.project.parent)
    script = [harness.read(".env"), harness.write("out/x", "x"), harness.write("~/x", "x"), harness.write("in", "x")]
    events = harness.drive(*script, say("Done."), mode="accept_edits")
    assert outcomes(events) == ["refused", "refused", "refused", "ok"] and "zorblat" not in json.dumps(
        rig.model.requests
    )


def test_keys_reach_neither_a_command_nor_the_model(rig, harness, monkeypatch):
    monkeypatch.setenv("OTHER_API_KEY", "sk-other-0123456789")
    rig.write("k.txt", "sk-scripted-secret")
    harness.drive(harness.shell('echo "[$OTHER_API_KEY]"; cat k.txt'), say("Done."), mode="yes")
    assert rig.sent("tool")[0].startswith("[]\n[masked key]")


def test_a_command_runs_as_written_unless_it_holds_the_mask(rig, harness):
    steps = harness.shell("echo sk-scripted-secret > k.txt"), harness.shell("echo '[masked key]' > k.txt")
    events = harness.drive(*steps, say("Done."), mode="yes")
    assert "sk-scripted-secret" not in repr(events)
    assert (rig.project / "k.txt").read_text() == "sk-scripted-secret\n"


def test_a_guard_for_our_shell_tool_guards_its_commands(rig, harness):
    guard = """
    def guard(name, arguments, context):
        return {"blocked": name == "agent_run_shell_command" and "rm" in arguments["command"], "reason": "No rm."}
    register_callback("pre_tool_call", guard)
    """
    plugin(rig, guard)
    events = harness.drive(harness.shell("rm -f x"), harness.shell("true"), say("Done."), mode="yes")
    assert outcomes(events) == ["refused", "ok"] and "No rm." in rig.sent("tool")[0]


def test_a_stop_ends_the_command_and_the_session_goes_on(rig, harness):
    slow = harness.shell("echo $$ > pid; echo begun; sleep 60")
    events = harness.drive(slow, mode="yes", react=lambda event: Stop() if event.type == "tool_output" else None)
    assert events[-1].stop_reason == "user_stopped" and outcomes(events) == ["stopped"]
    assert soon(lambda: not is_running(int((rig.project / "pid").read_text())))
    assert harness.drive(say("Back."), resume=events[0].session)[-1].reply == "Back."


def test_steering_is_read_at_the_next_step_even_after_an_answer(rig, harness):
    def steer(event):
        return Steer(f"Also {event.step}.") if event.type == "request" and event.step < 3 else None

    events = harness.drive(harness.shell("true"), say("First."), say("Second."), mode="yes", react=steer)
    assert rig.sent("user") == ["Do the task.", "Also 1.", "Also 2."] and events[-1].reply == "Second."
    assert [event.text for event in of(events, "steering")] == ["Also 1.", "Also 2."]
    harness.drive(say("Third."), resume=events[0].session)
    before, after = (request["messages"] for request in rig.model.requests[-2:])
    assert after[: len(before)] == before


def test_later_turns_extend_the_last_request_and_keep_the_harness(rig, harness):
    image = rig.write("p.png", picture())
    first = harness.drive(harness.write("a.txt", "a"), say("One."), mode="yes", attach=[image])
    rig.turn(say("Two."), prompt="More.", flags="-c")
    before, after = rig.model.requests[-2:]
    assert after["messages"][: len(before["messages"])] == before["messages"] and after["tools"] == before["tools"]
    assert base64.b64encode(image.read_bytes()).decode() in json.dumps(after)
    with Journal() as journal:
        assert [step.cache_break for step in explain_stored(journal, first[0].session).steps] == [None] * 3


def test_a_rewind_takes_back_its_files_and_its_memory(rig, harness):
    session = harness.drive(say("One."))[0].session
    harness.drive(harness.shell("echo x > made"), say("Two."), prompt="Make it.", resume=session, mode="yes")
    assert rig.cli("rewind", session, "--turn", "2").returncode == 0
    harness.drive(say("Three."), prompt="Again.", resume=session)
    assert not (rig.project / "made").exists() and rig.sent("user") == ["Do the task.", "Again."]


@pytest.mark.parametrize(
    ("limit", "reason", "requests"), [({"max_steps": 2}, "max_steps", 2), ({"budget_tokens": 10}, "budget", 1)]
)
def test_limits(rig, harness, limit, reason, requests):
    events = harness.drive(*(harness.shell("true") for _ in range(4)), mode="yes", temperature=0.25, **limit)
    assert events[-1].stop_reason == reason and len(rig.model.requests) == requests
    assert rig.model.requests[0]["temperature"] == 0.25


def test_a_plan_changes_nothing_until_it_is_approved(rig, harness):
    script = [harness.write("early", "x"), say("The plan."), harness.write("late", "x"), say("Done.")]
    events = harness.drive(*script, plan=True, mode="accept_edits", react=deciding(True))
    assert outcomes(events) == ["refused", "ok"] and of(events, "approval_request")[0].subject == "The plan."


def test_a_passing_fault_is_tried_again_and_a_lasting_one_ends_the_turn(rig, harness):
    busy = Reply(status=503, error={"message": "Overloaded."}, headers={"x-should-retry": "false"})
    events = harness.drive(busy, Reply(status=401, error={"message": "Wrong key."}))
    assert len(of(events, "retry")) == len(of(events, "step_start")) == 1 and events[-1].stop_reason == "error"
    assert "Wrong key." in of(events, "error")[0].worded("en")


def test_a_command_that_only_reads_runs_as_it_was_checked(rig, harness):
    rig.write("a.txt", "name: quince\n")
    rig.write(".env", "name=vaquita\n")
    events = harness.drive(harness.shell("grep -r name ."), harness.shell("touch b"), say("ok"), mode="read_only")
    assert outcomes(events) == ["ok", "refused"]
    assert "quince" in json.dumps(rig.model.requests)
    assert "vaquita" not in json.dumps(rig.model.requests)


def test_deny_rules_hold_under_yes(rig, harness):
    rig.write(rig.home / "allow_rules.txt", "deny run touch *\ndeny read private/**\n")
    rig.write("private/names.txt", "quince")
    denied = harness.shell("true && touch a"), harness.read("private/names.txt"), harness.write("private/b", "x")
    events = harness.drive(*denied, harness.shell("true"), say("ok"), mode="yes")
    assert outcomes(events) == ["refused", "refused", "refused", "ok"]
    assert "quince" not in json.dumps(rig.model.requests)
