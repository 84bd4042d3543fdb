"""A strict vLLM server on loopback. `vllm_itself.py` reads its flags and requests, and writes its replies."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tokenizers import Tokenizer

GENERATE = "/inference/v1/generate"
PLACEHOLDERS = {"<|image|>": "image", "<|audio|>": "audio", "<|video|>": "video"}
PLACEHOLDERS |= {"<|image_pad|>": "image", "<|video_pad|>": "video"}
_asking = threading.Lock()


@cache
def _vllm():
    installed = Path(sys.prefix, "vllm")
    assert (installed / "installed").exists(), "run scripts/test-full once: it installs vLLM for this mock"
    env = {"PYTHONPATH": str(installed), "VLLM_TARGET_DEVICE": "cpu", "VLLM_NO_USAGE_STATS": "1", "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-P", Path(__file__).with_name("vllm_itself.py")]
    return subprocess.Popen(command, env=os.environ | env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask_vllm(question, **arguments):
    with _asking:
        print(json.dumps([question, arguments]), file=_vllm().stdin, flush=True)
        reply = json.loads(_vllm().stdout.readline())
    assert "fault" not in reply, reply["fault"]
    return reply["value"]


def spelt(folder, text):
    """Its ids, where whatever spells a control token is one."""
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text, add_special_tokens=False).ids


class MockVllm(ThreadingHTTPServer):
    """As if started with `vllm serve ARGV`. Each request takes the next text of `script`."""

    daemon_threads = True

    def __init__(self, folder, *argv, key=None, port=0):
        self.folder, self.key = folder, key
        self.restart(*argv)
        self.script, self.requests, self.faults = [], [], []
        self.rank, self.passes = 1, []  # of each scripted token; (kept, drafted) for each pass after the first token
        self.ending = "abort"  # the finish of a script that runs out
        self.hold_after = self.drop_after = None  # events of a stream
        self.refusal = None  # a status and a text, for every request
        self.held, self.let_go = threading.Event(), threading.Event()
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def restart(self, *argv):
        self.flags = flags = ask_vllm("flags", argv=argv)
        self.window = flags["max_model_len"] if (flags["max_model_len"] or -1) > 0 else 8192
        names = flags["served_model_name"] or [flags["model_tag"]]
        self.cards = [{"id": name, "root": flags["model_tag"], "max_model_len": self.window} for name in names]

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        self.faults.append(sys.exception())

    def answer(self, path, body, probe):
        assert body["model"] in [card["id"] for card in self.cards]
        tokenizer = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        engine = {"flags": self.flags, "size": tokenizer.get_vocab_size(), "window": self.window, "rank": self.rank}
        engine |= {"passes": self.passes, "ending": self.ending}
        engine["placeholders"] = {
            id: kind for name, kind in PLACEHOLDERS.items() if (id := tokenizer.token_to_id(name))
        }
        if not probe:
            self.requests.append((path, body))
        script = [40] if probe else spelt(self.folder, self.script.pop(0))
        return ask_vllm("answer", path=path, body=body, script=script, **engine)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self._admitted("/v1/models"):
            self._whole(200, ask_vllm("models", cards=self.server.cards))

    def do_POST(self):
        mock, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert self.headers["Content-Type"] == "application/json"
        if not self._admitted(GENERATE, "/v1/completions"):
            return
        probe = body.get("token_ids", body.get("prompt")) == [0]
        status, events = mock.answer(self.path, body, probe)
        if status != 200:
            self._whole(status, events[0])
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.close_connection = True
        with suppress(ConnectionError):  # the client may leave when it likes
            self._stream(events, *((None, None) if probe else (mock.hold_after, mock.drop_after)))

    def _stream(self, events, hold_after, drop_after):
        for sent, event in enumerate([": keep-alive\n\n", *events, ""], -1):
            if sent == hold_after:
                self.server.held.set()
                with suppress(ConnectionError):
                    self.rfile.read(1)
                self.server.let_go.set()
            if sent in (hold_after, drop_after):
                return
            self.wfile.write(f"{len(event.encode()):x}\r\n{event}\r\n".encode())

    def _admitted(self, *paths):
        mock = self.server
        if mock.refusal:
            self._whole(*mock.refusal)
        elif mock.key and self.path in paths and self.headers["Authorization"] != f"Bearer {mock.key}":
            self._whole(401, '{"error":"Unauthorized"}')
        elif self.path not in paths or (self.path == GENERATE and mock.flags["enable_scale_out"] is None):
            self._whole(404, '{"detail":"Not Found"}')
        elif self.path == GENERATE and not mock.flags["enable_scale_out"]:
            error = {"message": "Scale-out endpoints are disabled.", "type": "PermissionDeniedError", "code": 403}
            self._whole(403, json.dumps({"error": error}))
        else:
            return True
        return False

    def _whole(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text.encode())))
        self.send_header("Connection", "close")
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
