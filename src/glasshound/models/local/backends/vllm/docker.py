"""Runs a vLLM server in a Docker container, which is started on demand and ends with this process."""

import atexit
import os
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home
from glasshound.core.messages import Json
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.models.base import RetryableError
from glasshound.models.local.backends.decoding import MIN_MATCH
from glasshound.models.local.backends.vllm.backend import Host, VllmBackend, find_served
from glasshound.models.local.backends.vllm.client import Server
from glasshound.models.local.checkpoint import fetch_weights, files_in, model_type_of, recognise
from glasshound.models.local.families.base import Family
from glasshound.models.local.hub import ModelSource, locate
from glasshound.models.local.menu import drafter_of
from glasshound.models.local.runner import Runner
from glasshound.models.local.tokenizer import Vocabulary
from glasshound.models.local.worker import InferenceJob, Stopped

COMPOSE = Path(__file__).with_name("compose")
POLL_SECONDS = 0.3
DOWN_SECONDS = 20
LOG_BYTES, LOG_LINES, LINE_LENGTH = 200_000, 30, 400
COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
MODEL = "glasshound"
MAIN, DRAFTER = "/models/main", "/models/drafter"
FLAGS = (
    f"--served-model-name={MODEL}",
    "--host=0.0.0.0",  # inside the container
    "--port=8000",
    "--enable-scale-out",
    "--enable-prompt-tokens-details",
    "--generation-config=vllm",
    "--max-num-seqs=1",  # local steps run one at a time
    "--disable-uvicorn-access-log",
)
# The container cannot reach the hub, so everything that vLLM reads is fetched first.
SMALL_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja"),
    *("generation_config.json", "processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"),
)


def open_in_docker(source: str, settings: Settings, job: InferenceJob) -> Runner:
    require_docker()
    gpu, checkpoint = _gpu(settings.device), locate(source, settings, job)
    family, vocabulary = recognise(checkpoint)
    speculation, drafter = _speculation(checkpoint, family, vocabulary, settings, job)
    flags = [*FLAGS, f"--max-model-len={settings.context_window or 'auto'}", f"--dtype={settings.dtype or 'auto'}"]
    if speculation:
        config = msgspec.json.encode(speculation).decode()
        flags += [f"--speculative-config={config}", "--per-request-spec-decode-metrics=detailed"]
    host = _Docker(gpu, flags, {MAIN: _fetched(checkpoint)} | ({DRAFTER: _fetched(drafter)} if drafter else {}))
    try:
        _, card = find_served(host.server(job), MODEL, job)
    except BaseException:
        host.close()
        raise
    return Runner(family, vocabulary, VllmBackend(host, MODEL, card, vocabulary.size, model_type_of(checkpoint)))


class _Docker(Host):
    name, speculates = "vllm_docker", True

    def __init__(self, gpu: int | None, flags: list[str], folders: dict[str, Path]) -> None:
        mounts = []
        for target, folder in folders.items():
            files = files_in(folder)
            self.files += tuple(replace(file, drafter=target == DRAFTER) for file in files)
            # Mount each file separately, because those in the store are links that lead out of their folder.
            for file in files:
                source = str((folder / file.name).resolve())
                mounts.append({"type": "bind", "source": source, "target": f"{target}/{file.name}", "read_only": True})
        self._gpu, self._service = gpu, {"command": flags, "volumes": mounts}
        self._container: Container | None = None

    def server(self, job: InferenceJob) -> Server:
        starting = self._container is None
        self._container = self._container or Container(self._gpu, self._service)
        try:
            return self._container.ready(job)
        except (GlasshoundError, Stopped) as error:
            if starting or not isinstance(error, Stopped):  # the next turn starts another
                self.close()
            raise

    def close(self) -> None:
        container, self._container = self._container, None
        if container:
            container.close()


def _fetched(source: ModelSource) -> Path:
    for file in SMALL_FILES:
        source.fetch(file)
    return fetch_weights(source)[0].parent


def _gpu(device: str | None) -> int | None:
    """Return the index of an NVIDIA GPU, or None for the CPU."""
    name = (device or ("cuda" if shutil.which("nvidia-smi") else "cpu")).strip().lower()
    if not (found := re.fullmatch(r"cpu|cuda(?::(\d{1,3}))?", name)):
        raise GlasshoundError("vllm.bad_device", device=device)
    return None if name == "cpu" else int(found[1] or 0)


