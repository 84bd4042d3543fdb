"""One running language server: the files that it has been shown, and the questions that it can answer."""

import asyncio
import itertools
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import well_formed
from glasshound.core.messages import Json
from glasshound.extensions.language_servers.catalog import InstalledServer
from glasshound.extensions.language_servers.connection import RequestRefused, ServerConnection
from glasshound.extensions.language_servers.sources import FileStamps, read_source
from glasshound.tools.context import ToolContext

MAX_OPEN_FILES, MAX_REMEMBERED = 40, 6
PUSH_SECONDS = 15  # how long errors may take to be pushed; some servers stay silent when they have nothing new
QUIET_SECONDS, MAX_QUIET_SECONDS = 0.15, 2  # some servers push a file's errors in several parts
LOADING_SECONDS = 60
_TSSERVER = "typescript.tsserverRequest"
_CAPABILITIES = {
    "general": {"positionEncodings": ["utf-16"]},
    "window": {"workDoneProgress": True},
    "experimental": {"serverStatusNotification": True},
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "textDocument": {
        "publishDiagnostics": {"versionSupport": True},
        "diagnostic": {},
        "definition": {},
        "references": {},
    },
}


class CodeError(NamedTuple):
    line: int  # from 1
    message: str


class Place(NamedTuple):
    file: Path
    line: int  # from 1


class _Position(msgspec.Struct):
    line: int


class _Range(msgspec.Struct):
    start: _Position


class _Diagnostic(msgspec.Struct):
    range: _Range
    message: str
    severity: int | None = None


class _Report(msgspec.Struct):
    items: list[_Diagnostic]


class _Location(msgspec.Struct):
    uri: str
    range: _Range


class _TsDiagnostic(msgspec.Struct):
    start: _Position
    text: str
    category: str


class _TsResponse(msgspec.Struct):
    body: list[_TsDiagnostic]


@dataclass
class _Document:
    text: str
    version: int
    sent: float = field(default_factory=time.monotonic)
    pushed: list[CodeError] | None = None  # for this version
    pushed_at: float = 0
    taken: list[CodeError] | None = None  # what had been pushed when it was last asked for


