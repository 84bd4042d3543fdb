"""What a hosted model's window and limits are taken to be, and what follows from them."""

import json
import re

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.models.catalog import require_price
from glasshound.models.config import BUILT_IN, ModelConfig, Price
from glasshound.models.hosted import model
from glasshound.models.hosted.endpoint import endpoint_of
from glasshound.models.hosted.facts import ModelFacts, known_facts
from glasshound.models.providers import PROVIDERS
from support.asking import Talk
from support.providers import KEY, Anthropic, Chat, Gemini, Raw, Said, failure
from support.scripted import say

OFFERED = [(entry["type"], name) for name, entry in BUILT_IN.items() if entry["type"] != "local"]
DEFAULTS = [(kind, row.default_model) for kind, row in PROVIDERS.items() if row.default_model]


def known(kind, name):
    return known_facts(endpoint_of(ModelConfig(kind, name, api_key="unused"), "here"))


def lists(mock, *cards, field="data"):
    mock.listing = Raw(json.dumps({field: cards}))


@pytest.mark.parametrize(("kind", "name"), sorted({*OFFERED, *DEFAULTS}))
def test_the_models_that_we_suggest_are_known(kind, name):
    facts = known(kind, name)
    assert min(facts.window, facts.max_output) > 10_000
    assert facts.vision is not None


def test_a_dated_name_has_the_facts_of_its_model():
    facts = ModelFacts(1_050_000, 128_000, True, True, price_tier=272_000, max_input=922_000)
    assert known("openai", "GPT-6-Luna-2026-09-01") == facts


@pytest.mark.parametrize(
    ("fields", "window"),
    [
        ({"type": "openai", "name": "gpt-5"}, 272_000),
        ({"type": "openai", "name": "gpt-5.5"}, 922_000),
        ({"type": "openrouter", "name": "openai/gpt-5.2"}, 272_000),
        ({"type": "custom_openai", "name": "gpt-5-mini"}, 272_000),
        ({"type": "openai", "name": "gpt-5", "context_length": 300_000}, 300_000),
    ],
)
def test_the_window_is_what_a_request_may_fill(mock, hold, fields, window):
    lists(mock, {"id": "gpt-5-mini", "context_length": 400_000})
    assert hold(Talk(m=mock.entry(**fields))).prepare().window == window


def test_a_local_server_is_not_taken_to_have_the_makers_window():
    assert known("ollama", "gemini-3.8-flash") == ModelFacts()


@pytest.mark.parametrize("fields", [{"context_length": 9000}, {"type": "openai", "name": "gpt-4o"}])
def test_no_list_is_fetched_when_the_window_is_known(mock, hold, fields):
    assert not hold(Talk(m=mock.entry(**fields))).prepare().window_is_assumed
    assert not mock.listed


@pytest.mark.parametrize(
    ("mock", "kind", "path", "card", "facts"),
    [
        (Chat, "custom_openai", "/v1/models", {"id": "x", "max_model_len": 9000}, ModelFacts(9000)),
        (Chat, "llama_server", "/v1/models", {"id": "a.gguf", "meta": {"n_ctx": 9000}}, ModelFacts(9000)),
        (
            *(Chat, "lmstudio", "/api/v0/models"),
            {"id": "x", "type": "llm", "loaded_context_length": 9000, "max_context_length": 131_072},
            ModelFacts(9000, vision=False),
        ),
        (
            *(Chat, "openrouter", "/v1/models"),
            {
                "id": "x",
                "context_length": 9000,
                "top_provider": {"max_completion_tokens": 500},
                "architecture": {"input_modalities": ["text"]},
                "supported_parameters": ["tools"],
                "pricing": {"prompt": "0.000002", "completion": "0.000004"},
            },
            ModelFacts(9000, 500, False, False, Price(2, 4)),
        ),
        (
            *(Anthropic, "anthropic", "/v1/models?limit=1000"),
            {"id": "x", "max_input_tokens": 9000, "max_tokens": 500, "capabilities": {"thinking": {"supported": True}}},
            ModelFacts(9000, 500, reasoning=True),
        ),
        (
            *(Gemini, "gemini", "/v1beta/models?pageSize=1000"),
            {"name": "models/x", "inputTokenLimit": 9000, "outputTokenLimit": 500, "thinking": True},
            ModelFacts(9000, 500, reasoning=True),
        ),
    ],
    indirect=["mock"],
)
def test_a_server_is_asked_once_for_its_facts(mock, hold, kind, path, card, facts):
    lists(mock, card, field="models" if kind == "gemini" else "data")
    mock.path = mock.path.replace(r"gemini-3\.8-flash", "x")
    talk = hold(Talk(m=mock.entry(type=kind, name="x")))
    talk.prepare()
    assert talk.prepare().facts == facts
    assert [(one.path, one.headers[mock.key_header[0]]) for one in mock.listed] == [(path, mock.key_header[1])]
    assert talk.step().reply == "All done."


def test_a_custom_server_outranks_the_table_and_an_entry_outranks_both(mock, hold):
    lists(mock, {"id": "gpt-6-luna", "context_length": 9000, "max_output_tokens": 500})
    facts = hold(Talk(m=mock.entry(name="gpt-6-luna", max_output_tokens=700))).prepare().facts
    assert (facts.window, facts.max_output, facts.vision) == (9000, 700, True)


