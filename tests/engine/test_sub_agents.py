import asyncio
import json
import os
import signal
import threading

import pytest

from glasshound.core.turn_commands import Decide
from glasshound.journal.store import Journal
from support.driving import drive, of, open_session, outcomes, play
from support.extending import add_model, agent, plugin
from support.rig import is_running, lines, soon
from support.scripted import Reply, call, say, shell, text_of, together


def invoke(prompt="Help.", agent_name="coder", **more):
    return call("invoke_agent", agent_name=agent_name, prompt=prompt, **more)


def stored(session):
    with Journal() as journal:
        return list(journal.events(session))


def test_it_has_a_session_of_its_own_linked_to_the_call(rig):
    events = drive(rig, invoke(), say("Helped."), say("Done."))
    (start,) = of(events, "sub_agent_start")
    child = stored(start.child)
    assert (child[0].parent, child[0].parent_call) == (events[0].session, of(events, "tool_call")[0].call_id)
    assert [text_of(message) for message in rig.model.requests[1]["messages"][1:]] == ["Help."]
    assert [info["session"] for info in lines(rig.cli("sessions", "--json").stdout)] == [events[0].session]
    rig.cli("sessions", "delete", events[0].session)
    assert rig.cli("events", start.child).returncode == 1


def test_it_can_be_continued_after_a_resume_but_a_stranger_cannot(rig):
    stranger = drive(rig, prompt="Private.")[0].session
    events = drive(rig, invoke("One."), say("Uno."))
    label = of(events, "sub_agent_start")[0].label
    assert label in rig.sent("tool")[0]
    drive(
        rig,
        invoke("Two.", session_id=label),
        say("Dos."),
        invoke("Three.", session_id=stranger),
        resume=events[0].session,
    )
    continued, fresh = (rig.model.requests[n]["messages"][1:] for n in (-4, -2))
    assert (list(map(text_of, continued)), list(map(text_of, fresh))) == (["One.", "Uno.", "Two."], ["Three."])


def test_its_cost_counts_once_at_its_own_price_also_after_a_resume(rig):
    add_model(rig, "scripted", price={"input": 1, "output": 1})
    add_model(rig, "dear", price={"input": 100, "output": 100})
    nested = call("invoke_agent_with_model", agent_name="coder", prompt="Help.", model_name="dear")
    events = drive(rig, nested, invoke("Deeper."), say("Deepest."), say("Helped."), say("Done."))
    child = stored(of(events, "sub_agent_start")[0].child)
    grandchild = stored(of(child, "sub_agent_start")[0].child)
    own, theirs = (
        sum(end.usage.input_tokens + end.usage.output_tokens for end in of(part, "model_end"))
        for part in (events, child + grandchild)
    )

    async def resumed():
        async with open_session(rig, resume=events[0].session) as session:
            return session.recorder.spend

    spend = asyncio.run(resumed())
    assert (spend.requests, spend.tokens) == (5, own + theirs)
    assert spend.cost == pytest.approx((own + 100 * theirs) / 1e6)


def test_it_draws_on_its_parents_budget(rig):
    events = drive(rig, invoke(), *[call("calculator", expression=str(n)) for n in range(9)], budget_tokens=5000)
    assert events[-1].stop_reason == "budget" and len(rig.model.requests) == 3 and outcomes(events) == ["failed"]


def test_depth_is_limited(rig):
    drive(rig, invoke(), invoke(), invoke(), say("c"), say("b"), say("a"), subagent_recursion_limit=2)
    assert "only 2 deep" in text_of(rig.model.requests[3]["messages"][-1])


def test_the_same_approval_check_asks_in_the_parents_session(rig):
    def react(event):
        return event.type == "approval_request" and Decide(event.call_id, event.subject == "touch a")

    events = drive(rig, invoke(), shell("touch a"), shell("touch b"), react=react)
    assert [file.name for file in rig.project.iterdir()] == ["a"]
    assert [request.agent for request in of(events, "approval_request")] == ["coder", "coder"]
    child = stored(of(events, "sub_agent_start")[0].child)
    assert [approval.allowed for approval in of(child, "approval")] == [True, False]


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", "--mode read_only", "--yes -a planner", "--yes --plan --max-steps 2"])
def test_it_is_no_way_round_a_refusal(rig, flags):
    rig.begin(invoke(), shell("touch a"), flags=flags).communicate(timeout=40)
    assert "Refused" in text_of(rig.model.requests[2]["messages"][-1]) and not (rig.project / "a").exists()


