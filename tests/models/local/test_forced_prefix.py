"""Forking at a token, on real SmolLM2 weights."""

import pytest

import glasshound
from glasshound.core.errors import GlasshoundError
from support.driving import of
from support.forking import forked

pytestmark = pytest.mark.weights
SMALL = "local:HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def story(tmp_path):
    def tell(**sampling):
        settings = {"use_tools": False, "max_new_tokens": 12, "dtype": "float32", **sampling}
        events = list(glasshound.run("Tell a story.", model=SMALL, agent="mini", folder=tmp_path, **settings))
        return events[0].session, of(events, "token")

    return tell


def ids(tokens):
    return [token.id for token in tokens]


def test_the_same_token_gives_the_same_run_and_another_another_ending(story):
    session, tokens = story(temperature=0)
    events = forked(session, 1, token=5, text=tokens[4].text)
    again = of(events, "token")
    assert ids(again) == ids(tokens) and of(events, "prefill")[0].tokens == 1
    assert [(token.copied, token.given) for token in again[3:6]] == [(True, False), (False, True), (False, False)]
    assert [token.probability for token in again] == pytest.approx([token.probability for token in tokens], rel=1e-3)

    second = tokens[4].top[1]
    events = forked(session, 1, token=5, token_id=second.id)
    other = of(events, "token")
    assert ids(other[:5]) == [*ids(tokens[:4]), second.id] and ids(other[5:]) != ids(tokens[5:])
    assert (other[4].probability, other[4].rank, len(other)) == (second.probability, 2, 12)
    assert events[-1].reply == "".join(token.text for token in other).strip()


def test_typed_text_may_be_several_tokens_and_may_end_the_step(story):
    session, tokens = story(temperature=0)
    events = forked(session, 1, token=1, text="森林 is")
    assert events[-1].reply.startswith("森林 is")
    given = [token for token in of(events, "token") if token.given]
    assert "".join(token.text for token in given) == "森林 is"
    assert len(given) > 1
    assert {token.probability for token in given} == {None}
    end = forked(session, 1, token=3, text="<|im_end|>")[-1]
    assert (end.reply, end.stop_reason) == (tokens[0].text + tokens[1].text, "no_tool_call")
    for change, code in (({"token": 13}, "fork.no_token"), ({"token": 1, "token_id": -1}, "fork.no_candidate")):
        with pytest.raises(GlasshoundError) as caught:
            forked(session, 1, **change)
        assert caught.value.code == code


def test_a_seeded_fork_draws_as_its_ancestor_did(story):
    session, tokens = story(temperature=1.2, seed=7)
    assert ids(of(forked(session, 1, token=4), "token")) == ids(tokens)
