"""Runs a GGUF file with llama.cpp, one pass at a time. llama.cpp only computes the logits."""

import atexit
import ctypes
import os
from collections.abc import Iterator, Sequence
from typing import Any

import llama_cpp as llama
import numpy as np
import psutil

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.core.settings import Settings
from glasshound.models.local.backends.base import BackendOutput, GenerateRequest
from glasshound.models.local.backends.decoding import InProcess
from glasshound.models.local.backends.llama_cpp.gguf import Gguf, open_gguf
from glasshound.models.local.backends.llama_cpp.model import LlamaModel, is_stopped, last_error, owned, placement_on
from glasshound.models.local.backends.prefill import common_length, passes
from glasshound.models.local.runner import Runner
from glasshound.models.local.sampling import Logits
from glasshound.models.local.worker import InferenceJob

BATCH = 512
MAX_ROWS = 65  # a token, and the longest draft that the settings allow
STATE_ONLY: Any = llama.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
SEQUENCE: Any = 0
NO_CALLBACK: Any = llama.ggml_abort_callback()
WINDOW = 16_384  # the default; memory for all of it is allocated at once
CPU_CHUNK = 128


def open_llama_cpp(source: str, settings: Settings, job: InferenceJob) -> Runner:
    placement = placement_on(settings.device)
    gguf = open_gguf(source, settings, job)
    backend = LlamaCppBackend(gguf, placement, settings.context_window or WINDOW, job)
    atexit.register(backend.close)  # on Metal, llama.cpp aborts a process that ends with weights loaded
    return Runner(gguf.family, gguf.vocabulary, backend)


class LlamaCppBackend(InProcess):
    name = "llama.cpp"

    def __init__(self, gguf: Gguf, placement: dict[str, int], window: int, job: InferenceJob) -> None:
        job.progress("load", 0)
        self._model = LlamaModel(gguf.path, lambda share: job.progress("load", int(100 * share), 100), **placement)
        self._placement, on_gpu = placement, bool(placement["n_gpu_layers"])
        self._chunk = BATCH if on_gpu else CPU_CHUNK
        self.source, self.vocabulary, self.files = gguf.source, gguf.vocabulary, gguf.files
        self.window = min(window, llama.llama_model_n_ctx_train(self._model.handle))
        self.architecture = _architecture(self._model) | {"device": "gpu" if on_gpu else "cpu"}
        self._context = LlamaContext(self._model, self.window)

    def generate(self, request: GenerateRequest, job: InferenceJob) -> Iterator[BackendOutput]:
        drafter = self._drafter(request.settings, job)
        guesses = (request.settings.draft_tokens or drafter.length) if drafter else 0
        # Each guess that may be taken back needs a copy of the recurrent state, for which a context has fixed room.
        if self._context.recurrent and guesses > self._context.guesses:
            self._context = LlamaContext(self._model, self.window, guesses)
        yield from super().generate(request, job)

    def prefill(self, prompt: Sequence[int], job: InferenceJob) -> tuple[int, Logits]:
        cached = len(prompt)
        for span in passes(self._context, prompt, self._chunk, job):
            cached -= len(span)
            logits = self._context.read(prompt[span.start : span.stop], 1, job)
        return cached, logits[0]

    def feed(self, ids: Sequence[int], job: InferenceJob) -> Logits:
        return self._context.read(ids, len(ids), job)

    def take_back(self, count: int) -> None:
        if count:
            self._context.crop(len(self._context.ids) - count)

    def open_draft_model(self, source: str, settings: Settings, job: InferenceJob) -> InProcess:
        return LlamaCppBackend(open_gguf(source, settings, job), self._placement, self.window, job)

    def close(self) -> None:
        atexit.unregister(self.close)
        super().close()
        del self._context, self._model


def threads() -> int:
    """Use one thread per available physical core. llama.cpp's threads spin, so one too many is very slow."""
    if (wanted := os.environ.get("OMP_NUM_THREADS", "").strip()).isdecimal() and int(wanted):
        return int(wanted)
    cores: int = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


