"""Deleting sessions gives the journal's room back, on a full disk too."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from glasshound.journal.store import Journal
from support.driving import drive
from support.rewinding import back, turn
from support.scripted import say, shell

MEGABYTE = 10**6


@pytest.fixture(params=["new", "without auto-vacuum"])
def sessions(rig, request):
    """A session of 3 MB, and a small one."""
    large, small = (drive(rig, say(reply))[0].session for reply in ("Large.", "Small."))
    with Journal() as journal:
        for _ in range(30):
            journal.put_blob(large, os.urandom(MEGABYTE // 10))
    if request.param != "new":
        with closing(sqlite3.connect(rig.home / "journal.db")) as db:
            db.executescript("PRAGMA auto_vacuum = NONE; VACUUM")
    return large, small


def size(home):
    return sum(file.stat().st_size for file in home.glob("journal.db*"))


@pytest.mark.slow
def test_the_room_comes_back_while_another_process_has_the_journal_open(rig, sessions):
    large, small = sessions
    with Journal() as other:
        assert size(rig.home) > 3 * MEGABYTE
        assert rig.cli("sessions", "delete", large).returncode == 0
        assert size(rig.home) < MEGABYTE / 4
        assert [*other.events(small)][-1].reply == "Small."
        other.check()


def on_a_full_disk(rig, script, room=0):
    """Runs the script with the home on a real file system of 24 MB, of which `room` kB are left."""
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.fail("this system does not allow user namespaces, so it cannot mount a file system for one process")
    (disk := rig.project / "disk").mkdir()
    setup = f"""mount -t tmpfs -o size=24m tmpfs {disk}; cp -a {rig.home} {disk}/home
    export GLASSHOUND_HOME={disk}/home
    glasshound() {{ {rig.command} "$@"; }}
    fill() {{ cat /dev/zero > {disk}/filler 2> /dev/null || truncate -s -{room}K {disk}/filler; }}"""
    command = ["unshare", "-rm", "sh", "-ec", f"{setup}\n{script}"]
    return subprocess.run(command, cwd=rig.project, env=rig.env, capture_output=True, text=True, timeout=60)


@pytest.mark.linux
@pytest.mark.parametrize("room", [0, 40, 200])
def test_sessions_are_listed_and_deleted_on_a_full_disk(rig, sessions, room):
    large, small = sessions
    script = f"""fill; glasshound sessions | wc -l; glasshound sessions delete {large} > /dev/null
    cat disk/home/journal.db* | wc -c; glasshound sessions | wc -l; glasshound events {small} | tail -1"""
    done = on_a_full_disk(rig, script, room)
    assert done.stderr == ""
    before, bytes_left, after, last_event = done.stdout.splitlines()
    assert (before, after) == ("2", "1")
    assert int(bytes_left) < MEGABYTE / 4
    assert "Small." in last_event


@pytest.mark.linux
def test_a_session_that_filled_the_disk_and_was_killed_is_deleted(rig):
    """Its last pages are only in the write-ahead log, and moving them into the journal takes room too."""
    kept = drive(rig, say("Kept."))[0].session
    filling = """import os
from glasshound.core.events import Notice, RunStart
from glasshound.core.secrets import Secrets
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal, JournalFailure
journal = Journal()
print(session := journal.create(journal.home), flush=True)
recorder = Recorder(journal, session, Secrets())
recorder.publish(next(event for event in journal.events(journal.sessions()[0].session) if isinstance(event, RunStart)))
try:
    while True:
        for size in (300, 900, 40_000):
            recorder.publish(Notice("any", {"text": os.urandom(size).hex()}))
except JournalFailure:
    os._exit(0)
"""
    script = f"""session=$({sys.executable} {rig.write("filling.py", filling)}); fill
    glasshound sessions delete $session > /dev/null; cat disk/home/journal* | wc -c
    glasshound events {kept} | tail -1"""
    done = on_a_full_disk(rig, script)
    assert done.stderr == ""
    bytes_left, last_event = done.stdout.splitlines()
    assert int(bytes_left) < MEGABYTE
    assert "Kept." in last_event


@pytest.mark.linux
def test_another_sessions_snapshots_outlive_a_delete_on_a_full_disk(rig):
    file = rig.write("a", "old\n")
    large = turn(rig, shell("head -c 5000000 /dev/urandom > noise"), shell("rm noise"))
    kept = turn(rig, shell("echo new > a"))
    script = f"fill; glasshound sessions delete {large}; rm -r {rig.home}; cp -a disk/home {rig.home}"
    assert on_a_full_disk(rig, script).stderr == ""
    assert sum(store.stat().st_size for store in rig.home.glob("snapshots/*.db")) < MEGABYTE / 4
    back(kept, 1)
    assert file.read_text() == "old\n"


@pytest.mark.linux
def test_with_no_room_and_no_reserve_a_delete_is_refused(rig, sessions):
    (rig.home / "journal-reserve").unlink()
    done = on_a_full_disk(rig, f"fill; glasshound sessions delete {sessions[0]} || glasshound sessions | wc -l")
    assert "Free about 5 MB" in done.stderr
    assert done.stdout == "2\n"


def test_a_delete_that_was_killed_halfway_is_finished_by_the_next(rig, sessions):
    large, small = sessions
    with closing(sqlite3.connect(rig.home / "journal.db")) as db, db:
        db.execute("UPDATE sessions SET deleted = 1 WHERE session = ?", (large,))
    assert rig.cli("sessions", "delete", small).returncode == 0
    assert size(rig.home) < MEGABYTE / 4
