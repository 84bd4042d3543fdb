"""Commands that edit the history, or move to another session."""

from dataclasses import replace

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import ToolCall
from glasshound.core.messages import ModelMessage, UserMessage
from glasshound.core.plugins.dispatch import AttrDict
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.journal.conversation import Exchange
from glasshound.journal.store import SessionInfo
from glasshound.ui.commands.frontend import Choice, Frontend
from glasshound.ui.render.events import call_line, format_time

MAX_LISTED = 1000


def session_names(session: Session) -> list[str]:
    return [info.name for info in session.journal.sessions() if info.name]


async def compact(frontend: Frontend, _: str) -> None:
    if not await frontend.session.compact():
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


async def clear(frontend: Frontend, _: str) -> None:
    session = frontend.session
    await frontend.switch(
        replace(
            carried(session),
            folder=session.folder,
            model=session.model_override,
            agent=session.agent.name,
            harness=session.harness,
        )
    )


async def save(frontend: Frontend, name: str) -> None:
    session = frontend.session
    if not session.recorder.conversation.turn:
        raise GlasshoundError("commands.nothing_to_save")
    session.journal.rename(session.id, name)
    frontend.show_message("commands.named", name=name)


async def load(frontend: Frontend, name: str) -> None:
    found = frontend.session.journal.find(" ".join(name.split())).session
    if found == frontend.session.id:
        frontend.show_message("commands.already_here")
    else:
        await frontend.switch(replace(carried(frontend.session), resume=found))


async def resume(frontend: Frontend, search: str) -> None:
    session = frontend.session
    others = [info for info in session.journal.sessions(None, search, MAX_LISTED) if info.session != session.id]
    if not others:
        raise GlasshoundError("cli.no_sessions")
    others.sort(key=lambda info: info.folder != str(session.folder))
    if (hooks := session.extensions.hooks).has("session_browser_open"):
        entries = [(info.session, AttrDict(msgspec.structs.asdict(info))) for info in others]
        await hooks.fire("session_browser_open", str(session.journal.home), entries)
    choices = [_session_choice(frontend, info) for info in others]
    await load(frontend, await frontend.choose(frontend.translate("commands.which_session"), choices))


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise GlasshoundError("commands.bad_count", text=text)
    return int(text)


def carried(session: Session) -> SessionOptions:
    """What any next session keeps of this one."""
    options = replace(session.options, folder=None, resume=None, latest=False, model=None, agent=None, fork=None)
    return replace(options, settings=session.overrides, add_dirs=session.added)


def _exchange_choice(frontend: Frontend, exchange: Exchange) -> Choice:
    message = exchange.messages[0]
    if isinstance(message, ModelMessage):
        calls = (call_line(ToolCall(call.id, call.name, call.arguments), 40) for call in message.calls)
        who, text = frontend.translate("commands.from_model"), " ".join([message.reply, *calls])
    else:
        typed = isinstance(message, UserMessage) and message.source == "user"
        who, text = frontend.translate("commands.from_you" if typed else "commands.from_note"), message.text
    tokens = round(exchange.tokens * frontend.session.recorder.conversation.scale)
    return Choice(str(exchange.seq), f"{who} {text[:200]}", frontend.translate("commands.tokens", count=tokens))


def _session_choice(frontend: Frontend, info: SessionInfo) -> Choice:
    when = format_time(info.updated)
    elsewhere = "" if info.folder == str(frontend.session.folder) else info.folder
    label = (f"[{info.name}] " if info.name else "") + (info.title or "")
    return Choice(info.session, label, f"{when} {frontend.translate('cli.turns', count=info.turns)} {elsewhere}")
