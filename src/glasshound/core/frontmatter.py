"""Markdown front matter. PyYAML reads every value except unquoted prose and the plainest forms.

People write what YAML refuses or cuts short, such as `Tidy: sort`, `issue #4` and `- **/*.py`. Few files need more,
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
# An agent's description often goes on, unindented, with sample dialogues whose lines look like keys.
_EXAMPLE = re.compile(r"<example>(?:(?!<example>).)*?</example>", re.DOTALL)
_DIALOGUE = re.compile(r"(?i:examples?(?: \d+)?|user|assistant|commentary):|Context:(?!\s*fork\s*$)")
_QUOTED = r""""[^"\\\n]*"|'[^'\n]*'"""
_PLAIN = re.compile(rf"""{_QUOTED}|(?![-\[{{|>&!"'#]|\*\w+$)(?:(?!: | #).)*[^:\s]""")
_ITEM = r"(?:\((?:[^()]|\([^()]*\))*\)|\{{[^{{}}]*\}}|\"[^\"]*\"|'[^']*'|[^{}])+"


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


def items_of(value: object, *, spaces: bool = False) -> list[str]:
    """Return a list's items, or the parts of a text between commas, and with `spaces` between words too.

    Brackets keep their content together, as in `Bash(git add:*), Read` and `*.{ts,tsx}`.
    """
    if isinstance(value, list | tuple):
        return [text for item in value if (text := str(item).strip())]
    parts = re.findall(_ITEM.format(r",\s" if spaces else ","), str(value or ""))
    return [_unquoted(text) for part in parts if (text := part.strip())]


def _entries(block: str, path: Path, first: int) -> list[tuple[str, list[str], int]]:
    """Split the block into each key, the lines of its value, and its line number."""
    entries: list[tuple[str, list[str], int]] = []
    examples, start = [found.span() for found in _EXAMPLE.finditer(block)], 0
    for number, line in enumerate(block.split("\n"), first):
        key, in_example = _KEY.match(line), any(begin < start < end for begin, end in examples)
        start += len(line) + 1
        is_describing = entries and entries[-1][0] == "description"
        if is_describing and line[:1].strip() not in ("", "#") and (not key or in_example or _DIALOGUE.match(line)):
            entries[-1][1].append(f"  {line}")
        elif key:
            entries.append((key[1].strip().lower(), [line[key.end() :].strip()], number))
        elif entries:
            entries[-1][1].append(line.expandtabs(2))
        elif line.strip()[:1] not in ("", "#"):
            raise GlasshoundError("skills.frontmatter_bad", path=path, line=number)
    return entries


def _value(lines: list[str], path: Path, number: int) -> Any:
    if _COMMENT.sub("", lines[0]) and not lines[0].startswith(_YAML_STARTS):
        return " ".join(_prose(lines, path, number))
    if (value := _plain_form(lines)) is not None:
        return value
    import yaml

    source = "key: " + "\n".join(lines) + "\n"
    try:
        value = yaml.load(source, yaml.BaseLoader)["key"]
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        if _PROSE.fullmatch(lines[0]) or any("<example>" in line for line in lines):
            return " ".join(_prose(lines, path, number))
        inside = min(error.problem_mark.line, source.rstrip().count("\n")) if hasattr(error, "problem_mark") else 0
        raise GlasshoundError("skills.frontmatter_bad", path=path, line=number + inside) from error
    # A few nested aliases can stand for gigabytes.
    if "*" in source and any(isinstance(token, yaml.AliasToken) for token in yaml.scan(source)):
        raise GlasshoundError("skills.frontmatter_alias", path=path, line=number)
    return value


def _plain_form(lines: list[str]) -> str | list[str] | dict[str, str] | None:
    """Read a quoted text, a block of text, or a flat list or mapping. Return None for anything else."""
    head, block = _COMMENT.sub("", lines[0]), textwrap.dedent("\n".join(lines[1:])).strip("\n")
    rows = [row for row in block.split("\n") if row.strip() and not row.startswith("#")]
    if head in ("|", "|-") or (head in (">", ">-") and not re.search(r"\n\s", block)):
        text = block if head[0] == "|" else block.replace("\n", " ")
        return text + "\n" * (len(head) == 1) if all(line[:1] in " " for line in lines[1:]) else None
    if not head and re.fullmatch(r"\[[^#]*\]", block.strip()):  # a formatter moves a long list to the next line
        return _plain_form([" ".join(row.strip() for row in rows)])
    if not rows:
        if re.fullmatch(r'''"(?:[^"\\]|\\")*"''', lines[0]):
            return lines[0][1:-1].replace('\\"', '"')
        if re.fullmatch(_QUOTED, lines[0]) or not head:
            return _unquoted(lines[0]) if head else ""
        if re.fullmatch(r"\[[^\[\]\\]*\]", head) and not re.search(r": |''|\"\"", head):
            return items_of(head[1:-1])
        return head if re.fullmatch(r"\[[^\[\]]*\]\s*[\[<].*", head) else None
    if not head and all(row.startswith("- ") and _PLAIN.fullmatch(row[2:].strip()) for row in rows):
        return [_unquoted(row[2:].strip()) for row in rows]
    pairs = [row.rstrip().partition(": ")[::2] for row in rows]
    if not head and all(re.fullmatch(r"\w[\w-]*", key) and _PLAIN.fullmatch(value) for key, value in pairs):
        return {key: _unquoted(value.strip()) for key, value in pairs}
    return None


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


def _prose(lines: list[str], path: Path, first: int) -> Iterator[str]:
    for number, line in enumerate(lines, first):
        if (number == first or not line.startswith("#")) and (words := _COMMENT.sub("", line).strip()):
            if number > first and not line[0].isspace():
                raise GlasshoundError("skills.frontmatter_bad", path=path, line=number)
            yield words
