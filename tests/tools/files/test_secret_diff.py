import pytest

ENV = "USER=quux\nexport PASS=zorblat # dev\nDEBUG=0\n"


def change(bench, old, new, name=".env"):
    return bench("replace_in_file", file_path=name, replacements=[{"old_str": old, "new_str": new}])


@pytest.mark.parametrize(
    ("old", "new", "hunk"),
    [
        ("DEBUG=0", "DEBUG=1", "@@ -3,1 +3,1 @@\n-DEBUG=0\n+DEBUG=1\n"),
        ("DEBUG=0\n", "", "@@ -3,1 +2,0 @@\n-DEBUG=0\n"),
        ("# dev", "# prod", "@@ -2,1 +2,1 @@\n-export PASS=[…]# dev\n+export PASS=[…]# prod\n"),
        ("USER=", "A=1\nLOGIN=", "@@ -1,1 +1,2 @@\n-USER=[…]\n+A=1\n+LOGIN=[…]\n"),
    ],
)
def test_the_diff_holds_only_the_models_words_and_names(bench, old, new, hunk):
    file = bench.write(".env", ENV)
    assert change(bench, old, new).diff == f"--- a/.env\n+++ b/.env\n{hunk}"
    assert file.read_text() == ENV.replace(old, new)


def test_an_overwrite_names_the_settings_that_go(bench):
    bench.write(".env", ENV + "c2VjcmV0em9yYmxhdA==\n")
    bench("read_file", file_path=".env")
    diff = bench.preview("create_file", file_path=".env", content="USER=quux\nDEBUG=1\n", overwrite=True)
    assert diff.endswith("@@ -2,3 +2,1 @@\n-export PASS=[…]\n-DEBUG=[…]\n-[…]\n+DEBUG=1\n")


def test_a_delete_shows_no_lines(bench):
    bench.write(".env", ENV)
    assert bench("delete_file", file_path=".env").diff == "--- a/.env\n+++ /dev/null\n[44 bytes, not shown]\n"


def test_a_syntax_note_quotes_nothing(bench):
    bench.write("secrets.toml", "[zorblat]\n[other]\n")
    said = change(bench, "[other]", "[other]\n[other]", "secrets.toml").text
    assert said.endswith("so the details are left out.")


def test_a_link_named_as_a_secrets_file_counts(bench):
    (bench.folder / ".env").symlink_to(bench.write("config/production", ENV))
    assert "zorblat" not in change(bench, "DEBUG=0", "DEBUG=1").diff
