"""`explain`, on turns of the scripted model and on sessions as other harnesses record them."""

import asyncio
import json

import msgspec
import pytest

from glasshound.core import events
from glasshound.core.messages import PromptSection, ToolCallRequest, ToolSpec
from glasshound.insight.explain.analysis import explain_stored
from glasshound.insight.fork import LATEST
from glasshound.journal.store import Journal
from glasshound.ui.render.explain import ExplanationReport
from support.driving import drive, of, open_session, play
from support.forking import forked
from support.recorded import record, run_start
from support.scripted import call, edit, say, shell


def explained(session):
    with Journal() as journal:
        return explain_stored(journal, session)


def causes(found):
    return {step.step: step.cache_break.kind for step in found.breaks}


def read(path):
    return call("read_file", file_path=path)


def step(body, *, usage=None, cost=None, thinking="", calls=()):
    """With only the events that any harness has. A text stands for a local model's prompt."""
    yield events.StepStart()
    yield events.Context(body, len(body), 0) if isinstance(body, str) else events.Request(body)
    yield events.ModelEnd("stop", 0.5, usage=usage and events.Usage(*usage), cost=cost)
    yield events.Parsed(thinking, "Fine.", calls)
    for one in calls:
        yield events.ToolCall(one.id, one.name, one.arguments)
        yield events.ToolResult(one.id, one.name, "ok", "x" * 400)


def recorded(rig, *steps):
    happenings = [event for one in steps for event in ([one] if isinstance(one, events.Event) else one)]
    return explained(record(rig.project, [run_start(rig.project), *happenings, events.RunEnd("no_tool_call", "")]))


def chat(*texts, **fields):
    return {"model": "m", "messages": [{"role": "user", "content": text} for text in texts], **fields}


def test_sources_add_up_to_what_the_model_reported_and_waste_is_named(rig):
    rig.write("AGENTS.md", "Use tabs. " * 100)
    rig.write("big.txt", "word\n" * 900)
    rig.write("small.txt", "hi")
    happened = drive(rig, read("big.txt"), read("small.txt"), read("big.txt"), say("Done."))
    found = explained(happened[0].session)
    reported = [end.usage.input_tokens for end in of(happened, "model_end")]
    assert [sum(one.sources.values()) for one in found.steps] == reported
    assert found.total.input_tokens == sum(reported) and found.estimated and not found.breaks
    rules = next(source for source in found.sources if source.endswith("AGENTS.md"))
    assert 200 < found.steps[0].sources[rules] < 350
    assert "result:read_file" not in found.steps[0].sources and found.steps[1].sources["result:read_file"] > 900

    assert [(one.arguments, one.steps) for one in found.waste.repeated_calls] == [({"file_path": "big.txt"}, [1, 3])]
    assert {one.step: one.sent for one in found.waste.largest_results} == {1: 3, 2: 2, 3: 1}
    assert found.waste.largest_results[-1].step == 2
    unused = {tool.name: tool.steps for tool in found.waste.unused_tools}
    assert "read_file" not in unused and unused["list_files"] == 4


def test_asking_again_after_a_change_or_for_another_answer_is_no_waste(rig):
    rig.write("a.txt", "old\n")
    count = "echo x >> n; wc -l < n"
    script = (shell("true"), read("a.txt"), edit("a.txt", "old", "new"), shell("true"), shell(count), shell(count))
    assert not explained(drive(rig, *script, say("Done."), mode="yes")[0].session).waste.repeated_calls


