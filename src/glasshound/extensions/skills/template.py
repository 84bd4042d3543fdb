"""The text of a skill or a command, with its arguments filled in and its !`commands` and @files picked out.

The author's text is scanned once, so that nothing in an argument or in a command's output is ever expanded.
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from glasshound.core.errors import GlasshoundError

_OPENING = r"^[ \t]*+```!"  # a fence that is never closed is searched only as far as the next one
_EMBEDDED = re.compile(rf"{_OPENING}\s((?:(?!{_OPENING}).)*?)```[ \t]*+$|(?<!\S)!`([^`\n]+)`", re.M | re.S)
_PLACEHOLDER = re.compile(
    r"(?P<escape>\\)?\$(?:ARGUMENTS\[(?P<index>\d{1,3})\]|(?P<number>\d{1,3})(?!\w|[.,]\d)"
    r"|\{(?P<variable>\w+)\}|(?P<name>[A-Za-z_]\w*))",
    re.ASCII,
)
_CODE = re.compile(r"^[ \t]*```.*?^[ \t]*```|`[^`\n]*`", re.M | re.S)
_MENTION = re.compile(r"""(?<![^\s(*])@(?:"([^"\n]+)"|([^\s"，。、；：！？（）]+))""")
_HARMLESS = re.compile(r"[\w@%+=:,./-]*")
_QUOTING = re.compile(r"""(?>(?:\\.|[^\\'"]|'[^']*'|"(?:\\.|[^\\"])*")*)(['"]?)""", re.S)
# After any of these, the shell may read quotes in a way that `_QUOTING` does not follow.
_NESTING = re.compile(r"""\$[('{\[]|`|<<|\(\(|\[\[|(?<![^\s;&|()])#|[\\$]\Z""")


class Embedded(NamedTuple):
    command: str


class SkillTemplate:
    def __init__(self, text: str, arguments: str, names: Sequence[str], variables: Mapping[str, str]) -> None:
        """`names` are those that the front matter gives to the arguments, in order."""
        self._arguments, self._names, self._variables = arguments, names, variables
        self._words = _split(arguments)
        self._first = 0 if any(one["number"] == "0" and not one["escape"] for one in _PLACEHOLDER.finditer(text)) else 1
        self._used: set[int] = set()
        self.parts: list[str | Embedded] = []
        start = 0
        for found in _EMBEDDED.finditer(text):
            command = self._filled((found[1] or found[2] or "").strip(), for_shell=True)
            self.parts += [self._filled(text[start : found.start()]), Embedded(command)]
            start = found.end()
        self.parts.append(self._filled(text[start:]))
        self.has_all_arguments = len(self._used) == len(self._words)
        mentions = _MENTION.findall(_CODE.sub(" ", _EMBEDDED.sub(" ", text)))
        self.files = [*dict.fromkeys(self._filled(quoted or bare.rstrip(".,;:!?)*'")) for quoted, bare in mentions)]

    def _filled(self, text: str, for_shell: bool = False) -> str:
        filled, start = "", 0
        for found in _PLACEHOLDER.finditer(text):
            filled += text[start : found.start()]
            start = found.end()
            if found["escape"]:
                is_ours = found["index"] or found["number"] or found["name"] in ("ARGUMENTS", *self._names)
                filled += found[0][1:] if is_ours else found[0]
            elif (value := self._value(found)) is None:
                filled += found[0]
            elif for_shell:
                filled += _quoted(value, self._words if "ARGUMENTS" in found.groups() else [value], filled)
            else:
                filled += value
        return filled + text[start:]

    def _value(self, found: re.Match[str]) -> str | None:
        """Return None for what stays as it is written."""
        name = found["name"] or found["variable"]
        if name == "ARGUMENTS":
            self._used.update(range(len(self._words)))
            return self._arguments
        if name in self._names:
            return self._word(self._names.index(name)) or ""
        if name:
            return self._variables.get(name)
        return self._word(int(found["index"]) if found["index"] else int(found["number"]) - self._first)

    def _word(self, index: int) -> str | None:
        if index >= len(self._words):
            return None
        self._used.add(index)
        return self._words[index]


def _split(arguments: str) -> list[str]:
    """As a shell does, but a backslash is plain, and so is the apostrophe of "don't"."""
    words = re.findall(r""""([^"]*)"(?!\S)|'([^']*)'(?!\S)|(\S+)""", arguments)
    return ["".join(word) for word in words]


def _quoted(value: str, words: Sequence[str], before: str) -> str:
    """Spell a value so that the shell takes it as text after `before`. Outside quotes it becomes `words`."""
    if _HARMLESS.fullmatch(value):
        return value
    if _NESTING.search(before):
        raise GlasshoundError("skills.cannot_quote", value=value[:100], command=before[:200])
    opened = _QUOTING.match(before)
    assert opened
    return f"{opened[1]}{shlex.quote(value)}{opened[1]}" if opened[1] else shlex.join(words)
