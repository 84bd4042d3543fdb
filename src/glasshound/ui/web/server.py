"""`glasshound web`: starts the server and prints its URL."""

from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import Lang
from glasshound.core.local_server import HOST, LocalServer, listen
from glasshound.engine.options import SessionOptions
from glasshound.extensions.extensions import Extensions
from glasshound.journal.store import Journal
from glasshound.ui.browser import open_browser
from glasshound.ui.web.auth import AuthMiddleware
from glasshound.ui.web.routes import WebApp

DEFAULT_PORT = 7364


def serve(options: SessionOptions, lang: Lang, *, port: int | None, browser: bool) -> None:
    if options.agent:
        Extensions.without_session(Path.cwd()).agent(options.agent)  # fail at once on a misspelt name
    path = _first_path(options)
    with listen(port, DEFAULT_PORT) as listener:
        site = WebApp(options, lang)
        guard = AuthMiddleware(site.app, site.language)
        url = f"http://{HOST}:{listener.getsockname()[1]}{path}"

        def ready() -> None:
            print(f"{url}?token={guard.token}", flush=True)
            if browser:
                open_browser(f"{url}?ticket={guard.new_ticket()}")

        LocalServer(guard, ready, site.close).run([listener])


def _first_path(options: SessionOptions) -> str:
    with Journal() as journal:
        if options.resume is not None:
            return f"/s/{journal.session_to_resume(journal.find(options.resume)).session}"
        if not options.latest:
            return "/"
        if not (found := journal.sessions(Path.cwd(), limit=1)):
            raise GlasshoundError("journal.none_here", folder=Path.cwd())
        return f"/s/{found[0].session}"
