import os
import re
from dataclasses import replace

import pytest

from glasshound.core.secrets import MASK
from support.documents import numbered, pdf


@pytest.mark.parametrize("saved", [b"a\nb\n", b"a\r\nb\r\n", b"\xef\xbb\xbfa\r\nb\n"])
def test_text_comes_back_with_numbered_lines(bench, saved):
    bench.write("f", saved)
    assert bench("read_file", file_path="f").text == "1\ta\n2\tb\n"


def test_following_the_notes_gives_every_line_once(bench):
    whole = "".join(f"森{number} {'x' * (number % 90)}\n" for number in range(9000))
    bench.write("f", whole)
    pages, start = [], 1
    while start:
        page, *more = re.split(
            r"\n\[Lines.*start_line=(\d+)\.\]", bench("read_file", file_path="f", start_line=start).text
        )
        pages.append(page)
        start = more and int(more[0])
    assert "".join(pages) == numbered(whole)
    assert len(pages) > 5


def test_a_range_and_a_start_past_the_end(bench):
    bench.write("f", "1\n2\n3\n4")
    assert bench("read_file", file_path="f", start_line=2, num_lines=2).text.startswith(
        "2\t2\n3\t3\n\n[Lines 2-3 of 4."
    )
    assert bench("read_file", file_path="f", start_line=4).text == "4\t4"
    for start in (5, 50):
        assert "ends at line 4" in bench.refusal("read_file", file_path="f", start_line=start)


def test_a_long_line_is_cut_but_never_through_a_key(bench):
    bench.write("f", "x" * 3985 + bench.key + "y" * 200_000 + "\nnext\n")
    first, second = bench("read_file", file_path="f").text.splitlines()
    assert MASK in first and "line cut" in first and len(first) < 4100
    assert second == "2\tnext"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"\x89PNG\0\0", "binary file of 6"),
        (b"", "empty"),
        ("森林".encode() + b"\xe9", "not UTF-8"),
    ],
)
def test_what_is_not_plain_text_is_named(bench, content, said):
    bench.write("f", content)
    assert said in bench("read_file", file_path="f").text


@pytest.mark.parametrize(("name", "said"), [(".", "folder"), ("no", "no file"), ("fifo", "pipe"), ("x" * 300, "long")])
def test_what_is_not_a_file_is_named(bench, name, said):
    os.mkfifo(bench.folder / "fifo")
    assert said in bench.refusal("read_file", file_path=name)
    assert said in bench.refusal("delete_file", file_path=name)


def test_the_fingerprint_follows_content_and_not_time(bench):
    file = bench.write("f", "one")
    first = bench("read_file", file_path="f").seen[str(file)]
    os.utime(file, (5, 5))
    assert bench("read_file", file_path="f").seen[str(file)] == first
    file.write_text("two")
    os.utime(file, (5, 5))
    assert bench("read_file", file_path="f").seen[str(file)] != first


def test_a_lone_line_has_no_number(bench):
    bench.write("f", "4.17.2\n")
    assert bench("read_file", file_path="f").text == "4.17.2\n"


def test_a_page_takes_a_quarter_of_a_small_window(bench):
    bench.write("f", "some ordinary text\n" * 1000)
    bench.ctx = replace(bench.ctx, window=4096)
    text = bench("read_file", file_path="f").text
    assert 4000 < len(text) < 5200
    assert "start_line=" in text


def test_a_pdf_reads_as_text_by_pages(bench):
    bench.write("spec", pdf("Quince (ripe)", f"key {bench.key}"))
    text = bench("read_file", file_path="spec").text
    assert text == f"1\t[Page 1 of 2]\n2\tQuince (ripe)\n3\t[Page 2 of 2]\n4\tkey {MASK}\n"


@pytest.mark.slow
@pytest.mark.parametrize(("content", "said"), [(pdf(""), "no text"), (b"%PDF-1.4 cut short", "could not be read")])
def test_a_pdf_without_text_says_why(bench, content, said):
    bench.write("a.pdf", content)
    assert said in bench.refusal("read_file", file_path="a.pdf")
