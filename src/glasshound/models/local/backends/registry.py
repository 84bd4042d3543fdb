"""Every backend. None of them is imported until it is used."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from glasshound.core.settings import Settings
from glasshound.models.local.worker import InferenceJob

if TYPE_CHECKING:
    from glasshound.models.local.hub import ModelSource
    from glasshound.models.local.runner import Runner


class BackendSpec(NamedTuple):
    name: str
    extra: str
    modules: tuple[str, ...]  # that the extra installs
    settings: tuple[str, ...]  # a change to any of these reloads the checkpoint
    open: Callable[[str, Settings, InferenceJob], "Runner"]
    locate: Callable[[str, Settings, InferenceJob], "ModelSource"] | None = None  # without it, there is no media


def _open_transformers(source: str, settings: Settings, job: InferenceJob) -> "Runner":
    from glasshound.models.local.backends.transformers.load import open_transformers

    return open_transformers(source, settings, job)


def _open_llama_cpp(source: str, settings: Settings, job: InferenceJob) -> "Runner":
    from glasshound.models.local.backends.llama_cpp.backend import open_llama_cpp

    return open_llama_cpp(source, settings, job)


def _open_vllm(source: str, settings: Settings, job: InferenceJob) -> "Runner":
    from glasshound.models.local.backends.vllm.backend import open_vllm

    return open_vllm(source, settings, job)


def _open_in_docker(source: str, settings: Settings, job: InferenceJob) -> "Runner":
    from glasshound.models.local.backends.vllm.docker import open_in_docker

    return open_in_docker(source, settings, job)


def _locate(source: str, settings: Settings, job: InferenceJob) -> "ModelSource":
    from glasshound.models.local.hub import locate

    return locate(source, settings, job)


def _locate_served(source: str, settings: Settings, job: InferenceJob) -> "ModelSource":
    from glasshound.models.local.backends.vllm.backend import find_checkpoint

    return find_checkpoint(source, settings, job)[2]


TRANSFORMERS = BackendSpec(
    name="transformers",
    extra="local",
    modules=("torch", "transformers"),
    settings=("device", "dtype"),
    open=_open_transformers,
    locate=_locate,
)
LLAMA_CPP = BackendSpec(
    name="llama.cpp", extra="gguf", modules=("llama_cpp",), settings=("device", "context_window"), open=_open_llama_cpp
)
VLLM = BackendSpec(
    name="vllm", extra="vllm", modules=("tokenizers", "llguidance"), settings=(), open=_open_vllm, locate=_locate_served
)
VLLM_DOCKER = VLLM._replace(
    name="vllm_docker",
    settings=("device", "dtype", "context_window", "speculation", "draft_model", "draft_tokens"),
    open=_open_in_docker,
    locate=_locate,
)
BACKENDS = {"local": TRANSFORMERS, "vllm": VLLM, "vllm_docker": VLLM_DOCKER}  # by the prefix of a model's name


def backend_for(kind: str, source: str) -> BackendSpec:
    return LLAMA_CPP if kind == "local" and source.strip().lower().endswith(".gguf") else BACKENDS[kind]
