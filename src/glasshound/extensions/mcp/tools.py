"""Expose a running server's tools, resources and prompts as tools."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from glasshound.core.messages import Json, ToolSpec
from glasshound.extensions.mcp.connection import Connection
from glasshound.extensions.mcp.content import describe_prompt, describe_resource, observation_of
from glasshound.extensions.mcp.elicitation import elicit
from glasshound.extensions.mcp.schemas import for_providers, validate_arguments
from glasshound.extensions.mcp.server import McpServer
from glasshound.tools.base import Observation, Tool
from glasshound.tools.context import ToolContext
from glasshound.tools.dialects.claude_code import mcp_name

MAX_DESCRIPTION = 4000
_TEXT = {"type": "string"}
_READ_RESOURCE = {
    "name": "read_resource",
    "description": "Read one of this server's resources. Leave out uri to list them.",
    "inputSchema": {"properties": {"uri": _TEXT}},
}
_GET_PROMPT = {
    "name": "get_prompt",
    "description": "Get one of this server's prompts. Leave out name to list them.",
    "inputSchema": {"properties": {"name": _TEXT, "arguments": {"type": "object", "additionalProperties": _TEXT}}},
}


def tools_of(server: McpServer) -> list[Tool]:
    listing = server.listing  # read once: a health check may replace it meanwhile
    listed = sorted({tool["name"]: tool for tool in listing.tools}.items())
    tools = [_tool(server, tool, partial(_call, name)) for name, tool in listed]
    if listing.resources:
        tools.append(_tool(server, _READ_RESOURCE, _read_resource))
    if listing.prompts:
        tools.append(_tool(server, _GET_PROMPT, _get_prompt))
    return tools


def _tool(server: McpServer, listed: Json, send: Callable[[Connection, Json], Awaitable[Json]]) -> Tool:
    async def run(ctx: ToolContext, /, **arguments: Any) -> Observation:
        ask_user = partial(elicit, ctx, server.entry.name)
        return observation_of(ctx, await server.ask(lambda connection: send(connection.asking(ask_user), arguments)))

    entry, schema = server.entry, listed["inputSchema"]
    name = f"{entry.tool_prefix.strip() or entry.name}_{listed['name']}"
    description = (listed.get("description") or listed.get("title") or listed["name"])[:MAX_DESCRIPTION]
    spec = ToolSpec(name, description, for_providers(schema), f"mcp:{entry.name}")
    validator = partial(validate_arguments, name, schema)
    return Tool(run, "unknown", declared=spec, validator=validator, mcp_name=mcp_name(entry.name, listed["name"]))


async def _call(name: str, connection: Connection, arguments: Json) -> Json:
    return await connection.call_tool(name, arguments)


async def _read_resource(connection: Connection, arguments: Json) -> Json:
    if uri := arguments.get("uri"):
        return await connection.read_resource(uri)
    return _listing(map(describe_resource, await connection.resources()))


async def _get_prompt(connection: Connection, arguments: Json) -> Json:
    if name := arguments.get("name"):
        return await connection.get_prompt(name, arguments.get("arguments", {}))
    return _listing(map(describe_prompt, await connection.prompts()))


def _listing(rows: Iterable[tuple[str, str]]) -> Json:
    return {"content": [{"text": ": ".join(row)} for row in rows]}
