"""Glasshound and its peers, each with its defaults, in a scratch home with one model."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support.rig import COMMAND

ROOT = Path(__file__).parents[1]
SCRATCH = ROOT / ".venv/peers"
PI, CODE_PUPPY = "@earendil-works/pi-coding-agent@1.10.0", "code-puppy==0.0.946"
# What Glasshound and pi call each wire protocol.
PROTOCOLS = {
    "chat": ("custom_openai", "openai-completions"),
    "responses": ("custom_openai_responses", "openai-responses"),
    "anthropic": ("custom_anthropic", "anthropic-messages"),
    "gemini": ("custom_gemini", "google-generative-ai"),
}


@dataclass(frozen=True)
class Contender:
    name: str
    command: tuple
    read_tool: str = "read"
    read_argument: str = "path"


GLASSHOUND = Contender("Glasshound", (COMMAND, "-m", "bench"), "read_file", "file_path")
PEER = Contender("pi", (ROOT / ".venv/pi/bin/pi", "--provider", "bench", "--model", "bench"))
PUPPY = Contender("Code Puppy", (SCRATCH / "code-puppy/bin/code-puppy", "-m", "bench"), "read_file", "file_path")
FLOOR = Contender("httpx2 alone", (sys.executable, ROOT / "benchmarks/floor.py"))


def install(*wanted):
    if PEER in wanted and not PEER.command[0].exists():
        subprocess.run([ROOT / "scripts/install_pi", ROOT / ".venv/pi", PI], check=True)
    if PUPPY in wanted and not PUPPY.command[0].exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", SCRATCH / "code-puppy"], check=True)
        subprocess.run([SCRATCH / "code-puppy/bin/pip", "install", "--quiet", CODE_PUPPY], check=True)


def go_offline():
    """Starts this script again with loopback as its only network, so that no peer can call home."""
    if not os.environ.get("BENCH_OFFLINE"):
        os.environ["BENCH_OFFLINE"] = "1"
        confined = ["bwrap", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]
        os.execvp("bwrap", [*confined, sys.executable, *sys.argv])


@dataclass
class Place:
    home: Path
    project: Path

    @property
    def env(self):
        quiet = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0", "NO_VERSION_UPDATE": "1"}
        own = {"HOME": str(self.home), "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
        return {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "TERM": "xterm-256color", **own, **quiet}

    def start(self, *command, **how):
        silent = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, cwd=self.project, env=self.env, start_new_session=True, **silent | how)

    def use(self, url, name="bench", window=10_000_000, most_tokens=None, protocol="chat"):
        our_type, pi_api = PROTOCOLS[protocol]
        entry = {"type": our_type, "name": name, "context_length": window}
        entry |= {"custom_endpoint": {"url": url, "api_key": "sk-not-a-real-key"}}
        card = {"id": name, "name": "bench", "contextWindow": window}
        if most_tokens:
            entry["max_output_tokens"] = card["maxTokens"] = most_tokens
        provider = {"baseUrl": url, "api": pi_api, "apiKey": "sk-not-a-real-key", "models": [card]}
        files = {
            ".glasshound/extra_models.json": json.dumps({"bench": entry}),
            ".code_puppy/extra_models.json": json.dumps({"bench": entry}),
            ".code_puppy/puppy.cfg": "[puppy]\npuppy_name = Rex\nowner_name = You\n",  # or it asks for them
            ".pi/agent/models.json": json.dumps({"providers": {"bench": provider}}),
        }
        write(self.home, files)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def files_to_read(count):
    """Each is 2 kB."""
    lines = range(50)
    return {
        f"{n}.txt": "".join(f"file {n} line {line} holds some ordinary text\n" for line in lines) for n in range(count)
    }


@contextmanager
def scratch_place():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        place = Place(Path(folder, "home"), Path(folder, "project"))
        place.project.mkdir()
        yield place


def peak_megabytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
