import asyncio
import json

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.ui.commands import review
from support.driving import open_session
from support.extending import plugin
from support.scripted import edit, say, shell
from support.shell import sh


@pytest.fixture
def project(rig):
    """`main` and `work` have each gone one commit beyond the first, and `work` is checked out."""
    sh(
        rig.project,
        """git init -qb main; echo first > a.txt; echo KEY=old > .env; git add .; git commit -qm First; git tag v1
        git checkout -qb work; echo of-work > w.txt; git add .; git commit -qm Work
        git checkout -q main; echo of-main > m.txt; git add .; git commit -qm Main; git checkout -q work""",
    )
    return rig.project


def prepared(rig, argument=""):
    """Return the prompt and the attached text, or the error's code."""

    async def prepare():
        async with open_session(rig) as session:
            prompt, handover = await review.prepare(session, argument)
            return prompt, handover.attached[0].text

    try:
        return asyncio.run(prepare())
    except GlasshoundError as error:
        return error.code


def added(text):
    return {line[1:] for line in text.splitlines() if line.startswith("+") and not line.startswith("+++")}


def test_uncommitted_work_is_staged_unstaged_and_new_files_without_secrets(rig, project):
    rig.write(rig.home / "allow_rules.txt", "deny read private/**\n")
    rig.write("private/names.txt", "vaquita\n")
    rig.write("新 file.txt", "new\r\n")
    rig.write("picture.bin", b"\0\1")
    sh(
        project,
        "echo staged >> w.txt; git add w.txt; echo of-work > w.txt; echo unstaged >> a.txt; echo KEY=new > .env",
    )
    sh(project, "ln -s .env link")
    prompt, text = prepared(rig, "the error handling")
    assert added(text) == {"staged", "unstaged", "new"}
    assert "link, picture.bin" in text
    assert "left out: 2" in text
    assert prompt.endswith("Focus: the error handling")


@pytest.mark.parametrize(
    ("checked_out", "argument", "lines"),
    [
        *(
            ("work", argument, {"of-work"})
            for argument in ("HEAD", "main", "work", "v1..HEAD", "main...", "main speed")
        ),
        ("main", "work", {"of-work"}),
        ("main", "HEAD", {"of-main"}),
        ("work", "v1", {"first"}),
    ],
)
def test_a_commit_a_range_or_a_branch(rig, project, checked_out, argument, lines):
    sh(project, f"git checkout -q {checked_out}; echo uncommitted >> a.txt")
    assert added(prepared(rig, argument)[1]) == lines


@pytest.mark.parametrize(
    ("argument", "code"),
    [
        *(("", "clean"), ("-- speed", "clean"), ("a.txt", "clean"), ("HEAD..HEAD", "no_changes")),
        *((argument, "unknown_ref") for argument in ("mian", "origin/nope the tests", "HEAD~9", "--output=x", "a..b")),
    ],
)
def test_there_may_be_nothing_to_review(rig, project, argument, code):
    assert prepared(rig, argument) == f"review.{code}"


def test_a_folder_without_a_repository_or_without_commits(rig):
    assert prepared(rig) == "review.no_repository"
    sh(rig.project, "git init -q; echo staged > a; git add a; echo new > b")
    assert prepared(rig, "HEAD") == "review.no_commits"
    assert added(prepared(rig)[1]) == {"staged", "new"}


def test_a_diff_that_is_too_long_is_named_with_the_command_that_shows_it(rig, project):
    rig.write("a.txt", "a long change\n" * 20_000)
    rig.write("w.txt", "short\n")
    _, text = prepared(rig)
    assert added(text) == {"short"}
    assert "(1): a.txt. See one with `git diff " in text


def test_the_reviewer_takes_one_turn_and_the_coder_sees_its_findings(rig, project):
    rig.write("a.txt", "wrong\n")
    script = shell("git blame a.txt"), shell("touch b"), say("1. A name. 2. a.txt is wrong.")
    events = rig.events(*script, prompt="/review", flags="--yes")
    assert [event["outcome"] for event in events if event["type"] == "tool_result"] == ["ok", "refused"]
    assert "You review code" in json.dumps(rig.model.requests[0])
    assert "+wrong" in rig.sent("user")[0]
    rig.turn(edit("a.txt", "wrong", "right"), say("Fixed."), prompt="Fix the second one.", flags="-c --yes")
    assert "2. a.txt is wrong." in json.dumps(rig.model.requests[-1])
    assert (project / "a.txt").read_text() == "right\n"


@pytest.mark.slow
def test_a_fork_of_a_review_ends_with_the_sessions_own_agent(rig, project):
    rig.write("a.txt", "wrong\n")
    session = rig.events(say("Fine."), prompt="/review", flags="--yes")[0]["session"]
    rig.model.script[:] = [say("a.txt is wrong.")]
    assert rig.cli("fork", session, "--step", "1").returncode == 0
    assert "You review code" in json.dumps(rig.model.requests[-1])
    rig.turn(edit("a.txt", "wrong", "right"), say("Fixed."), prompt="Fix it.", flags="-c --yes")
    assert "a.txt is wrong." in json.dumps(rig.model.requests[-1])
    assert (project / "a.txt").read_text() == "right\n"


@pytest.mark.slow
def test_a_plugins_command_of_that_name_runs_instead(rig, project):
    plugin(rig, 'register_callback("custom_command", lambda command, name: "Mine." if name == "review" else None)')
    assert rig.cli("-m", "scripted", "-p", "/review").stdout == "Mine.\n"
