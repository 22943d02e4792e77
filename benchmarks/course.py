"""The course's claims, over seeds that tuning never saw.

python benchmarks course [targets] [remedies] [presets] [speed]
"""

import argparse
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import median

import gymnasium as gym
import numpy as np
from common import FIRST_SEED, print_machine, print_table, rounded, words

import drl

SEEDS = range(FIRST_SEED, FIRST_SEED + 10)

# A greedy policy is tried every `eval_every` steps; solved is the first that gets `stop_return`.
ROVER = {"agent": "q_learning", "env": "mars_rover", "agent.gamma": 0.9, "agent.epsilon_start": 0.1}
ROVER |= {"env.kwargs": {"left_reward": 40, "right_reward": 100, "start": 1}}  # Far from the best.
ROVER |= {"agent.lr": 0.5, "stop_return": 100, "eval_every": 20, "total_steps": 20_000}
ROOMS = {"agent": "q_learning", "env": "four_rooms", "agent.lr": 0.5, "agent.gamma": 0.95}
ROOMS |= {"agent.epsilon_start": 0.1, "stop_return": 1, "eval_every": 200, "total_steps": 100_000}
ROOMS |= {"env.kwargs.max_episode_steps": 200}
# Actions are random, so every variant gets the same data and differs only in how it uses it.
GRID = {"agent": None, "agent.name": "dqn", "agent.target": "drl.agents.dqn:DQN"}
GRID |= {"env": "four_rooms", "stop_return": 1, "eval_every": 250}
GRID |= {"env.kwargs": {"start": [4, 8], "max_episode_steps": 200}, "total_steps": 20_000}
GRID |= {"agent.epsilon_end": 1, "agent.n_step": 1, "agent.batch_size": 16, "agent.gamma": 0.9}
GRID |= {"agent.hidden": [], "agent.dueling": False, "agent.learning_starts": 0}
GRID |= {"agent.lr": 0.003, "agent.tau": 1}
STARTS = ([9, 9], [7, 7], [4, 8], [1, 6], [1, 3])
STAGES = [{"kwargs": {"start": start}, "until_return": 1, "window": 8} for start in STARTS]
REMEDIES = [
    ("UCB", "Mars rover", ROVER, {"agent.exploration": "ucb", "agent.uncertainty": 100}),
    (
        "Thompson sampling",
        "Mars rover",
        ROVER,
        {"agent.exploration": "thompson", "agent.uncertainty": 100},
    ),
    (
        "reward shaping",
        "four rooms",
        ROOMS,
        {"env.shaping": "drl.envs.course.shaping:GoalDistance"},
    ),
    ("curriculum", "four rooms", ROOMS, {"env.curriculum": STAGES}),
    ("options", "four rooms", ROOMS, {"agent": "options"}),
    ("Dyna-Q", "four rooms", ROOMS, {"agent": "dyna_q"}),
    ("replay", "four rooms, DQN", GRID | {"agent.buffer_size": 8}, {"agent.buffer_size": 20_000}),
    (
        "prioritised replay",
        "four rooms, DQN",
        GRID | {"agent.buffer_size": 20_000},
        {"agent.prioritized": True},
    ),
]
EXERCISES = [
    ("text1_policy_gradient", {}),
    ("text1_policy_gradient", {"agent.gamma": 0.2}),
    ("text1_actor_critic", {}),
    ("text1_actor_critic", {"agent.lr": 0.01}),
    ("text1_actor_critic", {"agent.gamma": 0.2, "agent.lr": 0.01}),
]
PRESETS = [
    ("text1_q_learning", "gridworld"),
    ("text1_reinforce", "cartpole"),
    ("text1_dqn", "cartpole"),
    ("text2_dqn", "lunarlander"),
    ("text2_dqn_action_input", "lunarlander"),
]


