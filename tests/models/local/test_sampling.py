from collections import Counter

import numpy as np
import pytest

from glasshound.core.messages import Sampling
from glasshound.models.local.sampling import Sampler

CHANCES = [0.05, 0.4, 0.02, 0.25, 0.15, 0.13]
LOGITS = np.log(np.array(CHANCES, dtype=np.float32)) + 7


def draws(count=3000, seed=1, **sampling):
    sampler = Sampler(Sampling(seed=seed, **sampling))
    return [sampler.choose(LOGITS).id for _ in range(count)]


@pytest.mark.parametrize(
    ("sampling", "weights"),
    [
        ({"temperature": 0}, {1: 1}),
        ({"temperature": 1e-30}, {1: 1}),
        ({"temperature": 1, "top_k": 0}, dict(enumerate(CHANCES))),
        ({"temperature": 1, "top_k": 99}, dict(enumerate(CHANCES))),
        ({"temperature": 1, "top_k": 2}, {1: 0.4, 3: 0.25}),
        ({"temperature": 1, "top_p": 0.01}, {1: 1}),
        ({"temperature": 1, "top_p": 0.7}, {1: 0.4, 3: 0.25, 4: 0.15}),
        ({"temperature": 1, "top_k": 3, "top_p": 0.7}, {1: 0.4, 3: 0.25}),
        ({"temperature": 0.5, "top_k": 2}, {1: 0.4**2, 3: 0.25**2}),
    ],
)
def test_draws_follow_the_cut_distribution(sampling, weights):
    drawn = {id: count / 3000 for id, count in Counter(draws(**sampling)).items()}
    assert drawn == pytest.approx({id: weight / sum(weights.values()) for id, weight in weights.items()}, abs=0.03)


def test_a_seed_reproduces():
    assert draws(50, seed=5, temperature=1) == draws(50, seed=5, temperature=1) != draws(50, seed=6, temperature=1)


def test_figures_are_those_of_the_raw_distribution():
    sampler = Sampler(Sampling(temperature=2, top_k=3, seed=0))
    for choice in (sampler.choose(LOGITS) for _ in range(30)):
        assert choice.probability == pytest.approx(CHANCES[choice.id], rel=1e-5)
        assert choice.rank == {1: 1, 3: 2, 4: 3}[choice.id]
        assert [id for id, _ in choice.top] == [1, 3, 4, 5, 0]


def test_of_equal_tokens_the_greedy_one_heads_the_top():
    choice = Sampler(Sampling()).choose(np.zeros(100, dtype=np.float32))
    assert (choice.id, choice.rank, [id for id, _ in choice.top]) == (0, 1, [0, 1, 2, 3, 4])
