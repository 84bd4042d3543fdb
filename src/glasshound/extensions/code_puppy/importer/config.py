"""Import Code Puppy's configuration: keys, settings, models and MCP servers."""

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
from glasshound.extensions.code_puppy import names
from glasshound.extensions.code_puppy.importer.report import ImportReport
from glasshound.extensions.mcp.bindings import Bindings, bindings_file
from glasshound.extensions.mcp.config import parse_entry, servers_file
from glasshound.models.config import BUILT_IN, TYPES, read_entry, type_of
from glasshound.models.hosted.endpoint import secrets_in

_READ_BY_THE_SHIM = ("puppy_name", "owner_name")
_MODEL_KEYS = ("model", "summarization_model")


def read_config(file: Path) -> dict[str, str]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read_string("[puppy]\n" + read_config_text(file))
    except configparser.ParsingError as error:  # its message quotes the line, which may hold a key
        raise GlasshoundError("core.bad_ini", path=file, line=error.errors[0][0] - 1) from error
    return {key: " ".join(value.split("\n")).strip() for key, value in parser.items("puppy") if value.strip()}


def import_keys(report: ImportReport, config: dict[str, str]) -> dict[str, str]:
    """Return the settings that are not keys."""
    named: set[str] = set()
    stored: dict[str, str] = {}
    for file in (report.data / "extra_models.json", report.config / "mcp_servers.json"):
        if file.is_file():
            with report.catching(file):
                named |= {name.upper() for name in re.findall(r"\$\{?(\w+)", read_config_text(file))}
    with report.catching(file := report.config / "secrets.json"):
        stored = _stored_keys(report, file)
    in_config = {key: value for key, value in config.items() if names.is_credential(key) or key.upper() in named}
    report.keys += [*in_config.values(), *stored.values()]
    found = {key.upper(): (report.config / "puppy.cfg", value) for key, value in in_config.items()}
    for name, (source, value) in (found | {name: (file, value) for name, value in stored.items()}).items():
        with report.catching(item := f"{source}, {name}"):
            _import_key(report, item, name, value)
    return {key: value for key, value in config.items() if key not in in_config}


def _stored_keys(report: ImportReport, file: Path) -> dict[str, str]:
    everything = read_config_json(file)
    own = everything.get("code-puppy", everything)
    keys = {}
    for name, value in own.items() if isinstance(own, dict) else ():
        if isinstance(value, str) and (name.startswith("provider_") or name.upper().endswith("_API_KEY")):
            keys[name.removeprefix("provider_").upper()] = value
        else:
            report.skip(f"{file}, {name}", "code_puppy.sign_in")
    return keys


def _import_key(report: ImportReport, item: str, name: str, value: str) -> None:
    if name in read_config_json(keys_file()):
        report.add_existing(item, find_key(name) == value.strip())
        return
    if not report.dry_run:
        save_key(name, value)
    report.add("copied", item)


def import_settings(
    report: ImportReport, config: dict[str, str], models: Collection[str], agents: Collection[str]
) -> Settings:
    file, settings = report.config / "puppy.cfg", load_settings()[0]
    already_set = {normalize_key(re.split("[=:]", line)[0]) for line in read_config_text(settings_file()).split("\n")}
    for theirs, value in config.items():
        if (theirs, value) == ("message_limit", "1000"):  # their default, which would lift each agent's own limit
            continue
        with report.catching(item := f"{file}, {theirs}"):
            key, value = _our_key(report, theirs), names.our_agent(value) if theirs == "default_agent" else value
            if theirs == "yolo_mode" and names.is_true(value):
                report.skip(item, "code_puppy.yolo")
            elif key is None:
                report.skip(item, "code_puppy.no_counterpart")
            elif (key in _MODEL_KEYS or key.startswith(AGENT_MODEL_PREFIX)) and value not in models:
                report.skip(item, "code_puppy.no_model", name=value)
            elif key == "default_agent" and value.lower() not in agents:
                report.skip(item, "code_puppy.no_agent", name=value)
            elif normalize_key(key) in already_set:
                report.add_existing(item, settings.changed(key, value) == settings)
            else:
                settings = settings.changed(key, value)
                if not report.dry_run:
                    save_setting(key, value)
                report.add("copied", item)
    return settings


def _our_key(report: ImportReport, theirs: str) -> str | None:
    if agent := names.pinned_agent(theirs):
        return AGENT_MODEL_PREFIX + agent
    for_plugin = theirs != "yolo_mode" and (theirs in report.plugin_words or theirs in _READ_BY_THE_SHIM)
    return names.SETTINGS.get(theirs) or (PLUGIN_PREFIX + names.our_setting(theirs) if for_plugin else None)


