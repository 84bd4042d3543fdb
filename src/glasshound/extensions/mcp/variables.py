"""Expand the variables in a server's entry, in each agent's spelling, and find the secrets in it."""

import asyncio
import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

import msgspec

from glasshound.core.api_keys import commands_in_use, find_key, has_key
from glasshound.core.claude_settings import ClaudeSettings
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user, read_config_text
from glasshound.core.secrets import Secrets, is_ordinary, secrets_of, secrets_within
from glasshound.extensions.mcp.config import Input, Scalar, ServerConfig

# A shell's own forms, such as `${1}` and `${NAME%.py}`, are left for the shell.
_VARIABLE = re.compile(
    r"""\$\{ (?:env:)? (?P<name>[A-Za-z_]\w*|/) (?: :- (?P<default>(?:[^{}]|\{[^{}]*\})*) )? \}
      | \$\{ (?P<kind>[a-z][A-Za-z]*) : (?P<argument>[\w~./][^{}]*) \}
      | \$\{\{ [^{}]* \}\}
      | \$ (?P<bare>[A-Za-z_]\w*)""",
    re.ASCII | re.VERBOSE,
)
_ENV_LINE = re.compile(r"""^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(.*))""", re.MULTILINE)


async def expand_variables(entry: ServerConfig, folder: Path, answers: Mapping[str, str]) -> "Expansion":
    """`answers` are to the entry's inputs. Cancelling ends a key's command."""
    for command in commands_in_use(filter(None, (_key_name(entry, found) for found in _variables(entry)))):
        await command.fetch()
    return await asyncio.to_thread(Expansion, entry, folder, answers)  # the keyring may be slow


class Expansion:
    """An entry with its variables filled in, and the secrets that it then holds."""

    def __init__(self, entry: ServerConfig, folder: Path, answers: Mapping[str, str]) -> None:
        self._given, self._folder, self._answers = entry, folder, answers
        self._keys: list[str] = []
        self._from_settings = _claude_variables(entry, folder)
        places = {field: self._text(getattr(entry, field)).strip() for field in ("command", "cwd", "url")}
        client = {field: self._text(getattr(entry.oauth, field)).strip() for field in ("client_id", "client_secret")}
        self.entry = msgspec.structs.replace(
            entry,
            # Other agents leave `$NAME` for the shell that an argument may be a script for.
            args=tuple(self._text(word, bare=not entry.foreign) for word in entry.args),
            env=self._env_file() | self._table(entry.env),
            headers={name: value for name, value in self._table(entry.headers).items() if value},
            oauth=msgspec.structs.replace(entry.oauth, **client),
            **places,
        )
        self.secrets = [*dict.fromkeys([*self._keys, *secrets_in(self.entry)])]

    def _table(self, given: Mapping[str, Scalar]) -> dict[str, Scalar]:
        return {name.strip(): self._text(value).strip() for name, value in given.items()}

    def _text(self, value: Scalar, bare: bool = True) -> str:
        if not isinstance(value, str):
            return msgspec.json.encode(value).decode()
        if self._given.literal:
            return value
        return _VARIABLE.sub(lambda found: found[0] if found["bare"] and not bare else self._value(found), value)

    def _value(self, found: re.Match[str]) -> str:
        entry, name = self._given, _key_name(self._given, found)
        if (place := _places(self._folder).get(found["name"])) is not None:
            return place
        if value := self._from_settings.get(name):
            self._keys += secrets_of(name, value)
            return value
        if name and (value := find_key(name)):
            is_key = name not in os.environ or (found["kind"] == "input" and _input(entry, found).password)
            self._keys += [value] if is_key else secrets_of(name, value)
            return value
        if found["kind"] == "input" and (answer := _answer(_input(entry, found), self._answers)) is not None:
            return answer
        if found["kind"] == "file":
            self._keys.append(key := self._read(Path(entry.file).parent, found["argument"]).strip())
            return key
        if found["default"] is not None or name in os.environ:
            return self._text(found["default"] or "")
        if found["bare"] and (entry.foreign or not name.isupper()):
            return found[0]  # such as `$filter` in a URL
        raise _cannot_fill(entry, found)

    def _env_file(self) -> dict[str, Scalar]:
        text = self._read(self._folder, self._text(self._given.env_file)) if self._given.env_file else ""
        return {
            name: double.replace("\\n", "\n") or single or re.sub(r"(^|\s)#.*", "", plain).strip()
            for name, double, single, plain in _ENV_LINE.findall(text)
        }

    def _read(self, folder: Path, name: str) -> str:
        if not os.path.lexists(file := folder / expand_user(name)):
            raise GlasshoundError("mcp.no_file", name=self._given.name, path=file)
        return read_config_text(file)


