"""Commands that change settings, permissions and folders."""

import re
from contextlib import suppress
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_text, update_config_text
from glasshound.core.settings import (
    AGENT_MODEL_PREFIX,
    SETTING_TYPES,
    Settings,
    choices_for,
    save_setting,
    to_config_text,
)
from glasshound.engine.session import Session
from glasshound.permissions.active_rules import ActiveRestrictions
from glasshound.permissions.allow_rules import RESTRICTION_KINDS, AllowRules, rules_file
from glasshound.ui.commands.frontend import Choice, Frontend
from glasshound.ui.commands.models import model_names

EFFORTS = (*choices_for("thinking"), "default")
_ASSIGNMENT = re.compile(r"([^\s=]*)\s*=?\s*(.*)")


def setting_words(session: Session, before: list[str]) -> list[str]:
    match before:
        case []:
            return [*SETTING_TYPES, *(AGENT_MODEL_PREFIX + agent for agent in session.agents())]
        case ["default_agent"]:
            return list(session.agents())
        case [key]:
            return model_names(session) if _names_a_model(key) else choices_for(key)
    return []


def allow_words(session: Session, before: list[str]) -> list[str]:
    if before == ["remove"]:
        return AllowRules(session.folder).all()
    if before == ["add"]:
        return ["run", "edit", "read", "visit", "tool", "deny", "ask"]
    return [] if before else ["add", "remove", "edit"]


def folder_words(session: Session, before: list[str]) -> list[str]:
    with suppress(OSError):
        return ["..", *sorted(path.name for path in session.folder.iterdir() if path.is_dir() and not before)]
    return []


def value_of(settings: Settings, key: str) -> str:
    """As a person would type it; empty if it is not set."""
    value = (
        settings.pinned_model(key.removeprefix(AGENT_MODEL_PREFIX))
        if key.startswith(AGENT_MODEL_PREFIX)
        else getattr(settings, key)
    )
    return to_config_text(value).lower() if isinstance(value, bool) else to_config_text(value)


async def set_(frontend: Frontend, text: str) -> None:
    settings = frontend.session.settings
    if not text:
        frontend.table([(key, value_of(settings, key) or "-") for key in setting_words(frontend.session, [])])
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
    choices = [Choice(name, name) for name in EFFORTS]
    current = frontend.session.settings.thinking or "default"
    effort = effort.lower() or await frontend.choose(frontend.translate("settings.thinking"), choices, current)
    frontend.session.set("thinking", "" if effort == "default" else effort)
    frontend.show_message("commands.for_this_session", key="thinking", value=effort)
    _say_if_deferred(frontend, "thinking")


async def mode(frontend: Frontend, name: str) -> None:
    session = frontend.session
    choices = [Choice(name, name, frontend.translate(f"commands.mode_{name}")) for name in choices_for("mode")]
    session.set(
        "mode", name or await frontend.choose(frontend.translate("settings.mode"), choices, session.settings.mode)
    )
    frontend.show_message("commands.for_this_session", key="mode", value=session.settings.mode)


async def allow(frontend: Frontend, text: str) -> None:
    rules = AllowRules(frontend.session.folder)
    verb, _, rule = text.partition(" ")
    match verb.lower():
        case "add" if rule:
            rules.add(rule)
        case "remove" if rule:
            rules.remove(rule)
        case "remove" if held := rules.all():
            for chosen in await frontend.choose_many(
                frontend.translate("commands.which_rules"), [Choice(r, r) for r in held]
            ):
                rules.remove(chosen)
        case "edit" if not rule:
            before = read_config_text(rules_file()) or f"[{frontend.session.folder}]\n"
            if (after := (await frontend.edit(before)).rstrip("\n") + "\n") != before:
                update_config_text(rules_file(), lambda _: after)
        case "" | "list" | "remove":
            pass
        case _:
            raise GlasshoundError("commands.usage", usage="/allow [add RULE | remove [RULE] | edit]")
    allowed = rules.allowing()
    frontend.show_message("commands.rules" if allowed else "commands.no_rules")
    frontend.table([(rule,) for rule in allowed])
    restrictions = ActiveRestrictions(frontend.session.folder).all()
    for kind in RESTRICTION_KINDS:
        if rows := [(one.rule.removeprefix(f"{kind} "), str(one.file)) for one in restrictions if one.kind == kind]:
            frontend.show_message(f"commands.rules_{kind}")
            frontend.table(rows)


async def cd(frontend: Frontend, path: str) -> None:
    if path:
        await frontend.session.use_folder(_unquoted(path))
    frontend.show_message("commands.folder_now", path=frontend.session.folder)


async def add_dir(frontend: Frontend, path: str) -> None:
    if path:
        frontend.session.add_folder(_unquoted(path))
    frontend.show_message("commands.folders")
    frontend.table([(str(folder),) for folder in dict.fromkeys([frontend.session.folder, *frontend.session.added])])


def _unquoted(path: str) -> Path:
    return Path(path.strip("\"'").replace("\\ ", " "))


def _names_a_model(key: str) -> bool:
    return key in ("model", "summarization_model") or key.startswith(AGENT_MODEL_PREFIX)


def _known_key(typed: str) -> str:
    Settings().changed(typed, "")
    return typed.lower().replace("-", "_")


def _save(frontend: Frontend, key: str, value: str) -> None:
    """A name that does not exist is refused now, and not at the next start."""
    session = frontend.session
    typed = value_of(session.settings.changed(key, value), key)
    if value and key == "default_agent":
        session.extensions.agent(typed)
    elif value and _names_a_model(key):
        session.models.catalog.open(typed, session.settings, session.secrets)
    save_setting(key, value)
    session.set(key, value)
    if value and key == "model":
        session.model_override = None  # it would outrank the setting
    frontend.show_message("commands.saved", key=key, value=typed or "-")
    _say_if_deferred(frontend, key)


def _say_if_deferred(frontend: Frontend, key: str) -> None:
    if frontend.session.turn and key != "mode":
        frontend.show_message("commands.from_next_turn")
