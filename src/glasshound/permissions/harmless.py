"""Which arguments of well-known commands are harmless, as `harmless.toml` lists them."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

# What may stand before a well-known command without changing what its arguments mean.
_LAUNCHER = re.compile(r"((uv|poetry) run |npx |(\./)?(\.?venv/bin|node_modules/\.bin)/)?(python[\d.]* -m )?")
_TEST_RUNNER = re.compile(  # words are joined by NUL
    r"(?P<manager>(uv|poetry)\0run\0)?(([^\0]*/)?\.?venv/bin/)?(python[\d.]*\0-m\0)?(?P<runner>pytest|(?<=-m\0)unittest)"
)
_LONGEST_COMMAND = 7  # words, with a launcher
_NAME = re.compile(r"\w[\w:-]*")
_NUMBER = re.compile(r"[-+]?\d+[a-zA-Z]?")


class Argument(NamedTuple):
    option: str  # empty for an operand
    value: str
    is_harmless: bool
    last: int  # the index of its last word
    is_text: bool = False  # its value is known to name no file that is read or written
    words: tuple[str, ...] = ()  # spelt so that no program can take its value for an operand


@dataclass(frozen=True)
class CommandUsage:
    """One entry of the table. The default is for an unknown command, which has no harmless options."""

    flags: frozenset[str] = frozenset()
    values: frozenset[str] = frozenset()
    numbers: frozenset[str] = frozenset()
    pattern: frozenset[str] = frozenset()
    operands: str = ".*"
    whole: bool = True
    text: bool = False
    passes_on: bool = False
    script: str = ".*"
    reads: str = ""
    reading_flags: frozenset[str] = frozenset()
    max_operands: int | None = None

    def arguments(self, words: Sequence[str], start: int) -> Iterator[Argument]:
        at, has_options = start, not self.text
        while at < len(words):
            # At the end there is no value, as before another option.
            word, following = words[at], words[at + 1] if at + 1 < len(words) else "-"
            if has_options and word.startswith("-") and word != "-":
                has_options = word != "--" or self.passes_on
                for option, joined in self._options(word):
                    argument = self._option(option, joined, following, at)
                    yield argument._replace(words=(word,) if option == "-NUM" else self._spelled(argument, joined))
                at = argument.last + 1
            else:
                has_more = word.startswith("@") and not self.reads  # many programs read more arguments from `@FILE`
                is_harmless = not has_more and bool(re.fullmatch(self.operands, word, re.S))
                yield Argument("", word, is_harmless, at, words=(word,))
                at += 1

    def _spelled(self, argument: Argument, joined: str | None) -> tuple[str, ...]:
        option, value = argument.option, argument.value
        if joined is None and not argument.is_text:
            return (option,)
        if option.startswith("--"):
            return (f"{option}={value}",)
        return (option + value,) if option in self.numbers and not self.whole else (option, value)

    def _options(self, word: str) -> Iterator[tuple[str, str | None]]:
        if word in self.flags:
            yield word, None
        elif word[1:].isdecimal():
            yield "-NUM", None
        elif self.whole or word.startswith("--"):
            option, equals, value = word.partition("=")
            yield option, value if equals else None
        else:
            for place, letter in enumerate(word[1:], 2):
                takes_rest = f"-{letter}" in self.values | self.numbers and word[place:]
                yield f"-{letter}", word[place:] if takes_rest else None
                if takes_rest:
                    return

    def _option(self, option: str, joined: str | None, following: str, at: int) -> Argument:
        value, last = (following, at + 1) if joined is None else (joined, at)
        # A next word that looks like an option is checked as one, in case this option's value is optional.
        is_text = option in self.values and (joined is not None or option in self.pattern or not value.startswith("-"))
        if is_text or (option in self.numbers and _NUMBER.fullmatch(value)) or f"{option}={value}" in self.flags:
            return Argument(option, value, True, last, is_text=True)
        return Argument(option, joined or "", option in self.flags, at)


@cache
def _table() -> dict[str, CommandUsage]:
    table: dict[str, CommandUsage] = {}
    for entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))["entry"]:
        usage = CommandUsage(
            flags=frozenset(entry.get("flags", "").split()),
            values=frozenset(entry.get("values", "").split()),
            numbers=frozenset(entry.get("numbers", "").split()),
            pattern=frozenset(entry.get("pattern", "").split()),
            operands=entry.get("operands", "(?!)"),
            whole=entry.get("whole", False),
            passes_on=entry.get("passes_on", False),
            text=entry.get("text", False),
            script=entry.get("script", ".*"),
            reads=entry.get("reads", ""),
            reading_flags=frozenset(entry.get("reading_flags", "").split()),
            max_operands=entry.get("max_operands"),
        )
        table |= dict.fromkeys(entry["commands"], usage)
    return table


def look_up(words: Sequence[str]) -> tuple[int, CommandUsage]:
    """Return how many words name a well-known command (0 if none do), and its usage."""
    for count in range(min(len(words), _LONGEST_COMMAND), 0, -1):
        if any(" " in word for word in words[:count]):
            continue
        launcher = _LAUNCHER.match(line := " ".join(words[:count]))
        command = line[launcher.end() :] if launcher else line
        named = f"{command.rpartition(' ')[0]} NAME" if _NAME.fullmatch(words[count - 1]) else ""
        if usage := _table().get(command) or _table().get(named):
            return count, usage
    return 0, CommandUsage()


def arguments_of(words: Sequence[str]) -> list[Argument]:
    count, usage = look_up(words)
    arguments = list(usage.arguments(words, count))
    operands = (at for at, argument in enumerate(arguments) if not argument.option)
    options = {argument.option for argument in arguments}
    if usage.pattern and not usage.pattern & options and (first := next(operands, None)) is not None:
        arguments[first] = arguments[first]._replace(option="PATTERN", is_harmless=True, is_text=True)
    for at in list(operands)[usage.max_operands :] if usage.max_operands else ():
        arguments[at] = arguments[at]._replace(is_harmless=False)
    for at, argument in enumerate(arguments):
        if argument.option in ("PATTERN", *usage.pattern) and not re.fullmatch(usage.script, argument.value, re.S):
            arguments[at] = argument._replace(is_harmless=False)
    return arguments


def plain_spelling(words: Sequence[str]) -> list[str]:
    """Return `pytest -q` for `python -m pytest -q`, `.venv/bin/pytest -q` and the like.

    Only test runners count. They run the project's code anyway, whereas `python -m ruff` would run its `ruff.py`.
    """
    for count in range(1, min(len(words), _LONGEST_COMMAND) + 1):
        if found := _TEST_RUNNER.fullmatch("\0".join(words[:count])):
            runner = ["pytest"] if found["runner"] == "pytest" else ["python", "-m", "unittest"]
            return [*(found["manager"] or "").split("\0")[:-1], *runner, *words[count:]]
    return list(words)
