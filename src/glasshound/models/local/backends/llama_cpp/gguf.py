"""Finds a GGUF file, locally or on the hub, and reads its family and vocabulary."""

import ctypes
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import llama_cpp as llama

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import CheckpointFile
from glasshound.core.files import expand_user
from glasshound.core.i18n import well_formed
from glasshound.core.settings import Settings
from glasshound.models.local.backends.llama_cpp.model import LlamaModel
from glasshound.models.local.checkpoint import unknown_family
from glasshound.models.local.families.base import Family
from glasshound.models.local.families.registry import FAMILIES
from glasshound.models.local.hub import Folder, ModelSource, locate
from glasshound.models.local.tokenizer import TAG, Vocabulary
from glasshound.models.local.worker import InferenceJob

CONTINUATION = bytes(range(0x80, 0xC0))  # the bytes that begin no character
PLAIN = b"</s>"  # llama.cpp takes it for a control token by its looks, but some vocabularies have it as text
ON_HUB = re.compile(r"(\w[\w.-]*/\w[\w.-]*)/((?:\w[\w.+-]*/)*\w[\w.+-]*)", re.ASCII)
PART = re.compile(r"(.+)-\d{5}-of-(\d{5})\.gguf")
UNKNOWN = re.compile(r"unknown model architecture: '(.*)'")
TEMPLATE = "tokenizer.chat_template"


@dataclass(frozen=True)
class Gguf:
    source: str
    path: Path
    files: tuple[CheckpointFile, ...]
    family: Family
    vocabulary: Vocabulary


def open_gguf(source: str, settings: Settings, job: InferenceJob) -> Gguf:
    """Identify the model, without loading its weights."""
    paths = fetch_gguf(source, settings, job)
    files = tuple(CheckpointFile(path.name, path.stat().st_size) for path in paths)
    try:
        header = LlamaModel(paths[0], lambda _: job.check(), vocab_only=True)
    except GlasshoundError as error:
        if unknown := UNKNOWN.search(error.data["cause"]):
            raise unknown_family(source, unknown[1], settings) from error
        raise
    architecture = header.metadata("general.architecture")
    for family in FAMILIES:
        if family.model_type.replace("_", "") == architecture:
            vocabulary = GgufVocabulary(header)
            if family.control_tokens <= vocabulary.controls.keys():
                template = header.metadata(TEMPLATE)
                if family.variant and not template:
                    raise GlasshoundError("gguf.no_template", source=source, key=TEMPLATE)
                variant = family.variant(family, template) if family.variant else family
                return Gguf(source, paths[0], files, variant, vocabulary)
    raise unknown_family(source, architecture, settings)


def fetch_gguf(name: str, settings: Settings, job: InferenceJob) -> list[Path]:
    """Return the file or, for a split model, all its parts."""
    path = expand_user(name)
    if path.suffix.lower() != ".gguf":
        raise GlasshoundError("gguf.not_gguf", source=name)
    source: ModelSource
    if os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        source, file = Folder(str(path.absolute().parent)), path.name
    elif on_hub := ON_HUB.fullmatch(name):
        source, file = locate(on_hub[1], settings, job), on_hub[2]
    else:
        raise GlasshoundError("gguf.no_file", source=name)
    if (part := PART.fullmatch(file)) and (count := int(part[2])):
        return [_fetch_part(source, f"{part[1]}-{number:05}-of-{count:05}.gguf") for number in range(1, count + 1)]
    return [_fetch_part(source, file)]


def _fetch_part(source: ModelSource, file: str) -> Path:
    try:
        if path := source.fetch(file):
            return path
    except GlasshoundError as error:
        if error.code != "local.not_on_hub":  # that message would blame the repository
            raise
    raise GlasshoundError("gguf.no_file", source=f"{source.name}/{file}")


class GgufVocabulary(Vocabulary):
    def __init__(self, header: LlamaModel) -> None:
        self._header = header  # it owns the handle
        self._handle = llama.llama_model_get_vocab(header.handle)
        assert self._handle
        self.size = llama.llama_vocab_n_tokens(self._handle)
        self._pieces = list(self._read_pieces())
        self.longest = max(map(len, self._pieces), default=0)
        self.controls, tags = {}, []
        for id, piece in enumerate(self._pieces):
            kind = llama.llama_vocab_get_attr(self._handle, id)
            if kind & (llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN) and piece != PLAIN:
                self.controls[piece.decode(errors="replace")] = id
            elif kind & llama.LLAMA_TOKEN_ATTR_USER_DEFINED and TAG.fullmatch(tag := piece.decode(errors="replace")):
                self.controls[tag] = id
                tags.append(re.escape(tag[1:]))
        self._control_ids = frozenset(self.controls.values())
        # llama.cpp finds these tags, such as <tool_call>, in any text, so the text is split after each one's "<".
        self._inside_tag = re.compile(f"(?<=<)(?={'|'.join(tags) or '(?!)'})")

    def encode(self, text: str) -> list[tuple[int, int]]:
        tokens, offset = [], 0
        for part in self._inside_tag.split(text := well_formed(text)):
            for id in self._plain_ids(part):
                piece = self._pieces[id]
                tokens.append((id, min(offset - (piece[:1] in CONTINUATION), len(text) - 1)))
                offset += len(piece.translate(None, CONTINUATION))
        return tokens

    def bytes_of(self, id: int) -> bytes:
        return self._pieces[id] if id < self.size else b""

    def _plain_ids(self, text: str) -> Iterator[int]:
        for id in self._ids(text):
            if id in self._control_ids:  # merges can also produce a control token
                yield from (part for letter in self.decode([id]) for part in self._ids(letter))
            else:
                yield id

    def _ids(self, text: str, room: int = 0) -> list[int]:
        data = text.encode()
        ids = (llama.llama_token * (room or len(data)))()
        count = llama.llama_tokenize(self._handle, data, len(data), ids, len(ids), False, False)
        return list(ids[:count]) if count >= 0 else self._ids(text, -count)

    def _read_pieces(self) -> Iterator[bytes]:
        buffer = ctypes.create_string_buffer(1)
        for id in range(self.size):
            while (size := llama.llama_token_to_piece(self._handle, id, buffer, len(buffer), 0, True)) < 0:
                buffer = ctypes.create_string_buffer(-size)
            yield buffer.raw[:size]
