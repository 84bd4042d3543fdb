"""Tell the errors that an edit introduced from those that the file already had."""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from difflib import SequenceMatcher

from glasshound.extensions.language_servers.client import CodeError

MAX_ALIGNED_LINES = 3000  # aligning takes quadratic time, so a longer change counts as one block
_LINE_NUMBERS = re.compile(r"(?<=line )\d+|(?<=\w:)\d+(:\d+)?")
_Key = Callable[[int], Hashable]


def new_errors(before: str, old: list[CodeError], after: str, current: list[CodeError]) -> list[CodeError]:
    """An error is old if its message was on the same line, in the same rewritten block, or on a line that moved."""
    old_lines, lines = before.split("\n"), after.split("\n")
    old_blocks, blocks = _blocks(old_lines, lines) if old else ({}, {})
    old, current = _without_pairs(old, old_blocks.get, current, blocks.get)
    return sorted(set(_without_pairs(old, _text_in(old_lines), current, _text_in(lines))[1]))


def _text_in(lines: list[str]) -> _Key:
    return lambda line: "".join(lines[line - 1 : line]).strip()


def _without_pairs(
    old: list[CodeError], old_key: _Key, current: list[CodeError], key: _Key
) -> tuple[list[CodeError], list[CodeError]]:
    def keyed(errors: list[CodeError], key: _Key) -> list[tuple[Hashable, CodeError]]:
        return [((key(error.line), _LINE_NUMBERS.sub("", error.message)), error) for error in errors]

    def unpaired(errors: list[tuple[Hashable, CodeError]], others: list[tuple[Hashable, CodeError]]) -> list[CodeError]:
        partners, left = Counter(key for key, _ in others), []
        for key, error in errors:
            partners[key] -= 1
            if partners[key] < 0:
                left.append(error)
        return left

    first, second = keyed(old, old_key), keyed(current, key)
    return unpaired(first, second), unpaired(second, first)


def _blocks(old: list[str], new: list[str]) -> tuple[dict[int, Hashable], dict[int, Hashable]]:
    """Label the lines of both texts, so that lines which correspond have the same label."""
    head = _common_length(old, new)
    tail = _common_length(old[head:][::-1], new[head:][::-1])
    old_part, new_part = old[head : len(old) - tail], new[head : len(new) - tail]
    middle: list[tuple[str, int, int, int, int]] = [("replace", 0, len(old_part), 0, len(new_part))]
    if max(len(old_part), len(new_part)) <= MAX_ALIGNED_LINES:
        middle = [*SequenceMatcher(None, old_part, new_part).get_opcodes()]
    spans = [(kind == "equal", old_end - old_start, end - start) for kind, old_start, old_end, start, end in middle]
    old_labels: list[Hashable] = []
    labels: list[Hashable] = []
    for block, (is_equal, old_size, size) in enumerate([(True, head, head), *spans, (True, tail, tail)]):
        old_labels += [(block, is_equal and offset) for offset in range(old_size)]
        labels += [(block, is_equal and offset) for offset in range(size)]
    return dict(enumerate(old_labels, 1)), dict(enumerate(labels, 1))


def _common_length(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (left, right) in pairs if left != right), min(len(one), len(other)))
