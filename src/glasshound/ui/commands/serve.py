"""`glasshound serve`: serve a local model as an OpenAI-compatible endpoint."""

import asyncio
import signal
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Progress
from glasshound.core.local_server import HOST, LocalServer, listen
from glasshound.core.secrets import Secrets
from glasshound.engine.openai_server.app import CompletionApp
from glasshound.engine.openai_server.model import ServedModel
from glasshound.engine.openai_server.sessions import CompletionService, client_run_start
from glasshound.extensions.extensions import Extensions
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.models.catalog import Catalog
from glasshound.models.local.model import LocalModel
from glasshound.ui.commands.console import ProgressLine
from glasshound.ui.commands.flags import CliHandler, Flags, port_number
from glasshound.ui.commands.options import settings_from

if TYPE_CHECKING:
    from glasshound.models.local.runner import Runner

DEFAULT_PORT = 7365


def define_cli(flags: Flags) -> CliHandler:
    flags.add("--port", type=port_number, metavar="N")
    flags.shared("--model", "--agent")
    return _run_cli


def _run_cli(args: Namespace) -> None:
    settings, folder, secrets = settings_from(args), Path.cwd(), Secrets()
    if not (name := (args.model or settings.model or "").strip()):
        raise GlasshoundError("serve.no_model")
    catalog = Catalog(Extensions.without_session(folder).hooks)
    secrets.add(catalog.keys())
    if not isinstance(model := catalog.open(name, settings, secrets), LocalModel):
        raise GlasshoundError("serve.not_local", name=name)
    with listen(args.port, DEFAULT_PORT) as listener, Journal() as journal:
        # Treat SIGTERM as Ctrl-C, so that the backend shuts down whatever it started.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        served = ServedModel(name, model, asyncio.run(load_with_progress(model)))
        start = client_run_start("client", name, folder, settings.lang)
        service = CompletionService(served, lambda: Recorder(journal, journal.create(folder), secrets), start)
        url = f"http://{HOST}:{listener.getsockname()[1]}/v1"
        app = CompletionApp(service, settings.lang)
        LocalServer(app, lambda: print(url, flush=True), service.close).run([listener])


async def load_with_progress(model: LocalModel) -> "Runner":
    with closing(ProgressLine(model.settings.lang)) as progress:
        return await model.load(lambda event: progress.show(event) if isinstance(event, Progress) else None)
