import pytest

from glasshound.core.files import read_config_json
from glasshound.core.settings import load_settings
from glasshound.models.local.menu import recommended
from glasshound.models.providers import PROVIDERS
from support.hub import Hub
from support.terminal import ESC

OPENAI_MODEL = PROVIDERS["openai"].default_model


@pytest.fixture(autouse=True)
def nothing_set_up(rig):
    (rig.home / "extra_models.json").unlink()
    rig.env["OPENAI_BASE_URL"] = rig.model.url


def answer(terminal, *dialogue):
    for question, typed in dialogue:
        terminal.see(question)
        terminal.enter(typed)


@pytest.mark.slow
def test_a_key_in_the_environment_is_offered_first(rig, launch):
    rig.env["OPENAI_API_KEY"] = "sk-from-the-environment"
    terminal = launch(flags="")
    answer(terminal, (f"▸ {OPENAI_MODEL} ready now", ""))
    terminal.see("saved as your default", f"coder · {OPENAI_MODEL}")
    assert load_settings()[0].model == OPENAI_MODEL


def test_a_provider_and_its_key(rig, launch):
    terminal = launch(flags="")
    answer(terminal, ("Choose a model", ""), ("Which provider?", "openai"), ("Paste the key", "sk-typed-at-first-run"))
    answer(
        terminal,
        ("Which model? ▸ scripted", "another"),
        ("The model's name", "my-model"),
        ("saved as your default", "hello"),
    )
    terminal.see("All done.")
    assert load_settings()[0].model == "openai:my-model" and b"typed-at-first" not in terminal.raw


@pytest.mark.slow
@pytest.mark.parametrize(
    ("before", "name"),
    [
        ("", "llama"),
        ("{}", "llama"),
        ('\ufeff// {mine}\r\n{"llama": {"type": "ollama", "name": "x"}, /* kept */}', "llama-2"),
    ],
    ids=["no file", "empty", "comments"],
)
def test_a_url_is_added_beside_what_is_there(rig, launch, before, name):
    file = rig.write(rig.home / "extra_models.json", before)
    others = read_config_json(file)
    terminal = launch(flags="")
    answer(terminal, ("Choose a model", "compatible"), ("The server's URL", "not a url"))
    terminal.see("url is not valid")
    terminal.enter(rig.model.url)
    answer(terminal, ("Which model? ▸ scripted", "another"), ("model's name", "llama"), ("as your default", "hello"))
    terminal.see("All done.")
    after = read_config_json(file)
    assert after.pop(name)["custom_endpoint"]["url"] == rig.model.url and after == others
    assert load_settings()[0].model == name and rig.model.requests[0]["model"] == "llama"
    assert ("/* kept */" in file.read_text()) == bool(others)


@pytest.fixture
def hub(rig):
    hub = Hub(rig.write("hub/config.json", "{}").parent)
    rig.env |= hub.env
    yield hub
    hub.close()


@pytest.mark.slow
def test_the_local_model_says_its_size_and_needs_no_other_agent(launch, hub):
    terminal, offered = launch(flags=""), recommended()
    answer(terminal, (f"{offered.size} download", "qwen3.5"))
    terminal.see(f"coder · {offered.name}")
    settings, _ = load_settings()
    assert (settings.model, settings.default_agent) == (offered.name, "coder")
    assert set(hub.asked) == {"config.json"}


@pytest.mark.slow
@pytest.mark.parametrize("status", [403, 404])
def test_smollm2_takes_its_place_if_the_hub_refuses(launch, hub, status):
    hub.refuses["Qwen"] = status
    terminal = launch(flags="")
    answer(terminal, ("GB download", "qwen3.5"))
    terminal.see("The hub refused Qwen/", "SmolLM2-1.7B", "downloads 3.4 GB", "coder · smollm2")
    assert load_settings()[0].model == "smollm2"


@pytest.mark.slow
def test_a_hub_that_fails_is_no_refusal(launch, hub):
    hub.refuses["Qwen"] = 500
    terminal = launch(flags="")
    answer(terminal, ("GB download", "qwen3.5"))
    terminal.see("HTTP 500", "Choose a model")
    assert load_settings()[0].model is None


@pytest.mark.slow
def test_a_prompt_with_no_model_brings_the_guide_back_and_is_kept(launch):
    terminal = launch(flags="")
    terminal.see("Choose a model")
    terminal.type(ESC)
    terminal.see("Cancelled.", "no model")
    terminal.enter("hello")
    terminal.see("Choose a model")
    terminal.type(ESC)
    terminal.see_draft("hello")