class LlamaContext:
    """A llama.cpp context and its KV cache. A recurrent state can also be rolled back by up to `guesses` tokens."""

    def __init__(self, model: LlamaModel, window: int, guesses: int = 0) -> None:
        self.model, self.guesses = model, guesses
        self.ids: list[int] = []
        self.recurrent = llama.llama_model_is_hybrid(model.handle) or llama.llama_model_is_recurrent(model.handle)
        self._saved: tuple[int, Any] = (0, None)
        self._interrupted = False  # a pass was stopped between two layers
        self._width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model.handle))

        parameters = llama.llama_context_default_params()
        parameters.n_ctx, parameters.n_rs_seq, parameters.n_outputs_max = window, guesses, MAX_ROWS
        parameters.n_batch = parameters.n_ubatch = BATCH
        parameters.n_threads = parameters.n_threads_batch = threads()
        parameters.swa_full = True  # a sliding layer would drop what rolling back needs
        if not (handle := llama.llama_init_from_model(model.handle, parameters)):
            raise GlasshoundError("gguf.no_context", window=window, cause=last_error())
        self._handle = owned(self, handle, llama.llama_free)
        self._batch = owned(self, llama.llama_batch_ext_init(handle), llama.llama_batch_ext_free)
        self._memory: Any = llama.llama_get_memory(handle)

    def read(self, ids: Sequence[int], rows: int, job: InferenceJob) -> Logits:
        """Run one pass, and return the logits after each of the last `rows` tokens."""
        llama.llama_batch_ext_clear(self._batch)
        for index, id in enumerate(ids):
            if llama.llama_batch_ext_add_token(self._batch, SEQUENCE, id) < 0:
                raise GlasshoundError("gguf.failed", cause=f"token {id}")
            llama.llama_batch_ext_set_pos(self._batch, index, ctypes.byref(llama.llama_pos(len(self.ids) + index)))
            llama.llama_batch_ext_set_output_logits(self._batch, index, index >= len(ids) - rows)
        # A prefill pass takes seconds on a CPU, and Stop should not wait for it. But the callback takes
        # the GIL after every operation, which is too slow for a decoding pass.
        stop = llama.ggml_abort_callback(lambda _: is_stopped(job.check)) if len(ids) > rows else NO_CALLBACK
        llama.llama_set_abort_callback(self._handle, stop, ctypes.c_void_p())
        if llama.llama_process(self._handle, llama.LLAMA_PROCESS_TYPE_DECODE, self._batch):
            self._interrupted = True
            job.check()
            raise GlasshoundError("gguf.failed", cause=last_error())
        self.ids += ids
        scores: Any = llama.llama_get_logits(self._handle)
        logits: Logits = np.frombuffer(ctypes.string_at(scores, 4 * rows * self._width), np.float32).reshape(rows, -1)
        if not np.isfinite(logits.max()):
            raise GlasshoundError("gguf.not_finite")
        return logits

    def crop(self, length: int) -> None:
        if not llama.llama_memory_seq_rm(self._memory, SEQUENCE, length, -1):
            self._interrupted = True
            raise GlasshoundError("gguf.failed", cause=f"llama_memory_seq_rm({length})")
        del self.ids[length:]

    def save(self) -> None:
        state = (ctypes.c_uint8 * llama.llama_state_seq_get_size_ext(self._handle, SEQUENCE, STATE_ONLY))()
        llama.llama_state_seq_get_data_ext(self._handle, state, len(state), SEQUENCE, STATE_ONLY)
        self._saved = (len(self.ids), state)

    def keep_start_of(self, prompt: Sequence[int]) -> None:
        length = common_length(self.ids, prompt)
        if self.recurrent and (self._interrupted or length < len(self.ids)):
            if self._saved[0] > length:
                self._saved = (0, None)
            length, state = self._saved
            if length and not llama.llama_state_seq_set_data_ext(self._handle, state, len(state), SEQUENCE, STATE_ONLY):
                length, _ = self._saved = (0, None)
        self.crop(length)
        self._interrupted = False


def _architecture(model: LlamaModel) -> Json:
    return {
        "model_type": model.metadata("general.architecture"),
        "parameters": llama.llama_model_n_params(model.handle),
        "layers": llama.llama_model_n_layer(model.handle),
        "hidden_size": llama.llama_model_n_embd(model.handle),
        "attention_heads": llama.llama_model_n_head(model.handle),
        "key_value_heads": llama.llama_model_n_head_kv(model.handle),
        "number_format": (llama.llama_ftype_name(llama.llama_model_ftype(model.handle)) or b"?").decode(),
    }
