"""An edit's new errors, from a small real server that can be slow, crash and lie."""

import asyncio
import os
import signal

import pytest

from glasshound.core.trust import Trust
from glasshound.extensions.language_servers import checker, sources
from support.driving import drive, of, open_session, play
from support.language_servers import HEADING, Toy, errors_in, results
from support.pi import lend_pi
from support.rig import is_running, soon
from support.scripted import call, edit, say, shell

READ = call("read_file", file_path="a.toy")
STYLES = [(), *(pytest.param(("push", one), marks=pytest.mark.slow) for one in ("versioned", "unversioned", "stale"))]


@pytest.mark.parametrize("habits", STYLES)
def test_only_new_errors_come_back_with_an_edit(rig, habits):
    Toy(rig, *habits)
    rig.write("a.toy", "one\nbad:old\n")
    broke, harmless = results(rig, edit("a.toy", "one", "meh\n\nbad:new"), edit("a.toy", "meh", "two\nmeh meh"))
    assert errors_in(broke) == ["a.toy:3: new is bad"]
    assert harmless == "Edited a.toy:1-2."


def test_errors_are_bounded_and_counted(rig):
    Toy(rig)
    content = "".join(f"bad:{number}{'x' * 1000}\n" for number in range(25))
    errors = errors_in(*results(rig, call("create_file", file_path="new/a.toy", content=content)))
    assert len(errors) == 11 and errors[-1] == "… and 15 more"
    assert max(map(len, errors)) < 400


def test_a_patch_is_checked_as_a_whole(rig):
    Toy(rig)
    rig.write("a.toy", "one\n")
    patch = "*** Update File: a.toy\n-one\n+bad:x\n+bad:y\n*** Add File: b.toy\n+ok:x\n+bad:z"
    (result,) = results(rig, call("apply_patch", input=f"*** Begin Patch\n{patch}\n*** End Patch"))
    assert errors_in(result) == ["a.toy:2: y is bad", "b.toy:2: z is bad"]


def test_a_file_with_a_bom_and_crlf_has_the_same_lines(rig):
    Toy(rig)
    rig.write("設 定.toy", "\ufeffbad:old\r\n\x0c\u2028\r\none\r\n")
    assert errors_in(*results(rig, edit("設 定.toy", "one", "bad:新"))) == ["設 定.toy:3: 新 is bad"]


def test_the_built_in_syntax_check_is_not_repeated_and_hides_nothing(rig):
    Toy(rig, suffixes=[".py"])
    rig.write("a.py", "x = 1\n")
    broke, mended = results(rig, edit("a.py", "x = 1", "x = (1  # bad:name"), edit("a.py", "(1", "1"))
    assert "syntax error" in broke and HEADING not in broke
    assert errors_in(mended) == ["a.py:1: name is bad"]


@pytest.mark.slow
def test_a_command_is_checked_where_it_changes_a_file_that_was_read(rig):
    toy = Toy(rig)
    rig.write("a.toy", "bad:old\n")
    gone = rig.write("gone.toy", "")
    first = edit("a.toy", "bad:old", "one bad:old")
    *_, changed = results(rig, first, shell(f"echo bad:new >> a.toy; echo bad:unread > b.toy; rm {gone}"))
    assert errors_in(changed) == ["a.toy:2: new is bad"]
    assert toy.logged("watched")[-1] == {"a.toy": 2, "b.toy": 1, "gone.toy": 3}


def test_what_the_user_changes_reaches_the_server_and_is_not_blamed_on_the_model(rig):
    Toy(rig)
    one, other = rig.write("a.toy", "one\n"), rig.write("b.toy", "two\n")

    def user_edits(_):
        one.write_text("uno\nbad:users\n")
        other.write_text("ok:x\n")
        return READ

    script = edit("b.toy", "two", "dos"), edit("a.toy", "one", "uno"), user_edits, edit("a.toy", "uno", "bad:x bad:y")
    assert errors_in(results(rig, *script)[-1]) == ["a.toy:1: y is bad"]


def test_an_error_that_another_files_change_caused_is_not_blamed_on_the_next_edit(rig):
    Toy(rig)
    rig.write("a.toy", "one\nbad:x\n")
    rig.write("b.toy", "ok:x\n")
    script = edit("a.toy", "one", "two"), call("delete_file", file_path="b.toy"), edit("a.toy", "two", "three")
    assert not any(map(errors_in, results(rig, *script)))


