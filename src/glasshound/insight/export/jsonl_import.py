"""Reads an exported file, which is someone else's data. All of it is checked before any of it is stored."""

import codecs
import hashlib
import re
import secrets
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import LocalizedMessage
from glasshound.insight.export.bundle import media_of
from glasshound.insight.export.jsonl import RECORDS, VERSION, End, File, Header, Owner, Picture, Record
from glasshound.journal.conversation import Conversation
from glasshound.journal.request_delta import DeltaCodec
from glasshound.journal.store import ImportedSession, Journal

# MERGED: What an imported event must be, beyond its types, for every view and a later turn to be safe with it.


MAX_REQUEST = 200_000_000  # bytes, once whole: a few lines that each repeat the last could stand for any number
_CODE = re.compile(r"\w+\.[\w.-]+", re.ASCII)  # its first part names a file of ours
_MEDIA_TYPE = re.compile(r"image/(png|jpeg|gif|webp)|(audio|video)/[a-z\d-]+")  # the page serves it as this
_MISFITS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


def check_event(event: events.Event) -> None:
    for field in ("seq", "turn", "step", "time"):
        if not 0 <= (getattr(event, field) or 0) < 2**33:
            raise GlasshoundError("export.bad_value", field=field)
    if isinstance(event, events.STREAMED):
        return
    if isinstance(event, events.RunStart | events.Fork) and not event.turn:
        raise GlasshoundError("export.bad_value", field="turn")
    if not all(_MEDIA_TYPE.fullmatch(media.media_type) for media in media_of(event)):
        raise GlasshoundError("export.bad_value", field="media_type")
    if not all(map(_can_be_worded, _phrases(event))):
        raise GlasshoundError("export.bad_value", field="code")


def _phrases(event: events.Event) -> Iterator[LocalizedMessage]:
    match event:
        case events.Notice() | events.Retry() | events.Error():
            yield LocalizedMessage(event.code, event.data)
        case events.ApprovalRequest():
            yield LocalizedMessage(f"approval.{event.why}")
        case _:
            for value in msgspec.structs.astuple(event):
                if isinstance(value, tuple):
                    yield from (item for item in value if isinstance(item, LocalizedMessage))


def _can_be_worded(phrase: LocalizedMessage) -> bool:
    try:
        return bool(_CODE.fullmatch(phrase.code) and phrase.worded("en") and phrase.worded("zh-TW"))
    except _MISFITS:
        return False


class _HistoryChecker:
    """Follows one session's events as its readers will."""

    def __init__(self, files: Collection[str]) -> None:
        self._files, self._conversation, self._sizes = files, Conversation(), DeltaCodec()
        self._lengths: dict[str, int] = {}  # of the lists in the request before
        self._errands: set[str] = set()

    def check(self, event: events.Event) -> None:
        if isinstance(event, events.STREAMED):
            return
        if missing := [media.name for media in media_of(event) if media.digest not in self._files]:
            raise GlasshoundError("export.no_file", name=missing[0][:100])
        if isinstance(event, events.SubAgentStart):
            if event.call_id in self._errands:
                raise GlasshoundError("export.out_of_order", type=event.type)
            self._errands.add(event.call_id)
        try:
            self._conversation.apply_without_estimates(event)
            if isinstance(event, events.Request):
                self._measure(event)
        except _MISFITS as error:
            raise GlasshoundError("export.out_of_order", type=event.type) from error

    def _measure(self, request: events.Request) -> None:
        """Unpacks the request with each item's size in the item's place."""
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
        assert isinstance(whole, events.Request)
        lists = {field: value for field, value in whole.body.items() if isinstance(value, list)}
        self._lengths = {field: len(value) for field, value in lists.items()}
        if sum(map(sum, lists.values())) > MAX_REQUEST:
            raise GlasshoundError("export.request_too_large", limit=MAX_REQUEST)


MAX_BYTES = 500_000_000
MAX_EVENTS = 2_000_000  # what is shared counts for each session that shares it
MAX_SESSIONS = 10_000
MAX_DEPTH = 20  # of sub-agents
_ID = re.compile(r"[0-9a-f]{10}")
_NAMING_SESSIONS = ("session", "ancestor", "parent", "child")  # fields of events
_DECODERS: dict[str, msgspec.json.Decoder[Record | events.Event]] = {
    name: msgspec.json.Decoder(kind) for name, kind in {**events.TYPES, **RECORDS}.items()
}


class _Glance(msgspec.Struct):
    type: str
    version: Any = None


_GLANCE = msgspec.json.Decoder(_Glance)


