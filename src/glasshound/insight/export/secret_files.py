"""Finds the values that a session may have read from secrets files, so that an export masks them under any name."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from glasshound.core import events
from glasshound.core.encoding import decode
from glasshound.core.files import expand_user
from glasshound.core.messages import PromptSection
from glasshound.core.secrets import COMMON_WORDS, is_ordinary, is_secret_file, is_secret_name, secrets_within
from glasshound.tools.files.patch_format import basic_edits

MAX_FILE_BYTES = 200_000
MAX_LINE = 20_000
LONG_WORD = 15  # letters
# A word this short counts as a setting. The limit is higher for a file that the session never named.
SHORT_WORD, SHORT_UNREAD_WORD = 5, 9
_LETTERS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
# The output of these is the file's own text. Any other program's is mostly something else.
_PRINTERS = re.compile(r"\b(?:cat|tac|nl|head|tail|less|more|bat|e?grep|rg|sed|awk|cut|sort|strings|jq|yq|show|diff)\b")
_WORD = re.compile(r"[^\s\"'`<>()=,;|&]+")
_SEARCH_HIT = re.compile(r"^([^\s:]{1,500}):(?:\d+:)?(.*)$", re.MULTILINE)
# What a search, `cat -n`, a diff, a list or a comment puts before a line's own text.
_MARGIN = re.compile(
    r"(?:[^\s:=]*[./][^\s:=]*:\d+:|\s*\d+[:\t]|\d+-(?=\s)|(?:\d*-|\+)(?=[A-Za-z_]\w*=)"
    r"|\s*[-+#;]+\s|#)*\s*(?:export\s+)?"
)
_ASSIGNMENT = re.compile(r"""([^\s=]+)\s*=\s*(?!=*$)(.*)|["']?([\w.-]+)["']?\s*:\s+(.*)""")
_VARIABLE = re.compile(r"""(?<![\w-])([A-Z][A-Z\d_]*)=("[^"\n]*"|'[^'\n]*'|[^\s"']+)""")
_JSON_PAIR = re.compile(r'"([^"\\]*)"\s*:\s*"((?:[^"\\]|\\.)*)"')
_QUOTED = re.compile(r""""((?:[^"\\]|\\.)*)|'([^']*)""")
_NETRC = re.compile(r"\b(password|account)\s+(\S+)")

Pairs = Iterator[tuple[str, str]]  # names, which may be empty, with their values


@dataclass
class SecretValues:
    """Most values are masked anywhere. Plain words are masked only beside their names."""

    anywhere: set[str] = field(default_factory=set)
    beside_name: set[tuple[str, str]] = field(default_factory=set)

    def add_from(self, history: Iterable[events.Event]) -> None:
        """Read the events, since a file may have changed, and the files, since a program may print a value."""
        reader = _Reader()
        read: set[tuple[str, str]] = set()
        ordinary: list[tuple[events.Event, bool]] = []  # each with whether a secrets file was named before it
        for event in history:
            read.update(reader.pairs_in(event))
            if not isinstance(event, events.ToolResult) or event.call_id not in reader.prints:
                ordinary.append((event, bool(reader.files)))
        read.update(pair for file in reader.files for pair in _pairs_in(_text_of(file)))
        unread = {pair for file in reader.dotenv_files - reader.files for pair in _pairs_in(_text_of(file))}
        if not (read or unread):  # as in most sessions, which are spared the collecting of their words
            return
        vocabulary = _Vocabulary()
        for event, after_secrets in ordinary:
            vocabulary.add(event, after_secrets)
        for name, whole in read | unread:
            for value in _secret_parts(name, whole.strip()):
                is_password = is_secret_name(name) or value in secrets_within(whole)
                if not vocabulary.is_plain(value, is_password, was_read=(name, whole) in read):
                    self.anywhere.add(value)
                elif name and not vocabulary.is_structure(name):  # `type: object` is in every schema too
                    self.beside_name.add((name, value))


class _Reader:
    """Follows a session's events, to find the secrets files that it named."""

    def __init__(self) -> None:
        self.files: set[Path] = set()  # those that the session named
        self.dotenv_files: set[Path] = set()  # the project's, which its programs load unasked
        self._folder = Path("/")
        self.prints: dict[str, bool] = {}  # for each call that names a secrets file, whether it shows the file's text

    def pairs_in(self, event: events.Event) -> Pairs:
        match event:
            case events.RunStart() | events.Fork():
                self._folder = Path(event.folder)
                self.dotenv_files |= self._secret_files(".env*")
                for file in event.attached or ():
                    yield from self._attached(file)
            case events.ToolCall():
                yield from self._call(event)
            case events.ApprovalRequest(diff=str(diff)) if event.call_id in self.prints:
                yield from _pairs_in(diff)
            case events.ToolOutput() if event.call_id in self.prints:  # a stopped call's result leaves its output out
                yield from _VARIABLE.findall(event.text)
            case events.ToolResult():
                yield from self._result(event)

    def _attached(self, file: PromptSection) -> Pairs:
        if file.source.startswith("!") and (naming := self._naming(file.source[1:])):  # the user's `!command`
            yield from _pairs_in(file.text) if _PRINTERS.search(naming) else _VARIABLE.findall(file.text)
        elif self._note(file.source):
            yield from _pairs_in(file.text)

    def _naming(self, command: str, cwd: str = "") -> str:
        """The parts of a command line that name a secrets file."""
        parts = re.split(r"[;&|\n]", command)
        return "\n".join(part for part in parts if [word for word in _WORD.findall(part) if self._note(word, cwd)])

    def _call(self, call: events.ToolCall) -> Pairs:
        self.prints.pop(call.call_id, None)
        if isinstance(command := call.arguments.get("command"), str):
            if naming := self._naming(command, str(call.arguments.get("cwd") or "")):
                self.prints[call.call_id] = bool(_PRINTERS.search(naming))
                yield from _VARIABLE.findall(command)
        elif any(self._note(str(call.arguments.get(name, ""))) for name in ("file_path", "path", "directory")):
            self.prints[call.call_id] = True
            yield from _pairs_in(str(call.arguments.get("content", "")))
        for _, edit in basic_edits(call.name, call.arguments):
            if self._note(str(edit["file_path"])):
                self.prints[call.call_id] = True
                quoted = [text for change in edit.get("replacements", ()) for text in change.values()]
                yield from _pairs_in("\n".join(map(str, [edit.get("content", ""), *quoted])))

    def _result(self, result: events.ToolResult) -> Pairs:
        if self.prints.get(result.call_id):
            yield from _pairs_in(f"{result.observation}\n{result.diff or ''}")
        elif result.call_id in self.prints:
            yield from _VARIABLE.findall(result.observation)
        for path, line in _SEARCH_HIT.findall(result.observation):  # `grep -r` names each file that it quotes
            if ("." in path or "/" in path) and self._note(path):
                yield from _pairs_in(line)

    def _note(self, typed: str, cwd: str = "") -> bool:
        """Whether a path or a pattern names a secrets file. Any that it names is read at the end."""
        found = self._secret_files(typed, cwd)
        self.files |= found
        return bool(found)

    def _secret_files(self, typed: str, cwd: str = "") -> set[Path]:
        if not typed or len(typed) > 4096 or not typed.isprintable():
            return set()
        path = Path(os.path.normpath(self._folder / cwd / expand_user(typed.replace("$HOME", "~"))))
        paths = [path]
        if "*" in path.name or "?" in path.name:
            with suppress(OSError, ValueError):
                paths += path.parent.glob(path.name)
        return {one for one in paths if is_secret_file(one, self._folder)}


class _Vocabulary:
    """The words that a session uses anyway. Such a word is no secret just because `.env` has it too."""

    def __init__(self) -> None:
        self._structure: set[str] = {"type", "role", "name"}  # plus tools, schemas and names
        self._words: set[str] = set()  # from instructions, ordinary files and text before any secrets file
        self._copied: set[str] = set()  # words that a call may have carried from a secrets file to an ordinary one

    def add(self, event: events.Event, after_secrets: bool) -> None:
        match event:
            case events.RunStart() | events.Fork():
                self._structure |= {event.agent, event.model, event.folder}
                if not after_secrets:
                    self._words |= _words_in(event.prompt or "", *(piece.text for piece in event.attached or ()))
            case events.Instructions():
                self._structure.add(msgspec.json.encode(event.tools).decode())
                self._words |= _words_in(*(piece.text for piece in event.system))
            case events.Request():
                self._structure |= {*event.body, msgspec.json.encode(event.body.get("tools")).decode()}
            case events.SubAgentStart():
                self._structure |= {event.agent, event.model}
            case events.Parsed() if not after_secrets:
                self._words |= _words_in(event.reply)
            case events.ToolCall():
                self._structure |= {event.name, *event.arguments}
                if after_secrets:
                    self._copied |= _words_in(*map(str, event.arguments.values()))
            case events.ToolResult(name="read_file" | "read"):
                self._words |= _words_in(event.observation) - self._copied

    def is_plain(self, value: str, is_password: bool, was_read: bool) -> bool:
        """Whether masking it wherever it stands would hide ordinary text rather than a secret."""
        is_word = len(value) <= LONG_WORD and bool(_LETTERS.fullmatch(value))
        if value.lower() in COMMON_WORDS or self.is_structure(value):
            return True
        if (is_word or not is_password) and any(value in part for part in self._structure):
            return True
        if is_password or not is_word:
            return False
        return len(value) <= (SHORT_WORD if was_read else SHORT_UNREAD_WORD) or value.lower() in self._words

    def is_structure(self, word: str) -> bool:
        """Whether it names a tool, an argument or a field, or is one of a schema's choices."""
        return word in self._structure or any(f'"{word}"' in part for part in self._structure)


def _words_in(*texts: str) -> set[str]:
    return {word.lower() for word in set(_LETTERS.findall(" ".join(texts)))}


def _text_of(file: Path) -> str:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            return decode(file.read_bytes()) or ""
    return ""


def _pairs_in(text: str) -> Pairs:
    """Line by line, since this may be any part of a file of any kind: dotenv, JSON, YAML, INI, netrc or a bare key."""
    for whole in text.splitlines():
        margin = _MARGIN.match(whole := whole[:MAX_LINE].rstrip())
        line = whole[margin.end() if margin else 0 :]
        yield from _NETRC.findall(line) if line.startswith(("machine", "login", "password ", "default")) else ()
        if assigned := _ASSIGNMENT.fullmatch(line):
            yield assigned[1] or assigned[3], _unquoted(assigned[2] or assigned[4] or "")
        if in_json := _JSON_PAIR.findall(line):
            yield from in_json
        elif not assigned and len(line) >= 8 and not re.search(r"\s|^[\[{<]|:$|^[A-Z\d_]+=$", line):
            yield "", line.strip("\"',")
            if line.count(":") >= 4:  # host:port:database:user:password
                yield "password", line.split(":", 4)[4]


def _unquoted(value: str) -> str:
    if quoted := _QUOTED.match(value):
        return quoted[1] or quoted[2] or ""
    return re.split(r"\s+#", value)[0].removesuffix(",")


def _secret_parts(name: str, value: str) -> Iterator[str]:
    """A port or a three-letter word is masked only under a secret's name, or it would be masked everywhere."""
    value = _unquoted(value) if value.startswith(("'", '"')) and value.endswith(value[0]) else value
    is_small = len(value) < 4 or bool(re.fullmatch(r"[\d.]{1,5}", value))
    if is_small and not is_secret_name(name):
        return
    # A private key on one line has `\n` for its line breaks, and a program prints it with real ones.
    parts = (value, *value.split("\\n"), *secrets_within(value))
    yield from (part for part in parts if not is_ordinary(part) and not part.startswith("-----"))
