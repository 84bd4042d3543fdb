"""Wraps pi's tools as ours, so that hooks, the approval check and snapshots apply although pi runs them.

For an edit, pi works out the new text, and Glasshound checks and writes it.
"""

import asyncio
import re
from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from glasshound.core import read_ranges
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import ToolCall, ToolResult
from glasshound.core.i18n import well_formed
from glasshound.core.messages import Json, Media, ToolCallRequest, ToolMessage, ToolSpec
from glasshound.engine.pi.messages import text_of
from glasshound.engine.pi.process import PiProcess
from glasshound.engine.tool_calls import ToolExecutor
from glasshound.engine.turn import Turn
from glasshound.extensions.toolbox import Toolbox
from glasshound.tools.base import Observation, Tool
from glasshound.tools.context import ToolContext
from glasshound.tools.dialects.table import DIALECTS
from glasshound.tools.files.access import digest, display_path
from glasshound.tools.files.edit import apply_edits, seen_after
from glasshound.tools.files.edit_plan import FileEdit, Replacement, plan_edit, plan_replace, plan_write, read_editable
from glasshound.tools.files.notebook import is_notebook
from glasshound.tools.files.text import TextFile, with_lf
from glasshound.tools.registry import BUILT_IN_TOOLS

# The tool of ours that plugins and the approval check see in place of each of pi's. Any other tool needs approval,
# and so does pi's grep, which cannot skip secrets files.
_KNOWN = {theirs.name: BUILT_IN_TOOLS[theirs.ours] for theirs in DIALECTS["pi"] if theirs.name != "grep"}
_ODD_SPACES = re.compile("[\u00a0\u2000-\u200a\u202f\u205f\u3000]")
_MISSES = ("tools.miss", "tools.nearest", "tools.ambiguous")


class PiToolExecutor:
    def __init__(self, turn: Turn, pi: PiProcess) -> None:
        self._turn, self._pi, self._executor = turn, pi, ToolExecutor(turn, _to_pi_arguments)
        self._waiting: Json = {}  # pi's record about the current call, which awaits our answer

    def offer(self, specs: Sequence[ToolSpec]) -> None:
        self._turn.toolbox = Toolbox(map(self._tool, specs))

    async def run(self, call: ToolCallRequest) -> None:
        recorder = self._turn.recorder
        recorder.publish(ToolCall(call.id, call.name, call.arguments))
        self._waiting = await self._read_until("call")
        if self._waiting["type"] != "call":  # pi itself has rejected the call
            recorder.publish(ToolResult(call.id, call.name, "invalid", text_of(self._waiting["message"]["content"])))
            return
        arguments = _to_our_arguments(call.name, self._waiting["input"])
        await self._executor.run([ToolCallRequest(call.id, call.name, arguments)])
        observation = recorder.conversation.exchanges[-1].messages[-1]
        assert isinstance(observation, ToolMessage)
        if "asked" in self._waiting:
            answer = {"refusal": observation.text, "result": observation.text, "isError": not observation.ok}
            await self._pi.answer(self._waiting, answer)
            await self._read_until(None)

    def _tool(self, spec: ToolSpec) -> Tool:
        async def run(ctx: ToolContext, /, **arguments: Any) -> Observation:
            return await self._run_in_pi(ctx, spec.name, arguments)

        if spec.name not in _KNOWN:
            return Tool(run, declared=spec, validator=dict)
        ours = _KNOWN[spec.name]
        preview = _preview if ours.effect == "write" else None
        return Tool(run, ours.effect, ours.subject, preview, declared=spec, validator=dict, hook_name=ours.name)

    async def _run_in_pi(self, ctx: ToolContext, name: str, arguments: Json) -> Observation:
        file = await asyncio.to_thread(_text_file, ctx, name, arguments)
        decoded = {"text": file.utf8.decode()} if file and file.encoding.codec != "utf-8" else {}
        await self._pi.answer(self._waiting, {"input": _to_pi_arguments(name, arguments, ctx), **decoded})
        self._waiting = {}
        self._waiting = await self._read_until("result", ctx)
        result = self._waiting.get("message", self._waiting)
        text, ok = text_of(result["content"]), not result["isError"]
        if ok and "written" in result:
            change = await asyncio.to_thread(_plan_written, ctx, arguments, file, result["written"])
            apply_edits([change])
            return Observation(
                text, diff=change.diff or None, before={change.path: change.before}, seen=seen_after(change)
            )
        images = tuple(self._store_image(part, name) for part in result["content"] if part["type"] == "image")
        seen = _lines_seen(ctx, arguments, file, text) if ok and file else {}
        return Observation(text, ok, seen=seen, shown=images)

    async def _read_until(self, wanted: str | None, running: ToolContext | None = None) -> Json:
        """Return the next record of the wanted type, or else the message that ends the call."""
        output = ""
        while True:
            match record := await self._pi.next():
                case {"type": "message_end", "message": {"role": "toolResult"}}:
                    return record
                case {"type": kind} if kind == wanted:
                    return record
                case {"type": "call"}:
                    await self._pi.answer(record, {"refusal": self._turn.translate("pi.one_at_a_time")})
                case {"type": "tool_execution_update", "partialResult": {"content": parts}} if running:
                    so_far = text_of(parts)  # all of it, or its end once it is long
                    if so_far != output and so_far.startswith(output):
                        running.show_output(so_far[len(output) :])
                    output = so_far

    def _store_image(self, image: Json, name: str) -> Media:
        recorder = self._turn.recorder
        return Media(name, image["mimeType"], recorder.journal.put_blob(recorder.session, b64decode(image["data"])))


