import os

import pytest

from glasshound.core.secrets import MASK
from glasshound.tools.registry import BUILT_IN_TOOLS
from support.scripted import patch_text

CODE = "class A:\n    def run(self):\n        pass\nclass B:\n    def run(self):\n        pass\n"


def tree(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def update(body, name="f"):
    return patch_text(f"*** Update File: {name}\n{body}")


def test_the_example_in_the_description_works(bench):
    example = BUILT_IN_TOOLS["apply_patch"].spec.parameters["properties"]["input"]["description"]
    bench.write("src/app.py", 'def greet():\n    name = ask()\n    print("Hi")\n').chmod(0o755)
    bench.write("old.py", "gone\n")
    preview = bench.preview("apply_patch", input=example)
    result = bench("apply_patch", input=example)
    assert result.text == "Moved src/app.py to src/main.py.\nCreated notes.txt.\nDeleted old.py."
    assert result.changed == ("src/app.py", "src/main.py", "notes.txt", "old.py")
    assert result.diff == preview
    assert preview.startswith("--- a/src/app.py\n+++ b/src/main.py\n@@")
    main = b'def greet():\n    name = ask()\n    print("Hello", name)\n'
    assert tree(bench.folder) == {"src": False, "src/main.py": main, "notes.txt": b"first line\n"}
    assert (bench.folder / "src/main.py").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    "wrap",
    [
        "apply_patch <<'EOF'\n{}\nEOF\n".format,
        "```diff\n{}\n```".format,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "  " + text.replace("\n", "\n  "),
        lambda text: text.removeprefix("*** Begin Patch\n"),
        lambda text: f"{text}\n{patch_text('*** Add File: g')}",
    ],
)
def test_wrappers_are_ignored(bench, wrap):
    file = bench.write("f", "a\n")
    bench("apply_patch", input=wrap(update("@@\n-a\n+b")))
    assert file.read_bytes() == b"b\n"


@pytest.mark.parametrize(
    ("before", "body", "after"),
    [
        ("a\r\nb\r\n", " a\n+x\n-b\n+y", "a\r\nx\r\ny\r\n"),
        ("a\r\nb\nc\r\n", "-a\n+A\n b\n-c\n+C", "A\r\nb\nC\r\n"),
        ("\ufeffa\nb", "+top\n a\n-b\n+c", "\ufefftop\na\nc"),
        ("a\r\nb", "@@\n b\n+c", "a\r\nb\r\nc"),
        ("a\nb", "-b", "a"),
        ("", "@@\n+a", "a\n"),
        ("a\n", "@@\n+z", "a\nz\n"),
        ("a\nb\n", "@@ a\n+x", "a\nx\nb\n"),
        ("x\ny\nx\n", "@@\n-x\n+z\n*** End of File", "x\ny\nz\n"),
        ("x\ny\nx\n", "@@\n y\n@@\n-x\n+z", "x\ny\nz\n"),
        ("x\ny\nx\n", "@@ -3,1 +3,1 @@\n-x\n+z", "x\ny\nz\n"),
        ("a\nb\nc\n", "@@\n-c\n+C\n\n@@\n-a\n+A\n", "A\nb\nC\n"),
        ("a\n\nb\n", " a\n\n-b\n+c", "a\n\nc\n"),
        ("a\n", "@@ no such line\n-a\n+b", "b\n"),
        ("a  \n\u201cb\u201d = 1\n", ' a\n-"b" = 1\n+"b" = 2', "a  \n\u201cb\u201d = 2\n"),
        ("if x:\n    a\n    b\n", " a\n-b\n+c\n+  d", "if x:\n    a\n    c\n      d\n"),
        ("*** End Patch\na\n", " *** End Patch\n-a\n+*** Delete File: f", "*** End Patch\n*** Delete File: f\n"),
        (CODE, "@@ class B\n@@     def run(self):\n-        pass\n+        go", CODE[:-5] + "go\n"),
        (CODE, "@@ class B:\n class B:\n+    n = 1", CODE.replace("B:\n", "B:\n    n = 1\n")),
        ("a\n", "-a\n+b\n*** Update File: ./f\n-b\n+c", "c\n"),
    ],
)
def test_hunks_land_and_follow_the_file(bench, before, body, after):
    file = bench.write("f", before)
    bench("apply_patch", input=update(body))
    assert file.read_bytes() == after.encode()


def test_the_encoding_is_kept(bench):
    file = bench.write("f", "\ufeff甲\n乙\n".encode("utf-16-le"))
    bench("apply_patch", input=update("-甲\n+丙"))
    assert file.read_bytes() == "\ufeff丙\n乙\n".encode("utf-16-le")


