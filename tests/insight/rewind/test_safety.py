"""A rewind destroys no only copy, undoes nobody else's work, and outlives a kill."""

import json
import os
import random
import signal
import sqlite3
import stat
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.engine.snapshots import heartbeat_file
from glasshound.insight.rewind.plan import RewindRequest, is_complete, preview
from glasshound.insight.rewind.restore import Restoration
from glasshound.journal.snapshots import scan
from glasshound.journal.snapshots.store import SnapshotStore
from glasshound.journal.store import Journal
from support import ROOT
from support.driving import drive
from support.rewinding import LINES, back, killed_rewind, left, meanwhile, state, turn, write
from support.rig import lines
from support.scripted import Reply, call, call_delta, edit, say, shell, text_of


def read(path):
    return call("read_file", file_path=path)


def aged(file):
    os.utime(file, (then := time.time() - 100.5, then))
    return file


def steps(session, request):
    with Journal() as journal:
        return {step.path: step.maybe_yours for step in preview(journal, session, request).steps}


def saved(rig, done):
    return {name: held for name, (_, held) in state(Path(done.saved_in, rig.project.name)).items() if held is not None}


# The only copy


@pytest.mark.parametrize(
    ("source", "commands", "kept"),
    [
        ("data/deep/raw.csv", ["mv data/deep/raw.csv moved"], "moved"),
        ("data/raw.csv", ["mv data moved"], "moved/raw.csv"),
        ("../Downloads/raw.csv", ["mv ../Downloads/raw.csv moved"], "moved"),
        ("../Downloads/raw.csv", ["mv ../Downloads/raw.csv old.txt"], "old.txt"),
        ("../Downloads/raw.csv", ["mv ../Downloads/raw.csv first", "mv first second"], "first"),
        ("../Downloads/raw.csv", ["cp ../Downloads/raw.csv copy", "cd ../Downloads && rm *.csv"], "copy"),
        ("../Downloads/raw.csv", ["mv ../Downloads/raw.csv moved && touch moved"], "moved"),
        ("../My Files/raw.csv", ["cat '../My Files/raw.csv' > old.txt; rm ../My\\ Files/raw.csv"], "old.txt"),
        ("data/deep/raw.csv", ["cp data/deep/raw.csv copy && rm data/deep/raw.csv"], "copy"),
        ("data/raw.csv", ["cp -r data backup; rm -r data"], "backup/raw.csv"),
        (".env", ["cp .env copy", "rm .env"], "copy"),
        (".env", ["mv .env moved"], "moved"),
        (".env", ["cat .env > moved; rm .env"], "moved"),
    ],
)
def test_a_file_moved_in_from_where_no_snapshot_looks_stays(rig, source, commands, kept):
    rig.write(".gitignore", "data/\n"), rig.write("old.txt", "old\n"), aged(rig.write(source, "the only copy\n"))
    done = back(turn(rig, *map(shell, commands), shell("echo x > made")), 1)
    assert (rig.project / kept).read_text() == "the only copy\n"
    assert left(done)["left_moved_in"] == kept
    assert not (rig.project / "made").exists()
    assert not is_complete(done)


def test_downloads_with_times_in_whole_seconds_are_not_taken_for_an_unpacked_archive(rig):
    for name in "ab":
        os.utime(rig.write(f"../Downloads/{name}", name), (10**9, 10**9))
    back(turn(rig, shell("mv ../Downloads/* .; echo x > made")), 1)
    assert sorted(state(rig.project)) == ["a", "b"]


def test_a_file_removed_outside_the_project_is_named(rig):
    file = aged(rig.write("../Downloads/raw.csv", "1,2\n")).resolve()
    assert left(back(turn(rig, shell(f"rm {file}")), 1))["left_lost"] == str(file)


