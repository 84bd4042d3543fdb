"""What a turn or a session changed, and the revert of one file."""

from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.secrets import Secrets
from glasshound.insight.changed_files import edited_files
from glasshound.insight.changes import ChangeCause, open_changes
from glasshound.insight.rewind.plan import RewindRequest, rewind
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from support.forking import forked
from support.rewinding import LINES, back, git, left, meanwhile, state, turn, write
from support.rig import soon
from support.scripted import call, edit, patch, say, shell


def changes(session, of_turn=0):
    """Each file's facts, with only the changed lines of its diffs."""
    with Journal() as journal, open_changes(journal, session, of_turn) as found:
        return {
            file.name: SimpleNamespace(
                lines=[line for diff in file.diffs for line in diff.split("\n")[2:] if line.startswith(("+", "-"))],
                parts=len(file.diffs),
                **{
                    name: getattr(file, name)
                    for name in ("status", "withheld", "counts", "causes", "edited_since", "undone_by", "has_snapshots")
                },
            )
            for file in found.files
        }


def statuses(session, of_turn=0):
    return {name: file.status for name, file in changes(session, of_turn).items()}


def revert(session, path, of_turn=0, overwrite=False):
    with Journal() as journal, closing(Recorder(journal, session, Secrets())) as recorder:
        return rewind(recorder, RewindRequest(of_turn, path=path, overwrite=overwrite))


