"""Tiny environments with known answers, and some that misbehave on purpose."""

import multiprocessing
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from drl.spaces import ActionCodec
from drl.spaces.structure import leaf

UNIT = spaces.Box(-1, 1, (1,))


class Constant(gym.Env):
    """One state and a reward of 1 for ever."""

    def __init__(self, continuous=False):
        self.observation_space = spaces.Discrete(1)
        self.action_space = UNIT if continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, 1.0, False, False, {}


class Counter(gym.Env):
    """Shows (episode, step) in one reused array, and ends either way after 1 to 6 steps."""

    def __init__(self, continuous=False):
        self.observation_space = spaces.Box(0, 1e6, (2,), np.float64)
        self.action_space = UNIT if continuous else spaces.Discrete(2)
        self.shown = np.zeros(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown[:] = seed % 100_000, 0
        self.length = self.np_random.integers(1, 7)
        return self.shown, {}

    def step(self, action):
        self.shown[1] += 1
        ended = self.shown[1] == self.length
        cut = self.shown[0] % 2 == 0
        return self.shown, self.shown[0] / 1e5, ended and not cut, ended and cut, {}


class AnySpaces(gym.Env):
    """Random observations of any space. It insists on valid actions, and remembers them."""

    def __init__(self, observation_space, action_space, actions=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.actions = [] if actions is None else actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self.left = 4
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.actions.append(action)
        self.left -= 1
        return self.observation_space.sample(), 1.0, self.left == 0, False, {}


class Match(gym.Env):
    """One step, which pays 1 for the action that a cue names. The cue comes in many forms."""

    def __init__(self, cue="discrete", answer="discrete"):
        self.cue, self.answer = cue, answer
        picture = spaces.Box(0, 255, (12, 12, 3), np.uint8)
        self.observation_space = {
            "discrete": spaces.Discrete(2, start=-7),
            "large": spaces.Box(-1e4, 1e4, (1,), np.float64),
            "pixels": picture,
            "nested": spaces.Dict(
                noise=picture, inner=spaces.Tuple([UNIT, spaces.MultiDiscrete([3, 2])])
            ),
        }[cue]
        self.action_space = {
            "discrete": spaces.Discrete(2, start=5),
            "multi": spaces.MultiDiscrete([2, 3], start=[1, -1]),
            "binary": spaces.MultiBinary(2),
            "box": spaces.Box(2, 10, (1,)),
        }[answer]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = bit = int(self.np_random.integers(2))
        picture = np.zeros((12, 12, 3), np.uint8)
        if self.cue == "pixels":
            row, column = self.np_random.integers(10), self.np_random.integers(4) + 7 * bit
            picture[row : row + 2, column : column + 2] = 255
        self.shown = {
            "discrete": bit - 7,
            "large": np.array([5000.0 + 100 * bit]),
            "pixels": picture,
            "nested": {"noise": picture, "inner": (np.zeros(1, np.float32), np.array([2, bit]))},
        }[self.cue]
        return self.shown, {}

    def step(self, action):
        bit = self.bit
        if self.answer == "box":
            reward = 1 - abs(float(action[0]) - (4 + 4 * bit)) / 4
        else:
            right = {"discrete": 5 + bit, "multi": [1 + bit, 1 - 2 * bit], "binary": [bit, 1 - bit]}
            reward = float(np.array_equal(action, right[self.answer]))
        return self.shown, reward, True, False, {}


class Walk(gym.Env):
    """A noisy walk of uneven length that every agent can take, with optional faults.

    A fault strikes after `after` steps of one instance, so a resume does not meet it at once.
    """

    steps_taken = 0
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, continuous=False, fault=None, after=0, delay=0.0, render_mode=None):
        self.observation_space = spaces.Discrete(9)
        if fault == "observation":
            self.observation_space = spaces.Box(0, 9, ())
        self.action_space = UNIT if continuous else spaces.Discrete(2)
        self.fault, self.after, self.delay, self.age = fault, after, delay, 0
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = 4
        return self.position, {}

    def step(self, action):
        Walk.steps_taken += 1
        self.age += 1
        time.sleep(self.delay) if self.delay else None
        move = (1 if np.sum(action) > 0 else -1) * self.np_random.choice([1, 1, -1])
        self.position = int(np.clip(self.position + move, 0, 8))
        observation, reward = self.position, self.position / 8 - self.np_random.random()
        if self.fault and self.age > self.after:
            in_worker = bool(multiprocessing.parent_process())
            if self.fault == "raise" or (self.fault == "raise_in_worker" and in_worker):
                raise ZeroDivisionError("the toy env broke")
            if self.fault == "exit" and in_worker:
                os._exit(7)
            observation = np.nan if self.fault == "observation" else observation
            noise = int.from_bytes(os.urandom(4)) / 2**32
            reward = {"reward": np.nan, "huge": 1e38, "unseeded": noise}.get(self.fault, reward)
        return observation, reward, self.position == 8, False, {}

    def render(self):
        return np.full((16, 16, 3), 28 * self.position, np.uint8)


class WalkWithState(Walk):
    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class TimesTen(gym.RewardWrapper):
    def reward(self, reward):
        return 10 * reward


class TimesTenWithState(TimesTen):
    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class Cue(gym.Env):
    """Shows a bit and pays 1 for repeating it, ten times."""

    def __init__(self, form="vector", source="own"):
        self.form, self.source, self.action_space = form, source, spaces.Discrete(2)
        self.observation_space = {
            "vector": spaces.Box(0, 200, (1,)),
            "board": spaces.Box(0, 1, (10, 10, 1), np.uint8),
        }[form]

    def show(self):
        self.bit = int(
            draw_bit(self.source) if self.source != "own" else self.np_random.integers(2)
        )
        if self.form == "vector":
            return np.float32([100 + self.bit])
        board = np.zeros((10, 10, 1), np.uint8)
        board[3:6, 3:6] = self.bit
        return board

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left, source, self.source = 10, self.source, "own"  # Only steps draw globally.
        first, self.source = self.show(), source
        return first, {}

    def step(self, action):
        self.left, reward = self.left - 1, float(action == self.bit)
        return self.show(), reward, self.left == 0, False, {}


def draw_bit(source):
    return (
        np.random.randint(2)
        if source == "numpy"
        else random.random() < 0.5
        if source == "random"
        else torch.randint(2, ())
    )


class Centre(gym.ObservationWrapper):
    """Subtracts a slowly moving mean."""

    def __init__(self, env):
        super().__init__(env)
        self.mean = 90.0

    def observation(self, observation):
        self.mean += 0.02 * (float(observation[0]) - self.mean)
        return observation - np.float32(self.mean)


class Lives(gym.Env):
    """A game of three lives, each of four steps that pay 1."""

    observation_space, action_space = spaces.Discrete(13), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return self.time, 1.0, self.time == 12, False, {}


class EpisodicLife(gym.Wrapper):
    over = True

    def reset(self, **kwargs):
        return self.env.reset(**kwargs) if self.over else (self.env.step(0)[0], {})

    def step(self, action):
        observation, reward, self.over, _, info = self.env.step(action)
        return observation, reward, self.env.unwrapped.time % 4 == 0, False, info


class Single(Walk):
    """Only one can be open."""

    open = False

    def __init__(self, **kwargs):
        assert not Single.open, "two are open"
        Single.open = True
        super().__init__(**kwargs)

    def close(self):
        Single.open = False


class Scripted(gym.Env):
    """Its third step returns what it is told to."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, third, length=5):
        self.observation_space, self.third, self.length = space, third, length
        space.seed(0)
        self.usual = space.sample()

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.usual, {}

    def step(self, action):
        self.time += 1
        usual = self.usual, -1.0, self.time == self.length, False, {}
        return self.third(*usual) if self.time == 3 else usual


class Heavy(Walk):
    """Uses torch's threads, and keeps a process of its own."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        if multiprocessing.parent_process():
            self.child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
            Path(f"child{self.child.pid}").touch()

    def step(self, action):
        torch.ones(2**17).sum()
        return super().step(action)


class Doors(gym.Env):
    """A walk in which the best-paid action is often illegal. An illegal action is an error.

    The mask is not a function of the observation, and allows nothing once the episode has ended.
    """

    metadata = {"render_modes": ["rgb_array"]}

    def __init__(self, action_space=None, via="info", pixels=False, render_mode=None):
        self.observation_space = spaces.Discrete(5)
        if pixels:
            self.observation_space = spaces.Dict(a=spaces.Box(0, 255, (3,), np.uint8), b=UNIT)
        self.action_space = action_space or spaces.Discrete(4, start=1)
        self.codec, self.via, self.render_mode = ActionCodec(self.action_space), via, render_mode
        if via == "method":
            self.action_masks = self.mask_as_list

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action), action
        finite = [p for p in self.codec.parts if not isinstance(p.space, spaces.Box)]
        choices = np.hstack([leaf(action, part.path) for part in finite]) - self.codec.starts
        assert all(self.legal[a + i] for (a, _), i in zip(self.codec.spans, choices, strict=True))
        self.time += 1
        ended, cut = self.np_random.random() < 0.15, self.time == 8
        observation, info = self.show(ended)
        return observation, float(choices[0]), ended, cut, info | {"cost": self.time}

    def show(self, ended=False):
        self.legal = self.np_random.random(self.codec.mask_size) < 0.4
        self.legal[[self.np_random.integers(*span) for span in self.codec.spans]] = True
        self.legal &= not ended
        observation = self.time % 5
        if isinstance(self.observation_space, spaces.Dict):
            observation = {"a": np.full(3, observation, np.uint8), "b": np.float32([self.time / 8])}
        return observation, {"action_mask": np.int8(self.legal)} if self.via == "info" else {}

    def mask_as_list(self):
        return self.legal.tolist()

    def render(self):
        return np.full((8, 8, 3), 20 * self.time, np.uint8)


