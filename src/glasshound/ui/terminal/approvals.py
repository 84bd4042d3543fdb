"""Putting a turn's approvals and questions to the user."""

import asyncio
import re
import unicodedata

import msgspec
from rich.console import Group
from rich.text import Text

from glasshound.core import events
from glasshound.core.commands import Answer, Decide
from glasshound.core.i18n import translate
from glasshound.engine.session import Session
from glasshound.tools.interaction import UserQuestion
from glasshound.ui.terminal.blocks import Marked, line, plain
from glasshound.ui.terminal.dialogs import Dialog, Permission
from glasshound.ui.terminal.input import Box
from glasshound.ui.terminal.screen import Screen

_YES, _ALWAYS, _NO = {"y", "yes", "是", "好"}, {"a", "always", "一律"}, {"n", "no", "否", "不"}


class Approvals:
    def __init__(self, screen: Screen, box: Box, session: Session) -> None:
        self.screen, self.box, self.session = screen, box, session
        self._open: dict[str, asyncio.Task[None]] = {}

    @property
    def waiting(self) -> bool:
        return bool(self._open)

    def follow(self, event: events.Event) -> None:
        match event:
            case events.ApprovalRequest() | events.Question():
                asking = self._approve(event) if isinstance(event, events.ApprovalRequest) else self._answer(event)
                self._open[event.call_id] = asyncio.create_task(asking)
                if self.session.settings.bell:
                    self.screen.bell()
            case events.Approval() | events.ToolResult() if event.call_id in self._open:
                self._open.pop(event.call_id).cancel()

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].cancel()

    async def _approve(self, request: events.ApprovalRequest) -> None:
        lang = self.session.settings.lang
        offers = {
            "y": translate("terminal.start_plan" if request.why == "plan" else "terminal.once", lang),
            "a": request.rule and translate("terminal.always", lang, rule=request.rule),
            "n": translate("terminal.revise" if request.why == "plan" else "terminal.refuse", lang),
        }
        keys = (Marked(f"  {key}  ", plain(text), "bold cyan") for key, text in offers.items() if text)
        hint = Group(*([Marked("  ", plain(request.reason[:500], "yellow"), "")] if request.reason else []), *keys)
        decision = None
        while decision is None:
            (typed,) = await self.box.put(Permission(translate(f"approval.{request.why}", lang), hint))
            decision = _decision(request, typed)
        self.session.send(decision)

    async def _answer(self, question: events.Question) -> None:
        answers = [await self._ask(ask) for ask in msgspec.convert(question.questions, list[UserQuestion])]
        self.session.send(Answer(question.call_id, answers))

    async def _ask(self, ask: UserQuestion) -> list[str]:
        self.screen.paragraph(Marked("? ", plain(ask.question, "bold"), "bold yellow"))
        for number, option in enumerate(ask.options, 1):
            text = Text.assemble(plain(option.label), "  ", plain(option.description, "dim"))
            self.screen.print(Marked(f"  {number}  ", text, "bold cyan"))
        lang = self.session.settings.lang
        hint = plain(translate("terminal.pick_several" if ask.multi_select else "terminal.pick_one", lang), "dim")
        answer = None
        while answer is None:
            (typed,) = await self.box.put(
                Dialog(ask.header or translate("terminal.your_answer", lang), hint, unasked=True)
            )
            answer = _chosen(ask, typed)
        self.screen.print(Marked("  └ ", line((", ".join(answer), "bold"))))
        return answer


def _plain(typed: str) -> str:
    """An input method may have left the letters and digits at full width."""
    return unicodedata.normalize("NFKC", typed).strip().lower()


def _decision(request: events.ApprovalRequest, typed: str) -> Decide | None:
    if _plain(typed) in _YES:
        return Decide(request.call_id, True)
    if _plain(typed) in _ALWAYS:
        return Decide(request.call_id, True, always=True) if request.rule else None
    reason = None if _plain(typed) in _NO else re.sub(r"^[nN][,:]? +", "", typed.strip())
    return Decide(request.call_id, False, reason=reason)


def _chosen(ask: UserQuestion, typed: str) -> list[str] | None:
    labels = {str(number): option.label for number, option in enumerate(ask.options, 1)}
    numbers = dict.fromkeys(re.findall(r"[^\s,、]+", _plain(typed)))
    if not numbers or not all(number in labels for number in numbers):
        return [typed.strip()]
    return [labels[number] for number in numbers] if ask.multi_select or len(numbers) == 1 else None
