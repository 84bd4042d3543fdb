"""The formats of an export. Each is loaded only when it is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang
from glasshound.core.lazy import load
from glasshound.journal.store import Journal


@dataclass(frozen=True)
class Format:
    name: str
    suffix: str
    media_type: str

    def file_name(self, session: str) -> str:
        return f"glasshound-{session}{self.suffix}"

    def write(self, journal: Journal, session: str, lang: Lang) -> Iterator[bytes]:
        if self.name == "html":
            yield load("glasshound.ui.web.export_html:session_html")(journal, session, lang).encode()
        else:
            yield from load(f"glasshound.insight.export.{self.name}:lines")(journal, session)


FORMATS = {
    one.name: one
    for one in (
        Format("html", ".html", "text/html"),
        Format("jsonl", ".jsonl", "application/jsonl"),
        Format("atif", ".atif.json", "application/json"),
        Format("otel", ".otel.json", "application/json"),
    )
}


def format_named(name: str) -> Format:
    if not (found := FORMATS.get(name.strip().lower())):
        raise GlasshoundError("export.no_format", name=name[:50], known=", ".join(FORMATS))
    return found
