"""What a headless turn tells as it goes."""

from typing import TextIO

import msgspec

from glasshound.core import events
from glasshound.core.commands import Stop
from glasshound.core.i18n import translate
from glasshound.engine.session import Session
from glasshound.ui.cli.progress import ProgressLine
from glasshound.ui.render.events import call_line, describe_event, printable


class Report:
    """Events on stdout if they were asked for, and progress and warnings on stderr."""

    def __init__(self, session: Session, json_out: TextIO | None) -> None:
        self.session, self.json_out, self.lang = session, json_out, session.settings.lang
        self._delegated: set[str] = set()  # calls whose live output is a sub-agent's calls
        self.broken: OSError | None = None
        self._progress = ProgressLine(self.lang)

    def __call__(self, event: events.Event) -> None:
        try:
            # What a plugin says outside the turn goes to stderr alone, so that run_end is the last line.
            if self.json_out and event.turn:
                self.json_out.buffer.write(msgspec.json.encode(event) + b"\n")
                self.json_out.flush()
            if isinstance(event, events.Progress):
                self._progress.show(event)
            elif line := self._line_for(event):
                self._progress.replace(printable(line) + "\n")
            else:
                self._progress.replace()
        except OSError as error:  # nobody reads any more, or the disk is full
            self.broken = error
            self.session.send(Stop())

    def _line_for(self, event: events.Event) -> str | None:
        match event:
            case events.ApprovalRequest() if self.json_out and event.why != "plan":
                return f"→ {event.name} {event.subject[:200]}"
            case _ if self.json_out:
                pass
            case events.ToolCall():
                return f"→ {call_line(event)}"
            case events.SubAgentStart():
                self._delegated.add(event.call_id)
            case events.ToolOutput() if event.call_id in self._delegated:
                return "  " + event.text.rstrip()
            case events.ToolResult() if event.images:
                return "\n".join("  " + translate("sandbox.picture", self.lang, path=path) for path in event.images)
            case events.ToolResult(outcome="refused"):
                return "  " + translate("events.refused", self.lang)
            case events.ToolResult(outcome="failed" | "invalid"):
                return "  " + event.observation.split("\n")[-1 if event.name == "run_python" else 0][:200]
        return describe_event(event, self.lang)
