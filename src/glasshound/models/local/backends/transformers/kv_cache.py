"""The KV cache of a transformers model, which can roll back to an earlier prefix."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer, LinearAttentionLayer

from glasshound.models.local.backends.prefill import common_length


class TransformersCache:
    def __init__(self, config: Any) -> None:
        self.ids: list[int] = []  # what every layer holds, with media placeholders replaced by their files' keys
        self._states: Any = DynamicCache(config=config)
        layers = self._states.layers
        # A sliding layer drops what rolling back needs. These keep it all, and the model's mask applies the window.
        full: Any = DynamicLayer
        layers[:] = [full() if isinstance(layer, DynamicSlidingWindowLayer) else layer for layer in layers]
        self._blank = {
            index: deepcopy(layer) for index, layer in enumerate(layers) if isinstance(layer, LinearAttentionLayer)
        }
        self._saved = (0, self._blank)
        self._interrupted = False  # a pass was stopped between two layers
        self.recurrent = bool(self._blank)

    @contextmanager
    def extended(self, ids: Sequence[int], guessed: int = 0) -> Iterator[Any]:
        """Provide the states for one pass over these ids. The last `guessed` can be taken back right after."""
        self._interrupted = True
        for layer in self._recurrent_layers():
            if guessed:
                layer.activate_past_recording(recurrent_states_to_keep=guessed + 1)
        with torch.inference_mode():
            yield self._states
        self._interrupted = False
        self.ids += ids

    @torch.inference_mode()
    def take_back(self, count: int) -> None:
        for layer in self._states.layers:
            if layer.record_past if isinstance(layer, LinearAttentionLayer) else count:
                layer.crop(-count)  # even by 0, which stops a layer saving past states
                layer.record_past = False
        del self.ids[len(self.ids) - count :]

    def _recurrent_layers(self) -> list[Any]:
        return [self._states.layers[index] for index in self._blank]

    @torch.inference_mode()
    def save(self) -> None:
        self._saved = (len(self.ids), {index: deepcopy(self._states.layers[index]) for index in self._blank})

    @torch.inference_mode()
    def keep_start_of(self, prompt: Sequence[int]) -> None:
        length = common_length(self.ids, prompt)
        recording = any(layer.record_past for layer in self._recurrent_layers())  # stopped while checking guesses
        if self.recurrent and (self._interrupted or recording or length < len(self.ids)):
            if self._saved[0] > length:
                self._saved = (0, self._blank)
            length, saved = self._saved
            for index, layer in saved.items():
                self._states.layers[index] = deepcopy(layer)
        for layer in self._states.layers:  # one by one, as a stopped pass leaves them uneven
            if isinstance(layer, DynamicLayer):
                layer.crop(length - layer.get_seq_length())
        del self.ids[length:]
        self._interrupted = False
