"""`glasshound watch`: run a command with its model's address turned to us."""

import asyncio
import os
import signal
import sys
from argparse import Namespace
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from glasshound.core.commands import Stop
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.core.lazy import load
from glasshound.core.local_server import HOST, serve_privately
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.engine.openai_server.app import Routes
from glasshound.engine.openai_server.model import Served
from glasshound.engine.openai_server.sessions import CompletionService as LocalEndpoint
from glasshound.engine.openai_server.sessions import start_for
from glasshound.engine.turn import POLL_SECONDS
from glasshound.extensions.extensions import Extensions
from glasshound.insight.watch.proxy import Proxy
from glasshound.insight.watch.recorder import MOST_OPEN, Recording
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.models.catalog import Catalog
from glasshound.models.config import PROVIDERS, ModelConfig
from glasshound.models.hosted.endpoint import Endpoint, address_of
from glasshound.models.hosted.model import HostedModel
from glasshound.models.local.model import LocalModel
from glasshound.ui.cli.serving import loaded
from glasshound.ui.cli.turn import settings_from
from glasshound.ui.render.events import printable

SIDES = ("openai", "anthropic")
NO_KEY = "not-needed"  # clients will not start without one


def run(args: Namespace) -> int:
    command = args.watched[args.watched[:1] == ["--"] :]
    if not command:
        print(translate("watch.no_command", args.lang), file=sys.stderr)
        return 2
    with Journal() as journal:
        return asyncio.run(_Watch(journal, settings_from(args), command).run(args.model))


class _Watch:
    def __init__(self, journal: Journal, settings: Settings, command: list[str]) -> None:
        self._journal, self._settings, self._command = journal, settings, command
        self._secrets, self._recorders = Secrets(), list[Recorder]()
        self._start = replace(start_for("watch", "", Path.cwd(), settings.lang), agent=Path(command[0]).name)

    async def run(self, name: str | None) -> int:
        async with AsyncExitStack() as closing:
            status = await self._run_child(await self._serve(name, closing))
        for recorder in self._recorders:
            self._say("watch.recorded", session=recorder.session, steps=recorder.conversation.step)
        if not self._recorders:
            self._say("watch.nothing")
        return status

    async def _serve(self, name: str | None, closing: AsyncExitStack) -> dict[str, str]:
        """Gives the child's environment."""
        catalog = Catalog(Extensions.without_session(Path.cwd()).hooks)
        self._secrets.add(catalog.keys())
        model = catalog.open(name, self._settings, self._secrets) if name else None
        if isinstance(model, LocalModel) and name:
            served = Served(name, model, await loaded(model), any_name=True)
            endpoint = LocalEndpoint(served, self._new_recorder, replace(self._start, model=name))
            url = await closing.enter_async_context(serve_privately(Routes(endpoint, self._settings.lang)))
            closing.push_async_callback(endpoint.close)
            return _environment(f"{url}/v1", url, name)
        if model and not (isinstance(model, HostedModel) and model.endpoint.protocol != "gemini"):
            raise GlasshoundError("watch.cannot_reach", name=name)
        chosen = model.endpoint if isinstance(model, HostedModel) else None
        recording = Recording(self._new_recorder, self._start, lambda error: self._say(error.code, **error.data))
        closing.callback(recording.close)
        upstreams = {side: chosen or _usual(side) for side in SIDES}
        proxy = Proxy(upstreams, bool(chosen), self._secrets, self._settings.lang, recording.record)
        closing.push_async_callback(proxy.close)
        url = await closing.enter_async_context(serve_privately(proxy))
        load("genai_prices:calc_price")  # now, and not in the middle of an answer
        return _environment(f"{url}/openai/v1", f"{url}/anthropic", chosen.entry.name if chosen else None)

    async def _run_child(self, environment: dict[str, str]) -> int:
        try:
            child = await asyncio.create_subprocess_exec(*self._command, env=environment)
        except OSError as error:
            raise GlasshoundError("watch.cannot_start", command=self._command[0], cause=error.strerror) from error

        def pass_on(number: int) -> None:
            if number != signal.SIGINT or not _in_foreground():  # a terminal sends Ctrl-C to the child itself
                with suppress(ProcessLookupError):
                    child.send_signal(number)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
        ending = asyncio.ensure_future(child.wait())
        while not (await asyncio.wait([ending], timeout=POLL_SECONDS))[0]:
            if any(
                Stop() in self._journal.take_commands(recorder.session) for recorder in self._recorders[-MOST_OPEN:]
            ):
                pass_on(signal.SIGTERM)
        return status if (status := ending.result()) >= 0 else 128 - status

    def _new_recorder(self) -> Recorder:
        self._recorders.append(Recorder(self._journal, self._journal.create(Path.cwd()), self._secrets))
        return self._recorders[-1]

    def _say(self, code: str, **data: Any) -> None:
        print(printable(translate(code, self._settings.lang, **data)), file=sys.stderr)


def _usual(side: str) -> Endpoint:
    """Where the child would have gone by itself, with its own key."""
    older = os.environ.get(f"{side.upper()}_API_BASE", "").strip()
    url_name, entry = PROVIDERS[side].url_name, ModelConfig(side)
    if older and not os.environ.get(url_name):
        entry = replace(entry, custom_endpoint=replace(entry.custom_endpoint, url=older))
    return Endpoint(entry, address_of(entry, url_name), "", {})


def _environment(openai: str, anthropic: str, model: str | None) -> dict[str, str]:
    environment = dict(os.environ)
    for side, url in (("OPENAI", openai), ("ANTHROPIC", anthropic)):
        environment |= {f"{side}_BASE_URL": url, f"{side}_API_BASE": url}
        if model:
            environment |= {f"{side}_MODEL": model, f"{side}_API_KEY": os.environ.get(f"{side}_API_KEY") or NO_KEY}
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), HOST]))
    return environment | {"no_proxy": direct, "NO_PROXY": direct}


def _in_foreground() -> bool:
    return any(os.isatty(descriptor) and os.tcgetpgrp(descriptor) == os.getpgrp() for descriptor in (0, 1, 2))
