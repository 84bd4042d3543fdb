import pytest

from glasshound.core.api_keys import save_key
from glasshound.core.errors import GlasshoundError
from glasshound.core.files import home
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.models.catalog import Catalog, default_model
from glasshound.models.config import ModelConfig, read_entry
from glasshound.models.hosted.endpoint import endpoint_of
from glasshound.models.providers import PROVIDERS
from support.asking import Talk, catalog_of
from support.providers import KEY, Anthropic, Chat, Gemini, Responses

GOOD = {"type": "custom_openai", "name": "x", "custom_endpoint": {"url": "http://127.0.0.1:1/v1"}}


def listed(catalog):
    return {listing.name: listing for listing in catalog.listing()}


def test_built_in_models_wait_for_their_keys(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    models = listed(Catalog())
    claude = models["claude-sonnet-5-5"]
    assert (claude.ready, claude.key_name) == (False, "ANTHROPIC_API_KEY")
    assert "/login" in claude.problem.worded("en") and "export ANTHROPIC_API_KEY" in claude.problem.worded("en")
    assert models["gemini-3.8-flash"].ready and models["smollm2"].key_name is None


def test_an_entry_amends_or_replaces_a_built_in_one(hold, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    entries = {"claude-opus-5-5": {"context_length": "5000", "vision": False}, "smollm2": GOOD}
    model = hold(Talk("claude-opus-5-5", **entries)).model
    assert (model.window, model.input_modalities) == (5000, set())
    assert listed(Catalog())["smollm2"].type == "custom_openai"


@pytest.mark.parametrize(
    ("entry", "named"),
    [
        ({**GOOD, "context_length": "big"}, "context_length"),
        ({**GOOD, "type": "antropic"}, "anthropic"),
        ({**GOOD, "name": " "}, "`name`"),
        ({**GOOD, "custom_endpoint": {}}, "custom_endpoint.url"),
        ({**GOOD, "custom_endpoint": {"url": "localhost:80"}}, "url"),
        ({**GOOD, "custom_endpoint": {"url": "http://host:port"}}, "url"),
        ({**GOOD, "custom_endpoint": {"url": "http://a\u0007b/v1"}}, "url"),
        ({**GOOD, "price": {"input": 1}}, "output"),
        ({**GOOD, "context_lenght": 5000}, "Did you mean context_length?"),
        ({**GOOD, "custom_endpoint": {**GOOD["custom_endpoint"], "header": {}}}, "Did you mean headers?"),
        ({"type": "openai", "name": "x", "baseURL": "http://127.0.0.1:1"}, "`base_url` is not read"),
        ({"type": "openai", "name": "x", "custom_endpoint": {"api_base": "http://127.0.0.1:1"}}, "`api_base`"),
        ({"name": "x"}, "type"),
        ({"type": "round_robin"}, "models"),
        ({"type": "round_robin", "models": ["good", "bad"]}, "bad → bad"),
        ("words", "object"),
    ],
)
def test_a_bad_entry_is_named_and_spoils_no_other(entry, named):
    catalog = catalog_of(bad=entry, good=GOOD)
    with pytest.raises(GlasshoundError) as raised:
        catalog.open("bad", Settings(), Secrets())
    assert str(raised.value).startswith(f'{home() / "extra_models.json"}, "bad": ') and named in str(raised.value)
    assert listed(catalog)["bad"].problem.worded("en") == str(raised.value) and listed(catalog)["good"].ready


@pytest.mark.parametrize(
    ("name", "hint"), [("Smolm2", "smollm2?"), ("antropic:x", "anthropic:x?"), ("zzz", "PREFIX"), ("local:", "PREFIX")]
)
def test_an_unknown_name_gets_a_suggestion(name, hint):
    with pytest.raises(GlasshoundError) as raised:
        Catalog().open(name, Settings(), Secrets())
    assert hint in str(raised.value)


@pytest.mark.parametrize(
    ("mock", "pasted"),
    [(Chat, "/chat/completions/"), (Responses, "/responses"), (Anthropic, "/v1"), (Gemini, "/v1beta")],
    indirect=["mock"],
)
def test_an_entry_as_people_type_it(mock, hold, pasted):
    endpoint = {"url": f" {mock.url}{pasted} ", "api_key": f" {KEY}\n", "ca_certs_path": None}
    entry = mock.entry(type=f" {mock.type.upper()}", custom_endpoint=endpoint, unknown_field=1)
    assert hold(Talk(m=entry)).step().reply == "All done."


@pytest.mark.parametrize(
    ("mock", "prefix", "url_name", "key_name"),
    [
        (Chat, "OpenAI", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
        (Responses, "openai_responses", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
        (Anthropic, "anthropic", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"),
        (Gemini, "gemini", "GOOGLE_GEMINI_BASE_URL", "GEMINI_API_KEY"),
    ],
    indirect=["mock"],
)
def test_a_provider_and_a_name_need_no_entry(mock, hold, monkeypatch, prefix, url_name, key_name):
    monkeypatch.setenv(url_name, mock.url)
    save_key(key_name, KEY)
    talk = hold(Talk(f"{prefix}:{mock.name}"))
    assert talk.step().reply == "All done."
    assert talk.model.window == 128_000 if prefix == "OpenAI" else talk.model.window > 900_000


@pytest.mark.parametrize(
    ("mock", "name", "url_name", "key_name"),
    [
        (Anthropic, "claude-sonnet-9", "ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN"),
        (Responses, "GPT-9-sol", "OPENAI_BASE_URL", "OPENAI_API_KEY"),
        (Gemini, "gemini-9-flash", "GOOGLE_GEMINI_BASE_URL", "GOOGLE_API_KEY"),
    ],
    indirect=["mock"],
)
def test_a_model_that_shipped_today_is_reached_by_its_bare_name(mock, hold, monkeypatch, name, url_name, key_name):
    monkeypatch.setenv(url_name, mock.url)
    monkeypatch.setenv(key_name, KEY)
    mock.path = mock.path.replace(r"gemini-3\.8-flash", name)
    talk = hold(Talk(name))
    assert talk.step().reply == "All done."
    assert name.lower() in f"{mock.received[0].path} {mock.last.get('model')}"


@pytest.mark.parametrize("name", ["claude-sonnet-9", "groq:some/model"])
def test_an_entry_without_a_type_amends_what_its_name_implies(hold, name):
    assert hold(Talk(name, **{name: {"context_length": 5000, "api_key": KEY}})).model.window == 5000


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("gpt-oss:20b", "ollama:gpt-oss:20b"),  # OpenAI does not serve it
        ("qwen3:8b", "ollama:qwen3:8b"),
        ("llama3.2:latest", "ollama:llama3.2:latest"),
        ("olama:qwen3:8b", "ollama:qwen3:8b"),
        ("Sonnet", "claude-sonnet-5-5"),
    ],
)
def test_a_name_from_another_tool_is_answered_with_ours(name, meant):
    with pytest.raises(GlasshoundError, match=f"There is no model called {name}. Did you mean {meant}\\?"):
        Talk(name)


def test_the_list_begins_with_the_default_model_of_each_provider_that_has_a_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("OPENROUTER_API_KEY", KEY)
    save_key("XAI_API_KEY", KEY)
    first = [one.name for one in Catalog().listing() if one.ready and one.type != "local"][:3]
    assert first == ["claude-sonnet-5-5", "openrouter:anthropic/claude-sonnet-5.5", "xai:grok-4.7"]


def test_the_default_model_follows_the_environment_before_saved_keys(monkeypatch):
    with pytest.raises(GlasshoundError, match="No model is chosen"):
        default_model()
    save_key("ANTHROPIC_API_KEY", KEY)
    assert default_model() == ("claude-sonnet-5-5", "ANTHROPIC_API_KEY")
    monkeypatch.setenv("XAI_API_KEY", KEY)
    assert default_model() == ("xai:grok-4.7", "XAI_API_KEY")


@pytest.mark.parametrize("mock", [Anthropic], indirect=True)
def test_a_key_is_enough_for_a_headless_turn(rig, mock):
    rig.env |= {"ANTHROPIC_BASE_URL": mock.url, "ANTHROPIC_API_KEY": KEY}
    done = rig.cli("-p", "Hi")
    assert done.stdout == "All done.\n"
    assert "claude-sonnet-5-5 is used, with ANTHROPIC_API_KEY" in done.stderr
    assert mock.last["model"] == "claude-sonnet-5-5"
    assert not mock.listed


@pytest.mark.parametrize("kind", [kind for kind, row in PROVIDERS.items() if row.protocol == "chat" and row.url])
def test_each_chat_provider_takes_its_own_key(mock, hold, monkeypatch, kind):
    monkeypatch.setenv((PROVIDERS[kind].key_names or ["UNUSED"])[0], KEY)
    if not PROVIDERS[kind].key_names:
        mock.key_header = ("authorization", None)
    assert hold(Talk(m={"type": kind, "name": "x", "custom_endpoint": {"url": mock.url}})).step().reply == "All done."


def test_ollama_takes_a_bare_host_and_a_tagged_name(mock, hold, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{mock.server_port}")
    mock.key_header = ("authorization", None)
    assert hold(Talk("ollama:qwen3:8b")).step().reply == "All done."
    assert mock.last["model"] == "qwen3:8b"


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("localhost", "http://localhost:11434/v1"),
        ("localhost/", "http://localhost:11434/v1"),
        ("localhost/ollama/v1", "http://localhost:11434/ollama/v1"),
        ("[::1]", "http://[::1]:11434/v1"),
        ("[::1]:8080", "http://[::1]:8080/v1"),
        (":8080", "http://localhost:8080/v1"),
    ],
)
def test_the_address_that_ollama_host_stands_for(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)
    assert endpoint_of(ModelConfig("ollama", "x"), "here").display_url == url


def test_an_ollama_entry_with_no_name_goes_by_its_alias(mock, hold):
    mock.key_header = ("authorization", None)
    talk = hold(Talk("qwen3", qwen3={"type": "ollama", "custom_endpoint": {"url": mock.url}}))
    assert talk.step().reply == "All done." and mock.last["model"] == "qwen3"


@pytest.mark.parametrize(("kind", "path"), [("zai_coding", "/api/coding/paas/v4"), ("zai_api", "/api/paas/v4")])
def test_the_zai_types_have_their_address_and_key(mock, hold, monkeypatch, kind, path):
    monkeypatch.setenv("ZAI_API_KEY", KEY)
    assert endpoint_of(ModelConfig(kind, "glm-5"), "").display_url == f"https://api.z.ai{path}"
    assert (
        hold(Talk(m={"type": kind, "name": "glm-5", "custom_endpoint": {"url": mock.url}})).step().reply == "All done."
    )


def test_variables_expand_and_their_keys_are_masked(mock, hold, monkeypatch):
    headers = {"Authorization": "Bearer $MINE", "X-Team": "team-${TEAM}", "X-Price": "US$five"}
    entry = mock.entry(custom_endpoint={"url": mock.url, "headers": headers})
    monkeypatch.setenv("MINE", KEY)
    with pytest.raises(GlasshoundError, match="export TEAM"):
        Talk(m=entry)
    monkeypatch.setenv("TEAM", "the-red-one")
    talk = hold(Talk(m=entry))
    talk.step()
    sent = mock.received[0].headers
    assert (sent["x-team"], sent["x-price"]) == ("team-the-red-one", "US$five")
    assert talk.secrets.values == [KEY]


def test_keys_are_known_even_in_bad_entries(monkeypatch):
    monkeypatch.setenv("MINE", "from-a-variable")
    endpoint = {
        "url": "https://me:pass%21word@host/?key=in-query",
        "headers": {"X-Token": "Bearer in-header", "A": "b"},
    }
    catalog = catalog_of(a={"api_key": " typed "}, b={"api_key": "$MINE"}, c={"custom_endpoint": endpoint})
    assert set(catalog.keys()) == {"typed", "from-a-variable", "pass!word", "pass%21word", "in-query", "in-header"}


def test_keys_in_a_list_are_known():
    entry = {"type": "a_plugins_own", "api_keys": ["first-key"], "pool": [{"token": "second-key", "region": "north"}]}
    assert catalog_of(a=entry).keys() == ["first-key", "second-key"]


def test_an_impossible_host_is_refused():
    with pytest.raises(GlasshoundError, match="url is not valid"):
        Talk(m={**GOOD, "custom_endpoint": {"url": "http://127.0.0.999/v1"}})


def test_a_key_that_http_cannot_carry_is_refused_unshown():
    with pytest.raises(GlasshoundError, match="api_key") as raised:
        Talk(m={**GOOD, "api_key": "“sk-quoted”"})
    assert "sk-quoted" not in str(raised.value)


def test_keys_in_another_style_are_read_and_other_programs_keys_passed_over():
    endpoint = {"URL": "http://127.0.0.1:1", "apiKey": "k", "headers": {"X-Team": "a"}}
    typed = {"Type": "openai", "name": "x", "contextLength": 9, "Vision": False, "custom-endpoint": endpoint}
    entry = read_entry(typed | {"provider": "p", "model": "m"}, "", "x")
    assert (entry.context_length, entry.vision, entry.custom_endpoint.url) == (9, False, "http://127.0.0.1:1")
    assert (entry.custom_endpoint.api_key, entry.custom_endpoint.headers) == ("k", {"X-Team": "a"})
