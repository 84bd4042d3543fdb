"""Maps events to the protocol's session updates."""

import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, assert_never

import msgspec
from acp import schema

from glasshound.core import events
from glasshound.core.files import expand_user, real_path
from glasshound.core.i18n import Lang
from glasshound.core.messages import Media
from glasshound.journal.store import Journal
from glasshound.models.hosted.protocol import as_object, as_text
from glasshound.tools.files.diff import by_file
from glasshound.tools.files.patch_format import named_files
from glasshound.tools.redraws import last_frames, shown_rows
from glasshound.tools.session_tools import Todo
from glasshound.ui.render.events import Minor, RequestDetail, call_line, describe_event, progress_line

Update = Any  # the schema has no name for their union
CallContent = schema.ContentToolCallContent | schema.FileEditToolCallContent
_DescribedOnly = (
    Minor | RequestDetail | events.RunStart | events.Fork | events.Steering | events.Progress | events.Retry
    | events.Parsed | events.ApprovalRequest | events.Approval | events.Question | events.SubAgentStart
    | events.Reminder | events.CompactionStart | events.Compaction | events.Error | events.RunEnd
)  # fmt: skip
LIVE_OUTPUT = 4000  # characters; each update replaces the one before
_KINDS: dict[schema.ToolKind, tuple[str, ...]] = {
    "read": ("read_file", "load_image_for_analysis", "read"),
    "search": ("list_files", "grep", "ls", "find"),
    "edit": (
        "create_file",
        "replace_in_file",
        "delete_snippet",
        "edit_file",
        "apply_patch",
        "edit_notebook",
        "edit",
        "write",
    ),
    "delete": ("delete_file",),
    "execute": ("agent_run_shell_command", "shell", "run_shell_command", "run_python", "bash"),
    "think": ("agent_share_your_reasoning", "update_todos"),
}
_STATUSES: dict[str, schema.PlanEntryStatus] = {"pending": "pending", "doing": "in_progress", "done": "completed"}


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=text)


def media_block(media: Media, journal: Journal) -> Any:
    """The protocol has no block for a video."""
    if media.kind not in ("image", "audio"):
        return text_block(f" {media.name}")
    kind = schema.ImageContentBlock if media.kind == "image" else schema.AudioContentBlock
    return kind(data=b64encode(journal.blob(media.digest)).decode(), mime_type=media.media_type)


def agent_message(text: str) -> Update:
    return schema.AgentMessageChunk(content=text_block(text))


