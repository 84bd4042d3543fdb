"""From a JSON schema to Lark rules for its values, in JSON or in a family's own way of writing them.

The rules hold types, choices, and which keys an object has. Bounds and patterns are left to the tool's own check.
"""

import json
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from glasshound.core.messages import Json

COUNTED = 64  # keys of one object, with a bit for each; any further ones may be left out or repeated
LOOSE = "loose"  # the capture of a rule after which the output is left to the parser
SPACE = r"[ \n\t]{0,24}"
INTEGER = r"-?(0|[1-9][0-9]*)"
TYPES = ("string", "number", "boolean", "null", "array", "object")
# Each may bring keys that `properties` does not list.
MORE_KEYS = (
    *("additionalProperties", "patternProperties", "unevaluatedProperties"),
    *("anyOf", "oneOf", "allOf", "$ref", "if", "dependentSchemas"),
)


def exactly(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")  # llguidance takes no raw DEL


def either(options: Iterable[str]) -> str:
    return f"({' | '.join(options)})"


def spaced(sign: str) -> str:
    """The lexer is greedy, so a closing sign leaves the space after it to whatever follows."""
    return f"/{SPACE}[\\{sign}]{'' if sign in ']}' else SPACE}/"


class Rules:
    """The rules of one grammar. This class writes JSON."""

    string = r'/"([^"\\\x00-\x1f]|\\["\\\/bfnrt]|\\u[0-9a-fA-F]{4})*"/'
    any_key = string

    def __init__(self) -> None:
        self._bodies: dict[str, str] = {}
        self._names: dict[object, str] = {}

    def lark(self, start: str) -> str:
        return "\n".join(f"{name}: {body}" for name, body in {"start": start, **self._bodies}.items())

    def named(self, key: object, body: Callable[[], str], options: str = "") -> str:
        """The rule is made once, and may refer to itself."""
        if key not in self._names:
            name = self._names[key] = f"r{len(self._names)}"
            self._bodies[name + options] = body()
        return self._names[key]

    def key(self, name: str) -> str:
        return self.constant(name)

    def constant(self, value: Any) -> str:
        return exactly(json.dumps(value, ensure_ascii=False))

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
                return f"({spaced('[')} {self._listed(item)} {spaced(']')})"
            case "object":
                return f"({spaced('{')} {self._pairs(schema, root)} {spaced('}')})"
        return self.value(None, root)

    def members(self, pairs: Mapping[str, str], required: Collection[str], between: str = "") -> str:
        """In any order, each pair at most once, and every required one. A rule's parameter marks those written."""
        if not pairs:
            return '""'
        rules = [
            self.named(pairs[key], partial(pairs.__getitem__, key))
            for key in sorted(pairs, key=lambda key: key not in required)
        ]
        needed = min(len(required), COUNTED)

        def rest() -> str:
            return self.named((*rules, needed, between), following, "::_")

        def following() -> str:
            options = [f'"" %if is_ones([0:{needed}])' if needed else '""']
            for bit, rule in enumerate(rules):
                marked = f"set_bit({bit}) %if bit_clear({bit})" if bit < COUNTED else "_"
                options.append(f"{between} {rule} {rest()}::{marked}")
            return " | ".join(options)

        firsts = [f"{rule} {rest()}::{1 << bit if bit < COUNTED else 0:#x}" for bit, rule in enumerate(rules)]
        return either(firsts if needed else ['""', *firsts])

    def _options(self, schema: Json, root: Json) -> list[str]:
        if schema.get("nullable") is True:  # OpenAPI's way to say it
            return [*self._options(schema | {"nullable": False}, root), self.constant(None)]
        if "$ref" in schema:
            return [self.value(referred(schema, root), root)]
        if choices := choices_of(schema):
            return [self.constant(choice) for choice in choices]
        if schema.get("properties") == {} and schema.get("additionalProperties") is not False:
            schema = schema | {"properties": None}  # many servers write this for an object of any keys
        if kinds := listed(schema.get("type", "object" if "properties" in schema else None)):
            return [self.typed(str(kind).lower(), schema, root) for kind in kinds]
        parts = listed(schema.get("allOf"))
        options = listed(schema.get("anyOf") or schema.get("oneOf")) or (parts if len(parts) == 1 else [])
        return [self.value(option, root) for option in options or [None]]

    def _listed(self, item: str) -> str:
        return f"({item} ({spaced(',')} {item})*)?"

    def _pairs(self, schema: Json, root: Json) -> str:
        if (known := fixed_properties(schema)) is None:
            others = None if "properties" in schema else schema.get("additionalProperties")
            return self._listed(f"{self.any_key} {spaced(':')} {self.value(others, root)}")
        pairs = {key: f"{self.key(key)} {spaced(':')} {self.value(part, root)}" for key, part in known.items()}
        return self.members(pairs, required_of(schema), spaced(","))


def fixed_properties(schema: Json) -> Json | None:
    """None for an object that may have keys of the writer's own choosing."""
    known = schema.get("properties")
    if not isinstance(known, dict) or any(schema.get(word, False) is not False for word in MORE_KEYS):
        return None
    return known | {key: {} for key in required_of(schema) if key not in known}


def required_of(schema: Json) -> list[str]:
    """Older schemas have a flag here, which names no key."""
    return list(dict.fromkeys(key for key in listed(schema.get("required")) if isinstance(key, str)))


def choices_of(schema: Json) -> list[Any]:
    return [schema["const"]] if "const" in schema else listed(schema.get("enum"))


def referred(schema: Any, root: Json) -> Any:
    """Where its references end. None if that is not within the root, or if they go round in a circle."""
    followed = []
    while isinstance(schema, dict) and "$ref" in schema:
        start, *path = (reference := str(schema["$ref"])).split("/")
        if start != "#" or reference in followed:
            return None
        followed.append(reference)
        schema = part_of(root, *path)
    return schema


def part_of(schema: Any, *path: str) -> Any:
    for key in path:
        schema = schema.get(key) if isinstance(schema, dict) else None
    return schema


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


KINDS = {"boolean": bool, "integer": int, "number": int | float, "array": list, "object": dict, "null": type(None)}
KIND_OF = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}


def kinds_of(schema: Any, root: Json, within: tuple[int, ...] = ()) -> set[str]:
    """The JSON types that a schema allows. None at all means that it does not say."""
    if not isinstance(schema := referred(schema, root), dict) or id(schema) in within:
        return set()

    def of_each(*words: str) -> list[set[str]]:
        return [kinds_of(part, root, (*within, id(schema))) for word in words for part in listed(schema.get(word))]

    kinds = {str(kind).lower() for kind in listed(schema.get("type"))}
    kinds = kinds or {KIND_OF.get(type(choice), "null") for choice in choices_of(schema)}
    options = of_each("anyOf", "oneOf")
    kinds = kinds.union(*of_each("allOf"), *(options if all(options) else ()))
    if not kinds or kinds - {"string", *KINDS}:
        return set()
    return kinds | {"null"} if schema.get("nullable") is True else kinds
