"""/expand: a call's whole arguments, and its result as the model got it."""

import json
from typing import NamedTuple

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import ToolCall, ToolResult
from glasshound.core.i18n import Lang, translate
from glasshound.engine.session import Session
from glasshound.journal.queries import events_of
from glasshound.tools.dialects.table import SHELL
from glasshound.ui.commands.frontend import Choice, Frontend
from glasshound.ui.render.events import call_line


class WholeCall(NamedTuple):
    call: ToolCall
    result: ToolResult | None  # None while it runs

    @property
    def label(self) -> str:
        return call_line(self.call).replace(f"{SHELL} ", "$ ", 1)

    def arguments(self) -> str:
        """Text is shown as it is, and not as JSON, which would hide its lines."""
        rows = []
        for name, value in self.call.arguments.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
            rows.append(f"{name}:\n  " + text.replace("\n", "\n  ") if "\n" in text else f"{name}: {text}")
        return "\n".join(rows)

    def result_title(self, lang: Lang) -> str:
        return translate("expand.result" if self.result else "expand.no_result", lang)


def calls_of(session: Session) -> list[WholeCall]:
    """Return the session's calls, the oldest first. Raises if there are none."""
    calls: dict[str, WholeCall] = {}
    for event in events_of(session.journal, session.id, ToolCall, ToolResult):
        if isinstance(event, ToolCall):
            calls[event.call_id] = WholeCall(event, None)
        elif isinstance(event, ToolResult) and event.call_id in calls:
            calls[event.call_id] = calls[event.call_id]._replace(result=event)
    if not calls:
        raise GlasshoundError("expand.no_calls")
    return list(calls.values())


async def run_slash(frontend: Frontend, number: str) -> None:
    calls = calls_of(frontend.session)
    if not number:
        choices = [Choice(str(at), f"{at}  {one.label}") for at, one in enumerate(calls, 1)]
        number = await frontend.choose(frontend.translate("expand.which"), choices[::-1])
    if not (number.isdecimal() and len(number) < 10 and 1 <= int(number) <= len(calls)):
        raise GlasshoundError("expand.no_such_call", count=len(calls))
    whole = calls[int(number) - 1]
    frontend.show_message("expand.title", name=whole.call.name, number=int(number), count=len(calls))
    for text in (whole.arguments(), whole.result_title(frontend.session.settings.lang)):
        frontend.show_message("explain.said", text=text)
    if whole.result:
        frontend.show_message("explain.said", text=whole.result.observation)
