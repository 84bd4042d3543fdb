"""Signatures, proxies and private CAs, through the command line."""

import json
import ssl

import pytest
import trustme
from PIL import Image

from glasshound.core.errors import GlasshoundError
from support.asking import Talk, catalog_of
from support.providers import KEY, PLACEHOLDER, Anthropic, Chat, Gemini, GeminiChat, Responses, Said, failure
from support.tunnel import Tunnel

LIST = [("list_files", {})]


def turn(rig, model, *flags):
    done = rig.cli("-p", "Do the task.", "-m", model, *flags)
    assert (done.returncode, done.stdout) == (0, "All done.\n"), done.stderr
    return done


@pytest.mark.slow
def test_anthropic_thinking_survives_a_resume_and_reaches_no_other_model(rig, hold):
    first, other = hold(Anthropic()), hold(Anthropic())
    catalog_of(first=first.entry(), other=other.entry(name="claude-opus-5-5"))
    first.script = [Said("Looking.", LIST, "Where?", "sig-A")]
    turn(rig, "first")
    turn(rig, "first", "-c")
    for request in first.received[1:]:
        thinking, text, call = request.body["messages"][1]["content"]
        assert thinking == {"type": "thinking", "thinking": "Where?", "signature": "sig-A"}
        assert (text["text"], call["name"]) == ("Looking.", "list_files")
    turn(rig, "other", "-c")
    assert "Looking." in json.dumps(other.last) and "sig-A" not in json.dumps(other.last)

    session = json.loads(rig.cli("sessions", "--json").stdout.splitlines()[0])["session"]
    record = rig.cli("events", session).stdout
    bodies = [event["body"] for event in map(json.loads, record.splitlines()) if event["type"] == "request"]
    assert bodies == [request.body for request in (*first.received, *other.received)] and KEY not in record


@pytest.mark.slow
def test_gemini_gets_its_signatures_back_and_a_placeholder_for_other_calls(rig, hold):
    gemini, other = hold(GeminiChat()), hold(Chat())
    catalog_of(gemini=gemini.entry(), other=other.entry())

    def signatures():
        calls = [call for message in gemini.last["messages"] for call in message.get("tool_calls", [])]
        return [call["extra_content"]["google"]["thought_signature"] for call in calls]

    gemini.script, other.script = [Said(calls=LIST, signature="sig-G")], [Said(calls=LIST)]
    turn(rig, "gemini")
    assert signatures() == ["sig-G"]
    turn(rig, "other", "-c")
    assert "extra_content" not in json.dumps(other.last)
    turn(rig, "gemini", "-c")
    assert signatures() == ["sig-G", PLACEHOLDER]


@pytest.mark.slow
@pytest.mark.parametrize("mock", [Chat, Anthropic, Gemini, Responses], indirect=True)
def test_a_picture_and_a_full_window_in_a_real_turn(rig, mock):
    catalog_of(m=mock.entry())
    Image.new("RGB", (8, 8)).save(rig.project / "shot.png")
    rig.write("long.txt", "A line of some length, to fill the window with.\n" * 400)
    read, look = ("read_file", {"file_path": "long.txt"}), ("load_image_for_analysis", {"image_path": "shot.png"})
    mock.script = [Said("Reading.", [read], "Hm.", f"sig-{n}") for n in range(3)]
    mock.script += [Said(calls=[look, *LIST], signature="sig-3"), failure(400, "prompt is too long")]
    mock.script += [Said("Notes of the reading.")] * 4
    done = rig.cli("-p", "Do the task.", "-m", "m")
    assert done.returncode == 0 and not mock.rejected, done.stderr
    sent = json.dumps(mock.last)
    assert "Notes of the reading." in sent and "image/png" in sent and sent.count("Reading.") < 3


