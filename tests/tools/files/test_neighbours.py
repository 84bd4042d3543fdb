import unicodedata

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.tools.files.neighbours import MAX_NAMED, with_neighbours
from support.scripted import call, edit, say


def named(bench, given, folders=False):
    error = bench.run(with_neighbours(bench.ctx, GlasshoundError("tools.no_file", path=given), folders))
    return str(error).split("\n")[1:]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("parser.py", ["src/parser.py", "lib/old/parser.py"]),
        ("/home/user/repo/old/parser.py", ["lib/old/parser.py", "src/parser.py"]),
        ("src/Parser.py", ["src/parser.py"]),
        ("src\\parser.py", ["src/parser.py"]),
        ("src/parsre.py", ["src/parser.py", "lib/old/parser.py"]),
        ("README", ["README.md"]),
        ("web/app.js", ["web/app.tsx"]),
        ("build/Out.log", ["build/out.log"]),
        ("out.log", []),
        ("b.py", []),
    ],
)
def test_the_nearest_files_come_first(bench, given, meant):
    bench.write(".gitignore", "build\n")
    for name in ("src/parser.py", "lib/old/parser.py", "README.md", "web/app.tsx", "build/out.log", "a.py"):
        bench.write(name, "")
    assert named(bench, given) == meant


def test_a_common_name_is_not_listed_in_full(bench):
    for number in range(20):
        bench.write(f"part{number}/index.ts", "")
    names = named(bench, "src/part17/index.ts")
    assert len(names) == MAX_NAMED
    assert names[0] == "part17/index.ts"


def test_a_search_is_offered_folders(bench):
    bench.write("packages/web/src/app.ts", "")
    assert named(bench, "web", folders=True) == ["packages/web"]
    assert named(bench, "web") == []


@pytest.mark.parametrize(
    ("real", "given", "spelt", "legend"),
    [
        ("9.15\u202fPM.txt", "9.15 PM.txt", "9.15\\u202fPM.txt", "NARROW NO-BREAK SPACE"),
        (unicodedata.normalize("NFD", "café.txt"), "café.txt", "cafe\\u0301.txt", "COMBINING ACUTE ACCENT"),
    ],
)
def test_invisible_differences_are_spelt_out(bench, real, given, spelt, legend):
    bench.write(real, "")
    name, note = named(bench, given)
    assert name == spelt
    assert legend in note


def test_outside_the_project_only_another_spelling_is_named(bench):
    for name in ("Notes.txt", "notes.md", "notez.txt"):
        bench.write(bench.folder.parent / name, "")
    assert named(bench, "../notes.txt") == [str(bench.folder.parent / "Notes.txt")]


def test_reads_edits_and_refused_guesses_name_neighbours_but_no_denied_one(rig):
    rig.write(rig.home / "allow_rules.txt", "deny read private/**\n")
    rig.write("src/plan.py", "x = 1\n")
    rig.write("private/plan.py", "x = 1\n")
    guess = call("read_file", file_path=str(rig.project.parent / "guessed/plan.py"))
    steps = call("read_file", file_path="plan.py"), edit("plan.py", "1", "2"), guess
    rig.turn(*steps, say("Done."), flags="--mode accept_edits")
    assert [result.split("\n")[-1] for result in rig.sent("tool")] == ["src/plan.py"] * 3
    assert "private" not in "".join(rig.sent("tool"))
