"""Choosing a model, and the wizard that sets one up."""

import asyncio

from glasshound.core.api_keys import has_key
from glasshound.core.errors import GlasshoundError, needs_extra
from glasshound.core.settings import load_settings
from glasshound.models.catalog import Listing
from glasshound.models.entries import own_entries, provider_variable
from glasshound.models.local.menu import FALLBACK, MenuItem, menu_item, recommended
from glasshound.models.providers import PROVIDERS
from glasshound.ui.commands.frontend import Choice, Frontend
from glasshound.ui.commands.options import save_and_apply

ADD, EDIT = "+add", "+edit"


def model_choices(frontend: Frontend, *actions: Choice) -> list[Choice]:
    """Models that are ready come first, then the actions, and the long menu of local models comes last."""

    def rank(entry: Listing) -> tuple[bool, bool]:
        return entry.type == "local" and bool(menu_item(entry.name)), not entry.ready

    listing = sorted(frontend.session.models.catalog.listing(), key=rank)
    choices = [Choice(entry.name, entry.name, _state_of(frontend, entry)) for entry in listing]
    ready = sum(not any(rank(entry)) for entry in listing)
    return [*choices[:ready], *actions, *choices[ready:]]


def _state_of(frontend: Frontend, entry: Listing) -> str:
    if not entry.problem:
        return entry.description or entry.type
    if entry.problem.code == "models.missing_key":
        return frontend.translate("commands.needs_key", name=entry.key_name)
    return entry.problem.worded(frontend.session.settings.lang)


def edit_choice(frontend: Frontend) -> list[Choice]:
    """Offered only to a user who has entries."""
    return [Choice(EDIT, frontend.translate("setup.by_editing"), "extra_models.json")] if own_entries() else []


def select_model(frontend: Frontend, name: str) -> None:
    """Use the model in this session and save it as the default. Say so if the next start will use another."""
    session = frontend.session
    session.config.use_model(name)
    try:
        session.models.catalog.entry(name)
    except GlasshoundError:  # only this session's harness knows it, so the next start could not open it
        frontend.show_message("commands.model_now", name=name)
        return
    save_and_apply(session, "model", name)
    frontend.show_message("commands.model_saved", name=name)
    saved = load_settings(session.folder)[0]
    if (own := session.agent.own_model(saved)) and own != name:
        frontend.show_message("commands.model_pinned", agent=session.agent.name, name=own)
    elif not own and saved.model not in (None, name):
        frontend.show_message("commands.model_of_project", name=saved.model)


async def set_up_model(frontend: Frontend, way: str = ADD) -> None:
    """Go on until the session has a model. `way` may be EDIT, to begin with that."""
    from glasshound.ui.commands import entry_dialog  # it loads the HTTP client

    offered = await asyncio.to_thread(recommended)
    while True:
        if way == ADD:
            way = await frontend.choose(frontend.translate("setup.which_way"), _ways(frontend, offered))
        try:
            match way:
                case "+provider" | "+server":
                    name = await entry_dialog.add_entry(frontend, await _choose_provider(frontend, way == "+server"))
                    select_model(frontend, name)
                case "+url" | "+protocol":
                    kind = "custom_openai" if way == "+url" else await entry_dialog.choose_protocol(frontend)
                    select_model(frontend, await entry_dialog.add_entry(frontend, kind))
                case "+local":
                    await _download(frontend, offered)
                case "+edit":
                    await entry_dialog.edit_entry(frontend)
                case _:
                    select_model(frontend, way)
            if frontend.session.model_name:
                return
        except GlasshoundError as error:
            frontend.show_message(error.code, **error.data)
        way = ADD


def _ways(frontend: Frontend, offered: MenuItem) -> list[Choice]:
    translate = frontend.translate
    ready = [entry for entry in frontend.session.models.catalog.listing() if entry.ready and not menu_item(entry.name)]
    size = translate("setup.download_size", size=offered.size)
    return [
        *(Choice(entry.name, entry.name, translate("setup.is_ready")) for entry in ready),
        Choice("+provider", translate("setup.by_provider"), ", ".join(_providers(local=False))),
        Choice("+server", translate("setup.by_server"), ", ".join(_providers(local=True))),
        Choice("+url", translate("setup.by_url"), translate("setup.url_examples")),
        Choice("+protocol", translate("setup.by_protocol"), "Anthropic, Responses, Gemini"),
        Choice("+local", translate("setup.by_download", name=offered.name), size),
        *edit_choice(frontend),
    ]


def _providers(local: bool) -> list[str]:
    return [name for name, row in PROVIDERS.items() if row.local == local]


async def _choose_provider(frontend: Frontend, local: bool) -> str:
    def note(provider: str) -> str:
        variable = provider_variable(provider)
        return "" if local else variable + (" ✓" if variable and has_key(variable) else "")

    choices = [Choice(name, name, note(name)) for name in _providers(local)]
    return await frontend.choose(frontend.translate("setup.which_server" if local else "setup.which_provider"), choices)


async def _download(frontend: Frontend, offered: MenuItem) -> None:
    frontend.session.models.open(offered.name, frontend.session.settings)  # raises if an extra is missing
    with needs_extra("local"):
        from glasshound.models.local.downloads import is_downloadable
    if not await is_downloadable(offered.hub_id, frontend.session.settings):
        frontend.show_message("setup.offer_refused", refused=offered.hub_id, name=FALLBACK.hub_id)
        offered = FALLBACK
    select_model(frontend, offered.name)
    frontend.show_message("setup.will_download", size=offered.size)