@pytest.mark.parametrize("removal", ["rm -r build", "rm build/app.js", "touch ../new; rm ../new", "rm b"])
def test_removing_what_is_generated_new_or_in_a_snapshot_keeps_nothing(rig, removal):
    rig.write(".gitignore", "build/\n"), aged(rig.write("build/app.js", "x")), aged(rig.write("b", "b"))
    back(turn(rig, shell(f"{removal}; echo x > made")), 1)
    assert not (rig.project / "made").exists()


def test_an_edit_beside_a_removal_is_still_undone(rig):
    file = rig.write("a", "old\n")
    aged(rig.write("../old/a", "a namesake"))
    back(turn(rig, shell("echo new > a; rm ../old/a")), 1)
    assert file.read_text() == "old\n"


@pytest.mark.linux
@pytest.mark.parametrize(
    "commands", [["gzip rows.csv"], ["gzip < rows.csv > rows.csv.gz", "rm rows.csv"]], ids=["at_once", "in_two_calls"]
)
def test_the_archive_of_a_file_too_large_to_copy_stays(rig, monkeypatch, commands):
    monkeypatch.setattr(scan, "MAX_FILE_BYTES", 1000)
    rig.write("rows.csv", "1,2\n" * 1000)
    done = back(turn(rig, *map(shell, commands)), 1)
    assert list(state(rig.project)) == ["rows.csv.gz"]
    assert left(done) == {"left_lost": "rows.csv", "left_moved_in": "rows.csv.gz", "commands": None}


@pytest.mark.parametrize(
    "command", ["gzip a", "mv a c", "cp -p a c", "tar cf t a b; mkdir d; tar xf t -C d; echo > d/a"]
)
def test_what_only_looks_moved_in_is_undone(rig, command):
    aged(rig.write("a", "one\n")), aged(rig.write("b", "two\n"))
    before = state(rig.project)
    assert is_complete(back(turn(rig, shell(command)), 1))
    assert state(rig.project) == before


def test_an_unpacked_archive_is_removed(rig, tmp_path):
    with tarfile.open(tmp_path / "t.tar", "w", format=tarfile.GNU_FORMAT) as archive:
        for name in "ab":
            archive.add(aged(rig.write(tmp_path / name, name)), name)
    back(turn(rig, shell(f"tar xf {tmp_path}/t.tar")), 1)
    assert not state(rig.project)


@pytest.mark.slow
def test_the_command_says_what_is_lost_and_where_the_rest_went(rig):
    rig.write(".env", "A=1\n")
    session = turn(rig, shell("rm .env"), shell("echo x > made"))
    result = rig.cli("rewind", session, "--turn", "1")
    assert result.returncode == 3
    assert "Cannot be put back" in result.stdout
    assert str(next((rig.home / "rewound").iterdir())) in result.stdout


def test_what_is_removed_or_overwritten_is_saved_privately_and_outlives_the_session(rig):
    rig.write("a", "old\n")
    session = turn(rig, shell("echo new > a; mkdir d; echo made > d/b; ln -s a link"))
    rewound, redone = back(session, 1), back(session, None)
    with Journal() as journal:
        journal.delete(session)
    assert saved(rig, rewound) == {"a": b"new\n", "d/b": b"made\n", "link": "a"}
    assert saved(rig, redone) == {"a": b"old\n"}
    assert stat.S_IMODE(Path(rewound.saved_in).stat().st_mode) == 0o700


def test_a_file_that_cannot_be_saved_is_not_touched(rig):
    session = turn(rig, shell("echo x > made"))
    rig.write(rig.home / "rewound", "a file is in the way")
    assert left(back(session, 1))["unwritten"] == "made"
    assert (rig.project / "made").read_text() == "x\n"


# What a file tool wrote


@pytest.mark.parametrize("path", ["local.py", "build/deep/a.txt", ".env", "../outside.txt"])
def test_an_overwritten_file_comes_back_wherever_it_is(rig, path):
    rig.write(".gitignore", "local.py\nbuild/\n.env\n")
    file = rig.write(path, "MINE=1\n")
    session = turn(rig, read(path), write(path, "THEIRS=2\n"))
    assert file.read_text() == "THEIRS=2\n"
    assert is_complete(back(session, 1))
    assert file.read_text() == "MINE=1\n"
    back(session, None)
    assert file.read_text() == "THEIRS=2\n"


