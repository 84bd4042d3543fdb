import asyncio
import json
import random
from itertools import chain, repeat

import pytest

from glasshound.core.turn_commands import Steer, Stop
from glasshound.journal.store import Journal
from support.driving import drive, of, open_session, play
from support.scripted import Reply, call, say, shell, together


def write_files(rig, count, lines=60):
    for n in range(count):
        rig.write(f"{n}.txt", "".join(f"file {n} line {i} of some ordinary text\n" for i in range(lines)))


def reads(*numbers):
    return together(*(call("read_file", file_path=f"{n}.txt") for n in numbers))


@pytest.mark.parametrize("strategy", ["summarization", "truncation"])
def test_a_steps_calls_and_results_are_kept_or_hidden_together(rig, strategy):
    rig.set_window(12_000)
    write_files(rig, 36)
    steps = [reads(n, n + 1, n + 2) for n in range(0, 36, 3)]
    events = drive(rig, *steps, say("Read them."), prompt="Mind the quince.", compaction_strategy=strategy)
    assert events[-1].reply == "Read them." and len(of(events, "compaction")) >= 2
    assert {compaction.strategy for compaction in of(events, "compaction")} == {strategy}
    assert "Mind the quince." in rig.sent("user")
    assert ("A short summary" in rig.sent("user")[0]) == (strategy == "summarization")
    last = rig.model.requests[-1]["messages"]
    rig.turn(say("ok"), flags="-c")
    assert rig.model.requests[-1]["messages"][: len(last)] == last
    assert len(rig.sent("tool")) % 3 == 0
    assert "file 0 line 59" in rig.cli("events", events[0].session).stdout


@pytest.mark.parametrize("status", [400, 500])
def test_a_server_whose_roles_must_alternate_gets_the_summary_and_the_prompt_as_one_message(rig, status):
    usual = rig.model.answer

    def strict(body, tokens):
        if [message["role"] for message in body["messages"][1:3]] == ["user", "user"]:
            return Reply(status=status, error={"message": "Conversation roles must alternate user/assistant/user/..."})
        return usual(body, tokens)

    rig.model.answer = strict
    rig.set_window(8000)
    session = drive(rig, say("zz " * 9500))[0].session
    assert drive(rig, say("Went on."), prompt="Go on.", resume=session)[-1].reply == "Went on."
    (sent,) = rig.sent("user")
    assert "A short summary" in sent
    assert sent.endswith("Go on.")


def test_a_server_that_takes_no_user_message_after_a_result_gets_a_reply_between_them(rig):
    usual = rig.model.answer

    def strict(body, tokens):
        if "tool user" in " ".join(message["role"] for message in body["messages"]):
            return Reply(status=400, error={"message": "Unexpected role 'user' after role 'tool'"})
        return usual(body, tokens)

    rig.model.answer = strict
    session = drive(rig, shell("true"), mode="yes", max_steps=1)[0].session
    assert drive(rig, say("Went on."), resume=session)[-1].reply == "Went on."
    assert [message["role"] for message in rig.model.requests[-1]["messages"][-3:]] == ["tool", "assistant", "user"]


def test_recent_tokens_are_protected(rig):
    rig.set_window(20_000)
    write_files(rig, 90, lines=18)  # each is too short to be cleared
    kept = {}
    for protected in (1500, 9000):
        events = drive(rig, *(reads(n, n + 1, n + 2) for n in range(0, 90, 3)), protected_token_count=protected)
        step = next(e for e in of(events, "model_end") if e.step and e.seq > of(events, "compaction")[0].seq)
        kept[protected] = step.usage.input_tokens - of(events, "model_end")[0].usage.input_tokens
    assert 700 < kept[1500] < 1800 and 8000 < kept[9000] < 9500


