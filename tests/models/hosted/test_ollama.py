"""Ollama's window, on a mock that can refuse what the real one allows. test_real_servers.py has the real one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.core.messages import UserMessage
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.models.base import ContextOverflowError
from glasshound.models.hosted.ollama import OllamaModel
from support.asking import Talk, catalog_of


class Ollama(ThreadingHTTPServer):
    """Its management routes. It has one model, `qwen:8b`, and holds one in memory."""

    def __init__(self, default=4096, memory=10**6, read_only=False, reports_window=True, **shown):
        super().__init__(("127.0.0.1", 0), Handler)
        self.default, self.memory, self.read_only, self.reports_window = default, memory, read_only, reports_window
        info = {"general.architecture": "qwen3", "qwen3.context_length": 40_960}
        self.shown = {"model_info": info, "capabilities": ["completion", "tools"], **shown}
        self.windows, self.running, self.loads = {"qwen:8b": default}, [], []
        self.limits, self.writes, self.count = [], 10, lambda text: len(text.split())
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def entry(self, name="qwen:8b", **fields):
        return {"type": "ollama", "name": name, "custom_endpoint": {"url": f"127.0.0.1:{self.server_port}"}, **fields}

    def answer(self, route, body):
        name = body.get("model", "").lower()
        match route:
            case "GET /api/ps":
                return 200, {"models": self.running}
            case "POST /api/create" if self.read_only:
                return 403, {"error": "forbidden"}
            case "POST /api/create":
                self.windows[name] = body["parameters"]["num_ctx"]
            case _ if name not in self.windows:
                return 404, {"error": f"model '{name}' not found"}
            case "POST /api/show":
                return 200, self.shown
            case "POST /v1/chat/completions" if "_debug_render_only" not in body:
                return 200, self.completion(body)
            case "DELETE /api/delete":
                del self.windows[name]
            case "POST /api/chat" if self.windows[name] > self.memory:
                return 500, {"error": "model requires more system memory"}
            case "POST /api/chat":
                self.loads.append(name)
                self.running = [{"name": name, "context_length": self.windows[name] if self.reports_window else None}]
        return 200, {}

    def completion(self, body):
        self.limits.append(limit := body.get("max_tokens"))
        read, written = sum(self.count(one["content"]) for one in body["messages"]), min(self.writes, limit or 10**6)
        choice = {"message": {"content": "Yes."}, "finish_reason": "stop" if written == self.writes else "length"}
        return {"choices": [choice], "usage": {"prompt_tokens": read, "completion_tokens": written}}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, answer = self.server.answer(f"{self.command} {self.path}", body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_GET = do_DELETE = do_POST


@pytest.fixture
def prepared(hold):
    def prepare(server, **fields):
        talk, events = hold(Talk(m=server.entry(**fields))), []
        for _ in range(2):
            talk.runner.run(talk.model.prepare(events.append))
        return talk.model, [event for event in events if isinstance(event, Notice)]

    return prepare


@pytest.mark.parametrize(
    ("server", "asked", "window", "copied", "notice"),
    [
        ({}, None, 16_384, True, "models.ollama_raised"),
        ({"reports_window": False}, None, 16_384, True, "models.ollama_raised"),
        ({}, 128_000, 40_960, True, "models.ollama_raised"),
        ({"memory": 20_000}, 32_768, 16_384, True, "models.ollama_raised"),
        ({"default": 32_768}, None, 32_768, False, None),
        ({"default": 32_768}, 8000, 8000, False, None),
        ({"remote_host": "https://ollama.com:443"}, None, 40_960, False, None),
        ({"default": 8192, "parameters": "top_k  20\nnum_ctx    8192"}, None, 8192, False, "models.ollama_pinned"),
        ({"memory": 5000}, None, 4096, False, "models.ollama_small"),
        ({"read_only": True}, None, 4096, False, "models.ollama_small"),
    ],
    ids=["usual", "old", "asked", "too much", "large", "less", "cloud", "Modelfile", "no memory", "read only"],
)
def test_the_window(hold, prepared, server, asked, window, copied, notice):
    server = hold(Ollama(**server))
    model, notices = prepared(server, context_length=asked)
    name = f"qwen:8b-glasshound-{window}" if copied else "qwen:8b"
    assert (model.window, model.window_is_assumed, model.endpoint.entry.name) == (window, False, name)
    assert server.windows.keys() == {"qwen:8b", name}
    assert [one.code for one in notices] == ([notice] if notice else [])
    assert all("context_window" in one.worded(lang) for one in notices for lang in ("en", "zh-TW"))


def test_a_second_session_does_not_evict_the_copy(hold, prepared):
    server = hold(Ollama())
    prepared(server)
    server.loads.clear()
    assert prepared(server, name="Qwen:8B")[0].window == 16_384
    assert "qwen:8b" not in server.loads


def test_a_model_that_is_pulled_later_is_fitted_then(hold):
    server = hold(Ollama())
    talk = hold(Talk(m=server.entry("late:1b")))
    talk.runner.run(talk.model.prepare(lambda event: None))
    assert talk.model.window_is_assumed
    server.windows["late:1b"] = 4096
    talk.runner.run(talk.model.prepare(lambda event: None))
    assert talk.model.window == 16_384


@pytest.mark.parametrize(("capabilities", "sees"), [(["completion"], False), (["completion", "vision"], True)])
def test_whether_it_sees_pictures(hold, prepared, capabilities, sees):
    model, _ = prepared(hold(Ollama(capabilities=capabilities)))
    assert ("image" in model.input_modalities) is sees


@pytest.fixture
def asking(hold):
    def begin(words, **shown):
        server = hold(Ollama(default=32_768, **shown))
        talk = hold(Talk(m=server.entry()))
        talk.messages = [UserMessage("word " * words)]
        talk.prepare()
        return server, talk

    return begin


@pytest.mark.parametrize(("words", "requests"), [(100, 1), (10_000, 1), (30_000, 2)])
def test_an_answer_gets_the_room_that_is_left(asking, words, requests):
    server, talk = asking(words)
    server.writes = 10**6
    talk.step()
    assert 31_000 < talk.end.usage.input_tokens + talk.end.usage.output_tokens < 32_768
    assert talk.end.finish == "length"
    assert talk.events[-2].code == "models.ollama_filled"
    assert len(server.limits) == requests


def test_a_later_step_builds_on_the_last_count(asking):
    server, talk = asking(30_000)
    talk.step()
    talk.step()
    assert len(server.limits) == 3
    assert 2500 < server.limits[-1] < 2768


def test_an_answer_that_outgrew_a_low_estimate_counts_as_cut(asking):
    server, talk = asking(5000)
    server.count, server.writes = len, 10_000
    talk.step()
    assert talk.end.finish == "length"


@pytest.mark.parametrize(("words", "limits"), [(32_750, [1]), (100_000, [])])
def test_a_prompt_that_leaves_no_room_gets_no_answer(asking, words, limits):
    server, talk = asking(words)
    with pytest.raises(ContextOverflowError, match="context_window"):
        talk.step()
    assert server.limits == limits


@pytest.mark.parametrize(
    ("shown", "asked", "limit", "cost"),
    [({}, 50, 50, 0), ({"parameters": "num_predict  200"}, None, 200, 0), ({"remote_host": "x"}, None, None, None)],
    ids=["the user's", "the Modelfile's", "cloud"],
)
def test_other_limits_on_an_answer_and_its_cost(asking, shown, asked, limit, cost):
    server, talk = asking(100, **shown)
    talk.step(max_new_tokens=asked)
    assert server.limits == [limit]
    assert talk.end.cost == cost


def test_a_server_with_only_the_openai_routes_still_answers(mock, hold):
    talk = hold(Talk(m=mock.entry(type="ollama")))
    talk.runner.run(talk.model.prepare(lambda event: None))
    assert talk.step().reply == "All done."


@pytest.mark.parametrize(("port", "expected"), [(11434, True), (8000, False)])
def test_a_custom_entry_on_ollamas_port_is_taken_for_ollama(port, expected):
    entry = {"type": "custom_openai", "name": "qwen", "custom_endpoint": {"url": f"http://127.0.0.1:{port}/v1"}}
    model = catalog_of(m=entry).open("m", Settings(), Secrets())  # opening sends nothing
    assert isinstance(model, OllamaModel) is expected


def test_a_model_that_was_never_pulled_says_how_to_get_it(hold):
    talk = hold(Talk(m=hold(Ollama()).entry("llama3")))
    talk.prepare()
    with pytest.raises(GlasshoundError, match="`ollama pull llama3`"):
        talk.step()
