"""A real Ollama and a real llama-server, as scripts/test-full installs them.

Each listens on a port of its own on loopback, with a scratch home. Tests that use one need the `servers` marker.
"""

import json
import os
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest

from glasshound.models.local.menu import MENU
from support import ROOT
from support.rig import soon

PREFIX = ROOT / ".venv/servers"
OLLAMA, LLAMA_SERVER = PREFIX / "ollama/bin/ollama", PREFIX / "llama.cpp/bin/llama-server"
THREADS = int(os.environ.get("OMP_NUM_THREADS") or min(4, os.cpu_count() or 1))
# Ollama accepts tools only if the template mentions them, and learns the form of a call from it.
OLLAMA_TEMPLATE = """<|im_start|>system
{{ .System }}{{ if .Tools }}

You have these tools:
<tools>[{{ range $i, $tool := .Tools }}{{ if $i }}, {{ end }}{{ json $tool.Function }}{{ end }}]</tools>

You cannot see or work out anything without a tool. To call one, write:
<tool_call>[{"name": "func_name", "arguments": {"argument1": "value1"}}]</tool_call>{{ end }}<|im_end|>
{{ range .Messages }}{{ if eq .Role "user" }}<|im_start|>user
{{ .Content }}<|im_end|>
{{ else if eq .Role "tool" }}<|im_start|>user
The tool returned: {{ .Content }}
Answer in plain words.<|im_end|>
{{ else if eq .Role "assistant" }}<|im_start|>assistant
{{ .Content }}{{ if .ToolCalls }}<tool_call>[{{ range .ToolCalls }}\
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}{{ end }}]</tool_call>{{ end }}<|im_end|>
{{ end }}{{ end }}<|im_start|>assistant
"""


def smollm2_gguf(name="smollm2-135m"):
    """Convert a model of the menu, once for the checkout."""
    item = next(item for item in MENU if item.name == name)
    path = PREFIX / "models" / f"{name}-{item.revision[:8]}-Q8_0.gguf"
    if not path.exists():
        from huggingface_hub import snapshot_download

        from support.gguf_files import write_gguf

        folder = Path(snapshot_download(item.hub_id, allow_patterns=["config.json", "tokenizer*", "model.safetensors"]))
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            template = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
            metadata = {"tokenizer.chat_template": template, "tokenizer.ggml.eos_token_id": 2}
            write_gguf(folder, Path(scratch, "model.gguf"), metadata, eight_bits=True).replace(path)
    return path


@dataclass
class RealServer:
    url: str  # without /v1
    home: Path

    def ask(self, path, body=None):
        """Return the JSON at this path. With a body, it is a POST."""
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=120) as response:
            return json.load(response)

    def answers(self, path):
        with suppress(OSError):
            return self.ask(path)
        return None

    @property
    def log(self):
        return (self.home / "log").read_text(errors="replace")


class RealOllama(RealServer):
    def create(self, name, source, **parameters):
        """`source` is a GGUF file or the name of another model."""
        file, parameters = self.home / "Modelfile", {"num_thread": THREADS, **parameters}
        lines = [f"PARAMETER {key} {value}" for key, value in parameters.items()]
        file.write_text("\n".join([f"FROM {source}", f'TEMPLATE """{OLLAMA_TEMPLATE}"""', *lines]))
        environment = {"HOME": str(self.home), "OLLAMA_HOST": self.url}
        done = subprocess.run([OLLAMA, "create", name, "-f", file], env=environment, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    def loaded(self):
        """The window of each model in memory."""
        return {model["name"]: model["context_length"] for model in self.ask("/api/ps")["models"]}

    def unload(self):
        for name in self.loaded():
            self.ask("/api/chat", {"model": name, "keep_alive": 0})
        assert soon(lambda: not self.loaded())


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _running(kind, port, command, ready, variables):
    with tempfile.TemporaryDirectory(prefix="server-") as home, Path(home, "log").open("wb") as log:
        server = kind(f"http://127.0.0.1:{port}", Path(home))
        environment = {"PATH": os.environ["PATH"], "HOME": home, "OMP_NUM_THREADS": str(THREADS), **variables}
        process = psutil.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            assert soon(lambda: process.poll() is not None or server.answers(ready), 120), server.log
            assert process.poll() is None, server.log
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                for one in [*process.children(recursive=True), process]:
                    one.kill()
            process.wait()


def running_ollama(**variables):
    port = _free_port()
    variables = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", **variables}
    return _running(RealOllama, port, [OLLAMA, "serve"], "/api/version", variables)


def running_llama_server(file, window=4096):
    port = _free_port()
    flags = f"--host 127.0.0.1 --port {port} --ctx-size {window} --alias smol --threads {THREADS} --parallel 1"
    command = [LLAMA_SERVER, "--model", file, *flags.split(), "--jinja", "--offline", "--no-warmup"]
    return _running(RealServer, port, command, "/health", {})


@pytest.fixture(scope="session")
def ollama():
    """It has SmolLM2-135M as `smol`."""
    with running_ollama() as server:
        server.create("smol", smollm2_gguf())
        yield server


@pytest.fixture(scope="session")
def llama_server():
    """It serves SmolLM2-135M as `smol`, with a window of 4,096 tokens."""
    with running_llama_server(smollm2_gguf()) as server:
        yield server
