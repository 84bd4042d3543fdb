"""Tell a slash command from a prompt, and run it."""

import difflib
import os
import re

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Notice
from glasshound.engine.session import Session
from glasshound.ui.commands import custom
from glasshound.ui.commands.frontend import Frontend
from glasshound.ui.commands.registry import BY_SLASH_NAME, is_reserved

_CALL = re.compile(r"/(\w[\w:./-]*|\??)(?:\s+(.*))?", re.DOTALL)


def parse(text: str, session: Session | None = None) -> tuple[str, str] | None:
    """Return the name and the argument, or None for a prompt, such as one that starts with a path or spans lines."""
    if not (call := _CALL.fullmatch(text.strip())):
        return None
    name, argument = call[1].lower(), call[2] or ""
    if session and name not in BY_SLASH_NAME and custom.spelling(name, custom.listing(session)):
        return name, argument
    if ("\n" in call[0] and name not in ("plan", "review")) or re.search("[./:]|^[^a-z?]", name):
        return None
    if argument and (not name or (name not in BY_SLASH_NAME and os.path.lexists(f"/{call[1]}"))):
        return None
    return name, argument


async def run(frontend: Frontend, name: str, argument: str) -> None:
    command = BY_SLASH_NAME.get(name)
    if not (command and command.slash):
        if not await _run_custom(frontend, name, argument):
            raise _unknown(frontend.session, name)
        return
    if command.replaceable and await _run_custom(frontend, name, argument):
        return
    _name_hidden_command(frontend.session, name)
    if frontend.session.turn and not command.during_turn:
        raise GlasshoundError("commands.not_now", name=name)
    required = re.sub(r"\[.*\]", "", command.arguments).strip()
    if (argument and not command.arguments) or (required and not argument):
        raise GlasshoundError("commands.usage", usage=command.usage)
    await command.slash(frontend, argument)


def without_secrets(text: str) -> str:
    """Return the line as it may be shown and stored. People type keys after /login, and in an MCP server's entry."""
    cut = re.match(r"(?i)\s*(/login(?=\s)|/mcp\s+add\s+\S+(?=\s))", text)
    return cut[1] if cut else text


async def _run_custom(frontend: Frontend, name: str, argument: str) -> bool:
    """Return whether a plugin or a skill has this command."""
    known = custom.listing(frontend.session)
    spelt = custom.spelling(name, known)
    if spelt and name in BY_SLASH_NAME and spelt.lower() != name:  # `/git/review` does not replace `/review`
        spelt = None
    name = spelt or name
    if frontend.session.turn and spelt:
        raise GlasshoundError("commands.not_now", name=name)
    if frontend.session.turn or not (outcome := await custom.run(frontend.session, name, argument)):
        return False
    if outcome.text:
        frontend.table([(outcome.text,)])
    if outcome.prompt:
        frontend.send(outcome.prompt, handover=outcome.handover)
    return True


def _name_hidden_command(session: Session, name: str) -> None:
    if is_reserved(name) and (kind := custom.kind_of_file(session, name)):
        session.notify(Notice("skills.name_taken", {"name": name, "other": f"{kind}:{name}"}))


def _unknown(session: Session, name: str) -> GlasshoundError:
    if custom.spelling(name, custom.listing(session)):
        return GlasshoundError("commands.unanswered", name=name)
    if near := difflib.get_close_matches(name, [*BY_SLASH_NAME, *custom.listing(session)], n=2, cutoff=0.7):
        return GlasshoundError("commands.misspelt", name=name, near=", ".join(f"/{match}" for match in near))
    return GlasshoundError("commands.unknown", name=name)
