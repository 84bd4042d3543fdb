"""Adding, correcting and removing an entry, and mending its key with /login."""

import asyncio
import json
import os
import socket

import pytest

from glasshound.core.api_keys import find_key, keys_file, save_key
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import read_config_json
from glasshound.core.settings import load_settings, save_setting
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.models.providers import PROVIDERS
from glasshound.ui.commands.login import login
from glasshound.ui.commands.model_setup import EDIT, set_up_model
from glasshound.ui.commands.models import model as choose_model
from support.providers import KEY, Anthropic, Azure, Chat, Raw, Responses, failure
from support.skills import ScriptedFrontend

BY_URL, OLD_KEY = "An OpenAI-compatible URL", "sk-revoked-0123456789"


class User(ScriptedFrontend):
    """None presses Enter in a picker. When the answers run out, the user backs out."""

    async def choose(self, title, choices, current=None):
        self.shown += [title, *(f"{choice.label}: {choice.note}" for choice in choices)]
        if (label := self._answer()) is None:
            return current or choices[0].value
        return {choice.label: choice.value for choice in choices}[label]

    async def ask(self, question, secret=False):
        self.shown.append(question)
        return self._answer()

    def _answer(self):
        if not self.answers:
            raise asyncio.CancelledError
        return self.answers.pop(0)


@pytest.fixture
def server(request):
    with getattr(request, "param", Chat)() as server:
        server.listing = Raw(json.dumps({"data": [{"id": "zeta"}, {"id": server.name, "max_model_len": 32768}]}))
        yield server


@pytest.fixture
def file(rig):
    (rig.home / "extra_models.json").unlink()
    return rig.home / "extra_models.json"


@pytest.fixture
def run(rig, file):
    def run(command, *answers, model=None, then_prompt=True):
        """Return all that was shown. Every answer must be used, and a prompt must then work."""

        async def use():
            async with Session(SessionOptions(rig.project, model=model)) as session:
                user = User(session, answers)
                try:
                    await command(user)
                except asyncio.CancelledError:
                    user.shown.append("Cancelled.")
                assert not user.answers, user.shown
                if then_prompt:
                    assert (await session.run("Hello.")).reply == "All done.", user.shown
                return "\n".join(user.shown)

        shown = asyncio.run(use())
        assert KEY not in shown
        return shown

    return run


def edit(user):
    return set_up_model(user, EDIT)


def mend(user):
    return login(user, "")


def closed_url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


def test_a_url_lists_its_models_and_is_asked_for_a_key_when_it_wants_one(run, file, server):
    shown = run(set_up_model, BY_URL, server.url, "chatty", f" {KEY} ")
    assert "chatty: window of 32,768 tokens\nzeta" in shown
    entry = {"type": "custom_openai", "name": "chatty", "api_key": "$CUSTOM_CHATTY_API_KEY"}
    assert read_config_json(file) == {"chatty": entry | {"custom_endpoint": {"url": server.url}}}
    assert load_settings()[0].model == "chatty"


def test_nothing_is_saved_until_the_model_answers(run, file, server):
    shown = run(set_up_model, BY_URL, server.url, "chatty", OLD_KEY, then_prompt=False)
    assert "refused access (401)" in shown
    assert not file.exists()
    assert not keys_file().exists()


def test_each_mistake_offers_its_own_remedy_first(run, file, server):
    server.script = [failure(404, "No such model.")]
    answers = ["nonsense", closed_url(), None, server.url, "zeta", OLD_KEY, None, KEY, None, "chatty"]
    shown = run(set_up_model, BY_URL, *answers)
    for text in ("url is not valid", "Cannot connect", "(401)", "No such model"):
        assert text in shown
    assert list(read_config_json(file)) == ["chatty"]
    assert OLD_KEY not in keys_file().read_text()


def test_a_server_that_is_down_can_be_saved_anyway(run, file):
    run(set_up_model, BY_URL, url := closed_url(), "Save it anyway", "later", then_prompt=False)
    assert read_config_json(file)["later"]["custom_endpoint"] == {"url": url}


def test_a_server_that_does_not_answer_is_not_taken_to_work(run, server, monkeypatch):
    monkeypatch.setattr("glasshound.models.hosted.probe.PROBE_SECONDS", 0.2)
    monkeypatch.setattr(server, "answer", lambda _: Raw("", headers={"Content-Type": "text/event-stream"}, then="hang"))
    assert "gave no answer" in run(set_up_model, BY_URL, server.url, "chatty", then_prompt=False)


def test_a_url_without_its_version_gets_one(run, file, server, monkeypatch):
    listing, missing = server.listing, failure(404, "Not found.")
    by_path = property(lambda self: listing if self.listed[-1].path == "/v1/models" else missing)
    monkeypatch.setattr(Chat, "listing", by_path, raising=False)
    run(set_up_model, BY_URL, server.url.removesuffix("/v1"), "chatty", KEY)
    assert read_config_json(file)["chatty"]["custom_endpoint"]["url"] == server.url


