"""Holding a turn's reply to a JSON Schema."""

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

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
            _require_a_keyword(schema, kind.VALIDATORS)
            root = Resource.from_contents(schema, DRAFT202012)
            _resolve_references(root, Registry[Any]().resolver_with_root(root), kind.check_schema)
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


def _require_a_keyword(schema: Json, keywords: Iterable[str]) -> None:
    """An example of the value, or a provider's wrapper around a schema, is a valid schema that any reply fits."""
    unknown = [key for key in schema if key not in ("title", "description") and not key.startswith("$")]
    if unknown and schema.keys().isdisjoint(keywords):
        raise GlasshoundError("output.no_keyword", keys=", ".join(unknown)[:200])


def _resolve_references(root: Resource[Any], resolver: Any, check: Callable[[Any], None]) -> None:
    """Validation would meet a bad reference only once a reply reached it, after the whole turn had been paid for."""
    dialect = specification_with(str(root.contents.get("$schema")), DRAFT202012)
    waiting, targets, seen = [(root, resolver)], list[Any](), set[int]()
    while waiting or targets:
        if not waiting:  # a target under a key that is no keyword, such as OpenAPI's `components`, is still unchecked
            if id((target := targets.pop()).contents) not in seen:
                check(target.contents)
                waiting.append((Resource.from_contents(target.contents, dialect), target.resolver))
            continue
        part, resolver = waiting.pop()
        seen.add(id(part.contents))
        waiting += [(child, resolver.in_subresource(child)) for child in part.subresources()]
        keys = part.contents.keys() & {"$ref", "$dynamicRef"} if isinstance(part.contents, dict) else ()
        for reference in (str(part.contents[key]) for key in keys):
            try:
                targets.append(resolver.lookup(reference))
            except (Unresolvable, ValueError, TypeError) as error:
                raise GlasshoundError("output.bad_reference", reference=reference) from error
