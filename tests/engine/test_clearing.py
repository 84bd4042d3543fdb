import re

import pytest

from glasshound.insight.explain.analysis import explain
from support.driving import drive, of, outcomes
from support.scripted import call, say, shell


def reads(rig, count):
    for n in range(count):
        rig.write(f"{n}.txt", "".join(f"file {n} line {i} of some ordinary text\n" for i in range(300)))
    return [call("read_file", file_path=f"{n}.txt") for n in range(count)]


def test_old_reads_are_cleared_in_one_large_step_and_no_summary_is_needed(rig):
    rig.set_window(48_000)
    rig.write("web/AGENTS.md", "Use the quince formatter.")
    rig.write("web/app.js", "let a = 1\n" * 300)
    events = drive(rig, call("Read", file_path="web/app.js"), *reads(rig, 16), say("ok"))
    (cleared,) = of(events, "results_cleared")
    assert cleared.tokens > 10_000
    assert not of(events, "compaction")
    first, second, *_, last = rig.sent("tool")
    assert re.fullmatch(r"\[Cleared .* from read_file. Make the call again if you need them.\]", second)
    assert re.match(r"\[Cleared .* from Read\.", first)
    assert "quince formatter" in first
    assert "file 15 line 299" in last
    assert [step.cache_break.source for step in explain("", events).steps if step.cache_break] == ["clearing"]
    before = rig.model.requests[-1]["messages"]
    drive(rig, say("ok"), resume=events[0].session)
    assert rig.model.requests[-1]["messages"][: len(before)] == before


def test_a_file_whose_text_was_cleared_must_be_read_again_before_it_is_overwritten(rig):
    rig.set_window(48_000)
    steps = reads(rig, 16)
    writes = [call("create_file", file_path=f"{n}.txt", content="new", overwrite=True) for n in (0, 10)]
    events = drive(rig, *steps, *writes, say("ok"), mode="yes")
    assert of(events, "results_cleared")[0].seq > of(events, "tool_result")[10].seq
    assert outcomes(events)[-2:] == ["failed", "ok"]


def test_a_commands_output_keeps_its_ends_and_can_be_read_whole(rig):
    rig.set_window(48_000)

    def read_saved(body):
        return call("read_file", file_path=re.search(r"whole result: (\S+)", body["messages"][3]["content"])[1])

    rig.write(rig.home / "allow_rules.txt", "run seq *\n")
    drive(rig, shell("seq 7000 7900"), *reads(rig, 16), read_saved, say("ok"))
    note, *_, saved = rig.sent("tool")
    assert ["7000" in note, "7450" in note, "7900" in note] == [True, False, True]
    assert "7450" in saved


def test_a_summary_is_written_where_clearing_would_free_little(rig):
    rig.set_window(16_000)
    events = drive(rig, *reads(rig, 6), say("ok"))
    assert of(events, "compaction")
    assert not of(events, "results_cleared")


@pytest.mark.slow
def test_a_rewind_brings_the_results_back_and_replay_and_export_follow(rig):
    rig.set_window(48_000)
    steps = reads(rig, 16)
    session = drive(rig, *steps[:4], say("ok"))[0].session
    assert of(drive(rig, *steps[4:], say("ok"), resume=session), "results_cleared")
    assert rig.cli("replay", session).returncode == 0
    for form in ("jsonl", "atif", "otel", "html"):
        assert rig.cli("export", session, "--format", form).returncode == 0
    assert rig.cli("rewind", session, "--turn", "2").returncode == 0
    drive(rig, say("ok"), resume=session)
    assert "file 0 line 299" in rig.sent("tool")[0]
