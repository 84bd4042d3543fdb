import pytest

from glasshound.core.secrets import MASK

ROWS = "".join(f"row {n}\n" for n in range(3000))
OVERWRITE = {"file_path": "f", "content": "new\n", "overwrite": True}


def replace(bench, old, new):
    bench("replace_in_file", file_path="f", replacements=[{"old_str": old, "new_str": new}])


def test_a_file_that_was_never_read_is_not_overwritten(bench):
    file = bench.write("f", "one\ntwo\n")
    assert "Read all of it first" in bench.refusal("create_file", **OVERWRITE)
    replace(bench, "one", "1")
    assert "Read all of it first" in bench.refusal("edit_file", **OVERWRITE)
    assert file.read_text() == "1\ntwo\n"


def test_an_empty_file_needs_no_reading(bench):
    file = bench.write("f", "")
    bench("create_file", **OVERWRITE)
    assert file.read_text() == "new\n"


def test_pages_add_up_in_any_order(bench):
    file = bench.write("f", ROWS)
    bench("read_file", file_path="f", start_line=2500)
    bench("read_file", file_path="f")
    assert "from line 2001" in bench.refusal("create_file", **OVERWRITE)
    bench("read_file", file_path="f", start_line=2001, num_lines=499)
    bench("create_file", **OVERWRITE)
    assert file.read_text() == "new\n"


def test_pages_of_different_versions_do_not_add_up(bench):
    bench.write("f", ROWS)
    bench("read_file", file_path="f")
    bench.write("f", ROWS.replace("row 7\n", "by hand\n"))
    bench("read_file", file_path="f", start_line=2001)
    assert "Read all of it first" in bench.refusal("create_file", **OVERWRITE)


def test_a_replacement_does_not_make_a_part_the_whole(bench):
    bench.write("f", ROWS)
    bench("read_file", file_path="f")
    replace(bench, "row 0\n", "first\n")
    assert "not overwritten" in bench.refusal("create_file", **OVERWRITE)


def test_a_file_that_the_model_wrote_and_edited_is_known(bench):
    bench("create_file", file_path="f", content=ROWS)
    replace(bench, "row 0\n", "first\n")
    assert bench("create_file", **OVERWRITE).text == "Edited f."


@pytest.mark.parametrize("length", [4001, 100_000])
def test_a_cut_line_is_not_read(bench, length):
    bench.write("f", "short\n" + "x" * length)
    bench("read_file", file_path="f")
    assert "line 2" in bench.refusal("create_file", **OVERWRITE)


def test_a_bare_fingerprint_from_an_older_journal_is_not_a_whole_read(bench):
    file = bench.write("f", ROWS)
    bench.ctx.seen[str(file)] = bench.run(bench.start("read_file", file_path="f")).seen[str(file)]
    assert "Read all of it first" in bench.refusal("create_file", **OVERWRITE)


@pytest.mark.parametrize("language", ["en", "zh-TW"])
@pytest.mark.parametrize("content", [ROWS, "x" * 5000 + "\n"], ids=["page", "line"])
def test_a_notice_is_never_saved(bench, content, language):
    bench.write("f", content)
    bench.set(language=language)
    page = bench("read_file", file_path="f").text
    assert "a tool's notice" in bench.refusal("create_file", file_path="copy", content=page)
    assert not (bench.folder / "copy").exists()


def test_code_may_quote_a_notice(bench):
    code = 'assert said == "[Lines 1-2. There is more: read on with start_line=3.]"\n'
    assert bench("create_file", file_path="f", content=code).ok


def test_the_mask_is_refused_even_when_this_process_knows_no_key(bench):
    bench.ctx.secrets.values.clear()
    assert "real key" in bench.refusal("create_file", file_path=".env.local", content=f"KEY={MASK}\n")


def test_a_file_that_was_read_whole_needs_no_flag(bench):
    file = bench.write("f", "one\n")
    assert "already exists" in bench.refusal("create_file", file_path="f", content="two\n")
    bench("read_file", file_path="f")
    assert "already exists" in bench.refusal("create_file", file_path="f", content="two\n", overwrite=False)
    bench("create_file", file_path="f", content="two\n")
    assert file.read_text() == "two\n"