def test_a_secrets_file_comes_back_with_no_secret_in_the_journal_or_the_preview(rig):
    file = rig.write(".env", old := "SMTP_PASS=correcthorsebattery\nDEBUG=0\n")
    session = turn(rig, edit(".env", "DEBUG=0", "DEBUG=1"))
    assert "correcthorse" not in rig.cli("rewind", session, "--turn", "1", "--dry-run", "--json").stdout
    assert back(session, 1).changed == (".env",)
    assert file.read_text() == old
    assert "correcthorse" not in rig.cli("events", session).stdout


def test_a_file_tool_owns_only_its_own_path(rig):
    def save_by_hand(event):
        if event.type == "snapshot" and event.moment == "before":
            rig.write("mine", "by hand")

    session = drive(rig, write("made", "x"), say("ok"), react=save_by_hand, mode="yes")[0].session
    assert steps(session, RewindRequest(1)) == {"made": False}


def test_what_check_command_changed_elsewhere_stays_and_the_rewind_says_so(rig):
    done = back(turn(rig, write("made", "x"), check_command="echo y | tee made > other"), 1)
    assert list(state(rig.project)) == ["other"]
    assert left(done) == {"checks": None}
    assert left(back(turn(rig, write("made", "x")), 1)) == {}


def test_a_rewind_says_that_a_hook_followed_an_edit(rig):
    hooks = {"PostToolUse": [{"hooks": [{"type": "command", "command": "echo y > other"}]}]}
    rig.write(rig.home / "hooks.json", json.dumps({"hooks": hooks}))
    assert left(back(turn(rig, write("made", "x")), 1)) == {"checks": None}
    assert list(state(rig.project)) == ["other"]


# Other people's work


@pytest.mark.slow
def test_a_change_during_a_command_is_marked_and_can_be_kept(rig):
    with meanwhile(rig, "echo x > made; mkdir docs") as session:
        rig.write("docs/chapter.md", "by hand\n"), rig.write("notes.md", "by hand\n")
    assert steps(session, RewindRequest(1)) == dict.fromkeys(["docs", "docs/chapter.md", "made", "notes.md"], True)
    assert "possibly yours" in rig.cli("rewind", session, "--turn", "1", "--dry-run").stdout
    with pytest.raises(GlasshoundError, match=r"does not touch notse\.md"):
        back(session, 1, keep=("notse.md",))
    assert rig.cli("rewind", session, "--turn", "1", "--keep", "docs/", "--keep", "./notes.md").returncode == 0
    assert sorted(state(rig.project)) == ["docs", "docs/chapter.md", "notes.md"]


def test_another_sessions_changes_stay(rig):
    shared = rig.write("shared", LINES)
    with meanwhile(rig, "sed -i.old 's/line 2$/first/' shared; rm shared.old; echo x > first") as session:
        turn(rig, edit("shared", "line 15", "second"), write("new/edited", "x"), shell("echo x > commanded"))
    done = back(session, 1)
    assert shared.read_text() == LINES.replace("line 15", "second")
    assert sorted(state(rig.project)) == ["commanded", "new", "new/edited", "shared"]
    assert left(done)["left_other_session"] == "commanded, new, new/edited, shared"


def test_a_short_command_is_undone_though_another_session_ran_a_long_one(rig):
    with meanwhile(rig, "true"):
        session = turn(rig, shell("echo x > made"))
    assert back(session, 1).changed == ("made",)


def test_a_session_in_a_folder_below_is_spared_too(rig, monkeypatch):
    inner = rig.write("app/a", "old\n")
    with meanwhile(rig, "true") as session, monkeypatch.context() as patch:
        patch.setattr(rig, "project", inner.parent)
        turn(rig, edit("a", "old", "new"))
    back(session, 1)
    assert inner.read_text() == "new\n"


