"""The format of an entry in `extra_models.json`, and the built-in entries."""

import difflib
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import normalize_keys
from glasshound.core.messages import MediaKind
from glasshound.core.settings import Count
from glasshound.models.local.backends.registry import BACKENDS
from glasshound.models.local.menu import MENU
from glasshound.models.providers import HOSTED, maker_of

Dollars = Annotated[float, Meta(ge=0, le=1e6)]
Timeout = Annotated[float, Meta(gt=0, le=1e6)]

TYPES = (*HOSTED, "round_robin", *BACKENDS)


class CustomEndpoint(Struct, frozen=True):
    url: str = ""
    api_key: str = ""
    headers: dict[str, str | int] = {}
    ca_certs_path: str = ""
    timeout: Timeout | None = None


class Price(Struct, frozen=True, forbid_unknown_fields=True):
    """Per million tokens. Cached tokens cost the same as other input unless they have their own price."""

    input: Dollars
    output: Dollars
    cache_read: Dollars | None = None
    cache_write: Dollars | None = None


class ModelConfig(Struct, frozen=True):
    type: str
    name: str = ""
    description: str = ""
    context_length: Count | None = None
    max_output_tokens: Count | None = None
    supported_settings: tuple[str, ...] | None = None
    vision: bool | None = None
    audio: bool | None = None
    video: bool | None = None
    price: Price | None = None
    local: bool | None = None
    timeout: Timeout = 600
    detect_truncation: bool = True
    api_key: str = ""
    custom_endpoint: CustomEndpoint = CustomEndpoint()
    azure_endpoint: str = ""
    api_version: str = ""
    models: tuple[str, ...] = ()
    rotate_every: Count = 1

    @property
    def usual_protocol(self) -> str:
        """Vertex serves Claude on Anthropic's protocol."""
        is_claude_on_vertex = self.type == "vertex" and maker_of(self.name) == "anthropic"
        return "anthropic" if is_claude_on_vertex else HOSTED[self.type].protocol

    def input_modalities(self, vision: bool | None) -> frozenset[MediaKind]:
        """All Gemini models take audio and video. Few others do, so their entries have to say so."""
        vision = vision is not False
        protocol = self.usual_protocol if self.type in HOSTED else None
        default, supported = protocol == "gemini" and vision, protocol not in ("anthropic", "responses", "bedrock")
        declared: dict[MediaKind, bool | None] = {"audio": self.audio, "video": self.video}
        kinds = {kind for kind, value in declared.items() if supported and (default if value is None else value)}
        return frozenset({*kinds, "image"} if vision else kinds)


_SHARED_FIELDS = (
    *("type", "description", "context_length", "max_output_tokens", "supported_settings", "price"),
    *("vision", "audio", "video"),
)

# Other programs' names for the URL. Ignoring them would send prompts to the type's default provider.
_URL_SYNONYMS = ("url", "base_url", "api_base")

# The hosted models that lists and pickers offer. Any other is reached by its name all the same.
_OFFERED = {
    "openai_responses": ("gpt-6.3-astra", "gpt-6.2-sol", "gpt-6-luna"),
    "anthropic": ("claude-opus-5-5", "claude-sonnet-5-5", "claude-haiku-5-5"),
    "gemini": ("gemini-4-argon", "gemini-3.8-flash"),
}
BUILT_IN: dict[str, dict[str, Any]] = {
    **{name: {"type": kind, "name": name} for kind, names in _OFFERED.items() for name in names},
    **{
        item.name: {"type": "local", "name": item.hub_id, "description": f"{item.hub_id}, {item.size}"} for item in MENU
    },
}


def read_entry(raw: object, where: str, alias: str) -> ModelConfig:
    """`where` names the file and the entry, for error messages."""
    entry = _convert(_normalized(raw, where), where)
    if entry.type == "ollama":
        entry = replace(entry, name=entry.name or alias)
    if entry.type not in TYPES:
        choices = ", ".join(difflib.get_close_matches(entry.type, TYPES, cutoff=0.8) or TYPES)
        raise GlasshoundError("core.bad_choice", where=where, key="type", value=entry.type, choices=choices)
    if field := _missing_field(entry):
        raise GlasshoundError("models.missing_field", where=where, field=field, type=entry.type)
    return entry


def read_plugin_entry(raw: dict[str, Any], where: str) -> ModelConfig:
    """Read only the shared fields. The plugin that defines the entry's type reads the rest."""
    return _convert(shared_fields(raw), where)


def shared_fields(raw: dict[str, Any]) -> dict[str, Any]:
    return {key.strip(): value for key, value in raw.items() if key.strip() in _SHARED_FIELDS}


def type_of(raw: object) -> str:
    entry = _tidy(raw)
    fields = entry.items() if isinstance(entry, dict) else ()
    return next((normalize_type(str(value)) for key, value in fields if key.lower() == "type"), "")


def _normalized(raw: object, where: str) -> object:
    if not isinstance(raw, dict):
        return raw
    # "model" is listed so that it is not taken for a misspelling of "models".
    fields = normalize_keys(raw, (*ModelConfig.__struct_fields__, *_URL_SYNONYMS, "model"), where)
    if isinstance(endpoint := fields.get("custom_endpoint"), dict):
        known = (*CustomEndpoint.__struct_fields__, *_URL_SYNONYMS)
        endpoint = fields["custom_endpoint"] = normalize_keys(endpoint, known, where)
    inner = endpoint if isinstance(endpoint, dict) else {}
    if not inner.get("url") and (keys := [key for key in _URL_SYNONYMS if fields.get(key) or inner.get(key)]):
        raise GlasshoundError("models.misplaced_url", where=where, key=keys[0])
    return fields


def _convert(raw: object, where: str) -> ModelConfig:
    try:
        entry = msgspec.convert(_tidy(raw), ModelConfig, strict=False)
    except msgspec.ValidationError as error:
        raise GlasshoundError("models.bad_entry", where=where, cause=str(error).replace("`$.", "`")) from error
    return replace(entry, type=normalize_type(entry.type))


def normalize_type(raw: str) -> str:
    return raw.strip().lower().replace("-", "_")


def _tidy(value: object) -> object:
    """Strip stray spaces, and drop the values that stand for a default."""
    if isinstance(value, dict):
        return {key.strip(): _tidy(item) for key, item in value.items() if not _is_default(key.strip(), item)}
    if isinstance(value, list):
        return [_tidy(item) for item in value]
    return value.strip() if isinstance(value, str) else value


def _is_default(key: str, value: object) -> bool:
    """In Code Puppy, `ca_certs_path` can also switch verification on or off. Here it is always on."""
    return value is None or (key == "ca_certs_path" and isinstance(value, bool))


def _missing_field(entry: ModelConfig) -> str | None:
    if entry.type == "round_robin":
        return None if entry.models else "models"
    if entry.type.startswith("custom_") and not entry.custom_endpoint.url:
        return "custom_endpoint.url"
    return None if entry.name else "name"
