"""Web sites on loopback: one that serves what a test gives it, and a strict stand-in for Wikipedia's Action API."""

import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Answer:
    body: object = b""  # text, bytes, or an iterable of bytes
    kind: str | None = "text/html"
    status: int = 200
    headers: dict = field(default_factory=dict)


def moved(location):
    return Answer(status=302, headers={"Location": location})


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        self.server.asked.append(self.path)
        answer = self.server.answer(self.path, self.headers)
        self.send_response(answer.status)
        for name, value in {**({"Content-Type": answer.kind} if answer.kind else {}), **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        body = answer.body.encode() if isinstance(answer.body, str) else answer.body
        for chunk in [body] if isinstance(body, bytes) else body:
            self.wfile.write(chunk)


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url, self.pages, self.asked = f"http://{self.host}", {}, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def serve(self, answer, path="/page"):
        self.pages[path] = answer
        return self.url + path

    def answer(self, path, headers):
        return self.pages.get(path, Answer("<h1>Not here</h1>", status=404))

    def handle_error(self, request, client_address):
        pass  # a client that hangs up is what some tests are about

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


ARTICLES = {
    "en": {
        "Yushan": "Yushan is the highest mountain in Taiwan.\n\n== Geology ==\n" + "It is made of rock.\n" * 400,
        "Mercury": "Mercury may refer to:\nMercury (planet)\nMercury (element)",
        "Snow Mountain": "The second highest mountain in Taiwan.",
        "C++ & you?": "A language.",
    },
    "zh": {"软件": "软件是程序。"},
}
_REDIRECTS = {"Jade Mountain": "Yushan"}
_TRADITIONAL = str.maketrans({"软": "軟", "件": "體", "序": "式"})
_PARAMETERS = {
    *("action", "format", "formatversion", "maxlag", "variant", "titles", "redirects", "converttitles", "generator"),
    *("gsrsearch", "gsrlimit", "prop", "explaintext", "exintro", "exchars", "inprop", "ppprop"),
}


def api_error(code, **how):
    return Answer(json.dumps({"error": {"code": code, "info": f"About {code}."}}), "application/json", **how)


class Wikipedia(Site):
    """It converts, follows and reports only what a request asks for, and turns away one that breaks the etiquette."""

    def __init__(self):
        super().__init__()
        self.address = self.url + "/{lang}/w/api.php"
        self.first, self.times, self._busy = [], [], threading.Lock()  # `first` are given before any real answer

    def answer(self, path, headers):
        self.times.append(time.monotonic())
        if not re.fullmatch(r"\w+/[\d.]+ \(.+\) \S+/\S+", headers["User-Agent"]):
            return Answer("Name your client.", "text/plain", 403)
        if not self._busy.acquire(blocking=False):
            return api_error("parallel-requests")
        time.sleep(0.05)  # long enough for a second request to overlap
        self._busy.release()
        if self.first:
            return self.first.pop(0)
        lang, asked = path.split("/")[1], dict(parse_qsl(urlsplit(path).query))
        needed = {"action": "query", "format": "json", "formatversion": "2", "maxlag": "5"}
        if asked.keys() - _PARAMETERS or not needed.items() <= asked.items():
            return api_error("badvalue")
        query = self._search(lang, asked) if asked.get("generator") == "search" else self._titles(lang, asked)
        return Answer(json.dumps({"batchcomplete": True, **({"query": query} if query else {})}), "application/json")

    def _search(self, lang, asked):
        titles = [title for title, text in ARTICLES[lang].items() if asked["gsrsearch"] in text.translate(_TRADITIONAL)]
        pages = [{**self._page(lang, title, asked), "index": rank} for rank, title in enumerate(titles, 1)]
        for page in pages[1:] if "exintro" not in asked else ():  # whole extracts come one to a request
            del page["extract"]
        return pages and {"pages": pages[::-1]}  # a generator's pages are in no order

    def _titles(self, lang, asked):
        title, query = asked["titles"], {}
        if "[" in title:
            return {"pages": [{"title": title, "invalid": True, "invalidreason": "Invalid characters."}]}
        if title.startswith("fr:"):
            return {"interwiki": [{"title": title, "iw": "fr"}]}
        if "converttitles" in asked:
            title = next((own for own in ARTICLES[lang] if own.translate(_TRADITIONAL) == title), title)
        if "redirects" in asked and title in _REDIRECTS:
            query["redirects"] = [{"from": title, "to": (title := _REDIRECTS[title])}]
        page = self._page(lang, title, asked) if title in ARTICLES[lang] else {"title": title, "missing": True}
        return {**query, "pages": [page]}

    def _page(self, lang, title, asked):
        text = ARTICLES[lang][title].translate(_TRADITIONAL if asked.get("variant") == "zh-tw" else {})
        text = text.partition("\n\n==")[0] if "exintro" in asked else text
        page, props = {"pageid": 1, "ns": 0, "title": title}, asked["prop"].split("|")
        if "extracts" in props:
            page["extract"] = text if "explaintext" in asked else f"<p>{text}</p>"
        if "info" in props and "url" in asked.get("inprop", ""):
            page["fullurl"] = f"{self.url}/wiki/{title}"
        if "info" in props and "varianttitles" in asked.get("inprop", ""):
            page["varianttitles"] = {lang: title, **({"zh-tw": title.translate(_TRADITIONAL)} if lang == "zh" else {})}
        if "pageprops" in props and "may refer to" in text:
            page["pageprops"] = {"disambiguation": ""}
        return page
