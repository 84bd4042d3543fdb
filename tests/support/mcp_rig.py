"""MCP servers for a rig, and a session's worth of them with no model."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.extensions.agents.agent import Agent
from glasshound.extensions.mcp.manager import McpManager
from glasshound.tools.context import ToolContext
from support.rig import lines

HERE = Path(__file__).parent
CODER = Agent("coder", "", "", ())


def moody(**options):
    return {"command": sys.executable, "args": [str(HERE / "moody_mcp_server.py"), json.dumps(options)]}


def on_the_sdk(kind, transport="stdio"):
    return {"command": sys.executable, "args": [str(HERE / "hosted_mcp_server.py"), kind, transport]}


@contextmanager
def hosted(kind, transport):
    """The server's URL and process."""
    entry = on_the_sdk(kind, transport)
    with subprocess.Popen([entry["command"], *entry["args"]], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/{'sse' if transport == 'sse' else 'mcp'}", process
        finally:
            process.kill()


def set_up(rig, **servers):
    rig.write(rig.home / "glasshound.cfg", "mcp_start_timeout = 30")  # test machines can be slow
    return rig.write(rig.home / "mcp_servers.json", json.dumps({"mcp_servers": servers}))


def heard(rig, method):
    return [m for m in lines((rig.project.parent / "heard.jsonl").read_text()) if m.get("method") == method]


def pids(rig):
    file = rig.project.parent / "pids"
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


class Bench:
    def __init__(self, rig):
        self.rig, self.told, self.secrets = rig, [], Secrets()
        self.servers = McpManager(Hooks(), self.secrets, self.told.append)
        self.ctx = ToolContext(rig.project, rig.home / "spill", secrets=self.secrets)

    def __getitem__(self, name):
        return self.servers.known(self.rig.project, Settings())[name]

    @property
    def said(self):
        return "\n".join(notice.worded("en") for notice in self.told)

    async def turn(self, agent=CODER, **settings):
        tools = await self.servers.tools_for(agent, self.rig.project, Settings(**{"mcp_start_timeout": 30, **settings}))
        self.tools = {tool.name: tool for tool in tools}
        return list(self.tools)

    async def observe(self, name, /, **arguments):
        return await self.tools[name].run(self.ctx, self.tools[name].validate(arguments))

    async def call(self, name, /, **arguments):
        """The text, or the error's code."""
        try:
            return (await self.observe(name, **arguments)).text
        except GlasshoundError as error:
            return error.code

    def run(self, scenario):
        async def whole():
            try:
                await asyncio.wait_for(scenario(self), 90)
            finally:
                await self.servers.close()

        asyncio.run(whole())


def on_bench(rig):
    """Decorates a scenario, and runs it at once."""
    return Bench(rig).run