def test_several_run_side_by_side(rig):
    both = threading.Barrier(2, timeout=20)

    def echo(body):
        both.wait()
        return say(text_of(body["messages"][-1]).upper())

    drive(rig, together(invoke("left"), invoke("right")), echo, echo)
    assert [text.split()[0] for text in rig.sent("tool")] == ["LEFT", "RIGHT"]


def test_one_in_the_background_reports_before_the_turn_ends(rig):
    parent_answered = threading.Event()

    def by_role(body):
        if text_of(body["messages"][1]) == "Help.":
            parent_answered.wait(20)
            return say("Helped.")
        parent_answered.set()
        return say("Waiting.")

    events = drive(rig, invoke(background=True), by_role, by_role, say("All in."))
    assert "Helped." in rig.sent("user")[-1] and events[-1].reply == "All in."


def test_one_that_the_turns_end_cuts_short_is_reported_too(rig):
    events = drive(rig, invoke(background=True, session_id="job"), Reply([], wait=100), max_steps=1)
    assert events[-1].stop_reason == "max_steps" and "session_id job" in of(events, "reminder")[0].observation


@pytest.mark.slow
def test_its_calls_show_in_the_progress_and_plugins_know_who_is_running(rig):
    plugin(rig, 'register_callback("load_prompt", lambda: f"For {current_agent().name}.")')
    done = rig.turn(invoke(agent_name="reviewer"), call("read_file", file_path=".env"), say("Fine."), flags="")
    assert "reviewer: read_file .env" in done.stderr and done.stderr.count("  refused\n") == 1
    assert ["For reviewer." in text_of(body["messages"][0]) for body in rig.model.requests] == [
        False,
        True,
        True,
        False,
    ]


def test_its_failure_is_an_observation(rig):
    steps = invoke(agent_name="nobody"), invoke(), Reply(status=401, error={"message": "Revoked."}), say("ok")
    assert outcomes(drive(rig, *steps)) == ["failed", "failed"]
    assert "planner" in rig.sent("tool")[0] and "Revoked." in rig.sent("tool")[1]


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_it_stops_with_its_parent_and_both_can_go_on(rig, how):
    pid = rig.project / "pid"
    process = rig.begin(invoke(session_id="job"), shell("echo $$ > pid; sleep 60"))
    assert soon(lambda: pid.exists() and pid.read_text().strip())
    os.kill(process.pid, how)
    process.wait(30)
    assert soon(lambda: not is_running(int(pid.read_text())))
    rig.turn(invoke("Go on.", session_id="job"), say("Went on."), say("ok"), flags="--yes -c")
    assert "may have had" in text_of(rig.model.requests[-2]["messages"][-2])


@pytest.mark.slow
def test_an_agent_is_told_what_a_local_model_would_download(rig):
    rig.turn(call("list_available_models"), say("ok"))
    listed = rig.sent("tool")[0].splitlines()
    assert "scripted (custom_openai)" in listed and "gemma-4-31b (local: google/gemma-4-31B-it, ~62 GB)" in listed


def test_a_sub_agent_reports_back(rig):
    agent(rig, "reader", "You only read.")
    rig.turn(call("invoke_agent", agent_name="reader", prompt="Find the word."), say("The word is damson."), say("ok"))
    assert "You only read." in json.dumps(rig.model.requests[1]) and "damson" in rig.sent("tool")[-1]


def test_it_is_offered_the_constructor_as_the_running_turn_is(rig):
    agent(rig, "maker", tools=["universal_constructor", "read_file"])

    async def turn():
        async with open_session(rig) as session:

            def turn_it_off(event):
                if event.type == "step_start":  # a change of settings applies from the next turn
                    session.set("enable_universal_constructor", False)

            await play(rig, session, invoke(agent_name="maker"), say("Helped."), say("Done."), react=turn_it_off)

    asyncio.run(turn())
    assert "universal_constructor" in [tool["function"]["name"] for tool in rig.model.requests[1]["tools"]]