@pytest.mark.slow
@pytest.mark.parametrize("mock", [Anthropic, Responses], indirect=True)
def test_a_turn_imports_no_sdk(rig, mock):
    catalog_of(m=mock.entry())
    mock.script = [Said("Looking.", LIST, "Hm.", "sig")]
    rig.env["PYTHONPROFILEIMPORTTIME"] = "1"
    loaded = {line.rpartition("|")[2].strip() for line in turn(rig, "m").stderr.splitlines()}
    assert "httpx2" in loaded
    assert not loaded & {"anthropic", "openai", "pydantic", "pydantic_ai"}


@pytest.mark.slow
@pytest.mark.parametrize(("mock", "kind"), [(Chat, "openai"), (Responses, "openai_responses")], indirect=["mock"])
def test_openai_gets_one_cache_key_for_a_session_and_its_forks(rig, mock, kind):
    catalog_of(m=mock.entry(type=kind))
    mock.script = [Said(calls=LIST)]
    turn(rig, "m")
    turn(rig, "m", "-c")
    session = json.loads(rig.cli("sessions", "--json").stdout.splitlines()[0])["session"]
    assert rig.cli("replay", session).returncode == 0
    assert rig.cli("fork", session, "--step", "2").returncode == 0
    turn(rig, "m")
    *own, other = (request.body["prompt_cache_key"] for request in mock.received)
    assert own == [session] * 4
    assert other != session


@pytest.fixture
def private(request, hold, tmp_path):
    """A mock whose certificate a test CA signed."""
    ca, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.issue_cert("127.0.0.1").configure_cert(tls)
    server = hold(getattr(request, "param", Chat)(tls))
    server.ca_file = str(tmp_path / "ca.pem")
    ca.cert_pem.write_to_path(server.ca_file)
    return server


@pytest.mark.slow
@pytest.mark.parametrize("private", [Chat, Responses], indirect=True)
def test_a_proxy_and_a_private_ca(rig, hold, private):
    proxy = hold(Tunnel(private.server_port))
    catalog_of(m=private.entry(context_length=100_000))  # so that each run makes one request
    rig.env["HTTPS_PROXY"] = proxy.url
    untrusted = rig.cli("-p", "Do the task.", "-m", "m")
    assert untrusted.returncode == 1 and not private.received
    assert "certificate" in untrusted.stderr and untrusted.stderr.count("SSL_CERT_FILE") == 1

    rig.env["SSL_CERT_FILE"] = private.ca_file
    turn(rig, "m")
    assert proxy.asked == [f"127.0.0.1:{private.server_port}"] * 2
    rig.env["NO_PROXY"] = "example.com, 127.0.0.1"
    turn(rig, "m")
    assert len(proxy.asked) == 2


def test_an_entry_names_its_own_ca(hold, private):
    endpoint = {"url": private.url, "api_key": KEY, "ca_certs_path": private.ca_file}
    assert hold(Talk(m=private.entry(custom_endpoint=endpoint))).step().reply == "All done."


@pytest.mark.parametrize("switch", [False, True])
def test_an_entry_cannot_switch_verification_off(hold, private, monkeypatch, switch):
    entry = private.entry(custom_endpoint={"url": private.url, "api_key": KEY, "ca_certs_path": switch})
    with pytest.raises(GlasshoundError, match="cannot be turned off"):
        hold(Talk(m=entry)).step()
    monkeypatch.setenv("SSL_CERT_FILE", private.ca_file)
    assert not private.received and hold(Talk(m=entry)).step().reply == "All done."


@pytest.mark.parametrize(("name", "value"), [("SSL_CERT_FILE", "missing.pem"), ("HTTPS_PROXY", "ftp://127.0.0.1")])
def test_a_bad_network_setting_is_named(private, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(GlasshoundError, match=name):
        Talk(m=private.entry())


def test_a_ca_in_nobodys_home_is_a_plain_error(hold, private):
    entry = private.entry(custom_endpoint={"url": private.url, "api_key": KEY, "ca_certs_path": "~no-such-user/ca.pem"})
    with pytest.raises(GlasshoundError, match="no-such-user"):
        hold(Talk(m=entry)).step()
