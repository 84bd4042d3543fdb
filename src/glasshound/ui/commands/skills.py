"""/skills: list, enable, disable, install and remove skills."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from glasshound.core.errors import GlasshoundError
from glasshound.engine.session import Session
from glasshound.extensions.skills import install
from glasshound.extensions.skills.install import FoundSkills, in_thread
from glasshound.extensions.skills.invocation import widening
from glasshound.extensions.skills.library import Skills
from glasshound.extensions.skills.loader import Skill, normalize_skill_name
from glasshound.extensions.skills.remote import CatalogEntry, read_catalog, without_login
from glasshound.ui.commands.frontend import Choice, Frontend, confirm
from glasshound.ui.commands.options import save_and_apply

_CATALOG_URL = re.compile(r"https?://[^?#]+\.json(?:[?#].*)?", re.IGNORECASE)
_FILE_URL = re.compile(r"[^?#]+\.(?:json|zip)(?:[?#].*)?", re.IGNORECASE)
_NOT_A_CATALOG = ("skills.bad_catalog", "skills.cannot_fetch")
_ALL = "*"


async def run_slash(frontend: Frontend, text: str) -> None:
    action, _, rest = text.strip().partition(" ")
    if not action:
        menu = [Choice(name, name, frontend.translate(f"skills.menu_{name}")) for name in ACTIONS]
        action = await frontend.choose(frontend.translate("skills.menu"), menu)
    elif action.lower() in ("enable", "disable") and not rest.strip():
        _switch_all(frontend, on=action.lower() == "enable")
        return
    if (action := action.lower()) not in ACTIONS:
        raise GlasshoundError("commands.usage", usage=f"/skills [{' | '.join(ACTIONS)}]")
    if action in ("list", "enable", "disable") and not frontend.session.settings.skills_enabled:
        raise GlasshoundError("skills.are_off")
    await ACTIONS[action](frontend, rest.strip())


def complete(session: Session, before: list[str]) -> list[str]:
    match before:
        case []:
            return list(ACTIONS)
        case ["frontmatter"]:
            return ["on", "off"]
        case ["enable" | "disable" as action, *_]:
            return [skill.name for skill in _switchable(_skills(session), action == "enable")]
        case ["remove"]:
            return list(install.installed())
    return []


async def _list(frontend: Frontend, _: str) -> None:
    skills = _skills(frontend.session)
    rows = []
    for name, skill in sorted(skills.found.items()):
        state = frontend.translate(_state(skill) if name in skills.enabled else "skills.off")
        credit = " ".join(filter(None, [skill.version, skill.author, *(f"#{tag}" for tag in skill.tags)]))
        rows.append((name, state, "\n".join(filter(None, [skill.description, credit, skill.origin]))))
    frontend.table(rows)


def _state(skill: Skill) -> str:
    if skill.for_model:
        return "skills.on" if skill.for_user else "skills.model_only"
    return "skills.user_only" if skill.for_user else "skills.off"


def _switch_all(frontend: Frontend, *, on: bool) -> None:
    """Switching off and on again keeps the choice of single skills. To enable them while they are on drops it."""
    session = frontend.session
    if on and session.settings.skills_enabled:
        save_and_apply(session, "disabled_skills", [])
    else:
        save_and_apply(session, "skills_enabled", on)
    if on and (still := session.settings.disabled_skills):
        frontend.show_message("skills.on_except", names=", ".join(still))
    else:
        frontend.show_message("skills.all_on" if on else "skills.are_off")


async def _set_enabled(frontend: Frontend, text: str, *, on: bool) -> None:
    skills = _skills(frontend.session)
    disabled = set(map(normalize_skill_name, frontend.session.settings.disabled_skills))
    names = text.lower().replace(",", " ").split()
    if unknown := [name for name in names if name not in skills.found and name not in disabled]:
        raise GlasshoundError("skills.no_such", name=unknown[0])
    if not (names := names or await _choose_many(frontend, _choices(_switchable(skills, on)))):
        frontend.show_message("skills.unchanged")
        return
    save_and_apply(frontend.session, "disabled_skills", sorted(disabled - set(names) if on else disabled | set(names)))
    frontend.show_message("skills.enabled" if on else "skills.disabled", names=", ".join(names))


async def _frontmatter(frontend: Frontend, text: str) -> None:
    key, settings = "frontmatter_in_system_prompt", frontend.session.settings
    choices = [Choice(name, name, frontend.translate(f"skills.frontmatter_{name}")) for name in ("on", "off")]
    current = "on" if settings.frontmatter_in_system_prompt else "off"
    text = text or await frontend.choose(frontend.translate(f"settings.{key}"), choices, current)
    save_and_apply(frontend.session, key, text)
    is_on = frontend.session.settings.frontmatter_in_system_prompt
    frontend.show_message("skills.frontmatter_on" if is_on else "skills.frontmatter_off")


async def _browse(frontend: Frontend, url: str) -> None:
    try:
        entries = await _catalog(frontend, url)
    except GlasshoundError as error:
        if not url or _FILE_URL.fullmatch(url) or error.code not in _NOT_A_CATALOG:
            raise
        await _install_from(frontend, [url], pick=True, even_one=True)
        return
    choices = [
        Choice(str(number), "/".join(filter(None, [entry.group, entry.name])), entry.description or "")
        for number, entry in enumerate(entries)
    ]
    if chosen := await _choose_many(frontend, choices):
        await _install_from(frontend, [entries[int(number)] for number in chosen], pick=False)
    else:
        frontend.show_message("skills.unchanged")


async def _install(frontend: Frontend, text: str) -> None:
    text = text or await frontend.ask(frontend.translate("skills.which_source"))
    source = text.strip().strip("\"'").replace("\\ ", " ")
    name = normalize_skill_name(source)
    if not source:
        frontend.show_message("skills.unchanged")
    elif _CATALOG_URL.fullmatch(source):
        await _browse(frontend, source)
    elif install.is_source(source, frontend.session.folder) or not frontend.session.settings.skill_catalog:
        frontend.show_message("skills.fetching", source=without_login(source))
        await _install_from(frontend, [source], pick=True)
    elif entries := [entry for entry in await _catalog(frontend, "") if normalize_skill_name(entry.name) == name]:
        await _install_from(frontend, entries[:1], pick=False)
    else:
        raise GlasshoundError("skills.not_in_catalog", name=source)


async def _install_from(
    frontend: Frontend, sources: Sequence[str | CatalogEntry], *, pick: bool, even_one: bool = False
) -> None:
    async with install.open_sources(sources, frontend.session.folder) as offer:
        for error in offer.broken:
            frontend.show_message(error.code, **error.data)
        skills = await _pick_skills(frontend, offer, even_one) if pick else list(offer.skills.values())
        installed = await in_thread(install.installed)
        replaced = list(dict.fromkeys(path for skill in skills for path in installed.get(skill.name, ())))
        if not skills or (replaced and not await _confirm(frontend, "skills.replace", replaced)):
            frontend.show_message("skills.unchanged")
            return
        left_out = offer.left_out + await in_thread(install.install, skills, replaced)
    if left_out:
        frontend.show_message("skills.left_out", count=len(left_out), names=", ".join(left_out[:10]))
    frontend.show_message("skills.installed", names=", ".join(skill.name for skill in skills))
    for skill in skills:
        if fields := widening(skill):
            frontend.show_message("skills.installed_widens", name=skill.name, fields=fields)


async def _pick_skills(frontend: Frontend, offer: FoundSkills, even_one: bool) -> list[Skill]:
    skills = list(offer.skills.values())
    if len(skills) == 1 and not (offer.broken or even_one):
        return skills
    everything = Choice(_ALL, frontend.translate("skills.all", count=len(skills)))
    names = await _choose_many(frontend, [everything, *_choices(skills)])
    return [skill for skill in skills if skill.name in names or _ALL in names]


async def _remove(frontend: Frontend, text: str) -> None:
    installed = await in_thread(install.installed)
    choices = [Choice(name, name) for name in installed]
    names = [normalize_skill_name(text)] if text else await _choose_many(frontend, choices)
    if text and names[0] not in installed:
        raise GlasshoundError("skills.not_installed", name=text)
    folders = list(dict.fromkeys(folder for name in names for folder in installed[name]))
    if folders and await _confirm(frontend, "skills.delete", folders):
        await in_thread(install.remove, folders)
        frontend.show_message("skills.removed", names=", ".join(names))
    else:
        frontend.show_message("skills.unchanged")


async def _catalog(frontend: Frontend, url: str) -> list[CatalogEntry]:
    if not (url := url or frontend.session.settings.skill_catalog or ""):
        raise GlasshoundError("skills.no_catalog")
    frontend.show_message("skills.fetching", source=without_login(url))
    return await read_catalog(url)


async def _choose_many(frontend: Frontend, choices: Sequence[Choice]) -> list[str]:
    if not choices:
        raise GlasshoundError("skills.none_to_choose")
    return await frontend.choose_many(frontend.translate("skills.which"), choices)


async def _confirm(frontend: Frontend, question: str, folders: Sequence[Path]) -> bool:
    return await confirm(frontend, question, no="skills.no", yes="skills.yes", paths=", ".join(map(str, folders)))


def _skills(session: Session) -> Skills:
    return session.extensions.skills(session.settings)


def _switchable(skills: Skills, on: bool) -> list[Skill]:
    return [skill for name, skill in skills.found.items() if (name in skills.enabled) != on]


def _choices(skills: Iterable[Skill]) -> list[Choice]:
    return [Choice(skill.name, skill.name, skill.description) for skill in skills]


ACTIONS: dict[str, Callable[[Frontend, str], Awaitable[None]]] = {
    "list": _list,
    "enable": partial(_set_enabled, on=True),
    "disable": partial(_set_enabled, on=False),
    "frontmatter": _frontmatter,
    "browse": _browse,
    "install": _install,
    "remove": _remove,
}
