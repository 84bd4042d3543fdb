"""The output limit, thinking and sampling of a Messages request, which each generation of Claude takes differently.

A Claude that is newer than these rules is taken to be like the newest that they know.
"""

import re

from glasshound.core.messages import Json, Sampling
from glasshound.models.hosted.facts import ModelFacts
from glasshound.models.hosted.protocol import without_none

_CLAUDE = re.compile(r"claude-(?:([a-z]+)-?)?(?:(\d{1,2})(?:[-.](\d{1,2}))?(?!\d))?", re.IGNORECASE)
_NOT_CLAUDE, _NEWEST = (0, 0), (99, 0)
_BUDGETS = {"low": 2048, "medium": 10_000, "high": 16_384}  # tokens, where thinking is not adaptive
_MIN_BUDGET, _ANSWER_TOKENS, _USUAL_LIMIT = 1024, 4096, 16_384
# Claude 5 and later think unless told not to. Only these can be told, and the others get the lowest effort.
_THINKING_OFF = {
    ("opus", (5, 0)): "disabled",
    ("sonnet", (5, 0)): "disabled",
    ("haiku", (5, 5)): "disabled",
    ("sonnet", (5, 5)): "between_tools",
}
_Version = tuple[int, int]


def options_for(model: str, sampling: Sampling, facts: ModelFacts, takes_sampling: bool) -> Json:
    family, version = _generation(model)
    limit = _output_limit(version, sampling, facts)
    options = {"max_tokens": limit, **_thinking(family, version, sampling, limit)}
    if takes_sampling and version < (4, 7) and "thinking" not in options:
        one_of_two = version >= (4, 5) and sampling.temperature is not None
        top_p = None if one_of_two else sampling.top_p
        options |= without_none(temperature=sampling.temperature, top_p=top_p, top_k=sampling.top_k or None)
    return options


def _generation(model: str) -> tuple[str, _Version]:
    """Read names such as `claude-opus-4-5`, `claude-3-7-sonnet-latest` and `anthropic/claude-haiku-4.5`."""
    if not (found := _CLAUDE.search(model)):
        return "", _NOT_CLAUDE
    family, major, minor = found.groups("")
    return family.lower(), (int(major), int(minor or 0)) if major else _NEWEST


def _output_limit(version: _Version, sampling: Sampling, facts: ModelFacts) -> int:
    """The protocol requires one. Older and other models may refuse a limit that does not fit beside the prompt."""
    if version >= (4, 5):
        most = facts.max_output or (128_000 if version >= (4, 6) else 64_000)
        return min(sampling.max_new_tokens or most, most)
    needed = _BUDGETS.get(sampling.thinking or "", 0) + _ANSWER_TOKENS
    # An eighth of the window fits beside a history that is about to be compacted.
    room = facts.window // 8 if facts.window and facts.max_output else 0
    limit = sampling.max_new_tokens or (max(needed, room, _USUAL_LIMIT) if version == _NOT_CLAUDE else needed)
    return min(limit, facts.max_output or limit)


def _thinking(family: str, version: _Version, sampling: Sampling, limit: int) -> Json:
    effort, by_default = sampling.thinking, version >= (5, 0)
    if effort == "off" and (switch := _THINKING_OFF.get((family, version))):
        return {"thinking": {"type": switch}}
    if effort == "off":
        effort = "low" if by_default else None
    if not (effort or by_default):
        return {}
    takes_effort = version >= (4, 6) or (family, version) == ("opus", (4, 5))
    fields: Json = {"output_config": {"effort": effort}} if effort and takes_effort else {}
    if version >= (4, 6):
        return fields | {"thinking": {"type": "adaptive", "display": "summarized"}}
    budget = _BUDGETS[effort or "medium"]
    if budget >= limit:  # the limit counts thinking too
        budget = limit // 2
    if budget >= _MIN_BUDGET:
        fields["thinking"] = {"type": "enabled", "budget_tokens": budget, "display": "summarized"}
    return fields
