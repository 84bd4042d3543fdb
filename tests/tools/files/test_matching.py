import unicodedata

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st


def nfd(text):
    return unicodedata.normalize("NFD", text)


def change(old, new, name="f", **more):
    return {"file_path": name, "replacements": [{"old_str": old, "new_str": new, **more}]}


def test_replace_all_counts_and_keeps_line_endings(bench):
    file = bench.write("f", b"old()\r\nold(old)\naaa\r\n")
    assert "set replace_all" in bench.refusal("replace_in_file", **change("old", "new"))
    assert "replaced: 3" in bench("replace_in_file", **change("old", "old\nx", replace_all=True)).text
    assert "replaced: 1" in bench("replace_in_file", **change("aa", "b", replace_all=True)).text
    assert file.read_bytes() == b"old\r\nx()\r\nold\nx(old\nx)\nba\r\n"
    assert "not found" in bench.refusal("replace_in_file", **change("absent", "", replace_all=True))


def test_replace_all_in_a_secrets_file_shows_each_change_and_no_value(bench):
    bench.write(".env", "A=old:quince=old:x\nB=old:medlar\n")
    diff = bench.preview("replace_in_file", **change("old", "new", ".env", replace_all=True))
    assert diff.count("new") == 3
    assert "quince" not in diff
    assert "medlar" not in diff


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        ("a  \nb \nc\t\n", "a\nb\nc", "a\nB\nc", "a  \nB \nc\t\n"),
        ("a\r\nb  \r\nc\r\n", "b\nc\n", "b\nx\nc\n", "a\r\nb  \r\nx\r\nc\r\n"),
        ("a\nb\n", "a  \nb ", "x", "x\n"),
        (nfd("é café crème é\n"), "café crème", "tea", nfd("é tea é\n")),
        ("café = 1\n", nfd("café = 1"), nfd("café = 2"), "café = 2\n"),
        (nfd("한글 = 1\n"), "한글 = 1", "한글 = 2", nfd("한글 = 2\n")),
        ("\ufeff10\u00a0km to go\n", "10 km to go", "10 km left", "\ufeff10\u00a0km left\n"),
        (
            "n = 1  # don\u2019t \u2014 ever\n",
            "1  # don't - ever",
            "2  # don't - ever",
            "n = 2  # don\u2019t \u2014 ever\n",
        ),
        ("a\u200bb c\n", "ab c", "ab d", "a\u200bb d\n"),
    ],
)
def test_a_match_that_differs_invisibly_lands_with_a_note(bench, before, old, new, after):
    file = bench.write("f", before)
    assert "differed from yours" in bench("replace_in_file", **change(old, new)).text
    assert file.read_bytes() == after.encode()


@pytest.mark.parametrize(
    ("before", "old", "said"),
    [
        ("a\u00a0b\na\u202fb\n", "a b", "2 times"),
        ("café\n", "cafe", "not found"),
        ("foobar\n", "foo ", "not found"),
        ("a\n\nb\n", "  ", "not found"),
        ("if x:\n    y\n", "if x:\n  y", "2\t    y"),
    ],
)
def test_a_doubtful_match_does_not_land(bench, before, old, said):
    bench.write("f", before)
    assert said in bench.refusal("replace_in_file", **change(old, "x"))


def test_an_exact_match_wins_over_a_loose_one(bench):
    file = bench.write("f", "a\u00a0b\na b\n")
    assert bench("replace_in_file", **change("a b", "c")).text == "Edited f:2."
    assert file.read_text() == "a\u00a0b\nc\n"


@settings(derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(*[st.text("ae \n\u00a0é\u0301\u2019\u200b")] * 3, st.text("ab \né"))
def test_a_loose_match_changes_nothing_outside_it(bench, head, middle, tail, new):
    file = bench.write("f", f"{head}<\u00a0{middle}>|{tail}")
    bench("replace_in_file", **change(unicodedata.normalize("NFC", f"< {middle}>"), f"<{new}>"))
    assert file.read_text().startswith(f"{head}<")
    assert file.read_text().endswith(f">|{tail}")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2\tb\n3\t\n4\t\tc", "2\tb\n3\t\n4\t\tC"),
        ("2\tb\n3\n4\t\tc\n", "b\n\n\tC\n"),
        ("b\n3\t\n4\t\tc", "b\n3\t\n4\t\tC"),
        ("     4\t\tc", "     4\t\tC"),
    ],
)
def test_copied_line_numbers_are_left_out(bench, old, new):
    file = bench.write("f", "a\nb\n\n\tc\n")
    assert "line numbers" in bench("replace_in_file", **change(old, new)).text
    assert file.read_text() == "a\nb\n\n\tC\n"


def test_line_numbers_are_never_written(bench):
    file = bench.write("f.py", "a\nb\n")
    bench("read_file", file_path="f.py")
    assert "line numbers" in bench.refusal("replace_in_file", **change("b", "2\tc\n3\td", "f.py"))
    assert "line numbers" in bench.refusal("create_file", file_path="f.py", content="1\ta\n2\tc\n")
    assert "line numbers" in bench.refusal("create_file", file_path="copy.py", content="1\ta\n2\tb\n")
    assert file.read_text() == "a\nb\n"


def test_a_table_keeps_its_own_numbers(bench):
    bench("create_file", file_path="f.tsv", content="1\tfig\n2\tplum\n")
    bench("replace_in_file", **change("2\tplum", "2\tpear\n3\tlime", "f.tsv"))
    bench("replace_in_file", **change("3\t3\tlime", "3\t3\tkiwi", "f.tsv"))
    assert "not found" in bench.refusal("replace_in_file", **change("7\tfig", "7\tdate", "f.tsv"))
    assert (bench.folder / "f.tsv").read_text() == "1\tfig\n2\tpear\n3\tkiwi\n"
