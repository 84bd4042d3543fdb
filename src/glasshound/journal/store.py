"""The journal: one SQLite file in the home, shared by every process."""

import os
import re
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Literal

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Notice
from glasshound.core.i18n import well_formed
from glasshound.core.turn_commands import Decide, Steer, Stop, TurnCommand
from glasshound.journal import disk_space, locks
from glasshound.journal.database import JournalFailure as JournalFailure
from glasshound.journal.event_log import DamagedSession as DamagedSession
from glasshound.journal.event_log import EventLog

CHECKPOINT_LOADED = "journal.checkpoint_loaded"  # the notice that a session loaded from a checkpoint begins with
MAX_SEARCH_TERMS = 50
MIN_ID_SEARCH = 4  # characters; a shorter word, such as "add", may begin an id by chance


class SessionInfo(msgspec.Struct, frozen=True):
    session: str
    folder: str
    created: float
    updated: float
    turns: int
    name: str | None
    title: str | None
    agent: str | None
    model: str | None
    ancestor: str | None
    ancestor_seq: int | None
    harness: str | None = None
    kind: Literal["session", "checkpoint"] = "session"


class ImportedSession(msgspec.Struct):
    """A session from another journal, ready to be stored in this one."""

    session: str
    ancestor: str | None
    ancestor_seq: int | None
    parent: str | None
    hidden: bool  # it is there only for the history that a fork shares
    events: Sequence[Event]
    files: Sequence[bytes]
    pictures: dict[str, bytes]  # by the path that a result gives


# A checkpoint shares turns with its ancestor, and has no event of its own. A fork has no turns until its first event.
_IS_CHECKPOINT = """(ancestor IS NOT NULL AND turns > 0
    AND NOT EXISTS (SELECT 1 FROM events WHERE events.session = sessions.session))"""
_SESSIONS = f"""SELECT {", ".join(SessionInfo.__struct_fields__[:-1])},
    CASE WHEN {_IS_CHECKPOINT} THEN 'checkpoint' ELSE 'session' END FROM sessions WHERE NOT deleted"""

_LISTED = "turns > 0 AND parent IS NULL"
_HAS_TERM = """(instr(casefold(coalesce(name, '') || char(10) || coalesce(title, '')), ?) OR instr(session, ?) = 1
    OR EXISTS (SELECT 1 FROM said WHERE said.session = sessions.session AND instr(text, ?)))"""

_UNSHARED = "NOT EXISTS (SELECT 1 FROM sessions AS fork WHERE fork.ancestor = sessions.session)"


