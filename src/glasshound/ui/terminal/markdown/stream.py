"""Streams Markdown. Only the open block is ever redrawn, and no block grows past a limit."""

import re

from rich.console import RenderableType
from rich.styled import Styled

from glasshound.ui.render.events import printable
from glasshound.ui.terminal.blocks import Prefixed
from glasshound.ui.terminal.markdown.layout import MarkdownBlock, code_block, lexer_for
from glasshound.ui.terminal.screen import Screen

BLOCK_LINES, BLOCK_CHARACTERS = 16, 1500
STRETCH = 4  # a table or a multi-line string may be this many times longer, since a cut spoils it

_MARKER = r"(?:[-*+]|\d{1,9}[.)]) "
_FENCE = re.compile(rf"( *+(?:{_MARKER})? *+)(`{{3,}}+|~{{3,}}+)([^`]*)")
_ITEM = re.compile(rf" *{_MARKER}")
_TABLE_RULE = re.compile(r"(?=.*\|)(?=.*-)[ >]*+[ |:-]+")


class MarkdownStream:
    def __init__(self, screen: Screen, style: str = "") -> None:
        self._screen, self._style = screen, style
        self._lines: list[str] = []  # of the open block
        self._tail = ""  # the line that has not ended
        self._fence = self._language = ""
        self._indent = 0
        self._in_list = False
        screen.gap()

    def feed(self, text: str) -> None:
        *ended, rest = text.split("\n")
        for part in ended:
            whole, self._tail = self._tail + part, ""
            self._take(whole)
        self._tail += rest
        if len(self._tail) > BLOCK_CHARACTERS:
            cut = _cut_point(self._tail)
            self._take(self._tail[:cut])
            self._tail = self._tail[cut:]
            self._print()

    def close(self) -> None:
        if self._tail:
            self.feed("\n")
        self._print()

    def open_block(self) -> RenderableType | None:
        tail = _clean(self._tail)
        lines = [*self._lines, tail] if tail.strip(" `") else self._lines
        return self._rendered(lines) if lines else None

    def _take(self, text: str) -> None:
        text = _clean(text)
        if self._fence:
            self._take_code(text)
        elif fence := _FENCE.fullmatch(text):
            self._take_prose(fence[1])
            self._print()
            self._indent, self._fence, self._language = len(fence[1]), fence[2], fence[3].strip().partition(" ")[0]
        else:
            self._take_prose(text)

    def _take_code(self, text: str) -> None:
        bare = text.strip()
        if bare.startswith(self._fence) and not bare.strip(self._fence[0]) and _margin(text) < self._indent + 4:
            self._print()
            self._screen.gap()
            self._fence = ""
            return
        self._lines.append(text)
        if self._is_full(STRETCH) or (len(self._lines) % BLOCK_LINES == 0 and not self._ends_in_a_string()):
            self._print()

    def _take_prose(self, text: str) -> None:
        if not text.strip():
            self._print()
            self._screen.gap()
            return
        if len(self._lines) > 1 and _TABLE_RULE.fullmatch(text) and "|" in self._lines[-1] and not self._in_table():
            head = self._lines.pop()  # a table is recognised only at the start of a block
            self._take_prose("")
            self._take_prose(head)
        in_table = "|" in text and self._in_table()
        if self._is_full(STRETCH if in_table else 1) or _margin(text) < self._indent:
            header = self._lines[:2] if in_table else []
            self._print()
            self._lines = header
        self._in_list = bool(_ITEM.match(text)) or (self._in_list and _margin(text) > 0)
        if not self._lines:  # without its list, the rest of an item would parse as code
            self._indent = _margin(text) if self._in_list else 0
        self._lines.append(text)

    def _in_table(self) -> bool:
        return len(self._lines) > 1 and bool(_TABLE_RULE.fullmatch(self._lines[1]))

    def _is_full(self, times: int) -> bool:
        return len(self._lines) >= times * BLOCK_LINES or sum(map(len, self._lines)) >= times * BLOCK_CHARACTERS

    def _ends_in_a_string(self) -> bool:
        *_, (kind, _) = lexer_for(self._language).get_tokens("\n".join(self._lines) + "\n")
        return "String" in tuple(kind) or "Multiline" in tuple(kind)

    def _print(self) -> None:
        if self._lines:
            self._screen.print(self._rendered(self._lines))
        self._lines = []

    def _rendered(self, lines: list[str]) -> RenderableType:
        text = "\n".join(line[min(self._indent, _margin(line)) :] for line in lines)
        body: RenderableType = code_block(text, self._language) if self._fence else MarkdownBlock(text)
        if self._indent:  # each wrapper takes a pass over every segment
            body = Prefixed(" " * min(self._indent, 12), body)
        return Styled(body, self._style) if self._style else body


def _clean(line: str) -> str:
    return printable(line.removesuffix("\r")).expandtabs(4)


def _margin(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _cut_point(text: str) -> int:
    """Return where to cut an overlong line: after a sentence, or else after a word."""
    for separator in (". ", "。", " "):
        if (index := text.rfind(separator, -BLOCK_CHARACTERS // 2)) >= 0:
            return index + len(separator)
    return len(text)
