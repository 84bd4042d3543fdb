"""Qwen3.5's pictures and video, for transformers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import mean
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import Qwen2VLImageProcessorPil
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

from glasshound.core.media.audio_video import frames_of, video_length
from glasshound.core.messages import Json, MediaKind
from glasshound.models.local.families.processor import MediaBlock, MediaPart, Processor, picture_of
from glasshound.models.local.prompt import Control, MediaInput, Text
from glasshound.models.local.worker import InferenceJob


class Qwen35Processor(Processor):
    def parts(self, file: MediaInput, settings: Json, job: InferenceJob) -> Iterator[MediaPart]:
        patcher: Any = Qwen2VLImageProcessorPil.from_dict(settings)
        if file.kind == "video":
            yield from self._video(file, patcher, settings, job)
        else:
            patches = patcher(picture_of(file))
            yield self._block("image", patches["image_grid_thw"][0].tolist(), lambda: patches["pixel_values"])

    def prepare(self) -> None:
        """A token's position is its time, row and column. Each block counts as a picture."""
        layout = self.layout
        if layout.blocks:
            ids, types = torch.tensor([layout.ids]), layout.token_types(len(layout.ids)).clamp(max=1)
            grids = torch.tensor([placed.block.grid for placed in layout.blocks])
            self._positions, self._shift = self.model.model.get_rope_index(ids, types, image_grid_thw=grids)

    def extras(self, ids: torch.Tensor, start: int) -> Json:
        end = start + ids.shape[1]
        in_prompt = self._positions[..., start:end]
        after = torch.arange(start + in_prompt.shape[-1], end) + self._shift
        return {"position_ids": self.tensor(torch.cat([in_prompt, after.expand(3, 1, -1)], dim=-1))}

    def _video(self, file: MediaInput, patcher: Any, settings: Json, job: InferenceJob) -> Iterator[MediaPart]:
        """transformers' video processor needs torchvision, so the frames go through the one for pictures."""
        total, seconds = video_length(file.data)
        count = min(max(int(seconds * settings["fps"]), settings["min_frames"]), settings["max_frames"], total)
        positions = set(np.linspace(0, total - 1, count).round().astype(int).tolist())
        frames: list[tuple[float, Image.Image]] = []
        for time, frame in frames_of(file.data, positions, job.check):
            size = frames[0][1].size if frames else _frame_size(frame, count, patcher, settings)
            frames.append((time, frame.resize(size, patcher.resample)))
        depth, bounds = patcher.temporal_patch_size, self.modalities["video"].bounds
        frames += frames[-1:] * (-len(frames) % depth)
        for first in range(0, len(frames), depth):
            times, pictures = zip(*frames[first : first + depth], strict=True)
            grid = [1, pictures[0].height // patcher.patch_size, pictures[0].width // patcher.patch_size]
            block = self._block("video", grid, partial(_stacked, patcher, pictures))
            yield from (Text(f"<{mean(times):.1f} seconds>"), Control(bounds[0]), block, Control(bounds[1]))

    def _block(self, kind: MediaKind, grid: Sequence[int], pixels: Callable[[], Any]) -> MediaBlock:
        def encode() -> Any:
            return self.model.get_image_features(self.tensor(pixels()), self.tensor([grid])).pooler_output[0]

        merged = self.model.config.vision_config.spatial_merge_size**2
        return MediaBlock(self.modalities[kind].placeholder, grid[1] * grid[2] // merged, encode, tuple(grid))


def _frame_size(frame: Image.Image, count: int, patcher: Any, settings: Json) -> tuple[int, int]:
    side, depth = patcher.patch_size * patcher.merge_size, patcher.temporal_patch_size
    least, most = patcher.size["shortest_edge"], patcher.size["longest_edge"]  # pixels, in all the frames together
    if settings["cap_pixels_per_frame"]:
        most = count * max(min(settings["max_video_tokens"] * side**2, most // count), int(least * 1.05))
    padded = count + -count % depth
    height, width = smart_resize(frame.height, frame.width, side, least // padded, most // padded)
    return width, height


def _stacked(patcher: Any, frames: Sequence[Image.Image]) -> Any:
    """A patch is several frames deep. The picture processor fills every layer, so take one from each frame."""
    layers = patcher(list(frames), do_resize=False)["pixel_values"]
    layers = layers.reshape(len(frames), -1, 3, len(frames), patcher.patch_size**2)[:, :, :, 0]
    return layers.transpose(1, 2, 0, 3).reshape(layers.shape[1], -1)
