"""/plugins: list, enable and disable plugins."""

from glasshound.core.errors import GlasshoundError
from glasshound.core.plugins.registry import Plugin
from glasshound.core.settings import save_setting, to_config_text
from glasshound.engine.session import Session
from glasshound.ui.commands.frontend import Frontend


def complete(session: Session, before: list[str]) -> list[str]:
    if not before:
        return ["list", "enable", "disable"]
    off = session.settings.disabled_plugins
    return [name for name in session.extensions.plugin_sources if (name in off) == (before == ["enable"])]


async def run_slash(frontend: Frontend, text: str) -> None:
    session = frontend.session
    match text.split():
        case ["enable" | "disable" as verb, name]:
            if name not in session.extensions.plugin_sources:
                raise GlasshoundError(
                    "plugins.no_plugin", name=name, known=", ".join(session.extensions.plugin_sources)
                )
            off = [other for other in session.settings.disabled_plugins if other != name] + [name] * (verb == "disable")
            save_setting("disabled_plugins", to_config_text(off))
            session.set("disabled_plugins", off)
            await session.refresh()
        case [] | ["list"]:
            pass
        case _:
            raise GlasshoundError("commands.usage", usage="/plugins [enable NAME | disable NAME]")
    active = {plugin.origin: plugin for plugin in session.extensions.hooks.plugins}
    found = session.extensions.plugin_sources.values()
    frontend.table([(one.name, one.tier, *_time_and_state(frontend, active.get(one.origin))) for one in found])


def _time_and_state(frontend: Frontend, plugin: Plugin | None) -> tuple[str, str]:
    if plugin is None:
        return "", frontend.translate("plugins.off")
    state = frontend.translate("plugins.on" if plugin.loaded else "plugins.broken")
    return f"{1000 * plugin.seconds:,.0f} ms", "\n".join([state, *dict.fromkeys(plugin.errors)])
