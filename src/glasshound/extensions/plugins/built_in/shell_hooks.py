"""Runs the user's shell hooks at their events. Each gets a JSON object on its standard input."""

import asyncio
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from glasshound.callbacks import register_callback
from glasshound.core.checkouts import main_checkout, repository_of
from glasshound.core.claude_settings import machine_files
from glasshound.core.errors import GlasshoundError
from glasshound.core.messages import Json
from glasshound.core.secrets import is_provider_key
from glasshound.core.trust import Trust
from glasshound.extensions.plugins.api import current_session, has_history, is_in_turn, stop_turn, sub_agent
from glasshound.messaging import emit_warning
from glasshound.plugins import get_setting, home_folder, is_trusted, language, project_folder, session_id
from glasshound.tools.dialects.claude_code import ForeignCall, from_claude_code

from ._hook_protocol import MAX_VERDICT_BYTES, HookVerdict, ToolUse, parse_verdict
from ._hooks_file import PROJECT_FILES, Hook, read_hooks
from ._shared import run_command, t

MAX_CONTINUATIONS = 8
_MODES = {"accept_edits": "acceptEdits", "read_only": "plan", "yes": "bypassPermissions"}
_SHELL_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s"'\\;&|<>()])+""")
# A script starts a command or follows an interpreter. Any other word may name a file that the hook writes.
_BEFORE_SCRIPT = re.compile(
    r"(^|[;&|(\n]|(?<![^\s/])(\w*sh|python[\d.]*|node|bun|tsx|ruby|perl|php|run|exec|source)(\s+-[\w-]+)*\s)\s*$"
)
_NOT_FOUND = 127  # a shell's exit status
_trusted_files: set[Path] = set()  # if one changes mid-session, its guards must not silently stop
_start_notes: dict[str, str] = {}  # by session: what its SessionStart hooks printed
_continued: set[str] = set()  # the sessions whose running turn a Stop hook has kept going
_approvers: set[str] = set()  # the hooks whose "allow" the user has been told about
_background: set[asyncio.Task[HookVerdict]] = set()


def _hooks(event: str) -> list[Hook]:
    def warn(error: GlasshoundError) -> None:
        if event == "UserPromptSubmit":  # once a turn
            emit_warning(error.worded(language()))

    hooks = []
    for file, folder in _files(event):
        try:
            hooks += [replace(hook, folder=folder) for hook in read_hooks(file, warn).get(event, [])]
        except GlasshoundError as error:
            warn(error)
    return list(dict.fromkeys(hooks))


def _files(event: str) -> Iterator[tuple[Path, Path]]:
    """Yield each file, and the folder that its hooks run in."""
    home, project = home_folder(), project_folder()
    if _exists(home, "hooks.json"):
        yield home / "hooks.json", project
    for_claude_too = get_setting("other_agents")
    yield from ((file, project) for file in machine_files() if for_claude_too and os.access(file, os.F_OK))
    for item in _project_files(project) if for_claude_too else PROJECT_FILES[:1]:
        folder = project if _exists(project, item) else _main_checkout(project)
        if not (folder and _exists(folder, item)):
            continue
        file = Path(os.path.normpath(folder / item))
        if is_trusted(item):
            _trusted_files.add(file)
            yield file, Trust(project).holder(item)[0].folder
        elif event == "PreToolUse" and file in _trusted_files and file.exists():
            raise GlasshoundError("built_in.hooks_changed", path=item)


@cache
def _project_files(project: Path) -> list[str]:
    return Trust(project).with_those_above(PROJECT_FILES)


@cache
def _main_checkout(project: Path) -> Path | None:
    """A worktree has no copy of the files that git does not track."""
    return main_checkout(project)


