"""Media for transformers: a family's processor makes a file into blocks, whose embeddings an encoder computes."""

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
from glasshound.models.local.backends.base import GenerateRequest, MediaFile
from glasshound.models.local.families.base import Family
from glasshound.models.local.prompt import Control, Text
from glasshound.models.local.tokenizer import Vocabulary, encode
from glasshound.models.local.worker import InferenceJob

TOKEN_TYPES = {"image": 1, "video": 2, "audio": 3}  # as transformers numbers them


@dataclass
class Block:
    """The tokens of one picture, tile, frame or sound. They may attend to each other, so one pass reads them all."""

    placeholder: str
    size: int
    source: Callable[[], torch.Tensor] | torch.Tensor
    grid: tuple[int, ...] = ()  # of patches, where positions depend on it

    def embeddings(self) -> torch.Tensor:
        if callable(self.source):
            self.source = self.source()  # which lets go of the pixels
        return self.source


Piece = Text | Control | Block


@dataclass(frozen=True)
class Placed:
    start: int
    block: Block
    kind: MediaKind
    digest: str

    @property
    def end(self) -> int:
        return self.start + self.block.size


@dataclass
class Layout:
    """A prompt with its media expanded."""

    ids: list[int] = field(default_factory=list)
    blocks: list[Placed] = field(default_factory=list)

    def within(self, start: int, end: int) -> list[Placed]:
        return [placed for placed in self.blocks if start <= placed.start and placed.end <= end]

    def edge(self, place: int) -> int:
        """The nearest place up to this one that is not inside a block."""
        return next((placed.start for placed in self.blocks if placed.start < place < placed.end), place)

    def keys(self, ids: Sequence[int], start: int = 0) -> list[int]:
        """For the cache. All files have the same placeholder, so a number from the digest stands in its place."""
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
    def __init__(self, model: Any, family: Family, vocabulary: Vocabulary) -> None:
        self.model, self.layout = model, Layout()
        self._family, self._vocabulary = family, vocabulary
        self._known: dict[str, list[Piece]] = {}  # the files of the last prompt, by digest

    @abstractmethod
    def pieces(self, clip: MediaFile, settings: Json, job: InferenceJob) -> Iterator[Piece]:
        """What takes the place of this file's placeholder. `settings` are for its kind."""

    def extras(self, ids: torch.Tensor, start: int) -> Json:
        """What else the model needs to read these ids, at this place in a prompt with media or after it."""
        return {}

    def expand(self, ask: GenerateRequest, settings_for: Callable[[MediaKind], Json], job: InferenceJob) -> Layout:
        self._known = {clip.digest: self._known[clip.digest] for clip in ask.clips if clip.digest in self._known}
        layout, done, ids = Layout(), 0, list(ask.ids)
        for clip in ask.clips:
            if clip.digest not in self._known:
                self._known[clip.digest] = self._processed(clip, settings_for(clip.kind), job)
            sense = self._family.modalities[clip.kind]
            place = ids.index(self._vocabulary.controls[sense.placeholder], done)
            replaced = len(sense.bounds) // 2 if sense.repeats_bounds else 0
            layout.ids += ids[done : place - replaced]
            self._lay_out(layout, clip)
            done = place + 1 + replaced
        layout.ids += ids[done:]
        self.layout = layout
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

    def _processed(self, clip: MediaFile, settings: Json, job: InferenceJob) -> list[Piece]:
        try:
            return list(self.pieces(clip, self._family.modalities[clip.kind].settings | settings, job))
        except (av.FFmpegError, OSError, ValueError) as error:
            raise BadRequestError("attach.unprocessed", cause=cause_of(error)) from error

    def _lay_out(self, layout: Layout, clip: MediaFile) -> None:
        for _, run in groupby(self._known[clip.digest], lambda piece: isinstance(piece, Block)):
            pieces = list(run)
            layout.ids += encode([piece for piece in pieces if not isinstance(piece, Block)], self._vocabulary)[0]
            for block in (piece for piece in pieces if isinstance(piece, Block)):
                layout.blocks.append(Placed(len(layout.ids), block, clip.kind, clip.digest))
                layout.ids += [self._vocabulary.controls[block.placeholder]] * block.size


def picture_of(clip: MediaFile) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(io.BytesIO(clip.data)))
