"""The work behind `find_symbol`. A text search finds where the name is written, and a server says what it means."""

import asyncio
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import real_path
from glasshound.extensions.language_servers.catalog import known_servers
from glasshound.extensions.language_servers.client import Place
from glasshound.extensions.language_servers.connection import ServerFailure
from glasshound.extensions.language_servers.pool import ServerPool
from glasshound.extensions.language_servers.sources import is_private, read_source
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import clip_line, display_path, open_file
from glasshound.tools.files.search import matching_files

WAIT_SECONDS = 10
MAX_FILES, MAX_PROBES, MAX_SYMBOLS, MAX_PLACES = 100, 12, 3, 60
LINE_CHARACTERS = 200
_DECLARES = r"\b(def|class|function|func( \(.*\))?|fn|struct|enum|trait|interface|type|const|let|var|impl)\s+"


class _Mention(NamedTuple):
    rank: tuple[int, ...]  # the lowest is asked about first
    place: Place
    column: int  # in UTF-16 units


class _Symbol(NamedTuple):
    definitions: list[Place]
    references: list[Place]


async def find(ctx: ToolContext, pool: ServerPool, name: str, path: str, line: int | None) -> str:
    # `def Cart.total(self)` and `Cart::total` both come down to the owner `Cart` and the word `total`.
    written = (name.partition("(")[0].split() or [""])[-1]
    *owners, word = re.findall(r"[\w$]+", written) or [""]
    if not word:
        raise GlasshoundError("lsp.no_name")
    owner, start = owners[-1] if owners else None, ctx.resolve(path)
    if start.is_dir():
        files, line = await _files_naming(ctx, path, word), None
    else:
        with open_file(start, path):
            files = [] if is_private(start, ctx.folder) else [start]
    mentions = await asyncio.to_thread(
        lambda: sorted(one for file in files for one in _mentions(file, word, owner, line))
    )
    if not mentions:
        return ctx.translate("lsp.not_written", name=word, path=path)
    symbols: list[_Symbol] = []
    notes = []
    try:
        async with asyncio.timeout(WAIT_SECONDS):
            await _resolve(ctx, pool, mentions, symbols, 1 if owner or line else MAX_SYMBOLS + 1)
    except TimeoutError:
        if not symbols:
            raise GlasshoundError("lsp.busy") from None
    if len(symbols) > MAX_SYMBOLS:
        notes.append(ctx.translate("lsp.more_symbols"))
    shown, places = symbols[:MAX_SYMBOLS], max(ctx.room(MAX_PLACES * LINE_CHARACTERS) // LINE_CHARACTERS, MAX_SYMBOLS)
    described = await asyncio.to_thread(lambda: [_describe(ctx, one, places // len(shown)) for one in shown])
    return "\n\n".join([*filter(None, described), *notes]) or ctx.translate("lsp.not_found", name=word)


async def _files_naming(ctx: ToolContext, path: str, word: str) -> list[Path]:
    """Files that seem to declare the name are searched for apart, so that a much-used name does not crowd them out."""
    suffixes = {suffix for entry in known_servers() for group in entry.languages.values() for suffix in group}
    sources = (*(f"--type-add=source:*{suffix}" for suffix in suffixes), "--type=source")
    names = []
    for pattern in (rf"{_DECLARES}{re.escape(word)}(\W|$)", rf"(^|\W){re.escape(word)}(\W|$)"):
        names += (await matching_files(ctx, path, *sources, f"--regexp={pattern}"))[:MAX_FILES]
    return [ctx.resolve(path) / name for name in dict.fromkeys(names)]


def _mentions(file: Path, word: str, owner: str | None, line: int | None) -> Iterator[_Mention]:
    """Rank by nearness to the given line, then by how much a mention looks like the declaration that is meant."""
    whole_word = re.compile(rf"(?<![\w$]){re.escape(word)}(?![\w$])")
    owner_line = 0 if file.stem == owner else None
    for number, text in enumerate((read_source(file) or "").split("\n"), 1):
        if (
            owner
            and owner in text
            and re.search(rf"{_DECLARES}{re.escape(owner)}\b|^func \(.*\b{re.escape(owner)}\)", text)
        ):
            owner_line = number
        for found in whole_word.finditer(text) if word in text and len(text) < 10_000 else ():
            lead = text[: found.start()]
            is_comment = lead.lstrip().startswith(("#", "//", "/*", "* "))
            is_quoted = any(lead.count(quote) % 2 for quote in "\"'`")
            is_declared = re.search(f"{_DECLARES}$", lead) is not None
            is_owned = owner_line is not None or lead.rstrip(".:").endswith(owner or "")
            rank = (is_comment, abs(number - line) if line else 0, is_quoted, not is_owned, not is_declared)
            column = len(lead.encode("utf-16-le", "surrogatepass")) // 2
            yield _Mention((*rank, number - owner_line if owner_line else 0), Place(file, number), column)


async def _resolve(
    ctx: ToolContext, pool: ServerPool, mentions: list[_Mention], symbols: list[_Symbol], wanted: int
) -> None:
    """Add to `symbols` what the mentions turn out to be. One name may belong to several."""
    explained: set[Place] = set()
    unserved: dict[str, GlasshoundError] = {}  # by suffix
    probes = 0
    for _, place, column in mentions:
        if place in explained or place.file.suffix in unserved:
            continue
        try:
            symbol = await _symbol_at(ctx, pool, place, column)
        except GlasshoundError as error:
            unserved[place.file.suffix] = error
            continue
        explained.update(symbol.definitions, symbol.references)
        if any(symbol) and all(symbol.definitions != known.definitions for known in symbols):
            symbols.append(symbol)
        if len(symbols) == wanted or (probes := probes + 1) == MAX_PROBES:
            break
    if unserved and not symbols:
        raise next(iter(unserved.values()))


async def _symbol_at(ctx: ToolContext, pool: ServerPool, place: Place, column: int) -> _Symbol:
    while True:  # until the pool has no server left to try, and says so
        client = pool.client_for(ctx, place.file)
        try:
            async with client.in_step():
                await client.show(place.file, read_source(place.file) or "")
                definitions = await client.places("definition", place, column)
                references = await client.places("references", place, column)
        except ServerFailure:
            continue
        return _Symbol(definitions, [one for one in references if one not in definitions])


def _describe(ctx: ToolContext, symbol: _Symbol, limit: int) -> str:
    @cache
    def is_visible(file: Path) -> bool:
        return not any(is_private(name, ctx.folder) or ctx.is_denied(str(name)) for name in {file, real_path(file)})

    @cache
    def lines_of(file: Path) -> list[str]:
        """Reading outside the project needs approval, so there only the place is given."""
        is_inside = any(map(real_path(file).is_relative_to, (ctx.folder, *ctx.added)))
        return (read_source(real_path(file)) or "").split("\n") if is_inside else []

    def listed(places: list[Place]) -> Iterator[str]:
        for file, line in places[:limit]:
            text = clip_line(ctx, "".join(lines_of(file)[line - 1 : line]).strip(), LINE_CHARACTERS)
            yield f"{display_path(ctx, file)}:{line}: {text}".rstrip(": " if not text else "")
        if len(places) > limit:
            yield ctx.translate("lsp.more", count=len(places) - limit)

    definitions, references = ([place for place in places if is_visible(place.file)] for places in symbol)
    lines = [ctx.translate("lsp.definition"), *listed(definitions)] if definitions else []
    if definitions or references:
        lines += [ctx.translate("lsp.references", count=len(references)), *listed(references)]
    return "\n".join(lines)
