"""Glasshound's own code, found by name. It is parsed and never imported, so no extra need be installed."""

import ast
from dataclasses import dataclass
from importlib.resources import files
from textwrap import dedent

from markupsafe import Markup

from glasshound.core.errors import GlasshoundError
from glasshound.ui.web.templating import coloured

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Excerpt:
    file: str  # within the package
    symbol: str
    first: int
    last: int
    code: str
    marked: frozenset[int]  # the lines to look at first

    @property
    def lines(self) -> list[tuple[int, Markup]]:
        html = coloured(self.code, "python") or Markup.escape(self.code)
        return list(enumerate(map(Markup, html.removesuffix("\n").split("\n")), self.first))


def excerpt(reference: str) -> Excerpt:
    """Of a function, a class or a method, as in `engine/tool_calls.py:Calls.run`. Further words mark their lines."""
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
    if lost := next((mark for mark in marks if mark not in code), None):
        raise GlasshoundError("guide.no_line", file=file, symbol=symbol, mark=lost)
    marked = frozenset(number for number, line in enumerate(lines, first) if any(mark in line for mark in marks))
    return Excerpt(file, symbol, first, last, code, marked)
