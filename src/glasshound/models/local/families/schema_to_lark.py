"""Converts a JSON schema to Lark rules for its values, in JSON or in a family's own syntax.

The rules enforce types, enums and an object's keys. Bounds and patterns are left to the tool's own validation.
"""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from glasshound.core.messages import Json

MAX_TRACKED_KEYS = 64  # one bit for each key of an object; further keys may be left out or repeated
LOOSE = "loose"  # names the capture after which the output is unconstrained
SPACE = r"[ \n\t]{0,24}"
ANY_TEXT = "/(?s:.*)/"
INTEGER = r"-?(0|[1-9][0-9]*)"
TYPES = ("string", "number", "boolean", "null", "array", "object")
# Each of these may allow keys that `properties` does not list.
MORE_KEYS = (
    *("additionalProperties", "patternProperties", "unevaluatedProperties"),
    *("anyOf", "oneOf", "allOf", "$ref", "if", "dependentSchemas"),
)


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")  # llguidance takes no raw DEL


def token_ids(controls: Mapping[str, int], *names: str) -> list[str]:
    return [f"<[{controls[name]}]>" for name in names]


def either(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"


def spaced(symbol: str) -> str:
    """The lexer is greedy, so a closing bracket leaves the space after it to whatever follows."""
    return f"/{SPACE}[\\{symbol}]{'' if symbol in ']}' else SPACE}/"


class Rules:
    """Builds the rules of one grammar, in JSON syntax unless a subclass overrides it."""

    string = r'/"([^"\\\x00-\x1f]|\\["\\\/bfnrt]|\\u[0-9a-fA-F]{4})*"/'
    any_key = string

    def __init__(self) -> None:
        self._bodies: dict[str, str] = {}
        self._names: dict[object, str] = {}

    def lark(self, start: str) -> str:
        return "\n".join(f"{name}: {body}" for name, body in {"start": start, **self._bodies}.items())

    def named(self, key: object, body: Callable[[], str], options: str = "") -> str:
        """Return the name of the rule for `key`. It is built once, and may refer to itself."""
        if key not in self._names:
            name = self._names[key] = f"r{len(self._names)}"
            self._bodies[name + options] = body()
        return self._names[key]

    def key(self, name: str) -> str:
        return self.constant(name)

    def constant(self, value: Any) -> str:
        return literal(json.dumps(value, ensure_ascii=False))

    def value(self, schema: Any, root: Json) -> str:
        if not isinstance(schema, dict) or not schema:
            return self.named("any", lambda: either(self.typed(kind, {}, root) for kind in TYPES))
        return self.named((id(root), id(schema), repr(schema)), lambda: either(self._options(schema, root)))

    def typed(self, kind: str, schema: Json, root: Json) -> str:
        match kind:
            case "string":
                return self.string
            case "integer":
                return f"/{INTEGER}/"
            case "number":
                return rf"/{INTEGER}(\.[0-9]+)?([eE][+-]?[0-9]{{1,2}})?/"
            case "boolean" | "null":
                return either(map(self.constant, (True, False) if kind == "boolean" else (None,)))
            case "array":
                item = self.value(None if "prefixItems" in schema else schema.get("items"), root)
                return f"({spaced('[')} {self._comma_list(item)} {spaced(']')})"
            case "object":
                return f"({spaced('{')} {self._pairs(schema, root)} {spaced('}')})"
        return self.value(None, root)

    def members(self, pairs: Mapping[str, str], required: Collection[str], between: str = "") -> str:
        """Match pairs in any order, each at most once, with all required ones. A rule's parameter tracks them."""
        if not pairs:
            return '""'
        rules = [
            self.named(pairs[key], partial(pairs.__getitem__, key))
            for key in sorted(pairs, key=lambda key: key not in required)
        ]
        needed = min(len(required), MAX_TRACKED_KEYS)

        def rest() -> str:
            return self.named((*rules, needed, between), following, "::_")

        def following() -> str:
            options = [f'"" %if is_ones([0:{needed}])' if needed else '""']
            for bit, rule in enumerate(rules):
                marked = f"set_bit({bit}) %if bit_clear({bit})" if bit < MAX_TRACKED_KEYS else "_"
                options.append(f"{between} {rule} {rest()}::{marked}")
            return " | ".join(options)

        firsts = [f"{rule} {rest()}::{1 << bit if bit < MAX_TRACKED_KEYS else 0:#x}" for bit, rule in enumerate(rules)]
        return either(firsts if needed else ['""', *firsts])

    def _options(self, schema: Json, root: Json) -> list[str]:
        if schema.get("nullable") is True:  # OpenAPI's way to say it
            return [*self._options(schema | {"nullable": False}, root), self.constant(None)]
        if "$ref" in schema:
            return [self.value(resolve_ref(schema, root), root)]
        if choices := choices_of(schema):
            return [self.constant(choice) for choice in choices]
        if schema.get("properties") == {} and schema.get("additionalProperties") is not False:
            schema = schema | {"properties": None}  # many servers write this for an object of any keys
        if kinds := as_list(schema.get("type", "object" if "properties" in schema else None)):
            return [self.typed(str(kind).lower(), schema, root) for kind in kinds]
        parts = as_list(schema.get("allOf"))
        options = as_list(schema.get("anyOf") or schema.get("oneOf")) or (parts if len(parts) == 1 else [])
        return [self.value(option, root) for option in options or [None]]

    def _comma_list(self, item: str) -> str:
        return f"({item} ({spaced(',')} {item})*)?"

    def _pairs(self, schema: Json, root: Json) -> str:
        if (known := fixed_properties(schema)) is None:
            others = None if "properties" in schema else schema.get("additionalProperties")
            return self._comma_list(f"{self.any_key} {spaced(':')} {self.value(others, root)}")
        pairs = {key: f"{self.key(key)} {spaced(':')} {self.value(part, root)}" for key, part in known.items()}
        return self.members(pairs, required_of(schema), spaced(","))


def fixed_properties(schema: Json) -> Json | None:
    """Return None if the object may have arbitrary keys."""
    known = schema.get("properties")
    if not isinstance(known, dict) or any(schema.get(word, False) is not False for word in MORE_KEYS):
        return None
    return known | {key: {} for key in required_of(schema) if key not in known}


def required_of(schema: Json) -> list[str]:
    """Older schemas have a boolean here, which names no key."""
    return list(dict.fromkeys(key for key in as_list(schema.get("required")) if isinstance(key, str)))


def choices_of(schema: Json) -> list[Any]:
    return [schema["const"]] if "const" in schema else as_list(schema.get("enum"))


def resolve_ref(schema: Any, root: Json) -> Any:
    """Follow `$ref`s. Return None if they leave the root or form a cycle."""
    followed = []
    while isinstance(schema, dict) and "$ref" in schema:
        start, *path = (reference := str(schema["$ref"])).split("/")
        if start != "#" or reference in followed:
            return None
        followed.append(reference)
        schema = subschema(root, *path)
    return schema


def subschema(schema: Any, *path: str) -> Any:
    for key in path:
        schema = schema.get(key) if isinstance(schema, dict) else None
    return schema


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