def test_the_command_names_a_changed_rules_file_and_leaves_out_what_nobody_measured(rig):
    rules = rig.write("AGENTS.md", "Use tabs.")
    session = drive(rig, call("list_files"), say("ok"))[0].session
    rules.write_text("Use spaces.")
    drive(rig, say("ok"), resume=session)
    steps = json.loads(rig.cli("explain", session[:6], "--json").stdout)["steps"]
    assert [one["cache_break"] for one in steps[:2]] == [None, None]
    assert steps[2]["cache_break"]["source"].endswith("AGENTS.md") and steps[2]["estimated"]
    assert not {"cost", "known_cost", "cached_tokens"} & set(steps[0]["total"])
    shown = rig.cli("explain", session, "--step", "3", "--lang", "zh-TW").stdout
    assert "指示有所變動" in shown and "≈" in shown and "$" not in shown
    refused = rig.cli("explain", session, "--step", "9")
    assert refused.returncode == 1 and "no step 9: the session has 3" in refused.stderr


def test_a_summary_is_billed_apart_and_breaks_the_cache(rig):
    rig.write("a.txt", "word\n" * 900)

    async def turns():
        async with open_session(rig) as session:
            await play(rig, session, read("a.txt"), say("One."))
            await play(rig, session, say("Two."))
            assert await session.compact()
            await play(rig, session, read("a.txt"), say("Three."))
            return session.id, session.recorder.spend

    session, spend = asyncio.run(turns())
    found = explained(session)
    assert causes(found) == {4: "compaction"} and len(found.steps) == 5
    assert found.summaries.requests == 1 and found.total.input_tokens == spend.input_tokens
    assert "result:read_file" not in found.steps[3].sources and not found.waste.repeated_calls
    assert found.steps[0].calls[0].sent == 2


def test_a_sub_agents_requests_are_billed_to_the_step_that_called_it(rig):
    delegate = call("invoke_agent", agent_name="coder", prompt="Look.")
    found = explained(drive(rig, delegate, call("list_files"), say("Seen."), say("Done."))[0].session)
    assert [(one.own.requests, one.sub_agents.requests) for one in found.steps] == [(1, 2), (1, 0)]
    assert found.total.output_tokens == 4 * 8


def test_a_fork_inherits_steps_and_breaks_the_cache_only_by_a_change(rig):
    rig.write("a.txt", "word\n" * 900)
    session = drive(rig, read("a.txt"), call("list_files"), say("Done."))[0].session
    plain = explained(forked(session, 3)[0].session)
    shared = sum(step.session != plain.session for step in plain.steps)
    assert (shared, plain.inherited.requests, plain.total.requests, causes(plain)) == (2, 2, 3, {})
    first = plain.steps[0].calls[0].call_id
    changed = explained(forked(session, 3, results={first: "short"})[0].session)
    assert causes(changed) == {3: "fork"} and changed.steps[2].sources["result:read_file"] < 20
    unread = explained(forked(session, 3, results={LATEST: "short"})[0].session)
    assert causes(unread) == {}  # no request had held that result yet


def test_a_rewound_turn_stays_on_the_bill_and_leaves_the_sources(rig):
    found = recorded(
        rig,
        step(chat("a"), usage=(10, 1), cost=0.25, calls=(ToolCallRequest("1", "look", {}),)),
        step(chat("a", "b"), usage=(110, 1), cost=0.25),
        events.RunEnd("no_tool_call", ""),
        events.Rewind(1, True, False, rewound=(1,)),
        run_start(rig.project, "Other."),
        step(chat("c"), usage=(5, 1), cost=0.5),
    )
    assert [one.rewound for one in found.steps] == [True, True, False] and found.total.cost == 1
    assert causes(found) == {3: "rewind"} and found.steps[2].sources == {"user": 5}
    assert ExplanationReport(found, "en").totals().rows[-1][::5] == ("of it, in rewound turns", "$0.5000")


MARKED = [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (chat("a"), chat("a", "b"), None),
        (chat(MARKED), chat("a", MARKED), None),
        (chat("a", "b"), chat("a", "c", "d"), ("request", "messages[1]")),
        (chat("a", tools=[1]), chat("a", "b", tools=[1, 2]), ("instructions", "tools")),
        (chat("a"), chat("a", "b", model="other"), ("model", "model")),
        (chat("a"), chat("a", "b", reasoning_effort="high"), ("setting", "reasoning_effort")),
        ({"input": "a"}, {"input": "b", "previous_response_id": "r"}, None),
        ({"contents": [None, 3]}, {"contents": [None, [4]]}, ("request", "contents[1]")),
        ("<user>a", "<user>a<model>b", None),
        ("<user>a<eot>", "<user>a<model>b", ("template", "text[8]")),
    ],
)
def test_requests_alone_show_where_the_cache_broke(rig, first, second, expected):
    broken = recorded(rig, step(first), step(second)).steps[1].cache_break
    assert (broken and (broken.kind, broken.at)) == expected


