"""A fork's worktree is outside the project, and nothing done in it reaches the original."""

import asyncio
import subprocess
from pathlib import Path

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.engine.options import SessionOptions
from glasshound.engine.session import Session
from glasshound.insight import fork as forking
from support.driving import drive, of
from support.forking import forked
from support.scripted import say, shell

COMMIT = "git add -A; git commit -qm one"
WRECK = "git reset --hard; git clean -fdx; git checkout -b other; echo x > notes.txt; git add -A; git commit -m two"


@pytest.fixture(autouse=True)
def git_identity(tmp_path, monkeypatch):
    (tmp_path / "gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n[init]\ndefaultBranch = main\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))


def sh(folder, script):
    return subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True, text=True).stdout


def turn(rig):
    return drive(rig, shell("echo 1 > made"), shell("echo 2 >> made"), say("ok"), mode="yes")[0].session


def fork(rig, session, name="try1", command="true"):
    """The worktree's folder, and what the user was told."""
    rig.model.script[:] = [shell(command), say("ok")]
    events = forked(session, 2, settings={"mode": "yes"}, worktree=Path(name))
    return Path(events[0].folder), {notice.code: notice.data for notice in of(events, "notice")}


def state(folder):
    return sh(folder, "git symbolic-ref HEAD; git for-each-ref refs/heads/main; git ls-files -s; grep -r '' *")


@pytest.mark.parametrize("first", [COMMIT, "true"], ids=["a commit", "no commit"])
def test_git_in_a_worktree_leaves_the_original_alone(rig, first):
    sh(rig.project, f"git init -q; echo committed > notes.txt; {first}; echo staged > notes.txt; git add -A")
    session = turn(rig)
    rig.write("notes.txt", "by hand\n")
    before = state(rig.project)
    folder, _ = fork(rig, session, command=WRECK)
    assert folder == rig.project.parent / "project.worktrees/try1"
    assert sh(folder, "git branch --show-current; git log -1 --format=%s") == "other\ntwo\n"
    assert str(folder) in sh(rig.project, "git worktree list")
    assert state(rig.project) == before


def test_it_has_the_steps_files_and_rules_and_can_be_removed_as_told(rig):
    sh(rig.project, f"git init -q; echo Use pears. > AGENTS.md; echo old > notes.txt; {COMMIT}; echo new > notes.txt")
    folder, told = fork(rig, turn(rig))
    assert sh(folder, "git status --short --branch; cat made") == "## fork-try1\n M notes.txt\n?? made\n1\n"
    assert rig.system().count("Use pears.") == 1
    assert list(told) == ["fork.worktree", "fork.worktree_on_branch"]
    sh("/", told["fork.worktree_on_branch"]["command"])
    assert not folder.exists()


def test_its_branch_starts_at_the_commit_of_the_step(rig):
    sh(rig.project, f"git init -q; touch a; {COMMIT}")
    session = turn(rig)
    sh(rig.project, "git add -A; GIT_COMMITTER_DATE=2090-01-01T00:00:00 git commit -qm later")
    assert sh(fork(rig, session)[0], "git log --format=%s") == "one\n"


def test_a_sub_folder_gets_its_whole_repository(rig):
    top, rig.project = rig.project, rig.project / "apps/[web]"
    rig.write("page.txt", "page\n")
    sh(top, f"git init -q; echo Use pears. > AGENTS.md; touch apps/w; {COMMIT}")
    (rig.project / "page.txt").unlink()
    folder, _ = fork(rig, turn(rig))
    assert folder == top.parent / "project.worktrees/try1/apps/[web]"
    assert sh(folder, "git status --short") == " D page.txt\n?? made\n"
    assert (folder.parents[1] / "AGENTS.md").read_text() == "Use pears.\n"


@pytest.mark.parametrize("setup", ["true", "git init -q ..; echo project > ../.gitignore"], ids=["none", "ignoring"])
def test_outside_git_it_is_a_copy_from_which_git_reaches_no_other_repository(rig, tmp_path, setup):
    sh(rig.project, setup)
    folder, told = fork(rig, turn(rig), name=tmp_path / "copy", command="git clean -ffdx :/; touch after")
    assert (folder / "after").exists()
    assert (rig.project / "made").read_text() == "1\n2\n"
    assert told["fork.worktree_is_copy"]["command"] == f"rm -rf {folder}"


