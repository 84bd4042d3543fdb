"""Events as text, the same in every front end."""

import re
from datetime import datetime

import msgspec

from glasshound.core import events
from glasshound.core.i18n import Lang, translate
from glasshound.tools.files.patch_format import named_files

# Escape sequences could redraw the screen, and direction marks could disguise a command.
UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2060\u2066-\u2069]")

_SHELLS = ("agent_run_shell_command", "shell", "run_shell_command", "bash")

# No view draws these as they come, beyond any line from `describe_event`.
Minor = (
    events.Instructions | events.ModelInfo | events.Snapshot | events.SubAgentUsage | events.Notice | events.ModeChanged
    | events.HistoryEdit | events.Rewind | events.MediaDropped | events.Orientation | events.Job
    | events.FolderRules | events.ResultsCleared | events.SubAgentChanges | events.JobChanges
    | events.PromptChanged | events.PluginAction | events.PluginMessage | events.PluginError
)  # fmt: skip
RequestDetail = events.Request | events.Context | events.Prefill | events.ModelEnd  # drawn only in the Loop tab


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on."""
    if text.replace("\n", "").isprintable():  # as nearly all text is, and this is quicker than a search
        return text
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def format_time(when: float) -> str:
    return datetime.fromtimestamp(when).isoformat(" ", "minutes")


def collapse_padding(command: str) -> str:
    """Replace a long run of spaces or blank lines by its count, since it could hide part of a command."""
    command = re.sub(r"[^\S\n]{41,}", lambda run: f" ⟨␣ ×{len(run[0])}⟩ ", command)
    return re.sub(r"(?:[^\S\n]*\n){4,}", lambda run: f"\n⟨↵ ×{len(run[0].splitlines())}⟩\n", command)


def on_one_line(text: str) -> str:
    """Mark where lines end, or two commands would read as one with more arguments."""
    return " ↵ ".join(" ".join(row.split()) for row in text.split("\n") if row.strip())


def command_rows(call: events.ToolCall) -> list[str]:
    """Return the rows of a shell call's command, if it has several."""
    command = call.arguments.get("command") if call.name in _SHELLS else None
    rows = collapse_padding(command).strip("\n").split("\n") if isinstance(command, str) else []
    return rows if len(rows) > 1 else []


def own_text(result: events.ToolResult) -> str:
    """Return the observation without the notes that follow it: of changed files, and of a repeat."""
    text = _without_repeat(result)
    return text.rpartition("\n")[0] if result.from_snapshots else text


def failure_excerpt(result: events.ToolResult, rows: int = 12, width: int = 300) -> str:
    """A program's verdict is at the end of its output. A tool's own message begins with what happened."""
    lines = [
        line if len(line) <= width else f"{line[: width // 2]}…{line[-width // 2 :]}"
        for line in own_text(result).strip().split("\n")
    ]
    if len(lines) > rows + 1:
        head = 0 if result.name in (*_SHELLS, "shell_job", "run_python") else rows // 2
        lines[head : len(lines) - rows + head] = ["…"]
    return "\n".join(lines)


def changes_note(result: events.ToolResult) -> str:
    """Return the line that lists the files which a program changed."""
    return _without_repeat(result).rpartition("\n")[2] if result.from_snapshots else ""


def answers_in(result: events.ToolResult, asked: events.Question) -> list[tuple[str, str]]:
    """Return each question with the user's answer, if the result has them. An MCP server's answers go only to it."""
    try:
        answers = msgspec.json.decode(own_text(result))["answers"]
        given = [", ".join(filter(None, [*one["selected_options"], one["other_text"]])) for one in answers]
    except (msgspec.DecodeError, KeyError, TypeError):
        return []
    return [(one["question"], answer) for one, answer in zip(asked.questions, given, strict=False)]


def _without_repeat(result: events.ToolResult) -> str:
    return result.observation.rpartition("\n\n")[0] if result.repeated else result.observation


def call_line(call: events.ToolCall, width: int = 120) -> str:
    values = (
        value if isinstance(value, str) and not index else f"{name}={msgspec.json.encode(value).decode()}"
        for index, (name, value) in enumerate(call.arguments.items())
    )
    files = ", ".join(named_files(call.name, call.arguments))
    line = on_one_line(" ".join([call.name, *([files] if files else values)])[: 4 * width])
    return printable(line if len(line) <= width else line[: width - 1] + "…") + translation_mark(call)


def translation_mark(call: events.ToolCall) -> str:
    """Name what the model called, if that was translated into the call shown."""
    return f" ← {printable(call.called)}" if call.called else ""


