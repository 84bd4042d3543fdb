"""Renders events. What is finished is printed, and what is still open is redrawn in each frame."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, assert_never

import msgspec
from rich.console import Group, RenderableType

from glasshound.core import events
from glasshound.core.i18n import Lang, translate
from glasshound.engine.session import Session
from glasshound.journal.store import CHECKPOINT_LOADED
from glasshound.tools.session_tools import Todo
from glasshound.ui.commands.setup import short_path
from glasshound.ui.render.events import Minor, RequestDetail, describe_event, progress_line
from glasshound.ui.terminal import blocks
from glasshound.ui.terminal.blocks import Prefixed, indented, line, note, plain
from glasshound.ui.terminal.calls import DIFF_LINES, CallView, diff_rows
from glasshound.ui.terminal.screen import Screen

if TYPE_CHECKING:
    from glasshound.ui.terminal.markdown.stream import MarkdownStream

PROMPT_LINES, PROMPT_CHARACTERS = 50, 5000
REPLAYED_TURNS, REPLAYED_EXCHANGES = 3, 40
OPEN_TODOS = 7
_PassedOver = (
    Minor | RequestDetail | events.Fork | events.Progress | events.CompactionStart | events.Compaction | events.Reminder
    | events.ApprovalRequest | events.Approval | events.Question | events.SubAgentStart
    | events.ToolStart | events.ToolOutput | events.ToolResult
)  # fmt: skip


class Transcript:
    def __init__(self, screen: Screen, session: Session) -> None:
        self.screen, self.session = screen, session
        self.progress: str | None = None
        self._stream: MarkdownStream | None = None
        self._channel = ""
        self._streamed: set[str] = set()  # the channels that this request has written to
        self._printed_before = 0  # the count of printed blocks before it first did
        self._calls: dict[str, CallView] = {}
        self._last_call = ("", -1, False)  # its id, the count of blocks after it, and whether it took one line
        self._todos: list[Todo] = []
        self._replaying = False  # if not, a command has been shown as it was entered
        self._unread = False  # whether steering has come since the last step began

    @property
    def lang(self) -> Lang:
        return self.session.settings.lang

    def replay(self) -> None:
        """Print the latest turns that the model still reads."""
        exchanges = [e for e in self.session.recorder.conversation.exchanges[-REPLAYED_EXCHANGES:] if e.turn]
        turns = sorted({exchange.turn or 0 for exchange in exchanges})[-REPLAYED_TURNS:]
        if first := next((exchange.seq for exchange in exchanges if exchange.turn in turns), None):
            skip = (*events.STREAMED, events.Request, events.Context, events.ApprovalRequest)
            self._replaying = True
            self._replay_prompt(turns[0], first)
            for event in self.session.journal.stored_events(self.session.id, first - 1, skip):
                if event.turn in turns or (isinstance(event, events.Notice) and event.code == CHECKPOINT_LOADED):
                    self.show(event)
            self._replaying = False

    def _replay_prompt(self, turn: int, first: int) -> None:
        """A long or compacted turn is replayed from its middle, which means little without its prompt."""
        others = [kind for kind in events.TYPES.values() if kind is not events.RunStart]
        for start in self.session.journal.stored_events(self.session.id, skip=others):
            if start.turn == turn and start.seq < first:
                self.show(start)
                self.screen.print(note(translate("terminal.earlier_steps", self.lang)))

    def show(self, event: events.AnyEvent) -> None:
        self.progress = progress_line(event, self.lang) if isinstance(event, events.Progress) else None
        self.screen.changed()
        match event:
            case events.Token(special=True):
                return
            case events.Delta() | events.Token():
                self._write(event.channel, event.text)
                return
            case events.RunStart(invoked=events.Invoked() as invoked):  # its text may fill several screens
                if self._replaying:
                    self._prompt(invoked.as_typed)
                file = short_path(Path(invoked.file), self.session.folder)
                self._attachments(file, *(one.source for one in event.attached), *(m.name for m in event.media))
            case events.RunStart():
                self._prompt(event.prompt, *(piece.source for piece in event.attached), *(m.name for m in event.media))
            case events.Steering():
                self._prompt(event.text)
                self._unread = True
            case events.StepStart():
                self._unread = False
            case events.Retry():
                self._discard_output()
            case events.Parsed():
                self._finish_output(event)
            case events.ToolCall():
                self._calls[event.call_id] = CallView(event)
            case events.ToolOutput() if event.call_id in self._calls:
                self._calls[event.call_id].add_output(event.text)
            case events.ApprovalRequest() if event.why != "plan":
                # A sub-agent's call is in its own session, so the request is all that is known of it here.
                own = None if event.agent else self._calls.get(event.call_id)
                asking = own or CallView(events.ToolCall(event.call_id, event.name, {}))
                self._print_call(event.call_id, [*asking.proposed(event, self.lang)], alone=True)
            case events.ToolResult() if event.call_id in self._calls:
                self._finish_call(self._calls.pop(event.call_id), event)
            case events.Error():
                self._close_stream()
            case events.RunEnd():
                self.finish_turn()
            case _ if isinstance(event, _PassedOver):
                pass
            case _:
                assert_never(event)
        self._describe(event)

    def finish_turn(self) -> None:
        self._close_stream()
        if self._todos:
            self.screen.paragraph(Group(*(blocks.todo(todo.text, todo.status) for todo in self._todos)))
        if self._unread:
            self.screen.print(note(translate("terminal.unread", self.lang)))
        self._streamed, self._calls, self._todos, self._unread = set(), {}, [], False

    def open_blocks(self, with_calls: bool) -> Iterator[RenderableType]:
        if self._stream and (block := self._stream.open_block()):
            yield block
        for call_id, call in self._calls.items() if with_calls else ():
            yield from call.running(self._heading_shown(call_id), self.lang)

    def open_todos(self) -> Iterator[RenderableType]:
        """The to-dos around the first one that is not done."""
        done = next((index for index, todo in enumerate(self._todos) if todo.status != "done"), len(self._todos))
        start = max(min(done - 1, len(self._todos) - OPEN_TODOS), 0)
        yield from (blocks.todo(todo.text, todo.status) for todo in self._todos[start : start + OPEN_TODOS])
        if len(self._todos) > OPEN_TODOS:
            count = sum(todo.status == "done" for todo in self._todos)
            yield indented(line((translate("terminal.todos", self.lang, done=count, total=len(self._todos)), "dim")))

    def _prompt(self, text: str, *attached: str) -> None:
        self._close_stream()
        text = text.strip("\n")
        shown = "\n".join(text[:PROMPT_CHARACTERS].split("\n")[:PROMPT_LINES])
        self.screen.paragraph(blocks.user_prompt(shown))
        if left := len(text) - len(shown):
            self.screen.print(note(translate("terminal.more_characters", self.lang, count=left)))
        self._attachments(*attached)

    def _attachments(self, *names: str) -> None:
        for name in names:
            self.screen.print(Prefixed("  + ", line((name, "dim"))))

    def _write(self, channel: str, text: str) -> None:
        if channel == "tool_call" or not (text.strip() or channel == self._channel):
            return
        if not self._streamed:
            self._printed_before = self.screen.blocks_printed
        if not self._stream or channel != self._channel:
            from glasshound.ui.terminal.markdown.stream import MarkdownStream  # slow to import

            self._close_stream()
            style = "dim italic" if channel == "thinking" else ""
            self._stream = MarkdownStream(self.screen, style)
            self._channel = channel
            self._streamed.add(channel)
        self._stream.feed(self._filtered(text, final=False) if channel == "thinking" else text)

    def _filtered(self, thinking: str, final: bool) -> str:
        """Pass thinking through each plugin's display filter in turn. Only the screen changes."""
        hooks = self.session.extensions.hooks
        for plugin in hooks.plugins if hooks.has("thinking_display_filter") else ():
            part = {"stream_id": self.session.id, "part_index": self.session.recorder.conversation.step, "final": final}
            for reply in hooks.only(plugin).collect("thinking_display_filter", thinking, **part):
                thinking = reply.value
        return thinking

    def _close_stream(self) -> None:
        if self._stream:
            if self._channel == "thinking" and (rest := self._filtered("", final=True)):
                self._stream.feed(rest)
            self._stream.close()
        self._stream, self._channel = None, ""

    def _discard_output(self) -> None:
        """Drop the open block. What is already in the scrollback can only be marked as discarded."""
        if self._streamed and self.screen.blocks_printed > self._printed_before:
            self.screen.paragraph(blocks.warning(translate("terminal.void", self.lang)))
        self._stream, self._channel, self._streamed = None, "", set()

    def _finish_output(self, parsed: events.Parsed) -> None:
        for channel, text in (("thinking", parsed.thinking), ("reply", parsed.reply)):
            if channel not in self._streamed:
                self._write(channel, text)
        self._close_stream()
        self._streamed.clear()

    def _finish_call(self, open_call: CallView, result: events.ToolResult) -> None:
        arguments = open_call.call.arguments
        match result.name if result.outcome == "ok" else None:
            case "update_todos":
                self._todos = msgspec.convert(arguments["todos"], list[Todo], strict=False)
            case "agent_share_your_reasoning":
                steps = arguments.get("next_steps") or []
                lines = [f"→ {step}" for step in ([steps] if isinstance(steps, str) else steps)]
                text = "\n".join([arguments.get("reasoning") or "", *lines]).strip()
                self.screen.paragraph(Prefixed("◇ ", plain(text, "italic"), "cyan"))
            case "ask_user_question":
                pass  # the dialog has printed the questions and the answers
            case _:
                heading_shown = self._heading_shown(result.call_id)
                self._print_call(result.call_id, [*open_call.ended(result, self.lang, heading_shown)], alone=False)

    def _heading_shown(self, call_id: str) -> bool:
        return self._last_call[:2] == (call_id, self.screen.blocks_printed)

    def _print_call(self, call_id: str, parts: list[RenderableType], alone: bool) -> None:
        """Print one-line calls together, and longer ones with a gap."""
        last_id, printed, was_short = self._last_call
        short = len(parts) == 1 and not alone and last_id != call_id
        if printed != self.screen.blocks_printed or not (last_id == call_id or (short and was_short)):
            self.screen.gap()
        self.screen.print(Group(*parts))
        self._last_call = (call_id, self.screen.blocks_printed, short)

    def _describe(self, event: events.Event) -> None:
        if not (text := describe_event(event, self.lang)):
            return
        level = event.level if isinstance(event, events.PluginMessage) else None
        if isinstance(event, events.Error | events.PluginError) or level == "error":
            self.screen.paragraph(blocks.warning(text, "red"))
        elif isinstance(event, events.Notice | events.Retry | events.RunEnd | events.Parsed | events.MediaDropped):
            self.screen.paragraph(blocks.warning(text))
        elif level:
            self.screen.print(indented(plain(text, {"success": "green", "warning": "yellow"}.get(level, "none"))))
        elif isinstance(event, events.JobChanges):
            self.screen.paragraph(Group(note(text), *diff_rows(event.diff, True, DIFF_LINES, self.lang)))
        elif isinstance(event, events.Approval) and self._heading_shown(event.call_id):
            self._print_call(event.call_id, [note(text)], alone=True)
        else:
            self.screen.paragraph(note(text))
