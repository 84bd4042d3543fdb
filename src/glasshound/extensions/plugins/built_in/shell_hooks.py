"""Runs the user's shell hooks at their events. Each gets a JSON object on its standard input."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from glasshound.callbacks import register_callback
from glasshound.core.messages import Json
from glasshound.core.words import GlasshoundError
from glasshound.messaging import emit_warning
from glasshound.plugins import home_folder, is_trusted, language, project_folder, session_id

from ._hooks_file import PROJECT_FILES, Hook, read_hooks
from ._running import Ran, run_line
from ._words import say

_GUARDS = ("PreToolUse", "UserPromptSubmit")
_relied_on: set[Path] = set()  # if one of these changes under us, its guards must not just fall silent
_opening_notes: dict[str, str] = {}  # by session: what its SessionStart hooks printed


@dataclass
class Verdict:
    reason: str | None = None  # why it is blocked
    notes: list[str] = field(default_factory=list)  # for the model


def _hooks(event: str) -> list[Hook]:
    def warn(error: GlasshoundError) -> None:
        if event == "UserPromptSubmit":  # once a turn
            emit_warning(error.worded(language()))

    hooks = []
    for file in _files(event):
        try:
            hooks += read_hooks(file, warn).get(event, [])
        except GlasshoundError as error:
            warn(error)
    return hooks


def _files(event: str) -> Iterator[Path]:
    own, project = home_folder(), project_folder()
    if _holds(own, "hooks.json"):
        yield own / "hooks.json"
    for item in PROJECT_FILES:
        if not _holds(project, item):
            continue
        file = project / item
        if is_trusted(item):
            _relied_on.add(file)
            yield file
        elif event == "PreToolUse" and file in _relied_on and file.exists():
            raise GlasshoundError("built_in.hooks_changed", path=item)


def _holds(folder: Path, name: str) -> bool:
    """This is asked around every call, and is mostly false, so it spares the cost of a Path."""
    return os.path.lexists(f"{folder}/{name}")


async def _run(event: str, tool: str = "", arguments: Json | None = None, **more: Any) -> Verdict:
    verdict, arguments = Verdict(), arguments or {}
    for hook in _hooks(event):
        if tool and not hook.matches(tool, arguments):
            continue
        given = {"session_id": session_id(), "hook_event_name": event, "cwd": str(project_folder())}
        given |= {"tool_name": tool, "tool_input": arguments, **more}  # type: ignore[dict-item]
        variables = {"CLAUDE_PROJECT_DIR": given["cwd"], "CLAUDE_HOOK_EVENT": event, "CLAUDE_TOOL_NAME": tool}
        variables["CLAUDE_FILE_PATH"] = str(arguments.get("file_path", ""))
        _judge(verdict, hook, event, await run_line(hook.command, hook.seconds, msgspec.json.encode(given), variables))
        if verdict.reason is not None and event in _GUARDS:
            break
    return verdict


def _judge(verdict: Verdict, hook: Hook, event: str, ran: Ran) -> None:
    said: Json = {}
    with suppress(msgspec.DecodeError):
        said = msgspec.json.decode(ran.stdout, type=Json)
    said |= said["hookSpecificOutput"] if isinstance(said.get("hookSpecificOutput"), dict) else {}
    if ran.status in hook.blocking or said.get("decision") == "block" or said.get("permissionDecision") == "deny":
        reason = said.get("reason") or said.get("permissionDecisionReason") or ran.stderr or ran.stdout
        verdict.reason = str(reason).strip()
    elif ran.status == 2:
        verdict.notes.append(ran.stderr.strip())
    elif ran.status:
        raise GlasshoundError("built_in.hook_failed", command=hook.command, status=ran.status, cause=ran.stderr.strip())
    elif note := said.get("additionalContext") or (
        event in ("UserPromptSubmit", "SessionStart") and not said and ran.stdout
    ):
        verdict.notes.append(str(note).strip())


async def _before_tool(tool: str, arguments: Json) -> Json:
    verdict = await _run("PreToolUse", tool, arguments)
    return {
        "blocked": verdict.reason is not None,
        "reason": verdict.reason,
        "context_message": "\n".join(verdict.notes),
    }


async def _after_tool(tool: str, arguments: Json, result: Json) -> Json:
    verdict = await _run("PostToolUse", tool, arguments, tool_response=result)
    return {"context_message": "\n".join(filter(None, [verdict.reason, *verdict.notes]))}


async def _on_prompt(prompt: str, session: str) -> Json | str:
    verdict = await _run("UserPromptSubmit", prompt=prompt)
    if verdict.reason is not None:
        return {"blocked": True, "reason": verdict.reason}
    return "\n\n".join(filter(None, [prompt, _opening_notes.pop(session, ""), *verdict.notes]))


async def _on_start() -> None:
    _opening_notes[session_id()] = "\n".join((await _run("SessionStart")).notes)


async def _on_end() -> None:
    _opening_notes.pop(session_id(), None)
    await _run("SessionEnd")


async def _on_run_end(
    agent: str, model: str, session: str, success: bool, error: object, reply: str, about: Json
) -> None:
    verdict = await _run("SubagentStop" if about["sub_agent"] else "Stop", last_assistant_message=reply)
    for text in filter(None, [verdict.reason, *verdict.notes]):
        emit_warning(say("built_in.stop_hook", text=text))


register_callback("pre_tool_call", _before_tool)
register_callback("post_tool_call", _after_tool)
register_callback("user_prompt_submit", _on_prompt)
register_callback("startup", _on_start)
register_callback("session_end", _on_end)
register_callback("agent_run_end", _on_run_end)
register_callback("pre_compact", lambda: _run("PreCompact"))
register_callback("notification", lambda message: _run("Notification", message=message))