def test_a_template_that_drops_thinking_breaks_the_cache(rig):
    assert causes(recorded(rig, step("a", thinking="Hmm."), step("a Fine. b"))) == {2: "thinking"}
    assert causes(recorded(rig, step("a", thinking="Hmm."), step("a Hmm. Fine. b"))) == {}


def test_a_cache_that_was_lost_is_told_from_one_that_never_began(rig):
    usages = [(900, 1, 0), (2000, 1, 0), (2100, 1, 1900), (2200, 1, 0)]
    found = recorded(rig, *(step(chat(*"abcd"[: n + 1]), usage=usage) for n, usage in enumerate(usages)))
    assert causes(found) == {4: "expired"} and found.total.cached_tokens == 1900


def test_another_harness_need_not_say_what_changed_or_keep_its_call_ids_apart(rig):
    def instructions(text):
        return events.Instructions(
            (PromptSection("agent:pi", "Help."), PromptSection("rules:R.md", text)), (ToolSpec("ls", "", {}),)
        )

    calls = (ToolCallRequest("0", "ls", {}),)
    found = recorded(
        rig,
        instructions("Tabs."),
        step(chat("a", system="Tabs."), usage=(50, 1), calls=calls),
        instructions("Spaces."),
        step(chat("a", "b", system="Spaces."), usage=(9000, 1), calls=calls),
        step(chat("a", "b", "c", system="Spaces.")),
    )
    assert found.steps[1].cache_break.source == "rules:R.md" and len(found.breaks) == 1
    assert found.steps[1].sources["unknown"] > 8000  # far more was sent than is on record
    assert [one.calls[0].sent for one in found.steps[:2]] == [2, 1]
    assert found.waste.repeated_calls[0].steps == [1, 2]


def test_a_partly_known_bill_says_so(rig):
    found = recorded(rig, step(chat("a"), usage=(10, 2), cost=0.5), step(chat("a", "b")))
    total = {"requests": 2, "input_tokens": 10, "output_tokens": 2, "known_cost": 0.5, "unpriced": 1, "unmeasured": 1}
    assert msgspec.to_builtins(found.total) == total
    assert ExplanationReport(found, "en").totals().rows == [("Total", "2", "10 + ?", "-", "2 + ?", "$0.5000 + ?")]


def test_a_local_models_counts_are_exact(rig):
    def counted(text, calls=(), **shares):
        start, _, *rest = step(text, calls=calls)
        exact = tuple(events.Share(source, tokens) for source, tokens in shares.items())
        return [start, events.Context(text, sum(shares.values()), 0, exact), *rest]

    found = recorded(
        rig, counted("a", (ToolCallRequest("1", "ls", {}),), user=3), counted("ab", user=3, **{"result:ls": 77})
    )
    assert not found.estimated and found.sources == {"result:ls": 77, "user": 6}
    assert [(one.tokens, one.estimated) for one in found.waste.largest_results] == [(77, False)]


@pytest.mark.slow
def test_explain_names_what_broke_the_cache(rig):
    rules = rig.write("AGENTS.md", "Use tabs.")
    session = rig.events(call("list_files"), say("ok"))[0]["session"]
    rules.write_text("Use spaces.")
    rig.turn(say("ok"), flags="--yes -c")
    steps = json.loads(rig.cli("explain", session, "--json").stdout)["steps"]
    assert steps[1]["cache_break"] is None and "AGENTS.md" in steps[2]["cache_break"]["source"]