@pytest.mark.parametrize(
    ("server", "protocol"), [(Anthropic, "Anthropic Messages"), (Responses, "OpenAI Responses")], indirect=["server"]
)
def test_another_protocol_with_no_list_and_a_key_in_a_variable(run, file, server, protocol, monkeypatch):
    monkeypatch.setenv("WORK_KEY", KEY)
    server.listing = failure(404, "Not found.")
    run(set_up_model, "A URL with another protocol", protocol, server.url, server.name, "$WORK_KEY")
    (entry,) = read_config_json(file).values()
    assert (entry["type"], entry["api_key"]) == (server.type, "$WORK_KEY")
    assert not keys_file().exists()


def test_a_url_with_neither_a_list_nor_the_model_is_the_first_suspect(run, file, server):
    server.listing = failure(404, "Not found.")
    run(set_up_model, BY_URL, f"{server.url}/wrong", "chatty", None, server.url, KEY)
    assert read_config_json(file)["chatty"]["custom_endpoint"]["url"] == server.url


@pytest.mark.parametrize(
    ("pulled", "expected"),
    [([], "`ollama pull NAME`"), (["qwen:8b", "qwen:8b-glasshound-16384"], "Which model?\nqwen:8b: \nAnother model")],
    ids=["none", "a copy"],
)
def test_ollama_offers_only_what_the_user_pulled(run, server, monkeypatch, pulled, expected):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    server.listing = Raw(json.dumps({"data": [{"id": name} for name in pulled]}))
    assert expected in run(set_up_model, "A server that you run", "ollama", then_prompt=False)


def test_adding_and_correcting_come_right_after_the_models_that_are_ready(run, file, server):
    file.write_text(json.dumps({"work": server.entry()}))
    shown = run(lambda user: choose_model(user, ""), then_prompt=False)
    labels = [line.partition(":")[0] for line in shown.split("\n")]
    assert labels[1:4] == ["work", "Another model…", "Correct or remove an entry…"]


def test_the_first_run_offers_the_model_of_any_providers_key(run, monkeypatch):
    monkeypatch.setenv("DEEPSEEK_API_KEY", OLD_KEY)
    assert run(set_up_model, then_prompt=False).split("\n")[1] == "deepseek:deepseek-v4-pro: ready now"


def test_login_preselects_the_model_in_use(run, file, server):
    """The web UI checks no option unless it is told to."""
    file.write_text(json.dumps({"other": server.entry(), "work": server.entry()}))

    async def watched(user):
        async def choose(title, choices, current=None):
            assert current == "work"
            raise asyncio.CancelledError

        user.choose = choose
        await mend(user)

    assert run(watched, model="work", then_prompt=False) == "Cancelled."


def test_every_provider_is_offered(run):
    ways = ("A provider and its key", "A server that you run")
    shown = "\n".join(run(set_up_model, way, then_prompt=False) for way in ways)
    assert [name for name in PROVIDERS if f"\n{name}: " not in shown] == []


def test_a_provider_needs_a_key_but_no_entry(run, file, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    run(set_up_model, "A provider and its key", "openai", KEY, "chatty")
    assert (load_settings()[0].model, find_key("OPENAI_API_KEY")) == ("openai:chatty", KEY)
    assert not file.exists()


@pytest.mark.parametrize("server", [Azure], indirect=True)
def test_a_provider_with_no_url_of_its_own_asks_for_one(run, file, server):
    url = server.url.partition("/openai")[0]
    run(set_up_model, "A provider and its key", "azure_openai", url, KEY, server.name)
    assert read_config_json(file)[server.name]["custom_endpoint"] == {"url": url}


def test_a_cloud_account_is_asked_for_no_url_or_key(run, monkeypatch):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)
    shown = run(set_up_model, "A provider and its key", "vertex", then_prompt=False)
    assert "needs GOOGLE_CLOUD_PROJECT" in shown
    assert "Paste" not in shown
    with pytest.raises(GlasshoundError, match="cloud account"):
        run(lambda user: login(user, "vertex:gemini-3.8-flash"))


def test_a_local_server_that_is_elsewhere_becomes_an_entry(run, file, server, monkeypatch):
    monkeypatch.setenv("LLAMA_BASE_URL", closed_url())
    run(set_up_model, "A server that you run", "llama_server", None, server.url, "chatty", KEY)
    assert read_config_json(file)["chatty"]["type"] == "llama_server"


@pytest.mark.servers
@pytest.mark.parametrize(("kind", "model"), [("ollama", "smol:latest"), ("llama_server", "smol")])
def test_a_real_server_lists_its_model_and_passes_the_test(run, file, kind, model, request, monkeypatch):
    monkeypatch.setenv(PROVIDERS[kind].url_name, request.getfixturevalue(kind).url)
    assert f"{model} answered." in run(set_up_model, "A server that you run", kind, model, then_prompt=False)
    assert load_settings()[0].model == f"{kind}:{model}"
    assert not file.exists()


