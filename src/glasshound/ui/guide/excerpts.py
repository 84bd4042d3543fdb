"""Finds Glasshound's own code by name. It is parsed and never imported, so no extra has to be installed."""

import ast
from dataclasses import dataclass
from importlib.resources import files
from textwrap import dedent

from markupsafe import Markup

from glasshound.core.errors import GlasshoundError
from glasshound.ui.web.templating import highlighted

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class CodeExcerpt:
    file: str  # within the package
    symbol: str
    first: int
    last: int
    code: str
    marked: frozenset[int]  # the numbers of the highlighted lines

    @property
    def lines(self) -> list[tuple[int, Markup]]:
        html = highlighted(self.code, "python") or Markup.escape(self.code)
        return list(enumerate(map(Markup, html.removesuffix("\n").split("\n")), self.first))


def excerpt(reference: str) -> CodeExcerpt:
    """Find a definition such as `engine/turn.py:Turn.send`. Any further words highlight the lines that hold them."""
    place, *marks = reference.split()
    file, _, symbol = place.partition(":")
    try:
        source = files("glasshound").joinpath(file).read_text("utf-8")
    except FileNotFoundError as error:
        raise GlasshoundError("guide.no_file", file=file, symbol=symbol) from error
    body = ast.parse(source).body
    for name in symbol.split("."):
        # Of two with one name, the last is the one that runs.
        found = next((node for node in reversed(body) if isinstance(node, Definition) and node.name == name), None)
        if found is None:
            raise GlasshoundError("guide.no_symbol", file=file, symbol=symbol)
        body = found.body
    assert found and found.end_lineno
    first, last = min(node.lineno for node in (found, *found.decorator_list)), found.end_lineno
    lines = source.split("\n")[first - 1 : last]
    code = dedent("\n".join(lines))
    if missing := next((mark for mark in marks if mark not in code), None):
        raise GlasshoundError("guide.no_line", file=file, symbol=symbol, mark=missing)
    marked = frozenset(number for number, line in enumerate(lines, first) if any(mark in line for mark in marks))
    return CodeExcerpt(file, symbol, first, last, code, marked)
