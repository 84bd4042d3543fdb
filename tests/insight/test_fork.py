"""Forking at a step."""

import json
import re
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from glasshound.core.errors import GlasshoundError
from glasshound.engine.options import SessionOptions
from glasshound.insight.fork import LATEST
from glasshound.journal.store import Journal
from glasshound.testing import assert_replays
from glasshound.ui.web.routes import WebApp
from support.driving import drive, of, outcomes
from support.forking import forked
from support.media import picture
from support.rig import lines
from support.scripted import call, edit, say, shell, text_of


@pytest.fixture
def session(rig):
    rig.write("a.txt", "alpha\n")
    script = call("read_file", file_path="a.txt"), call("list_files"), say("First way.")
    return drive(rig, *script, prompt="Read it.", temperature=0.5, mode="yes")[0].session


def notices(events):
    return [notice.code for notice in of(events, "notice")]


@pytest.mark.parametrize("step", [1, 2, 3])
def test_an_unchanged_fork_sends_the_steps_own_request(rig, session, step):
    events = forked(session, step)
    assert rig.model.requests[-1] == rig.model.requests[step - 1]
    assert (events[0].type, events[0].ancestor, events[0].at) == ("fork", session, step)
    assert of(events, "step_start")[0].step == step and events[-1].turn == 1
    assert notices(events) == ["fork.todays_files"]


def test_history_is_shared_and_outlives_its_ancestor(rig, session):
    fork = forked(session, 3)[0].session
    with Journal() as journal:
        holders = {event.type: event.session for event in journal.events(fork)}
        assert holders["tool_result"] == session and holders["run_end"] == fork
        assert [info.session for info in journal.fork_tree(fork)] == [session, fork]
        journal.delete(session)
        assert [info.title for info in journal.sessions()] == ["Read it."]
    drive(rig, say("Later."), resume=fork)
    assert "alpha" in rig.sent("tool")[0]
    with Journal() as journal:
        journal.delete(fork)
        assert journal._query("SELECT count(*) FROM events") == [(0,)]


def test_a_changed_prompt_result_and_setting_last_through_a_resume_and_a_second_fork(rig, session):
    first = rig.model.requests[1]["messages"][-1]["tool_call_id"]
    changes = {"prompt": "Read it twice.", "results": {first: "beta", LATEST: ""}, "settings": {"temperature": 0}}
    fork = forked(session, 3, **changes)[0].session
    assert rig.sent("user") == ["Read it twice."] and rig.sent("tool")[0] == "beta" and rig.sent("tool")[1].strip()
    changed = rig.model.requests[-1]
    assert changed["temperature"] == 0
    forked(fork, 3)
    assert rig.model.requests[-1] == changed
    drive(rig, say("Later."), resume=fork)
    assert rig.model.requests[-1]["messages"][: len(changed["messages"])] == changed["messages"]
    drive(rig, say("Later."), resume=session)
    assert rig.sent("user")[0] == "Read it." and "alpha" in rig.sent("tool")[0]


def test_another_model_answers(rig, session):
    models = json.loads((rig.home / "extra_models.json").read_text())
    rig.write(rig.home / "extra_models.json", json.dumps({"other": models["scripted"] | {"name": "other"}}))
    forked(session, 2, model="other")
    assert rig.model.requests[-1]["model"] == "other"


def test_rules_are_those_of_the_step_unless_reloaded(rig):
    rules = rig.write("AGENTS.md", "Use tabs.")
    session = drive(rig, say("ok"))[0].session
    rules.write_text("Use spaces.")
    assert "fork.kept_instructions" in notices(forked(session, 1)) and "Use tabs." in rig.system()
    assert "fork.kept_instructions" not in notices(forked(session, 1, reload=True))
    assert "Use spaces." in rig.system() and "tabs" not in rig.system()


def test_a_fork_does_not_inherit_approval(rig, session):
    rig.model.script[:] = [shell("touch made"), say("ok")]
    assert outcomes(forked(session, 2)) == ["refused"] and not (rig.project / "made").exists()


def test_a_file_that_was_read_before_the_fork_can_be_edited(rig, session):
    rig.model.script[:] = [edit("a.txt", "alpha", "omega"), say("ok")]
    assert outcomes(forked(session, 2, settings={"mode": "yes"})) == ["ok"]


def test_a_plan_still_waits_for_its_approval(rig):
    session = drive(rig, call("list_files"), say("The plan."), plan=True)[0].session
    rig.model.script[:] = [call("create_file", file_path="new", content="x"), say("The plan.")]
    events = forked(session, 2, settings={"mode": "accept_edits"})
    assert outcomes(events) == ["refused"] and not of(events, "reminder") and not (rig.project / "new").exists()


def test_a_sub_agent_is_continued_as_it_stood_and_the_ancestors_stays(rig):
    def ask(prompt):
        return call("invoke_agent", agent_name="reviewer", prompt=prompt, session_id="r")

    events = drive(rig, ask("One."), say("1"), ask("Two."), say("2"), say("Done."))
    child = of(events, "sub_agent_start")[0].child
    rig.model.script[:] = [ask("Three."), say("3"), say("Done.")]
    assert of(forked(events[0].session, 2), "sub_agent_start")[0].child != child
    assert [text_of(m) for m in rig.model.requests[-2]["messages"][1:]] == ["One.", "1", "Three."]
    with Journal() as journal:
        assert [start.prompt for start in of(journal.events(child), "run_start")] == ["One.", "Two."]


