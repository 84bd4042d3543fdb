"""Renders a tool call and its result."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from glasshound.core.events import ApprovalRequest, ToolCall, ToolResult
from glasshound.core.i18n import Lang, translate
from glasshound.tools.files.diff import by_file
from glasshound.tools.files.patch_format import named_files
from glasshound.tools.redraws import last_frames, shown_rows
from glasshound.tools.shell.tools import agent_run_shell_command as shell
from glasshound.tools.shell.tools import shell_job
from glasshound.ui.render.events import (
    call_line,
    changes_note,
    collapse_padding,
    command_rows,
    own_text,
    translation_mark,
)
from glasshound.ui.terminal import blocks
from glasshound.ui.terminal.blocks import Prefixed, indented, line, note, plain

OUTPUT_LINES, DIFF_LINES, COMMAND_LINES, DELETED_LINES = 6, 80, 8, 10
REPORT_HEAD, REPORT_TAIL = 8, 4
_DELETION = re.compile(r"--- .*\n\+\+\+ /dev/null\n@@ -1,\d+ \+0,0 @@\n")
_PLACE_IN_FILE = re.compile(r"\S.*?:\d+: ")
_RUNNING_JOB = re.compile(r"\[\D*(\d+).*shell_job")  # as the model is told of one
_DRAWN_ELSEWHERE = {"content", "replacements", "snippet", "delete_snippet", "payload", "source", "questions", "todos"}
_COLOURS = {"ok": "green", "failed": "red", "invalid": "red"}


@dataclass
class CallView:
    call: ToolCall
    output: str = ""  # the tail of it
    diff_shown: str | None = None

    @property
    def is_command(self) -> bool:
        return self.call.name in (shell.name, *shell.aliases)

    @property
    def _has_several_files(self) -> bool:
        return len(named_files(self.call.name, self.call.arguments)) > 1

    def add_output(self, text: str) -> None:
        self.output = last_frames(self.output + text)[-4000:]

    def running(self, heading_shown: bool, lang: Lang) -> Iterator[RenderableType]:
        """`heading_shown` means that the call is printed just above, where it was approved."""
        if not heading_shown:
            yield self._heading("○ ", "dim")
            yield from self._rest_of_command(lang)
        yield from (indented(_row(text)) for text in shown_rows(self.output)[-OUTPUT_LINES:])

    def proposed(self, request: ApprovalRequest, lang: Lang) -> Iterator[RenderableType]:
        """Everything that would be run or written, uncut."""
        self.diff_shown = request.diff
        rest = dict(request.arguments)
        if request.agent:
            yield plain(translate("agents.asks", lang, agent=request.agent), "dim")
        if self.is_command:
            first, *rows = collapse_padding(str(rest.pop("command"))).strip("\n").split("\n")
            yield blocks.Diff([f"$ {first}", *(f"│ {row}" for row in rows)])  # a Diff, because that marks wrapped rows
        else:
            title = f"{request.name} {request.subject}".removesuffix(f" {request.name}")
            yield Prefixed("● ", plain(title, "bold"), "yellow")
        if request.diff:
            parts = by_file(request.diff)
            for part in parts:
                yield from diff_rows(part, len(parts) > 1 or self._has_several_files, None, lang)
            if len(parts) > 1:  # the heading has scrolled away by now
                yield from (Prefixed("  • ", plain(_file_label(part, lang), "bold")) for part in parts)
            return
        for name, value in rest.items():
            if value != request.subject:
                yield indented(plain(f"{name} = {msgspec.json.encode(value).decode()}"))

    def ended(self, result: ToolResult, lang: Lang, heading_shown: bool) -> Iterator[RenderableType]:
        output, (summary, *notes) = self._output_and_report(result, lang)
        summary = summary[:500] + translation_mark(self.call)
        failed = result.outcome in ("failed", "invalid")
        own_row = heading_shown or output or notes or failed or command_rows(self.call)
        colour = _COLOURS.get(result.outcome, "yellow")
        if not heading_shown:
            mark = "● " if result.outcome == "ok" else "✗ "
            yield self._heading(mark, colour, "" if own_row else summary)
            yield from self._rest_of_command(lang)
        if result.edit_diff and result.edit_diff != self.diff_shown:
            yield from diff_rows(result.edit_diff, self._has_several_files, DIFF_LINES, lang)
        if len(output) > OUTPUT_LINES:
            yield note(translate("terminal.earlier_lines", lang, count=len(output) - OUTPUT_LINES))
        yield from (indented(_row(text)) for text in output[-OUTPUT_LINES:])
        if own_row:
            yield Prefixed("  └ ", plain(summary, "dim" if result.outcome == "ok" else colour))
            yield from _notes(notes, lang)
        if result.diff and result.from_snapshots:
            yield indented(plain(changes_note(result).strip("[]"), "bold"))
            yield from diff_rows(result.diff, True, DIFF_LINES, lang)
        yield from (indented(plain(translate("sandbox.picture", lang, path=path))) for path in result.images)

    def _output_and_report(self, result: ToolResult, lang: Lang) -> tuple[list[str], list[str]]:
        """Split a result into a program's output, whose end matters most, and at least one line of the tool's own."""
        lines = [text for text in own_text(result).split("\n") if text.strip()] or [""]
        if result.outcome in ("refused", "stopped", "interrupted"):
            return [], [translate(f"events.{result.outcome}", lang)]
        if result.outcome == "invalid":  # the schema that follows is for the model
            return [], [re.sub(r'\{"type":"object".*', "…", lines[0])]
        if self.is_command or self.call.name == shell_job.name:
            if running := _RUNNING_JOB.match(lines[-1]):
                return lines[:-1], [translate("terminal.job_running", lang, job=running[1])]
            return lines[:-1], [lines[-1].strip("[]")]
        if self.call.name == "run_python":
            return lines[:-1], lines[-1:]
        if self.output and not result.edit_diff:  # a sub-agent's calls
            return shown_rows(self.output), lines[:1]
        if result.outcome != "ok" or result.edit_diff:
            return [], lines
        count = own_text(result).rstrip("\n").count("\n") + 1
        return [], [lines[0] if count == 1 else translate("terminal.lines", lang, count=count)]

    def _rest_of_command(self, lang: Lang) -> Iterator[RenderableType]:
        """The rows of a command below its first, which is in the heading, and then its other arguments."""
        if not (rows := command_rows(self.call)):
            return
        yield from (Prefixed("  │ ", _row(row, "")) for row in rows[1:COMMAND_LINES])
        if len(rows) > COMMAND_LINES:
            yield Prefixed("  │ ", _row(translate("jobs.more_command", lang, count=len(rows) - COMMAND_LINES)))
        if options := self._command_options():
            yield indented(_row(options))

    def _command_options(self) -> str:
        """In brackets, so that they do not read as the command's last words."""
        others = {name: value for name, value in self.call.arguments.items() if name != "command"}
        return f"({call_line(ToolCall('', '', {'command': ''} | others))})" if others else ""

    def _heading(self, mark: str, colour: str, summary: str = "") -> Prefixed:
        arguments = {name: value for name, value in self.call.arguments.items() if name not in _DRAWN_ELSEWHERE}
        options = ""
        if rows := command_rows(self.call):
            arguments = {"command": rows[0]}
        elif self.is_command and "command" in arguments:
            arguments, options = {"command": arguments["command"]}, self._command_options()
        name = "$" if self.is_command else self.call.name
        subject = call_line(ToolCall("", self.call.name, arguments)).removeprefix(self.call.name).lstrip()
        call = line((name, "bold"), (subject, ""), (options, "dim"))
        return Prefixed(mark, _Heading(call, line((summary, "dim"))), colour)


