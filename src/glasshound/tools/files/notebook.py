"""A Jupyter notebook as the text of its cells. An edit rewrites only the JSON of what it changes."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import line_ending
from glasshound.core.messages import Json
from glasshound.tools.files.diff import lines_of, same_lines
from glasshound.tools.files.text import Draft, Splice, splice, with_lf

MAX_READ_BYTES = 100_000_000
OUTPUT_LINES = 10  # from each end
OUTPUT_LINE_CHARACTERS = 300
_SEPARATOR = re.compile(r"[\s,:]*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LABEL = re.compile(rb"(?m)^\[\w+ cell id=[\w-]+\]$")
_CELL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
# The fields that nbformat 4 requires, by the type of the cell or output. It allows few others.
_TEXT, _COUNT = str | list, int | None
_NOTEBOOK_FIELDS = {"cells": list, "metadata": dict, "nbformat": int, "nbformat_minor": int}
_CELL_FIELDS: dict[str, Json] = {
    "code": {"source": _TEXT, "metadata": dict, "outputs": list, "execution_count": _COUNT},
    "markdown": {"source": _TEXT, "metadata": dict},
    "raw": {"source": _TEXT, "metadata": dict},
}
_OUTPUT_FIELDS: dict[str, Json] = {
    "stream": {"name": str, "text": _TEXT},
    "display_data": {"data": dict, "metadata": dict},
    "execute_result": {"data": dict, "metadata": dict, "execution_count": _COUNT},
    "error": {"ename": str, "evalue": str, "traceback": list},
}


class _Place(NamedTuple):
    """Where a value lies in the JSON text."""

    start: int
    end: int


class Notebook(Draft):
    """`text` is the view that read_file shows, and only the cells' sources in it can be changed."""

    def __init__(self, name: str, utf8: bytes, parsed: Json) -> None:
        self.name, self.parsed = name, parsed
        self._json = utf8.decode(errors="surrogateescape")
        self._newline = line_ending(utf8).decode()
        self._escapes = utf8.isascii() and re.search(rb"(?<!\\)\\u(?!00[0-7])", utf8) is not None
        indent = re.match(r'\ufeff?\s*\{\s*\n([ \t]*)"', self._json)
        self._indent = indent[1] if indent else None
        self._first_sources = self._sources_view()
        self._render()

    @property
    def cells(self) -> list[Json]:
        cells: list[Json] = self.parsed["cells"]
        return cells

    @property
    def utf8(self) -> bytes:
        return self._json.encode(errors="surrogateescape")

    def label(self, index: int) -> str:
        own = self.cells[index].get("id")
        return own if isinstance(own, str) and re.fullmatch(r"[\w-]+", own) else f"cell-{index}"

    def is_editable(self, start: int, end: int) -> bool:
        index = bisect_right(self._sources, end, key=lambda place: place.start) - 1
        return index >= 0 and (start < self._sources[index].end or end == self._sources[index].start)

    def shown_change(self) -> tuple[bytes, bytes]:
        return self._first_sources, self._sources_view()

    def change(self, spans: Sequence[Splice]) -> None:
        by_cell: dict[int, list[Splice]] = {}
        for span in spans:
            for part in [span] if self._cell_of(span) is not None else self._changed_lines(span):
                if (index := self._cell_of(part)) is None or _LABEL.search(part.new):
                    raise GlasshoundError("notebook.not_source", where=self.name)
                offset = self._sources[index].start
                by_cell.setdefault(index, []).append(Splice(part.start - offset, part.end - offset, part.new))
        new = {index: splice(_source_lines(self.cells[index]), parts) for index, parts in by_cell.items()}
        self.set_sources({index: text.removesuffix(b"\n").decode(errors="replace") for index, text in new.items()})

    def set_sources(self, sources: dict[int, str]) -> None:
        places, values = self._cell_places(), {}
        for index, source in sorted(sources.items()):
            cell = self.cells[index]
            if source != _joined(cell["source"]):
                cell["source"] = source if isinstance(cell["source"], str) else source_list(source)
                values[self._members(places[index].start)["source"]] = cell["source"]
        self._write(values)
        self._render()

    def set_cell(self, index: int, cell: Json) -> None:
        self._write({self._cell_places()[index]: cell})
        self.cells[index] = cell
        self._render()

    def insert(self, index: int, cell: Json) -> None:
        if places := self._cell_places():
            beside = places[min(index, len(places) - 1)]
            new, margin = self._dumped(cell, beside.start), self._margin(beside.start)
            at, text = (beside.start, f"{new},{margin}") if index < len(places) else (beside.end, f",{margin}{new}")
            self._json = self._json[:at] + text + self._json[at:]
        else:
            self._write({self._top()["cells"]: [cell]})
        self.cells.insert(index, cell)
        self._render()

    def delete(self, index: int) -> None:
        places = self._cell_places()
        if len(places) == 1:
            self._write({self._top()["cells"]: []})
        else:
            start, end = (places[index - 1].end, places[index].end) if index else (places[0].start, places[1].start)
            self._json = self._json[:start] + self._json[end:]
        del self.cells[index]
        self._render()

    def _render(self) -> None:
        view, self._sources = bytearray(), list[_Place]()
        for index, cell in enumerate(self.cells):
            view += _encoded(f"[{cell['cell_type']} cell id={self.label(index)}]\n")
            source = with_lf(_source_lines(cell))
            self._sources.append(_Place(len(view), len(view) + len(source)))
            view += source + _encoded(_outputs(cell))
        self._view = bytes(view)

    @property
    def text(self) -> bytes:
        return self._view

    def _sources_view(self) -> bytes:
        """Without outputs and numbers, which would add to a diff lines that did not change."""
        return b"".join(_encoded(f"[{cell['cell_type']} cell]\n") + _source_lines(cell) for cell in self.cells)

    def _cell_of(self, span: Splice) -> int | None:
        index = bisect_right(self._sources, span.start, key=lambda place: place.start) - 1
        return index if index >= 0 and span.end <= self._sources[index].end else None

    def _changed_lines(self, span: Splice) -> Iterator[Splice]:
        """Split a span that also quotes labels or outputs into the parts that it changes."""
        old, new = lines_of(self.text[span.start : span.end]), lines_of(span.new)
        position, a, b = span.start, 0, 0
        for same in same_lines(old, new):
            end = position + sum(map(len, old[a : same.a]))
            if (a, b) != (same.a, same.b):
                yield Splice(position, end, b"".join(new[b : same.b]))
            a, b = same.a + same.size, same.b + same.size
            position = end + sum(map(len, old[same.a : a]))

    def _values(self, start: int) -> Iterator[_Place]:
        """Yield the items of the array that begins here, or the keys and values of the object."""
        position, decoder = start + 1, json.JSONDecoder()
        while self._json[position := _SEPARATOR.match(self._json, position).end()] not in "]}":  # type: ignore[union-attr]
            yield (place := _Place(position, decoder.raw_decode(self._json, position)[1]))
            position = place.end

    def _members(self, start: int) -> dict[str, _Place]:
        places = list(self._values(start))
        return {
            json.loads(self._json[slice(*key)]): value for key, value in zip(places[::2], places[1::2], strict=True)
        }

    def _top(self) -> dict[str, _Place]:
        return self._members(self._json.index("{"))

    def _cell_places(self) -> list[_Place]:
        return list(self._values(self._top()["cells"].start))

    def _margin(self, position: int) -> str:
        """Return a line break, and the indentation of the line at this position."""
        if self._indent is None:
            return ""
        line = self._json[self._json.rfind("\n", 0, position) + 1 : position]
        return self._newline + line.removesuffix(line.lstrip())

    def _dumped(self, value: Any, position: int) -> str:
        text = json.dumps(value, indent=self._indent, ensure_ascii=self._escapes)
        return text.encode(errors="backslashreplace").decode().replace("\n", self._margin(position))

    def _write(self, values: Mapping[_Place, Any]) -> None:
        """The places are in order."""
        parts, used = [], 0
        for place, value in values.items():
            parts += [self._json[used : place.start], self._dumped(value, place.start)]
            used = place.end
        self._json = "".join([*parts, self._json[used:]])


