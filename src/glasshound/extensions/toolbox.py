"""The tools of one turn: those that the model is offered, and those that it can load on demand."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated, Any

import msgspec

from glasshound.core.messages import ToolSpec
from glasshound.tools.base import Tool
from glasshound.tools.context import ToolContext

MAX_MCP_SCHEMA_BYTES = 8000  # beyond this, MCP tools are loaded on demand
MAX_FOUND_TOOLS = 5


class Toolbox:
    """Every tool here runs when it is called, offered or not, under a name that every provider accepts."""

    def __init__(
        self,
        offered: Iterable[Tool],
        on_demand: Iterable[Tool] = (),
        also_accepted: Iterable[Tool] = (),
        short_forms: Mapping[str, ToolSpec] | None = None,
        only_mcp_tools: Sequence[str] | None = None,
        denied: Sequence[str] = (),
    ) -> None:
        self._only_mcp_tools, self._denied = only_mcp_tools, denied
        self._by_name: dict[str, Tool] = {}
        self._short_forms = short_forms or {}
        offered, on_demand, also_accepted = map(self._permitted, (offered, on_demand, also_accepted))
        # Built-in tools go first, so that a plugin's tool never takes the name of one.
        in_order = sorted([*offered, *on_demand, *also_accepted], key=lambda tool: tool.source != "built-in")
        named = {id(tool): self._register(tool) for tool in in_order}
        self._listed = [named[id(tool)] for tool in offered]
        self._loaded: list[str] = []
        self.on_demand = [named[id(tool)] for tool in on_demand]  # what find_tools can load

    @property
    def offered(self) -> list[Tool]:
        loaded = filter(None, map(self.get, self._loaded))
        return list({tool.name: tool for tool in (*self._listed, *loaded)}.values())

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(map(self._spec, self.offered))

    def get(self, name: str) -> Tool | None:
        return self._by_name.get(name)

    def load(self, name: str) -> None:
        """Offer a tool from the next request on. That changes the request's prefix, so it costs a cache miss."""
        if name not in self._loaded:
            self._loaded.append(name)

    def complete(self, mcp_tools: Sequence[Tool], offered_before: Iterable[ToolSpec]) -> None:
        """Add the MCP tools, and find_tools if there is anything to find.

        Tools that an earlier turn loaded stay loaded, in order, so that the request extends the previous one.
        """
        if (only := self._only_mcp_tools) is not None:
            mcp_tools = [tool for tool in mcp_tools if any(is_mcp_tool_named(tool, name) for name in only)]
        named = list(map(self._register, self._permitted(mcp_tools)))
        if only is not None or sum(len(msgspec.json.encode(tool.spec)) for tool in named) <= MAX_MCP_SCHEMA_BYTES:
            self._listed += named
            named = []
        if self.on_demand or named:
            self._listed.append(self._register(self._search_tool(self.on_demand, named)))
            self.on_demand = [*self.on_demand, *named]
        self._loaded[:0] = self._loaded_among([spec.name for spec in offered_before])

    def _permitted(self, tools: Iterable[Tool]) -> list[Tool]:
        def is_named(tool: Tool, name: str) -> bool:
            return is_mcp_tool_named(tool, name) or any(
                fnmatchcase(one or "", name) for one in (tool.name, tool.mcp_name)
            )

        return [tool for tool in tools if not any(is_named(tool, name) for name in self._denied)]

    def _loaded_among(self, before: list[str]) -> list[str]:
        """Loaded tools follow the listed ones. If the lists differ, only find_tools marks where they begin."""
        listed = [self._spec(tool).name for tool in self._listed]
        if listed and before[: len(listed)] == listed:
            return before[len(listed) :]
        return before[before.index("find_tools") + 1 :] if self.on_demand and "find_tools" in before else []

    def _spec(self, tool: Tool) -> ToolSpec:
        """A short form is not used if its name belongs to another tool, which would get its calls."""
        short = self._short_forms.get(tool.name)
        return short if short and self._by_name.get(short.name, tool) is tool else tool.spec

    def _search_tool(self, own: list[Tool], from_servers: list[Tool]) -> Tool:
        async def find_tools(ctx: ToolContext, query: Annotated[str, "Tool names, or keywords"]) -> str:
            if not (found := _best_matches([*own, *from_servers], query)):
                return ctx.translate("agents.no_tools_found")
            for tool in found:
                self.load(tool.name)
            return ctx.translate("agents.tools_found", tools=", ".join(tool.name for tool in found))

        servers = ", ".join(f"{source} ({count})" for source, count in Counter(t.source for t in from_servers).items())
        parts = ["Load more tools, when the task needs one that you lack."]
        parts += [f"These can be loaded: {', '.join(tool.name for tool in own)}."] if own else []
        parts += [f"Search by keywords for the tools of: {servers[:1500]}."] if servers else []
        find_tools.__doc__ = " ".join(parts)
        return Tool(find_tools, "none")

    def _register(self, tool: Tool) -> Tool:
        """Store the tool under a valid, unique name."""
        name = re.sub(r"[^\w-]", "_", tool.name, flags=re.ASCII)
        name = name if re.match(r"[A-Za-z_]", name) else f"_{name}"
        if len(name) > 64 or name in self._by_name:
            identity = f"{tool.source}\0{tool.name}\0{tool.spec.description}".encode(errors="replace")
            name = f"{name[:55]}_{hashlib.sha256(identity).hexdigest()[:8]}"
        while name in self._by_name:  # the very same tool, listed twice
            name = f"{name[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        if name != tool.name:
            tool = replace(tool, declared=msgspec.structs.replace(tool.spec, name=name))
        self._by_name |= {alias: tool for alias in tool.aliases if alias not in self._by_name} | {name: tool}
        return tool


def is_mcp_tool_named(tool: Tool, name: str) -> bool:
    """Claude Code's `mcp__server__tool` works too, and its `mcp__server` stands for all of a server's tools."""
    if not tool.mcp_name:
        return False
    is_of_server = name.startswith("mcp__") and tool.mcp_name.startswith(f"{name.removesuffix('__*')}__")
    return is_of_server or name in (tool.name, tool.mcp_name)


def as_text(result: object) -> str:
    return result if isinstance(result, str) else msgspec.json.encode(result, enc_hook=_to_json).decode()


def _to_json(value: Any) -> object:
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


def _best_matches(tools: list[Tool], query: str) -> list[Tool]:
    """A query made of names finds just those. Otherwise a rare word counts for more, and a word of the name twice."""
    terms = set(re.findall(r"[\w-]+", query.removeprefix("select:")))
    if terms and terms <= {tool.name for tool in tools}:
        return [tool for tool in tools if tool.name in terms]
    keywords = _words(query)
    shared = {tool.name: keywords & _words(f"{tool.name} {tool.spec.description}") for tool in tools}
    frequency = Counter(word for words in shared.values() for word in words)
    scores = {
        name: sum((1 + (word in _words(name))) / frequency[word] for word in words) + 9 * (name in terms)
        for name, words in shared.items()
    }
    return sorted((tool for tool in tools if scores[tool.name]), key=lambda tool: -scores[tool.name])[:MAX_FOUND_TOOLS]


def _words(text: str) -> set[str]:
    """Split into words, without a plural s. camelCase is split, and each Chinese character is a word."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return {word.removesuffix("s") for word in re.findall(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+", spaced)}
