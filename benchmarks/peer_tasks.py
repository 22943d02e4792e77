"""SB3's side of other benchmarks: `peer_tasks.py <task> [argument ...]` prints JSON."""

import json
import sys
import time
import timeit

import numpy as np
import torch
from peer import algorithm, make_model
from stable_baselines3.common.evaluation import evaluate_policy
from workloads import LANDER, make_env


def predict():
    model, observation = make_model("sb3", "dqn", LANDER, 1, {}), np.ones(8, "f")
    seconds = timeit.repeat(lambda: model.predict(observation, deterministic=True), number=2000)
    return min(seconds) / 2000


def evaluate():
    model = make_model("sb3", "dqn", LANDER, 16, {})
    began = time.perf_counter()
    lengths = evaluate_policy(model, model.env, 160, return_episode_rewards=True, warn=False)[1]
    return int(sum(lengths)) / (time.perf_counter() - began)


def save(folder, size):
    settings = {"buffer_size": int(size), "learning_starts": int(size)}
    model = make_model("sb3", "dqn", LANDER, 8, settings).learn(int(size))
    model.save(f"{folder}/peer.zip")
    model.save_replay_buffer(f"{folder}/peer.pkl")


def load(folder):
    model = algorithm("sb3", "dqn").load(f"{folder}/peer.zip", make_env(LANDER), device="cpu")
    model.load_replay_buffer(f"{folder}/peer.pkl")


def a2c():
    """It has no REINFORCE. The nearest is A2C with rollouts as long as a batch of episodes."""
    model = make_model("sb3", "actor_critic", LANDER, 8, {"n_steps": 128})
    began = time.perf_counter()
    return model.learn(100_000).num_timesteps / (time.perf_counter() - began)


def defaults(algorithm, env):
    """Steps a second with SB3's default settings, once its updates are under way."""
    stretch, speeds = {"sac": 500, "ppo": 4 * 2048}[algorithm], []
    model = make_model("sb3", algorithm, env, 1, {}).learn(stretch // 4 + 100)
    for threads in (1, 2):
        torch.set_num_threads(threads)
        began = time.perf_counter()
        model.learn(stretch, reset_num_timesteps=False)
        speeds.append(stretch / (time.perf_counter() - began))
    return max(speeds)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tasks = {task.__name__: task for task in (predict, evaluate, save, load, a2c, defaults)}
    print(json.dumps(tasks[sys.argv[1]](*sys.argv[2:])))