def is_notebook(path: Path | str) -> bool:
    return str(path).lower().endswith(".ipynb")


def open_notebook(path: Path, name: str, utf8: bytes) -> Notebook | None:
    """Return None for any other file, and for a notebook so damaged that it must be mended as text."""
    with suppress(ValueError, RecursionError):
        if is_notebook(path) and _has_cells(parsed := _parse(utf8)):
            return Notebook(name, utf8, parsed)
    return None


def notebook_view(path: Path, file: BinaryIO) -> bytes | None:
    if not is_notebook(path):
        return None
    file.seek(0)
    notebook = open_notebook(path, "", file.read(MAX_READ_BYTES))
    return notebook.text if notebook and notebook.cells else None


def refuse_invalid_notebook(path: Path, name: str, old: bytes, new: bytes) -> None:
    """An edit may not add a fault. A damaged notebook can be mended in steps, as after a merge conflict."""
    if not is_notebook(path) or (old.strip() and not open_notebook(path, name, old)):
        return
    known = set(_faults(old)) if old.strip() else set()
    if fault := next((fault for fault in _faults(new) if fault not in known), None):
        raise GlasshoundError("notebook.would_be_invalid", path=name, cause=fault)


def has_cell_ids(parsed: Json) -> bool:
    """Before nbformat 4.5, a cell with an id is invalid."""
    return isinstance(minor := parsed.get("nbformat_minor"), int) and minor >= 5


