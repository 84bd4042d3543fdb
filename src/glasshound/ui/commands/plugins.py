"""/plugins: list, enable and disable plugins."""

from glasshound.core.errors import GlasshoundError
from glasshound.engine.session import Session
from glasshound.ui.commands.frontend import Frontend
from glasshound.ui.commands.options import save_and_apply


def complete(session: Session, before: list[str]) -> list[str]:
    if not before:
        return ["list", "enable", "disable"]
    off = session.settings.disabled_plugins
    return [name for name in session.extensions.plugin_sources if (name in off) == (before == ["enable"])]


async def run_slash(frontend: Frontend, text: str) -> None:
    session = frontend.session
    match text.split():
        case ["enable" | "disable" as verb, name]:
            if name not in (known := session.extensions.plugin_sources):
                raise GlasshoundError("plugins.no_plugin", name=name, known=", ".join(known))
            off = [other for other in session.settings.disabled_plugins if other != name] + [name] * (verb == "disable")
            save_and_apply(session, "disabled_plugins", off)
            await session.refresh()
        case [] | ["list"]:
            pass
        case _:
            raise GlasshoundError("commands.usage", usage="/plugins [enable NAME | disable NAME]")
    active = {plugin.origin: plugin for plugin in session.extensions.hooks.plugins}
    rows = []
    for source in session.extensions.plugin_sources.values():
        if plugin := active.get(source.origin):
            state = frontend.translate("plugins.on" if plugin.loaded else "plugins.broken")
            details = "\n".join([state, *dict.fromkeys(plugin.errors)])
            rows.append((source.name, source.tier, f"{1000 * plugin.seconds:,.0f} ms", details))
        else:
            rows.append((source.name, source.tier, "", frontend.translate("plugins.off")))
    frontend.table(rows)
