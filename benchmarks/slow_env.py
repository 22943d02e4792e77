"""CartPole with a millisecond of CPU in each step."""

import time

import gymnasium as gym


class Slow(gym.Wrapper):
    def step(self, action):
        until = time.thread_time() + 0.001
        while time.thread_time() < until:
            pass
        return self.env.step(action)
