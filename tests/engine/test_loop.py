import asyncio
import json
import os
import threading

import pytest

from glasshound.core.plugins.registry import Plugin
from glasshound.core.turn_commands import Answer, Decide, Steer, Stop
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.tools.base import tool
from support.driving import drive, of, open_session, outcomes, play
from support.extending import add_model, plugin
from support.scripted import Reply, call, call_delta, say, shell, together


def garbled():
    return Reply([call_delta("read_file", '{"file_path": ', index=0, id="k")], "tool_calls")


def test_three_unreadable_outputs_in_a_row_end_the_turn(rig):
    events = drive(rig, garbled(), say(""), garbled(), say("never reached"))
    assert events[-1].stop_reason == "format_errors" and len(rig.model.requests) == 3
    assert outcomes(events) == ["invalid", "invalid"]


def test_a_readable_output_starts_the_count_again(rig):
    events = drive(rig, garbled(), garbled(), call("list_files"), garbled(), garbled(), say("ok"))
    assert events[-1].stop_reason == "no_tool_call"
    assert "valid JSON" in rig.sent("tool")[0]


def test_an_unknown_tool_is_answered_with_the_nearest_first(rig):
    drive(rig, call("reed_file", file_path="a"))
    assert "Use one of: read_file," in rig.sent("tool")[0]


def test_shell_is_accepted_under_its_short_name(rig):
    assert outcomes(drive(rig, call("shell", command="true"), mode="yes")) == ["ok"]


def test_a_repeat_is_flagged_only_if_nothing_came_of_it(rig):
    rig.write("a.txt", "one\n")
    read = {"file_path": "a.txt"}
    steps = call("read_file", **read), call("read_file", **read), shell("echo two > a.txt"), call("read_file", **read)
    results = of(drive(rig, *steps, mode="yes"), "tool_result")
    assert [result.repeated for result in results] == [False, True, False, False]
    assert "same call" in rig.sent("tool")[1]


def test_output_cut_by_the_token_limit_runs_nothing(rig):
    cut = Reply([call_delta("create_file", {"file_path": "a", "content": "x"}, index=0, id="k")], "length")
    events = drive(rig, cut, mode="yes")
    assert events[-1].stop_reason == "max_new_tokens" and not (rig.project / "a").exists()
    assert drive(rig, say("ok"), resume=events[0].session)[-1].reply == "ok"


def test_a_call_id_is_never_used_twice(rig):
    steps = [Reply([call_delta("calculator", {"expression": str(n)}, index=0, id="call_0")]) for n in range(3)]
    assert len({event.call_id for event in of(drive(rig, *steps), "tool_call")}) == 3


def test_stop_answers_the_running_call_and_the_one_behind_it(rig):
    step = together(shell("sleep 30"), shell("touch late"))
    events = drive(rig, step, mode="yes", react=lambda event: event.type == "tool_start" and Stop())
    running, behind = of(events, "tool_result")
    assert "may have had" in running.observation and "did not run" in behind.observation
    assert len(of(events, "tool_call")) == 2 and events[-1].stop_reason == "user_stopped"
    assert not (rig.project / "late").exists()
    drive(rig, say("ok"), resume=events[0].session)


def test_stop_does_not_wait_for_the_model(rig):
    events = drive(rig, Reply([{"content": "late"}], wait=100), react=lambda event: event.type == "request" and Stop())
    assert (events[-1].stop_reason, events[-1].reply) == ("user_stopped", "")


def test_steering_arrives_after_the_results_and_keeps_a_finished_turn_going(rig):
    def react(event):
        if event.type == "request" and event.step < 3:
            return Steer(f"hint {event.step}")
        return None

    events = drive(rig, call("list_files"), say("done"), say("done again"), react=react)
    roles = [message["role"] for message in rig.model.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "tool", "user", "assistant", "user"]
    assert rig.sent("user")[1:] == ["hint 1", "hint 2"] and events[-1].reply == "done again"


def test_a_token_budget_ends_the_turn_after_a_whole_step(rig):
    events = drive(rig, *[call("calculator", expression=str(n)) for n in range(9)], budget_tokens=4000)
    used = [end.usage.input_tokens + end.usage.output_tokens for end in of(events, "model_end")]
    assert events[-1].stop_reason == "budget" and sum(used[:-1]) < 4000 <= sum(used)
    assert len(outcomes(events)) == len(used)


def test_a_money_budget_holds_with_a_price_and_is_refused_without_one(rig):
    steps = [call("calculator", expression=str(n)) for n in range(3)]
    events = drive(rig, *steps, budget_usd=0.001)
    assert [error.code for error in of(events, "error")] == ["models.unpriced_gateway"]
    assert not rig.model.requests
    catalog = json.loads((rig.home / "extra_models.json").read_text())
    catalog["scripted"]["price"] = {"input": 10, "output": 10}
    rig.write(rig.home / "extra_models.json", json.dumps(catalog))
    events = drive(rig, *steps, budget_usd=0.001)
    assert events[-1].stop_reason == "budget" and len(of(events, "step_start")) == 1