def test_a_project_too_large_to_scan_often_is_still_kept_in_step(rig, monkeypatch):
    toy = Toy(rig)
    rig.write("a.toy", "one\n")
    monkeypatch.setattr(sources, "SLOW_SCAN_SECONDS", 0)
    create = call("create_file", file_path="b.toy", content="")
    results(rig, edit("a.toy", "one", "two"), create, shell("touch c.toy"), edit("a.toy", "two", "three"))
    assert {"b.toy": 1} in toy.logged("watched")
    assert toy.logged("watched")[-1]["c.toy"] == 1


def late(rig, monkeypatch, *habits):
    """Return a server that is too slow for the first edit, and a step that lets it catch up."""
    toy = Toy(rig, *habits)
    rig.write("a.toy", "one\n")
    toy.hold.touch()
    monkeypatch.setattr(checker, "WAIT_SECONDS", 0.05)

    def catch_up(reply):
        def step(_):
            toy.hold.unlink()
            monkeypatch.setattr(checker, "WAIT_SECONDS", 40)
            return reply

        return step

    return catch_up


def told(rig, *script):
    events = drive(rig, *script, mode="yes")
    texts = [event.observation for event in events if event.type in ("tool_result", "reminder")]
    return [errors_in(text) for text in texts]


def test_late_errors_reach_the_model_before_its_answer_stands(rig, monkeypatch):
    catch_up = late(rig, monkeypatch)
    script = edit("a.toy", "one", "bad:x"), edit("a.toy", "bad:x", "\nbad:x"), catch_up(say("Done.")), say("Oh.")
    assert told(rig, *script) == [[], [], ["a.toy:2: x is bad"]]


@pytest.mark.slow
def test_late_errors_come_with_a_later_result_and_only_once(rig, monkeypatch):
    catch_up = late(rig, monkeypatch)
    waits = [shell(f"sleep 0.{tenths}") for tenths in range(3, 9)]
    found = told(rig, edit("a.toy", "one", "bad:x"), catch_up(READ), *waits, say("Done."))
    assert [errors for errors in found if errors] == [["a.toy:1: x is bad"]]
    assert len(found) == 8


@pytest.mark.slow
@pytest.mark.parametrize("habits", [(), ("push", "unversioned")])
@pytest.mark.parametrize("mend", [edit("a.toy", "bad:x", "two"), shell("echo one > a.toy"), shell("echo ok:x > b.toy")])
def test_an_error_that_was_mended_meanwhile_is_never_reported(rig, monkeypatch, habits, mend):
    catch_up = late(rig, monkeypatch, *habits)
    assert not any(told(rig, edit("a.toy", "one", "bad:x"), mend, catch_up(say("Done."))))


def test_a_finding_that_waits_is_checked_again_after_another_file_changes(rig, monkeypatch):
    catch_up = late(rig, monkeypatch)

    async def two_turns():
        async with open_session(rig, mode="yes") as session:
            await play(rig, session, edit("a.toy", "one", "bad:x bad:y"), say("Done."))
            catch_up(None)(None)
            await asyncio.sleep(0.3)
            rig.write("b.toy", "ok:x")
            return await play(rig, session, say("Yes."), say("Oh."))

    assert [errors_in(one.observation) for one in of(asyncio.run(two_turns()), "reminder")] == [["a.toy:1: y is bad"]]


@pytest.mark.slow
def test_errors_that_follow_a_first_empty_part_are_not_lost(rig):
    Toy(rig, "push", "in_parts")
    create = call("create_file", file_path="a.toy", content="bad:x")
    found = told(rig, create, shell("sleep 2"), edit("a.toy", "bad:x", "bad:x bad:y"), say("Done."))
    assert [error for errors in found for error in errors] == ["a.toy:1: x is bad", "a.toy:1: y is bad"]


