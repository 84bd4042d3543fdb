"""Resolves a catalog entry to its server's URL and credentials."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain
from urllib.parse import SplitResult, parse_qsl, quote, urlencode

from glasshound.core.api_keys import commands_in_use, find_key, fits_a_header, has_key, key_without_keyring
from glasshound.core.errors import GlasshoundError
from glasshound.core.key_commands import KeyCommand
from glasshound.core.secrets import is_secret_name, secrets_of, secrets_within
from glasshound.models.base import checked_url
from glasshound.models.config import ModelConfig
from glasshound.models.providers import HOSTED, PROVIDERS

_VARIABLE = re.compile(r"(?<!\S)\$([A-Za-z_]\w*)(?!\S)|\$\{([A-Za-z_]\w*)\}", re.ASCII)
_VERSION = re.compile(r"/v\d[^/]*(/|$)")
_LOOPBACK = re.compile(r"(.+\.)?localhost|127(\.\d+){3}|::1|0\.0\.0\.0")
# What each protocol appends to the base URL. People often paste it as part of the base.
_ROUTE_SUFFIXES = {
    "chat": r"/chat/completions$",
    "responses": r"/responses$",
    "anthropic": r"/v1(/messages)?$",
    "gemini": r"/models$",
    "bedrock": r"/model/.*",
}
# These refuse tools on Chat Completions while they reason, or are not served there at all.
_RESPONSES_ONLY = re.compile(r"^gpt-(5\.([6-9]|\d\d)|[6-9])|codex", re.IGNORECASE)


@dataclass(frozen=True)
class Endpoint:
    entry: ModelConfig
    url: SplitResult = field(repr=False)
    key: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    is_locked: bool = False  # whether its credentials lack a key whose command has yet to run

    @property
    def protocol(self) -> str:
        return protocol_of(self.entry)

    @property
    def host(self) -> str:
        return self.url.netloc.rpartition("@")[2]

    @property
    def is_local(self) -> bool:
        """Whether the user runs this server. A named provider on a loopback address is a gateway to a remote one."""
        if self.entry.local is not None:
            return self.entry.local
        on_this_machine = self.entry.type.startswith("custom_") and _LOOPBACK.fullmatch(self.url.hostname or "")
        return HOSTED[self.entry.type].local or bool(on_this_machine)

    @property
    def display_url(self) -> str:
        """The URL, without the parts that may hold credentials."""
        return f"{self.url.scheme}://{self.host}{self.url.path}"

    @property
    def credentials(self) -> dict[str, str]:
        bearer = {"Authorization": f"Bearer {self.key}"}
        if not self.key:
            return {}
        if is_azure(self.entry):
            return {"api-key": self.key}
        if HOSTED[self.entry.type].cloud:
            return bearer
        if self.protocol == "gemini":
            return {"x-goog-api-key": self.key}
        # Anthropic's SDK sends a bearer token, but many compatible servers read only the older header.
        return bearer | {"x-api-key": self.key} if self.imitates_anthropic else bearer

    @property
    def secrets(self) -> list[str]:
        return [self.key, *secrets_in({"url": self.url.geturl(), **self.headers})]

    @property
    def imitates_anthropic(self) -> bool:
        return self.protocol == "anthropic" and self.url.hostname != "api.anthropic.com"

    @property
    def author(self) -> str:
        return f"{self.protocol}:{self.entry.name}@{self.host}"


def endpoint_of(entry: ModelConfig, where: str) -> Endpoint:
    """It runs no command for a key. `unlocked_endpoint` does."""
    awaited = {command.name for command in key_commands(entry) if not command.key}
    key = _expand(_raw_key(entry), awaited)
    headers = {name: _expand(str(value), awaited) for name, value in entry.custom_endpoint.headers.items()}
    for name, value in {"api_key": key, **headers}.items():
        if not fits_a_header(name + value):
            raise GlasshoundError("models.bad_key", where=where, name=name)
    return Endpoint(entry, address_of(entry, where), key, headers, bool(awaited))


async def unlocked_endpoint(entry: ModelConfig, where: str) -> Endpoint:
    for command in key_commands(entry):
        await command.fetch()
    return endpoint_of(entry, where)


def key_commands(entry: ModelConfig) -> list[KeyCommand]:
    return commands_in_use(key_variables(entry))


def address_of(entry: ModelConfig, where: str) -> SplitResult:
    url = checked_url(_expand(_azure_endpoint(entry)) if is_azure(entry) else _raw_url(entry), where)
    url = url._replace(path=re.sub(_ROUTE_SUFFIXES[protocol_of(entry)], "", url.path.rstrip("/")), fragment="")
    if is_azure(entry):
        url = _azure_address(url, entry)
    elif entry.type == "vertex":
        project, publisher = _expand("$GOOGLE_CLOUD_PROJECT"), protocol_of(entry).replace("gemini", "google")
        route = f"v1/projects/{quote(project, safe=':')}/locations/{vertex_location()}/publishers/{publisher}"
        url = url._replace(path=f"{url.path.removesuffix('/v1')}/{route}")
    elif HOSTED[entry.type].local and not url.path:
        url = url._replace(path="/v1")
    # Google's tools take a URL without the version. A `custom_gemini` path is used as it is, as in Code Puppy.
    elif (entry.type == "gemini" and not _VERSION.search(url.path)) or (entry.type == "custom_gemini" and not url.path):
        url = url._replace(path=f"{url.path}/v1beta")
    return url


def variables_of(entry: ModelConfig) -> list[str]:
    """Return the variables that this entry needs, starting with the API key's."""
    azure = [_azure_endpoint(entry), entry.api_version] if is_azure(entry) else []
    return [*key_variables(entry), *(name for text in azure for name in variables_in(text))]


