"""Once a call has begun, the grammar keeps it valid, and stays out of the way of one that already is."""

import json
from functools import cached_property
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from glasshound.core.messages import ModelMessage, Sampling, ToolCallRequest, ToolSpec, UserMessage
from glasshound.models.base import ModelRequest
from glasshound.models.local.families.smollm2.format import SMOLLM2
from glasshound.models.local.tokenizer import JsonVocabulary
from glasshound.tools.registry import BUILT_IN_TOOLS
from support.backends import Wishing

ASKED = [UserMessage("Go.")]
ROW = {"type": "object", "properties": {"n": {"type": "integer"}, "tag": {"enum": ["a", "森"]}}, "required": ["n"]}
FILE = {
    "type": "object",
    "properties": {
        "path": {"type": "string"},
        "mode": {"type": "string", "enum": ["read", "write"]},
        "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}},
        "limit": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "force": {"type": "boolean"},
    },
    "required": ["mode", "rows"],
    "$defs": {"row": ROW},
}
TOOLS = [ToolSpec("file", "", FILE), ToolSpec("count", "", ROW), ToolSpec("bare", "", {"properties": {}})]
OPENINGS = {"smollm2": "<tool_call>[", "gemma4": "<|tool_call>call", "qwen3_5": "<tool_call>\n"}


def smollm2_writes(calls):
    listed = [{"name": call.name, "arguments": call.arguments} for call in calls]
    return f"<tool_call>{json.dumps(listed, ensure_ascii=False)}</tool_call>"


def template_writes(member, calls):
    said = [ASKED, [*ASKED, ModelMessage("", "", tuple(calls))]]
    before, after = (member.templated(ModelRequest((), part, (), Sampling(thinking="off"))) for part in said)
    return after.removeprefix(before).removesuffix("\n<|im_start|>assistant\n<think>\n\n</think>\n\n")


WITH_TEMPLATES = [pytest.param(name, marks=pytest.mark.torch) for name in ("gemma4_v5", "qwen3_5_nothink")]


@pytest.fixture(params=["smollm2", *WITH_TEMPLATES])
def writer(request):
    """A family, its vocabulary, and how it writes calls."""
    if request.param == "smollm2":
        written = (request.getfixturevalue("weightless") / "tokenizer.json").read_bytes()
        tokenizer = Tokenizer.from_buffer(written)
        return SimpleNamespace(
            family=SMOLLM2, vocabulary=JsonVocabulary(written), tokenizer=tokenizer, writes=smollm2_writes
        )
    member = request.getfixturevalue("members")(request.param)
    return SimpleNamespace(**vars(member), writes=lambda calls: template_writes(member, calls))


def step(writer, output, tools=TOOLS, backend=Wishing, grammar=True, **sampling):
    model = backend(writer.family, writer.vocabulary, writer.tokenizer.encode(output).ids)
    request = ModelRequest((), ASKED, tools, Sampling(**{"temperature": 0, "max_new_tokens": 2000} | sampling))
    _, _, *tokens, _, parsed = model.run(request, grammar=grammar)
    return tokens, parsed


def told(calls):
    return [(call.name, call.arguments) for call in calls]


TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="<"), max_size=12) | st.just('a "b"\n\\ {c}: <d>')
ROWS = st.fixed_dictionaries({"n": st.integers()}, optional={"tag": st.sampled_from(["a", "森"])})
FILES = st.fixed_dictionaries(
    {"rows": st.lists(ROWS, max_size=2), "mode": st.sampled_from(["read", "write"])},
    optional={"force": st.booleans(), "path": TEXTS, "limit": st.none() | st.floats(-1e20, 1e20)},
)
FREE = st.recursive(st.none() | st.integers() | TEXTS, lambda inner: st.lists(inner, max_size=2), max_leaves=3)
CALLS = st.one_of(
    st.builds(ToolCallRequest, st.just("1"), st.just("file"), FILES),
    st.builds(ToolCallRequest, st.just("1"), st.just("count"), ROWS),
    st.just(ToolCallRequest("1", "bare", {})),
    st.builds(ToolCallRequest, st.just("1"), st.just("open"), st.dictionaries(st.sampled_from(["x", "y_1"]), FREE)),
)


