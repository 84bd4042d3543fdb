"""/set, /reset, /thinking, /mode, /cd and /add-dir: change settings and folders."""

import re
from contextlib import suppress
from pathlib import Path

from glasshound.core.settings import AGENT_MODEL_PREFIX, SETTING_TYPES, Settings, choices_for, to_config_text
from glasshound.engine.session import Session
from glasshound.ui.commands.frontend import Choice, Frontend
from glasshound.ui.commands.models import model_names
from glasshound.ui.commands.options import save_and_apply

_ASSIGNMENT = re.compile(r"([^\s=]*)\s*=?\s*(.*)")


def efforts(_: Session) -> list[str]:
    return [*choices_for("thinking"), "default"]


def keys(session: Session) -> list[str]:
    return [*SETTING_TYPES, *(AGENT_MODEL_PREFIX + agent for agent in session.agents())]


def complete(session: Session, before: list[str]) -> list[str]:
    match before:
        case []:
            return keys(session)
        case ["default_agent"]:
            return list(session.agents())
        case [key]:
            return model_names(session) if _names_a_model(key) else choices_for(key)
    return []


def folder_names(session: Session) -> list[str]:
    with suppress(OSError):
        return ["..", *sorted(path.name for path in session.folder.iterdir() if path.is_dir())]
    return []


def value_of(settings: Settings, key: str) -> str:
    """Return a setting's value as the user would type it, or an empty string if it is not set."""
    if key.startswith(AGENT_MODEL_PREFIX):
        return settings.pinned_model(key.removeprefix(AGENT_MODEL_PREFIX)) or ""
    value = getattr(settings, key)
    return to_config_text(value).lower() if isinstance(value, bool) else to_config_text(value)


async def set_(frontend: Frontend, text: str) -> None:
    settings = frontend.session.settings
    if not text:
        frontend.table([(key, value_of(settings, key) or "-") for key in keys(frontend.session)])
        return
    ((typed, value), *_) = _ASSIGNMENT.findall(text)
    key = _known_key(typed)
    if value:
        _save(frontend, key, value)
    else:
        about = frontend.translate("commands.pin" if key.startswith(AGENT_MODEL_PREFIX) else f"settings.{key}")
        frontend.table([(f"{key} = {value_of(settings, key) or '-'}", about)])


async def reset(frontend: Frontend, typed: str) -> None:
    _save(frontend, _known_key(typed), "")


async def thinking(frontend: Frontend, effort: str) -> None:
    choices = [Choice(name, name) for name in efforts(frontend.session)]
    current = frontend.session.settings.thinking or "default"
    effort = effort.lower() or await frontend.choose(frontend.translate("settings.thinking"), choices, current)
    frontend.session.set("thinking", "" if effort == "default" else effort)
    frontend.show_message("commands.for_this_session", key="thinking", value=effort)
    _note_if_deferred(frontend, "thinking")


async def mode(frontend: Frontend, name: str) -> None:
    session = frontend.session
    choices = [Choice(name, name, frontend.translate(f"commands.mode_{name}")) for name in choices_for("mode")]
    name = name or await frontend.choose(frontend.translate("settings.mode"), choices, session.settings.mode)
    session.set("mode", name)
    frontend.show_message("commands.for_this_session", key="mode", value=session.settings.mode)


async def cd(frontend: Frontend, path: str) -> None:
    if path:
        frontend.session.config.use_folder(_unquoted(path))
        await frontend.session.refresh()
    frontend.show_message("commands.folder_now", path=frontend.session.folder)


async def add_dir(frontend: Frontend, path: str) -> None:
    session = frontend.session
    if path:
        session.config.add_folder(_unquoted(path))
    frontend.show_message("commands.folders")
    frontend.table([(str(folder),) for folder in dict.fromkeys([session.folder, *session.config.added])])


def _unquoted(path: str) -> Path:
    return Path(path.strip("\"'").replace("\\ ", " "))


def _names_a_model(key: str) -> bool:
    return key in ("model", "summarization_model") or key.startswith(AGENT_MODEL_PREFIX)


def _known_key(typed: str) -> str:
    Settings().changed(typed, "")  # raises if there is no such setting
    return typed.lower().replace("-", "_")


def _save(frontend: Frontend, key: str, value: str) -> None:
    """An agent or a model that does not exist is refused here, rather than at the next start."""
    session = frontend.session
    typed = value_of(session.settings.changed(key, value), key)
    if value and key == "default_agent":
        session.extensions.agent(typed)
    elif value and _names_a_model(key):
        session.models.catalog.open(typed, session.settings, session.secrets)
    save_and_apply(session, key, value)
    if value and key == "model":
        session.config.model_override = None  # it would take precedence over the setting
    frontend.show_message("commands.saved", key=key, value=typed or "-")
    _note_if_deferred(frontend, key)


def _note_if_deferred(frontend: Frontend, key: str) -> None:
    if frontend.session.turn and key != "mode":
        frontend.show_message("commands.from_next_turn")
