"""What an exchange holds that must outlive its compaction. A summary inherits it from the exchanges that it hides."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple


class Carryover(NamedTuple):
    skills: Mapping[str, str] = MappingProxyType({})  # each one's instructions, by name; the latest last
    todos: tuple[str, ...] | None = None  # the open ones, if the list was written here
    changed: tuple[str, ...] = ()  # files; the latest last


def combined(parts: Iterable[Carryover]) -> Carryover:
    skills, changed, todos = dict[str, str](), dict[str, None](), None
    for part in parts:
        for name, text in part.skills.items():
            skills.pop(name, None)
            skills[name] = text
        for path in part.changed:
            changed[path] = changed.pop(path, None)
        todos = todos if part.todos is None else part.todos
    return Carryover(skills, todos, tuple(changed))
