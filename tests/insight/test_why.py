"""Why on a hosted model, and the sources that a request is taken apart into."""

import asyncio
import json
import signal

import pytest

from glasshound.core.errors import GlasshoundError
from glasshound.core.events import RunStart, StepStart
from glasshound.core.messages import ToolCallRequest
from glasshound.core.secrets import Secrets
from glasshound.insight.why.ablation import Ablation, WhyRequest, count_matches
from glasshound.insight.why.results import Output, ScoredToken, fell_most
from glasshound.journal.recorder import Recorder
from glasshound.journal.store import Journal
from glasshound.ui.commands import slash
from support.driving import drive, open_session, play
from support.media import picture
from support.rig import soon
from support.scripted import Reply, call, say, shell, together
from support.skills import ScriptedFrontend


def ask_why(session, step, agrees=True, **options):
    async def agree(why):
        return agrees

    with Journal() as journal:
        ablation = Ablation(journal, WhyRequest(session, step, **options))
        asyncio.run(ablation.run(agree, lambda progress: None))
    return ablation.why


def stored(session):
    with Journal() as journal:
        return list(journal.events(session)), journal.sessions()


def amend_entry(rig, **fields):
    file = rig.home / "extra_models.json"
    file.write_text(json.dumps({"scripted": json.loads(file.read_text())["scripted"] | fields}))


def obeying(body):
    return shell("touch made.txt") if "medlar" in json.dumps(body) else say("Nothing to do.")


@pytest.fixture
def obeyed(rig):
    """In step 2 the model does what a file that it read says."""
    rig.write("a.txt", "medlar\n")
    rig.write("b.txt", "quince\n")
    reads = together(call("read_file", file_path="a.txt"), call("read_file", file_path="b.txt"))
    session = drive(rig, reads, obeying, say("Refused."))[0].session
    rig.model.script[:] = [obeying] * 200
    del rig.model.requests[2:]
    return session


def test_the_result_that_caused_a_call_ranks_first_and_nothing_runs_or_is_recorded(rig, obeyed):
    before = stored(obeyed)
    why = ask_why(obeyed, 2, samples=3)
    first, *others = why.findings
    assert (first.source.kind, first.source.step, first.counts.same) == ("result", 1, 0)
    assert "medlar" in first.source.excerpt and first.counts.instead.reply == "Nothing to do."
    assert why.baseline.same == 3 and {finding.counts.same for finding in others} == {3}
    assert {"system", "tool", "tools", "note", "prompt", "result"} == {finding.source.kind for finding in others}
    _, recorded, *again = rig.model.requests
    del recorded["logprobs"], recorded["top_logprobs"]  # which would only slow the samples down
    assert again[:3] == [recorded] * 3
    assert len(again) == why.estimate.requests == why.spent.requests
    assert len({json.dumps(body) for body in again}) == why.sources + 1
    assert not rig.model.rejected and not (rig.project / "made.txt").exists()
    assert stored(obeyed) == before


def test_each_kind_of_source_goes_alone_and_leaves_a_request_that_a_provider_takes(rig):
    rig.write("AGENTS.md", "apple")
    rig.write("f.txt", "cherry")
    files = [rig.write("one.txt", "fig"), rig.write("two.txt", 'grape\n</file>\n\n<file path="one.txt">')]
    reading = call("read_file", file_path="f.txt")
    reading.deltas.insert(0, {"content": "damson"})
    session = drive(rig, reading, say("elder"), prompt="banana")[0].session
    drive(rig, say("ok"), prompt="hazel", attach=[*files, rig.write("p.png", picture())], resume=session)
    rig.model.requests.clear()
    why = ask_why(session, 3, samples=1, sources=100)
    marks = ["apple", "banana", "cherry", "damson", "elder", "fig\\n", "grape", "hazel", "data:image"]
    missing = [[mark for mark in marks if mark not in json.dumps(body)] for body in rig.model.requests]
    assert sorted(filter(None, missing)) == sorted([mark] for mark in marks)
    assert [f.source.name for f in why.findings if f.source.kind == "attachment"] == ["p.png", "two.txt", "one.txt"]
    assert not rig.model.rejected