def test_a_hunk_that_fits_twice_says_where_it_landed(bench):
    bench.write("f", CODE)
    text = bench("apply_patch", input=update("-        pass\n+        go")).text
    assert "applied at line 3. The same lines are also at 6" in text


@pytest.mark.parametrize(
    ("last", "said"),
    [
        ("*** Update File: f\n-    def ran(self):\n+x", "2\t    def run(self):"),
        ("*** Update File: f\n@@ class C:\n-        pass", "no line like `@@ class C:`"),
        ("*** Update File: f\n@@\n-class B:\n@@\n-class B:", "same lines"),
        ("*** Update File: f\n-1\tclass A:\n+1\tclass C:", "line numbers"),
        ("*** Update File: f\nclass A:", "Line 6 of the patch must start with a space"),
        ("*** Update File: f", "no lines for f"),
        ("*** Update File: absent\n+x", "no file absent"),
        (f"*** Update File: f\n+key = {MASK}", "real key"),
        ("*** Update File: f\n*** Move to: old", "already exists"),
        ("*** Update File: f\n*** Move to: new/a", "two things"),
        ("*** Update File: f\n+x\n*** Update File: hard\n+y", "two things"),
        ("*** Update File: soft\n*** Move to: g", "is a link"),
        ("*** Update File: .env\n*** Move to: plain.txt", "not be guarded"),
        ("*** Add File: f\n+x", "not overwritten"),
        ("*** Add File: g\nx", "must start with +"),
        ("*** Add File: f/g\n+x", "No file was changed"),
        ("*** Delete File: absent", "no file absent"),
    ],
)
def test_a_failing_part_changes_no_file(bench, last, said):
    os.link(bench.write("f", CODE), bench.folder / "hard")
    (bench.folder / "soft").symlink_to("f")
    bench.write("old", "old\n")
    bench.write(".env", "A=1\n")
    before = tree(bench.folder)
    assert said in bench.refusal("apply_patch", input=patch_text("*** Add File: new/a\n+a\n*** Delete File: old", last))
    assert tree(bench.folder) == before


@pytest.mark.parametrize(
    ("text", "said"), [("*** Begin Patch\n*** Add File: a\n+half", "cut short"), ("--- a/f\n+++ b/f", "Write it as")]
)
def test_what_is_not_a_whole_patch_is_refused(bench, text, said):
    assert said in bench.refusal("apply_patch", input=text)
    assert tree(bench.folder) == {}


def test_a_file_can_be_deleted_and_added_again_unless_it_has_changed(bench):
    file, again = bench.write("f", "a\r\n"), patch_text("*** Delete File: f", "*** Add File: f\n+b")
    bench("apply_patch", input=again)
    assert file.read_bytes() == b"b\r\n"
    file.write_text("by hand\n")
    assert "Read it again" in bench.refusal("apply_patch", input=again)
    assert "Read it again" in bench.refusal("apply_patch", input=patch_text("*** Delete File: f"))


def test_a_binary_file_moves_and_a_link_is_deleted_alone(bench):
    bench.write("a.png", b"\x89PNG\0\0")
    (bench.folder / "link").symlink_to(bench.write("kept", "kept"))
    bench("apply_patch", input=patch_text("*** Update File: a.png\n*** Move to: img/b.png", "*** Delete File: link"))
    assert tree(bench.folder) == {"img": False, "img/b.png": b"\x89PNG\0\0", "kept": b"kept"}


def test_a_secrets_file_is_never_quoted(bench):
    bench.write(".env", "A=quince\nB=1\nC=medlar\n")
    shown = bench.refusal("apply_patch", input=update("-A=quinc\n+A=", ".env"))
    shown += bench("apply_patch", input=update("-B=1\n+B=2\n@@\n+D=3", ".env")).diff
    assert "+B=2" in shown
    assert "+D=3" in shown
    assert "quince" not in shown
    assert "medlar" not in shown


@pytest.mark.parametrize(
    "start",
    [
        "*** Add File: new\n+x\n  *** Update File: f\n@@",
        "*** Delete File: old\n \n*** Update File: f\n@@",
        "*** Update File: f\n--- a/f\n+++ b/f\n@@ -1 +1 @@",
    ],
)
def test_padding_and_a_unified_diffs_header_are_passed_over(bench, start):
    file = bench.write("f", "1\n")
    bench.write("old", "")
    bench("apply_patch", input=f"*** Begin Patch\n{start}\n-1\n+2\n*** End Patch")
    assert file.read_text() == "2\n"
