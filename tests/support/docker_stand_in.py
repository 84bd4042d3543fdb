"""Stands in for the `docker` command. It takes only the flags that it knows, and has bubblewrap do as they say.

Its state is in the folder that DOCKER_STAND_IN names: a log of its calls, a file for the image, and files that make it
fail.
"""

import argparse
import csv
import json
import os
import sys
from pathlib import Path

from glasshound.core.settings import Settings
from glasshound.tools.sandbox.bubblewrap import Bubblewrap
from glasshound.tools.sandbox.policy import Mount, SandboxPolicy

STATE = Path(os.environ["DOCKER_STAND_IN"])


def mount(text):
    fields = dict(field.partition("=")[::2] for field in next(csv.reader([text])))
    if fields["type"] == "tmpfs":
        assert set(fields) == {"type", "target", "readonly"}, fields
        return Mount(Path(fields["target"]), Path(fields["target"]), "hidden")
    assert fields["type"] == "bind" and set(fields) <= {"type", "source", "target", "readonly"}, fields
    return Mount(Path(fields["source"]), Path(fields["target"]), "read" if "readonly" in fields else "write")


def proxies():
    """The real command hands those in its config.json to each container, unless `--env` names them."""
    names = "HTTP_PROXY HTTPS_PROXY NO_PROXY FTP_PROXY ALL_PROXY"
    file = STATE / "proxies"
    return dict.fromkeys(f"{names} {names.lower()}".split(), file.read_text()) if file.exists() else {}


def run(words):
    parser = argparse.ArgumentParser("docker run", allow_abbrev=False)
    for flag in ("rm", "interactive", "read-only"):
        parser.add_argument(f"--{flag}", action="store_true", required=True)
    for flag in "pull log-driver init cap-drop security-opt network user memory memory-swap pids-limit".split():  # noqa: SIM905
        parser.add_argument(f"--{flag}", required=True)
    for flag in ("tmpfs", "shm-size", "workdir", "entrypoint"):
        parser.add_argument(f"--{flag}", required=True)
    parser.add_argument("--mount", type=mount, action="append", default=[])
    parser.add_argument("--env", type=lambda text: text.split("=", 1), action="append", default=[])
    flags = parser.parse_args(words[: words.index("--")])
    image, *arguments = words[words.index("--") + 1 :]
    if (STATE / "image").read_text() != image or (STATE / "broken").exists():
        print("docker: Error response from daemon: no space left on device.", file=sys.stderr)
        sys.exit(125)
    plan = SandboxPolicy(
        1, 9999, int(flags.shm_size[:-1]), flags.mount, Path(flags.workdir), network=flags.network != "none"
    )
    *sandbox, _, python = Bubblewrap().command(plan, Settings())
    for name, value in (proxies() | dict(flags.env)).items():
        sandbox += ["--setenv", name, value]
    os.execvp("bwrap", [*sandbox, "--", python, *arguments])


with (STATE / "log").open("a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
match sys.argv[1:]:
    case ["info", "--format", "{{.OSType}} {{.SecurityOptions}}"] if (STATE / "stopped").exists():
        print(" []")
        print("Cannot connect to the Docker daemon.", file=sys.stderr)  # older releases exit with 0 all the same
    case ["info", "--format", "{{.OSType}} {{.SecurityOptions}}"]:
        print(f"linux [name=seccomp,profile=builtin{' name=rootless' * (STATE / 'rootless').exists()} name=cgroupns]")
    case ["image", "inspect", image]:
        sys.exit(not ((STATE / "image").exists() and (STATE / "image").read_text() == image))
    case ["build" | "pull", *_] if (STATE / "offline").exists():
        sys.exit("ERROR: failed to resolve source metadata")
    case ["build", "--tag", image, context] if Path(context, "Dockerfile").is_file():
        (STATE / "image").write_text(image)
    case ["pull", image]:
        (STATE / "image").write_text(image)
    case ["run", *words]:
        run(words)
    case unknown:
        sys.exit(f"docker: unknown command: {unknown}")
