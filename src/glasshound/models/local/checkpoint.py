"""Identifies a checkpoint and fetches its files: small ones first, so an unknown family costs no long download."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec import Meta, Struct

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import CheckpointFile
from glasshound.core.files import expand_user
from glasshound.core.messages import Json, MediaKind
from glasshound.core.settings import Settings
from glasshound.models.local.families.base import Family
from glasshound.models.local.families.registry import FAMILIES
from glasshound.models.local.hub import ModelSource, require_file
from glasshound.models.local.menu import HUB_ID
from glasshound.models.local.prompt import Modalities
from glasshound.models.local.tokenizer import JsonVocabulary, Vocabulary

TEMPLATE = "chat_template.jinja"
WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
MAX_FILES = 200
# Newer checkpoints have each modality's settings in a section of one file, and older ones in a file of their own.
PROCESSOR_CONFIG = "processor_config.json"
SECTION_AND_FILE = {
    "image": ("image_processor", "preprocessor_config.json"),
    "audio": ("feature_extractor", "preprocessor_config.json"),
    "video": ("video_processor", "video_preprocessor_config.json"),
}
T = TypeVar("T")


class _Config(Struct):
    model_type: str = "?"


class _Index(Struct):
    weight_map: Annotated[dict[str, Annotated[str, Meta(pattern=r"^[\w.-]+\.safetensors$")]], Meta(min_length=1)]


@dataclass(frozen=True)
class Checkpoint:
    source: str
    folder: Path
    weight_bytes: int
    family: Family
    vocabulary: Vocabulary


def open_checkpoint(source: ModelSource) -> Checkpoint:
    family, vocabulary = recognise(source)
    weights = fetch_weights(source)
    return Checkpoint(source.name, weights[0].parent, sum(file.stat().st_size for file in weights), family, vocabulary)


def files_in(folder: Path) -> tuple[CheckpointFile, ...]:
    files = sorted(file for file in folder.iterdir() if file.is_file() and not file.name.startswith("."))
    return tuple(CheckpointFile(file.name, file.stat().st_size) for file in files[:MAX_FILES])


def model_type_of(source: ModelSource) -> str:
    return _read(require_file(source, "config.json"), msgspec.json.Decoder(_Config).decode).model_type


def recognise(source: ModelSource) -> tuple[Family, Vocabulary]:
    """Find the checkpoint's family and vocabulary, without fetching its weights."""
    model_type = model_type_of(source)
    for family in FAMILIES:
        if family.model_type == model_type:
            vocabulary = _read(require_file(source, "tokenizer.json"), JsonVocabulary)
            if family.control_tokens <= vocabulary.controls.keys():
                if family.variant:
                    return family.variant(family, _read(require_file(source, TEMPLATE), bytes.decode)), vocabulary
                return family, vocabulary
    raise unknown_family(source.name, model_type, source.settings)


def unknown_family(source: str, model_type: str, settings: Settings) -> GlasshoundError:
    """The link to file an issue holds only the model_type and a hub id: no path, and no password."""
    model_type = model_type if re.fullmatch(r"[\w.+ -]{1,64}", model_type) else "?"
    known = ", ".join(dict.fromkeys(family.name for family in FAMILIES))
    if not settings.issue_tracker:
        return GlasshoundError("local.unknown_family", source=source, model_type=model_type, known=known)
    on_hub = None if os.path.lexists(expand_user(source)) else HUB_ID.match(source)
    body = f"model_type: {model_type}\nCheckpoint: {on_hub[0] if on_hub else '(where can it be downloaded?)'}\n"
    tracker = re.sub(r"(?<=//)[^/]*@|[?#].*", "", settings.issue_tracker).rstrip("/").removesuffix("/new")
    link = f"{tracker}/new?{urlencode({'title': f'Add the model family {model_type}', 'body': body})}"
    return GlasshoundError("local.ask_for_family", source=source, model_type=model_type, known=known, link=link)


def profile_of(source: ModelSource) -> tuple[Family | None, Modalities]:
    """From config.json alone: the family, and those of its modalities for which the checkpoint has an encoder."""
    config = _read_json(require_file(source, "config.json"))
    family = next((family for family in FAMILIES if family.model_type == config.get("model_type")), None)
    modalities = family.modalities if family else {}
    return family, {kind: modality for kind, modality in modalities.items() if config.get(modality.encoder)}


def processor_settings(source: ModelSource, kind: MediaKind) -> Json:
    section, file = SECTION_AND_FILE[kind]
    source.fetch("config.json")  # this pins the revision
    if settings := _read_json(source.fetch(PROCESSOR_CONFIG)).get(section) or _read_json(source.fetch(file)):
        return {name: value for name, value in settings.items() if value is not None}
    raise GlasshoundError("local.missing_file", source=source.name, file=file)


def fetch_weights(source: ModelSource) -> list[Path]:
    # If the index is cached, there is no need to ask the hub for a single file.
    if single := source.cached(WEIGHTS) or (not source.cached(INDEX) and source.fetch(WEIGHTS)):
        return [single]
    if index := source.fetch(INDEX):
        shards = set(_read(index, msgspec.json.Decoder(_Index).decode).weight_map.values())
        return [require_file(source, shard) for shard in sorted(shards)]
    raise GlasshoundError("local.no_weights", source=source.name)


def _read_json(path: Path | None) -> Json:
    return _read(path, lambda data: dict(json.loads(data))) if path else {}


def _read(path: Path, decode: Callable[[bytes], T]) -> T:
    try:
        return decode(path.read_bytes())
    except (OSError, ValueError, TypeError, msgspec.DecodeError) as error:
        raise GlasshoundError("local.damaged", path=path, cause=error) from error
