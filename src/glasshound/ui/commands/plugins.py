"""Commands for plugins, and for trust in what a project ships."""

from glasshound.core.callbacks import Plugin
from glasshound.core.settings import as_typed, save_setting
from glasshound.core.trust import Trust
from glasshound.core.words import GlasshoundError
from glasshound.engine.session import Session
from glasshound.ui.commands.face import Face, agrees

SHOWN_FILES = 30


def plugin_words(session: Session, before: list[str]) -> list[str]:
    if not before:
        return ["list", "enable", "disable"]
    off = session.settings.disabled_plugins
    return [name for name in session.extensions.found if (name in off) == (before == ["enable"])]


async def plugins(face: Face, text: str) -> None:
    session = face.session
    match text.split():
        case ["enable" | "disable" as verb, name]:
            if name not in session.extensions.found:
                raise GlasshoundError("plugins.no_plugin", name=name, known=", ".join(session.extensions.found))
            off = [other for other in session.settings.disabled_plugins if other != name] + [name] * (verb == "disable")
            save_setting("disabled_plugins", as_typed(off))
            session.set("disabled_plugins", off)
            await session.refresh()
        case [] | ["list"]:
            pass
        case _:
            raise GlasshoundError("commands.usage", usage="/plugins [enable NAME | disable NAME]")
    active = {plugin.origin: plugin for plugin in session.extensions.hooks.plugins}
    face.table([(f.name, f.tier, *_state(face, active.get(f.origin))) for f in session.extensions.found.values()])


def _state(face: Face, plugin: Plugin | None) -> tuple[str, str]:
    if plugin is None:
        return "", face.word("plugins.off")
    state = face.word("plugins.on" if plugin.loaded else "plugins.broken")
    return f"{1000 * plugin.seconds:,.0f} ms", "\n".join([state, *dict.fromkeys(plugin.errors)])


def files_of(trust: Trust, items: list[str]) -> list[str]:
    """Code and configuration first, since those are what the user must read."""
    files = [str(file.relative_to(trust.folder)) for item in items for file in trust.files(item)]
    files.sort(key=lambda name: not name.endswith((".py", ".json", ".cfg")))
    return files if len(files) <= SHOWN_FILES else [*files[:SHOWN_FILES], f"… +{len(files) - SHOWN_FILES}"]


async def trust(face: Face, text: str) -> None:
    session, project = face.session, face.session.extensions.trust
    if text == "revoke":
        project.revoke()
        face.say("plugins.revoked")
    elif text:
        raise GlasshoundError("commands.usage", usage="/trust [revoke]")
    elif pending := project.pending():
        digests = {item: project.digest(item) for item in pending}
        face.say("plugins.ships", folder=project.folder)
        face.table([(name,) for name in files_of(project, pending)])
        if not await agrees(face, face.word("plugins.trust_it"), "plugins.not_now", "plugins.do_trust"):
            return
        project.grant(pending, digests)
        face.say("plugins.trusted", folder=project.folder)
    else:
        face.say("plugins.nothing_to_trust", folder=project.folder)
    await session.refresh()
