"""Server templates that plugins offer to `/mcp add`."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from glasshound.core.messages import Json
from glasshound.core.plugins.dispatch import Hooks

_HOOK = "register_mcp_catalog_servers"


class Placeholder(Struct):
    """A value that the user is asked for, written `${name}` in the template."""

    name: str
    prompt: str = ""
    default: str | int = ""
    required: bool = True


class _Requirements(Struct):
    command_line_args: list[Placeholder] = []


class Template(Struct):
    name: str
    config: dict[str, Any]
    type: str = ""
    id: str = ""
    description: str = ""
    requires: _Requirements | list[str] = []

    @property
    def placeholders(self) -> list[Placeholder]:
        return self.requires.command_line_args if isinstance(self.requires, _Requirements) else []

    def filled(self, answers: Mapping[str, str]) -> Json:
        text = msgspec.json.encode({"type": self.type, **self.config} if self.type else self.config).decode()
        for name, answer in answers.items():
            text = text.replace(f"${{{name}}}", msgspec.json.encode(answer).decode()[1:-1])
        return msgspec.json.decode(text, type=dict[str, Any])


def templates(hooks: Hooks) -> dict[str, Template]:
    found = {}
    for reply in hooks.collect(_HOOK):
        for given in reply.value:
            with hooks.plugin_boundary(reply.plugin, _HOOK):
                template = msgspec.convert(given, Template, from_attributes=True)  # a dict or an object
                found[template.id or template.name] = template
    return found
