"""`/replay`."""

from glasshound.insight.replay import replay
from glasshound.ui.commands.frontend import Frontend


async def run(frontend: Frontend, _: str) -> None:
    session = frontend.session
    result = await replay(session.journal, session.id)
    for note in result.notes:
        frontend.show_message(note.code, **note.data)
    frontend.table([(result.headline(session.settings.lang),)])
    if result.difference:
        frontend.diff(result.difference.diff)
