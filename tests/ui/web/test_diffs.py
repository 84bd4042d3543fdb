from glasshound.tools.files.diff import unified_diff
from glasshound.ui.web.diffs import diff_rows


def rows(old, new):
    return diff_rows(unified_diff(old.encode(), new.encode(), "a/x", "b/x"))[3:]


def marked(old, new):
    return [[text for text, changed in row.pieces if changed] for row in rows(old, new)]


def test_lines_are_numbered_on_each_side_even_if_they_look_like_headers():
    found = [(row.kind, row.old, row.new) for row in rows("a\n-- b\nc\n", "a\n++ b\nd\nc\n")]
    assert found == [("same", 1, 1), ("removed", 2, None), ("added", None, 2), ("added", None, 3), ("same", 3, 4)]


def test_changed_words_are_marked_unless_the_lines_have_little_in_common():
    assert marked("return total - tax\n", "return total + tax\n") == [["-"], ["+"]]
    assert marked("計算訂單的總金額\n", "計算訂單的總數量\n") == [["金額"], ["數量"]]
    assert marked("import os\n", "print(total)\n") == [[], []]
