"""The files that a command changed: names for the model, and a diff for the user."""

import pytest

from glasshound.core.turn_commands import Stop
from glasshound.engine.file_changes import MAX_DIFFS, MAX_NAMED
from support.driving import drive, of
from support.extending import plugin
from support.scripted import call, say, shell


def result_of(rig, command, **settings):
    return of(drive(rig, shell(command), say("ok"), mode="yes", **settings), "tool_result")[0]


def test_changed_new_and_removed_files_are_named_and_shown(rig):
    rig.write("a.txt", "one\n")
    rig.write("old/b.txt", "gone\n")
    result = result_of(rig, r"echo two > a.txt; rm -r old; mkdir new; printf '\0\1\2' > new/c.bin")
    assert result.changed == ("a.txt", "new/c.bin", "old/b.txt")
    assert (
        rig.sent("user", "tool")[-1] == "[Exit status 0]\n[Changed files: a.txt, new/c.bin (new), old/b.txt (removed)]"
    )
    assert result.diff.startswith("--- a/a.txt\n+++ b/a.txt\n@@ -1,1 +1,1 @@\n-one\n+two\n")
    assert "+++ b/new/c.bin\n[Binary" in result.diff
    assert result.edit_diff is None


def test_ignored_and_merely_touched_files_are_no_change(rig):
    rig.write(".gitignore", "build/\n*.log\n")
    rig.write("a.txt", "one\n")
    result = result_of(rig, "mkdir build; touch build/x run.log a.txt")
    assert (result.observation, result.changed, result.diff) == ("[Exit status 0]", (), None)


def test_the_list_and_the_diff_are_bounded_and_changed_is_whole(rig):
    result = result_of(rig, "for n in $(seq 150); do seq 9000 > f$n; done")
    assert len(result.changed) == 150
    assert result.observation.endswith(f"and {150 - MAX_NAMED} more]")
    assert result.diff.count("+++ b/") <= MAX_DIFFS
    assert len(result.diff) < 60_000
    assert result.diff.endswith("more changed files are not shown]\n")


@pytest.mark.parametrize("command", ["cp .e?v notes", "sed 's/=/: /' .env > a.yml", ". ./.env; echo $DB_PASSWORD > b"])
def test_a_file_made_from_a_secrets_file_is_only_named(rig, command):
    rig.write(".env", 'DB_PASSWORD="quince-jelly"\n')
    result = result_of(rig, command)
    assert "(new)" in result.observation
    assert "quince" not in repr(result)


def test_a_denied_file_is_not_shown_under_another_name(rig):
    rig.write(rig.home / "allow_rules.txt", "deny read private/**\n")
    rig.write("private/plan.txt", "quince\n")
    rig.write("tidy.sh", "mv private public")
    result = result_of(rig, "sh tidy.sh")
    assert "public/plan.txt" in result.changed
    assert "quince" not in repr(result)


@pytest.mark.parametrize("command", ["echo B=2 >> .env", "cp .env .env.example", "mv .e?v notes", "rm .env"])
@pytest.mark.parametrize("ignored", ["", ".env\n"])
def test_a_secrets_file_is_named_and_its_text_stays_out(rig, command, ignored):
    rig.write(".gitignore", ignored)
    rig.write(".env", "DB_PASSWORD=quince-jelly\n")
    rig.write("a.txt", "one\n")
    result = result_of(rig, f"{command}; echo two > a.txt")
    assert ".env" in result.observation
    assert "+two" in result.diff
    assert "quince" not in repr(result)


def test_a_stopped_commands_files_count_in_the_turns_end(rig):
    def stop(event):
        return event.type == "tool_output" and Stop()

    assert drive(rig, shell("touch made; echo now; sleep 60"), mode="yes", react=stop)[-1].changed == ("made",)


def test_a_plugins_tool_reports_its_files_too(rig):
    source = f"""
        from pathlib import Path
        from glasshound.plugins import tool

        @tool
        def stamp() -> str:
            Path({str(rig.project / "stamp")!r}).write_text("x")
            return "Stamped."
    """
    plugin(rig, source)
    drive(rig, call("stamp"), say("ok"), mode="yes")
    assert rig.sent("tool") == ["Stamped.\n[Changed files: stamp (new)]"]
