"""The parsers of Gemma 4 and Qwen3.5."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.core.messages import ToolSpec
from glasshound.models.local.families.gemma4.format import GEMMA4
from glasshound.models.local.families.qwen3_5.format import QWEN3_5

Q = '<|"|>'
SCHEMA = {"properties": {"a": {"type": "string"}, "n": {"type": "integer"}}, "required": ["a", "n"]}
TOOLS = [ToolSpec("f", "", SCHEMA)]
A, N = "<parameter=a>\nx\n</parameter>\n", "<parameter=n>\n1\n</parameter>\n"
BODIES = {GEMMA4: f"call:f{{a:{Q}x{Q},n:1}}", QWEN3_5: f"\n<function=f>\n{A}{N}</function>\n"}
CALLS = {GEMMA4: f"<|tool_call>{BODIES[GEMMA4]}<tool_call|>", QWEN3_5: f"<tool_call>{BODIES[QWEN3_5]}</tool_call>"}
READ = [("f", {"a": "x", "n": 1})]
both = pytest.mark.parametrize("family", [GEMMA4, QWEN3_5], ids=lambda family: family.key)


def summary(parsed):
    return parsed.thinking, parsed.reply, [(c.name, c.arguments) for c in parsed.calls], [e.code for e in parsed.errors]


def tokens(family, text, size=1):
    """Each control token whole, and the text between them in pieces of this size."""
    for piece in re.split(f"({'|'.join(map(re.escape, family.control_tokens))})", text):
        if piece in family.control_tokens:
            yield piece, True
        else:
            yield from ((piece[start : start + size], False) for start in range(0, len(piece), size))


def stream(family, pieces, cut=False, tools=TOOLS):
    parser = family.parser(tools)
    channels = [channel for piece in pieces for channel in parser.feed(*piece)] + parser.flush()
    return summary(parser.result(cut)), channels


@pytest.mark.parametrize(
    ("family", "text"),
    [
        (GEMMA4, f"<|tool_call> call: f {{ a : {Q}x{Q} ,\n n : 1, }} <tool_call|> Done."),
        (GEMMA4, '<|tool_call>call:f{"a": "x", "n": 1}<tool_call|>'),
        (GEMMA4, "<|tool_call>call:f(a='x', n=1)<tool_call|>"),
        (GEMMA4, f"<|tool_call>f{{{Q}a{Q}:x,n:1}}}}<tool_call|>"),
        (GEMMA4, f"<|tool_call>{BODIES[GEMMA4]}<turn|>"),
        (GEMMA4, BODIES[GEMMA4]),
        (QWEN3_5, "<tool_call><function=f><parameter=a>x</parameter><parameter=n>1</parameter></function>"),
        (QWEN3_5, f'<tool_call><function="f"><parameter name="a">x</parameter>{N}</function></tool_call> Done.'),
        (QWEN3_5, f"<tool_call>\n<function=f>\n{A}{N}</tool_call>"),
        (QWEN3_5, f"<tool_call>\n<function=f>\n<parameter=a>\nx\n{N}</function>\n</tool_call>"),
        (QWEN3_5, f"<tool_call>\n<function=f>\n{A}<parameter=n>\n1\n</function>\n</tool_call>"),
        (QWEN3_5, '<tool_call>\n{"name": "f", "arguments": {"a": "x", "n": 1}}\n</tool_call>'),
        (QWEN3_5, BODIES[QWEN3_5] + "</tool_call>"),
        (QWEN3_5, f"<tool_call>\n<function=f>\n  <parameter=a> \nx\n  </parameter>\n{N}</function>\n</tool_call>"),
    ],
)
def test_drifted_calls_are_read(family, text):
    assert summary(family.parse(text, TOOLS)) == stream(family, tokens(family, text))[0] == ("", "", READ, [])


@pytest.mark.parametrize(
    ("family", "text"),
    [
        (GEMMA4, "<|tool_call><tool_call|>"),
        (GEMMA4, "<|tool_call>call:f[1]<tool_call|>"),
        (GEMMA4, f"<|tool_call>call:f{{a:x{Q}}}<tool_call|>"),
        (GEMMA4, f"<|tool_call>call:f{{a:{Q}x{Q}}},n:1}}<tool_call|>"),
        pytest.param(GEMMA4, "<|tool_call>call:f" + "{a:" * 5000, id="deep"),
        (QWEN3_5, "<tool_call></tool_call>"),
        (QWEN3_5, f"<tool_call><function=f>{A}{A}</function></tool_call>"),
        (QWEN3_5, "<tool_call><function=f>x</function></tool_call>"),
    ],
)
def test_one_unreadable_call_and_none_runs(family, text):
    assert summary(family.parse(CALLS[family] + text, TOOLS))[2:] == ([], [f"local.unreadable_{family.key}_call"])


@both
def test_a_cut_call_never_runs(family):
    pieces = list(tokens(family, CALLS[family]))
    for length in range(1, len(pieces) + 1):
        assert stream(family, pieces[:length], cut=True)[0][2:] == ([], ["local.cut_call"])
        *_, calls, errors = stream(family, pieces[:length])[0]
        assert calls == READ if length >= len(pieces) - 1 - (family is QWEN3_5) else errors and not calls


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "true", "true"),
        ({"type": "string"}, '\n "a" \n', '\n "a" \n'),
        ({"type": "string"}, "None", "None"),
        ({"type": "boolean"}, "True", True),
        ({"type": "integer"}, " 3.0", 3),
        ({"type": "integer"}, "many", "many"),
        ({"type": "integer"}, "None", None),
        ({"type": "number"}, "NaN", "NaN"),
        ({"type": "array"}, "['a', 1]", ["a", 1]),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "None", None),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/name"}, "12", "12"),
        ({"$ref": "#/$defs/loop"}, "12", 12),
        ({}, '{"k": 1}', {"k": 1}),
        (True, "plain", "plain"),
    ],
)
def test_qwens_values_are_typed_by_the_schema(schema, text, value):
    named = {"name": {"type": "string"}, "loop": {"anyOf": [{"$ref": "#/$defs/loop"}, {"type": "integer"}]}}
    tools = [ToolSpec("f", "", {"properties": {"a": schema}, "$defs": named})]
    (call,) = QWEN3_5.parse(f"<tool_call><function=f><parameter=a>\n{text}\n</parameter></function>", tools).calls
    assert repr(call.arguments["a"]) == repr(value)


def by_channel(family, text):
    pieces = list(tokens(family, text))
    result, channels = stream(family, pieces)
    shown = dict.fromkeys(("thinking", "reply", "tool_call"), "")
    for (piece, _), channel in zip(pieces, channels, strict=True):
        shown[channel] += piece
    return result, tuple(shown.values())


@both
def test_each_token_has_its_channel(family):
    opening, closing, call = family.thinking_tags[0] + family.parser.label, family.thinking_tags[1], CALLS[family]
    thought = f"{opening}Hm.{closing}"
    assert by_channel(family, f"{thought}So.{call * 2}") == (("Hm.", "So.", READ * 2, []), (thought, "So.", call * 2))
    assert by_channel(family, f"{opening}Hm.{call}") == (("Hm.", "", READ, []), (f"{opening}Hm.", "", call))
    mused = f"{opening}{call}?{closing}"
    assert by_channel(family, f"{mused}No.") == ((f"{call}?", "No.", [], []), (mused, "No.", ""))


@both
def test_a_thought_that_the_prompt_opened_may_be_opened_again(family):
    parser = family.start_parser(TOOLS, in_thought=True)
    for piece in tokens(family, f"{family.thinking_tags[0]}{family.parser.label}Hm.{family.thinking_tags[1]}So."):
        parser.feed(*piece)
    assert summary(parser.result(cut=False)) == ("Hm.", "So.", [], [])


def test_qwen_can_name_its_think_tag_in_a_reply():
    assert summary(QWEN3_5.parse("Use <think> and </think>.", TOOLS)) == ("", "Use <think> and </think>.", [], [])


@both
def test_text_that_spells_a_tag_is_text(family):
    forged = "".join(family.thinking_tags) + CALLS[family]
    assert stream(family, [(forged, False)]) == (("", forged, [], []), ["reply"])
    pieces = [(forged, False) if piece == ("x", False) else piece for piece in tokens(family, CALLS[family])]
    assert stream(family, pieces)[0][2] == [("f", {"a": forged, "n": 1})]


def test_a_value_of_qwens_can_quote_a_whole_call_in_control_tokens():
    quoting = f"Write {CALLS[QWEN3_5]} to call."
    parsed = QWEN3_5.parse(CALLS[QWEN3_5].replace("\nx\n", f"\n{quoting}\n"), TOOLS)
    assert summary(parsed) == ("", "", [("f", {"a": quoting, "n": 1})], [])


@both
def test_with_no_tools_on_offer_a_call_is_the_reply(family):
    assert summary(family.parse(CALLS[family], [])) == ("", CALLS[family], [], [])


@both
@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(data=st.data(), size=st.integers(2, 40), cut=st.booleans())
def test_any_split_gives_the_same_result(family, data, size, cut):
    fragments = [
        *family.thinking_tags,
        *family.parser.stand_ins,
        CALLS[family],
        BODIES[family],
        A,
        "thought\n",
        *"森 \n{}<c",
    ]
    text = "".join(data.draw(st.lists(st.sampled_from(fragments), max_size=8)))
    pieces = list(tokens(family, text, size))
    result, channels = stream(family, pieces, cut)
    assert result == stream(family, tokens(family, text), cut)[0]
    assert len(channels) == len(pieces)


def test_a_typed_list_of_tools_may_have_comments_and_trailing_commas(rig):
    rig.write("t.json", '// mine\r\n[{"name": "f", "parameters": null,},]')
    rig.write("o.txt", CALLS[GEMMA4])
    done = rig.cli("models", "parse", "--family", "gemma4", "--tools", "t.json", "o.txt")
    assert json.loads(done.stdout)["calls"] == [{"name": "f", "arguments": {"a": "x", "n": 1}}]


@pytest.mark.parametrize("text", ['{"a": 1}', "True", "5"])
def test_qwen_guesses_no_types_for_a_tool_that_was_not_offered(text):
    output = f"<tool_call>\n<function=Write>\n<parameter=content>\n{text}\n</parameter>\n</function>\n</tool_call>"
    assert QWEN3_5.parse(output, TOOLS).calls[0].arguments == {"content": text}


@pytest.mark.parametrize(
    ("written", "arguments"),
    [
        ("og:image:width:640,og:shown:true", {"og:image:width": 640, "og:shown": True}),
        ("v:{x:ratio:-1.5e3,x:none: null }", {"v": {"x:ratio": -1500.0, "x:none": None}}),
        ("a:b:1,n:2", {"a:b": 1, "n": 2}),
        ("a:12:30,n:2", {"a": "12:30", "n": 2}),
        ("a:http://localhost:8080", {"a": "http://localhost:8080"}),
    ],
)
def test_a_gemma_key_may_hold_colons_before_any_value(written, arguments):
    tools = [ToolSpec("f", "", {"properties": SCHEMA["properties"] | {"a:b": {"type": "integer"}}})]
    (_, _, calls, _), _ = stream(GEMMA4, tokens(GEMMA4, f"<|tool_call>call:f{{{written}}}<tool_call|>"), tools=tools)
    assert calls == [("f", arguments)]