@pytest.mark.parametrize(
    "listing",
    [
        *(failure(500, "No."), Raw("<html>"), Raw("[1, null]"), Raw("{", then="hang"), Raw("{", then="drop")),
        *(Raw(json.dumps({"data": [{"id": "chatty", "context_length": bad}]})) for bad in (True, -1, "big", 10**30)),
    ],
)
def test_a_useless_list_leaves_the_window_assumed(mock, talk, monkeypatch, listing):
    monkeypatch.setattr(model, "FACTS_SECONDS", 0.2)
    mock.listing = listing
    assert (talk.prepare().window, talk.model.window_is_assumed) == (128_000, True)
    assert talk.step().reply == "All done."


def test_lm_studio_is_asked_again_until_it_has_loaded_the_model(mock, hold):
    lists(mock, {"id": "chatty", "max_context_length": 131_072})
    talk = hold(Talk(m=mock.entry(type="lmstudio")))
    assert talk.prepare().window_is_assumed
    lists(mock, {"id": "chatty", "max_context_length": 131_072, "loaded_context_length": 4096})
    assert talk.prepare().window == 4096


def test_a_makers_unknown_model_is_assumed_to_match_its_current_one(mock, hold):
    new = hold(Talk(m=mock.entry(type="openai", name="gpt-9"))).prepare()
    assert (new.window, new.window_is_assumed, new.profile.price_tier) == (922_000, True, 272_000)


def test_a_request_asks_only_for_what_the_model_can_do(mock, hold):
    lists(mock, {"id": "chatty", "max_output_tokens": 500, "supports_reasoning": False})
    talk = hold(Talk(m=mock.entry()))
    talk.prepare()
    talk.step(max_new_tokens=9000, thinking="high")
    assert (mock.last["max_tokens"], mock.last.get("reasoning_effort")) == (500, None)


def with_entry(rig, entry):
    rig.write(rig.home / "extra_models.json", json.dumps({"scripted": entry}))


def scripted_as(rig, kind, name):
    with_entry(rig, {"type": kind, "name": name, "custom_endpoint": {"url": rig.model.url, "api_key": KEY}})


def talk_at_length(rig, tokens):
    for flags in ["", *["-c"] * (tokens // 25_000 - 1)]:
        rig.turn(say("word " * 20_000), flags=flags)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tokens", "flags", "notice"),
    [
        ("claude-sonnet-5-6", 150_000, "", None),
        ("unheard-of", 150_000, "", "turn.window_assumed"),
        ("gpt-6-luna", 250_000, "", "turn.price_tier"),
        ("gpt-6-luna", 250_000, "--set compact_before_price_tier=false", None),
    ],
)
def test_a_resumed_history_is_compacted_only_for_a_reason_that_is_given(rig, name, tokens, flags, notice):
    talk_at_length(rig, tokens)
    scripted_as(rig, "custom_openai", name)
    events = rig.events(say("Done."), flags=f"-c --set compaction_strategy=truncation {flags}")
    assert [event["code"] for event in events if event["type"] == "notice"] == ([notice] if notice else [])
    assert any(event["type"] == "compaction" for event in events) == bool(notice)


def test_a_step_records_that_its_window_was_assumed(rig):
    scripted_as(rig, "custom_openai", "unheard-of")
    (step,) = (event for event in rig.events(say("Done.")) if event["type"] == "step_start")
    assert (step["window"], step["window_assumed"]) == (128_000, True)


@pytest.mark.parametrize(
    ("fields", "pricing"),
    [
        ({}, "unknown"),
        ({"local": True}, "free"),
        ({"type": "lmstudio"}, "free"),
        ({"price": {"input": 1, "output": 1}}, "priced"),
    ],
)
def test_whether_a_budget_can_count_a_model(mock, hold, fields, pricing):
    assert hold(Talk(m=mock.entry(**fields))).model.pricing == pricing


def test_a_budget_ends_the_turn_if_a_priced_model_reports_no_usage(rig, mock):
    with_entry(rig, mock.entry(price={"input": 1, "output": 1}))
    usual = mock.events
    mock.events = lambda said, number: (one for one in usual(said, number) if "prompt_tokens" not in str(one))
    mock.script = [Said(calls=[("list_files", {})])]
    done = rig.cli("-p", "Hi", "-m", "scripted", "--budget-usd", "5")
    assert (done.returncode, len(mock.received)) == (3, 1)
    assert "cannot be measured" in done.stderr


def test_a_refused_budget_names_the_gateway_and_its_advice_works(hold, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://gateway.example/anthropic")
    name = "claude-sonnet-5-5"
    pool = hold(Talk("pool", pool={"type": "round_robin", "models": [name]}))
    with pytest.raises(GlasshoundError, match=rf"{name} is served by gateway\.example") as refused:
        require_price(pool.model, "pool")
    advice = re.search(r"such as (.*}})", str(refused.value))[1]
    assert hold(Talk(name, **json.loads(f"{{{advice}}}"))).model.pricing == "priced"
