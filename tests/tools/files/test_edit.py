import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from glasshound.core.errors import GlasshoundError
from glasshound.core.secrets import MASK
from glasshound.tools.files.diff import unified_diff

BOM = b"\xef\xbb\xbf"
seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def edit(*pairs, name="f"):
    return {"file_path": name, "replacements": [{"old_str": old, "new_str": new} for old, new in pairs]}


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a=1\r\nb=2\r\n", "a=1\nb=2", "a=1\nc=3\nb=2", b"a=1\r\nc=3\r\nb=2\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\r\nb\r\nc", "\nb", "", b"a\r\nc"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nb\nC\nd", b"A\r\nb\nC\r\nd\n"),
        (b"a\r\nb\nc\r\n", "b", "b\nx", b"a\r\nb\nx\nc\r\n"),
        (BOM + b"n=1\n# caf\xe9", "n=1", "n=2", BOM + b"n=2\n# caf\xe9"),
    ],
)
def test_an_edit_follows_the_file(bench, before, old, new, after):
    file = bench.write("f", before)
    preview = bench.preview("replace_in_file", **edit((old, new)))
    assert file.read_bytes() == before
    assert bench("replace_in_file", **edit((old, new))).diff == preview != ""
    assert file.read_bytes() == after


noise = st.lists(st.sampled_from([b"a", b" ", b"\n", b"\r\n", b"\r", b"\xe9", BOM, b"\x0c", "森".encode()])).map(
    b"".join
)
text = st.text("ab \n森")


@seeded
@given(noise, st.lists(st.sampled_from([b"a", b"\n", b"\r\n"])).map(b"".join), noise, text)
def test_any_edit_leaves_the_other_bytes_alone(bench, head, middle, tail, new):
    bench.ctx.seen.clear()
    head = "森林".encode() * 200 + head  # plainly UTF-8, whatever bad bytes follow
    file = bench.write("f", head + b"<" + middle + b">" + tail)
    bench("replace_in_file", **edit((f"<{middle.decode()}>".replace("\r\n", "\n"), new)))
    after = file.read_bytes()
    assert after.startswith(head) and after.endswith(tail)
    assert after[len(head) : len(after) - len(tail)].replace(b"\r\n", b"\n") == new.encode()


lines = st.lists(st.integers(0, 30).map(b"%d\n".__mod__), max_size=150).map(b"".join)


@seeded
@given(lines, lines, st.booleans())
def test_git_can_apply_any_diff(tmp_path, before, after, unfinished):
    after += b"end" if unfinished else b"end\n"
    (tmp_path / "f").write_bytes(before)
    subprocess.run(["git", "apply"], input=unified_diff(before, after, "a/f", "b/f").encode(), cwd=tmp_path, check=True)
    assert (tmp_path / "f").read_bytes() == after


def test_far_apart_edits_in_a_big_repetitive_file_give_a_small_diff(bench):
    bench.write("f", "top\n" + "0\n1\n" * 50_000 + "end\n")
    diff = bench("replace_in_file", **edit(("top", "TOP"), ("end", "END"))).diff
    assert diff.count("@@ -") == 2 and len(diff) < 200


def test_refusals_explain_and_change_nothing(bench):
    content = "aaaa\n" + "".join(f"value_{n} = compute({n})\n" for n in range(5000))
    file = bench.write("f", content)
    assert "occurs 3 times" in bench.refusal("delete_snippet", file_path="f", snippet="aa")
    assert "empty" in bench.refusal("delete_snippet", file_path="f", snippet="")
    miss = edit(("aaaa", "b"), ("value_4321 =  compute(4321)", ""))
    said = bench.refusal("replace_in_file", **miss)
    assert "(2/2)" in said and "value_4321 = compute(4321)" in said and len(said) < 400
    with pytest.raises(GlasshoundError) as raised:
        bench.preview("replace_in_file", **miss)
    assert str(raised.value) == said
    assert "already exists" in bench.refusal("create_file", file_path="f", content="")
    assert file.read_text() == content


def test_a_miss_does_not_show_a_secrets_file(bench):
    bench.write(".env", "PASSWORD=hunter2\n")
    assert "hunter2" not in bench.refusal("delete_snippet", file_path=".env", snippet="PASSWORD=x")


@pytest.mark.parametrize(("content", "said"), [(b"x\0", "binary"), (b"x" * 10_000_001, "limit")], ids="ab")
def test_what_cannot_be_edited_can_still_be_deleted(bench, content, said):
    file = bench.write("f", content)
    bench("read_file", file_path="f")
    assert said in bench.refusal("create_file", file_path="f", content="", overwrite=True)
    assert "not shown" in bench("delete_file", file_path="f").diff
    assert not file.exists()


def test_overwriting_keeps_style_mode_and_links(bench):
    file = bench.write("f", BOM + b"a\r\n")
    file.chmod(0o750)
    os.link(file, bench.folder / "hard")
    (bench.folder / "soft").symlink_to("f")
    bench("read_file", file_path="f")
    bench("create_file", file_path="soft", content="x\ny\n", overwrite=True)
    assert (bench.folder / "hard").read_bytes() == BOM + b"x\r\ny\r\n"
    assert file.stat().st_mode & 0o777 == 0o750
    bench("delete_file", file_path="soft")
    assert sorted(path.name for path in bench.folder.iterdir()) == ["f", "hard"]