def source_list(source: str) -> list[str]:
    return re.findall(r"[^\n]*\n|[^\n]+", source)


def _parse(utf8: bytes) -> Any:
    return json.loads(utf8.decode("utf-8-sig", errors="surrogateescape"))


def _is_text(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and all(isinstance(line, str) for line in value))


def _has_cells(parsed: Any) -> bool:
    cells = parsed.get("cells") if isinstance(parsed, dict) else None
    return isinstance(cells, list) and all(
        isinstance(cell, dict) and isinstance(cell.get("cell_type"), str) and _is_text(cell.get("source"))
        for cell in cells
    )


def _faults(utf8: bytes) -> Iterator[str]:
    """Yield the rules of nbformat 4 that the text breaks, in the format's own terms."""
    try:
        parsed = _parse(utf8)
    except (ValueError, RecursionError) as error:
        yield f"JSON: {error}"
        return
    if not _has_cells(parsed):
        yield "cells: [{cell_type, source}]"
        return
    yield from _field_faults(parsed, "", _NOTEBOOK_FIELDS)
    for part, fields in {"kernelspec": ("name", "display_name"), "language_info": ("name",)}.items():
        if isinstance(metadata := parsed.get("metadata"), dict) and part in metadata:
            given = metadata[part] if isinstance(metadata[part], dict) else {}
            yield from (f"metadata.{part}.{key}: str" for key in fields if not isinstance(given.get(key), str))
    for cell in parsed["cells"]:
        optional = ("id",) if cell["cell_type"] == "code" else ("id", "attachments")
        yield from _typed_faults(cell, "cell", _CELL_FIELDS, optional)
        for output in _listed(cell.get("outputs")):
            yield from _typed_faults(output, "output", _OUTPUT_FIELDS)
    ids = [cell["id"] for cell in parsed["cells"] if "id" in cell]
    if ids and not has_cell_ids(parsed):
        yield "cell.id: nbformat_minor >= 5"
    if not all(isinstance(one, str) and _CELL_ID.fullmatch(one) for one in ids) or len(ids) != len(set(ids)):
        yield f"cell.id: unique, {_CELL_ID.pattern}"


def _typed_faults(value: Any, name: str, by_type: dict[str, Json], optional: Sequence[str] = ()) -> Iterator[str]:
    key = f"{name}_type"
    if isinstance(value, dict) and (fields := by_type.get(str(value.get(key)))):
        yield from _field_faults(value, f"{name}.", fields, (key, *optional))
    else:
        yield f"{name}.{key}: {' | '.join(by_type)}"


def _field_faults(value: Json, prefix: str, required: Json, optional: Sequence[str] = ()) -> Iterator[str]:
    for key, kind in required.items():
        if key not in value or not isinstance(value[key], kind):
            yield f"{prefix}{key}: {getattr(kind, '__name__', kind)}"
    yield from (f"{prefix}{key[:50]}: not allowed" for key in value if key not in required and key not in optional)


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _joined(text: Any) -> str:
    return "".join(text) if _is_text(text) else ""


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _source_lines(cell: Json) -> bytes:
    source = _joined(cell["source"])
    return _encoded(f"{source}\n" if source else "")


def _outputs(cell: Json) -> str:
    texts = [_output_text(output).rstrip() for output in _listed(cell.get("outputs")) if isinstance(output, dict)]
    lines = "\n".join(filter(None, texts)).split("\n")
    if len(lines) > 2 * OUTPUT_LINES + 1:
        lines[OUTPUT_LINES:-OUTPUT_LINES] = [f"[… {len(lines) - 2 * OUTPUT_LINES} …]"]
    return "".join(f"{_short(line)}\n" for line in ["[output]", *lines]) if any(texts) else ""


def _output_text(output: Json) -> str:
    if output.get("output_type") == "error":
        return "\n".join(map(str, _listed(output.get("traceback")))) or f"{output.get('ename')}: {output.get('evalue')}"
    data = output["data"] if isinstance(output.get("data"), dict) else {}
    others = [f"[{kind}]" for kind in data if kind != "text/plain"]
    return "\n".join([*others, _joined(output.get("text") or data.get("text/plain"))])


def _short(line: str) -> str:
    """Keep a progress bar's last frame. Cut only between words, since half of a key would not be masked."""
    line = _COLOUR.sub("", line).rstrip("\r").rpartition("\r")[2]
    return line if len(line) <= OUTPUT_LINE_CHARACTERS else line[:OUTPUT_LINE_CHARACTERS].rpartition(" ")[0] + " […]"
