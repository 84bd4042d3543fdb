"""One session in an editor. It is also the `Frontend` of the slash commands that work there."""

import asyncio
import secrets
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, cast

import acp
from acp import schema

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.core.i18n import translate
from glasshound.core.messages import Json
from glasshound.core.settings import choices_for
from glasshound.core.turn_commands import Answer, Decide, Stop
from glasshound.engine.options import Handover
from glasshound.engine.session import Session
from glasshound.permissions.question import approval_question
from glasshound.ui.acp import updates
from glasshound.ui.acp.prompts import PromptBlock, read_prompt
from glasshound.ui.acp.updates import Update, UpdateMapper, fenced
from glasshound.ui.commands import custom, registry, slash
from glasshound.ui.commands.frontend import Choice, Frontend
from glasshound.ui.render.events import collapse_padding, on_one_line, printable
from glasshound.ui.render.tables import format_rows

_STOP_REASONS: dict[events.StopReason, schema.StopReason] = {
    "user_stopped": "cancelled",
    "max_new_tokens": "max_tokens",
    "max_steps": "max_turn_requests",
    "budget": "max_turn_requests",
    "stuck": "max_turn_requests",
}


class AcpSession:
    def __init__(self, session: Session, editor: acp.Client, id: str, has_forms: bool) -> None:
        self.session, self._editor, self._id = session, editor, id
        self._has_forms = has_forms
        self._mapper = UpdateMapper(session.folder, session.settings.lang)
        self._outbox: asyncio.Queue[Update] = asyncio.Queue()
        self._queue = self._outbox.put_nowait
        self._sending = asyncio.create_task(self._send_updates())
        self._asking: set[asyncio.Task[None]] = set()
        self._task: asyncio.Task[schema.StopReason] | None = None
        self._cancelled = False
        self._prompt_lock = asyncio.Lock()
        self._prompt: tuple[str, bool, Handover | None] | None = None
        self._error: events.Error | None = None
        session.recorder.listeners.append(self._on_event)
        # Delayed until after the response that tells the editor of this session.
        asyncio.get_running_loop().call_later(0.1, self._offer_commands)

    async def close(self) -> None:
        self.cancel()
        await asyncio.gather(*filter(None, [self._task]), return_exceptions=True)
        await self.session.close()
        self._sending.cancel()

    # Prompts

    async def prompt(self, blocks: Sequence[PromptBlock]) -> schema.StopReason:
        """An editor may send the next prompt straight after a cancel, while the turn is still ending."""
        if self._task and not self._cancelled:
            raise GlasshoundError("turn.busy")
        async with self._prompt_lock:
            self._task = task = asyncio.create_task(self._handle(blocks))
            self._cancelled = False
            try:
                await asyncio.wait([task])
                cancelled = self._cancelled or task.cancelled()
            finally:
                self.cancel()  # in case the request itself was cancelled
                await asyncio.wait([task])
                self._task = None
            await self._outbox.join()
        if cancelled and not task.cancelled():
            task.exception()  # the protocol wants `cancelled` even where stopping made something fail
        return "cancelled" if cancelled else task.result()

    def cancel(self) -> None:
        self._cancelled = True
        for task in self._asking:
            task.cancel()
        if self.session.turn:
            self.session.send(Stop())
        elif self._task:
            self._task.cancel()

    async def replay(self) -> None:
        """Send the conversation so far, without the turns that were rewound."""
        recorder, rewound = self.session.recorder, self.session.recorder.conversation.rewound
        for event in recorder.journal.stored_events(recorder.session, skip=(*events.STREAMED, events.Request)):
            if event.turn in rewound:
                continue
            if isinstance(event, events.RunStart | events.Steering):
                text = event.prompt if isinstance(event, events.RunStart) else event.text
                media = event.media if isinstance(event, events.RunStart) else ()
                for block in (updates.text_block(text), *(updates.media_block(one, recorder.journal) for one in media)):
                    # Without an id, prompts that got no answer would be drawn as one.
                    self._queue(schema.UserMessageChunk(content=block, message_id=str(event.seq)))
            self._forward(event)
        await self._outbox.join()

    async def _handle(self, blocks: Sequence[PromptBlock]) -> schema.StopReason:
        with TemporaryDirectory(prefix="glasshound-acp-") as scratch:
            given = read_prompt(blocks, self.session.tool_context, Path(scratch))
            self._prompt, self._error = (given.text, False, None), None
            if command := slash.parse(given.text, self.session):
                if (known := registry.BY_SLASH_NAME.get(command[0])) and not known.in_editor:
                    raise GlasshoundError("acp.not_here", name=known.name)
                self._prompt = None
                await slash.run(cast(Frontend, self), *command)
                if command[0] == "trust":  # the project's own commands, agents and settings come with it
                    self._offer_commands()
                    self._queue(schema.ConfigOptionUpdate(config_options=self.options))
            if not self._prompt:
                return "end_turn"
            self.session.pending_attachments[:] = given.embedded
            end = await self.session.run(self._prompt[0], given.files, *self._prompt[1:])
        if self._error:
            raise GlasshoundError(self._error.code, **self._error.data)
        return _STOP_REASONS.get(end.stop_reason, "end_turn")

    # Updates to the editor

    def _on_event(self, event: events.AnyEvent) -> None:
        match event:
            case events.Error() if self.session.turn:
                self._error = event
            case events.ApprovalRequest():
                self._start_asking(self._approve(event), event.call_id)
            case events.Question():
                self._start_asking(self._answer(event), event.call_id)
            case events.Approval() | events.ToolResult() if self._asking:  # it was settled elsewhere
                self._stop_asking(event.call_id)
                self._forward(event)
            case events.ModeChanged(mode=mode):  # the web UI can change it too
                self._queue(schema.CurrentModeUpdate(current_mode_id=mode))
                self._queue(schema.ConfigOptionUpdate(config_options=self.options))
            case events.ModelEnd(usage=events.Usage() as usage) if self.session.turn:
                spend, window = self.session.recorder.spend, self.session.turn.window
                cost = None if spend.unpriced else schema.Cost(amount=spend.cost, currency="USD")
                used = usage.input_tokens + usage.output_tokens
                self._queue(schema.UsageUpdate(used=used, size=window, cost=cost))
            case _:
                self._forward(event)

    def _forward(self, event: events.AnyEvent) -> None:
        for update in self._mapper.updates(event):
            self._queue(update)

    async def _send_updates(self) -> None:
        while update := await self._outbox.get():
            with suppress(ConnectionError):  # the editor has gone, and the session is about to close
                await self._editor.session_update(self._id, update)
            self._outbox.task_done()

    def _offer_commands(self) -> None:
        theirs = custom.listing(self.session)
        ours = [command for command in registry.slash_commands(theirs) if command.in_editor]
        listed = [(one.name, self.translate(one.description), one.arguments) for one in ours]
        listed += [(name, about, hint or "…") for name, hint, about in registry.custom_commands(theirs)]
        commands = [
            schema.AvailableCommand.model_validate(
                {"name": name, "description": about, "input": {"hint": hint} if hint else None}
            )
            for name, about, hint in listed
        ]
        self._queue(schema.AvailableCommandsUpdate(available_commands=commands))

    # Requests to the editor

    def _start_asking(self, asking: Coroutine[Any, Any, None], call_id: str) -> None:
        self._stop_asking(call_id)
        self._asking.add(task := asyncio.create_task(asking, name=call_id))
        task.add_done_callback(self._asking.discard)

    def _stop_asking(self, call_id: str) -> None:
        for task in self._asking:
            if task.get_name() == call_id:
                task.cancel()

    async def _approve(self, request: events.ApprovalRequest) -> None:
        options: dict[schema.PermissionOptionKind, str] = {"allow_once": self.translate("acp.allow")}
        if request.rule:
            options["allow_always"] = self.translate("acp.always", rule=request.rule)
        options["reject_once"] = self.translate("acp.reject")
        subject = printable(collapse_padding(request.subject))
        content = [updates.as_content(fenced(subject))]
        if request.diff:
            content = updates.diff_content(
                request.diff, self.session.folder, request.subject, *request.subject.split(", ")
            )
        who = f"{request.agent}: " if request.agent else ""
        title = f"{who}{printable(approval_question(request, self.session.settings.lang))} {on_one_line(subject)[:200]}"
        title += f" ({printable(' '.join(request.reason.split())[:200])})" if request.reason else ""
        offered = [_option(kind, name, kind) for kind, name in options.items()]
        chosen = await self._ask(request.call_id, title, content, offered)
        allow = chosen in ("allow_once", "allow_always")
        self.session.send(Decide(request.call_id, allow, always=chosen == "allow_always") if chosen else Stop())

    async def _answer(self, question: events.Question) -> None:
        if not all(one["options"] for one in question.questions):
            return self.session.send(Answer(question.call_id, await self._fill_form(question.questions)))
        answers = []
        for one in question.questions:
            choices = [Choice(option["label"], option["label"]) for option in one["options"]]
            choices += [Choice("", self.translate("acp.skip"))] if one.get("optional") else []
            if (chosen := await self._pick(one["question"], choices)) is None:
                return self.session.send(Answer(question.call_id, None))
            answers.append([chosen])
        return self.session.send(Answer(question.call_id, answers))

    async def _fill_form(self, questions: Sequence[Json]) -> list[list[str]] | None:
        """A permission request cannot take typed text, so this needs an editor that shows forms."""
        if not self._has_forms:
            self.show_message("acp.no_forms")
            return None
        fields = {f"q{number:02}": one for number, one in enumerate(questions)}
        form = {
            "properties": {key: _form_field(one) for key, one in fields.items()},
            "required": [key for key, one in fields.items() if not one.get("optional")],
        }
        mode = schema.ElicitationFormSessionMode.model_validate({"sessionId": self._id, "requestedSchema": form})
        await self._outbox.join()
        with suppress(acp.RequestError, ConnectionError):
            reply = await self._editor.create_elicitation(questions[0].get("header") or "Glasshound", mode)
            if isinstance(reply, schema.AcceptElicitationResponse):
                given = [(reply.model_dump()["content"] or {}).get(key, []) for key in fields]
                return [list(map(str, value)) if isinstance(value, list) else [str(value)] for value in given]
        return None

    async def _pick(self, title: str, choices: Sequence[Choice]) -> str | None:
        offered = [_option(str(index), choice.label, "allow_once") for index, choice in enumerate(choices)]
        offered.append(_option("none", self.translate("acp.decline"), "reject_once"))
        chosen = await self._ask(f"choice_{secrets.token_hex(4)}", title, [], offered)
        return next((choice.value for index, choice in enumerate(choices) if str(index) == chosen), None)

    async def _ask(self, id: str, title: str, content: list[Any], offered: list[schema.PermissionOption]) -> str | None:
        """Return None if the editor cancelled or cannot ask. A plan or a sub-agent's call gets a card of its own."""
        is_extra = id not in self._mapper.calls
        if is_extra:
            self._queue(schema.ToolCallStart(tool_call_id=id, title=title, kind="other", status="pending"))
        await self._outbox.join()
        call = schema.ToolCallUpdate(tool_call_id=id, title=title, content=content)
        chosen = None
        try:
            with suppress(acp.RequestError, ConnectionError):
                outcome = (await self._editor.request_permission(self._id, call, offered)).outcome
                chosen = outcome.option_id if isinstance(outcome, schema.AllowedOutcome) else None
        finally:
            if is_extra:
                allowed = any(one.option_id == chosen and one.kind != "reject_once" for one in offered)
                self._queue(schema.ToolCallProgress(tool_call_id=id, status="completed" if allowed else "failed"))
        return chosen

    # Modes and options

    @property
    def modes(self) -> schema.SessionModeState:
        modes = [schema.SessionMode(id=mode, name=name) for mode, name in self._choices()["mode"].items()]
        return schema.SessionModeState(current_mode_id=self.session.settings.mode, available_modes=modes)

    @property
    def options(self) -> list[Any]:
        now = {"mode": self.session.settings.mode, "model": self.session.model_name, "agent": self.session.agent.name}
        return [
            schema.SessionConfigOptionSelect(
                id=key,
                name=self.translate(f"sidebar.{key}"),
                category=key if key != "agent" else None,
                current_value=now[key] or "",
                options=[schema.SessionConfigSelectOption(value=value, name=name) for value, name in choices.items()],
            )
            for key, choices in self._choices().items()
        ]

    def set_option(self, key: str, value: str) -> None:
        if value not in self._choices().get(key, ()):
            raise GlasshoundError("acp.no_option", key=key[:50], value=value[:100])
        if key == "mode":
            self.session.set(key, value)
            self._queue(schema.CurrentModeUpdate(current_mode_id=value))
        else:
            (self.session.config.use_model if key == "model" else self.session.use_agent)(value)
            if self.session.turn:
                self.show_message("commands.from_next_turn")
        self._queue(schema.ConfigOptionUpdate(config_options=self.options))

    def _choices(self) -> dict[str, dict[str, str]]:
        ready = [one.name for one in self.session.models.catalog.listing() if one.ready]
        return {
            "mode": {mode: self.translate(f"acp.mode_{mode}") for mode in choices_for("mode")},
            "model": {name: name or self.translate("acp.no_model") for name in [self.session.model_name or "", *ready]},
            "agent": {name: agent.label for name, agent in self.session.agents().items()},
        }

    # As a front end

    def translate(self, code: str, /, **data: Any) -> str:
        return translate(code, self.session.settings.lang, **data)

    def show_message(self, code: str, /, **data: Any) -> None:
        self.table([(self.translate(code, **data),)])

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        if rows:
            self._show(format_rows(rows), "")

    def diff(self, text: str) -> None:
        self._show(text, "diff")

    def progress(self, event: events.Progress) -> None:
        """The protocol cannot show progress."""

    async def choose(self, title: str, choices: Sequence[Choice], current: str | None = None) -> str:
        if (chosen := await self._pick(title, choices)) is None:
            raise asyncio.CancelledError
        return chosen

    async def choose_many(self, title: str, choices: Sequence[Choice]) -> list[str]:
        """An editor's question takes only one answer."""
        return [await self.choose(title, choices)]

    async def ask(self, question: str, secret: bool = False) -> str:
        """The protocol forbids asking for a secret in a form."""
        if secret:
            raise GlasshoundError("acp.no_secrets")
        if (answers := await self._fill_form([{"question": question, "options": [], "optional": True}])) is None:
            raise asyncio.CancelledError
        return "".join(answers[0])

    def send(self, prompt: str, plan: bool = False, handover: Handover | None = None) -> None:
        self._prompt = (prompt, plan, handover)

    def _show(self, text: str, language: str) -> None:
        self._queue(updates.agent_message(fenced(self.session.secrets.mask(text), language) + "\n\n"))


def _form_field(question: Json) -> Json:
    labels = [option["label"] for option in question["options"]]
    text = {"type": "string", "enum": labels} if labels else {"type": "string"}
    return {"title": question["question"]} | (
        {"type": "array", "items": text} if question.get("multi_select") else text
    )


def _option(id: str, name: str, kind: schema.PermissionOptionKind) -> schema.PermissionOption:
    return schema.PermissionOption(option_id=id, name=name, kind=kind)