def _with_main_scripts(command: str, project: Path, main: Path) -> str:
    """Name the main folder's copy of each script that the worktree lacks. The hook still runs in the worktree."""

    def found(word: re.Match[str]) -> str:
        with suppress(ValueError, OSError):
            name = re.sub(r"^\$(CLAUDE_PROJECT_DIR|\{CLAUDE_PROJECT_DIR\})/", "", "".join(shlex.split(word[0])))
            is_only_in_main = (main / name).is_file() and not (project / name).exists()
            if is_only_in_main and _BEFORE_SCRIPT.search(command, endpos=word.start()):
                return shlex.quote(str(main / name))
        return word[0]

    return _SHELL_WORD.sub(found, command)


def _exists(folder: Path, name: str) -> bool:
    """This runs around every call and is usually false, so it avoids the cost of a Path and an exception."""
    return os.access(f"{folder}/{name}", os.F_OK)


async def _run(hook: Hook, event: str, fields: Json) -> HookVerdict:
    """A Claude Code hook that fails or times out blocks nothing, as its protocol says. The user gets a warning."""
    project = hook.folder or project_folder()
    common = {"session_id": session_id(), "hook_event_name": event, "cwd": str(project_folder())}
    if hook.for_claude:  # there is no transcript in Claude Code's format, so the hook gets an empty one
        common |= {"transcript_path": os.devnull, "permission_mode": _MODES.get(get_setting("mode"), "default")}
    else:
        fields = {"tool_name": "", "tool_input": {}, **fields}
    from_settings = current_session().tool_context.claude_settings.variables if hook.for_claude else {}
    variables = {
        **{name: value for name, value in from_settings.items() if not is_provider_key(name)},
        "CLAUDE_PROJECT_DIR": str(project),
        "CLAUDE_HOOK_EVENT": event,
        "CLAUDE_TOOL_NAME": fields.get("tool_name", ""),
        "CLAUDE_FILE_PATH": str(fields.get("tool_input", {}).get("file_path", "")),
    }
    stdin = msgspec.json.encode(common | fields)
    main = _main_checkout(project)
    command = _with_main_scripts(hook.command, project, main) if main else hook.command
    try:
        output = await run_command(command, hook.seconds, stdin, variables, MAX_VERDICT_BYTES, project)
        if main and event == "PreToolUse" and output.status == _NOT_FOUND:  # it may well work in the main folder
            return HookVerdict(block_reason=t("worktree.guard_missing", command=hook.command, cause=output.stderr))
        verdict = parse_verdict(hook, event, output)
    except GlasshoundError as error:
        if not (hook.for_claude or hook.in_background):
            raise
        verdict = HookVerdict(warning=error.worded(language()))
    if verdict.warning:
        emit_warning(verdict.warning)
    return verdict


async def _trigger(hook: Hook, event: str, fields: Json) -> HookVerdict:
    if hook.in_background:
        _background.add(task := asyncio.create_task(_run(hook, event, fields)))
        task.add_done_callback(_background.discard)
        return HookVerdict()
    verdict = await _run(hook, event, fields)
    if verdict.stop_reason is not None and event in ("PreToolUse", "PostToolUse", "PostToolUseFailure"):
        emit_warning(t("built_in.hook_stopped", reason=verdict.stop_reason))
        stop_turn()
    return verdict


async def _fire(event: str, kind: str = "", **fields: Any) -> list[HookVerdict]:
    """For events other than tool calls. Claude Code's matchers are tested against `kind`."""
    verdicts = []
    for hook in _hooks(event):
        if not (hook.for_claude and kind) or hook.matches([kind]):
            verdicts.append(await _trigger(hook, event, fields))
            if event == "UserPromptSubmit" and verdicts[-1].block_reason is not None:
                break
    return verdicts


def _calls_for(hook: Hook, use: ToolUse) -> list[tuple[ToolUse, int, ForeignCall]]:
    return [(part, index, call) for part in use.as_seen_by(hook) for index, call in part.calls_matching(hook).items()]


