"""What the benchmarks do to stock envs."""

import time

import gymnasium as gym


class Slow(gym.Wrapper):
    """A millisecond of CPU in each step."""

    def step(self, action):
        until = time.thread_time() + 0.001
        while time.thread_time() < until:
            pass
        return self.env.step(action)


class Scaled(gym.Wrapper):
    """Other units. Scores are taken beneath it."""

    def __init__(self, env, rewards, observations):
        env = gym.wrappers.TransformReward(env, lambda reward: reward * rewards)
        space = gym.spaces.Box(-float("inf"), float("inf"), env.observation_space.shape)
        super().__init__(gym.wrappers.TransformObservation(env, lambda x: x * observations, space))
