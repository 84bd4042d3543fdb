"""A damaged payload is named with its session, and the other sessions go on."""

import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.journal.store import Journal
from glasshound.ui.web.forks import fork_tree
from support.driving import drive, of
from support.forking import forked
from support.media import picture
from support.scripted import call, say

RESULT = "(SELECT digest FROM events WHERE type = 'tool_result')"
DAMAGE = {
    "bad zlib": f"UPDATE blobs SET data = x'00112233' WHERE digest = {RESULT}",
    "text for zlib": f"UPDATE blobs SET data = 'text' WHERE digest = {RESULT}",
    "bad JSON in a blob": f"UPDATE blobs SET data = x'{zlib.compress(b'{').hex()}' WHERE digest = {RESULT}",
    "missing blob": f"DELETE FROM blobs WHERE digest = {RESULT}",
    "bad JSON": "UPDATE events SET data = x'7b22ff' WHERE type = 'tool_call'",
    "other JSON": "UPDATE events SET data = '[]' WHERE type = 'tool_call'",
    "no payload": "UPDATE events SET data = NULL WHERE type = 'tool_call'",
}


@pytest.fixture
def session(rig):
    rig.write("a.txt", "a line of some length\n" * 300)
    rig.write("a.png", picture())
    return drive(rig, call("read_file", file_path="a.txt"), say("Read."), attach=[Path("a.png")])[0].session


def damage(rig, statement):
    with closing(sqlite3.connect(rig.home / "journal.db")) as db, db:
        assert db.execute(statement).rowcount


@pytest.mark.parametrize("statement", DAMAGE.values(), ids=DAMAGE)
def test_damage_is_found_and_goes_with_its_session(rig, session, statement):
    drive(rig, say("Sound."))
    damage(rig, statement)
    with Journal() as journal:
        with pytest.raises(GlasshoundError, match=f"glasshound sessions delete {session}"):
            list(journal.events(session))
        assert [error.data["session"] for error in journal.damaged_sessions()] == [session]
        journal.delete(session)
        assert list(journal.damaged_sessions()) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "events {}",
        "-r {} -p Again.",
        "export {} --format html",
        "explain {}",
        "replay {}",
        "fork {} --step 2",
        "doctor",
    ],
)
def test_each_reader_names_the_session_and_the_next_step(rig, session, line):
    damage(rig, DAMAGE["bad zlib"])
    done = rig.cli(*line.format(session).split())
    assert done.returncode == 1
    assert f"glasshound sessions delete {session}" in done.stdout + done.stderr
    assert "Traceback" not in done.stderr


def test_a_damaged_picture_is_found_and_ends_a_turn_plainly(rig, session):
    damage(rig, "DELETE FROM blobs WHERE digest NOT IN (SELECT digest FROM events WHERE digest IS NOT NULL)")
    assert [error.code for error in of(drive(rig, resume=session), "error")] == ["journal.damaged_session"]
    with Journal() as journal:
        assert [error.data["session"] for error in journal.damaged_sessions()] == [session]


def test_a_new_session_does_not_inherit_a_damaged_payload(rig, session):
    damage(rig, "UPDATE blobs SET data = x'00'")
    later = drive(rig, say("Sound."))[0].session
    with Journal() as journal:
        assert [*journal.events(later)][-1].reply == "Sound."


def test_the_steps_before_the_damage_can_be_forked(rig, session):
    damage(rig, "UPDATE events SET data = '{' WHERE type IN ('tool_call', 'run_end')")
    rig.model.script[:] = [say("Saved.")]
    *_, end = forked(session, 1)
    assert end.reply == "Saved."
    with Journal() as journal:
        (root,) = fork_tree(journal, end.session)
    assert root.children[0].end.reply == "Saved."
