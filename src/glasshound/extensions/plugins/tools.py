"""Tools that plugins bring."""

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

from glasshound.core.lazy import load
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
        made = _from_function(function, "unknown" if approval else "none")
        _ = made.spec  # a signature that gives no schema is the plugin's failure, here and now
        tools = acting_plugin.get().tools
        tools[:] = [*(other for other in tools if other.name != made.name), made]
        return function

    return register(function) if function else register


def _from_function(function: Callable[..., Any], effect: Literal["unknown", "none"]) -> Tool:
    async def run(ctx: ToolContext, /, **arguments: Any) -> str:
        is_async = inspect.iscoroutinefunction(function)
        return as_text(await (function(**arguments) if is_async else _in_thread(partial(function, **arguments))))

    own = inspect.signature(function, eval_str=True)
    named = [p for p in own.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    first = inspect.Parameter("workspace_", inspect.Parameter.POSITIONAL_ONLY)
    run.__name__, run.__doc__ = function.__name__, function.__doc__
    run.__signature__ = own.replace(parameters=[first, *named])  # type: ignore[attr-defined]
    return Tool(run, effect)


def _in_thread(work: Callable[[], object]) -> asyncio.Future[object]:
    """A daemon thread, so that a tool which never returns cannot keep a stopped process alive."""
    future = Future[object]()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except (Exception, SystemExit) as error:  # noqa: BLE001 (raised again in the call)
                future.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return asyncio.wrap_future(future)


def native_tools(hooks: Hooks) -> list[Tool]:
    return [_owned(made, plugin, hooks) for plugin in hooks.plugins for made in plugin.tools]


def registered_tools(hooks: Hooks) -> dict[str, Callable[[], list[Tool]]]:
    """From `register_tools`, by name. Making one imports pydantic-ai, so that waits until an agent wants it."""

    def maker(plugin: Plugin, register: Callable[..., Any]) -> Callable[[], list[Tool]]:
        def make() -> list[Tool]:
            with hooks.plugin_boundary(plugin, "register_tools"):
                tools_from = load("glasshound.extensions.code_puppy.toolset:tools_from", "providers")
                return [_owned(made, plugin, hooks) for made in tools_from(register)]
            return []

        return make

    makers = {}
    for plugin, entries, _ in hooks.collect("register_tools"):
        for entry in entries:
            with hooks.plugin_boundary(plugin, "register_tools"):
                makers[str(entry["name"])] = maker(plugin, entry["register_func"])
    return makers


def _owned(made: Tool, plugin: Plugin, hooks: Hooks) -> Tool:
    async def run(ctx: ToolContext, /, **arguments: Any) -> Observation:
        with acting_as(plugin, hooks.host):
            return await made.run(ctx, arguments)

    source = f"plugin:{plugin.name}"
    declared = msgspec.structs.replace(made.spec, source=source)
    return replace(made, function=run, declared=declared, validator=made.validate)
