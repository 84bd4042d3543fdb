"""Changing the entries in the user's `extra_models.json`, and finding where an entry takes its key from."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from glasshound.core.api_keys import has_key
from glasshound.core.files import back_up, home, read_config_json, read_config_text, spelling_in
from glasshound.core.jsonc import edit_json
from glasshound.core.messages import Json
from glasshound.core.secrets import is_secret_name
from glasshound.models.config import ModelConfig, read_entry, type_of
from glasshound.models.hosted.endpoint import Endpoint, endpoint_of, key_variables, variables_in
from glasshound.models.providers import HOSTED

FieldPath = tuple[str, ...]
TYPE, MODEL, URL = ("type",), ("name",), ("custom_endpoint", "url")
_AZURE_URL, _HEADERS = ("azure_endpoint",), ("custom_endpoint", "headers")


@dataclass(frozen=True)
class KeyField:
    """A place where an entry has a key, or could have one."""

    path: FieldPath
    text: str = field(default="", repr=False)  # what is written there
    variable: str = ""  # the one that the key is read from, if any

    def holding(self, key: str) -> str:
        """Return the text with another key, after the scheme that a header may have."""
        if reference := re.search(rf"\$\{{?{self.variable}\b\}}?", self.text) if self.variable else None:
            return self.text[: reference.start()] + key + self.text[reference.end() :]
        scheme = re.match(r"[A-Za-z-]+ ", self.text) if self.path[:2] == _HEADERS else None
        return (scheme[0] if scheme else "") + key


def key_fields(entry: ModelConfig) -> list[KeyField]:
    """Return at least one place, for any hosted entry."""
    endpoint = entry.custom_endpoint
    own: FieldPath = ("custom_endpoint", "api_key") if endpoint.api_key else ("api_key",)
    texts = {own: endpoint.api_key or entry.api_key}
    texts |= {(*_HEADERS, name): str(text) for name, text in endpoint.headers.items()}
    fields = [
        KeyField(path, text, next(iter(variables_in(text)), ""))
        for path, text in texts.items()
        if variables_in(text) or (text and (is_secret_name(path[-1]) or path[-1].lower().endswith("authorization")))
    ]
    if texts[own]:
        return fields
    # With a URL of its own, it gets a key of its own, so that the provider's is not overwritten.
    if not (endpoint.url or entry.azure_endpoint) and (variable := provider_variable(entry.type)):
        return [KeyField(own, variable=variable), *fields]
    return fields if any(one.path[-1].lower() == "authorization" for one in fields) else [*fields, KeyField(own)]


def provider_variable(provider: str) -> str:
    """Return the variable that this provider's key is read from now, or would be."""
    return next(iter(key_variables(ModelConfig(provider)) or HOSTED[provider].key_names), "")


def unused_variable(name: str) -> str:
    """Return a variable for this entry's key. Another entry with a similar name must keep its own."""
    stem, written = "_".join(["CUSTOM", *re.findall("[A-Z0-9]+", name.upper())]), read_config_text(entries_file())
    variables = (f"{stem}_API_KEY" if number == 1 else f"{stem}_{number}_API_KEY" for number in count(1))
    return next(variable for variable in variables if not has_key(variable) and variable not in written)


@dataclass
class EntryDraft:
    """An entry with changes that can be tried before they are saved."""

    name: str = ""  # empty for a new entry
    stored: Json = field(default_factory=dict, repr=False)
    changes: dict[FieldPath, str] = field(default_factory=dict)
    key: tuple[KeyField, str] | None = field(default=None, repr=False)  # one that was typed, and where it goes

    @property
    def type(self) -> str:
        return self.changes.get(TYPE) or type_of(self.stored)

    @property
    def model(self) -> str:
        return self._text_at(MODEL) or (self.name if self.type == "ollama" else "")

    @property
    def url_path(self) -> FieldPath:
        return _AZURE_URL if self._text_at(_AZURE_URL) else URL

    @property
    def url(self) -> str:
        return self._text_at(self.url_path)

    def config(self) -> ModelConfig:
        return self._config_with({})

    def endpoint(self) -> Endpoint:
        typed = {self.key[0].path: self.key[0].holding(self.key[1])} if self.key else {}
        return endpoint_of(self._config_with(typed), self._where)

    @property
    def _where(self) -> str:
        return f'{entries_file()}, "{self.name}"' if self.name else ""

    def _config_with(self, more: Mapping[FieldPath, str]) -> ModelConfig:
        # A server is asked for its models before one is chosen.
        _apply(raw := copy.deepcopy(self.stored), {**self.changes, MODEL: self.model or "-", **more})
        return read_entry(raw, self._where, self.name)

    def _text_at(self, path: FieldPath) -> str:
        value: object = self.stored
        for name in path:
            value = value.get(spelling_in(value, name)) if isinstance(value, dict) else None
        return self.changes.get(path) or (value.strip() if isinstance(value, str) else "")


def entries_file() -> Path:
    return home() / "extra_models.json"


def own_entries() -> Json:
    return {name.strip(): raw for name, raw in read_config_json(entries_file()).items()}


def save_entry(name: str, changes: Mapping[FieldPath, str]) -> Path | None:
    """Set these fields, and leave the rest of the file as it was typed. Return the backup, if the entry existed."""

    def change(entries: Json) -> None:
        _apply(entries.setdefault(next(reversed(_keys_of(entries, name)), name), {}), changes)

    backup = back_up(entries_file()) if name in own_entries() else None
    edit_json(entries_file(), change)
    return backup


def remove_entry(name: str) -> Path:
    """Return the backup, since the entry may hold the only copy of a key."""

    def change(entries: Json) -> None:
        for key in _keys_of(entries, name):
            del entries[key]

    backup = back_up(entries_file())
    edit_json(entries_file(), change)
    return backup


def _keys_of(entries: Json, name: str) -> list[str]:
    return [key for key in entries if key.strip() == name]


def _apply(entry: Json, changes: Mapping[FieldPath, str]) -> None:
    for (*parents, last), text in changes.items():
        fields = entry
        for name in parents:
            if not isinstance(fields.get(name := spelling_in(fields, name)), dict):
                fields[name] = {}
            fields = fields[name]
        fields[spelling_in(fields, last)] = text
