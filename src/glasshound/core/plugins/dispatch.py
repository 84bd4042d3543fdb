"""Calling plugins' callbacks. Whatever one raises becomes an event that names the plugin."""

import asyncio
import contextvars
import inspect
import traceback
from collections.abc import AsyncIterator, Awaitable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import PluginError
from glasshound.core.plugins.hook_specs import HOOK_SPECS
from glasshound.core.plugins.registry import PROGRAM_CALLBACKS, Callback, Plugin, PluginHost, acting_as

_NOT_PLUGIN_CODE = (str(Path(__file__).parents[2]), str(Path(inspect.__file__).parent), "<")  # Glasshound, and Python


class HookResult(NamedTuple):
    plugin: Plugin
    value: Any = None  # None means no opinion
    failed: bool = False  # it raised, and was not registered with `fail_closed=False`


class AttrDict(dict[str, Any]):
    """A dict whose keys are also attributes, because Code Puppy plugins expect either form."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Hooks:
    """The plugins that one session uses, in the order in which they are called."""

    def __init__(self, host: PluginHost | None = None, plugins: Sequence[Plugin] = (PROGRAM_CALLBACKS,)) -> None:
        self.host, self.plugins = host, plugins

    def only(self, plugin: Plugin) -> "Hooks":
        """Narrow to one plugin, for hooks where each plugin works on the previous one's result."""
        return Hooks(self.host, [plugin])

    def has(self, hook: str) -> bool:
        return any(plugin.callbacks.get(hook) for plugin in self.plugins)

    async def each(self, hook: str, /, *args: Any, **kwargs: Any) -> AsyncIterator[HookResult]:
        """Call the callbacks one at a time, and yield a result for each."""
        for plugin, callback in self._callbacks(hook):
            result = HookResult(plugin, failed=callback.fail_closed is not False)
            with self.plugin_boundary(plugin, hook):
                value = callback(*args, **kwargs)
                value = await value if inspect.isawaitable(value) else value
                result = HookResult(plugin, _checked_result(hook, value))
            yield result

    async def fire(self, hook: str, /, *args: Any, **kwargs: Any) -> list[HookResult]:
        """Call every callback, and return the results that are not None."""
        return [result async for result in self.each(hook, *args, **kwargs) if result.value is not None]

    def collect(self, hook: str, /, *args: Any, **kwargs: Any) -> list[HookResult]:
        """The synchronous form of `fire`. An async callback runs on an event loop of its own."""
        results = []
        for plugin, callback in self._callbacks(hook):
            with self.plugin_boundary(plugin, hook):
                value = callback(*args, **kwargs)
                value = _run_to_completion(value) if inspect.isawaitable(value) else value
                results.append(HookResult(plugin, _checked_result(hook, value)))
        return [result for result in results if result.value is not None]

    @contextmanager
    def plugin_boundary(self, plugin: Plugin, hook: str) -> Iterator[None]:
        """Run a plugin's code, or code that reads its result, and record any exception against that plugin."""
        try:
            with acting_as(plugin, self.host):
                yield
        except (Exception, SystemExit, asyncio.CancelledError) as error:  # a plugin's boundary
            if isinstance(error, asyncio.CancelledError) and _is_stopping():
                raise
            self._record(plugin, hook, error)

    def report_stray(self, error: BaseException) -> bool:
        """Record the error of a task that a plugin left running. Return False if no plugin's code raised it."""
        files = [Path(frame.filename) for frame in traceback.extract_tb(error.__traceback__)]
        for plugin in (plugin for plugin in self.plugins if plugin.tier != "built-in"):
            codes = (getattr(one.function, "__code__", None) for listed in plugin.callbacks.values() for one in listed)
            folders = {Path(code.co_filename).parent for code in codes if code}
            if any(file.parent in folders for file in files if not str(file).startswith(_NOT_PLUGIN_CODE)):
                self._record(plugin, "task", error)
                return True
        return False

    def _record(self, plugin: Plugin, hook: str, error: BaseException) -> None:
        cause = _cause_of(error)
        plugin.errors.append(f"{hook}: {cause}")
        if self.host:
            self.host.notify(PluginError(plugin.name, hook, cause))

    def _callbacks(self, hook: str) -> list[tuple[Plugin, Callback]]:
        return [(plugin, callback) for plugin in self.plugins for callback in plugin.callbacks.get(hook, ())]


def _is_stopping() -> bool:
    """Whether the turn was cancelled, and not just some task of the plugin's."""
    with suppress(RuntimeError):
        return bool((task := asyncio.current_task()) and task.cancelling())
    return False


def _cause_of(error: BaseException) -> str:
    if isinstance(error, GlasshoundError):
        return str(error)
    stack = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in stack if not frame.filename.startswith(_NOT_PLUGIN_CODE)]
    where = f" ({Path(frames[0].filename).name}:{frames[0].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def _checked_result(hook: str, value: object) -> object:
    wanted = HOOK_SPECS[hook].returns
    if wanted is None or value is None:
        return None
    if wanted is dict and isinstance(value, int):  # `lambda ...: log.write(...)` means nothing by its result
        return None
    if not isinstance(value, wanted):
        raise TypeError(f"a {hook} callback cannot return {type(value).__name__}")
    return value


def _run_to_completion(awaitable: Awaitable[object]) -> object:
    async def wait() -> object:
        return await awaitable

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(contextvars.copy_context().run, asyncio.run, wait()).result()