def replace_in(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_tools_commands_and_sub_agents_count_alike_even_once_committed(rig):
    rig.write("a.txt", LINES)
    rig.write("gone.txt", "old\n")
    rig.write(".gitignore", "build/\n")
    git(rig, "init", "-q")
    session = turn(
        rig,
        edit("a.txt", "line 3\n", "three\n"),
        shell("sed -i s/three/3/ a.txt; rm gone.txt; mkdir build; touch build/x scratch"),
        call("invoke_agent", agent_name="coder", prompt="Write."),
        write("sub/b.txt", "b\n"),
        say("Written."),
        shell("rm scratch; git add -A; git -c user.name=t -c user.email=t@example.com commit -qm all"),
    )
    found = changes(session)
    assert not git(rig, "status", "--short")
    assert statuses(session) == {
        "a.txt": "modified",
        "gone.txt": "deleted",
        "sub/b.txt": "added",
        "scratch": "unchanged",
    }
    assert (found["a.txt"].lines, found["a.txt"].counts) == (["-line 3", "+3"], (1, 1))
    assert [cause.step for cause in found["a.txt"].causes] == [1, 2]
    (cause,) = found["sub/b.txt"].causes
    assert cause == ChangeCause(1, "create_file", agent="coder", child=cause.child)
    assert changes(cause.child)["sub/b.txt"].lines == ["+b"]


@pytest.mark.slow
def test_a_background_job_is_named(rig):
    job = shell("until [ -e ../go ]; do sleep .02; done; echo x > late.txt", background=True)

    def once_it_has_written(_):
        (rig.project.parent / "go").touch()
        assert soon((rig.project / "late.txt").exists)
        return shell("sleep .3")

    file = changes(turn(rig, job, once_it_has_written))["late.txt"]
    assert file.lines == ["+x"]
    assert [cause.job for cause in file.causes] == [1]


def test_the_users_edits_are_left_out_and_noticed(rig):
    file = rig.write("a.txt", LINES)
    session = turn(rig, shell("sed -i 's/line 3$/three/' a.txt"))
    replace_in(file, "line 10\n", "mine\n")
    rig.write("mine.txt", "mine\n")
    assert changes(session)["a.txt"].edited_since
    turn(rig, shell("sed -i 's/line 17/seventeen/' a.txt"), resume=session)
    (whole,) = changes(session).values()
    assert (whole.lines, whole.parts) == (["-line 3", "+three", "-line 17", "+seventeen"], 1)
    assert changes(session, 1)["a.txt"].lines == ["-line 3", "+three"]
    assert not changes(session, 1)["a.txt"].edited_since
    replace_in(file, "three", "my three")
    turn(rig, shell("sed -i 's/my three/3/' a.txt"), resume=session)
    assert changes(session)["a.txt"].parts == 2


@pytest.mark.slow
def test_another_sessions_changes_are_left_out(rig):
    with meanwhile(rig, "echo a > own.txt") as session:
        turn(rig, write("theirs.txt", "b\n"))
    assert statuses(session) == {"own.txt": "added"}


def test_what_has_no_lines_to_show_is_still_listed(rig):
    rig.write("run.sh", "true\n")
    commands = "printf '\\0\\1' > b.bin; seq 400000 > big.txt; chmod +x run.sh; cp .env copy.txt"
    found = changes(turn(rig, write(".env", "TOKEN=kept-out-of-sight\n"), shell(commands)))
    assert {name: file.withheld for name, file in found.items()} == {
        ".env": "secret",
        "copy.txt": "secret",
        "b.bin": "binary",
        "big.txt": "large",
        "run.sh": None,
    }
    assert found["run.sh"].status == "modified"
    assert not any(file.lines for file in found.values())


def test_a_rewind_its_undoing_and_a_fork_are_followed(rig):
    session = turn(rig, write("a.txt", "1\n"))
    turn(rig, shell("echo 2 >> a.txt; echo b > b.txt"), write("c.txt", "c\n"), resume=session)
    back(session, 2)
    assert statuses(session) == {"a.txt": "added", "b.txt": "unchanged", "c.txt": "unchanged"}
    assert changes(session)["a.txt"].lines == ["+1"]
    assert changes(session, 2)["a.txt"].undone_by
    assert not changes(session, 1)["a.txt"].undone_by
    back(session, None)
    assert changes(session)["a.txt"].lines == ["+1", "+2"]
    assert not changes(session, 2)["a.txt"].undone_by
    rig.model.script[:] = [write("d.txt", "d\n"), say("Done.")]
    fork = forked(session, 4, settings={"mode": "yes"}, worktree=rig.project.parent / "other")[0].session
    assert statuses(fork) == {"a.txt": "added", "b.txt": "added", "d.txt": "added"}
    assert not any(file.edited_since for file in changes(fork).values())
    revert(fork, "b.txt")
    assert statuses(fork)["b.txt"] == "unchanged"
    assert (rig.project / "b.txt").exists()


def test_without_snapshots_the_recorded_diffs_stand_in(rig):
    file = changes(turn(rig, write("a.txt", "1\n"), snapshots=False))["a.txt"]
    assert (file.status, file.lines, file.has_snapshots) == ("added", ["+1"], False)


def test_a_revert_keeps_other_files_and_the_users_edits_and_the_model_is_told(rig):
    file = rig.write("a.txt", LINES)
    session = turn(rig, shell("sed -i 's/line 3$/three/' a.txt; echo b > b.txt"))
    replace_in(file, "line 10\n", "mine\n")
    edited = file.read_text()
    done = revert(session, "./a.txt")
    assert file.read_text() == LINES.replace("line 10\n", "mine\n")
    assert [copy.read_text() for copy in Path(done.saved_in).rglob("*.txt")] == [edited]
    assert statuses(session) == {"a.txt": "unchanged", "b.txt": "added"}
    revert(session, "b.txt")
    revert(session, "a.txt", None)  # not the latest
    assert (file.read_text(), (rig.project / "b.txt").exists()) == (edited, False)
    turn(rig, resume=session)
    told = "\n".join(rig.sent("user"))
    assert "undone your changes to these files: b.txt" in told
    assert "brought back your earlier changes to these files: a.txt" in told
    back(session, None)
    assert (rig.project / "b.txt").exists()
    with pytest.raises(GlasshoundError, match=r"no revert of a\.txt"):
        revert(session, "a.txt", None)


def test_one_turns_change_is_reverted_alone_and_a_deleted_folder_is_made_again(rig):
    file, _ = rig.write("a.txt", LINES), rig.write("d/e/f.txt", "f\n")
    rig.write("d/g.txt", "g\n")
    session = turn(rig, shell("sed -i 's/line 3$/three/' a.txt; rm -r d"))
    turn(rig, shell("sed -i 's/line 17/seventeen/' a.txt"), resume=session)
    revert(session, "a.txt", 1)
    assert file.read_text() == LINES.replace("line 17", "seventeen")
    assert [bool(changes(session, number)["a.txt"].undone_by) for number in (1, 2)] == [True, False]
    revert(session, "d/e/f.txt")
    assert [path.name for path in (rig.project / "d").rglob("*")] == ["e", "f.txt"]


def test_a_clashing_edit_is_overwritten_only_on_request_and_an_only_copy_never(rig):
    rig.write(rig.project.parent / "data.csv", "1,2\n")
    session = turn(rig, write("a.txt", "theirs\n"), shell("mv ../data.csv ."))
    file = rig.write("a.txt", "mine\n")
    assert left(revert(session, "a.txt")) == {"left_conflict": "a.txt"}
    assert file.read_text() == "mine\n"
    revert(session, "a.txt", overwrite=True)
    assert not file.exists()
    assert statuses(session)["a.txt"] == "unchanged"
    revert(session, "a.txt", None)
    assert changes(session)["a.txt"].edited_since
    assert file.read_text() == "mine\n"
    assert left(revert(session, "data.csv", overwrite=True)) == {"left_moved_in": "data.csv"}
    assert (rig.project / "data.csv").exists()


def test_a_revert_and_its_undoing_keep_links_modes_and_line_endings(rig):
    rig.write("crlf.txt", b"\xef\xbb\xbfone\r\ntwo\r\n").chmod(0o640)
    rig.write("run.sh", "true\n").chmod(0o755)
    (rig.project / "link").symlink_to("run.sh")
    before = state(rig.project)
    session = turn(rig, edit("crlf.txt", "two", "2"), shell("chmod 600 run.sh; ln -sf crlf.txt link; ln -s run.sh new"))
    after = state(rig.project)
    assert statuses(session) == {"crlf.txt": "modified", "link": "modified", "new": "added", "run.sh": "modified"}
    for name in after:
        revert(session, name)
    assert state(rig.project) == before
    assert set(statuses(session).values()) == {"unchanged"}
    for name in after:
        revert(session, name, None)
    assert state(rig.project) == after


def test_a_revert_never_writes_through_a_link_that_the_user_made_since(rig):
    file, _ = rig.write("a.txt", "old\n"), rig.write("d/b.txt", "old\n")
    session = turn(rig, shell("echo new | tee a.txt d/b.txt"))
    outside = (rig.project / "d").rename(rig.project.parent / "outside")
    (rig.project / "d").symlink_to(outside)
    file.unlink()
    file.symlink_to(outside / "b.txt")
    for name in ("a.txt", "d/b.txt", "../outside/b.txt"):
        revert(session, name, overwrite=True)
    assert (outside / "b.txt").read_text() == "new\n"
    assert file.read_text() == "old\n"


def test_a_comparison_leaves_out_what_was_reverted(rig):
    def tally():
        with Journal() as journal:
            files = edited_files(journal, list(journal.events(session)))
        return {name: (file.edits, file.commands) for name, file in files.items()}

    both = patch("*** Add File: a.txt\n+a", "*** Add File: b.txt\n+b")
    session = turn(rig, both, shell("echo c > c.txt"))
    turn(rig, write("a.txt", "second\n"), resume=session)
    assert tally() == {"a.txt": (2, 0), "b.txt": (1, 0), "c.txt": (0, 1)}
    revert(session, "a.txt", 2)
    revert(session, "c.txt")
    assert tally() == {"a.txt": (1, 0), "b.txt": (1, 0)}
    revert(session, "c.txt", None)
    revert(session, "b.txt")
    turn(rig, write("b.txt", "again\n"), resume=session)
    assert tally() == {"a.txt": (1, 0), "b.txt": (1, 0), "c.txt": (0, 1)}