def test_a_window_smaller_than_the_catalog_says_is_learnt_from_the_provider(rig):
    rig.model.window = 6000
    write_files(rig, 30)
    events = drive(rig, *map(reads, range(30)), say("Finished."))
    causes = [start.cause for start in of(events, "compaction_start")]
    assert events[-1].reply == "Finished." and causes[0] == "window_full" and set(causes[1:]) == {"threshold"}
    assert {compaction.strategy for compaction in of(events, "compaction")} == {"summarization"}


def test_one_result_larger_than_the_window_is_shortened(rig):
    rig.model.window = 5000  # reads keep to a window that the catalog knows of
    write_files(rig, 1, lines=700)
    assert drive(rig, reads(0), say("ok"))[-1].reply == "ok"
    assert "line 0 of" in rig.sent("tool")[0] and "characters left out" in rig.sent("tool")[0]


def test_a_prompt_larger_than_the_window_is_an_error_that_costs_no_history(rig):
    rig.set_window(6000)
    session = drive(rig, say("Noted."), prompt="Mind the quince.")[0].session
    failed = drive(rig, prompt="word " * 20_000, resume=session)
    assert failed[-1].stop_reason == "error" and not of(failed, "compaction")
    assert drive(rig, say("ok"), resume=session)[-1].reply == "ok"


def test_a_prompt_that_nearly_fills_the_window_gets_all_of_it(rig):
    rig.set_window(30_000)
    session = drive(rig, say("word " * 8000))[0].session
    assert drive(rig, say("ok"), prompt="word " * 20_500, resume=session)[-1].reply == "ok"


UNUSABLE = {
    "empty": say(" \n"),
    "thinking": Reply([{"reasoning_content": "Let me think."}]),
    "cut": Reply([{"content": "The user wants"}], "length"),
}
REFUSED = {status: Reply(status=status, error={"message": "No."}) for status in (400, 401)}


def summarise_with(rig, server, summaries):
    """The requests for a summary, which get these answers in turn."""
    asked, answer, summaries = [], rig.model.answer, iter(summaries)

    def answer_or_summarise(body, size):
        if "tools" in body:
            return answer(body, size)
        asked.append(body)
        return next(summaries)

    server.setattr(rig.model, "answer", answer_or_summarise)
    return asked


@pytest.mark.parametrize("fault", [*UNUSABLE, *REFUSED])
def test_history_is_never_dropped_without_a_summary(rig, monkeypatch, fault):
    rig.set_window(8000)
    session = drive(rig, say("zz " * 9500), prompt="Mind the quince.")[0].session
    with monkeypatch.context() as server:
        summarise_with(rig, server, repeat((UNUSABLE | REFUSED)[fault]))
        events = drive(rig, resume=session)
    assert events[-1].stop_reason == "error"
    assert not of(events, "compaction")
    drive(rig, resume=session)
    assert "A short summary" in rig.sent("user")[0]


@pytest.mark.parametrize("fault", UNUSABLE)
def test_an_unusable_part_of_a_summary_is_asked_for_again(rig, monkeypatch, fault):
    session = None
    for _ in range(8):
        session = drive(rig, say("zz " * 1500), resume=session)[0].session
    rig.set_window(8000)
    asked = summarise_with(rig, monkeypatch, chain([say("The quince."), UNUSABLE[fault]], repeat(say("Notes."))))
    assert drive(rig, resume=session)[-1].stop_reason == "no_tool_call"
    assert "Notes so far:\nThe quince." in asked[2]["messages"][-1]["content"]
    assert asked[2]["messages"] != asked[1]["messages"]


def test_a_window_too_small_for_the_agent_says_so(rig):
    rig.set_window(1500)
    assert "a larger window" in of(drive(rig, toolset="full"), "error")[0].worded("en")


