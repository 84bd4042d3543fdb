"""What each plugin has registered, and the functions that plugins call to register callbacks and emit messages."""

import difflib
import inspect
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Event, Level, PluginMessage
from glasshound.core.plugins.hook_specs import HOOK_SPECS, UNSUPPORTED_HOOKS

Tier = Literal["program", "built-in", "package", "user", "project"]
Notify = Callable[[Event], object]


@dataclass(frozen=True)
class Callback:
    function: Callable[..., Any]
    fail_closed: bool | None = None
    positional_count: int | None = None  # how many positional arguments; None for any number

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args[: self.positional_count], **kwargs)


@dataclass(eq=False)
class Plugin:
    name: str
    tier: Tier
    origin: str = ""
    callbacks: dict[str, list[Callback]] = field(default_factory=dict)
    tools: list[Any] = field(default_factory=list)  # untyped, because `Tool` is in a higher layer
    errors: deque[str] = field(default_factory=lambda: deque(maxlen=20))
    seconds: float = 0.0  # spent in its code
    loaded: bool = True
    on_import: list[Event] = field(default_factory=list)  # messages and errors from its import, for each session


class PluginHost(Protocol):
    """The session on whose behalf a plugin runs."""

    @property
    def notify(self) -> Notify: ...


@dataclass(frozen=True)
class PluginListener:
    """A host for plugin code that runs outside a session."""

    notify: Notify


# Whatever a program registers outside any plugin applies to all its sessions.
PROGRAM_CALLBACKS = Plugin("program", "program")
acting_plugin: ContextVar[Plugin] = ContextVar("acting_plugin", default=PROGRAM_CALLBACKS)
acting_host: ContextVar[PluginHost | None] = ContextVar("acting_host", default=None)


@contextmanager
def acting_as(plugin: Plugin, host: PluginHost | None) -> Iterator[None]:
    """Attribute to this plugin whatever is registered or emitted inside, in tasks and `asyncio.to_thread` too."""
    tokens, began = (acting_plugin.set(plugin), acting_host.set(host)), time.perf_counter()
    try:
        yield
    finally:
        plugin.seconds += time.perf_counter() - began
        acting_plugin.reset(tokens[0])
        acting_host.reset(tokens[1])


def register_callback(phase: str, func: Callable[..., Any], fail_closed: bool | None = None) -> None:
    """`func` may be sync or async. A guard that fails blocks its call, unless `fail_closed` is False."""
    if phase not in HOOK_SPECS and phase not in UNSUPPORTED_HOOKS:
        near = difflib.get_close_matches(str(phase), HOOK_SPECS, n=1, cutoff=0)[0]
        raise UnknownHook("plugins.unknown_phase", phase=phase, near=near)
    if not callable(func):
        raise TypeError(f"the callback for {phase} is not callable: {func!r}")
    registered = acting_plugin.get().callbacks.setdefault(phase, [])
    if all(callback.function != func for callback in registered):
        registered.append(Callback(func, fail_closed, _positional_count(func)))


def unregister_callback(phase: str, func: Callable[..., Any]) -> bool:
    """Remove a callback, and return whether it was registered."""
    callbacks = acting_plugin.get().callbacks
    before = callbacks.get(phase, [])
    callbacks[phase] = [callback for callback in before if callback.function != func]
    return len(callbacks[phase]) < len(before)


class UnknownHook(GlasshoundError, ValueError):
    pass


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    """From Python 3.14, an annotation may name what is imported only for a type checker."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _positional_count(function: Callable[..., Any]) -> int | None:
    """A callback need not name the trailing arguments that it has no use for."""
    try:
        kinds = [parameter.kind for parameter in _signature(function).parameters.values()]
    except ValueError:  # some built-in functions have no signature
        return None
    if inspect.Parameter.VAR_POSITIONAL in kinds:
        return None
    return sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)


@dataclass(frozen=True)
class CustomCommandResult:
    """Returned by a `custom_command` callback, to have `content` sent to the model as the prompt."""

    content: str


def _emitter(level: Level) -> Callable[..., None]:
    def emit(content: object, **_: object) -> None:
        """Tell the user something. It becomes a `plugin_message` event, which the model never reads."""
        if host := acting_host.get():
            host.notify(PluginMessage(acting_plugin.get().name, level, str(content)))
        else:
            print(content, file=sys.stderr)

    return emit


emit_info = _emitter("info")
emit_success = _emitter("success")
emit_warning = _emitter("warning")
emit_error = _emitter("error")
