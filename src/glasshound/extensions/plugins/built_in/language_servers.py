"""Language servers: an edit's new errors come back with its result, and `find_symbol` finds definitions and uses.

The client is in `extensions/language_servers`, and is imported when a file first needs it.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from glasshound.callbacks import register_callback
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.core.plugins.registry import acting_plugin
from glasshound.core.trust import Trust
from glasshound.extensions.plugins.api import current_session, project_folder, sub_agent
from glasshound.tools.base import tool
from glasshound.tools.context import ToolContext

if TYPE_CHECKING:
    from glasshound.extensions.language_servers.checker import EditChecker


@dataclass
class _SessionServers:
    checker: "EditChecker | None" = None
    warms: bool | None = None  # whether a read should start a server; looked up once a turn, since reads are many


def _context() -> ToolContext:
    return current_session().tool_context


def _checker_if_used() -> "EditChecker | None":
    return _context().state.get(_SessionServers).checker


def _checker() -> "EditChecker":
    from glasshound.extensions.language_servers.checker import EditChecker
    from glasshound.extensions.language_servers.pool import ServerPool

    servers = _context().state.get(_SessionServers)
    session = current_session()
    servers.checker = servers.checker or EditChecker(ServerPool(session.notify), session.denied_paths)
    return servers.checker


def _owner() -> str | None:
    return running[0] if (running := sub_agent.get()) else None


@tool("read", subject="path")
async def find_symbol(
    ctx: ToolContext,
    name: Annotated[str, "A function, class or variable, such as total or Cart.total"],
    path: Annotated[str, "A file or folder in which the name is written"] = ".",
    line: Annotated[int | None, "A line of that file, if the name has several meanings there"] = None,
) -> str:
    """Find where a symbol is defined and all its references (callers, usages), by asking a language server.

    Unlike grep it follows imports and types, and skips comments and other things of the same name. Results come from
    the whole project, as `path:line: text`.
    """
    from glasshound.extensions.language_servers.symbols import find

    return await find(ctx, _checker().pool, name, path, line)


def _tools_for(agent: str) -> list[str]:
    """The agents that only read are offered the tool where it can work. Elsewhere a call would be wasted."""
    if agent in ("explorer", "planner", "reviewer") and Trust(project_folder()).runs_servers():
        from glasshound.extensions.language_servers.catalog import has_any_server

        with suppress(GlasshoundError):  # a wrong entry is reported when a server is needed
            return [find_symbol.name] if has_any_server(project_folder()) else []
    return []


async def _after_edit(before: dict[Path, bytes | None]) -> Json | None:
    ctx, checker = _context(), _checker()
    turn = current_session().recorder.conversation.running
    checker.edited(ctx, before, _owner(), was_parsed=turn is not None and turn.harness == "native")
    return _note(await checker.report(ctx, _owner(), wait=True))


def _before_command() -> None:
    if checker := _checker_if_used():
        checker.before_command()


async def _after_call(name: str, arguments: Json, result: Any) -> Json | None:
    """Warm a server when its kind of file is read, check what a command changed, and deliver late errors."""
    servers = (ctx := _context()).state.get(_SessionServers)
    if name == "read_file" and servers.warms is None:
        servers.warms = Trust(ctx.folder).runs_servers()
    if name == "read_file" and servers.warms and result.success:
        with suppress(GlasshoundError):
            _checker().warm(ctx, ctx.resolve(str(arguments.get("file_path", "."))))
    if not (checker := servers.checker) or result.get("changed"):  # `_after_edit` comes next
        return None
    has_edited = "exit_code" in result and checker.after_command(ctx, _owner())
    return _note(await checker.report(ctx, _owner(), wait=has_edited))


async def _before_answer() -> Json | None:
    """An answer that was written before its errors arrived may well say that all is done."""
    checker = _checker_if_used()
    errors = checker and await checker.report(_context(), _owner(), wait=True, is_last=True)
    return {"retry": True, "prompt": errors} if errors else None


def _note(text: str | None) -> Json | None:
    return {"context_message": text} if text else None


def _turn_started() -> None:
    _context().state.get(_SessionServers).warms = None
    if checker := _checker_if_used():
        checker.pool.is_allowed(_context())
        checker.pool.expect_changes()


def _turn_ended() -> None:
    if (checker := _checker_if_used()) and (owner := _owner()):
        checker.hand_over(owner)


async def _stop_servers() -> None:
    servers = _context().state.get(_SessionServers)
    checker, servers.checker = servers.checker, None
    if checker:
        await checker.close()


acting_plugin.get().tools.append(find_symbol)
register_callback("register_agent_tools", _tools_for)
register_callback("files_edited", _after_edit)
register_callback("run_shell_command", _before_command, fail_closed=False)
register_callback("post_tool_call", _after_call)
register_callback("agent_run_result", _before_answer)
register_callback("agent_run_start", _turn_started)
register_callback("agent_run_end", _turn_ended)
register_callback("shutdown", _stop_servers)
