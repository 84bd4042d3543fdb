"""Going back in the conversation and the files, and what must be spared on the way."""

import asyncio
import json
import os
import random
import shlex

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.insight.export import jsonl
from glasshound.insight.export.jsonl_import import import_session
from glasshound.insight.rewind.plan import RewindRequest, preview, rewind
from glasshound.journal.snapshots import scan
from glasshound.journal.store import Journal
from support.driving import drive, of, open_session, play
from support.forking import forked
from support.rewinding import LINES, back, git, left, state, turn, write
from support.rig import lines, soon
from support.scripted import call, edit, say, shell


def any_change(draw):
    one, other = (shlex.quote(draw.choice(["a", "b", "d/a", "d/e", "d/e/f", "名 字", ".hid"])) for _ in range(2))
    path = shlex.split(one)[0]
    commands = [
        f"mkdir -p $(dirname {one}); echo {draw.random()} >> {one}",
        f"printf '\\0\\377\\r\\n{draw.random()}' > {one}",
        f"rm -rf {one}",
        f"mv -T {one} {other}",
        f"chmod {draw.choice(['700', '755', '775'])} {one}",
        f"rm -rf {one}; ln -s {other} {one}",
        f"rm -rf {one}; mkdir -p {one}",
        f": > {one}",
    ]
    edits = [write(path, f"{draw.random()}\r\n"), call("delete_file", file_path=path)]
    return (
        [call("read_file", file_path=path), draw.choice(edits)]
        if draw.random() < 0.3
        else [shell(draw.choice(commands))]
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_any_edits_and_commands_rewind_to_the_same_bytes_and_modes(rig, seed):
    draw = random.Random(seed)
    for name in ("a", "d/a", "d/e/f"):
        rig.write(name, name * 50).chmod(0o640)

    async def wander():
        before = []
        async with open_session(rig, mode="yes") as session:
            for _ in range(3):
                for _ in range(2):
                    before.append(state(rig.project))
                    await play(rig, session, *(step for _ in range(4) for step in any_change(draw)), say("ok"))
                latest, number = state(rig.project), draw.randrange(len(before))
                rewind(session.recorder, RewindRequest(number + 1))
                assert state(rig.project) == before[number]
                if draw.random() < 0.5:
                    rewind(session.recorder, RewindRequest(None))
                    assert state(rig.project) == latest
            rewind(session.recorder, RewindRequest(1))
        return before

    before = asyncio.run(wander())
    assert state(rig.project) == before[0] and any(other != before[0] for other in before)


def test_untracked_and_ignored_files_and_an_uncommitted_ignore_line_remain(rig):
    app = rig.write("app.py", "one\n")
    git(rig, "init"), git(rig, "add", "."), git(rig, "commit", "-m", "first")
    rig.write("notes.txt", "mine"), rig.write("data/big.csv", "1,2"), rig.write(".gitignore", "data/\n")
    before = state(rig.project)
    session = turn(rig, call("read_file", file_path="app.py"), edit("app.py", "one", "two"))
    assert app.read_text() == "two\n"
    assert back(session, 1).changed == ("app.py",) and state(rig.project) == before


def test_the_index_head_branches_and_stash_are_never_touched(rig):
    rig.write("app.py", LINES), rig.write("lib.py", "one\n")
    git(rig, "init"), git(rig, "add", "."), git(rig, "commit", "-m", "first"), git(rig, "branch", "other")
    rig.write("app.py", "stashed"), git(rig, "stash")
    rig.write("app.py", f"staged\n{LINES}"), git(rig, "add", "app.py"), rig.write("app.py", f"staged\n{LINES}not\n")
    before = state(rig.project)
    session = turn(rig, call("read_file", file_path="lib.py"), edit("lib.py", "one", "two"))
    assert state(rig.project) == before | {"lib.py": (before["lib.py"][0], b"two\n")}
    back(session, 1)
    assert state(rig.project) == before


def test_work_by_hand_is_merged_or_named_and_left(rig):
    apart, clashing = rig.write("apart.txt", LINES), rig.write("clashing.txt", LINES)
    edits = "sed -i.old 's/line 2$/agent/' *.txt; rm *.old"
    session = turn(rig, shell(f"{edits}; mkdir new; echo x > new/made; echo x > grown"))
    apart.write_text(apart.read_text().replace("line 15", "mine"))
    clashing.write_text(mine := LINES.replace("line 2\n", "agent, and mine\n"))
    rig.write("new/mine", "mine"), rig.write("grown", "x\nmine\n")
    before = state(rig.project)
    with Journal() as journal:
        seen = preview(journal, session, RewindRequest(1))
    assert [(step.action, step.path) for step in seen.steps] == [("merge", "apart.txt"), ("remove", "new/made")]
    assert "-agent\n+line 2\n" in seen.diff and state(rig.project) == before
    done = back(session, 1)
    assert left(done) == {"left_conflict": "clashing.txt, grown", "left_not_empty": "new", "commands": None}
    assert (apart.read_text(), clashing.read_text()) == (LINES.replace("line 15", "mine"), mine)
    back(session, None)
    assert state(rig.project) == before


def test_what_cannot_be_undone_is_said(rig, monkeypatch):
    monkeypatch.setattr(scan, "MAX_FILE_BYTES", 100)
    rig.write(".gitignore", "*.log\nbuild/"), rig.write("build/x", ""), rig.write("large", "x" * 101)
    script = [shell("echo x > run.log; echo x > large; echo x > .env; mkfifo pipe; seq 99 > build/y; seq 99 > grown")]
    session = turn(rig, *script, shell("true", background=True))
    turn(rig, shell("echo x > unwatched"), resume=session, snapshots=False)
    before, done = state(rig.project), back(session, 1)
    assert left(done) == {
        "left_ignored": "build, run.log",
        "left_lost": "large",
        "left_large": "grown",
        "left_secret": ".env",
        "left_special": "pipe",
        **dict.fromkeys(["no_snapshot", "background", "commands"]),
    }
    assert state(rig.project) == before


def test_a_folder_past_the_limit_still_has_its_edits_undone(rig, monkeypatch):
    monkeypatch.setattr(scan, "MAX_ENTRIES", 2)
    for name in "abc":
        rig.write(name, name)
    events = drive(rig, write("d/new", "x"), shell("rm a"), say("ok"), mode="yes")
    assert [notice.code for notice in of(events, "notice")] == ["rewind.too_wide"]
    done = back(events[0].session, 1)
    assert sorted(state(rig.project)) == ["b", "c"] and list(left(done)) == ["no_snapshot"]


def test_only_calls_that_can_change_something_take_snapshots(rig):
    events = drive(rig, call("list_files"), shell("touch refused"), say("ok"))
    assert not of(events, "snapshot") and not (rig.home / "snapshots").exists()


def test_the_conversation_or_the_files_alone(rig):
    session = turn(rig, write("one", "1"), prompt="First.")
    turn(rig, write("two", "2"), resume=session, prompt="Second.")
    back(session, 2, "conversation")
    turn(rig, resume=session, prompt="Third.")
    assert rig.sent("user") == ["First.", "Third."] and sorted(state(rig.project)) == ["one", "two"]
    done = back(session, 1, "files")
    turn(rig, resume=session, prompt="Fourth.")
    assert not state(rig.project) and (done.rewound, done.reverted) == ((2,), (1, 2, 3))
    assert "Third." in rig.sent("user") and "undone your changes to these files: one, two" in "".join(rig.sent("user"))


def test_a_sub_agent_loses_its_changes_and_forgets_the_errand(rig):
    def delegate(prompt):
        return call("invoke_agent", agent_name="coder", prompt=prompt, session_id="helper")

    session = turn(rig, delegate("Apples."), say("done"))
    events = drive(rig, delegate("Pears."), shell("touch pears"), say("done"), say("ok"), resume=session, mode="yes")
    with pytest.raises(GlasshoundError, match=session):
        back(of(events, "sub_agent_start")[0].child, 1)
    assert back(session, 2).changed == ("pears",)
    turn(rig, delegate("Plums."), say("done"), resume=session)
    asked = json.dumps(rig.model.requests[-2]["messages"])
    assert "Apples." in asked and "Plums." in asked and "Pears." not in asked


def test_a_worktree_has_the_files_of_its_step_and_rewinds_by_itself(rig, tmp_path):
    rig.write("f", "0\n")
    session = turn(rig, shell("echo 1 >> f"), shell("echo 2 >> f; touch later"))
    today, copy = state(rig.project), tmp_path / "copy"
    rig.model.script[:] = [shell("echo other >> f"), say("ok")]
    fork = forked(session, 2, settings={"mode": "yes"}, worktree=copy)[0].session
    assert (copy / "f").read_text() == "0\n1\nother\n" and not (copy / "later").exists()
    back(fork, 1)
    assert (copy / "f").read_text() == "0\n" and state(rig.project) == today
    with pytest.raises(GlasshoundError, match="not an empty folder"):
        forked(session, 2, worktree=copy)


@pytest.mark.slow
def test_snapshots_go_with_the_last_session_that_needs_them(rig):
    rig.write("f", "0\n")
    first, second = (turn(rig, shell(f"echo {number} >> f")) for number in (1, 2))
    assert rig.cli("sessions", "delete", first).returncode == 0
    back(second, 1)
    assert (rig.project / "f").read_text() == "0\n1\n"
    assert rig.cli("sessions", "delete", second).returncode == 0
    assert not list((rig.home / "snapshots").iterdir())


def test_an_imported_session_reaches_no_files(rig, tmp_path):
    session = turn(rig, shell("touch made"))
    with Journal() as journal:
        (file := tmp_path / "export.jsonl").write_bytes(b"".join(jsonl.lines(journal, session)))
        imported = import_session(journal, file)
    assert list(left(back(imported, 1))) == ["no_snapshot"] and (rig.project / "made").exists()


@pytest.mark.slow
def test_the_command_previews_refuses_and_takes_back(rig):
    made = rig.project / "made"
    running = rig.begin(shell("echo x > made"), shell("echo $$ > pid; exec sleep 60"))
    assert soon(lambda: (rig.project / "pid").exists() and (rig.project / "pid").read_text())
    session = lines(rig.cli("sessions", "--json").stdout)[0]["session"]
    assert str(running.pid) in rig.cli("rewind", session, "--turn", "1").stderr
    running.kill(), running.wait(), os.kill(int((rig.project / "pid").read_text()), 9)

    seen = rig.cli("rewind", session, "--turn", "1", "--dry-run", "--lang", "zh-TW").stdout
    assert "移除  made" in seen and "-x" in seen and "移除  pid" in seen and made.exists()
    assert "There is no turn 2" in rig.cli("rewind", session, "--turn", "2").stderr
    assert rig.cli("rewind", session).returncode == 2
    assert json.loads(rig.cli("rewind", session, "--turn", "1", "--json").stdout)["changed"] == ["made", "pid"]
    assert not made.exists()
    assert rig.cli("rewind", session, "--redo", "--only", "conversation").returncode == 2 and not made.exists()
    assert "Took back" in rig.cli("rewind", session, "--redo").stdout and made.read_text() == "x\n"


def test_a_preview_shows_a_change_of_mode(rig):
    rig.write("run.sh", "true\n").chmod(0o644)
    session = turn(rig, shell("chmod 755 run.sh"))
    with Journal() as journal:
        assert (
            preview(journal, session, RewindRequest(1)).diff == "diff a/run.sh b/run.sh\nold mode 755\nnew mode 644\n"
        )


@pytest.mark.slow
def test_continuing_after_a_rewind_takes_that_session(rig):
    rig.turn(say("One."), prompt="First.")
    session = rig.events(say("Two."), prompt="Second.", flags="-c")[0]["session"]
    rig.turn(say("Other."), prompt="Elsewhere.")
    assert rig.cli("rewind", session, "--turn", "2").returncode == 0
    rig.turn(say("Three."), prompt="Third.", flags="-c")
    assert rig.sent("user") == ["First.", "Third."]


def test_rewind_undoes_edits_and_commands_and_spares_other_work(rig):
    file = rig.write("f.txt", "one\n")
    session = rig.events(call("read_file", file_path="f.txt"), edit("f.txt", "one", "two"), say("ok"))[0]["session"]
    rig.turn(
        edit("f.txt", "two", "three"), shell("echo x > made.txt"), say("ok"), prompt="Now the medlar.", flags="--yes -c"
    )
    mine = rig.write("mine.txt", "written by hand\n")
    assert rig.cli("rewind", session, "--turn", "2").returncode == 0
    assert file.read_text() == "two\n" and not (rig.project / "made.txt").exists() and mine.exists()
    rig.turn(say("ok"), flags="--yes -c")
    assert "medlar" not in json.dumps(rig.model.requests[-1])
