"""Checkpoints, through the commands that take a session."""

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.journal.store import Journal
from support.rig import lines
from support.scripted import call, say


@pytest.fixture
def session(rig):
    """Two turns that each create a file, with the checkpoint `a` between them."""
    session = rig.events(call("create_file", file_path="1.txt", content="1"), say("ok"), prompt="one")[0]["session"]
    with Journal() as journal:
        journal.save_checkpoint(session, "a")
    rig.turn(call("create_file", file_path="2.txt", content="2"), say("ok"), prompt="two", flags="--yes -c")
    return session


def prompts_after(rig, flags):
    done = rig.turn(say("ok"), prompt="next", flags=flags)
    assert done.returncode == 0, done.stderr
    return rig.sent("user")


def listed(rig):
    return [(info["kind"], info["name"], info["turns"]) for info in lines(rig.cli("sessions", "--json").stdout)]


def test_each_resume_starts_from_the_same_point_and_loses_nothing(rig, session):
    assert prompts_after(rig, "-r a") == ["one", "next"]
    assert prompts_after(rig, "-r A") == ["one", "next"]
    assert prompts_after(rig, f"-r {session}") == ["one", "two", "next"]
    assert (rig.project / "2.txt").exists()
    assert listed(rig) == [("session", None, 3), ("session", None, 2), ("session", None, 2), ("checkpoint", "a", 1)]


@pytest.mark.slow
def test_a_checkpoint_outlives_its_session_and_never_changes(rig, session):
    assert "is a checkpoint" in rig.cli("rewind", "a", "--turn", "1").stderr
    assert "delete its checkpoints too: a" in rig.cli("sessions", "delete", session).stdout
    assert "[a] (checkpoint) one" in rig.cli("sessions").stdout
    assert "no session to continue" in rig.cli("-c", "-p", "Hello.").stderr
    assert prompts_after(rig, "-r a") == ["one", "next"]
    rig.cli("sessions", "prune", "--older-than", "0")
    assert listed(rig) == [("checkpoint", "a", 1)]
    rig.cli("sessions", "delete", "a")
    with Journal() as journal:
        assert not journal.is_taken(session)


@pytest.mark.slow
def test_an_exported_checkpoint_has_no_later_turns_and_imports_as_one(rig, session):
    exported = rig.cli("export", "a", "--format", "jsonl").stdout
    assert "2.txt" not in exported
    imported = rig.cli("import", str(rig.write(rig.home.parent / "a.jsonl", exported))).stdout.strip()
    assert listed(rig)[0] == ("checkpoint", None, 1)
    assert prompts_after(rig, f"-r {imported}") == ["one", "next"]


@pytest.mark.slow
def test_a_loaded_session_rewinds_its_own_files(rig, session):
    script = call("create_file", file_path="3.txt", content="3"), say("ok")
    loaded = rig.events(*script, flags="--yes -r a")[0]["session"]
    assert rig.cli("rewind", loaded, "--turn", "2").returncode == 0
    assert sorted(file.name for file in rig.project.glob("*.txt")) == ["1.txt", "2.txt"]


@pytest.mark.slow
def test_a_name_moves_between_checkpoints_but_is_never_taken_from_a_session(rig, session):
    with Journal() as journal:
        journal.rename(session, "work")
        with pytest.raises(GlasshoundError, match="already called"):
            journal.save_checkpoint(session, "Work")
        assert journal.save_checkpoint(session, " A ")
        assert listed(rig) == [("checkpoint", "A", 2), ("session", "work", 2)]

        other = journal.session_to_resume(journal.find("a")).session
        journal.delete(session)
        only_copy = journal.find("a").session
        journal.save_checkpoint(other, "a")
        assert journal.find(only_copy).name is None
