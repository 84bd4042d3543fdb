"""`--worktree`, and what the worktrees of a repository share."""

import json
import shutil
import subprocess

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.settings import Settings
from glasshound.core.trust import Trust
from glasshound.core.worktrees import NamedWorktree
from glasshound.extensions.agents_md import Rulebook
from glasshound.permissions.active_rules import ActiveRestrictions
from glasshound.permissions.allow_rules import AllowRules
from support.scripted import call, shell

SETTINGS = ".glasshound/glasshound.cfg"


def git(folder, *words):
    command = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def main(rig):
    rig.write("lib/a.txt", "one\n")
    rig.write(SETTINGS, "max_steps = 9\n")
    git(rig.project, "init", "-q")
    git(rig.project, "add", ".")
    git(rig.project, "commit", "-qm", "First")
    return rig.project


def opened(project, name="side"):
    worktree = NamedWorktree(project, name)
    worktree.open()
    return worktree


def test_a_turn_works_in_its_own_worktree_which_is_reused_and_continued(rig, main):
    told = rig.turn(call("create_file", file_path="b.txt", content="b"), flags="--yes --worktree side").stderr
    side = main.parent / "project.worktrees/side"
    assert git(side, "status", "--short", "--branch").split("\n") == ["## worktree-side", "?? b.txt"]
    assert git(main, "status", "--short") == ""
    assert "merge worktree-side" in told
    assert f"worktree remove {side}" in told
    rig.turn(prompt="Again.", flags="--worktree side -c")
    assert rig.sent("user") == ["Do the task.", "Again."]
    assert (side / "b.txt").exists()


def test_a_start_from_a_sub_folder_or_another_worktree_keeps_its_place(main):
    side = opened(main / "lib")
    assert (side.folder / "a.txt").read_text() == "one\n"
    assert opened(side.folder, "other").folder == side.root.parent / "other/lib"
    assert opened(side.folder).folder == side.folder


@pytest.mark.parametrize("name", ["", "..", "../x", "a/b", "-f", "a b", "a..b", "x.lock", "x" * 300])
def test_a_bad_name_is_refused(tmp_path, name):
    with pytest.raises(GlasshoundError, match="cannot name a worktree"):
        NamedWorktree(tmp_path, name)


def test_it_needs_a_repository_with_a_commit(rig):
    with pytest.raises(GlasshoundError, match="needs a git repository"):
        opened(rig.project)
    git(rig.project, "init", "-q")
    with pytest.raises(GlasshoundError, match="Commit first"):
        opened(rig.project)
    assert not (rig.project.parent / "project.worktrees").exists()


def test_a_folder_in_the_way_is_left_alone(rig, main):
    mine = rig.write("../project.worktrees/side/mine.txt", "mine")
    with pytest.raises(GlasshoundError, match="is not a worktree"):
        opened(main)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("by_git", [True, False])
def test_a_removed_worktree_comes_back_with_its_commits(main, by_git):
    root = opened(main).root
    git(root, "commit", "--allow-empty", "-qm", "Work")
    git(main, "worktree", "remove", str(root)) if by_git else shutil.rmtree(root)
    assert not NamedWorktree(main, "side").open()
    assert git(root, "log", "-1", "--format=%s") == "Work"
    assert git(root, "status", "--short") == ""


def test_rules_saved_in_either_apply_in_both_and_outlast_the_worktree(rig, main):
    side = opened(main).folder
    AllowRules(main).add("run make *")
    AllowRules(side).add("deny run curl *")
    AllowRules(side).add("edit lib/**")
    assert AllowRules(side).all() == ["run make *", "deny run curl *", "edit lib/**"]
    git(main, "worktree", "remove", str(side))
    assert AllowRules(main).all() == ["run make *", "deny run curl *", "edit lib/**"]
    rig.write(rig.home / "allow_rules.txt", f"[{opened(main).folder}]\ndeny run wget *\n")
    assert [one.rule for one in ActiveRestrictions(main).all()] == ["deny run wget *"]


