"""What a transformers model remembers of the tokens it has read, and how far it can go back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer, LinearAttentionLayer

from glasshound.models.local.backends.prefill import common_length


class Cache:
    """Keys and values can be cropped. A recurrent state cannot, so it goes back to a saved copy, or to the start."""

    def __init__(self, config: Any) -> None:
        self.ids: list[int] = []  # those that every layer holds, with a file's own key for its placeholders
        self._states: Any = DynamicCache(config=config)
        layers = self._states.layers
        # A sliding layer forgets what going back needs. These keep it all, and the model's mask applies the window.
        whole: Any = DynamicLayer
        layers[:] = [whole() if isinstance(layer, DynamicSlidingWindowLayer) else layer for layer in layers]
        self._blank = {
            place: deepcopy(layer) for place, layer in enumerate(layers) if isinstance(layer, LinearAttentionLayer)
        }
        self._saved = (0, self._blank)
        self._torn = False  # a pass was stopped between two layers
        self.recurrent = bool(self._blank)

    @contextmanager
    def extended(self, ids: Sequence[int], guessed: int = 0) -> Iterator[Any]:
        """The states, for one pass over these ids. The last `guessed` of them can be taken back straight after."""
        self._torn = True
        for layer in self._recurrent_layers():
            if guessed:
                layer.activate_past_recording(recurrent_states_to_keep=guessed + 1)
        with torch.inference_mode():
            yield self._states
        self._torn = False
        self.ids += ids

    @torch.inference_mode()
    def take_back(self, count: int) -> None:
        for layer in self._states.layers:
            if layer.record_past if isinstance(layer, LinearAttentionLayer) else count:
                layer.crop(-count)  # even by 0, which ends a recording
                layer.record_past = False
        del self.ids[len(self.ids) - count :]

    def _recurrent_layers(self) -> list[Any]:
        return [self._states.layers[place] for place in self._blank]

    @torch.inference_mode()
    def save(self) -> None:
        self._saved = (len(self.ids), {place: deepcopy(self._states.layers[place]) for place in self._blank})

    @torch.inference_mode()
    def keep_start_of(self, prompt: Sequence[int]) -> None:
        length = common_length(self.ids, prompt)
        recording = any(layer.record_past for layer in self._recurrent_layers())  # stopped among guesses
        if self.recurrent and (self._torn or recording or length < len(self.ids)):
            if self._saved[0] > length:
                self._saved = (0, self._blank)
            length, saved = self._saved
            for place, layer in saved.items():
                self._states.layers[place] = deepcopy(layer)
        for layer in self._states.layers:  # one by one, as a stopped pass leaves them uneven
            if isinstance(layer, DynamicLayer):
                layer.crop(length - layer.get_seq_length())
        del self.ids[length:]
        self._torn = False
