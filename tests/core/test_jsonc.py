import json

import pyjson5
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.core.jsonc import edit_json, edited

WORDS = st.text("ab{}[],:\"'/*\\\n 森\u2028", max_size=4)
KEYS = st.sampled_from("abc") | WORDS  # so that the two objects often share some
VALUES = st.recursive(WORDS | st.integers(), lambda v: st.lists(v) | st.dictionaries(KEYS, v), max_leaves=6)
OBJECTS = st.dictionaries(KEYS, VALUES, max_size=4)
REMARK = " // it's } {\n"


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(old=OBJECTS, new=OBJECTS, kept=OBJECTS, indent=st.sampled_from([None, 2]))
def test_any_object_becomes_any_other_and_the_rest_stays_as_typed(old, new, kept, indent):
    assert json.loads(edited(json.dumps(old, indent=indent), old, new)) == new
    untouched = json.dumps(kept, indent=1).replace("\n", REMARK)
    typed = json.dumps(old, indent=1).replace("\n", REMARK)
    text = edited(f"{{kept: {untouched}, 'in': {typed},}}", {"kept": kept, "in": old}, {"kept": kept, "in": new})
    assert pyjson5.decode(text) == {"kept": kept, "in": new} and untouched in text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{\n  "a": 1,\n  "b": 2\n}', '{\n  "b": 2\n}'),
        ('{\n  "b": 2, // mine\n  "a": {\n    "c": 1\n  }\n}', '{\n  "b": 2 // mine\n}'),
        ("{a: 1,/* mine */b: NaN,'a': 2}", "{/* mine */b: NaN}"),
    ],
)
def test_a_member_goes_without_a_trace(tmp_path, before, after):
    (file := tmp_path / "typed.json").write_text(before)
    edit_json(file, lambda whole: whole.pop("a"))
    assert file.read_text() == after
