"""Runs a transformers model one pass at a time, with one KV cache that outlives the step."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
import torch
from transformers import GradientCheckpointingLayer

from glasshound.core.messages import Json, MediaKind
from glasshound.core.seams import load
from glasshound.core.settings import Settings
from glasshound.core.words import GlasshoundError
from glasshound.models.local.backends import gemma4_mtp
from glasshound.models.local.backends.backend import Ask
from glasshound.models.local.backends.cache import Cache
from glasshound.models.local.backends.in_process import InProcess
from glasshound.models.local.backends.prefill import passes
from glasshound.models.local.backends.processor import Layout, Processor
from glasshound.models.local.backends.torch_loading import fastest_dtype, load_weights
from glasshound.models.local.checkpoint import Checkpoint, fetch_weights, files_in, model_type_of, open_checkpoint
from glasshound.models.local.decoding import Drafter
from glasshound.models.local.sampling import Scores
from glasshound.models.local.senses import processor_settings, senses_of
from glasshound.models.local.sources import Folder, locate
from glasshound.models.local.worker import Job

CPU_CHUNK = 128
GPU_CHUNK = 1024


class TransformersBackend(InProcess):
    name = "transformers"

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: str | None, job: Job) -> None:
        precision = getattr(torch, dtype) if dtype else fastest_dtype(device, checkpoint.weight_bytes)
        encoders = bool(senses_of(Folder(str(checkpoint.folder))))
        self._model = load_weights(checkpoint.folder, device, precision, job, encoders)
        self._family, self._layout = checkpoint.family, Layout()
        self._layers = [part for part in self._model.modules() if isinstance(part, GradientCheckpointingLayer)]
        self._chunk = CPU_CHUNK if device.type == "cpu" else GPU_CHUNK
        self._cache = Cache(self._model.config)
        self._last_pass: Any = None
        self.source, self.vocabulary, self.files = checkpoint.source, checkpoint.vocabulary, files_in(checkpoint.folder)
        self.window = self._model.config.get_text_config().max_position_embeddings
        self.architecture = _architecture(self._model)

    def expand(self, ask: Ask, job: Job) -> Sequence[int]:
        def settings_for(kind: MediaKind) -> Json:
            return processor_settings(locate(self.source, ask.settings, job), kind)

        self._layout = Layout(list(ask.ids))
        if ask.clips:
            self._layout = self._processor.expand(ask, settings_for, job)
        return self._layout.ids

    def prefill(self, prompt: Sequence[int], job: Job) -> tuple[int, Scores]:
        cached = len(prompt)
        for places in passes(self._cache, self._layout.keys(prompt), self._chunk, job, self._layout.edge):
            cached = min(cached, places.start)
            logits = self._pass(prompt[places.start : places.stop], 1, job)
        return cached, logits[0]

    def feed(self, ids: Sequence[int], job: Job) -> Scores:
        return self._pass(ids, len(ids), job)

    def take_back(self, count: int) -> None:
        self._cache.take_back(count)

    def open_draft_model(self, source: str, settings: Settings, job: Job) -> InProcess:
        checkpoint = open_checkpoint(locate(source, settings, job))
        return TransformersBackend(checkpoint, self._model.device, settings.dtype, job)

    def open_mtp(self, source: str | None, settings: Settings, job: Job) -> Drafter:
        located = source and locate(source, settings, job)
        if not located or model_type_of(located) != f"{self._model.config.model_type}_assistant":
            return super().open_mtp(source, settings, job)
        folder = fetch_weights(located)[0].parent
        assistant, embed = (
            load_weights(folder, self._model.device, self._model.dtype, job),
            self._model.get_input_embeddings(),
        )
        if (assistant.vocab_size, assistant.backbone_hidden_size) != embed.weight.shape:
            raise GlasshoundError("local.other_vocabulary", source=self.source, drafter=source)
        return gemma4_mtp.Gemma4Mtp(assistant, embed, lambda: self._last_pass, files_in(folder))

    @cached_property
    def _processor(self) -> Processor:
        make = load(f"glasshound.models.local.families.{self._family.processor}", "local")
        processor: Processor = make(self._model, self._family, self.vocabulary)
        return processor

    def _pass(self, ids: Sequence[int], rows: int, job: Job) -> Scores:
        wants = gemma4_mtp.WANTS if isinstance(self._drafting[1], gemma4_mtp.Gemma4Mtp) else {}
        self._last_pass = None  # it may hold a copy of the cache
        start = len(self._cache.ids)
        with self._cache.extended(self._layout.keys(ids, start), guessed=rows - 1) as states, ExitStack() as hooks:
            # A long pass takes seconds on a CPU, and Stop should not wait for it.
            for layer in self._layers if len(ids) > 1 else ():
                hooks.enter_context(layer.register_forward_pre_hook(lambda *_: job.check()))
            try:
                batch = torch.tensor([ids], device=self._model.device)
                inputs = self._processor.inputs(batch, start) if self._layout.blocks else {"input_ids": batch}
                self._last_pass = self._model(**inputs, cache=states, use_cache=True, logits_to_keep=rows, **wants)
            except torch.OutOfMemoryError as error:
                raise GlasshoundError("local.out_of_memory", device=str(self._model.device)) from error
        logits: Scores = self._last_pass.logits[0].float().cpu().numpy()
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