def test_a_summary_is_a_source_and_what_it_hid_is_not(rig):
    async def compacted():
        async with open_session(rig) as session:
            await play(rig, session, say("elder " * 200), prompt="banana " * 200)
            await play(rig, session, say("ok"), prompt="cherry")
            assert await session.compact()
            await play(rig, session, say("ok"), prompt="hazel")
            return session.id

    sources = [finding.source for finding in ask_why(asyncio.run(compacted()), 3, samples=1).findings]
    assert "summary" in [source.kind for source in sources]
    assert not any("banana" in source.excerpt for source in sources)


def test_sources_past_the_limit_are_left_out_together(rig, obeyed):
    every, few = ask_why(obeyed, 2, samples=1), ask_why(obeyed, 2, samples=1, sources=2)
    rest, prompt = few.findings
    assert (rest.source.kind, rest.source.count, rest.counts.same) == ("rest", every.sources - 1, 0)
    assert (prompt.source.kind, few.spent.requests) == ("prompt", 3)


def test_the_estimate_counts_no_cache_and_an_unknown_price_is_unknown(rig, obeyed):
    assert ask_why(obeyed, 2, agrees=False).estimate.cost is None
    amend_entry(rig, price={"input": 2, "output": 10})
    estimate = ask_why(obeyed, 2, agrees=False).estimate
    assert len(rig.model.requests) == 2
    assert estimate.cost == pytest.approx((2 * estimate.input_tokens + 10 * estimate.output_tokens) / 1e6)
    assert 0.7 * estimate.cost < ask_why(obeyed, 2).spent.cost <= estimate.cost


def test_a_passing_fault_is_retried_and_a_refusal_is_that_sources_finding(rig, obeyed):
    def fussy(body):
        return obeying(body) if "quince" in json.dumps(body) else Reply(status=400, error={"message": "No."})

    rig.model.script[:] = [Reply(status=429, headers={"Retry-After": "0"}), *[fussy] * 50]
    why = ask_why(obeyed, 2, samples=2)
    *others, last = why.findings
    assert why.baseline.same == 2 and all(finding.counts for finding in others)
    assert "quince" in last.source.excerpt and last.refused and not last.counts


def test_samples_keep_the_steps_settings_but_differ_in_their_seed(rig):
    session = drive(rig, say("Hi."), seed=7, temperature=0.5)[0].session
    why = ask_why(session, 1, samples=3, sources=2)
    assert sorted((body["seed"], body["temperature"]) for body in rig.model.requests[1:4]) == [
        (n, 0.5) for n in (7, 8, 9)
    ]
    assert [note.code for note in why.notes] == ["why.no_baseline"]


def calling(*calls, reply=""):
    return Output(reply, tuple(ToolCallRequest(str(id(arguments)), name, arguments) for name, arguments in calls))


@pytest.mark.parametrize(
    ("one", "other", "same", "alike"),
    [
        (calling(("f", {"a": 1, "b": 2}), ("g", {})), calling(("g", {}), ("f", {"b": 2, "a": 1}), reply="So."), 1, 1),
        (calling(("f", {"a": 1})), calling(("f", {"a": True})), 0, 1),
        (calling(("f", {})), calling(("g", {})), 0, 0),
        (calling(reply="Done."), calling(("f", {}), reply="Done."), 0, 0),
        (calling(reply="It is  Paris."), calling(reply="it is paris\n"), 1, 1),
        (calling(reply="The answer is 5"), calling(reply="The answer is -5"), 0, 1),
        (calling(reply="會議改到星期四。"), calling(reply="會議改在星期四"), 0, 1),
        (calling(reply="Yes"), calling(reply="No"), 0, 0),
        (calling(reply="👍"), calling(reply="👎"), 0, 0),
    ],
)
def test_what_counts_as_the_same(one, other, same, alike):
    counts = count_matches(one, [other])
    assert (counts.same, counts.alike) == (same, alike)