def train(settings):
    with tempfile.TemporaryDirectory() as folder:
        run = drl.train(
            overrides={"progress": False, "device": "cpu", "run_dir": folder, **settings}
        )
        network = drl.load_policy(run.dir).network
    return run.summary, network.array() if hasattr(network, "array") else None


def over_seeds(pool, settings, seeds=SEEDS):
    return list(pool.map(train, [{**settings, "seed": seed} for seed in seeds]))


def scores(pool, agent, env, seeds=SEEDS, **more):
    runs = over_seeds(pool, {"agent": agent, "env": env, "final_eval_episodes": 100, **more}, seeds)
    return rounded(summary["eval_return_mean"] for summary, _ in runs)


def targets(pool):
    rows = [
        [f"{agent}, gridworld", "return", scores(pool, agent, "gridworld")]
        for agent in ("q_learning", "sarsa", "expected_sarsa", "dyna_q", "options")
    ]
    rows += [
        [f"{a}, cliffwalking", "return", scores(pool, a, "cliffwalking")]
        for a in ("q_learning", "sarsa")
    ]
    rows += [
        [f"linear {a}, point_goal", "return", scores(pool, a, "point_goal", compile=False)]
        for a in ("reinforce", "actor_critic")
    ]
    for agent, changes in EXERCISES:
        title = " ".join([f"{agent}, point_goal", *words(changes)])
        rows.append([title, "return", scores(pool, agent, "point_goal", **changes)])
    for name, env in (("frozenlake", gym.make("FrozenLake-v1")), ("taxi", gym.make("Taxi-v4"))):
        starts = env.unwrapped.initial_state_distrib
        best = starts @ drl.solve(env, 0.99).max(1)
        tables = [q for _, q in over_seeds(pool, {"agent": "q_learning", "env": name})]
        achieved = [
            np.take_along_axis(drl.solve(env, 0.99, q.argmax(1)), q.argmax(1)[:, None], 1)[:, 0]
            for q in tables
        ]
        for what, values in (
            ("estimate", [q.max(1) for q in tables]),
            ("policy's exact value", achieved),
        ):
            errors = (100 * abs(starts @ v / best - 1) for v in values)
            rows.append([f"q_learning, {name}", f"% error of the {what}", rounded(errors, 1)])
    print_table(["run", "measure", "by seed"], rows)


def remedies(pool):
    rows, quick = (
        [],
        {"num_envs": 1, "eval_episodes": 1, "final_eval_episodes": 0, "compile": False},
    )
    for name, task, plain, remedy in REMEDIES:
        without, with_it = (
            [s["steps"] for s, _ in over_seeds(pool, quick | c)] for c in (plain, plain | remedy)
        )
        cells = [
            f"{median(steps):,.0f} ({min(steps):,} to {max(steps):,})"
            for steps in (without, with_it)
        ]
        rows.append([name, task, *cells])
    print_table(["remedy", "task", "steps without", "steps with"], rows)


def presets(pool):
    print_table(
        ["agent", "env", "return by seed"],
        [[*pair, scores(pool, *pair, SEEDS[:2])] for pair in PRESETS],
    )


def speed(pool):
    def bare_loop(steps=200_000):
        env = gym.make("Taxi-v4")
        env.reset(seed=0)
        actions, began = (
            np.random.default_rng(0).integers(6, size=steps).tolist(),
            time.perf_counter(),
        )
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        return steps / (time.perf_counter() - began)

    pairs = [
        (bare_loop(), train({"agent": "q_learning", "env": "taxi"})[0]["steps_per_second"])
        for _ in range(3)
    ]
    bare, ours = map(median, zip(*pairs, strict=True))
    print_table(
        ["bare Taxi loop", "q_learning", "ratio"],
        [[f"{bare:,.0f}", f"{ours:,.0f}", f"{ours / bare:.2f}"]],
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (targets, remedies, presets, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    print_machine()
    with ProcessPoolExecutor(2) as workers:
        for name in parser.parse_args().parts:
            parts[name](workers)
