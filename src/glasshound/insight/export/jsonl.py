"""A session as JSON lines. Events are written as they are stored, so each part of a request appears once."""

from collections.abc import Iterator
from itertools import groupby
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from glasshound.core import events
from glasshound.insight.export.bundle import Bundle
from glasshound.insight.media import media_of
from glasshound.journal.store import Journal

VERSION = 1
SessionId = Annotated[str, Meta(pattern=r"^[0-9a-f]{10}\Z")]  # it becomes the name of a lock and of a folder
_Seq = Annotated[int, Meta(ge=0, le=2**31)]


class Record(Struct, tag_field="type", omit_defaults=True):
    """A line that is not an event."""


class Header(Record, tag="glasshound_export"):
    version: int
    session: SessionId


class Owner(Record, tag="session"):
    """A session that owns some of the events: the exported one, an ancestor or a sub-agent."""

    session: SessionId
    ancestor: SessionId | None = None
    ancestor_seq: _Seq | None = None


class File(Record, tag="file"):
    """A media file, which events name by `digest`."""

    digest: str
    data: bytes


class Picture(Record, tag="picture"):
    """One of a result's `images`."""

    session: SessionId
    path: str
    data: bytes


class End(Record, tag="export_end"):
    """Without it, the file was cut short."""


RECORDS: dict[str, type[Record]] = {str(kind.__struct_config__.tag): kind for kind in Record.__subclasses__()}


def lines(journal: Journal, session: str) -> Iterator[bytes]:
    return (msgspec.json.encode(record) + b"\n" for record in _records(Bundle(journal, session)))


def _records(bundle: Bundle) -> Iterator[Record | events.Event]:
    yield Header(VERSION, bundle.session)
    written: set[str] = set()
    for owner, own in _owners(bundle):
        yield owner
        for event in own:
            yield event
            for media in media_of(event):
                if media.digest not in written:
                    written.add(media.digest)
                    yield File(media.digest, bundle.journal.blob(media.digest))
            if isinstance(event, events.ToolResult):
                for index, path in enumerate(event.images):
                    if data := bundle.picture(event, index):
                        yield Picture(event.session, path, data)
    yield End()


def _owners(bundle: Bundle) -> list[tuple[Owner, list[events.AnyEvent]]]:
    """Ancestors first, each with as many of its own events as any history needs."""
    found: dict[str, tuple[Owner, list[events.AnyEvent]]] = {}
    for session, history in bundle.histories.items():
        runs = {owner: list(run) for owner, run in groupby(history, lambda event: event.session)}
        runs.setdefault(session, [])
        before: events.Event | None = None
        for owner, own in runs.items():
            if owner not in found or len(own) > len(found[owner][1]):
                found[owner] = (Owner(owner, before.session, before.seq) if before else Owner(owner), own)
            before = own[-1] if own else None
    return list(found.values())