def test_a_change_by_hand_survives(bench):
    bench("create_file", file_path="f", content="x=1\n")
    file = bench.write("f", "x=1\ny=2\n")
    assert "had changed" in bench("replace_in_file", **edit(("x=1", "x=3"))).text
    assert "Read it again" in bench.refusal("create_file", file_path="f", content="", overwrite=True)
    assert "Read it again" in bench.refusal("delete_file", file_path="f")
    assert file.read_text() == "x=3\ny=2\n"
    bench("read_file", file_path="f")
    bench("delete_snippet", file_path="f", snippet="y=2\n")
    bench("delete_file", file_path="f")
    assert bench("create_file", file_path="f", content="").text == "Created f."


def test_a_stand_in_never_replaces_the_real_thing(bench):
    before = f"key={bench.key}\nn=1\n森林\n".encode() + b"caf\xe9"
    file = bench.write("f", before)
    bench("read_file", file_path="f")
    assert "real key" in bench.refusal("create_file", file_path="f", content=f"key={MASK}", overwrite=True)
    assert "not UTF-8" in bench.refusal("create_file", file_path="f", content="caf\ufffd", overwrite=True)
    assert "only stand for" in bench.refusal("delete_snippet", file_path="f", snippet=f"key={MASK}")
    assert f"key={MASK}" in bench("replace_in_file", **edit(("n=1", "n=2"))).diff
    assert file.read_bytes() == before.replace(b"n=1", b"n=2")


ON_A_FULL_DISK = """
import asyncio, pathlib, resource
from glasshound.tools.files.edit import create_file
from glasshound.tools.files.read import read_file
from glasshound.tools.context import ToolContext
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
ctx = ToolContext(pathlib.Path.cwd(), pathlib.Path("spill"))
for name in ("small", "large"):
    ctx.seen.update(asyncio.run(read_file.function(ctx, name)).seen)
for name in ("small", "large", "new/deep/f"):
    try:
        asyncio.run(create_file.run(ctx, dict(file_path=name, content="n" * 3000, overwrite=True)))
    except Exception as error:
        print(error)
"""


def test_a_full_disk_leaves_everything_as_it_was(bench):
    before = {bench.write("small", "s"): "s", bench.write("large", "l\n" * 1000): "l\n" * 1000}
    said = subprocess.check_output([sys.executable, "-c", ON_A_FULL_DISK], cwd=bench.folder, text=True)
    assert said.count("Nothing was changed") == 3
    assert {path: path.read_text() for path in bench.folder.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "content", "broken"),
    [
        ("a.py", "def f(:\n", True),
        ("a.py", '\ufeffx = "\\d"\r\n', False),
        ("a.toml", "a = \n", True),
        ("a.toml", "\ufeffa = 1\r\n", False),
        ("package.json", '{"a": "http://x",}', True),
        ("a.json", '{"a": 1, // why\n}', False),
        ("a.json", '{"a" 1} // why', True),
        ("tsconfig.json", '{"a": 1,}', False),
    ],
)
def test_syntax_errors_are_reported(bench, name, content, broken):
    result = bench("create_file", file_path=name, content=content)
    assert result.ok and ("syntax error" in result.text) == broken


def test_the_check_command_sees_the_edit(bench):
    bench.set(check_command="cat f; exit 3")
    result = bench("create_file", file_path="f", content="fresh")
    assert result.ok and result.text.endswith("fresh\n[Exit status 3]")


def test_edit_file_takes_exactly_one_kind_of_edit(bench):
    bench("edit_file", file_path="f", content="abc")
    bench("edit_file", **edit(("a", "x")))
    bench("edit_file", file_path="f", delete_snippet="b")
    assert "exactly one" in bench.refusal("edit_file", file_path="f")
    assert "exactly one" in bench.refusal("edit_file", file_path="f", content="", delete_snippet="c")
    assert (bench.folder / "f").read_text() == "xc"


def test_the_result_names_the_changed_lines(bench):
    bench.write("f", "".join(f"line {number};\r\n" for number in range(1, 31)))
    pairs = {"line 2;\n": "two\nmore\n", "line 10;\n": "", "line 30;": "end"}
    replacements = [{"old_str": old, "new_str": new} for old, new in pairs.items()]
    assert bench("replace_in_file", file_path="f", replacements=replacements).text == "Edited f:2-3,11,30."


def test_replacements_that_each_quote_the_file_as_it_was_can_swap_names(bench):
    file = bench.write("f", "a=1\nb=2\n")
    swap = [{"old_str": "a=", "new_str": "b="}, {"old_str": "b=", "new_str": "a="}]
    bench("replace_in_file", file_path="f", replacements=swap)
    assert file.read_text() == "b=1\na=2\n"
    overlapping = [{"old_str": "b=1", "new_str": "b=1 b=1"}, {"old_str": "=1", "new_str": "=3"}]
    assert "occurs 2 times" in bench.refusal("replace_in_file", file_path="f", replacements=overlapping)
