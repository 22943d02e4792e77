"""Stable-Baselines3 and SBX.

`peer.py <dqn|ppo> <threads> <seed> <steps> <file>` trains with RL Zoo's LunarLander settings and
saves. With `score` in place of the threads, it scores the file.
"""

import importlib
import sys

import numpy as np
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from workloads import LANDER, ZOO_DQN, ZOO_PPO, make_env

_NAMES = {"dqn": "DQN", "ppo": "PPO", "actor_critic": "A2C", "sac": "SAC"}
_CONTRIB = {
    "drl/CartPoleNoVelocity-v0": ("RecurrentPPO", "MlpLstmPolicy"),
    "drl/ConnectFour-v0": ("MaskablePPO", "MlpPolicy"),
}


def algorithm(library, name):
    module = importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[library])
    return getattr(module, _NAMES[name])


def make_model(library, name, env, num_envs, settings, device="cpu", seed=0, workers=False):
    makers = [lambda: make_env(env)] * num_envs
    envs = SubprocVecEnv(makers, "fork") if workers else DummyVecEnv(makers)
    policy = {"image": "CnnPolicy", "dict": "MultiInputPolicy"}.get(env, "MlpPolicy")
    if env in _CONTRIB:
        name, policy = _CONTRIB[env]
        kind = getattr(importlib.import_module("sb3_contrib"), name)
        return kind(policy, envs, device=device, seed=seed, **settings)
    return algorithm(library, name)(policy, envs, device=device, seed=seed, **settings)


def score(model, episodes=100):
    envs = [make_env(LANDER) for _ in range(episodes)]
    playing = {env: env.reset(seed=10**6 + i)[0] for i, env in enumerate(envs)}
    total = 0.0
    while playing:
        actions = model.predict(np.array(list(playing.values())), deterministic=True)[0]
        for env, action in zip(list(playing), actions, strict=True):
            playing[env], reward, terminated, truncated, _ = env.step(action)
            total += reward
            if terminated or truncated:
                del playing[env]
    return total / episodes


if __name__ == "__main__":
    name, threads, seed, steps, path = sys.argv[1:]
    if threads == "score":
        print(score(algorithm("sb3", name).load(path, device="cpu")))
    else:
        torch.set_num_threads(int(threads))
        envs, settings = (1, ZOO_DQN) if name == "dqn" else (16, ZOO_PPO)
        make_model("sb3", name, LANDER, envs, settings, seed=int(seed)).learn(int(steps)).save(path)
