"""Commands for plugins, and for trust in what a project ships."""

from glasshound.core.errors import GlasshoundError
from glasshound.core.plugins.registry import Plugin
from glasshound.core.settings import save_setting, to_config_text
from glasshound.core.trust import Trust
from glasshound.engine.session import Session
from glasshound.ui.commands.frontend import Frontend, agrees

SHOWN_FILES = 30


def plugin_words(session: Session, before: list[str]) -> list[str]:
    if not before:
        return ["list", "enable", "disable"]
    off = session.settings.disabled_plugins
    return [name for name in session.extensions.found if (name in off) == (before == ["enable"])]


async def plugins(frontend: Frontend, text: str) -> None:
    session = frontend.session
    match text.split():
        case ["enable" | "disable" as verb, name]:
            if name not in session.extensions.found:
                raise GlasshoundError("plugins.no_plugin", name=name, known=", ".join(session.extensions.found))
            off = [other for other in session.settings.disabled_plugins if other != name] + [name] * (verb == "disable")
            save_setting("disabled_plugins", to_config_text(off))
            session.set("disabled_plugins", off)
            await session.refresh()
        case [] | ["list"]:
            pass
        case _:
            raise GlasshoundError("commands.usage", usage="/plugins [enable NAME | disable NAME]")
    active = {plugin.origin: plugin for plugin in session.extensions.hooks.plugins}
    frontend.table(
        [(f.name, f.tier, *_state(frontend, active.get(f.origin))) for f in session.extensions.found.values()]
    )


def _state(frontend: Frontend, plugin: Plugin | None) -> tuple[str, str]:
    if plugin is None:
        return "", frontend.translate("plugins.off")
    state = frontend.translate("plugins.on" if plugin.loaded else "plugins.broken")
    return f"{1000 * plugin.seconds:,.0f} ms", "\n".join([state, *dict.fromkeys(plugin.errors)])


def files_of(trust: Trust, items: list[str]) -> list[str]:
    """Code and configuration first, since those are what the user must read."""
    files = [str(file.relative_to(trust.folder)) for item in items for file in trust.files(item)]
    files.sort(key=lambda name: not name.endswith((".py", ".json", ".cfg")))
    return files if len(files) <= SHOWN_FILES else [*files[:SHOWN_FILES], f"… +{len(files) - SHOWN_FILES}"]


async def trust(frontend: Frontend, text: str) -> None:
    session, project = frontend.session, frontend.session.extensions.trust
    if text == "revoke":
        project.revoke()
        frontend.show_message("plugins.revoked")
    elif text:
        raise GlasshoundError("commands.usage", usage="/trust [revoke]")
    elif pending := project.pending():
        digests = {item: project.digest(item) for item in pending}
        frontend.show_message("plugins.ships", folder=project.folder)
        frontend.table([(name,) for name in files_of(project, pending)])
        if not await agrees(frontend, frontend.translate("plugins.trust_it"), "plugins.not_now", "plugins.do_trust"):
            return
        project.grant(pending, digests)
        frontend.show_message("plugins.trusted", folder=project.folder)
    else:
        frontend.show_message("plugins.nothing_to_trust", folder=project.folder)
    await session.refresh()