@pytest.mark.parametrize(
    ("edit", "left"),
    [
        (lambda session: session.history.pop(), ["one", "two"]),
        (lambda session: session.history.pop(9), []),
        (lambda session: session.history.truncate(1), ["three"]),
        (
            lambda session: session.history.hide("prune", [session.recorder.conversation.exchanges[3].seq]),
            ["one", "three"],
        ),
    ],
)
def test_history_edits_hide_from_the_model_and_not_from_the_journal(rig, edit, left):
    async def work():
        async with open_session(rig) as session:
            for prompt in ("one", "two", "three"):
                await play(rig, session, call("list_files"), say("ok"), prompt=prompt)
            assert edit(session)
            return session.id

    session = asyncio.run(work())
    drive(rig, prompt="four", resume=session)
    assert rig.sent("user") == [*left, "four"]
    with Journal() as journal:
        assert [start.prompt for start in of(journal.events(session), "run_start")] == ["one", "two", "three", "four"]


def test_compacting_by_hand_works_on_a_short_history(rig):
    async def work():
        async with open_session(rig) as session:
            assert not await session.compact()
            await play(rig, session, call("list_files"), say("ok"), prompt="Mind the quince.")
            assert await session.compact()
            await play(rig, session, prompt="Go on.")

    asyncio.run(work())
    assert "A short summary" in rig.sent("user")[0] and "quince" not in json.dumps(rig.model.requests[-1])


def kill_at(session, seq):
    """Leave the journal as a kill would: with nothing after one event."""
    with Journal() as journal:
        journal._query("DELETE FROM events WHERE session = ? AND seq > ?", [session, seq])


def random_step(chance):
    match chance.randrange(6):
        case 0:
            return together(reads(chance.randrange(8)), shell("true"), call("no_such_tool"))
        case 1:
            return Reply([{"content": "cut"}], finish="length")
        case 2:
            return say("")
    return reads(*chance.sample(range(8), chance.randint(1, 3)))


async def random_turn(rig, session, chance):
    when, command = chance.randrange(60), chance.choice([Stop(), Steer("Also this."), None])
    first = session.journal.last_seq(session.id)
    steps = [random_step(chance) for _ in range(chance.randrange(5))]
    return await play(rig, session, *steps, react=lambda event: event.seq - first == when and command)


async def random_edit(session, chance):
    seqs = [exchange.seq for exchange in session.recorder.conversation.exchanges]
    match chance.randrange(7):
        case 0:
            session.history.pop(chance.randint(1, 2))
        case 1:
            session.history.truncate(chance.randint(0, 2))
        case 2:
            session.history.hide("prune", chance.sample(seqs, len(seqs) // 2))
        case 3:
            await session.compact()


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_stop_kill_compaction_and_edits_leaves_a_conversation_that_is_accepted(rig, seed):
    chance = random.Random(seed)
    rig.set_window(7000)
    write_files(rig, 8)

    async def work():
        resume = None
        for _ in range(8):
            strategy = chance.choice(["summarization", "truncation"])
            async with open_session(rig, resume=resume, mode="yes", compaction_strategy=strategy) as session:
                await random_edit(session, chance)
                events = await random_turn(rig, session, chance)
                assert not of(events, "error")
                resume = session.id
            if chance.random() < 0.5:
                kill_at(resume, chance.choice(events).seq)
        return resume

    session = asyncio.run(work())
    assert drive(rig, say("Still here."), resume=session)[-1].reply == "Still here."
    assert all(request["messages"][1]["role"] == "user" for request in rig.model.requests)
    with Journal() as journal:
        stored = list(journal.events(session))
    made = [call.id for parsed in of(stored, "parsed") for call in parsed.calls]
    assert [e.call_id for e in of(stored, "tool_call")] == [e.call_id for e in of(stored, "tool_result")] == made
    assert len(of(stored, "run_start")) == len(of(stored, "run_end")) == 9


def test_the_window_fills_in_the_middle_of_a_turn(rig):
    rig.set_window(16_000)
    for n in range(14):
        rig.write(f"{n}.txt", "".join(f"file {n} line {i} of some ordinary text\n" for i in range(200)))
    assert (
        "Finished." in rig.turn(*[call("read_file", file_path=f"{n}.txt") for n in range(14)], say("Finished.")).stdout
    )
