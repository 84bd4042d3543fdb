"""/login, and the wizard that sets up a first model."""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count

from glasshound.core.api_keys import has_key, keys_file, save_key
from glasshound.core.errors import GlasshoundError, needs_extra
from glasshound.core.files import home
from glasshound.core.jsonc import edit_json
from glasshound.core.settings import load_settings
from glasshound.engine.session import Session
from glasshound.models.base import checked_url
from glasshound.models.catalog import Listing
from glasshound.models.local.menu import FALLBACK, MenuItem, menu_item, recommended
from glasshound.models.providers import PROVIDERS
from glasshound.ui.commands.frontend import Choice, Frontend
from glasshound.ui.commands.options import save_and_apply

_KEY_ONLY_PROVIDERS = ("anthropic", "openai", "gemini", "openrouter", "cerebras")


def model_choices(frontend: Frontend) -> list[Choice]:
    """Models that are ready come first, and the long menu of local models comes last."""
    listing = frontend.session.models.catalog.listing()
    listing.sort(key=lambda entry: (entry.type == "local" and bool(menu_item(entry.name)), not entry.ready))
    return [Choice(entry.name, entry.name, _state_of(frontend, entry)) for entry in listing]


def _state_of(frontend: Frontend, entry: Listing) -> str:
    if not entry.problem:
        return entry.description or entry.type
    if entry.problem.code == "models.missing_key":
        return frontend.translate("commands.needs_key", name=entry.key_name)
    return entry.problem.worded(frontend.session.settings.lang)


def select_model(frontend: Frontend, name: str) -> bool:
    """Use the model in this session. If there is no default model, make it the default and return True."""
    frontend.session.config.use_model(name)
    if first := not load_settings()[0].model:
        save_and_apply(frontend.session, "model", name)
    frontend.show_message("commands.model_saved" if first else "commands.model_now", name=name)
    return first


async def set_up_model(frontend: Frontend) -> None:
    offered = await asyncio.to_thread(recommended)
    methods: dict[str, Callable[[Frontend], Awaitable[None]]]
    methods = {"+provider": _by_provider, "+url": _by_url, "+local": partial(_by_download, offered=offered)}
    ready = [entry for entry in frontend.session.models.catalog.listing() if entry.ready and not menu_item(entry.name)]
    size = frontend.translate("commands.download_size", size=offered.size)
    choices = [
        *(Choice(entry.name, entry.name, frontend.translate("commands.is_ready")) for entry in ready),
        Choice("+provider", frontend.translate("commands.by_provider"), ", ".join(_KEY_ONLY_PROVIDERS)),
        Choice("+url", frontend.translate("commands.by_url"), "Ollama, llama.cpp, vLLM, LM Studio"),
        Choice("+local", frontend.translate("commands.by_download", name=offered.name), size),
    ]
    while True:
        chosen = await frontend.choose(frontend.translate("commands.which_way"), choices)
        try:
            await methods[chosen](frontend) if chosen in methods else select_model(frontend, chosen)
        except GlasshoundError as error:
            frontend.show_message(error.code, **error.data)
        else:
            return


def key_names(session: Session) -> dict[str, str]:
    """Map each provider, and each of the user's own models, to the name of its API key."""
    providers = {name: provider.key_name for name, provider in PROVIDERS.items() if provider.key_name}
    own = {entry.name: entry.key_name for entry in session.models.catalog.listing() if entry.key_name}
    return providers | {name: key for name, key in own.items() if key not in providers.values()}


async def login(frontend: Frontend, owner: str) -> None:
    owners = key_names(frontend.session)
    choices = [Choice(name, name, key + (" ✓" if has_key(key) else "")) for name, key in owners.items()]
    owner = owner or await frontend.choose(frontend.translate("commands.which_provider"), choices)
    name = owners.get(owner) or owners.get(owner.lower()) or owner
    if name not in owners.values() and not re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+", name):
        raise GlasshoundError("commands.no_provider", known=", ".join(owners))  # omits what was typed: maybe a key
    await _store_key(frontend, name, await frontend.ask(frontend.translate("commands.key_for", name=name), secret=True))


async def _store_key(frontend: Frontend, name: str, key: str) -> None:
    frontend.session.secrets.add([key])
    place = await asyncio.to_thread(save_key, name, key)
    frontend.session.models.reload()
    code = "commands.key_in_keyring" if place == "keyring" else "commands.key_in_file"
    frontend.show_message(code, name=name, path=keys_file())
    if os.environ.get(name, "").strip() not in ("", key.strip()):
        frontend.show_message("commands.key_outranked", name=name)


async def _by_provider(frontend: Frontend) -> None:
    choices = [Choice(name, name) for name in _KEY_ONLY_PROVIDERS]
    provider = await frontend.choose(frontend.translate("commands.which_provider"), choices)
    if not has_key(key := key_names(frontend.session)[provider]):
        await login(frontend, provider)
    listing = frontend.session.models.catalog.listing()
    known = [Choice(entry.name, entry.name) for entry in listing if entry.key_name == key]
    another = Choice("", frontend.translate("commands.another_model"))
    name = await frontend.choose(frontend.translate("commands.which_model"), [*known, another]) if known else ""
    select_model(frontend, name or f"{provider}:{await _ask_model_name(frontend)}")


async def _by_url(frontend: Frontend) -> None:
    endpoint = {"url": (await frontend.ask(frontend.translate("commands.which_url"))).strip()}
    checked_url(endpoint["url"], "")
    model = await _ask_model_name(frontend)
    taken = {entry.name for entry in frontend.session.models.catalog.listing()}
    name = next(name for n in count(1) if (name := model if n == 1 else f"{model}-{n}") not in taken)
    if key := (await frontend.ask(frontend.translate("commands.key_if_any"), secret=True)).strip():
        variable = f"CUSTOM_{re.sub('[^A-Z0-9]', '_', name.upper())}_API_KEY"
        await _store_key(frontend, variable, key)
        endpoint["api_key"] = f"${variable}"
    entry = {"type": "custom_openai", "name": model, "custom_endpoint": endpoint}
    edit_json(home() / "extra_models.json", lambda entries: entries.update({name: entry}))
    frontend.session.models.reload()
    select_model(frontend, name)


async def _by_download(frontend: Frontend, offered: MenuItem) -> None:
    frontend.session.models.open(offered.name, frontend.session.settings)  # raises if an extra is missing
    with needs_extra("local"):
        from glasshound.models.local.downloads import is_downloadable
    if not await is_downloadable(offered.hub_id, frontend.session.settings):
        frontend.show_message("commands.offer_refused", refused=offered.hub_id, name=FALLBACK.hub_id)
        offered = FALLBACK
    select_model(frontend, offered.name)
    frontend.show_message("commands.will_download", size=offered.size)


async def _ask_model_name(frontend: Frontend) -> str:
    while not (name := (await frontend.ask(frontend.translate("commands.which_name"))).strip()):
        pass
    return name
