"""`glasshound watch`: run another agent with its model requests sent through Glasshound, and record them."""

import asyncio
import os
import signal
from argparse import REMAINDER, Namespace
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.core.local_server import HOST, serve_privately
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.core.turn_commands import Stop
from glasshound.engine.openai_server.app import CompletionApp
from glasshound.engine.openai_server.model import ServedModel
from glasshound.engine.openai_server.sessions import MAX_OPEN_SESSIONS, CompletionService, client_run_start
from glasshound.engine.turn import POLL_SECONDS
from glasshound.extensions.extensions import Extensions
from glasshound.insight.watch.proxy import Proxy
from glasshound.insight.watch.recorder import WatchRecorder
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.models.catalog import Catalog
from glasshound.models.config import ModelConfig
from glasshound.models.hosted.endpoint import Endpoint, address_of
from glasshound.models.hosted.model import HostedModel
from glasshound.models.local.model import LocalModel
from glasshound.models.providers import PROVIDERS
from glasshound.ui.commands.console import print_stderr
from glasshound.ui.commands.flags import CliHandler, Flags
from glasshound.ui.commands.options import settings_from
from glasshound.ui.commands.serve import load_with_progress

PROTOCOLS = ("openai", "anthropic")
PLACEHOLDER_KEY = "not-needed"  # clients will not start without one


def define_cli(flags: Flags) -> CliHandler:
    flags.shared("--model")
    flags.add("watched", nargs=REMAINDER, metavar="-- COMMAND")
    return _run_cli


def _run_cli(args: Namespace) -> int:
    command = args.watched[args.watched[:1] == ["--"] :]
    if not command:
        print_stderr(translate("watch.no_command", args.lang))
        return 2
    with Journal() as journal:
        return asyncio.run(_Watch(journal, settings_from(args), command).run(args.model))


class _Watch:
    def __init__(self, journal: Journal, settings: Settings, command: list[str]) -> None:
        self._journal, self._settings, self._command = journal, settings, command
        self._secrets, self._recorders = Secrets(), list[Recorder]()
        self._start = replace(client_run_start("watch", "", Path.cwd(), settings.lang), agent=Path(command[0]).name)

    async def run(self, name: str | None) -> int:
        async with AsyncExitStack() as cleanup:
            status = await self._run_child(await self._serve(name, cleanup))
        for recorder in self._recorders:
            self._print("watch.recorded", session=recorder.session, steps=recorder.conversation.step)
        if not self._recorders:
            self._print("watch.nothing")
        return status

    async def _serve(self, name: str | None, cleanup: AsyncExitStack) -> dict[str, str]:
        """Start a server for the child to talk to, and return the child's environment."""
        catalog = Catalog(Extensions.without_session(Path.cwd()).hooks)
        self._secrets.add(catalog.keys())
        model = catalog.open(name, self._settings, self._secrets) if name else None
        if isinstance(model, LocalModel) and name:
            served = ServedModel(name, model, await load_with_progress(model), any_name=True)
            service = CompletionService(served, self._new_recorder, replace(self._start, model=name))
            url = await cleanup.enter_async_context(serve_privately(CompletionApp(service, self._settings.lang)))
            cleanup.push_async_callback(service.close)
            return _environment(f"{url}/v1", url, name)
        if model and not (isinstance(model, HostedModel) and model.endpoint.protocol != "gemini"):
            raise GlasshoundError("watch.cannot_reach", name=name)
        chosen = None
        if isinstance(model, HostedModel):
            await model.unlock()
            chosen = model.endpoint
        recording = WatchRecorder(self._new_recorder, self._start, lambda error: self._print(error.code, **error.data))
        cleanup.callback(recording.close)
        upstreams = {protocol: chosen or _default_endpoint(protocol) for protocol in PROTOCOLS}
        proxy = Proxy(upstreams, bool(chosen), self._secrets, self._settings.lang, recording.record)
        cleanup.push_async_callback(proxy.close)
        url = await cleanup.enter_async_context(serve_privately(proxy))
        import genai_prices  # noqa: F401 - slow to import, which would otherwise delay the first response

        return _environment(f"{url}/openai/v1", f"{url}/anthropic", chosen.entry.name if chosen else None)

    async def _run_child(self, environment: dict[str, str]) -> int:
        try:
            child = await asyncio.create_subprocess_exec(*self._command, env=environment)
        except OSError as error:
            raise GlasshoundError("watch.cannot_start", command=self._command[0], cause=error.strerror) from error

        def forward_signal(number: int) -> None:
            in_foreground = (os.isatty(stream) and os.tcgetpgrp(stream) == os.getpgrp() for stream in (0, 1, 2))
            if number != signal.SIGINT or not any(in_foreground):  # a terminal sends Ctrl-C to the child itself
                with suppress(ProcessLookupError):
                    child.send_signal(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, forward_signal, number)
        exited = asyncio.ensure_future(child.wait())
        while not (await asyncio.wait([exited], timeout=POLL_SECONDS))[0]:
            recent = self._recorders[-MAX_OPEN_SESSIONS:]
            if any(Stop() in self._journal.take_commands(recorder.session) for recorder in recent):
                forward_signal(signal.SIGTERM)
        return status if (status := exited.result()) >= 0 else 128 - status

    def _new_recorder(self) -> Recorder:
        self._recorders.append(Recorder(self._journal, self._journal.create(Path.cwd()), self._secrets))
        return self._recorders[-1]

    def _print(self, code: str, **data: Any) -> None:
        print_stderr(translate(code, self._settings.lang, **data))


def _default_endpoint(protocol: str) -> Endpoint:
    """Return the endpoint that the child would have used by itself. It sends its own key there."""
    legacy_url = os.environ.get(f"{protocol.upper()}_API_BASE", "").strip()
    url_name, entry = PROVIDERS[protocol].url_name, ModelConfig(protocol)
    if legacy_url and not os.environ.get(url_name):
        entry = replace(entry, custom_endpoint=replace(entry.custom_endpoint, url=legacy_url))
    return Endpoint(entry, address_of(entry, url_name), "", {})


def _environment(openai: str, anthropic: str, model: str | None) -> dict[str, str]:
    environment = dict(os.environ)
    for protocol, url in (("OPENAI", openai), ("ANTHROPIC", anthropic)):
        environment |= {f"{protocol}_BASE_URL": url, f"{protocol}_API_BASE": url}
        if model:
            environment[f"{protocol}_MODEL"] = model
            environment[f"{protocol}_API_KEY"] = os.environ.get(f"{protocol}_API_KEY") or PLACEHOLDER_KEY
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), HOST]))
    return environment | {"no_proxy": direct, "NO_PROXY": direct}
