"""Stores and reads events and their blobs. A fork reads its ancestors' events as its own."""

import hashlib
import zlib
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import cast

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import STREAMED, TYPES, AnyEvent, Event, Fork, Rewind, RunEnd, RunStart
from glasshound.journal.database import JournalFile
from glasshound.journal.request_delta import DeltaCodec
from glasshound.journal.schema import NOT_STREAMED

BLOB_BYTES = 2048  # past this size, a payload is stored once, compressed, under its hash
PAGE_EVENTS = 2000  # read at a time, so that no reader keeps a transaction open
_DAMAGE = (zlib.error, msgspec.DecodeError, ValueError, RecursionError)
_DECODERS = {name: msgspec.json.Decoder(kind) for name, kind in TYPES.items()}


class EventLog(JournalFile):
    def append(self, batch: Sequence[tuple[Event, bytes]]) -> None:
        """Store events, each with the JSON of its own fields: all of them or none."""
        with self._transaction(size=sum(len(data) for _, data in batch)):
            self._insert(batch)

    def _insert(self, batch: Sequence[tuple[Event, bytes]]) -> None:
        self._db.executemany("INSERT INTO events VALUES (?,?,?,?,?,?,?,?)", [self._row(*one) for one in batch])
        for event, _ in batch:
            if isinstance(event, (RunStart, RunEnd)):
                self._index(event)
            elif isinstance(event, Fork):
                self._index_fork(event)
            elif isinstance(event, Rewind):  # so that `-c` goes on from there
                self._query("UPDATE sessions SET updated = ? WHERE session = ?", [event.time, event.session])

    def _row(self, event: Event, data: bytes) -> tuple[object, ...]:
        payload = (None, self._put_blob(event.session, data)) if len(data) > BLOB_BYTES else (data, None)
        return event.session, event.seq, event.type, event.time, event.turn, event.step, *payload

    def events(self, session: str) -> Iterator[AnyEvent]:
        """Yield every event, with the deltas of requests and contexts expanded."""
        return cast(Iterator[AnyEvent], map(DeltaCodec().unpack, self.stored_events(session)))

    def stored_events(self, session: str, after: int = 0, skip: Collection[type[Event]] = ()) -> Iterator[AnyEvent]:
        """Yield events as stored, starting with those shared with ancestors. Types from a later release are skipped."""
        wanted = ",".join(f"'{name}'" for name, kind in TYPES.items() if kind not in skip)
        sparse = f"AND {NOT_STREAMED}" if set(STREAMED) <= set(skip) else ""
        for holder, last in self._lineage(session):
            while rows := self._query(
                f"""SELECT seq, type, time, turn, step, CAST(events.data AS BLOB), CAST(blobs.data AS BLOB)
                FROM events LEFT JOIN blobs USING (digest)
                WHERE session = ? AND seq > ? AND seq <= ? AND type IN ({wanted}) {sparse}
                ORDER BY seq LIMIT {PAGE_EVENTS}""",
                [holder, after, last],
            ):
                for after, kind, *stamps, data, blob in rows:
                    try:
                        event = _DECODERS[kind].decode(data or _decompress(blob))
                    except _DAMAGE as error:
                        raise self._damaged(session, f"{kind} #{after}", error) from error
                    event.seq, event.session, (event.time, event.turn, event.step) = after, holder, stamps
                    yield event

    def event(self, session: str, seq: int) -> AnyEvent | None:
        return next((event for event in islice(self.stored_events(session, seq - 1), 1) if event.seq == seq), None)

    def last_event(self, session: str, *kinds: type[Event]) -> AnyEvent | None:
        """Return the latest event of these kinds, which must not be streamed ones, without reading the others."""
        wanted = ",".join(f"'{kind.__struct_config__.tag}'" for kind in kinds)
        query = f"SELECT seq FROM events WHERE session = ? AND seq <= ? AND type IN ({wanted}) AND {NOT_STREAMED}"
        for holder, last in reversed(self._lineage(session)):
            if rows := self._query(f"{query} ORDER BY seq DESC LIMIT 1", [holder, last]):
                return self.event(session, rows[0][0])
        return None

    def last_seq(self, session: str) -> int:
        ((seq,),) = self._query(
            """SELECT coalesce((SELECT max(seq) FROM events WHERE session = ?1), ancestor_seq, 0)
            FROM sessions WHERE session = ?1""",
            [session],
        )
        return int(seq)

    def put_blob(self, session: str, data: bytes) -> str:
        with self._transaction():
            return self._put_blob(session, data)

    def blob(self, digest: str, session: str | None = None) -> bytes:
        """Read a blob. If it is damaged, the error names `session`, or else the latest session that uses it."""
        rows = self._query("SELECT CAST(data AS BLOB) FROM blobs WHERE digest = ?", [digest])
        try:
            return _decompress(rows[0][0] if rows else None)
        except _DAMAGE as error:
            query = "SELECT session FROM sessions JOIN blob_uses USING (session) WHERE digest = ? ORDER BY updated"
            users = self._query(query, [digest]) or [("?",)]
            raise self._damaged(session or users[-1][0], f"blob {digest[:8]}", error) from error

    def _damaged(self, session: str, part: str, cause: Exception) -> "DamagedSession":
        """A sub-agent's damage is reported for the session that the user knows."""
        while parent := self.parent_of(session):
            session = parent
        return DamagedSession("journal.damaged_session", session=session, part=part, cause=cause, path=self.path)

    def _put_blob(self, session: str, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()[:32]
        # A stored copy that differs is replaced, or one damaged system prompt would spoil every later session.
        self._db.execute(
            "INSERT INTO blobs VALUES (?1, ?2) ON CONFLICT (digest) DO UPDATE SET data = ?2 WHERE data IS NOT ?2",
            (digest, zlib.compress(data, 1)),
        )
        self._db.execute("INSERT OR IGNORE INTO blob_uses VALUES (?, ?)", (session, digest))
        return digest

    def _index(self, event: RunStart | RunEnd) -> None:
        """Update the tables that listing and searching use."""
        text = event.prompt if isinstance(event, RunStart) else event.reply
        self._query("INSERT INTO said VALUES (?, ?)", [event.session, text.casefold()])
        self._query("UPDATE sessions SET updated = ? WHERE session = ?", [event.time, event.session])
        if isinstance(event, RunStart):
            files = [*(Path(section.source).name for section in event.attached), *(media.name for media in event.media)]
            title = " ".join((event.invoked.as_typed if event.invoked else text)[:400].split() or files)[:80]
            self._query(
                "UPDATE sessions SET turns = ?, folder = ?, agent = ?, model = ?, harness = ? WHERE session = ?",
                [
                    event.turn,
                    event.folder,
                    *(event.returns_to or (event.agent, event.model)),
                    event.harness,
                    event.session,
                ],
            )
            self._query(  # these stay as the first turn set them
                """UPDATE sessions SET title = coalesce(title, ?), parent = coalesce(parent, ?),
                parent_call = coalesce(parent_call, ?) WHERE session = ?""",
                [title, event.parent, event.parent_call, event.session],
            )

    def _index_fork(self, fork: Fork) -> None:
        title = " ".join((fork.prompt or "")[:400].split())[:80] if fork.turn == 1 else None
        self._query("INSERT INTO said VALUES (?, ?)", [fork.session, (fork.prompt or "").casefold()])
        self._query(
            """UPDATE sessions SET turns = ?, agent = ?, model = ?,
            title = coalesce(?, (SELECT title FROM sessions WHERE session = ?)) WHERE session = ?""",
            [fork.turn, *(fork.returns_to or (fork.agent, fork.model)), title or None, fork.ancestor, fork.session],
        )

    def _index_shared_turns(self, session: str) -> None:
        """A checkpoint, or a session that was loaded from one, may have no turn of its own to be listed by."""
        others = [kind for kind in TYPES.values() if kind is not RunStart]
        turns = max((start.turn or 0 for start in self.stored_events(session, skip=others)), default=0)
        self._query(
            """UPDATE sessions SET turns = ?1, title = (SELECT title FROM sessions WHERE session = ?2)
            WHERE session = ?3 AND turns = 0""",
            [turns, self.ancestors(session)[0], session],
        )

    def _lineage(self, session: str) -> list[tuple[str, int]]:
        """List each session that holds part of this one's history, oldest first, with the last seq that counts."""
        chain = [(session, 2**62)]
        query = "SELECT ancestor, ancestor_seq FROM sessions WHERE session = ? AND ancestor IS NOT NULL"
        while rows := self._query(query, [chain[0][0]]):
            chain.insert(0, (rows[0][0], min(rows[0][1], chain[0][1])))
        return chain

    def parent_of(self, session: str) -> str | None:
        """The session whose call started this sub-agent."""
        rows = self._query("SELECT parent FROM sessions WHERE session = ?", [session])
        return rows[0][0] if rows else None

    def ancestors(self, session: str) -> list[str]:
        """List the sessions that this one was forked from, oldest first, including deleted ones."""
        return [holder for holder, _ in self._lineage(session)[:-1]]

    def damaged_sessions(self) -> Iterator["DamagedSession"]:
        """Read every payload, and yield an error for each damaged session. A fork shares its ancestors' damage."""
        sound: set[str] = set()
        uses = """WITH RECURSIVE holders(id) AS (
            SELECT ?1 UNION SELECT ancestor FROM sessions JOIN holders ON session = id
        )
        SELECT digest FROM blob_uses JOIN sessions USING (session)
        WHERE session IN holders AND (session = ?1 OR deleted)"""
        for (session,) in self._query("SELECT session FROM sessions WHERE NOT deleted ORDER BY created"):
            try:
                deque(self.stored_events(session), maxlen=0)
                for (digest,) in self._query(uses, [session]):
                    if digest not in sound:
                        self.blob(digest, session)
                        sound.add(digest)
            except DamagedSession as error:
                yield error


def _decompress(blob: bytes | None) -> bytes:
    if blob is None:
        raise ValueError("missing")
    return zlib.decompress(blob)


class DamagedSession(GlasshoundError):
    """One session cannot be read. The others can, so code that reads many skips it."""
