"""Deny and ask rules, Glasshound's and Claude Code's alike. When in doubt they match more, never less."""

import os
import re
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path
from typing import Literal, Protocol
from urllib.parse import unquote, urlsplit

from glasshound.core.files import may_be_within
from glasshound.journal.snapshots.gitignore import path_matcher
from glasshound.permissions.footprint import Footprint
from glasshound.permissions.harmless import plain_spelling
from glasshound.permissions.inner_commands import program_of
from glasshound.permissions.paths import TooManyFiles
from glasshound.permissions.shell import Word

RestrictionKind = Literal["deny", "ask"]
_SAME_OPTION = {"--force": "-f", "--recursive": "-r", "-R": "-r"}


class Match(IntEnum):
    NO = 0
    MAYBE = 1  # known only once the command runs
    YES = 2

    @classmethod
    def of(cls, is_sure: object, is_possible: object = False) -> "Match":
        return cls.YES if is_sure else cls.MAYBE if is_possible else cls.NO


class Pattern(Protocol):
    def match(self, footprint: Footprint) -> Match: ...


@dataclass(frozen=True)
class Restriction:
    kind: RestrictionKind
    rule: str  # as the user wrote it
    file: Path
    pattern: Pattern

    @property
    def path_patterns(self) -> list["PathPattern"]:
        patterns = self.pattern.patterns if isinstance(self.pattern, AnyOf) else [self.pattern]
        return [pattern for pattern in patterns if isinstance(pattern, PathPattern)]


def parse_own_restriction(kind: RestrictionKind, rule: str, file: Path, folder: Path) -> Restriction:
    """Parse a rule of `allow_rules.txt`, such as `read private/**`. Raises ValueError if it is invalid."""
    verb, _, text = rule.partition(" ")
    pattern: Pattern
    if verb == "run":
        pattern = CommandPattern(text)
        if (plain := plain_spelling(text.split())) != text.split():
            pattern = AnyOf([pattern, CommandPattern(" ".join(plain))])
    elif verb == "visit":
        pattern = HostPattern(text)
    elif verb == "tool":
        pattern = ToolPattern((text,))
    else:
        path = re.sub(r"[?[\\]", r"\\\g<0>", text.strip("\"'"))  # only a star is special, as `[id]` is a common name
        base = Path.home() if path.startswith("~/") else Path("/") if path.startswith("/") else folder
        pattern = PathPattern("read" if verb == "read" else "edit", base, re.sub(r"^[~.]/", "/", path))
    return Restriction(kind, f"{kind} {rule}", file, pattern)


def star_match(text: str, pattern: str) -> bool:
    """Only a star is special."""
    return fnmatchcase(text, re.sub(r"[?[]", r"[\g<0>]", pattern))


@dataclass(frozen=True)
class AnyOf:
    patterns: Sequence[Pattern]

    def match(self, footprint: Footprint) -> Match:
        return max(pattern.match(footprint) for pattern in self.patterns)


@dataclass(frozen=True)
class ToolPattern:
    """With `argument`, matches only calls that set it to `value`. Both are in Claude Code's terms."""

    names: tuple[str, ...]
    argument: str = ""
    value: str = ""

    def match(self, footprint: Footprint) -> Match:
        if not any(star_match(name.lower(), wanted.lower()) for name in footprint.names for wanted in self.names):
            return Match.NO
        values = (str(call.input[self.argument]) for call in footprint.calls if self.argument in call.input)
        return Match.of(not self.argument or any(star_match(one.strip().lower(), self.value.lower()) for one in values))


@dataclass(frozen=True)
class HostPattern:
    """Matches a host on any port, unless it names one."""

    host: str

    def match(self, footprint: Footprint) -> Match:
        if not footprint.url:
            return Match.NO
        try:
            host, port = _host_and_port(footprint.url)
        except ValueError:
            return Match.MAYBE
        wanted, wanted_port = _host_and_port(self.host, default_port=False)
        return Match.of(star_match(host, wanted) and wanted_port in (None, port))

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[\w.*:-]+", _host_and_port(self.host)[0]):
            raise ValueError(self.host)


def _host_and_port(url: str, default_port: bool = True) -> tuple[str, int | None]:
    """Parse as a browser does: a backslash is a slash, and the host is percent-decoded."""
    parts = urlsplit((url if "://" in url else f"//{url}").strip().replace("\\", "/"))
    host = unquote(parts.hostname or "").encode("idna").decode().lower().rstrip(".")
    return host, parts.port or ({"http": 80, "https": 443}.get(parts.scheme) if default_port else None)


