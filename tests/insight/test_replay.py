"""Replaying a session through today's set-up."""

import asyncio
import json
import shutil

import pytest

from glasshound.insight.export.jsonl import lines
from glasshound.insight.fork import LATEST
from glasshound.insight.replay import replay
from glasshound.journal.store import Journal
from glasshound.testing import assert_replays
from support.driving import drive, of, open_session, play
from support.forking import forked
from support.scripted import Reply, call, say, shell

SKILL = "---\nname: pears\ndescription: About pears.\n---\nPeel them."
PLUGIN = "from glasshound.callbacks import register_callback\nregister_callback({!r}, {})\n"


def replayed(session, folder=None):
    with Journal() as journal:
        return asyncio.run(replay(journal, session, folder))


def add_plugin(rig, phase, function):
    rig.write(rig.home / "plugins/mine/register_callbacks.py", PLUGIN.format(phase, function))


def change_entry(rig, **fields):
    entry = json.loads((rig.home / "extra_models.json").read_text())["scripted"]
    rig.write(rig.home / "extra_models.json", json.dumps({"scripted": entry | fields}))


@pytest.fixture
def session(rig):
    rig.write("AGENTS.md", "Use tabs.")
    first = drive(rig, shell("echo x >> ran"), say("ok"), mode="yes", temperature=0.3)[0].session
    drive(rig, call("list_files"), say("ok"), resume=first, prompt="Again.", language="zh-TW", thinking="low")
    return first


def test_an_unchanged_set_up_replays_with_nothing_run_and_nothing_left(rig, session):
    result = replayed(session)
    assert (result.steps, result.difference, result.notes) == (4, None, [])
    assert len(rig.model.requests) == 4 and (rig.project / "ran").read_text() == "x\n"
    with Journal() as journal:
        assert journal._query("SELECT session FROM sessions") == [(session,)]


@pytest.mark.parametrize(
    ("change", "source", "step", "shown"),
    [
        (lambda rig: rig.write("AGENTS.md", "Use spaces."), "rules:AGENTS.md", 1, "-Use tabs.\n+Use spaces."),
        (lambda rig: (rig.project / "AGENTS.md").unlink(), "rules:AGENTS.md", 1, "-Use tabs."),
        (lambda rig: rig.write(rig.home / "skills/pears/SKILL.md", SKILL), "skill:pears", 1, "About pears."),
        (lambda rig: add_plugin(rig, "load_prompt", "lambda: 'Be kind.'"), "plugin:mine", 1, "+Be kind."),
        (
            lambda rig: add_plugin(rig, "user_prompt_submit", "lambda text, _: text.replace('Again', 'More')"),
            *("prompt", 3, "+More."),
        ),
        (
            lambda rig: add_plugin(rig, "transform_model_messages", "lambda _, m: len(m) > 3 and m.pop(0) and None"),
            *("plugin:mine", 3, "Do the task."),
        ),
        (lambda rig: change_entry(rig, name="other"), "request:model", 1, '+"other"'),
        (
            lambda rig: rig.write(rig.home / "glasshound.cfg", "[glasshound]\ntemperature = 1"),
            "request:temperature",
            3,
            "+1",
        ),
    ],
)
def test_the_first_difference_is_found_with_its_source(rig, session, change, source, step, shown):
    change(rig)
    result = replayed(session)
    assert source in result.difference.sources and shown in result.difference.diff
    assert (result.difference.step, result.steps, len(rig.model.requests)) == (step, step - 1, 4)


def test_a_sub_agents_requests_are_replayed_too(rig):
    agent = {"name": "helper", "description": "Helps.", "system_prompt": "Help.", "tools": ["list_files"]}
    rig.write(rig.home / "agents/helper.json", json.dumps(agent))
    events = drive(rig, call("invoke_agent", agent_name="helper", prompt="Go."), say("1"), say("2"), temperature=0.2)
    assert (replayed(events[0].session).steps, replayed(events[0].session).difference) == (3, None)
    rig.write(rig.home / "agents/helper.json", json.dumps(agent | {"tools": ["list_files", "grep"]}))
    found = replayed(events[0].session).difference
    assert (found.session, found.sources) == (of(events, "sub_agent_start")[0].child, ("tool:grep",))


def test_a_fork_and_a_compacted_session_replay(rig, session):
    fork = forked(session, 2, prompt="Otherwise.", results={LATEST: "changed"}, settings={"temperature": 1})
    assert replayed(fork[0].session).difference is None
    rig.set_window(9000)
    rig.write("big.txt", "lorem ipsum\n" * 400)
    events = drive(rig, *[shell("cat big.txt") for _ in range(8)], say("ok"), mode="yes")
    assert of(events, "compaction")
    assert (replayed(events[0].session).steps, replayed(events[0].session).difference) == (9, None)


def test_where_the_request_cannot_be_written_again_that_is_said(rig):
    refusal = Reply(status=400, error={"message": "Unsupported parameter: temperature"})
    session = drive(rig, refusal, call("list_files"), say("ok"), temperature=0.3)[0].session
    for _ in ("as the server wanted it otherwise", "with the model gone"):
        result = replayed(session)
        assert (result.difference, [note.code for note in result.notes]) == (None, ["replay.instructions_only"])
        (rig.home / "extra_models.json").unlink(missing_ok=True)


def test_an_export_is_a_regression_test_in_any_copy_of_the_project(rig, session, tmp_path):
    exported = tmp_path / "session.jsonl"
    with Journal() as journal:
        exported.write_bytes(b"".join(lines(journal, session)))
        journal.delete(session)
    copy = shutil.move(rig.project, tmp_path / "copy")
    assert_replays(exported, copy)
    (copy / "AGENTS.md").write_text("Use spaces.")
    with pytest.raises(AssertionError, match=r"(?s)step 1 .*AGENTS\.md.*\+Use spaces"):
        assert_replays(exported, copy)
    with Journal() as journal:
        assert not journal.sessions()


def test_a_change_to_an_old_message_is_found_after_steps_that_were_the_same(rig):
    session = drive(rig, call("list_files"), call("list_files"), say("Done."))[0].session
    add_plugin(
        rig,
        "transform_model_messages",
        "lambda agent, messages: len(messages) > 3 and messages.__delitem__(slice(1, 3))",
    )
    found = replayed(session)
    assert (found.steps, found.difference.step, found.difference.sources) == (2, 3, ("plugin:mine", "request:messages"))


def test_replay_needs_no_model_and_notices_a_changed_prompt(rig):
    rules = rig.write("AGENTS.md", "Use tabs.")
    session = rig.events(shell("echo x >> ran"), say("ok"))[0]["session"]
    assert rig.cli("replay", session).returncode == 0
    rules.write_text("Use spaces.")
    changed = rig.cli("replay", session)
    assert changed.returncode == 1 and "AGENTS.md" in changed.stdout + changed.stderr
    assert len(rig.model.requests) == 2 and (rig.project / "ran").read_text() == "x\n"


def test_a_session_replays_though_only_its_server_knew_the_small_window(rig):
    catalog = json.loads((rig.home / "extra_models.json").read_text())
    del catalog["scripted"]["context_length"]
    rig.write(rig.home / "extra_models.json", json.dumps(catalog))
    rig.model.window = 8000

    async def two_turns():
        async with open_session(rig) as session:
            await play(rig, session, say("word " * 6000))
            await play(rig, session, say("The server has now named its window."))
            return await play(rig, session, say("ok"))

    events = asyncio.run(two_turns())
    assert len(rig.model.requests[-1]["tools"]) < len(rig.model.requests[0]["tools"])
    assert replayed(events[0].session).difference is None
