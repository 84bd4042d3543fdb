"""A sandbox that is a Docker container, built from the Dockerfile here or the user's own image."""

import csv
import hashlib
import io
import os
import subprocess
from collections.abc import Callable
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.tools.output import OutputCleaner
from glasshound.tools.sandbox.policy import Mount, SandboxPolicy
from glasshound.tools.shell.process import Process

DOCKERFILE = Path(__file__).with_name("Dockerfile")
BUILD_SECONDS = 1200
_NOBODY = "65534:65534"
# Docker would fill these in from its config.json, passwords and all.
_PROXIES = [case(f"{kind}_proxy") for kind in ("http", "https", "ftp", "all", "no") for case in (str.upper, str.lower)]


class Docker:
    name = "docker"
    python = "python3"
    uses_host_system = False

    def __init__(self) -> None:
        self._present: set[str] = set()

    def problem(self) -> str | None:
        """An engine that maps users to others would leave a command unable to write the project."""
        command = ["docker", "info", "--format", "{{.OSType}} {{.SecurityOptions}}"]
        try:
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=10)
        except (OSError, subprocess.TimeoutExpired) as error:
            return str(error)
        if done.returncode or not done.stdout.startswith("linux "):
            return done.stderr.strip() or f"OSType={done.stdout.partition(' ')[0]}"
        return next((option for option in ("name=rootless", "name=userns") if option in done.stdout), None)

    async def prepare(self, settings: Settings, show: Callable[[str], None]) -> None:
        if (image := _image(settings)) in self._present:
            return
        if await _docker("image", "inspect", image) is not None:
            show(translate("sandbox.building", settings.lang, image=image) + "\n")
            arguments = ("pull", image) if settings.sandbox_image else ("build", "--tag", image, str(DOCKERFILE.parent))
            if (cause := await _docker(*arguments, show=show)) is not None:
                raise GlasshoundError("sandbox.no_image", image=image, cause=cause)
        self._present.add(image)

    def command(self, policy: SandboxPolicy, settings: Settings) -> list[str]:
        writes = any(mount.access == "write" for mount in policy.mounts)
        memory = f"{2 * policy.megabytes + 2 * policy.scratch_megabytes}m"
        return [
            *("docker", "run", "--rm", "--interactive", "--pull=never", "--log-driver=none", "--init=false"),
            *("--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
            f"--network={'bridge' if policy.network else 'none'}",
            *(f"--env={name}=" for name in _PROXIES if not policy.network),
            f"--user={f'{os.getuid()}:{os.getgid()}' if writes else _NOBODY}",
            # The supervisor acts first, and can say why. These limits hold if it is too slow.
            *(f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={2 * policy.processes}"),
            f"--tmpfs=/tmp:exec,mode=1777,size={policy.scratch_megabytes}m",
            f"--shm-size={policy.scratch_megabytes}m",
            *map(_mount_option, policy.mounts),
            *(f"--workdir={policy.folder}", f"--entrypoint={self.python}", "--", _image(settings)),
        ]


def _image(settings: Settings) -> str:
    return settings.sandbox_image or f"glasshound-sandbox:{hashlib.sha256(DOCKERFILE.read_bytes()).hexdigest()[:12]}"


def _mount_option(mount: Mount) -> str:
    """Docker reads this as a row of CSV, which lets a path hold a comma or a quote."""
    source = "/dev/null" if mount.access == "hidden" else mount.source
    fields = ["type=bind", f"source={source}", f"target={mount.target}"]
    if mount.access == "hidden" and mount.source.is_dir():
        fields = ["type=tmpfs", f"target={mount.target}"]
    csv.writer(row := io.StringIO()).writerow(fields if mount.access == "write" else [*fields, "readonly"])
    return "--mount=" + row.getvalue().removesuffix("\r\n")


async def _docker(*arguments: str, show: Callable[[str], None] = lambda text: None) -> str | None:
    """Return the end of the output if the command fails, or None."""
    secrets, tail = Secrets(), ""
    cleaner = OutputCleaner(secrets)

    def receive(chunk: bytes) -> None:
        nonlocal tail
        show(text := cleaner.feed(chunk))
        tail = (tail + text)[-1000:]

    process = Process(["docker", *arguments], Path("/"), secrets.safe_environment(), receive)
    try:
        return None if await process.wait(BUILD_SECONDS) == 0 else tail.strip()
    finally:
        await process.stop()
