"""Their `puppy.cfg`, and the keys in it and in `secrets.json`."""

import configparser
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from glasshound.core.api_keys import find_key, keys_file, save_key
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home, read_config_json, read_config_text
from glasshound.core.jsonc import edit_json
from glasshound.core.messages import Json
from glasshound.core.settings import (
    AGENT_MODEL_PREFIX,
    PLUGIN_PREFIX,
    Settings,
    load_settings,
    normalize_key,
    save_setting,
    settings_file,
)
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.code_puppy.importer.report import ImportReport
from glasshound.extensions.code_puppy.names import (
    SETTINGS,
    is_credential,
    is_true,
    our_agent,
    our_setting,
    pinned_agent,
)
from glasshound.extensions.mcp.bindings import Bindings, bindings_file
from glasshound.extensions.mcp.config import parse_entry, servers_file
from glasshound.models.config import BUILT_IN, TYPES, read_entry, type_of
from glasshound.models.hosted.endpoint import secrets_in

_READ_BY_THE_SHIM = ("puppy_name", "owner_name")


def read_config(file: Path) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string("[puppy]\n" + read_config_text(file))
    except configparser.ParsingError as error:  # its own text quotes the line, which may hold a key
        raise GlasshoundError("core.bad_ini", path=file, line=error.errors[0][0] - 1) from error
    return {key: " ".join(value.split("\n")).strip() for key, value in parser.items("puppy") if value.strip()}


def import_keys(move: ImportReport, config: dict[str, str]) -> dict[str, str]:
    """Returns the settings that are not keys."""
    named: set[str] = set()
    stored: dict[str, str] = {}
    for file in (move.data / "extra_models.json", move.config / "mcp_servers.json"):
        if file.is_file():
            with move.trying(file):
                named |= {name.upper() for name in re.findall(r"\$\{?(\w+)", read_config_text(file))}
    with move.trying(file := move.config / "secrets.json"):
        stored = _stored_keys(move, file)
    spelt = {key: value for key, value in config.items() if is_credential(key) or key.upper() in named}
    move.keys += [*spelt.values(), *stored.values()]
    found = {key.upper(): (move.config / "puppy.cfg", value) for key, value in spelt.items()}
    for name, (source, value) in (found | {name: (file, value) for name, value in stored.items()}).items():
        with move.trying(item := f"{source}, {name}"):
            _keep_key(move, item, name, value)
    return {key: value for key, value in config.items() if key not in spelt}


def _stored_keys(move: ImportReport, file: Path) -> dict[str, str]:
    everything = read_config_json(file)
    own = everything.get("code-puppy", everything)
    keys = {}
    for name, value in own.items() if isinstance(own, dict) else ():
        if isinstance(value, str) and (name.startswith("provider_") or name.upper().endswith("_API_KEY")):
            keys[name.removeprefix("provider_").upper()] = value
        else:
            move.say("left_out", f"{file}, {name}", "code_puppy.sign_in")
    return keys


def _keep_key(move: ImportReport, item: str, name: str, value: str) -> None:
    if name in read_config_json(keys_file()):
        move.found_here(item, find_key(name) == value.strip())
        return
    if not move.dry_run:
        save_key(name, value)
    move.say("copied", item)


def import_settings(
    move: ImportReport, config: dict[str, str], models: Collection[str], agents: Collection[str]
) -> Settings:
    """Returns the settings as they are afterwards."""
    file, settings = move.config / "puppy.cfg", load_settings()[0]
    chosen = {normalize_key(re.split("[=:]", line)[0]) for line in read_config_text(settings_file()).split("\n")}
    for theirs, value in config.items():
        if (theirs, value) == ("message_limit", "1000"):  # their default, which would lift each agent's own limit
            continue
        with move.trying(item := f"{file}, {theirs}"):
            key, value = _our_key(move, theirs), our_agent(value) if theirs == "default_agent" else value
            if theirs == "yolo_mode" and is_true(value):
                move.say("left_out", item, "code_puppy.yolo")
            elif key is None:
                move.say("left_out", item, "code_puppy.no_counterpart")
            elif (
                key in ("model", "summarization_model") or key.startswith(AGENT_MODEL_PREFIX)
            ) and value not in models:
                move.say("left_out", item, "code_puppy.no_model", name=value)
            elif key == "default_agent" and value.lower() not in agents:
                move.say("left_out", item, "code_puppy.no_agent", name=value)
            elif normalize_key(key) in chosen:
                move.found_here(item, settings.changed(key, value) == settings)
            else:
                settings = settings.changed(key, value)
                if not move.dry_run:
                    save_setting(key, value)
                move.say("copied", item)
    return settings


def _our_key(move: ImportReport, theirs: str) -> str | None:
    if agent := pinned_agent(theirs):
        return AGENT_MODEL_PREFIX + agent
    is_a_plugins = theirs != "yolo_mode" and (theirs in move.plugin_words or theirs in _READ_BY_THE_SHIM)
    return SETTINGS.get(theirs) or (PLUGIN_PREFIX + our_setting(theirs) if is_a_plugins else None)


# MERGED: Their `extra_models.json`.


