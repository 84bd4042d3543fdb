"""The tools of one turn, under names that every provider accepts."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from glasshound.core.messages import ToolSpec
from glasshound.tools.base import Tool
from glasshound.tools.context import ToolContext

MAX_MCP_SCHEMA_BYTES = 8000  # beyond this, MCP tools are loaded on demand
MAX_FOUND_TOOLS = 5


class Toolbox:
    def __init__(self, offered: Iterable[Tool], also_accepted: Iterable[Tool] = ()) -> None:
        self.offered: list[Tool] = []
        self._by_name = {name: tool for tool in also_accepted for name in (tool.name, *tool.aliases)}
        self._deferred: dict[str, Tool] = {}
        self.offered += map(self._register, offered)

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self.offered)

    def get(self, name: str) -> Tool | None:
        if name in self._deferred:
            self.offered.append(self._deferred.pop(name))
        return self._by_name.get(name)

    def add_mcp_tools(self, tools: Sequence[Tool], offered_before: Iterable[ToolSpec]) -> None:
        """Tools that an earlier turn loaded stay loaded, in order, so that the request extends the previous one."""
        named = list(map(self._register, tools))
        if sum(len(msgspec.json.encode(tool.spec)) for tool in named) <= MAX_MCP_SCHEMA_BYTES:
            self.offered += named
            return
        self._deferred = {tool.name: tool for tool in named}
        self.offered.append(self._register(self._search_tool(named)))
        for spec in offered_before:
            self.get(spec.name)

    def _search_tool(self, tools: list[Tool]) -> Tool:
        words = {tool.name: _words(f"{tool.name} {tool.spec.description}") for tool in tools}
        frequency = Counter(word for known in words.values() for word in known)

        async def find_tools(ctx: ToolContext, query: str) -> str:
            keywords = _words(query)
            # A rare word counts for more, and a word of the name twice.
            scores = {
                name: sum((1 + (word in _words(name))) / frequency[word] for word in keywords & known)
                + 9 * (name in query)
                for name, known in words.items()
            }
            best = sorted(filter(scores.__getitem__, scores), key=lambda name: -scores[name])[:MAX_FOUND_TOOLS]
            lines = [f"{name}: {tool.spec.description[:200]}" for name in best if (tool := self.get(name))]
            if not lines:
                return ctx.translate("agents.no_tools_found")
            return ctx.translate("agents.tools_found", tools="\n".join(lines))

        sources = ", ".join(f"{source} ({count})" for source, count in Counter(t.source for t in tools).items())
        find_tools.__doc__ = f"Find and load more tools by keywords. They come from: {sources[:1500]}."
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


def as_text(result: object) -> str:
    return result if isinstance(result, str) else msgspec.json.encode(result, enc_hook=_to_json).decode()


def _to_json(value: Any) -> object:
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


def _words(text: str) -> set[str]:
    """Split into words, without a plural s. camelCase is split, and each Chinese character is a word."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return {word.removesuffix("s") for word in re.findall(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+", spaced)}
