"""Catalog entries and model types from plugins."""

import asyncio
import json

import msgspec
import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from glasshound.callbacks import register_callback
from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Delta
from glasshound.core.messages import ModelMessage, Sampling, ToolMessage, UserMessage
from glasshound.core.plugins.dispatch import Hooks
from glasshound.core.plugins.registry import Plugin, acting_as
from glasshound.core.secrets import Secrets
from glasshound.core.settings import Settings
from glasshound.models.base import ModelRequest, RateLimited
from glasshound.models.catalog import Catalog
from support.asking import SYSTEM, TOOLS, catalog_of
from support.scripted import say

KEY = "sk-acme-0123456789"
ACME = {"type": "Acme", "api_key": KEY, "context_length": 5000, "timeout": "whenever"}


def catalog_with(own=None, **replies):
    catalog_of(**(own or {"m": ACME}))
    plugin = Plugin("acme", "user")
    with acting_as(plugin, None):
        for phase, reply in replies.items():
            register_callback(phase, lambda reply=reply: reply)
    return Catalog(Hooks(plugins=[plugin])), plugin


def opened(handler, **own):
    catalog, _ = catalog_with(own, register_model_type=[{"type": "acme", "handler": handler}])
    return catalog.open("m", Settings(), Secrets())


def streaming(function):
    return opened(lambda name, entry, entries: FunctionModel(stream_function=function))


def ask(model, *messages):
    async def listen():
        request = ModelRequest(SYSTEM, [UserMessage("Begin."), *messages], TOOLS, Sampling(temperature=0.5))
        try:
            return [event async for event in model.stream(request)]
        finally:
            await model.close()

    return asyncio.run(listen())


def test_base_entries_lie_under_the_users_and_the_others_over_them():
    def entry(description):
        return {"type": "ollama", "name": "x", "description": description}

    catalog, _ = catalog_with(
        {"a": entry("own"), "b": entry("own"), "c": entry("own")},
        load_model_config={"a": entry("base"), "d": entry("base")},
        load_models_config={"b": entry("over"), "e": entry("over")},
        load_model_descriptions={"c": "described", "nowhere": "ignored"},
    )
    listed = {model.name: model.description for model in catalog.listing() if model.type == "ollama" and model.ready}
    assert listed == {"a": "own", "b": "over", "c": "described", "d": "base", "e": "over"}


@pytest.mark.parametrize(
    ("phase", "reply"),
    [
        ("load_model_config", {"x": "not an entry"}),
        ("load_models_config", {"x": {"type": object()}}),
        ("load_model_descriptions", {"m": 3}),
        ("register_model_type", [{"handler": print}]),
        ("register_model_providers", {3: print}),
    ],
)
def test_a_bad_reply_is_the_plugins_failure_and_the_catalog_stands(phase, reply):
    catalog, plugin = catalog_with(**{phase: reply})
    assert plugin.errors[0].startswith(phase) and catalog.listing()[0].name == "m"


def test_a_pydantic_ai_model_streams_calls_and_gets_the_results():
    seen = []

    async def answer(messages, info):
        seen.append(info)
        if len(messages) == 1:
            yield {0: DeltaToolCall("look", '{"path": ', tool_call_id="c1")}
            yield {0: DeltaToolCall(json_args='"a"}')}
        else:
            yield "It says "
            yield messages[-1].parts[0].content

    model = streaming(answer)
    first = ask(model)[-1]
    assert [(call.name, call.arguments) for call in first.calls] == [("look", {"path": "a"})] and model.window == 5000
    step = ModelMessage(calls=first.calls, author=first.author, echo=first.echo)
    request, *events = ask(model, step, ToolMessage("c1", "look", "damson"))
    assert [event.text for event in events if isinstance(event, Delta)] == ["It says ", "damson"]
    assert events[-1].reply == "It says damson" and events[-2].finish == "stop" and events[-2].cost is None
    assert (seen[1].instructions, seen[1].model_settings) == ("Be brief.", {"temperature": 0.5})
    assert [tool.name for tool in seen[1].function_tools] == [tool["name"] for tool in request.body["tools"]]
    recorded = msgspec.json.encode(request).decode()
    assert request.body["handed_to"] == "plugin:acme" and len(request.body["messages"]) == 3
    assert "damson" in recorded and KEY not in recorded and "timestamp" not in recorded


