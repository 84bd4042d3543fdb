"""A reply may speak of the tag that opens a call, in every family."""

import re

import pytest

from glasshound.core.messages import ToolSpec
from glasshound.models.local.families.gemma4.format import GEMMA4
from glasshound.models.local.families.qwen3_5.format import QWEN3_5
from glasshound.models.local.families.smollm2.format import SMOLLM2

TOOLS = [ToolSpec("f", "", {"properties": {"a": {"type": "string"}}})]
FORMS = {
    GEMMA4: ("<|tool_call>", 'call:f{a:<|"|>`x`<|"|>}', "<tool_call|>"),
    QWEN3_5: ("<tool_call>", "\n<function=f>\n<parameter=a>\n`x`\n</parameter>\n</function>\n", "</tool_call>"),
    SMOLLM2: ("<tool_call>", '[{"name": "f", "arguments": {"a": "`x`"}}]', "</tool_call>"),
}
MENTIONS = [
    "A call opens with {open} and ends with {close}. That is all.",
    "The `{open}` token opens a call.",
    "{open} is the token that opens a call.",
    "It opens with {open}, then the name.",
    "It opens with {open}\nThe name follows.",
    'It opens with "{open}" (one token).',
    "- {open}: opens a call\n- {close}: closes it",
    "They look like {open}...{close} in the log.",
    "呼叫以{open}開頭，之後是名稱。",
    "For example:\n```\n{call}\n```",
    "```\n{call}\n```\nThat is the form.",
    "Write `{call}` to call it.",
]
pytestmark = pytest.mark.parametrize("family", FORMS, ids=lambda family: family.key)


def written(family, template):
    opening, body, closing = FORMS[family]
    return template.format(open=opening, close=closing, call=opening + body + closing)


def by_character(family, text):
    parser, channels, count = family.parser(TOOLS), [], 0
    for piece in re.split(f"({'|'.join(map(re.escape, family.control_tokens))})", text):
        for token in [piece] if piece in family.control_tokens else piece:
            channels += parser.feed(token, piece in family.control_tokens)
            count += 1
    channels += parser.flush()
    assert len(channels) == count
    return parser.result(cut=False), channels


@pytest.mark.parametrize("template", MENTIONS)
def test_the_reply_is_kept_whole(family, template):
    text = written(family, template)
    parsed, channels = by_character(family, text)
    assert (parsed.reply, parsed.calls, parsed.errors) == (text, (), ())
    assert set(channels) == {"reply"}
    assert family.parse(text, TOOLS).reply == text


@pytest.mark.parametrize("before", [*MENTIONS, "I will call it:", "A stray ` mark."])
def test_a_real_call_may_follow(family, before):
    parsed, _ = by_character(family, written(family, before + "\n{call}"))
    assert parsed.reply == written(family, before)
    assert [(call.name, call.arguments) for call in parsed.calls] == [("f", {"a": "`x`"})]


def test_a_call_that_is_only_wrapped_in_a_fence_is_no_example(family):
    parsed, _ = by_character(family, written(family, "```\n{call}\n```"))
    assert parsed.calls or parsed.errors


def test_a_garbled_call_is_still_reported(family):
    parsed, _ = by_character(family, written(family, "{open}\nread the file\n{close}"))
    assert parsed.errors
