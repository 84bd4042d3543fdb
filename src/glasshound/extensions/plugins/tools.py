"""Plugins' tools, from the `@tool` decorator and the `register_tools` hook."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar, overload

import msgspec

from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import Plugin, acting_as, acting_plugin
from glasshound.extensions.toolbox import as_text
from glasshound.tools.base import Observation, Tool
from glasshound.tools.context import ToolContext

F = TypeVar("F", bound=Callable[..., Any])


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(*, approval: bool) -> Callable[[F], F]: ...
def tool(function: F | None = None, /, *, approval: bool = True) -> F | Callable[[F], F]:
    """Offer a typed function, sync or async, to `coder` and to any agent that lists it.

    Its docstring is the description. A call needs approval, unless `approval=False` says that the tool can do no harm.
    """

    def register(function: F) -> F:
        wrapped = _from_function(function, "unknown" if approval else "none")
        _ = wrapped.spec  # a signature that has no schema must fail now, while the plugin is loading
        tools = acting_plugin.get().tools
        tools[:] = [*(other for other in tools if other.name != wrapped.name), wrapped]
        return function

    return register(function) if function else register


def _from_function(function: Callable[..., Any], effect: Literal["unknown", "none"]) -> Tool:
    async def run(ctx: ToolContext, /, **arguments: Any) -> str:
        is_async = inspect.iscoroutinefunction(function)
        return as_text(await (function(**arguments) if is_async else _in_thread(partial(function, **arguments))))

    signature = inspect.signature(function, eval_str=True)
    named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    first = inspect.Parameter("workspace_", inspect.Parameter.POSITIONAL_ONLY)
    run.__name__, run.__doc__ = function.__name__, function.__doc__
    run.__signature__ = signature.replace(parameters=[first, *named])  # type: ignore[attr-defined]
    return Tool(run, effect)


def _in_thread(work: Callable[[], object]) -> asyncio.Future[object]:
    """Use a daemon thread, so that a tool which never returns cannot keep a stopped process alive."""
    future = Future[object]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except (Exception, SystemExit) as error:  # noqa: BLE001 (raised again in the call)
                future.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return asyncio.wrap_future(future)


def decorated_tools(hooks: Hooks) -> list[Tool]:
    return [_attributed(wrapped, plugin, hooks) for plugin in hooks.plugins for wrapped in plugin.tools]


def registered_tools(hooks: Hooks) -> dict[str, Callable[[], list[Tool]]]:
    """Building a tool imports pydantic-ai, so it waits until an agent needs it."""

    def build(plugin: Plugin, register: Callable[..., Any]) -> list[Tool]:
        with hooks.plugin_boundary(plugin, "register_tools"):
            from glasshound.extensions.code_puppy.toolset import tools_from

            return [_attributed(wrapped, plugin, hooks) for wrapped in tools_from(register)]
        return []

    factories: dict[str, Callable[[], list[Tool]]] = {}
    for plugin, entries, _ in hooks.collect("register_tools"):
        for entry in entries:
            with hooks.plugin_boundary(plugin, "register_tools"):
                factories[str(entry["name"])] = partial(build, plugin, entry["register_func"])
    return factories


def _attributed(wrapped: Tool, plugin: Plugin, hooks: Hooks) -> Tool:
    async def run(ctx: ToolContext, /, **arguments: Any) -> Observation:
        with acting_as(plugin, hooks.host):
            return await wrapped.run(ctx, arguments)

    source = f"plugin:{plugin.name}"
    declared = msgspec.structs.replace(wrapped.spec, source=source)
    return replace(wrapped, function=run, declared=declared, validator=wrapped.validate)
