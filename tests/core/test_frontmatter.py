import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glasshound.core.errors import GlasshoundError
from glasshound.core.frontmatter import items_of, split_frontmatter

FILE = Path("a.md")


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("Tidy: sort, then prune", "Tidy: sort, then prune"),
        ("Fix issue #4 in C#  # a comment", "Fix issue #4 in C#"),
        ("#hashtag", "#hashtag"),
        ("1.10", "1.10"),
        ("no", "no"),
        ("", ""),
        ("*Bold* words", "*Bold* words"),
        ("{python} {script:a.py}", "{python} {script:a.py}"),
        ("[file] [line]", "[file] [line]"),
        ('"Tidy" means: sort', '"Tidy" means: sort'),
        ('"a: \\"b\\""', 'a: "b"'),
        ("'it''s'", "it's"),
        ("One\n  two: three\n\n# a comment", "One two: three"),
        (">-\n  One\n  two", "One two"),
        ("|\n  One: 1\n  ---\n  # two", "One: 1\n---\n# two\n"),
        ("[a, b]", ["a", "b"]),
        ("\n- a\n- b", ["a", "b"]),
        ("\n\t- a\n\t- b", ["a", "b"]),
        ("\n  inner: [a]", {"inner": ["a"]}),
        ("\n  - **/*.py\n  - 'a: b'", ["**/*.py", "a: b"]),
        ("[*.{ts,tsx}, 'a, b', Bash(git add:*)]", ["*.{ts,tsx}", "a, b", "Bash(git add:*)"]),
        ("\n  - a: b", [{"a": "b"}]),
        ('\n  author: me\n  version: "1.0"', {"author": "me", "version": "1.0"}),
        (">\n  One\n\n  two", "One\ntwo\n"),
        ('\n  [\n    "a",\n    b,\n  ]', ["a", "b"]),
        ('"a # b"', "a # b"),
    ],
)
def test_values_as_people_write_them(typed, value):
    assert split_frontmatter(f"---\nKey: {typed}\nlast: z\n---\nBody\n", FILE) == (
        {"key": value, "last": "z"},
        "Body\n",
    )


@pytest.mark.parametrize(
    "text",
    ["\ufeff---\r\na: b\r\n---\r\nBody", "\n\n--- \n  A : b \n---\t\nBody", "---\n# note\n'a':b\n...\nBody"],
)
def test_untidy_files_read_like_clean_ones(text):
    assert split_frontmatter(text, FILE) == ({"a": "b"}, "Body")


@pytest.mark.parametrize("start", ["Checks.", '"Checks."', "|\n  Checks.", "\n  Checks."])
def test_a_description_may_go_on_with_unindented_examples(start):
    example = '<example>\nContext: New code\nuser: "Look"\nnote: a quince\n</example>'
    text = f"---\ndescription: {start}\n\nExamples:\n{example}\ntools: Read\ncontext: fork\n---\n"
    fields = split_frontmatter(text, FILE)[0]
    assert "Checks." in fields["description"]
    assert "a quince" in fields.pop("description")
    assert fields == {"tools": "Read", "context": "fork"}


def test_an_unclosed_example_swallows_no_field():
    assert split_frontmatter("---\ndescription: <example>\ntools: Read\n---\n", FILE)[0]["tools"] == "Read"


def test_items_are_split_outside_brackets():
    assert items_of("Bash(git add:*), Read Grep", spaces=True) == ["Bash(git add:*)", "Read", "Grep"]
    assert items_of("my docs/*.{md,txt}, 'a'") == ["my docs/*.{md,txt}", "a"]
    assert items_of("Bash(a $(b) Edit c) Read", spaces=True) == ["Bash(a $(b) Edit c)", "Read"]
    assert items_of(["a", " "]) == ["a"]
    assert items_of(None) == []


def test_a_rule_in_the_body_is_not_frontmatter():
    assert split_frontmatter("One\n---\na: b\n---\n", FILE) == ({}, "One\n---\na: b\n---\n")
    assert split_frontmatter("---\n---\nOne\n---\n", FILE) == ({}, "One\n---\n")


LAUGHS = "".join(f"  l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("\n---\na: b\n", 2, "never closed"),
        ("---\na: b\nstray words\n---\n", 3, "key: value"),
        ("---\n- a\n---\n", 2, "key: value"),
        ("---\na: b\ntags: [a, b\nc: d\n---\n", 3, "key: value"),
        ('---\na: "open\n---\n', 2, "key: value"),
        ("---\na: " + "[" * 5000 + "\n---\n", 2, "key: value"),
        ("---\na: " + "x" * 20_001 + "\n---\n", 1, "20,000"),
        (f"---\na:\n  l0: &l0 ha\n{LAUGHS}---\n", 2, "aliases"),
    ],
    ids=range(8),
)
def test_a_broken_one_is_named_with_its_line(text, line, cause):
    with pytest.raises(GlasshoundError, match=rf"a\.md, line {line}: .*{cause}"):
        split_frontmatter(text, FILE)


def test_a_tag_builds_no_object():
    assert split_frontmatter("---\na: !!python/name:os.getcwd x\n---\n", FILE)[0] == {"a": "x"}


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*"[]{}\"'|>&*!#:-?%,\\\t\n \0森", "a: ", "\nb:", "\n  ", "\\UFFFFFFFF"])).map("".join))
def test_any_text_is_read_or_refused_in_words(text):
    with suppress(GlasshoundError):
        assert "key" in split_frontmatter(f"---\nkey: {text}\n---\n", FILE)[0]


def test_plain_frontmatter_does_not_import_yaml():
    text = '---\na: b: c\nb: "q"\nc: [x] [y]\nd: [x]\ne: >\n  f\ng:\n  - h\ni:\n  j: k\n---'
    code = f"from glasshound.core.frontmatter import *; import sys; split_frontmatter({text!r}, Path())"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'yaml' not in sys.modules"], check=True)