def describe_event(event: events.Event, lang: Lang) -> str | None:
    """Return the line to show for an event that is neither model output nor a call, if it has one."""
    match event:
        case events.Retry():
            cause = event.worded(lang)
            return translate("events.retry", lang, cause=cause, seconds=event.seconds, attempt=event.attempt)
        case events.Notice() | events.Error():
            return event.worded(lang)
        case events.CompactionStart():
            code = "events.compacting_with_focus" if event.focus else "events.compacting"
            return translate(code, lang, tokens=event.tokens, focus=event.focus)
        case events.Compaction(hidden=hidden, result_characters=characters):
            parts = [translate(f"events.{event.strategy}", lang, count=len(hidden))] if hidden else []
            parts += [translate("events.shortened", lang, characters=characters)] if characters else []
            parts += [translate("events.size_now", lang, tokens=event.tokens)] if event.tokens else []
            return " ".join(parts)
        case events.ResultsCleared():
            return translate("context.results_cleared", lang, count=len(event.notes), tokens=event.tokens)
        case events.FolderRules():
            return translate("context.rules_given", lang, path=event.path)
        case events.PluginMessage():
            return event.text
        case events.PluginError():
            return translate("plugins.failed", lang, plugin=event.plugin, phase=event.phase, cause=event.cause)
        case events.PluginAction(action=action) if action != "added_note":
            detail = msgspec.json.encode(event.arguments).decode() if event.arguments else event.text
            return translate(f"plugins.did_{action}", lang, plugin=event.plugin, detail=detail[:300]).strip()
        case events.Fork():
            return translate("fork.forked", lang, ancestor=event.ancestor, step=event.at, session=event.session)
        case events.PromptChanged() if event.is_expansion:
            return translate("skills.filled_in", lang, name=event.plugin)
        case events.PromptChanged():
            return translate("plugins.did_changed_prompt", lang, plugin=event.plugin)
        case events.ModeChanged():
            about = translate(f"commands.mode_{event.mode}", lang)
            return translate("commands.mode_now", lang, mode=event.mode, about=about)
        case events.Job(state=state) if state not in ("running", "stopped", "lost"):  # a call's result says the rest
            return translate(f"jobs.{state}", lang, job=event.job, command=event.command, status=event.status)
        case events.JobChanges():
            return translate("jobs.changed_files", lang, job=event.job, count=len(event.changed))
        case events.HistoryEdit(action="restart"):
            return translate("watch.restarted", lang)
        case events.HistoryEdit() if event.turns:
            return translate("events.turns_hidden", lang, count=event.turns)
        case events.HistoryEdit():
            return translate("events.hidden", lang, count=len(event.hidden))
        case events.Rewind():
            what = "both" if event.conversation and event.files else "files" if event.files else "conversation"
            code = "rewind.taken_back" if event.undoes else f"rewind.did_{what}"
            if event.path:
                code = "changes.did_undo" if event.undoes else f"changes.did_{'turn' if event.to_turn else 'session'}"
                code = code if event.changed else "changes.did_nothing"
            done = translate(code, lang, turn=event.to_turn, count=len(event.changed), path=event.path)
            saved = [translate("rewind.saved_in", lang, folder=event.saved_in)] if event.saved_in else []
            return "\n".join([done, *saved, *(message.worded(lang) for message in event.left)])
        case events.MediaDropped():
            return translate("events.media_dropped", lang, name=event.media.name)
        case events.Approval(by="nobody", reason=str(reason)):
            return translate("events.nobody_in_any_mode", lang, reason=reason)
        case events.Approval(by="nobody"):
            return translate("events.nobody", lang)
        case events.Approval(rule=str(rule)):
            return translate("events.rule_saved", lang, rule=rule)
        case events.Reminder(cause="turn.plan_approved"):
            return translate("events.plan_approved", lang)
        case events.Reminder(cause="turn.going_in_circles" | "turn.nothing_runs"):
            return translate("events.warned", lang)
        case events.Reminder(cause="output.does_not_fit"):
            return translate("output.sent_back", lang)
        case events.Parsed(errors=errors) if errors:
            return translate("events.unreadable", lang, errors=" ".join(error.worded(lang) for error in errors))
        case events.RunEnd(stop_reason=reason) if reason not in ("no_tool_call", "error"):
            return translate(f"events.{reason}", lang)
    return None


def progress_line(progress: events.Progress, lang: Lang) -> str:
    if progress.stage == "silence":
        return translate("events.silence", lang, seconds=progress.done)
    stage = translate(f"events.{progress.stage}", lang)
    if not progress.total or (progress.stage == "download" and progress.total < 10**7):  # small files come first
        return f"{stage}…"
    size = f" ({progress.done / 1e6:,.0f} / {progress.total / 1e6:,.0f} MB)" if progress.stage == "download" else ""
    return f"{stage}: {progress.done / progress.total:.0%}{size}"
