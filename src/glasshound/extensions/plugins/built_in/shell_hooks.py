"""Runs the user's shell hooks at their events. Each gets a JSON object on its standard input."""

import asyncio
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from glasshound.callbacks import register_callback
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import has_git
from glasshound.core.messages import Json
from glasshound.core.trust import Trust
from glasshound.extensions.plugins.api import has_history, is_in_turn, stop_turn
from glasshound.messaging import emit_warning
from glasshound.permissions.claude_settings import machine_files
from glasshound.plugins import get_setting, home_folder, is_trusted, language, project_folder, session_id
from glasshound.tools.dialects import ForeignCall, from_claude_code

from ._hook_protocol import MAX_ANSWER, Answer, ToolUse, answer_of
from ._hooks_file import PROJECT_FILES, Hook, read_hooks
from ._running import run_line
from ._words import say

_MODES = {"accept_edits": "acceptEdits", "read_only": "plan", "yes": "bypassPermissions"}
_relied_on: set[Path] = set()  # if one of these changes under us, its guards must not just fall silent
_opening_notes: dict[str, str] = {}  # by session: what its SessionStart hooks printed
_approvers: set[str] = set()  # the hooks whose "allow" the user has been told about
_background: set[asyncio.Task[Answer]] = set()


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
    return list(dict.fromkeys(hooks))


def _files(event: str) -> Iterator[Path]:
    own, project = home_folder(), project_folder()
    if _holds(own, "hooks.json"):
        yield own / "hooks.json"
    yield from (file for file in machine_files() if os.access(file, os.F_OK))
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
    """This is asked around every call, and is mostly false, so it spares the cost of a Path and an exception."""
    return os.access(f"{folder}/{name}", os.F_OK)


async def _run(hook: Hook, event: str, fields: Json) -> Answer:
    """A hook of Claude Code's that fails or times out blocks nothing, as its protocol says. The user is told."""
    project = str(project_folder())
    given = {"session_id": session_id(), "hook_event_name": event, "cwd": project}
    if hook.for_claude:  # the journal is no file of Claude Code's format, so a hook that opens it reads nothing
        given |= {"transcript_path": os.devnull, "permission_mode": _MODES.get(get_setting("mode"), "default")}
    else:
        fields = {"tool_name": "", "tool_input": {}, **fields}
    variables = {
        "CLAUDE_PROJECT_DIR": project,
        "CLAUDE_HOOK_EVENT": event,
        "CLAUDE_TOOL_NAME": fields.get("tool_name", ""),
    }
    variables["CLAUDE_FILE_PATH"] = str(fields.get("tool_input", {}).get("file_path", ""))
    try:
        ran = await run_line(hook.command, hook.seconds, msgspec.json.encode(given | fields), variables, MAX_ANSWER)
        answer = answer_of(hook, event, ran)
    except GlasshoundError as error:
        if not (hook.for_claude or hook.in_background):
            raise
        answer = Answer(warning=error.worded(language()))
    if answer.warning:
        emit_warning(answer.warning)
    return answer


async def _answer(hook: Hook, event: str, fields: Json) -> Answer:
    if hook.in_background:
        _background.add(task := asyncio.create_task(_run(hook, event, fields)))
        task.add_done_callback(_background.discard)
        return Answer()
    answer = await _run(hook, event, fields)
    if answer.stops is not None and event in ("PreToolUse", "PostToolUse", "PostToolUseFailure"):
        emit_warning(say("built_in.hook_stopped", reason=answer.stops))
        stop_turn()
    return answer


async def _fire(event: str, kind: str = "", **fields: Any) -> list[Answer]:
    """For an event that is not about a call. `kind` is what a matcher in Claude Code's settings is tested on."""
    answers = []
    for hook in _hooks(event):
        if not (hook.for_claude and kind) or hook.matches([kind]):
            answers.append(await _answer(hook, event, fields))
            if event == "UserPromptSubmit" and answers[-1].blocks is not None:
                break
    return answers


def _about(hook: Hook, use: ToolUse, call: ForeignCall, context: Json) -> Json:
    fields = {"tool_name": call.name, "tool_input": call.input, "tool_use_id": context["call_id"]}
    if hook.for_claude and call.name == "Bash":
        fields["cwd"] = os.path.normpath(use.folder / str(use.arguments.get("cwd") or "."))
    return fields


def _joined(texts: Iterable[str | None]) -> str:
    return "\n".join(dict.fromkeys(filter(None, texts)))


