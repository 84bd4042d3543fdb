import pytest

from glasshound.core.messages import PromptSection, ToolCallRequest, ToolSpec
from glasshound.journal.conversation import estimate_struct


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        (PromptSection("agent:coder", "You write code."), 16),
        (ToolSpec("grep", "Search files.", {"type": "object"}), 29),
        (ToolCallRequest("call_1", "grep", {"search_string": "x"}), 24),
    ],
)
def test_estimates_are_stable(part, tokens):
    """They decide when a session is compacted, and what `explain` says of a stored one."""
    assert estimate_struct(part) == tokens