def key_variables(entry: ModelConfig) -> list[str]:
    """Return the variables that this entry's credentials may come from."""
    texts = [_raw_key(entry), *map(str, entry.custom_endpoint.headers.values())]
    return [name for text in texts for name in variables_in(text)]


def secrets_in(raw: object, name: str = "") -> Iterator[str]:
    """Yield the credentials in any part of an entry, even a malformed one, without opening the keyring."""
    if isinstance(raw, dict):
        for key, value in raw.items():
            yield from secrets_in(value, key)
    elif isinstance(raw, list):
        for item in raw:
            yield from secrets_in(item, name)
    elif isinstance(raw, str):
        secret = is_secret_name(name)
        yield from (key_without_keyring(v) or "" for v in variables_in(raw) if secret or is_secret_name(v))
        yield from secrets_within(raw) if variables_in(raw) else secrets_of(name, raw)


def protocol_of(entry: ModelConfig) -> str:
    needs_responses = responses_type(entry) and _RESPONSES_ONLY.search(entry.name)
    return "responses" if needs_responses else entry.usual_protocol


def responses_type(entry: ModelConfig) -> str | None:
    """Return the type that reaches the same provider on the Responses API, if it is known to have one."""
    return kind if (kind := f"{entry.type}_responses") in PROVIDERS else None


def is_azure(entry: ModelConfig) -> bool:
    return HOSTED[entry.type].listed_as == "azure"


def variables_in(text: str) -> list[str]:
    return [bare or braced for bare, braced in _VARIABLE.findall(text)]


def _expand(text: str, left_out: Collection[str] = ()) -> str:
    def value(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if name in left_out:
            return ""
        if key := find_key(name):
            return key
        raise GlasshoundError("models.missing_key", name=name)

    return _VARIABLE.sub(value, text)


def _raw_key(entry: ModelConfig) -> str:
    if own := entry.custom_endpoint.api_key or entry.api_key:
        return own
    provider = HOSTED[entry.type]
    names = provider.key_names
    in_environment = (name for name in names if os.environ.get(name, "").strip())
    variable = next(chain(in_environment, filter(has_key, names)), provider.key_name)
    return f"${variable}" if variable else ""


def _raw_url(entry: ModelConfig) -> str:
    provider = HOSTED[entry.type]
    url = entry.custom_endpoint.url or os.environ.get(provider.url_name, "").strip() or provider.url
    if provider.cloud and not url:
        return _vertex_url() if entry.type == "vertex" else f"https://bedrock-runtime.{aws_region()}.amazonaws.com"
    if provider.local and "://" not in url:  # a host, with or without a port
        host, slash, path = url.partition("/")
        name, port = host.rsplit(":", 1) if re.search(r":\d+$", host) else (host, provider.url.rpartition(":")[2])
        return f"http://{name or 'localhost'}:{port}{slash}{path}"
    return url


def aws_region() -> str:
    return _region("AWS_REGION") or _region("AWS_DEFAULT_REGION") or _region("AWS_REGION", required=True)


def vertex_location() -> str:
    return _region("GOOGLE_CLOUD_LOCATION") or "global"


def _region(variable: str, required: bool = False) -> str:
    """It becomes part of the name of a host that is sent credentials."""
    name = (key_without_keyring(variable) or "").lower()
    if (name or required) and not re.fullmatch(r"[a-z\d-]+", name):
        raise GlasshoundError("models.bad_region", name=variable)
    return name


def _vertex_url() -> str:
    location = vertex_location()
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{'' if location == 'global' else f'{location}-'}aiplatform.googleapis.com"


def _azure_endpoint(entry: ModelConfig) -> str:
    return entry.azure_endpoint or entry.custom_endpoint.url or f"${HOSTED[entry.type].url_name}"


def _azure_address(url: SplitResult, entry: ModelConfig) -> SplitResult:
    root = re.sub(r"/openai(/v1|/deployments/[^/]+)?(/chat/completions|/responses)?$", "", url.path)
    query = dict(parse_qsl(url.query)) | ({"api-version": _expand(entry.api_version)} if entry.api_version else {})
    if protocol_of(entry) == "responses":  # it has no route under a deployment, and the v1 API takes no dated version
        query.pop("api-version", None)
    route = f"deployments/{quote(entry.name, safe='')}" if "api-version" in query else "v1"
    return url._replace(path=f"{root}/openai/{route}", query=urlencode(query))
