import asyncio
import sqlite3

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Context, Request
from glasshound.journal.request_delta import DeltaCodec
from glasshound.journal.schema import MIGRATIONS, migrate
from glasshound.journal.store import Journal
from support.driving import drive, of, open_session, play
from support.scripted import call, say

ITEMS = st.lists(st.sampled_from([{"n": n} for n in range(6)]), max_size=8)
FIELD = ITEMS | st.sampled_from(["short", "long " * 60, None, {"text": "long " * 60}])
BODIES = st.lists(st.dictionaries(st.sampled_from("abc"), FIELD), max_size=6)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(BODIES, st.lists(st.text("ab森", max_size=6), max_size=6))
def test_packed_requests_and_contexts_are_rebuilt_exactly(bodies, texts):
    writer, reader = DeltaCodec(), DeltaCodec()
    for event in [*map(Request, bodies), *(Context(text, 1, 0) for text in texts)]:
        stored = msgspec.json.decode(msgspec.json.encode(writer.pack(event)), type=type(event))
        writer.unpack(stored)
        rebuilt = reader.unpack(stored)
        field = "body" if isinstance(event, Request) else "text"
        assert msgspec.json.encode(getattr(rebuilt, field)) == msgspec.json.encode(getattr(event, field))


def test_a_request_stores_only_what_is_new_even_when_the_rules_change(rig):
    rules = rig.write("AGENTS.md", "Use tabs.")
    first = drive(rig, call("list_files"), call("calculator", expression="1"), say("ok"))
    rules.write_text("Use spaces.")
    requests = of(first + drive(rig, prompt="More.", resume=first[0].session), "request")
    roles = [[message["role"] for message in request.body["messages"]] for request in requests]
    assert roles[1:] == [["assistant", "tool"], ["assistant", "tool"], ["system", "assistant", "user"]]
    assert not any(request.body["tools"] for request in requests[1:])
    with Journal() as journal:
        assert [request.body for request in of(journal.events(first[0].session), "request")] == rig.model.requests


def test_an_event_is_stored_before_anyone_hears_of_it(rig):
    with Journal() as journal:
        behind = []
        drive(
            rig,
            call("list_files"),
            react=lambda e: behind.append(e.type) if journal.last_seq(e.session) < e.seq else None,
        )
    assert set(behind) <= {"delta"}


def test_a_fork_shares_history_that_outlives_its_ancestor(rig):
    rig.write("big.txt", "a line of text\n" * 400)
    first = drive(rig, call("read_file", file_path="big.txt"), prompt="one")
    original = first[0].session
    drive(rig, prompt="two", resume=original)
    with Journal() as journal:
        fork = journal.create(rig.project, original, first[-1].seq)
        assert drive(rig, prompt="other", resume=fork)[0].seq == first[-1].seq + 1
        journal.delete(original)
        assert [info.session for info in journal.sessions()] == [fork]
        drive(rig, prompt="more", resume=fork)
        assert rig.sent("user") == ["one", "other", "more"] and len(rig.sent("tool")[0]) > 5000
        journal.delete(fork)
    with sqlite3.connect(rig.home / "journal.db") as db:
        tables = ("sessions", "events", "blobs", "blob_uses", "said")
        assert [db.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables] == [0] * 5


def test_a_session_has_one_owner_and_cannot_be_deleted_under_it(rig):
    async def work():
        async with open_session(rig) as session:
            await play(rig, session)
            with pytest.raises(GlasshoundError, match="running in another process"):
                open_session(rig, resume=session.id)
            with pytest.raises(GlasshoundError, match="running in another process"):
                session.journal.delete(session.id)
        return session.id

    assert drive(rig, say("mine now"), resume=asyncio.run(work()))[-1].reply == "mine now"


def test_events_and_fields_of_a_later_release_are_passed_over(rig):
    session = drive(rig, say("ok"))[0].session
    with sqlite3.connect(rig.home / "journal.db") as db:
        db.execute("INSERT INTO events VALUES (?, 100, 'weather', 0, 1, 1, '{}', NULL)", [session])
        db.execute("UPDATE events SET data = CAST('{\"mood\": 1}' AS BLOB) WHERE type = 'step_start'")
    assert drive(rig, say("ok"), resume=session)[0].seq == 101


def test_migrations_keep_the_data_and_a_failed_one_changes_nothing(rig):
    drive(rig)
    db = sqlite3.connect(rig.home / "journal.db", isolation_level=None)
    grow = "ALTER TABLE sessions ADD COLUMN colour TEXT"
    with pytest.raises(sqlite3.OperationalError):
        migrate(db, [*MIGRATIONS, f"{grow}; SELECT no_such_function()"])
    assert db.execute("PRAGMA user_version").fetchone() == (len(MIGRATIONS),)
    migrate(db, [*MIGRATIONS, grow])
    assert db.execute("SELECT turns, colour FROM sessions").fetchall() == [(1, None)]
    db.close()
    with pytest.raises(GlasshoundError, match="Upgrade Glasshound"):
        Journal()


def test_a_damaged_journal_is_named_and_left_alone(rig):
    file = rig.write(rig.home / "journal.db", "not a database " * 100)
    done = rig.cli("sessions")
    assert done.returncode == 1 and "journal.db" in done.stderr and "Traceback" not in done.stderr
    assert file.read_text() == "not a database " * 100


def test_only_the_owner_can_read_the_journal(rig):
    drive(rig)
    assert (rig.home / "journal.db").stat().st_mode & 0o077 == 0