@pytest.mark.slow
def test_untracked_deny_rules_and_hooks_hold_there(rig, main):
    rig.write(".claude/settings.local.json", json.dumps({"permissions": {"deny": ["Bash(touch:*)"]}}))
    hook = {"matcher": "create_file", "hooks": [{"type": "command", "command": "exit 1"}]}
    rig.write(".glasshound/hooks.json", json.dumps({"hooks": {"PreToolUse": [hook]}}))
    rig.cli("trust")
    end = rig.events(shell("touch a"), call("create_file", file_path="b", content=""), flags="--yes --worktree side")[
        -1
    ]
    assert (end["refused"], end["changed"]) == (2, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ('"$CLAUDE_PROJECT_DIR"/.claude/guard', True),
        ('sh "${CLAUDE_PROJECT_DIR}/.claude/guard"', True),
        ("echo side > notes.py && ./.claude/guard", True),
        ("cd lib && ../.claude/guard", False),
    ],
)
def test_a_guard_with_an_untracked_script_runs_there_or_blocks(rig, main, command, runs):
    rig.write(".claude/guard", "#!/bin/sh\ntouch ran\n! grep -q forbidden || exit 2\n").chmod(0o755)
    notes = rig.write("notes.py", "main")
    hook = {"matcher": "Write", "hooks": [{"type": "command", "command": command}]}
    rig.write(".claude/settings.local.json", json.dumps({"hooks": {"PreToolUse": [hook]}}))
    rig.cli("trust")
    writes = [call("create_file", file_path=name, content="") for name in ("forbidden", "fine")]
    assert rig.events(*writes, flags="--yes --worktree side")[-1]["changed"] == (["fine"] if runs else [])
    assert (opened(main).folder / "ran").exists() == runs
    assert not (main / "ran").exists()
    assert notes.read_text() == "main"


@pytest.mark.slow
def test_a_denied_path_stays_denied_in_the_main_folder(rig, main):
    rig.write(rig.home / "allow_rules.txt", f"[{main}]\ndeny read saved/**\n")
    rig.write(".claude/settings.local.json", json.dumps({"permissions": {"deny": ["Read(./*.key)"]}}))
    files = [rig.write(name, "quince") for name in ("saved/a", "a.key", "given/a")]
    reads = [call("read_file", file_path=str(file)) for file in (*files, main / "lib/a.txt")]
    search = call("grep", search_string="q.ince", directory=str(main))
    assert rig.events(*reads, search, flags="--yes --worktree side --deny Read(given/**)")[-1]["refused"] == 3
    assert "quince" not in " ".join(rig.sent("tool"))


def test_untracked_instructions_come_from_the_main_folder(rig, main):
    side = opened(main).folder
    rig.write("CLAUDE.md", "Use tabs.")
    rig.write("lib/AGENTS.md", "Main's.")
    rig.write(side / "lib/AGENTS.md", "Its own.")
    assert [section.text for section in Rulebook(side / "lib", Settings()).sections] == ["Use tabs.", "Its own."]


def test_trust_holds_for_the_same_content_only(main):
    side = opened(main).folder
    assert Trust(side).pending() == [SETTINGS]
    Trust(main).grant([SETTINGS])
    assert Trust(side).trusted(SETTINGS) == side / SETTINGS
    (side / SETTINGS).write_text("mode = yes\n")
    assert Trust(side).pending() == [SETTINGS]
    Trust(side).grant([SETTINGS])
    assert Trust(main).pending() == []
    Trust(side).revoke()
    assert Trust(main).pending() == [SETTINGS]


@pytest.mark.parametrize("claim", ["copied", "linked", "main", "own record"])
def test_a_folder_that_only_claims_to_be_a_worktree_gets_nothing(rig, main, claim):
    side = opened(main).folder
    Trust(main).grant([SETTINGS])
    Trust(main).grant_servers()
    assert Trust(side).runs_servers()
    AllowRules(main).add("run make *")
    other = rig.write(f"../other/{SETTINGS}", (main / SETTINGS).read_text()).parents[1].resolve()
    match claim:
        case "copied":
            shutil.copy(side / ".git", other)
        case "linked":
            (other / ".git").symlink_to(side / ".git")
        case "main":
            (other / ".git").write_text(f"gitdir: {main}/.git\n")
        case "own record":
            git(other, "init", "-q")
            rig.write(other / ".git/worktrees/x/gitdir", f"{side}/.git\n")
    assert Trust(other).trusted(SETTINGS) is None
    assert not Trust(other).runs_servers()
    assert AllowRules(other).all() == []


def test_the_main_folders_trust_does_not_cover_another_file_of_the_same_name(rig, main):
    item, side = ".claude/settings.json", opened(main).folder
    rig.write(item, '{"hooks": {"Stop": []}}')
    Trust(main).grant([item])
    assert Trust(side).trusted(item) == main / item
    rig.write(side / item, "{}")
    assert Trust(side).trusted(item) is None