def _speculation(
    main: ModelSource, family: Family, vocabulary: Vocabulary, settings: Settings, job: InferenceJob
) -> tuple[Json, ModelSource | None]:
    """Return vLLM's speculative config, and the drafter's checkpoint if it needs one."""
    kind, length = settings.speculation, {"num_speculative_tokens": settings.draft_tokens or 4}
    if kind == "off":
        return {}, None
    if kind == "lookup":
        return {"method": "ngram", "prompt_lookup_min": MIN_MATCH, "prompt_lookup_max": 8} | length, None
    if kind == "mtp" and family.mtp_in_weights:
        return {"method": "mtp", "num_speculative_tokens": settings.draft_tokens or 2}, None
    name = settings.draft_model or drafter_of(main.name, kind)
    drafter = locate(name, settings, job) if name else None
    if kind == "mtp":
        if not drafter or model_type_of(drafter) != family.mtp_model_type:
            raise GlasshoundError("vllm.no_mtp", source=main.name)
    elif not drafter:
        raise GlasshoundError("local.no_drafter", source=main.name)
    elif not recognise(drafter)[1].agrees_with(vocabulary):
        raise GlasshoundError("local.other_vocabulary", source=main.name, drafter=name)
    return {"method": kind, "model": DRAFTER} | length, drafter


def require_docker() -> None:
    """Check for Docker before a long download, without contacting the daemon."""
    try:
        subprocess.run(["docker", "compose", "version"], stdin=subprocess.DEVNULL, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise GlasshoundError("vllm.no_docker") from error


class Container:
    def __init__(self, gpu: int | None, service: Json) -> None:
        """`service` holds the parts of the service that the compose files leave out."""
        kind, key, port = "cpu" if gpu is None else "gpu", f"sk-{secrets.token_hex(16)}", _free_port()
        self._server = Server(f"http://127.0.0.1:{port}", key, direct=True)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the container
        files = [COMPOSE / "common.yaml", COMPOSE / f"{kind}.yaml", *home().glob(f"vllm-{kind}.yaml")]
        options = ["--ansi=never", f"--project-directory={home()}", *(f"--file={file}" for file in files)]
        # Compose would read a dollar sign in a path as a variable.
        model = msgspec.json.encode({"services": {"vllm": service}}).decode().replace("$", "$$")
        values = {"GLASSHOUND_VLLM_PORT": str(port), "GLASSHOUND_VLLM_KEY": key, "GLASSHOUND_VLLM_GPU": str(gpu or 0)}
        self._script = subprocess.Popen(
            ["/bin/sh", COMPOSE / "run.sh", f"glasshound-vllm-{secrets.token_hex(4)}", model, *options],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=subprocess.STDOUT,
            env=Secrets().safe_environment() | values,
            start_new_session=True,  # Ctrl-C and a closed terminal must leave it able to clean up
        )
        atexit.register(self.close)

    def ready(self, job: InferenceJob) -> Server:
        """Wait until the server answers. There is no time limit, since a first start pulls many gigabytes."""
        logged = None
        while self._script.poll() is None:
            try:
                self._server.cards(job)
            except GlasshoundError as error:
                # Docker takes the connection, and drops it, while nothing listens inside.
                if not isinstance(error, RetryableError) and error.code != "vllm.down":
                    raise
            else:
                return self._server
            if logged != (logged := os.fstat(self._log.fileno()).st_size):
                job.progress("start", logged)
            with suppress(subprocess.TimeoutExpired):
                self._script.wait(POLL_SECONDS)
        raise GlasshoundError("vllm.ended", log=self._end_of_log())

    def close(self) -> None:
        assert self._script.stdin
        self._script.stdin.close()
        self._log.close()
        with suppress(subprocess.TimeoutExpired):  # the script finishes by itself
            self._script.wait(DOWN_SECONDS)
        atexit.unregister(self.close)

    def _end_of_log(self) -> str:
        """vLLM ends with a long traceback that only points back at the cause, so earlier errors are kept too."""
        self._log.seek(max(os.fstat(self._log.fileno()).st_size - LOG_BYTES, 0))
        text = COLOUR.sub("", self._server.secrets.mask(self._log.read().decode(errors="replace")))
        lines = [line[:LINE_LENGTH] for line in text.splitlines() if line.strip()]
        errors = [line for line in dict.fromkeys(lines[:-LOG_LINES]) if re.search(r"(Error|Exception): ", line)]
        return "\n".join([*errors[:5], *(["…"] if lines[:-LOG_LINES] else []), *lines[-LOG_LINES:]])


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