class Advised(Walk):
    """Its mask allows one action, but it bears the other."""

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": [0, 1]}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": [0, 1]}


class Batched(gym.vector.VectorEnv):
    """A vector env that can only reset all its envs at once, as those written with arrays do."""

    def __init__(self, make, count=3, mode="NextStep"):
        self._inner = gym.vector.SyncVectorEnv([make] * count, autoreset_mode=mode)
        self.num_envs, self.metadata = count, dict(self._inner.metadata)
        for name in ("observation_space", "action_space"):
            setattr(self, name, getattr(self._inner, name))
            setattr(self, f"single_{name}", getattr(self._inner, f"single_{name}"))

    def reset(self, *, seed=None, options=None):
        assert not options or self._inner.autoreset_mode.value == "Disabled"
        return self._inner.reset(seed=seed, options=options)

    def step(self, actions):
        return self._inner.step(actions)


gym.register("Advised-v0", Advised, max_episode_steps=23)
gym.register("Doors-v0", Doors)
gym.register("Constant-v0", Constant, max_episode_steps=5)
gym.register("Endless-v0", Constant)
gym.register("Counter-v0", Counter)
gym.register("Match-v0", Match)
gym.register("Walk-v0", Walk, max_episode_steps=23)
gym.register("WalkWithState-v0", WalkWithState, max_episode_steps=23)
gym.register("Cue-v0", Cue)
gym.register("Lives-v0", Lives)
gym.register("Single-v0", Single, max_episode_steps=23)
gym.register("Heavy-v0", Heavy, max_episode_steps=23)
