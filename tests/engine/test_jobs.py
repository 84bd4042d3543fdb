"""What the model and the user hear of background jobs, and what a rewind can do about them."""

import asyncio

import pytest

from glasshound.core.turn_commands import Steer
from glasshound.tools.shell import tools
from support.driving import drive, of, open_session, play
from support.rewinding import back, left, state, write
from support.rig import soon
from support.scripted import call, say, shell, tool_names

UNTIL_GO = "until [ -e ../go ]; do sleep .02; done"
WAIT = call("shell_job", job=1, action="wait")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    """Commands move to the background at once."""
    monkeypatch.setattr(tools, "MAX_WAIT_SECONDS", 0.3)


def go(rig):
    (rig.project.parent / "go").touch()


def news(events):
    return [event.observation for event in of(events, "reminder") if event.cause.startswith("jobs")]


async def until_ended(session):
    assert await asyncio.to_thread(soon, lambda: not session.jobs.running)


def test_the_model_can_wait_for_a_job_and_is_not_told_again(rig):
    rig.turn(shell("sleep 1; echo $((6 * 707))", background=True), WAIT, say("ok"))
    assert rig.sent("user", "tool")[-1] == "4242\n[Job 1 has ended with exit status 0]"


def test_an_end_between_turns_is_recorded_at_once_and_told_once(rig):
    async def turns():
        async with open_session(rig, mode="yes", interactive=True) as session:
            await play(rig, session, shell(f"{UNTIL_GO}; echo built; touch late; exit 3"), say("ok"))
            assert "is still running" in news(await play(rig, session, say("ok")))[0]
            await session.release_lock()  # as the web UI does
            go(rig)
            await until_ended(session)
            *_, last = session.journal.stored_events(session.id)
            assert (last.type, last.state, last.status, last.turn) == ("job", "ended", 3, None)
            assert not session.journal.is_owned(session.id)
            await session.resume(session.config.options)
            assert len(news(await play(rig, session, say("ok")))) == 1
            assert "has ended with exit status 3" in rig.sent("user", "tool")[-1]
            assert "built" in rig.sent("user", "tool")[-1]
            assert not news(await play(rig, session, say("ok")))

    asyncio.run(turns())


def test_after_a_resume_old_jobs_are_gone_and_keep_their_numbers(rig):
    session = drive(rig, shell("sleep 60", background=True), say("ok"), mode="yes")[0].session
    events = drive(rig, shell("true", background=True), WAIT, say("ok"), mode="yes", resume=session)
    assert "Job 1 (`sleep 60`) is gone" in news(events)[0]
    started, waited = of(events, "tool_result")
    assert "Job 2" in started.observation
    assert "no job 1" in waited.observation
    assert not news(drive(rig, say("ok"), resume=session))


def test_an_unattended_turn_does_not_silently_end_a_slow_command(rig):
    done = rig.turn(shell("sleep 60", timeout=1), say("Started."), say("Leaving it."))
    assert "its result is lost if you finish now" in rig.sent("user", "tool")[-1]
    assert done.stdout == "Leaving it.\n"
    assert "Job 1 (`sleep 60`) was still running, and was stopped" in done.stderr


def test_steering_ends_a_wait(rig, monkeypatch):
    monkeypatch.setattr(tools, "MAX_WAIT_SECONDS", 600)
    steers = iter([None, Steer("Never mind.")])
    script = shell("sleep 600", background=True), WAIT, say("ok")
    drive(rig, *script, mode="yes", react=lambda event: event.type == "tool_start" and next(steers))
    assert "is running" in rig.sent("user", "tool")[-2]
    assert rig.sent("user", "tool")[-1] == "Never mind."


@pytest.mark.slow
def test_waiting_again_and_again_is_not_being_stuck(rig):
    events = drive(rig, shell("sleep 60", background=True), *[WAIT] * 11, say("ok"), mode="yes")
    assert events[-1].stop_reason == "no_tool_call"
    assert not of(events, "reminder")


def test_the_lean_tools_gain_shell_job_with_the_first_job(rig):
    drive(rig, shell("true", background=True), say("ok"), mode="yes", toolset="lean")
    assert ["shell_job" in tool_names(request) for request in rig.model.requests] == [False, True]


def test_a_sub_agents_job_is_reported_to_its_caller(rig):
    async def turns():
        async with open_session(rig, mode="yes") as session:
            invoke = call("invoke_agent", agent_name="coder", prompt="Build.")
            await play(rig, session, invoke, shell(UNTIL_GO, background=True), say("Started."), say("ok"))
            go(rig)
            await until_ended(session)
            assert "has ended" in news(await play(rig, session, say("ok")))[0]

    asyncio.run(turns())


def test_what_a_job_writes_in_its_turn_is_reported_and_rewound_and_the_users_edits_stay(rig):
    def let_it_write(event):
        if event.type == "tool_result" and event.changed == ("edited",):
            go(rig)
            assert soon((rig.project / "built").exists)

    async def turns():
        async with open_session(rig, mode="yes", interactive=True) as session:
            script = shell(f"{UNTIL_GO}; touch built; sleep 60"), write("edited", "x"), WAIT, say("ok")
            events = await play(rig, session, *script, react=let_it_write)
            assert of(events, "job_changes")[0].changed == ("built",)
            rig.write("mine", "x")
            await play(rig, session, shell("touch second"), say("ok"))
            return session.id

    back(asyncio.run(turns()), 1)
    assert list(state(rig.project)) == ["mine"]


@pytest.mark.parametrize("background", [False, True])
def test_a_job_that_ends_between_calls_shows_its_files(rig, background):
    async def turn():
        async with open_session(rig, mode="yes", interactive=True) as session:

            def let_it_end(event):
                if event.type == "tool_start" and session.jobs:
                    go(rig)
                    assert soon(lambda: session.jobs[1].command.process.status is not None)

            script = shell(f"{UNTIL_GO}; echo x > built", background=background), call("shell_job", job=1), say("ok")
            return await play(rig, session, *script, react=let_it_end)

    events = asyncio.run(turn())
    assert news(events) == ["Job 1: [Changed files: built (new)]"]
    assert "+++ b/built" in of(events, "job_changes")[0].diff
    back(events[0].session, 1)
    assert not state(rig.project)


@pytest.mark.parametrize("last", [[], [call("shell_job", job=1, action="stop")]])
def test_what_the_user_writes_beside_a_server_is_not_rewound(rig, last):
    def user_writes(name, reply):
        return lambda _: rig.write(name, "x") and reply

    script = user_writes("mine", shell("touch made")), user_writes("mine too", write("edited", "x")), *last
    events = drive(rig, shell("sleep 60", background=True), *script, say("ok"), mode="yes")
    assert events[-1].changed == ("edited", "made")
    assert "background" in left(back(events[0].session, 1))
    assert sorted(state(rig.project)) == ["mine", "mine too"]


def test_what_the_user_writes_once_a_job_has_ended_is_not_rewound(rig):
    events = []

    def user_writes_later(_):
        go(rig)
        assert soon(lambda: of(events, "job_changes"))
        rig.write("mine", "x")
        return say("ok")

    drive(rig, shell(f"{UNTIL_GO}; touch built"), user_writes_later, mode="yes", react=events.append)
    assert "background" in left(back(events[0].session, 1))
    assert list(state(rig.project)) == ["mine"]
