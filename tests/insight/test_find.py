"""Searching a session, and its timeline."""

import pytest

from glasshound.core import events
from glasshound.core.messages import ToolCallRequest
from glasshound.insight.find import FindQuery, find, locate, tools_called
from glasshound.insight.timeline import Timeline
from glasshound.journal.store import Journal
from support.recorded import record, run_start
from support.rig import lines
from support.scripted import call, say, shell


@pytest.fixture
def journal():
    with Journal() as journal:
        yield journal


def step(name, arguments, observation, outcome="ok", changed=(), thinking="", reply=""):
    yield events.StepStart()
    yield events.Parsed(thinking, reply, (ToolCallRequest("same", name, arguments),))
    yield events.ToolCall("same", name, arguments)
    yield events.ToolResult("same", name, outcome, observation, changed=changed)


@pytest.fixture
def session(tmp_path):
    return record(
        tmp_path,
        [
            run_start(tmp_path, "Find the PEAR."),
            *step("read_file", {"file_path": "src/A.py"}, "ßß pear\n梨子 Pear", thinking="A pear?", reply="No pear."),
            *step("shell", {"command": 'echo "pear" > b.py'}, "." * 500 + "\nIt broke.", "failed", ("made.txt",)),
            events.Steering("Pears first."),
            events.Error("export.nothing_yet"),
            events.RunEnd("error", ""),
        ],
    )


def hits(journal, session, **query):
    found = find(journal, session, FindQuery(**query), "en")
    assert found.total == len(found.hits)
    return [(*hit.passage.place[:2], hit.passage.kind, hit.match) for hit in found.hits]


def test_every_occurrence_is_found_in_order_in_any_case(journal, session):
    assert hits(journal, session, text="peAr") == [
        ("turn", 1, "prompt", "PEAR"),
        ("step", 1, "thinking", "pear"),
        ("step", 1, "reply", "pear"),
        ("step", 1, "result", "pear"),
        ("step", 1, "result", "Pear"),
        ("step", 2, "call", "pear"),
        ("step", 2, "steering", "Pear"),
    ]


@pytest.mark.parametrize(
    ("text", "match"), [("梨", "梨"), ("SSSS P", "ßß p"), ('echo "pear"', r"echo \"pear\""), ("pear?", "pear?")]
)
def test_a_phrase_is_taken_literally(journal, session, text, match):
    assert [hit[-1] for hit in hits(journal, session, text=text)] == [match]


def test_a_page_of_hits_may_begin_inside_a_passage(journal, session):
    total, (first, second) = find(journal, session, FindQuery("pear"), "en", skip=4, limit=2)
    assert total == 7
    assert first[1:] == (1, "梨子 ", "Pear", "")
    assert second.passage.kind == "call"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ({"tool": "shell"}, [(2, "call")]),
        ({"file": "a.PY"}, [(1, "call")]),
        ({"file": "b.py"}, [(2, "call")]),
        ({"file": "made.txt"}, [(2, "call")]),
        ({"failed": True}, [(2, "result"), (2, "error")]),
        ({"failed": True, "tool": "read_file"}, []),
        ({"failed": True, "text": "pear"}, [(2, "call")]),
    ],
)
def test_filters(journal, session, query, expected):
    assert [hit[1:3] for hit in hits(journal, session, **query)] == expected


def test_a_failure_is_quoted_by_its_end(journal, session):
    assert find(journal, session, FindQuery(failed=True), "en").hits[0].after.endswith("It broke.")


def test_a_result_that_a_fork_changed_is_found_beside_the_original(journal, tmp_path):
    fork = events.Fork("ancestor", 2, "mini", "scripted", str(tmp_path), "yes", results={"same": "A new fig."})
    session = record(tmp_path, [run_start(tmp_path), *step("shell", {}, "An old Fig."), fork])
    assert hits(journal, session, text="fig") == [("step", 1, "result", "fig"), ("step", 1, "result", "Fig")]


def test_a_fork_is_searched_with_its_shared_history_and_its_sub_agents(rig, monkeypatch):
    monkeypatch.setenv("GLASSHOUND_HOME", str(rig.home))
    delegate = call("invoke_agent", agent_name="coder", prompt="Help.")
    script = [delegate, shell("echo fig$((1+1))"), say("Helped."), say("A fig2 after the fork.")]
    ancestor = rig.events(*script, prompt="An old plum.")[0]["session"]
    rig.model.script[:] = [say("Another fig2.")]
    fork = lines(rig.cli("fork", ancestor, "--step", "2", "--prompt", "A new plum.", "--json").stdout)[-1]["session"]
    with Journal() as journal:
        inner, own = (hit.passage for hit in find(journal, fork, FindQuery("fig2"), "en").hits)
        assert [(place.number, place.agent) for place in inner.place.path] == [(1, ""), (1, "coder")]
        assert own.text == "Another fig2."
        assert [hit.before for hit in find(journal, fork, FindQuery("plum"), "en").hits] == ["A new "]
        assert tools_called(journal, fork) == ["agent_run_shell_command", "invoke_agent"]
        assert locate(journal, fork, "step", 1, inner.place.sub_agent) == inner.place
        assert locate(journal, fork, "step", 3, inner.place.sub_agent) is None


def test_a_column_of_the_timeline_sums_its_steps_and_leads_to_a_failure():
    timeline = Timeline()
    for number in range(1, 1001):
        stamps = {"step": number, "time": 10.0 * number + 2}
        outcome, changed = "failed" if number == 17 else "ok", ("a.py",) * (number in (12, 13))
        timeline.apply(events.StepStart(step=number, time=10.0 * number))
        timeline.apply(events.ModelEnd("stop", 1.0, usage=events.Usage(number, 1), **stamps))
        timeline.apply(events.ToolResult("call", "shell", outcome, "", changed=changed, **stamps))
    timeline.apply(events.Compaction("truncation", (), "", time=10_002.0))
    timeline.apply(events.ToolResult("killed", "shell", "interrupted", "", time=99_999.0))
    columns = timeline.columns(100)
    assert len(columns) == 100
    second, last = columns[1], columns[-1]
    assert (second.first, second.last, second.seconds, second.tokens) == (11, 20, 20.0, 20)
    assert (second.failures, second.edits, second.notable) == (1, 2, 17)
    assert (last.compactions, last.seconds) == (1, 20.0)
