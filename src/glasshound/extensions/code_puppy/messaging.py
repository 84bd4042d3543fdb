"""Code Puppy's `emit_*` functions, with Rich markup reduced to plain text."""

import io
import logging
import re
from collections.abc import Callable

from rich.console import Console
from rich.errors import StyleSyntaxError
from rich.protocol import is_renderable
from rich.style import Style
from rich.text import Text

from glasshound import messaging

_TAG = re.compile(r"(\\?)\[(/|/?[a-z#][^\[\]\n]*)\]")


def plain(content: object) -> str:
    if isinstance(content, str):
        return _TAG.sub(_strip_style, content)
    if isinstance(content, Text) or not is_renderable(content):
        return str(content)
    buffer = io.StringIO()
    Console(file=buffer, width=100, color_system=None, force_terminal=False).print(content)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _strip_style(tag: re.Match[str]) -> str:
    """Remove only real styles: Rich itself would also remove the `[name]` of a usage line."""
    if tag[1]:
        return f"[{tag[2]}]"
    if tag[2] not in ("/", "/link"):
        try:
            Style.parse(tag[2].lstrip("/").replace("link=", "link "))
        except StyleSyntaxError:
            return tag[0]
    return ""


def _as_plain_text(emit: Callable[[str], None]) -> Callable[..., None]:
    return lambda content, *_, **__: emit(plain(content))


emit_info = emit_system_message = _as_plain_text(messaging.emit_info)
emit_success = _as_plain_text(messaging.emit_success)
emit_warning = _as_plain_text(messaging.emit_warning)
emit_error = _as_plain_text(messaging.emit_error)
emit_debug = _as_plain_text(logging.getLogger("code_puppy").debug)
