"""/login: save a key for a provider, or for any hosted model."""

import asyncio
import os
import re
from contextlib import suppress

from glasshound.core.api_keys import command_for, has_key, keys_file, save_key
from glasshound.core.errors import GlasshoundError
from glasshound.engine.session import Session
from glasshound.models.config import BUILT_IN, ModelConfig
from glasshound.models.entries import KeyField, key_fields, own_entries, provider_variable, save_entry, unused_variable
from glasshound.models.providers import HOSTED, PROVIDERS
from glasshound.ui.commands.frontend import Choice, Frontend, confirm


def key_names(session: Session) -> dict[str, str]:
    """Map what /login takes to its key's variable, which is empty if it has none yet. Models in use come first."""
    listing = session.models.catalog.listing()
    names = [*_members(session, session.model_name or ""), *(one.name for one in listing if one.name not in BUILT_IN)]
    models = {name: key_fields(entry)[0].variable for name in names if (entry := _hosted_entry(session, name))}
    providers = {name: variable for name in PROVIDERS if (variable := provider_variable(name))}
    return models | {name: variable for name, variable in providers.items() if name not in models}


async def login(frontend: Frontend, owner: str) -> None:
    owners = key_names(frontend.session)
    choices = [Choice(name, name, key + (" ✓" if key and has_key(key) else "")) for name, key in owners.items()]
    owner = owner or await frontend.choose(frontend.translate("commands.which_key"), choices, choices[0].value)
    if entry := _hosted_entry(frontend.session, owner):
        await _login_to_model(frontend, owner, entry)
        return
    variable = owners.get(owner.lower()) or owner
    if variable not in owners.values() and not re.fullmatch(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+", variable):
        raise GlasshoundError("commands.no_provider", known=", ".join(owners))  # omits what was typed: maybe a key
    await store_key(frontend, variable, await _ask_key(frontend, variable))


async def choose_key_field(frontend: Frontend, entry: ModelConfig) -> KeyField:
    """Ask only if the entry has several. One whose variable is not set comes first."""
    fields = sorted(key_fields(entry), key=lambda one: not one.variable or has_key(one.variable))
    choices = [Choice(str(index), one.path[-1], one.variable) for index, one in enumerate(fields)]
    return fields[int(await frontend.choose(frontend.translate("commands.which_field"), choices)) if fields[1:] else 0]


async def store_key(frontend: Frontend, variable: str, key: str) -> None:
    frontend.session.secrets.add([key := key.strip()])
    question, keep, replace = "commands.key_has_command", "commands.keep_command", "commands.replace_command"
    if command_for(variable) and not await confirm(frontend, question, no=keep, yes=replace, name=variable):
        return
    place = await asyncio.to_thread(save_key, variable, key)
    code = "commands.key_in_keyring" if place == "keyring" else "commands.key_in_file"
    frontend.show_message(code, name=variable, path=keys_file())
    if os.environ.get(variable, "").strip() not in ("", key):
        os.environ[variable] = key  # or the key that was just refused would be sent again
        frontend.show_message("commands.key_outranked", name=variable)
    frontend.session.models.reload()


async def _login_to_model(frontend: Frontend, name: str, entry: ModelConfig) -> None:
    field = await choose_key_field(frontend, entry)
    if HOSTED[entry.type].cloud and not (field.text or field.variable):
        raise GlasshoundError("commands.cloud_account", name=name)
    if field.text and not field.variable and name not in own_entries():
        raise GlasshoundError("commands.key_from_plugin", name=name)
    variable = field.variable or unused_variable(name)
    await store_key(frontend, variable, await _ask_key(frontend, field.variable or name))
    if not field.variable:
        backup = save_entry(name, {field.path: field.holding(f"${variable}")})
        frontend.session.models.reload()
        frontend.show_message("commands.key_linked", name=name, variable=variable)
        if backup:
            frontend.show_message("setup.backup", path=backup)


async def _ask_key(frontend: Frontend, owner: str) -> str:
    return await frontend.ask(frontend.translate("commands.key_for", name=owner), secret=True)


def _hosted_entry(session: Session, name: str) -> ModelConfig | None:
    with suppress(GlasshoundError):  # /model shows what is wrong with it
        if (entry := session.models.catalog.entry(name)).type in HOSTED:
            return entry
    return None


def _members(session: Session, name: str, parents: tuple[str, ...] = ()) -> list[str]:
    """Return the models of a round robin, or else the model itself."""
    with suppress(GlasshoundError):
        if members := session.models.catalog.entry(name, parents).models:
            return [one for member in members for one in _members(session, member, (*parents, name))]
    return [name]
