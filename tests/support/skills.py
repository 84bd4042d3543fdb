"""Skills to install, a server to fetch them from, and a front end that answers from a script."""

import asyncio
import io
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from glasshound.core.i18n import translate
from glasshound.ui.commands import custom, skills
from support.driving import open_session, play


def skill_text(name, description="Does a thing", body="Do it."):
    return f"---\nname: {name}\ndescription: {description}\n---\n{body}\n"


async def play_command(rig, session, line, *script, react=None):
    outcome = await custom.run_if_named(session, line)
    return await play(rig, session, *script, prompt=outcome.prompt, handover=outcome.handover, react=react)


def drive_command(rig, line, *script, react=None, **options):
    """As `drive`, for a skill or a Markdown command."""

    async def turn():
        async with open_session(rig, interactive=react is not None, **options) as session:
            return await play_command(rig, session, line, *script, react=react)

    return asyncio.run(turn())


def zipped(members, compression=zipfile.ZIP_DEFLATED):
    """A member is named by a string or a ZipInfo."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", compression) as file:
        for member, content in members.items():
            file.writestr(member, content)
    return archive.getvalue()


class Site(ThreadingHTTPServer):
    """A page is bytes, or a status, headers and chunks."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Page)
        self.pages, self.url = {}, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Page(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.pages.get(self.path.partition("?")[0], (404, {}, []))
        status, headers, chunks = (200, {}, [page]) if isinstance(page, bytes) else page
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):
            for chunk in chunks:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


class ScriptedFrontend:
    def __init__(self, session, answers):
        self.session, self.answers, self.shown = session, list(answers), []

    def translate(self, code, /, **data):
        return translate(code, "en", **data)

    def show_message(self, code, /, **data):
        self.shown.append(self.translate(code, **data))

    def table(self, rows):
        self.shown += [" | ".join(row) for row in rows]

    async def choose(self, title, choices, current=None):
        return (await self.choose_many(title, choices))[0]

    async def choose_many(self, title, choices):
        """An answer is the labels to pick, with commas between."""
        self.shown.append(title)
        values = {choice.label: choice.value for choice in choices}
        return [values[label] for label in self.answers.pop(0).split(",") if label]

    async def ask(self, question, secret=False):
        return self.answers.pop(0)


def slash_skills(rig, text, *answers, **settings):
    """All that `/skills TEXT` showed. It must ask exactly the questions that have answers."""

    async def command():
        async with open_session(rig, **settings) as session:
            frontend = ScriptedFrontend(session, answers)
            await skills.run_slash(frontend, text)
            assert not frontend.answers
            return "\n".join(frontend.shown)

    return asyncio.run(command())
