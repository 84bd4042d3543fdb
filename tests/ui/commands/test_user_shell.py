import asyncio

from glasshound.ui.commands.user_shell import UserCommand
from support.driving import open_session, play
from support.scripted import say


def test_a_key_is_not_left_half_masked_where_the_commands_name_is_cut(rig):
    async def name():
        async with open_session(rig) as session:
            await play(rig, session, say("ok"))
            return UserCommand(session, f"echo {'x' * 38} sk-scripted-secret").as_attachment("").source

    assert "sk-scripted" not in asyncio.run(name())
