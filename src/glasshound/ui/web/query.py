"""Reads a URL's query."""

from collections.abc import Mapping

from glasshound.core.errors import GlasshoundError

MAX_DIGITS = 15  # so that a page's number times its size still fits SQLite's integers


def whole_number(query: Mapping[str, str], name: str) -> int:
    """One that is not given is 0."""
    given = query.get(name, "0")
    if not (given.isdecimal() and len(given) <= MAX_DIGITS):
        raise GlasshoundError("page.bad_request", cause=f"{name}={given}")
    return int(given)
