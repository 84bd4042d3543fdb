"""Base class of the families' media processors, which turn a file into blocks of embeddings for transformers."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import av
import torch
from PIL import Image, ImageOps

from glasshound.core.media.audio_video import cause_of
from glasshound.core.messages import Json, MediaKind
from glasshound.models.base import BadRequestError
from glasshound.models.local.prompt import Control, MediaInput, Modalities, Text
from glasshound.models.local.tokenizer import Vocabulary, encode
from glasshound.models.local.worker import InferenceJob

TOKEN_TYPES = {"image": 1, "video": 2, "audio": 3}  # as transformers numbers them


@dataclass
class MediaBlock:
    """The tokens of one picture, tile, frame or sound. They may attend to each other, so one pass reads them all."""

    placeholder: str
    size: int
    source: Callable[[], torch.Tensor] | torch.Tensor
    grid: tuple[int, ...] = ()  # of patches, where positions depend on it

    def embeddings(self) -> torch.Tensor:
        if callable(self.source):
            self.source = self.source()  # this frees the pixels
        return self.source


MediaPart = Text | Control | MediaBlock


@dataclass(frozen=True)
class PlacedBlock:
    start: int
    block: MediaBlock
    kind: MediaKind
    digest: str

    @property
    def end(self) -> int:
        return self.start + self.block.size


@dataclass
class MediaLayout:
    """A prompt with its media expanded."""

    ids: list[int] = field(default_factory=list)
    blocks: list[PlacedBlock] = field(default_factory=list)

    def within(self, start: int, end: int) -> list[PlacedBlock]:
        return [placed for placed in self.blocks if start <= placed.start and placed.end <= end]

    def edge(self, index: int) -> int:
        """Return the nearest position up to this one that is not inside a block."""
        return next((placed.start for placed in self.blocks if placed.start < index < placed.end), index)

    def keys(self, ids: Sequence[int], start: int = 0) -> list[int]:
        """Return ids for the KV cache. All files share a placeholder, so a number from the digest replaces it."""
        keys = list(ids)
        for placed in self.within(start, start + len(ids)):
            keys[placed.start - start : placed.end - start] = [~int(placed.digest, 16)] * placed.block.size
        return keys

    def token_types(self, end: int) -> torch.Tensor:
        types = torch.zeros(1, end, dtype=torch.long)
        for placed in self.within(0, end):
            types[0, placed.start : placed.end] = TOKEN_TYPES[placed.kind]
        return types


class Processor(ABC):
    def __init__(self, model: Any, modalities: Modalities, vocabulary: Vocabulary) -> None:
        self.model, self.layout = model, MediaLayout()
        self.modalities, self._vocabulary = modalities, vocabulary
        self._cache: dict[str, list[MediaPart]] = {}  # the last prompt's files, by digest

    @abstractmethod
    def parts(self, file: MediaInput, settings: Json, job: InferenceJob) -> Iterator[MediaPart]:
        """Yield what replaces this file's placeholder. `settings` are those of its modality."""

    def prepare(self) -> None:  # noqa: B027 - optional
        """Called when `layout` has changed."""

    def extras(self, ids: torch.Tensor, start: int) -> Json:
        """Return any other model inputs for these ids, which begin at `start` in a prompt that has media."""
        return {}

    def expand(
        self, ids: list[int], media: Sequence[MediaInput], settings_for: Callable[[MediaKind], Json], job: InferenceJob
    ) -> MediaLayout:
        self._cache = {file.digest: self._cache[file.digest] for file in media if file.digest in self._cache}
        layout, done = MediaLayout(), 0
        for file in media:
            modality = self.modalities[file.kind]
            if file.digest not in self._cache:
                settings = modality.settings | settings_for(file.kind)
                try:
                    self._cache[file.digest] = list(self.parts(file, settings, job))
                except (av.FFmpegError, OSError, ValueError) as error:
                    raise BadRequestError("attach.unprocessed", cause=cause_of(error)) from error
            index = ids.index(self._vocabulary.controls[modality.placeholder], done)
            replaced = len(modality.bounds) // 2 if modality.repeats_bounds else 0
            layout.ids += ids[done : index - replaced]
            self._lay_out(layout, file)
            done = index + 1 + replaced
        layout.ids += ids[done:]
        self.layout = layout
        self.prepare()
        return layout

    def inputs(self, ids: torch.Tensor, start: int) -> Json:
        if not (blocks := self.layout.within(start, start + ids.shape[1])):
            return {"input_ids": ids} | self.extras(ids, start)
        embeddings = self.model.get_input_embeddings()(ids)
        for placed in blocks:
            embeddings[0, placed.start - start : placed.end - start] = placed.block.embeddings()
        return {"inputs_embeds": embeddings} | self.extras(ids, start)

    def tensor(self, values: Any) -> torch.Tensor:
        tensor = torch.as_tensor(values)
        return tensor.to(self.model.device, self.model.dtype if tensor.is_floating_point() else None)

    def _lay_out(self, layout: MediaLayout, file: MediaInput) -> None:
        for _, run in groupby(self._cache[file.digest], lambda part: isinstance(part, MediaBlock)):
            parts = list(run)
            layout.ids += encode([part for part in parts if not isinstance(part, MediaBlock)], self._vocabulary)[0]
            for block in (part for part in parts if isinstance(part, MediaBlock)):
                layout.blocks.append(PlacedBlock(len(layout.ids), block, file.kind, file.digest))
                layout.ids += [self._vocabulary.controls[block.placeholder]] * block.size


def picture_of(file: MediaInput) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file.data)))
