"""Adds to a call's error the files that a wrong path may have meant."""

from contextlib import suppress
from dataclasses import replace

from glasshound.core.errors import GlasshoundError
from glasshound.engine.approval import ToolDenied
from glasshound.engine.turn import Turn
from glasshound.tools.context import ToolContext

_WRONG_PATH = ("tools.no_file", "tools.no_folder", "calls.nobody_to_ask", "calls.refused")


async def with_path_hint(turn: Turn, tool_name: str, ctx: ToolContext, error: BaseException) -> BaseException:
    """A guess outside the project may end in a refusal, which gets a hint too."""
    if not isinstance(error, GlasshoundError) or not ctx.checked_paths or error.code not in _WRONG_PATH:
        return error
    from glasshound.tools.files.neighbours import namesakes, with_neighbours

    with suppress(GlasshoundError):
        ctx = replace(ctx, is_denied=turn.services.policy.denied_paths())
        if not isinstance(error, ToolDenied):
            tool = turn.toolbox.get(tool_name)
            return await with_neighbours(ctx, error, folders=tool is not None and tool.subject == "directory")
        if names := await namesakes(ctx, next(iter(ctx.checked_paths.values()))):
            return ToolDenied("calls.namesakes", cause=error.worded(ctx.settings.lang), names=names)
    return error