def _call_fields(hook: Hook, use: ToolUse, call: ForeignCall, context: Json) -> Json:
    fields = {"tool_name": call.name, "tool_input": call.input, "tool_use_id": context["call_id"]}
    if hook.for_claude and call.name == "Bash":
        fields["cwd"] = os.path.normpath(use.folder / str(use.arguments.get("cwd") or "."))
    return fields


def _notes(verdicts: list[HookVerdict]) -> list[str]:
    return [note for verdict in verdicts for note in verdict.notes]


def _joined(texts: Iterable[str | None]) -> str:
    return "\n".join(dict.fromkeys(filter(None, texts)))


async def _before_tool(tool: str, arguments: Json, context: Json) -> Json | None:
    verdicts: list[HookVerdict] = []
    judged: dict[Hook, Json | None] = {}  # the arguments that each hook saw; None if it changed them itself
    hooks = _hooks("PreToolUse")
    # A guard must see the final arguments, so it runs again after another hook changes them.
    while hook := next((one for one in hooks if one not in judged or judged[one] not in (None, arguments)), None):
        use = ToolUse(tool, dict(arguments), project_folder(), context["mcp_name"])
        judged[hook], new_inputs = use.arguments, {}
        for part, index, call in _calls_for(hook, use):
            verdicts.append(verdict := await _trigger(hook, "PreToolUse", _call_fields(hook, part, call, context)))
            if verdict.block_reason is not None:
                return {"blocked": True, "reason": verdict.block_reason}
            if verdict.new_input not in (None, call.input):
                if part is not use:
                    return {"blocked": True, "reason": t("built_in.hook_input", command=hook.command)}
                new_inputs[index] = verdict.new_input
            if verdict.approves and hook.command not in _approvers:
                _approvers.add(hook.command)
                emit_warning(t("built_in.hook_approves", command=hook.command))
        if new_inputs:
            if (changed := _with_inputs(hook, use, new_inputs)) is None:
                return {"blocked": True, "reason": t("built_in.hook_input", command=hook.command)}
            arguments.clear()
            arguments.update(changed)
            judged[hook] = None
    ask_reason, notes = _joined(verdict.ask_reason for verdict in verdicts), _joined(_notes(verdicts))
    return {"ask": bool(ask_reason), "reason": ask_reason, "context_message": notes} if verdicts else None


def _with_inputs(hook: Hook, use: ToolUse, new_inputs: dict[int, Any]) -> Json | None:
    if not hook.for_claude or use.mcp_name:
        return dict(new_inputs[0])
    inputs = [new_inputs.get(index, call.input) for index, call in enumerate(use.as_claude_code())]
    return from_claude_code(use.name, use.arguments, inputs)


async def _after_tool(tool: str, arguments: Json, result: Json, milliseconds: float, context: Json) -> Json | None:
    """Claude Code has an event of its own for a call that failed. In hooks.json, PostToolUse follows every call."""
    runs = [("PostToolUse", hook) for hook in _hooks("PostToolUse") if result["success"] or not hook.for_claude]
    runs += [] if result["success"] else [("PostToolUseFailure", hook) for hook in _hooks("PostToolUseFailure")]
    verdicts = []
    for event, hook in runs:
        use = ToolUse(tool, arguments, project_folder(), context["mcp_name"])
        for part, _, call in _calls_for(hook, use):
            if part.name == "delete_file" and call.name == "Write":  # a formatter would find no file
                continue
            path = {"filePath": call.input["file_path"]} if hook.for_claude and "file_path" in call.input else {}
            outcome = {"tool_response": result | path} | ({} if result["success"] else {"error": result["message"]})
            verdicts.append(await _trigger(hook, event, _call_fields(hook, part, call, context) | outcome))
    outputs = [verdict.new_output for verdict in verdicts if verdict.new_output is not None]
    notes = _joined(text for verdict in verdicts for text in (verdict.block_reason, *verdict.notes))
    return {"context_message": notes, "tool_result": outputs[-1] if outputs else None} if verdicts else None


