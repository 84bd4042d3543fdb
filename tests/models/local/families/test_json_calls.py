import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.core.messages import ToolSpec
from glasshound.models.local.families.smollm2.format import SMOLLM2

TOOLS = [ToolSpec("read_file", "Read a file.", {})]
CALL = '{"name": "read_file", "arguments": {"file_path": "a"}}'
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


def parse(pieces, cut=False, tools=TOOLS):
    parser = SMOLLM2.parser(tools)
    channels = [channel for piece in pieces for channel in parser.feed(piece, False)] + parser.flush()
    parsed = parser.result(cut)
    return parsed.reply, [(c.name, c.arguments) for c in parsed.calls], [e.code for e in parsed.errors], channels


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>[{CALL}]</tool_call>",
        f"<tool_call>\n[\n{CALL},\n]\n</tool_call>\n",
        f"<tool_call>{CALL}</tool_call>",
        f"<tool_call>[{CALL}]",
        f"<tool_call>[{CALL}",
        f"<tool_call>[{CALL}}}]</tool_call>",
        f"<tool_call>```json\n[{CALL}]\n```</tool_call>",
        f"<tool_call>[{CALL}]</tool_call> It's {{surely}} a word.",
        f"[{CALL}]",
        f"\n{CALL}</tool_call>",
        f'<tool_call>[{{"type": "function", "function": {CALL}}}]</tool_call>',
        "<tool_call>[{'name': 'read_file', arguments: {'file_path': 'a',}}]</tool_call>",
        '<tool_call>[{"name": "read_file", "parameters": {"file_path": "a"}}]</tool_call>',
        '<tool_call>[{"name": "read_file", "file_path": "a"}]</tool_call>',
        r'<tool_call>[{"name": "read_file", "arguments": "{\"file_path\": \"a\"}"}]</tool_call>',
    ],
)
def test_drifted_calls_are_read(text):
    assert parse(text)[:3] == ("", [("read_file", {"file_path": "a"})], [])


@pytest.mark.parametrize("between", [", ", "]</tool_call>\n<tool_call>["])
def test_several_calls(between):
    assert len(parse(f"<tool_call>[{CALL}{between}{CALL}]</tool_call>")[1]) == 2


@pytest.mark.parametrize(
    "body",
    [
        "[]",
        "read_file(a)",
        CALL[:-3],
        f"[{CALL}, {CALL[:-1]}",
        '{"arguments": {}}',
        '{"name": "read_file", "arguments": [1]}',
        '{"name": "read_file", "arguments": {"n": NaN}}',
        pytest.param('{"a":' * 2000 + "1" + "}" * 2000, id="deep"),
    ],
)
def test_an_unreadable_call_is_an_error_and_nothing_runs(body):
    assert parse([f"<tool_call>{body}</tool_call>"])[1:3] == ([], ["local.unreadable_call"])


def test_a_cut_call_never_runs():
    text = f"<tool_call>[{CALL}]</tool_call>"
    for length in range(len("<tool_call>"), len(text) + 1):
        assert parse([text[:length]], cut=True)[1:3] == ([], ["local.cut_call"])


@pytest.mark.parametrize("text", ["a <b> c <tool", '{"name": "Ada"}', "[1, 2]", f"For example {CALL}"])
def test_text_that_only_resembles_a_call_is_the_reply(text):
    assert parse(text) == (text, [], [], ["reply"] * len(text))


def test_with_no_tools_on_offer_all_is_reply():
    text = f"It wrote <tool_call>[{CALL}]</tool_call>."
    assert parse([text], tools=[]) == (text, [], [], ["reply"])


def test_a_token_waits_only_while_it_may_start_a_tag():
    parser = SMOLLM2.parser(TOOLS)
    fed = [parser.feed(piece, False) for piece in ["Hi", "<", "b", "<", "tool", "_call>", "["]]
    assert fed == [["reply"], [], ["reply"] * 2, [], [], [], ["tool_call"] * 4]


FRAGMENTS = st.sampled_from(["<tool_call>", "</tool_call>", "<tool", CALL, *"[]{}\"'\\ ,<森", "text"])


@seeded
@given(st.lists(FRAGMENTS, max_size=8).map("".join), st.lists(st.integers(0, 120)), st.booleans())
def test_any_split_gives_the_same_result(text, places, cut):
    spans = list(pairwise([0, *sorted(min(place, len(text)) for place in places), len(text)]))
    *result, channels = parse([text[start:end] for start, end in spans], cut)
    *by_letter, letters = parse(text, cut)
    assert result == by_letter == list(parse([text], cut)[:3])
    for (start, end), channel in zip(spans, channels, strict=True):
        assert start == end or channel == letters[end - 1]


@seeded
@given(st.dictionaries(st.text(), st.text() | st.lists(FRAGMENTS).map("".join) | st.integers()), st.booleans())
def test_any_arguments_come_back(arguments, ascii):
    call = json.dumps([{"name": "f", "arguments": arguments}], ensure_ascii=ascii)
    assert parse([f"Now.<tool_call>{call}</tool_call>"])[:3] == ("Now.", [("f", arguments)], [])
