import json

import pytest

from support.driving import drive, of
from support.scripted import call, say, shell, together


@pytest.fixture(autouse=True)
def package(rig):
    rig.write("web/AGENTS.md", "Use the quince formatter.\n")
    rig.write("web/app.js", "let a = 1\n")


def read(path="web/app.js"):
    return call("read_file", file_path=path)


def given(events):
    return [rules.path for rules in of(events, "folder_rules")]


@pytest.mark.parametrize(
    "step",
    [
        read(),
        call("create_file", file_path="web/new/b.js", content=""),
        shell("true", cwd="web"),
        shell("cd 'web' && true"),
        shell("sed -n 1,9p ./web/app.js"),
    ],
    ids=["read", "edit", "cwd", "cd", "argument"],
)
def test_a_folders_rules_follow_the_first_result_there_and_come_once(rig, step):
    session = drive(rig, step, read(), say("ok"), mode="yes")[0].session
    drive(rig, read(), say("ok"), resume=session)
    assert ["quince" in text for text in rig.sent("tool")] == [True, False, False]
    assert "from web/AGENTS.md" in rig.sent("tool")[0]
    assert rig.sent("user") == ["Do the task."] * 2


def test_each_folder_on_the_way_counts_and_the_roots_rules_are_not_repeated(rig):
    rig.write("AGENTS.md", "Be brief.")
    rig.write("web/ui/CLAUDE.md", b"\xef\xbb\xbfUse tabs.\r\nAlways.\r\n")
    rig.write("web/ui/a.js", "a")
    rig.write("other/AGENTS.md", "Not here.")
    assert given(drive(rig, together(read("web/ui/a.js"), read()), say("ok"))) == ["web/AGENTS.md", "web/ui/CLAUDE.md"]
    assert "\nUse tabs.\nAlways.\n" in rig.sent("tool")[-1]


def test_changed_rules_come_again(rig):
    session = drive(rig, read(), say("ok"))[0].session
    rig.write("web/AGENTS.md", "Use the damson formatter.")
    drive(rig, read(), say("ok"), resume=session)
    assert "damson" in rig.sent("tool")[-1]


def test_rules_that_a_compaction_removed_come_again(rig):
    rig.set_window(10_000)
    filler = [shell(f"seq {n}000 {n}900") for n in range(1, 9)]
    events = drive(rig, read(), *filler, read(), say("ok"), mode="yes")
    assert given(events) == ["web/AGENTS.md"] * 2
    assert json.dumps(rig.model.requests[-1]).count("quince") == 1


@pytest.mark.parametrize("folder", ["node_modules/left", "vendor", "build/deep", "denied", "linked", "outside"])
def test_rules_that_are_not_the_projects_own_to_send_are_left(rig, folder):
    rig.write(".gitignore", "build/\n")
    rig.write(rig.home / "allow_rules.txt", "deny read denied/AGENTS.md\n")
    elsewhere = rig.write(rig.project.parent / "elsewhere/AGENTS.md", "Use damsons.")
    if folder == "outside":
        (rig.project / folder).symlink_to(elsewhere.parent)
    rig.write(f"{folder}/a.js", "plain")
    if folder == "linked":
        (rig.project / "linked/AGENTS.md").symlink_to(elsewhere)
    else:
        rig.write(f"{folder}/AGENTS.md", "Use damsons.")
    drive(rig, read(f"{folder}/a.js"), say("ok"), mode="yes")
    assert "plain" in rig.sent("tool")[0]
    assert "damsons" not in json.dumps(rig.model.requests)


def test_a_file_of_rules_that_git_ignores_still_counts(rig):
    rig.write(".gitignore", "AGENTS.md\n")
    assert given(drive(rig, read(), say("ok"))) == ["web/AGENTS.md"]


def test_a_refused_call_brings_no_rules(rig):
    assert not given(drive(rig, call("create_file", file_path="web/b.js", content=""), say("ok")))


def test_long_rules_are_cut_to_a_share_of_the_window(rig):
    rig.set_window(16_000)
    rig.write("web/AGENTS.md", "規則。" * 30_000)
    drive(rig, read(), say("ok"))
    assert len(rig.sent("tool")[0].encode()) < 8500
    assert "Read the file for the rest" in rig.sent("tool")[0]
