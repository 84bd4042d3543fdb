"""What SmolLM2 is told after a tool's result."""

import pytest

from glasshound.core.messages import ModelMessage, Sampling, ToolCallRequest, ToolMessage, UserMessage
from glasshound.models.base import ModelRequest
from glasshound.models.local.families.smollm2.format import ANSWER, ANSWER_IF_DONE, GO_ON, render
from glasshound.models.local.prompt import Text


def prompt_after(request, *tools):
    messages = [UserMessage(request)]
    for number, name in enumerate(tools):
        call = ToolCallRequest(str(number), name, {"path": "a.py"})
        messages += [ModelMessage("", "", (call,)), ToolMessage(call.id, name, "text")]
    parts = render(ModelRequest([], messages, [], Sampling()))
    return "".join(part.text for part in parts if isinstance(part, Text))


@pytest.mark.parametrize(
    ("request_text", "tools", "closing"),
    [
        ("Fix a.py.", ["read"], GO_ON.format("Fix a.py.")),
        ("<environment>\nDate: today\n</environment>\n\nFix a.py.", ["bash"], GO_ON.format("Fix a.py.")),
        ("Fix a.py.", ["read", "replace_in_file"], ANSWER_IF_DONE),
        ("Fix a.py.", ["read", "read"], ANSWER),
        ("What does a.py set?", ["read"], ANSWER),
        ("Read a.py and tell me about it.", ["read"], ANSWER),
    ],
)
def test_another_call_is_invited_only_while_a_change_may_be_due(request_text, tools, closing):
    assert prompt_after(request_text, *tools).endswith(f"text{closing}\nassistant\n")


def test_a_later_step_extends_the_prompt_of_an_earlier_one():
    assert prompt_after("Fix a.py.", "read", "read", "edit").startswith(prompt_after("Fix a.py.", "read"))