def _to_our_arguments(name: str, given: Json) -> Json:
    if name not in _KNOWN:
        return given
    if name == "bash":
        return {"timeout": None, **given, "cwd": None, "background": False}
    ours = {key: value for key, value in given.items() if key not in ("path", "edits")}
    if name == "edit":
        ours["replacements"] = [{"old_str": one["oldText"], "new_str": one["newText"]} for one in given["edits"]]
    path = _ODD_SPACES.sub(" ", given.get("path") or ".").removeprefix("@")
    path = unquote(path.removeprefix("file://")) if path.startswith("file://") else path
    return {**ours, str(_KNOWN[name].subject): path}


def _to_pi_arguments(name: str, ours: Json, ctx: ToolContext) -> Json:
    if name not in _KNOWN:
        return ours
    if name == "bash":
        given = {"command": ctx.run_as or ours["command"], "timeout": ours["timeout"]}
        return {key: value for key, value in given.items() if value is not None}
    given = dict(ours)
    if name == "edit":
        given["edits"] = [{"oldText": one["old_str"], "newText": one["new_str"]} for one in given.pop("replacements")]
    # Pass the file that was approved, spelt so that pi cannot resolve it to another.
    path = display_path(ctx, ctx.resolve(given.pop(str(_KNOWN[name].subject))))
    return {**given, "path": f"./{path}" if path.startswith(("@", "~", "file:")) else path}


def _preview(
    ctx: ToolContext, /, file_path: str, content: str = "", replacements: Sequence[Json] = (), **_: Any
) -> str:
    """Return the diff, or nothing if it is unclear what pi will do, since pi also accepts text that nearly matches."""
    if not replacements:
        return plan_write(ctx, file_path, content).diff
    if is_notebook(Path(file_path)):  # pi edits its JSON, and we would edit its cells
        return ""
    try:
        return plan_replace(ctx, file_path, _as_replacements(replacements)).diff
    except GlasshoundError as error:
        if error.code in _MISSES:
            return ""
        raise


def _text_file(ctx: ToolContext, name: str, arguments: Json) -> TextFile | None:
    if name not in ("read", "edit"):
        return None
    try:
        return read_editable(ctx.resolve(arguments["file_path"]), arguments["file_path"])
    except GlasshoundError:
        if name == "edit":
            raise
        return None  # pi reads images and larger files itself, and reports a missing one


def _plan_written(ctx: ToolContext, arguments: Json, file: TextFile | None, written: str) -> FileEdit:
    """`written` is what pi would have put in the file."""
    if file is None:
        return plan_write(ctx, arguments["file_path"], written)
    replacements = _as_replacements(arguments["replacements"])
    if file.utf8.decode(errors="replace").encode() != file.utf8:  # pi's text has lost the bytes that are not UTF-8
        return plan_replace(ctx, arguments["file_path"], replacements)
    if not is_notebook(Path(file.name)) and any(
        well_formed(one.old_str).encode() not in with_lf(file.utf8) for one in replacements
    ):
        with suppress(GlasshoundError):  # for text that nearly matches, write what the preview showed
            return plan_replace(ctx, arguments["file_path"], replacements)
    return plan_edit(ctx, arguments["file_path"], file, well_formed(written).encode(), replacements)


def _lines_seen(ctx: ToolContext, arguments: Json, file: TextFile, result: str) -> dict[str, str]:
    """Return the record of the lines that the result of `read` really contains."""
    first = max(int(arguments.get("offset") or 1), 1)
    pairs = zip(_lines(result), _lines(file.utf8.decode(errors="replace"))[first - 1 :], strict=False)
    count = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    return read_ranges.read_lines(ctx.resolve(arguments["file_path"]), digest(file.content), first, first + count - 1)


def _lines(text: str) -> list[str]:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")


def _as_replacements(replacements: Sequence[Json]) -> list[Replacement]:
    return [Replacement(one["old_str"], one["new_str"]) for one in replacements]
