import asyncio
from contextlib import suppress

import psutil
import pytest

from glasshound.core import key_commands
from glasshound.core.errors import GlasshoundError
from glasshound.core.key_commands import KeyCommand


@pytest.fixture
def command(tmp_path):
    return lambda text: KeyCommand("WORK_KEY", text, tmp_path / "keys.json")


async def written(file):
    while not (file.exists() and file.read_text().endswith("\n")):
        await asyncio.sleep(0.01)
    return file.read_text()


def test_other_work_goes_on_and_all_who_wait_share_one_run(command, tmp_path):
    waiting = command("echo run >> runs; until cat key; do sleep 0.01; done")

    async def unlock():
        await written(tmp_path / "runs")
        (tmp_path / "new").write_text("a-key")
        (tmp_path / "new").rename(tmp_path / "key")

    async def main():
        return await asyncio.gather(waiting.fetch(), waiting.fetch(), unlock())

    assert asyncio.run(main()) == ["a-key", "a-key", None]
    assert (tmp_path / "runs").read_text() == "run\n"


def test_cancelling_ends_the_command_and_lets_the_next_one_run(command, tmp_path):
    async def main():
        fetching = asyncio.create_task(command("echo $$ > pid; sleep 600; echo key").fetch())
        pid = int(await written(tmp_path / "pid"))
        fetching.cancel()
        with suppress(asyncio.CancelledError):
            await fetching
        assert not psutil.pid_exists(pid)
        assert await command("echo next").fetch() == "next"

    asyncio.run(main())


def test_a_command_that_hangs_is_given_up(command, monkeypatch):
    monkeypatch.setattr(key_commands, "COMMAND_SECONDS", 0.05)
    with pytest.raises(GlasshoundError, match=r"gave no key: > 0\.05 s"):
        command("exec sleep 600").fetch_blocking()


def test_an_agent_that_it_leaves_running_is_not_waited_for(command, tmp_path):
    assert command("sleep 600 & echo $! > pid; echo a-key").fetch_blocking() == "a-key"
    psutil.Process(int((tmp_path / "pid").read_text())).kill()
