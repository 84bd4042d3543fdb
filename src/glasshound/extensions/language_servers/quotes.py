"""Keeps the text of denied and secrets files out of error messages. A server reads whatever a file imports."""

import asyncio
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import real_path
from glasshound.core.secrets import is_secret_file
from glasshound.extensions.language_servers.client import CodeError
from glasshound.extensions.language_servers.sources import read_source
from glasshound.tools.context import ToolContext
from glasshound.tools.files.ripgrep import listed_files
from glasshound.tools.files.search import matching_files

MAX_SEARCHES = 10
_QUOTED = re.compile(r"""\B'(?>(?:"(?>(?:\\.|[^"\\])*)"|[^'])*)'|"(?>(?:\\.|[^"])*)"|`[^`]*`""")
_WORD = re.compile(r"\w+")
_PACKAGES = tuple(f"--glob=!{name}" for name in ("node_modules", ".venv", "site-packages"))


async def without_hidden_text(ctx: ToolContext, source: str, errors: list[CodeError]) -> list[CodeError]:
    """Replace each quoted word that is written only in files that the model may not read."""
    quoted = {word for error in errors for quote in _QUOTED.findall(error.message) for word in _WORD.findall(quote)}
    hidden = quoted - set(_WORD.findall(source))
    with suppress(GlasshoundError, OSError):  # if the project cannot be searched, any of them may be
        if hidden:
            names = await listed_files(ctx.folder, None, "--no-ignore", *_PACKAGES)
            hidden = await asyncio.to_thread(_in_hidden_files, ctx, names, hidden)
        for word in sorted(hidden, key=len)[:MAX_SEARCHES]:
            if await matching_files(ctx, ".", "--word-regexp", f"--regexp={word}"):
                hidden.remove(word)

    def masked(quote: re.Match[str]) -> str:
        return _WORD.sub(lambda word: "…" if word[0] in hidden else word[0], quote[0])

    return [CodeError(error.line, _QUOTED.sub(masked, error.message)) for error in errors]


def _in_hidden_files(ctx: ToolContext, names: Collection[str], words: set[str]) -> set[str]:
    """A part of a word counts, because a server cuts a long value short."""
    paths = (f"{ctx.folder}/{name}" for name in names)
    hidden = (path for path in paths if ctx.is_denied(path) or is_secret_file(path, ctx.folder))
    texts = (read_source(real_path(Path(path))) or "" for path in hidden)
    return {word for text in texts for word in words if word in text}
