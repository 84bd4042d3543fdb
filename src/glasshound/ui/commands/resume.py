"""/save, /rename, /clear, /load and /resume: keep a checkpoint, name this session, or move to another."""

from dataclasses import replace

import msgspec

from glasshound.core.errors import GlasshoundError
from glasshound.core.plugins.dispatch import AttrDict
from glasshound.engine.session import Session
from glasshound.journal.store import SessionInfo
from glasshound.ui.commands.frontend import Choice, Frontend
from glasshound.ui.commands.options import inherited_options
from glasshound.ui.commands.sessions import session_label
from glasshound.ui.render.events import format_time

MAX_LISTED = 1000


def session_names(session: Session) -> list[str]:
    return [info.name for info in session.journal.sessions(checkpoints=True) if info.name]


async def clear(frontend: Frontend, _: str) -> None:
    session = frontend.session
    options = replace(inherited_options(session), folder=session.folder, harness=session.config.harness)
    await frontend.switch(replace(options, model=session.config.model_override, agent=session.agent.name))


async def save(frontend: Frontend, name: str) -> None:
    session = _with_turns(frontend.session)
    if name.split() == (session.journal.find(session.id).name or "").split():
        raise GlasshoundError("commands.own_name", name=name)
    moved = session.journal.save_checkpoint(session.id, name)
    frontend.show_message("commands.checkpoint_moved" if moved else "commands.checkpoint_saved", name=name)


async def rename(frontend: Frontend, name: str) -> None:
    session = _with_turns(frontend.session)
    session.journal.rename(session.id, name)
    frontend.show_message("commands.named", name=name)


def _with_turns(session: Session) -> Session:
    if not session.recorder.conversation.turn:
        raise GlasshoundError("commands.nothing_to_save")
    return session


async def load(frontend: Frontend, name: str) -> None:
    session = frontend.session
    found = session.journal.find(" ".join(name.split()))
    loads = session.journal.unused_loads(found) if found.kind == "checkpoint" else []
    if session.id in (found.session, *loads):
        frontend.show_message("commands.already_here")
    else:
        await frontend.switch(replace(inherited_options(session), resume=found.session))


async def resume(frontend: Frontend, search: str) -> None:
    session = frontend.session
    found = session.journal.sessions(None, search, MAX_LISTED, checkpoints=True)
    others = [info for info in found if info.session != session.id]
    if not others:
        raise GlasshoundError("cli.no_sessions")
    others.sort(key=lambda info: info.folder != str(session.folder))
    if (hooks := session.extensions.hooks).has("session_browser_open"):
        entries = [(info.session, AttrDict(msgspec.structs.asdict(info))) for info in others]
        await hooks.fire("session_browser_open", str(session.journal.home), entries)
    choices = [_session_choice(frontend, info) for info in others]
    await load(frontend, await frontend.choose(frontend.translate("commands.which_session"), choices))


def _session_choice(frontend: Frontend, info: SessionInfo) -> Choice:
    when = format_time(info.updated)
    elsewhere = "" if info.folder == str(frontend.session.folder) else info.folder
    label = session_label(info, frontend.session.settings.lang)
    return Choice(info.session, label, f"{when} {frontend.translate('cli.turns', count=info.turns)} {elsewhere}")
