import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from drl.learning import returns, schedules
from drl.learning.exploration import EpsilonGreedy, EpsilonSettings
from drl.learning.normalization import Normalizer, RewardScaler

numbers = st.floats(-10, 10, width=32)
steps = st.lists(
    st.tuples(numbers, numbers, numbers, st.booleans(), st.booleans()), min_size=1, max_size=8
)


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        ([0, 0, 0], [0, 0, 0], (1 + 1 + 1, 0.125, 2)),
        ([0, 1, 0], [0, 0, 0], (1 + 1, 0.0, 1)),
        ([0, 0, 0], [0, 1, 0], (1 + 1, 0.25, 1)),
        ([0, 1, 0], [1, 0, 0], (1, 0.5, 0)),
    ],
)
def test_n_step_return_by_hand(terminated, truncated, expected):
    flags = torch.tensor([terminated, truncated]).bool()
    result = returns.n_step_return(torch.tensor([1.0, 2.0, 4.0]), *flags, gamma=0.5)
    assert tuple(x.item() for x in result) == expected


def test_advantages_by_hand():
    # TD errors: 1 + 0.5 * 2 - 1 = 1; 2 + 0.5 * 8 - 2 = 4 (cut); 3 - 5 = -2 (terminal).
    rewards, values, following = np.array([[1.0, 2, 3], [1, 2, 5], [2, 8, 9]])
    terminated, truncated = np.array([[0, 0, 1], [0, 1, 0]], bool)
    result = returns.generalized_advantages(
        rewards, values, following, terminated, truncated, 0.5, 0.5
    )
    assert result.tolist() == [1 + 0.25 * 4, 4, -2]


@given(steps, st.floats(0, 1), st.floats(0, 1))
def test_advantages_equal_their_definition(rows, gamma, trace):
    rewards, values, following, terminated, truncated = map(np.array, zip(*rows, strict=True))
    result = returns.generalized_advantages(
        rewards, values, following, terminated, truncated, gamma, trace
    )
    for start in range(len(rows)):
        expected = 0.0
        for k, (reward, value, successor, ended, cut) in enumerate(rows[start:]):
            expected += (gamma * trace) ** k * (
                reward + (0 if ended else gamma * successor) - value
            )
            if ended or cut:
                break
        assert result[start] == pytest.approx(expected, abs=1e-9)


def test_standardize_and_explained_variance():
    assert returns.standardize(torch.tensor([1.0, 5.0])).tolist() == [-1, 1]
    assert returns.standardize(torch.tensor([3.0])).tolist() == [3]
    assert returns.explained_variance(np.array([0.0, 2]), np.array([0.0, 4])) == 0.75


@given(st.lists(st.lists(numbers, min_size=1, max_size=5), min_size=1, max_size=5))
def test_normalizer_matches_the_whole_sample(batches):
    normalizer = Normalizer(1)
    for batch in batches:
        normalizer.update(np.array(batch)[:, None])
    sample = np.concatenate(batches)
    assert normalizer.mean[0] == pytest.approx(sample.mean(), abs=1e-9)
    assert normalizer.variance[0] == pytest.approx(sample.var(), abs=1e-9)


def test_reward_scale_is_the_spread_of_running_returns():
    scaler, rewards = RewardScaler(1, 0.5), np.array([[2.0], [4], [8]])
    scaler.update(rewards, np.array([[0], [1], [0]], bool))
    scaled = rewards * scaler.scale
    assert scaled[:, 0] == pytest.approx(np.array([2, 4, 8]) / np.std([2, 5, 8]))


def test_schedules():
    assert [schedules.linear(1, 0.2, 100, t) for t in (0, 50, 999)] == pytest.approx([1, 0.6, 0.2])
    for per, expected in {"step": 0.5, "episode": 0.25, "update": 0.2}.items():
        decay = EpsilonSettings(
            epsilon_decay="exponential", epsilon_factor=0.5, epsilon_end=0.2, epsilon_per=per
        )
        assert decay.epsilon(steps=1, episodes=2, updates=3) == expected


@pytest.mark.parametrize("hold", [1, 9])
def test_epsilon_is_the_share_of_random_actions(hold):
    explorer, rng = EpsilonGreedy(3, hold), np.random.default_rng(0)
    actions = np.array([explorer(np.full(50, -1), 0.3, rng) for _ in range(1500)])
    assert np.bincount(actions.ravel() + 1) / actions.size == pytest.approx(
        [0.7, 0.1, 0.1, 0.1], abs=0.01
    )
