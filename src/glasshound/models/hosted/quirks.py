"""Adapts requests to one server. Servers differ in what they accept, and only their errors say how."""

import re
from collections.abc import Callable, Iterable

from glasshound.core.messages import Json

BodyEdit = Callable[[Json], Json]
Remedy = tuple[str, str, BodyEdit]  # the field, a pattern for the error message that objects to it, and the change


class Quirks:
    def __init__(self, remedies: Callable[[Json, str], Iterable[Remedy]]) -> None:
        """`remedies` lists what may be tried, given a rejected body and the error message."""
        self._remedies = remedies
        self._changes: list[BodyEdit] = []

    def applied_to(self, body: Json) -> Json:
        for change in self._changes:
            body = change(body)
        return body

    def learn(self, body: Json, error: str) -> str | None:
        """If changing a field of the rejected `body` may help, change it in all later requests and return its name."""
        for name, pattern, change in self._remedies(body, error):
            if re.search(pattern, error, re.IGNORECASE) and change(body) != body:
                self._changes.append(change)
                return name
        return None


def without_field(name: str, rejected: object, body: Json) -> Json:
    """Drop only the rejected value: a model that cannot stop thinking may still accept a lower effort."""
    return {key: value for key, value in body.items() if (key, value) != (name, rejected)}
