import asyncio
import json
import os
from pathlib import Path

import pytest

from glasshound.extensions.mcp.link import MAX_MESSAGE_BYTES
from support.mcp_rig import heard, moody, on_bench, pids, set_up, until
from support.rig import is_running


@pytest.mark.slow
def test_a_slow_server_is_waited_for_once_and_joins_when_ready(rig):
    set_up(rig, slow=moody(gated=True))

    @on_bench(rig)
    async def _(bench):
        assert await bench.turn(mcp_start_timeout=0.2) == [] and "slow was not ready" in bench.said
        assert await bench.turn(mcp_start_timeout=600) == []
        rig.write("go", "")
        await until(lambda: bench["slow"].state == "running")
        assert "slow_hello" in await bench.turn() and len(pids(rig)) == 1


@pytest.mark.slow
def test_turns_side_by_side_share_one_start_and_a_cancelled_one_leaves_it_going(rig):
    set_up(rig, a=moody(gated=True))

    @on_bench(rig)
    async def _(bench):
        first, second = asyncio.create_task(bench.turn()), asyncio.create_task(bench.turn())
        await until(lambda: pids(rig))
        first.cancel()
        rig.write("go", "")
        assert "a_hello" in await second and len(pids(rig)) == 1


def test_servers_that_cannot_start_are_named_with_the_cause(rig):
    rig.write("broken", "")
    hangs = {"command": "sleep", "args": [60], "timeout": 0.5}
    set_up(rig, absent={"command": "no-such-program"}, crashes=moody(), hangs=hangs, nowhere={"url": "not a url"})

    @on_bench(rig)
    async def _(bench):
        assert await bench.turn() == []
        for words in ("no-such-program", "exit 1: the database is missing", "hangs did not start", "nowhere is not"):
            assert words in bench.said


@pytest.mark.slow
def test_the_breaker_opens_after_three_failures_and_recovers(rig):
    set_up(rig, a=moody())

    @on_bench(rig)
    async def _(bench):
        await bench.turn()
        bench["a"].rest_seconds = 2
        assert [await bench.call("a_die") for _ in range(4)] == ["mcp.lost"] * 3 + ["mcp.resting"]
        assert len(heard(rig, "tools/call")) == 3
        await until(lambda: bench["a"].state != "resting")
        assert await bench.call("a_hello") == "ran hello {}"
        assert [await bench.call("a_die"), await bench.call("a_hello")] == ["mcp.lost", "ran hello {}"]


@pytest.mark.slow
def test_a_call_that_times_out_or_is_stopped_is_cancelled_at_the_server(rig):
    set_up(rig, a={**moody(), "read_timeout": 1})

    @on_bench(rig)
    async def _(bench):
        await bench.turn()
        assert await bench.call("a_hang") == "mcp.timed_out"
        waiting = asyncio.create_task(bench.call("a_hang"))
        await until(lambda: len(heard(rig, "tools/call")) == 2)
        waiting.cancel()
        await until(lambda: len(heard(rig, "notifications/cancelled")) == 2)
        assert await bench.call("a_hello") == "ran hello {}" and len(pids(rig)) == 1


@pytest.mark.slow
def test_the_health_check_replaces_a_frozen_server(rig):
    set_up(rig, a={**moody(), "read_timeout": 1})

    @on_bench(rig)
    async def _(bench):
        bench["a"].health_seconds = 0.1
        await bench.turn()
        await bench.call("a_freeze")
        await until(lambda: bench["a"].state == "failed")
        await bench.turn()
        assert await bench.call("a_hello") == "ran hello {}" and not is_running(pids(rig)[0])


def test_a_server_that_dies_between_turns_is_started_again(rig):
    set_up(rig, a=moody())

    @on_bench(rig)
    async def _(bench):
        await bench.turn()
        os.kill(pids(rig)[0], 9)
        await until(lambda: bench["a"].state == "failed")
        assert "a_hello" in await bench.turn()


@pytest.mark.slow
def test_pages_and_a_changed_list_are_followed_in_a_stable_order(rig):
    set_up(rig, a=moody(many=120))

    @on_bench(rig)
    async def _(bench):
        before = await bench.turn()
        assert len(before) == 128 and before == sorted(before)
        await bench.call("a_grow")
        assert set(await bench.turn()) - set(before) == {"a_grown"}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["removed", "changed", "disabled", "disable_mcp"])
def test_a_server_ends_with_its_entry(rig, way):
    set_up(rig, a=moody(stubborn=True))

    @on_bench(rig)
    async def _(bench):
        await bench.turn()
        old = pids(rig)
        entries = {"changed": {"a": {**moody(), "tool_prefix": "b"}}, "disabled": {"a": {**moody(), "enabled": False}}}
        if way != "disable_mcp":
            set_up(rig, **entries.get(way, {}))
        names = await bench.turn(disable_mcp=way == "disable_mcp")
        assert "b_hello" in names if way == "changed" else not names
        await until(lambda: not any(map(is_running, old)))


def test_a_server_gets_only_the_secrets_that_it_names(rig, monkeypatch):
    given = {"OPENAI_API_KEY": "sk-provider-123", "OTHER_TOKEN": "other-token-123", "MY_TOKEN": "my-token-12345"}
    for name, value in {**given, "REGION": "north-east-1"}.items():
        monkeypatch.setenv(name, value)
    env = {"SERVICE_TOKEN": "${MY_TOKEN}", "PLACE": "$REGION/${UNSET:-x}/$filter", "PORT": 80, "DEBUG": True}
    set_up(rig, a={**moody(noisy=True), "env": env}, b={**moody(), "env": {"X": "$NOT_SET_ANYWHERE"}})

    @on_bench(rig)
    async def _(bench):
        await bench.turn()
        seen = json.loads(await bench.call("a_environment"))
        assert [seen[name] for name in env] == ["[masked key]", "north-east-1/x/$filter", "80", "true"]
        assert not seen.keys() & given.keys() and "b needs the variable NOT_SET_ANYWHERE" in bench.said
        assert "grumbling [masked key]\n" in bench["a"].log.text and "warming up" in bench["a"].log.text


@pytest.mark.slow
def test_a_server_that_speaks_only_the_newer_protocol(rig):
    set_up(rig, a=moody(modern=True))

    @on_bench(rig)
    async def _(bench):
        assert "a_hello" in await bench.turn(), bench.said
        assert await bench.call("a_hello") == "ran hello {}" and not bench.told


@pytest.mark.slow
def test_half_a_character_is_mended_and_an_endless_message_ends_the_connection(rig):
    set_up(rig, a=moody())

    @on_bench(rig)
    async def _(bench):
        await bench.turn()
        assert await bench.call("a_hello", character=0xD83D, repeat=1) == "\ufffd"
        assert await bench.call("a_hello", character=65, repeat=MAX_MESSAGE_BYTES) == "mcp.lost"
        assert await bench.call("a_hello") == "ran hello {}" and "64,000,000" in bench.said


@pytest.mark.slow
@pytest.mark.parametrize(("modern", "count"), [(True, 58), (False, 50)])
def test_an_empty_cursor_ends_a_list_only_in_the_older_protocol(rig, modern, count):
    entry = moody(modern=modern, many=50)
    source = Path(entry["args"][0]).read_text()
    source = source.replace("str(start + 50)", '""').replace('params.get("cursor", 0)', '50 * ("cursor" in params)')
    entry["args"][0] = str(rig.write("server.py", source))
    set_up(rig, a=entry)

    @on_bench(rig)
    async def _(bench):
        await bench.turn()
        assert len(bench["a"].listing.tools) == count, bench.said
