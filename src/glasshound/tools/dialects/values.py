"""The rules that table.py can give for an argument, and its conversions of values."""

import math
import re
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, NamedTuple

import msgspec


class Converted(NamedTuple):
    """Our argument, with another unit or other words. `read` raises ValueError for a value that we cannot honour."""

    ours: str
    read: Callable[[Any], Any] = lambda value: value
    write: Callable[[Any], Any] | None = None  # None if another of their arguments says the same


class Only(NamedTuple):
    """An argument that we lack, and the values of it that ask for what our tool does anyway."""

    values: tuple[object, ...] = ()


class Unused(Enum):
    DROPPED = "it only describes the call, or tunes the other agent's display"
    NOTED = "the call gives all that was asked for without it, and the result says that it was not applied"


Rule = str | Converted | Only | Unused  # a string is our name for the same argument

# The file types of ripgrep whose name is not their only extension.
_EXTENSIONS = {
    **dict.fromkeys(("py", "python"), "py,pyi"),
    **dict.fromkeys(("js", "javascript"), "js,jsx,cjs,mjs,vue"),
    **dict.fromkeys(("ts", "typescript"), "ts,tsx,cts,mts"),
    **dict.fromkeys(("md", "markdown"), "md,mdx,markdown"),
    "rust": "rs",
    "ruby": "rb,gemspec,rake",
    "kotlin": "kt,kts",
    "csharp": "cs",
    "elixir": "ex,exs",
    "c": "c,h",
    "cpp": "cpp,cc,cxx,hpp,hh,hxx,h",
    "sh": "sh,bash,zsh",
    "yaml": "yaml,yml",
    "html": "html,htm",
    "css": "css,scss",
    "haskell": "hs,lhs",
    "perl": "pl,pm",
    "protobuf": "proto",
}
_SAME_EXTENSION = {"go", "java", "json", "toml", "php", "swift", "sql", "xml", "lua", "scala", "dart", "txt", "zig"}
_SAME_EXTENSION |= {"tsx", "jsx", "vue", "svelte", "rs", "rb", "cs", "yml", "h", "rst", "tf", "csv"}


def words(ours: str, meanings: Mapping[str, str]) -> Converted:
    """Translate a choice of words. Any other word is left for validation to judge."""
    theirs = {meaning: word for word, meaning in reversed(list(meanings.items()))}
    return Converted(ours, lambda word: meanings.get(str(word), word), lambda word: theirs.get(str(word), word))


def number(value: Any) -> float:
    if not math.isfinite(converted := msgspec.convert(value, float, strict=False)):
        raise ValueError(value)
    return converted


def flag(value: Any) -> bool:
    return msgspec.convert(value, bool, strict=False)


def from_milliseconds(value: Any) -> int | None:
    return math.ceil(number(value) / 1000) or None  # 0 means no limit was chosen


def to_milliseconds(seconds: Any) -> Any:
    return 1000 * int(seconds) if str(seconds).isdecimal() else seconds


def from_either_unit(value: Any) -> int | None:
    """`bash` counts seconds in pi and milliseconds in opencode. Only milliseconds come in thousands."""
    amount = number(value)
    return from_milliseconds(amount) if amount % 1000 == 0 or amount > 7200 else math.ceil(amount)


def glob_of_type(kind: Any) -> str:
    if str(kind) not in _EXTENSIONS.keys() | _SAME_EXTENSION:
        raise ValueError(kind)
    return f"*.{{{_EXTENSIONS[kind]}}}" if "," in _EXTENSIONS.get(kind, "") else f"*.{_EXTENSIONS.get(kind, kind)}"


def one_glob(globs: Any) -> Any:
    """Claude Code takes several globs, with commas between them."""
    if not isinstance(globs, str) or "{" in globs or "," not in globs:
        return globs
    return "{" + ",".join(glob.strip() for glob in globs.split(",") if glob.strip()) + "}"


def only_url(prompt: Any) -> str:
    (url,) = {found[0].rstrip(".,;:!?") for found in re.finditer(r"""https?://[^\s<>"'`]+""", str(prompt))}
    return url.removesuffix(")") if url.count(")") > url.count("(") else url


def job_action(typed: Any) -> str:
    """Our jobs take no input, so only Codex's poll and its Ctrl-C have a meaning."""
    if typed not in ("", "\x03"):
        raise ValueError(typed)
    return "stop" if typed else "wait"
