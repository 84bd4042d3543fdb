"""`diff`, and the slash commands that explain and compare."""

import asyncio
import json
import re
import subprocess

import pytest

from glasshound.core import events
from glasshound.core.errors import GlasshoundError
from glasshound.insight.diff import compare
from glasshound.insight.fork import LATEST
from glasshound.journal.store import Journal
from glasshound.ui.commands import slash
from glasshound.ui.render.diff import ComparisonReport
from glasshound.ui.web.frontend import WebFrontend
from support.driving import drive, open_session
from support.forking import forked
from support.recorded import record, run_start
from support.scripted import call, edit, say, shell


def compared(a, b):
    with Journal() as journal:
        return compare(journal, a, b)


def differences(found):
    return [(one.step, one.kind, one.subject) for one in found.differences]


def create(path, content):
    return call("create_file", file_path=path, content=content)


def said(rig, session, line):
    async def run():
        async with open_session(rig, resume=session) as opened:
            frontend = WebFrontend(opened, "en", start_fork=None)
            await slash.run(frontend, *slash.parse(line))
            return re.sub(r"</?(?:i|mark)>", "", frontend.reply.said)

    return asyncio.run(run())


def test_two_runs_that_did_the_same_do_not_part_until_one_goes_on(rig):
    a, b = (drive(rig, call("list_files"), say("Done."))[0].session for _ in "ab")
    found = compared(a, b)
    assert (found.parts_at, found.differences, found.shared_steps) == (None, [], 0)
    drive(rig, say("More."), resume=b)
    assert differences(compared(a, b)) == [(3, "end", "")]


def test_the_cause_comes_before_the_calls_that_it_changed(rig):
    rules = rig.write("AGENTS.md", "Be brief. " * 50 + "Use tabs.")
    a = drive(rig, call("list_files"), call("grep", search_string="a"), say("One."))[0].session
    rules.write_text("Be brief. " * 50 + "Use spaces.")
    b = drive(rig, call("list_files"), call("grep", search_string="b"), say("Two."), prompt="Other.")[0].session
    found = compared(a, b)
    assert [(step, kind) for step, kind, _ in differences(found) if kind != "result"] == [
        (1, "instructions"),
        (1, "prompt"),
        (2, "calls"),
    ]
    _, subject, left, right = ComparisonReport(found, "en").differences().rows[0]
    assert subject.endswith("AGENTS.md") and "Use tabs." in left and "Use spaces." in right


def test_a_fork_parts_at_its_change_and_files_are_set_side_by_side(rig):
    rig.write("a.txt", "old\n")
    script = (create("same.txt", "-- x\n"), call("read_file", file_path="a.txt"), edit("a.txt", "old", "new"))
    a = drive(rig, *script, shell("echo 1 > made.txt"), say("Done."), mode="yes")[0].session
    delegate = call("invoke_agent", agent_name="coder", prompt="Write.")
    rig.model.script[:] = [delegate, create("b.txt", "1\n2\n"), say("ok"), shell("echo 2 > made.txt"), say("End.")]
    b = forked(a, 3, settings={"mode": "yes"}, results={LATEST: "other"})[0].session
    found = compared(a, b)
    assert (found.shared_steps, differences(found)) == (2, [(3, "result", "read_file"), (3, "calls", "")])
    assert ComparisonReport(found, "en").files().rows == [
        ("a.txt", "+1 -1", "-", "differs"),
        ("b.txt", "-", "+2 -0", "differs"),
        ("made.txt", "by a command", "by a command", "not compared"),
        ("same.txt", "+1 -0", "+1 -0", "the same"),
    ]
    printed = json.loads(rig.cli("diff", a, b, "--json").stdout)
    assert printed["parts_at"] == 3 and [printed[side]["total"]["requests"] for side in "ab"] == [5, 7]
    assert "cost" not in printed["a"]["total"] and printed["b"]["reply"] == "End."
    assert "They part at step 3. Steps shared through a fork: 2." in rig.cli("diff", a, b).stdout