def import_models(move: ImportReport) -> set[str]:
    """Returns the names that can be used here afterwards."""
    file, target, usable = move.data / "extra_models.json", home() / "extra_models.json", set(BUILT_IN)
    with move.trying(file):
        here = {name.strip(): typed for name, typed in read_config_json(target).items()}
        usable |= here.keys()
        theirs = {name.strip(): typed for name, typed in read_config_json(file).items()}
        move.keys += secrets_in(theirs)
        new: Json = {}
        for name in sorted(theirs, key=lambda name: type_of(theirs[name]) == "round_robin"):
            item = f'{file}, "{name}"'
            with move.trying(item):
                if name in here:
                    move.found_here(item, here[name] == theirs[name])
                elif _fits(move, item, name, theirs[name], usable | new.keys()):
                    new[name] = theirs[name]
        if new and not move.dry_run:
            edit_json(target, lambda whole: whole.update(new | whole))
        for name in new:
            move.say("copied", item := f'{file}, "{name}"')
            if _skips_verification(new[name]):
                move.say("note", item, "code_puppy.verified")
        usable |= new.keys()
    return usable


def _skips_verification(typed: Json) -> bool:
    return isinstance(endpoint := typed.get("custom_endpoint"), dict) and endpoint.get("ca_certs_path") is False


def _fits(move: ImportReport, item: str, name: str, typed: object, usable: set[str]) -> bool:
    kind = type_of(typed)
    if kind and kind not in TYPES:
        if kind not in move.plugin_words:
            move.say("left_out", item, "code_puppy.no_type", type=kind)
        return kind in move.plugin_words
    if lacking := [member for member in read_entry(typed, "", name).models if member not in usable]:
        move.say("left_out", item, "code_puppy.no_model", name=lacking[0])
    return not lacking


# MERGED: Their MCP servers. One that is bound to no agent is off there, and here it would serve every agent.


_SERVERS, _BINDINGS = "mcp_servers.json", "mcp_agent_bindings.json"


def import_servers(move: ImportReport, agents: Iterable[Agent]) -> None:
    file, target = move.config / _SERVERS, servers_file()
    if not (theirs := _object_at(file, _heading(file))):
        return
    move.keys += secrets_in(theirs)
    here, bindings, new = _object_at(target, _heading(target)), _bindings(move, agents), {}
    for name, typed in theirs.items():
        with move.trying(item := f'{file}, "{name}"'):
            parse_entry(name, typed, file)
            server = typed if any(name in bound for bound in bindings.values()) else typed | {"enabled": False}
            if name in here:
                move.found_here(item, here[name] == server)
            else:
                new[name] = server
    # Only for new servers: a binding would take one that is here already away from the other agents.
    bindings = {agent: {name: how for name, how in bound.items() if name in new} for agent, bound in bindings.items()}
    bindings = {agent: bound for agent, bound in bindings.items() if bound}
    for agent in bindings:
        _object_at(bindings_file(), "bindings", agent)
    if bindings and not move.dry_run:  # first, so that no server is ever here without them
        edit_json(bindings_file(), lambda whole: _add(whole, {"bindings": bindings}))
    if new and not move.dry_run:
        edit_json(target, lambda whole: _add(whole, {_heading(target): new}))
    for name in new:
        users = ", ".join(agent for agent, bound in bindings.items() if name in bound)
        move.say("copied", f'{file}, "{name}"', "code_puppy.bound" if users else "code_puppy.unbound", agents=users)


def global_servers(theirs: Agent, ours: Iterable[Agent]) -> set[str]:
    """Of the servers that their agent names, those that are here already and bound to none of ours."""
    bindings, file = Bindings(ours, lambda _: None), servers_file()
    unbound = {name for name in theirs.mcp_servers if not bindings.agents_of(name)}
    return unbound and unbound & set(map(str.strip, _object_at(file, _heading(file))))


def _object_at(file: Path, *path: str) -> Json:
    found = read_config_json(file)
    for key in path:
        if not isinstance(found := found.get(key, {}), dict):
            raise GlasshoundError("code_puppy.not_an_object", path=file, key=key)
    return found


def _add(present: Json, new: Json) -> None:
    """Objects are merged, and a value that is there already stays."""
    for key, value in new.items():
        if isinstance(there := present.setdefault(key, value), dict) and isinstance(value, dict):
            _add(there, value)


def _heading(file: Path) -> str:
    present = _object_at(file)
    return "mcpServers" if "mcpServers" in present and "mcp_servers" not in present else "mcp_servers"


def _bindings(move: ImportReport, agents: Iterable[Agent]) -> dict[str, Json]:
    """From their agents' own files, and then from the file of bindings."""
    file = move.config / _BINDINGS
    found: dict[str, Json] = {
        agent.name: {name: {"auto_start": starts} for name, starts in agent.mcp_servers.items()} for agent in agents
    }
    for agent in _object_at(file, "bindings"):
        for name, how in _object_at(file, "bindings", agent).items():
            starts = isinstance(how, dict) and bool(how.get("auto_start"))
            found.setdefault(our_agent(agent), {})[name] = {"auto_start": starts}
    return found