def test_a_name_can_be_used_again_only_once_its_folder_is_gone(rig):
    sh(rig.project, f"git init -q; touch a; {COMMIT}")
    session = turn(rig)
    folder, _ = fork(rig, session, command="touch precious")
    with pytest.raises(GlasshoundError, match="another name"):
        fork(rig, session)
    assert (folder / "precious").exists()
    sh(folder.parent, "rm -rf try1")
    assert fork(rig, session)[1]["fork.worktree_on_branch"]["branch"] == "fork-try1-2"


def test_a_worktrees_own_worktree_is_beside_it(rig):
    sh(rig.project, f"git init -q; touch a; {COMMIT}")
    rig.project, _ = fork(rig, turn(rig))
    assert fork(rig, turn(rig), "try2")[0] == rig.project.with_name("try2")


@pytest.mark.parametrize("path", ["project/new", "project/.git/new", "link/new", "project"])
def test_a_path_inside_the_project_is_refused(rig, tmp_path, path):
    (tmp_path / "link").symlink_to(rig.project)
    with pytest.raises(GlasshoundError, match="must be outside"):
        fork(rig, turn(rig), tmp_path / path)


def test_links_into_the_original_lead_into_the_worktree(rig, tmp_path):
    links = "ln -s $PWD/lib whole; ln -s ../project/lib/a around; ln -s lib/a near; ln -s $PWD/new new-link"
    sh(rig.project, f"git init -q; mkdir lib; echo a > lib/a; {links}; ln -s {tmp_path}/gitconfig away")
    before = turn(rig)
    folder, _ = fork(rig, before, command="for f in whole/a around near new-link; do echo x >> $f; done")
    assert (rig.project / "lib/a").read_text() == "a\n"
    assert not (rig.project / "new").exists()
    assert (folder / "lib/a").read_text() == "a\nx\nx\nx\n"
    assert (folder / "away").readlink() == tmp_path / "gitconfig"


def test_the_repositorys_hooks_and_filters_do_not_run(rig, tmp_path):
    top, rig.project = rig.project, rig.project / "app"
    rig.write("a", "a\n")
    sh(top, f"git init -q; echo '* filter=x' > .gitattributes; echo b > b; {COMMIT}")
    for hook in ("post-checkout", "reference-transaction"):
        rig.write(top / ".git/hooks" / hook, f"#!/bin/sh\ntouch {tmp_path}/ran\n").chmod(0o755)
    sh(top, f"git config filter.x.smudge 'touch {tmp_path}/ran'")
    folder, _ = fork(rig, turn(rig))
    assert (folder.parent / "b").read_text() == "b\n"
    assert not (tmp_path / "ran").exists()


def test_a_worktree_that_git_would_confuse_with_the_original_is_taken_back(rig):
    sh(rig.project, f"git init -q; touch a; {COMMIT}; git config core.worktree $PWD")
    sh(rig.project, "git config extensions.worktreeConfig true")
    with pytest.raises(GlasshoundError, match=r"core\.worktree"):
        fork(rig, turn(rig))
    assert sh(rig.project, "git branch; git worktree list | wc -l").split() == ["*", "main", "1"]
    assert not (rig.project.parent / "project.worktrees/try1").exists()


@pytest.mark.slow
@pytest.mark.parametrize("flags", [["--prompt", "Read @blob.bin"], ["--add-dir", "missing"]], ids=["turn", "session"])
def test_a_fork_that_cannot_begin_leaves_no_worktree(rig, flags):
    sh(rig.project, f"git init -q; head -c 100 /dev/zero > blob.bin; {COMMIT}")
    assert rig.cli("fork", turn(rig), "--step", "2", "--worktree", "try1", *flags).returncode
    assert sh(rig.project, "git branch; git worktree list | wc -l").split() == ["*", "main", "1"]
    assert not (rig.project.parent / "project.worktrees").exists()


def test_a_worktree_that_was_worked_in_stays_though_its_fork_never_began(rig):
    options = forking.fork(SessionOptions(), turn(rig), forking.ForkRequest(2, worktree=Path("try1")))
    session = Session(options)
    sh(options.folder, "sleep .05; echo mine > notes")
    asyncio.run(session.close())
    assert (options.folder / "notes").read_text() == "mine\n"
