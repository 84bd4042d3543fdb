import re

import pytest

from glasshound.extensions.language_servers.client import CodeError
from glasshound.extensions.language_servers.new_errors import new_errors


def errors(text):
    """Each capital letter is an error, whose message names its line as some servers do."""
    lines = enumerate(text.split("\n"), 1)
    return [CodeError(at, f"{one} on line {at}") for at, line in lines for one in re.findall("[A-Z]", line)]


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        ("a X b", "new new a X b", []),  # pushed down
        ("a X b", "a X+1 b", []),  # its line was rewritten
        ("X a b c d", "a b c d X", []),  # moved
        ("a X b", "X a X b", [1]),  # the same mistake again, before the old one
        ("a X b", "a X b X", [4]),
        ("X+1 a b c", "fine a b c X+2", [5]),  # one mended, and one like it made elsewhere
        ("a X b", "a Y b", [2]),
        ("", "X Y", [1, 2]),
        ("X " + "a " * 5000 + "X", "b X " + "a " * 5000 + "X Y", [5004]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_is_new_only_if_the_edit_made_it(before, after, lines):
    before, after = before.replace(" ", "\n"), after.replace(" ", "\n")
    assert [error.line for error in new_errors(before, errors(before), after, errors(after))] == lines