TYPED = """\ufeff{\r
  // mine\r
  " work ": {"Type": "custom_openai", name: 'chatty', "other": 1, "customEndpoint": {\r
    "URL": "ADDRESS", // the gateway\r
    "apiKey": "SECRET",\r
  }},\r
  "both": {"type": "round_robin", "models": ["work"]},\r
}"""


def typed(url, key):
    return TYPED.replace("ADDRESS", url).replace("SECRET", key).encode()


def test_a_correction_changes_one_value_and_keeps_the_old_file(run, file, server):
    file.write_bytes(before := typed(closed_url(), KEY))
    run(edit, "work", "Change the URL", server.url, model="work")
    assert file.read_bytes() == typed(server.url, KEY)
    assert file.with_name(f"{file.name}.~1~").read_bytes() == before


def test_a_new_host_gets_its_own_key_and_never_the_shared_one(run, file, server):
    save_key("SHARED_KEY", OLD_KEY)
    file.write_bytes(typed("https://old.invalid/v1", "$SHARED_KEY"))
    run(edit, "work", "Change the URL", server.url, KEY, model="work")
    assert find_key("SHARED_KEY") == OLD_KEY
    assert OLD_KEY not in str([one.headers for one in server.received + server.listed])


def test_an_entry_that_lacks_its_url_can_be_corrected(run, file, server):
    file.write_text(json.dumps({"work": {"type": "custom_openai", "name": "chatty", "api_key": KEY}}))
    run(edit, "work", "Change the URL", server.url, "", model="work")


def test_removing_an_entry_asks_first_and_unsets_what_named_it(run, file, server):
    file.write_bytes(before := typed(server.url, KEY))
    for setting in ("model", "agent_model_planner"):
        save_setting(setting, "work")
    run(edit, "work", "Remove it", None)
    assert file.read_bytes() == before
    assert "Choose a model" in run(edit, "work", "Remove it", "Remove it", then_prompt=False)
    assert list(read_config_json(file)) == ["both"]
    assert b"// mine\r\n" in file.read_bytes()
    assert (load_settings()[0].model, load_settings()[0].agent_models) == (None, {})
    assert file.with_name(f"{file.name}.~1~").read_bytes() == before


REFUSED = {
    "no key": {},
    "a key in the file": {"api_key": OLD_KEY},
    "a saved key": {"api_key": "$SAVED_KEY"},
    "a key in the environment": {"api_key": "${STALE_KEY}"},
    "a header": {"headers": {"Authorization": f"Bearer {OLD_KEY}", "X-Team": "a"}},
    "a header with a variable": {"headers": {"Authorization": "Bearer $SAVED_KEY"}},
}


@pytest.mark.parametrize("endpoint", REFUSED.values(), ids=REFUSED)
def test_login_mends_a_401(run, file, server, endpoint, monkeypatch):
    monkeypatch.setenv("STALE_KEY", OLD_KEY)
    save_key("SAVED_KEY", OLD_KEY)
    entries = {"other": server.entry(), "work": server.entry(custom_endpoint={"url": server.url, **endpoint})}
    file.write_text(json.dumps(entries))

    async def fail_then_mend(user):
        events = []
        user.session.recorder.listeners.append(events.append)
        await user.session.run("Hello.")
        (error,) = [event for event in events if event.type == "error"]
        assert "/login" in user.translate(error.code, **error.data)
        await mend(user)

    shown = run(fail_then_mend, None, KEY, model="work")
    assert ("will come first next time" in shown) == (os.environ["STALE_KEY"] == KEY) == ("STALE" in str(endpoint))
    assert KEY not in json.dumps(read_config_json(file)["work"])
    assert read_config_json(file)["other"] == entries["other"]


def test_login_mends_a_member_of_a_round_robin_that_has_no_entry(run, file, server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", server.url)
    file.write_text(json.dumps({"both": {"type": "round_robin", "models": ["ollama:chatty"]}}))
    run(mend, None, KEY, model="both")


def test_login_leaves_the_keys_of_the_provider_and_of_a_similar_name(run, file, server):
    for variable in ("OPENAI_API_KEY", "CUSTOM_A_B_API_KEY"):
        save_key(variable, OLD_KEY)
    file.write_text(json.dumps({"a.b": server.entry(type="openai", custom_endpoint={"url": server.url})}))
    run(lambda user: login(user, "a.b"), KEY, model="a.b")
    assert find_key("OPENAI_API_KEY") == find_key("CUSTOM_A_B_API_KEY") == OLD_KEY


def test_login_replaces_a_keys_command_only_when_told_to(rig, run):
    rig.write(keys_file(), before := json.dumps({"GROQ_API_KEY": {"command": "echo key"}}))
    run(lambda user: login(user, "groq"), KEY, None, then_prompt=False)
    assert keys_file().read_text() == before
    run(lambda user: login(user, "groq"), KEY, "Replace it", then_prompt=False)
    assert find_key("GROQ_API_KEY") == KEY


def test_an_empty_key_changes_no_entry(run, file, server):
    file.write_bytes(before := typed(server.url, OLD_KEY))
    with pytest.raises(GlasshoundError, match="is empty"):
        run(mend, None, " ", model="work")
    assert file.read_bytes() == before
