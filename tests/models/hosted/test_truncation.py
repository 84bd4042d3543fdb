"""Servers that read less than they were sent, and those that only seem to."""

import json

import pytest

from glasshound.core.messages import PromptSection, UserMessage
from glasshound.models.base import PromptTruncated
from support import asking
from support.asking import Talk
from support.driving import drive, of
from support.providers import stream
from support.scripted import call, say


def counting(tokens, thinking=None, **usage):
    choice = {"index": 0, "delta": {"content": "Yes.", "reasoning_content": thinking}, "finish_reason": "stop"}
    return stream({"choices": [choice], "usage": {"prompt_tokens": tokens, "completion_tokens": 2, **usage}})


@pytest.fixture
def window_found(mock, hold, monkeypatch):
    """Each step adds so many words to a prompt of 500, and gets that answer. Return the window that is reported."""
    monkeypatch.setattr(asking, "SYSTEM", [PromptSection("agent:test", "rule " * 500)])

    def play(*steps, **fields):
        talk = hold(Talk(m=mock.entry(**fields)))
        for number, (words, answer) in enumerate(steps, 1):
            talk.messages.append(UserMessage("word " * words))
            mock.script = [counting(answer) if isinstance(answer, int) else answer]
            try:
                talk.step()
            except PromptTruncated as error:
                assert number == len(steps)
                return error.window
        return None

    return play


@pytest.mark.parametrize(
    ("steps", "local", "window"),
    [
        ([(20_000, 4096)], False, 4096),
        ([(20_000, 6143)], False, 6144),
        ([(20_000, 3500)], False, 4096),
        ([(3000, 3500), (3000, 6500), (3000, 9500), (3000, 12_500), (100, 5000)], False, 16_384),
        ([(3000, 3500), (900, 1400)], True, 4096),
        ([(3400, 3900), (300, 800)], True, 4096),
    ],
    ids=["tokens cut", "one short", "far fewer", "middle cut out", "task dropped", "little is left"],
)
def test_a_cut_request_is_noticed(window_found, steps, local, window):
    assert window_found(*steps, local=local) == window


def test_a_request_that_fills_the_known_window_exactly_was_cut(window_found):
    assert window_found((3000, 4000), context_length=4000) == 4000


@pytest.mark.parametrize("local", [True, False])
@pytest.mark.parametrize(
    "steps",
    [
        [(3000, 3500), (3000, 6500), (10, 6520)],
        [(9000, 0), (9000, 100), (9000, 100)],
        [(9000, 9500), (20, 25), (3000, 3010), (20, 25)],
        [(9000, 9500), (3000, counting(3010, prompt_tokens_details={"cached_tokens": 9500}))],
        [(1000, counting(1500, "Hm. " * 5000)), (10, counting(6500, "Hm.")), (10, 1530)],
    ],
    ids=["honest", "made up", "cache left out", "cache counted apart", "thinking dropped"],
)
def test_a_whole_request_raises_no_alarm(window_found, steps, local):
    assert window_found(*steps, local=local) is None


def test_a_router_may_change_tokenizers(window_found):
    assert window_found((9000, 13_000), (10, 9500), local=False) is None


def test_the_check_can_be_turned_off(window_found):
    assert window_found((20_000, 4096), detect_truncation=False) is None