def test_a_money_budget_is_refused_if_summaries_have_no_price(rig):
    entry = json.loads((rig.home / "extra_models.json").read_text())["scripted"]
    catalog = {"scripted": entry | {"price": {"input": 10, "output": 10}}, "notes": entry}
    rig.write(rig.home / "extra_models.json", json.dumps(catalog))
    events = drive(rig, budget_usd=1, summarization_model="notes")
    assert [error.data["name"] for error in of(events, "error")] == ["notes"]
    assert not rig.model.requests


def test_retries_are_events_and_come_to_an_end(rig):
    busy = Reply(status=503, headers={"Retry-After": "0"}, error={"message": "Busy."})
    events = drive(rig, busy, busy, busy, say("never reached"), max_retries=2)
    assert [retry.attempt for retry in of(events, "retry")] == [1, 2]
    assert "Busy." in of(events, "error")[0].worded("en") and events[-1].stop_reason == "error"


def test_a_very_long_retry_after_is_not_waited_for(rig):
    events = drive(rig, Reply(status=429, headers={"Retry-After": "7200"}))
    assert "120 minutes" in of(events, "error")[0].worded("en")


def test_turns_and_steps_count_through_the_session(rig):
    first = drive(rig, call("list_files"), say("one"))
    second = drive(rig, say("two"), resume=first[0].session)
    assert [(e.turn, e.step) for e in of(first + second, "step_start")] == [(1, 1), (1, 2), (2, 3)]
    assert [event.seq for event in first + second] == list(range(1, len(first + second) + 1))


def test_a_plugins_choice_of_model_is_on_record_in_every_turn(rig):
    add_model(rig, "cheap")
    plugin(rig, 'register_callback("model_select", lambda **about: "cheap")')

    async def turns():
        async with Session(SessionOptions(rig.project, settings={"model": "scripted"})) as session:
            return [await play(rig, session, say("Yes.")) for _ in range(2)]

    for events in asyncio.run(turns()):
        assert [(event.text, event.turn) for event in of(events, "plugin_action")] == [("cheap", events[-1].turn)]


def test_observations_are_in_the_turns_language_and_the_prompt_is_not(rig):
    drive(rig, call("nothing"), language="en")
    english = rig.system()
    drive(rig, call("nothing"), language="zh-TW")
    assert "沒有名為" in rig.sent("tool")[0] and rig.system() == english


def with_tools(rig, tools, *script):
    async def turn():
        async with open_session(rig, mode="yes") as session:
            session.extensions.hooks.plugins = [Plugin("custom", "user", tools=tools)]
            return await play(rig, session, *script)

    return asyncio.run(turn())


def test_reads_of_one_step_run_side_by_side_and_answer_in_order(rig):
    all_three = threading.Barrier(3, timeout=20)

    @tool("read", "path")
    def look(ctx, path: str):
        """Look."""
        all_three.wait()
        return path

    with_tools(rig, [look], together(*(call("look", path=name) for name in "abc")))
    assert rig.sent("tool") == ["a", "b", "c"]


def test_a_tool_that_crashes_or_returns_broken_text_is_an_observation(rig):
    @tool()
    def crash(ctx):
        """Crash."""
        raise ZeroDivisionError("no luck")

    @tool()
    def odd(ctx):
        """Name an odd file."""
        return os.fsdecode(b"caf\xe9")

    assert outcomes(with_tools(rig, [crash, odd], call("crash"), call("odd"))) == ["failed", "ok"]
    assert "ZeroDivisionError: no luck" in rig.sent("tool")[0] and rig.sent("tool")[1] == "caf\ufffd"


QUESTION = {"question": "Which?", "header": "Pick", "options": [{"label": "tea"}, {"label": "coffee"}]}


@pytest.mark.parametrize(
    ("answers", "expected"),
    [([["tea", "with milk"]], '"selected_options":["tea"],"other_text":"with milk"'), (None, "no answer")],
)
def test_a_question_is_answered_by_a_command(rig, answers, expected):
    drive(
        rig,
        call("ask_user_question", questions=[QUESTION]),
        react=lambda event: event.type == "question" and Answer(event.call_id, answers),
    )
    assert expected in rig.sent("tool")[0]


def test_a_question_to_nobody_does_not_wait(rig):
    assert outcomes(drive(rig, call("ask_user_question", questions=[QUESTION]))) == ["failed"]


def test_a_plan_is_read_only_until_it_is_approved(rig):
    decisions = [(False, "Use b, not a."), (True, None)]

    def react(event):
        if event.type == "approval_request":
            allow, reason = decisions.pop(0)
            return Decide(event.call_id, allow, reason=reason)
        return None

    steps = shell("touch a"), say("1. Make a"), say("1. Make b"), shell("touch b"), say("Done.")
    events = drive(rig, *steps, plan=True, mode="yes", react=react)
    assert [request.subject for request in of(events, "approval_request")] == ["1. Make a", "1. Make b"]
    assert [file.name for file in rig.project.iterdir()] == ["b"]
    assert any("Use b, not a." in text for text in rig.sent("user"))


def test_a_plan_that_nobody_approves_is_the_reply(rig):
    assert drive(rig, say("1. Make a"), shell("touch a"), plan=True)[-1].reply == "1. Make a"
    assert len(rig.model.requests) == 1


def test_bad_calls_become_observations(rig):
    rig.turn(call("no_such_tool"), call("list_files"), call("read_file", wrong=1), say("ok"))
    assert len(rig.sent("tool")) == 3 and "file_path" in rig.sent("tool")[2]
