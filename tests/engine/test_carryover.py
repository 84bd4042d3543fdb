import asyncio
import json

import pytest

from support.driving import drive, of, open_session, play
from support.scripted import call, say, shell
from support.skills import play_command


def skill(rig, name, body):
    rig.write(rig.home / f"skills/{name}/SKILL.md", f"---\nname: {name}\ndescription: Steps\n---\n{body}\n")
    return call("activate_skill", skill_name=name)


def todos(**statuses):
    return call("update_todos", todos=[{"text": text, "status": status} for text, status in statuses.items()])


def filler():
    return [shell(f"seq {n}000 {n}900") for n in range(10, 24)]


@pytest.mark.parametrize("strategy", ["summarization", "truncation"])
def test_skills_open_todos_and_changed_files_outlive_repeated_compactions(rig, strategy):
    rig.set_window(12_000)
    steps = [
        skill(rig, "shipping", "Sign every tag with the quince key."),
        skill(rig, "epic", "A long tale. " * 900),
        todos(sow="doing", weed="pending"),
        call("create_file", file_path="own.txt", content="a"),
        call("invoke_agent", agent_name="coder", prompt="Help."),
        call("create_file", file_path="helpers.txt", content="a"),
        say("Helped."),
        todos(sow="done", weed="doing", reap="pending"),
    ]
    events = drive(rig, *steps, *filler(), say("ok"), mode="yes", compaction_strategy=strategy)
    assert len(of(events, "compaction")) >= 2
    drive(rig, say("ok"), resume=events[0].session)
    notes = rig.sent("user")[0]
    assert notes.count("Sign every tag with the quince key.") == 1
    assert "activate_skill if they still apply: epic" in notes
    assert "to-dos:\n- [doing] weed\n- [pending] reap\n" in notes
    assert "first:\nhelpers.txt\nown.txt\n" in notes


def test_a_finished_list_is_not_restated(rig):
    rig.set_window(12_000)
    events = drive(rig, todos(sow="doing"), *filler(), todos(sow="done"), *filler()[::-1], say("ok"), mode="yes")
    assert "sow" in of(events, "compaction")[0].observation
    assert "sow" not in json.dumps(rig.model.requests[-1]["messages"])


def test_a_skill_that_the_user_invoked_outlives_compaction_and_a_popped_one_does_not(rig):
    skill(rig, "shipping", "Sign every tag with the quince key.")

    async def turns():
        async with open_session(rig) as session:
            await play_command(rig, session, "/shipping", say("ok"))
            await play(rig, session, skill(rig, "jam", "Boil the damsons."), say("ok"))
            session.history.pop()
            await session.compact()
            await play(rig, session, say("ok"))

    asyncio.run(turns())
    assert "A short summary" in rig.sent("user")[0]
    assert "quince key" in rig.sent("user")[0]
    assert "damsons" not in rig.sent("user")[0]


@pytest.mark.parametrize("strategy", ["summarization", "truncation"])
def test_a_focus_steers_the_summary(rig, strategy):
    async def turns():
        async with open_session(rig, compaction_strategy=strategy) as session:
            await play(rig, session, say("ok"))
            events = []
            session.recorder.listeners.append(events.append)
            await session.compact(" the quince table ")
            assert abs(of(events, "compaction")[0].tokens - session.recorder.conversation.tokens) <= 1
            return events

    events = asyncio.run(turns())
    assert of(events, "compaction_start")[0].focus == "the quince table"
    assert "above all: the quince table" in json.dumps(of(events, "request")[0].body)


def test_a_users_own_skill_that_was_too_large_to_keep_can_be_loaded_again(rig):
    rig.set_window(12_000)
    text = "---\nname: epic\ndescription: Steps\ndisable-model-invocation: true\n---\n" + "A long tale. " * 900
    rig.write(rig.home / "skills/epic/SKILL.md", text)

    async def turns():
        async with open_session(rig) as session:
            await play(rig, session, call("activate_skill", skill_name="epic"), say("ok"))
            assert "A long tale." not in rig.sent("tool")[-1]
            await play_command(rig, session, "/epic", say("ok"))
            await session.compact()
            await play(rig, session, call("activate_skill", skill_name="epic"), say("ok"))

    asyncio.run(turns())
    assert "if they still apply: epic" in rig.sent("user")[0]
    assert "A long tale." in rig.sent("tool")[-1]
