"""Runs a transformers model one pass at a time, with one KV cache that outlives the step."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, GradientCheckpointingLayer
from transformers.utils.logging import set_tqdm_hook, set_verbosity

from glasshound.core.errors import GlasshoundError, needs_extra
from glasshound.core.messages import Json, MediaKind
from glasshound.core.settings import Settings
from glasshound.models.local.backends.base import GenerateRequest
from glasshound.models.local.backends.decoding import InProcess
from glasshound.models.local.backends.prefill import passes
from glasshound.models.local.backends.transformers.kv_cache import TransformersCache
from glasshound.models.local.checkpoint import (
    Checkpoint,
    fetch_weights,
    files_in,
    model_type_of,
    open_checkpoint,
    processor_settings,
    profile_of,
)
from glasshound.models.local.families.base import Drafter
from glasshound.models.local.families.processor import MediaLayout, Processor
from glasshound.models.local.hub import Folder, locate
from glasshound.models.local.sampling import Logits
from glasshound.models.local.worker import InferenceJob

CPU_CHUNK = 128
GPU_CHUNK = 1024
WEIGHTS_SHARE = 0.9  # of a card's free memory; the rest is for the KV cache
# Only CUDA's allocator has an error class for this. Apple's and the CPU's raise a plain RuntimeError.
_NO_MEMORY = re.compile(r"out of memory|invalid buffer size|can(?:'t|not) allocate memory", re.IGNORECASE)

# Its warnings would garble the terminal, and importing it resets any level set earlier.
set_verbosity(logging.CRITICAL)


class TransformersBackend(InProcess):
    name = "transformers"

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: str | None, job: InferenceJob) -> None:
        precision = getattr(torch, dtype) if dtype else fastest_dtype(device, checkpoint.weight_bytes)
        encoders = bool(profile_of(Folder(str(checkpoint.folder)))[1])
        cards = cards_to_share(device, checkpoint.weight_bytes * precision.itemsize // 2)  # files hold 16 bits
        self._model = load_weights(checkpoint.folder, device, precision, job, encoders, cards)
        self._family, self._layout = checkpoint.family, MediaLayout()
        self._layers = [part for part in self._model.modules() if isinstance(part, GradientCheckpointingLayer)]
        self._chunk = CPU_CHUNK if device.type == "cpu" else GPU_CHUNK
        self._cache = TransformersCache(self._model.config)
        self._last_pass: Any = None
        self.source, self.vocabulary, self.files = checkpoint.source, checkpoint.vocabulary, files_in(checkpoint.folder)
        self.window = self._model.config.get_text_config().max_position_embeddings
        self.architecture = _architecture(self._model)

    def expand(self, request: GenerateRequest, job: InferenceJob) -> Sequence[int]:
        def settings_for(kind: MediaKind) -> Json:
            return processor_settings(locate(self.source, request.settings, job), kind)

        self._layout = MediaLayout(list(request.ids))
        if request.media:
            self._layout = self._processor.expand(self._layout.ids, request.media, settings_for, job)
        return self._layout.ids

    def prefill(self, prompt: Sequence[int], job: InferenceJob) -> tuple[int, Logits]:
        cached = len(prompt)
        for span in passes(self._cache, self._layout.keys(prompt), self._chunk, job, self._layout.edge):
            cached = min(cached, span.start)
            logits = self._pass(prompt[span.start : span.stop], 1, job)
        return cached, logits[0]

    def feed(self, ids: Sequence[int], job: InferenceJob) -> Logits:
        return self._pass(ids, len(ids), job)

    def take_back(self, count: int) -> None:
        self._cache.take_back(count)

    def open_draft_model(self, source: str, settings: Settings, job: InferenceJob) -> InProcess:
        checkpoint = open_checkpoint(locate(source, settings, job))
        return TransformersBackend(checkpoint, self._model.device, settings.dtype, job)

    def open_mtp(self, source: str | None, settings: Settings, job: InferenceJob) -> Drafter:
        located = source and locate(source, settings, job)
        if not (located and model_type_of(located) == self._family.mtp_model_type and self._family.mtp_drafter):
            return super().open_mtp(source, settings, job)
        folder = fetch_weights(located)[0].parent
        assistant = load_weights(folder, self._model.device, self._model.dtype, job)
        drafter = self._family.mtp_drafter()(assistant, self._model, lambda: self._last_pass, files_in(folder))
        if not drafter.fits_model():
            raise GlasshoundError("local.other_vocabulary", source=self.source, drafter=source)
        return drafter

    @cached_property
    def _processor(self) -> Processor:
        assert self._family.processor, "a family with modalities must have a processor"
        with needs_extra("local"):
            return self._family.processor()(self._model, self._family.modalities, self.vocabulary)

    def _pass(self, ids: Sequence[int], rows: int, job: InferenceJob) -> Logits:
        options = drafter.pass_options if (drafter := self._drafting[1]) else {}
        self._last_pass = None  # it may hold a copy of the cache
        start = len(self._cache.ids)
        with self._cache.extended(self._layout.keys(ids, start), guessed=rows - 1) as states, ExitStack() as hooks:
            # A long pass takes seconds on a CPU, and Stop should not wait for it.
            for layer in self._layers if len(ids) > 1 else ():
                hooks.enter_context(layer.register_forward_pre_hook(lambda *_: job.check()))
            with _reporting_memory(self._model.device):
                batch = torch.tensor([ids], device=self._model.device)
                inputs = self._processor.inputs(batch, start) if self._layout.blocks else {"input_ids": batch}
                self._last_pass = self._model(**inputs, cache=states, use_cache=True, logits_to_keep=rows, **options)
        logits: Logits = self._last_pass.logits[0].float().cpu().numpy()
        if not np.isfinite(logits.max()):
            raise GlasshoundError("local.not_finite")
        return logits


def _architecture(model: Any) -> Json:
    text = model.config.get_text_config()
    return {
        "model_type": model.config.model_type,
        "parameters": model.num_parameters(),
        "layers": text.num_hidden_layers,
        "hidden_size": text.hidden_size,
        "attention_heads": text.num_attention_heads,
        "key_value_heads": text.num_key_value_heads,
        "number_format": str(model.dtype).removeprefix("torch."),
        "device": str(model.device),
    }


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        device = torch.device(name.lower())
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise GlasshoundError("local.bad_device", device=name, cause=_first_sentence(error)) from error
    return device


def fastest_dtype(device: torch.device, weight_bytes: int) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    if device.type == "mps":  # models are trained in bfloat16, and some overflow float16
        return torch.bfloat16 if torch.backends.mps.is_macos_or_newer(14, 0) else torch.float16
    if device.type != "cpu":
        return torch.float16
    # Without instructions for bfloat16, float32 prefills several times faster, but takes twice the file's size.
    native = any(torch.cpu.get_capabilities().get(feature) for feature in ("avx512_bf16", "amx_bf16"))
    fits = 3 * weight_bytes < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return torch.float32 if fits and not native else torch.bfloat16


def cards_to_share(device: torch.device, size: int) -> dict[int, int] | None:
    """Return the bytes that each CUDA card can take, if the weights need several and the user named none."""

    def room(card: int) -> int:
        return int(WEIGHTS_SHARE * torch.cuda.mem_get_info(card)[0])

    if device != torch.device("cuda") or torch.cuda.device_count() < 2 or size <= room(torch.cuda.current_device()):
        return None
    return {card: room(card) for card in range(torch.cuda.device_count())}


def load_weights(
    folder: Path,
    device: torch.device,
    dtype: torch.dtype,
    job: InferenceJob,
    encoders: bool = False,
    cards: dict[int, int] | None = None,
) -> Any:
    def counted(tensors: Sequence[object]) -> Iterator[object]:
        for done, tensor in enumerate(tensors, 1):
            yield tensor
            job.progress("load", done, len(tensors))

    job.progress("load", 0)
    previous = set_tqdm_hook(lambda _bar, arguments, _options: counted(arguments[0]))
    try:
        with _reporting_memory(device):
            loaded: Any = (AutoModelForImageTextToText if encoders else AutoModelForCausalLM).from_pretrained(
                folder,
                dtype=dtype,
                device_map="balanced" if cards else None,
                max_memory=cards,
                use_safetensors=True,
                trust_remote_code=False,
                local_files_only=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # so that the report lists them
            )
            model, report = loaded
            # transformers fills such tensors with random numbers and carries on.
            if bad := [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]:
                raise GlasshoundError("local.unfit_weights", path=folder, tensor=min(bad))
            if "disk" in getattr(model, "hf_device_map", {}).values():  # it would be read again for every token
                raise MemoryError
            return model if cards else model.to(device)
    except (SafetensorError, StrictDataclassError, OSError, ValueError, RuntimeError) as error:
        raise GlasshoundError("local.damaged", path=folder, cause=_first_sentence(error)) from error
    finally:
        set_tqdm_hook(previous)


@contextmanager
def _reporting_memory(device: torch.device) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or _NO_MEMORY.search(str(error)):
            raise GlasshoundError("local.out_of_memory", device=str(device)) from error
        raise


def _first_sentence(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".:")
