"""Commands that edit the history, or move to another session."""

from dataclasses import replace

import msgspec

from glasshound.core.events import ToolCall
from glasshound.core.hooks import Record
from glasshound.core.messages import ModelMessage, UserMessage
from glasshound.core.words import GlasshoundError
from glasshound.engine.session import Options, Session
from glasshound.journal.conversation import Exchange
from glasshound.journal.store import SessionInfo
from glasshound.ui.commands.face import Choice, Face
from glasshound.ui.wording import call_line, moment

MAX_LISTED = 1000


def session_names(session: Session) -> list[str]:
    return [info.name for info in session.journal.sessions() if info.name]


async def compact(face: Face, _: str) -> None:
    if not await face.session.compact():
        face.say("commands.nothing_to_compact")


async def pop(face: Face, turns: str) -> None:
    if not face.session.history.pop(_count(turns or "1")):
        face.say("commands.nothing_to_hide")


async def truncate(face: Face, turns: str) -> None:
    if not face.session.history.truncate(_count(turns)):
        face.say("commands.nothing_to_hide")


async def prune(face: Face, _: str) -> None:
    choices = [_exchange_choice(face, exchange) for exchange in face.session.recorder.conversation.exchanges]
    chosen = await face.choose_many(face.word("commands.which_exchanges"), choices) if choices else []
    if not face.session.history.hide("prune", [int(seq) for seq in chosen]):
        face.say("commands.nothing_to_hide")


async def clear(face: Face, _: str) -> None:
    session = face.session
    await face.switch(
        replace(
            carried(session),
            folder=session.folder,
            model=session.model_override,
            agent=session.agent.name,
            harness=session.harness,
        )
    )


async def save(face: Face, name: str) -> None:
    session = face.session
    if not session.recorder.conversation.turn:
        raise GlasshoundError("commands.nothing_to_save")
    session.journal.rename(session.id, name)
    face.say("commands.named", name=name)


async def load(face: Face, name: str) -> None:
    found = face.session.journal.find(" ".join(name.split())).session
    if found == face.session.id:
        face.say("commands.already_here")
    else:
        await face.switch(replace(carried(face.session), resume=found))


async def resume(face: Face, search: str) -> None:
    session = face.session
    others = [info for info in session.journal.sessions(None, search, MAX_LISTED) if info.session != session.id]
    if not others:
        raise GlasshoundError("cli.no_sessions")
    others.sort(key=lambda info: info.folder != str(session.folder))
    if (hooks := session.extensions.hooks).has("session_browser_open"):
        entries = [(info.session, Record(msgspec.structs.asdict(info))) for info in others]
        await hooks.fire("session_browser_open", str(session.journal.home), entries)
    choices = [_session_choice(face, info) for info in others]
    await load(face, await face.choose(face.word("commands.which_session"), choices))


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise GlasshoundError("commands.bad_count", text=text)
    return int(text)


def carried(session: Session) -> Options:
    """What any next session keeps of this one."""
    options = replace(session.options, folder=None, resume=None, latest=False, model=None, agent=None, branch=None)
    return replace(options, settings=session.overrides, add_dirs=session.added)


def _exchange_choice(face: Face, exchange: Exchange) -> Choice:
    message = exchange.messages[0]
    if isinstance(message, ModelMessage):
        calls = (call_line(ToolCall(call.id, call.name, call.arguments), 40) for call in message.calls)
        who, text = face.word("commands.from_model"), " ".join([message.reply, *calls])
    else:
        typed = isinstance(message, UserMessage) and message.source == "user"
        who, text = face.word("commands.from_you" if typed else "commands.from_note"), message.text
    tokens = round(exchange.tokens * face.session.recorder.conversation.scale)
    return Choice(str(exchange.seq), f"{who} {text[:200]}", face.word("commands.tokens", count=tokens))


def _session_choice(face: Face, info: SessionInfo) -> Choice:
    when = moment(info.updated)
    elsewhere = "" if info.folder == str(face.session.folder) else info.folder
    label = (f"[{info.name}] " if info.name else "") + (info.title or "")
    return Choice(info.session, label, f"{when} {face.word('cli.turns', count=info.turns)} {elsewhere}")