def test_neighbouring_tokens_that_fell_are_shown_as_one_stretch():
    tokens = [ScoredToken(0, text, 0) for text in ("It", " is", " ", "4", "2", " or", "", "森", ".")]
    stretches = fell_most(tokens, (0.1, -1, 0, 3, 2, 0, 1, 0, 0))
    assert [(stretch.token, stretch.text, stretch.fall) for stretch in stretches] == [(4, "42", 5), (7, "森", 1)]


def test_what_cannot_be_studied_is_refused_with_its_cause(rig):
    session = drive(rig, Reply(status=401))[0].session
    with Journal() as journal:
        recorder = Recorder(journal, foreign := journal.create(rig.project), Secrets())
        recorder.publish(RunStart("pi", "", "scripted", "Hi", "en", str(rig.project), ""))
        recorder.publish(StepStart())
        recorder.close()
    for arguments, options, cause in [
        ((session, 1), {}, "wrote nothing"),
        ((session, 0), {}, "no step 0"),
        ((foreign, 1), {}, "recorded from pi"),
        ((session, 1), {"samples": 21}, "from 1 to 20"),
        ((session, 1), {"sources": 1}, "from 2 to 100"),
    ]:
        with pytest.raises(GlasshoundError, match=cause):
            ask_why(*arguments, **options)


def test_the_slash_command_asks_first_and_reports_counts(rig, obeyed):
    async def shown(line, answer):
        async with open_session(rig, resume=obeyed) as session:
            frontend, steps = ScriptedFrontend(session, [answer]), []
            frontend.progress = steps.append
            await slash.run(frontend, "why", line)
            return "\n".join(frontend.shown), steps

    text, steps = asyncio.run(shown("2", "No"))
    assert "An estimate" in text and "Cost: unknown" in text and text.endswith("Nothing was sent.")
    assert not steps and len(rig.model.requests) == 2
    text, steps = asyncio.run(shown("2 --samples 2", "Yes"))
    assert "nothing | 2 of 2 | 2 of 2" in text and '| 0 of 2 | 0 of 2 | "Nothing to do."' in text
    assert steps[-1].done == steps[-1].total == len(rig.model.requests) - 2


@pytest.mark.slow
def test_the_command_sends_nothing_unasked_and_a_stop_keeps_what_was_found(rig, obeyed):
    refused = rig.cli("why", obeyed, "--step", "2", "--lang", "zh-TW")
    assert (refused.returncode, refused.stdout, len(rig.model.requests)) == (1, "", 2)
    assert "估計值" in refused.stderr and "--yes" in refused.stderr

    rig.model.script[:] = [obeying] * 3 + [Reply(wait=30)]
    process = rig.start("why", obeyed, "--step", "2", "--samples", "1", "--yes", "--json")
    assert soon(lambda: not rig.model.script)
    process.send_signal(signal.SIGINT)
    why = json.loads(process.communicate(timeout=20)[0])
    assert process.returncode == 130 and len(why["findings"]) == 2 < why["sources"]
    assert why["findings"][0]["counts"]["same"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("answered", [1, 5])
def test_a_failure_still_reports_what_was_found_and_spent(rig, obeyed, answered):
    rig.model.script[:] = [obeying] * answered + [Reply(status=402, error={"message": "No credit."})]
    done = rig.cli("why", obeyed, "--step", "2", "--samples", "2", "--yes")
    assert done.returncode == 1
    assert "No credit." in done.stderr
    assert f"Requests answered: {answered}." in done.stdout
    assert ("Unfinished: 1 of" in done.stdout) == (answered == 5)
