import asyncio
import os

import pytest

from glasshound.tools.files import search
from support.documents import pdf


@pytest.fixture
def tree(bench):
    for name in ("b.py", "a.txt", ".hidden", "src/c.py", "src/skip.log", "build/d.py"):
        bench.write(name, "needle\r\n")
    bench.write(".gitignore", "build/\n*.log\n")
    return bench


@pytest.mark.parametrize("repository", [False, True])
def test_ignore_rules_hold_with_or_without_git(tree, repository):
    if repository:
        tree.write(".git/config", "needle")
        tree.write("../.gitignore", "*\n")
    assert tree("list_files").text.split() == [".gitignore", ".hidden", "a.txt", "b.py", "src/c.py"]
    assert tree("list_files", directory="src").text == "src/c.py"
    assert tree("grep", search_string="dle$").text.split() == [
        f"{name}:1:needle" for name in (".hidden", "a.txt", "b.py", "src/c.py")
    ]


@pytest.mark.parametrize(
    ("glob", "names"),
    [("*.py", ["b.py", "src/c.py"]), ("./src/**", ["src/c.py"]), ("*.{txt,log}", ["a.txt"]), ("**/*d*", [".hidden"])],
)
def test_a_glob_brings_no_ignored_file_back(tree, glob, names):
    assert tree("list_files", glob=glob).text.split() == names
    assert tree("grep", search_string="needle", glob=glob).text.split() == [f"{name}:1:needle" for name in names]


def test_nothing_found_is_said(bench):
    assert "No files" in bench("list_files").text
    assert "No matches" in bench("grep", search_string="x").text
    assert "No matches" in bench("grep", search_string="x", glob="*.rs").text
    assert "not a folder" in bench.refusal("list_files", directory="no")


def test_a_flat_listing_shows_folders_and_links_are_not_followed(tree):
    (tree.folder / "empty").mkdir()
    tree.write(".git/HEAD", "")
    (tree.folder / "out").symlink_to(tree.write("../outside/o.txt", "far").parent)
    listed = tree("list_files", recursive=False).text.split()
    assert listed == [".gitignore", ".hidden", "a.txt", "b.py", "empty/", "out", "src/"]
    assert "o.txt" not in tree("list_files").text
    assert "No matches" in tree("grep", search_string="far").text


@pytest.mark.parametrize("count", [400, 1200])
def test_capped_results_keep_the_top_and_say_how_to_narrow(bench, count):
    for number in range(count):
        bench.write(f"a/deep/{number:04}", "hit\n")
    bench.write("z.txt", "")
    bench.write("y/1/2/3", "")
    listing = bench("list_files").text
    assert all(
        part in listing for part in ("z.txt", "y/ [1 more]", f"a/ [{count - 299} more]", f"300 of {count + 2:,}")
    )
    *matches, note = bench("grep", search_string="hit").text.splitlines()
    assert matches == [f"a/deep/{number:04}:1:hit" for number in range(100)]
    assert "Narrow" in note


def test_odd_patterns_and_names(bench):
    bench.write("-", "--version\n")
    os.mkfifo(bench.folder / "fifo")
    assert bench("grep", search_string="--version").text == "-:1:--version"
    assert bench("grep", search_string="-v", directory="-").text == "-:1:--version"
    assert "unclosed group" in bench.refusal("grep", search_string="f(")
    assert "A glob looks like" in bench.refusal("list_files", glob="[")
    assert "pipe" in bench.refusal("grep", search_string="x", directory="fifo")


@pytest.mark.parametrize("glob", [None, "*", "**/.env*"])
def test_a_folder_search_passes_over_secrets(bench, glob):
    for name in (".env", "a/.ENV.local", "a/Server.PEM", ".env.example"):
        bench.write(name, "TOKEN=1")
    assert bench("grep", search_string="TOKEN", glob=glob).text == ".env.example:1:TOKEN=1"
    assert bench("grep", search_string="TOKEN", directory=".env").text == ".env:1:TOKEN=1"


def test_neither_path_nor_the_users_config_matters(tree, monkeypatch):
    monkeypatch.setenv("RIPGREP_CONFIG_PATH", str(tree.write("../rc", "--no-ignore\n")))
    monkeypatch.setenv("PATH", "")
    assert tree("list_files", glob="*.py").text.split() == ["b.py", "src/c.py"]


def test_context_shows_the_lines_around_each_match(bench):
    bench.write("a.py", "one\nhit\nthree\nfour\nfive\nhit\n")
    bench.write("b.py", "hit\r\ntwo\r\n")
    assert bench("grep", search_string="hit", context=1).text.split("\n") == [
        *("a.py:", "1-one", "2:hit", "3-three", "--", "5-five", "6:hit"),
        *("b.py:", "1:hit", "2-two"),
    ]


def test_files_and_counts_leave_out_secrets_files(bench):
    for name, count in {"a.py": 1, "b/c.py": 3, ".env": 5}.items():
        bench.write(name, "hit\n" * count)
    assert bench("grep", search_string="hit", output="files").text == "a.py\nb/c.py"
    assert bench("grep", search_string="hit", output="count").text == "b/c.py:3\na.py:1\n[Matching lines: 4. Files: 2.]"
    for output in ("files", "count"):
        assert bench("grep", search_string="miss", output=output).text.startswith("No matches")


def test_grep_says_how_much_it_left_out(bench):
    for number in range(350):
        bench.write(f"{number:03}.txt", "hit\n" * 4)
    assert "[100 of 1,400 matching lines" in bench("grep", search_string="hit").text
    assert "[100 of 1,400 matching lines" in bench("grep", search_string="hit", context=2).text
    assert "[300 of 350 files" in bench("grep", search_string="hit", output="files").text


def test_plain_text_and_letter_case(bench):
    bench.write("a.py", "Run(a[0])\n")
    assert bench("grep", search_string="run(a[", literal=True, ignore_case=True).text == "a.py:1:Run(a[0])"


def test_a_very_common_word_stops_the_search_unless_it_is_counted(bench, monkeypatch):
    monkeypatch.setattr(search, "MAX_COUNTED_FILES", 150)
    bench.write(".gitignore", "build/\n")
    for number in range(200):
        bench.write(f"build/{number}.txt", "hit\n")
        bench.write(f"src/{number}.txt", "hit\n")
    *lines, note = bench("grep", search_string="hit", glob="**/*").text.splitlines()
    assert [line[:4] for line in lines] == ["src/"] * 100
    assert "stopped at 150 matching lines in 150 files" in note
    assert "Files: 200." in bench("grep", search_string="hit", output="count").text
    assert "stopped at 150" in bench("grep", search_string="hit", output="files").text


def test_a_named_pdf_is_searched_as_read_file_shows_it(bench):
    bench.write("spec.pdf", pdf("Intro", "The port is 8421."))
    assert bench("grep", search_string="port", directory="spec.pdf").text == "spec.pdf:4:The port is 8421."


def test_a_match_in_a_named_binary_file_is_not_called_no_match(bench):
    bench.write("a.bin", b"\x7fELF\0\0\x01\x02 needle\n")
    assert "binary" in bench.refusal("grep", search_string="needle", directory="a.bin")


def test_a_search_cancelled_as_it_starts_logs_nothing(tree, caplog):
    async def cancel_after(turns):
        task = asyncio.create_task(tree.start("grep", search_string="needle"))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    for turns in range(1, 6):
        tree.run(cancel_after(turns))
    assert "b.py:1:needle" in tree("grep", search_string="needle").text
    assert not caplog.records
