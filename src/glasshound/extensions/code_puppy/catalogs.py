"""The tools and the models, in the shapes in which Code Puppy's plugins read them."""

from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

from glasshound import callbacks
from glasshound.core.i18n import translate
from glasshound.core.messages import Json
from glasshound.core.plugins.registry import acting_host
from glasshound.extensions.plugins.tools import decorated_tools
from glasshound.models.catalog import Catalog
from glasshound.tools.registry import BUILT_IN_TOOLS, browser_tools

RegisterTool = Callable[..., Any]
_collecting: ContextVar[tuple[str, ...]] = ContextVar("collecting", default=())


def collect(hook: str) -> list[Any]:
    """Return what the session's plugins answer. A callback that asks for its own hook's answers gets none."""
    if not (extensions := getattr(acting_host.get(), "extensions", None)) or hook in _collecting.get():
        return []
    token = _collecting.set((*_collecting.get(), hook))
    try:
        return [result.value for result in extensions.hooks.collect(hook)]
    finally:
        _collecting.reset(token)


def not_here(name: str, *_: object, **__: object) -> NoReturn:
    raise NotImplementedError(translate("code_puppy.not_here", name=name))


class _ToolRegistry(Mapping[str, RegisterTool]):
    """Each tool's name, with the function that adds it to a pydantic-ai agent. Only Code Puppy's form has one."""

    def __getitem__(self, name: str) -> RegisterTool:
        return self.copy()[name]

    def __setitem__(self, name: str, register: RegisterTool) -> None:
        callbacks.register_callback("register_tools", lambda: [{"name": name, "register_func": register}])

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self.copy())

    def copy(self) -> dict[str, RegisterTool]:
        extensions = getattr(acting_host.get(), "extensions", None)
        decorated = [tool.name for tool in decorated_tools(extensions.hooks)] if extensions else []
        ours = {name: partial(not_here, f"TOOL_REGISTRY[{name!r}]()") for name in (*_built_in_names(), *decorated)}
        entries = [entry for answer in collect("register_tools") for entry in answer if isinstance(entry, Mapping)]
        return {str(one["name"]): one["register_func"] for one in entries if {"name", "register_func"} <= {*one}} | ours


def _built_in_names() -> list[str]:
    return [*BUILT_IN_TOOLS, *browser_tools(), "activate_skill", "list_or_search_skills"]


TOOL_REGISTRY = _ToolRegistry()


def get_available_tool_names() -> list[str]:
    return list(TOOL_REGISTRY)


def model_entries() -> dict[str, Json]:
    """Return the catalog's entries by name, with the session's own model if its name alone defines it."""
    host = acting_host.get()
    if not (catalog := getattr(getattr(host, "models", None), "catalog", None)):  # the session is still loading
        return Catalog().as_json()
    entries: dict[str, Json] = catalog.as_json(*filter(None, [getattr(host, "model_name", None)]))
    return entries
