import pytest

from glasshound.core.events import Notice
from glasshound.models.base import RateLimited, RetryableError
from support.asking import Talk
from support.providers import failure, stream


@pytest.fixture
def talk(mock, hold):
    members = {"a": mock.entry(name="a", context_length=9000), "b": mock.entry(name="b", vision=False)}
    return hold(Talk(m={"type": "round_robin", "models": ["a", "b"], "rotate_every": 2}, **members))


def asked(mock):
    return "".join(request.body["model"] for request in mock.received)


def limit(seconds):
    return failure(429, "Slow down", {"Retry-After": str(seconds)})


def test_members_take_turns_under_their_own_names(mock, talk):
    authors = [talk.step().author for _ in range(5)]
    assert asked(mock) == "aabba" and authors[0] == authors[4] != authors[2]
    assert (talk.model.window, talk.model.input_modalities) == (9000, set())


def test_a_limited_member_is_passed_over_for_as_long_as_it_asks(mock, talk):
    mock.script = [limit(600)]
    assert talk.step().reply == "All done."
    assert Notice("models.passed_over", {"name": "a"}) in talk.events
    talk.step(), talk.step()
    assert asked(mock) == "abbb"


def test_when_all_are_limited_the_shortest_wait_counts(mock, talk):
    mock.script = [limit(900), limit(600)]
    with pytest.raises(RateLimited) as raised:
        talk.step()
    assert 500 < raised.value.after <= 600
    talk.step()
    assert asked(mock) == "abb"


def test_a_limit_in_mid_stream_voids_what_was_streamed(mock, talk):
    mock.script = [stream({"choices": [{"delta": {"content": "Half"}}]}, {"error": {"code": 429}})]
    with pytest.raises(RetryableError) as raised:
        talk.step()
    talk.step()
    assert raised.value.after == 0 and asked(mock) == "ab"