class LanguageClient:
    """It starts at once, in the background. Ask it questions inside `in_step`."""

    def __init__(self, ctx: ToolContext, server: InstalledServer) -> None:
        self.server, self.packages_version = server, server.packages_version()
        self.connection = ServerConnection(server, self._handle)
        self.has_started = False
        self.changes = 0  # how often source files have been seen to change
        self.passes = ["push"]  # the kinds of errors that it reports, quickest first
        self.stamps = FileStamps(server)
        self._documents: dict[Path, _Document] = {}
        # Errors by file, text and kind, until another file changes. One edit's result is the next one's baseline.
        self._remembered: dict[tuple[Path, str, str], list[CodeError]] = {}
        self._versions = itertools.count(1)
        self._quiet = QUIET_SECONDS  # the wait for a further part, which grows to what this server needs
        self._has_pushed = self._names_versions = False
        self._loading: dict[object, float] = {}  # when each piece of work in progress began
        self._lock = asyncio.Lock()
        self._starting = asyncio.create_task(self._start(ctx))

    async def _start(self, ctx: ToolContext) -> None:
        entry, connection = self.server.entry, self.connection
        try:
            await connection.start(ctx)
            await self.stamps.changes()  # while it starts, and before it reads the project
            # No process id is sent: in a sandbox the server could not see that process, and would exit.
            hello: Json = {"processId": None, "clientInfo": {"name": "glasshound"}, "capabilities": _CAPABILITIES}
            hello |= {"rootUri": self.server.root.as_uri(), "workspaceFolders": self._folders()}
            answer = await connection.request("initialize", hello | {"initializationOptions": entry.options})
            abilities = answer["capabilities"]
            if abilities.get("diagnosticProvider") not in (None, False):
                self.passes = ["pull"]
            elif _TSSERVER in (abilities.get("executeCommandProvider") or {}).get("commands", ()):
                self.passes = ["syntactic", "semantic"]  # what it pushes names no version, and may be partial
        except GlasshoundError as error:
            connection.fail(error.worded(ctx.settings.lang))
        except (OSError, ValueError, TypeError, LookupError, AttributeError) as error:
            connection.fail(f"{type(error).__name__}: {error}")
        else:
            connection.notify("initialized", {})
            connection.notify("workspace/didChangeConfiguration", {"settings": entry.settings})
            self.has_started = True

    async def close(self) -> None:
        self._starting.cancel()
        await asyncio.wait([self._starting])
        await self.connection.close()

    @asynccontextmanager
    async def in_step(self) -> AsyncIterator[None]:
        """Have the server to oneself, once it knows of every change on disk, whoever made it."""
        async with self._lock:
            await asyncio.wait([self._starting])
            await self._until(lambda: True)
            await self.scan()
            for file in list(self._documents)[:-MAX_OPEN_FILES]:
                self._close_document(file)
            texts = await asyncio.to_thread(lambda: {file: read_source(file) for file in self._documents})
            for file, text in texts.items():
                if text is None:
                    self._close_document(file)
                else:
                    await self.show(file, text)
            yield

    async def scan(self) -> None:
        """Tell the server which files have changed on disk. A slow scan goes on after its caller has given up."""

        async def tell() -> None:
            self.tell_of(await self.stamps.changes())

        await asyncio.shield(tell())

    def tell_of(self, changes: Mapping[Path, int]) -> None:
        self.changes += any(map(self.server.entry.language_of, changes))
        self._remembered = {key: errors for key, errors in self._remembered.items() if changes.keys() <= {key[0]}}
        if changes and self.has_started:
            events = [{"uri": file.as_uri(), "type": kind} for file, kind in changes.items()]
            self.connection.notify("workspace/didChangeWatchedFiles", {"changes": events})

    async def show(self, file: Path, text: str) -> None:
        """Make the server take this for the file's content."""
        if (known := self._documents.get(file)) and known.text == text:
            return
        if known and self.passes == ["push"] and not self._names_versions:
            await self._pushed(known)  # or errors in the last text could be taken for errors in this one
        document = self._documents[file] = _Document(text, next(self._versions))
        about = {"uri": file.as_uri(), "version": document.version}
        if known:
            self.connection.notify(
                "textDocument/didChange", {"textDocument": about, "contentChanges": [{"text": text}]}
            )
        else:
            about |= {"languageId": self.server.entry.language_of(file), "text": text}
            self.connection.notify("textDocument/didOpen", {"textDocument": about})

    async def errors(self, texts: Mapping[Path, str], kind: str) -> dict[Path, list[CodeError]]:
        """Return the errors that these texts have together. A file is left out if the server did not say."""
        keys, changes = [(file, text, kind) for file, text in texts.items()], self.changes
        if len(keys) == 1 and keys[0] in self._remembered:
            return dict.fromkeys(texts, self._remembered[keys[0]])
        for file, text in texts.items():
            await self.show(file, text)
        found = {}
        for file in texts:
            with suppress(RequestRefused):
                if (errors := await self._errors_in(file, kind)) is not None:
                    found[file] = errors
        if len(keys) == 1 and found and changes == self.changes:
            self._remembered = dict([*self._remembered.items(), (keys[0], found[keys[0][0]])][-MAX_REMEMBERED:])
        return found

    async def _errors_in(self, file: Path, kind: str) -> list[CodeError] | None:
        if kind == "push":
            return await self._pushed(self._documents[file])
        if kind == "pull":
            await self._until(self._is_loaded)
            report: _Report = await self._ask(
                "textDocument/diagnostic", {"textDocument": {"uri": file.as_uri()}}, _Report
            )
            return _errors_of(report.items)
        target = {"executionTarget": int(kind == "syntactic")}  # its second process parses without loading the project
        command = {"command": _TSSERVER, "arguments": [f"{kind}DiagnosticsSync", {"file": file.as_uri()}, target]}
        response: _TsResponse = await self._ask("workspace/executeCommand", command, _TsResponse)
        return [CodeError(one.start.line, well_formed(one.text)) for one in response.body if one.category == "error"]

    async def places(self, method: str, place: Place, column: int) -> list[Place]:
        """Ask for the `definition` or the `references` of what is at a column, counted in UTF-16 units."""
        await self._until(self._is_loaded)
        params = {
            "textDocument": {"uri": place.file.as_uri()},
            "position": {"line": place.line - 1, "character": column},
        }
        params |= {"context": {"includeDeclaration": True}} if method == "references" else {}
        found = await self._ask(f"textDocument/{method}", params, list[_Location] | _Location | None)
        locations = [found] if isinstance(found, _Location) else found or []
        return sorted({Place(file, one.range.start.line + 1) for one in locations if (file := _file_of(one.uri))})

    async def _ask(self, method: str, params: Json, shape: object) -> Any:
        try:
            return msgspec.convert(await self.connection.request(method, params), shape)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise RequestRefused("lsp.refused", name=self.server.entry.name, cause=error) from error

    async def _pushed(self, document: _Document) -> list[CodeError] | None:
        def is_settled() -> bool:
            if document.pushed is None:
                patience = PUSH_SECONDS if self._has_pushed else LOADING_SECONDS
                return time.monotonic() > document.sent + patience and self._is_loaded()
            return time.monotonic() > min(document.pushed_at + self._quiet, document.sent + PUSH_SECONDS)

        await self._until(is_settled)
        document.taken = document.pushed
        return document.pushed

    def has_late_errors(self, file: Path) -> bool:
        document = self._documents.get(file)
        return bool(document and document.taken is not None and set(document.pushed or ()) - set(document.taken))

    def _receive_errors(self, file: Path, document: _Document, errors: list[CodeError]) -> None:
        if document.pushed is not None and errors != document.pushed:
            self._remembered = {key: known for key, known in self._remembered.items() if key[0] != file}
            if (pause := time.monotonic() - document.pushed_at) < MAX_QUIET_SECONDS:
                self._quiet = max(self._quiet, min(1.5 * pause, MAX_QUIET_SECONDS))
        document.pushed, document.pushed_at, self._has_pushed = errors, time.monotonic(), True

    def _is_loaded(self) -> bool:
        """Until then a server answers from a part of the project."""
        return all(time.monotonic() > began + LOADING_SECONDS for began in self._loading.values())

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not (self.connection.failure or condition()):
            await asyncio.sleep(0.01)
        if self.connection.failure:
            raise self.connection.failure

    def _close_document(self, file: Path) -> None:
        del self._documents[file]
        self.connection.notify("textDocument/didClose", {"textDocument": {"uri": file.as_uri()}})

    def _folders(self) -> list[Json]:
        return [{"uri": self.server.root.as_uri(), "name": self.server.root.name}]

    def _handle(self, method: str, params: Any) -> object:
        match method:
            case "textDocument/publishDiagnostics" if self.passes == ["push"]:
                version, file = params.get("version"), _file_of(params["uri"])
                self._names_versions |= version is not None
                if file and (document := self._documents.get(file)) and version in (None, document.version):
                    errors = _errors_of(msgspec.convert(params["diagnostics"], list[_Diagnostic]))
                    self._receive_errors(file, document, errors)
            case "$/progress" if params["value"].get("kind") == "begin":
                self._loading[params["token"]] = time.monotonic()
            case "$/progress" if params["value"].get("kind") == "end":
                self._loading.pop(params["token"], None)
            case "experimental/serverStatus":
                self._loading[method] = -LOADING_SECONDS if params["quiescent"] else time.monotonic()
            case "workspace/configuration":
                return [_section(self.server.entry.settings, item.get("section")) for item in params["items"]]
            case "workspace/workspaceFolders":
                return self._folders()
            case "workspace/applyEdit":
                return {"applied": False}
        return None


def _errors_of(diagnostics: list[_Diagnostic]) -> list[CodeError]:
    errors = (one for one in diagnostics if one.severity in (None, 1))
    return [CodeError(one.range.start.line + 1, well_formed(one.message)) for one in errors]


def _file_of(uri: str) -> Path | None:
    parts = urlsplit(uri) if re.match("file:", uri) else None
    name = parts and unquote(parts.path, errors="surrogateescape")
    return Path(os.path.normpath(name)) if name and "\0" not in name else None


def _section(settings: Any, dotted: str | None) -> object:
    for key in dotted.split(".") if dotted else ():
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings
