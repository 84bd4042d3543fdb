import json
import re
import signal
import socket
from copy import copy

import httpx2
import pytest
from msgspec.structs import replace

from glasshound.core import events
from glasshound.engine.options import SessionOptions
from glasshound.journal.store import Journal
from glasshound.ui.web.routes import WebApp
from support.page import Served
from support.recorded import record, run_start
from support.rig import is_running, lines, soon
from support.scripted import Reply, call, say, shell

ROUTES = [
    f"{min(route.methods)} {re.sub('{.*?}', '1', route.path)}"
    for route in WebApp(SessionOptions(), "en").app.routes
    if route.path != "/static"
]


@pytest.fixture
def client(served):
    with httpx2.Client(base_url=served.origin, trust_env=False, timeout=30) as client:
        client.headers["Authorization"] = f"Bearer {served.token}"
        yield client


def test_the_printed_url_gives_the_page_and_no_cookie(served):
    response = httpx2.get(served.url, trust_env=False)
    assert response.status_code == 200 and served.origin.startswith("http://127.0.0.1:")
    assert "set-cookie" not in response.headers
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy and served.token not in response.text


def test_every_route_but_static_assets_needs_the_token(served, client):
    del client.headers["Authorization"]
    for route in ROUTES:
        for token in ("", "wrong", "雪", served.token[:-1]):
            response = client.request(*route.split(), params={"token": token, "signature": token, "ticket": token})
            assert response.status_code == 403, route
    assert client.get("/static/base.css").status_code == 200
    assert client.get("/static/%2e%2e/server.py").status_code == 404


def test_another_host_or_origin_is_refused(rig, served, client):
    for headers in (
        {"Host": "example.test"},
        {"Host": "127.0.0.1.example.test"},
        {"Origin": "http://example.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        response = client.post(f"/turns?token={served.token}", json={"text": "Hi."}, headers=headers)
        assert response.status_code == 403, headers
    assert not rig.cli("sessions", "--json").stdout
    assert client.post("/turns", json={"text": "Hi."}, headers={"Origin": served.origin}).status_code == 200


def test_bad_requests_get_plain_errors(rig, client):
    for body in (b"", b"[]", b'{"text": 1}', b'{"text": "\xff"}', b'{"text": " "}', b'{"x":' + b"[" * 100_000):
        assert client.post("/turns", content=body).status_code == 400
    assert "2,000,000" in client.post("/turns", json={"text": "x" * 2_000_001}).text
    assert client.post("/turns", content=b" " * 10_000_001).status_code == 413
    assert client.post("/turns", content=iter([b"{}"])).status_code == 413
    assert client.get("/stream?after=x").status_code == 400
    for path in ("/s/none", "/stream?session=none", f"/s/none/tokens/{10**30}", "/s/none/inputs/1"):
        assert client.get(path).status_code == 404
    session = rig.events()[0]["session"]
    assert client.post("/commands", json={"session": session, "command": {"type": "stop"}}).status_code == 409
    assert client.post("/commands", json={"session": session, "command": {"type": "eat"}}).status_code == 400


@pytest.mark.slow
def test_a_session_in_use_is_not_continued(rig, client):
    process = rig.begin(Reply(wait=60))
    assert soon(lambda: rig.model.requests)
    session = lines(rig.cli("sessions", "--json").stdout)[0]["session"]
    response = client.post("/turns", json={"text": "Me too.", "session": session})
    assert response.status_code == 409 and str(process.pid) in response.text


@pytest.mark.slow
def test_the_cookie_and_then_the_browser_choose_the_language(client):
    weighed = [("fr, zh-TW;q=0.8", "zh-TW"), ("en;q=0.1, zh ; q=0.9", "zh-TW"), ("zha,en;q=0.1", "en")]
    for tag, lang in [("zh-CN,en;q=0.5", "zh-TW"), ("ZH", "zh-TW"), ("fr", "en"), ("en-GB,zh;q=0.5", "en"), *weighed]:
        assert f'<html lang="{lang}">' in client.get("/", headers={"Accept-Language": tag}).text
    client.cookies.set("glasshound_lang", "en")
    assert '<html lang="en">' in client.get("/", headers={"Accept-Language": "zh"}).text


@pytest.mark.slow
def test_a_broken_catalog_is_named_on_the_page(rig, client):
    rig.write(rig.home / "extra_models.json", "{ broken")
    assert client.get("/").status_code == 200
    assert "extra_models.json" in client.post("/sidebar", json={"text": ""}).json()["problem"]


@pytest.mark.slow
def test_an_upload_keeps_only_its_name_and_is_used_once(rig, client):
    for name in ("", "..", "a/..", "a\0b", "x" * 300):
        assert client.post("/uploads", params={"name": name}, content=b"x").status_code == 400
    assert "50,000,000" in client.post("/uploads?name=a.txt", content=bytes(50_000_001)).text
    upload = client.post("/uploads", params={"name": "../../a.txt"}, content=b"zorblat").json()
    assert "at most 20" in client.post("/turns", json={"text": "Hi.", "uploads": [upload] * 21}).text
    client.post("/turns", json={"text": "Hi.", "uploads": [upload]})
    assert soon(lambda: rig.model.requests) and "zorblat" in rig.sent("user")[0]
    assert {file.parents[2] for file in rig.home.parent.parent.rglob("a.txt")} == {rig.home / "spill"}
    assert "is gone" in client.post("/turns", json={"text": "Hi.", "uploads": [upload]}).text


@pytest.mark.slow
def test_a_view_of_what_is_not_there_is_not_found(rig, client):
    session = rig.events()[0]["session"]
    for view in (
        "cards/1",
        "folds/1/1",
        "tokens/1",
        "context/1",
        "inputs/1",
        "media/1/0",
        "images/1/0",
        f"cards/{10**30}",
    ):
        assert client.get(f"/s/{session}/{view}").status_code == 404, view


@pytest.mark.slow
def test_a_port_in_use_is_one_error(rig):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        done = rig.cli("web", "--no-open", "--port", port)
    assert (done.returncode, done.stdout) == (1, "")
    assert port in done.stderr and "--port" in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.slow
def test_a_second_page_finds_a_port_of_its_own(rig):
    urls = [rig.start("web", "--no-open").stdout.readline() for _ in range(2)]
    assert len({url.partition("/?")[0] for url in urls}) == 2
    assert all(httpx2.get(url.strip(), trust_env=False).status_code == 200 for url in urls)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_turn_and_the_open_streams(rig, number):
    served, pid = Served(rig, "-m", "scripted", "--yes"), rig.project / "pid"
    rig.model.script[:] = [shell("echo $$ > pid; sleep 60")]
    with httpx2.Client(base_url=served.origin, params={"token": served.token}, trust_env=False, timeout=30) as client:
        session = client.post("/turns", json={"text": "Sleep."}).json()["session"]
        assert soon(lambda: pid.exists() and pid.read_text())
        with client.stream("GET", "/stream", params={"session": session}) as response:
            served.process.send_signal(number)
            assert b"Stopped." in response.read()
    assert served.process.communicate(timeout=20) == ("", "")
    assert served.process.returncode == (130 if number == signal.SIGINT else -signal.SIGTERM)
    assert lines(rig.cli("events", session).stdout)[-1]["stop_reason"] == "user_stopped"
    assert soon(lambda: not is_running(int(pid.read_text())))


def finish(rig, client, text, session=None, **chosen):
    """Enter it, and wait until the session is free again."""
    reply = client.post("/turns", json={"text": text, "session": session, "chosen": chosen}).json()
    with Journal() as journal:
        assert soon(lambda: not journal.is_owned(reply.get("session") or session or "none"))
    return reply


@pytest.mark.slow
def test_a_job_lives_on_between_turns_while_others_may_take_the_session(rig, client):
    rig.model.script[:] = [shell("echo $$ > pid; sleep 600", background=True)]
    session = finish(rig, client, "Start it.", settings={"mode": "yes"})["session"]
    rig.turn(say("From a script."), prompt="Meanwhile.", flags=f"-r {session}")
    rig.model.script[:] = [call("shell_job", job=1)]
    finish(rig, client, "Look at it.", session)
    first, second, from_the_script, third, from_the_page = rig.sent("user")
    assert [first, second, third] == ["Start it.", "Meanwhile.", "Look at it."]
    assert "out of reach" in from_the_script and "still running" in from_the_page and "running" in rig.sent("tool")[-1]
    seqs = [event["seq"] for event in lines(rig.cli("events", session).stdout)]
    assert seqs == list(range(1, len(seqs) + 1))

    pid = int((rig.project / "pid").read_text())
    for _ in range(8):
        assert is_running(pid)
        finish(rig, client, "Another session.")
    assert soon(lambda: not is_running(pid))


@pytest.mark.slow
def test_a_session_deleted_between_turns_is_named(rig, client):
    session = finish(rig, client, "Hello.")["session"]
    assert rig.cli("sessions", "delete", session).returncode == 0
    assert client.post("/turns", json={"text": "Again.", "session": session}).status_code == 404


@pytest.mark.slow
def test_a_pin_counts_in_a_session_that_has_begun(rig, client):
    file = rig.home / "extra_models.json"
    entry = json.loads(file.read_text())["scripted"]
    file.write_text(json.dumps({"scripted": entry, "other": entry | {"name": "other"}}))
    session = finish(rig, client, "Hello.")["session"]
    finish(rig, client, "Again.", session, **finish(rig, client, "/pin other", session)["chosen"])
    assert [request["model"] for request in rig.model.requests] == ["scripted", "other"]


@pytest.mark.slow
def test_a_token_offers_a_fork_only_in_a_turn_that_can_be_forked(rig, client):
    token = events.Token(1, "a", "reply", 0.7, 1, (events.Candidate(1, "a", 0.7),))
    turn = (events.StepStart(), token, events.RunEnd("no_tool_call", ""))
    starts = [replace(run_start(rig.project), harness=name) for name in ("native", "pi", "watch", "native")]
    session = record(rig.project, [copy(event) for start in starts for event in (start, *turn)])
    popovers = [client.get(f"/s/{session}/tokens/{seq}").text for seq in (3, 7, 11, 15)]
    assert all("70.00%" in popover for popover in popovers)
    assert ["<button" in popover for popover in popovers] == [True, False, False, True]


@pytest.mark.slow
def test_retry_replaces_the_last_turn(rig, client):
    session = rig.events(say("Unwanted."), prompt="Answer.")[0]["session"]
    assert client.post("/turns", json={"text": "/retry", "session": session}).status_code == 200
    assert soon(lambda: len(rig.model.requests) == 2)
    assert rig.sent("user", "assistant") == ["Answer."]
