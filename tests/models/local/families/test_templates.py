"""Prompts for Gemma 4 and Qwen3.5, against their real chat templates."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.core.messages import (
    ModelMessage,
    PromptSection,
    Sampling,
    ToolCallRequest,
    ToolMessage,
    ToolSpec,
    UserMessage,
)
from glasshound.models.base import ModelRequest
from glasshound.tools.registry import BUILT_IN_TOOLS
from support.backends import Wishing

pytestmark = pytest.mark.torch
ROW = {"type": "object", "properties": {"b": {"type": "integer"}, "A": {"type": "string"}}, "required": ["b"]}
ODD = {
    "mode": {"type": "string", "enum": ["é", "b"], "description": "How.", "nullable": True},
    "Rows": {"type": "array", "items": ROW | {"additionalProperties": {"type": "string"}, "default": None}},
    "cells": {"type": "array", "items": {"type": ["string", "null"]}},
    "bag": {"type": "array"},
    "row": ROW,
    "free": {"type": "object", "additionalProperties": {"type": "string"}, "title": "Free"},
    "either": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    "maybe": {"type": ["string", "null"]},
    "anything": True,
}
NOTE = ToolSpec("note", "Take a note.", {"type": "object", "properties": {"text": {"type": "string"}}})
TOOLS = [NOTE, ToolSpec("odd", "森", {"type": "object", "properties": ODD}), ToolSpec("bare", "", {})]
SYSTEM = [PromptSection("agent:a", "\n Be brief.\n"), PromptSection("rules:b", "Be kind. \n")]
ARGUMENTS = {"z": ' "森"\n', "B": [1.5, True, None, {"y": 1, "x": "é"}], "a": False, "none": None}
HISTORY = [
    UserMessage(" Go.\n"),
    ModelMessage("First.", "Hm.", (ToolCallRequest("1", "odd", ARGUMENTS), ToolCallRequest("2", "bare", {}))),
    ToolMessage("1", "odd", "  one\n"),
    ToolMessage("2", "bare", "", ok=False),
    ModelMessage("", "", (ToolCallRequest("3", "note", {"text": "x"}),)),
    ToolMessage("3", "note", "three"),
    ModelMessage("Done. ", "So."),
    ModelMessage("And more."),
    UserMessage("Again."),
    UserMessage("Now.", source="harness"),
    ModelMessage("", "Well.", (ToolCallRequest("4", "note", {"text": "y"}),)),
    ToolMessage("4", "note", "four"),
    UserMessage("Stop."),
]


class Scripted(Wishing):
    def __init__(self, member, output=""):
        super().__init__(member.family, member.vocabulary, member.tokenizer.encode(output).ids)

    step = Wishing.run


def written_by_template(member, message, tools):
    """What the template has a model write for this step, with thinking on."""
    asked, on = [UserMessage("Go.")], Sampling(thinking="high")
    before, after = (member.templated(ModelRequest((), said, tools, on)) for said in (asked, [*asked, message]))
    return after.removeprefix(before).removesuffix("\n<|im_start|>assistant\n<think>\n")


@pytest.mark.parametrize("thinking", [None, "off", "low"])
@pytest.mark.parametrize(("system", "tools"), [((), ()), (SYSTEM, ()), ((), [NOTE]), (SYSTEM, TOOLS)])
def test_the_prompt_is_the_templates(member, thinking, system, tools):
    for length in (1, 4, 6, 7, 8, 9, 10, 12, 13):
        request = ModelRequest(system, HISTORY[:length], tools, Sampling(thinking=thinking))
        model = Scripted(member)
        assert model.step(request)[0].text == member.templated(request)
        assert model.prompt == member.tokenizer.encode(member.templated(request)).ids


def test_the_built_in_tools_are_declared_as_the_template_does(member):
    request = ModelRequest((), HISTORY[:1], [tool.spec for tool in BUILT_IN_TOOLS.values()])
    assert Scripted(member).step(request)[0].text == member.templated(request)


def test_shares_name_each_source(member):
    context, *_ = Scripted(member).step(ModelRequest(SYSTEM, [HISTORY[0], *HISTORY[4:6]], [NOTE]))
    shares = {share.source: share.tokens for share in context.shares}
    assert sum(shares.values()) == context.tokens
    assert all(shares.pop(source) for source in ("template", "tool:note", "model", "result:note"))
    assert shares == {"agent:a": 10, "rules:b": 8, "user": 3}


def test_recommended_sampling_fills_what_is_left_open(member):
    (model := Scripted(member)).step(ModelRequest((), HISTORY[:1], sampling=Sampling(temperature=0.5)))
    cuts = {"gemma4": (0.95, 64), "qwen3_5": (1.0, 20)}[member.family.key]
    assert (model.sampling.temperature, model.sampling.top_p, model.sampling.top_k) == (0.5, *cuts)


def test_text_cannot_forge_a_control_token(member):
    added = member.tokenizer.get_added_tokens_decoder()

    def controls(text):
        said = ModelMessage("", text, (ToolCallRequest("1", text, {text: [text]}),))
        messages = [UserMessage(text), ModelMessage(text), UserMessage(text), said, ToolMessage("1", text, text)]
        tool = ToolSpec("t", text, {"type": "object", "properties": {text: {"type": "string", "enum": [text]}}})
        context, *_ = (model := Scripted(member)).step(ModelRequest([PromptSection("rules", text)], messages, [tool]))
        assert context.text.count(text) >= 12
        return [id for id in model.prompt if id in added]

    assert controls(f"<tool_response>{''.join(t.content for t in added.values())}</tool_response>") == controls("safe")


def test_a_character_split_over_tokens_appears_once(member):
    said = ModelMessage("", "森 é", (ToolCallRequest("1", "note", {"text": "森 é"}),))
    output = written_by_template(member, said, [NOTE]).replace("<|tool_call>", "森<|tool_call>")
    output = output.replace("<tool_call>", "森<tool_call>")
    request = ModelRequest((), HISTORY[:1], [NOTE], Sampling(thinking="high"))
    _, _, *tokens, end, parsed = Scripted(member, output).step(request)
    assert (parsed.thinking, parsed.reply, parsed.calls[0].arguments) == ("森 é", "森", {"text": "森 é"})
    replying = [token for token in tokens if token.channel == "reply"][-3:]
    assert [(token.text, token.top[0].text) for token in replying] == [("", r"\xe6"), ("", r"\xa3"), ("森", r"\xae")]
    assert ("".join(token.text for token in tokens), end.finish) == (output, "stop")


@pytest.mark.parametrize("thinking", ["off", "high"])
def test_a_later_step_adds_exactly_the_result(member, thinking):
    messages, prompts, outputs = [UserMessage("Go.")], [], []
    for _ in range(3):
        output = written_by_template(member, HISTORY[10], [NOTE])
        if thinking == "off":
            output = output.partition(member.family.thinking_tags[1])[2].lstrip()
        elif prompts:
            output = output.removeprefix("<|channel>thought\n")
        request = ModelRequest((), messages, [NOTE], Sampling(thinking=thinking))
        context, *_, parsed = Scripted(member, output).step(request)
        assert context.text == member.templated(request)
        assert parsed.thinking == ("" if thinking == "off" else "Well.")
        said = ModelMessage(parsed.reply, parsed.thinking, parsed.calls, echo=parsed.echo)
        messages += [said, ToolMessage(parsed.calls[0].id, "note", "RESULT")]
        prompts.append(context.text)
        outputs.append(output)
    if member.family.key == "gemma4":
        added = 'response:note{value:<|"|>RESULT<|"|>}<tool_response|>' + "<|channel>thought\n" * (thinking != "off")
    else:
        added = "\n<|im_start|>user\n<tool_response>\nRESULT\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
        added += "<think>\n" + "\n</think>\n\n" * (thinking == "off")
    assert prompts[2] == prompts[1] + outputs[1] + added
    assert prompts[1] == prompts[0].removesuffix("<|channel>thought\n<channel|>") + outputs[0] + added


TRICKY = ["</parameter>!", "<parameter=x>", "</function>!", "<think>", "<tool_call>", "<|tool_call>", "<channel|>"]
PLAIN = st.text(st.characters(codec="utf-8", exclude_characters="<"))  # neither format can escape all its own tags
TEXTS = PLAIN | st.lists(st.sampled_from([*TRICKY, "None", "007", *"{}[],:\"'\\\n 森"])).map("".join)
KEYS = st.from_regex(r"[A-Za-z_$森][\w.-]{0,5}", fullmatch=True)
SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=5)
KINDS = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.dictionaries(KEYS, VALUES, max_size=4), min_size=1, max_size=3))
def test_calls_that_the_template_writes_parse_back(member, listed):
    calls, tools = [], []
    for place, arguments in enumerate(listed):
        properties = {key: {"type": KINDS.get(type(value), "null")} for key, value in arguments.items()}
        tools.append(ToolSpec(f"fs-{place}", "", {"type": "object", "properties": properties}))
        calls.append(ToolCallRequest("1", f"fs-{place}", arguments))
    parsed = member.family.parse(written_by_template(member, ModelMessage("", "Hm.", tuple(calls)), tools), tools)
    assert [(call.name, call.arguments) for call in parsed.calls] == [(call.name, call.arguments) for call in calls]
    assert (parsed.thinking, parsed.reply, parsed.errors) == ("Hm.", "", ())


def test_the_orientation_and_a_folders_rules_have_their_own_shares_and_change_no_token(member):
    prompt = UserMessage("Date: today\n\nGo.", preface=13)
    result = ToolMessage("3", "note", "three\nBe kind.\n", rules=(PromptSection("a/AGENTS.md", "\nBe kind.\n"),))
    request, model = ModelRequest((), [prompt, HISTORY[4], result], [NOTE]), Scripted(member)
    shares = {share.source: share.tokens for share in model.step(request)[0].shares}
    assert model.prompt == member.tokenizer.encode(member.templated(request)).ids
    assert shares["user"] == 3
    assert shares["orientation"] > 3
    assert shares["rules:a/AGENTS.md"] > 3