def test_a_server_that_crashed_is_started_again(rig):
    toy = Toy(rig, "crash_once")
    rig.write("a.toy", "one\n")
    assert errors_in(*results(rig, edit("a.toy", "one", "bad:x"))) == ["a.toy:1: x is bad"]
    assert len(toy.logged("pid")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("habits", ["crash", "garbage", "flood", "nonsense push"])
def test_a_broken_server_is_given_up_and_the_user_is_told_once(rig, habits):
    toy = Toy(rig, *habits.split())
    rig.write("a.toy", "one\n")
    events = drive(rig, edit("a.toy", "one", "bad:x"), edit("a.toy", "x", "y"), say("Done."), mode="yes")
    assert [result.observation for result in of(events, "tool_result")] == ["Edited a.toy."] * 2
    (notice,) = of(events, "notice")
    assert notice.code == "lsp.failed" and (habits != "crash" or notice.data["cause"] == "The toy broke.")
    assert len(toy.logged("pid")) == 3 and not any(map(is_running, toy.logged("pid")))


def test_an_answer_of_the_wrong_shape_is_ignored(rig):
    Toy(rig, "nonsense")
    rig.write("a.toy", "one\n")
    assert results(rig, edit("a.toy", "one", "bad:x")) == ["Edited a.toy."]


def test_nothing_runs_in_an_untrusted_project_and_one_hint_says_how_to_change_that(rig):
    toy = Toy(rig, trusted=False)
    rig.write("a.toy", "one\n")
    assert not of(drive(rig, READ, call("create_file", file_path="a.txt", content="x"), mode="yes"), "notice")
    script = edit("a.toy", "one", "bad:x"), edit("a.toy", "x", "y"), call("find_symbol", name="bad")
    events = drive(rig, *script, mode="yes")
    assert [notice.code for notice in of(events, "notice")] == ["lsp.hint"]
    assert "glasshound trust" in of(events, "tool_result")[-1].observation
    assert not toy.logged("pid")


def test_a_server_stops_when_trust_is_taken_back(rig):
    toy = Toy(rig)
    rig.write("a.toy", "one\n")

    def revoke(_):
        Trust(rig.project).revoke()
        return edit("a.toy", "two", "bad:x")

    def has_stopped(_):
        return shell(f"echo {soon(lambda: not is_running(*toy.logged('pid')))}")

    _, unchecked, stopped = results(rig, edit("a.toy", "one", "two"), revoke, has_stopped)
    assert unchecked == "Edited a.toy." and stopped.startswith("True")


def test_the_plugin_can_be_disabled(rig):
    toy = Toy(rig)
    rig.write("a.toy", "one\n")
    assert results(rig, READ, edit("a.toy", "one", "bad:x"), disabled_plugins="language_servers")[1] == "Edited a.toy."
    assert not toy.logged("pid")


def test_files_that_are_secret_or_outside_the_project_are_not_shown_to_a_server(rig):
    toy = Toy(rig)
    results(rig, *(call("create_file", file_path=name, content="bad:x") for name in (".ssh/a.toy", "../a.toy")))
    assert not toy.logged("pid")


@pytest.mark.slow
def test_a_read_starts_the_server_without_keys_and_a_kill_ends_it(rig):
    toy = Toy(rig, "stubborn")
    rig.write("a.toy", "one\n")
    rig.env |= {"OPENAI_API_KEY": "sk-abcdefghijklmnop1234", "GITHUB_TOKEN": "ghp_abcdefghijklmnop1234"}
    process = rig.begin(READ, shell("sleep 60"))
    assert soon(lambda: toy.logged("pid"))
    assert "abcdefghijklmnop" not in str(toy.logged("environment"))
    os.kill(process.pid, signal.SIGKILL)
    assert soon(lambda: not is_running(*toy.logged("pid")))


@pytest.mark.slow
def test_a_server_starts_again_once_a_package_is_installed(rig):
    toy = Toy(rig)
    rig.write("a.toy", "one\n")
    results(rig, edit("a.toy", "one", "two"), shell("mkdir -p node_modules/left-pad"), edit("a.toy", "two", "three"))
    assert len(toy.logged("pid")) == 2


def test_a_sub_agent_gets_the_errors_of_its_own_edits(rig):
    Toy(rig)
    rig.write("a.toy", "one\n")
    results(rig, call("invoke_agent", agent_name="coder", prompt="Edit."), edit("a.toy", "one", "bad:x"), say("Did."))
    assert "a.toy:1: x is bad" in rig.model.requests[2]["messages"][-1]["content"]


@pytest.mark.pi
def test_edits_are_checked_under_pi_too(rig, monkeypatch):
    lend_pi(rig, monkeypatch)
    Toy(rig, suffixes=[".py"])
    (result,) = results(rig, call("write", path="a.py", content="x = (  # bad:syntax\n"), harness="pi")
    assert errors_in(result) == ["a.py:1: syntax is bad"]
