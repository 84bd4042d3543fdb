"""Gemma 4's pictures, sound and video, for transformers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from transformers import Gemma4AudioFeatureExtractor, Gemma4ImageProcessorPil

from glasshound.core.media.audio_video import frames_of, samples_of, video_length
from glasshound.core.messages import Json
from glasshound.models.local.families.processor import MediaBlock, MediaPart, Processor, picture_of
from glasshound.models.local.prompt import Control, MediaInput, Text
from glasshound.models.local.worker import InferenceJob

FRAMES_PER_TOKEN = 4  # of the spectrogram, which the encoder halves twice


class Gemma4Processor(Processor):
    def parts(self, file: MediaInput, settings: Json, job: InferenceJob) -> Iterator[MediaPart]:
        placeholder = self.modalities[file.kind].placeholder
        if file.kind == "audio":
            yield from (Control("<|audio>"), self._sound(file, settings, placeholder), Control("<audio|>"))
            return
        # transformers' video processor needs torchvision, and does to each frame what this one does to a picture.
        patcher = Gemma4ImageProcessorPil.from_dict(settings)
        if file.kind == "image":
            yield from self._picture(patcher(picture_of(file)), placeholder)
            return
        total = video_length(file.data).frames
        positions = {number * total // settings["num_frames"] for number in range(settings["num_frames"])}
        for number, (time, frame) in enumerate(frames_of(file.data, positions, job.check)):
            yield Text(f"{' ' if number else ''}{int(time // 60):02}:{int(time % 60):02} ")
            yield from self._picture(patcher(frame), placeholder)

    def extras(self, ids: torch.Tensor, start: int) -> Json:
        end, text = start + ids.shape[1], self.model.config.text_config
        if not self.layout.within(start, end):
            return {}
        # These start at the prompt's beginning, as does the mask that lets a picture's tokens see each other.
        extras = {"mm_token_type_ids": (types := self.tensor(self.layout.token_types(end)))}
        if text.hidden_size_per_layer_input:
            padded = ids.masked_fill(types[:, start:] > 0, text.pad_token_id)
            extras["per_layer_inputs"] = self.model.model.language_model.get_per_layer_inputs(padded)
        return extras

    def _picture(self, patches: Any, placeholder: str) -> Iterator[MediaPart]:
        def encode() -> Any:
            inputs = (self.tensor(np.asarray(patches[name])) for name in ("pixel_values", "image_position_ids"))
            return self.model.get_image_features(*inputs).pooler_output[0]

        block = MediaBlock(placeholder, int(patches["num_soft_tokens_per_image"][0]), encode)
        yield from (Control("<|image>"), block, Control("<image|>"))

    def _sound(self, file: MediaInput, settings: Json, placeholder: str) -> MediaBlock:
        extractor: Any = Gemma4AudioFeatureExtractor.from_dict(settings)
        samples = np.frombuffer(b"".join(samples_of(file.data, extractor.sampling_rate)), np.int16)
        spectrogram = extractor([samples.astype(np.float32) / 32768], return_tensors="pt")
        features, mask = spectrogram["input_features"], spectrogram["input_features_mask"]

        def encode() -> Any:
            output = self.model.model.get_audio_features(self.tensor(features), self.tensor(mask))
            return output.pooler_output[output.attention_mask]

        return MediaBlock(placeholder, int(mask[0, ::FRAMES_PER_TOKEN].sum()), encode)