def fenced(text: str, language: str = "") -> str:
    """Editors render Markdown, so fence text to keep it literal."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def as_content(text: str) -> CallContent:
    return schema.ContentToolCallContent(content=text_block(text))


def diff_content(diff: str, folder: Path, *given: str) -> list[CallContent]:
    """Return each hunk's old and new text. `given` has the paths in the call's arguments."""
    named = {real_path(folder / expand_user(path)) for path in given}
    return [content for part in by_file(diff) for content in _file_content(part, folder, named)]


def _file_content(diff: str, folder: Path, named: set[Path]) -> list[CallContent]:
    head, *hunks = re.split(r"(?m)^@@ .* @@\n", diff)
    names = re.fullmatch(r"--- (.+)\n\+\+\+ (.+)\n", head)
    # A truncated diff says so in its last line, which the editor's own diff view would lose.
    if not (hunks and names) or re.search(r"(?m)^[^ +\\\n-]", hunks[-1]):
        return [as_content(fenced(diff, "diff"))]
    if "/dev/null" not in names.groups() and names[1][2:] != names[2][2:]:  # that view cannot show a move either
        return [as_content(fenced(diff, "diff"))]
    name = (names[1] if names[2] == "/dev/null" else names[2])[2:]
    # A diff names a file outside the project without its first slash.
    outside = Path("/", name) in named
    path = str(Path("/", name) if outside else folder / name)

    def side(hunk: str, sign: str) -> str:
        lines = re.findall(rf"(?m)^[ {sign}](.*)\n(\\)?", hunk)  # a backslash follows a line that has no newline
        return "".join(line if unended else f"{line}\n" for line, unended in lines)

    return [
        schema.FileEditToolCallContent(
            path=path, old_text=None if names[1] == "/dev/null" else side(hunk, "-"), new_text=side(hunk, "+")
        )
        for hunk in hunks
    ]


class UpdateMapper:
    def __init__(self, folder: Path, lang: Lang) -> None:
        self._folder, self._lang = folder, lang
        self._streamed = False  # whether the step's output was sent as it streamed
        self._is_silent = False  # whether the last event said that the server is silent
        self._output: dict[str, str] = {}
        self.calls: dict[str, list[str]] = {}  # the calls sent to the editor, each with the paths that it names

    def updates(self, event: events.AnyEvent) -> Iterator[Update]:
        was_silent, self._is_silent = self._is_silent, isinstance(event, events.Progress) and event.stage == "silence"
        match event:
            case events.Progress(stage="silence") if not was_silent:  # once, since a message cannot be redrawn
                yield agent_message(f"\n\n{fenced(progress_line(event, self._lang))}\n\n")
            case events.StepStart():
                self._streamed = False
            case events.Delta(channel=channel) | events.Token(channel=channel, special=False) if channel != "tool_call":
                self._streamed = True
                yield from _chunks(event.text, channel)
            case events.Parsed() if not self._streamed:
                yield from _chunks(event.thinking, "thinking")
                yield from _chunks(event.reply, "reply")
                yield from self._described(event)
            case events.ToolCall():
                yield from self._call(event)
            case events.ToolStart(call_id=id):
                yield schema.ToolCallProgress(tool_call_id=id, status="in_progress")
            case events.ToolOutput(call_id=id):
                self._output[id] = last_frames(self._output.get(id, "") + event.text)[-LIVE_OUTPUT:]
                live = "\n".join(shown_rows(self._output[id]))
                yield schema.ToolCallProgress(tool_call_id=id, content=[as_content(fenced(live))])
            case events.ToolResult(call_id=id):
                self._output.pop(id, None)
                shown: list[Any] = [as_content(fenced(event.observation))]
                if event.diff and event.from_snapshots:
                    shown += diff_content(event.diff, self._folder, *event.changed)
                elif event.diff:
                    shown = diff_content(event.diff, self._folder, *self.calls.get(id, ()))
                status: schema.ToolCallStatus = "completed" if event.outcome == "ok" else "failed"
                yield schema.ToolCallProgress(tool_call_id=id, status=status, content=shown)
            case events.JobChanges():
                yield from self._described(event)
                yield agent_message(f"{fenced(event.diff, 'diff')}\n\n")
            case events.Delta() | events.Token() | events.RunEnd(stop_reason="user_stopped"):
                pass
            case _ if isinstance(event, _DescribedOnly):
                yield from self._described(event)
            case _:
                assert_never(event)

    def _described(self, event: events.AnyEvent) -> Iterator[Update]:
        if text := describe_event(event, self._lang):
            yield agent_message(f"\n\n{fenced(text)}\n\n")

    def _call(self, call: events.ToolCall) -> Iterator[Update]:
        arguments = as_object(call.arguments.get("payload")) or call.arguments
        path = as_text(arguments.get("file_path") or arguments.get("path"))
        paths = self.calls[call.call_id] = [path] if path else named_files(call.name, arguments)
        yield schema.ToolCallStart(
            tool_call_id=call.call_id,
            title=call_line(call),
            kind=next((kind for kind, names in _KINDS.items() if call.name in names), "other"),
            status="pending",
            locations=[schema.ToolCallLocation(path=str(self._folder / expand_user(one))) for one in paths] or None,
            raw_input=call.arguments,
        )
        if call.name == "update_todos":
            with suppress(msgspec.ValidationError):  # the call's result will say so
                todos = msgspec.convert(call.arguments.get("todos"), list[Todo])
                entries = [
                    schema.PlanEntry(content=t.text, priority="medium", status=_STATUSES[t.status]) for t in todos
                ]
                yield schema.AgentPlanUpdate(entries=entries)


def _chunks(text: str, channel: events.Channel) -> Iterator[Update]:
    if text:
        yield agent_message(text) if channel == "reply" else schema.AgentThoughtChunk(content=text_block(text))
