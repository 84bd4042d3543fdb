"""The stored format. Its version is the number of migrations applied, kept in SQLite's `user_version`."""

import sqlite3
from collections.abc import Sequence

from glasshound.core.errors import GlasshoundError

# A query must contain this exact condition to use the index that skips streamed events.
NOT_STREAMED = "type NOT IN ('delta', 'token', 'tool_output', 'progress')"

# Append only: a released migration never changes.
MIGRATIONS: tuple[str, ...] = (
    """
    CREATE TABLE sessions (
        session TEXT PRIMARY KEY,
        folder TEXT NOT NULL,
        created REAL NOT NULL,
        updated REAL NOT NULL,
        turns INTEGER NOT NULL DEFAULT 0,
        name TEXT UNIQUE COLLATE NOCASE,
        title TEXT,
        agent TEXT,
        model TEXT,
        owner INTEGER,                       -- the process that last took the lock
        ancestor TEXT REFERENCES sessions,   -- a fork shares its events up to ancestor_seq
        ancestor_seq INTEGER,
        parent TEXT,                         -- the session whose call started this sub-agent
        parent_call TEXT,
        deleted INTEGER NOT NULL DEFAULT 0   -- hidden, but a fork still needs its events
    );
    CREATE INDEX sessions_by_time ON sessions (updated);
    CREATE INDEX sessions_by_ancestor ON sessions (ancestor) WHERE ancestor IS NOT NULL;
    CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;

    CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE blob_uses (
        session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        digest TEXT NOT NULL,
        PRIMARY KEY (session, digest)
    ) WITHOUT ROWID;
    CREATE INDEX blob_uses_by_digest ON blob_uses (digest);

    CREATE TABLE events (
        session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        seq INTEGER NOT NULL,
        type TEXT NOT NULL,
        time REAL NOT NULL,
        turn INTEGER,
        step INTEGER,
        data BLOB,     -- the event's own fields as JSON,
        digest TEXT,   -- or the blob that holds them
        PRIMARY KEY (session, seq)
    );

    CREATE TABLE said (session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE, text TEXT NOT NULL);
    CREATE INDEX said_by_session ON said (session);

    CREATE TABLE commands (
        id INTEGER PRIMARY KEY,
        session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        data BLOB NOT NULL
    );
    """,
    f"CREATE INDEX events_not_streamed ON events (session, seq) WHERE {NOT_STREAMED}",
    """
    ALTER TABLE sessions ADD COLUMN imported_seq INTEGER;  -- its events up to this one came from someone's file
    CREATE TABLE imported_pictures (
        session TEXT NOT NULL REFERENCES sessions ON DELETE CASCADE,
        path TEXT NOT NULL,
        digest TEXT NOT NULL,
        PRIMARY KEY (session, path)
    ) WITHOUT ROWID
    """,
    "ALTER TABLE sessions ADD COLUMN harness TEXT",
)


def migrate(db: sqlite3.Connection, migrations: Sequence[str] = MIGRATIONS) -> None:
    """Each step is one transaction. The caller keeps other processes from migrating at the same time."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(migrations):
        raise GlasshoundError("journal.too_new", version=version, known=len(migrations))
    for number, script in enumerate(migrations[version:], version + 1):
        with db:
            db.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number};")