@pytest.mark.linux
def test_a_sub_agents_edit_during_anothers_command_is_undone_once(rig):
    file = rig.write("f", LINES)
    session = turn(rig, edit("f", "line 1\n", "earlier\n"))
    waiting = "touch ../started; until grep -q inner f; do sleep .02; done; sleep .3; sed -i s/inner/outer/ f"
    after_start = shell("until [ -e ../started ]; do sleep .02; done")
    scripts = {
        "Run.": [shell(waiting), say("done")],
        "Edit.": [after_start, edit("f", "earlier", "inner"), say("done")],
    }
    delegations = [
        call_delta("invoke_agent", {"agent_name": "coder", "prompt": prompt}, index=place, id=f"delegate{place}")
        for place, prompt in enumerate(scripts)
    ]
    turn(
        rig,
        Reply(delegations, "tool_calls"),
        *[lambda body: scripts[text_of(body["messages"][1])].pop(0)] * 5,
        resume=session,
    )
    assert "outer\n" in file.read_text()
    assert is_complete(back(session, 1))
    assert file.read_text() == LINES


# Hard links


@pytest.mark.parametrize(
    "command", ["echo more >> a", "sed -i.old s/one/two/ a; rm a.old", "rm a", "rm a b", "echo more >> a; rm b"]
)
def test_hard_links_are_kept(rig, command):
    one, other = rig.write("a", "one\n"), rig.project / "b"
    other.hardlink_to(one)
    back(turn(rig, shell(command)), 1)
    assert one.read_text() == "one\n"
    assert one.samefile(other)


def test_an_edit_is_undone_in_a_hard_link_outside_the_project(rig, tmp_path):
    (outside := tmp_path / "outside").hardlink_to(rig.write("a", "one\n"))
    back(turn(rig, edit("a", "one", "two")), 1)
    assert outside.read_text() == "one\n"


def test_nothing_is_written_through_a_folder_that_becomes_a_link_during_the_rewind(rig, monkeypatch):
    rig.write("a", "old\n"), rig.write("sub/b", "old\n")
    outside = rig.write("../outside/b", "not ours\n")
    session, store_plan = turn(rig, shell("echo new | tee a > sub/b")), Restoration.store_plan

    def swapping(restoration):
        (rig.project / "sub").rename(rig.project / "moved")
        (rig.project / "sub").symlink_to(outside.parent)
        return store_plan(restoration)

    monkeypatch.setattr(Restoration, "store_plan", swapping)
    assert left(back(session, 1))["unwritten"] == "sub/b"
    assert outside.read_text() == "not ours\n"


def test_nothing_is_written_where_the_project_has_become_a_link(rig):
    rig.write("a", "old\n")
    session, other = turn(rig, shell("rm a")), rig.write("../other/b", "").parent.resolve()
    rig.project.rmdir()
    rig.project.symlink_to(other)
    assert "folder_linked" in left(back(session, 1))
    assert list(state(other)) == ["b"]


def test_nothing_is_written_through_a_link_that_the_agent_made(rig):
    rig.write("a", "one\n"), rig.write("b", "two\n")
    before = state(rig.project)
    back(turn(rig, shell("ln -f a b")), 1)
    assert state(rig.project) == before


# Kills


def killed_call(rig, command):
    with meanwhile(rig, command, ending=signal.SIGKILL) as session:
        pass
    return session


def test_a_killed_call_is_undone_after_later_turns(rig):
    rig.write("a", "precious\n")
    before, session = state(rig.project), killed_call(rig, "rm a; echo x > made")
    assert steps(session, RewindRequest(1)) == {"a": True, "made": True}
    turn(rig, write("later", "x"), resume=session)
    assert is_complete(back(session, 1))
    assert state(rig.project) == before
    assert back(session, 1).changed == ()


def test_what_is_written_long_after_a_kill_stays(rig):
    session = killed_call(rig, "echo x > made")
    mine = rig.write("mine", "by hand")
    os.utime(mine, (later := heartbeat_file(rig.home, session).stat().st_mtime + 60, later))
    assert left(back(session, 1))["left_after_kill"] == "mine"
    assert list(state(rig.project)) == ["mine"]


