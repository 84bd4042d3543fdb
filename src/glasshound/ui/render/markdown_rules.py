"""Markdown as models write it, for the terminal and the page. CommonMark alone would swallow some of their text."""

import re
from collections.abc import Iterator
from itertools import pairwise
from unicodedata import east_asian_width

from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline.state_inline import Delimiter, StateInline
from markdown_it.token import Token

# MERGED: CommonMark tells the ends of bold text by the spaces around them, and Chinese has none after its punctuation.


_STARS = re.compile(r"\*{2,}")


def chinese_bold(parser: MarkdownIt) -> None:
    parser.inline.ruler.before("emphasis", "chinese_bold", _stars_beside_wide_text)


def _stars_beside_wide_text(state: StateInline, silent: bool) -> bool:
    if silent or not (stars := _STARS.match(state.src, state.pos, state.posMax)):
        return False
    before, after = state.src[max(state.pos - 1, 0) : state.pos] or " ", state.src[stars.end() : stars.end() + 1] or " "
    if not any(east_asian_width(character) in ("W", "F") for character in before + after):
        return False
    for star in stars[0]:
        state.push("text", "", 0).content = star
        place = len(state.tokens) - 1
        state.delimiters.append(
            Delimiter(ord(star), len(stars[0]), place, -1, not after.isspace(), not before.isspace())
        )
    state.pos = stars.end()
    return True


_GLUED = re.compile(r"[A-Za-z0-9/.)\]]")  # after one of these a star is a glob or a product, as in src/*.py and a*b
_CELL_PART = re.compile(r"\\.|(?<!`)(`++).+?(?<!`)\1(?!`)|\|")  # an escape, a span of code, or a bar
_BREAK = re.compile(r"<br ?/?>")  # the only way to end a line in a cell


def dialect(parser: MarkdownIt) -> None:
    parser.options["maxNesting"] = 100  # by default, a list's tenth level is dropped
    parser.enable(["strikethrough", "table"]).use(chinese_bold)
    parser.core.ruler.after("block", "whole_rows", _whole_rows)
    parser.core.ruler.push("as_meant", _as_meant)


def _whole_rows(state: StateCore) -> None:
    """A table drops the cells that it has no column for, so a bar in code or past the last column divides nothing."""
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


def _as_meant(state: StateCore) -> None:
    for opening, token in pairwise(state.tokens):
        if token.children:
            _keep_marks(token.children)
            if opening.tag in ("td", "th"):
                token.children = [part for child in token.children for part in _broken(child)]


def _keep_marks(tokens: list[Token]) -> None:
    """Marks that were not meant as emphasis stay, as in __init__.py."""
    kept: list[bool] = []  # for each element that is open
    before = ""
    for place, token in enumerate(tokens):
        content = token.content
        if token.tag in ("em", "strong"):
            if token.nesting > 0:
                kept.append(token.markup == "__" or _is_glued(before, tokens[place + 1].content))
            if kept[-1] if token.nesting > 0 else kept.pop():
                tokens[place] = Token("text", "", 0, content=token.markup)
        before = content


def _is_glued(before: str, after: str) -> bool:
    """Chinese has no spaces, so there a mark may well follow a Latin word."""
    return bool(_GLUED.match(before[-1:])) and east_asian_width(after[:1] or " ") not in ("W", "F")


def _broken(token: Token) -> Iterator[Token]:
    if token.type != "text":
        yield token
        return
    for place, part in enumerate(_BREAK.split(token.content)):
        if place:
            yield Token("hardbreak", "br", 0)
        yield Token("text", "", 0, content=part)
