"""Gemma 4's pictures, sound and video, for transformers."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from transformers import Gemma4AudioFeatureExtractor, Gemma4ImageProcessorPil

from glasshound.core.media.audio_video import frames_of, samples_of, video_length
from glasshound.core.messages import Json
from glasshound.models.local.backends.base import MediaFile
from glasshound.models.local.backends.transformers.media import Block, Piece, Processor, picture_of
from glasshound.models.local.families.gemma4.format import SENSES
from glasshound.models.local.prompt import Control, Text
from glasshound.models.local.worker import InferenceJob

FRAMES_A_TOKEN = 4  # of the spectrogram, which the encoder halves twice


class Gemma4Processor(Processor):
    def pieces(self, clip: MediaFile, settings: Json, job: InferenceJob) -> Iterator[Piece]:
        placeholder = SENSES[clip.kind].placeholder
        if clip.kind == "audio":
            yield from (Control("<|audio>"), self._sound(clip, settings, placeholder), Control("<audio|>"))
            return
        # transformers' video processor needs torchvision, and does to each frame what this one does to a picture.
        patcher = Gemma4ImageProcessorPil.from_dict(settings)
        if clip.kind == "image":
            yield from self._picture(patcher(picture_of(clip)), placeholder)
            return
        total = video_length(clip.data).frames
        places = {number * total // settings["num_frames"] for number in range(settings["num_frames"])}
        for number, (time, frame) in enumerate(frames_of(clip.data, places, job.check)):
            yield Text(f"{' ' if number else ''}{int(time // 60):02}:{int(time % 60):02} ")
            yield from self._picture(patcher(frame), placeholder)

    def extras(self, ids: torch.Tensor, start: int) -> Json:
        end, text = start + ids.shape[1], self.model.config.text_config
        if not self.layout.within(start, end):
            return {}
        # From the start of the prompt, as the mask that lets a picture's tokens see each other counts from there.
        extras = {"mm_token_type_ids": (types := self.tensor(self.layout.token_types(end)))}
        if text.hidden_size_per_layer_input:
            padded = ids.masked_fill(types[:, start:] > 0, text.pad_token_id)
            extras["per_layer_inputs"] = self.model.model.language_model.get_per_layer_inputs(padded)
        return extras

    def _picture(self, patches: Any, placeholder: str) -> Iterator[Piece]:
        def encode() -> Any:
            pixels, places = (self.tensor(np.asarray(patches[name])) for name in ("pixel_values", "image_position_ids"))
            return self.model.get_image_features(pixels, places).pooler_output[0]

        block = Block(placeholder, int(patches["num_soft_tokens_per_image"][0]), encode)
        yield from (Control("<|image>"), block, Control("<image|>"))

    def _sound(self, clip: MediaFile, settings: Json, placeholder: str) -> Block:
        extractor: Any = Gemma4AudioFeatureExtractor.from_dict(settings)
        samples = np.frombuffer(b"".join(samples_of(clip.data, extractor.sampling_rate)), np.int16)
        spectrogram = extractor([samples.astype(np.float32) / 32768], return_tensors="pt")
        features, heard = spectrogram["input_features"], spectrogram["input_features_mask"]

        def encode() -> Any:
            output = self.model.model.get_audio_features(self.tensor(features), self.tensor(heard))
            return output.pooler_output[output.attention_mask]

        return Block(placeholder, int(heard[0, ::FRAMES_A_TOKEN].sum()), encode)