def test_edits_that_a_rewind_took_back_do_not_count(rig):
    a = drive(rig, create("a.txt", "x\n"), say("Done."), mode="yes")[0].session
    with Journal() as journal:
        turn = list(journal.events(a))
    b = record(rig.project, [*turn, events.Rewind(1, False, True, reverted=(1,))])
    found = compared(a, b)
    assert list(found.a.files) == ["a.txt"] and not found.b.files


def test_a_session_with_no_step_can_be_compared(rig):
    a, b = record(rig.project, [run_start(rig.project)]), drive(rig, say("Done."))[0].session
    found = compared(a, b)
    assert differences(found) == [(1, "end", "")] and ComparisonReport(found, "zh-TW").tables()


def test_uncommitted_changes_are_read_in_each_files_encoding_and_run_no_filter(rig):
    session = drive(rig, say("Done."))[0].session
    sentence = "這個函式會計算訂單的總金額，並且回傳結果。"
    rig.write("舊.txt", f"{sentence}\n".encode("big5"))
    rig.write("新.txt", "新的內容\n")
    script = "git init -q; git add .; echo '* filter=x' > .gitattributes; git config filter.x.clean 'touch ran; cat'"
    subprocess.run(["sh", "-ec", script], cwd=rig.project, env=rig.env, check=True)
    shown = said(rig, session, "/diff")
    assert f"+{sentence}" in shown
    assert "+新的內容" in shown
    assert "b/舊.txt" in shown
    assert not (rig.project / "ran").exists()


def test_the_slash_commands(rig):
    a = drive(rig, create("a.txt", "first\n"), say("Done."), mode="yes")[0].session
    b = forked(a, 2, prompt="<b>Other.</b>")[0].session
    alone = said(rig, a, "/diff")
    assert "+first" in alone and "They part" not in alone
    in_fork = said(rig, b, "/diff")
    assert "+first" in in_fork and "They part at step 2" in in_fork and "&lt;b&gt;Other." in in_fork
    assert f"A is {b}" in said(rig, a, f"/diff {b[:7]}")
    assert "The fork changed the prompt" in said(rig, b, "/explain") and "tool:read_file" in said(rig, b, "/explain 1")
    for line, cause in (("/explain x", "no step x"), ("/explain 0", "no step 0"), ("/diff nobody", "nobody")):
        with pytest.raises(GlasshoundError, match=cause):
            said(rig, b, line)


def test_outside_git_the_files_that_commands_changed_are_shown(rig):
    session = drive(rig, shell("echo x > made.txt"), say("Done."), mode="yes")[0].session
    shown = said(rig, session, "/diff")
    assert "b/made.txt" in shown
    assert "+x" in shown


def test_what_the_session_has_committed_follows_what_is_uncommitted(rig):
    commit = "git init -q; echo x > made.txt; git add .; git -c user.name=t -c user.email=t@t commit -qm x"
    session = drive(rig, shell(f"{commit}; echo y > 'open 新.txt'"), say("Done."), mode="yes")[0].session
    uncommitted, committed = said(rig, session, "/diff").split("which are committed")
    assert ("+y" in uncommitted, "+x" in uncommitted) == (True, False)
    assert ("+y" in committed, "+x" in committed) == (False, True)


@pytest.mark.slow
def test_outside_git_a_sub_agents_rewound_errand_is_not_among_the_changes(rig):
    def delegate(file):
        asked = call("invoke_agent", agent_name="coder", prompt="Write.", session_id="helper")
        return asked, create(file, "text\n"), say("Written."), say("Done.")

    session = drive(rig, *delegate("kept.txt"), mode="yes")[0].session
    drive(rig, *delegate("undone.txt"), mode="yes", resume=session)
    assert rig.cli("rewind", session, "--turn", "2").returncode == 0
    shown = said(rig, session, "/diff")
    assert "kept.txt" in shown and "undone.txt" not in shown