@pytest.mark.slow
@pytest.mark.parametrize("after", range(1, 9))
def test_a_killed_rewind_can_be_run_again_and_taken_back(rig, after):
    for name in ("a", "b", "c", "d/e"):
        rig.write(name, name)
    before = state(rig.project)
    session = turn(rig, shell("echo x > a; rm -r b c d; mkdir c; echo x > c/f; echo x > d; echo x > g"))
    latest = state(rig.project)
    assert killed_rewind(session, 1, after)
    assert is_complete(back(session, 1))
    assert state(rig.project) == before
    back(session, None)
    assert state(rig.project) == latest


def test_a_killed_rewind_is_rolled_back_when_the_session_next_opens(rig):
    session = turn(rig, shell("echo x > a; echo x > b"))
    latest = state(rig.project)
    assert killed_rewind(session, 1, 2)
    assert state(rig.project) != latest
    result = rig.cli("rewind", session, "--redo")
    assert (result.returncode, state(rig.project)) == (0, latest)
    assert "was interrupted" in result.stderr


# Later


def test_a_rewind_is_taken_back_after_later_turns(rig):
    session = turn(rig, write("work", "one"), write("both", "first"), prompt="First.")
    rewound = back(session, 1)
    turn(rig, write("later", "x"), write("both", "second"), resume=session, prompt="Second.")
    done = back(session, None)
    assert {name: held for name, (_, held) in state(rig.project).items()} == {
        "work": b"one",
        "later": b"x",
        "both": b"second",
    }
    assert rewound.saved_in in [phrase.data.get("folder") for phrase in done.left]
    turn(rig, resume=session, prompt="Third.")
    assert [text.split(":")[0] for text in "\n\n".join(rig.sent("user")).split("\n\n")] == [
        "First.",
        "Second.",
        "The user has brought back your earlier changes to these files",
        "Third.",
    ]
    with pytest.raises(GlasshoundError, match="no rewind to take back"):
        back(session, None)


def test_the_oldest_snapshots_are_dropped_and_a_rewind_says_so(rig):
    session = None
    for number in range(4):
        rig.write("noise", random.Random(number).randbytes(400_000))
        session = turn(rig, shell(f"echo x > made{number}"), resume=session, snapshot_megabytes=1)
    assert sum(file.stat().st_size for file in rig.home.glob("snapshots/*.db")) < 1_000_000
    done = back(session, 1)
    assert "made0" in left(done)["dropped"]
    assert "made3" in done.changed
    assert not is_complete(done)


@pytest.mark.slow
def test_snapshots_of_an_earlier_release_still_rewind(rig):
    with tarfile.open(ROOT / "tests/journal/stored/format-4.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(rig.home)
    old_folder = json.loads((rig.home / "said.json").read_text())["sessions"][0]["folder"]
    with closing(sqlite3.connect(rig.home / "journal.db")) as db, db:  # as if the project had always been here
        moved = (old_folder, str(rig.project))
        db.execute("UPDATE events SET data = CAST(replace(data, ?, ?) AS BLOB) WHERE data IS NOT NULL", moved)
        db.execute("UPDATE sessions SET folder = replace(folder, ?, ?)", moved)
    with SnapshotStore.of(rig.home, old_folder) as old, SnapshotStore.of(rig.home, rig.project) as new:
        old.path.replace(new.path)
    notes = rig.write("notes.txt", "第二版\n" + "An ordinary line.\n" * 200)
    assert lines(rig.cli("rewind", "edits", "--redo", "--json").stdout)[0]["changed"] == ["made.txt"]
    assert (rig.project / "made.txt").read_text() == "made\n"
    assert rig.cli("rewind", "edits", "--turn", "1").returncode == 0
    assert list(state(rig.project)) == ["notes.txt"]
    assert notes.read_text().startswith("第一版\n")