def first_gap(entry: ServerConfig, folder: Path) -> GlasshoundError | None:
    """Say which variable would stop the server from starting. This runs no command and does not open the keyring."""
    known = os.environ.keys() | _claude_variables(entry, folder).keys()
    for found in _variables(entry):
        name = _key_name(entry, found)
        if found["bare"] or found["default"] is not None or found["name"] in _places(folder) or found["kind"] == "file":
            continue
        has_default = found["kind"] == "input" and _answer(_input(entry, found), {}) is not None
        if not (has_default or (name and (name in known or has_key(name)))):
            return _cannot_fill(entry, found)
    return None


def variables_in(text: str) -> str:
    """Return the variables of a value, without the rest, which may be a key."""
    return "".join(re.sub(r":-.+", ":-…}", found[0], flags=re.DOTALL) for found in _VARIABLE.finditer(text))


def open_inputs(entry: ServerConfig, answers: Mapping[str, str]) -> list[Input]:
    """Return the inputs that the user has yet to give."""
    used = dict.fromkeys(_input(entry, found) for found in _variables(entry) if found["kind"] == "input")
    return [one for one in used if one.id not in answers and not has_key(input_variable(entry, one.id))]


def input_variable(entry: ServerConfig, id: str) -> str:
    """Many servers call their input `api-key`, and one must not get another's."""
    return "_".join(re.findall(r"[A-Z0-9]+", f"MCP {entry.name} {id}".upper()))


def secrets_in(entry: ServerConfig) -> Iterator[str]:
    for text in _texts(entry):
        yield from secrets_within(text)
    for name, value in (*entry.env.items(), *entry.headers.items(), ("client_secret", entry.oauth.client_secret)):
        yield from (found.rpartition(" ")[2] for found in secrets_of(name, str(value)) if found)
    for before, word in pairwise(("", *map(str, entry.args))):
        flag, joined, value = word.partition("=")
        name, value = (flag, value) if joined else (before, word)
        if (name.startswith("-") and "=" not in name) or (joined and name.isupper()):  # `--token x`, `-e TOKEN=x`
            yield from secrets_of(name, value)


def environment_for(entry: ServerConfig, secrets: Secrets) -> dict[str, str]:
    """A server gets a secret only by naming it: in `env`, or in another agent's `-e NAME` or `$NAME` argument."""
    inherited = secrets.safe_environment().items()
    shared = {name: value for name, value in inherited if all(map(is_ordinary, secrets_of(name, value)))}
    words = " ".join(map(str, entry.args)) if entry.foreign else ""
    named = {name: os.environ[name] for name in re.findall(r"(?:\$|-e |--env[ =])(\w+)", words) if name in os.environ}
    return shared | named | {name: str(value) for name, value in entry.env.items()}


def _texts(entry: ServerConfig) -> list[str]:
    fields = (entry.command, entry.cwd, entry.url, entry.env_file, entry.oauth.client_id, entry.oauth.client_secret)
    return list(map(str, (*fields, *entry.args, *entry.env.values(), *entry.headers.values())))


def _variables(entry: ServerConfig) -> list[re.Match[str]]:
    return [] if entry.literal else [found for text in _texts(entry) for found in _VARIABLE.finditer(text)]


def _claude_variables(entry: ServerConfig, folder: Path) -> dict[str, str]:
    """People keep the keys for a shared `.mcp.json` in the `env` of their own settings."""
    return ClaudeSettings.read(folder).variables if Path(entry.file).name in (".mcp.json", ".claude.json") else {}


def _places(folder: Path) -> dict[str, str]:
    names = ["workspaceFolder", "workspaceRoot", "cwd", "PWD", "CLAUDE_PROJECT_DIR"]
    if (folder / ".claude-plugin").is_dir():
        names.append("CLAUDE_PLUGIN_ROOT")
    others = {"workspaceFolderBasename": folder.name, "userHome": str(Path.home()), "pathSeparator": "/", "/": "/"}
    return dict.fromkeys(names, str(folder)) | others


def _key_name(entry: ServerConfig, found: re.Match[str]) -> str:
    if found["kind"] == "input":
        return input_variable(entry, found["argument"])
    return (found["argument"] if found["kind"] == "env" else found["name"] or found["bare"]) or ""


def _input(entry: ServerConfig, found: re.Match[str]) -> Input:
    """One that the file does not declare may be a key."""
    return next((one for one in entry.inputs if one.id == found["argument"]), Input(found["argument"], password=True))


def _answer(one: Input, answers: Mapping[str, str]) -> str | None:
    return answers.get(one.id, None if one.default in (None, "") else str(one.default))


def _cannot_fill(entry: ServerConfig, found: re.Match[str]) -> GlasshoundError:
    if not (variable := _key_name(entry, found)):
        return GlasshoundError("mcp.unsupported", path=entry.file, name=entry.name, what=found[0])
    if found["kind"] == "input":
        return GlasshoundError("mcp.needs_input", name=entry.name, id=found["argument"], variable=variable)
    return GlasshoundError("mcp.unset", name=entry.name, variable=variable)