def test_a_valid_call_is_never_forced(writer):
    @settings(derandomize=True, database=None, deadline=None, max_examples=40)
    @given(st.lists(CALLS, min_size=1, max_size=2))
    def check(calls):
        tokens, parsed = step(writer, writer.writes(calls), [*TOOLS, ToolSpec("open", "", {"type": "object"})])
        assert [token.text for token in tokens if token.forced] == []
        assert ([call.name for call in parsed.calls], parsed.errors) == ([call.name for call in calls], ())

    check()


class Babbling(Wishing):
    """After its output it writes noise in ASCII, with a liking for whatever ends a value."""

    END = "\n</parameter>\n"

    @cached_property
    def liking(self):
        spelt = [self.vocabulary.bytes_of(id) for id in range(self.vocabulary.size)]
        # A call quoted in a value is left to the parser, and noise would not get out of it.
        unwanted = [not text.isascii() or b"<function=" in text for text in spelt]
        return np.array([3 * (text in b'"]},' or len(text) > 4) for text in spelt], "f") - 12 * np.array(unwanted, "f")

    def scores(self, written):
        if len(written) < len(self.output):
            return super().scores(written)
        tail, scores = self.vocabulary.decode(written[-len(self.END) :]), self.liking.copy()
        begun = max(size for size in range(len(self.END)) if tail.endswith(self.END[:size]))
        scores[self.vocabulary.encode(self.END[begun])[0][0]] += 12 if begun else 3
        return scores


@pytest.mark.parametrize("seed", range(6))
def test_noise_becomes_a_valid_call(writer, seed):
    noise = {"temperature": 1, "top_k": 0, "top_p": 1, "seed": seed}
    tokens, parsed = step(writer, OPENINGS[writer.family.key], backend=Babbling, **noise)
    assert (bool(parsed.calls), parsed.errors) == (True, ())
    assert any(token.forced for token in tokens)
    for call in parsed.calls:
        jsonschema.validate(call.arguments, next(tool.parameters for tool in TOOLS if tool.name == call.name))


def test_the_token_that_would_break_a_call_is_replaced_and_marked(writer):
    output = writer.writes([ToolCallRequest("1", "coXnt", {"n": 1})])
    tokens, parsed = step(writer, output)
    (forced,) = [token for token in tokens if token.forced]
    assert (forced.text, forced.top[0].text, forced.channel) == ("u", "X", "tool_call")
    assert forced.probability < 1e-6  # the model's own, not what the grammar left
    assert told(parsed.calls) == [("count", {"n": 1})]

    tokens, parsed = step(writer, output, grammar=False)
    assert ([call.name for call in parsed.calls], any(token.forced for token in tokens)) == (["coXnt"], False)


def test_a_reply_is_free(writer):
    tokens, parsed = step(writer, reply := 'Use {"n": x} or <b>count</b>.')
    assert (parsed.reply, any(token.forced for token in tokens)) == (reply, False)


def test_every_built_in_tool_fits_one_grammar(writer):
    tools = [tool.spec for tool in BUILT_IN_TOOLS.values()]
    tokens, parsed = step(writer, writer.writes([ToolCallRequest("1", "read_fiXe", {"file_path": "a"})]), tools)
    assert told(parsed.calls) == [("read_file", {"file_path": "a"})]
    assert sum(token.forced for token in tokens) == 1


def holding(schema, **beside):
    return {"type": "object", "properties": {"v": schema}, "required": ["v"], **beside}


def keyed(count):
    return {"type": "object", "properties": {f"k{n}": {"type": "integer"} for n in range(count)}, "required": ["k3"]}