def tokens_in(messages, characters=4):
    return sum(len(message["content"]) // characters for message in messages)


def newest_that_fit(messages):
    return next(size for n in range(len(messages)) if (size := tokens_in(messages[n:])) <= 4096)


@pytest.fixture
def reading(mock, hold, monkeypatch):
    """A server that reports `count(messages)`. Each prompt has so many tokens, at four characters a token."""

    def begin(count, *prompts, **fields):
        def answer(request):
            counts.append(request.body.get("max_tokens"))
            return counting(count(request.body["messages"]))

        counts, talk = [], hold(Talk(m=mock.entry(**fields)))
        monkeypatch.setattr(mock, "answer", answer)
        talk.messages = [UserMessage("the " * tokens) for tokens in prompts]
        return talk, counts

    return begin


@pytest.mark.parametrize(
    ("count", "prompts", "fields", "window"),
    [
        (lambda sent: min(tokens_in(sent), 4096), [4200], {"local": False}, 4096),
        (lambda sent: min(tokens_in(sent, 3), 4095), [3200], {"local": False}, 4096),
        (lambda sent: min(tokens_in(sent), 4096), [6000], {"context_length": 128_000}, 4096),
        (lambda sent: 2050, [3600], {"local": False}, 4096),
        (lambda sent: 3002, [5000], {"context_length": 6000}, 6000),
        (lambda sent: min(tokens_in(sent), 3500), [4500], {}, 4096),
        (newest_that_fit, [1500, 2000, 1000], {}, 4096),
    ],
    ids=["a little", "dense text", "a wrong entry", "to half", "to half of its own", "room kept", "a message"],
)
def test_a_cut_of_under_half_of_a_first_request_is_noticed(reading, count, prompts, fields, window):
    talk, limits = reading(count, *prompts, **fields)
    with pytest.raises(PromptTruncated) as raised:
        talk.step()
    assert raised.value.window == window
    assert limits == [None, 1]


def test_a_small_cut_of_a_later_request_is_noticed(reading):
    talk, _ = reading(lambda sent: min(tokens_in(sent), 4096), 3900)
    talk.step()
    talk.messages.append(UserMessage("the " * 300))
    with pytest.raises(PromptTruncated):
        talk.step()


@pytest.mark.parametrize(
    ("characters", "tokens", "fields", "asked"),
    [(4, 5000, {}, 0), (4, 4094, {}, 1), (6, 5000, {}, 1), (6, 5000, {"local": False}, 0)],
    ids=["usual", "round by chance", "a thrifty tokenizer", "a server that may charge"],
)
def test_a_whole_request_is_counted_again_at_most_once(reading, characters, tokens, fields, asked):
    talk, limits = reading(lambda sent: tokens_in(sent, characters), tokens, **fields)
    talk.step()
    talk.step()
    talk.messages = [UserMessage("and " * 7000)]
    talk.step()
    assert limits.count(1) == asked


def test_a_provider_is_never_asked_to_count(reading, monkeypatch):
    monkeypatch.setattr("glasshound.models.hosted.truncation.seller_of", lambda endpoint: "openai")
    talk, limits = reading(lambda sent: 4096, 4200)
    talk.step()
    assert limits == [None]


def cut_to(rig, window):
    """The scripted server reads, and so counts, at most this many tokens."""
    rig.model.count = lambda raw: min(len(raw) // 4, window)


@pytest.mark.parametrize("history", [False, True])
def test_a_task_that_cannot_be_read_whole_fails_the_turn_at_once(rig, history):
    if history:
        rig.turn(say("a b c d " * 500))
    before = len(rig.model.requests)
    cut_to(rig, 4096)
    rig.write("long.txt", "a line of some ordinary text\n" * 4000)
    done = rig.cli("-p", "Sum it up.", "--attach", "long.txt", "-m", "scripted", *["-c"] * history)
    assert len(rig.model.requests) == before + 1
    assert "Trying again" not in done.stderr
    assert done.returncode == 1
    assert "4,096" in done.stderr
    assert not done.stdout


def test_the_answer_to_a_cut_request_is_discarded_and_the_history_compacted(rig):
    first = drive(rig, say("a b c d " * 8000))
    cut_to(rig, 8192)
    never_run = call("create_file", file_path="wrong.txt", content="")
    events = drive(rig, never_run, say("fine"), prompt="The second task.", resume=first[0].session, mode="yes")
    assert [notice.code for notice in of(events, "notice")] == ["models.answer_discarded"]
    assert [retry.code for retry in of(events, "retry")] == ["turn.shortening"]
    assert not (rig.project / "wrong.txt").exists()
    assert len(json.dumps(rig.model.requests[-1])) // 4 < 8192
    assert rig.sent("user")[-1] == "The second task."
    assert events[-1].reply == "fine"