class Journal(EventLog):
    # Sessions

    def create(self, folder: Path, ancestor: str | None = None, ancestor_seq: int | None = None) -> str:
        """Create a session. With an ancestor it is a fork, which shares that one's events up to `ancestor_seq`."""
        session, now = os.urandom(5).hex(), time.time()
        self._query(
            "INSERT INTO sessions (session, folder, created, updated, ancestor, ancestor_seq) VALUES (?,?,?,?,?,?)",
            [session, folder, now, now, ancestor, ancestor_seq],
        )
        return session

    def sessions(
        self,
        folder: Path | Collection[str] | None = None,
        search: str = "",
        limit: int = -1,
        checkpoints: bool | Literal["only"] = False,
        offset: int = 0,
        phrase: str = "",
    ) -> list[SessionInfo]:
        """List the sessions of a folder, of several or of all, newest first, without sub-agents.

        Each word of `search` must be in a session's name, prompts or replies, or begin its id. A `phrase` must be in
        one of them whole.
        """
        conditions, values = [_LISTED], list[object]()
        if folder is not None:
            folders = [folder] if isinstance(folder, Path) else folder
            conditions.append("folder IN (SELECT value FROM json_each(?))")
            values.append(msgspec.json.encode([well_formed(str(one)) for one in folders]).decode())
        if checkpoints is not True:
            conditions.append(_IS_CHECKPOINT if checkpoints else f"NOT {_IS_CHECKPOINT}")
        for term in search_terms(search):
            conditions.append(_HAS_TERM)
            values += [term, term if len(term) >= MIN_ID_SEARCH else None, term]
        if phrase:
            conditions.append(_HAS_TERM)
            values += [phrase.casefold(), None, phrase.casefold()]
        query = f"{_SESSIONS} AND {' AND '.join(conditions)} ORDER BY updated DESC LIMIT ? OFFSET ?"
        return [SessionInfo(*row) for row in self._query(query, [*values, limit, offset])]

    def folders(self) -> dict[str, int]:
        """Count the sessions and checkpoints of each folder, the latest used first. Imported ones are under ""."""
        query = f"SELECT folder, count(*) FROM sessions WHERE NOT deleted AND {_LISTED} GROUP BY folder"
        return dict(self._query(f"{query} ORDER BY max(updated) DESC"))

    def listing_version(self) -> object:
        """Return a value that changes when a listed session is added, used, renamed or deleted."""
        totals = "count(*), total(updated), group_concat(session || name)"
        return self._query(f"SELECT {totals} FROM sessions WHERE NOT deleted AND {_LISTED}")

    def exists(self, session: str) -> bool:
        return bool(self._query("SELECT 1 FROM sessions WHERE session = ? AND NOT deleted", [session]))

    def find(self, key: str) -> SessionInfo:
        """Find a session by id, by name, or by the start of an id."""
        key = key.strip()
        rows = self._query(f"{_SESSIONS} AND (session = ?1 OR name = ?1)", [key])
        if key and not rows:
            rows = self._query(f"{_SESSIONS} AND substr(session, 1, length(?1)) = lower(?1)", [key])
        if len(rows) != 1:
            raise GlasshoundError("journal.ambiguous" if rows else "journal.no_session", key=key, count=len(rows))
        return SessionInfo(*rows[0])

    def fork_tree(self, session: str) -> list[SessionInfo]:
        """List a session's oldest ancestor and all forks that descend from it, oldest first."""
        rows = self._query(
            f"""WITH RECURSIVE tree(id) AS (SELECT ? UNION SELECT session FROM sessions JOIN tree ON ancestor = id)
            {_SESSIONS} AND turns > 0 AND session IN tree AND NOT {_IS_CHECKPOINT} ORDER BY created""",
            [self._lineage(session)[0][0]],
        )
        return [SessionInfo(*row) for row in rows]

    def rename(self, session: str, name: str) -> None:
        with self._transaction():
            self._set_name(session, name)

    def _set_name(self, session: str, name: str) -> None:
        name = " ".join(name.split())
        if self._query("SELECT 1 FROM sessions WHERE (name = ?1 OR session = ?1) AND session != ?2", [name, session]):
            raise GlasshoundError("journal.name_taken", name=name)
        self._query("UPDATE sessions SET name = ? WHERE session = ?", [name or None, session])

    def delete(self, *sessions: str) -> None:
        """Delete sessions with their sub-agents. History that a fork shares stays until that fork is deleted too."""
        # An empty session frees nothing, and one is deleted at many an exit.
        frees_space = any(self._query("SELECT 1 FROM sessions WHERE session = ? AND turns", [one]) for one in sessions)
        if frees_space:  # finish any that a kill left half deleted
            half_deleted = self._query(f"SELECT session FROM sessions WHERE deleted AND {_UNSHARED}")
            sessions += tuple(one for (one,) in half_deleted)
        removed: set[str] = set()
        try:
            for session in sessions:
                with self._take_lock(session):
                    self._delete_one(session, removed, use_reserve=frees_space)
            if frees_space:
                self._shrink()
        finally:
            for gone in removed:
                self._retry_if_full(partial(self._delete_files, gone))
        self._reserve.fit(self._db)

    def _delete_one(self, session: str, removed: set[str], use_reserve: bool) -> None:
        if not self._has_forks(session):
            with suppress(JournalFailure):  # on a full disk this may make room for the rest, or need some
                self._delete_files(session)
        try:
            with self._transaction():
                gone = self._remove(session, rows=-1)
        except JournalFailure as error:
            if not (use_reserve and disk_space.is_disk_full(error.__cause__)):
                raise
            gone = self._remove(session, rows=disk_space.TIGHT)  # each statement is now a small transaction of its own
        removed.update(gone)
        self._lock_path(session).unlink(missing_ok=True)

    def _delete_files(self, session: str) -> None:
        shutil.rmtree(self.spill(session), ignore_errors=True)
        if (marks := self.home / "snapshots" / session).is_dir():
            from glasshound.journal.snapshots.store import delete_session_snapshots

            with self._journal_errors():
                delete_session_snapshots(marks)

    def _remove(self, session: str, rows: int) -> list[str]:
        """Remove a session's rows, and return the sessions that are now gone, with sub-agents and deleted ancestors.

        One statement deletes at most so many `rows`, or all for -1.
        """
        removed = []
        self._delete_rows("UPDATE sessions SET deleted = 1, name = NULL WHERE session = ?", [session])
        for gone, _ in reversed(self._lineage(session)):
            if not self._query(f"SELECT 1 FROM sessions WHERE session = ? AND deleted AND {_UNSHARED}", [gone]):
                break
            for (child,) in self._query("SELECT session FROM sessions WHERE parent = ? AND NOT deleted", [gone]):
                with self._take_lock(child):
                    removed += self._remove(child, rows)
                    self._lock_path(child).unlink()
            for table in ("events", "said"):
                some = f"SELECT rowid FROM {table} WHERE session = ? LIMIT {rows}"
                while self._query(f"SELECT 1 FROM {table} WHERE session = ? LIMIT 1", [gone]):
                    self._delete_rows(f"DELETE FROM {table} WHERE rowid IN ({some})", [gone])
            for (digest,) in self._query("SELECT digest FROM blob_uses WHERE session = ?", [gone]):
                others = "SELECT 1 FROM blob_uses WHERE digest = ?1 AND session != ?2"
                self._delete_rows(f"DELETE FROM blobs WHERE digest = ?1 AND NOT EXISTS ({others})", [digest, gone])
                self._delete_rows("DELETE FROM blob_uses WHERE digest = ? AND session = ?", [digest, gone])
            self._delete_rows("DELETE FROM sessions WHERE session = ?", [gone])
            removed.append(gone)
        return removed

    def _delete_rows(self, sql: str, values: Sequence[object] = ()) -> None:
        if self._db.in_transaction:  # a failure ends the transaction, so this statement alone cannot be tried again
            self._query(sql, values)
        else:
            self._retry_if_full(partial(self._query, sql, values))

    def spill(self, session: str) -> Path:
        return self.home / "spill" / session

    def copy_data_files(self, ancestor: str, session: str) -> None:
        """The shared history may mention attachments, which the sandbox looks for in its own session's folder."""
        if (data := self.spill(ancestor) / "data").is_dir():
            self.spill(session).mkdir(mode=0o700, parents=True, exist_ok=True)
            shutil.copytree(data, self.spill(session) / "data", symlinks=True)

    # Checkpoints

    def save_checkpoint(self, session: str, name: str) -> bool:
        """Give a name to the session's history as it stands. Return whether an earlier checkpoint had that name."""
        with self._transaction():
            earlier = self._query(f"{_SESSIONS} AND name = ? AND {_IS_CHECKPOINT}", [" ".join(name.split())])
            for old in (SessionInfo(*row) for row in earlier):
                if self._query(f"{_SESSIONS} AND session = ?", [old.ancestor]) and not self._has_forks(old.session):
                    self._query("DELETE FROM sessions WHERE session = ?", [old.session])
                else:  # it may be the only way left to that history
                    self._set_name(old.session, "")
            self._set_name(self._branch(session, session, self.last_seq(session)), name)
        return bool(earlier)

    def session_to_resume(self, found: SessionInfo) -> SessionInfo:
        """A checkpoint never changes, so resuming one starts a new session with its history."""
        if found.kind != "checkpoint":
            return found
        assert found.ancestor and found.ancestor_seq is not None
        notice = Notice(CHECKPOINT_LOADED, {"name": found.name or found.session, "session": found.ancestor})
        data = msgspec.json.encode(notice)
        if unused := next((one for one in self.unused_loads(found) if not self.is_owned(one)), None):
            self._query("UPDATE sessions SET updated = ? WHERE session = ?", [time.time(), unused])
            return self.find(unused)
        with self._transaction():
            session = self._branch(found.session, found.ancestor, found.ancestor_seq)
            notice.session, notice.seq, notice.time = session, found.ancestor_seq + 1, time.time()
            self._insert([(notice, data)])
        with self._journal_errors():
            self.copy_data_files(found.ancestor, session)
        return self.find(session)

    def unused_loads(self, checkpoint: SessionInfo) -> list[str]:
        """List the sessions that were loaded from a checkpoint, and have had no turn, edit or name since."""
        rows = self._query(
            f"""SELECT session FROM sessions WHERE ancestor = ? AND ancestor_seq = ? AND name IS NULL AND NOT deleted
            AND {_UNSHARED} AND NOT EXISTS (SELECT 1 FROM events WHERE events.session = sessions.session
            AND type NOT IN ('notice', 'plugin_message', 'plugin_error'))""",
            [checkpoint.ancestor, checkpoint.ancestor_seq],
        )
        loaded = {"name": checkpoint.name or checkpoint.session, "session": checkpoint.ancestor}
        firsts = ((one, next(iter(self.stored_events(one, checkpoint.ancestor_seq or 0)), None)) for (one,) in rows)
        return [one for one, first in firsts if isinstance(first, Notice) and first.data == loaded]

    def _branch(self, like: str, ancestor: str, ancestor_seq: int) -> str:
        """Add a session that shares an ancestor's events, and has the folder, title, agent and model of `like`."""
        session, copied = os.urandom(5).hex(), "folder, turns, title, agent, model, harness"
        self._query(
            f"""INSERT INTO sessions (session, created, updated, ancestor, ancestor_seq, {copied})
            SELECT ?1, ?2, ?2, ?3, ?4, {copied} FROM sessions WHERE session = ?5""",
            [session, time.time(), ancestor, ancestor_seq, like],
        )
        return session

    def _has_forks(self, session: str) -> bool:
        return bool(self._query("SELECT 1 FROM sessions WHERE ancestor = ?", [session]))

    # Imported sessions

    def is_taken(self, key: str) -> bool:
        return bool(self._query("SELECT 1 FROM sessions WHERE session = ?1 OR name = ?1", [key]))

    def add_imported(self, sessions: Sequence[ImportedSession]) -> None:
        """Store all or none, ancestors first. Folder, agent and model are cleared, so a turn uses the user's own."""
        with self._transaction():
            for one in sessions:
                self._query(
                    "INSERT INTO sessions (session, folder, created, updated, ancestor, ancestor_seq)"
                    " VALUES (?1, '', ?2, ?2, ?3, ?4)",
                    [one.session, time.time(), one.ancestor, one.ancestor_seq],
                )
                for event in one.events:
                    unstamped = msgspec.structs.replace(event, seq=0, session="", time=0.0, turn=None, step=None)
                    self._insert([(event, msgspec.json.encode(unstamped))])
                for data in one.files:
                    self._put_blob(one.session, data)
                for path, data in one.pictures.items():
                    digest = self._put_blob(one.session, data)
                    self._query("INSERT INTO imported_pictures VALUES (?,?,?)", [one.session, path, digest])
                if one.ancestor:
                    self._index_shared_turns(one.session)
                self._query(
                    """UPDATE sessions SET folder = '', agent = NULL, model = NULL, harness = NULL, updated = created,
                    parent = ?, deleted = ?, imported_seq = ? WHERE session = ?""",
                    [one.parent, one.hidden, self.last_seq(one.session), one.session],
                )

    def is_imported(self, event: Event) -> bool:
        """Whether an event came from someone's file, in which case the paths and settings in it are not trusted."""
        query = "SELECT 1 FROM sessions WHERE session = ? AND imported_seq >= ?"
        return bool(self._query(query, [event.session, event.seq]))

    def imported_picture(self, session: str, path: str) -> bytes | None:
        rows = self._query("SELECT digest FROM imported_pictures WHERE session = ? AND path = ?", [session, path])
        return self.blob(rows[0][0]) if rows else None

    # Ownership, and commands from other processes

    def acquire(self, session: str) -> BinaryIO:
        """Lock a session for this process, until the returned file is closed."""
        if rows := self._query(f"SELECT name FROM sessions WHERE session = ? AND {_IS_CHECKPOINT}", [session]):
            raise GlasshoundError("journal.is_checkpoint", name=rows[0][0] or session)
        lock = self._take_lock(session)
        self._query("UPDATE sessions SET owner = ? WHERE session = ?", [os.getpid(), session])
        return lock

    def _take_lock(self, session: str) -> BinaryIO:
        with self._journal_errors():
            lock = locks.take(self._lock_path(session))
        if lock is None:
            ((owner,),) = self._query("SELECT owner FROM sessions WHERE session = ?", [session])
            raise GlasshoundError("journal.in_use", session=session, pid=owner)
        return lock

    def is_owned(self, session: str) -> bool:
        return locks.is_held(self._lock_path(session))

    def send_command(self, session: str, command: TurnCommand) -> None:
        """Queue a command for the process that runs a session. A sub-agent's approvals go to the root session."""
        while isinstance(command, Decide) and (parent := self.parent_of(session)):
            session = parent
        if not self.is_owned(session):
            raise GlasshoundError("journal.not_running", session=session)
        only_recorded = "SELECT 1 FROM sessions WHERE session = ? AND harness IN ('watch', 'client')"
        if not isinstance(command, Stop) and self._query(only_recorded, [session]):
            raise GlasshoundError("journal.only_recorded")
        self._query("INSERT INTO commands (session, data) VALUES (?, ?)", [session, msgspec.json.encode(command)])

    def take_commands(self, session: str, keep_steering: bool = False) -> list[TurnCommand]:
        queued = self._commands(session).items()
        taken = {id: command for id, command in queued if not (keep_steering and isinstance(command, Steer))}
        for id in taken:
            self.drop_command(id)
        return list(taken.values())

    def queued_steering(self, session: str) -> dict[int, str]:
        """Return the messages that no turn has read yet, by their ids."""
        queued = self._commands(session).items()
        return {id: one.text for id, one in queued if isinstance(one, Steer) and one.text.strip()}

    def drop_command(self, id: int) -> None:
        self._query("DELETE FROM commands WHERE id = ?", [id])

    def _commands(self, session: str) -> dict[int, TurnCommand]:
        rows = self._query("SELECT id, data FROM commands WHERE session = ? ORDER BY id", [session])
        return {id: msgspec.json.decode(data, type=TurnCommand) for id, data in rows}

    def _lock_path(self, session: str) -> Path:
        return self.home / "locks" / session


def search_terms(search: str) -> list[str]:
    """Split a search into words, and phrases in double quotes."""
    found = re.findall(r'"([^"]+)"|(\S+)', search.casefold())
    return list(dict.fromkeys(phrase or word for phrase, word in found))[:MAX_SEARCH_TERMS]
