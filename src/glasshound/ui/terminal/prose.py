"""A block of Markdown, laid out. rich's own layout takes several times as long, and cannot wrap Chinese."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment, SegmentLines
from rich.style import Style
from rich.syntax import Syntax

from glasshound.ui.dialect import dialect
from glasshound.ui.terminal.blocks import indented
from glasshound.ui.terminal.tables import Table
from glasshound.ui.terminal.wrapping import Row, wrapped

# Each of these rules would swallow text that a programmer means as it stands.
_SWALLOWING = ["html_block", "html_inline", "entity", "reference", "autolink", "image", "lheading"]


class _Parser(MarkdownIt):
    def normalizeLink(self, url: str) -> str:
        """An address is there to be read, so only what cannot be seen is escaped."""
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
class Prose:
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
        for place, token in enumerate(self._inside()):
            if place and token.level and token.map and not self.source[token.map[0] - 1].strip("> "):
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
                    yield self._hanging(Segment("▌ ", quoted), Segment("▌ ", quoted), width, quoted)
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
            yield from self._hanging(Segment(mark, self._style("item.bullet")), Segment(" " * len(mark)), width, style)

    def _hanging(self, first: Segment, later: Segment, width: int, style: Style) -> list[Row]:
        rows = [row for block in self.blocks(max(width - len(first.text), 2), style) for row in block] or [[]]
        return [[later if place else first, *row] for place, row in enumerate(rows)]

    def _table(self, style: Style) -> Table:
        rows = [
            [(opening, self._lines(style)) for opening in self._inside()]
            for _part in self._inside()
            for _row in self._inside()
        ]
        sides = [str(opening.attrs.get("style", "")).partition(":")[2] for opening, _ in rows[0]]
        head, *body = ([cell for _, cell in row] for row in rows)
        return Table(head, body, sides, self._style("table.border"))

    def _lines(self, style: Style) -> list[Row]:
        """Line breaks stay."""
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