WHOLE = {"type": "integer"}
ODD_SCHEMAS = {
    "many keys in another order": (keyed(12), {"k11": 1, "k2": 2, "k3": 3, "k0": 4}),
    "hundreds of keys": (keyed(400), {"k399": 1, "k3": 2, "k70": 3}),
    "an object with no listed keys": (holding({"type": "object", "properties": {}}), {"v": {"a": 1}}),
    "keys of the writer's choosing": (holding({"type": "object"}), {"v": {"Content-Type": "a", "x.y z": 1, "森": 2}}),
    "a key with a colon": ({"properties": {"og:title": {"type": "string"}}}, {"og:title": "a"}),
    "a number's key with a colon": ({"properties": {"og:width": WHOLE}}, {"og:width": 1}),
    "nullable": (holding(WHOLE | {"nullable": True}), {"v": None}),
    "all of two": (holding({"allOf": [holding(WHOLE), {"properties": {"w": WHOLE}}]}), {"v": {"v": 1, "w": 2}}),
    "keys under a condition": (holding(WHOLE, **{"if": {}, "then": {"properties": {"w": WHOLE}}}), {"v": 1, "w": 2}),
    "required as a flag": (holding({"properties": {"w": WHOLE}, "required": True}), {"v": {"w": 1}}),
    "required as schemas": (holding(WHOLE) | {"required": [{"name": "v"}]}, {"v": 1}),
    "a reference to an anchor": (holding({"$ref": "#word"}), {"v": "a"}),
    "a reference to itself": (holding({"$ref": "#/properties/v"}), {"v": "a"}),
    "a tree": (holding({"type": "array", "items": {"$ref": "#"}}), {"v": [{"v": [{"v": []}]}, {"v": []}]}),
    "a type of Python's": (holding({"type": "str"}), {"v": "a"}),
    "a type in capitals": (holding({"type": "STRING"}), {"v": "12"}),
    "anything or nothing": (holding({"anyOf": [{}, {"type": "null"}]}), {"v": [1, True]}),
    "mixed choices": (holding({"enum": [1, 10, "auto"]}), {"v": 1}),
    "choices with odd letters": (holding({"enum": ["森", "棉", "", 'a"\\/\n\x7f']}), {"v": 'a"\\/\n\x7f'}),
    "XML": (holding({"type": "string"}), {"v": "<a>\n <parameter>1</parameter>\n <parameter>2</parameter>\n</a>"}),
}


@pytest.mark.parametrize(("schema", "arguments"), ODD_SCHEMAS.values(), ids=list(ODD_SCHEMAS))
def test_an_odd_schema_neither_bends_a_valid_call_nor_switches_the_grammar_off(writer, schema, arguments):
    tokens, parsed = step(
        writer, writer.writes([ToolCallRequest("1", "oXd", arguments)]), [ToolSpec("odd", "", schema)]
    )
    assert told(parsed.calls) == [("odd", arguments)]
    assert [token.text for token in tokens if token.forced] == ["d"]


def test_a_large_object_still_needs_its_required_key_and_takes_none_twice(writer):
    output = writer.writes([ToolCallRequest("1", "f", {"k1": 7, "k3": 8})])
    for wrong in ("k1", "k2"):
        tokens, _ = step(writer, output.replace("k3", wrong), [ToolSpec("f", "", keyed(10))], max_new_tokens=120)
        written = "".join(token.text for token in tokens)
        assert any(token.forced for token in tokens) and written.count("k1") == 1


def test_a_line_break_after_a_call_demands_no_second_one(writer):
    output = writer.writes([ToolCallRequest("1", "count", {"n": 1})]).removesuffix(writer.family.stops[0])
    _, parsed = step(writer, output.removesuffix("<|tool_response>") + "\n")
    assert told(parsed.calls) == [("count", {"n": 1})]


QUOTED = "<function=g>\n<parameter=x>\n1\n</parameter>\n<parameter=y>\n2\n</parameter>\n</function>"
ONLY_QWEN = pytest.mark.parametrize("writer", [pytest.param("qwen3_5_nothink", marks=pytest.mark.torch)], indirect=True)


@ONLY_QWEN
@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("x\n</function>\n", "x"),
        ("x</parameter></function>", "x"),
        ("</parameter>\n</function>\n", ""),
        *(
            (f"{value}\n</parameter>\n</function>\n", value)
            for value in (
                "Drop <think>…</think> and <tool_response>.",
                'TAGS = "<tool_call>", "</tool_call>"',
                f"Write:\n<tool_call>\n{QUOTED}\n</tool_call>\nand stop.",
            )
        ),
    ],
)
def test_qwen_can_always_leave_a_text_and_may_write_its_own_tags_in_one(writer, written, value):
    output = f"<tool_call>\n<function=f>\n<parameter=v>\n{written}</tool_call>"
    tokens, parsed = step(writer, output, [ToolSpec("f", "", holding({"type": "string"}))], max_new_tokens=300)
    assert (told(parsed.calls), any(token.forced for token in tokens)) == ([("f", {"v": value})], False)


@ONLY_QWEN
def test_qwen_is_held_to_json_within_a_list(writer):
    output = "<tool_call>\n<function=f>\n<parameter=v>\n[True]\n</parameter>\n</function>\n</tool_call>"
    tokens, _ = step(writer, output, [ToolSpec("f", "", holding({"type": "array"}))], max_new_tokens=60)
    assert next(token for token in tokens if token.forced).top[0].text == "T"
