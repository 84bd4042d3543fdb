"""Lists and objects that were sent as strings of JSON."""

import pytest

from glasshound.tools.base import Tool
from glasshound.tools.json_strings import decode_json_strings

TEXT, OBJECT = {"type": "string"}, {"type": "object"}
TEXTS, OBJECTS = {"type": "array", "items": TEXT}, {"type": "array", "items": OBJECT}


def decoded(value, schema):
    root = {"type": "object", "properties": {"a": schema}, "$defs": {"texts": TEXTS, "loop": {"$ref": "#/$defs/loop"}}}
    return decode_json_strings({"a": value}, root)["a"]


@pytest.mark.parametrize(
    ("value", "schema", "wanted"),
    [
        ('["x", "[1]"]', TEXTS, ["x", "[1]"]),
        ('["two\nlines"]', TEXTS, ["two\nlines"]),
        ('{"b": 1}', OBJECT, {"b": 1}),
        ('{"b": 1}', OBJECTS, [{"b": 1}]),
        ({"b": 1}, OBJECTS, [{"b": 1}]),
        (['{"b": 1}'], OBJECTS, [{"b": 1}]),
        ('"[\\"x\\"]"', TEXTS, ["x"]),
        ('{"b": "[]"}', {**OBJECT, "properties": {"b": TEXTS}}, {"b": []}),
        ({"b": "[]"}, {**OBJECT, "additionalProperties": TEXTS}, {"b": []}),
        ("[]", {"anyOf": [{"$ref": "#/$defs/texts"}, {"type": "null"}]}, []),
        ("[]", {"type": ["array", "null"]}, []),
        ("5", {"type": "integer"}, 5),
        ("0.5", {"type": "number"}, 0.5),
        ("True", {"type": "boolean"}, True),
        ("true", {"type": "integer"}, "true"),
    ],
)
def test_json_is_decoded_where_a_list_or_an_object_is_wanted(value, schema, wanted):
    assert decoded(value, schema) == wanted


@pytest.mark.parametrize(
    "schema",
    [TEXT, {}, True, {"anyOf": [TEXTS, TEXT]}, {"type": ["array", "string"]}, {"$ref": "#/$defs/loop"}, {"$ref": "x"}],
)
def test_what_may_be_a_string_stays_one(schema):
    assert decoded('["x"]', schema) == '["x"]'


@pytest.mark.parametrize(
    "text", ["x", "[", "1", "null", '"x"', '["\\ud800"]', "[" * 100_000], ids=lambda text: text[:9]
)
def test_other_text_is_left_for_validation_to_refuse(text):
    assert decoded(text, TEXTS) == text


def test_a_tool_decodes_as_it_validates():
    def tally(ctx, rows: dict[str, list[int]], title: str): ...

    assert Tool(tally).validate({"rows": '{"a": "[1]"}', "title": "[1]"}) == {"rows": {"a": [1]}, "title": "[1]"}