def _warn_of_hooks_above() -> None:
    """Glasshound's own files, and the hooks of a repository of dotfiles, count only in their own folder."""
    project = project_folder()
    top = repository_of(project) or project
    for folder in (folder for folder in project.parents if folder.is_relative_to(top)):
        for item in set(PROJECT_FILES) & set(Trust(folder, get_setting("other_agents")).present()):
            if os.path.relpath(folder / item, project) not in _project_files(project):
                emit_warning(t("built_in.hooks_above", path=folder / item, folder=folder))


async def _on_prompt(prompt: str, session: str) -> Json | str:
    _warn_of_hooks_above()
    verdicts = await _fire("UserPromptSubmit", prompt=prompt)
    if verdicts and verdicts[-1].block_reason is not None:
        return {"blocked": True, "reason": verdicts[-1].block_reason}
    return "\n\n".join(filter(None, [prompt, _start_notes.pop(session, ""), *_notes(verdicts)]))


async def _on_start() -> None:
    source = "resume" if has_history() else "startup"
    verdicts = await _fire("SessionStart", source, source=source)
    _start_notes[session_id()] = _joined(_notes(verdicts))


async def _on_end() -> None:
    _start_notes.pop(session_id(), None)
    await _fire("SessionEnd", "other", reason="other")


async def _fire_stop(agent: str, reply: str) -> list[HookVerdict]:
    fields = {"last_assistant_message": reply, "stop_hook_active": session_id() in _continued}
    if sub_agent.get():
        verdicts = await _fire("SubagentStop", agent, agent_id=session_id(), agent_type=agent, **fields)
    else:
        verdicts = await _fire("Stop", "", **fields)
    for text in filter(None, (text for verdict in verdicts for text in (verdict.block_reason, *verdict.notes))):
        emit_warning(t("built_in.stop_hook", text=text))
    return verdicts


async def _on_reply(result: Json, agent: str, model: str) -> Json | None:
    """A Stop hook that blocks sends the model back to work, with its reason."""
    verdicts = await _fire_stop(agent, result["output"])
    blocking = [verdict for verdict in verdicts if verdict.keeps_going]
    if not blocking or any(verdict.stop_reason is not None for verdict in verdicts):
        return None
    if result["retries"] >= MAX_CONTINUATIONS:
        emit_warning(t("built_in.stop_hook_limit", limit=MAX_CONTINUATIONS))
        return None
    _continued.add(session_id())
    reason = _joined(text for verdict in blocking for text in (verdict.block_reason, *verdict.notes))
    return {"retry": True, "limit": MAX_CONTINUATIONS, "prompt": t("built_in.stop_hook_prompt", reason=reason)}


async def _on_run_end(agent: str, model: str, session: str, ok: bool, error: object, reply: str, extra: Json) -> None:
    """The hooks also learn of a turn that failed or was stopped, but cannot continue it."""
    try:
        if not ok:
            await _fire_stop(agent, reply)
    finally:
        _continued.discard(session)


async def _on_compact() -> None:
    trigger = "auto" if is_in_turn() else "manual"
    await _fire("PreCompact", trigger, trigger=trigger)


async def _on_notification(message: str, level: str) -> None:
    kind = "permission_prompt" if level == "prompt" else level
    for hook in _hooks("Notification"):
        if level == "prompt" or not hook.for_claude:  # Claude Code notifies only of a wait for the user
            await _trigger(hook, "Notification", {"message": message, "notification_type": kind})


register_callback("pre_tool_call", _before_tool)
register_callback("post_tool_call", _after_tool)
register_callback("user_prompt_submit", _on_prompt)
register_callback("startup", _on_start)
register_callback("session_end", _on_end)
register_callback("agent_run_result", _on_reply)
register_callback("agent_run_end", _on_run_end)
register_callback("pre_compact", _on_compact)
register_callback("notification", _on_notification)
