"""Which runs of calls end a turn as stuck, and which are honest work."""

import pytest

from glasshound.core.events import ToolResult
from glasshound.core.messages import ToolCallRequest
from glasshound.core.turn_commands import Steer
from glasshound.engine.stuck_detection import STOP_AT, StuckDetector
from glasshound.tools.context import ToolState
from support.driving import drive, of, outcomes
from support.rig import lines
from support.scripted import call, edit, say, shell, together


def read(path="a.txt"):
    return call("read_file", file_path=path)


@pytest.fixture(autouse=True)
def files(rig):
    rig.write("a.txt", "one\n")
    rig.write("b.txt", "two\n")


def warnings(events):
    return [reminder.cause for reminder in of(events, "reminder")]


@pytest.mark.slow
def test_the_exit_status_is_3_and_the_user_is_told_why(rig):
    process = rig.begin(*[read()] * 40)
    _, err = process.communicate(timeout=40)
    assert process.returncode == 3
    assert "even after a warning" in err
    session = lines(rig.cli("sessions", "--json").stdout)[0]["session"]
    assert "stuck]" in rig.cli("explain", session).stdout
    assert "even after a warning" in rig.cli("export", session).stdout


@pytest.mark.parametrize(
    "cycle",
    [
        [read(), read("b.txt")],
        [read(), read("b.txt"), call("list_files")],
        [read("missing.txt")],
        [edit("a.txt", "one", "uno"), edit("a.txt", "uno", "one")],
        [shell("echo 1 failed in 0.$RANDOM seconds; false")],
        [shell("seq 20000")],
    ],
    ids=["two", "three", "failure", "edit-and-undo", "only-the-time-differs", "long-output"],
)
def test_a_cycle_is_stuck(rig, cycle):
    events = drive(rig, *cycle * 14, mode="yes")
    assert events[-1].stop_reason == "stuck"
    assert warnings(events) == ["turn.going_in_circles"]


@pytest.mark.parametrize(
    "step", [lambda n: shell(f"touch {n}"), lambda n: call(f"tool_{n}")], ids=["refused", "invalid"]
)
def test_calls_that_never_run_are_stuck_though_they_differ(rig, step):
    events = drive(rig, *map(step, range(14)))
    assert events[-1].stop_reason == "stuck"
    assert warnings(events) == ["turn.nothing_runs"]


def test_of_many_copies_in_one_step_few_run_and_the_model_gets_another_chance(rig):
    events = drive(rig, together(*[shell("echo x >> log")] * 120), say("Done."), mode="yes")
    assert (rig.project / "log").read_text() == "x\n" * 10
    assert outcomes(events) == ["ok"] * 10 + ["invalid"] * 110
    assert events[-1].stop_reason == "no_tool_call"


def test_a_second_step_of_copies_is_stuck(rig):
    events = drive(rig, *[together(*[read(), read("b.txt")] * 60)] * 3)
    assert events[-1].stop_reason == "stuck"
    assert len(rig.model.requests) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        [shell("sleep 0.01; cat a.txt")] * 12,
        [shell("sleep 0.01"), read()] * 12,
        [shell("sleep 60", background=True), *[call("shell_job", job=1)] * 12],
        [shell("echo x >> log; wc -l log")] * 12,
        [step for n in range(12) for step in (call("create_file", file_path=f"{n}", content="x"), shell("false"))],
        [together(*(step for n in range(12) for step in (shell(f"touch {n}"), read())))],
    ],
    ids=["sleep", "sleep-apart", "running-job", "new-output", "test-after-edit", "in-one-step"],
)
def test_polling_and_rerunning_are_not_stuck(rig, steps):
    events = drive(rig, *steps, say("Done."), mode="yes")
    assert events[-1].reply == "Done."
    assert warnings(events) == []
    assert "invalid" not in outcomes(events)


def test_reading_a_job_that_has_ended_is_no_polling(rig):
    events = drive(rig, shell("true", background=True), *[call("shell_job", job=1)] * 30, mode="yes")
    assert events[-1].stop_reason == "stuck"


def test_a_model_that_heeds_the_warning_goes_on(rig):
    events = drive(rig, *[read()] * 8, read("b.txt"), *[read()] * 3, say("Done."))
    assert events[-1].reply == "Done."


def test_steering_gives_a_fresh_start(rig):
    def steer(event):
        return Steer("Keep looking.") if event.type == "tool_result" and event.step == 10 else None

    assert drive(rig, *[read()] * 12, say("Done."), react=steer)[-1].reply == "Done."


def test_a_stuck_sub_agent_is_ended_and_its_caller_is_told(rig):
    events = drive(rig, call("invoke_agent", agent_name="coder", prompt="Look."), *[read()] * 10, say("Done."))
    assert "got it nowhere" in of(events, "tool_result")[0].observation
    assert events[-1].reply == "Done."


def test_giving_the_same_errand_over_and_over_is_stuck(rig):
    events = drive(rig, *[call("invoke_agent", agent_name="coder", prompt="Look."), say("Nothing.")] * 25)
    assert events[-1].stop_reason == "stuck"


@pytest.mark.parametrize("language", ["en", "zh-TW"])
def test_starting_the_same_job_again_and_again_is_no_progress(rig, language):
    events = drive(rig, *[shell("true", background=True)] * 30, mode="yes", language=language)
    assert events[-1].stop_reason == "stuck"


@pytest.mark.parametrize("name", ["0xk2_p9a", "1234567s"])
def test_the_name_of_a_spill_file_is_never_progress(name):
    detector, request = StuckDetector("en", ToolState()), ToolCallRequest("id", "shell", {"command": "seq 20000"})
    for file in [name, *(f"file_{number:03}" for number in range(STOP_AT))]:
        detector.record(request, ToolResult("id", "shell", "ok", f"The rest is in spill/0a1b2c3d4e/{file}.txt"))
        detector.end_step()
    assert detector.is_stuck
