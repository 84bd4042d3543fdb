"""Parser rules for Markdown as models write it. CommonMark alone would swallow some of their text."""

import re
from collections.abc import Iterator
from itertools import pairwise
from unicodedata import east_asian_width

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline.state_inline import Delimiter, StateInline
from markdown_it.token import Token

_STARS = re.compile(r"\*{2,}")
_GLUED = re.compile(r"[A-Za-z0-9/.)\]]")  # after one of these a star is a glob or a product, as in src/*.py and a*b
_CELL_PART = re.compile(r"\\.|(?<!`)(`++).+?(?<!`)\1(?!`)|\|")  # an escape, a span of code, or a bar
_BREAK = re.compile(r"<br ?/?>")  # the only way to end a line in a cell


def dialect(parser: MarkdownIt) -> None:
    parser.options["maxNesting"] = 100  # by default, a list's tenth level is dropped
    parser.enable(["strikethrough", "table"])
    parser.inline.ruler.before("emphasis", "chinese_bold", _chinese_bold)
    parser.core.ruler.after("block", "whole_rows", _whole_rows)
    parser.core.ruler.push("fix_inline", _fix_inline)


def _chinese_bold(state: StateInline, silent: bool) -> bool:
    """CommonMark finds the ends of bold text by the spaces around them, and Chinese has none after punctuation."""
    if silent or not (stars := _STARS.match(state.src, state.pos, state.posMax)):
        return False
    before, after = state.src[max(state.pos - 1, 0) : state.pos] or " ", state.src[stars.end() : stars.end() + 1] or " "
    if not any(east_asian_width(character) in ("W", "F") for character in before + after):
        return False
    for star in stars[0]:
        state.push("text", "", 0).content = star
        index = len(state.tokens) - 1
        state.delimiters.append(
            Delimiter(ord(star), len(stars[0]), index, -1, not after.isspace(), not before.isspace())
        )
    state.pos = stars.end()
    return True


def _whole_rows(state: StateCore) -> None:
    """Split rows again, so that a bar in code or past the last column loses no text."""
    lines = state.src.split("\n")
    row, cells = "", []
    for opening, token in pairwise(state.tokens):
        if opening.type == "td_open":
            cells.append(token)
        elif token.type == "tr_open" and token.map:
            row, cells = lines[token.map[0]].lstrip(" \t>"), []
        elif token.type == "tr_close" and cells:
            for cell, text in zip(cells, _cells(row, len(cells)), strict=True):
                cell.content = text.strip().replace("\\|", "|")


def _cells(row: str, columns: int) -> list[str]:
    row = re.sub(r"^\||(?<!\\)\|$", "", row.strip())
    bars = [part.start() for part in _CELL_PART.finditer(row) if part[0] == "|"][: columns - 1]
    return [row[start + 1 : end] for start, end in pairwise([-1, *bars, len(row)])] + [""] * (columns - 1 - len(bars))


def _fix_inline(state: StateCore) -> None:
    for opening, token in pairwise(state.tokens):
        if token.children:
            _keep_literal_markers(token.children)
            if opening.tag in ("td", "th"):
                token.children = [part for child in token.children for part in _split_at_breaks(child)]


def _keep_literal_markers(tokens: list[Token]) -> None:
    """Keep the markers that were not meant as emphasis, as in __init__.py."""
    kept: list[bool] = []  # for each element that is open
    before = ""
    for index, token in enumerate(tokens):
        content = token.content
        if token.tag in ("em", "strong"):
            if token.nesting > 0:
                kept.append(token.markup == "__" or _is_glued(before, tokens[index + 1].content))
            if kept[-1] if token.nesting > 0 else kept.pop():
                tokens[index] = Token("text", "", 0, content=token.markup)
        before = content


def _is_glued(before: str, after: str) -> bool:
    """Chinese has no spaces, so there real emphasis may follow a Latin word."""
    return bool(_GLUED.match(before[-1:])) and east_asian_width(after[:1] or " ") not in ("W", "F")


def _split_at_breaks(token: Token) -> Iterator[Token]:
    if token.type != "text":
        yield token
        return
    for index, part in enumerate(_BREAK.split(token.content)):
        if index:
            yield Token("hardbreak", "br", 0)
        yield Token("text", "", 0, content=part)
