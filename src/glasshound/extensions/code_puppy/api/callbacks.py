"""Hooks, with agents under the names that a Code Puppy plugin knows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from glasshound import callbacks
from glasshound.callbacks import CustomCommandResult as CustomCommandResult
from glasshound.core.plugins.hook_specs import HOOK_SPECS
from glasshound.core.plugins.registry import acting_host
from glasshound.extensions.code_puppy.names import their_agent


@dataclass(frozen=True)
class _Renaming:
    """Compares by what it wraps, so that a function is registered once and can be unregistered."""

    __wrapped__: Callable[..., Any]
    parameters: tuple[str, ...]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        def given(parameter: str, value: Any) -> Any:
            return their_agent(value) if parameter == "agent_name" else value

        named = {name: given(name, value) for name, value in kwargs.items()}
        return self.__wrapped__(*map(given, self.parameters, args), **named)


def _adapted(phase: str, func: Callable[..., Any]) -> Callable[..., Any]:
    parameters = tuple(HOOK_SPECS[phase].arguments.split(", ")) if phase in HOOK_SPECS else ()
    return _Renaming(func, parameters) if "agent_name" in parameters and callable(func) else func


def register_callback(phase: str, func: Callable[..., Any], fail_closed: bool | None = None) -> None:
    callbacks.register_callback(phase, _adapted(phase, func), fail_closed)


def unregister_callback(phase: str, func: Callable[..., Any]) -> bool:
    return callbacks.unregister_callback(phase, _adapted(phase, func))


def set_awaiting_user_input(awaiting: bool = True, **_: object) -> None:
    """Tells the plugins that listen. It does not hand over the terminal."""
    if extensions := getattr(acting_host.get(), "extensions", None):
        extensions.hooks.collect("awaiting_user_input", awaiting)