class SessionImport:
    def __init__(self, path: Path) -> None:
        self.path, self.session = path, ""
        self.holders: dict[str, Owner] = {}
        self.events: dict[str, list[tuple[int, events.Event]]] = {}  # by holder, each with its line
        self.files: dict[str, bytes] = {}
        self.pictures: dict[str, dict[str, bytes]] = {}
        self.parents: dict[str, str] = {}
        self._line = 0
        self._checked: set[str] = set()
        self._folded = 0
        with self._naming_the_line():
            self._read()
            self._check(self.session, ())

    def store(self, journal: Journal) -> str:
        """Sessions that the exported one does not lead to are left out."""
        needed = {holder for session in self._checked for holder, _ in self._lineage(session)}
        ids = {holder: secrets.token_hex(5) if journal.is_taken(holder) else holder for holder in needed}
        journal.add_imported([self._adopted(holder, ids) for name, holder in self.holders.items() if name in needed])
        return ids[self.session]

    def _adopted(self, holder: Owner, ids: dict[str, str]) -> ImportedSession:
        own = [_renamed(event, ids) for _, event in self.events[holder.session]]
        return ImportedSession(
            session=ids[holder.session],
            ancestor=ids.get(holder.ancestor or ""),
            ancestor_seq=holder.ancestor_seq,
            parent=ids.get(self.parents.get(holder.session, "")),
            hidden=holder.session not in self._checked,
            events=own,
            files=[self.files[digest] for digest in {media.digest for event in own for media in media_of(event)}],
            pictures=self.pictures.get(holder.session, {}),
        )

    @contextmanager
    def _naming_the_line(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GlasshoundError("export.unreadable", path=self.path, cause=error.strerror) from error
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise GlasshoundError("export.bad_line", where=f"{self.path}:{self._line}", cause=error) from error
        except GlasshoundError as error:
            error.data["where"] = f"{self.path}:{self._line}" if self._line else str(self.path)
            raise

    # Line by line

    def _read(self) -> None:
        ended = False
        for line in self._lines():
            record = self._decoded(line)
            if ended or (self.session and isinstance(record, Header)):
                raise GlasshoundError("export.after_the_end")
            ended = isinstance(record, End)
            self._take(record)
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

    def _decoded(self, line: bytes) -> Record | events.Event:
        if not self.session and b'"glasshound_export"' not in line:
            raise GlasshoundError("export.not_an_export")
        glance = _GLANCE.decode(line)
        if glance.type == "glasshound_export" and glance.version != VERSION:
            raise GlasshoundError("export.other_version", version=str(glance.version)[:20], known=VERSION)
        if glance.type not in _DECODERS:
            raise GlasshoundError("export.unknown_type", type=glance.type[:50])
        return _DECODERS[glance.type].decode(line)

    def _take(self, record: Record | events.Event) -> None:
        match record:
            case Header():
                self.session = record.session
            case Owner():
                self._take_holder(record)
            case File():
                if hashlib.sha256(record.data).hexdigest()[:32] != record.digest:
                    raise GlasshoundError("export.bad_value", field="digest")
                self.files[record.digest] = record.data
            case Picture():
                self.pictures.setdefault(record.session, {})[record.path] = record.data
            case events.Event():
                self._take_event(record)

    def _take_holder(self, holder: Owner) -> None:
        if len(self.holders) == MAX_SESSIONS:
            raise GlasshoundError("export.too_many_sessions", limit=MAX_SESSIONS)
        if holder.session in self.holders or (holder.ancestor is None) != (holder.ancestor_seq is None):
            raise GlasshoundError("export.bad_value", field="session")
        if holder.ancestor:
            self._require(holder.ancestor)
        self.holders[holder.session], self.events[holder.session] = holder, []

    def _take_event(self, event: events.Event) -> None:
        self._require(event.session)
        own = self.events[event.session]
        if event.seq <= (own[-1][1].seq if own else self.holders[event.session].ancestor_seq or 0):
            raise GlasshoundError("export.out_of_order", type=event.type)
        for field in _NAMING_SESSIONS[1:]:
            if (named := getattr(event, field, None)) is not None and not _ID.fullmatch(named):
                raise GlasshoundError("export.bad_value", field=field)
        check_event(event)
        own.append((self._line, event))

    def _require(self, session: str) -> None:
        if session not in self.holders:
            raise GlasshoundError("export.no_session", session=session[:50])

    # As a whole

    def _lineage(self, session: str) -> list[tuple[str, int]]:
        chain, holder = [(session, 2**62)], self.holders[session]
        while holder.ancestor:
            chain.append((holder.ancestor, min(holder.ancestor_seq or 0, chain[-1][1])))
            holder = self.holders[holder.ancestor]
        return chain[::-1]

    def _check(self, session: str, above: tuple[str, ...]) -> None:
        self._require(session)
        if session in above or len(above) > MAX_DEPTH:
            raise GlasshoundError("export.too_deep", limit=MAX_DEPTH)
        if session in self._checked:
            return
        self._checked.add(session)
        history, errands = _HistoryChecker(self.files), []
        for holder, last in self._lineage(session):
            self._folded += len(self.events[holder]) + 1
            if self._folded > MAX_EVENTS:
                raise GlasshoundError("export.too_many_events", limit=MAX_EVENTS)
            for line, event in self.events[holder]:
                if event.seq > last:
                    break
                self._line = line
                history.check(event)
                if isinstance(event, events.SubAgentStart):
                    errands.append((self._line, event))
        for self._line, errand in errands:
            if self.parents.setdefault(errand.child, errand.session) != errand.session:
                raise GlasshoundError("export.bad_value", field="child")
            self._check(errand.child, (*above, session))


def _renamed(event: events.Event, ids: dict[str, str]) -> events.Event:
    changes = {field: ids[old] for field in _NAMING_SESSIONS if (old := getattr(event, field, None)) in ids}
    return replace(event, **changes)


def import_session(journal: Journal, path: Path) -> str:
    """Gives the session's id, which is the file's own unless that is taken. All of the file is stored, or none."""
    return SessionImport(path).store(journal)
