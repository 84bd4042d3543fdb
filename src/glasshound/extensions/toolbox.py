"""The tools of one turn, under names that every provider takes."""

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

MAX_OUTSIDE_BYTES = 8000  # of MCP schemas, past which they are loaded on demand
FOUND_AT_ONCE = 5


class Toolbox:
    def __init__(self, offered: Iterable[Tool], also_accepted: Iterable[Tool] = ()) -> None:
        self.offered: list[Tool] = []
        self._by_name = {name: tool for tool in also_accepted for name in (tool.name, *tool.aliases)}
        self._waiting: dict[str, Tool] = {}
        self.offered += map(self._named, offered)

    @property
    def specs(self) -> tuple[ToolSpec, ...]:
        return tuple(tool.spec for tool in self.offered)

    def get(self, name: str) -> Tool | None:
        if name in self._waiting:
            self.offered.append(self._waiting.pop(name))
        return self._by_name.get(name)

    def add_mcp_tools(self, tools: Sequence[Tool], offered_before: Iterable[ToolSpec]) -> None:
        """Those that an earlier turn loaded stay loaded, in their order, so that the request extends the last."""
        named = list(map(self._named, tools))
        if sum(len(msgspec.json.encode(tool.spec)) for tool in named) <= MAX_OUTSIDE_BYTES:
            self.offered += named
            return
        self._waiting = {tool.name: tool for tool in named}
        self.offered.append(self._named(self._finder(named)))
        for spec in offered_before:
            self.get(spec.name)

    def _finder(self, tools: list[Tool]) -> Tool:
        words = {tool.name: _words(f"{tool.name} {tool.spec.description}") for tool in tools}
        spread = Counter(word for known in words.values() for word in known)

        async def find_tools(ctx: ToolContext, query: str) -> str:
            asked = _words(query)
            # A rare word counts for more, and a word of the name twice.
            scores = {
                name: sum((1 + (word in _words(name))) / spread[word] for word in asked & known) + 9 * (name in query)
                for name, known in words.items()
            }
            best = sorted(filter(scores.__getitem__, scores), key=lambda name: -scores[name])[:FOUND_AT_ONCE]
            lines = [f"{name}: {tool.spec.description[:200]}" for name in best if (tool := self.get(name))]
            return (
                ctx.translate("agents.tools_found", tools="\n".join(lines))
                if lines
                else ctx.translate("agents.no_tools_found")
            )

        sources = ", ".join(f"{source} ({count})" for source, count in Counter(t.source for t in tools).items())
        find_tools.__doc__ = f"Find and load more tools by keywords. They come from: {sources[:1500]}."
        return Tool(find_tools, "none")

    def _named(self, tool: Tool) -> Tool:
        """The tool keeps its own function, so a call under the new name reaches it under the old."""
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
    return result if isinstance(result, str) else msgspec.json.encode(result, enc_hook=_plain).decode()


def _plain(value: Any) -> object:
    return value.model_dump() if hasattr(value, "model_dump") else str(value)


def _words(text: str) -> set[str]:
    """In the singular, with camelCase split, and each Chinese character a word."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()
    return {word.removesuffix("s") for word in re.findall(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+", spaced)}
