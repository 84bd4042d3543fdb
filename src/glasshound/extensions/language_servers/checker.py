"""Checks edited files in the background, and keeps what it finds until the agent that made the edit can be told."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from glasshound.core.errors import GlasshoundError
from glasshound.extensions.language_servers.client import MAX_OPEN_FILES, CodeError, LanguageClient
from glasshound.extensions.language_servers.connection import ServerFailure
from glasshound.extensions.language_servers.new_errors import new_errors
from glasshound.extensions.language_servers.pool import ServerPool
from glasshound.extensions.language_servers.quotes import without_hidden_text
from glasshound.extensions.language_servers.sources import (
    CHANGED,
    CREATED,
    is_private,
    read_bytes,
    read_source,
    source_text,
)
from glasshound.tools.context import ToolContext
from glasshound.tools.files.access import clip_line, display_path
from glasshound.tools.files.syntax import syntax_error

WAIT_SECONDS, VERIFY_SECONDS = 2.5, 1
MAX_ERRORS, MAX_ERRORS_IN_FILE, MESSAGE_CHARACTERS = 20, 10, 300
MAX_ATTEMPTS = 3


@dataclass(eq=False)
class _Edit:
    """A file whose new errors have not been reported. Further edits extend it, and keep its `before`."""

    before: str | None  # None for a new file
    owner: str | None  # the session of the sub-agent that made it
    is_held: bool = False  # the edit tool reported a syntax error, which must be mended first
    reported_line: int | None = None  # of that syntax error
    checked: str | None = None  # the text that `errors` are in; None until it has been checked
    errors: list[CodeError] = field(default_factory=list)
    changes: tuple[LanguageClient, int] | None = None  # the server's count of changes on disk, at that time
    attempts: int = 0


class EditChecker:
    def __init__(self, pool: ServerPool, denied_paths: Callable[[], Callable[[str], bool]]) -> None:
        self.pool, self._denied_paths = pool, denied_paths
        self._clean: dict[Path, _Edit] = {}  # found to have no new errors, though a server may yet push some
        self._edits: dict[Path, _Edit] = {}
        self._known: dict[Path, bytes | None] = {}  # the files that the model works on, as they were before a command
        self._tasks: set[asyncio.Task[None]] = set()
        self._checks: dict[LanguageClient, asyncio.Task[None]] = {}
        self._overdue: set[asyncio.Task[None]] = set()  # checks that a turn has waited for once

    def warm(self, ctx: ToolContext, file: Path) -> None:
        """Start the file's server, so that it is ready for the edit that often follows a read."""

        async def open_in(client: LanguageClient) -> None:
            with suppress(GlasshoundError):
                async with client.in_step():
                    if (text := read_source(file)) is not None:
                        await client.show(file, text)

        if file not in self._known and (client := self._client(ctx, file, hint=False)):
            self._remember(file)
            self._spawn(open_in(client))

    def edited(
        self, ctx: ToolContext, before: Mapping[Path, bytes | None], owner: str | None, was_parsed: bool
    ) -> None:
        """`was_parsed` says that the edit tool has made its own check of the syntax."""
        self._reopen_late()
        if not all(map(Path.is_file, before)):
            self.pool.expect_changes()
        for file, content in list(before.items())[:MAX_OPEN_FILES]:
            text = None if content is None else source_text(content)
            if (text is None and content is not None) or not file.is_file() or not (client := self._client(ctx, file)):
                continue
            self._remember(file)
            client.tell_of({file: CREATED if content is None else CHANGED})  # a scan skips files that git ignores
            self._clean.pop(file, None)
            earlier = self._edits.get(file)
            if earlier and earlier.is_held and not syntax_error(file, content or b""):  # the user has mended it
                earlier = None
            edit = self._edits[file] = _Edit(earlier.before if earlier else text, owner)
            if was_parsed and (problem := syntax_error(file, read_bytes(file) or b"")):
                edit.reported_line = problem.data.get("line")
                # A file that never parsed may only be in a later Python than ours, and is still checked.
                edit.is_held = content is None or not syntax_error(file, content)

    def before_command(self) -> None:
        self._known = {file: read_bytes(file) for file in self._known}

    def after_command(self, ctx: ToolContext, owner: str | None) -> bool:
        """Treat what a command did to the files that the model has read as an edit. Return whether it did anything."""
        self.pool.expect_changes()
        changed = {file: old for file, old in self._known.items() if old is not None and read_bytes(file) != old}
        self.edited(ctx, changed, owner, was_parsed=False)
        return bool(changed)

    def hand_over(self, owner: str) -> None:
        """What is found after a sub-agent has ended goes to the user's agent."""
        for edit in (*self._edits.values(), *self._clean.values()):
            edit.owner = None if edit.owner == owner else edit.owner

    async def report(self, ctx: ToolContext, owner: str | None, wait: bool, is_last: bool = False) -> str | None:
        """Return the new errors that are known to be current. A check is waited for once, and again if `is_last`."""
        self._reopen_late()
        if not any(edit.owner == owner and not edit.is_held for edit in self._edits.values()):
            return None
        deadline = time.monotonic() + WAIT_SECONDS
        while True:
            verified = await self._forget_stale()
            checks = self._start_checks(ctx) - (set() if is_last else self._overdue)
            if not (wait and checks and (seconds := deadline - time.monotonic()) > 0):
                break
            await asyncio.wait(checks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if wait:
            self._overdue = set(self._checks.values())
        self.pool.drop_failed(ctx)
        own = [file for file, edit in self._edits.items() if edit.owner == owner and edit.checked is not None]
        done = {file: self._edits.pop(file) for file in own if verified}
        self._clean |= {file: edit for file, edit in done.items() if not edit.errors}
        return _describe(ctx, {file: edit.errors for file, edit in done.items()})

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.pool.close()

    def _reopen_late(self) -> None:
        """Check a file again if its server has pushed more errors since it seemed to have finished."""
        for file, edit in list(self._clean.items()):
            if file not in self._known:
                del self._clean[file]
            elif edit.changes and edit.changes[0].has_late_errors(file):
                del self._clean[file]
                if edit.checked == read_source(file):
                    self._edits[file] = _Edit(edit.before, edit.owner, reported_line=edit.reported_line)

    async def _forget_stale(self) -> bool:
        """A change to any file may have mended an error, so it is looked for again. Return False if time ran out."""
        try:
            async with asyncio.timeout(VERIFY_SECONDS):
                for client in {edit.changes[0] for edit in self._edits.values() if edit.changes and edit.errors}:
                    await client.scan()
        except TimeoutError:
            return False
        for file, edit in list(self._edits.items()):
            if not edit.changes:
                continue
            client, count = edit.changes
            if (edit.errors and client.changes != count) or edit.checked != read_source(file):
                self._edits[file] = _Edit(edit.before, edit.owner, reported_line=edit.reported_line)
        return True

    def _start_checks(self, ctx: ToolContext) -> set[asyncio.Task[None]]:
        """Give each idle server its unchecked files, and return the checks that are running."""
        batches: dict[LanguageClient, dict[Path, _Edit]] = defaultdict(dict)
        for file, edit in list(self._edits.items()):
            if edit.checked is None and not edit.is_held:
                if client := self._client(ctx, file):
                    batches[client][file] = edit
                else:
                    del self._edits[file]
        for client in batches.keys() - self._checks.keys():
            self._checks[client] = self._spawn(self._check(ctx, client, batches[client]))
        return set(self._checks.values())

    async def _check(self, ctx: ToolContext, client: LanguageClient, edits: dict[Path, _Edit]) -> None:
        """Check the files, and then any that were edited again meanwhile."""
        try:
            while edits:
                async with client.in_step():
                    count = client.changes
                    texts = {file: text for file in edits if (text := read_source(file)) is not None}
                    found = await _compare(client, {file: edits[file].before for file in texts}, texts)
                for file in filter(found.get, found):
                    guarded = replace(ctx, is_denied=self._denied_paths())
                    found[file] = await without_hidden_text(guarded, texts[file], found[file])
                for file, edit in edits.items():
                    edit.checked = texts.get(file)
                    edit.errors = [error for error in found.get(file, []) if error.line != edit.reported_line]
                    edit.changes = client, count
                    if file not in texts and self._edits.get(file) is edit:
                        del self._edits[file]
                again = {file: edit for file, edit in self._edits.items() if file in edits and edit is not edits[file]}
                edits = {file: edit for file, edit in again.items() if not edit.is_held}
        except ServerFailure:  # the pool starts it again, or picks the next one
            for file, edit in edits.items():
                edit.attempts += 1
                if edit.attempts == MAX_ATTEMPTS and self._edits.get(file) is edit:
                    del self._edits[file]
        finally:
            del self._checks[client]

    def _client(self, ctx: ToolContext, file: Path, hint: bool = True) -> LanguageClient | None:
        with suppress(GlasshoundError):
            return None if is_private(file, ctx.folder) else self.pool.client_for(ctx, file, hint)
        return None

    def _remember(self, file: Path) -> None:
        self._known.pop(file, None)
        self._known = dict([*self._known.items(), (file, None)][-MAX_OPEN_FILES:])

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task


async def _compare(
    client: LanguageClient, before: Mapping[Path, str | None], after: Mapping[Path, str]
) -> dict[Path, list[CodeError]]:
    """The earlier texts are checked only if the present ones have errors, and against the project as it is now."""
    for kind in client.passes:
        current = {file: errors for file, errors in (await client.errors(after, kind)).items() if errors}
        earlier = {file: text for file, text in before.items() if text is not None}
        old = await client.errors(earlier, kind) if current.keys() & earlier.keys() else {}
        found = {}
        for file in (file for file in current if file in old or file not in earlier):
            found[file] = await asyncio.to_thread(
                new_errors, earlier.get(file, ""), old.get(file, []), after[file], current[file]
            )
        if any(found.values()):
            return found
    return {}


def _describe(ctx: ToolContext, found: Mapping[Path, list[CodeError]]) -> str | None:
    shown = [(file, error) for file, errors in found.items() for error in errors[:MAX_ERRORS_IN_FILE]][:MAX_ERRORS]
    lines = [
        f"{display_path(ctx, file)}:{error.line}: {clip_line(ctx, ' '.join(error.message.split()), MESSAGE_CHARACTERS)}"
        for file, error in shown
    ]
    if left_out := sum(map(len, found.values())) - len(shown):
        lines.append(ctx.translate("lsp.more", count=left_out))
    return "\n".join([ctx.translate("lsp.new_errors"), *lines]) if lines else None
