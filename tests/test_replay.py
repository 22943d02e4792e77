import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from drl.learning.episodes import EpisodeStore
from drl.learning.prioritized import PrioritizedReplay
from drl.learning.replay import Replay
from drl.learning.sum_tree import SumTree
from drl.learning.transition import Transition
from drl.spaces import ActionCodec, ObservationCodec

CODECS = ObservationCodec(spaces.Box(0, 1e6, (2,))), ActionCodec(spaces.Discrete(2))


def step(time, envs, terminated=False, truncated=False):
    """Observations are (time, env), and the reward is the time."""
    now = np.array([[time, env] for env in range(envs)], np.float32)
    flags = np.full(envs, terminated), np.full(envs, truncated)
    return Transition(
        now, np.zeros(envs, int), np.full(envs, float(time)), now + np.float32([1, 0]), *flags
    )


@given(
    st.lists(st.sampled_from(["on", "on", "terminated", "truncated"]), min_size=4, max_size=30),
    st.integers(1, 3),
    st.integers(1, 4),
    st.integers(4, 9),
    st.booleans(),
)
def test_samples_are_recent_and_stay_within_one_episode(ends, envs, n, length, prioritized):
    storage = *CODECS, envs, length * envs, n
    replay = PrioritizedReplay(*storage, alpha=0.6) if prioritized else Replay(*storage)
    for time, end in enumerate(ends):
        replay.add(step(time, envs, end == "terminated", end == "truncated"))
    batch = replay.experience(torch.from_numpy(replay.sample(400, np.random.default_rng(0))), 0.5)
    ready = range(max(0, len(ends) - length), len(ends) - n + 1)
    assert set(map(tuple, batch.observation.tolist())) == {
        (t, e) for t in ready for e in range(envs)
    }
    for (start, env), _, reward, discount, successor in zip(
        *(x.tolist() for x in batch), strict=True
    ):
        window = range(int(start), int(start) + n)
        last = next((t for t in window if ends[t] != "on"), window[-1])
        assert reward == sum(t * 0.5 ** (t - start) for t in range(int(start), last + 1))
        assert discount == (0 if ends[last] == "terminated" else 0.5 ** (last + 1 - start))
        assert successor == [last + 1, env]


@given(st.lists(st.integers(0, 5), min_size=1, max_size=600).filter(any))
def test_sum_tree_inverts_the_running_sum(weights):
    tree = SumTree(len(weights))
    tree.set(np.arange(len(weights)), np.array(weights, float))
    fractions = (np.arange(sum(weights)) + 0.5) / sum(weights)
    assert tree.find(fractions).tolist() == np.repeat(range(len(weights)), weights).tolist()
    assert all(weights[index] for index in tree.find(np.array([0.0, 1.0])))


def test_recency_favours_the_newest_transitions_also_after_the_ring_has_wrapped():
    replay = Replay(*CODECS, 1, 4, 1, recency=1)
    for time in range(6):
        replay.add(step(time, 1))
    times = replay.observations(torch.from_numpy(replay.sample(20_000, np.random.default_rng(0))))
    shares = np.bincount(times[:, 0].int()) / 20_000
    assert shares == pytest.approx(np.array([0, 0, 1, 3, 5, 7]) / 16, abs=0.01)


def test_prioritized_sampling_follows_the_intended_distribution():
    replay = PrioritizedReplay(*CODECS, 1, 4, 1, alpha=0.5)
    for time in range(4):
        replay.add(step(time, 1))
    replay.prioritize(np.arange(4), np.array([1.0, -4, 9, 16]))
    rng = np.random.default_rng(0)
    drawn = np.concatenate([replay.sample(7, rng) for _ in range(2000)])
    assert np.bincount(drawn) / len(drawn) == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.01)
    assert replay.weights(np.arange(4), beta=1) == pytest.approx([1, 1 / 2, 1 / 3, 1 / 4], rel=1e-5)
    replay.add(step(4, 1))
    assert replay.priorities.values(np.array([0])) == pytest.approx(4)


@given(st.lists(st.integers(1, 90), min_size=1, max_size=6))
def test_episode_store_returns_whole_episodes(lengths):
    store, ends = EpisodeStore(2), np.cumsum(lengths)
    for time in range(ends[-1] + 3):
        store.add(step(time, 2)._replace(terminated=np.array([time + 1 in ends, False])))
    assert [len(episode.reward) for episode in store.finished] == lengths
    assert store.take_finished().observation.tolist() == [[t, 0] for t in range(ends[-1])]


def test_bytes_stay_one_byte_a_value():
    space = spaces.Dict(
        image=spaces.Box(0, 255, (10, 10, 3), np.uint8), speed=spaces.Box(0, 1, (2,))
    )
    replay = Replay(ObservationCodec(space), CODECS[1], 1, 1000, 1)
    assert replay.buffer.arrays.observation.nbytes == 1000 * (300 + 2 * 4)
