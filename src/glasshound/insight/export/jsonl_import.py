"""Imports a JSONL export. The file is untrusted, so all of it is checked before any of it is stored."""

import codecs
import hashlib
import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, assert_never

import msgspec
from msgspec.structs import replace

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage
from glasshound.insight.export.bundle import BOOKKEEPING
from glasshound.insight.export.jsonl import RECORDS, VERSION, End, File, Header, Owner, Picture, Record
from glasshound.insight.media import media_of
from glasshound.journal.conversation import Conversation
from glasshound.journal.request_delta import DeltaCodec
from glasshound.journal.store import ImportedSession, Journal

MAX_BYTES = 500_000_000
MAX_EVENTS = 2_000_000  # an inherited event counts for each session that has it
MAX_SESSIONS = 10_000
MAX_DEPTH = 20  # of sub-agents
MAX_REQUEST = 200_000_000  # bytes once unpacked, since a few lines that repeat each other can expand without limit
_ID = re.compile(r"[0-9a-f]{10}")
_SESSION_FIELDS = ("session", "ancestor", "parent", "child")
_TYPES: dict[str, type[Record | events.AnyEvent]] = {**events.TYPES, **RECORDS}
_CODE = re.compile(r"\w+\.[\w.-]+", re.ASCII)  # its first part names a locale file
_MEDIA_TYPE = re.compile(r"image/(png|jpeg|gif|webp)|(audio|video)/[a-z\d-]+")  # the web UI serves it as this
_DATA_ERRORS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)
_WITHOUT_MESSAGES = (  # none that a front end translates
    *events.STREAMED, *BOOKKEEPING, events.RunStart, events.Fork, events.Instructions, events.StepStart, events.Request,
    events.ModelInfo, events.Context, events.ModelEnd, events.ToolCall, events.ToolResult, events.Reminder,
    events.Steering, events.CompactionStart, events.Compaction, events.HistoryEdit, events.MediaDropped,
    events.SubAgentStart, events.SubAgentUsage, events.PromptChanged, events.RunEnd, events.Orientation,
    events.FolderRules, events.ResultsCleared, events.SubAgentChanges,
)  # fmt: skip


class _Peek(msgspec.Struct):
    type: str
    version: Any = None


def import_session(journal: Journal, path: Path) -> str:
    return SessionImport(path).store(journal)