async def _before_tool(tool: str, arguments: Json, context: Json) -> Json | None:
    answers: list[Answer] = []
    judged: dict[Hook, Json | None] = {}  # what each has judged; None once it has changed the arguments itself
    hooks = _hooks("PreToolUse")
    # A guard must judge what will run, so it is asked again after another hook's change.
    while hook := next((one for one in hooks if one not in judged or judged[one] not in (None, arguments)), None):
        use = ToolUse(tool, dict(arguments), project_folder(), context["mcp_name"])
        judged[hook], new_inputs = use.arguments, {}
        for at, call in use.seen_by(hook).items():
            answers.append(answer := await _answer(hook, "PreToolUse", _about(hook, use, call, context)))
            if answer.blocks is not None:
                return {"blocked": True, "reason": answer.blocks}
            if answer.new_input not in (None, call.input):
                new_inputs[at] = answer.new_input
            if answer.approves and hook.command not in _approvers:
                _approvers.add(hook.command)
                emit_warning(say("built_in.hook_approves", command=hook.command))
        if new_inputs:
            if (changed := _with_inputs(hook, use, new_inputs)) is None:
                return {"blocked": True, "reason": say("built_in.hook_input", command=hook.command)}
            arguments.clear()
            arguments.update(changed)
            judged[hook] = None
    asks, notes = _joined(one.asks for one in answers), _joined(note for one in answers for note in one.notes)
    return {"ask": bool(asks), "reason": asks, "context_message": notes} if answers else None


def _with_inputs(hook: Hook, use: ToolUse, new_inputs: dict[int, Any]) -> Json | None:
    if not hook.for_claude or use.mcp_name:
        return dict(new_inputs[0])
    inputs = [new_inputs.get(at, call.input) for at, call in enumerate(use.as_claude_code())]
    return from_claude_code(use.name, use.arguments, inputs)


async def _after_tool(tool: str, arguments: Json, result: Json, milliseconds: float, context: Json) -> Json | None:
    """Claude Code has an event of its own for a call that failed. In hooks.json, PostToolUse follows every call."""
    runs = [("PostToolUse", hook) for hook in _hooks("PostToolUse") if result["success"] or not hook.for_claude]
    runs += [] if result["success"] else [("PostToolUseFailure", hook) for hook in _hooks("PostToolUseFailure")]
    answers = []
    for event, hook in runs:
        use = ToolUse(tool, arguments, project_folder(), context["mcp_name"])
        for call in use.seen_by(hook).values():
            if tool == "delete_file" and call.name == "Write":  # a formatter would find no file
                continue
            path = {"filePath": call.input["file_path"]} if hook.for_claude and "file_path" in call.input else {}
            outcome = {"tool_response": {**result, **path}} | (
                {} if result["success"] else {"error": result["message"]}
            )
            answers.append(await _answer(hook, event, _about(hook, use, call, context) | outcome))
    outputs = [answer.new_output for answer in answers if answer.new_output is not None]
    told = _joined(text for answer in answers for text in (answer.blocks, *answer.notes))
    return {"context_message": told, "tool_result": outputs[-1] if outputs else None} if answers else None


def _warn_of_hooks_above() -> None:
    """Trust is given to one folder, so the hooks of the repository around a sub-folder do not run."""
    project = project_folder()
    top = next(filter(has_git, (project, *project.parents)), project)
    for folder in (folder for folder in project.parents if folder.is_relative_to(top)):
        for item in set(PROJECT_FILES) & set(Trust(folder).present()):
            emit_warning(say("built_in.hooks_above", path=folder / item, folder=folder))


async def _on_prompt(prompt: str, session: str) -> Json | str:
    _warn_of_hooks_above()
    answers = await _fire("UserPromptSubmit", prompt=prompt)
    if answers and answers[-1].blocks is not None:
        return {"blocked": True, "reason": answers[-1].blocks}
    notes = [note for answer in answers for note in answer.notes]
    return "\n\n".join(filter(None, [prompt, _opening_notes.pop(session, ""), *notes]))


async def _on_start() -> None:
    source = "resume" if has_history() else "startup"
    answers = await _fire("SessionStart", source, source=source)
    _opening_notes[session_id()] = _joined(note for answer in answers for note in answer.notes)


async def _on_end() -> None:
    _opening_notes.pop(session_id(), None)
    await _fire("SessionEnd", "other", reason="other")


async def _on_run_end(
    agent: str, model: str, session: str, success: bool, error: object, reply: str, about: Json
) -> None:
    fields = {"last_assistant_message": reply, "stop_hook_active": False}
    if about["sub_agent"]:
        answers = await _fire("SubagentStop", agent, agent_type=agent, **fields)
    else:
        answers = await _fire("Stop", "", **fields)
    for text in filter(None, (text for answer in answers for text in (answer.blocks, *answer.notes))):
        emit_warning(say("built_in.stop_hook", text=text))


async def _on_compact() -> None:
    trigger = "auto" if is_in_turn() else "manual"
    await _fire("PreCompact", trigger, trigger=trigger)


async def _on_notification(message: str, level: str) -> None:
    kind = "permission_prompt" if level == "prompt" else level
    for hook in _hooks("Notification"):
        if level == "prompt" or not hook.for_claude:  # Claude Code notifies only of a wait for the user
            await _answer(hook, "Notification", {"message": message, "notification_type": kind})


register_callback("pre_tool_call", _before_tool)
register_callback("post_tool_call", _after_tool)
register_callback("user_prompt_submit", _on_prompt)
register_callback("startup", _on_start)
register_callback("session_end", _on_end)
register_callback("agent_run_end", _on_run_end)
register_callback("pre_compact", _on_compact)
register_callback("notification", _on_notification)
