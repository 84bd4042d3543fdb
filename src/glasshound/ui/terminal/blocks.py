"""Basic renderables. Outside text enters through `plain` or `line`, so it is never taken as markup or escapes."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.segment import Segment
from rich.table import Column, Table
from rich.text import Text
from rich.theme import Theme

from glasshound.core.i18n import well_formed
from glasshound.ui.render.events import printable
from glasshound.ui.terminal.wrapping import has_wide_characters, rstripped, wrapped

# Only the terminal's own sixteen colours, and no backgrounds, so that light and dark themes both work.
THEME = Theme(
    {
        **dict.fromkeys(("markdown.h1", "markdown.h2"), "bold underline"),
        **dict.fromkeys(("markdown.h3", "markdown.h4", "markdown.h5", "markdown.h6"), "bold"),
        **dict.fromkeys(("markdown.item.bullet", "markdown.table.border"), "dim"),
        "markdown.code": "cyan",
        "markdown.block_quote": "italic",
        "markdown.link_url": "underline",
    }
)
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan", " ": "none"}
_TODO_STYLES = {"pending": ("○ ", "none"), "doing": ("◐ ", "bold"), "done": ("✓ ", "dim")}


def plain(text: str, style: str = "") -> Text:
    return Text(printable(well_formed(text)), style, tab_size=4)


def line(*parts: tuple[str, str]) -> Text:
    """Join styled texts into one row, which is cut to fit."""
    texts = [plain(" ".join(text[:1000].split()), style) for text, style in parts if text.strip()]
    return Text(" ", no_wrap=True, overflow="ellipsis").join(texts)


@dataclass
class Prefixed:
    """A block with a mark before its first row, and the other rows indented to match."""

    mark: str
    body: RenderableType
    style: str = "dim"

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        indent = cell_len(self.mark)
        width, body = max(options.max_width - indent, 2), self.body
        if isinstance(body, Text) and not body.no_wrap and has_wide_characters(body.plain):
            # rich breaks lines only at spaces, which Chinese does not have.
            lines = console.render_lines(body, options.update(no_wrap=True, width=4 * body.cell_len + 4), pad=False)
            rows = [rstripped(row) for one in lines for row in wrapped(one, width)]
        else:
            rows = console.render_lines(body, options.update_width(width), pad=False)
        for number, row in enumerate(rows):
            yield Segment(" " * indent) if number else Segment(self.mark, console.get_style(self.style))
            yield from row
            yield Segment.line()


def indented(body: RenderableType) -> Prefixed:
    return Prefixed("  ", body, "none")


def note(text: str) -> Prefixed:
    return indented(plain(text, "dim"))


def user_prompt(text: str) -> Prefixed:
    return Prefixed("› ", plain(text, "bold"), "bold cyan")


def warning(text: str, colour: str = "yellow") -> Prefixed:
    return Prefixed("! ", plain(text, colour), f"bold {colour}")


@dataclass
class Grid:
    """Rows in columns. In a narrow window, a long description goes under its name."""

    rows: Sequence[Sequence[str]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = [max(map(cell_len, column)) for column in zip(*self.rows, strict=True)]
        if len(widths) == 2 and options.max_width - widths[0] < min(widths[1], 25) and widths[1] > 12:
            for name, description in self.rows:
                yield from (plain(name, "cyan"), indented(plain(description)))
            return
        grid = Table.grid(*(Column(overflow="fold") for _ in widths), padding=(0, 2))
        for first, *rest in self.rows:
            grid.add_row(plain(first, "cyan"), *map(plain, rest))
        yield grid


@dataclass
class Diff:
    """A long line wraps under its sign, with every space kept, so that its rest cannot pass for another line."""

    lines: Sequence[str]
    names: bool = True  # whether to keep the two lines that name the file

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        named = [text[:4] for text in self.lines[:2]] == ["--- ", "+++ "] and len(self.lines) > 2
        for text in self.lines[2 if named and not self.names else 0 :]:
            text = printable(well_formed(text.removesuffix("\r")))
            style = console.get_style(_DIFF_STYLES.get(text[:1], "bold"))
            for number, part in enumerate(chop_cells(text[1:].expandtabs(4), options.max_width - 1) or [""]):
                yield from (Segment(("┆" if number else text[:1]) + part, style), Segment.line())


def todo(text: str, status: str) -> Prefixed:
    mark, style = _TODO_STYLES[status]
    return Prefixed(mark, line((text, style)), "green" if status == "done" else "cyan")