class CommandPattern:
    """A star stands for any text. After a final star, and no other, the order of the options does not matter."""

    def __init__(self, *spellings: str) -> None:
        first, *others = (" ".join(spelling.split()) for spelling in spellings)
        self._globs = {first, *others, first.removesuffix(" *")}
        self._words: list[str] = []
        with suppress(ValueError):  # an unclosed quote is plain text
            self._globs.add(shlex.join(shlex.split(first)).replace("'", ""))
            if first.endswith("*") and first.count("*") == 1:
                self._words = shlex.split(first[:-1])

    def match(self, footprint: Footprint) -> Match:
        texts = [" ".join(line.split()) for line in footprint.lines]
        for words in footprint.commands:
            arguments = [word.text for word in words[1:]]
            texts += [" ".join([program, *arguments]) for program in (words[0].text, program_of(words))]
            texts.append(" ".join(plain_spelling([program_of(words), *arguments])))
        if any(star_match(text, glob) for text in texts for glob in self._globs):
            return Match.YES
        matches = map(self._match_words, footprint.commands) if self._words else ()
        return max([Match.of(False, footprint.too_complex), *matches])

    def _match_words(self, words: Sequence[Word]) -> Match:
        """So that `git push --force *` finds `git -C repo push origin --force`, and `rm -rf *` finds `rm -f -r`."""
        program, wanted = program_of(words), [word for word in self._words[1:] if not word.startswith("-")]
        is_unknown = (words[0].is_dynamic and re.search(r"[$`){]", program)) or (
            words[0].pattern and "[" not in program
        )
        if is_unknown and len(words) == 1:
            return Match.MAYBE
        if not is_unknown and program.lower() != self._words[0].rpartition("/")[2].lower():
            return Match.NO
        if not _options(self._words[1:]) <= _options(word.text for word in words[1:]):
            return Match.NO
        return min(Match.of(not is_unknown, True), _begins_with(words[1:], wanted))


def _options(arguments: Iterable[str]) -> set[str]:
    found = set()
    for argument in arguments:
        if argument.startswith("--"):
            found |= {argument, argument.partition("=")[0]}
        elif argument.startswith("-"):
            found |= {f"-{letter}" for letter in argument[1:]}
    return {_SAME_OPTION.get(option, option) for option in found}


def _begins_with(arguments: Sequence[Word], wanted: Sequence[str]) -> Match:
    """Whether the operands start with `wanted`. A word after an option may be its value, and is skipped."""
    left, option, match = list(wanted), "", Match.YES
    for word in arguments:
        if not left:
            break
        if word.text == left[0]:
            del left[0]
        elif word.text.startswith("-"):
            pass
        elif not option:
            return Match.of(False, word.is_dynamic and left[0][:1].isalpha())  # a variable may hold the sub-command
        elif option.startswith("--"):
            match = Match.MAYBE
        option = word.text if re.fullmatch(r"-(?!-no-)[^=]+", word.text) else ""
    return Match.NO if left else match


class PathPattern:
    """A gitignore pattern below `base`. It ignores letter case, as some file systems do.

    What may not be read may not be changed either, since a diff or a failed edit shows the text.
    """

    def __init__(self, verb: Literal["read", "edit"], base: Path, pattern: str) -> None:
        self.verb = verb
        parts = pattern.strip("/").split("/")
        is_anchored = "/" in pattern.rstrip("/")
        first_glob = next((at for at, part in enumerate(parts) if re.search(r"[*?[\\]", part)), len(parts))
        literal = first_glob if is_anchored else 0
        root, rest = os.path.normpath(base.joinpath(*parts[:literal])), "/".join(parts[literal:])
        self._roots = {f"{name.rstrip('/')}/" for name in (root, os.path.realpath(root))}
        # `folder/**` covers the folder itself too. An empty rest covers the root and all below it.
        rest = "" if rest == "**" else rest.removesuffix("/**")
        lead = "/" if is_anchored else "**/"
        self._matches = path_matcher(lead + rest.casefold()) if rest else None

    def extend_to(self, original: Path, copy: Path) -> None:
        """Also cover in `original` what it covers in `copy`."""
        inside = [Path(root).relative_to(copy) for root in self._roots if Path(root).is_relative_to(copy)]
        self._roots |= {f"{str(original / root).rstrip('/')}/" for root in inside}

    def covers(self, path: str) -> bool:
        folded = f"{path}/".casefold()
        below = (folded[len(root) :] for root in map(str.casefold, self._roots) if folded.startswith(root))
        return any(self._matches is None or self._matches(rest.rstrip("/")) for rest in below)

    def is_touched(self, footprint: Footprint) -> bool:
        touched = [*footprint.edit, *footprint.removed, *(footprint.read if self.verb == "read" else ())]
        return any(map(self.covers, touched)) or any(map(self._exists_below, footprint.removed))

    def match(self, footprint: Footprint) -> Match:
        if self.is_touched(footprint):
            return Match.YES
        is_unknown = footprint.too_complex or footprint.too_many_files
        return Match.of(False, is_unknown or self.reached(footprint) is not None)

    def reached(self, footprint: Footprint) -> str | None:
        """Return a covered file that the call may reach, or "" if there are too many files to tell."""
        is_read = self.verb == "read"
        given = footprint.maybe_read if is_read else footprint.maybe_edited
        searches = footprint.searches if is_read else footprint.edit_searches
        found = (file for search in searches if any(map(self._may_match_below, search.roots)) for file in search.files)
        try:
            return next(filter(self.covers, chain(given, found)), None)
        except TooManyFiles:
            return ""

    def _may_match_below(self, folder: str) -> bool:
        inside = f"{folder.rstrip('/')}/".casefold()
        return any(root.startswith(inside) or inside.startswith(root) for root in map(str.casefold, self._roots))

    def _exists_below(self, folder: str) -> bool:
        return any(may_be_within(root, folder) and os.path.lexists(root[:-1]) for root in self._roots)