def import_models(report: ImportReport) -> set[str]:
    """Return the model names that can be used afterwards."""
    file, target, usable = report.data / "extra_models.json", home() / "extra_models.json", set(BUILT_IN)
    with report.catching(file):
        existing = {name.strip(): raw for name, raw in read_config_json(target).items()}
        usable |= existing.keys()
        theirs = {name.strip(): raw for name, raw in read_config_json(file).items()}
        report.keys += secrets_in(theirs)
        new: Json = {}
        for name in sorted(theirs, key=lambda name: type_of(theirs[name]) == "round_robin"):
            item = f'{file}, "{name}"'
            with report.catching(item):
                if name in existing:
                    report.add_existing(item, existing[name] == theirs[name])
                elif _is_usable(report, item, name, theirs[name], usable | new.keys()):
                    new[name] = theirs[name]
        if new and not report.dry_run:
            edit_json(target, lambda config: config.update(new | config))
        for name in new:
            report.add("copied", item := f'{file}, "{name}"')
            endpoint = new[name].get("custom_endpoint")
            if isinstance(endpoint, dict) and endpoint.get("ca_certs_path") is False:
                report.add("note", item, "code_puppy.verified")
        usable |= new.keys()
    return usable


def _is_usable(report: ImportReport, item: str, name: str, raw: object, usable: set[str]) -> bool:
    kind = type_of(raw)
    if kind and kind not in TYPES:
        if kind not in report.plugin_words:
            report.skip(item, "code_puppy.no_type", type=kind)
        return kind in report.plugin_words
    if missing := [member for member in read_entry(raw, "", name).models if member not in usable]:
        report.skip(item, "code_puppy.no_model", name=missing[0])
    return not missing


def import_servers(report: ImportReport, agents: Iterable[Agent]) -> None:
    _import_servers(report, report.config / "mcp_servers.json", servers_file(), _bindings(report, agents), {})


def import_project_servers(report: ImportReport, file: Path, target: Path, agents: Iterable[Agent]) -> None:
    """Only the user's own bindings are saved in the home. The project's agents bind theirs once they are trusted."""
    named = {agent.name: list(agent.mcp_servers) for agent in agents}
    _import_servers(report, file, target, _bindings(report, ()), named)


def _import_servers(
    report: ImportReport, file: Path, target: Path, bindings: dict[str, Json], named: dict[str, list[str]]
) -> None:
    """An unbound server is off in Code Puppy but global here, so it is imported disabled."""

    def users_of(server: str) -> list[str]:
        return list(dict.fromkeys(agent for agent, bound in (*bindings.items(), *named.items()) if server in bound))

    if not (theirs := _object_at(file, _section_name(file))):
        return
    report.keys += secrets_in(theirs)
    existing, new = _object_at(target, _section_name(target)), {}
    for name, raw in theirs.items():
        with report.catching(item := f'{file}, "{name}"'):
            parse_entry(name, raw, file)
            server = raw if users_of(name) else raw | {"enabled": False}
            if name in existing:
                report.add_existing(item, existing[name] == server)
            else:
                new[name] = server
    # Only for new servers: binding an existing one would take it from the other agents.
    unseen = new.keys() - _object_at(servers_file(), _section_name(servers_file()))
    bindings = {agent: {name: bound[name] for name in bound if name in unseen} for agent, bound in bindings.items()}
    bindings = {agent: bound for agent, bound in bindings.items() if bound}
    for agent in bindings:
        _object_at(bindings_file(), "bindings", agent)  # raises if the file cannot take them
    if bindings and not report.dry_run:  # first, so that no server ever exists without its bindings
        edit_json(bindings_file(), lambda config: _add_missing(config, {"bindings": bindings}))
    if new and not report.dry_run:
        edit_json(target, lambda config: _add_missing(config, {_section_name(target): new}))
    for name in new:
        users = ", ".join(users_of(name))
        report.add("copied", f'{file}, "{name}"', "code_puppy.bound" if users else "code_puppy.unbound", agents=users)


def global_servers(theirs: Agent, ours: Iterable[Agent]) -> set[str]:
    """Return the servers that their agent names, which already exist here and are bound to none of our agents."""
    bindings, file = Bindings(ours, lambda _: None), servers_file()
    unbound = {name for name in theirs.mcp_servers if not bindings.agents_of(name)}
    return unbound and unbound & set(map(str.strip, _object_at(file, _section_name(file))))


def _object_at(file: Path, *path: str) -> Json:
    found = read_config_json(file)
    for key in path:
        if not isinstance(found := found.get(key, {}), dict):
            raise GlasshoundError("code_puppy.not_an_object", path=file, key=key)
    return found


def _add_missing(present: Json, new: Json) -> None:
    for key, value in new.items():
        if isinstance(there := present.setdefault(key, value), dict) and isinstance(value, dict):
            _add_missing(there, value)


def _section_name(file: Path) -> str:
    present = _object_at(file)
    return "mcpServers" if "mcpServers" in present and "mcp_servers" not in present else "mcp_servers"


def _bindings(report: ImportReport, agents: Iterable[Agent]) -> dict[str, Json]:
    file = report.config / "mcp_agent_bindings.json"
    found: dict[str, Json] = {
        agent.name: {name: {"auto_start": starts} for name, starts in agent.mcp_servers.items()} for agent in agents
    }
    for agent in _object_at(file, "bindings"):
        for name, binding in _object_at(file, "bindings", agent).items():
            starts = isinstance(binding, dict) and bool(binding.get("auto_start"))
            found.setdefault(names.our_agent(agent), {})[name] = {"auto_start": starts}
    return found
