"""Nothing that a repository's own configuration names is run, and the user's configuration is kept."""

import os
import subprocess

import pytest

from glasshound.batch.run_job import TaskCopy, pack_folder
from glasshound.batch.tasks import Task
from glasshound.core.git import Git, GitError

DIFF = ("diff-index", "--patch", "HEAD", "--")


def sh(folder, script):
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True, capture_output=True)


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """One commit and a changed file. `$TRAP` is a program that leaves the file `ran`."""
    trap, folder = tmp_path / "trap", tmp_path / "repository"
    trap.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\nexit 1\n")
    trap.chmod(0o755)
    (tmp_path / "gitconfig").write_text("[user]\nname = A\nemail = a@example.com\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("TRAP", str(trap))
    folder.mkdir()
    sh(folder, "git init -q; echo old > a.txt; git add .; git commit -qm one; echo new > a.txt")
    return folder


FILTERED = "echo '* filter=x' > .gitattributes"
INNER = "git init -q in; cd in; echo 1 > b; git add .; git commit -qm b; cd ..; git add in; git commit -qm in; cd in"
TRAPS = {
    "fsmonitor": "git config core.fsmonitor $TRAP",
    "clean": f"{FILTERED}; git config filter.x.clean $TRAP; git config filter.x.required true",
    "process": f"{FILTERED}; git config filter.x.process $TRAP",
    "odd name": "echo '* filter=A=b.c' > .git/info/attributes; git config filter.A=b.c.clean $TRAP",
    "textconv": "echo '* diff=x' > .gitattributes; git config diff.x.textconv $TRAP",
    "external diff": "git config diff.external $TRAP",
    "included": f"{FILTERED}; git config -f more filter.x.clean $TRAP; git config include.path ../more",
    "worktree": f"{FILTERED}; git config extensions.worktreeConfig 1; git config --worktree filter.x.clean $TRAP",
    "hook": "cp $TRAP .git/hooks/post-index-change",
    "submodule": f"{INNER}; {FILTERED}; git config filter.x.clean $TRAP; echo 2 > b; touch -t 200101010000 b",
}


@pytest.mark.parametrize("trap", TRAPS.values(), ids=TRAPS)
def test_a_repositorys_programs_do_not_run(repository, trap):
    sh(repository, trap)
    git = Git(repository)
    assert b"+new" in git.run(*DIFF)
    assert b"+new" in git.run("diff")
    assert b"a.txt" in git.run("status", "--porcelain")
    git.run("add", "a.txt")
    assert not (repository.parent / "ran").exists()


@pytest.mark.parametrize(
    "trap", [*TRAPS.values(), f"echo in > .gitignore; {TRAPS['submodule'].replace('add in', 'add -f in')}"]
)
def test_a_batch_copies_a_folder_without_running_its_programs(repository, tmp_path, trap):
    sh(repository, trap)
    (tmp_path / "work").mkdir()
    copy = TaskCopy(tmp_path / "work", Task(prompt="Look."), pack_folder(repository, tmp_path / "out"))
    for file in [copy.folder / "a.txt", *copy.folder.glob("in/b")]:
        file.write_text("3\n")
    assert b"+3" in copy.patch()
    assert not (tmp_path / "ran").exists()


def test_git_in_a_batchs_copy_does_not_reach_the_original(repository, tmp_path):
    sh(repository, "git config core.worktree $PWD; mkdir ../work")
    copy = TaskCopy(tmp_path / "work", Task(prompt="Look."), pack_folder(repository, tmp_path / "out"))
    sh(copy.folder, "git reset --hard")
    assert (repository / "a.txt").read_text() == "new\n"


def test_a_missing_object_is_not_fetched(repository):
    sh(
        repository,
        """git config remote.origin.url ../nowhere; git config remote.origin.promisor true
        git config remote.origin.uploadpack $TRAP; git config protocol.file.allow always
        rm -f .git/objects/$(git rev-parse HEAD:a.txt | sed 's,..,&/,')""",
    )
    with pytest.raises(GitError):
        Git(repository).run(*DIFF)
    assert not (repository.parent / "ran").exists()


def test_the_users_own_filter_runs_even_where_the_repository_replaces_it(repository):
    sh(repository, f"{FILTERED}; git config --global filter.x.clean 'tr a-z A-Z'; git config filter.x.clean $TRAP")
    assert b"+NEW" in Git(repository).run(*DIFF)
    assert not (repository.parent / "ran").exists()


@pytest.mark.parametrize("name", ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_CONFIG"])
def test_a_hooks_variables_do_not_mislead(repository, monkeypatch, name):
    sh(repository, TRAPS["clean"])
    monkeypatch.setenv(name, os.devnull)
    assert b"+new" in Git(repository).run(*DIFF)
    assert not (repository.parent / "ran").exists()


def test_the_folders_own_git_is_not_found_through_a_relative_path(repository, monkeypatch):
    sh(repository, "cp $TRAP git")
    monkeypatch.chdir(repository)
    monkeypatch.setenv("PATH", f".::{os.environ['PATH']}")
    assert b"+new" in Git(repository).run(*DIFF)


def test_a_missing_git_is_named(repository, monkeypatch):
    monkeypatch.setenv("PATH", str(repository))
    assert Git(repository).try_run("version") == ""
    with pytest.raises(GitError, match="Install it"):
        Git(repository).run("version")
