"""Holding a turn's reply to a JSON Schema."""

import re
from typing import TYPE_CHECKING, Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import Reminder, StopReason
from glasshound.core.messages import Json, UserMessage

if TYPE_CHECKING:
    from glasshound.engine.turn import Steps, Turn

MAX_REPLIES = 3
MAX_REASONS = 5
_FENCED = re.compile(r"^[ \t]*(`{3,}|~{3,})[^\n]*\n(.*?)\1[ \t\r]*$", re.DOTALL | re.MULTILINE)


class OutputSchema:
    """A schema that is known to be usable. The registry is empty, so nothing is ever fetched."""

    def __init__(self, schema: Json) -> None:
        self.text = msgspec.json.encode(schema).decode()
        try:
            named = isinstance(schema.get("$schema"), str)
            kind = validator_for(schema, Draft202012Validator) if named else Draft202012Validator
            kind.check_schema(schema)
            root = Resource.from_contents(schema, DRAFT202012)
            _resolve_references(root, Registry[Any]().resolver_with_root(root))
            self._validator = kind(schema, registry=Registry())
            self._validator.is_valid(None)  # meets a reference that only leads back to itself
        except SchemaError as error:
            raise GlasshoundError("output.bad_schema", cause=f"{error.json_path}: {error.message[:300]}") from error
        except RecursionError as error:
            raise GlasshoundError("output.endless_schema") from error

    def value_of(self, reply: str) -> Any:
        """Return the reply's JSON value, which may be in a code fence. Raises ValueError with the reasons."""
        try:
            value = _decode(reply)
            errors = [best_match([error]) for error in self._validator.iter_errors(value)]
        except RecursionError as error:
            raise ValueError(str(error)) from error
        if errors:
            raise ValueError("; ".join(f"{one.json_path}: {_shortened(one.message)}" for one in errors[:MAX_REASONS]))
        return value

    async def enforce(self, steps: "Steps", turn: "Turn") -> StopReason:
        """Run the steps until they end in a reply that fits. The schema is a message, so the prefix stays cached."""

        def remind(code: str, **data: str) -> None:
            turn.recorder.publish(Reminder(code, turn.translate(code, schema=self.text, **data)))

        told = (message.text for message in turn.recorder.conversation.messages if isinstance(message, UserMessage))
        if not (turn.fork and any(self.text in text for text in told)):
            remind("output.wanted")
        replies = 0
        while (reason := await steps(turn)) == "no_tool_call":
            try:
                turn.output = self.value_of(turn.reply)
                break
            except ValueError as error:
                if (replies := replies + 1) == MAX_REPLIES:
                    raise GlasshoundError("output.never_fitted", count=replies, cause=str(error)) from error
                remind("output.does_not_fit", cause=str(error))
        return reason


def _decode(reply: str) -> Any:
    fenced = _FENCED.findall(reply)
    try:
        return msgspec.json.decode(fenced[0][1] if len(fenced) == 1 else reply)
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from error


def _shortened(message: str) -> str:
    """A message starts with the value, which may be long, and ends with what is wrong."""
    return message if len(message) <= 400 else f"{message[:150]} … {message[-250:]}"


def _resolve_references(part: Resource[Any], resolver: Any) -> None:
    """Validation would meet a bad reference only once a reply reached it, after the whole turn had been paid for."""
    resolver = resolver.in_subresource(part)
    for key in ("$ref", "$dynamicRef") if isinstance(part.contents, dict) else ():
        if key in part.contents:
            try:
                resolver.lookup(str(part.contents[key]))
            except (Unresolvable, ValueError) as error:
                raise GlasshoundError("output.bad_reference", reference=str(part.contents[key])) from error
    for child in part.subresources():
        _resolve_references(child, resolver)
