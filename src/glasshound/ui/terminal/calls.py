"""Renders a tool call and its result."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from glasshound.core.events import ApprovalRequest, ToolCall, ToolResult
from glasshound.core.i18n import Lang, translate
from glasshound.tools.files.patch_format import named_files
from glasshound.tools.redraws import last_frames, shown_rows
from glasshound.tools.shell.tools import agent_run_shell_command as shell
from glasshound.tools.shell.tools import shell_job
from glasshound.ui.render.events import call_line, collapse_padding, command_rows, own_text, translation_mark
from glasshound.ui.terminal import blocks
from glasshound.ui.terminal.blocks import Prefixed, indented, line, note, plain

OUTPUT_LINES, DIFF_LINES, COMMAND_LINES = 6, 80, 8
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
        """Everything that the user is asked to approve, uncut."""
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
            yield indented(blocks.Diff(request.diff.rstrip("\n").split("\n"), names=self._has_several_files))
            return
        for name, value in rest.items():
            if value != request.subject:
                yield indented(plain(f"{name} = {msgspec.json.encode(value).decode()}"))

    def ended(self, result: ToolResult, lang: Lang, heading_shown: bool) -> Iterator[RenderableType]:
        summary, detail = self._summary(result, lang)
        summary = summary[:500] + translation_mark(self.call)
        own_row = heading_shown or detail or command_rows(self.call) or result.outcome in ("failed", "invalid")
        colour = _COLOURS.get(result.outcome, "yellow")
        if not heading_shown:
            mark = "● " if result.outcome == "ok" else "✗ "
            yield self._heading(mark, colour, "" if own_row else summary)
            yield from self._rest_of_command(lang)
        if result.diff and result.diff != self.diff_shown:
            lines = result.diff.rstrip("\n").split("\n")
            yield indented(blocks.Diff(lines[:DIFF_LINES], names=result.from_snapshots or self._has_several_files))
            if len(lines) > DIFF_LINES:
                yield note(translate("terminal.more_diff", lang, count=len(lines) - DIFF_LINES))
        if len(detail) > OUTPUT_LINES:
            yield note(translate("terminal.earlier_lines", lang, count=len(detail) - OUTPUT_LINES))
        yield from (indented(_row(text)) for text in detail[-OUTPUT_LINES:])
        if own_row:
            yield Prefixed("  └ ", plain(summary, "dim" if result.outcome == "ok" else colour))
        yield from (indented(plain(translate("sandbox.picture", lang, path=path))) for path in result.images)

    def _summary(self, result: ToolResult, lang: Lang) -> tuple[str, list[str]]:
        """Return a one-line summary, and any further lines worth showing."""
        lines = [text for text in own_text(result).split("\n") if text.strip()] or [""]
        if result.outcome in ("refused", "stopped", "interrupted"):
            return translate(f"events.{result.outcome}", lang), []
        if self.is_command or self.call.name == shell_job.name:
            return lines[-1].strip("[]"), lines[:-1]
        if self.call.name == "run_python":
            return lines[-1], lines[:-1]
        if self.output and not result.edit_diff:  # a sub-agent's calls
            return lines[0], shown_rows(self.output)
        if result.outcome != "ok":
            return lines[0], []
        if result.edit_diff:
            return lines[0], lines[1:]
        count = own_text(result).rstrip("\n").count("\n") + 1
        return lines[0] if count == 1 else translate("terminal.lines", lang, count=count), []

    def _rest_of_command(self, lang: Lang) -> Iterator[RenderableType]:
        """The rows of a command below its first, which is in the heading, and then its other arguments."""
        if not (rows := command_rows(self.call)):
            return
        yield from (Prefixed("  │ ", _row(row, "")) for row in rows[1:COMMAND_LINES])
        if len(rows) > COMMAND_LINES:
            yield Prefixed("  │ ", _row(translate("jobs.more_command", lang, count=len(rows) - COMMAND_LINES)))
        if others := {name: value for name, value in self.call.arguments.items() if name != "command"}:
            yield indented(_row(call_line(ToolCall("", "", {"command": ""} | others))))

    def _heading(self, mark: str, colour: str, summary: str = "") -> Prefixed:
        arguments = {name: value for name, value in self.call.arguments.items() if name not in _DRAWN_ELSEWHERE}
        if rows := command_rows(self.call):
            arguments = {"command": rows[0]}
        name = "$" if self.is_command else self.call.name
        subject = call_line(ToolCall("", self.call.name, arguments)).removeprefix(self.call.name).lstrip()
        return Prefixed(mark, _Heading(line((name, "bold"), (subject, "")), line((summary, "dim"))), colour)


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


def _row(text: str, style: str = "dim") -> RenderableType:
    row = plain(text[:1000], style)
    row.no_wrap, row.overflow = True, "ellipsis"
    return row
