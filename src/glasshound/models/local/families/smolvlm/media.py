"""SmolVLM's pictures, for transformers: square tiles, row by row, and then the whole picture in one more."""

import math
from collections.abc import Iterator
from typing import Any

from transformers import Idefics3ImageProcessorPil

from glasshound.core.messages import Json
from glasshound.models.local.families.processor import MediaBlock, MediaPart, Processor, picture_of
from glasshound.models.local.prompt import Control, MediaInput, Text
from glasshound.models.local.worker import InferenceJob

BOUND = Control("<fake_token_around_image>")


class SmolVlmProcessor(Processor):
    def parts(self, file: MediaInput, settings: Json, job: InferenceJob) -> Iterator[MediaPart]:
        tiler: Any = Idefics3ImageProcessorPil.from_dict(settings)
        picture, tile, longest = picture_of(file), tiler.max_image_size["longest_edge"], tiler.size["longest_edge"]
        if not settings["enlarge"]:
            longest = min(longest, tile * math.ceil(max(picture.size) / tile))
        tiled = tiler([[picture]], size={"longest_edge": longest}, return_row_col_info=True, return_tensors="pt")
        blocks = map(self._block, tiled["pixel_values"].split(1, dim=1))
        rows, columns = int(tiled["rows"][0][0]), int(tiled["cols"][0][0])
        for row in range(1, rows + 1):
            for column in range(1, columns + 1):
                yield from (BOUND, Control(f"<row_{row}_col_{column}>"), next(blocks))
            yield Text("\n\n" if row == rows else "\n")
        yield from (BOUND, Control("<global-img>"), next(blocks), BOUND)

    def _block(self, pixels: Any) -> MediaBlock:
        def encode() -> Any:
            return self.model.get_image_features(self.tensor(pixels)).pooler_output[0]

        return MediaBlock(self.modalities["image"].placeholder, self.model.model.image_seq_len, encode)
