import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from drl.engine import Engine
from drl.errors import BrokenEnv, ConfigError
from drl.learning.actors import Actor
from drl.learning.encoder import Encoder, unpack
from drl.spaces import ActionCodec, ObservationCodec
from drl.spaces.structure import describe, leaf, rebuild

shapes = st.lists(st.integers(1, 3), max_size=3).map(tuple)
dtypes = st.sampled_from([np.float32, np.float64, np.uint8, np.int32])
leaves = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-9, 9)),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2, 2)])),
    st.sampled_from([([2, 3], [-1, 4]), ([3, 3], None)]).map(
        lambda x: spaces.MultiDiscrete(x[0], start=x[1])
    ),
    st.builds(spaces.Box, st.integers(0, 3), st.integers(4, 99), shapes, dtypes),
)
images = st.sampled_from([(8, 9), (8, 9, 3), (3, 8, 9), (2, 8, 9, 3), (40, 40, 1)]).map(
    lambda shape: spaces.Box(0, 255, shape, np.uint8)
)
nested = st.recursive(
    leaves | images,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)


def packed(space, count):
    space.seed(0)
    codec, observations = ObservationCodec(space), [space.sample() for _ in range(count)]
    rows = codec.empty(count)
    for index, observation in enumerate(observations):
        codec.writer(rows)(index, observation)
    return codec, observations, rows


@given(nested, st.integers(1, 3))
def test_packing_loses_nothing(space, count):
    codec, observations, rows = packed(space, count)
    for part, values in zip(codec.parts, unpack(codec, torch.from_numpy(rows)), strict=True):
        expected = [np.ravel(leaf(observation, part.path)) for observation in observations]
        np.testing.assert_array_equal(values, np.float32(expected))
    assert rebuild(describe(space)) == space


def test_a_vector_is_read_by_its_values_whatever_holds_them():
    codec = ObservationCodec(spaces.Box(-9, 9, (2,)))
    write, pair = codec.writer(rows := codec.empty(2)), np.float32([1, 2])
    others = [pair.astype(kind) for kind in (np.int32, np.float64, ">f4")]
    for value in (*others, pair.repeat(2)[::2], [1, 2], torch.tensor(pair)):
        rows[:] = 0
        write(1, value)
        assert rows.tolist() == [[0, 0], [1, 2]]
    for value in (pair[None], pair[:1], pair[0], pair.tobytes()):
        with pytest.raises(BrokenEnv, match="does not fit"):
            write(0, value)


@given(nested, nested)
def test_fast_inference_equals_torch_and_gives_valid_actions(observation_space, action_space):
    torch.manual_seed(0)
    codec, _, rows = packed(observation_space, 3)
    actor = Actor(codec, ActionCodec(action_space), [4])
    actor.encoder.update_statistics(rows)
    noise = 3 * actor.head.noise(3, np.random.default_rng(0))
    expected = actor.sample(torch.from_numpy(rows), torch.from_numpy(noise)).detach()
    actions = Engine().inference(actor.sample)(rows, noise)
    np.testing.assert_allclose(actions, expected, atol=1e-5)
    assert all(action_space.contains(action) for action in actor.actions.decode(actions))


def test_categories_become_one_hot_from_their_start():
    space = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[5, 0])])
    features = Encoder(ObservationCodec(space), None)(torch.tensor([[-1.0, 6, 2]]))
    assert features.tolist() == [[1, 0, 0, 0, 1, 0, 0, 1]]


def test_bounded_entries_are_scaled_and_unbounded_ones_are_not():
    codec = ActionCodec(spaces.Box(np.float32([2, -np.inf, 0]), np.float32([10, np.inf, np.inf])))
    actions = codec.decode(np.float32([[-1, -500, -3], [0.5, 0.5, 700], [9, 0, 0]]))
    assert np.array(actions).tolist() == [[2, -500, 0], [8, 0.5, 700], [10, 0, 0]]


def test_other_spaces_are_refused():
    for codec in (ObservationCodec, ActionCodec):
        with pytest.raises(ConfigError, match=r"No agent takes .* Text"):
            codec(spaces.Text(3))
