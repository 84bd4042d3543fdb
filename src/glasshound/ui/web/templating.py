"""The Jinja environment and its filters."""

import re
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from types import SimpleNamespace
from typing import Any

import jinja2
import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from glasshound.core.events import ToolCall
from glasshound.core.files import home
from glasshound.core.i18n import Lang, translate, well_formed
from glasshound.core.settings import choices_for
from glasshound.models.local.notes import file_note, token_note
from glasshound.permissions.question import approval_question
from glasshound.ui.render.events import (
    call_line,
    collapse_padding,
    command_rows,
    failure_excerpt,
    format_time,
    printable,
    progress_line,
)
from glasshound.ui.render.markdown_rules import dialect
from glasshound.ui.render.tables import dollars
from glasshound.ui.web.diffs import diff_lines
from glasshound.ui.web.signing import signed

HEAT = (0.9, 0.6, 0.3, 0.1)  # the lowest probability of each shade but the last
MAX_HIGHLIGHTED = 20_000  # characters of code; some lexers are slow on more
_DRAWN_ARGUMENTS = {"create_file": "content", "replace_in_file": "replacements", "ask_user_question": "questions"}
_CODE_SPAN = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")


def highlighted(code: str, language: str, _attributes: str = "") -> str:
    """Return HTML, or an empty string if the code is to stay plain."""
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        return ""
    return str(highlight(code, lexer, HtmlFormatter(nowrap=True))) if len(code) <= MAX_HIGHLIGHTED else ""


_MARKDOWN = MarkdownIt("commonmark", {"html": False, "highlight": highlighted}).disable("image").use(dialect)


@cache
def templates(lang: Lang) -> Environment:
    environment = Environment(
        loader=PackageLoader("glasshound.ui.web"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(lang=lang, HEAT=HEAT, t=lambda code, **data: translate(code, lang, **data))
    environment.globals.update(token_note=token_note, file_note=file_note, choices_for=choices_for)
    filters = (markdown, heat, percent, duration, pretty, diff_lines, size, number, figure, dollars, basename)
    for function in (*filters, call_line, command_rows, progress_line, signed, collapse_padding, format_time):
        environment.filters[function.__name__] = function
    environment.filters.update(approval_question=approval_question, failure_excerpt=failure_excerpt)
    environment.filters.update(call_title=call_title, code_spans=code_spans)
    return preloaded(environment)


def preloaded(environment: Environment) -> Environment:
    """Load the templates from a cache, since compiling them adds 0.25 s to the first page and to each export.

    All are loaded here, so that a cache which cannot be written never fails a page.
    """
    folder = home() / "template_cache"
    with suppress(OSError):
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        # Jinja notices a changed template or Python, but not its own upgrade or a change to the options in this file.
        version = f"{jinja2.__version__}.{zlib.crc32(Path(__file__).read_bytes())}"
        environment.bytecode_cache = jinja2.FileSystemBytecodeCache(str(folder), f"%s.{version}")
        for name in environment.list_templates():
            environment.get_template(name)
    environment.bytecode_cache = None
    return environment


@cache
def macros(lang: Lang, template: str) -> Any:
    """Return a template's macros, with those that all templates share."""
    modules = (templates(lang).get_template(name).module for name in ("shared.html", "travel.html", template))
    return SimpleNamespace(**{name: macro for module in modules for name, macro in vars(module).items()})


def _finalize(value: object) -> object:
    """Escape control characters and direction marks, so that they cannot disguise a command."""
    if type(value) is str and value.isprintable():  # most are, and a long session has 100,000 of them
        return value
    if isinstance(value, Markup) or not isinstance(value, str | PurePath):
        return value
    return printable(well_formed(str(value)))


def markdown(text: str) -> Markup:
    tokens = _MARKDOWN.parse(printable(text))
    for token in tokens:
        if style := token.attrs.pop("style", None):  # a column's alignment; the CSP forbids inline styles
            token.attrSet("class", str(style).replace("text-align:", "align-"))
        if token.type == "table_open":  # it may scroll, so a keyboard must reach it
            token.attrSet("tabindex", "0")
        for child in token.children or ():
            if child.type == "link_open":
                child.attrs.update(target="_blank", rel="noopener noreferrer")
    return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))


def code_spans(message: str) -> Markup:
    """Draw what a message has in backticks as code. Nothing else in it is Markdown."""
    return Markup(_CODE_SPAN.sub(r'<code class="span">\1</code>', str(escape(_finalize(message)))))


def call_title(call: ToolCall) -> str:
    """Leave out the argument that is drawn below the call, as a diff or a form."""
    drawn = _DRAWN_ARGUMENTS.get(call.name)
    return call_line(msgspec.structs.replace(call, arguments={k: v for k, v in call.arguments.items() if k != drawn}))


def heat(probability: float) -> int:
    return sum(probability < lowest for lowest in HEAT)


def percent(probability: float) -> str:
    if probability < 0.0001:
        return "< 0.01%"
    return "> 99.99%" if probability > 0.9999 else f"{probability:.2%}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "< 1 ms"
    return f"{seconds:.1f} s" if seconds < 60 else f"{seconds // 60:.0f} min {int(seconds % 60)} s"


def number(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.1f}"


def figure(value: object) -> str:
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def size(count: int) -> str:
    unit, scale = next(pair for pair in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 0)) if count >= pair[1])
    return f"{count / scale:,.1f} {unit}" if scale else f"{count} B"


def basename(path: str) -> str:
    return PurePath(path).name


def pretty(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()
