"""Files that a prompt names with `@`."""

import os
import re
import shlex
from pathlib import Path
from urllib.parse import unquote

from glasshound.engine.attachments import media_kind
from glasshound.tools.context import ToolContext

_BARE = r'[^\s"\0，。、；：！？（）「」]'
_AT = r"(?<![A-Za-z0-9_@])@"
_MENTION = re.compile(rf'{_AT}(?:"([^"\n\0]{{1,1000}})"|({_BARE}{{1,1000}}))')
PARTIAL_MENTION = re.compile(rf'{_AT}(?:"([^"\n]*)|({_BARE}*))\Z')


def mention(path: str) -> str:
    return f"@{path}" if re.fullmatch(f"{_BARE}+", path) else f'@"{path}"'


def mentioned_files(text: str, ctx: ToolContext) -> list[Path]:
    files = []
    for names in _candidates(text):
        files += [Path(name) for name in names if _is_file(ctx, name)][:1]
    return list(dict.fromkeys(files))


def mentioned_paths(text: str, ctx: ToolContext) -> set[Path]:
    """Return every path that the text may name, whether or not the file exists."""
    return {ctx.resolve(name) for names in _candidates(text) for name in names}


def _candidates(text: str) -> list[list[str]]:
    """Return each mention's name with and without any punctuation that may just end the sentence."""
    found = dict.fromkeys(_MENTION.findall(text))
    return [[quoted] if quoted else [bare, bare.rstrip(".,;:!?)]}'`")] for quoted, bare in found]


def pasted_media_paths(pasted: str, ctx: ToolContext) -> list[str]:
    """Return the paths if the pasted text names only media files, in any form that terminals write them in."""
    if len(pasted) > 10_000 or "\0" in pasted:
        return []
    try:
        words = [pasted.strip()] if _is_file(ctx, pasted.strip()) else shlex.split(pasted)
    except ValueError:
        return []
    paths = [unquote(word.removeprefix("file://")) if word.startswith("file://") else word for word in words]
    return paths if all(media_kind(Path(path)) and _is_file(ctx, path) for path in paths) else []


def _is_file(ctx: ToolContext, name: str) -> bool:
    return os.path.isfile(ctx.resolve(name))  # noqa: PTH113 (Path.is_file raises on a name that is too long)
