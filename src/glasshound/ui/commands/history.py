"""/compact, /pop, /truncate and /prune: shorten the conversation that the model reads."""

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import ToolCall
from glasshound.core.messages import ModelMessage, UserMessage
from glasshound.journal.conversation import Exchange
from glasshound.ui.commands.frontend import Choice, Frontend
from glasshound.ui.render.events import call_line


async def compact(frontend: Frontend, focus: str) -> None:
    if not await frontend.session.compact(focus):
        frontend.show_message("commands.nothing_to_compact")


async def pop(frontend: Frontend, turns: str) -> None:
    if not frontend.session.history.pop(_count(turns or "1")):
        frontend.show_message("commands.nothing_to_hide")


async def truncate(frontend: Frontend, turns: str) -> None:
    if not frontend.session.history.truncate(_count(turns)):
        frontend.show_message("commands.nothing_to_hide")


async def prune(frontend: Frontend, _: str) -> None:
    choices = [_exchange_choice(frontend, exchange) for exchange in frontend.session.recorder.conversation.exchanges]
    chosen = await frontend.choose_many(frontend.translate("commands.which_exchanges"), choices) if choices else []
    if not frontend.session.history.hide("prune", [int(seq) for seq in chosen]):
        frontend.show_message("commands.nothing_to_hide")


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise GlasshoundError("commands.bad_count", text=text)
    return int(text)


def _exchange_choice(frontend: Frontend, exchange: Exchange) -> Choice:
    message = exchange.messages[0]
    if isinstance(message, ModelMessage):
        calls = (call_line(ToolCall(call.id, call.name, call.arguments), 40) for call in message.calls)
        who, text = frontend.translate("commands.from_model"), " ".join([message.reply, *calls])
    else:
        typed = isinstance(message, UserMessage) and message.source == "user"
        who, text = frontend.translate("commands.from_you" if typed else "commands.from_note"), message.text
        text = text[message.preface :] if isinstance(message, UserMessage) else text
    tokens = round(exchange.tokens * frontend.session.recorder.conversation.scale)
    return Choice(str(exchange.seq), f"{who} {text[:200]}", frontend.translate("commands.tokens", count=tokens))
