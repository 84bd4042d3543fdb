import asyncio
import json
import stat
import sys

import httpx2
import pytest

from glasshound.core.errors import GlasshoundError
from support.mcp_rig import hosted, on_bench, set_up
from support.scripted import say

pytestmark = pytest.mark.slow
TOKYO = {"source_timezone": "Asia/Taipei", "time": "12:00", "target_timezone": "Asia/Tokyo"}


async def browse(address):
    async with httpx2.AsyncClient(follow_redirects=True) as browser:
        await asyncio.shield(browser.get(address))


def test_the_reference_server_over_all_three_transports(rig):
    with hosted("time", "sse") as (sse, _), hosted("time", "http") as (http, _):
        entries = {
            "stdio": {"command": sys.executable, "args": ["-m", "mcp_server_time"]},
            "sse": {"type": "SSE", "url": sse},
            "http": {"type": "Streamable-HTTP", "url": http},
            "bare_sse": {"url": sse},
            "bare_http": {"url": http},
        }
        set_up(rig, **entries)

        @on_bench(rig)
        async def _(bench):
            assert len(await bench.turn()) == 2 * len(entries), bench.said
            for name in entries:
                assert (
                    "T13:00:00+09:00"
                    in json.loads(await bench.call(f"{name}_convert_time", **TOKYO))["target"]["datetime"]
                )
                assert not (await bench.observe(f"{name}_get_current_time", timezone="Mars/Olympus")).ok
                assert await bench.call(f"{name}_convert_time") == "calls.wrong_arguments"


@pytest.mark.parametrize("transport", ["sse", "http"])
def test_headers_are_sent_and_masked_and_a_lost_host_fails_a_call(rig, monkeypatch, transport):
    monkeypatch.setenv("SHELF", "shelf-secret-123")
    with hosted("library", transport) as (url, process):
        set_up(rig, a={"type": transport, "url": url, "headers": {"Authorization": "Bearer $SHELF"}})

        @on_bench(rig)
        async def _(bench):
            await bench.turn()
            assert await bench.call("a_credentials") == "you sent Bearer [masked key]"
            process.kill()
            process.wait()
            assert await bench.call("a_credentials") in ("mcp.lost", "mcp.failed")


@pytest.mark.parametrize("transport", ["sse", "http"])
def test_oauth_signs_in_only_when_asked_and_keeps_and_refreshes_its_tokens(rig, transport):
    with hosted("guarded", transport) as (url, _):
        set_up(rig, a={"url": url}, keyless={"url": url, "auth": "none"})

        @on_bench(rig)
        async def _(bench):
            assert await bench.turn() == []
            assert "Run /mcp start a." in bench.said and "HTTP 401" in bench.said
            await bench["a"].start(browse)
            await bench.turn()
            assert await bench.call("a_credentials") == "you sent Bearer [masked key]"

        @on_bench(rig)
        async def _(later):
            assert "a_credentials" in await later.turn(), later.said
            await browse(url.rpartition("/")[0] + "/expire")
            assert await later.call("a_credentials") == "you sent Bearer [masked key]"
            assert {"access-token-2", "refresh-token-2"} <= set(later.secrets.values)

    assert [stat.S_IMODE(file.stat().st_mode) for file in (rig.home / "mcp").iterdir()] == [0o600]


def test_a_registered_client_signs_in_where_none_may_register_itself(rig, monkeypatch):
    monkeypatch.setenv("CLIENT_SECRET", "registered-secret-1")
    with hosted("registered", "http") as (url, _):
        client = {"clientId": "registered-1", "clientSecret": "${CLIENT_SECRET}"}
        set_up(rig, a={"type": "http", "url": url, "oauth": client}, nameless={"type": "http", "url": url})

        @on_bench(rig)
        async def _(bench):
            with pytest.raises(GlasshoundError) as refused:
                await bench["nameless"].start(browse)
            assert refused.value.code == "mcp.needs_client_id"
            await bench["a"].start(browse)

        @on_bench(rig)
        async def _(later):
            assert "a_credentials" in await later.turn(), later.said
            await browse(url.rpartition("/")[0] + "/expire")
            assert await later.call("a_credentials") == "you sent Bearer [masked key]"
            assert "registered-secret-1" in later.secrets.values


def test_a_server_that_refuses_only_calls_is_signed_in_to_while_it_runs(rig):
    with hosted("half_open", "http") as (url, _):
        set_up(rig, a={"type": "http", "url": url})

        @on_bench(rig)
        async def _(bench):
            assert "a_credentials" in await bench.turn(), bench.said
            assert await bench.call("a_credentials") == "mcp.sign_in"
            await bench["a"].start(browse)
            assert await bench.call("a_credentials") == "you sent Bearer [masked key]"


def test_a_headless_run_opens_no_browser_and_an_entrys_own_key_is_not_replaced(rig):
    rig.env["BROWSER"] = f"touch {rig.project / 'opened'} %s"
    with hosted("guarded", "http") as (url, _):
        set_up(rig, a={"type": "http", "url": url}, keyed={"url": url, "headers": {"authorization": "Bearer stale"}})
        done = rig.turn(say("ok"))
    assert "Run /mcp start a." in done.stderr
    assert "keyed is not running (HTTP 401" in done.stderr
    assert not (rig.project / "opened").exists()
