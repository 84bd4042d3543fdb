"""/mcp: add, start, stop and inspect MCP servers."""

import asyncio
import re
import shlex
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

import pyjson5

from glasshound.core.api_keys import keys_file, save_key
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import stray_escape
from glasshound.core.messages import Json
from glasshound.core.trust import SERVER_FILES
from glasshound.engine.session import Session
from glasshound.extensions.mcp import bindings, config
from glasshound.extensions.mcp.catalog import Template, templates
from glasshound.extensions.mcp.content import blocks_of, describe_prompt, describe_resource, observation_of
from glasshound.extensions.mcp.server import McpServer
from glasshound.extensions.mcp.sources import read_entries
from glasshound.extensions.mcp.variables import input_variable, open_inputs
from glasshound.ui.browser import open_browser
from glasshound.ui.commands.frontend import Choice, Frontend, split_words

LOG_LINES = 100
_WORD = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|(\S*))\s*(.*)""", re.DOTALL)


async def run_slash(frontend: Frontend, text: str) -> None:
    action, rest = _next_word(text)
    if not (known := _ACTIONS.get(action.lower() or "list")):
        raise GlasshoundError("commands.usage", usage=f"/mcp [{'|'.join(_ACTIONS)}]")
    handler, arguments = known
    name, rest = _next_word(rest)
    given, expected = bool(name) + bool(rest), arguments.split()
    if not sum(word.isalpha() for word in expected) <= given <= len(expected):
        raise GlasshoundError("commands.usage", usage=f"/mcp {action.lower()} {arguments}".strip())
    await handler(frontend, name, rest)


def complete(session: Session, before: list[str]) -> list[str]:
    match before:
        case []:
            return list(_ACTIONS)
        case ["add"]:
            return list(templates(session.extensions.hooks))
        case [action] if action in _ACTIONS and _ACTIONS[action][1]:
            return list(read_entries(session.folder, session.settings, lambda event: None))
        case ["bind" | "unbind", _]:
            return list(session.agents())
        case ["bind", _, _]:
            return ["manual"]
    return []


async def _list(frontend: Frontend, *_: str) -> None:
    session = frontend.session
    known, bound = _known(session), session.extensions.servers.bindings(session.folder)
    files = (".glasshound/mcp_servers.json", *SERVER_FILES)
    if waiting := [item for item in session.extensions.trust.pending() if item.endswith(files)]:
        frontend.show_message("mcp.untrusted", files=", ".join(waiting))
    elif not known:
        frontend.show_message("mcp.none")
    frontend.table([(name, _summary(frontend, server, bound.agents_of(name))) for name, server in known.items()])


async def _status(frontend: Frontend, name: str, _: str) -> None:
    if not name:
        return await _list(frontend)
    session, server = frontend.session, _server(frontend, name)
    entry, agents = server.entry, session.extensions.servers.bindings(session.folder).agents_of(name)
    place = shlex.join(map(str, (entry.command, *entry.args))) if entry.type == "stdio" else entry.url
    summary = _summary(frontend, server, agents)
    rows = [(name, summary), (entry.type, place), (frontend.translate("mcp.file"), entry.file)]
    if server.failure:
        rows.append((frontend.translate("mcp.last_failure"), server.failure.worded(session.settings.lang)))
    if server.state == "running":
        rows.append((frontend.translate("mcp.tools"), ", ".join(sorted(tool["name"] for tool in server.listing.tools))))
    return _show_masked(frontend, server, rows)


async def _start(frontend: Frontend, name: str, _: str) -> None:
    async def open_url(url: str) -> None:
        frontend.show_message("mcp.browser", name=name, url=url)
        open_browser(url)

    server = _server(frontend, name, must_be_enabled=True)
    await _ask_for_inputs(frontend, server)
    await server.start(open_url)
    frontend.show_message("mcp.started", name=name, count=len(server.listing.tools))
    _explain_no_tools(frontend, name)


async def _ask_for_inputs(frontend: Frontend, server: McpServer) -> None:
    """A password is saved like any key. Other answers last for the session."""
    for one in open_inputs(server.entry, server.answers) if server.state != "running" else ():
        default = "" if one.default is None else str(one.default)
        question = f"{server.entry.name}: {one.description or one.id}"
        question += f" [{default}]" if default and not one.password else ""
        if (answer := (await frontend.ask(question, secret=one.password)).strip()) and one.password:
            frontend.session.secrets.add([answer])
            place = await asyncio.to_thread(save_key, variable := input_variable(server.entry, one.id), answer)
            code = "commands.key_in_keyring" if place == "keyring" else "commands.key_in_file"
            frontend.show_message(code, name=variable, path=keys_file())
        else:
            server.answers[one.id] = answer or default


def _explain_no_tools(frontend: Frontend, name: str) -> None:
    session, agent = frontend.session, frontend.session.fitted_agent
    bound = session.extensions.servers.bindings(session.folder, agent)
    if name not in bound.servers_of(agent, [name]):
        owners = ", ".join(bound.agents_of(name))
        code = "mcp.bound_elsewhere" if owners else "mcp.needs_binding"
        frontend.show_message(code, name=name, agent=agent.name, agents=owners)
    elif agent.only_mcp_tools is not None:
        frontend.show_message("mcp.only_listed", agent=agent.name, tools=", ".join(agent.only_mcp_tools) or "-")


async def _stop(frontend: Frontend, name: str, _: str) -> None:
    await _server(frontend, name).stop()
    frontend.show_message("mcp.is_stopped", name=name)


async def _restart(frontend: Frontend, name: str, rest: str) -> None:
    await _server(frontend, name).stop()
    await _start(frontend, name, rest)


async def _logs(frontend: Frontend, name: str, _: str) -> None:
    server = _server(frontend, name)
    if lines := server.log.text.splitlines()[-LOG_LINES:]:
        _show_masked(frontend, server, [(line,) for line in lines])
    else:
        frontend.show_message("mcp.no_log", name=name)


async def _add(frontend: Frontend, name: str, text: str) -> None:
    if text:
        entry = _parse_entry(text)
    elif template := templates(frontend.session.extensions.hooks).get(name):
        entry = await _fill_template(frontend, template)
    else:
        raise GlasshoundError("mcp.no_template", name=name)
    config.add_entry(name, entry)
    frontend.show_message("mcp.added", name=name, path=config.servers_file())


async def _remove(frontend: Frontend, name: str, _: str) -> None:
    server = _known(frontend.session).get(name)
    if server and Path(server.entry.file) != config.servers_file():
        raise GlasshoundError("mcp.of_another_file", name=name, path=server.entry.file)
    config.remove_entry(name)
    if server:
        await server.stop()
    frontend.show_message("mcp.removed", name=name)


async def _bind(frontend: Frontend, name: str, text: str) -> None:
    if not name:
        return await _bind_from_menu(frontend)
    _server(frontend, name)
    typed = text.removesuffix("manual") if text.split()[-1:] == ["manual"] else text
    agent = frontend.session.extensions.agent(typed).name if typed else frontend.session.agent.name
    _save_binding(frontend, name, agent, auto_start=typed == text)
    return await _list(frontend)


async def _bind_from_menu(frontend: Frontend) -> None:
    session, translate = frontend.session, frontend.translate
    if not (known := _known(session)):
        return await _list(frontend)
    bound = session.extensions.servers.bindings(session.folder)
    servers = [Choice(name, name, _summary(frontend, one, bound.agents_of(name))) for name, one in known.items()]
    name = await frontend.choose(translate("mcp.which_server"), servers)
    owners = bound.agents_of(name)
    agents = [Choice(one, one, translate("mcp.is_bound") if one in owners else "") for one in session.agents()]
    title = translate("mcp.which_agent" if owners else "mcp.which_only_agent", name=name)
    agent = await frontend.choose(title, agents, session.agent.name)
    ways = ("auto", "manual", "unbind") if agent in owners else ("auto", "manual")
    way = await frontend.choose(f"{name} → {agent}", [Choice(one, translate(f"mcp.bind_{one}")) for one in ways])
    if way == "unbind":
        return await _unbind(frontend, name, agent)
    _save_binding(frontend, name, agent, auto_start=way == "auto")
    return await _list(frontend)


def _save_binding(frontend: Frontend, name: str, agent: str, auto_start: bool) -> None:
    """The first binding of a server takes it from every other agent."""
    before = _agents_with(frontend.session, name)
    bindings.bind(name, agent, auto_start)
    if lost := sorted(before - _agents_with(frontend.session, name)):
        frontend.show_message("mcp.taken_from", name=name, agent=agent, agents=", ".join(lost))


def _agents_with(session: Session, name: str) -> set[str]:
    bound = session.extensions.servers.bindings(session.folder)
    return {agent.name for agent in session.agents().values() if name in bound.servers_of(agent, [name])}


async def _unbind(frontend: Frontend, name: str, agent: str) -> None:
    bindings.unbind(name, agent.strip().lower() or frontend.session.agent.name)
    await _list(frontend)


async def _catalog(frontend: Frontend, *_: str) -> None:
    offered = templates(frontend.session.extensions.hooks)
    frontend.show_message("mcp.catalog" if offered else "mcp.no_catalog")
    frontend.table([(name, template.description) for name, template in offered.items()])


async def _resources(frontend: Frontend, name: str, uri: str) -> None:
    server = _server(frontend, name, must_be_enabled=True)
    if uri:
        result = await server.ask(lambda connection: connection.read_resource(uri.strip()))
        rows: list[tuple[str, ...]] = [(observation_of(frontend.session.tool_context, result).text,)]
    else:
        rows = list(map(describe_resource, await server.ask(lambda connection: connection.resources())))
    _show_masked(frontend, server, rows or [(frontend.translate("mcp.nothing_offered", name=name),)])


async def _prompts(frontend: Frontend, name: str, text: str) -> None:
    server = _server(frontend, name, must_be_enabled=True)
    if not text:
        rows: list[tuple[str, ...]] = list(map(describe_prompt, await server.ask(lambda c: c.prompts())))
        return _show_masked(frontend, server, rows or [(frontend.translate("mcp.nothing_offered", name=name),)])
    prompt, *pairs = split_words(text, "mcp.open_quote")
    if not all("=" in pair for pair in pairs):
        raise GlasshoundError("commands.usage", usage="/mcp prompts NAME PROMPT [KEY=VALUE ...]")
    arguments = dict(pair.split("=", 1) for pair in pairs)
    result = await server.ask(lambda connection: connection.get_prompt(prompt, arguments))
    if frontend.session.turn:
        raise GlasshoundError("commands.not_now", name="mcp prompts")
    if not blocks_of(result):
        raise GlasshoundError("mcp.nothing_offered", name=name)
    return frontend.send(observation_of(frontend.session.tool_context, result).text)


def _known(session: Session) -> dict[str, McpServer]:
    return session.extensions.servers.known(session.folder, session.settings)


def _server(frontend: Frontend, name: str, must_be_enabled: bool = False) -> McpServer:
    session = frontend.session
    if not (server := _known(session).get(name)):
        raise GlasshoundError("mcp.unknown", name=name)
    if must_be_enabled and session.settings.disable_mcp:
        raise GlasshoundError("mcp.disabled")
    return server


def _summary(frontend: Frontend, server: McpServer, agents: list[str]) -> str:
    off = server.state == "idle" and (frontend.session.settings.disable_mcp or not server.entry.enabled)
    state = frontend.translate("mcp.state_off" if off else f"mcp.state_{server.state}", count=len(server.listing.tools))
    return " · ".join((state, server.entry.type, ", ".join(agents) or frontend.translate("mcp.global")))


def _show_masked(frontend: Frontend, server: McpServer, rows: Sequence[Sequence[str]]) -> None:
    frontend.table([tuple(map(server.log.cleaned, row)) for row in rows])


async def _fill_template(frontend: Frontend, template: Template) -> Json:
    answers = {}
    for blank in template.placeholders:
        question = (blank.prompt or blank.name) + (f" [{blank.default}]" if blank.default != "" else "")
        answers[blank.name] = (await frontend.ask(question)).strip() or str(blank.default)
        if blank.required and not answers[blank.name]:
            raise GlasshoundError("mcp.blank", name=blank.name)
    return template.filled(answers)


def _parse_entry(text: str) -> Json:
    if text.startswith("{"):
        if stray := stray_escape(text):
            raise GlasshoundError("core.stray_escape", escape=stray[0])
        with suppress(pyjson5.Json5Exception):
            return dict(pyjson5.decode(text))
    else:
        match split_words(text.removeprefix("-- "), "mcp.open_quote"):
            case [url, *more] if re.match("https?://", url, re.IGNORECASE):
                if more in ([], ["oauth"]):
                    return {"url": url} | ({"auth": "oauth"} if more else {})
            case [command, *args]:
                return {"type": "stdio", "command": command, "args": args}
    raise GlasshoundError("commands.usage", usage="/mcp add NAME [COMMAND ARGS | URL [oauth] | {JSON}]")


def _next_word(text: str) -> tuple[str, str]:
    *spellings, rest = _WORD.findall(text)[0]
    return "".join(spellings), rest.strip()


_ACTIONS: dict[str, tuple[Callable[[Frontend, str, str], Awaitable[None]], str]] = {
    "list": (_list, ""),
    "status": (_status, "[NAME]"),
    "start": (_start, "NAME"),
    "stop": (_stop, "NAME"),
    "restart": (_restart, "NAME"),
    "logs": (_logs, "NAME"),
    "add": (_add, "NAME [COMMAND|URL|JSON]"),
    "remove": (_remove, "NAME"),
    "catalog": (_catalog, ""),
    "bind": (_bind, "[NAME] [AGENT] [manual]"),
    "unbind": (_unbind, "NAME [AGENT]"),
    "resources": (_resources, "NAME [URI]"),
    "prompts": (_prompts, "NAME [PROMPT] [KEY=VALUE]"),
}
