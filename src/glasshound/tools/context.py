"""What a tool may know of the session that calls it."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.core.messages import Json, Media
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings


@dataclass(frozen=True)
class SubAgentTask:
    """A task for a sub-agent."""

    agent: str
    prompt: str
    model: str | None = None
    session: str | None = None
    background: bool = False


@dataclass(frozen=True)
class ToolContext:
    """One is made for each call. Its mutable parts belong to the session."""

    folder: Path  # absolute, with links resolved
    spill: Path  # where long output goes; made when first needed
    settings: Settings = field(default_factory=Settings)
    secrets: Secrets = field(default_factory=Secrets)
    seen: Mapping[str, str] = field(default_factory=dict)  # gathered from `Observation.seen`, so it outlives a resume
    added: Sequence[Path] = ()  # further folders that count as the project
    jobs: dict[int, Any] = field(default_factory=dict)  # background commands, by number
    closing: AsyncExitStack = field(default_factory=AsyncExitStack)  # unwound when the session closes
    on_stop: list[Callable[[], Awaitable[None]]] = field(default_factory=list)  # run whenever the user stops a turn
    kept: dict[type, Any] = field(default_factory=dict)  # what tools keep between calls, by its class
    judged: Mapping[str, Path] = field(default_factory=dict)  # what the call's path named when the gate judged it
    caller: str = ""  # tells apart the agents and sub-agents of a session
    show_output: Callable[[str], None] = lambda text: None  # to the user, while the call runs
    is_denied: Callable[[str], bool] = lambda path: False  # whether a search must pass over this absolute path
    # These reach into higher layers. They are absent where a tool is run outside a session.
    ask: Callable[[tuple[Json, ...]], Awaitable[list[list[str]] | None]] | None = None
    keep_image: Callable[[Path], Media] | None = None
    delegate: Callable[[SubAgentTask], Awaitable[tuple[str, bool]]] | None = None
    admit_url: Callable[[str], Awaitable[None]] | None = None  # the gate, for a redirect; raises on a refusal
    list_models: Callable[[], list[str]] = list
    list_agents: Callable[[], list[str]] = list
    list_tools: Callable[[], list[str]] = list

    def resolve(self, path: str) -> Path:
        """The file that a path really names. The gate judges this same file."""
        if "\0" in path:
            raise GlasshoundError("calls.bad_path", path=path)
        real = os.path.realpath(written := os.path.join(self.folder, os.path.expanduser(path)))  # noqa: PTH111, PTH118 (speed)
        # After a loop of links, the links further on are left unresolved.
        if real != written and real != os.path.realpath(real):
            raise GlasshoundError("calls.link_loop", path=path)
        if path in self.judged and str(self.judged[path]) != real:
            raise GlasshoundError("tools.link_changed", path=path)
        return Path(real)

    def made_spill(self) -> Path:
        """`spill`, ready to be written in. Only its owner can enter it."""
        self.spill.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.spill

    def translate(self, code: str, /, **data: Any) -> str:
        return translate(code, self.settings.lang, **data)