class SessionImport:
    def __init__(self, path: Path) -> None:
        self.path, self.session = path, ""
        self.owners: dict[str, Owner] = {}
        self.events: dict[str, list[tuple[int, events.Event]]] = {}  # by owner, each with its line
        self.files: dict[str, bytes] = {}
        self.pictures: dict[str, dict[str, bytes]] = {}
        self.parents: dict[str, str] = {}
        self._line = 0
        self._checked: set[str] = set()
        self._applied = 0
        with self._locating_errors():
            self._read()
            self._check(self.session, ())

    def store(self, journal: Journal) -> str:
        """Store the sessions that the exported one needs. Return its id, which changes if it is taken."""
        needed = {owner for session in self._checked for owner, _ in self._lineage(session)}
        ids = {owner: secrets.token_hex(5) if journal.is_taken(owner) else owner for owner in needed}
        journal.add_imported([self._imported(owner, ids) for name, owner in self.owners.items() if name in needed])
        return ids[self.session]

    def _imported(self, owner: Owner, ids: dict[str, str]) -> ImportedSession:
        own = [_renamed(event, ids) for _, event in self.events[owner.session]]
        return ImportedSession(
            session=ids[owner.session],
            ancestor=ids.get(owner.ancestor or ""),
            ancestor_seq=owner.ancestor_seq,
            parent=ids.get(self.parents.get(owner.session, "")),
            hidden=owner.session not in self._checked,
            events=own,
            files=[self.files[digest] for digest in {media.digest for event in own for media in media_of(event)}],
            pictures=self.pictures.get(owner.session, {}),
        )

    @contextmanager
    def _locating_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GlasshoundError("export.unreadable", path=self.path, cause=error.strerror) from error
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise GlasshoundError("export.bad_line", where=f"{self.path}:{self._line}", cause=error) from error
        except GlasshoundError as error:
            error.data["where"] = f"{self.path}:{self._line}" if self._line else str(self.path)
            raise

    def _read(self) -> None:
        ended = False
        for line in self._lines():
            record = self._decoded(line)
            if ended or (self.session and isinstance(record, Header)):
                raise GlasshoundError("export.after_the_end")
            ended = isinstance(record, End)
            self._add(record)
        if not ended:
            raise GlasshoundError("export.cut_short" if self.session else "export.not_an_export")

    def _lines(self) -> Iterator[bytes]:
        left = MAX_BYTES
        if self.path.stat().st_size > left:
            raise GlasshoundError("export.too_large", limit=MAX_BYTES)
        with self.path.open("rb") as file:
            for self._line, line in enumerate(iter(partial(file.readline, MAX_BYTES + 1), b""), 1):
                if (left := left - len(line)) < 0:  # a pipe has no size beforehand
                    raise GlasshoundError("export.too_large", limit=MAX_BYTES)
                if line := line.removeprefix(codecs.BOM_UTF8).strip():
                    yield line

    def _decoded(self, line: bytes) -> Record | events.AnyEvent:
        if not self.session and b'"glasshound_export"' not in line:
            raise GlasshoundError("export.not_an_export")
        peek = msgspec.json.decode(line, type=_Peek)
        if peek.type == "glasshound_export" and peek.version != VERSION:
            raise GlasshoundError("export.other_version", version=str(peek.version)[:20], known=VERSION)
        if peek.type not in _TYPES:
            raise GlasshoundError("export.unknown_type", type=peek.type[:50])
        return msgspec.json.decode(line, type=_TYPES[peek.type])

    def _add(self, record: Record | events.AnyEvent) -> None:
        match record:
            case Header():
                self.session = record.session
            case Owner():
                self._add_owner(record)
            case File():
                if hashlib.sha256(record.data).hexdigest()[:32] != record.digest:
                    raise GlasshoundError("export.bad_value", field="digest")
                self.files[record.digest] = record.data
            case Picture():
                self.pictures.setdefault(record.session, {})[record.path] = record.data
            case events.Event():
                self._add_event(record)

    def _add_owner(self, owner: Owner) -> None:
        if len(self.owners) == MAX_SESSIONS:
            raise GlasshoundError("export.too_many_sessions", limit=MAX_SESSIONS)
        if owner.session in self.owners or (owner.ancestor is None) != (owner.ancestor_seq is None):
            raise GlasshoundError("export.bad_value", field="session")
        if owner.ancestor:
            self._require(owner.ancestor)
        self.owners[owner.session], self.events[owner.session] = owner, []

    def _add_event(self, event: events.AnyEvent) -> None:
        self._require(event.session)
        own = self.events[event.session]
        if event.seq <= (own[-1][1].seq if own else self.owners[event.session].ancestor_seq or 0):
            raise GlasshoundError("export.out_of_order", type=event.type)
        _check_event(event)
        own.append((self._line, event))

    def _require(self, session: str) -> None:
        if session not in self.owners:
            raise GlasshoundError("export.no_session", session=session[:50])

    def _lineage(self, session: str) -> list[tuple[str, int]]:
        chain, owner = [(session, 2**62)], self.owners[session]
        while owner.ancestor:
            chain.append((owner.ancestor, min(owner.ancestor_seq or 0, chain[-1][1])))
            owner = self.owners[owner.ancestor]
        return chain[::-1]

    def _check(self, session: str, above: tuple[str, ...]) -> None:
        self._require(session)
        if session in above or len(above) > MAX_DEPTH:
            raise GlasshoundError("export.too_deep", limit=MAX_DEPTH)
        if session in self._checked:
            return
        self._checked.add(session)
        history, starts = _HistoryChecker(self.files), []
        for owner, last in self._lineage(session):
            self._applied += len(self.events[owner]) + 1
            if self._applied > MAX_EVENTS:
                raise GlasshoundError("export.too_many_events", limit=MAX_EVENTS)
            for line, event in self.events[owner]:
                if event.seq > last:
                    break
                self._line = line
                history.check(event)
                if isinstance(event, events.SubAgentStart):
                    starts.append((self._line, event))
        for self._line, start in starts:
            if self.parents.setdefault(start.child, start.session) != start.session:
                raise GlasshoundError("export.bad_value", field="child")
            self._check(start.child, (*above, session))


