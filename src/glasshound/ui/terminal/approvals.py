"""Asks the user for a turn's approvals and answers."""

import asyncio
import re
import unicodedata

import msgspec
from msgspec import Struct
from rich.console import Group
from rich.text import Text

from glasshound.core import events
from glasshound.core.i18n import translate
from glasshound.core.turn_commands import Answer, Decide
from glasshound.engine.session import Session
from glasshound.permissions.question import approval_question
from glasshound.tools.session_tools import Option
from glasshound.ui.terminal.blocks import Prefixed, line, plain
from glasshound.ui.terminal.dialogs import ApprovalDialog, Dialog, OptionalDialog
from glasshound.ui.terminal.input import InputBox
from glasshound.ui.terminal.screen import Screen

_YES, _ALWAYS, _NO = {"y", "yes", "是", "好"}, {"a", "always", "一律"}, {"n", "no", "否", "不"}


class _Question(Struct):
    """The model's, or a field of an MCP server's form, which may have no options."""

    question: str
    options: list[Option]
    header: str = ""
    multi_select: bool = False
    optional: bool = False


class Approvals:
    def __init__(self, screen: Screen, box: InputBox, session: Session) -> None:
        self.screen, self.box, self.session = screen, box, session
        self._pending: dict[str, asyncio.Task[None]] = {}

    @property
    def waiting(self) -> bool:
        return bool(self._pending)

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.ApprovalRequest() | events.Question():
                asking = self._approve(event) if isinstance(event, events.ApprovalRequest) else self._answer(event)
                if earlier := self._pending.get(event.call_id):  # it was answered in the web UI
                    earlier.cancel()
                self._pending[event.call_id] = asyncio.create_task(asking)
                if self.session.settings.bell:
                    self.screen.bell()
            case events.Approval() | events.ToolResult() if event.call_id in self._pending:
                self._pending.pop(event.call_id).cancel()

    def close(self) -> None:
        while self._pending:
            self._pending.popitem()[1].cancel()

    async def _approve(self, request: events.ApprovalRequest) -> None:
        lang = self.session.settings.lang
        options = {
            "y": translate("terminal.start_plan" if request.why == "plan" else "terminal.once", lang),
            "a": request.rule and translate("terminal.always", lang, rule=request.rule),
            "n": translate("terminal.revise" if request.why == "plan" else "terminal.refuse", lang),
        }
        keys = (Prefixed(f"  {key}  ", plain(text), "bold cyan") for key, text in options.items() if text)
        reason = [Prefixed("  ", plain(request.reason[:500], "yellow"), "")] if request.reason else []
        hint = Group(*reason, *keys, plain(translate("terminal.then_enter", lang), "dim"))
        title, decision = approval_question(request, lang), None
        while decision is None:
            (typed,) = await self.box.ask(ApprovalDialog(title, hint, from_turn=True))
            decision = _decision(request, typed)
        self.session.send(decision)

    async def _answer(self, question: events.Question) -> None:
        answers = [await self._ask(one) for one in msgspec.convert(question.questions, list[_Question])]
        self.session.send(Answer(question.call_id, answers))

    async def _ask(self, question: _Question) -> list[str]:
        self.screen.paragraph(Prefixed("? ", plain(question.question, "bold"), "bold yellow"))
        for number, option in enumerate(question.options, 1):
            text = Text.assemble(plain(option.label), "  ", plain(option.description, "dim"))
            self.screen.print(Prefixed(f"  {number}  ", text, "bold cyan"))
        lang = self.session.settings.lang
        how = "pick_several" if question.multi_select else "pick_one" if question.options else "type_answer"
        hint = plain(translate(f"terminal.{how}", lang), "dim")
        title, answer = question.header or translate("terminal.your_answer", lang), None
        while answer is None:
            (typed,) = await self.box.ask(
                (OptionalDialog if question.optional else Dialog)(title, hint, from_turn=True)
            )
            answer = _chosen(question, typed)
        self.screen.print(Prefixed("  └ ", line((", ".join(answer), "bold"))))
        return answer


def _normalized(typed: str) -> str:
    """An input method may have typed full-width letters and digits."""
    return unicodedata.normalize("NFKC", typed).strip().lower()


def _decision(request: events.ApprovalRequest, typed: str) -> Decide | None:
    if _normalized(typed) in _YES:
        return Decide(request.call_id, True)
    if _normalized(typed) in _ALWAYS:
        return Decide(request.call_id, True, always=True) if request.rule else None
    if _normalized(typed) not in _NO and re.fullmatch(r"[!-~]|y+", _normalized(typed)):
        return None  # a slip, or another agent's key, is no reason to give the model
    reason = None if _normalized(typed) in _NO else re.sub(r"^[nN][,:]? +", "", typed.strip())
    return Decide(request.call_id, False, reason=reason)


def _chosen(question: _Question, typed: str) -> list[str] | None:
    labels = {str(number): option.label for number, option in enumerate(question.options, 1)}
    numbers = dict.fromkeys(re.findall(r"[^\s,、]+", _normalized(typed)))
    if not numbers or not all(number in labels for number in numbers):
        return [typed.strip()]
    return [labels[number] for number in numbers] if question.multi_select or len(numbers) == 1 else None
