"""Stands in for Docker. The real Compose reads the files and the options, and the container is a `MockVllm`.

Run as a program, this is the `docker` on PATH. It hands each command to the test's `Engine`, and prints what that says.
"""

import json
import os
import shlex
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path


def real_compose():
    own = Path(sys.prefix, "compose", "bin", "docker-compose")
    assert own.exists() or shutil.which("docker"), "run scripts/test-full once: it installs Compose"
    return [str(own)] if own.exists() else [shutil.which("docker"), "compose"]


class Engine(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, folder, start):
        """`start` makes the mock, from the model's folder and the arguments, the key and the port of the container."""
        super().__init__(("127.0.0.1", 0), _Command)
        self.compose, self.start = real_compose(), start
        self.services, self.running, self.faults = [], {}, []  # running: the mocks, or None, by project
        self.log, self.outcome = "INFO Loading weights\n", "serves"  # or "fails", or "stalls"
        self.lines = []  # to the programs that wait in `up`
        self.bin = folder / "bin"
        self.bin.mkdir()
        command = shlex.join([sys.executable, "-IS", __file__, str(self.server_address[1])])
        (self.bin / "docker").write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (self.bin / "docker").chmod(0o755)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def mock(self):
        (mock,) = self.running.values()
        return mock

    def crash(self, words):
        self.mock.close()
        self.lines[-1].sendall(words.encode())
        self.lines[-1].shutdown(socket.SHUT_RDWR)

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        self.faults.append(sys.exception())


class _Command(socketserver.StreamRequestHandler):
    def handle(self):
        engine, ((plugin, *args), env, self.stdin) = self.server, json.loads(self.rfile.readline())
        assert plugin == "compose"
        if args == ["version"]:
            return
        self.env, project = env, args[args.index("--project-name") + 1]
        self._compose(*args, "--help")  # which refuses an option that it does not know, and does nothing
        if args[-1] == "down":
            if mock := engine.running.get(project):
                engine.faults += mock.faults
                mock.close()
            engine.running.pop(project, None)
            return
        config = self._compose(*args[: args.index("up")], "config", "--format=json")
        service = json.loads(config.replace("$$", "$"))["services"]["vllm"]  # it prints a dollar sign as two
        engine.services.append(service)
        engine.lines.append(self.connection)
        engine.running[project] = None
        self.wfile.write(engine.log.format(key=service["environment"]["VLLM_API_KEY"]).encode())
        if engine.outcome == "serves":
            engine.running[project] = self._start(service)
        if engine.outcome != "fails":
            with suppress(ConnectionError):
                self.rfile.read(1)

    def _start(self, service):
        program, verb, *argv = [*service["entrypoint"], *service["command"]]
        files = {mount["target"]: Path(mount["source"]) for mount in service["volumes"] if mount["type"] == "bind"}
        assert (program, verb) == ("vllm", "serve") and all(file.is_file() for file in files.values())
        assert {f"{argv[0]}/{name}" for name in ("config.json", "model.safetensors")} <= files.keys()
        (port,), folder = service["ports"], Path(tempfile.mkdtemp(dir=self.server.bin.parent))
        (folder / "tokenizer.json").symlink_to(files[f"{argv[0]}/tokenizer.json"])
        mock = self.server.start(folder, *argv, key=service["environment"]["VLLM_API_KEY"], port=int(port["published"]))
        assert (mock.flags["host"], mock.flags["port"]) == ("0.0.0.0", port["target"])
        return mock

    def _compose(self, *args):
        command = [*self.server.compose, *args]
        done = subprocess.run(command, env=self.env, input=self.stdin, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


if __name__ == "__main__":
    port, *args = sys.argv[1:]
    stdin = sys.stdin.read() if "up" in args else ""
    with socket.create_connection(("127.0.0.1", int(port))) as line:
        line.sendall(json.dumps([args, dict(os.environ), stdin]).encode() + b"\n")
        while said := line.recv(65536):
            os.write(1, said)
