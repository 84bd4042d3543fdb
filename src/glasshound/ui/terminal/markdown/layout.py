"""Lays out a block of Markdown. rich's own layout takes several times as long, and cannot wrap Chinese."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise, zip_longest
from typing import Any
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment, SegmentLines
from rich.style import Style
from rich.syntax import Syntax

from glasshound.ui.render.markdown_rules import dialect
from glasshound.ui.terminal.blocks import indented
from glasshound.ui.terminal.wrapping import Row, rstripped, wrapped

Cell = list[Row]  # its lines, before they are wrapped
MIN_COLUMN_WIDTH = 8  # a narrower column is unreadable


# Each of these rules would swallow text that a programmer means literally.
_SWALLOWING = ["html_block", "html_inline", "entity", "reference", "autolink", "image", "lheading"]


class _Parser(MarkdownIt):
    def normalizeLink(self, url: str) -> str:
        """A URL is shown to be read, so escape only its invisible characters."""
        return "".join(letter if letter.isprintable() else quote(letter, errors="replace") for letter in url)


_PARSER = _Parser().disable(_SWALLOWING).use(dialect)


@lru_cache(maxsize=32)
def lexer_for(language: str) -> Any:
    return Syntax("", language).lexer or Syntax("", "text").lexer


def code_block(code: str, language: str) -> RenderableType:
    text = Syntax("", lexer_for(language), theme="ansi_dark", word_wrap=True).highlight(code + "\n")
    text.remove_suffix("\n")
    return indented(text)


@dataclass
class MarkdownBlock:
    text: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        layout = _Layout(console, options, iter(_PARSER.parse(self.text)), self.text.split("\n"))
        blocks = layout.blocks(options.max_width, Style.null())
        yield SegmentLines([row for block in blocks for row in ([], *block)][1:], new_lines=True)


@dataclass
class _Layout:
    """Each method reads the tokens up to the one that closes its element."""

    console: Console
    options: ConsoleOptions
    tokens: Iterator[Token]
    source: list[str]

    def blocks(self, width: int, style: Style) -> Iterator[list[Row]]:
        for index, token in enumerate(self._inside()):
            if index and token.level and token.map and not self.source[token.map[0] - 1].strip("> "):
                yield [[]]  # an empty line of a quote
            match token.type:
                case "paragraph_open":
                    yield self._text(width, style)
                case "heading_open":
                    yield self._text(width, style + self._style(token.tag))
                case "bullet_list_open" | "ordered_list_open":
                    yield [*self._list(token, width, style)]
                case "blockquote_open":
                    quoted = style + self._style("block_quote")
                    yield self._prefixed(Segment("▌ ", quoted), Segment("▌ ", quoted), width, quoted)
                case "table_open":
                    yield [*self._table(style).rows(width)]
                case "hr":
                    yield [[Segment("-" * width, self._style("hr"))]]
                case _:
                    yield self._rendered(code_block(token.content.rstrip(), token.info.partition(" ")[0]), width)

    def _inside(self) -> Iterator[Token]:
        while (token := next(self.tokens, None)) and token.nesting >= 0:
            yield token

    def _text(self, width: int, style: Style) -> list[Row]:
        return [row for line in self._lines(style) for row in wrapped(line, width)]

    def _list(self, opening: Token, width: int, style: Style) -> Iterator[Row]:
        for number, _ in enumerate(self._inside(), int(opening.attrs.get("start", 1))):
            mark = " • " if opening.tag == "ul" else f"{number:2} "
            yield from self._prefixed(Segment(mark, self._style("item.bullet")), Segment(" " * len(mark)), width, style)

    def _prefixed(self, first: Segment, later: Segment, width: int, style: Style) -> list[Row]:
        rows = [row for block in self.blocks(max(width - len(first.text), 2), style) for row in block] or [[]]
        return [[later if index else first, *row] for index, row in enumerate(rows)]

    def _table(self, style: Style) -> "_Table":
        rows = [
            [(opening, self._lines(style)) for opening in self._inside()]
            for _part in self._inside()
            for _row in self._inside()
        ]
        alignments = [str(opening.attrs.get("style", "")).partition(":")[2] for opening, _ in rows[0]]
        head, *body = ([cell for _, cell in row] for row in rows)
        return _Table(head, body, alignments, self._style("table.border"))

    def _lines(self, style: Style) -> list[Row]:
        lines: list[Row] = [[]]
        opened: list[tuple[Style, Row]] = []  # for each open element, the style outside it and what follows it
        children = [child for inline in self._inside() for child in inline.children or ()]
        for token, following in pairwise([*children, Token("end", "", 0)]):
            if token.type == "text":
                lines[-1].append(Segment(token.content, style))
            elif token.type == "code_inline":
                lines[-1].append(Segment(token.content, style + self._style("code")))
            elif token.tag == "br":
                lines.append([])
            elif token.nesting < 0:
                style, after = opened.pop()
                lines[-1] += after
            elif token.tag == "a":
                address = Segment(str(token.attrs["href"]), style + self._style("link_url"))
                named = following.content != address.text
                opened.append((style, [Segment(" (", style), address, Segment(")", style)] if named else []))
                style = style if named else style + self._style("link_url")
            else:
                opened.append((style, []))
                style += self._style(token.tag)
        return lines

    def _rendered(self, block: RenderableType, width: int) -> list[Row]:
        return self.console.render_lines(block, self.options.update_width(width), pad=False)

    def _style(self, name: str) -> Style:
        return self.console.get_style(f"markdown.{name}")


@dataclass
class _Table:
    """rich's own table would drop a character that is wider than its column."""

    head: list[Cell]
    body: list[list[Cell]]
    alignments: list[str]
    border: Style

    def rows(self, width: int) -> Iterator[Row]:
        if not (widths := self._widths(width - 2 * len(self.head) + 1)):
            yield from self._stacked(width)
            return
        yield from self._row(self.head, widths)
        yield [Segment(" " + "─" * (sum(widths) + 2 * len(widths) - 2), self.border)]
        for cells in self.body:
            yield from self._row(cells, widths)

    def _widths(self, room: int) -> list[int] | None:
        """Shrink the widest columns first. Return None if the table cannot fit."""
        wanted = [
            max(_size(line) for cell in column for line in cell) for column in zip(self.head, *self.body, strict=True)
        ]
        for widest in range(max(room, MIN_COLUMN_WIDTH), MIN_COLUMN_WIDTH - 1, -1):
            if sum(widths := [min(size, widest) for size in wanted]) <= room:
                return widths
        return None

    def _row(self, cells: list[Cell], widths: list[int]) -> Iterator[Row]:
        columns = [
            [row for line in cell for row in wrapped(line, width)] for cell, width in zip(cells, widths, strict=True)
        ]
        for parts in zip_longest(*columns):
            row: Row = []
            gap = 1  # the spaces before the next cell's text
            for part, width, alignment in zip(parts, widths, self.alignments, strict=True):
                text = rstripped(part or [])
                spare = width - _size(text)
                before = {"right": spare, "center": spare // 2}.get(alignment, 0)
                row += [Segment(" " * (gap + before)), *text]
                gap = spare - before + 2
            yield row

    def _stacked(self, width: int) -> Iterator[Row]:
        """Each cell on a line of its own, after its column's name."""
        empty: Cell = [[]]
        for index, cells in enumerate(self.body or [[empty] * len(self.head)]):
            if index:
                yield []
            for name, (first, *rest) in zip(self.head, cells, strict=True):
                for line in (*name[:-1], [*name[-1], Segment(": " if _size(name[-1]) else ""), *first], *rest):
                    yield from wrapped(line, width)


def _size(row: Row) -> int:
    return cell_len("".join([part.text for part in row]))