@pytest.mark.parametrize(
    ("step", "change", "code"),
    [
        (0, {}, "fork.no_step"),
        (4, {}, "fork.no_step"),
        (1, {"results": {LATEST: "x"}}, "fork.no_results"),
        (2, {"results": {"nobody": "x"}}, "fork.no_call"),
        (2, {"results": {LATEST: "x" * 10**6}}, "fork.too_long"),
        (2, {"prompt": " "}, "turn.empty_prompt"),
        (2, {"token": 1, "text": "x"}, "fork.no_tokens"),
        (2, {"text": "x"}, "fork.text_without_token"),
        (2, {"model": "scriptd", "worktree": Path("copy")}, "models.misspelt"),
        (2, {"agent": "nobody", "worktree": Path("copy")}, "turn.no_agent"),
    ],
)
def test_what_cannot_be_forked_is_named_and_leaves_nothing(rig, session, monkeypatch, step, change, code):
    monkeypatch.chdir(rig.project.parent)
    with pytest.raises(GlasshoundError) as caught:
        forked(session, step, **change)
    assert caught.value.code == code and not Path("copy").exists()
    with Journal() as journal:
        assert journal._query("SELECT session FROM sessions") == [(session,)]


@pytest.fixture
def mentioning(rig):
    """A turn with one text file and one picture attached by hand, and one of each by mention."""
    for seed, name in enumerate(("own", "f1", "f2")):
        rig.write(f"{name}.txt", f"text of {name}")
        rig.write(f"{name}.png", picture(seed))
    attach = [Path(name) for name in ("own.txt", "own.png", "f1.txt", "f1.png")]
    return drive(rig, say("Read."), prompt="See @f1.txt and @f1.png.", attach=attach)[0].session


def test_a_fork_sends_the_files_that_its_own_prompt_names(rig, mentioning):
    (rig.project / "f1.txt").unlink()
    fork = forked(mentioning, 1, prompt="See @f2.txt and @f2.png.")[0]
    assert re.findall(r"text of (\w+)", rig.sent("user")[0]) == ["own", "f2"]
    assert [media.name for media in fork.media] == ["own.png", "f2.png"]
    (_, own, old), (_, kept, new) = (request["messages"][-1]["content"] for request in rig.model.requests)
    assert kept == own
    assert new != old


def test_a_file_that_both_prompts_name_is_sent_as_it_was(rig, mentioning):
    rig.write("f1.txt", "text of today")
    fork = forked(mentioning, 1, prompt="Look at @./f1.txt")[0]
    assert re.findall(r"text of (\w+)", rig.sent("user")[0]) == ["own", "f1"]
    assert [media.name for media in fork.media] == ["own.png"]


@pytest.mark.slow
def test_a_fork_with_other_files_can_be_forked_replayed_and_exported(rig, mentioning):
    fork = forked(mentioning, 1, prompt="See @f2.txt and @f2.png.")[0].session
    forked(fork, 1)
    assert rig.model.requests[-1] == rig.model.requests[-2]
    assert rig.cli("replay", fork).returncode == 0
    atif = rig.cli("export", fork, "--format", "atif").stdout
    assert re.findall(r"(?<!the )text of (\w+)", atif) == ["own", "f2"]
    assert "f2.png</figcaption>" in rig.cli("export", fork, "--format", "html").stdout
    rig.write("fork.jsonl", rig.cli("export", fork, "--format", "jsonl").stdout)
    assert_replays(rig.project / "fork.jsonl", folder=rig.project)


def test_the_page_and_diff_show_a_forks_own_files(rig, mentioning):
    fork = forked(mentioning, 1, prompt="See @f2.txt and @f2.png.")[0]
    with TestClient(WebApp(SessionOptions(), "en").app) as client:
        page = client.get(f"/s/{fork.session}").text
        assert re.findall(r'class="chip" title="(\w+\.txt)"', page) == ["own.txt", "f2.txt"]
        assert client.get(f"/s/{fork.session}/media/{fork.seq}/1").content == picture(2)
    assert "text of f2" in rig.cli("diff", mentioning, fork.session, "--json").stdout


def test_a_fork_asks_what_the_step_asked_and_leaves_the_original(rig):
    rig.write("a.txt", "alpha\n")
    session = rig.events(call("read_file", file_path="a.txt"), call("list_files"), say("First way."))[0]["session"]
    original = rig.cli("events", session).stdout
    rig.model.script[:] = [say("Second way.")]
    forked = lines(rig.cli("fork", session, "--step", "2", "--yes", "--json").stdout)
    assert forked[-1]["reply"] == "Second way." and forked[-1]["session"] != session
    assert rig.model.requests[-1]["messages"] == rig.model.requests[1]["messages"]
    assert rig.cli("events", session).stdout == original