@dataclass
class _Heading:
    """One row. A long call leaves a third of it to the result."""

    call: Text
    result: Text

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        row = self.call.copy()
        if self.result:
            row.truncate(options.max_width - min(self.result.cell_len + 3, options.max_width // 3), overflow="ellipsis")
            row.append(" · ", "dim").append_text(self.result)
        yield row


def diff_rows(diff: str, names: bool, limit: int | None, lang: Lang) -> Iterator[RenderableType]:
    """Show only the start of a deleted file, which would push the other changes out of sight."""
    lines: list[str] = []
    for part in by_file(diff):
        rows = part.rstrip("\n").split("\n")
        kept = 3 + DELETED_LINES  # after the two names and the hunk's header
        if _DELETION.match(part) and len(rows) > kept + 1:
            rows[kept:] = [translate("terminal.more_deleted", lang, count=len(rows) - kept)]
        lines += rows
    yield indented(blocks.Diff(lines[:limit], names))
    if limit and len(lines) > limit:
        yield note(translate("terminal.more_diff", lang, count=len(lines) - limit))


def _file_label(diff: str, lang: Lang) -> str:
    old, new = (row[4:] for row in diff.split("\n", 2)[:2])
    if "/dev/null" in (old, new):
        code, name = ("jobs.added", new) if old == "/dev/null" else ("jobs.removed", old)
        return translate(code, lang, path=name[2:])
    return " → ".join(dict.fromkeys([old[2:], new[2:]]))


def _notes(lines: list[str], lang: Lang) -> list[RenderableType]:
    """Keep both ends: the start says what happened, and the end has the verdict of a check."""
    if (left_out := len(lines) - REPORT_HEAD - REPORT_TAIL) > 1:
        lines = [*lines[:REPORT_HEAD], translate("terminal.more_lines", lang, count=left_out), *lines[-REPORT_TAIL:]]
    return [Prefixed("    ", plain(text[:300], "yellow" if _PLACE_IN_FILE.match(text) else "dim")) for text in lines]


def _row(text: str, style: str = "dim") -> RenderableType:
    row = plain(text[:1000], style)
    row.no_wrap, row.overflow = True, "ellipsis"
    return row
