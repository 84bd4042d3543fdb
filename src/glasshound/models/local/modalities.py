"""What a checkpoint can read, and how its processor is set. It all comes from small files, and no weights."""

import json
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json, MediaKind
from glasshound.models.local.families.base import Family, Modality
from glasshound.models.local.families.registry import FAMILIES
from glasshound.models.local.hub import ModelSource, require_file

# Newer checkpoints keep each kind's settings in a section of one file, and older ones in a file of their own.
SHARED = "processor_config.json"
PLACES = {
    "image": ("image_processor", "preprocessor_config.json"),
    "audio": ("feature_extractor", "preprocessor_config.json"),
    "video": ("video_processor", "video_preprocessor_config.json"),
}


def profile_of(source: ModelSource) -> tuple[Family | None, dict[MediaKind, Modality]]:
    """The family that its config names, and those of the family's senses for which it has an encoder."""
    config = _read(require_file(source, "config.json"))
    family = next((family for family in FAMILIES if family.model_type == config.get("model_type")), None)
    senses = family.modalities if family else {}
    return family, {kind: sense for kind, sense in senses.items() if config.get(sense.encoder)}


def senses_of(source: ModelSource) -> dict[MediaKind, Modality]:
    return profile_of(source)[1]


def processor_settings(source: ModelSource, kind: MediaKind) -> Json:
    section, own = PLACES[kind]
    source.fetch("config.json")  # which settles the revision
    if settings := _read(source.fetch(SHARED)).get(section) or _read(source.fetch(own)):
        return {name: value for name, value in settings.items() if value is not None}
    raise GlasshoundError("local.missing_file", source=source.name, file=own)


def _read(path: Path | None) -> Json:
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (OSError, ValueError, TypeError) as error:
        raise GlasshoundError("local.damaged", path=path, cause=error) from error