def test_a_provider_gets_keywords_and_may_replace_a_built_in_type():
    class Provider(FunctionModel):
        def __init__(self, *, model_name, model_config, config):
            async def answer(messages, info):
                yield f"{model_name} {model_config['name']} {'smollm2' in config}"

            super().__init__(stream_function=answer)

    catalog, _ = catalog_with({"m": {"type": "openai", "name": "big"}}, register_model_providers={"openai": Provider})
    assert catalog.listing()[0].ready
    assert ask(catalog.open("m", Settings(), Secrets()))[-1].reply == "m big True"


def test_a_handler_may_return_an_entry_of_a_built_in_type(rig):
    rig.model.script[:] = [say("hello")]
    model = opened(
        lambda name, entry, _: {"type": "custom_openai", "name": name, "custom_endpoint": {"url": rig.model.url}}
    )
    request, *_, parsed = ask(model)
    assert parsed.reply == "hello" and request.body == rig.model.requests[0] and model.window == 5000


@pytest.mark.parametrize(
    ("handler", "words"),
    [
        (lambda *_: None, "returned None"),
        (lambda *_: "gpt", "returned str"),
        (lambda _, entry, __: int(entry["api_key"]), "[masked key]"),
        (lambda *_: {"type": "acme"}, "plugin:acme"),
        (lambda *_: {"type": "round_robin", "models": ["m"]}, "m → m"),
    ],
)
def test_a_handler_that_gives_no_model_is_named(handler, words):
    with pytest.raises(GlasshoundError) as raised:
        opened(handler)
    assert words in str(raised.value) and KEY not in str(raised.value)


@pytest.mark.parametrize(
    ("error", "kind", "words"),
    [(ModelHTTPError(429, "m", "Slow down"), RateLimited, "Slow down"), (OSError(KEY), GlasshoundError, "plugin acme")],
)
def test_a_failure_in_the_stream_is_one_of_ours(error, kind, words):
    async def answer(messages, info):
        yield "So"
        raise error

    with pytest.raises(kind) as raised:
        ask(streaming(answer))
    assert words in str(raised.value) and KEY not in str(raised.value)


def test_cancelling_ends_the_plugins_work():
    ended = []

    async def answer(messages, info):
        try:
            yield "So"
            await asyncio.sleep(60)
        finally:
            ended.append(True)

    async def stop_early():
        stream = streaming(answer).stream(ModelRequest(SYSTEM, [UserMessage("Begin.")]))
        assert [(await anext(stream)).type for _ in range(2)] == ["request", "delta"]
        await stream.aclose()
        assert ended

    asyncio.run(stop_early())


@pytest.mark.slow
def test_a_whole_turn_runs_on_a_plugins_model(rig):
    rig.write(
        rig.home / "plugins/acme/register_callbacks.py",
        f"""
from pydantic_ai.models.function import FunctionModel
from code_puppy.callbacks import register_callback

async def answer(messages, info):
    yield messages[-1].parts[-1].content.upper()

def make(model_name, model_config, config):
    return FunctionModel(stream_function=answer)

register_callback("load_models_config", lambda: {{"loud": {ACME!r}}})
register_callback("register_model_type", lambda: [{{"type": "acme", "handler": make}}])
""",
    )
    done = rig.cli("-p", f"my key is {KEY}", "-m", "loud", "--json")
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1])["reply"].endswith("\n\nMY KEY IS [MASKED KEY]")
    assert KEY not in done.stdout


def test_the_example_in_the_manual_opens(request, monkeypatch):
    code = (request.config.rootpath / "docs/code-puppy.md").read_text().split("```python")[1].split("```")[0]
    monkeypatch.setenv("ACME_API_KEY", KEY)
    plugin, secrets = Plugin("acme", "user"), Secrets()
    with acting_as(plugin, None):
        exec(code, {})
    model = Catalog(Hooks(plugins=[plugin])).open("acme-big", Settings(), secrets)
    assert model.window == 128_000 and not plugin.errors
    asyncio.run(model.close())
