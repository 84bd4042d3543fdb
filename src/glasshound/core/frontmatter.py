"""Markdown front matter. PyYAML reads every value except unquoted prose.

People write prose that YAML refuses or cuts short, such as `Tidy: sort` and `issue #4`. Most files hold nothing else,
so most runs also avoid importing PyYAML, which would add about 4% to the start-up time.
"""

import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from glasshound.core.errors import GlasshoundError

MAX_CHARACTERS = 20_000
_OPENING = re.compile(r"\s*-{3,}[ \t]*\n")
_CLOSING = re.compile(r"^(?:-{3,}|\.\.\.)[ \t]*$\n?", re.MULTILINE)
_KEY = re.compile(r"""["']?(\w[\w .-]*)["']?:(?!//)""")
_COMMENT = re.compile(r"(?:^|\s)#(?:\s.*)?$")  # `issue #4` is not one
_YAML_STARTS = tuple("\"'[{|>&!")
# Prose that only starts like YAML: `[file] [line]`, `"Tidy" means this`.
_PROSE = re.compile(r"""(?:\[[^\]]*\]|"[^"]*"|'[^']*'|\{[^}]*\}).*\S""", re.DOTALL)


def split_frontmatter(text: str, path: Path) -> tuple[dict[str, Any], str]:
    """Return the fields, by lower-case key, and the body. Scalars stay strings, so `1.10` and `no` are unchanged."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    if not (opening := _OPENING.match(text)):
        return {}, text
    first = opening[0].count("\n") + 1
    if not (closing := _CLOSING.search(text, opening.end())):
        raise GlasshoundError("skills.frontmatter_open", path=path, line=first - 1)
    if closing.start() - opening.end() > MAX_CHARACTERS:
        raise GlasshoundError("skills.frontmatter_too_long", path=path, line=first - 1, limit=MAX_CHARACTERS)
    block = textwrap.dedent(text[opening.end() : closing.start()])
    fields = {key: _value(lines, path, number) for key, lines, number in _entries(block, path, first)}
    return fields, text[closing.end() :]


def _entries(block: str, path: Path, first: int) -> list[tuple[str, list[str], int]]:
    """Split the block into each key, the lines of its value, and its line number."""
    entries: list[tuple[str, list[str], int]] = []
    for number, line in enumerate(block.split("\n"), first):
        if key := _KEY.match(line):
            entries.append((key[1].strip().lower(), [line[key.end() :].strip()], number))
        elif entries:
            entries[-1][1].append(line.expandtabs(2))
        elif line.strip()[:1] not in ("", "#"):
            raise GlasshoundError("skills.frontmatter_bad", path=path, line=number)
    return entries


def _value(lines: list[str], path: Path, number: int) -> Any:
    if _COMMENT.sub("", lines[0]) and not lines[0].startswith(_YAML_STARTS):
        return " ".join(_prose(lines, path, number))
    import yaml

    source = "key: " + "\n".join(lines) + "\n"
    try:
        value = yaml.load(source, yaml.BaseLoader)["key"]
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        if _PROSE.fullmatch(lines[0]):
            return " ".join(_prose(lines, path, number))
        inside = min(error.problem_mark.line, source.rstrip().count("\n")) if hasattr(error, "problem_mark") else 0
        raise GlasshoundError("skills.frontmatter_bad", path=path, line=number + inside) from error
    # A few nested aliases can stand for gigabytes.
    if "*" in source and any(isinstance(token, yaml.AliasToken) for token in yaml.scan(source)):
        raise GlasshoundError("skills.frontmatter_alias", path=path, line=number)
    return value


def _prose(lines: list[str], path: Path, first: int) -> Iterator[str]:
    for number, line in enumerate(lines, first):
        if (number == first or not line.startswith("#")) and (words := _COMMENT.sub("", line).strip()):
            if number > first and not line[0].isspace():
                raise GlasshoundError("skills.frontmatter_bad", path=path, line=number)
            yield words
