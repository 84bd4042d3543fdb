"""`glasshound -p`: run one turn with no terminal UI, and print the reply."""

import asyncio
import json
import sys
import threading
from argparse import Namespace
from contextlib import suppress
from typing import TextIO

import msgspec

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import expand_user
from glasshound.core.i18n import translate
from glasshound.core.settings import Settings
from glasshound.core.turn_commands import Stop
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import MAX_PROMPT, Session
from glasshound.ui.commands import custom, setup
from glasshound.ui.commands.console import ProgressLine, print_stderr, private_stdout
from glasshound.ui.commands.options import settings_from
from glasshound.ui.render.events import call_line, describe_event, own_text, printable
from glasshound.ui.render.refusals import refusal_summary
from glasshound.ui.signals import stop_on_signals

QUIET_SECONDS = 2  # how long to wait for piped input before saying so
EXIT_STATUS: dict[events.StopReason, int] = {"no_tool_call": 0, "error": 1, "format_errors": 1, "user_stopped": 130}
EXIT_AT_LIMIT = 3  # every other stop reason is a limit: of steps, tokens, money, repeats or waiting


def run_headless(args: Namespace, options: SessionOptions, piped: bool = False) -> int:
    """Run the prompt on the command line, or continue the turn of the fork that `options` holds."""
    prompt = "\n\n".join(filter(None, [args.prompt, _read_piped(args) if piped else ""]))
    with private_stdout() as out:
        return asyncio.run(_run_turn(args, options, prompt, out))


async def _run_turn(args: Namespace, options: SessionOptions, prompt: str, out: TextIO) -> int:
    async with Session(options) as session:
        printer = _EventPrinter(session, out if args.json else None)
        session.recorder.listeners.append(printer)
        session.warn_of_other_mode()
        has_schema = options.constraints.output_schema is not None
        outcome = None if options.fork else await custom.run_if_named(session, prompt)
        if not (outcome or options.fork) and prompt.split(maxsplit=1)[:1] == ["/review"]:
            from glasshound.ui.commands import review

            text, handover = await review.prepare(session, prompt.strip().removeprefix("/review"))
            outcome = custom.CustomOutcome(text, handover=handover)
        if outcome and not outcome.prompt:
            if has_schema:  # no model answers, so nothing can be held to it
                raise GlasshoundError("output.no_turn", text=outcome.text)
            print(printable(outcome.text), end="\n" if outcome.text else "", file=out)
            return int(outcome.failed)
        stop_on_signals(lambda: session.send(Stop()))
        if options.fork:
            end = await session.run_fork()
        else:
            attach = [expand_user(path).absolute() for path in args.attach]
            request = outcome or custom.CustomOutcome(prompt)
            end = await session.run(request.prompt, attach, args.plan, request.handover)
        if found := setup.line_if_new(session):  # after the turn, so that the first request does not wait for it
            print_stderr(found.worded(session.settings.lang))
    if printer.write_error:
        raise printer.write_error
    if refused := session.recorder.turn_calls.refused:
        print_stderr(refusal_summary(refused, session.settings.lang))
    if not args.json and (text := _output_text(end, out) if has_schema else end.reply):
        print(printable(text) if out.isatty() else text, file=out)
    return EXIT_STATUS.get(end.stop_reason, EXIT_AT_LIMIT)


def _output_text(end: events.RunEnd, out: TextIO) -> str:
    """Use JSON's own escapes for characters that a terminal would act on, or that the encoding lacks."""
    if end.output is msgspec.UNSET:
        return ""
    text = json.dumps(end.output, ensure_ascii=False)
    return text if text.isprintable() and out.encoding.lower() == "utf-8" else json.dumps(end.output)


def _read_piped(args: Namespace) -> str:
    """Read standard input to its end. There is no timeout, since a slow writer looks just like an idle pipe."""

    def explain_wait() -> None:
        lang = Settings().lang
        with suppress(GlasshoundError):  # the session runs into the same error, and reports it
            lang = settings_from(args, warn=False).lang
        print_stderr(translate("turn.waiting_for_input", lang))

    timer = threading.Timer(QUIET_SECONDS, explain_wait)
    timer.start()
    try:
        # Four bytes hold any character, so this reads just enough to know that the limit is passed.
        return sys.stdin.buffer.read(4 * MAX_PROMPT + 4).decode("utf-8-sig", "replace")
    finally:
        timer.cancel()


class _EventPrinter:
    """Prints progress and warnings to standard error, and with `--json` each event to standard output."""

    def __init__(self, session: Session, json_out: TextIO | None) -> None:
        self._session, self._json_out, self._lang = session, json_out, session.settings.lang
        self._sub_agent_calls: set[str] = set()  # their live output lists the sub-agent's own calls
        self._progress = ProgressLine(self._lang)
        self.write_error: OSError | None = None

    def __call__(self, event: events.Event) -> None:
        try:
            # What a plugin says outside the turn goes only to standard error, so that run_end is the last line.
            if self._json_out and event.turn:
                self._json_out.buffer.write(msgspec.json.encode(event) + b"\n")
                self._json_out.flush()
            if isinstance(event, events.Progress):
                self._progress.show(event)
            else:
                line = self._line_for(event)
                self._progress.replace(printable(line) + "\n" if line else "")
        except OSError as error:  # the reader has gone, or the disk is full
            self.write_error = error
            self._session.send(Stop())

    def _line_for(self, event: events.Event) -> str | None:
        match event:
            case events.ApprovalRequest() if self._json_out and event.why != "plan":
                return f"→ {event.name} {event.subject[:200]}"
            case _ if self._json_out:
                pass
            case events.ToolCall():
                return f"→ {call_line(event)}"
            case events.SubAgentStart():
                self._sub_agent_calls.add(event.call_id)
            case events.ToolOutput() if event.call_id in self._sub_agent_calls:
                return "  " + event.text.rstrip()
            case events.ToolResult() if event.images:
                return "\n".join("  " + translate("sandbox.picture", self._lang, path=path) for path in event.images)
            case events.ToolResult(outcome="refused"):
                return "  " + translate("events.refused", self._lang)
            case events.ToolResult(outcome="failed" | "invalid"):
                return "  " + own_text(event).split("\n")[-1 if event.name == "run_python" else 0][:200]
        return describe_event(event, self._lang)