def _renamed(event: events.Event, ids: dict[str, str]) -> events.Event:
    return replace(event, **{name: ids[old] for name in _SESSION_FIELDS if (old := getattr(event, name, None)) in ids})


def _check_event(event: events.AnyEvent) -> None:
    for field in _SESSION_FIELDS[1:]:
        if (named := getattr(event, field, None)) is not None and not _ID.fullmatch(named):
            raise GlasshoundError("export.bad_value", field=field)
    for field in ("seq", "turn", "step", "time"):
        if not 0 <= (getattr(event, field) or 0) < 2**33:
            raise GlasshoundError("export.bad_value", field=field)
    if isinstance(event, events.STREAMED):
        return
    if isinstance(event, events.RunStart | events.Fork) and not event.turn:
        raise GlasshoundError("export.bad_value", field="turn")
    if not all(_MEDIA_TYPE.fullmatch(media.media_type) for media in media_of(event)):
        raise GlasshoundError("export.bad_value", field="media_type")
    if not all(map(_translates, _messages_in(event))):
        raise GlasshoundError("export.bad_value", field="code")


def _messages_in(event: events.AnyEvent) -> Sequence[LocalizedMessage]:
    match event:
        case events.Notice() | events.Retry() | events.Error():
            return [LocalizedMessage(event.code, event.data)]
        case events.ApprovalRequest():
            return [LocalizedMessage(f"approval.{event.why}")]
        case events.Parsed():
            return event.errors
        case events.Rewind():
            return event.left
        case _ if not isinstance(event, _WITHOUT_MESSAGES):
            assert_never(event)
    return ()


def _translates(message: LocalizedMessage) -> bool:
    try:
        return bool(_CODE.fullmatch(message.code) and message.worded("en") and message.worded("zh-TW"))
    except _DATA_ERRORS:
        return False


class _HistoryChecker:
    """Applies one session's events as its readers will, to find any that would break them."""

    def __init__(self, files: Collection[str]) -> None:
        self._files, self._conversation, self._sizes = files, Conversation(), DeltaCodec()
        self._lengths: dict[str, int] = {}  # of the lists in the request before
        self._sub_agent_calls: set[str] = set()

    def check(self, event: events.Event) -> None:
        if isinstance(event, events.STREAMED):
            return
        if missing := [media.name for media in media_of(event) if media.digest not in self._files]:
            raise GlasshoundError("export.no_file", name=missing[0][:100])
        if isinstance(event, events.SubAgentStart):
            if event.call_id in self._sub_agent_calls:
                raise GlasshoundError("export.out_of_order", type=event.type)
            self._sub_agent_calls.add(event.call_id)
        try:
            self._conversation.apply_without_estimates(event)
            if isinstance(event, events.Request):
                self._measure(event)
        except _DATA_ERRORS as error:
            raise GlasshoundError("export.out_of_order", type=event.type) from error

    def _measure(self, request: events.Request) -> None:
        """Check the unpacked size cheaply, by unpacking the request with each item replaced by its size."""
        for field, layout in request.kept.items():
            if layout and not (field in self._lengths and isinstance(request.body[field], list)):
                raise TypeError(field)
            slices = [range(self._lengths[field])[part[0] : part[1]] for part in layout if isinstance(part, tuple)]
            taken = [part for part in layout if isinstance(part, int)]
            if min(taken, default=0) < 0:
                raise ValueError(field)
            if sum(map(len, slices)) > MAX_REQUEST // 200:
                raise GlasshoundError("export.request_too_large", limit=MAX_REQUEST)
        sizes = {
            field: [len(msgspec.json.encode(item)) for item in value] if isinstance(value, list) else 0
            for field, value in request.body.items()
        }
        whole = self._sizes.unpack(events.Request(sizes, request.kept))
        lists = {field: value for field, value in whole.body.items() if isinstance(value, list)}
        self._lengths = {field: len(value) for field, value in lists.items()}
        if sum(map(sum, lists.values())) > MAX_REQUEST:
            raise GlasshoundError("export.request_too_large", limit=MAX_REQUEST)
