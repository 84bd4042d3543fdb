"""Each source's share of a request's tokens. Providers report only a total, so shares are estimated by length."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache

import msgspec

from glasshound.core.events import Instructions
from glasshound.core.messages import Message, ModelMessage, sections_of
from glasshound.journal.conversation import IMAGE_TOKENS, estimate_message, estimate_struct, estimate_tokens

GROUPS = ("system", "tool", "summary", "user", "media", "model", "result", "reminder", "template", "unknown")
MAX_SCALE = 3  # a request this many times larger than its estimate holds something unrecorded


@lru_cache(1024)
def group_of(source: str) -> str:
    if source == "transcript":  # in a request for a summary
        return "summary"
    return kind if (kind := source.partition(":")[0]) in GROUPS else "system"


def grouped(shares: Mapping[str, int]) -> dict[str, int]:
    totals = dict.fromkeys(GROUPS, 0)
    for source, tokens in shares.items():
        totals[group_of(source)] += tokens
    return {group: tokens for group, tokens in totals.items() if tokens}


def instruction_texts(instructions: Instructions) -> dict[str, str]:
    texts: dict[str, str] = {}
    for part in instructions.system:
        texts[part.source] = texts.get(part.source, "") + part.text
    for tool in instructions.tools:
        texts[f"tool:{tool.name}"] = f"{tool.description}\n{msgspec.json.encode(tool.parameters).decode()}"
    return texts


def instruction_sizes(instructions: Instructions) -> Counter[str]:
    sizes = Counter[str]()
    for part in instructions.system:
        sizes[part.source] += estimate_tokens(part.text)
    for tool in instructions.tools:
        sizes[f"tool:{tool.name}"] += estimate_struct(tool)
    return sizes


def message_sizes(messages: Iterable[Message]) -> Counter[str]:
    sizes = Counter[str]()
    for message in messages:
        if isinstance(message, ModelMessage):
            sizes["model"] += estimate_message(message)
            continue
        sections = sections_of(message)
        shares = [len(section.text.encode()) // 4 for section in sections]
        shares[0] += estimate_tokens(message.text) - sum(shares)  # the markup, and what rounding dropped
        for section, tokens in zip(sections, shares, strict=True):
            sizes[section.source] += tokens
        for media in message.media:
            sizes[f"media:{media.name}"] += IMAGE_TOKENS
    return sizes


def scaled(sizes: Mapping[str, int], scale: float) -> dict[str, int]:
    """Round so that the parts add up to the scaled total."""
    shares, size, given = {}, 0, 0
    for source, part in sizes.items():
        size += part
        shares[source] = round(size * scale) - given
        given += shares[source]
    return shares
