"""A session's language servers. Each starts when a file first needs it, and only in a trusted project."""

import asyncio
from collections import Counter
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.plugins.registry import Notify
from glasshound.core.trust import Trust
from glasshound.extensions.language_servers.catalog import known_servers, servers_for, what_to_install
from glasshound.extensions.language_servers.client import LanguageClient
from glasshound.tools.context import ToolContext

MAX_RUNNING = 6
MAX_CRASHES = 3


class ServerPool:
    def __init__(self, warn: Notify) -> None:
        self._warn = warn
        self._clients: dict[tuple[Path, Path], LanguageClient] = {}  # by program and root, least recently used first
        self._crashes = Counter[tuple[Path, Path]]()
        self._conditions: object = None
        self._stopping: set[asyncio.Task[None]] = set()

    def is_allowed(self, ctx: ToolContext) -> bool:
        """Check the trust. Servers stop if it, the folder or the sandbox is not what they were started with."""
        settings, is_trusted = ctx.settings, Trust(ctx.folder).runs_servers()
        conditions = ctx.folder, is_trusted, settings.sandbox and (settings.sandbox_engine, settings.sandbox_readable)
        if conditions != self._conditions:
            self._conditions = conditions
            self._crashes.clear()
            for key in list(self._clients):
                self._stop(key)
        return is_trusted

    def client_for(self, ctx: ToolContext, file: Path, hint: bool = True) -> LanguageClient:
        """Return the best server that works, or raise why there is none. `hint` tells the user if trust is why."""
        self.drop_failed(ctx)
        try:
            entries = known_servers()
        except GlasshoundError as error:
            self._warn(Notice(error.code, error.data))
            raise
        if not (wanted := what_to_install(file, entries)) or ctx.folder not in file.parents:
            raise GlasshoundError("lsp.no_language", path=file.name)
        if not (installed := servers_for(file, ctx.folder, entries)):
            raise GlasshoundError("lsp.not_installed", suffix=file.suffix, server=wanted)
        if not self.is_allowed(ctx):
            if hint and Trust(ctx.folder).can_run_servers():
                self._warn(Notice("lsp.hint"))
            raise GlasshoundError("lsp.untrusted")
        for server in installed:
            if self._crashes[key := (server.program, server.root)] >= MAX_CRASHES:
                continue
            client = self._clients.get(key)
            if client and (client.server, client.packages_version) != (server, server.packages_version()):
                self._stop(key)
            client = self._clients[key] = (
                self._clients.pop(key) if key in self._clients else LanguageClient(ctx, server)
            )
            if len(self._clients) > MAX_RUNNING:
                self._stop(next(iter(self._clients)))
            return client
        raise GlasshoundError("lsp.not_working", name=installed[0].entry.name)

    def expect_changes(self) -> None:
        """Call this when something other than an edit may have changed files."""
        for client in self._clients.values():
            client.stamps.expect_changes()

    def drop_failed(self, ctx: ToolContext) -> None:
        """A server that crashed gets more chances. One that could not start gets none."""
        for key, client in list(self._clients.items()):
            if failure := client.connection.failure:
                self._crashes[key] += 1 if client.has_started else MAX_CRASHES
                is_shut_out = ctx.settings.sandbox and not client.has_started
                self._warn(Notice("lsp.failed_in_sandbox" if is_shut_out else failure.code, failure.data))
                self._stop(key)

    async def close(self) -> None:
        for key in list(self._clients):
            self._stop(key)
        await asyncio.gather(*self._stopping)

    def _stop(self, key: tuple[Path, Path]) -> None:
        self._stopping.add(task := asyncio.create_task(self._clients.pop(key).close()))
        task.add_done_callback(self._stopping.discard)
