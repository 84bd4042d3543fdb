"""What a tool knows of the session that calls it, and can ask of it."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from glasshound.core.claude_settings import ClaudeSettings
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.core.messages import Json, Media
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings

T = TypeVar("T")


@dataclass(frozen=True)
class SubAgentTask:
    agent: str
    prompt: str
    model: str | None = None
    session: str | None = None  # the label of an earlier sub-agent session to continue
    background: bool = False


class ToolHost(Protocol):
    """What a running tool can ask of the engine."""

    async def ask_user(self, questions: tuple[Json, ...]) -> list[list[str]] | None:
        """Return the answers to each question, or None if nobody answered."""

    async def authorize_url(self, url: str) -> None:
        """Run the approval check on a URL that the call was redirected to. Raise if it is denied."""

    async def run_sub_agent(self, task: SubAgentTask) -> tuple[str, bool]:
        """Return the sub-agent's report, and whether it finished."""

    async def use_skill(self, name: str, arguments: str) -> tuple[str, bool]:
        """Put a skill's rules in force. Return its instructions and true, or its sub-agent's report and false."""

    def store_image(self, path: Path) -> Media:
        """Store an image in the journal, in a form that the model can read. Raise if the model has no vision."""

    def has_steering(self) -> bool:
        """Whether the user has typed something that the model has yet to read."""

    def list_models(self) -> list[str]: ...
    def list_agents(self) -> list[str]: ...
    def list_tools(self) -> list[str]: ...


@dataclass
class ToolState:
    """What a session's tools keep between calls, such as background jobs and browsers."""

    closing: AsyncExitStack = field(default_factory=AsyncExitStack)  # unwound when the session closes
    on_stop: list[Callable[[], Awaitable[None]]] = field(default_factory=list)  # run whenever the user stops a turn
    _instances: dict[type, object] = field(default_factory=dict)

    def get(self, kind: type[T], create: Callable[[], T] | None = None) -> T:
        """Return the session's one instance of a class, which is created on first use."""
        if kind not in self._instances:
            self._instances[kind] = create() if create else kind()
        return cast(T, self._instances[kind])


@dataclass(frozen=True)
class ToolContext:
    """A tool's first argument. Each call gets its own."""

    folder: Path  # absolute, with links resolved
    spill: Path  # where long output goes; created by `ensure_spill`
    settings: Settings = field(default_factory=Settings)
    secrets: Secrets = field(default_factory=Secrets)
    state: ToolState = field(default_factory=ToolState)
    host: ToolHost | None = None  # None when a tool is run outside a turn
    added: Sequence[Path] = ()  # further folders that count as the project
    seen: Mapping[str, str] = field(default_factory=dict)  # gathered from `Observation.seen`, so it outlives a resume
    checked_paths: Mapping[str, Path] = field(default_factory=dict)  # each path's real file, when it was approved
    window: int = 128_000  # of the model that will read the result, in tokens
    caller: str = ""  # tells apart the agents and sub-agents of a session
    show_output: Callable[[str], None] = lambda text: None  # to the user, while the call runs
    is_denied: Callable[[str], bool] = lambda path: False  # whether a search must skip this absolute path
    run_as: str | None = None  # what to run in place of the call's command: the spelling that approval checked
    only_reads: bool = False  # the call's command is known to change nothing
    claude_settings: ClaudeSettings = field(default_factory=ClaudeSettings)  # as they were when the turn began

    def resolve(self, path: str) -> Path:
        """Return the file that a path really names. Raise if it is no longer the one that was approved."""
        if "\0" in path:
            raise GlasshoundError("calls.bad_path", path=path)
        real = os.path.realpath(written := os.path.join(self.folder, os.path.expanduser(path)))  # noqa: PTH111, PTH118 (speed)
        # After a loop of links, the links further on are left unresolved.
        if real != written and real != os.path.realpath(real):
            raise GlasshoundError("calls.link_loop", path=path)
        if path in self.checked_paths and str(self.checked_paths[path]) != real:
            raise GlasshoundError("tools.link_changed", path=path)
        return Path(real)

    def room(self, limit: int) -> int:
        """Lower a limit on a result's characters to about a quarter of the model's window."""
        return min(limit, self.window)

    def ensure_spill(self) -> Path:
        """Create the spill folder, which only its owner can enter, and return it."""
        self.spill.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.spill

    def translate(self, code: str, /, **data: Any) -> str:
        return translate(code, self.settings.lang, **data)
