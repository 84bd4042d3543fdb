"""`glasshound serve`: load the model, print the URL, and answer until told to stop."""

import asyncio
import signal
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Progress
from glasshound.core.local_server import HOST, LocalServer, listen
from glasshound.core.secrets import Secrets
from glasshound.engine.openai_server.app import Routes
from glasshound.engine.openai_server.model import Served
from glasshound.engine.openai_server.sessions import CompletionService, start_for
from glasshound.extensions.extensions import Extensions
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.models.catalog import Catalog
from glasshound.models.local.model import LocalModel
from glasshound.ui.cli.progress import ProgressLine
from glasshound.ui.cli.turn import settings_from

if TYPE_CHECKING:
    from glasshound.models.local.runner import Runner

DEFAULT_PORT = 7365


def serve(args: Namespace) -> int:
    settings, folder, secrets = settings_from(args), Path.cwd(), Secrets()
    if not (name := (args.model or settings.model or "").strip()):
        raise GlasshoundError("serve.no_model")
    catalog = Catalog(Extensions.without_session(folder).hooks)
    secrets.add(catalog.keys())
    if not isinstance(model := catalog.open(name, settings, secrets), LocalModel):
        raise GlasshoundError("serve.not_local", name=name)
    with listen(args.port, DEFAULT_PORT) as listener, Journal() as journal:
        # As Ctrl-C does, this unwinds the process, so that what the backend started is taken down.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        served, start = (
            Served(name, model, asyncio.run(loaded(model))),
            start_for("client", name, folder, settings.lang),
        )
        endpoint = CompletionService(served, lambda: Recorder(journal, journal.create(folder), secrets), start)
        url = f"http://{HOST}:{listener.getsockname()[1]}/v1"
        LocalServer(Routes(endpoint, settings.lang), lambda: print(url, flush=True), endpoint.close).run([listener])
    return 0


async def loaded(model: LocalModel) -> "Runner":
    progress = ProgressLine(model.settings.lang)
    try:
        return await model.load(lambda event: progress.show(event) if isinstance(event, Progress) else None)
    finally:
        progress.replace()
