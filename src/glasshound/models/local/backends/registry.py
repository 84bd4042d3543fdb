"""Every backend. None of them is imported until it is used."""

from typing import NamedTuple


class BackendSpec(NamedTuple):
    name: str
    target: str  # a function of the source, the settings and the job, which gives a Runner
    extra: str
    modules: tuple[str, ...]  # which that extra brings
    settings: tuple[str, ...]  # a change of any of these opens the checkpoint again
    locator: str | None = None  # a function like `target`, which gives the checkpoint's Source; without it, no media


TRANSFORMERS = BackendSpec(
    name="transformers",
    target="transformers.load:open_transformers",
    extra="local",
    modules=("torch", "transformers"),
    settings=("device", "dtype"),
    locator="hub:locate",
)
LLAMA_CPP = BackendSpec(
    "llama.cpp", "llama_cpp.backend:open_llama_cpp", "gguf", ("llama_cpp",), ("device", "context_window")
)
VLLM = BackendSpec(
    "vllm", "vllm.backend:open_vllm", "vllm", ("tokenizers", "llguidance"), (), "backends.vllm.backend:checkpoint_of"
)
VLLM_DOCKER = VLLM._replace(
    name="vllm_docker",
    target="vllm.docker:open_in_docker",
    settings=("device", "dtype", "context_window", "speculation", "draft_model", "draft_tokens"),
    locator="hub:locate",
)
BACKENDS = {"local": TRANSFORMERS, "vllm": VLLM, "vllm_docker": VLLM_DOCKER}


def backend_for(kind: str, source: str) -> BackendSpec:
    return LLAMA_CPP if kind == "local" and source.strip().lower().endswith(".gguf") else BACKENDS[kind]
